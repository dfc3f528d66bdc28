//! A context: the settings, plugins, devices and memory that a set of workers share.

use std::sync::Arc;

use ucx_plugin_api::settings::Attempt;
use ucx_plugin_api::{Access, Device, DeviceInfo, Naming, Result, Scope, fail, log, sparing_stdio};

use crate::config::{AtomicMode, Config};
use crate::host::Place;
use crate::iface::loopback::LoopbackDevice;
use crate::iface::{Resource, shm, tcp};
use crate::logging;
use crate::memory::buffer::{Buffer, Span};
use crate::memory::gpu::GpuRegion;
use crate::memory::{Backing, MemoryHandle, Region, Regions, RegistrationCache};
use crate::plugins::{Copier, Plugins};
use crate::request::RequestExtension;
use crate::vfs::Folder;

/// Registering costs about as much as copying this many bytes, so less is not registered for one transfer.
const WORTH_REGISTERING: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
pub struct ContextOptions {
    pub requests: RequestExtension,
    /// How many endpoints each worker will have, if known.
    pub expected_endpoints: usize,
}

pub struct Context {
    // Registrations are dropped before their devices, and devices before their plugins.
    pub(crate) regions: Regions,
    handles: RegistrationCache,
    /// A device of each memory domain; the first has the number one.
    domains: Vec<Arc<dyn Device>>,
    pub(crate) resources: Vec<Arc<Resource>>,
    plugins: Plugins,
    config: Config,
    pub(crate) options: ContextOptions,
    pub(crate) place: Place,
    pub(crate) tcp: Arc<tcp::Network>,
    pub(crate) folder: Option<Folder>,
}

impl Context {
    pub fn new(config: &Config, options: ContextOptions) -> Result<Arc<Self>> {
        sparing_stdio(|| {
            logging::init(config);
            crate::profile::init(config);
            Self::with_plugins(config, options, Plugins::new(config))
        })
    }

    pub fn with_plugins(config: &Config, mut options: ContextOptions, plugins: Plugins) -> Result<Arc<Self>> {
        let place = Place::here();
        let mut devices: Vec<Arc<dyn Device>> = Vec::new();
        if config.tls.allows("self") {
            devices.push(Arc::new(LoopbackDevice::default()));
        }
        let tcp = tcp::Network::new(config, place);
        devices.extend(tcp.device());
        devices.extend(plugins.devices());

        let mut domains: Vec<Arc<dyn Device>> = Vec::new();
        let mut resources: Vec<_> =
            devices.into_iter().map(|device| resource(device, &mut domains)).collect();
        if config.tls.allows("posix") || config.tls.allows("sysv") {
            resources.push(Arc::new(Resource { info: shm::device_info(), domain: 0, device: None }));
        }
        resources.sort_by_key(|resource| resource.info.traits.latency_ns);

        let infos = || resources.iter().flat_map(|resource| tcp.members(&resource.info));
        if config.tls.allows("tcp") || infos().any(|info| info.traits.scope == Scope::Network) {
            plugins.check_devices(&infos().map(|info| info.name.as_str()).collect::<Vec<_>>());
        }
        plugins.check_selection(&infos().map(|info| info.transport.as_str()).collect::<Vec<_>>())?;
        if resources.is_empty() {
            fail!(NO_DEVICE, "UCX_TLS and UCX_NET_DEVICES leave no device; `ucx_info -d` lists what is here");
        }
        options.expected_endpoints = config.num_eps.unwrap_or(options.expected_endpoints);
        let folder = Folder::for_context(&plugins, infos());
        let (regions, handles, config) = (Regions::default(), RegistrationCache::new(config), config.clone());
        Ok(Arc::new(Self {
            regions,
            handles,
            domains,
            resources,
            plugins,
            config,
            options,
            place,
            tcp,
            folder,
        }))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    #[inline]
    pub fn plugins(&self) -> &Plugins {
        &self.plugins
    }

    /// The devices that carry messages, fastest first.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        self.resources.iter().flat_map(|resource| self.tcp.members(&resource.info))
    }

    pub(crate) fn single_copy(&self) -> Option<&Copier> {
        self.plugins.single_copy()
    }

