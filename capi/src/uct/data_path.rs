//! The calls that Open MPI's `btl/uct` links. It makes none of them on an interface that offers no operation.

use std::ffi::{c_int, c_uint, c_void};

use ucx_abi::*;

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_get_address(_iface: uct_iface_h, _address: *mut uct_iface_addr_t) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_get_device_address(
    _iface: uct_iface_h,
    _address: *mut uct_device_addr_t,
) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_set_am_handler(
    _iface: uct_iface_h,
    _id: u8,
    _handler: uct_am_callback_t,
    _arg: *mut c_void,
    _flags: u32,
) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_ep_create(_params: *const uct_ep_params_t, _ep: *mut uct_ep_h) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_ep_get_address(_ep: uct_ep_h, _address: *mut uct_ep_addr_t) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_ep_connect_to_ep(
    _ep: uct_ep_h,
    _device: *const uct_device_addr_t,
    _peer: *const uct_ep_addr_t,
) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_mem_reg(
    _md: uct_md_h,
    _address: *mut c_void,
    _length: usize,
    _flags: c_uint,
    _memh: *mut uct_mem_h,
) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_mem_dereg(_md: uct_md_h, _memh: uct_mem_h) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_mkey_pack(_md: uct_md_h, _memh: uct_mem_h, _room: *mut c_void) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_rkey_unpack(
    _component: uct_component_h,
    _packed: *const c_void,
    _key: *mut uct_rkey_bundle_t,
) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_rkey_release(_component: uct_component_h, _key: *const uct_rkey_bundle_t) -> Status {
    Status::UNSUPPORTED
}

/// Not built: returns 0, for no.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_is_reachable(
    _iface: uct_iface_h,
    _device: *const uct_device_addr_t,
    _peer: *const uct_iface_addr_t,
) -> c_int {
    0
}

/// Not built: does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn uct_ep_destroy(_ep: uct_ep_h) {}
