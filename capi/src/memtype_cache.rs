//! The cache of memory types. Without allocator hooks nothing would say that an entry is stale, so it is always off.

use std::ffi::c_void;

use ucx_abi::*;

/// Returns `UCS_ERR_UNSUPPORTED`, which says that the cache is off.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_lookup(
    _address: *const c_void,
    _size: usize,
    _info: *mut ucs_memory_info_t,
) -> Status {
    Status::UNSUPPORTED
}

/// Has no effect, as the library finds the type of each buffer without being told.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_update(
    _address: *const c_void,
    _size: usize,
    _memory_type: ucs_memory_type_t,
    _device: ucs_sys_device_t,
    _flags: u8,
) {
}

/// Has no effect, as the cache holds nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_remove(_address: *const c_void, _size: usize) {}
