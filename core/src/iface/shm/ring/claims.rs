//! How two ends divide a rendezvous that both of them copy.

use super::super::atomic::AtomicU64;
use super::super::atomic::Ordering::{AcqRel, Acquire};

/// How far the bytes that one end receives by shared copy have been claimed, by either end.
#[repr(transparent)]
pub struct Claims(AtomicU64);

pub enum Claim<T> {
    Piece(T),
    /// An earlier transfer still has pieces left, or there is no room to send one.
    NotYet,
    AllTaken,
}

impl Claims {
    /// Claims the next piece of the transfer that starts at `base`. Returns its offset and its length.
    pub fn claim(&self, base: u64, length: usize, piece: usize) -> Claim<(usize, usize)> {
        let end = base + length as u64;
        let advance = |at: u64| (base..end).contains(&at).then(|| end.min(at.saturating_add(piece as u64)));
        match self.0.try_update(AcqRel, Acquire, advance) {
            Ok(at) => Claim::Piece(((at - base) as usize, piece.min((end - at) as usize))),
            Err(at) if at < base => Claim::NotYet,
            Err(_) => Claim::AllTaken,
        }
    }
}
