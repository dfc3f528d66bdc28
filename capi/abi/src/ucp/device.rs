//! Transfers that the kernels of a GPU start.

use std::ffi::c_void;

use crate::{ucp_ep_h, ucp_mem_h, ucp_rkey_h, ucp_worker_h, ucs_memory_type_t};

enums! {
    /// The fields of `ucp_device_mem_list_elem_t` that are set.
    enum ucp_device_mem_list_elem_field: u64 {
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH = 1 << 0,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY = 1 << 1,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR = 1 << 2,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = 1 << 3,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH = 1 << 4,
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP = 1 << 5,
    }

    /// The fields of `ucp_device_mem_list_params_t` that are set.
    enum ucp_device_mem_list_params_field: u64 {
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS = 1 << 0,
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = 1 << 1,
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = 1 << 2,
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER = 1 << 3,
    }

    /// The fields of `ucp_device_counter_params_t` that are set.
    enum ucp_device_counter_params_field: u64 {
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = 1 << 0,
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH = 1 << 1,
    }
}

/// One buffer of a memory list: a local one with its mapping, or a peer's with its key and endpoint.
#[doc(alias = "ucp_device_mem_list_elem")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_device_mem_list_elem_t {
    /// Bits of `ucp_device_mem_list_elem_field`.
    pub field_mask: u64,
    pub memh: ucp_mem_h,
    pub local_addr: *mut c_void,
    pub length: usize,
    pub remote_addr: u64,
    pub rkey: ucp_rkey_h,
    pub ep: ucp_ep_h,
}

/// How to make a memory list.
#[doc(alias = "ucp_device_mem_list_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_device_mem_list_params_t {
    /// Bits of `ucp_device_mem_list_params_field`.
    pub field_mask: u64,
    /// The caller's `sizeof(ucp_device_mem_list_elem_t)`. Required.
    pub element_size: usize,
    /// Required.
    pub num_elements: usize,
    /// Required for a local list.
    pub worker: ucp_worker_h,
    /// Required.
    pub elements: *const ucp_device_mem_list_elem_t,
}

/// Where a counter lies. Both fields are hints.
#[doc(alias = "ucp_device_counter_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_device_counter_params_t {
    /// Bits of `ucp_device_counter_params_field`.
    pub field_mask: u64,
    pub mem_type: ucs_memory_type_t,
    pub memh: ucp_mem_h,
}
