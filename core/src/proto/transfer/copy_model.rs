//! Chooses between the two ways to share a copy, by timing both.
//!
//! Through the ring every byte is copied twice, but by two cores at once and with no system call. Directly
//! it is copied once, at the price of pinning pages.

use std::time::Instant;

use crate::tuner::{Attempt, Tuner};

/// Below this the system call alone takes longer than the ring.
const SHORTEST_DIRECT: usize = 16 << 10;
/// What the sender writes directly stays in its core's cache, which the application pays for later.
const WRITTEN_HANDICAP: f32 = 1.1;
/// What the receiver reads all by itself leaves the sender free, and its cache as it was.
const UNAIDED_HANDICAP: f32 = 0.9;

/// A transfer that is being timed.
#[derive(Clone, Copy)]
pub struct Timing {
    attempt: Attempt,
    /// Whether the sender has written a piece directly.
    pub is_written: bool,
    started: Instant,
}

impl Timing {
    pub fn is_direct(self) -> bool {
        self.attempt.is_second_way
    }
}

/// One for each endpoint, since each peer has its own distance.
#[derive(Default)]
pub struct CopyModel {
    /// Nanoseconds per byte, of transfers whose lengths have the same highest bit.
    classes: Vec<Tuner>,
    last_ended: Option<Instant>,
}

impl CopyModel {
    fn class(&mut self, length: usize) -> &mut Tuner {
        let index = (length / SHORTEST_DIRECT).max(1).ilog2() as usize;
        if index >= self.classes.len() {
            self.classes.resize(index + 1, Tuner::default());
        }
        &mut self.classes[index]
    }

    /// `None` means the ring, untimed.
    pub fn choose(&mut self, length: usize) -> Option<Timing> {
        if length <= SHORTEST_DIRECT {
            return None;
        }
        Some(Timing { attempt: self.class(length).choose(), is_written: false, started: Instant::now() })
    }

    pub fn record(&mut self, timing: Timing, length: usize, now: Instant) {
        // A transfer that waited behind another is charged only from that one's end.
        let started = self.last_ended.replace(now).map_or(timing.started, |ended| ended.max(timing.started));
        let handicap = match (timing.is_direct(), timing.is_written) {
            (true, true) => WRITTEN_HANDICAP,
            (true, false) => UNAIDED_HANDICAP,
            (false, _) => 1.0,
        };
        let sample = handicap * (now - started).as_nanos() as f32 / length as f32;
        self.class(length).record(timing.attempt, sample);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many of a thousand transfers go directly, at these costs in nanoseconds.
    fn run(model: &mut CopyModel, costs: [u64; 2], is_helped: bool) -> usize {
        let transfer = |number: &u64| {
            let mut timing = model.choose(1 << 20).unwrap();
            timing.is_written = is_helped && timing.is_direct();
            let interruption = if number % 50 == 49 { 1_000_000 } else { 0 };
            model.last_ended = None;
            model.record(
                timing,
                1 << 20,
                timing.started + Duration::from_nanos(costs[usize::from(timing.is_direct())] + interruption),
            );
            timing.is_direct()
        };
        (0..1000).filter(transfer).count()
    }

    #[test]
    fn it_finds_the_faster_way_and_follows_a_change() {
        let mut model = CopyModel::default();
        assert!(run(&mut model, [20_000, 30_000], true) < 30);
        assert!(run(&mut model, [90_000, 30_000], true) > 970);
        // Only a trial shows that the slower way has become quicker.
        let counts = [(); 3].map(|()| run(&mut model, [20_000, 30_000], true));
        assert!(counts.iter().sum::<usize>() < 2100 && counts[2] < 100, "{counts:?}");
    }

    #[test]
    fn a_narrow_gain_counts_only_if_the_receiver_reads_all_itself() {
        assert!(run(&mut CopyModel::default(), [31_500, 30_000], true) < 300);
        assert!(run(&mut CopyModel::default(), [31_500, 30_000], false) > 700);
    }
}
