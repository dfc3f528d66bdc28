//! Fences and flushes. A flush ends when all that was issued before it has left, and every put and atomic has taken
//! effect. It holds up nothing that is issued later, which may be what its receiver is waiting for.

use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::atomic::fence;

use ucx_plugin_api::Status;

use super::endpoint::{Endpoint, Health};
use super::outbound::Operation;
use super::{EndpointId, FlushId, LinkId, Protocols};
use crate::iface::Ifaces;
use crate::memory::buffer::Span;
use crate::request::Completion;
use crate::wire::header::{Header, status_word};

/// Bits of [`Endpoint::listed`].
const UNFLUSHED: u8 = 1;
const UNFENCED: u8 = 2;
pub const OVERDUE: u8 = 4;

pub struct Flush {
    /// The endpoints that have yet to report, and one more while they are being asked.
    waiting: usize,
    status: Status,
    completion: Completion,
}

impl Protocols {
    /// Has the worker's next flush and its next fence look at the endpoint.
    #[inline(always)]
    pub(super) fn note_outstanding(&mut self, id: EndpointId) {
        if self.endpoints[id].listed & (UNFLUSHED | UNFENCED) != UNFLUSHED | UNFENCED {
            self.list(id);
        }
    }

    #[inline(never)]
    fn list(&mut self, id: EndpointId) {
        let listed = self.endpoints[id].listed;
        self.endpoints[id].listed |= UNFLUSHED | UNFENCED;
        for (bit, list) in [(UNFLUSHED, &mut self.unflushed), (UNFENCED, &mut self.unfenced)] {
            if listed & bit == 0 {
                // A program that never calls for the list would otherwise collect closed endpoints there.
                if list.len() > 2 * self.endpoints.len() {
                    list.retain(|&id| self.endpoints.contains_key(id));
                }
                list.push(id);
            }
        }
    }

    pub fn fence(&mut self) {
        fence(AcqRel);
        while let Some(id) = self.unfenced.pop() {
            let Some(endpoint) = self.endpoints.get_mut(id) else { continue };
            endpoint.listed &= !UNFENCED;
            endpoint.order.queue_fence();
            let endpoint = &self.endpoints[id];
            let has_all_gone = endpoint.outbox.is_empty()
                && endpoint.put.is_none()
                && endpoint.main.is_none_or(|main| self.links[main].is_free() && self.may_pass_fence(main));
            let endpoint = &mut self.endpoints[id];
            if has_all_gone || matches!(endpoint.health, Health::Failed(_)) {
                endpoint.order.pass_fence();
            } else {
                endpoint.outbox.push_back(Operation::Fence);
                self.wake(id).express = None;
            }
        }
    }

    /// Whether all that has started has finished or left. What a transport has gathered stays ahead of its later
    /// frames, but not of its device's transfers.
    pub(super) fn may_pass_fence(&self, main: LinkId) -> bool {
        let (link, endpoint) = (&self.links[main], &self.endpoints[self.links[main].endpoint]);
        endpoint.order.is_idle()
            && (endpoint.settling.is_empty() || self.resources[link.wire.iface].domain == 0)
    }

    pub fn flush_worker(&mut self, ifaces: &mut Ifaces, completion: Completion) {
        let mut ids = std::mem::take(&mut self.unflushed);
        ids.retain(|&id| self.endpoints.get_mut(id).map(|endpoint| endpoint.listed &= !UNFLUSHED).is_some());
        self.flush(ifaces, &ids, completion);
        ids.clear();
        ids.append(&mut self.unflushed);
        self.unflushed = ids;
    }

    pub fn flush(&mut self, ifaces: &mut Ifaces, ids: &[EndpointId], completion: Completion) {
        if let &[id] = ids
            && self.only_needs_confirming(id)
        {
            let flush = self.flushes.insert(Flush { waiting: 1, status: Status::OK, completion });
            let count = self.endpoints[id].order.written();
            self.await_confirmation(id, count, flush);
            self.watch_reader(id);
            return self.send_next(ifaces, id, Header::Flush { count }, Span::EMPTY);
        }
        // Stores to a mapped region are complete when they are visible.
        fence(SeqCst);
        ifaces.push();
        let flush = self.flushes.insert(Flush { waiting: ids.len() + 1, status: Status::OK, completion });
        for &id in ids {
            let Some(endpoint) = self.endpoints.get_mut(id) else {
                self.report(flush, Status::OK);
                continue;
            };
            // Flushing is how a client waits for its connection.
            let is_unused = endpoint.main.is_none() && !endpoint.has_output() && !endpoint.is_introduced;
            match endpoint.health {
                Health::Failed(status) => {
                    let has_lost_work = std::mem::take(&mut endpoint.has_lost_work);
                    self.report(flush, if has_lost_work { status } else { Status::OK });
                }
                Health::Good if is_unused => self.report(flush, Status::OK),
                _ => self.submit(ifaces, id, 0, Operation::Flush(flush)),
            }
        }
        self.report(flush, Status::OK);
        ifaces.push();
    }

