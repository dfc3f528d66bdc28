//! The `ucs_*` entry points: services that programs and other libraries use beside the protocol layer.
//!
//! `libucp.so.0` exports them. Their signatures and doc comments become the declarations in `include/ucs`.

// All entry points share one contract, the C API's: pointers are valid for what the header says of them.
#![allow(clippy::missing_safety_doc)]

/// Defines symbols that programs link but that have no function here. They take no notice of their arguments,
/// which every C calling convention allows.
macro_rules! not_built {
    ($($(#[$doc:meta])* [$($name:ident),* $(,)?] -> $result:ty $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> $result $body
    )*)*};
}

#[macro_use]
mod variadic;

mod debug;
pub mod ffi;
mod global_opts;
mod internals;
mod log;
mod names;
mod spinlock;
mod status;
mod system;
mod text;
