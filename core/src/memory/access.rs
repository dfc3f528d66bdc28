//! Puts, gets and atomics, as far as a key alone decides them.

use ucx_plugin_api::Status;

use crate::memory::buffer::Span;
use crate::memory::{Atomic, RemoteKey, Right};

#[derive(Clone, Copy)]
pub enum RemoteAccess {
    Put,
    Get,
    /// The buffer takes the old value, unless it is empty.
    Atomic(Atomic),
}

impl RemoteAccess {
    #[inline(always)]
    pub(crate) fn needs(self, buffer_length: usize) -> (usize, Right) {
        match self {
            Self::Put => (buffer_length, Right::Write),
            Self::Get => (buffer_length, Right::Read),
            Self::Atomic(atomic) => (atomic.width, Right::Write),
        }
    }

    #[inline(always)]
    pub(crate) fn check(self, key: &RemoteKey, address: u64, buffer_length: usize) -> Result<(), Status> {
        if let Self::Atomic(atomic) = self {
            atomic.check(address)?;
        }
        let (length, right) = self.needs(buffer_length);
        key.extent.locate(address, length, right).map(drop)
    }

    /// Does it with loads and stores, if the region is mapped here.
    #[inline(always)]
    pub(crate) fn in_place(self, key: &RemoteKey, address: u64, local: Span) -> Option<Status> {
        let (length, right) = self.needs(local.len());
        if matches!(self, Self::Atomic(_)) && key.atomic_domain != 0 {
            return None;
        }
        let done = match key.mapped(address, length, right) {
            Some(remote) => remote.map(|remote| self.touch(remote, local)),
            None if key.is_out_of_reach() => return None,
            None => key.with_guarded(address, length, right, move |remote| self.touch(remote, local))?,
        };
        Some(done.flatten().into())
    }

    #[inline(always)]
    fn touch(self, remote: Span, local: Span) -> Result<(), Status> {
        match self {
            Self::Put => remote.write(local.bytes()),
            Self::Get => local.write(remote.bytes()),
            Self::Atomic(atomic) => Atomic::narrowed(
                atomic.apply(remote)?,
                local.len(),
                #[inline(always)]
                |old| local.write(old),
            ),
        }
        Ok(())
    }
}
