//! A buffer with parts on a GPU. Writes are left to the device to finish, and reads are fetched ahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use ucx_plugin_api::{Access, Allocation, Block, Copies, Direction, Export, Location, Relay, Staged, Status};

use super::{Gpu, Permit};
use crate::memory::{Domain, Memh, Span};

/// How far reading runs ahead: enough for the device to copy while the transport sends.
const AHEAD_BYTES: usize = 1 << 20;
const AHEAD_PIECES: usize = 64;
/// Up to this length the processor reads mapped device memory faster than the device would copy it.
const CPU_READ: usize = 1 << 10;

#[derive(Clone, Copy)]
struct Part {
    at: Location,
    /// Its offsets in the buffer.
    start: usize,
    end: usize,
}

/// How a peer's memory may be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    /// Only through a mapping, so that the copy ends whatever the peer does.
    Mapped,
    Any,
}

/// A copy between a range of a buffer and a peer's exported memory, where that range starts at the address given.
pub(crate) struct PeerRange<'a> {
    pub direction: Direction,
    pub peer: (&'a Export, u64),
    pub range: Range<usize>,
    pub way: Way,
}

/// Dropping it waits for its copies, so no copy outlasts an operation.
pub(crate) struct GpuBuffer {
    pub gpu: Arc<Gpu>,
    parts: Vec<Part>,
    copies: Copies,
    relays: Vec<Relay>,
    export: Option<Box<Export>>,
    /// Pinned copies of consecutive ranges, each with its offset.
    ahead: VecDeque<(usize, Staged)>,
}

pub struct Receipt {
    gpu: Arc<Gpu>,
    copies: Copies,
}

impl Receipt {
    pub fn is_copying(&self) -> bool {
        self.gpu.outcome(self.copies).is_none()
    }
}

impl GpuBuffer {
    /// # Safety
    /// As for [`Span::new`], for each of the ranges.
    pub unsafe fn new(gpu: Arc<Gpu>, ranges: impl IntoIterator<Item = (Location, usize)>) -> Self {
        let mut end = 0usize;
        let part = |(at, length)| {
            let start = end;
            end = end.saturating_add(length);
            Part { at, start, end }
        };
        let parts = ranges.into_iter().filter(|&(_, length)| length > 0).map(part).collect();
        let (copies, relays, export, ahead) = Default::default();
        Self { gpu, parts, copies, relays, export, ahead }
    }

    pub fn len(&self) -> usize {
        self.parts.last().map_or(0, |part| part.end)
    }

    pub(super) fn whole(&self) -> Option<&Location> {
        if let [part] = &self.parts[..] { Some(&part.at) } else { None }
    }

    /// That of a buffer in one part.
    pub fn allocation(&self) -> Option<Allocation> {
        self.whole().map(|at| at.allocation)
    }

    /// The addresses of a buffer in one part. They are for devices: the processor must not touch them.
    pub fn addresses(&self) -> Option<Span> {
        // SAFETY: the contract of `new`.
        self.whole().map(|at| unsafe { Span::new(at.pointer(), self.len()) })
    }

    pub fn is_shareable(&self) -> bool {
        self.gpu.permit == Permit::Sharing && self.whole().is_some_and(|at| !at.is_host())
    }

    /// Lets peers on the host reach the buffer for as long as it lives.
    pub fn export(&mut self) -> Option<Export> {
        if self.export.is_none() && self.is_shareable() {
            // SAFETY: `drop` withdraws it.
            self.export = unsafe { self.gpu.accelerator.export(self.whole()?, self.len()) }.map(Box::new);
        }
        self.export.as_deref().copied()
    }

    /// Registers the first `length` bytes with an RDMA device.
    pub fn register(&self, domain: &Domain, length: usize, access: Access) -> Option<Memh> {
        self.gpu.registrations.cached(domain, self.whole()?, length, access)
    }

    /// The runs of memory in a range: where each is, its offset in the range, and its length.
    fn runs(parts: &[Part], offset: usize, length: usize) -> impl Iterator<Item = (Location, usize, usize)> {
        let end = offset.saturating_add(length);
        let parts = parts[parts.partition_point(|part| part.end <= offset)..].iter();
        parts.take_while(move |part| part.start < end && length > 0).map(move |part| {
            let start = part.start.max(offset);
            (part.at.plus(start - part.start), start - offset, part.end.min(end) - start)
        })
    }

    /// Whether copies were under way at the last poll.
    pub fn is_copying(&self) -> bool {
        self.gpu.outcome(self.copies).is_none()
            || self.relays.iter().rev().any(|&relay| self.gpu.accelerator.is_relaying(relay))
    }

    /// Whether its copies may have to wait for a peer.
    pub fn is_relayed(&self) -> bool {
        !self.relays.is_empty()
    }

    /// Tells when the copies so far have ended, wherever the buffer has gone by then.
    pub fn receipt(&self) -> Receipt {
        Receipt { gpu: self.gpu.clone(), copies: self.copies }
    }

    /// Waits for the copies so far, but cancels those that wait for a peer.
    pub fn settle(&mut self) -> Result<(), Status> {
        let copied = self.gpu.wait(std::mem::take(&mut self.copies));
        let relayed = self.relays.drain(..).map(|relay| self.gpu.accelerator.end_relay(relay).check());
        relayed.fold(copied, Result::and)
    }

    /// Starts to store what fits.
    pub fn write(&mut self, offset: usize, bytes: &[u8], must_settle: bool) -> Result<(), Status> {
        let started = Self::runs(&self.parts, offset, bytes.len()).try_for_each(|(to, done, length)| {
            // SAFETY: the run is within both sides, and `self` waits for the copy.
            unsafe { self.gpu.copy(&to, &Location::host(bytes[done..].as_ptr()), length) }
                .map(|ticket| self.copies.add(ticket))
        });
        if must_settle { self.settle().and(started) } else { started }
    }

