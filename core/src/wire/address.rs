//! A worker's address: who it is, the secret that lets peers in, and where each of its transports listens.

use bytes::{Buf, BufMut};
use ucx_plugin_api::{Result, Status};

use super::capabilities::Capabilities;
use super::envelope::{self, Envelope};

const ENVELOPE: Envelope =
    Envelope { magic: *b"\xffRa", noun: "worker address", status: Status::INVALID_ADDR };

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub(crate) worker: u64,
    pub(crate) secret: [u64; 2],
    pub(crate) capabilities: Capabilities,
    /// A release passes over those whose transport it does not know.
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub transport: Box<str>,
    /// The owner's number for the device's memory domain, or zero.
    pub domain: u8,
    pub address: Box<[u8]>,
}

impl Address {
    /// The length of the packed address that starts with these bytes.
    pub fn packed_length(prefix: &[u8; envelope::PREFIX]) -> Result<usize> {
        ENVELOPE.length(prefix)
    }

    pub fn unpack(packed: &[u8]) -> Result<Self> {
        ENVELOPE.open(packed, Self::parse)
    }

    fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut word = || bytes.try_get_u64_le().ok();
        let (worker, secret) = (word()?, [word()?, word()?]);
        let (capabilities, mut entries) = (Capabilities(bytes.try_get_u16_le().ok()?), Vec::new());
        while let Ok(domain) = bytes.try_get_u8() {
            let transport = str::from_utf8(counted(&mut bytes)?).ok()?.into();
            entries.push(Entry { transport, domain, address: counted(&mut bytes)?.into() });
        }
        Some(Self { worker, secret, capabilities, entries })
    }

    pub fn pack(&self) -> Vec<u8> {
        self.pack_within(u16::MAX.into())
    }

    /// Leaves out the entries that do not fit, which are the last and least preferred.
    pub(crate) fn pack_within(&self, limit: usize) -> Vec<u8> {
        ENVELOPE.seal(&self.contents(limit))
    }

    fn contents(&self, limit: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for word in [self.worker, self.secret[0], self.secret[1]] {
            bytes.put_u64_le(word);
        }
        bytes.put_u16_le(self.capabilities.0);
        for entry in &self.entries {
            let start = bytes.len();
            bytes.put_u8(entry.domain);
            for field in [entry.transport.as_bytes(), &entry.address] {
                put_length(&mut bytes, field.len());
                bytes.put_slice(field);
            }
            if bytes.len() + envelope::OVERHEAD > limit {
                bytes.truncate(start);
            }
        }
        bytes
    }

    /// The worker's unique number.
    pub fn worker_id(&self) -> u64 {
        self.worker
    }
}

/// An address as an endpoint keeps it, which is seldom read.
pub(crate) struct KeptAddress(Box<[u8]>);

impl KeptAddress {
    pub fn new(address: &Address) -> Self {
        Self(address.contents(usize::MAX)[..].into())
    }

    pub fn get(&self) -> Option<Address> {
        Address::parse(&self.0)
    }
}

/// Stands before a length of 16 bits, where one byte will not do.
const LONG: u8 = u8::MAX;

fn put_length(bytes: &mut Vec<u8>, length: usize) {
    bytes.put_u8(length.min(LONG.into()) as u8);
    if length >= LONG.into() {
        bytes.put_u16_le(length as u16);
    }
}

fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match bytes.try_get_u8().ok()? {
        LONG => bytes.try_get_u16_le().ok()?,
        short => short.into(),
    };
    bytes.split_off(..usize::from(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Address {
        let entry =
            |name: &str, length| Entry { transport: name.into(), domain: 1, address: vec![7; length].into() };
        Address {
            worker: 1,
            secret: [2, 3],
            capabilities: Capabilities(0x8001),
            entries: vec![entry("posix", 33), entry("tcp", 0), entry("rc", 255), entry("ud", 800)],
        }
    }

    #[test]
    fn an_address_survives_packing_and_padding() {
        let mut packed = sample().pack();
        assert_eq!(Address::packed_length(packed.first_chunk().unwrap()), Ok(packed.len()));
        packed.extend([0; 9]);
        assert_eq!(Address::unpack(&packed), Ok(sample()));
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        let packed = sample().pack();
        for bit in 0..packed.len() * 8 {
            let mut damaged = packed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Address::unpack(&damaged).is_err(), "bit {bit}");
            assert!(Address::unpack(&packed[..bit / 8]).is_err());
        }
    }

    #[test]
    fn refusals_name_their_cause() {
        let mut packed = sample().pack();
        packed[3] += 1;
        assert!(Address::unpack(&packed).unwrap_err().message.contains("same release"));
        assert!(Address::unpack(&[0; 64]).unwrap_err().message.contains("C implementation"));
    }

    #[test]
    fn a_limit_drops_whole_entries() {
        let packed = sample().pack_within(196);
        assert!(packed.len() <= 196);
        assert_eq!(Address::unpack(&packed).unwrap().entries, sample().entries[..2]);
    }
}
