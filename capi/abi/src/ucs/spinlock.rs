//! Locks that wait without sleeping.

use std::ffi::{c_int, c_uint};

use libc::pthread_t;

enums! {
    /// How a lock is set up.
    enum ucs_spinlock_flags: c_uint {
        /// It lies in memory that several processes map.
        UCS_SPINLOCK_FLAG_SHARED = 1 << 0,
    }
}

#[doc(alias = "ucs_spinlock")]
#[repr(C)]
pub struct ucs_spinlock_t {
    /// A `pthread_spinlock_t`, which strict C does not declare.
    pub lock: c_int,
}

/// A lock that its holder can take again.
#[doc(alias = "ucs_recursive_spinlock")]
#[repr(C)]
pub struct ucs_recursive_spinlock_t {
    pub super_: ucs_spinlock_t,
    pub count: c_int,
    pub owner: pthread_t,
}
