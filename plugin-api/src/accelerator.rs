//! Memory that the processor cannot, or should not, load and store: a GPU's.

use std::os::fd::OwnedFd;

use abi_stable::StableAbi;

use crate::{Direction, PciAddress, Result, Status};

/// Numbered as the C API numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
#[repr(u8)]
pub enum MemoryKind {
    #[default]
    Host,
    Cuda,
    CudaManaged,
    Rocm,
    RocmManaged,
}

impl MemoryKind {
    pub const ALL: [Self; 5] = [Self::Host, Self::Cuda, Self::CudaManaged, Self::Rocm, Self::RocmManaged];

    pub const fn name(self) -> &'static str {
        ["host", "cuda", "cuda-managed", "rocm", "rocm-managed"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// What one call of a GPU runtime's allocator has returned. The default stands for all host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
#[repr(C)]
pub struct Allocation {
    pub kind: MemoryKind,
    /// Whether the processor may load and store there at any time. It then does so for short buffers.
    pub is_coherent: bool,
    /// The runtime's name for what owns the memory: a CUDA context, an HSA agent.
    pub context: u64,
    /// No other allocation of this process ever has the same. With zero, the pages behind the addresses can
    /// change unnoticed, so nothing about them may be cached.
    pub id: u64,
    pub base: u64,
    pub length: u64,
}

impl Allocation {
    pub fn contains(&self, address: u64, length: usize) -> bool {
        let offset = address.wrapping_sub(self.base);
        offset <= self.length && length as u64 <= self.length - offset
    }
}

/// An address, and what it is an address of.
#[derive(Clone, Copy, Debug, StableAbi)]
#[repr(C)]
pub struct Location {
    pub address: u64,
    pub allocation: Allocation,
}

impl Location {
    pub fn host(address: *const u8) -> Self {
        Self { address: address.expose_provenance() as u64, allocation: Allocation::default() }
    }

    pub fn is_host(&self) -> bool {
        self.allocation.kind == MemoryKind::Host
    }

    pub fn plus(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }

    pub fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

/// Names a copy. Tickets count up from one; the default names a copy that was over at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, StableAbi)]
#[repr(transparent)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, Default, StableAbi)]
#[repr(C)]
pub struct Progress {
    /// This copy and all earlier ones are over.
    pub ended: Ticket,
    /// The latest copy that has failed.
    pub failed: Ticket,
}

/// The first and the last of some copies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copies(Option<(Ticket, Ticket)>);

impl Copies {
    #[inline]
    pub fn add(&mut self, ticket: Ticket) {
        if ticket != Ticket::default() {
            self.0.get_or_insert((ticket, ticket)).1 = ticket;
        }
    }

    /// How they have ended, if they have.
    #[inline]
    pub fn outcome(self, Progress { ended, failed }: Progress) -> Option<Result<(), Status>> {
        let Some((first, last)) = self.0 else { return Some(Ok(())) };
        (ended >= last).then_some(if failed < first { Ok(()) } else { Err(Status::IO_ERROR) })
    }
}

impl From<Ticket> for Copies {
    fn from(ticket: Ticket) -> Self {
        Self(Some((ticket, ticket)))
    }
}

/// Pinned host memory, which holds a copy of device memory once the ticket has ended.
#[derive(Clone, Copy, Debug, StableAbi)]
#[repr(C)]
pub struct Staged {
    pub ticket: Ticket,
    pub address: u64,
    pub length: usize,
}

/// What another process on the host needs to reach a range of memory. The core passes it on unread, to any host.
pub type Export = [u64; 17];

/// One of the copies between a local allocation and a peer's export.
#[derive(Clone, Copy, Debug, StableAbi)]
#[repr(C)]
pub struct Block {
    pub local: u64,
    pub remote: u64,
    pub length: usize,
}

/// Names a copy that needs the help of a peer's process, and so does not end in the order of tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
#[repr(transparent)]
pub struct Relay(pub u64);

/// Device memory as a file that other drivers can import.
#[derive(Debug)]
pub struct DmaBuf {
    pub file: OwnedFd,
    /// Where the first byte that was asked for lies in the file.
    pub offset: u64,
}

#[derive(Clone, Debug)]
pub struct AcceleratorInfo {
    /// The names in `UCX_TLS` of copies within a process, and between two.
    pub copy_name: String,
    pub ipc_name: String,
    /// Its device memory, and its managed memory.
    pub kinds: [MemoryKind; 2],
}

/// One vendor's GPUs, for all workers of a context. Only `start` and `allocate` may start the vendor's runtime.
///
/// Copies that are under way together take effect in any order, and may wait for the next `poll` to begin.
pub trait Accelerator: Send + Sync {
    fn info(&self) -> &AcceleratorInfo;

    /// Describes each device, or says why there is none.
    fn start(&self) -> Result<Vec<String>>;

    /// `None` for anything that the processor treats as ordinary memory, pinned or not. Once it has returned, all
    /// transfers of that memory come after the synchronous copies and fills that the program has made before them.
    fn identify(&self, address: u64) -> Option<Allocation>;

    /// What `identify` does for order, for memory that is known already. An allocation with an id needs it only once.
    fn follow_program(&self, at: &Location) {
        self.identify(at.address);
    }

    /// Whether an allocation with an id has not been freed.
    fn still_holds(&self, allocation: &Allocation) -> bool {
        self.identify(allocation.base).is_some_and(|found| found.id == allocation.id)
    }

    /// Allocates on the calling thread's device, or else on the first.
    fn allocate(&self, kind: MemoryKind, length: usize) -> Result<Allocation>;

    /// # Safety
    /// It came from `allocate`, no copy uses it, and it is given back once.
    unsafe fn free(&self, allocation: &Allocation);

    /// Starts a copy with at least one side on a device. A source on the host is free again on return.
    ///
    /// # Safety
    /// Both sides are valid, and but for a source on the host stay so until the ticket has ended.
    unsafe fn copy(&self, to: &Location, from: &Location, length: usize) -> Result<Ticket, Status>;

    /// Starts to copy the first of these bytes to pinned memory, which it lends until `recycle`.
    /// `NO_RESOURCE` says that too much is lent already.
    ///
    /// # Safety
    /// The source stays valid until the ticket has ended.
    unsafe fn read_ahead(&self, from: &Location, length: usize) -> Result<Staged, Status>;

    /// Takes back what `read_ahead` has lent. It must not be read again.
    fn recycle(&self, staged: &Staged);

    /// Lets peers on the host read and write a range.
    ///
    /// # Safety
    /// The range stays valid until `withdraw`.
    unsafe fn export(&self, _at: &Location, _length: usize) -> Option<Export> {
        None
    }

    /// Returns once this process has ended its copies of that range on behalf of peers.
    fn withdraw(&self, _export: &Export) {}

    /// Like `copy`, for blocks with one side in a peer's export, which it maps. After an error nothing has been
    /// copied, and the core sends the bytes another way. The export may be damaged, or another vendor's.
    ///
    /// # Safety
    /// The local side stays valid until the ticket has ended, and the peer has offered its bytes.
    unsafe fn copy_with_peer(
        &self,
        _direction: Direction,
        _local: &Allocation,
        _export: &Export,
        _blocks: &[Block],
    ) -> Result<Ticket, Status> {
        Err(Status::UNSUPPORTED)
    }

    /// Like `copy_with_peer`, for memory that only its owner can map or copy. That takes no call by the owner's
    /// program, but it waits for as long as that process is stopped.
    ///
    /// # Safety
    /// The local side stays valid until `end_relay`, and the peer has offered its bytes.
    unsafe fn relay(
        &self,
        _direction: Direction,
        _local: &Allocation,
        _export: &Export,
        _blocks: &[Block],
    ) -> Result<Relay, Status> {
        Err(Status::UNSUPPORTED)
    }

    /// Whether it was under way at the last poll.
    fn is_relaying(&self, _relay: Relay) -> bool {
        false
    }

    /// Tells how it has ended, or cancels it. This waits for the device, but never for the peer.
    fn end_relay(&self, _relay: Relay) -> Status {
        Status::NO_ELEM
    }

    /// Pins host memory, so that copies with peers need no staging. It starts nothing, and may refuse.
    ///
    /// # Safety
    /// The memory stays mapped until `unpin_host`.
    unsafe fn pin_host(&self, _address: u64, _length: usize) -> bool {
        false
    }

    /// # Safety
    /// `pin_host` has pinned it, and no copy uses it.
    unsafe fn unpin_host(&self, _address: u64) {}

    /// Moves the copies on, without waiting.
    fn poll(&self) -> Progress;

    fn dma_buf(&self, _at: &Location, _length: usize) -> Option<DmaBuf> {
        None
    }

    /// That of the device which has the memory. The core sends it through the cards that are nearest.
    fn pci_address(&self, _allocation: &Allocation) -> Option<PciAddress> {
        None
    }
}

/// Short copies by the processor, through a mapping of device memory. The core tries them first.
pub trait CpuCopy: Send + Sync {
    /// The name in `UCX_TLS`.
    fn name(&self) -> &str;

    /// Copies between the host and a device, and returns true once the device would see the result. False
    /// leaves the copy to the [`Accelerator`]: it is too long, another vendor's, or cannot be mapped.
    ///
    /// # Safety
    /// Both sides are valid, and exactly one is on the host.
    unsafe fn copy(&self, to: &Location, from: &Location, length: usize) -> bool;
}
