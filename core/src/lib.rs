//! Workers, endpoints, protocols and built-in transports.

mod api;
pub mod config;
mod context;
mod endpoint;
mod headroom;
mod host;
mod iface;
pub mod logging;
mod mapping;
mod memory;
pub mod plugins;
mod prefetch;
pub mod profile;
mod proto;
pub mod raw;
mod request;
mod topology;
mod tuner;
mod vfs;
mod wire;
mod worker;

pub use api::*;
pub use memory::unmap;
pub use ucx_plugin_api::{Error, Result, Status};
