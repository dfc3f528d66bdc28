//! Puts, gets and atomics, as far as a key alone decides them.

use ucx_plugin_api::Status;

use super::region::Touch;
use super::{Atomic, RemoteKey, Right, Span};

#[derive(Clone, Copy)]
pub enum RemoteAccess {
    Put,
    Get,
    /// The buffer takes the old value, unless it is empty.
    Atomic(Atomic),
}

/// An access, and where it goes.
#[derive(Clone, Copy)]
pub(crate) struct RemoteOp<'a> {
    pub access: RemoteAccess,
    pub key: &'a RemoteKey,
    pub address: u64,
}

impl RemoteOp<'_> {
    #[inline(always)]
    pub fn is_get(self) -> bool {
        matches!(self.access, RemoteAccess::Get)
    }

    #[inline(always)]
    pub fn touches(self, buffer_length: usize) -> Touch {
        match self.access {
            RemoteAccess::Put => Right::Write.on(self.address, buffer_length),
            RemoteAccess::Get => Right::Read.on(self.address, buffer_length),
            RemoteAccess::Atomic(atomic) => Right::Write.on(self.address, atomic.width),
        }
    }

    #[inline(always)]
    pub fn check(self, buffer_length: usize) -> Result<(), Status> {
        if let RemoteAccess::Atomic(atomic) = self.access {
            atomic.check(self.address)?;
        }
        self.key.extent.locate(self.touches(buffer_length)).map(drop)
    }

    /// Whether the region's owner has given this operation to a device.
    #[inline(always)]
    pub fn is_device_atomic(self) -> bool {
        matches!(self.access, RemoteAccess::Atomic(_)) && self.key.atomic_domain != 0
    }

    /// Does it with loads and stores, if the region is mapped here.
    #[inline(always)]
    pub fn in_place(self, local: Span) -> Option<Status> {
        let Self { access, key, .. } = self;
        let carry_out = move |remote| Status::from(access.carry_out(remote, local));
        (!self.is_device_atomic()).then_some(())?;
        match key.mapped(self.touches(local.len())) {
            Some(Ok(remote)) => Some(access.carry_out(remote, local).into()),
            Some(Err(status)) => Some(status),
            None if key.is_out_of_reach() => None,
            None => Some(key.guarded(self.touches(local.len()), carry_out)?.unwrap_or_else(|status| status)),
        }
    }
}

impl RemoteAccess {
    #[inline(always)]
    fn carry_out(self, remote: Span, local: Span) -> Result<(), Status> {
        match self {
            Self::Put => remote.write(local.bytes()),
            Self::Get => local.write(remote.bytes()),
            Self::Atomic(atomic) => {
                Atomic::narrowed(atomic.apply(remote)?, local.len(), |old| local.write(old))
            }
        }
        Ok(())
    }
}
