//! Interfaces and endpoints. A callback that only a data path would call is an untyped pointer.

use std::ffi::{c_char, c_uint, c_void};

use libc::sockaddr_storage;

use crate::*;

// Each bit of `cap.flags` is a macro, as some are too high for an enum of C.

/// This and the flags below say what an interface offers. None is set on this library.
pub const UCT_IFACE_FLAG_AM_SHORT: u64 = 0x1;
pub const UCT_IFACE_FLAG_AM_BCOPY: u64 = 0x2;
pub const UCT_IFACE_FLAG_AM_ZCOPY: u64 = 0x4;
pub const UCT_IFACE_FLAG_PUT_SHORT: u64 = 0x10;
pub const UCT_IFACE_FLAG_PUT_BCOPY: u64 = 0x20;
pub const UCT_IFACE_FLAG_PUT_ZCOPY: u64 = 0x40;
pub const UCT_IFACE_FLAG_GET_SHORT: u64 = 0x100;
pub const UCT_IFACE_FLAG_GET_BCOPY: u64 = 0x200;
pub const UCT_IFACE_FLAG_GET_ZCOPY: u64 = 0x400;
pub const UCT_IFACE_FLAG_ATOMIC_CPU: u64 = 0x40000000;
pub const UCT_IFACE_FLAG_ATOMIC_DEVICE: u64 = 0x80000000;
pub const UCT_IFACE_FLAG_CONNECT_TO_IFACE: u64 = 0x10000000000;
pub const UCT_IFACE_FLAG_CONNECT_TO_EP: u64 = 0x20000000000;

enums! {
    /// The fields of `uct_iface_params_t`.
    enum uct_iface_params_field: u64 {
        UCT_IFACE_PARAM_FIELD_CPU_MASK = 1 << 0,
        UCT_IFACE_PARAM_FIELD_OPEN_MODE = 1 << 1,
        UCT_IFACE_PARAM_FIELD_DEVICE = 1 << 2,
        UCT_IFACE_PARAM_FIELD_STATS_ROOT = 1 << 4,
        UCT_IFACE_PARAM_FIELD_RX_HEADROOM = 1 << 5,
    }

    /// What an interface is opened on.
    enum uct_iface_open_mode: u64 {
        UCT_IFACE_OPEN_MODE_DEVICE = 1 << 0,
    }

    /// The fields of `uct_ep_params_t`.
    enum uct_ep_params_field: u64 {
        UCT_EP_PARAM_FIELD_IFACE = 1 << 0,
        UCT_EP_PARAM_FIELD_USER_DATA = 1 << 1,
        UCT_EP_PARAM_FIELD_DEV_ADDR = 1 << 2,
        UCT_EP_PARAM_FIELD_IFACE_ADDR = 1 << 3,
    }

    /// The flags of `uct_iface_progress_enable`.
    enum uct_progress_types: c_uint {
        UCT_PROGRESS_SEND = 1 << 0,
        UCT_PROGRESS_RECV = 1 << 1,
        UCT_PROGRESS_THREAD_SAFE = 1 << 7,
    }

    /// The flags of `uct_iface_set_am_handler`.
    enum uct_cb_flags: u32 {
        UCT_CB_FLAG_ASYNC = 1 << 2,
    }

    /// Atomic operations, which are also the bits of `op_flags` and `fop_flags`.
    #[doc(alias = "uct_atomic_op")]
    typedef uct_atomic_op_t: c_uint {
        UCT_ATOMIC_OP_ADD = 0,
        UCT_ATOMIC_OP_AND = 1,
        UCT_ATOMIC_OP_OR = 2,
        UCT_ATOMIC_OP_XOR = 3,
        UCT_ATOMIC_OP_SWAP = 4,
        UCT_ATOMIC_OP_CSWAP = 5,
        UCT_ATOMIC_OP_LAST = 6,
    }
}

/// The names of a transport and of its device.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct uct_iface_device {
    pub tl_name: *const c_char,
    pub dev_name: *const c_char,
}

/// An address to listen on, which this library does not take.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct uct_iface_sockaddr {
    pub listen_sockaddr: ucs_sock_addr_t,
    pub conn_request_arg: *mut c_void,
    pub conn_request_cb: *mut c_void,
    pub cb_flags: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union uct_iface_mode {
    pub device: uct_iface_device,
    pub sockaddr: uct_iface_sockaddr,
}

