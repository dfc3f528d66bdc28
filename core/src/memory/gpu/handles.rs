//! Device memory registered with an RDMA adapter, as a dma-buf or through a peer memory module, and host
//! memory registered with a GPU.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use ucx_plugin_api::{Access, Allocation, Device, Location, Periodic, Result, Status, log};

use super::Gpu;
use crate::memory::MemoryHandle;
use crate::memory::buffer::Span;

const CACHED: usize = 128;
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// Registering takes about as long as copying this many bytes through the host.
const WORTH_REGISTERING_ONCE: usize = 4 << 20;

/// Pinning more would take a noticeable share of the host's memory, and seconds.
const LARGEST_HOST_PIN: usize = 1 << 30;

/// Host memory that a GPU copies with no staging, until this is dropped.
pub struct HostPin(Arc<Gpu>, u64);

impl HostPin {
    /// # Safety
    /// The memory stays mapped until this is dropped, and no copy uses it then.
    pub unsafe fn new(gpu: &Arc<Gpu>, span: Span) -> Option<Self> {
        // SAFETY: the caller's contract.
        let is_pinned =
            span.len() <= LARGEST_HOST_PIN && unsafe { gpu.accelerator.pin_host(span.address(), span.len()) };
        is_pinned.then(|| Self(gpu.clone(), span.address()))
    }
}

impl Drop for HostPin {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { self.0.accelerator.unpin_host(self.1) }
    }
}

struct Entry {
    allocation: Allocation,
    domain: u8,
    /// `None` if the adapter has refused.
    handle: Option<Arc<MemoryHandle>>,
}

/// An allocation's id proves that a registration is still of the same pages.
#[derive(Default)]
pub struct Pins {
    /// A registration keeps freed memory allocated, so this looks for such.
    sweeper: OnceLock<Option<Periodic>>,
    /// The most recently used last.
    entries: Arc<Mutex<Vec<Entry>>>,
}

impl Gpu {
    pub(super) fn register(
        &self,
        device: &Arc<dyn Device>,
        domain: u8,
        (at, length): (&Location, usize),
        access: Access,
    ) -> Option<Arc<MemoryHandle>> {
        // Managed pages move, so they cannot be pinned.
        if at.allocation.kind != self.accelerator.info().kinds[0] {
            return None;
        }
        // SAFETY: as in `Pin::new`; only devices are given these addresses.
        let (span, registered): (_, Result<_>) = unsafe {
            let file = self.accelerator.dma_buf(at, length).ok_or(Status::UNSUPPORTED.into());
            let by_file = file.and_then(|made| {
                device.register_dma_buf(made.file.as_fd(), made.offset, at.address, length, access)
            });
            (
                Span::new(at.pointer(), length),
                by_file.or_else(|_| device.register(at.pointer(), length, access)),
            )
        };
        let complain =
            |error: &_| log!(Diag, "no GPUDirect RDMA: {error}; that memory goes through the host");
        Some(MemoryHandle::adopt(device, domain, span, access, registered.inspect_err(complain).ok()?))
    }

    fn start_sweeper(&self) -> Option<Periodic> {
        let (entries, accelerator) = (self.handles.entries.clone(), self.accelerator.clone());
        let sweep = move || {
            let allocations: Vec<_> = entries.lock().iter().map(|entry| entry.allocation).collect();
            for freed in allocations.iter().filter(|allocation| !accelerator.still_holds(allocation)) {
                entries.lock().retain(|entry| entry.allocation.id != freed.id);
            }
        };
        let complain = |error: &_| log!(Warn, "no thread to deregister freed GPU memory: {error}");
        Periodic::start("ucx-gpu-handles", SWEEP_INTERVAL, sweep).inspect_err(complain).ok()
    }

    pub(super) fn cached_handle(
        &self,
        device: &Arc<dyn Device>,
        domain: u8,
        (at, length): (&Location, usize),
        access: Access,
    ) -> Option<Arc<MemoryHandle>> {
        let (allocation, register) = (at.allocation, || self.register(device, domain, (at, length), access));
        if allocation.id == 0 {
            return (length >= WORTH_REGISTERING_ONCE).then(register)?;
        }
        self.handles.sweeper.get_or_init(|| self.start_sweeper());
        let entries = &mut *self.handles.entries.lock();
        let is_apart = |old: &Allocation| {
            old.base + old.length <= allocation.base || allocation.base + allocation.length <= old.base
        };
        entries.retain(|entry| entry.allocation.id == allocation.id || is_apart(&entry.allocation));
        // SAFETY: the span is only compared.
        let span = unsafe { Span::new(at.pointer(), length) };
        let answers = |entry: &Entry| {
            (entry.allocation.id, entry.domain) == (allocation.id, domain)
                && entry.handle.as_ref().is_none_or(|handle| handle.covers(domain, span, access))
        };
        let entry = match entries.iter().rposition(answers) {
            Some(index) => entries.remove(index),
            None => {
                // The adapter's window on the device may be too small for all of it.
                let whole = (&Location { address: allocation.base, allocation }, allocation.length as usize);
                Entry {
                    allocation,
                    domain,
                    handle: self.register(device, domain, whole, access).or_else(register),
                }
            }
        };
        entries.drain(..entries.len().saturating_sub(CACHED - 1));
        entries.push_mut(entry).handle.clone()
    }
}
