//! Services that every layer shares.

flatten!(async_context, class, config, cpu_set, linear_func, list, log, memory_type, memtype_cache, mpool);
flatten!(parser, pgtable, profile, rcache, spinlock, status, thread_mode, topology);

pub use declared_in_c::*;

/// Types that the headers get from elsewhere. The generator does not look into modules.
mod declared_in_c {
    use std::ffi::c_void;

    /// As an argument, which is a pointer in every calling convention.
    pub type va_list = *mut c_void;
    pub type ucs_string_buffer_t = c_void;
}
