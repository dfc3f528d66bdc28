//! What we use of `hsa.h` and `hsa_ext_amd.h`, as of ROCm 5.4. A handle is a struct of one 64-bit word, which
//! is passed like the word.

use std::ffi::{c_char, c_void};

use ucx_gpu::functions;

pub type Code = u32;
pub type Agent = u64;
pub type Pool = u64;
pub type Signal = u64;
/// An address on the host or on a device.
pub type Address = u64;
pub type IpcHandle = [u32; 8];
/// Called for each agent or pool.
pub type Visit = unsafe extern "C" fn(u64, *mut c_void) -> Code;

pub const HSA_STATUS_SUCCESS: Code = 0;
pub const HSA_STATUS_ERROR_INVALID_ALLOCATION: Code = 0x1003;
pub const HSA_STATUS_ERROR_OUT_OF_RESOURCES: Code = 0x1008;

pub const HSA_AGENT_INFO_NAME: u32 = 0;
pub const HSA_AGENT_INFO_DEVICE: u32 = 17;
pub const HSA_AMD_AGENT_INFO_BDFID: u32 = 0xa006;
pub const HSA_AMD_AGENT_INFO_HDP_FLUSH: u32 = 0xa00e;
pub const HSA_AMD_AGENT_INFO_DOMAIN: u32 = 0xa00f;
pub const HSA_DEVICE_TYPE_CPU: u32 = 0;
pub const HSA_DEVICE_TYPE_GPU: u32 = 1;

pub const HSA_AMD_MEMORY_POOL_INFO_SEGMENT: u32 = 0;
pub const HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: u32 = 1;
pub const HSA_AMD_SEGMENT_GLOBAL: u32 = 0;
pub const HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED: u32 = 2;
pub const HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED: u32 = 4;
pub const HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS: u32 = 0;
pub const HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED: u32 = 0;

pub const HSA_EXT_POINTER_TYPE_UNKNOWN: u32 = 0;
pub const HSA_EXT_POINTER_TYPE_HSA: u32 = 1;
pub const HSA_EXT_POINTER_TYPE_GRAPHICS: u32 = 3;
pub const HSA_EXT_POINTER_TYPE_IPC: u32 = 4;
/// Memory that is mapped with the calls for virtual memory. Runtimes that lack the value do not report it.
pub const VIRTUAL_MEMORY_POINTER: u32 = 6;
/// `HSA_ACCESS_PERMISSION_NONE`, since ROCm 6.0.
pub const NO_ACCESS: u32 = 0;

#[derive(Default)]
#[repr(C)]
pub struct PointerInfo {
    /// Of this struct, since later releases have longer ones.
    pub size: u32,
    pub kind: u32,
    pub base: Address,
    pub host_base: Address,
    pub length: u64,
    pub user_data: u64,
    pub owner: Agent,
    pub global_flags: u32,
}

type Malloc = unsafe extern "C" fn(usize) -> *mut c_void;

functions! {
    pub struct Calls -> Code {
        required {
            hsa_init();
            hsa_status_string(Code, *mut *const c_char);
            hsa_iterate_agents(Visit, *mut c_void);
            hsa_agent_get_info(Agent, u32, *mut c_void);
            hsa_memory_copy(Address, Address, usize);
            hsa_signal_create(i64, u32, *const Agent, *mut Signal);
            hsa_signal_destroy(Signal);
            hsa_amd_agent_iterate_memory_pools(Agent, Visit, *mut c_void);
            hsa_amd_agent_memory_pool_get_info(Agent, Pool, u32, *mut c_void);
            hsa_amd_agents_allow_access(u32, *const Agent, *const u32, Address);
            hsa_amd_ipc_memory_attach(*const IpcHandle, usize, u32, *const Agent, *mut Address);
            hsa_amd_ipc_memory_create(Address, usize, *mut IpcHandle);
            hsa_amd_ipc_memory_detach(Address);
            hsa_amd_memory_async_copy(Address, Agent, Address, Agent, usize, u32, *const Signal, Signal);
            hsa_amd_memory_pool_allocate(Pool, usize, u32, *mut Address);
            hsa_amd_memory_pool_free(Address);
            hsa_amd_memory_pool_get_info(Pool, u32, *mut c_void);
            hsa_amd_pointer_info(Address, *mut PointerInfo, Option<Malloc>, *mut u32, *mut *mut Agent);
            hsa_amd_register_deallocation_callback(Address, extern "C" fn(Address, *mut c_void), *mut c_void);
        }
        optional {
            hsa_amd_portable_export_dmabuf(Address, usize, *mut i32, *mut u64);
            hsa_amd_vmem_get_access(Address, *mut u32, Agent);
        }
    }
}

functions! {
    pub struct SignalLoad -> i64 {
        required { hsa_signal_load_scacquire(Signal); }
        optional {}
    }
}

functions! {
    pub struct SignalStore -> () {
        required { hsa_signal_store_relaxed(Signal, i64); }
        optional {}
    }
}
