//! The host's identity, and background contexts.

use std::ffi::c_void;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::NonNull;

use ucx_abi::*;

/// Returns a number that all processes on one running kernel share.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_system_id() -> u64 {
    let mut hasher = DefaultHasher::new();
    fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    hasher.finish()
}

/// Gives the context that `uct_worker_create` asks for. Queries need no background work, so it is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_create(
    mode: ucs_async_mode_t,
    context: *mut *mut c_void,
) -> Status {
    if mode >= UCS_ASYNC_MODE_LAST {
        return Status::INVALID_PARAM;
    }
    // SAFETY: `context` is writable.
    unsafe { context.write(NonNull::dangling().as_ptr()) };
    Status::OK
}

/// Ends such a context.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_async_context_destroy(_context: *mut c_void) {}
