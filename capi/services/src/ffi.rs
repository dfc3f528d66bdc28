//! Panics, strings and streams at the border with C.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, ptr};

use libc::FILE;
use ucx_core::{Result, Status};
use ucx_plugin_api::log;

/// Exported data that points only to other constants.
#[repr(transparent)]
pub struct Constant<T>(pub(crate) T);

// SAFETY: only this crate makes one, and nothing changes it or what it points to.
unsafe impl<T> Sync for Constant<T> {}

/// What an entry point reports when the library has panicked.
pub const PANICKED: Status = Status::IO_ERROR;

/// Runs `body`, and returns `on_panic` if it panics. Costs nothing unless it does.
#[inline(always)]
pub fn guard<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(on_panic)
}

/// Runs the body of a set-up call. C sees only the status of an error, so its cause is logged.
pub fn report(body: impl FnOnce() -> Result<()>) -> Status {
    guard(PANICKED, || match body() {
        Ok(()) => Status::OK,
        Err(error) => {
            ucx_core::logging::ensure();
            log!(Error, "{error}");
            error.status
        }
    })
}

/// The caller's string, or `None` for a null pointer.
///
/// # Safety
/// `string` is null, or ends in a NUL and stays unchanged for `'a`.
pub unsafe fn text<'a>(string: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_string_lossy())
}

/// Copies as much of `text` as fits with a NUL after it.
///
/// # Safety
/// `room` is writable for `size` bytes.
pub unsafe fn copy_text(text: impl AsRef<[u8]>, room: *mut c_char, size: usize) {
    let Some(most) = size.checked_sub(1) else { return };
    let text = text.as_ref();
    let length = text.len().min(most);
    // SAFETY: `length + 1` bytes fit in the room.
    unsafe {
        ptr::copy(text.as_ptr(), room.cast(), length);
        room.add(length).write(0);
    }
}

/// `text` as a fixed-size C string, cut short if need be.
pub fn fixed_text<const SIZE: usize>(text: &str) -> [c_char; SIZE] {
    let mut room = [0; SIZE];
    // SAFETY: the array has `SIZE` bytes.
    unsafe { copy_text(text, room.as_mut_ptr(), SIZE) };
    room
}

/// Writes `text` to the caller's stream. As with `fprintf`, a failure shows in the stream's error flag.
///
/// # Safety
/// `stream` is null or open for writing.
pub unsafe fn print(stream: *mut FILE, text: impl fmt::Display) {
    if !stream.is_null() {
        let text = text.to_string();
        // SAFETY: the stream is open, and the pointer and length describe `text`.
        unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream) };
    }
}
