//! Wakes a sleeping worker once in each `UCX_KEEPALIVE_INTERVAL`, from its first endpoint with error handling on.
//!
//! Nothing here needs that. The C original wakes so to probe its peers, and programs that go to sleep although their
//! request has ended, as UCXX's blocking mode does, have come to rely on it.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use ucx_core::raw::Wakeup;
use ucx_plugin_api::sparing_stdio;

pub struct Heartbeat {
    timer: OwnedFd,
    interval: Duration,
    due: Instant,
}

impl Heartbeat {
    /// `None` if there is no descriptor to spare, or no end to the interval.
    pub fn start(wakeup: &Wakeup, interval: Duration) -> Option<Self> {
        let create = || time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let mut heartbeat = Self { timer: sparing_stdio(create).ok()?, interval, due: Instant::now() };
        epoll::add(wakeup, &heartbeat.timer, EventData::new_u64(0), EventFlags::IN).ok()?;
        heartbeat.wind().map(|()| heartbeat)
    }

    /// Call it before each sleep. It takes a system call only after a beat.
    pub fn wind_if_due(&mut self) {
        if self.due <= Instant::now() {
            self.wind();
        }
    }

    fn wind(&mut self) -> Option<()> {
        self.due = Instant::now().checked_add(self.interval)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value: self.interval.try_into().ok()? };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).ok().map(drop)
    }
}
