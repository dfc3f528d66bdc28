//! Strings, and sizes as settings spell them.

use std::ffi::c_char;

use ucx_abi::Status;
use ucx_plugin_api::settings::{Auto, Size, Syntax};

use crate::ffi::{copy_text, text};

const INFINITE: usize = usize::MAX;
const AUTOMATIC: usize = usize::MAX - 1;

/// A size in the largest unit that divides it.
fn spell(size: usize) -> String {
    const UNITS: [&str; 7] = ["", "K", "M", "G", "T", "P", "E"];
    match size {
        INFINITE => "inf".into(),
        AUTOMATIC => "auto".into(),
        0 => "0".into(),
        _ => {
            let unit = size.trailing_zeros() as usize / 10;
            format!("{}{}", size >> (10 * unit), UNITS[unit])
        }
    }
}

/// Copies as much of `source` as fits in `size` bytes with a NUL after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_safe(
    room: *mut c_char,
    source: *const c_char,
    size: usize,
) -> *mut c_char {
    // SAFETY: `source` ends in a NUL or has `size` bytes, and `room` has `size` bytes.
    unsafe {
        let length = libc::strnlen(source, size.saturating_sub(1));
        copy_text(std::slice::from_raw_parts(source.cast(), length), room, size);
    }
    room
}

/// Writes a size such as `8K`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_to_str(value: usize, room: *mut c_char, size: usize) -> *mut c_char {
    // SAFETY: `room` has `size` bytes.
    unsafe { copy_text(spell(value), room, size) };
    room
}

/// Writes a range of sizes such as `8K..inf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_range_str(
    first: usize,
    last: usize,
    room: *mut c_char,
    size: usize,
) -> *const c_char {
    let range = if first == last { spell(first) } else { format!("{}..{}", spell(first), spell(last)) };
    // SAFETY: `room` has `size` bytes.
    unsafe { copy_text(range, room, size) };
    room
}

/// Reads a size such as `8K`, `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_str_to_memunits(spelled: *const c_char, value: *mut usize) -> Status {
    // SAFETY: `spelled` is a string, and `value` is writable.
    unsafe {
        let Some(size) = text(spelled).and_then(|spelled| Auto::<Size>::parse(spelled.trim())) else {
            return Status::INVALID_PARAM;
        };
        value.write(size.unwrap_or(AUTOMATIC));
    }
    Status::OK
}
