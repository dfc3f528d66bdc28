//! Memory that the application has opened to peers.

mod arena;
mod atomic;
mod attached;
pub mod buffer;
pub mod gpu;
mod handle;
mod key;
mod roster;
pub mod unmap;
mod words;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use ucx_plugin_api::{Access, MemoryKind, Result, Status, fail};

use self::arena::{Allocation, Arena, Whereabouts};
pub use self::atomic::{Atomic, AtomicOp};
pub(crate) use self::attached::{View, Views};
pub(crate) use self::handle::{Grant, MemoryHandle, RegistrationCache};
pub(crate) use self::key::DeviceKeys;
pub use self::key::RemoteKey;
pub(crate) use self::roster::{Mark, RosterName, Seat};
use self::roster::{PeerRosters, Roster};
pub(crate) use self::words::Words;
use crate::host::{self, Maker};
use crate::memory::buffer::Span;
use crate::memory::gpu::{Gpu, GpuRegion, HostPin};

/// What an operation needs of a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Read,
    Write,
}

/// A range of one process's memory, and what peers may do to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    address: u64,
    length: u64,
    access: Access,
}

impl Extent {
    /// The offset of a range, if it lies inside and the right is granted.
    #[inline]
    pub fn locate(&self, address: u64, length: usize, right: Right) -> Result<usize, Status> {
        let offset = address.wrapping_sub(self.address);
        if offset > self.length || length as u64 > self.length - offset {
            return Err(Status::OUT_OF_RANGE);
        }
        let granted = if right == Right::Read { self.access.remote_read } else { self.access.remote_write };
        if granted { Ok(offset as usize) } else { Err(Status::INVALID_PARAM) }
    }
}

struct Holdings {
    handles: Vec<Arc<MemoryHandle>>,
    // Dropped before the allocation.
    gpu_pin: OnceLock<Option<HostPin>>,
    allocation: Option<Allocation>,
}

/// A region's id, which stands in the roster for as long as this lives.
struct Entry {
    id: u64,
    roster: Arc<Roster>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.roster.maker.is_this_process() {
            self.roster.withdraw(self.id);
        }
    }
}

/// Memory that peers can reach with a [`RemoteKey`], until it is unmapped.
pub struct Region {
    /// Random, so that a key cannot be guessed.
    id: u64,
    span: Span,
    pub(crate) extent: Extent,
    /// The same, but without rights on a GPU or on [`Words`]: plain accesses fail there with no test of their own.
    touchable: Extent,
    gpu: Option<Box<GpuRegion>>,
    is_words: bool,
    /// Holds the id while the region lives, for peers that copy without our help.
    mark: AtomicU64,
    entry: Mutex<Option<Entry>>,
    /// Every access by a peer's message holds this lock, so none outlasts the unmap.
    holdings: RwLock<Option<Holdings>>,
    /// The memory domain whose device does all atomics here, or zero for the processor.
    atomic_domain: u8,
    maker: Maker,
}

