//! A region on a GPU. Peers on the host copy to and from it themselves; others send messages, which its owner
//! carries out with copies.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Access, Device, Export, Location, MemoryKind, Result, Status};

use super::{Gpu, GpuBuffer};
use crate::memory::buffer::Span;
use crate::memory::{Atomic, Mark, MemoryHandle, Region};

pub struct GpuRegion {
    at: Location,
    /// Whether the library allocated it.
    is_owned: bool,
    pub export: Option<Export>,
    /// `None` once it is unmapped.
    buffer: Mutex<Option<GpuBuffer>>,
}

impl GpuRegion {
    /// # Safety
    /// The memory stays valid until `revoke`.
    pub unsafe fn lent(gpu: &Arc<Gpu>, at: Location, length: usize) -> Self {
        // SAFETY: the caller's contract.
        let mut buffer = unsafe { GpuBuffer::new(gpu.clone(), [(at, length)]) };
        Self { at, is_owned: false, export: buffer.export(), buffer: Mutex::new(Some(buffer)) }
    }

    pub fn allocate(gpu: &Arc<Gpu>, kind: MemoryKind, length: usize) -> Result<Self> {
        let allocation = gpu.accelerator.allocate(kind, length)?;
        // SAFETY: only `revoke` frees it.
        let lent = unsafe { Self::lent(gpu, Location { address: allocation.base, allocation }, length) };
        Ok(Self { is_owned: true, ..lent })
    }

    pub fn kind(&self) -> MemoryKind {
        self.at.allocation.kind
    }

    /// They are for devices: the processor must not touch them.
    pub fn addresses(&self) -> Span {
        self.buffer.lock().as_ref().and_then(GpuBuffer::addresses).unwrap_or(Span::EMPTY)
    }

    pub fn register(
        &self,
        device: &Arc<dyn Device>,
        domain: u8,
        access: Access,
    ) -> Option<Arc<MemoryHandle>> {
        self.with(0, |buffer, _| Ok(buffer.gpu.register(device, domain, (&self.at, buffer.len()), access)))
            .ok()?
    }

    pub fn revoke(&self) {
        let Some(gpu) = self.buffer.lock().take().map(|buffer| buffer.gpu.clone()) else { return };
        if self.is_owned {
            // SAFETY: dropping the buffer has waited for its copies, and this happens once.
            unsafe { gpu.accelerator.free(&self.at.allocation) };
        }
    }

    fn with<T>(
        &self,
        address: u64,
        access: impl FnOnce(&mut GpuBuffer, usize) -> Result<T, Status>,
    ) -> Result<T, Status> {
        access(
            self.buffer.lock().as_mut().ok_or(Status::INVALID_ADDR)?,
            address.wrapping_sub(self.at.address) as usize,
        )
    }

    /// The range has been checked. The last part of a put waits for all, so that puts keep their order.
    pub fn write(&self, address: u64, bytes: &[u8], is_last: bool) -> Result<(), Status> {
        self.with(address, |buffer, offset| buffer.write(offset, bytes, is_last))
    }

    /// The range has been checked.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Status> {
        self.with(address, |buffer, offset| buffer.read_now(offset, into))
    }

    /// The range has been checked. It excludes the atomics of all peers, but not those of kernels.
    pub fn apply(&self, address: u64, atomic: Atomic) -> Result<u64, Status> {
        atomic.check(address)?;
        self.with(address, |buffer, offset| {
            let (gpu, mut word) = (buffer.gpu.clone(), 0u64);
            let _alone = gpu.atomics.lock();
            // SAFETY: the word outlives the span, and is as wide as any atomic.
            let mut copy = unsafe { Span::new((&raw mut word).cast(), atomic.width) };
            buffer.read_now(offset, copy.bytes_mut())?;
            let old = atomic.apply(copy)?;
            // Writing an unchanged word back could undo a put that a peer's device has made meanwhile.
            if atomic.changes(old) {
                buffer.write(offset, copy.bytes(), true)?;
            }
            Ok(old)
        })
    }
}

/// What a key knows of a region on a GPU.
pub enum GpuKey {
    /// It is reached by messages, or by an adapter.
    Far,
    Own(Export, Arc<Region>),
    Neighbour(Export, Mark),
}

impl GpuKey {
    /// The export, while the region lives.
    pub fn export(&self) -> Option<&Export> {
        match self {
            Self::Far => None,
            Self::Own(export, region) => region.is_live().then_some(export),
            Self::Neighbour(export, mark) => mark.is_live().then_some(export),
        }
    }
}
