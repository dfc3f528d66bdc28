//! All that the GPU plugins have in common. A vendor's plugin implements [`Driver`], and gives the core a
//! [`Gpu`] of it.

mod batching;
mod bounce;
mod cache;
mod default_stream;
mod direct;
mod driver;
mod engine;
mod lane;
mod lanes;
mod library;
mod sharing;
mod staging;

pub use cache::Cache;
pub use default_stream::await_default_stream;
pub use direct::{Aperture, Direct};
pub use driver::{Chunk, Driver, Handle, Mapping, Queue, Side, Step};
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
        /// Whether many copies within a device go as one launch of a kernel.
        kernel: Bool = "COPY_KERNEL", "y";
        /// Whether a transfer waits for the default stream, where the runtime has no other way to put it behind the
        /// program's synchronous copies and fills. With `n` the program must synchronise after those.
        await_default_stream: Bool = "COPY_AWAIT_DEFAULT_STREAM", "y";
        /// The most device memory through which a context copies with one peer whose own cannot be mapped.
        ipc_staging: Size = "IPC_STAGING_SIZE", "64M";
        /// Whether allocations of other processes stay mapped beyond the one in use.
        ipc_cache: Advisory<Bool> = "IPC_CACHE" | "IPC_CACHE_IPC_HANDLES", "y";
        /// How many allocations of other processes stay mapped, for each device.
        ipc_cache_regions: Count<u32> = "IPC_CACHE_MAX_REGIONS", "65536";
        /// How many bytes of them stay mapped.
        ipc_cache_size: Size = "IPC_CACHE_MAX_SIZE", "inf";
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
