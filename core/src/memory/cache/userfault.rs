//! The kernel's userfaultfd, used for its events alone. Memory is registered for write protection, and no page is ever
//! protected, so no page fault waits for the reader.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_REGISTER, UFFDIO_UNREGISTER};
use rustix::io::{Errno, Result};
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use ucx_plugin_api::PrivateFd;

use super::maps::ioctl;

pub enum Event {
    /// `madvise` is about to discard these pages.
    Discarded(Range<u64>),
    Unmapped(Range<u64>),
}

/// What the kernel says of a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It lies in one mapping of anonymous memory, which is registered.
    Registered,
    Unregistered,
    /// A call that has changed registered memory has yet to return, so its event may not have been read.
    Changing,
}

pub struct Userfault(PrivateFd);

fn range(pages: &Range<u64>) -> uffdio_range {
    uffdio_range { start: pages.start, len: pages.end - pages.start }
}

impl Userfault {
    pub fn open() -> Result<Self> {
        // Any user may have one that takes no faults of the kernel's own.
        let for_any_user = UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK | for_any_user;
        // SAFETY: it is never asked to fill or to protect a page.
        let file = PrivateFd::open(|| unsafe { userfaultfd(flags) })?;
        let features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
        let mut api = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
        // SAFETY: that is the request's structure.
        unsafe { ioctl(&file, UFFDIO_API, &mut api) }?;
        Ok(Self(file))
    }

    /// Whether the process has one already.
    pub fn is_in_use() -> bool {
        let files = ucx_plugin_api::sparing_stdio(|| std::fs::read_dir("/proc/self/fd"));
        let mut targets = files.into_iter().flatten().filter_map(|file| file.ok()?.path().read_link().ok());
        targets.any(|target| target.as_os_str() == "anon_inode:[userfaultfd]")
    }

    /// From now on, a call that unmaps or discards any of these pages waits until its event has been read. Pages that
    /// another userfaultfd has are refused.
    pub fn register(&self, pages: &Range<u64>) -> Result<()> {
        let mut request =
            uffdio_register { range: range(pages), mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: that is the request's structure.
        unsafe { ioctl(&self.0, UFFDIO_REGISTER, &mut request) }
    }

    pub fn unregister(&self, pages: &Range<u64>) -> Result<()> {
        // Older kernels would take the pages from another userfaultfd too.
        self.register(pages)?;
        // SAFETY: that is the request's structure.
        unsafe { ioctl(&self.0, UFFDIO_UNREGISTER, &mut range(pages)) }
    }

    /// No request asks this. But anonymous memory always refuses `UFFDIO_CONTINUE`, and the reason is the answer.
    pub fn state(&self, pages: &Range<u64>) -> State {
        let mut request = uffdio_continue { range: range(pages), mode: 0, mapped: 0 };
        // SAFETY: that is the request's structure, and it changes no byte of any memory.
        match unsafe { ioctl(&self.0, UFFDIO_CONTINUE, &mut request) } {
            Err(Errno::INVAL) => State::Registered,
            Err(Errno::AGAIN) => State::Changing,
            _ => State::Unregistered,
        }
    }

    /// Reads one message, which lets the call that caused it go on. It neither allocates nor blocks.
    pub fn read(&self, mut each: impl FnMut(Event)) -> Result<()> {
        let mut bytes = [0u8; size_of::<uffd_msg>()];
        rustix::io::read(&self.0, &mut bytes)?;
        // SAFETY: any bytes are a message, and any member of its union.
        let (event, remove, remap) = unsafe {
            let message = bytes.as_ptr().cast::<uffd_msg>().read_unaligned();
            (message.event, message.arg.remove, message.arg.remap)
        };
        match event.into() {
            UFFD_EVENT_REMOVE => each(Event::Discarded(remove.start..remove.end)),
            UFFD_EVENT_UNMAP => each(Event::Unmapped(remove.start..remove.end)),
            UFFD_EVENT_REMAP => {
                [remap.from, remap.to].into_iter().for_each(|at| each(Event::Unmapped(at..at + remap.len)))
            }
            _ => {}
        }
        Ok(())
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
