//! The one thread that stands in for all of a context's workers, on all its ports.
//!
//! It answers handshakes, acknowledges and repeats datagrams, sends what was gathered, finishes closed lanes and reads
//! the adapters' alarms. It sleeps for as long as every transport can wait, and a worker wakes it when that shortens.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ucx_plugin_api::{Error, Result, spawn_service};

use crate::alarms::{Alarm, Alarms};
use crate::events::{self, EventFd};

/// How long a transport may be left alone, and whether a datagram ends that.
#[derive(Clone, Copy, Default)]
pub struct Rest {
    pub length: Duration,
    pub is_listening: bool,
}

pub trait Served: Send + Sync {
    /// Does what is due, which these alarms may add to.
    fn serve(&self, alarms: Vec<Alarm>) -> Rest;

    fn datagram_events(&self) -> BorrowedFd<'_>;

    fn alarms(&self) -> &Arc<Alarms>;
}

struct Member {
    served: Arc<dyn Served>,
    is_called: Arc<AtomicBool>,
    due: Option<Instant>,
    is_listening: bool,
    alarms: Vec<Alarm>,
}

struct Roll {
    members: Mutex<Vec<Member>>,
    wakeup: EventFd,
    is_stopping: AtomicBool,
}

struct Thread {
    roll: Arc<Roll>,
    running: Option<JoinHandle<()>>,
}

/// The thread runs while there is any [`Membership`].
#[derive(Default)]
pub struct ServiceThread(Mutex<Weak<Thread>>);

/// Once it has been dropped, the thread has let go of its transport.
pub struct Membership {
    thread: Arc<Thread>,
    is_called: Arc<AtomicBool>,
}

impl ServiceThread {
    pub fn join(&self, served: Arc<dyn Served>) -> Result<Membership> {
        let known = &mut *self.0.lock();
        let thread = known.upgrade().map_or_else(Thread::start, Ok)?;
        *known = Arc::downgrade(&thread);
        let (is_called, due, is_listening, alarms) = Default::default();
        let membership = Membership { thread, is_called: Arc::clone(&is_called) };
        membership.thread.roll.members.lock().push(Member { served, is_called, due, is_listening, alarms });
        membership.call();
        Ok(membership)
    }
}

impl Membership {
    /// Has the transport served soon.
    pub fn call(&self) {
        self.is_called.store(true, SeqCst);
        self.thread.roll.wakeup.signal();
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let roll = &self.thread.roll;
        roll.members.lock().retain(|member| !Arc::ptr_eq(&member.is_called, &self.is_called));
        roll.wakeup.signal();
    }
}

impl Thread {
    fn start() -> Result<Arc<Self>> {
        let (members, is_stopping) = Default::default();
        let roll = Arc::new(Roll { members, wakeup: EventFd::new()?, is_stopping });
        let served = roll.clone();
        let running = spawn_service("ucx-rdma", move || served.run())
            .map_err(|error| Error::os("start the RDMA service thread", error))?;
        Ok(Arc::new(Self { roll, running: Some(running) }))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.roll.is_stopping.store(true, SeqCst);
        self.roll.wakeup.signal();
        self.running.take().map(JoinHandle::join);
    }
}

impl Roll {
    fn run(&self) {
        let (mut descriptors, wakeup) = (Vec::new(), self.wakeup.as_fd().as_raw_fd());
        while !self.is_stopping.load(SeqCst) {
            let limit = serve(&mut self.members.lock(), &mut descriptors);
            descriptors.push(wakeup);
            // A member may leave meanwhile. Its descriptors then only end the wait.
            events::keep_readable(&mut descriptors, limit);
            if descriptors.contains(&wakeup) {
                self.wakeup.clear();
            }
        }
    }
}

/// Takes the descriptors that are readable, and leaves those to wait for. Returns for how long.
fn serve(members: &mut [Member], descriptors: &mut Vec<RawFd>) -> Duration {
    for &readable in &*descriptors {
        let mut adapters = members.iter().map(|member| member.served.alarms());
        let Some(adapter) = adapters.find(|it| it.fd().is_some_and(|fd| fd.as_raw_fd() == readable)).cloned()
        else {
            continue;
        };
        while let Some(alarm) = adapter.next() {
            let concerned = members.iter_mut().filter(|member| Arc::ptr_eq(member.served.alarms(), &adapter));
            concerned.for_each(|member| member.alarms.push(alarm));
        }
    }
    let now = Instant::now();
    for member in &mut *members {
        if member.is_called.swap(false, SeqCst)
            || member.due.is_some_and(|due| due <= now)
            || !member.alarms.is_empty()
            || descriptors.contains(&member.served.datagram_events().as_raw_fd())
        {
            let Rest { length, is_listening } = member.served.serve(std::mem::take(&mut member.alarms));
            (member.due, member.is_listening) = (Instant::now().checked_add(length), is_listening);
        }
    }
    descriptors.clear();
    for Member { served, is_listening, .. } in &*members {
        let Some(alarms) = served.alarms().fd() else { continue };
        descriptors.push(alarms.as_raw_fd());
        descriptors.extend(is_listening.then(|| served.datagram_events().as_raw_fd()));
    }
    descriptors.sort_unstable();
    descriptors.dedup();
    let due = members.iter().filter_map(|member| member.due).min();
    due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))
}
