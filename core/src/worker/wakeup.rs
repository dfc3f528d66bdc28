//! The descriptor on which a worker sleeps.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use ucx_plugin_api::{Error, Result};

use crate::iface::poller::{EventFlags, Poller};

/// The part of a worker that any thread may use without holding the worker.
pub struct Wakeup {
    poller: Poller,
    signal: OwnedFd,
    /// A hint of what `signal` holds, which takes no system call.
    is_signalled: AtomicBool,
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
        let wakeup = Self { poller: Poller::new()?, signal, is_signalled: false.into(), sleepers: 0.into() };
        wakeup.watch(wakeup.signal.as_fd()).map(|()| wakeup)
    }

    pub(super) fn watch(&self, source: BorrowedFd<'_>) -> Result<()> {
        self.poller.add(source, 0, EventFlags::IN)
    }

    /// Ends the current wait, or makes the next `arm` return false.
    pub fn signal(&self) {
        self.is_signalled.store(true, Relaxed);
        self.add(1);
    }

    pub(super) fn is_signalled(&self) -> bool {
        self.is_signalled.load(Relaxed)
    }

    /// Ends the current wait, without spoiling the next `arm`.
    pub(super) fn wake(&self) {
        self.add(OWN_SIGNAL);
    }

    pub(super) fn add_sleeper(self: Arc<Self>) -> Sleeper {
        self.sleepers.fetch_add(1, Relaxed);
        Sleeper(self)
    }

    fn add(&self, count: u64) {
        // A counter too full to add to is signalled already.
        let _ = rustix::io::write(&self.signal, &count.to_ne_bytes());
    }

    /// Blocks after a successful `arm`. It may return with nothing to do.
    pub fn wait(&self) {
        let _ = poll(&mut [PollFd::new(&self.poller, PollFlags::IN)], None);
    }

    /// Returns whether the caller must not sleep.
    pub(super) fn take_signal(&self) -> bool {
        let mut count = [0; 8];
        self.is_signalled.store(false, Relaxed);
        let _ = rustix::io::read(&self.signal, &mut count);
        let count = u64::from_ne_bytes(count);
        let is_for_another = count != 0 && self.sleepers.load(Relaxed) > 0;
        if is_for_another {
            self.wake();
        }
        is_for_another || !count.is_multiple_of(OWN_SIGNAL)
    }
}

/// Readable after a successful `arm` as soon as there is something to do.
impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
