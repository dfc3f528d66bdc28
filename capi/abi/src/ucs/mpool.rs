//! Pools of objects of one size.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{Status, ucs_string_buffer_t};

pub type ucs_mpool_t = ucs_mpool;
pub type ucs_mpool_elem_t = ucs_mpool_elem;
pub type ucs_mpool_chunk_t = ucs_mpool_chunk;

/// The word before each object.
#[repr(C)]
pub union ucs_mpool_elem {
    /// While the object is free.
    pub next: *mut ucs_mpool_elem_t,
    /// While it is in use.
    pub mpool: *mut ucs_mpool_t,
}

/// The start of each chunk, whose objects follow.
#[repr(C)]
pub struct ucs_mpool_chunk {
    pub next: *mut ucs_mpool_chunk_t,
    pub elems: *mut c_void,
    pub num_elems: c_uint,
}

#[doc(alias = "ucs_mpool_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_mpool_ops_t {
    /// Gives at least `*size` bytes, and may say there that it gave more.
    pub chunk_alloc: Option<unsafe extern "C" fn(pool: *mut ucs_mpool_t, size: *mut usize, chunk: *mut *mut c_void) -> Status>,
    pub chunk_release: Option<unsafe extern "C" fn(pool: *mut ucs_mpool_t, chunk: *mut c_void)>,
    /// Runs once for each object, when its chunk is new. May be NULL.
    pub obj_init: Option<unsafe extern "C" fn(pool: *mut ucs_mpool_t, object: *mut c_void, chunk: *mut c_void)>,
    /// Runs for each free object when the pool ends. May be NULL.
    pub obj_cleanup: Option<unsafe extern "C" fn(pool: *mut ucs_mpool_t, object: *mut c_void)>,
    /// Never called.
    pub obj_str: Option<unsafe extern "C" fn(pool: *mut ucs_mpool_t, object: *mut c_void, text: *mut ucs_string_buffer_t)>,
}

/// The library's own, but for `ops`, which UCC reads.
#[doc(alias = "ucs_mpool_data")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_mpool_data_t {
    /// From one object to the next.
    pub elem_size: usize,
    pub alignment: usize,
    pub align_offset: usize,
    pub grow_factor: f64,
    pub max_chunk_size: usize,
    pub elems_per_chunk: c_uint,
    /// How many more objects there may be.
    pub quota: c_uint,
    pub malloc_safe: c_int,
    pub tail: *mut ucs_mpool_elem_t,
    pub chunks: *mut ucs_mpool_chunk_t,
    pub ops: *const ucs_mpool_ops_t,
    pub name: *mut c_char,
}

/// A pool has no lock, and must not move while an object is in use.
#[repr(C)]
pub struct ucs_mpool {
    pub freelist: *mut ucs_mpool_elem_t,
    pub data: *mut ucs_mpool_data_t,
}

#[doc(alias = "ucs_mpool_params")]
#[repr(C)]
pub struct ucs_mpool_params_t {
    /// Of the area that `ucs_mpool_priv` returns.
    pub priv_size: usize,
    pub elem_size: usize,
    /// The byte of an object that is aligned.
    pub align_offset: usize,
    /// A power of two.
    pub alignment: usize,
    /// Keeps the pool from logging when it cannot grow, as that allocates.
    pub malloc_safe: c_int,
    /// In the first chunk.
    pub elems_per_chunk: c_uint,
    pub max_chunk_size: usize,
    /// `UINT_MAX` for no limit.
    pub max_elems: c_uint,
    /// How many times larger each chunk is than the one before.
    pub grow_factor: f64,
    /// Must outlive the pool.
    pub ops: *const ucs_mpool_ops_t,
    pub name: *const c_char,
}