/// A way into a region that plain loads and stores must not touch.
enum Indirect<'a> {
    Gpu(&'a GpuRegion),
    /// With the offset of the access.
    Words(Words<'a>, usize),
}

/// Where a region's memory comes from.
#[derive(Clone, Copy)]
pub enum Backing {
    Lent(Span),
    /// `at` replaces whatever is mapped there.
    Allocated {
        length: usize,
        at: Option<NonNull<u8>>,
    },
    /// Allocated, and touched by this process only through atomic operations on whole 64-bit words.
    Words {
        length: usize,
    },
    /// Allocated by a GPU's runtime, which this starts.
    OnGpu {
        length: usize,
        kind: MemoryKind,
    },
}

impl Backing {
    /// New memory, anywhere.
    pub fn of_kind(kind: MemoryKind, length: usize) -> Self {
        if kind == MemoryKind::Host {
            Self::Allocated { length, at: None }
        } else {
            Self::OnGpu { length, kind }
        }
    }
}

impl Region {
    /// # Safety
    /// See [`Context::map`](crate::raw::Context::map).
    pub(crate) unsafe fn new(
        backing: Backing,
        gpu: Option<GpuRegion>,
        access: Access,
        sharer: Option<&Regions>,
        handle: impl FnOnce(Span, Option<&GpuRegion>) -> (Vec<Arc<MemoryHandle>>, u8),
    ) -> Result<Self> {
        let entry = sharer.and_then(Regions::enter);
        let id = entry.as_ref().map_or_else(|| host::random().map(|[id]| id.max(1)), |entry| Ok(entry.id))?;
        let arena = sharer.filter(|_| entry.is_some()).map(|regions| &regions.arena);
        // SAFETY: the caller's contract; the region then owns the memory until it is revoked.
        let allocate = |length, at| unsafe {
            Allocation::new(length, at, arena)
                .map(|made| (Span::new(made.mapping.start(), length), Some(made)))
        };
        let (span, allocation) = match backing {
            _ if let Some(gpu) = &gpu => (gpu.addresses(), None),
            Backing::Lent(span) => (span, None),
            Backing::Allocated { length: 0, .. } | Backing::OnGpu { .. } => (Span::EMPTY, None),
            Backing::Allocated { length, at } => allocate(length, at)?,
            Backing::Words { length } => allocate(length, None)?,
        };
        if span.address().checked_add(span.len() as u64).is_none() {
            fail!(INVALID_PARAM, "{} bytes at {:p} run past the end of memory", span.len(), span.start());
        }
        let extent = Extent { address: span.address(), length: span.len() as u64, access };
        let (handles, atomic_domain) =
            if span.is_empty() { Default::default() } else { handle(span, gpu.as_ref()) };
        let holdings = RwLock::new(Some(Holdings { handles, gpu_pin: OnceLock::new(), allocation }));
        let is_words = matches!(backing, Backing::Words { .. });
        let touchable =
            Extent { access: if gpu.is_some() || is_words { Access::default() } else { access }, ..extent };
        let (gpu, entry, maker) = (gpu.map(Box::new), Mutex::new(entry), Maker::this_process());
        Ok(Self {
            id,
            span,
            extent,
            touchable,
            gpu,
            is_words,
            mark: id.into(),
            entry,
            holdings,
            atomic_domain,
            maker,
        })
    }

    pub fn kind(&self) -> MemoryKind {
        self.gpu.as_ref().map_or(MemoryKind::Host, |gpu| gpu.kind())
    }

    /// A word for the memory.
    pub fn description(&self) -> &'static str {
        match self.kind() {
            MemoryKind::Host if self.is_shared() => "shared",
            MemoryKind::Host => "private",
            kind => kind.name(),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.mark.load(SeqCst) != 0
    }

    /// After `with` has failed with `status`: runs `access` if the region only forbids plain accesses, and a peer may.
    #[cold]
    fn indirectly<T>(
        &self,
        (status, address, length, right): (Status, u64, usize, Right),
        access: impl FnOnce(Indirect<'_>) -> Result<T, Status>,
    ) -> Result<T, Status> {
        (self.gpu.is_some() || self.is_words).then_some(()).ok_or(status)?;
        let (offset, holdings) = (self.extent.locate(address, length, right)?, self.holdings.read());
        holdings.as_ref().ok_or(Status::INVALID_ADDR)?;
        // SAFETY: the library has allocated whole pages, which stay while the lock is held.
        access(
            self.gpu
                .as_deref()
                .map_or_else(|| Indirect::Words(unsafe { Words::of(self.span) }, offset), Indirect::Gpu),
        )
    }

    /// Stores part of a peer's put.
    #[inline]
    pub(crate) fn write(&self, address: u64, bytes: &[u8], is_last: bool) -> Result<(), Status> {
        self.with(address, bytes.len(), Right::Write, |span| span.write(bytes)).or_else(|status| {
            self.indirectly((status, address, bytes.len(), Right::Write), |way| match way {
                Indirect::Gpu(gpu) => gpu.write(address, bytes, is_last),
                Indirect::Words(words, offset) => {
                    words.write(offset, bytes);
                    Ok(())
                }
            })
        })
    }

    /// Reads for a peer's get, after `with` has failed with `status`.
    pub(crate) fn read_indirectly(
        &self,
        status: Status,
        address: u64,
        into: &mut [u8],
    ) -> Result<(), Status> {
        self.indirectly((status, address, into.len(), Right::Read), |way| match way {
            Indirect::Gpu(gpu) => gpu.read(address, into),
            Indirect::Words(words, offset) => {
                words.read(offset, into);
                Ok(())
            }
        })
    }

    /// Does a peer's atomic, and returns the old value.
    #[inline(always)]
    pub(crate) fn apply(&self, address: u64, atomic: Atomic) -> Result<u64, Status> {
        self.with(address, atomic.width, Right::Write, |word| atomic.apply(word)).unwrap_or_else(|status| {
            self.indirectly((status, address, atomic.width, Right::Write), |way| match way {
                Indirect::Gpu(gpu) => gpu.apply(address, atomic),
                Indirect::Words(words, offset) => atomic.check(address).map(|()| words.apply(offset, atomic)),
            })
        })
    }

    pub fn span(&self) -> Span {
        self.span
    }

    /// Whether peers on this host can map the memory.
    pub fn is_shared(&self) -> bool {
        self.whereabouts() != Whereabouts::Private
    }

    fn whereabouts(&self) -> Whereabouts {
        let holdings = self.holdings.read();
        holdings
            .as_ref()
            .and_then(|held| Some(held.allocation.as_ref()?.whereabouts))
            .unwrap_or(Whereabouts::Private)
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Runs `access` on a range, if a peer may.
    #[inline]
    pub(crate) fn with<T>(
        &self,
        address: u64,
        length: usize,
        right: Right,
        access: impl FnOnce(Span) -> T,
    ) -> Result<T, Status> {
        let offset = self.touchable.locate(address, length, right)?;
        self.holdings
            .read()
            .as_ref()
            .map(|_| access(self.span.part(offset, length)))
            .ok_or(Status::INVALID_ADDR)
    }

    fn revoke(&self) {
        self.mark.store(0, SeqCst);
        drop(self.entry.lock().take());
        let Some(holdings) = self.holdings.write().take() else { return };
        if !self.maker.is_this_process() {
            return std::mem::forget(holdings);
        }
        drop(holdings);
        self.gpu.iter().for_each(|gpu| gpu.revoke());
    }
}

/// A context's regions.
#[derive(Default)]
pub(crate) struct Regions {
    by_id: RwLock<HashMap<u64, Arc<Region>>>,
    by_address: RwLock<BTreeMap<(u64, u64), Arc<Region>>>,
    arena: Arena,
    roster: Mutex<Option<Arc<Roster>>>,
    peers: PeerRosters,
}

impl Regions {
    /// A forked child makes a roster of its own.
    fn enter(&self) -> Option<Entry> {
        let current = &mut *self.roster.lock();
        *current = current
            .take()
            .filter(|roster| roster.maker.is_this_process())
            .or_else(|| Roster::new().map(Arc::new));
        let roster = current.clone()?;
        Some(Entry { id: roster.enter()?, roster })
    }

    pub fn insert(&self, region: Region) -> Arc<Region> {
        let region = Arc::new(region);
        self.by_id.write().insert(region.id, region.clone());
        self.by_address.write().insert((region.extent.address, region.id), region.clone());
        region
    }

    pub fn remove(&self, region: &Region) {
        self.by_id.write().remove(&region.id);
        self.by_address.write().remove(&(region.extent.address, region.id));
        region.revoke();
    }

    /// A forked child's copy of a region is not the one that keys name.
    pub fn find_own(&self, id: u64) -> Option<Arc<Region>> {
        self.find(id).filter(|region| region.maker.is_this_process())
    }

    pub fn find(&self, id: u64) -> Option<Arc<Region>> {
        self.by_id.read().get(&id).cloned()
    }

    /// Pins the region in which `span` starts, if the library has allocated it. The application's own memory
    /// is left for the application to pin.
    pub fn pin_for_gpu(&self, span: Span, gpu: &Arc<Gpu>) {
        if let Some((_, region)) = self.by_address.read().range(..=(span.address(), u64::MAX)).next_back()
            && span.address() - region.extent.address < region.extent.length
            && let Some(Holdings { gpu_pin, allocation: Some(_), .. }) = &*region.holdings.read()
        {
            // SAFETY: the holdings drop the pin first, when the application has finished with the region.
            gpu_pin.get_or_init(|| unsafe { HostPin::new(gpu, region.span) });
        }
    }

    /// A registration of the application's that covers `span`, among the few regions that start nearest.
    pub fn handle_covering(&self, domain: u8, span: Span, access: Access) -> Option<Arc<MemoryHandle>> {
        self.by_address.read().range(..=(span.address(), u64::MAX)).rev().take(4).find_map(|(_, region)| {
            region
                .holdings
                .read()
                .as_ref()?
                .handles
                .iter()
                .find(|handle| handle.covers(domain, span, access))
                .cloned()
        })
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        self.by_id.get_mut().values().for_each(|region| region.revoke());
    }
}