    /// Opens memory to peers.
    ///
    /// # Safety
    /// Until `unmap`, or until the context is gone, lent memory stays valid, and peers may change it at any
    /// time. Whatever is mapped at a given address for allocated memory is lost. No operation uses the
    /// region's span after that time.
    pub unsafe fn map(&self, backing: Backing, access: Access) -> Result<Arc<Region>> {
        let is_shared = self.resources.iter().any(|resource| resource.device.is_none());
        // Loading the plugin lets peers read this process.
        let copier = if is_shared { self.single_copy() } else { None };
        let granter = copier
            .filter(|copier| copier.naming() == Naming::AddressSpace && matches!(backing, Backing::Lent(_)));
        let gpu = match backing {
            Backing::Lent(span) => {
                // SAFETY: the caller's contract.
                self.locate(span)?.map(|(gpu, at)| unsafe { GpuRegion::lent(gpu, at, span.len()) })
            }
            Backing::OnGpu { length, kind } => {
                Some(GpuRegion::allocate(self.plugins.gpu_for(kind)?, kind, length)?)
            }
            Backing::Allocated { .. } | Backing::Words { .. } => None,
        };
        let handle = |span, gpu: Option<&GpuRegion>| {
            let (mut handles, atomic_domain) = self.register_region(span, gpu, access);
            handles.extend(
                granter.filter(|_| gpu.is_none()).and_then(|copier| MemoryHandle::grant(copier, span)),
            );
            (handles, atomic_domain)
        };
        // SAFETY: the caller's contract.
        let region =
            unsafe { Region::new(backing, gpu, access, is_shared.then_some(&self.regions), handle) }?;
        Ok(self.regions.insert(region))
    }

    /// On return no peer's message touches the memory, and memory that the library allocated is gone.
    pub fn unmap(&self, region: &Region) {
        self.regions.remove(region);
    }

    /// Registers with every domain that will, and names the one that does the atomics.
    fn register_region(
        &self,
        span: Span,
        gpu: Option<&GpuRegion>,
        access: Access,
    ) -> (Vec<Arc<MemoryHandle>>, u8) {
        let handle = |(device, domain)| match gpu {
            Some(_) if self.config.gpu_direct_rdma == Attempt::No => None,
            Some(gpu) => gpu.register(device, domain, access),
            None => MemoryHandle::new(device, domain, span, access).inspect_err(warn_of_copying).ok(),
        };
        let handles: Vec<_> = self.domains.iter().zip(1..).filter_map(handle).collect();
        let does_atomics =
            |handle: &&Arc<MemoryHandle>| self.domains[usize::from(handle.domain) - 1].info().traits.atomics;
        let atomic_domain =
            handles.iter().find(does_atomics).filter(|_| self.config.atomic_mode == AtomicMode::Device);
        let atomic_domain = atomic_domain.map_or(0, |handle| handle.domain);
        (handles, atomic_domain)
    }

    /// A registration of `span`, the start of `buffer`, if there is one already or making one beats copying.
    pub(crate) fn register(
        &self,
        domain: u8,
        buffer: &Buffer,
        span: Span,
        access: Access,
    ) -> Option<Arc<MemoryHandle>> {
        let device = self.domains.get(usize::from(domain).checked_sub(1)?)?;
        self.regions.handle_covering(domain, span, access).or_else(|| {
            if let Some(buffer) = buffer.gpu() {
                let is_allowed = self.config.gpu_direct_rdma != Attempt::No;
                return is_allowed.then(|| buffer.register(device, domain, span.len(), access))?;
            }
            let is_worth_it = span.len() >= WORTH_REGISTERING || self.handles.keeps(device.as_ref());
            is_worth_it.then(|| {
                self.handles.register(device, domain, span, access).inspect_err(warn_of_copying).ok()
            })?
        })
    }
}

fn warn_of_copying(error: &ucx_plugin_api::Error) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| log!(Warn, "{error}; copying such memory instead"));
}

fn resource(device: Arc<dyn Device>, domains: &mut Vec<Arc<dyn Device>>) -> Arc<Resource> {
    let info = device.info().clone();
    let is_same = |known: &Arc<dyn Device>| known.info().traits.memory_domain == info.traits.memory_domain;
    if info.traits.memory_domain != 0
        && !domains.iter().any(is_same)
        && domains.len() < usize::from(u8::MAX) - 1
    {
        domains.push(device.clone());
    }
    let domain = domains.iter().position(is_same).map_or(0, |index| index as u8 + 1);
    Arc::new(Resource { info, domain, device: Some(device) })
}
