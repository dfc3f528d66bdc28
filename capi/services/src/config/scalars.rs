//! The types of single values.

use std::ffi::{CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr;

use ucx_abi::*;
use ucx_plugin_api::settings::{Attempt, Bool, Syntax};

use super::bytes;
use crate::ffi::{copy_text, text};
use crate::text::{AUTOMATIC, INFINITE, parse_size, spell_size, strings};

/// Stores what `parse` makes of a string, if anything.
unsafe fn read<T>(
    spelled: *const c_char,
    value: *mut c_void,
    parse: impl FnOnce(&str) -> Option<T>,
) -> c_int {
    // SAFETY: `spelled` is null or a string, and `value` has room for a `T`.
    unsafe { text(spelled).and_then(|text| parse(text.trim())).map(|parsed| value.cast::<T>().write(parsed)) }
        .is_some()
        .into()
}

pub(super) unsafe fn write(room: *mut c_char, size: usize, text: impl AsRef<[u8]>) -> c_int {
    // SAFETY: `room` has `size` bytes.
    unsafe { copy_text(text, room, size) };
    1
}

/// The number that a text starts with, as C reads it: a negative one wraps around.
fn number(text: &str, base: c_int) -> Option<c_ulong> {
    let (text, mut end) = (CString::new(text).ok()?, ptr::null_mut());
    // SAFETY: the text is a string.
    let number = unsafe { libc::strtoul(text.as_ptr(), &mut end, base) };
    (end.cast_const() != text.as_ptr()).then_some(number)
}

fn unsigned(text: &str) -> Option<c_ulong> {
    if text.eq_ignore_ascii_case("inf") { Some(c_ulong::MAX) } else { number(text, 10) }
}

/// Tries `parse` on anything but the word `auto`.
fn auto_or<T>(automatic: T, parse: impl FnOnce(&str) -> Option<T>) -> impl FnOnce(&str) -> Option<T> {
    move |text| if text.eq_ignore_ascii_case("auto") { Some(automatic) } else { parse(text) }
}

fn attempt(text: &str) -> Option<c_uint> {
    Some(match Attempt::parse(text)? {
        Attempt::No => UCS_NO,
        Attempt::Yes => UCS_YES,
        Attempt::Try => UCS_TRY,
    })
}

/// The word for a value, or else its number.
fn word(words: &[impl AsRef<str>], value: c_uint) -> String {
    words.get(value as usize).map_or_else(|| value.to_string(), |word| word.as_ref().into())
}

fn spell_count(count: usize) -> String {
    if count >= AUTOMATIC { spell_size(count) } else { count.to_string() }
}

/// The names of an enum's values or a bitmap's bits.
unsafe fn names_in(list: *const c_void) -> Vec<String> {
    // SAFETY: it is a list of strings that ends in a null pointer.
    unsafe { strings(list.cast()) }.iter().map(|name| name.to_string_lossy().into()).collect()
}

fn index(names: &[String], text: &str) -> Option<c_uint> {
    names.iter().position(|name| name.eq_ignore_ascii_case(text))?.try_into().ok()
}

/// UCC 1.3 keeps a bitmap in an `unsigned`, right before a pointer.
fn is_wide(bitmap: *const c_void) -> bool {
    bitmap.cast::<u64>().is_aligned()
}

fn bits(names: &[String], text: &str) -> Option<u64> {
    let mut items = text.split(',').filter(|item| !item.is_empty());
    items.try_fold(0, |bits, item| Some(bits | 1u64.checked_shl(index(names, item)?)?))
}

fn spell_bits(names: &[String], bits: u64) -> String {
    let set = names.iter().zip(0..u64::BITS).filter(|&(_, bit)| bits >> bit & 1 != 0);
    set.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",")
}

/// Stores a copy of the string, which `free` takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_string(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe {
        let copy = if spelled.is_null() { ptr::null_mut() } else { libc::strdup(spelled) };
        value.cast::<*mut c_char>().write(copy);
        (!copy.is_null()).into()
    }
}

/// Writes a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_string(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, bytes(*value.cast::<*const c_char>())) }
}

/// Copies a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_string(
    value: *const c_void,
    copy: *mut c_void,
    arg: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        let string = *value.cast::<*const c_char>();
        if ucs_config_sscanf_string(string, copy, arg) != 0 || string.is_null() {
            Status::OK
        } else {
            Status::NO_MEMORY
        }
    }
}

/// Frees a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_string(value: *mut c_void, _arg: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { libc::free(value.cast::<*mut c_void>().replace(ptr::null_mut())) }
}

/// Releases a value that holds nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_config_release_nop(_value: *mut c_void, _arg: *const c_void) {}

/// Reads an `int`, in any base that C knows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_int(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_int>(spelled, value, |text| Some(number(text, 0)? as c_int)) }
}

