//! Sleeping until a worker has something to do.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use ucx_abi::*;
use ucx_core::raw::{self, Sleeper, Wakeup};
use ucx_core::{Error, Result};

use super::heartbeat::Heartbeat;
use super::worker::{State, Worker};
use crate::ffi::{PANICKED, guard};
use crate::field;

/// Adds the worker's descriptor to the caller's epoll set, and tells whether `params` name one.
pub unsafe fn join_epoll_set(wakeup: &Wakeup, params: *const ucp_worker_params_t) -> Result<bool> {
    // SAFETY: the API's contract.
    unsafe {
        let Some(set) = field!(params, UCP_WORKER_PARAM_FIELD_EVENT_FD, event_fd) else { return Ok(false) };
        let is_edge = field!(params, UCP_WORKER_PARAM_FIELD_EVENTS, events)
            .is_some_and(|events| events & UCP_WAKEUP_EDGE != 0);
        let mut event = libc::epoll_event {
            events: (libc::EPOLLIN | if is_edge { libc::EPOLLET } else { 0 }) as u32,
            u64: field!(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data)
                .map_or(0, |data| data.expose_provenance() as u64),
        };
        match libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, wakeup.as_fd().as_raw_fd(), &mut event) {
            0 => Ok(true),
            _ => Err(Error::os(format!("join the epoll set {set}"), io::Error::last_os_error())),
        }
    }
}

unsafe fn with_wakeup(worker: ucp_worker_h, body: impl FnOnce(&Worker, &Wakeup) -> Status) -> Status {
    guard(PANICKED, || {
        // SAFETY: the API's contract.
        let worker = unsafe { Worker::of(worker) };
        match &worker.wakeup {
            Some(wakeup) => body(worker, wakeup),
            None => worker.require(UCP_FEATURE_WAKEUP).into(),
        }
    })
}

impl State {
    pub fn start_heartbeat(&mut self) {
        if let (None, Some(wakeup)) = (&self.heartbeat, self.core.wakeup()) {
            self.heartbeat = Heartbeat::start(wakeup, self.core.context().config().keepalive_interval);
        }
    }
}

fn prepare_to_sleep<T>(worker: &Worker, prepare: impl FnOnce(&mut raw::Worker) -> T) -> T {
    worker.hold_after_others().with(|state| {
        state.heartbeat.iter_mut().for_each(Heartbeat::wind_if_due);
        prepare(&mut state.core)
    })
}

/// Gives a descriptor that becomes readable, after `ucp_worker_arm`, when there is something to progress. With
/// an endpoint that handles errors, it also does once in each `UCX_KEEPALIVE_INTERVAL`. The worker owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_get_efd(worker: ucp_worker_h, fd: *mut c_int) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        with_wakeup(worker, |worker, wakeup| {
            if worker.reports_to_epoll_set {
                return Status::UNSUPPORTED;
            }
            fd.write(wakeup.as_fd().as_raw_fd());
            Status::OK
        })
    }
}

/// Prepares to sleep on the worker's descriptor. `UCS_ERR_BUSY` means: make progress, and try again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_arm(worker: ucp_worker_h) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        with_wakeup(worker, |worker, _| {
            if prepare_to_sleep(worker, raw::Worker::arm) { Status::OK } else { Status::BUSY }
        })
    }
}

/// Sleeps until there may be something to progress. Other threads can use the worker meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_wait(worker: ucp_worker_h) -> Status {
    let wait = |worker: &Worker, _: &Wakeup| {
        let sleeper = prepare_to_sleep(worker, raw::Worker::lie_down);
        sleeper.into_iter().for_each(Sleeper::wait);
        Status::OK
    };
    // SAFETY: the API's contract.
    unsafe { with_wakeup(worker, wait) }
}

/// Wakes the worker, or keeps it from its next sleep. Any thread may call it, whatever the thread mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_signal(worker: ucp_worker_h) -> Status {
    let signal = |_: &Worker, wakeup: &Wakeup| {
        wakeup.signal();
        Status::OK
    };
    // SAFETY: the API's contract.
    unsafe { with_wakeup(worker, signal) }
}

/// Pauses for a moment in a loop that waits for a peer to write to `address`.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_worker_wait_mem(_worker: ucp_worker_h, _address: *mut c_void) {
    std::hint::spin_loop();
}
