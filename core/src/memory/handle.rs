//! Registrations with RDMA devices and single-copy plugins.

use std::sync::Arc;

use ucx_plugin_api::{Access, Device, Registration, Result, SingleCopy, log};

use super::Span;
use crate::host::Maker;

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

/// Some of a context's domains. Only the first 63 can be among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DomainSet(pub u64);

impl DomainSet {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// An empty set allows any domain.
    pub fn allows(self, domain: u8) -> bool {
        domain != 0 && (self.is_empty() || self.0.unbounded_shr(domain.into()) & 1 != 0)
    }

    pub fn members(self) -> impl Iterator<Item = u8> {
        (1..(u64::BITS - self.0.leading_zeros()) as u8).filter(move |domain| self.0 >> domain & 1 != 0)
    }
}

impl FromIterator<u8> for DomainSet {
    fn from_iter<T: IntoIterator<Item = u8>>(domains: T) -> Self {
        Self(domains.into_iter().fold(0, |set, domain| set | 1u64.unbounded_shl(domain.into())))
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

    /// Not a domain either: its key is the [`DomainSet`] that is nearest to the memory.
    pub const NEAREST: u8 = Self::GRANT - 1;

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
