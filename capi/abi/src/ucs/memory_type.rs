//! Kinds of memory.

use std::ffi::c_uint;

enums! {
    /// Where a buffer lives.
    #[doc(alias = "ucs_memory_type")]
    typedef ucs_memory_type_t: c_uint {
        UCS_MEMORY_TYPE_HOST = 0,
        UCS_MEMORY_TYPE_CUDA = 1,
        UCS_MEMORY_TYPE_CUDA_MANAGED = 2,
        UCS_MEMORY_TYPE_ROCM = 3,
        UCS_MEMORY_TYPE_ROCM_MANAGED = 4,
        /// On an RDMA adapter.
        UCS_MEMORY_TYPE_RDMA = 5,
        UCS_MEMORY_TYPE_ZE_HOST = 6,
        UCS_MEMORY_TYPE_ZE_DEVICE = 7,
        UCS_MEMORY_TYPE_ZE_MANAGED = 8,
        UCS_MEMORY_TYPE_GAUDI = 9,
        UCS_MEMORY_TYPE_LAST = 10,
        /// The library finds out.
        UCS_MEMORY_TYPE_UNKNOWN = UCS_MEMORY_TYPE_LAST,
    }
}
