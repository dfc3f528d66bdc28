//! Tables of names, indexed by enum values and ended by a null pointer.

use std::ffi::{CStr, c_char};
use std::ptr;

use crate::ffi::Constant;

type Name = Constant<*const c_char>;

const fn table<const SIZE: usize>(names: &[&'static CStr]) -> [Name; SIZE] {
    assert!(names.len() + 1 == SIZE);
    let mut table = [const { Constant(ptr::null()) }; SIZE];
    let mut index = 0;
    while index < names.len() {
        table[index] = Constant(names[index].as_ptr());
        index += 1;
    }
    table
}

/// The name of each thread mode.
#[unsafe(no_mangle)]
pub static ucs_thread_mode_names: [Name; 4] = table(&[c"single", c"serialized", c"multi"]);

/// The name of each kind of memory.
#[unsafe(no_mangle)]
pub static ucs_memory_type_names: [Name; 12] = table(&[
    c"host",
    c"cuda",
    c"cuda-managed",
    c"rocm",
    c"rocm-managed",
    c"rdma",
    c"ze-host",
    c"ze-device",
    c"ze-managed",
    c"gaudi",
    c"unknown",
]);

/// A few words on each kind of memory.
#[unsafe(no_mangle)]
pub static ucs_memory_type_descs: [Name; 12] = table(&[
    c"Host memory",
    c"CUDA device memory",
    c"CUDA managed memory",
    c"ROCm device memory",
    c"ROCm managed memory",
    c"Memory of an RDMA adapter",
    c"Level Zero host memory",
    c"Level Zero device memory",
    c"Level Zero managed memory",
    c"Gaudi memory",
    c"Unknown memory",
]);

/// The name of each log level.
#[unsafe(no_mangle)]
pub static ucs_log_level_names: [Name; 13] = table(&[
    c"FATAL", c"ERROR", c"WARN", c"DIAG", c"INFO", c"DEBUG", c"TRACE", c"REQ", c"DATA", c"ASYNC", c"FUNC",
    c"POLL",
]);

/// The name of each profiling mode.
#[unsafe(no_mangle)]
pub static ucs_profile_mode_names: [Name; 3] = table(&[c"accum", c"log"]);
