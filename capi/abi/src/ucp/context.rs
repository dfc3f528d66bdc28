//! The library and its contexts.

use std::ffi::{c_char, c_int};

use crate::{
    UCP_ENTITY_NAME_MAX, ucp_request_cleanup_callback_t, ucp_request_init_callback_t, ucs_thread_mode_t,
};

enums! {
    /// The fields of `ucp_params_t` that are set.
    enum ucp_params_field: u64 {
        UCP_PARAM_FIELD_FEATURES = 1 << 0,
        UCP_PARAM_FIELD_REQUEST_SIZE = 1 << 1,
        UCP_PARAM_FIELD_REQUEST_INIT = 1 << 2,
        UCP_PARAM_FIELD_REQUEST_CLEANUP = 1 << 3,
        UCP_PARAM_FIELD_TAG_SENDER_MASK = 1 << 4,
        UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
        UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = 1 << 6,
        UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = 1 << 7,
        UCP_PARAM_FIELD_NAME = 1 << 8,
        UCP_PARAM_FIELD_NODE_LOCAL_ID = 1 << 9,
    }

    /// The families of calls that a context is made for.
    enum ucp_feature: u64 {
        /// Tagged messages.
        UCP_FEATURE_TAG = 1 << 0,
        /// Put and get.
        UCP_FEATURE_RMA = 1 << 1,
        /// Atomics on 32 bits.
        UCP_FEATURE_AMO32 = 1 << 2,
        /// Atomics on 64 bits.
        UCP_FEATURE_AMO64 = 1 << 3,
        /// Sleeping until something happens.
        UCP_FEATURE_WAKEUP = 1 << 4,
        /// Byte streams.
        UCP_FEATURE_STREAM = 1 << 5,
        /// Active messages.
        UCP_FEATURE_AM = 1 << 6,
        /// Memory handles that another process can import.
        UCP_FEATURE_EXPORTED_MEMH = 1 << 7,
        /// The calls of `ucp/api/device/ucp_host.h`.
        UCP_FEATURE_DEVICE = 1 << 8,
    }

    /// The fields of `ucp_lib_attr_t` to fill.
    enum ucp_lib_attr_field: u64 {
        UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1 << 0,
    }

    /// The fields of `ucp_context_attr_t` to fill.
    enum ucp_context_attr_field: u64 {
        UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0,
        UCP_ATTR_FIELD_THREAD_MODE = 1 << 1,
        UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
        UCP_ATTR_FIELD_NAME = 1 << 3,
        UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = 1 << 4,
    }
}

/// How to make a context.
#[doc(alias = "ucp_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_params_t {
    /// Bits of `ucp_params_field`.
    pub field_mask: u64,
    /// Bits of `ucp_feature`. Required.
    pub features: u64,
    /// How many bytes of each request, from its pointer on, belong to the caller.
    pub request_size: usize,
    pub request_init: ucp_request_init_callback_t,
    pub request_cleanup: ucp_request_cleanup_callback_t,
    /// The bits of a tag that tell its sender. A hint.
    pub tag_sender_mask: u64,
    /// Not zero if several threads use the context, each with its own worker.
    pub mt_workers_shared: c_int,
    /// How many endpoints there will be. A hint.
    pub estimated_num_eps: usize,
    /// How many of them lead to this host. A hint.
    pub estimated_num_ppn: usize,
    /// For logs and queries.
    pub name: *const c_char,
    /// The rank of this process among those of its job on this host, as `UCX_NODE_LOCAL_ID` gives it.
    pub node_local_id: usize,
}

/// The answer of `ucp_lib_query`.
#[doc(alias = "ucp_lib_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_lib_attr_t {
    pub field_mask: u64,
    pub max_thread_level: ucs_thread_mode_t,
}

/// The answer of `ucp_context_query`.
#[doc(alias = "ucp_context_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_context_attr_t {
    pub field_mask: u64,
    /// How many bytes the library needs in front of a request that the caller supplies.
    pub request_size: usize,
    pub thread_mode: ucs_thread_mode_t,
    /// A bit for each usable `ucs_memory_type_t`.
    pub memory_types: u64,
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// How many bytes a counter of `ucp_device_counter_init` takes.
    pub device_counter_size: usize,
}
