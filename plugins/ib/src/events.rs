//! Descriptors to wake a thread with, and to wait on.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::time::Duration;

use ucx_plugin_api::{Error, Result};

fn own(fd: c_int) -> Result<OwnedFd> {
    if fd < 0 {
        return Err(Error::os("make an event descriptor", io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Readable from `signal` until `clear`.
pub struct EventFd(File);

impl EventFd {
    pub fn new() -> Result<Self> {
        // SAFETY: the call takes no pointer.
        own(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }).map(|fd| Self(fd.into()))
    }

    pub fn signal(&self) {
        // This fails only if the count is so high that it is readable anyway.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // This fails only if the count is zero.
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Readable while any of its members is. A member leaves when it is closed.
pub struct AnyOf(OwnedFd);

impl AnyOf {
    pub fn new(members: &[BorrowedFd<'_>]) -> Result<Self> {
        // SAFETY: the call takes no pointer.
        let set = Self(own(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })?);
        members.iter().try_for_each(|&member| set.add(member)).map(|()| set)
    }

    pub fn add(&self, member: BorrowedFd<'_>) -> Result<()> {
        self.change(libc::EPOLL_CTL_ADD, member)
            .map_err(|error| Error::os("watch an event descriptor", error))
    }

    pub fn remove(&self, member: BorrowedFd<'_>) {
        // This fails only for one that is no member.
        let _ = self.change(libc::EPOLL_CTL_DEL, member);
    }

    fn change(&self, how: c_int, member: BorrowedFd<'_>) -> io::Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: both descriptors are open, and `event` outlives the call.
        match unsafe { libc::epoll_ctl(self.0.as_raw_fd(), how, member.as_raw_fd(), &mut event) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for AnyOf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until a descriptor is readable or the time is up, and takes out those that are not.
pub fn keep_readable(descriptors: &mut Vec<RawFd>, limit: Duration) {
    let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = descriptors.drain(..).map(entry).collect();
    let limit =
        libc::timespec { tv_sec: limit.as_secs().min(1 << 30) as _, tv_nsec: limit.subsec_nanos().into() };
    // SAFETY: the pointers are to so many entries and to a time, which outlive the call.
    unsafe { libc::ppoll(entries.as_mut_ptr(), entries.len() as _, &limit, ptr::null()) };
    descriptors.extend(entries.iter().filter(|entry| entry.revents != 0).map(|entry| entry.fd));
}

/// Whether it is readable, or becomes so in time.
pub fn wait(fd: BorrowedFd<'_>, limit: Duration) -> bool {
    let mut descriptors = vec![fd.as_raw_fd()];
    keep_readable(&mut descriptors, limit);
    !descriptors.is_empty()
}
