//! When progress stops for the slow work of a tick, which takes system calls.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::host;

/// The clock is read about this often, but at least once in so many calls: a program that goes from spinning to rare
/// calls makes that many before its next tick.
const CLOCK_INTERVAL: Duration = Duration::from_micros(2);
const MOST_CALLS: u32 = 32;
/// A yield that takes this long has run others who needed the core only briefly, as ranks that outnumber the cores
/// do. Spinning is then what holds them up. To somebody who keeps the core, one yield too many loses a time slice.
const CROWDED: Range<Duration> = Duration::from_micros(2)..Duration::from_millis(1);
const CROWDED_CALLS: u32 = 4;
const IDLE_INTERVAL: Duration = Duration::from_micros(20);
/// On a slow processor that time is only a few calls, and a tick would hold up the answer that they wait for.
const IDLE_CALLS: u32 = 64;
const BUSY_INTERVAL: Duration = Duration::from_millis(1);
/// A thread that sleeps between its calls is not spinning, until it has made this many without a sleep.
const CALLS_BETWEEN_SLEEPS: u32 = 64;
/// After waits in vain, up to this many sleeps start without one.
const MOST_SKIPPED_WAITS: u32 = 64;

/// What the last yield of this thread has shown.
#[derive(Clone, Copy)]
struct Core {
    is_crowded: bool,
    switches: u64,
    yielded_at: Option<Instant>,
}

thread_local!(static CORE: Cell<Core> = const { Cell::new(Core { is_crowded: false, switches: 0, yielded_at: None }) });

/// Lets others have the core. Call it with no worker's lock held.
#[cold]
pub fn yield_core() {
    let (start, before) = (Instant::now(), CORE.get().switches);
    std::thread::yield_now();
    let end = Instant::now();
    // Under some sandboxes, a yield to nobody takes as long.
    let switches = if CROWDED.contains(&(end - start)) { host::core_losses() } else { before };
    CORE.set(Core { is_crowded: switches != before, switches, yielded_at: Some(end) });
}

pub struct TickTimer {
    calls: u32,
    calls_left: u32,
    /// Whether anything has happened since the clock was last read.
    has_worked: bool,
    calls_since_work: u32,
    /// How many more calls are taken for a sleeper's.
    grace: u32,
    /// How many waits before a sleep are still to be skipped, and how many after the next one in vain.
    skipped_waits: (u32, u32),
    read_at: Instant,
    worked_at: Instant,
    ticked_at: Instant,
}

pub struct Due {
    pub tick: bool,
    /// The application is spinning in vain, perhaps on the core that its peer needs.
    pub should_yield: bool,
}

impl TickTimer {
    pub fn new() -> Self {
        let now = Instant::now();
        let long_ago = now.checked_sub(BUSY_INTERVAL).unwrap_or(now);
        Self {
            calls: 1,
            calls_left: 1,
            has_worked: false,
            calls_since_work: 0,
            grace: 0,
            skipped_waits: (0, 0),
            read_at: now,
            worked_at: now,
            ticked_at: long_ago,
        }
    }

    /// Counts a call. Returns whether it is time to ask `due`.
    #[inline(always)]
    pub fn count(&mut self, events: usize) -> bool {
        self.has_worked |= events != 0;
        self.calls_left -= 1;
        self.calls_left == 0
    }

    pub fn due(&mut self) -> Due {
        let now = Instant::now();
        let Core { is_crowded, yielded_at, .. } = CORE.get();
        let since = now - yielded_at.map_or(self.read_at, |then| then.max(self.read_at));
        self.read_at = now;
        self.grace = self.grace.saturating_sub(self.calls);
        self.calls_since_work = self.calls_since_work.saturating_add(self.calls);
        let is_spinning = since < BUSY_INTERVAL;
        self.calls = match is_spinning {
            false => 1,
            true if is_crowded => CROWDED_CALLS,
            true if since < CLOCK_INTERVAL => MOST_CALLS.min(2 * self.calls),
            true if since < IDLE_INTERVAL / 2 => self.calls.max(CROWDED_CALLS),
            true if since < IDLE_INTERVAL => self.calls,
            true => self.calls.div_ceil(2),
        };
        self.calls_left = self.calls;
        let has_worked = std::mem::take(&mut self.has_worked);
        if has_worked {
            (self.worked_at, self.calls_since_work) = (now, 0);
        }
        let has_just_begun = self.calls_since_work < IDLE_CALLS && since < IDLE_INTERVAL && self.grace == 0;
        let is_idle = now - self.worked_at >= IDLE_INTERVAL && (is_crowded || !has_just_begun);
        let tick = now - self.ticked_at >= if is_idle { IDLE_INTERVAL } else { BUSY_INTERVAL };
        let is_in_vain = is_spinning && self.grace == 0 && !has_worked;
        Due { tick, should_yield: is_in_vain && (is_crowded || (is_idle && tick)) }
    }

    pub fn note_work(&mut self) {
        self.has_worked = true;
    }

    /// Call it before each sleep. Returns whether an answer is likely enough to wait for it first.
    pub fn expects_answer(&mut self) -> bool {
        self.grace = CALLS_BETWEEN_SLEEPS;
        let is_due = self.skipped_waits.0 == 0;
        self.skipped_waits.0 -= u32::from(!is_due);
        is_due && (self.has_worked || self.worked_at.elapsed() < BUSY_INTERVAL)
    }

    /// A wait in vain may have kept the core from the very thread that is to send the question.
    pub fn note_wait(&mut self, was_answered: bool) {
        let next = self.skipped_waits.1;
        self.skipped_waits = if was_answered { (0, 0) } else { (next, MOST_SKIPPED_WAITS.min(2 * next + 1)) };
        self.has_worked |= was_answered;
    }

    /// The time that a tick takes does not count towards the next.
    pub fn ticked(&mut self) {
        self.ticked_at = Instant::now();
        if std::mem::take(&mut self.has_worked) {
            self.worked_at = self.ticked_at;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_in_vain_grow_rare_until_one_is_answered() {
        let mut timer = TickTimer::new();
        let mut waits = |sleeps, is_answered| {
            let mut sleep = || {
                timer.note_work();
                timer.expects_answer().then(|| timer.note_wait(is_answered))
            };
            (0..sleeps).filter_map(|_| sleep()).count()
        };
        assert!((15..25).contains(&waits(1000, false)));
        assert!(waits(1000, true) >= 1000 - MOST_SKIPPED_WAITS as usize);
    }
}
