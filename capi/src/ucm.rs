//! The `ucm_*` entry points. The library hooks no allocator, but takes the word of a program that does.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

use ucx_abi::*;
use ucx_core::unmap;

use crate::ffi::guard;

/// The events that the program has promised to report.
static EXTERNAL: AtomicI32 = AtomicI32::new(UCM_EVENT_NONE);

/// Promises that the program reports these events itself. With `UCM_EVENT_VM_UNMAPPED` it calls
/// `ucm_vm_munmap` before any page goes, which lets the library keep registrations for reuse.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_set_external_event(events: c_int) {
    if events & UCM_EVENT_VM_UNMAPPED != 0 {
        // SAFETY: that is the promise.
        guard((), || unsafe { unmap::enable_notices() });
    }
    EXTERNAL.fetch_or(events, Ordering::Relaxed);
}

/// Returns `UCS_OK` if the program has promised to report all of `events`, and else `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_test_external_events(events: c_int) -> Status {
    if events & !EXTERNAL.load(Ordering::Relaxed) == 0 { Status::OK } else { Status::UNSUPPORTED }
}

/// The same as `ucm_test_external_events`, as the library sees no event by itself.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_test_events(events: c_int) -> Status {
    ucm_test_external_events(events)
}

/// Reports that these pages are about to be unmapped. It may be called from inside an allocator.
#[unsafe(no_mangle)]
pub extern "C" fn ucm_vm_munmap(address: *mut c_void, length: usize) {
    guard((), || unmap::notice(address.addr(), length));
}
