//! Remote keys: what a peer needs to reach a region.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::BufMut;
use ucx_plugin_api::{Access, Direction, Export, Result, Scope, SingleCopy, Status};

use super::arena::Whereabouts;
use super::attached::View;
use super::region::{Extent, Touch};
use super::roster::{Entry, Mark};
use super::{DomainSet, Memh, MemoryHandle, Region, Regions, Right, RosterName, Span};
use crate::mapping::Mapping;
use crate::wire::envelope::{self, Envelope};
use crate::wire::varint::Varint;

const ENVELOPE: Envelope = Envelope { magic: *b"\xffRk", noun: "remote key", status: Status::INVALID_PARAM };

/// What a packed key has before its device keys. libfabric has room for 64 bytes, so all is kept short.
#[derive(BorshSerialize, BorshDeserialize)]
struct Packed {
    region: u64,
    /// The address and the length.
    extent: [Varint; 2],
    /// The process id, and the address of the mark.
    owner: [Varint; 2],
    /// The serial number and the descriptor, or zeros.
    roster: [Varint; 2],
    whereabouts: Whereabouts,
    atomic_domain: u8,
    flags: u8,
}

/// Keys are padded to a multiple of this, since programs take a peer's key to be as long as their own.
const LENGTH_STEP: usize = 64;

const READABLE: u8 = 1;
const WRITABLE: u8 = 2;
const ON_GPU: u8 = 4;

/// The key that each of the owner's memory domains has given to a buffer.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceKeys(Vec<(u8, u64)>);

impl DeviceKeys {
    /// A domain's number and its key.
    pub const ENTRY: usize = 9;

    pub fn pack(handles: &[Memh], into: &mut Vec<u8>) {
        for handle in handles {
            into.put_u8(handle.domain);
            into.put_u64_le(handle.registration.remote_key);
        }
    }

    /// A GPU's export goes as the keys of the domain zero, which no device has.
    pub fn pack_export(export: Option<&Export>, into: &mut Vec<u8>) {
        for &word in export.into_iter().flatten() {
            into.put_u8(0);
            into.put_u64_le(word);
        }
    }

    pub fn pack_nearest(nearest: DomainSet, into: &mut Vec<u8>) {
        if !nearest.is_empty() {
            into.put_u8(MemoryHandle::NEAREST);
            into.put_u64_le(nearest.0);
        }
    }

    /// The domains through which the memory is best reached, and that have a key.
    pub fn nearest(&self) -> DomainSet {
        let nearest = self.get(MemoryHandle::NEAREST).map(DomainSet);
        nearest
            .into_iter()
            .flat_map(DomainSet::members)
            .filter(|&domain| self.get(domain).is_some())
            .collect()
    }

    pub fn take_export(&mut self) -> Option<Export> {
        let words = self.0.extract_if(.., |entry| entry.0 == 0).map(|entry| entry.1);
        words.collect::<Vec<_>>().try_into().ok()
    }

    pub fn unpack(bytes: &[u8]) -> Self {
        let entries = bytes.as_chunks::<{ Self::ENTRY }>().0.iter();
        Self(entries.map(|&[domain, key @ ..]| (domain, u64::from_le_bytes(key))).collect())
    }

    pub fn get(&self, domain: u8) -> Option<u64> {
        self.0.iter().find(|entry| entry.0 == domain).map(|entry| entry.1)
    }

