//! Components, their memory domains, and the devices of those.

use std::ffi::{c_char, c_uint};

use crate::*;

enums! {
    /// The fields of `uct_component_attr_t`.
    enum uct_component_attr_field: u64 {
        UCT_COMPONENT_ATTR_FIELD_NAME = 1 << 0,
        UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT = 1 << 1,
        UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES = 1 << 2,
        UCT_COMPONENT_ATTR_FIELD_FLAGS = 1 << 3,
    }

    /// How far a device reaches.
    typedef uct_device_type_t: c_uint {
        /// Other hosts.
        UCT_DEVICE_TYPE_NET = 0,
        /// This host.
        UCT_DEVICE_TYPE_SHM = 1,
        /// An accelerator.
        UCT_DEVICE_TYPE_ACC = 2,
        /// Its own worker.
        UCT_DEVICE_TYPE_SELF = 3,
        UCT_DEVICE_TYPE_LAST = 4,
    }

    /// What a registration allows.
    enum uct_md_mem_flags: c_uint {
        UCT_MD_MEM_ACCESS_REMOTE_PUT = 1 << 5,
        UCT_MD_MEM_ACCESS_REMOTE_GET = 1 << 6,
        UCT_MD_MEM_ACCESS_REMOTE_ATOMIC = 1 << 7,
        UCT_MD_MEM_ACCESS_LOCAL_READ = 1 << 8,
        UCT_MD_MEM_ACCESS_LOCAL_WRITE = 1 << 9,
        UCT_MD_MEM_ACCESS_ALL = 0x1f << 5,
    }
}

/// The name of a memory domain.
#[doc(alias = "uct_md_resource_desc")]
#[repr(C)]
pub struct uct_md_resource_desc_t {
    pub md_name: [c_char; UCT_MD_NAME_MAX],
}

/// What `uct_component_query` tells.
#[doc(alias = "uct_component_attr")]
#[repr(C)]
pub struct uct_component_attr_t {
    pub field_mask: u64,
    pub name: [c_char; UCT_COMPONENT_NAME_MAX],
    pub md_resource_count: c_uint,
    /// The caller's room for that many names.
    pub md_resources: *mut uct_md_resource_desc_t,
    pub flags: u64,
}

/// What a memory domain can allocate and register. All of it is zero on this library.
#[repr(C)]
pub struct uct_md_caps {
    pub max_alloc: u64,
    pub max_reg: usize,
    pub flags: u64,
    pub reg_mem_types: u64,
    pub detect_mem_types: u64,
    pub alloc_mem_types: u64,
    pub access_mem_types: u64,
}

/// What `uct_md_query` tells.
#[doc(alias = "uct_md_attr")]
#[repr(C)]
pub struct uct_md_attr_t {
    pub cap: uct_md_caps,
    pub reg_cost: ucs_linear_func_t,
    pub component_name: [c_char; UCT_COMPONENT_NAME_MAX],
    pub rkey_packed_size: usize,
    pub local_cpus: ucs_cpu_set_t,
}

/// A device of a transport.
#[doc(alias = "uct_tl_resource_desc")]
#[repr(C)]
pub struct uct_tl_resource_desc_t {
    pub tl_name: [c_char; UCT_TL_NAME_MAX],
    pub dev_name: [c_char; UCT_DEVICE_NAME_MAX],
    pub dev_type: uct_device_type_t,
    pub sys_device: ucs_sys_device_t,
}
