//! The `ucm_*` entry points. The library hooks no allocator, but takes the word of a program that does.

use std::ffi::{c_int, c_void};

use ucx_abi::*;
use ucx_core::unmap;

use crate::ffi::guard;

/// Promises that the program reports these events itself. With `UCM_EVENT_VM_UNMAPPED` it calls
/// `ucm_vm_munmap` before any page goes, which lets the library keep registrations for reuse.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_set_external_event(events: c_int) {
    if events & UCM_EVENT_VM_UNMAPPED != 0 {
        // SAFETY: that is the promise.
        guard((), || unsafe { unmap::enable_notices() });
    }
}

/// Returns `UCS_OK`, as no missed event can harm a transfer. Without reports, a registration is reused only
/// while something else proves it valid. Open MPI takes any other answer for a risk to its data.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_test_events(_events: c_int) -> Status {
    Status::OK
}

/// The same as `ucm_test_events`.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_test_external_events(events: c_int) -> Status {
    ucm_test_events(events)
}

/// Reports that these pages are about to be unmapped. It may be called from inside an allocator.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_vm_munmap(address: *mut c_void, length: usize) {
    guard((), || unmap::notice(address.addr(), length));
}
