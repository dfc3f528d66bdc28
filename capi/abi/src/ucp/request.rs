//! Requests, and the options of every `_nbx` call.

use std::ffi::{c_char, c_void};

use crate::{
    Status, ucp_am_recv_data_nbx_callback_t, ucp_datatype_t, ucp_mem_h, ucp_send_nbx_callback_t,
    ucp_stream_recv_nbx_callback_t, ucp_tag_recv_info_t, ucp_tag_recv_nbx_callback_t, ucs_memory_type_t,
};

enums! {
    /// The fields of `ucp_request_param_t` that are set, and options that all operations share.
    typedef ucp_op_attr_t: u32 {
        UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
        UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
        UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
        UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
        UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
        UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
        UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
        UCP_OP_ATTR_FIELD_RECV_INFO = 1 << 7,
        UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
        UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = 1 << 9,
        UCP_OP_ATTR_FIELD_REMOTE = 1 << 10,
        UCP_OP_ATTR_FIELD_REMOTE_COUNT = 1 << 11,
        /// Return a request and run the callback even if the operation ends within the call.
        UCP_OP_ATTR_FLAG_NO_IMM_CMPL = 1 << 16,
        /// Getting the buffer back soon matters more than bandwidth. A hint.
        UCP_OP_ATTR_FLAG_FAST_CMPL = 1 << 17,
        /// Fail with `UCS_ERR_NO_RESOURCE` rather than return a request.
        UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = 1 << 18,
        /// Many operations will be in flight together. A hint.
        UCP_OP_ATTR_FLAG_MULTI_SEND = 1 << 19,
    }

    /// Options of a stream receive.
    typedef ucp_stream_recv_flags_t: u32 {
        /// End only when the buffer is full.
        UCP_STREAM_RECV_FLAG_WAITALL = 1 << 0,
    }

    /// The fields of `ucp_request_attr_t` to fill or to read.
    typedef ucp_req_attr_field: u64 {
        UCP_REQUEST_ATTR_FIELD_INFO_STRING = 1 << 0,
        UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = 1 << 1,
        UCP_REQUEST_ATTR_FIELD_STATUS = 1 << 2,
        UCP_REQUEST_ATTR_FIELD_MEM_TYPE = 1 << 3,
    }
}

/// The callback of an operation; the call decides which member counts.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucp_request_callback_t {
    pub send: ucp_send_nbx_callback_t,
    pub recv: ucp_tag_recv_nbx_callback_t,
    pub recv_stream: ucp_stream_recv_nbx_callback_t,
    pub recv_am: ucp_am_recv_data_nbx_callback_t,
}

/// Where a receive that ends within the call reports what it got.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucp_request_recv_info_t {
    /// For `ucp_am_recv_data_nbx`.
    pub length: *mut usize,
    /// For tagged receives.
    pub tag_info: *mut ucp_tag_recv_info_t,
}

/// The options of an operation. Every field is optional unless the call says otherwise.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_request_param_t {
    /// Bits of `ucp_op_attr_t`.
    pub op_attr_mask: u32,
    /// Flags of the particular call.
    pub flags: u32,
    /// The caller's own request, with the `request_size` of `ucp_context_query` free in front of it. It is
    /// never passed to `ucp_request_free`.
    pub request: *mut c_void,
    /// Runs when the operation ends, if the call returned a request.
    pub cb: ucp_request_callback_t,
    /// Bytes by default.
    pub datatype: ucp_datatype_t,
    /// The last argument of the callback.
    pub user_data: *mut c_void,
    /// Receives the old value of an atomic operation.
    pub reply_buffer: *mut c_void,
    /// Saves the library from finding it out.
    pub memory_type: ucs_memory_type_t,
    pub recv_info: ucp_request_recv_info_t,
    /// A mapping that covers the buffer.
    pub memh: ucp_mem_h,
    /// What `remote` points to. Only `ucp_dt_make_sgl()` has a meaning.
    pub remote_datatype: ucp_datatype_t,
    /// The peer's side of a put or get whose datatype is `ucp_dt_make_sgl()`.
    pub remote: *const c_void,
    /// How many elements that has: as many as the local side.
    pub remote_count: usize,
}

/// The answer of `ucp_request_query`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_request_attr_t {
    pub field_mask: u64,
    /// The caller's room for a description of the request.
    pub debug_string: *mut c_char,
    /// In: the size of that room.
    pub debug_string_size: usize,
    pub status: Status,
    pub mem_type: ucs_memory_type_t,
}
