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
const BUSY_INTERVAL: Duration = Duration::from_millis(1);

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
        Self { calls: 1, calls_left: 1, has_worked: false, read_at: now, worked_at: now, ticked_at: long_ago }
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
        let is_spinning = since < BUSY_INTERVAL;
        self.calls = match is_spinning {
            false => 1,
            true if is_crowded => CROWDED_CALLS,
            true if since < CLOCK_INTERVAL => MOST_CALLS.min(2 * self.calls),
            true if since < IDLE_INTERVAL => self.calls,
            true => self.calls.div_ceil(2),
        };
        self.calls_left = self.calls;
        let has_worked = std::mem::take(&mut self.has_worked);
        if has_worked {
            self.worked_at = now;
        }
        let is_idle = now - self.worked_at >= IDLE_INTERVAL;
        let tick = now - self.ticked_at >= if is_idle { IDLE_INTERVAL } else { BUSY_INTERVAL };
        Due { tick, should_yield: is_spinning && !has_worked && (is_crowded || (is_idle && tick)) }
    }

    pub fn note_work(&mut self) {
        self.has_worked = true;
    }

    pub fn has_just_worked(&self) -> bool {
        self.has_worked || self.worked_at.elapsed() < BUSY_INTERVAL
    }

    /// The time that a tick takes does not count towards the next.
    pub fn ticked(&mut self) {
        self.ticked_at = Instant::now();
        if std::mem::take(&mut self.has_worked) {
            self.worked_at = self.ticked_at;
        }
    }
}
