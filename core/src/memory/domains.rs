//! A context's memory domains, and what is registered with them.

use std::sync::{Arc, Once};

use ucx_plugin_api::settings::Attempt;
use ucx_plugin_api::{Access, Device, Error, log};

use super::Span;
use super::buffer::Buffer;
use super::gpu::GpuRegion;
use super::handle::{Domain, Memh, MemoryHandle, RegistrationCache};
use crate::config::{AtomicMode, Config};

/// Registering costs about as much as copying this many bytes, so less is not registered for one transfer.
const WORTH_REGISTERING: usize = 256 << 10;

pub struct Domains {
    // Registrations are dropped before their devices.
    cache: RegistrationCache,
    all: Vec<Domain>,
    reach_gpus: bool,
    do_atomics: bool,
}

impl Domains {
    pub fn new(config: &Config) -> Self {
        let reach_gpus = config.gpu_direct_rdma != Attempt::No;
        let do_atomics = config.atomic_mode == AtomicMode::Device;
        Self { cache: RegistrationCache::new(config), all: Vec::new(), reach_gpus, do_atomics }
    }

    /// Returns the number of the device's domain, or zero if it has none.
    pub fn add(&mut self, device: &Arc<dyn Device>) -> u8 {
        let (id, number) = (device.info().traits.memory_domain, self.all.len() as u8 + 1);
        match self.all.iter().find(|known| known.device.info().traits.memory_domain == id) {
            Some(known) => known.number,
            None if id == 0 || number == MemoryHandle::GRANT => 0,
            None => self.all.push_mut(Domain { number, device: device.clone() }).number,
        }
    }

    fn get(&self, number: u8) -> Option<&Domain> {
        self.all.get(usize::from(number).checked_sub(1)?)
    }

    /// Registers a region with every domain that will.
    pub fn register_region(&self, span: Span, gpu: Option<&GpuRegion>, access: Access) -> Vec<Memh> {
        let register = |domain: &Domain| match gpu {
            Some(gpu) => self.reach_gpus.then(|| gpu.register(domain, access))?,
            None => domain.register(span, access).inspect_err(warn_of_copying).ok(),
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
        let domain = self.get(domain)?;
        if let Some(buffer) = buffer.gpu() {
            return self.reach_gpus.then(|| buffer.register(domain, span.len(), access))?;
        }
        let is_worth_it = span.len() >= WORTH_REGISTERING || self.cache.keeps(domain);
        is_worth_it.then(|| self.cache.register(domain, span, access))?.inspect_err(warn_of_copying).ok()
    }
}

fn warn_of_copying(error: &Error) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| log!(Warn, "{error}; copying such memory instead"));
}