/// What `uct_iface_open` takes. This library reads only `mode.device`.
#[doc(alias = "uct_iface_params")]
#[repr(C)]
pub struct uct_iface_params_t {
    pub field_mask: u64,
    pub cpu_mask: ucs_cpu_set_t,
    pub open_mode: u64,
    pub mode: uct_iface_mode,
    pub stats_root: *mut c_void,
    pub rx_headroom: usize,
    pub err_handler_arg: *mut c_void,
    pub err_handler: *mut c_void,
    pub err_handler_flags: u32,
    pub eager_arg: *mut c_void,
    pub eager_cb: *mut c_void,
    pub rndv_arg: *mut c_void,
    pub rndv_cb: *mut c_void,
    pub async_event_arg: *mut c_void,
    pub async_event_cb: *mut c_void,
    pub keepalive_interval: u64,
    pub am_alignment: usize,
    pub am_align_offset: usize,
    pub features: u64,
}

/// The limits of puts, or of gets.
#[repr(C)]
pub struct uct_rma_limits {
    pub max_short: usize,
    pub max_bcopy: usize,
    pub min_zcopy: usize,
    pub max_zcopy: usize,
    pub opt_zcopy_align: usize,
    pub align_mtu: usize,
    pub max_iov: usize,
}

/// The limits of active messages.
#[repr(C)]
pub struct uct_am_limits {
    pub max_short: usize,
    pub max_bcopy: usize,
    pub min_zcopy: usize,
    pub max_zcopy: usize,
    pub opt_zcopy_align: usize,
    pub align_mtu: usize,
    pub max_hdr: usize,
    pub max_iov: usize,
}

/// The atomic operations on words of one size: those that return nothing, and those that fetch.
#[repr(C)]
pub struct uct_atomic_caps {
    pub op_flags: u64,
    pub fop_flags: u64,
}

/// What an interface offers. All of it is zero on this library.
#[repr(C)]
pub struct uct_iface_caps {
    pub put: uct_rma_limits,
    pub get: uct_rma_limits,
    pub am: uct_am_limits,
    /// The limits of tag matching in a card.
    pub tag: [usize; 11],
    pub atomic32: uct_atomic_caps,
    pub atomic64: uct_atomic_caps,
    pub flags: u64,
    pub event_flags: u64,
}

/// Bytes per second: for each process, and for all of a host together.
#[doc(alias = "uct_ppn_bandwidth")]
#[repr(C)]
pub struct uct_ppn_bandwidth_t {
    pub dedicated: f64,
    pub shared: f64,
}

/// What `uct_iface_query` tells.
#[doc(alias = "uct_iface_attr")]
#[repr(C)]
pub struct uct_iface_attr_t {
    pub cap: uct_iface_caps,
    pub device_addr_len: usize,
    pub iface_addr_len: usize,
    pub ep_addr_len: usize,
    pub max_conn_priv: usize,
    pub listen_sockaddr: sockaddr_storage,
    pub overhead: f64,
    pub bandwidth: uct_ppn_bandwidth_t,
    /// In seconds, by the number of endpoints.
    pub latency: ucs_linear_func_t,
    pub priority: u8,
    pub max_num_eps: usize,
    pub dev_num_paths: c_uint,
    pub ctl_device: ucs_sys_device_t,
}

/// What `uct_ep_create` takes.
#[doc(alias = "uct_ep_params")]
#[repr(C)]
pub struct uct_ep_params_t {
    pub field_mask: u64,
    pub iface: uct_iface_h,
    pub user_data: *mut c_void,
    pub dev_addr: *const uct_device_addr_t,
    pub iface_addr: *const uct_iface_addr_t,
    pub sockaddr: *const ucs_sock_addr_t,
    pub sockaddr_cb_flags: u32,
    pub sockaddr_pack_cb: *mut c_void,
    pub cm: *mut c_void,
    pub conn_request: *mut c_void,
    pub sockaddr_cb_client: *mut c_void,
    pub sockaddr_cb_server: *mut c_void,
    pub disconnect_cb: *mut c_void,
    pub path_index: c_uint,
    pub cm_resolve_cb: *mut c_void,
    pub private_data: *const c_void,
    pub private_data_length: usize,
    pub local_sockaddr: *const ucs_sock_addr_t,
    pub dev_addr_length: usize,
    pub iface_addr_length: usize,
}
