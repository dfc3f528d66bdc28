//! What an endpoint has outstanding, which decides when fences and flushes pass. docs/ordering.md has the promises.
//!
//! Messages take effect in the order in which they are sent. An access that goes around them, by a load or a store, a
//! single copy or a device, first asks here whether it has to follow one.

use std::collections::VecDeque;
use std::ops::Range;

use ucx_plugin_api::Status;

use super::id::FlushId;

/// The operations between two flushes.
#[derive(Clone, Copy, Default)]
pub struct Generation(u32);

/// A flush that has closed its generation.
struct Waiter {
    left: usize,
    /// How many writes had gone as messages.
    written: u64,
    flush: FlushId,
}

#[derive(Default)]
pub struct Order {
    /// Puts, gets and atomics that have not started.
    queued: usize,
    /// Those that have, and that end here, with an answer or a device's completion.
    in_flight: usize,
    /// Covers the addresses of the gets among both.
    reading: Range<u64>,

    /// The accesses in flight, stream sends and held messages: all that the send queue has started and not finished.
    started: usize,
    /// How many of them flushes wait for.
    awaited: usize,
    waiters: VecDeque<Waiter>,
    /// The generation of the first waiter.
    oldest: u32,

    /// How many writes have gone as messages, and how many of them are known to have been carried out.
    written: u64,
    applied: u64,
    /// How many the peer has been asked about.
    asked: u64,
    /// Covers the addresses of the others.
    writing: Range<u64>,
    /// No access may go around the messages until this many are applied. It is out of reach while a fence is queued.
    barrier: u64,
    fences: usize,
    /// Flushes that wait only until so many writes are applied.
    confirming: VecDeque<(u64, FlushId)>,
    /// The first error of an operation that had no request left to report it.
    error: Option<Status>,
}

fn range(address: u64, length: usize) -> Range<u64> {
    address..address.saturating_add(length as u64)
}

#[inline(always)]
fn overlap(first: &Range<u64>, second: &Range<u64>) -> bool {
    first.start < second.end && second.start < first.end
}

#[inline(always)]
fn widen(hull: &mut Range<u64>, is_in_use: bool, more: Range<u64>) {
    *hull = if is_in_use { hull.start.min(more.start)..hull.end.max(more.end) } else { more };
}

impl Order {
    #[inline(always)]
    pub fn begin(&mut self) -> Generation {
        self.started += 1;
        Generation(self.oldest.wrapping_add(self.waiters.len() as u32))
    }

    #[inline(always)]
    pub fn end(&mut self, Generation(generation): Generation) {
        self.started -= 1;
        if let Some(waiter) = self.waiters.get_mut(generation.wrapping_sub(self.oldest) as usize) {
            (waiter.left, self.awaited) = (waiter.left - 1, self.awaited - 1);
        }
    }

    /// Counts an access from when it is issued until `dequeue_access`.
    pub fn queue_access(&mut self) {
        self.queued += 1;
    }

    pub fn dequeue_access(&mut self) {
        self.queued -= 1;
    }

    #[inline(always)]
    pub fn begin_access(&mut self) -> Generation {
        self.in_flight += 1;
        self.begin()
    }

    #[inline(always)]
    pub fn end_access(&mut self, generation: Generation) {
        self.in_flight -= 1;
        self.end(generation);
    }

