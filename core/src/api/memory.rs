//! Memory that peers read and write with no call by its owner.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ucx_plugin_api::fail;

use super::handle::Handle;
use super::{Local, Operation, Sharing, Source};
use crate::memory::Words;
use crate::raw::{self, Access, AtomicOp, Backing, EndpointId, RemoteAccess, RemoteKey, Span};
use crate::{Result, Status};

/// Memory that is open to peers until it is dropped. They may change it at any time, so it is lent only as
/// atomic words.
///
/// ```
/// # use ucx_core::{Atomic, Context, block_on, config::Config};
/// # use std::sync::atomic::Ordering;
/// # let context = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?;
/// # let worker = context.worker()?;
/// # let endpoint = worker.connect(&worker.address())?;
/// let region = context.allocate(4096)?;
/// let remote = endpoint.open(&region.key())?;
///
/// remote.put(100, "hello").wait()?;
/// endpoint.flush().wait()?;
/// assert_eq!(remote.get(101, vec![0; 3]).wait()?, b"ell");
/// assert_eq!(block_on(remote.atomic(8, Atomic::Add(5)))?, 0);
/// assert_eq!(region.words()[1].load(Ordering::Acquire), 5);
/// # Ok::<(), ucx_core::Error>(())
/// ```
pub struct Region {
    mapped: Mapped,
    length: usize,
}

impl Region {
    pub(super) fn new(context: &Arc<raw::Context>, length: usize) -> Result<Self> {
        // SAFETY: the library allocates the memory, at an address of its own choice.
        let mapped = unsafe { Mapped::new(context, Backing::Words { length: length.max(1) }) }?;
        Ok(Self { mapped, length })
    }

    /// What a peer passes to [`Endpoint::open`](super::Endpoint::open).
    pub fn key(&self) -> Vec<u8> {
        self.mapped.key()
    }

    /// The memory, as the words that [`RemoteRegion::atomic`] works on.
    pub fn words(&self) -> &[AtomicU64] {
        &self.all_words().0[..self.length / 8]
    }

    fn all_words(&self) -> Words<'_> {
        // SAFETY: the library has allocated whole pages, which stay until `self` is dropped.
        unsafe { Words::of(self.mapped.raw.span()) }
    }

    fn holding(&self, offset: usize, length: usize) -> Result<Words<'_>, Status> {
        let is_inside = offset.checked_add(length).is_some_and(|end| end <= self.length);
        is_inside.then(|| self.all_words()).ok_or(Status::OUT_OF_RANGE)
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Status> {
        self.holding(offset, into.len()).map(|words| words.read(offset, into))
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Status> {
        self.holding(offset, bytes.len()).map(|words| words.write(offset, bytes))
    }
}

/// A region with every right, which is unmapped when this is dropped.
pub(super) struct Mapped {
    context: Arc<raw::Context>,
    pub raw: Arc<raw::Region>,
}

impl Mapped {
    /// # Safety
    /// As for [`raw::Context::map`], until this is dropped.
    pub unsafe fn new(context: &Arc<raw::Context>, backing: Backing) -> Result<Self> {
        let access = Access { local_write: true, remote_read: true, remote_write: true };
        // SAFETY: the caller's contract.
        Ok(Self { raw: unsafe { context.map(backing, access) }?, context: context.clone() })
    }

    pub fn key(&self) -> Vec<u8> {
        [&self.raw.span().address().to_le_bytes()[..], &self.raw.pack_key()].concat()
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.context.unmap(&self.raw);
    }
}

/// An operation on a word of 64 or 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic<W = u64> {
    Add(W),
    And(W),
    Or(W),
    Xor(W),
    Swap(W),
    CompareSwap { expected: W, new: W },
}

/// A peer's [`Region`] or [`Registration`](super::Registration). An access outside it, or after its endpoint is closed, is an error.
pub struct RemoteRegion<S: Sharing = Local> {
    key: Arc<RemoteKey>,
    start: u64,
    endpoint: EndpointId,
    worker: Handle<S>,
}

