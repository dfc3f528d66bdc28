//! All that the GPU plugins have in common. A vendor's plugin implements [`Driver`], and gives the core a
//! [`Gpu`] of it.

mod cache;
mod detour;
mod direct;
mod driver;
mod engine;
mod lane;
mod library;
mod staging;

pub use cache::Cache;
pub use direct::{Aperture, Direct};
pub use driver::{Driver, Handle, Mapping, Queue, Side, Step};
pub use engine::Gpu;
pub use library::Library;
use ucx_plugin_api::settings;
use ucx_plugin_api::settings::{Advisory, Bool, Count, Size};

settings! {
    struct Options {
        /// The pinned host memory through which a context copies, for each device that it uses; from 2M to 1G.
        staging: Size = "COPY_STAGING_SIZE", "8M";
        /// Whether RDMA adapters get device memory as a dma-buf. If not, or if that fails, they need the
        /// vendor's peer memory module.
        dma_buf: Bool = "COPY_DMABUF", "y";
        /// Whether allocations of other processes stay mapped beyond the one in use.
        ipc_cache: Advisory<Bool> = "IPC_CACHE" | "IPC_CACHE_IPC_HANDLES", "y";
        /// How many allocations of other processes stay mapped, for each device.
        ipc_cache_regions: Count<u32> = "IPC_CACHE_MAX_REGIONS", "1024";
        /// How many bytes of them stay mapped. Memory that its owner frees is held until its mapping goes.
        ipc_cache_size: Size = "IPC_CACHE_MAX_SIZE", "16G";
    }
}

impl Options {
    fn cached_regions(&self) -> usize {
        if self.ipc_cache { self.ipc_cache_regions as usize } else { 0 }
    }

    fn staging_length(&self) -> usize {
        self.staging.clamp(4 * staging::BLOCK, 1 << 30).next_multiple_of(staging::BLOCK)
    }
}
