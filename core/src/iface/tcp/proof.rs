//! How a dialler and the worker that it has reached show each other that they know the worker's address.
//!
//! Another host or program may answer at any IP address and port. It gets only a challenge, from which nothing can
//! be learnt. The dialler says who it is, and sends the secret and its frames, once it has the proof.

use siphasher::sip128::SipHasher24;
use ucx_plugin_api::Result;

use crate::host;
use crate::iface::acceptor::Magic;

pub const CHALLENGE_MAGIC: Magic = *b"\xffRt2";

/// The magic, a random number, and its keyed hash.
pub type Challenge = [u8; 36];
/// Another keyed hash of that number.
pub type Proof = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Key(pub [u8; 16]);

impl Key {
    pub fn random() -> Result<Self> {
        Ok(Self(bytemuck::cast(host::random::<2>()?)))
    }

    /// A new challenge, and the proof that answers it.
    pub fn challenge(self) -> Result<(Challenge, Proof)> {
        let (Self(nonce), mut challenge) = (Self::random()?, [0; _]);
        challenge.copy_from_slice(&[&CHALLENGE_MAGIC[..], &nonce, &self.hash(b'c', &nonce)].concat());
        Ok((challenge, self.hash(b'p', &nonce)))
    }

    /// `None` if the challenge was meant for another worker.
    pub fn prove(self, challenge: &Challenge) -> Option<Proof> {
        let (nonce, hash) = challenge[CHALLENGE_MAGIC.len()..].split_at(16);
        let difference =
            hash.iter().zip(self.hash(b'c', nonce)).fold(0, |sum, (theirs, ours)| sum | (theirs ^ ours));
        (difference == 0).then(|| self.hash(b'p', nonce))
    }

    fn hash(self, purpose: u8, nonce: &[u8]) -> [u8; 16] {
        SipHasher24::new_with_key(&self.0).hash(&[&[purpose], nonce].concat()).as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_answers_and_an_echo_does_not() {
        let (key, other) = (Key::random().unwrap(), Key::random().unwrap());
        let (challenge, proof) = key.challenge().unwrap();
        assert_eq!((key.prove(&challenge), other.prove(&challenge)), (Some(proof), None));
        assert!(challenge.windows(16).all(|part| part != proof && part != key.0));
        assert_ne!(key.challenge().unwrap().1, proof);
    }
}
