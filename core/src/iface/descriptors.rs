//! Room for a descriptor for each lane.
//!
//! The usual soft limit of 1024 is there for programs that call `select`, and is too low for a job of some
//! hundred ranks. So the limit is raised when lanes need it, and they then take numbers that `select` could
//! not use anyway, leaving the low ones to the application.

use std::os::fd::AsRawFd;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use ucx_plugin_api::{PrivateFd, log};

const SELECTABLE: i32 = libc::FD_SETSIZE as i32;
/// Below this number a descriptor is not worth a look at the limit.
const FEW: i32 = 128;
/// Children inherit the limit, and some programs close every number below it.
const HIGHEST_LIMIT: u64 = 1 << 16;

pub fn soft_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns whether the soft limit could be raised.
pub fn raise_limit() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = maximum.unwrap_or(u64::MAX).min(HIGHEST_LIMIT);
    let is_raised = current.is_some_and(|current| current < raised)
        && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok();
    if is_raised {
        log!(Info, "raised the limit on open files to {raised}");
    }
    is_raised
}

/// The same socket, perhaps under another number.
pub fn leave_room(socket: PrivateFd) -> PrivateFd {
    let number = socket.as_raw_fd();
    if number >= FEW && number as u64 >= soft_limit() / 2 {
        raise_limit();
    }
    if !(SELECTABLE / 2..SELECTABLE).contains(&number) {
        return socket;
    }
    let moved = || PrivateFd::open(|| fcntl_dupfd_cloexec(&socket, SELECTABLE)).ok();
    moved().or_else(|| raise_limit().then(moved)?).unwrap_or(socket)
}
