//! Workers, endpoints, protocols and built-in transports.

mod address;
mod api;
mod buffer;
pub mod config;
mod contest;
mod context;
mod envelope;
mod gpu;
mod headroom;
mod host;
pub mod logging;
mod mapping;
mod memory;
pub mod plugins;
mod prefetch;
pub mod profile;
mod proto;
pub mod raw;
mod request;
mod transport;
mod vfs;
mod worker;

pub use api::*;
pub use memory::unmap;
pub use ucx_plugin_api::{Error, Result, Status};
