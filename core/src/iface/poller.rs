//! An epoll set, and an alarm for whoever sleeps on it.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::Timespec;
pub use rustix::event::epoll::EventFlags;
use rustix::event::epoll::{self, CreateFlags, EventData};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use ucx_plugin_api::{Error, Result, sparing_stdio};

const BATCH: usize = 64;

/// The key that is ready once when the alarm goes off.
pub const ALARM: u64 = u64::MAX - 1;

pub struct Poller {
    set: OwnedFd,
    /// The timer, and when it was last set to go off.
    alarm: Option<(OwnedFd, Instant)>,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let set = sparing_stdio(|| epoll::create(CreateFlags::CLOEXEC))
            .map_err(|error| Error::os("make an epoll set", error))?;
        Ok(Self { set, alarm: None })
    }

    pub fn add(&self, source: impl AsFd, key: u64, events: EventFlags) -> Result<()> {
        epoll::add(&self.set, source, EventData::new_u64(key), events)
            .map_err(|error| Error::os("watch a descriptor", error))
    }

    pub fn change(&self, source: impl AsFd, key: u64, events: EventFlags) {
        let _ = epoll::modify(&self.set, source, EventData::new_u64(key), events);
    }

    /// Closing is not enough while a child that has yet to call `exec` has a copy.
    pub fn remove(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.set, source);
    }

    /// Makes the timer now, while there is a descriptor for it.
    pub fn reserve_alarm(&mut self) {
        if self.alarm.is_none() {
            let timer =
                sparing_stdio(|| time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)).ok();
            let is_watched =
                |timer: &OwnedFd| self.add(timer, ALARM, EventFlags::IN | EventFlags::ET).is_ok();
            self.alarm = timer.filter(is_watched).map(|timer| (timer, Instant::now()));
        }
    }

    /// Has the set become readable within this time. Returns false if no timer can be had.
    pub fn wake_within(&mut self, time: Duration) -> bool {
        self.reserve_alarm();
        let now = Instant::now();
        let (Some((timer, due)), Ok(it_value)) = (&mut self.alarm, time.try_into()) else { return false };
        if now < *due && *due <= now + time {
            return true;
        }
        *due = now + time;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &once).is_ok()
    }

    /// The keys of some of the sources that are ready now.
    pub fn ready(&self) -> arrayvec::ArrayVec<u64, BATCH> {
        let mut events = [MaybeUninit::uninit(); BATCH];
        match epoll::wait(&self.set, &mut events, Some(&Timespec::default())) {
            Ok((ready, _)) => ready.iter().map(|event| event.data.u64()).collect(),
            Err(_) => Default::default(),
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}
