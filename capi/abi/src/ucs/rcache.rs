//! Registrations of memory that another library makes, and that are counted here.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use super::{Status, ucs_list_link_t, ucs_pgt_region_t};

opaque!(ucs_rcache);

pub type ucs_rcache_t = ucs_rcache;
pub type ucs_rcache_invalidate_comp_func_t = Option<unsafe extern "C" fn(argument: *mut c_void)>;

enums! {
    /// The flags of `mem_reg`.
    enum ucs_rcache_mem_reg_flags: c_uint {
        /// A failure is expected, and should not be logged. This library never sets it.
        UCS_RCACHE_MEM_REG_HIDE_ERRORS = 1 << 0,
    }
}

/// Starts the caller's own struct. It may read `super`, `prot` and `refcount`.
#[doc(alias = "ucs_rcache_region")]
#[repr(C)]
pub struct ucs_rcache_region_t {
    pub super_: ucs_pgt_region_t,
    pub lru_list: ucs_list_link_t,
    pub tmp_list: ucs_list_link_t,
    pub comp_list: ucs_list_link_t,
    pub alignment: usize,
    pub refcount: u32,
    pub status: Status,
    pub prot: u8,
    pub flags: u8,
    pub lru_flags: u8,
    pub priv_: u64,
}

#[doc(alias = "ucs_rcache_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_rcache_ops_t {
    /// Registers the region's addresses, and fills the rest of the caller's struct, which starts as zeros.
    pub mem_reg: Option<unsafe extern "C" fn(context: *mut c_void, cache: *mut ucs_rcache_t, argument: *mut c_void, region: *mut ucs_rcache_region_t, flags: u16) -> Status>,
    pub mem_dereg: Option<unsafe extern "C" fn(context: *mut c_void, cache: *mut ucs_rcache_t, region: *mut ucs_rcache_region_t)>,
    /// Never called, like the next.
    pub merge: Option<unsafe extern "C" fn(context: *mut c_void, cache: *mut ucs_rcache_t, argument: *mut c_void, region: *mut ucs_rcache_region_t)>,
    pub dump_region: Option<unsafe extern "C" fn(context: *mut c_void, cache: *mut ucs_rcache_t, region: *mut ucs_rcache_region_t, room: *mut c_char, size: usize)>,
}

/// As no region is kept after use, only the size, the functions and their context have an effect.
#[doc(alias = "ucs_rcache_params")]
#[repr(C)]
pub struct ucs_rcache_params_t {
    pub region_struct_size: usize,
    pub ucm_events: c_int,
    pub ucm_event_priority: c_int,
    pub ops: *const ucs_rcache_ops_t,
    pub context: *mut c_void,
    pub flags: c_int,
    pub max_regions: c_ulong,
    pub max_size: usize,
    pub max_unreleased: usize,
}
