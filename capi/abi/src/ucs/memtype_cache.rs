//! The cache of memory types.

use std::ffi::c_void;

use crate::{ucs_memory_type_t, ucs_sys_device_t};

/// The allocation that an address belongs to.
#[doc(alias = "ucs_memory_info")]
#[repr(C)]
pub struct ucs_memory_info_t {
    pub r#type: ucs_memory_type_t,
    pub sys_dev: ucs_sys_device_t,
    pub base_address: *mut c_void,
    pub alloc_length: usize,
    pub mem_flags: u8,
}
