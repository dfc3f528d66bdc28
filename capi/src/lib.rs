//! `libucp.so.0`: the C API. Entry points convert their arguments and leave the work to the core.
//!
//! Their signatures and doc comments become the declarations in `include/`.

// All entry points share one contract, the C API's: pointers are valid for what the header says of them.
#![allow(clippy::missing_safety_doc)]

#[cfg(linked_plugins)]
#[path = "../static/plugins.rs"]
mod linked_plugins;

/// Defines symbols that programs link but that have no function here. They take no notice of their arguments,
/// which every C calling convention allows.
macro_rules! not_built {
    ($($(#[$doc:meta])* [$($name:ident),* $(,)?] -> $result:ty $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> $result $body
    )*)*};
}

pub mod ffi;
mod lock;
mod memtype_cache;
mod ucm;
mod ucp;
mod uct;
