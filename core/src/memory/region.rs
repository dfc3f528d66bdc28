//! Memory that the application has opened to peers.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::RwLock;
use ucx_plugin_api::{Access, Allocation as GpuAllocation, MemoryKind, Result, Status, fail};

use super::arena::{Allocation, Arena, Whereabouts};
use super::gpu::{Gpu, GpuRegion, HostRegistration};
use super::roster::Entry;
use super::{Atomic, Memh, Span, Words};
use crate::host::{self, Maker};

/// What an operation needs of a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Read,
    Write,
}

impl Right {
    #[inline(always)]
    pub fn on(self, address: u64, length: usize) -> Touch {
        Touch { address, length, right: self }
    }
}

/// A range that an operation reads or writes.
#[derive(Clone, Copy)]
pub(crate) struct Touch {
    pub address: u64,
    pub length: usize,
    right: Right,
}

/// A range of one process's memory, and what peers may do to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(super) address: u64,
    pub(super) length: u64,
    pub(super) access: Access,
}

impl Extent {
    /// The offset of a range, if it lies inside and the right is granted.
    #[inline]
    pub fn locate(&self, Touch { address, length, right }: Touch) -> Result<usize, Status> {
        let offset = address.wrapping_sub(self.address);
        if offset > self.length || length as u64 > self.length - offset {
            return Err(Status::OUT_OF_RANGE);
        }
        let granted = if right == Right::Read { self.access.remote_read } else { self.access.remote_write };
        if granted { Ok(offset as usize) } else { Err(Status::INVALID_PARAM) }
    }
}

/// What a region has until it is unmapped, in the order in which it gives that up.
pub(super) struct Holdings {
    pub entry: Option<Entry>,
    pub handles: Vec<Memh>,
    pinned: OnceLock<Option<HostRegistration>>,
    allocation: Option<Allocation>,
    pub gpu: Option<Box<GpuRegion>>,
}

/// Memory that peers can reach with a [`RemoteKey`](super::RemoteKey), until it is unmapped.
pub struct Region {
    /// Random, so that a key cannot be guessed.
    id: u64,
    span: Span,
    pub(crate) extent: Extent,
    /// The same, but without rights on a GPU or behind a guard: plain accesses fail there with no test of their own.
    touchable: Extent,
    pub(super) on_gpu: Option<GpuAllocation>,
    pub(super) guard: Option<Guard>,
    /// Holds the id while the region lives, for peers that copy without our help.
    pub(super) mark: AtomicU64,
    /// Every access by a peer's message holds this lock, so none outlasts the unmap.
    pub(super) holdings: RwLock<Option<Holdings>>,
    /// The memory domain whose device does all atomics here, or zero for the processor.
    pub(super) atomic_domain: u8,
    pub(super) maker: Maker,
}

/// What keeps this process's threads from racing on the bytes, which safe Rust must not let them do.
#[derive(Clone, Copy)]
pub(super) enum Guard {
    Words,
    /// Each access has `holdings` to itself.
    Lock,
}

