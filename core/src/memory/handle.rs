//! Registrations with RDMA devices and single-copy plugins. One is reused only while it is provably valid.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Access, Device, Registration, Result, SingleCopy, log};

use super::{Span, unmap};
use crate::config::Config;
use crate::host::Maker;

const CACHED: usize = 128;

/// A buffer that a peer has granted: the cookie, and the address that offset zero has there.
#[derive(Clone, Copy)]
pub struct Grant {
    pub cookie: u64,
    pub start: u64,
}

/// A memory domain: the devices that share registrations.
pub struct Domain {
    /// The context's number for it, from one.
    pub number: u8,
    pub device: Arc<dyn Device>,
}

impl Domain {
    pub fn register(&self, span: Span, access: Access) -> Result<Memh> {
        // SAFETY: the device touches the memory only in transfers, each of which has a span or a region for
        // it, and through keys that go to the peers of those.
        let registration = unsafe { self.device.register(span.start(), span.len(), access) }?;
        Ok(self.adopt(span, access, registration))
    }

    /// Takes over what the device has just registered.
    pub fn adopt(&self, span: Span, access: Access, registration: Registration) -> Memh {
        let registrar = Registrar::Device(self.device.clone());
        Arc::new(MemoryHandle { domain: self.number, registration, registrar, span, access })
    }
}

enum Registrar {
    Device(Arc<dyn Device>),
    Copier(Arc<dyn SingleCopy>, Maker),
}

pub type Memh = Arc<MemoryHandle>;

/// Memory that stays registered in one domain until this is dropped.
pub struct MemoryHandle {
    pub domain: u8,
    pub registration: Registration,
    registrar: Registrar,
    span: Span,
    access: Access,
}

impl MemoryHandle {
    /// The domain of what a single-copy plugin has granted. The remote key is the cookie.
    pub const GRANT: u8 = u8::MAX;

    pub fn grant(copier: &Arc<dyn SingleCopy>, span: Span) -> Option<Arc<Self>> {
        let granted = copier.grant(span.start(), span.len());
        let remote_key = granted.inspect_err(|error| log!(Diag, "{}: {error}", copier.name())).ok()?;
        let registration = Registration { remote_key, ..Registration::default() };
        let (registrar, access) =
            (Registrar::Copier(copier.clone(), Maker::this_process()), Access::default());
        Some(Arc::new(Self { domain: Self::GRANT, registration, registrar, span, access }))
    }

    pub fn covers(&self, domain: u8, span: Span, access: Access) -> bool {
        self.domain == domain
            && self.span.address() <= span.address()
            && span.address() + span.len() as u64 <= self.end()
            && self.access.local_write >= access.local_write
            && self.access.remote_read >= access.remote_read
    }

    fn end(&self) -> u64 {
        self.span.address() + self.span.len() as u64
    }
}

impl Drop for MemoryHandle {
    fn drop(&mut self) {
        match &self.registrar {
            // SAFETY: the registration came from this device.
            Registrar::Device(device) => unsafe { device.deregister(self.registration) },
            Registrar::Copier(copier, maker) if maker.is_this_process() => {
                copier.revoke(self.registration.remote_key)
            }
            // The grant is the parent's.
            Registrar::Copier(..) => {}
        }
    }
}

/// Recent registrations, the most recently used last, and how many unmap notices have been applied to them.
pub struct RegistrationCache {
    state: Mutex<(Vec<Memh>, u64)>,
    most_handles: usize,
    most_bytes: usize,
}

impl RegistrationCache {
    pub fn new(config: &Config) -> Self {
        let most_handles = config.rcache_max_regions.min(CACHED);
        Self { state: Mutex::default(), most_handles, most_bytes: config.rcache_max_size }
    }

    /// Whether a registration in this domain stays provably valid after its transfer, and may be kept.
    pub fn keeps(&self, domain: &Domain) -> bool {
        self.most_handles > 0 && (domain.device.info().traits.on_demand_paging || unmap::are_enabled())
    }

    pub fn register(&self, domain: &Domain, span: Span, access: Access) -> Result<Memh> {
        let (handles, seen) = &mut *self.state.lock();
        // The kernel unmaps whole pages, whatever length the notice gives.
        let page = rustix::param::page_size() as u64;
        unmap::catch_up(seen, |gone| {
            handles.retain(|handle| {
                handle.end() <= gone.start / page * page || gone.end <= handle.span.address() / page * page
            });
        });
        let handle = match handles.iter().rposition(|handle| handle.covers(domain.number, span, access)) {
            Some(index) => handles.remove(index),
            // The cache itself may be what has used up the limit on locked memory.
            None => domain.register(span, access).or_else(|error| {
                if std::mem::take(handles).is_empty() { Err(error) } else { domain.register(span, access) }
            })?,
        };
        if self.keeps(domain) {
            handles.push(handle.clone());
            while handles.len() > self.most_handles
                || handles.iter().map(|handle| handle.span.len()).sum::<usize>() > self.most_bytes
            {
                handles.remove(0);
            }
        }
        Ok(handle)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use ucx_plugin_api::{DeviceInfo, Scope, Status, Traits, Transport, WorkerInfo};

    use super::*;

    /// Numbers its registrations, which never go stale.
    struct Paging(DeviceInfo, AtomicU64);

    impl Device for Paging {
        fn info(&self) -> &DeviceInfo {
            &self.0
        }

        fn open(&self, _: WorkerInfo) -> Result<Box<dyn Transport>> {
            Err(Status::UNSUPPORTED.into())
        }

        unsafe fn register(&self, _: *mut u8, _: usize, _: Access) -> Result<Registration> {
            Ok(Registration { handle: self.1.fetch_add(1, Relaxed), remote_key: 0 })
        }
    }

    #[test]
    fn settings_bound_what_stays_registered() {
        for (name, value, handles) in [
            ("RCACHE_ENABLE", "try", [0, 1, 1, 0]),
            ("RCACHE_ENABLE", "n", [0, 1, 2, 3]),
            ("RCACHE_MAX_REGIONS", "1", [0, 1, 1, 2]),
            ("IB_RCACHE_MAX_SIZE", "150", [0, 1, 1, 2]),
        ] {
            let traits = Traits { on_demand_paging: true, ..Traits::messages(Scope::Network, 1, 1) };
            let info = DeviceInfo { transport: String::new(), name: String::new(), traits };
            let domain = Domain { number: 1, device: Arc::new(Paging(info, AtomicU64::new(0))) };
            let (cache, mut buffers) =
                (RegistrationCache::new(&Config::default().with(name, value).unwrap()), [[0u8; 100]; 2]);
            let register = |buffer: usize| {
                // SAFETY: nothing touches the bytes.
                let span = unsafe { Span::new(buffers[buffer].as_mut_ptr(), 100) };
                cache.register(&domain, span, Access::default()).unwrap().registration.handle
            };
            assert_eq!([0, 1, 1, 0].map(register), handles, "{name}={value}");
        }
    }
}
