//! When to start looking for an answer.
//!
//! A look at the peer's next slot takes it from the peer's cache, and the peer must get it back before it can write:
//! the answer then crosses twice. So in a quick conversation, the first poll after a send waits for about as long as
//! answers have been taking.

use std::time::{Duration, Instant};

use super::super::atomic::Ordering::Relaxed;
use super::segment::End;
use crate::tuner::{Attempt, Tuner};

/// Whether waiting pays is judged by the time of this many turns.
const TURNS: u32 = 32;
/// In a conversation with slower turns, one crossing is nothing.
const SLOWEST_TURN: Duration = Duration::from_micros(4);
/// A tie goes to not waiting.
const HANDICAP: f32 = 1.03;

/// Waits are counted in parts of the processor's pause, which takes some tens of nanoseconds.
const PAUSE: u32 = 32;
const LONGEST_WAIT: u32 = 48 * PAUSE;
/// A poll that comes too early lengthens the wait by this much. Any other shortens it by one.
const STEP: u32 = 12;

/// Times the conversation with and without waiting.
struct DelayTuner {
    tuner: Tuner,
    attempt: Attempt,
    started: Instant,
}

impl DelayTuner {
    /// Returns whether to wait in the next turns.
    fn review(&mut self) -> bool {
        let now = Instant::now();
        let taken = now - std::mem::replace(&mut self.started, now);
        let handicap = if self.attempt.is_second_way { HANDICAP } else { 1.0 };
        self.tuner.record(self.attempt, handicap * taken.as_nanos() as f32);
        self.attempt = self.tuner.choose();
        self.attempt.is_second_way && taken < TURNS * SLOWEST_TURN
    }
}

pub struct PollDelay {
    is_in_use: bool,
    /// Whether to wait once this end has written.
    is_due: bool,
    wait: u32,
    turns_left: u32,
    /// Waiting pays only if both ends do it, so one of them decides.
    tuning: Option<DelayTuner>,
}

impl PollDelay {
    pub fn new(decides: bool) -> Self {
        let tuning =
            || DelayTuner { tuner: Tuner::default(), attempt: Attempt::default(), started: Instant::now() };
        Self { is_in_use: false, is_due: false, wait: 0, turns_left: TURNS, tuning: decides.then(tuning) }
    }

    /// Call it for the first frame that arrives after this end has written.
    #[inline(always)]
    pub fn note_turn(&mut self, end: &End) {
        self.turns_left -= 1;
        if self.turns_left == 0 {
            self.review(end);
        }
        self.is_due = self.is_in_use;
    }

    #[cold]
    fn review(&mut self, end: &End) {
        self.turns_left = TURNS;
        let Some(tuning) = &mut self.tuning else {
            self.is_in_use = end.theirs().delays_polls.0.load(Relaxed) != 0;
            return;
        };
        let pays = tuning.review();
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
        let mut poll_delay = PollDelay::new(false);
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
