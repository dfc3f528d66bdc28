//! The core's own ring, lane and attention code, on stand-ins that tell loom of every access to shared memory.

#[path = "../../../core/src/transport/shm/attention.rs"]
pub mod attention;
#[path = "../../../core/src/contest.rs"]
mod contest;
#[path = "../../../core/src/transport/shm/lane.rs"]
pub mod lane;
#[path = "../../../core/src/prefetch.rs"]
mod prefetch;
#[path = "../../../core/src/transport/shm/rhythm.rs"]
mod rhythm;
#[path = "../../../core/src/transport/shm/ring/mod.rs"]
pub mod ring;

mod atomic;
pub mod memory;

mod buffer {
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
        crate::memory::note_write(to, length);
        // SAFETY: the caller's contract.
        unsafe { to.copy_from_nonoverlapping(from, length) }
    }
}

mod mapping {
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::event::{EventfdFlags, eventfd};
    use rustix::io::Result;

    pub fn shared_file(_name: &str, _length: usize) -> Result<OwnedFd> {
        eventfd(0, EventfdFlags::CLOEXEC)
    }

    /// A model has one segment, which both ends see at one address.
    pub struct Mapping(usize);

    impl Mapping {
        pub fn shared(_file: impl AsFd, _offset: usize, length: usize) -> Result<Self> {
            Ok(Self(crate::memory::segment(length).expose_provenance()))
        }

        pub fn start(&self) -> *mut u8 {
            std::ptr::with_exposed_provenance_mut(self.0)
        }

        pub fn first_word(&self) -> &crate::atomic::AtomicU64 {
            unreachable!("a worker with one lane has no bell")
        }
    }
}

pub mod neighbour {
    use std::os::fd::AsFd;

    pub struct Neighbour {
        pub end: crate::ring::End,
    }

    impl Neighbour {
        pub fn new(end: crate::ring::End, _socket: impl AsFd) -> ucx_plugin_api::Result<Self> {
            Ok(Self { end })
        }
    }
}

mod transport {
    pub mod socket {
        use std::io::IoSlice;
        use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

        use rustix::io::{Errno, Result};

        pub struct Received {
            pub length: usize,
            pub attachment: Option<OwnedFd>,
        }

        pub fn send(_: impl AsFd, _: &[IoSlice<'_>], _: Option<BorrowedFd<'_>>) -> Result<usize> {
            crate::memory::send_note();
            Ok(1)
        }

        pub fn receive(_: impl AsFd, _: &mut [u8], _: rustix::net::RecvFlags) -> Result<Received> {
            Err(Errno::AGAIN)
        }
    }
}
