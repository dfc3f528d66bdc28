//! When to start polling for an answer.
//!
//! A poll of the peer's next slot takes it from the peer's cache, and the peer must get it back before it can write:
//! the answer then crosses twice. So in a quick ping-pong, the first poll after a send waits for about as long as
//! answers have been taking.

use std::time::{Duration, Instant};

use super::super::atomic::Ordering::Relaxed;
use super::segment::End;
use crate::tuner::{Attempt, Tuner};

/// So many round trips are timed together, which makes the clock cheap.
const TRIPS: u32 = 32;
/// Beside a slower round trip, one more transfer of a cache line is nothing.
const SLOWEST_TRIP: Duration = Duration::from_micros(4);
/// A tie goes to not waiting.
const HANDICAP: f32 = 1.03;

/// Waits are counted in parts of the processor's pause, which takes some tens of nanoseconds.
const PAUSE: u32 = 32;
/// It bounds what a `progress` call loses when no answer comes.
const LONGEST_WAIT: u32 = 48 * PAUSE;
/// A poll that comes too early lengthens the wait by this much. Any other shortens it by one, so few are early.
const STEP: u32 = 12;

pub struct PollDelay {
    is_in_use: bool,
    /// Whether to wait once this end has written.
    is_due: bool,
    wait: u32,
    trips_left: u32,
    tuner: Tuner,
    attempt: Attempt,
    started: Instant,
}

impl Default for PollDelay {
    fn default() -> Self {
        let (tuner, attempt, started) = (Tuner::default(), Attempt::default(), Instant::now());
        Self { is_in_use: false, is_due: false, wait: 0, trips_left: TRIPS, tuner, attempt, started }
    }
}

impl PollDelay {
    /// Call it for the first frame that arrives after this end has written.
    #[inline(always)]
    pub fn note_reply(&mut self, end: &End) {
        self.trips_left -= 1;
        if self.trips_left == 0 {
            self.review(end);
        }
        self.is_due = self.is_in_use;
    }

    /// Waiting pays only if both ends do it, so one of them times it and decides.
    #[cold]
    fn review(&mut self, end: &End) {
        self.trips_left = TRIPS;
        if !end.is_creator() {
            self.is_in_use = end.theirs().delays_polls.0.load(Relaxed) != 0;
            return;
        }
        let now = Instant::now();
        let taken = now - std::mem::replace(&mut self.started, now);
        let handicap = if self.attempt.is_second_way { HANDICAP } else { 1.0 };
        self.tuner.record(self.attempt, handicap * taken.as_nanos() as f32);
        self.attempt = self.tuner.choose();
        let pays = self.attempt.is_second_way && taken < TRIPS * SLOWEST_TRIP;
        if std::mem::replace(&mut self.is_in_use, pays) != pays {
            end.mine().delays_polls.0.store(pays.into(), Relaxed);
        }
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Waits, and then has `poll` say whether the answer is there.
    #[inline(always)]
    pub fn wait(&mut self, poll: impl FnOnce() -> bool) {
        self.is_due = false;
        (0..self.wait / PAUSE).for_each(|_| std::hint::spin_loop());
        self.wait = if poll() { self.wait.saturating_sub(1) } else { LONGEST_WAIT.min(self.wait + STEP) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_the_answers_and_has_a_limit() {
        let mut poll_delay = PollDelay::default();
        let mut early_polls = |needed: u32| {
            let is_early = |_: &u32| {
                let is_there = poll_delay.wait >= needed * PAUSE;
                poll_delay.wait(|| is_there);
                !is_there
            };
            ((0..2000).filter(is_early).count(), poll_delay.wait / PAUSE)
        };
        assert!(matches!(early_polls(20), (..250, 19..=20)));
        assert!(matches!(early_polls(5), (..250, 4..=5)));
        assert_eq!(early_polls(1000), (2000, LONGEST_WAIT / PAUSE));
    }
}
