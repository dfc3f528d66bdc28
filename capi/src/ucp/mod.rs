//! The `ucp_*` entry points.
//!
//! A handle is a pointer to one of the structs here. Every `unsafe` block relies on the contract of the C
//! API: a handle is one that the library gave out and has not taken back, a struct has the fields that its
//! mask names, and a buffer stays valid until its operation ends.

mod am;
mod compat_access;
mod compat_messages;
mod compat_objects;
mod config;
mod context;
mod datatype;
mod device;
mod dispatch;
mod endpoint;
mod gpu;
mod heartbeat;
mod listener;
mod memory;
mod older;
mod operation;
mod request;
mod rma;
mod sgl;
mod stream;
mod tag;
mod wakeup;
mod worker;

use std::ffi::c_void;
use std::net::SocketAddr;
use std::{ptr, slice};

use socket2::SockAddr;
use ucx_abi::*;
use ucx_core::Result;
use ucx_core::raw::PACKED_PREFIX;
use ucx_plugin_api::{fail, log};

/// What a set-up call's pointer points to. `what` names it in the error if it is null.
unsafe fn required<'a, T>(pointer: *const impl Sized, what: &str) -> Result<&'a T> {
    // SAFETY: the caller names the type that the handle stands for.
    match unsafe { pointer.cast::<T>().as_ref() } {
        Some(found) => Ok(found),
        None => fail!(INVALID_PARAM, "the {what} is NULL"),
    }
}

/// Refuses a null pointer to a struct, which may be shorter than ours and so cannot be borrowed.
fn present(pointer: *const impl Sized, what: &str) -> Result<()> {
    // SAFETY: any pointer that is not null is a valid reference to nothing.
    unsafe { required::<()>(pointer, what) }.copied()
}

/// The status of an operation that is refused. C sees only that, so the cause is logged.
#[cold]
fn logged(error: ucx_core::Error) -> Status {
    log!(Error, "{error}");
    error.status
}

/// Hands a copy of `bytes` to the caller, who gives it back to `free`.
unsafe fn hand_over(bytes: &[u8], copy: *mut *mut c_void, length: *mut usize) -> Result<()> {
    // SAFETY: the allocation has room for the bytes, and the two results are writable.
    unsafe {
        let room = libc::malloc(bytes.len());
        if room.is_null() {
            return Err(Status::NO_MEMORY.into());
        }
        ptr::copy_nonoverlapping(bytes.as_ptr(), room.cast(), bytes.len());
        copy.write(room);
        length.write(bytes.len());
    }
    Ok(())
}

/// An address or key, which the C API passes without its length.
unsafe fn packed<'a>(
    start: *const c_void,
    length: fn(&[u8; PACKED_PREFIX]) -> Result<usize>,
) -> Result<&'a [u8]> {
    // SAFETY: its first bytes tell how many there are, and carry a check of their own.
    unsafe { Ok(slice::from_raw_parts(start.cast(), length(required(start, "address or key")?)?)) }
}

unsafe fn socket_address(given: ucs_sock_addr_t) -> Result<SocketAddr> {
    present(given.addr, "socket address")?;
    // SAFETY: the copy stays within both the caller's length and the zeroed storage.
    let copied = unsafe {
        SockAddr::try_init(|storage, length| {
            *length = given.addrlen.min(*length);
            ptr::copy_nonoverlapping(given.addr.cast::<u8>(), storage.cast(), *length as usize);
            Ok(())
        })
    };
    match copied.ok().and_then(|((), address)| address.as_socket()) {
        Some(address) => Ok(address),
        None => fail!(INVALID_PARAM, "the socket address is neither IPv4 nor IPv6"),
    }
}

fn socket_storage(address: SocketAddr) -> libc::sockaddr_storage {
    // SAFETY: that is the type which the storage holds.
    unsafe { *SockAddr::from(address).as_storage().view_as() }
}
