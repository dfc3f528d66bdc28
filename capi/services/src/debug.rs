//! Aids to debugging that the C original's bindings call.

use std::ffi::{c_char, c_uint, c_void};

use crate::ffi::text;
use crate::log::last_words;

variadic! {
    /// Says on standard error why the caller cannot go on, and aborts the process.
    fn ucs_fatal_error_format(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        format: *const c_char,
        ...
    ) -> ! {
        |values| {
            // SAFETY: the API's contract.
            let (file, function, why) = unsafe { (text(file), text(function), values.format(format)) };
            last_words(&format!("{}:{line} {}: {why}", file.unwrap_or_default(), function.unwrap_or_default()));
            std::process::abort()
        }
    }
}

/// Leaves every signal to the program, as this library always does.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_debug_disable_signals() {}

/// The same as `malloc`. Allocations are not tracked, so the name is not used.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_malloc(size: usize, _name: *const c_char) -> *mut c_void {
    // SAFETY: any size may be asked for.
    unsafe { libc::malloc(size) }
}

/// The same as `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_free(memory: *mut c_void) {
    // SAFETY: the API's contract.
    unsafe { libc::free(memory) }
}
