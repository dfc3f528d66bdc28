//! A region of another process on this host, which this one sends from and receives into by the owner's addresses.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Direction, Result, SingleCopy, Status, fail};

use super::buffer::{Buffer, Packer};
use super::{Owner, Region, RemoteAccess, RemoteKey, RemoteOp, Span};

pub struct Imported {
    key: RemoteKey,
    /// For memory that is not mapped here.
    owner: Option<Mutex<Owner>>,
}

impl Region {
    /// The bytes that another process on this host turns into an [`Imported`]: those of a key.
    pub fn export(&self) -> Result<Vec<u8>> {
        if self.on_gpu.is_some() || self.holdings.read().as_ref().is_none_or(|held| held.entry.is_none()) {
            fail!(UNSUPPORTED, "only host memory can be exported, and only if UCX_TLS allows shared memory");
        }
        Ok(self.pack_key())
    }
}

impl Imported {
    pub(crate) fn new(key: RemoteKey, copier: Option<&Arc<dyn SingleCopy>>) -> Result<Self> {
        let owner = copier.and_then(|copier| Owner::new(copier, key.process, key.roster?)).map(Mutex::new);
        let imported = Self { key, owner };
        if imported.copy(RemoteAccess::Get, imported.extent().0, Span::EMPTY) != Status::OK {
            fail!(
                UNREACHABLE,
                "the exported memory is out of reach: it must be mapped on this host, readable by peers, and \
                 either allocated by the library or open to single copies"
            );
        }
        Ok(imported)
    }

    /// The owner's address, and the length.
    pub fn extent(&self) -> (u64, usize) {
        (self.key.extent.address, self.key.extent.length as usize)
    }

    /// `access` is what the operation does to these bytes of the owner's.
    ///
    /// # Safety
    /// `self` outlives the buffer.
    pub unsafe fn buffer(
        self: &Arc<Self>,
        access: RemoteAccess,
        address: u64,
        length: usize,
    ) -> Result<Buffer> {
        let operation = RemoteOp { access, key: &self.key, address };
        if let Err(status) = operation.check(length) {
            let cause =
                format!("the imported memory does not offer that access to {length} bytes at {address:#x}");
            return Err(ucx_plugin_api::Error::new(status, cause));
        }
        Ok(match self.key.mapped(operation.touches(length)) {
            Some(span) => span?.into(),
            None => Buffer::packed(Part { whole: self.clone(), address, length }),
        })
    }

    fn copy(&self, access: RemoteAccess, address: u64, local: Span) -> Status {
        let direction =
            if matches!(access, RemoteAccess::Put) { Direction::ToPeer } else { Direction::FromPeer };
        (RemoteOp { access, key: &self.key, address }.in_place(local))
            .or_else(|| self.key.copy_attached(direction, local, address))
            .or_else(|| self.owner.as_ref()?.lock().copy(direction, local, self.key.region, address))
            .unwrap_or(Status::UNREACHABLE)
    }
}

/// A checked range, which is copied piece by piece.
struct Part {
    whole: Arc<Imported>,
    address: u64,
    length: usize,
}

impl Part {
    /// # Safety
    /// The bytes from `start` on allow the access.
    unsafe fn copy(
        &self,
        access: RemoteAccess,
        offset: usize,
        start: *const u8,
        most: usize,
    ) -> Result<usize, Status> {
        // SAFETY: the caller's contract; the copy has ended on return.
        let local = unsafe { Span::new(start, most.min(self.length.saturating_sub(offset))) };
        self.whole.copy(access, self.address + offset as u64, local).check().map(|()| local.len())
    }
}

impl Packer for Part {
    fn packed_size(&self) -> usize {
        self.length
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) -> usize {
        // SAFETY: they are borrowed for writing.
        unsafe { self.copy(RemoteAccess::Get, offset, into.as_mut_ptr(), into.len()) }.unwrap_or(0)
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) -> Status {
        // SAFETY: they are only read.
        unsafe { self.copy(RemoteAccess::Put, offset, from.as_ptr(), from.len()) }.map(drop).into()
    }
}