    /// Whether writes have gone by a ring, and nothing else is outstanding. The answer also shows that earlier stores
    /// are visible.
    #[inline(always)]
    fn only_needs_confirming(&self, id: EndpointId) -> bool {
        self.endpoints.get(id).is_some_and(|endpoint| {
            endpoint.health == Health::Good
                && self.is_quick(id, Span::EMPTY)
                && endpoint.order.has_writes_out()
                && endpoint.order.is_idle()
                && !endpoint.has_output()
        })
    }

    #[inline(always)]
    fn await_confirmation(&mut self, id: EndpointId, count: u64, flush: FlushId) {
        self.endpoints[id].order.confirming.push_back((count, flush));
        self.note_outstanding(id);
    }

    /// Takes on the flushes whose operations have finished, once the transports have let go of them. Returns whether
    /// there were any.
    pub(super) fn advance_flushes(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let (id, mut has_moved) = (self.links[main].endpoint, false);
        while self.endpoints[id].order.has_ready_waiter()
            && self.has_all_left(ifaces, id)
            && let Some(waiter) = self.endpoints[id].order.take_waiter()
        {
            has_moved = true;
            self.await_confirmation(id, waiter.written, waiter.flush);
            self.ask_for_receipt(ifaces, main, waiter.written);
            self.confirm(id, 0, Status::OK);
        }
        has_moved
    }

    /// Sees to it that this side hears when so many writes have been carried out.
    pub(super) fn ask_for_receipt(&mut self, ifaces: &mut Ifaces, main: LinkId, count: u64) {
        let id = self.links[main].endpoint;
        if !self.endpoints[id].order.is_applied(count) && !self.has_receipts(main) {
            self.watch_reader(id);
            if self.endpoints[id].order.note_asked(count) {
                self.emit(ifaces, main, Header::Flush { count }.into());
            }
        }
    }

    /// On RDMA, where a flush needs no call by the peer, that reports the writes that it has carried out unasked.
    #[inline(always)]
    fn has_receipts(&self, link: LinkId) -> bool {
        self.resources[self.links[link].wire.iface].domain != 0
    }

    fn has_all_left(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> bool {
        let Endpoint { links, .. } = &self.endpoints[id];
        if !links.iter().all(|&link| self.links[link].is_free()) {
            return false;
        }
        // A transport that retransmits holds on to more than it has gathered.
        for &link in links {
            self.links[link].has_gathered = !self.links[link].is_rail || self.links[link].is_established;
        }
        self.settle(ifaces, id)
    }

    /// Counts a write of the peer's that has been carried out or refused.
    #[inline(always)]
    pub(super) fn note_served(&mut self, link: LinkId) {
        if self.has_receipts(link) {
            let endpoint = self.wake(self.links[link].endpoint);
            (endpoint.served, endpoint.owes_receipt) = (endpoint.served + 1, true);
        }
    }

    pub(super) fn refuse_write(&mut self, id: EndpointId, status: Status) {
        self.endpoints[id].write_error.get_or_insert(status);
        self.has_just_refused = true;
    }

    pub(super) fn receipt(&mut self, id: EndpointId, count: u64) -> Header {
        let status = self.endpoints[id].write_error.take().unwrap_or(Status::OK);
        Header::Applied { count, status: status_word(status) }
    }

    /// So many writes have been carried out. An error waits for the next flush.
    pub(super) fn confirm(&mut self, id: EndpointId, count: u64, status: Status) {
        let Endpoint { order, writer, .. } = &mut self.endpoints[id];
        order.note_applied(count);
        order.error = order.error.or(status.check().err());
        order.error = order.error.or_else(|| writer.as_ref()?.as_ref()?.take_error());
        while let order = &mut self.endpoints[id].order
            && let Some(&(count, flush)) = order.confirming.front()
            && order.is_applied(count)
        {
            order.confirming.pop_front();
            let status = order.error.take().unwrap_or(Status::OK);
            self.report(flush, status);
            self.reconsider(id);
        }
    }

    pub(super) fn report(&mut self, id: FlushId, status: Status) {
        let Some(flush) = self.flushes.get_mut(id) else { return };
        flush.waiting -= 1;
        if flush.status == Status::OK {
            flush.status = status;
        }
        if flush.waiting == 0
            && let Some(Flush { status, completion, .. }) = self.flushes.remove(id)
        {
            self.requests.complete(completion, status);
        }
    }
}
