//! The core's own ring, lane and doorbell code, on stand-ins that tell loom of every access to shared memory.

#[path = "../../../core/src/iface/shm/doorbell.rs"]
pub mod doorbell;
#[path = "../../../core/src/iface/shm/lane.rs"]
pub mod lane;
#[path = "../../../core/src/prefetch.rs"]
mod prefetch;
#[path = "../../../core/src/iface/shm/ring/mod.rs"]
pub mod ring;
#[path = "../../../core/src/tuner.rs"]
mod tuner;

mod atomic;
pub mod memory;

mod mapping {
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::event::{EventfdFlags, eventfd};
    use rustix::io::Result;

    pub fn shared_file(_name: &str, length: usize) -> Result<OwnedFd> {
        crate::memory::add_segment(length);
        eventfd(0, EventfdFlags::CLOEXEC)
    }

    /// Both ends see a segment at one address. It is the latest that has been made with that length.
    pub struct Mapping(usize);

    impl Mapping {
        pub fn shared(_file: impl AsFd, _offset: usize, length: usize) -> Result<Self> {
            Ok(Self(crate::memory::segment(length).expose_provenance()))
        }

        pub fn start(&self) -> *mut u8 {
            std::ptr::with_exposed_provenance_mut(self.0)
        }

        pub fn first_word(&self) -> &crate::atomic::AtomicU64 {
            // SAFETY: a segment starts on a page, and only the address is used.
            unsafe { &*self.start().cast() }
        }
    }
}

pub mod peer_memory {
    use std::os::fd::AsFd;

    pub struct PeerMemory {
        pub end: crate::ring::End,
    }

    impl PeerMemory {
        pub fn new(end: crate::ring::End, _socket: impl AsFd) -> ucx_plugin_api::Result<Self> {
            Ok(Self { end })
        }
    }
}

mod iface {
    pub mod socket {
        use std::io::IoSlice;
        use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

        use rustix::io::{Errno, Result};

        pub struct Received {
            pub length: usize,
            pub attachment: Option<OwnedFd>,
        }

        pub fn send(_: impl AsFd, _: &[IoSlice<'_>], _: Option<BorrowedFd<'_>>) -> Result<usize> {
            crate::memory::send_signal();
            Ok(1)
        }

        /// It is always the signal that brings the first lane its doorbell.
        pub fn receive(socket: impl AsFd, into: &mut [u8], _: rustix::net::RecvFlags) -> Result<Received> {
            into[0] = 0;
            Ok(Received {
                length: 1,
                attachment: Some(socket.as_fd().try_clone_to_owned().or(Err(Errno::MFILE))?),
            })
        }
    }
}
