//! Datatypes.

use std::ffi::c_void;

use crate::{Status, ucp_datatype_t, ucp_mem_h, ucp_rkey_h};

enums! {
    /// The class of a datatype, in its lowest bits.
    enum ucp_dt_type: u64 {
        /// Elements side by side. The upper bits hold the size of one.
        UCP_DATATYPE_CONTIG = 0,
        /// Reserved.
        UCP_DATATYPE_STRIDED = 1,
        /// The buffer is an array of `ucp_dt_iov_t`.
        UCP_DATATYPE_IOV = 2,
        /// For puts and gets: the buffer is a `ucp_dt_local_sgl_t`, and `remote` a `ucp_dt_remote_sgl_t`.
        UCP_DATATYPE_SGL = 4,
        /// The caller's functions pack and unpack the elements.
        UCP_DATATYPE_GENERIC = 7,
        UCP_DATATYPE_SHIFT = 3,
        UCP_DATATYPE_CLASS_MASK = 7,
    }

    /// The fields of `ucp_dt_local_sgl_t` that are set.
    enum ucp_dt_local_sgl_field: u64 {
        UCP_DT_LOCAL_SGL_FIELD_BUFFERS = 1 << 0,
        UCP_DT_LOCAL_SGL_FIELD_LENGTHS = 1 << 1,
        UCP_DT_LOCAL_SGL_FIELD_MEMHS = 1 << 2,
        UCP_DT_LOCAL_SGL_FIELD_COUNTS = 1 << 3,
        UCP_DT_LOCAL_SGL_FIELD_STRIDES = 1 << 4,
    }

    /// The fields of `ucp_dt_remote_sgl_t` that are set. All are required.
    enum ucp_dt_remote_sgl_field: u64 {
        UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = 1 << 0,
        UCP_DT_REMOTE_SGL_FIELD_LENGTHS = 1 << 1,
        UCP_DT_REMOTE_SGL_FIELD_RKEYS = 1 << 2,
    }

    /// The fields of `ucp_datatype_attr_t` to fill or to read.
    enum ucp_datatype_attr_field: u64 {
        UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = 1 << 0,
        UCP_DATATYPE_ATTR_FIELD_BUFFER = 1 << 1,
        UCP_DATATYPE_ATTR_FIELD_COUNT = 1 << 2,
    }
}

/// The datatype of elements of `size` bytes that lie side by side.
#[inline]
pub const fn ucp_dt_make_contig(size: usize) -> ucp_datatype_t {
    (size as u64) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG
}

/// One piece of a scattered buffer.
#[doc(alias = "ucp_dt_iov")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_dt_iov_t {
    pub buffer: *mut c_void,
    /// In bytes; may be 0.
    pub length: usize,
}

/// The local side of a scatter-gather list. Each array has an entry for each element.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_dt_local_sgl_t {
    /// Bits of `ucp_dt_local_sgl_field`.
    pub field_mask: u64,
    /// Required.
    pub buffers: *const *mut c_void,
    /// In bytes. Required.
    pub lengths: *const usize,
    /// Mappings that cover the buffers.
    pub memhs: *const ucp_mem_h,
    /// How many blocks of its length each element has; 1 by default.
    pub counts: *const usize,
    /// The bytes from the start of one block to that of the next; 0 by default.
    pub strides: *const usize,
}

/// The peer's side of a scatter-gather list. Each element is as long as all the blocks of the local one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_dt_remote_sgl_t {
    /// Bits of `ucp_dt_remote_sgl_field`.
    pub field_mask: u64,
    pub remote_addrs: *const u64,
    pub lengths: *const usize,
    pub rkeys: *const ucp_rkey_h,
}

/// The functions of a generic datatype. Each operation starts a state of its own and finishes it.
#[doc(alias = "ucp_generic_dt_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_generic_dt_ops_t {
    /// Returns the state for sending `count` elements.
    pub start_pack: Option<
        unsafe extern "C" fn(context: *mut c_void, buffer: *const c_void, count: usize) -> *mut c_void,
    >,
    /// Returns the state for receiving `count` elements.
    pub start_unpack:
        Option<unsafe extern "C" fn(context: *mut c_void, buffer: *mut c_void, count: usize) -> *mut c_void>,
    /// Returns the size of all the elements in packed form.
    pub packed_size: Option<unsafe extern "C" fn(state: *mut c_void) -> usize>,
    /// Writes packed bytes from `offset` on, at most `max_length`, and returns how many.
    pub pack: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            offset: usize,
            dest: *mut c_void,
            max_length: usize,
        ) -> usize,
    >,
    /// Takes `length` packed bytes that belong at `offset`.
    pub unpack: Option<
        unsafe extern "C" fn(state: *mut c_void, offset: usize, src: *const c_void, length: usize) -> Status,
    >,
    /// Frees the state.
    pub finish: Option<unsafe extern "C" fn(state: *mut c_void)>,
}

/// The question and answer of `ucp_dt_query`.
#[doc(alias = "ucp_datatype_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_datatype_attr_t {
    pub field_mask: u64,
    /// Out: the bytes that sending `buffer` would move.
    pub packed_size: usize,
    /// In: required unless the datatype is contiguous.
    pub buffer: *const c_void,
    /// In: the number of elements, 1 by default.
    pub count: usize,
}