/// A way into a region that plain loads and stores must not touch.
enum Indirect<'a> {
    Gpu(&'a GpuRegion),
    Words(Words<'a>),
    Locked(Span),
}

/// Where a region's memory comes from.
#[derive(Clone, Copy)]
pub enum Backing {
    Lent(Span),
    /// Lent host memory that this process touches only through the region, one thread at a time.
    Surrendered(Span),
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
    /// `register` also names the domain that does the atomics.
    ///
    /// # Safety
    /// See [`Context::map`](crate::raw::Context::map).
    pub(crate) unsafe fn new(
        backing: Backing,
        gpu: Option<GpuRegion>,
        access: Access,
        sharing: Option<(Entry, &Arena)>,
        register: impl FnOnce(Span, Option<&GpuRegion>) -> (Vec<Memh>, u8),
    ) -> Result<Self> {
        let (entry, arena) = sharing.unzip();
        let id = entry.as_ref().map_or_else(|| host::random().map(|[id]| id.max(1)), |entry| Ok(entry.id))?;
        // SAFETY: the caller's contract; the region then owns the memory until it is revoked.
        let allocate = |length, at| unsafe {
            Allocation::new(length, at, arena)
                .map(|made| (Span::new(made.mapping.start(), length), Some(made)))
        };
        let (span, allocation) = match backing {
            _ if let Some(gpu) = &gpu => (gpu.addresses(), None),
            Backing::Lent(span) | Backing::Surrendered(span) => (span, None),
            Backing::Allocated { length: 0, .. } | Backing::OnGpu { .. } => (Span::EMPTY, None),
            Backing::Allocated { length, at } => allocate(length, at)?,
            Backing::Words { length } => allocate(length, None)?,
        };
        if span.address().checked_add(span.len() as u64).is_none() {
            fail!(INVALID_PARAM, "{} bytes at {:p} run past the end of memory", span.len(), span.start());
        }
        let extent = Extent { address: span.address(), length: span.len() as u64, access };
        let (handles, atomic_domain) =
            if span.is_empty() { Default::default() } else { register(span, gpu.as_ref()) };
        let on_gpu = gpu.as_ref().map(GpuRegion::allocation);
        let guard = match backing {
            Backing::Words { .. } => Some(Guard::Words),
            Backing::Surrendered(_) => Some(Guard::Lock),
            _ => None,
        };
        let touchable = Extent {
            access: if gpu.is_some() || guard.is_some() { Access::default() } else { access },
            ..extent
        };
        let holdings =
            Holdings { entry, handles, pinned: OnceLock::new(), allocation, gpu: gpu.map(Box::new) };
        let (mark, holdings, maker) = (id.into(), RwLock::new(Some(holdings)), Maker::this_process());
        Ok(Self { id, span, extent, touchable, on_gpu, guard, mark, holdings, atomic_domain, maker })
    }

    pub fn kind(&self) -> MemoryKind {
        self.on_gpu.map_or(MemoryKind::Host, |allocation| allocation.kind)
    }

    #[inline]
    pub(super) fn holds_on_gpu(&self, allocation: &GpuAllocation, span: Span) -> bool {
        let Extent { address: base, length, .. } = self.extent;
        self.on_gpu.as_ref() == Some(allocation)
            && GpuAllocation { base, length, ..*allocation }.contains(span.address(), span.len())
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

    /// After `with` has failed with `status`: runs `access` with the offset of the range, if the region only forbids
    /// plain accesses, and a peer may.
    #[cold]
    fn indirectly<T>(
        &self,
        (status, touch): (Status, Touch),
        access: impl FnOnce(Indirect<'_>, usize) -> Result<T, Status>,
    ) -> Result<T, Status> {
        (self.on_gpu.is_some() || self.guard.is_some()).then_some(()).ok_or(status)?;
        let offset = self.extent.locate(touch)?;
        if let Some(Guard::Lock) = self.guard {
            let holdings = self.holdings.write();
            holdings.as_ref().ok_or(Status::INVALID_ADDR)?;
            return access(Indirect::Locked(self.span.part(offset, touch.length)), offset);
        }
        let holdings = self.holdings.read();
        match &holdings.as_ref().ok_or(Status::INVALID_ADDR)?.gpu {
            Some(gpu) => access(Indirect::Gpu(gpu), offset),
            // SAFETY: the library has allocated whole pages, which stay while the lock is held.
            None => access(Indirect::Words(unsafe { Words::of(self.span) }), offset),
        }
    }

    /// Stores part of a peer's put.
    #[inline]
    pub(crate) fn write(&self, address: u64, bytes: &[u8], is_last: bool) -> Result<(), Status> {
        let touch = Right::Write.on(address, bytes.len());
        self.with(touch, |span| span.write(bytes)).or_else(|status| {
            self.indirectly((status, touch), |way, offset| match way {
                Indirect::Gpu(gpu) => gpu.write(offset, bytes, is_last),
                Indirect::Words(words) => {
                    words.write(offset, bytes);
                    Ok(())
                }
                Indirect::Locked(span) => {
                    span.write(bytes);
                    Ok(())
                }
            })
        })
    }

    /// Reads for a peer's get, after `with` has failed with `status`.
    pub(crate) fn read_indirectly(&self, status: Status, at: u64, into: &mut [u8]) -> Result<(), Status> {
        self.indirectly((status, Right::Read.on(at, into.len())), |way, offset| match way {
            Indirect::Gpu(gpu) => gpu.read(offset, into),
            Indirect::Words(words) => {
                words.read(offset, into);
                Ok(())
            }
            Indirect::Locked(span) => {
                into.copy_from_slice(span.bytes());
                Ok(())
            }
        })
    }

    /// Does a peer's atomic, and returns the old value.
    #[inline(always)]
    pub(crate) fn apply(&self, address: u64, atomic: Atomic) -> Result<u64, Status> {
        let touch = Right::Write.on(address, atomic.width);
        self.with(touch, |word| atomic.apply(word)).unwrap_or_else(|status| {
            self.indirectly((status, touch), |way, offset| {
                atomic.check(address)?;
                match way {
                    Indirect::Gpu(gpu) => gpu.apply(offset, atomic),
                    Indirect::Words(words) => Ok(words.apply(offset, atomic)),
                    Indirect::Locked(word) => atomic.apply(word),
                }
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

    pub(super) fn whereabouts(&self) -> Whereabouts {
        let find = |held: &Holdings| Some(held.allocation.as_ref()?.whereabouts);
        self.holdings.read().as_ref().and_then(find).unwrap_or(Whereabouts::Private)
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Runs `access` on a range, if a peer may.
    #[inline]
    pub(crate) fn with<T>(&self, touch: Touch, access: impl FnOnce(Span) -> T) -> Result<T, Status> {
        let offset = self.touchable.locate(touch)?;
        let holdings = self.holdings.read();
        holdings.as_ref().map(|_| access(self.span.part(offset, touch.length))).ok_or(Status::INVALID_ADDR)
    }

    /// Pins the memory, if the library has allocated it. The application's own is left for the application to pin.
    pub(super) fn pin_for(&self, gpu: &Gpu) {
        if let Some(Holdings { pinned, allocation: Some(_), .. }) = &*self.holdings.read() {
            // SAFETY: it is dropped before the allocation, when the application has finished with the region.
            pinned.get_or_init(|| unsafe { HostRegistration::new(gpu.accelerator(), self.span) });
        }
    }

    pub(super) fn revoke(&self) {
        self.mark.store(0, SeqCst);
        let holdings = self.holdings.write().take();
        if !self.maker.is_this_process() {
            std::mem::forget(holdings);
        }
    }
}
