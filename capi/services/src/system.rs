//! The host's identity.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Returns a number that all processes on one running kernel share.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_system_id() -> u64 {
    let mut hasher = DefaultHasher::new();
    fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    hasher.finish()
}
