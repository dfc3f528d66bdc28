//! Handles and callbacks.

use std::ffi::{c_int, c_uint, c_void};

use crate::Status;

opaque!(
    uct_component,
    uct_device_addr,
    uct_ep,
    uct_ep_addr,
    uct_iface,
    uct_iface_addr,
    uct_iface_config,
    uct_md,
    uct_md_config,
    uct_worker,
);

/// The room for a component's name, with its NUL.
pub const UCT_COMPONENT_NAME_MAX: usize = 16;
/// Likewise for a memory domain.
pub const UCT_MD_NAME_MAX: usize = 16;
/// Likewise for a transport.
pub const UCT_TL_NAME_MAX: usize = 10;
/// Likewise for a device.
pub const UCT_DEVICE_NAME_MAX: usize = 32;

/// A transport.
pub type uct_component_h = *mut uct_component;
/// A memory domain: the devices of one transport.
pub type uct_md_h = *mut uct_md;
/// What interfaces are opened on.
pub type uct_worker_h = *mut uct_worker;
/// An open device.
pub type uct_iface_h = *mut uct_iface;
/// A connection. This library makes none.
pub type uct_ep_h = *mut uct_ep;
/// A registration.
pub type uct_mem_h = *mut c_void;
/// The key to a peer's registration.
pub type uct_rkey_t = usize;

pub type uct_md_config_t = uct_md_config;
pub type uct_iface_config_t = uct_iface_config;
pub type uct_device_addr_t = uct_device_addr;
pub type uct_iface_addr_t = uct_iface_addr;
pub type uct_ep_addr_t = uct_ep_addr;
pub type uct_completion_t = uct_completion;

/// Takes an active message.
pub type uct_am_callback_t =
    Option<unsafe extern "C" fn(arg: *mut c_void, data: *mut c_void, length: usize, flags: c_uint) -> Status>;
/// Writes what is to be sent, and returns its length.
pub type uct_pack_callback_t = Option<unsafe extern "C" fn(room: *mut c_void, arg: *mut c_void) -> usize>;
/// Takes what was read.
pub type uct_unpack_callback_t =
    Option<unsafe extern "C" fn(arg: *mut c_void, data: *const c_void, length: usize)>;
pub type uct_completion_callback_t = Option<unsafe extern "C" fn(completion: *mut uct_completion_t)>;

/// Calls `func` when `count` operations have ended.
#[repr(C)]
pub struct uct_completion {
    pub func: uct_completion_callback_t,
    pub count: c_int,
    pub status: Status,
}

/// `count` pieces of registered memory, `stride` bytes apart.
#[doc(alias = "uct_iov")]
#[repr(C)]
pub struct uct_iov_t {
    pub buffer: *mut c_void,
    pub length: usize,
    pub memh: uct_mem_h,
    pub stride: usize,
    pub count: c_uint,
}

/// An unpacked key, with what is needed to release it.
#[doc(alias = "uct_rkey_bundle")]
#[repr(C)]
pub struct uct_rkey_bundle_t {
    pub rkey: uct_rkey_t,
    pub handle: *mut c_void,
    pub r#type: *mut c_void,
}
