//! The types of lists: arrays, and lists of names that allow or deny.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use ucx_abi::*;

use super::scalars::*;
use super::value::Value;
use super::{bytes, ucs_config_doc_nop};
use crate::ffi::Constant;

/// Every array has this layout, whatever its items are.
type Array = ucs_config_names_array_t;

const EMPTY: Array = Array { names: ptr::null_mut(), count: 0, truncated: 0 };

/// The `arg` of an array of strings.
#[unsafe(no_mangle)]
pub static ucs_config_array_string: Constant<ucs_config_array_t> = Constant(ucs_config_array_t {
    elem_size: size_of::<*mut c_char>(),
    parser: ucs_config_parser_t {
        read: Some(ucs_config_sscanf_string),
        write: Some(ucs_config_sprintf_string),
        clone: Some(ucs_config_clone_string),
        release: Some(ucs_config_release_string),
        help: Some(ucs_config_help_generic),
        doc: Some(ucs_config_doc_nop),
        arg: c"string".as_ptr().cast(),
    },
});

/// What an array's `arg` says of its items. Making one promises that it is used only on arrays of such items.
#[derive(Clone, Copy)]
struct Items<'a>(&'a ucs_config_array_t);

impl Items<'_> {
    unsafe fn new(arg: *const c_void) -> Self {
        // SAFETY: the caller's `arg` describes an array.
        Self(unsafe { &*arg.cast() })
    }

    fn at(self, array: Array, index: usize) -> Value {
        // SAFETY: the promise made to `new`.
        unsafe { Value::new(self.0.parser, array.names.wrapping_byte_add(index * self.0.elem_size).cast()) }
    }

    fn of(self, array: Array) -> Vec<Value> {
        (0..array.count as usize).map(|index| self.at(array, index)).collect()
    }

    fn allocate(self, count: usize) -> Option<Array> {
        // SAFETY: any size may be asked for.
        let names = || ptr::NonNull::new(unsafe { libc::calloc(count.max(1), self.0.elem_size) });
        Some(Array { count: count.try_into().ok()?, names: names()?.as_ptr().cast(), truncated: 0 })
    }

    fn release(self, array: Array) {
        self.of(array).into_iter().for_each(Value::release);
        // SAFETY: it came from `allocate`.
        unsafe { libc::free(array.names.cast()) };
    }

    fn read(self, spelled: &[u8]) -> Option<Array> {
        let texts: Vec<&[u8]> = split(spelled).collect();
        let array = self.allocate(texts.len())?;
        let Some(done) = self.of(array).iter().zip(texts).position(|(item, text)| !item.read(text)) else {
            return Some(array);
        };
        self.release(Array { count: done as c_uint, ..array });
        None
    }

    fn spell(self, array: Array) -> String {
        self.of(array).into_iter().map(Value::spell).collect::<Vec<_>>().join(",")
    }

    fn syntax(self) -> String {
        format!("a list with commas, each item {}", self.at(EMPTY, 0).syntax())
    }
}

fn split(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').filter(|item| !item.is_empty())
}

/// Reads a list with commas, of any length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_array(
    spelled: *const c_char,
    value: *mut c_void,
    items: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { Items::new(items).read(bytes(spelled)).map(|array| value.cast::<Array>().write(array)) }
        .is_some()
        .into()
}

/// Writes a list with commas.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_array(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    items: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe { write(room, size, Items::new(items).spell(*value.cast::<Array>())) }
}

/// Copies an array and its items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_array(
    value: *const c_void,
    copy: *mut c_void,
    items: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    let (items, array) = unsafe { (Items::new(items), *value.cast::<Array>()) };
    let Some(new) = items.allocate(array.count as usize) else { return Status::NO_MEMORY };
    let status = Value::copy_all(&items.of(array), &items.of(new));
    if status == Status::OK {
        // SAFETY: the API's contract.
        unsafe { copy.cast::<Array>().write(new) };
    } else {
        items.release(Array { count: 0, ..new });
    }
    status
}

/// Frees an array and its items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_array(value: *mut c_void, items: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { Items::new(items).release(value.cast::<Array>().replace(EMPTY)) }
}

/// Describes the syntax of an array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_array(room: *mut c_char, size: usize, items: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { write(room, size, Items::new(items).syntax()) };
}

/// Reads `a,b`, `^a,b` or `all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_allow_list(
    spelled: *const c_char,
    value: *mut c_void,
    items: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    let (items, spelled) = unsafe { (Items::new(items), bytes(spelled)) };
    let (mode, names) = match spelled {
        [b'^', names @ ..] => (UCS_CONFIG_ALLOW_LIST_NEGATE, names),
        names => (UCS_CONFIG_ALLOW_LIST_ALLOW, names),
    };
    let list = match split(names).collect::<Vec<_>>()[..] {
        [b"all"] => Some(ucs_config_allow_list_t { array: EMPTY, mode: UCS_CONFIG_ALLOW_LIST_ALLOW_ALL }),
        [b"all", ..] => None,
        _ => items.read(names).map(|array| ucs_config_allow_list_t { array, mode }),
    };
    // SAFETY: the API's contract.
    list.map(|list| unsafe { value.cast::<ucs_config_allow_list_t>().write(list) }).is_some().into()
}

/// Writes `a,b`, `^a,b` or `all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_allow_list(
    room: *mut c_char,
    size: usize,
    value: *const c_void,
    items: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    unsafe {
        let ucs_config_allow_list_t { array, mode } = *value.cast();
        match mode {
            UCS_CONFIG_ALLOW_LIST_ALLOW_ALL => write(room, size, "all"),
            UCS_CONFIG_ALLOW_LIST_NEGATE => write(room, size, format!("^{}", Items::new(items).spell(array))),
            _ => write(room, size, Items::new(items).spell(array)),
        }
    }
}

/// Copies an allow list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_allow_list(
    value: *const c_void,
    copy: *mut c_void,
    items: *const c_void,
) -> Status {
    // SAFETY: the API's contract, and the list starts with its array.
    unsafe {
        (*copy.cast::<ucs_config_allow_list_t>()).mode = (*value.cast::<ucs_config_allow_list_t>()).mode;
        ucs_config_clone_array(value, copy, items)
    }
}

/// Frees an allow list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_allow_list(value: *mut c_void, items: *const c_void) {
    // SAFETY: as above.
    unsafe { ucs_config_release_array(value, items) }
}

/// Describes the syntax of an allow list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_allow_list(room: *mut c_char, size: usize, items: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { write(room, size, format!("all, or (after ^ to deny them) {}", Items::new(items).syntax())) };
}
