//! The `ucs_*` entry points: services that programs and other libraries use beside the protocol layer.
//!
//! `libucp.so.0` exports them. Their signatures and doc comments become the declarations in `include/ucs`.

// All entry points share one contract, the C API's: pointers are valid for what the header says of them.
#![allow(clippy::missing_safety_doc)]

/// Logs a line, although there may be no context yet.
macro_rules! complain {
    ($($line:tt)+) => {{
        ucx_core::logging::ensure();
        ucx_plugin_api::log!($($line)+);
    }};
}

#[macro_use]
mod variadic;

mod class;
mod config;
mod debug;
pub mod ffi;
mod global_opts;
mod log;
mod mpool;
mod names;
mod pgtable;
mod profile;
mod rcache;
mod spinlock;
mod status;
mod system;
mod text;
