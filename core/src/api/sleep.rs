//! How futures wait with no help from an executor: they poll for a while, and then a thread watches the
//! worker's descriptor for them.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use parking_lot::{Condvar, Mutex};
use ucx_plugin_api::spawn_service;

use crate::raw::{self, Wakeup};

/// Some times what it costs to fall asleep and to be woken through a thread.
const POLL_FOR: Duration = Duration::from_micros(100);
/// An answer from this host comes sooner, and should not wait for a reading of the clock.
const UNTIMED_POLLS: u32 = 8;

#[derive(Default)]
pub struct Sleep {
    idle_polls: u32,
    idle_since: Option<Instant>,
    has_sleepers: bool,
    watcher: Option<Arc<Watcher>>,
}

struct Watcher {
    wakeup: Arc<Wakeup>,
    sleepers: Mutex<Sleepers>,
    changed: Condvar,
}

#[derive(Default)]
struct Sleepers {
    /// By identity, since a task may be polled many times while it sleeps.
    wakers: HashMap<(usize, usize), Waker>,
    is_closed: bool,
}

impl Watcher {
    fn wake_all(&self) {
        let wakers = mem::take(&mut self.sleepers.lock().wakers);
        wakers.into_values().for_each(Waker::wake);
    }

    /// Returns false when the worker is gone.
    fn wait_for_sleepers(&self) -> bool {
        let mut sleepers = self.sleepers.lock();
        self.changed.wait_while(&mut sleepers, |sleepers| sleepers.wakers.is_empty() && !sleepers.is_closed);
        !sleepers.is_closed
    }

    fn watch(&self) {
        while self.wait_for_sleepers() {
            self.wakeup.wait();
            self.wake_all();
        }
    }
}

impl Sleep {
    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.has_sleepers
    }

    #[inline]
    pub fn note_activity(&mut self) {
        (self.idle_polls, self.idle_since) = (0, None);
    }

    /// Counts a poll that found nothing, and says whether there have been enough.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.idle_polls = self.idle_polls.saturating_add(1);
        self.idle_polls > UNTIMED_POLLS
            && self.idle_since.get_or_insert_with(Instant::now).elapsed() > POLL_FOR
    }

    /// What wakes all sleepers.
    #[cold]
    pub fn rouse(&mut self) -> Box<dyn FnOnce() + Send> {
        self.has_sleepers = false;
        let watcher = self.watcher.clone();
        Box::new(move || watcher.iter().for_each(|watcher| watcher.wake_all()))
    }

    /// False if the task has to poll again instead.
    #[cold]
    pub fn try_sleep(&mut self, worker: &mut raw::Worker, waker: &Waker) -> bool {
        if !worker.arm() {
            return false;
        }
        self.watcher = self.watcher.take().or_else(|| {
            let (wakeup, (sleepers, changed)) = (worker.wakeup()?.clone(), Default::default());
            let watcher = Arc::new(Watcher { wakeup, sleepers, changed });
            let theirs = watcher.clone();
            spawn_service("ucx-waker", move || theirs.watch()).ok().map(|_| watcher)
        });
        let Some(watcher) = &self.watcher else { return false };
        let identity = (waker.data().addr(), ptr::from_ref(waker.vtable()).addr());
        watcher.sleepers.lock().wakers.entry(identity).or_insert_with(|| waker.clone());
        watcher.changed.notify_one();
        self.has_sleepers = true;
        true
    }
}

impl Drop for Sleep {
    /// The thread is not joined: it may be the one that drops the worker, together with a task.
    fn drop(&mut self) {
        if let Some(watcher) = &self.watcher {
            watcher.sleepers.lock().is_closed = true;
            watcher.changed.notify_one();
            watcher.wakeup.signal();
        }
    }
}

/// Runs a future on this thread, for programs that have no executor.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }

        fn wake_by_ref(self: &Arc<Self>) {
            self.0.unpark();
        }
    }

    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    let mut future = pin!(future);
    WAKER.with(|waker| {
        loop {
            match future.as_mut().poll(&mut task::Context::from_waker(waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    })
}
