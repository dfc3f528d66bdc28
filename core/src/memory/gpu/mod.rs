//! Memory on GPUs. A plugin copies it; this module registers it, and waits for the copies.

mod blocks;
mod buffer;
mod handles;
mod region;
mod vendor;
pub(crate) mod watch;

pub(crate) use self::blocks::GpuBlocks;
pub(crate) use self::buffer::{GpuBuffer, PeerRange, Receipt, Way};
pub(super) use self::handles::HostRegistration;
pub(crate) use self::region::GpuRegion;
pub(crate) use self::vendor::{Gpu, Permit};
