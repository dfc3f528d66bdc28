//! A context: the settings, plugins, devices and memory that a set of workers share.

mod gpu;
mod resources;

use std::sync::Arc;

use ucx_plugin_api::{
    Access, Device, DeviceInfo, Location, MemoryKind, Naming, Result, Scope, sparing_stdio,
};

use crate::config::Config;
use crate::host::Place;
use crate::iface::loopback::LoopbackDevice;
use crate::iface::{Resource, shm, tcp};
use crate::logging;
use crate::memory::buffer::Buffer;
use crate::memory::gpu::{Gpu, GpuRegion, Permit};
use crate::memory::{Backing, Domains, Imported, Memh, MemoryHandle, Region, Regions, RemoteKey, Span};
use crate::plugins::{Copier, Plugins};
use crate::request::RequestExtension;
use crate::vfs::Folder;

#[derive(Clone, Copy, Default)]
pub struct ContextOptions {
    pub requests: RequestExtension,
    /// How many endpoints each worker will have, if known.
    pub expected_endpoints: usize,
}

pub struct Context {
    // Registrations are dropped before their devices, and devices before their plugins.
    pub(crate) regions: Regions,
    pub(crate) domains: Domains,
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
        devices.extend(tcp::device(&tcp));
        devices.extend(plugins.devices());

        let mut domains = Domains::new(config);
        let mut resources = resources::of(devices, &mut domains);
        if config.tls.allows("posix") || config.tls.allows("sysv") {
            resources.push(Arc::new(Resource {
                info: shm::device_info(),
                domain: 0,
                device: None,
                is_idle: false,
            }));
        }
        resources.sort_by_key(|resource| resource.info.traits.latency_ns);

        let infos = || resources.iter().flat_map(|resource| tcp.members(&resource.info));
        if config.tls.allows("tcp") || infos().any(|info| info.traits.scope == Scope::Network) {
            plugins.check_devices(&infos().map(|info| info.name.as_str()).collect::<Vec<_>>());
        }
        plugins.check_selection(&infos().map(|info| info.transport.as_str()).collect::<Vec<_>>())?;
        options.expected_endpoints = config.num_eps.unwrap_or(options.expected_endpoints);
        let folder = Folder::for_context(&plugins, infos());
        let (regions, config) = (Regions::default(), config.clone());
        Ok(Arc::new(Self { regions, domains, resources, plugins, config, options, place, tcp, folder }))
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
        let granter = copier.filter(|copier| {
            copier.naming() == Naming::AddressSpace
                && matches!(backing, Backing::Lent(_) | Backing::Surrendered(_))
        });
        let gpu = match backing {
            Backing::Lent(span) => {
                // SAFETY: the caller's contract.
                self.locate(span)?.map(|(gpu, at)| unsafe { GpuRegion::lent(gpu, at, span.len()) })
            }
            Backing::OnGpu { length, kind } => {
                Some(GpuRegion::allocate(self.plugins.gpu_for(kind)?, kind, length)?)
            }
            Backing::Surrendered(_) | Backing::Allocated { .. } | Backing::Words { .. } => None,
        };
        let gpu =
            gpu.map(|region| region.placed(|gpu, allocation| self.domains.nearest_to_gpu(gpu, allocation)));
        let register = |span, gpu: Option<&GpuRegion>| {
            let mut handles = self.domains.register_region(span, gpu, access);
            let atomic_domain = self.domains.for_atomics(&handles);
            handles.extend(granter.filter(|_| gpu.is_none()).and_then(|it| MemoryHandle::grant(it, span)));
            (handles, atomic_domain)
        };
        let sharing = is_shared.then(|| self.regions.share()).flatten();
        // SAFETY: the caller's contract.
        Ok(self.regions.insert(unsafe { Region::new(backing, gpu, access, sharing, register) }?))
    }

    /// On return no peer's message touches the memory, and memory that the library allocated is gone.
    pub fn unmap(&self, region: &Region) {
        self.regions.remove(region);
    }

    /// `scope` is that of the way to the key's owner.
    pub(crate) fn unpack_key(&self, packed: &[u8], scope: Scope) -> Result<RemoteKey> {
        RemoteKey::unpack(packed, scope, &self.regions, || self.single_copy().map(Arc::as_ref))
    }

    /// Takes what [`Region::export`] has given.
    pub fn import(&self, exported: &[u8]) -> Result<Imported> {
        Imported::new(self.unpack_key(exported, Scope::Host)?, self.single_copy())
    }

    /// A registration of `span`, the start of `buffer`, if there is one already or making one beats copying.
    pub(crate) fn register(&self, domain: u8, buffer: &Buffer, span: Span, access: Access) -> Option<Memh> {
        let own = self.regions.handle_covering(domain, span, access);
        own.or_else(|| self.domains.register(domain, buffer, span, access))
    }

    /// A registration of host memory that outlasts the transfer, if there can be such.
    pub(crate) fn register_kept(&self, domain: u8, span: Span, access: Access) -> Option<Memh> {
        let own = self.regions.handle_covering(domain, span, access);
        own.or_else(|| self.domains.register_kept(domain, span, access))
    }

    /// A registration of host memory for one transfer.
    pub(crate) fn register_apart(&self, domain: u8, span: Span, access: Access) -> Option<Memh> {
        self.domains.register_apart(domain, span, access)
    }

    /// An error says why this kind of memory cannot be used.
    pub fn check_kind(&self, kind: MemoryKind) -> Result<()> {
        if kind == MemoryKind::Host { Ok(()) } else { self.plugins.gpu_for(kind).map(drop) }
    }

    /// `None` for memory that the processor may touch.
    fn locate(&self, span: Span) -> Result<Option<(&Arc<Gpu>, Location)>> {
        let address = span.address();
        let mut gpus = self.plugins.gpus_in_use().filter(|_| !span.is_empty());
        let Some((gpu, allocation)) = gpus.find_map(|gpu| Some((gpu, gpu.accelerator().identify(address)?)))
        else {
            return Ok(None);
        };
        match gpu.permit {
            Permit::Nothing if allocation.kind == gpu.accelerator().info().kinds[1] => Ok(None),
            Permit::Nothing => self.check_kind(allocation.kind).map(|()| None),
            _ => Ok(Some((gpu, Location { address, allocation }))),
        }
    }
}