    /// Fills `into`, or as much of it as the buffer can, with nothing read before or beyond.
    pub fn read_now(&mut self, offset: usize, into: &mut [u8]) -> Result<(), Status> {
        let start = Location::host(into.as_mut_ptr());
        let started = Self::runs(&self.parts, offset, into.len()).try_for_each(|(from, done, length)| {
            // SAFETY: the run is within both sides, and this call waits for the copy.
            unsafe { self.gpu.copy(&start.plus(done), &from, length) }.map(|ticket| self.copies.add(ticket))
        });
        self.settle().and(started)
    }

    /// Starts to fetch what `read` will be asked for.
    pub fn read_ahead(&mut self, offset: usize) {
        if self.len() <= CPU_READ && !self.gpu.cpu_copies.is_empty() {
            return;
        }
        let mut next = self.ahead.back().map_or(offset, |(start, staged)| start + staged.length);
        while next - offset < AHEAD_BYTES
            && self.ahead.len() < AHEAD_PIECES
            && let Some((from, _, length)) = Self::runs(&self.parts, next, usize::MAX).next()
            && !from.is_host()
            // SAFETY: the run is within the buffer, and `self` waits for the copy.
            && let Ok(staged) = unsafe { self.gpu.accelerator.read_ahead(&from, length) }
        {
            self.copies.add(staged.ticket);
            self.ahead.push_back((next, staged));
            next += staged.length;
        }
    }

    /// Appends up to `limit` bytes from `offset` on.
    pub fn read(&mut self, mut offset: usize, limit: usize, into: &mut Vec<u8>) -> Result<(), Status> {
        let end = self.len().min(offset.saturating_add(limit));
        let misses = |&(start, staged): &(usize, Staged)| !(start..start + staged.length).contains(&offset);
        if self.ahead.front().is_some_and(misses) {
            self.forget_ahead();
        }
        while offset < end {
            let fetched = self.ahead.len();
            self.read_ahead(offset);
            if self.ahead.len() > fetched {
                self.gpu.poll();
            }
            let Some(&(start, staged)) = self.ahead.front() else {
                let filled = into.len();
                into.resize(filled + end - offset, 0);
                return self.read_now(offset, &mut into[filled..]);
            };
            self.gpu.wait(staged.ticket.into())?;
            // SAFETY: the pinned memory is lent to us, and its copy has ended.
            let bytes = unsafe { slice::from_raw_parts(staged.address as *const u8, staged.length) };
            into.extend_from_slice(&bytes[offset - start..bytes.len().min(end - start)]);
            offset = end.min(start + bytes.len());
            if offset == start + bytes.len() {
                self.gpu.accelerator.recycle(&staged);
                self.ahead.pop_front();
            }
        }
        Ok(())
    }

    /// Starts the copy. If it cannot, no copy is under way.
    pub fn copy_with_peer(&mut self, with: &PeerRange<'_>) -> bool {
        let &PeerRange { direction, peer: (export, remote), ref range, way } = with;
        let (parts, copies, relays) = (&self.parts, &mut self.copies, &mut self.relays);
        let started = Self::runs(parts, range.start, range.len()).try_for_each(|(at, done, length)| {
            let block = Block { local: at.address, remote: remote.wrapping_add(done as u64), length };
            // SAFETY: the run is within the buffer, `self` waits for the copy, and the export came from the peer.
            unsafe {
                start(&self.gpu, (direction, export, way), (&at.allocation, &[block]), (copies, relays))
            }
        });
        started.inspect_err(|_| _ = self.settle()).is_ok()
    }

    /// Starts the copies of all the blocks, or of none. The buffer that it returns has no bytes, and waits for them.
    ///
    /// # Safety
    /// The blocks stay valid for as long as that buffer.
    pub(super) unsafe fn copying(
        gpu: &Arc<Gpu>,
        (allocation, blocks): (&Allocation, &[Block]),
        direction: Direction,
        export: &Export,
    ) -> Option<Self> {
        // SAFETY: the caller's contract; the buffer waits for the copies, and the export came from the peer.
        unsafe {
            let mut made = Self::new(gpu.clone(), []);
            let waits = (&mut made.copies, &mut made.relays);
            start(gpu, (direction, export, Way::Any), (allocation, blocks), waits).ok().map(|()| made)
        }
    }

    fn forget_ahead(&mut self) {
        self.ahead.drain(..).for_each(|(_, staged)| self.gpu.accelerator.recycle(&staged));
    }
}

/// # Safety
/// As for [`Accelerator::relay`](ucx_plugin_api::Accelerator::relay).
unsafe fn start(
    gpu: &Gpu,
    (direction, export, way): (Direction, &Export, Way),
    (local, blocks): (&Allocation, &[Block]),
    (copies, relays): (&mut Copies, &mut Vec<Relay>),
) -> Result<(), Status> {
    let gpu = (gpu.permit == Permit::Sharing).then_some(&gpu.accelerator).ok_or(Status::UNSUPPORTED)?;
    // SAFETY: the caller's contract.
    unsafe {
        match gpu.copy_with_peer(direction, local, export, blocks) {
            Err(_) if way == Way::Any => {
                gpu.relay(direction, local, export, blocks).map(|it| relays.push(it))
            }
            started => started.map(|ticket| copies.add(ticket)),
        }
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        let _ = self.settle();
        self.forget_ahead();
        self.export.iter().for_each(|export| self.gpu.accelerator.withdraw(export));
    }
}
