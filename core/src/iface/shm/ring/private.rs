//! What the two ends agree on when they copy to and from each other's private memory.

use super::super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::super::atomic::{AtomicU64, fence};
use super::End;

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

impl End {
    /// Returns whether the other end is open. If so it keeps its buffers until `stop_writing`, which is due anyway.
    pub fn start_writing(&self) -> bool {
        self.mine().writing.0.store(1, Relaxed);
        fence(SeqCst);
        self.theirs().closed.0.load(Relaxed) == 0
    }

    pub fn stop_writing(&self) {
        self.mine().writing.0.store(0, Release);
    }

    /// Whether the other end still had its buffers during all that this thread has read so far.
    pub fn has_stayed_open(&self) -> bool {
        // Without it, the reads of the buffer could be done after that of the flag.
        fence(Acquire);
        self.theirs().closed.0.load(Relaxed) == 0
    }

    /// This end's buffers are its own again once it `is_written_to` no longer.
    pub fn close(&self) {
        self.mine().closed.0.store(1, Relaxed);
        fence(SeqCst);
    }

    pub fn is_written_to(&self) -> bool {
        self.theirs().writing.0.load(Acquire) != 0
    }
}
