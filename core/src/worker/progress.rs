//! Progress, and its ticks.

use super::Worker;
use super::call::observed;
use super::observer::Call;
use super::timer::yield_core;

/// While shared memory has traffic, interfaces that need a system call are polled once in this many calls, and in
/// each tick.
const DYNAMIC_INTERVAL: u32 = 8;

impl Worker {
    /// Moves everything on, without blocking. Returns zero if nothing happened.
    #[inline(always)]
    pub fn progress(&mut self) -> usize {
        observed!(self, Call::Progress, worker => {
            let mut events = worker.engine.poll_static();
            if worker.engine.io.ifaces().in_use_count() | worker.engine.work() != 0 {
                events += worker.progress_further(events);
            }
            if worker.timer.count(events) {
                events += worker.tick_if_due();
            }
            events
        })
    }

    /// Whether the caller of `progress` is spinning in vain, and should [`yield_core`] once it has let go of the lock.
    #[inline]
    pub fn should_yield(&mut self) -> bool {
        self.should_yield.as_mut().is_some_and(std::mem::take)
    }

    #[inline(never)]
    fn progress_further(&mut self, static_events: usize) -> usize {
        let mut events = 0;
        self.polls_skipped += 1;
        self.engine.io.ifaces().push();
        if static_events == 0 || self.polls_skipped >= DYNAMIC_INTERVAL {
            self.polls_skipped = 0;
            events += self.engine.poll_dynamic();
        }
        if self.engine.work() > 0 {
            events += self.engine.pump();
            self.engine.io.ifaces().push();
        }
        events
    }

    #[cold]
    fn tick_if_due(&mut self) -> usize {
        let due = self.timer.due();
        let mut events = if due.tick { self.tick() } else { 0 };
        if due.tick && std::mem::take(&mut self.polls_skipped) > 0 {
            events += self.progress_further(0);
        }
        match &mut self.should_yield {
            _ if !due.should_yield || events > 0 => {}
            Some(should_yield) => *should_yield = true,
            None => yield_core(),
        }
        events
    }

    pub(super) fn tick(&mut self) -> usize {
        let failing = self.engine.io.failing_count();
        let events = self.engine.tick_ifaces() + self.poll_managers() + self.engine.tick(failing);
        if events > 0 {
            self.engine.poll();
            self.engine.pump();
            self.engine.io.ifaces().push();
        }
        self.timer.ticked();
        events
    }
}
