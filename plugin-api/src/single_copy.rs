//! Copies between the memory of two processes on one host.

use std::ffi::c_void;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::fence;

use crate::{Result, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(u8)]
pub enum Direction {
    FromPeer,
    ToPeer,
}

/// How a mechanism is told whose memory to reach. It decides which methods of [`SingleCopy`] are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(u8)]
pub enum Naming {
    /// By process id and address: `copy`.
    Process = 1,
    /// By a cookie that opens one buffer for reading, and an offset in it: `grant` and `copy`. The core
    /// keeps such a grant only while nothing may change the buffer.
    Buffer,
    /// By a cookie that opens all of a process's memory, and an address: `grant` and `attach`.
    AddressSpace,
}

#[derive(Clone, Copy, Debug, abi_stable::StableAbi)]
#[repr(C)]
pub struct PeerCopy {
    pub direction: Direction,
    /// The peer, as this process's PID namespace numbers it.
    pub pid: i32,
    /// What the peer's `grant` returned.
    pub cookie: u64,
    pub local: *mut u8,
    /// An address, or an offset in the buffer that the cookie names.
    pub remote: u64,
    pub length: usize,
}

/// The core checks the peer's identity first, and sends the bytes another way after any failure.
pub trait SingleCopy: Send + Sync {
    /// The name in `UCX_TLS`.
    fn name(&self) -> &str;

    fn naming(&self) -> Naming {
        Naming::Process
    }

    /// Copies all the bytes, or fails having copied any part of them.
    ///
    /// # Safety
    /// The local bytes are valid for the direction, and the peer has offered the remote ones.
    unsafe fn copy(&self, _copy: &PeerCopy) -> Status {
        Status::UNSUPPORTED
    }

    /// Makes copies that all have one direction and one peer, each after the one before it, and stops at a failure.
    ///
    /// # Safety
    /// As for `copy`, for each.
    unsafe fn copy_list(&self, copies: &[PeerCopy]) -> Status {
        // SAFETY: the caller's promise.
        unsafe { copy_each(self, copies) }
    }

    /// Opens at least these bytes to the peers that are given the cookie.
    fn grant(&self, _start: *const u8, _length: usize) -> Result<u64> {
        Err(Status::UNSUPPORTED.into())
    }

    /// On return, no peer can start an access with the cookie, or through an attachment made with it.
    fn revoke(&self, _cookie: u64) {}

    /// Maps a range of a peer's memory into this process. The range may have holes.
    fn attach(&self, _cookie: u64, _address: u64, _length: usize) -> Result<Box<dyn Attachment>> {
        Err(Status::UNSUPPORTED.into())
    }
}

/// # Safety
/// As for [`SingleCopy::copy_list`].
pub(crate) unsafe fn copy_each(copier: &(impl SingleCopy + ?Sized), copies: &[PeerCopy]) -> Status {
    let in_turn = |copy| {
        fence(AcqRel);
        // SAFETY: the caller's promise.
        unsafe { copier.copy(copy) }.check()
    };
    copies.iter().try_for_each(in_turn).into()
}

/// Loads and stores, with their argument. It must not unwind, and may be abandoned at any instruction.
pub type Touch = unsafe extern "C" fn(*mut c_void);

/// A view of a peer's memory. It always shows what the peer has at those addresses now, and faults where
/// the peer has nothing, has revoked the grant, or is dead.
pub trait Attachment: Send + Sync {
    /// Where the first byte appears in this process.
    fn start(&self) -> *mut u8;

    /// Whether `guard` works.
    fn catches_faults(&self) -> bool;

    /// Copies between `local` and the bytes at `offset`. A fault gives `INVALID_ADDR`.
    ///
    /// # Safety
    /// As for [`SingleCopy::copy`], and the range is within the attachment.
    unsafe fn copy(&self, direction: Direction, local: *mut u8, offset: usize, length: usize) -> Status;

    /// Calls `touch`, and gives `INVALID_ADDR` if that faults in the attachment.
    ///
    /// # Safety
    /// `touch(argument)` is sound but for such faults, and holds nothing that must be dropped.
    unsafe fn guard(&self, touch: Touch, argument: *mut c_void) -> Status;
}
