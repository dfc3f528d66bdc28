//! Registrations with RDMA devices and single-copy plugins. One is reused only while it is provably valid.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Access, Device, Registration, Result, log};

use super::unmap;
use crate::config::Config;
use crate::host::Maker;
use crate::memory::buffer::Span;
use crate::plugins::Copier;

const CACHED: usize = 128;

/// A buffer that a peer has granted: the cookie, and the address that offset zero has there.
#[derive(Clone, Copy)]
pub struct Grant {
    pub cookie: u64,
    pub start: u64,
}

enum Registrar {
    Device(Arc<dyn Device>),
    Copier(Copier, Maker),
}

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

    pub fn new(device: &Arc<dyn Device>, domain: u8, span: Span, access: Access) -> Result<Arc<Self>> {
        // SAFETY: the device touches the memory only in transfers, each of which has a span or a region for
        // it, and through keys that go to the peers of those.
        let registration = unsafe { device.register(span.start(), span.len(), access) }?;
        Ok(Self::adopt(device, domain, span, access, registration))
    }

    /// Takes over what `device` has just registered.
    pub fn adopt(
        device: &Arc<dyn Device>,
        domain: u8,
        span: Span,
        access: Access,
        registration: Registration,
    ) -> Arc<Self> {
        Arc::new(Self { domain, registration, registrar: Registrar::Device(device.clone()), span, access })
    }

    pub fn grant(copier: &Copier, span: Span) -> Option<Arc<Self>> {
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
    state: Mutex<(Vec<Arc<MemoryHandle>>, u64)>,
    most_handles: usize,
    most_bytes: usize,
}

impl RegistrationCache {
    pub fn new(config: &Config) -> Self {
        Self {
            state: Mutex::default(),
            most_handles: config.rcache_max_regions.min(CACHED),
            most_bytes: config.rcache_max_size,
        }
    }

    /// Whether a registration with this device stays provably valid after its transfer, and may be kept.
    pub fn keeps(&self, device: &dyn Device) -> bool {
        self.most_handles > 0 && (device.info().traits.on_demand_paging || unmap::are_enabled())
    }

    pub fn register(
        &self,
        device: &Arc<dyn Device>,
        domain: u8,
        span: Span,
        access: Access,
    ) -> Result<Arc<MemoryHandle>> {
        let (handles, seen) = &mut *self.state.lock();
        // The kernel unmaps whole pages, whatever length the notice gives.
        let page = rustix::param::page_size() as u64;
        unmap::catch_up(seen, |gone| {
            handles.retain(|handle| {
                handle.end() <= gone.start / page * page || gone.end <= handle.span.address() / page * page
            });
        });
        let handle = match handles.iter().rposition(|handle| handle.covers(domain, span, access)) {
            Some(index) => handles.remove(index),
            // The cache itself may be what has used up the limit on locked memory.
            None => MemoryHandle::new(device, domain, span, access).or_else(|error| {
                if std::mem::take(handles).is_empty() {
                    Err(error)
                } else {
                    MemoryHandle::new(device, domain, span, access)
                }
            })?,
        };
        if self.keeps(device.as_ref()) {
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
            let device: Arc<dyn Device> = Arc::new(Paging(info, AtomicU64::new(0)));
            let (cache, mut buffers) =
                (RegistrationCache::new(&Config::default().with(name, value).unwrap()), [[0u8; 100]; 2]);
            let register = |buffer: usize| {
                // SAFETY: nothing touches the bytes.
                let span = unsafe { Span::new(buffers[buffer].as_mut_ptr(), 100) };
                cache.register(&device, 1, span, Access::default()).unwrap().registration.handle
            };
            assert_eq!([0, 1, 1, 0].map(register), handles, "{name}={value}");
        }
    }
}