    pub fn accesses_in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether all that has been started has finished.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.started == 0
    }

    /// Has a flush wait for what has been started, and for nothing that starts later.
    pub fn add_waiter(&mut self, flush: FlushId) {
        let left = self.started - std::mem::replace(&mut self.awaited, self.started);
        self.waiters.push_back(Waiter { left, written: self.written, flush });
    }

    pub fn waiter_count(&self) -> usize {
        self.waiters.len()
    }

    /// Whether the oldest flush waits for the transports only.
    pub fn has_ready_waiter(&self) -> bool {
        self.waiters.front().is_some_and(|waiter| waiter.left == 0)
    }

    /// Has the oldest flush wait for its writes only. Returns their number.
    pub fn release_waiter(&mut self) -> Option<u64> {
        let Waiter { written, flush, .. } = self.waiters.pop_front()?;
        self.oldest = self.oldest.wrapping_add(1);
        self.await_writes(written, flush);
        Some(written)
    }

    pub fn await_writes(&mut self, count: u64, flush: FlushId) {
        self.confirming.push_back((count, flush));
    }

    pub fn is_confirming(&self) -> bool {
        !self.confirming.is_empty()
    }

    /// A flush whose writes have been carried out, and how it ends.
    pub fn take_confirmed(&mut self) -> Option<(FlushId, Status)> {
        let &(_, flush) = self.confirming.front().filter(|&&(count, _)| self.is_applied(count))?;
        self.confirming.pop_front();
        Some((flush, self.error.take().unwrap_or(Status::OK)))
    }

    pub fn into_flushes(self) -> impl Iterator<Item = FlushId> {
        let confirming = self.confirming.into_iter().map(|(_, flush)| flush);
        confirming.chain(self.waiters.into_iter().map(|waiter| waiter.flush))
    }

    /// Keeps an error for the next flush.
    pub fn note_status(&mut self, status: Status) {
        self.error = self.error.or(status.check().err());
    }

    #[inline(always)]
    pub fn note_get(&mut self, address: u64, length: usize) {
        widen(&mut self.reading, self.queued | self.in_flight != 0, range(address, length));
    }

    /// Whether a write issued now could change what an earlier get has yet to read. The API leaves their
    /// order open, but Open MPI's `MPI_Get_accumulate` counts on it.
    #[inline(always)]
    pub fn would_overtake_get(&self, address: u64, length: usize) -> bool {
        self.queued | self.in_flight != 0 && overlap(&self.reading, &range(address, length))
    }

    /// Call it when all that follows waits for the gets so far.
    pub fn forget_gets(&mut self) {
        self.reading = 0..0;
    }

    /// Counts a write that goes as a message.
    #[inline(always)]
    pub fn note_write(&mut self, address: u64, length: usize) {
        widen(&mut self.writing, self.written != self.applied, range(address, length));
        // What has had to follow the messages must not be overtaken either.
        self.barrier = if self.is_barred() { self.barrier.max(self.written + 1) } else { self.barrier };
        self.written += 1;
    }

    #[inline(always)]
    pub fn written(&self) -> u64 {
        self.written
    }

    #[inline(always)]
    pub fn is_applied(&self, count: u64) -> bool {
        count.min(self.written) <= self.applied
    }

    #[inline(always)]
    pub fn has_writes_out(&self) -> bool {
        self.written != self.applied
    }

    /// Returns whether the question is a new one.
    pub fn note_asked(&mut self, count: u64) -> bool {
        std::mem::replace(&mut self.asked, count) != count
    }

    pub fn note_applied(&mut self, count: u64) {
        self.applied = self.applied.max(count.min(self.written));
    }

    /// Each lane that is dialled anew counts its writes from zero. Those on the old one have been carried out.
    pub fn restart_count(&mut self) {
        (self.written, self.applied, self.asked) = (0, 0, 0);
        self.barrier = if self.fences > 0 { u64::MAX } else { 0 };
    }

    pub fn queue_fence(&mut self) {
        (self.fences, self.barrier) = (self.fences + 1, u64::MAX);
    }

    /// Call it when all before the oldest queued fence has finished, or gone as a message.
    pub fn pass_fence(&mut self) {
        self.fences -= 1;
        self.barrier = if self.fences == 0 { self.written } else { u64::MAX };
    }

    /// Whether a fence stands between an access issued now and something that has yet to take effect.
    #[inline(always)]
    pub fn is_barred(&self) -> bool {
        self.barrier > self.applied
    }

    /// How many writes have to be applied before an access that starts now may go around the messages.
    #[inline(always)]
    pub fn writes_before(&self, address: u64, length: usize) -> u64 {
        if self.is_barred() || overlap(&self.writing, &range(address, length)) { self.written } else { 0 }
    }

    /// Whether nothing is lost if the endpoint ends now.
    pub fn is_quiet(&self) -> bool {
        self.queued | self.started == 0 && !self.has_writes_out()
    }
}
