//! Maps from addresses to the regions that hold them.

use std::ffi::{c_uint, c_ulong, c_void};

/// Of each region's start and end.
pub const UCS_PGT_ADDR_ALIGN: c_ulong = 16;
/// Of the structs below.
pub const UCS_PGT_ENTRY_MIN_ALIGN: c_ulong = 4;

pub type ucs_pgt_addr_t = c_ulong;
pub type ucs_pgtable_t = ucs_pgtable;

/// Starts the caller's own struct, which stays in place while it is in a table.
#[doc(alias = "ucs_pgt_region")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_pgt_region_t {
    pub start: ucs_pgt_addr_t,
    /// The first address after it.
    pub end: ucs_pgt_addr_t,
}

#[doc(alias = "ucs_pgt_entry")]
#[repr(C)]
pub struct ucs_pgt_entry_t {
    pub value: ucs_pgt_addr_t,
}

/// What a table's allocator gives. This library allocates for itself, and never asks for one.
#[doc(alias = "ucs_pgt_dir")]
#[repr(C)]
pub struct ucs_pgt_dir_t {
    pub entries: [ucs_pgt_entry_t; 16],
    pub count: c_uint,
}

pub type ucs_pgt_dir_alloc_callback_t = Option<unsafe extern "C" fn(table: *const ucs_pgtable_t) -> *mut ucs_pgt_dir_t>;
pub type ucs_pgt_dir_release_callback_t = Option<unsafe extern "C" fn(table: *const ucs_pgtable_t, directory: *mut ucs_pgt_dir_t)>;
pub type ucs_pgt_search_callback_t = Option<unsafe extern "C" fn(table: *const ucs_pgtable_t, region: *mut ucs_pgt_region_t, argument: *mut c_void)>;

/// A table has no lock, but threads may search it together. Only `num_regions` is for the caller to read.
#[repr(C)]
pub struct ucs_pgtable {
    pub root: ucs_pgt_entry_t,
    pub base: ucs_pgt_addr_t,
    pub mask: ucs_pgt_addr_t,
    pub shift: c_uint,
    pub num_regions: c_uint,
    pub pgd_alloc_cb: ucs_pgt_dir_alloc_callback_t,
    pub pgd_release_cb: ucs_pgt_dir_release_callback_t,
}
