//! A region on a GPU. Peers on the host copy to and from it themselves; others send messages, which its owner
//! carries out with copies.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Access, Allocation, Export, Location, MemoryKind, Result, Status};

use super::{Gpu, GpuBuffer};
use crate::memory::{Atomic, Domain, DomainSet, Memh, Span};

/// Memory that the library has allocated.
struct Owned(Arc<Gpu>, Allocation);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the region's buffer is dropped first, which waits for its copies.
        unsafe { self.0.accelerator.free(&self.1) };
    }
}

/// Its callers have checked each range, and each atomic.
pub struct GpuRegion {
    at: Location,
    pub export: Option<Export>,
    /// The domains whose cards are nearest to it.
    pub nearest: DomainSet,
    buffer: Mutex<GpuBuffer>,
    _owned: Option<Owned>,
}

impl GpuRegion {
    /// # Safety
    /// The memory stays valid until this is dropped.
    pub unsafe fn lent(gpu: &Arc<Gpu>, at: Location, length: usize) -> Self {
        // SAFETY: the caller's contract.
        let mut buffer = unsafe { GpuBuffer::new(gpu.clone(), [(at, length)]) };
        Self {
            at,
            export: buffer.export(),
            nearest: DomainSet::default(),
            buffer: Mutex::new(buffer),
            _owned: None,
        }
    }

    pub fn allocate(gpu: &Arc<Gpu>, kind: MemoryKind, length: usize) -> Result<Self> {
        let allocation = gpu.accelerator.allocate(kind, length)?;
        // SAFETY: the region owns the memory.
        let lent = unsafe { Self::lent(gpu, Location { address: allocation.base, allocation }, length) };
        Ok(Self { _owned: Some(Owned(gpu.clone(), allocation)), ..lent })
    }

    pub fn placed(self, nearest: impl FnOnce(&Gpu, &Allocation) -> DomainSet) -> Self {
        let nearest = nearest(&self.buffer.lock().gpu, &self.at.allocation);
        Self { nearest, ..self }
    }

    pub fn allocation(&self) -> Allocation {
        self.at.allocation
    }

    /// They are for devices: the processor must not touch them.
    pub fn addresses(&self) -> Span {
        self.buffer.lock().addresses().unwrap_or(Span::EMPTY)
    }

    pub fn register(&self, domain: &Domain, access: Access) -> Option<Memh> {
        let buffer = self.buffer.lock();
        buffer.gpu.registrations.register(domain, &self.at, buffer.len(), access)
    }

    /// The last part of a put waits for all, so that puts keep their order.
    pub fn write(&self, offset: usize, bytes: &[u8], is_last: bool) -> Result<(), Status> {
        self.buffer.lock().write(offset, bytes, is_last)
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Status> {
        self.buffer.lock().read_now(offset, into)
    }

    /// It excludes the atomics of all peers, but not those of kernels.
    pub fn apply(&self, offset: usize, atomic: Atomic) -> Result<u64, Status> {
        let mut buffer = self.buffer.lock();
        let (gpu, mut word) = (buffer.gpu.clone(), 0u64);
        let _alone = gpu.atomics.lock();
        // SAFETY: the word outlives the span, and is as wide as any atomic that has been checked.
        let mut copy = unsafe { Span::new((&raw mut word).cast(), atomic.width) };
        buffer.read_now(offset, copy.bytes_mut())?;
        let old = atomic.apply(copy)?;
        // Writing an unchanged word back could undo a put that a peer's device has made meanwhile.
        if atomic.changes(old) {
            buffer.write(offset, copy.bytes(), true)?;
        }
        Ok(old)
    }
}
