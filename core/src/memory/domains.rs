//! A context's memory domains, and what is registered with them.

use std::sync::{Arc, Once};

use parking_lot::Mutex;
use ucx_plugin_api::settings::Attempt;
use ucx_plugin_api::{Access, Allocation, Device, Error, log};

use super::Span;
use super::buffer::Buffer;
use super::cache::{RegistrationCache, WORTH_REGISTERING};
use super::gpu::{Gpu, GpuRegion};
use super::handle::{Domain, DomainSet, Memh, MemoryHandle};
use crate::config::{AtomicMode, Config};
use crate::topology;

pub struct Domains {
    // Registrations are dropped before their devices.
    cache: RegistrationCache,
    all: Vec<Domain>,
    /// Those nearest to each GPU, by what owns its memory.
    nearest: Mutex<Vec<(u64, DomainSet)>>,
    reach_gpus: bool,
    do_atomics: bool,
}

impl Domains {
    pub fn new(config: &Config) -> Self {
        let reach_gpus = config.gpu_direct_rdma != Attempt::No;
        let do_atomics = config.atomic_mode == AtomicMode::Device;
        Self {
            cache: RegistrationCache::new(config),
            all: Vec::new(),
            nearest: Mutex::default(),
            reach_gpus,
            do_atomics,
        }
    }

    /// Returns the number of the device's domain, or zero if it has none.
    pub fn add(&mut self, device: &Arc<dyn Device>) -> u8 {
        let (id, number) = (device.info().traits.memory_domain, self.all.len() as u8 + 1);
        match self.all.iter().find(|known| known.device.info().traits.memory_domain == id) {
            Some(known) => known.number,
            None if id == 0 || number == MemoryHandle::NEAREST => 0,
            None => self.all.push_mut(Domain { number, device: device.clone() }).number,
        }
    }

    fn get(&self, number: u8) -> Option<&Domain> {
        self.all.get(usize::from(number).checked_sub(1)?)
    }

    /// The domains whose cards should move the buffer. It is empty if any will do.
    #[inline]
    pub fn nearest_to(&self, buffer: &Buffer) -> DomainSet {
        let on_gpu = buffer.gpu().and_then(|buffer| Some((&buffer.gpu, buffer.allocation()?)));
        on_gpu.map_or_else(DomainSet::default, |(gpu, allocation)| self.nearest_to_gpu(gpu, &allocation))
    }

    pub fn nearest_to_gpu(&self, gpu: &Gpu, allocation: &Allocation) -> DomainSet {
        if !self.reach_gpus || self.all.len() < 2 || allocation.kind != gpu.accelerator().info().kinds[0] {
            return DomainSet::default();
        }
        let nearest = &mut *self.nearest.lock();
        if let Some(&(_, known)) = nearest.iter().find(|known| known.0 == allocation.context) {
            return known;
        }
        let address = gpu.accelerator().pci_address(allocation);
        let closeness = |domain: &Domain| {
            let card = &domain.device.card()?.sysfs;
            Some(topology::closeness(card, &topology::pci_folder(card, address?)?))
        };
        let all: Vec<_> = self.all.iter().map(closeness).collect();
        let (best, worst) = (all.iter().max(), all.iter().min());
        let numbers =
            (1..).zip(&all).filter(|&(_, it)| Some(it) == best && best != worst).map(|(number, _)| number);
        nearest.push_mut((allocation.context, numbers.collect())).1
    }

    /// Registers a region with every domain that will.
    pub fn register_region(&self, span: Span, gpu: Option<&GpuRegion>, access: Access) -> Vec<Memh> {
        let register = |domain: &Domain| match gpu {
            Some(gpu) => self.reach_gpus.then(|| gpu.register(domain, access))?,
            None => self.register_apart(domain.number, span, access),
        };
        self.all.iter().filter_map(register).collect()
    }

    /// The domain that does the atomics of a region with these registrations, or zero for the processor.
    pub fn for_atomics(&self, handles: &[Memh]) -> u8 {
        let mut domains = handles.iter().filter_map(|handle| self.get(handle.domain));
        domains.find(|it| self.do_atomics && it.device.info().traits.atomics).map_or(0, |it| it.number)
    }

    /// Registers `span`, the start of `buffer`, if that beats copying.
    pub fn register(&self, domain: u8, buffer: &Buffer, span: Span, access: Access) -> Option<Memh> {
        if let Some(buffer) = buffer.gpu() {
            return self.reach_gpus.then(|| buffer.register(self.get(domain)?, span.len(), access))?;
        }
        let apart =
            || (span.len() >= WORTH_REGISTERING).then(|| self.register_apart(domain, span, access))?;
        self.register_kept(domain, span, access).or_else(apart)
    }

    /// A registration of host memory that later transfers can use too, if there can be such.
    pub fn register_kept(&self, domain: u8, span: Span, access: Access) -> Option<Memh> {
        self.cache.register(self.get(domain)?, span, access)
    }

    /// A registration of host memory for the caller alone.
    pub fn register_apart(&self, domain: u8, span: Span, access: Access) -> Option<Memh> {
        self.cache.register_apart(self.get(domain)?, span, access).inspect_err(warn_of_copying).ok()
    }
}

fn warn_of_copying(error: &Error) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| log!(Warn, "{error}; copying such memory instead"));
}
