//! Device memory registered with an RDMA adapter, as a dma-buf or through a peer memory module, and host
//! memory registered with a GPU.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use ucx_plugin_api::{Accelerator, Access, Allocation, Location, Periodic, Status, log};

use crate::memory::{Domain, Memh, Span};

const CACHED: usize = 128;
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// Registering takes about as long as copying this many bytes through the host.
const WORTH_REGISTERING_ONCE: usize = 4 << 20;

/// Pinning more would take a noticeable share of the host's memory, and seconds.
const LARGEST_PINNED: usize = 1 << 30;

/// Host memory that a GPU copies with no staging, until this is dropped.
pub struct HostRegistration(Arc<dyn Accelerator>, u64);

impl HostRegistration {
    /// # Safety
    /// The memory stays mapped until this is dropped, and no copy uses it then.
    pub unsafe fn new(gpu: &Arc<dyn Accelerator>, span: Span) -> Option<Self> {
        // SAFETY: the caller's contract.
        let is_pinned = span.len() <= LARGEST_PINNED && unsafe { gpu.pin_host(span.address(), span.len()) };
        is_pinned.then(|| Self(gpu.clone(), span.address()))
    }
}

impl Drop for HostRegistration {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { self.0.unpin_host(self.1) }
    }
}

fn addresses(at: &Location, length: usize) -> Span {
    // SAFETY: a registration's span is only compared.
    unsafe { Span::new(at.pointer(), length) }
}

struct Entry {
    allocation: Allocation,
    domain: u8,
    /// `None` if the adapter has refused.
    handle: Option<Memh>,
}

/// An allocation's id proves that a registration is still of the same pages.
pub struct GpuRegistrations {
    /// A registration keeps freed memory allocated, so this looks for such.
    sweeper: OnceLock<Option<Periodic>>,
    /// The most recently used last.
    entries: Arc<Mutex<Vec<Entry>>>,
    accelerator: Arc<dyn Accelerator>,
}

impl GpuRegistrations {
    pub fn new(accelerator: Arc<dyn Accelerator>) -> Self {
        Self { sweeper: OnceLock::new(), entries: Arc::default(), accelerator }
    }

    pub fn register(&self, domain: &Domain, at: &Location, length: usize, access: Access) -> Option<Memh> {
        // Managed pages move, so they cannot be pinned.
        if at.allocation.kind != self.accelerator.info().kinds[0] {
            return None;
        }
        // SAFETY: as in `Domain::register`; only devices are given these addresses.
        let registered = unsafe {
            let file = self.accelerator.dma_buf(at, length).ok_or(Status::UNSUPPORTED.into());
            let by_file = file.and_then(|made| {
                domain.device.register_dma_buf(made.file.as_fd(), made.offset, at.address, length, access)
            });
            by_file.or_else(|_| domain.device.register(at.pointer(), length, access))
        };
        let complain =
            |error: &_| log!(Diag, "no GPUDirect RDMA: {error}; that memory goes through the host");
        Some(domain.adopt(addresses(at, length), access, registered.inspect_err(complain).ok()?))
    }

    fn start_sweeper(&self) -> Option<Periodic> {
        let (entries, accelerator) = (self.entries.clone(), self.accelerator.clone());
        let sweep = move || {
            let allocations: Vec<_> = entries.lock().iter().map(|entry| entry.allocation).collect();
            for freed in allocations.iter().filter(|allocation| !accelerator.still_holds(allocation)) {
                entries.lock().retain(|entry| entry.allocation.id != freed.id);
            }
        };
        let complain = |error: &_| log!(Warn, "no thread to deregister freed GPU memory: {error}");
        Periodic::start("ucx-gpu-handles", SWEEP_INTERVAL, sweep).inspect_err(complain).ok()
    }

    /// Registers the whole allocation, and keeps that while the allocation lives.
    pub fn cached(&self, domain: &Domain, at: &Location, length: usize, access: Access) -> Option<Memh> {
        let (allocation, register) = (at.allocation, || self.register(domain, at, length, access));
        if allocation.id == 0 {
            return (length >= WORTH_REGISTERING_ONCE).then(register)?;
        }
        self.sweeper.get_or_init(|| self.start_sweeper());
        let entries = &mut *self.entries.lock();
        let is_apart = |old: &Allocation| {
            old.base + old.length <= allocation.base || allocation.base + allocation.length <= old.base
        };
        entries.retain(|entry| entry.allocation.id == allocation.id || is_apart(&entry.allocation));
        let (span, number) = (addresses(at, length), domain.number);
        let answers = |entry: &Entry| {
            (entry.allocation.id, entry.domain) == (allocation.id, number)
                && entry.handle.as_ref().is_none_or(|handle| handle.covers(number, span, access))
        };
        let entry = match entries.iter().rposition(answers) {
            Some(index) => entries.remove(index),
            None => {
                // The adapter's window on the device may be too small for all of it.
                let base = Location { address: allocation.base, allocation };
                let handle =
                    self.register(domain, &base, allocation.length as usize, access).or_else(register);
                Entry { allocation, domain: number, handle }
            }
        };
        entries.drain(..entries.len().saturating_sub(CACHED - 1));
        entries.push_mut(entry).handle.clone()
    }
}
