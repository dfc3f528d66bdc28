//! Frames that their sender can carry out itself, if the receiver does not come for them.
//!
//! Whoever carries one out holds the ring's `takeover_lock`. The receiver passes the frame before it lets go, and
//! the sender marks it as taken, so each is carried out once.

use ucx_plugin_api::Frame;

use super::super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::segment::{Control, End, Flags, SLOTS};

/// The kind of such a frame, and its kind once the sender has taken it.
pub const TAKEABLE: u8 = 0xfe;
pub const TAKEN: u8 = 0xff;

impl Flags {
    #[inline(always)]
    pub fn try_lock_takeover(&self) -> bool {
        self.takeover_lock.0.swap(1, Acquire) == 0
    }

    #[inline(always)]
    pub fn unlock_takeover(&self) {
        self.takeover_lock.0.store(0, Release);
    }
}

/// The frames that an end has written and the other has yet to read. Any thread may look.
pub struct Unread(pub End);

// SAFETY: it touches only atomics, and frames that the `takeover_lock` keeps as they are.
unsafe impl Sync for Unread {}

impl Unread {
    /// Changes whenever the receiver reads.
    pub fn position(&self) -> u32 {
        self.0.theirs().consumed.0.load(Acquire)
    }

    /// Has `carry` do the takeable frames in order, up to one that it cannot do or whose kind `is_barrier`.
    /// Returns whether neither sort is left.
    pub fn take_over(&self, is_barrier: fn(u8) -> bool, mut carry: impl FnMut(Frame<'_>) -> bool) -> bool {
        if !self.0.theirs().try_lock_takeover() {
            return false;
        }
        let (ring, mut position) = (self.0.outgoing(), self.position());
        let mut step = || {
            let slot = ring.slot(position);
            let control = Control(slot.control.load(Acquire));
            // The receiver still passes other frames, whose slots the sending thread then uses again.
            if let read = self.position()
                && (read.wrapping_sub(position) as i32) > 0
            {
                position = read;
                return None;
            } else if !control.is_for(position) {
                return Some(true);
            }
            let kind = control.fields().0;
            // SAFETY: the receiver cannot pass the frame while this end has the lock.
            if kind == TAKEABLE && unsafe { ring.frame(slot, control) }.is_some_and(&mut carry) {
                slot.control.store(control.0 | u64::from(TAKEN) << 16, Relaxed);
            } else if kind == TAKEABLE || is_barrier(kind) {
                return Some(false);
            }
            position = position.wrapping_add(1);
            None
        };
        let is_clear = (0..2 * SLOTS).find_map(|_| step()).unwrap_or(false);
        self.0.theirs().unlock_takeover();
        is_clear
    }
}
