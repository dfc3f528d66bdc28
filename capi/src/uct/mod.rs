//! The `uct_*` entry points, as far as programs need them to look at the devices.
//!
//! Each transport is a component with one memory domain of the same name. An interface tells its device's
//! figures and offers no operation, since data moves only through UCP.

mod async_context;
mod data_path;
mod query;

use std::ptr::NonNull;

use ucx_abi::Status;

/// Stores a handle that stands for nothing.
unsafe fn empty_handle<T>(handle: *mut *mut T) -> Status {
    // SAFETY: every caller passes on its caller's writable pointer.
    unsafe { handle.write(NonNull::dangling().as_ptr()) };
    Status::OK
}
