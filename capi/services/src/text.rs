//! Strings, and sizes as settings spell them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use ucx_abi::Status;
use ucx_plugin_api::settings::{Auto, Size, Syntax};

use crate::ffi::{copy_text, text};
use crate::variadic::{READABLE, Values};

pub(crate) const INFINITE: usize = usize::MAX;
pub(crate) const AUTOMATIC: usize = usize::MAX - 1;

/// A size in the largest unit that divides it.
pub(crate) fn spell_size(size: usize) -> String {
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
    unsafe { copy_text(spell_size(value), room, size) };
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
    let range = if first == last {
        spell_size(first)
    } else {
        format!("{}..{}", spell_size(first), spell_size(last))
    };
    // SAFETY: `room` has `size` bytes.
    unsafe { copy_text(range, room, size) };
    room
}

/// Reads a size such as `8K`, `inf` or `auto` into a `size_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_str_to_memunits(spelled: *const c_char, value: *mut c_void) -> Status {
    // SAFETY: `spelled` is a string.
    let Some(size) = unsafe { text(spelled) }.and_then(|spelled| parse_size(spelled.trim())) else {
        return Status::INVALID_PARAM;
    };
    // SAFETY: `value` is writable.
    unsafe { value.cast::<usize>().write(size) };
    Status::OK
}

/// Takes the near misses too that the C original takes, such as `-1` and `8KBytes`.
pub(crate) fn parse_size(text: &str) -> Option<usize> {
    let size = Auto::<Size>::parse(text).or_else(|| Auto::<Size>::parse(&Size::mend(text)?))?;
    Some(size.unwrap_or(AUTOMATIC))
}

/// The strings of a list that ends in a null pointer.
///
/// # Safety
/// The list is null, or stays unchanged for `'a`.
pub(crate) unsafe fn strings<'a>(list: *const *const c_char) -> Vec<&'a CStr> {
    // SAFETY: the caller's promise; nothing after the null pointer is read.
    let at =
        |index| unsafe { list.wrapping_add(index).as_ref()?.as_ref().map(|first| CStr::from_ptr(first)) };
    (0..).map_while(at).collect()
}

/// Returns the index of `wanted` in a list that ends in NULL, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_find_in_list(
    wanted: *const c_char,
    list: *mut *const c_char,
    case_sensitive: c_int,
) -> isize {
    if wanted.is_null() {
        return -1;
    }
    // SAFETY: the API's contract.
    let (wanted, list) = unsafe { (CStr::from_ptr(wanted).to_bytes(), strings(list)) };
    let is_it =
        |item: &[u8]| if case_sensitive != 0 { item == wanted } else { item.eq_ignore_ascii_case(wanted) };
    list.iter().position(|item| is_it(item.to_bytes())).map_or(-1, |index| index as isize)
}

variadic! {
    /// Writes as `snprintf` does.
    fn ucs_snprintf_safe(room: *mut c_char, size: usize, format: *const c_char, ...) {
        // SAFETY: the API's contract.
        |values| unsafe { copy_text(values.format(format), room, size) }
    }
}

variadic! {
    /// Cuts up to `count` pieces off `string`, at any of the delimiters, and returns the rest or NULL. For each
    /// piece a `char **` follows, which gets NULL if the string has run out.
    fn ucs_string_split(string: *mut c_char, delimiters: *const c_char, count: c_int, ...) -> *mut c_char {
        // SAFETY: the API's contract.
        |values| unsafe { split(string, delimiters, count, values) }
    }
}

unsafe fn split(
    mut rest: *mut c_char,
    delimiters: *const c_char,
    count: c_int,
    mut places: Values,
) -> *mut c_char {
    unsafe extern "C" {
        fn strsep(rest: *mut *mut c_char, delimiters: *const c_char) -> *mut c_char;
    }
    if !READABLE || delimiters.is_null() {
        return ptr::null_mut();
    }
    for _ in 0..count {
        // SAFETY: `rest` is null or a writable string, and there are `count` places.
        unsafe { places.next::<*mut *mut c_char>().write(strsep(&mut rest, delimiters)) };
    }
    rest
}