/// Writes an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_int(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, (*value.cast::<c_int>()).to_string()) }
}

/// Copies an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_int(
    value: *const c_void,
    copy: *mut c_void,
    _arg: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { copy.copy_from(value, size_of::<c_int>()) };
    Status::OK
}

/// Reads an `unsigned`, or `inf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_uint(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_uint>(spelled, value, |text| Some(unsigned(text)? as c_uint)) }
}

/// Writes an `unsigned`, the largest as `inf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_uint(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe {
        write(
            room,
            size,
            spell_count(match *value.cast::<c_uint>() {
                c_uint::MAX => INFINITE,
                count => count as usize,
            }),
        )
    }
}

/// Copies an `unsigned`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_uint(
    value: *const c_void,
    copy: *mut c_void,
    _arg: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { copy.copy_from(value, size_of::<c_uint>()) };
    Status::OK
}

/// Reads an `unsigned long`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ulong(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_ulong>(spelled, value, |text| number(text, 10)) }
}

/// Writes an `unsigned long`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_ulong(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, (*value.cast::<c_ulong>()).to_string()) }
}

/// Copies an `unsigned long`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_ulong(
    value: *const c_void,
    copy: *mut c_void,
    _arg: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { copy.copy_from(value, size_of::<c_ulong>()) };
    Status::OK
}

/// Reads an `unsigned long`, `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ulunits(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_ulong>(spelled, value, auto_or(AUTOMATIC as c_ulong, unsigned)) }
}

/// Writes an `unsigned long`, `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_ulunits(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, spell_count(*value.cast::<usize>())) }
}

/// Reads a size such as `8K`, `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_memunits(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<usize>(spelled, value, parse_size) }
}

/// Writes a size in the largest unit that divides it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_memunits(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, spell_size(*value.cast::<usize>())) }
}

/// Reads `y` or `n` into an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_bool(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_int>(spelled, value, |text| Bool::parse(text).map(c_int::from)) }
}

/// Writes `y` or `n`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_bool(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, if *value.cast::<c_int>() != 0 { "y" } else { "n" }) }
}

/// Reads `y`, `n` or `try`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ternary(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_uint>(spelled, value, attempt) }
}

/// Reads `y`, `n`, `try` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_ternary_auto(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_uint>(spelled, value, auto_or(UCS_AUTO, attempt)) }
}

/// Writes `y`, `n`, `try` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_ternary_auto(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, word(&["n", "y", "try", "auto"], *value.cast::<c_uint>())) }
}

/// Reads `on`, `off` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_on_off_auto(
    spelled: *const c_char,
    value: *mut c_void,
    _arg: *const c_void,
) -> c_int {
    const { assert!(UCS_CONFIG_OFF == UCS_NO && UCS_CONFIG_ON == UCS_YES && UCS_CONFIG_AUTO == UCS_TRY) };
    // SAFETY: the API's contract.
    unsafe { read::<c_uint>(spelled, value, attempt) }
}

/// Writes `on`, `off` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_on_off_auto(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    _arg: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, word(&["off", "on", "auto"], *value.cast::<c_uint>())) }
}

/// Reads one of the names, in any case, as its index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_enum(
    spelled: *const c_char,
    value: *mut c_void,
    names: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { read::<c_uint>(spelled, value, |text| index(&names_in(names), text)) }
}

/// Writes the name at an index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_enum(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    names: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, word(&names_in(names), *value.cast::<c_uint>())) }
}

/// Lists the names of an enum.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_enum(room: *mut c_char, size: usize, names: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { write(room, size, format!("[{}]", names_in(names).join("|"))) };
}

/// Reads a list of the names as bits of a `uint64_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_bitmap(
    spelled: *const c_char,
    value: *mut c_void,
    names: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe {
        let parse = |text: &str| bits(&names_in(names), text);
        match is_wide(value) {
            true => read::<u64>(spelled, value, parse),
            false => read::<u32>(spelled, value, |text| parse(text)?.try_into().ok()),
        }
    }
}

/// Writes the names of the bits that are set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_bitmap(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    names: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe {
        let bits = if is_wide(value) { *value.cast() } else { u64::from(*value.cast::<u32>()) };
        write(room, size, spell_bits(&names_in(names), bits))
    }
}

/// Lists the names of a bitmap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_bitmap(room: *mut c_char, size: usize, names: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { write(room, size, format!("any of [{}], with commas", names_in(names).join("|"))) };
}

/// Describes a syntax with the given string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_generic(room: *mut c_char, size: usize, syntax: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { write(room, size, bytes(syntax.cast())) };
}

/// Copies the log settings of a component.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_log_comp(
    value: *const c_void,
    copy: *mut c_void,
    _arg: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { copy.copy_from(value, size_of::<ucs_log_component_config_t>()) };
    Status::OK
}
