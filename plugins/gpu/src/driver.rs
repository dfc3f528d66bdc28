//! What a vendor's runtime has to do. All policy is on this side of these traits.

use std::os::fd::OwnedFd;

use ucx_plugin_api::{Allocation, Direction, DmaBuf, Location, MemoryKind, PciAddress, Result, Status, log};

/// A vendor's handle for an allocation, padded with zeros.
pub type Handle = [u64; 8];

/// One side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    pub address: u64,
    /// The [`Allocation::context`] of device memory; `None` for pinned host memory.
    pub context: Option<u64>,
    /// Where its allocation starts, or zero if that is not known. One copy must not span two.
    pub base: u64,
}

impl Side {
    pub(crate) fn host(address: u64) -> Self {
        Self { address, context: None, base: 0 }
    }

    pub(crate) fn plus(self, offset: usize) -> Self {
        Self { address: self.address + offset as u64, ..self }
    }

    /// A copy that runs off its allocation would take the rest of its batch down with it.
    pub(crate) fn of(at: &Location, length: usize) -> Result<Self, Status> {
        let Location { address, allocation } = *at;
        if at.is_host() {
            return Ok(Self::host(address));
        } else if !allocation.contains(address, length) {
            let kind = allocation.kind.name();
            log!(Error, "{length} bytes at {address:#x} run past the end of their {kind} allocation");
            return Err(Status::INVALID_ADDR);
        }
        let base = if allocation.id == 0 { 0 } else { allocation.base };
        Ok(Self { address, context: Some(allocation.context), base })
    }
}

/// A copy with at least one side on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub to: Side,
    pub from: Side,
    pub length: usize,
}

impl Step {
    /// The direction is as the owner of `near` sees it.
    pub(crate) fn between(near: Side, direction: Direction, far: Side, length: usize) -> Self {
        match direction {
            Direction::FromPeer => Self { to: near, from: far, length },
            Direction::ToPeer => Self { to: far, from: near, length },
        }
    }
}

/// One physical allocation behind a range of virtual memory. While it is retained, no other has its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub context: u64,
    pub handle: u64,
    pub base: u64,
    pub length: u64,
}

/// Making a driver starts nothing; only `start` may start the runtime.
pub trait Driver: Send + Sync + 'static {
    type Queue: Queue;

    /// Starts the names in `UCX_TLS` and, in capitals, those of the settings: `cuda`.
    const VENDOR: &str;
    /// Device memory, and managed memory.
    const KINDS: [MemoryKind; 2];

    /// Starts the runtime, if nobody has, and describes each device. It may be called again.
    fn start(&self) -> Result<Vec<String>>;

    /// Called for every buffer of every operation, also while the application has not started the runtime.
    /// `None` for host memory, pinned or not.
    fn identify(&self, address: u64) -> Option<Allocation>;

    /// Puts transfers of this memory behind the program's synchronous copies and fills. `may_wait` allows it to
    /// wait for the default stream each time.
    fn follow_program(&self, at: &Location, may_wait: bool);

    /// Whether the allocation that had this id is still at the address.
    fn still_holds(&self, base: u64, id: u64) -> bool;

    /// Whether this host memory is pinned, so that a copy needs no staging.
    fn is_pinned(&self, _address: u64, _length: usize) -> bool {
        false
    }

    /// The context that has pinned this host memory, if the runtime tells.
    fn pinner(&self, _address: u64) -> Option<u64> {
        None
    }

    /// Pins host memory for all contexts, so that `is_pinned` knows it.
    ///
    /// # Safety
    /// The memory stays mapped until `unpin`.
    unsafe fn pin(&self, _context: u64, _address: u64, _length: usize) -> Result<()> {
        Err(Status::UNSUPPORTED.into())
    }

    /// # Safety
    /// `pin` has pinned it, and no copy uses it.
    unsafe fn unpin(&self, _address: u64) {}

    /// The context that the calling thread uses, if the application has started the runtime.
    fn current_context(&self) -> Option<u64>;

    /// Called after `start`. Returns the address, which `identify` then knows.
    fn allocate(&self, context: Option<u64>, kind: MemoryKind, length: usize) -> Result<u64>;

    /// # Safety
    /// It came from `allocate`, no copy uses it, and it is given back once.
    unsafe fn free(&self, allocation: &Allocation);

    /// Makes a queue for copies to and from a context's memory, with this much pinned memory.
    fn open_queue(&self, context: u64, staging_length: usize, may_use_kernel: bool) -> Result<Self::Queue>;

    /// Called once for an allocation with an id.
    fn export(&self, allocation: &Allocation) -> Result<Handle>;

    /// The chunk that is mapped at an address, if other processes can map it too.
    fn retain_chunk(&self, _context: u64, _address: u64) -> Option<Chunk> {
        None
    }

    /// # Safety
    /// It is called once for each `retain_chunk`.
    unsafe fn release_chunk(&self, _chunk: &Chunk) {}

    /// # Safety
    /// The chunk is retained.
    unsafe fn export_chunk(&self, _chunk: &Chunk) -> Result<OwnedFd> {
        Err(Status::UNSUPPORTED.into())
    }

    /// A number for the context's physical device on which all processes agree.
    fn device_identity(&self, context: u64) -> u64;

    fn pci_address(&self, _context: u64) -> Option<PciAddress> {
        None
    }

    fn dma_buf(&self, _at: &Location, _length: usize) -> Option<DmaBuf> {
        None
    }
}

/// Batches of copies. It is dropped only when none is left, or when it is no
/// longer alive.
pub trait Queue: Send + 'static {
    type Mapping: Mapping;

    /// The address of the pinned memory.
    fn staging(&self) -> u64;

    /// False once the application has destroyed the context, and with it the queue and its mappings.
    fn is_alive(&self) -> bool;

    /// Whether a batch of many copies within the device takes one launch.
    fn can_gather(&mut self) -> bool {
        false
    }

    /// Starts a batch, whose steps may run in any order, and beside earlier ones unless it `follows` the last batch.
    /// After an error none of them runs any longer.
    ///
    /// # Safety
    /// The memory of each step stays valid until the batch has ended.
    unsafe fn submit(&mut self, steps: &[Step], follows: bool) -> Result<()>;

    /// How the oldest batch has ended, if it has. That batch is then forgotten.
    fn take_oldest(&mut self) -> Option<Result<()>>;

    /// Maps another process's allocation. The handle and the length are that process's word.
    fn import(&mut self, handle: &Handle, length: u64) -> Result<Self::Mapping>;

    /// The same for what `export_chunk` has made.
    fn import_chunk(&mut self, _file: OwnedFd, _length: u64) -> Result<Self::Mapping> {
        Err(Status::UNSUPPORTED.into())
    }
}

/// A peer's allocation, which stays mapped until this is dropped.
pub trait Mapping: Send + Sync + 'static {
    /// Its first byte.
    fn start(&self) -> Side;

    /// How many bytes are really there.
    fn length(&self) -> u64;
}
