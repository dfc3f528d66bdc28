//! Tables that describe another library's settings.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{Status, ucs_list_link_t, ucs_string_buffer_t};

/// A type of value. Each function gets `arg`, and those that return an `int` return 0 for failure.
#[doc(alias = "ucs_config_parser")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_parser_t {
    /// Stores a value where there is none.
    pub read: Option<unsafe extern "C" fn(spelled: *const c_char, value: *mut c_void, arg: *const c_void) -> c_int>,
    /// Spells it. NULL in a table, and only there.
    pub write: Option<unsafe extern "C" fn(room: *mut c_char, size: usize, value: *const c_void, arg: *const c_void) -> c_int>,
    pub clone: Option<unsafe extern "C" fn(value: *const c_void, copy: *mut c_void, arg: *const c_void) -> Status>,
    pub release: Option<unsafe extern "C" fn(value: *mut c_void, arg: *const c_void)>,
    /// Describes the syntax.
    pub help: Option<unsafe extern "C" fn(room: *mut c_char, size: usize, arg: *const c_void)>,
    /// `ucs_config_doc_nop` or NULL.
    pub doc: Option<unsafe extern "C" fn(text: *mut ucs_string_buffer_t, arg: *const c_void)>,
    pub arg: *const c_void,
}

/// The `arg` of an array.
#[doc(alias = "ucs_config_array")]
#[repr(C)]
pub struct ucs_config_array_t {
    pub elem_size: usize,
    pub parser: ucs_config_parser_t,
}

/// A row of a table, which ends with a row whose name is NULL. If the type is a table, the name is a prefix
/// for that one's settings, and the default is a list such as `A=1;B=2`.
#[doc(alias = "ucs_config_field")]
#[repr(C)]
pub struct ucs_config_field_t {
    pub name: *const c_char,
    /// NULL makes the row another name for the setting at its offset.
    pub dfl_value: *const c_char,
    pub doc: *const c_char,
    /// Of the value, in the caller's struct.
    pub offset: usize,
    pub parser: ucs_config_parser_t,
}

enums! {
    typedef ucs_config_table_flags_t: c_uint {
        /// The table has been read.
        UCS_CONFIG_TABLE_FLAG_LOADED = 1 << 0,
    }
}

/// A table, with what is needed to read it.
#[doc(alias = "ucs_config_global_list_entry")]
#[repr(C)]
pub struct ucs_config_global_list_entry_t {
    pub name: *const c_char,
    /// Stands between the library's prefix and the name of a setting. May be NULL.
    pub prefix: *const c_char,
    pub table: *mut ucs_config_field_t,
    /// Of the caller's struct.
    pub size: usize,
    pub list: ucs_list_link_t,
    pub flags: u8,
}
