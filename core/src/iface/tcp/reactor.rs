//! The thread that sets up a context's TCP connections.
//!
//! A worker may compute for hours between two calls. Meanwhile its ports must be emptied, or they overflow and look
//! like a dead link; its diallers want their proof; and its own first message has to leave.

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use ucx_plugin_api::{Error, PrivateFd, Result, spawn_service};

use crate::host::{self, Maker};
use crate::iface::poller::Poller;

/// Also the key under which the poller reports the task's sockets. It is never reused.
pub type TaskId = u64;

/// Whose tasks end together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner(u64);

pub enum Step {
    Wait,
    WaitUntil(Instant),
    Done,
}

pub trait Task: Any + Send {
    /// Called at first, whenever a socket of the task is ready or its time has come, and sometimes for no reason.
    fn advance(&mut self, id: TaskId, reactor: &mut Reactor) -> Step;

    /// The task is leaving the reactor.
    fn unwatch(&self, poller: &Poller);
}

struct Entry {
    task: Box<dyn Task>,
    owner: Owner,
    due: Option<Instant>,
}

pub struct Reactor {
    pub poller: Poller,
    tasks: HashMap<TaskId, Entry>,
    timers: BTreeSet<(Instant, TaskId)>,
    last_id: u64,
    is_stopping: bool,
}

/// A timer of zero would be turned off.
const AT_ONCE: Duration = Duration::from_nanos(1);

impl Reactor {
    pub fn new_id(&mut self) -> TaskId {
        self.last_id += 1;
        self.last_id
    }

    pub fn new_owner(&mut self) -> Owner {
        Owner(self.new_id())
    }

    /// Takes the task's first step on the calling thread.
    pub fn spawn(&mut self, id: TaskId, owner: Owner, task: impl Task) {
        self.run(id, Entry { task: Box::new(task), owner, due: None });
    }

    fn run(&mut self, id: TaskId, mut entry: Entry) {
        entry.due = match entry.task.advance(id, self) {
            Step::Done => return entry.task.unwatch(&self.poller),
            Step::Wait => None,
            Step::WaitUntil(due) => Some(due),
        };
        self.timers.extend(entry.due.map(|due| (due, id)));
        self.tasks.insert(id, entry);
        self.set_alarm();
    }

    fn set_alarm(&mut self) {
        if let Some((due, _)) = self.timers.first() {
            self.poller.wake_within(due.saturating_duration_since(Instant::now()).max(AT_ONCE));
        }
    }

    fn remove(&mut self, id: TaskId) -> Option<Entry> {
        let entry = self.tasks.remove(&id)?;
        entry.due.map(|due| self.timers.remove(&(due, id)));
        Some(entry)
    }

    pub fn get<T: Task>(&mut self, id: TaskId) -> Option<&mut T> {
        (self.tasks.get_mut(&id)?.task.as_mut() as &mut dyn Any).downcast_mut()
    }

    /// `None` if the task is done, or of another kind.
    pub fn take<T: Task>(&mut self, id: TaskId) -> Option<Box<T>> {
        self.get::<T>(id)?;
        (self.cancel(id)? as Box<dyn Any>).downcast().ok()
    }

    pub fn cancel(&mut self, id: TaskId) -> Option<Box<dyn Task>> {
        self.remove(id).map(|entry| entry.task).inspect(|task| task.unwatch(&self.poller))
    }

    pub fn cancel_all(&mut self, owner: Owner) {
        let ids: Vec<_> =
            self.tasks.iter().filter(|(_, entry)| entry.owner == owner).map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| drop(self.cancel(id)));
    }

    fn turn(&mut self) {
        let now = Instant::now();
        let due = self.timers.iter().take_while(|(due, _)| *due <= now).map(|&(_, id)| id);
        let mut ids: Vec<_> = due.collect();
        // A task may have many sockets ready, and sees to them all at once.
        for id in self.poller.ready() {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        for id in ids {
            if let Some(entry) = self.remove(id) {
                self.run(id, entry);
            }
        }
        self.set_alarm();
    }
}

/// A reactor with its thread, which ends when this is dropped.
pub struct ReactorThread {
    reactor: Arc<Mutex<Reactor>>,
    thread: Option<JoinHandle<()>>,
    pub maker: Maker,
}

impl ReactorThread {
    pub fn start() -> Result<Self> {
        let mut poller = Poller::new()?;
        if !poller.wake_within(Duration::from_secs(u32::MAX.into())) {
            return Err(Error::os("make a timer", Errno::MFILE));
        }
        let set = poller.as_fd().as_raw_fd();
        // An address from outside may name a task, and must not be able to guess one.
        let last_id = host::random::<1>()?[0] >> 2;
        let (tasks, timers) = Default::default();
        let reactor = Arc::new(Mutex::new(Reactor { poller, tasks, timers, last_id, is_stopping: false }));
        let shared = reactor.clone();
        let serve = move || {
            // SAFETY: the reactor owns the set, and this thread keeps the reactor.
            let set = unsafe { BorrowedFd::borrow_raw(set) };
            loop {
                let _ = poll(&mut [PollFd::new(&set, PollFlags::IN)], None);
                let mut reactor = shared.lock();
                if reactor.is_stopping {
                    return;
                }
                reactor.turn();
            }
        };
        let thread =
            spawn_service("ucx-tcp-connect", serve).map_err(|error| Error::os("start a thread", error))?;
        Ok(Self { reactor, thread: Some(thread), maker: Maker::this_process() })
    }

    pub fn lock(&self) -> MutexGuard<'_, Reactor> {
        self.reactor.lock()
    }
}

impl Drop for ReactorThread {
    fn drop(&mut self) {
        let mut reactor = self.reactor.lock();
        reactor.is_stopping = true;
        reactor.poller.wake_within(AT_ONCE);
        drop(reactor);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// What tasks have for a worker. Its descriptor is readable while anything is in it.
pub struct Mailbox<T> {
    items: Mutex<VecDeque<T>>,
    doorbell: PrivateFd,
}

impl<T> Mailbox<T> {
    pub fn new() -> Result<Arc<Self>> {
        let doorbell = PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map_err(|error| Error::os("make an eventfd", error))?;
        Ok(Arc::new(Self { items: Mutex::default(), doorbell }))
    }

    pub fn post(&self, item: T) {
        let mut items = self.items.lock();
        if items.is_empty() {
            let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
        }
        items.push_back(item);
    }

    pub fn take(&self) -> Option<T> {
        let mut items = self.items.lock();
        let item = items.pop_front()?;
        if items.is_empty() {
            let _ = rustix::io::read(&self.doorbell, &mut [0; 8]);
        }
        Some(item)
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}
