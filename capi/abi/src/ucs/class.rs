//! Classes with single inheritance, for C.

use std::ffi::{c_char, c_void};

pub type ucs_class_t = ucs_class;
pub type ucs_class_cleanup_func_t = Option<unsafe extern "C" fn(object: *mut c_void)>;

#[repr(C)]
pub struct ucs_class {
    pub name: *const c_char,
    /// Of an object.
    pub size: usize,
    /// NULL only in `void_class`, the root.
    pub superclass: *mut ucs_class_t,
    /// Each constructor has its own arguments, and is called by its name.
    pub init: Option<unsafe extern "C" fn()>,
    pub cleanup: ucs_class_cleanup_func_t,
}
