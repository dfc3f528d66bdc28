//! Sleeping until there is something to do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_plugin_api::Generation;

use super::Worker;
use super::call::observed;
use super::observer::Call;
use super::wakeup::{Sleeper, Wakeup};

/// About what falling asleep and being woken costs.
const LINGER: Duration = Duration::from_micros(20);

impl Worker {
    /// `None` unless the worker was made with `may_sleep`.
    pub fn wakeup(&self) -> Option<&Arc<Wakeup>> {
        self.wakeup.as_ref()
    }

    /// Prepares to sleep. False means "call `progress` and try again".
    pub fn arm(&mut self) -> bool {
        let is_armed = observed!(self, Call::Other, worker => worker.try_to_arm());
        if is_armed {
            (self.is_armed, self.carefree) = (true, Generation::NONE);
        } else if self.is_armed {
            // The attempt may have taken what would have woken another thread.
            self.wake_sleepers();
        }
        is_armed
    }

    /// Like `arm`, for a thread that then sleeps in the library.
    pub fn lie_down(&mut self) -> Option<Sleeper> {
        self.arm().then(|| self.wakeup.clone())?.map(Wakeup::add_sleeper)
    }

    fn try_to_arm(&mut self) -> bool {
        if self.wakeup.is_none() || (self.timer.expects_answer() && self.linger()) {
            return false;
        }
        let was_signalled = self.wakeup.as_ref().is_some_and(|wakeup| wakeup.take_signal());
        let events = self.tick() + self.engine.poll() + self.engine.pump();
        self.engine.io.ifaces().push();
        if events > 0 {
            self.timer.note_work();
        }
        !std::mem::take(&mut self.engine.has_unreported_events)
            && !was_signalled
            && events == 0
            && !self.engine.has_news()
            && self.engine.may_sleep()
            && self.engine.io.ifaces().arm()
    }

    /// An answer often comes sooner than the thread could fall asleep and be woken. Returns whether one did.
    fn linger(&mut self) -> bool {
        let (start, mut is_answered) = (Instant::now(), false);
        while !is_answered && start.elapsed() < LINGER {
            if self.wakeup.as_ref().is_some_and(|wakeup| wakeup.is_signalled()) {
                return false;
            }
            is_answered = self.engine.poll() + self.engine.pump() > 0;
        }
        self.timer.note_wait(is_answered);
        is_answered
    }
}
