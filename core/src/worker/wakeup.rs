//! Sleeping until there is something to do.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use ucx_plugin_api::{Error, Generation, Result};

use super::Worker;
use super::observer::{Call, observed};
use crate::iface::poller::{EventFlags, Poller};

/// About what falling asleep and being woken costs.
const LINGER: Duration = Duration::from_micros(20);

/// The part of a worker that any thread may use without holding the worker.
pub struct Wakeup {
    poller: Poller,
    signal: OwnedFd,
    /// The threads that have armed the worker in order to [`Sleeper::wait`], and have not woken since.
    sleepers: AtomicUsize,
}

/// What the library adds to the signal's counter. Unlike the application's, it does not spoil the next `arm`.
const OWN_SIGNAL: u64 = 1 << 32;

/// A thread's right to sleep. No other takes away the signal that is to wake it.
pub struct Sleeper(Arc<Wakeup>);

impl Sleeper {
    pub fn wait(self) {
        self.0.wait();
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.0.sleepers.fetch_sub(1, Relaxed);
    }
}

impl Wakeup {
    pub(super) fn new() -> Result<Self> {
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::os("make an eventfd", error))?;
        let wakeup = Self { poller: Poller::new()?, signal, sleepers: AtomicUsize::new(0) };
        wakeup.watch(wakeup.signal.as_fd()).map(|()| wakeup)
    }

    pub(super) fn watch(&self, source: BorrowedFd<'_>) -> Result<()> {
        self.poller.add(source, 0, EventFlags::IN)
    }

    /// Ends the current wait, or makes the next [`Worker::arm`] return false.
    pub fn signal(&self) {
        self.add(1);
    }

    fn add(&self, count: u64) {
        // A counter too full to add to is signalled already.
        let _ = rustix::io::write(&self.signal, &count.to_ne_bytes());
    }

    /// Blocks after a successful [`Worker::arm`]. It may return with nothing to do.
    pub fn wait(&self) {
        let _ = poll(&mut [PollFd::new(&self.poller, PollFlags::IN)], None);
    }

    /// Returns whether the caller must not sleep.
    fn take_signal(&self) -> bool {
        let mut count = [0; 8];
        let _ = rustix::io::read(&self.signal, &mut count);
        let count = u64::from_ne_bytes(count);
        let is_for_another = count != 0 && self.sleepers.load(Relaxed) > 0;
        if is_for_another {
            self.add(OWN_SIGNAL);
        }
        is_for_another || !count.is_multiple_of(OWN_SIGNAL)
    }
}

/// Readable after a successful [`Worker::arm`] as soon as there is something to do.
impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Worker {
    /// `None` unless the worker was made with `may_sleep`.
    pub fn wakeup(&self) -> Option<&Arc<Wakeup>> {
        self.wakeup.as_ref()
    }

    /// Prepares to sleep. False means "call `progress` and try again".
    pub fn arm(&mut self) -> bool {
        let is_armed = observed!(self, Call::Other, |worker| worker.try_to_arm());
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
        let wakeup = self.arm().then(|| self.wakeup.clone())??;
        wakeup.sleepers.fetch_add(1, Relaxed);
        Some(Sleeper(wakeup))
    }

    fn try_to_arm(&mut self) -> bool {
        if self.wakeup.is_none() || (self.pace.has_just_worked() && self.linger()) {
            return false;
        }
        let was_signalled = self.wakeup.as_ref().is_some_and(|wakeup| wakeup.take_signal());
        let events =
            self.tick() + self.protocols.poll(&mut self.ifaces) + self.protocols.pump(&mut self.ifaces);
        self.ifaces.push();
        self.ifaces.has_new_lane = false;
        if events > 0 {
            self.pace.note_work();
        }
        !std::mem::take(&mut self.protocols.has_unreported_events)
            && !was_signalled
            && events == 0
            && !self.protocols.has_news()
            && self.protocols.may_sleep()
            && self.ifaces.ids().all(|iface| self.ifaces.transport(iface).arm())
    }

    /// An answer often comes sooner than the thread could fall asleep and be woken. Returns whether one did.
    fn linger(&mut self) -> bool {
        let start = Instant::now();
        while start.elapsed() < LINGER {
            if self.protocols.poll(&mut self.ifaces) + self.protocols.pump(&mut self.ifaces) > 0 {
                self.pace.note_work();
                return true;
            }
        }
        false
    }

    /// A call made after `arm` may leave work that no descriptor would announce to the sleeper.
    #[inline]
    pub(super) fn after_call(&mut self) {
        if self.is_armed {
            self.signal_if_needed();
        }
    }

    #[cold]
    fn signal_if_needed(&mut self) {
        let has_closed_own_lane = self
            .ifaces
            .ids()
            .any(|iface| self.ifaces.resource(iface).is_loopback() && !self.ifaces.transport(iface).arm());
        let protocols = &self.protocols;
        if has_closed_own_lane
            || self.ifaces.has_new_lane
            || protocols.has_work()
            || protocols.has_news()
            || protocols.has_unreported_events
            || !protocols.may_sleep()
        {
            self.wake_sleepers();
        }
    }

    pub(super) fn wake_sleepers(&mut self) {
        self.is_armed = false;
        self.wakeup.iter().for_each(|wakeup| wakeup.add(OWN_SIGNAL));
    }
}
