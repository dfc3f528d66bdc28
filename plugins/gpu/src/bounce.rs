//! Processes that share a GPU take turns on its compute engines, which also do copies within the device, and
//! a turn costs over a hundred microseconds. The engines that reach host memory serve all processes at once.
//! So while lone copies from a peer are that slow, they go through a pinned bounce buffer.

use std::time::Duration;

/// Past this length, crossing the bus twice takes as long as a turn.
pub const LONGEST: usize = 2 << 20;
/// Up to this length, copies that come in a batch go that way: the driver batches them there, and not within the device.
pub const LONGEST_IN_A_BATCH: usize = 4 << 10;
/// For this many, one launch of a kernel is worth a turn.
pub const WORTH_A_TURN: usize = 64;
/// Several times a copy's latency, and well below a turn.
const SLOW: Duration = Duration::from_micros(60);
/// Makes the cost of trying the direct way again negligible.
const BETWEEN_TRIALS: u32 = 256;

#[derive(Default)]
pub struct Bounce {
    was_slow: bool,
    left: u32,
}

impl Bounce {
    pub fn take(&mut self) -> bool {
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }

    /// Notes how long a lone direct copy took. One slow copy may only have been collected late.
    pub fn record(&mut self, time: Duration) {
        let is_slow = time > SLOW;
        if std::mem::replace(&mut self.was_slow, is_slow) && is_slow {
            self.left = BETWEEN_TRIALS;
        }
    }
}