impl<S: Sharing> RemoteRegion<S> {
    pub(super) fn new(worker: &Handle<S>, endpoint: EndpointId, key: &[u8]) -> Result<Self> {
        let Some((&start, key)) = key.split_first_chunk() else {
            fail!(INVALID_PARAM, "the region's key is cut short")
        };
        let key = worker.act(|state| state.raw.unpack_key(endpoint, key))?;
        Ok(Self { key, start: u64::from_le_bytes(start), endpoint, worker: worker.clone() })
    }

    #[inline]
    fn address(&self, offset: usize) -> u64 {
        self.start.saturating_add(offset as u64)
    }

    /// Whether the fast path has done it. It leaves errors for the general path to find again.
    #[inline(always)]
    fn at_once(&self, raw: &mut raw::Worker, access: RemoteAccess, at: usize, local: *const [u8]) -> bool {
        // SAFETY: each caller has borrowed the bytes for this call, mutably unless it puts.
        let local = unsafe { Span::new(local.cast(), local.len()) };
        raw.try_access(self.endpoint, access, &self.key, self.address(at), local) == Some(Status::OK)
    }

    fn fetch(&self, access: RemoteAccess, offset: usize, buffer: Vec<u8>) -> Operation<Vec<u8>, S> {
        Operation::fill(&self.worker, buffer, |raw, buffer, done| {
            raw.access(self.endpoint, access, &self.key, self.address(offset), buffer, done);
        })
    }

    /// It ends when the buffer is free again; [`Endpoint::flush`](super::Endpoint::flush) says that the bytes have
    /// arrived.
    #[inline]
    pub fn put<B: Source>(&self, offset: usize, data: B) -> Operation<B, S> {
        let (access, address) = (RemoteAccess::Put, self.address(offset));
        Operation::send(
            &self.worker,
            data,
            |raw, bytes| self.at_once(raw, access, offset, bytes),
            |raw, buffer, done| raw.access(self.endpoint, access, &self.key, address, buffer, done),
        )
    }

    /// Fills the whole buffer.
    #[inline]
    pub fn get(&self, offset: usize, mut buffer: Vec<u8>) -> Operation<Vec<u8>, S> {
        let room = &raw mut buffer[..];
        if self.worker.act(|state| self.at_once(&mut state.raw, RemoteAccess::Get, offset, room)) {
            return Operation::finished(Ok(buffer));
        }
        self.fetch(RemoteAccess::Get, offset, buffer)
    }

    /// Gives the word's old value. `offset` is a multiple of 8.
    #[inline]
    pub fn atomic(
        &self,
        offset: usize,
        atomic: Atomic,
    ) -> impl Future<Output = Result<u64, Status>> + use<S> {
        self.update(offset, atomic, u64::from_ne_bytes)
    }

    /// The same on a 32-bit word, at a multiple of 4.
    #[inline]
    pub fn atomic32(
        &self,
        offset: usize,
        atomic: Atomic<u32>,
    ) -> impl Future<Output = Result<u32, Status>> + use<S> {
        self.update(offset, atomic, u32::from_ne_bytes)
    }

    #[inline(always)]
    fn update<W: Into<u64>, const WIDTH: usize>(
        &self,
        offset: usize,
        atomic: Atomic<W>,
        decode: fn([u8; WIDTH]) -> W,
    ) -> impl Future<Output = Result<W, Status>> + use<S, W, WIDTH> {
        let (op, operand, compare) = match atomic {
            Atomic::Add(operand) => (AtomicOp::Add, operand, 0),
            Atomic::And(operand) => (AtomicOp::And, operand, 0),
            Atomic::Or(operand) => (AtomicOp::Or, operand, 0),
            Atomic::Xor(operand) => (AtomicOp::Xor, operand, 0),
            Atomic::Swap(operand) => (AtomicOp::Swap, operand, 0),
            Atomic::CompareSwap { expected, new } => (AtomicOp::CompareSwap, new, expected.into()),
        };
        let atomic = raw::Atomic { op, width: WIDTH as _, operand: operand.into(), compare };
        let (access, mut old) = (RemoteAccess::Atomic(atomic), [0; WIDTH]);
        let is_done = self.worker.act(|state| self.at_once(&mut state.raw, access, offset, &raw mut old[..]));
        let fetch = (!is_done).then(|| self.fetch(access, offset, old.to_vec()));
        async move {
            if let Some(fetch) = fetch {
                old.copy_from_slice(&fetch.await?);
            }
            Ok(decode(old))
        }
    }
}