    /// Takes out the cookie of a single-copy plugin.
    pub fn take_grant(&mut self) -> Option<u64> {
        self.0.pop_if(|entry| entry.0 == MemoryHandle::GRANT).map(|entry| entry.1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A region's memory, where this process can load and store.
enum Window {
    Own(Arc<Region>),
    Mapped(Mapping, Mark),
    /// The owner revokes its grant when it unmaps the region, and every access then faults.
    Attached(View),
}

/// What a key knows of a region on a GPU.
pub enum GpuKey {
    /// It is reached by messages, or by an adapter.
    Far,
    Own(Export, Arc<Region>),
    SameHost(Export, Mark),
}

impl GpuKey {
    /// The export, while the region lives.
    pub fn export(&self) -> Option<&Export> {
        match self {
            Self::Far => None,
            Self::Own(export, region) => region.is_live().then_some(export),
            Self::SameHost(export, mark) => mark.is_live().then_some(export),
        }
    }
}

pub struct RemoteKey {
    pub(crate) region: u64,
    pub(crate) extent: Extent,
    pub(super) process: u32,
    /// Where the owner keeps the region's id for as long as the region lives.
    pub(crate) mark: u64,
    /// Where a peer claims the region, if it is in host memory, before it writes there itself.
    pub(crate) roster: Option<RosterName>,
    pub(crate) atomic_domain: u8,
    pub(crate) device_keys: DeviceKeys,
    window: Option<Window>,
    pub(crate) gpu: Option<Box<GpuKey>>,
}

impl Region {
    /// The bytes that a peer turns into a [`RemoteKey`].
    pub fn pack_key(&self) -> Vec<u8> {
        let (Extent { address, length, access }, whereabouts) = (self.extent, self.whereabouts());
        let (holdings, mark) = (self.holdings.read(), self.mark.as_ptr().expose_provenance() as u64);
        let roster = holdings.as_ref().and_then(|held| held.entry.as_ref()).map(Entry::roster);
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let packed = Packed {
            region: self.id(),
            extent: [address, length].map(Varint),
            owner: [std::process::id().into(), mark].map(Varint),
            roster: roster.map_or([0; 2], |it| [it.serial, it.descriptor as u64]).map(Varint),
            whereabouts,
            atomic_domain: self.atomic_domain,
            flags: flag(access.remote_read, READABLE)
                | flag(access.remote_write, WRITABLE)
                | flag(self.on_gpu.is_some(), ON_GPU),
        };
        let (mut bytes, mut keys) = (borsh::to_vec(&packed).unwrap_or_default(), Vec::new());
        if let Some(held) = &*holdings {
            DeviceKeys::pack_export(held.gpu.as_ref().and_then(|gpu| gpu.export.as_ref()), &mut keys);
            let nearest = held.gpu.as_ref().filter(|_| !held.handles.is_empty()).map(|gpu| gpu.nearest);
            DeviceKeys::pack_nearest(nearest.unwrap_or_default(), &mut keys);
            DeviceKeys::pack(&held.handles, &mut keys);
        }
        let keys = DeviceKeys::unpack(&keys).0;
        _ = Varint(keys.len() as u64).serialize(&mut bytes);
        for (domain, key) in keys {
            _ = (domain, Varint(key)).serialize(&mut bytes);
        }
        bytes
            .resize((bytes.len() + envelope::OVERHEAD).next_multiple_of(LENGTH_STEP) - envelope::OVERHEAD, 0);

        ENVELOPE.seal(&bytes)
    }
}

impl RemoteKey {
    /// The length of the packed key that starts with these bytes.
    pub fn packed_length(prefix: &[u8; envelope::PREFIX]) -> Result<usize> {
        ENVELOPE.length(prefix)
    }

    /// `scope` is that of the way to the owner. `copier` may load a plugin, so it is called only at need.
    pub(crate) fn unpack<'a>(
        packed: &[u8],
        scope: Scope,
        regions: &Regions,
        copier: impl FnOnce() -> Option<&'a dyn SingleCopy>,
    ) -> Result<Self> {
        ENVELOPE.open(packed, |mut bytes| {
            let Packed { region, extent, owner, roster, whereabouts, atomic_domain, flags } =
                Packed::deserialize(&mut bytes).ok()?;
            let [[address, length], [pid, mark], [serial, descriptor]] =
                [extent, owner, roster].map(|pair| pair.map(|it| it.0));
            let (pid, roster) = (
                pid as u32,
                (descriptor != 0).then_some(RosterName { serial, descriptor: descriptor as i32 }),
            );
            let [remote_read, remote_write, is_on_gpu] =
                [READABLE, WRITABLE, ON_GPU].map(|flag| flags & flag != 0);
            let find_mark = || regions.rosters.mark(pid, roster?, region);
            let map = || {
                let mark = (whereabouts != Whereabouts::Private).then(find_mark)??;
                let memory = whereabouts.map(pid, length as usize)?;
                mark.is_live().then_some(Window::Mapped(memory, mark))
            };
            let extent =
                Extent { address, length, access: Access { local_write: false, remote_read, remote_write } };
            let Varint(count) = Varint::deserialize(&mut bytes).ok()?;
            let next_key =
                |_| <(u8, Varint)>::deserialize(&mut bytes).ok().map(|(domain, key)| (domain, key.0));
            let mut device_keys = DeviceKeys((0..count).map(next_key).collect::<Option<_>>()?);
            let grant = device_keys.take_grant();
            let gpu = match device_keys.take_export() {
                _ if !is_on_gpu => None,
                Some(export) if let Some(own) = regions.find_own(region) => Some(GpuKey::Own(export, own)),
                Some(export) if let Some(mark) = find_mark() => Some(GpuKey::SameHost(export, mark)),
                _ => Some(GpuKey::Far),
            };
            let window = match scope {
                _ if gpu.is_some() => None,
                Scope::Network => None,
                _ => (regions.find_own(region).filter(|own| own.guard.is_none()).map(Window::Own))
                    .or_else(map)
                    .or_else(|| attach(grant?, copier()?, region, extent, mark)),
            };
            let (roster, gpu) = (roster.filter(|_| gpu.is_none()), gpu.map(Box::new));
            Some(Self { region, extent, process: pid, mark, roster, atomic_domain, device_keys, window, gpu })
        })
    }

    /// Whether it is host memory that this process has not mapped.
    #[inline]
    pub(crate) fn is_out_of_reach(&self) -> bool {
        self.window.is_none() && self.gpu.is_none()
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.extent.access.remote_read
    }

    /// Whether it is attached, but only the kernel may touch it.
    #[cold]
    pub(crate) fn is_unguarded(&self) -> bool {
        matches!(&self.window, Some(Window::Attached(view)) if !view.is_guarded)
    }

    /// Equal for keys to the same region, and otherwise in no particular order.
    pub fn identity(&self) -> u64 {
        self.region
    }

    /// Where this process can load and store the byte at `address`. Nothing checks such accesses.
    pub fn pointer(&self, address: u64) -> Result<*mut u8, Status> {
        let found = match &self.window {
            Some(Window::Attached(view)) => {
                self.extent.locate(Right::Read.on(address, 1)).and_then(|_| view.pointer(address))
            }
            _ => self.with(Right::Read.on(address, 1), Span::start).ok_or(Status::UNREACHABLE)?,
        };
        found.map_err(|_| Status::INVALID_ADDR)
    }

    /// Copies to or from a checked range, if the region is attached. After a fault the owner is asked, who
    /// knows whether it has unmapped the region.
    pub(crate) fn copy_attached(&self, direction: Direction, local: Span, address: u64) -> Option<Status> {
        let Some(Window::Attached(view)) = &self.window else { return None };
        view.copy(direction, local, address).is_ok().then_some(Status::OK)
    }

    /// Whether `with` never abandons its `access`, which may then take locks.
    pub(crate) fn is_safe_to_lend(&self) -> bool {
        !matches!(self.window, Some(Window::Attached(_)))
    }

    /// Runs `access` on a range of the region, if this process can load and store there.
    #[inline(always)]
    pub(crate) fn with<T>(&self, touch: Touch, access: impl FnOnce(Span) -> T) -> Option<Result<T, Status>> {
        match self.mapped(touch) {
            Some(span) => Some(span.map(access)),
            None => self.guarded(touch, access),
        }
    }

    /// A range of the region, if that is mapped here for as long as the key lives.
    #[inline(always)]
    pub(crate) fn mapped(&self, touch: Touch) -> Option<Result<Span, Status>> {
        let Some(Window::Mapped(memory, mark)) = &self.window else { return None };
        if !mark.is_live() {
            return Some(Err(Status::INVALID_ADDR));
        }
        let offset = self.extent.locate(touch);
        // SAFETY: the mapping has the extent's length, and the caller is done with the span before the key is gone.
        // Should the owner unmap the region meanwhile, the mapping stays valid.
        Some(offset.map(|offset| unsafe { Span::new(memory.start().add(offset), touch.length) }))
    }

    /// `with`, for a range that is not `mapped`.
    #[inline(never)]
    pub(super) fn guarded<T>(&self, touch: Touch, work: impl FnOnce(Span) -> T) -> Option<Result<T, Status>> {
        let view = match self.window.as_ref()? {
            Window::Own(region) => return Some(region.with(touch, work)),
            Window::Attached(view) if view.is_guarded => view,
            _ => return None,
        };
        match self.extent.locate(touch) {
            Ok(_) => view.touch(touch, work).ok().map(Ok),
            Err(status) => Some(Err(status)),
        }
    }
}

/// The cookie may by now name another process, so the region is known by its mark.
fn attach(cookie: u64, copier: &dyn SingleCopy, region: u64, extent: Extent, mark: u64) -> Option<Window> {
    let mut found = !region;
    // SAFETY: the word outlives the copy.
    let into = unsafe { Span::new((&raw mut found).cast(), size_of_val(&found)) };
    let view = View::new(copier, cookie, extent.address, extent.length as usize).ok()?;
    View::new(copier, cookie, mark, into.len()).ok()?.copy(Direction::FromPeer, into, mark).ok()?;
    (found == region).then_some(Window::Attached(view))
}
