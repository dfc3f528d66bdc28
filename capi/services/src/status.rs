//! Statuses in words.

use std::ffi::c_char;

use ucx_abi::Status;

/// Describes `status` in a few words. The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_status_string(status: Status) -> *const c_char {
    status.description().as_ptr()
}
