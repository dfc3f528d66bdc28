//! Moves an endpoint's queued work to its transports.

use slotmap::Key;

use super::endpoint::{Express, Health, Reply};
use super::link::{Outflow, Payload, Then};
use super::piecewise::PACKED_WHOLE;
use super::policy::{ALWAYS_EAGER, Delivery, Protocol, SendMode};
use super::rma::RemoteOperation;
use super::{EndpointId, FlushId, LinkId, Protocols, to_word};
use crate::Status;
use crate::iface::Ifaces;
use crate::iface::shm::FRAGMENT;
use crate::memory::DeviceKeys;
use crate::memory::buffer::{Buffer, Span};
use crate::request::Completion;
use crate::wire::header::{Header, Kind, Label};

/// What a message costs its receiver beside its data, as far as credit goes.
const ENVELOPE_COST: usize = 128;
/// A worker that only sends looks for a `Throttle` after this many bytes.
const CREDIT: usize = 1 << 20;

pub enum Envelope {
    Tag { tag: u64, mode: SendMode },
    Active { label: Label, header: Vec<u8>, delivery: Delivery },
}

/// What the application has asked for. These start in order.
pub enum Operation {
    Message(Envelope, Buffer, Completion),
    Stream(Buffer, Completion),
    Remote(RemoteOperation),
    /// Holds back what follows until all that has started has finished.
    Fence,
    /// Holds back what follows until the accesses in flight have ended.
    AfterGets,
    Flush(FlushId),
}

impl Protocols {
    /// The short path: writes a message straight to a shared-memory ring or to this worker, if nothing waits before it.
    #[inline(always)]
    pub(super) fn express(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        header: Header,
        prefix: &[u8],
        data: &[u8],
    ) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(id) else { return false };
        let Some(credit) = endpoint.credit.checked_sub(data.len() + ENVELOPE_COST) else { return false };
        match (endpoint.express, &mut ifaces.shm) {
            (Some(Express::Ring(lane)), Some(shm)) => {
                let sent = shm.send_whole(lane, header.encode().frame(data), prefix);
                if sent {
                    endpoint.credit = credit;
                }
                sent
            }
            (Some(Express::Twin(twin)), _) if prefix.is_empty() && data.len() <= FRAGMENT => {
                endpoint.credit = credit;
                self.hand_to_twin(twin, header.encode().frame(data));
                true
            }
            _ if self.is_insisting => self.send_or_refuse(ifaces, id, header, prefix, data),
            _ => false,
        }
    }

    /// Opens the short paths of an endpoint as far as that can be done, for a caller that takes no request.
    pub fn insist(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        if self.check_usable(id).is_ok() {
            self.watch(ifaces, id);
            self.spend(ifaces, id, if self.endpoints[id].credit > 2 * FRAGMENT { 0 } else { CREDIT });
        }
    }

    /// Hands a short message to any transport, if nothing waits before it and the transport takes it.
    #[cold]
    fn send_or_refuse(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        header: Header,
        prefix: &[u8],
        data: &[u8],
    ) -> bool {
        let endpoint = &self.endpoints[id];
        let is_next =
            self.check_usable(id).is_ok() && endpoint.health == Health::Good && endpoint.may_send_next();
        let is_short =
            prefix.len() + data.len() <= FRAGMENT && (endpoint.held_back == 0 || data.len() <= ALWAYS_EAGER);
        let Some(main) = endpoint.main.filter(|&main| is_next && is_short && self.links[main].is_free())
        else {
            return false;
        };
        let mut flow = Outflow::new(header, [prefix, data].concat().into(), Then::Nothing);
        let (has_all_gone, has_moved) = self.transmit(ifaces, main, &mut flow);
        if has_moved && !has_all_gone {
            self.links[main].backlog.push_back(flow);
            self.pump_now(ifaces, id);
        }
        ifaces.push();
        has_moved
    }

    /// Queues an operation, and starts it if it can.
    pub(super) fn submit(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        length: usize,
        mut operation: Operation,
    ) {
        if let Operation::Message(_, buffer, _) = &mut operation
            && let Some(buffer) = buffer.gpu_mut()
        {
            self.prepare_gpu_send(id, buffer);
        }
        let endpoint = &mut self.endpoints[id];
        let is_next = endpoint.express.is_some()
            && endpoint.outbox.is_empty()
            && match &operation {
                Operation::Remote(remote) => remote.device_atomic().is_none(),
                operation => !matches!(operation, Operation::Flush(_)),
            };
        match endpoint.main.filter(|_| is_next) {
            Some(main) => self.start(ifaces, main, operation),
            None => endpoint.outbox.push_back(operation),
        }
        // An operation that has gone whole leaves nothing for a pump to do before the next progress.
        let endpoint = &mut self.endpoints[id];
        let is_left = !endpoint.devices.queue.is_empty() || !endpoint.may_send_next();
        let has_gone = |main| is_next && self.links[main].is_free() && !is_left;
        match endpoint.credit.checked_sub(length.saturating_add(ENVELOPE_COST)) {
            Some(credit) if endpoint.main.is_some_and(has_gone) => {
                endpoint.credit = credit;
                if !endpoint.settling.is_empty() || endpoint.sharing.is_active() {
                    self.wake(id);
                    self.note_outstanding(id);
                }
            }
            _ => {
                endpoint.express = None;
                self.spend(ifaces, id, length);
            }
        }
    }

    /// Accounts for `length` bytes that have been queued, and starts them if it can.
    pub(super) fn spend(&mut self, ifaces: &mut Ifaces, id: EndpointId, length: usize) {
        self.pump_now(ifaces, id);
        let Some(endpoint) = self.endpoints.get_mut(id) else { return };
        let left = endpoint.credit.checked_sub(length.saturating_add(ENVELOPE_COST + 1));
        endpoint.credit = left.unwrap_or(CREDIT);
        if left.is_none() && endpoint.outbox.is_empty() {
            self.has_unreported_events |= self.poll(ifaces) > 0;
        }
    }

    /// Has the transports that have lanes deliver. Returns the number of events.
    pub fn poll(&mut self, ifaces: &mut Ifaces) -> usize {
        self.poll_rings(ifaces) + ifaces.progress_others(self)
    }

    #[inline(always)]
    pub fn poll_rings(&mut self, ifaces: &mut Ifaces) -> usize {
        let Some(shm) = &mut ifaces.shm else { return 0 };
        shm.poll(
            Kind::Done as u8,
            #[inline(always)]
            |lane, frame, back| self.ring_frame(lane, frame, back),
        )
    }

    /// Does what every busy endpoint can do now. Returns how many got anywhere.
    pub fn pump(&mut self, ifaces: &mut Ifaces) -> usize {
        let (mut index, mut count) = (0, if self.deferrals.link_count() > 0 { self.resume() } else { 0 });
        self.tidy(ifaces);
        while let Some(&id) = self.busy.get(index) {
            let (has_moved, is_waiting) = self.pump_endpoint(ifaces, id);
            count += usize::from(has_moved);
            if is_waiting {
                index += 1;
            } else {
                self.busy.swap_remove(index);
                if let Some(endpoint) = self.endpoints.get_mut(id) {
                    endpoint.is_busy = false;
                }
            }
        }
        count
    }

    pub(super) fn pump_now(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        self.tidy(ifaces);
        if self.pump_endpoint(ifaces, id).1 {
            self.wake(id);
            self.note_outstanding(id);
        }
    }

    /// Returns whether anything happened, and whether anything is left.
    fn pump_endpoint(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> (bool, bool) {
        if self.endpoints.get(id).is_some_and(|endpoint| endpoint.closing.may_part()) && self.is_alive(id) {
            self.part(ifaces, id);
        }
        let main = match self.endpoints.get(id) {
            Some(endpoint) if endpoint.health == Health::Good => endpoint.main,
            None if id.is_null() => return self.pump_copies(ifaces),
            _ => return (false, false),
        };
        let Some(main) = main.or_else(|| self.reconnect(ifaces, id)) else {
            let wants_lane = |endpoint: &super::Endpoint| {
                endpoint.has_output() || (endpoint.is_watched && !endpoint.routes.is_empty())
            };
            return (false, self.endpoints.get(id).is_some_and(wants_lane));
        };

        let mut has_moved = false;
        for index in 0..self.endpoints[id].links.len() {
            has_moved |= self.send_backlog(ifaces, self.endpoints[id].links[index]);
        }
        if !self.endpoints[id].settling.is_empty() {
            has_moved |= self.settle(ifaces, id);
        }
        has_moved |= self.send_replies(ifaces, main);
        if let Some(put) = self.endpoints[id].put.take() {
            has_moved |= self.send_ring_put(ifaces, main, *put);
        }
        has_moved |= self.send_stream(ifaces, main);
        has_moved |= self.start_queued(ifaces, main);
        // While both sides have something to read, each reads its own, which leaves it in the right cache.
        if !self.endpoints[id].sharing.is_reading() {
            has_moved |= self.push_pieces(ifaces, main);
        }
        has_moved |= self.post_transfers(ifaces, id);
        if self.pull_shared(ifaces, main) {
            has_moved = true;
            self.send_replies(ifaces, main);
            self.start_queued(ifaces, main);
        }

        let (endpoint, link) = (&mut self.endpoints[id], &self.links[main]);
        let is_free = endpoint.links.iter().all(|&link| self.links[link].is_free());
        // The short path does not look at the threshold, so one that is set very low turns it off.
        let is_open =
            endpoint.health == Health::Good && endpoint.held_back == 0 && link.eager_limit >= FRAGMENT;
        let is_express = is_free && is_open && endpoint.may_send_next();
        let ring = ifaces.shm_at(link.wire.iface).map(|_| Express::Ring(link.wire.lane));
        endpoint.express =
            is_express.then(|| ring.or(link.twin.map(Express::Twin)).unwrap_or(Express::Transport));
        let is_waiting = !is_free || endpoint.has_output() || endpoint.sharing.is_active();
        (has_moved, is_waiting || self.wind_down(ifaces, id))
    }

    fn send_replies(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let (id, mut has_sent) = (self.links[main].endpoint, false);
        if self.links[main].is_free() && std::mem::take(&mut self.endpoints[id].owes_receipt) {
            let receipt = self.receipt(id, self.endpoints[id].served);
            self.endpoints[id].replies.push_back(Reply::Frame(receipt));
        }
        while self.links[main].is_free()
            && let Some(reply) = self.endpoints[id].replies.pop_front()
        {
            has_sent = true;
            match reply {
                Reply::Frame(header) => self.emit(ifaces, main, header.into()),
                Reply::Accept(fetch, offered) => self.accept_offer(ifaces, main, fetch, offered),
            }
        }
        has_sent
    }

    /// Returns whether anything was started, or any flush got further.
    fn start_queued(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let (id, mut has_moved) = (self.links[main].endpoint, false);
        loop {
            has_moved |= self.endpoints[id].order.has_waiters() && self.advance_flushes(ifaces, main);
            let may_start = self.may_start_next(ifaces, main);
            let Some(operation) = self.endpoints[id].outbox.pop_front_if(|_| may_start) else {
                return has_moved;
            };
            has_moved = true;
            self.start(ifaces, main, operation);
        }
    }

    fn may_start_next(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let (id, is_free) = (self.links[main].endpoint, self.links[main].is_free());
        let endpoint = &self.endpoints[id];
        match endpoint.outbox.front() {
            None => false,
            Some(_) if !is_free || endpoint.health != Health::Good || endpoint.is_occupied() => false,
            Some(Operation::Flush(_)) => true,
            Some(Operation::Fence) => self.may_pass_fence(main),
            Some(Operation::AfterGets) => endpoint.order.in_flight == 0,
            Some(_) if endpoint.closing.is_parting() => false,
            Some(Operation::Message(_, buffer, _)) => !buffer.is_copying(),
            Some(Operation::Remote(remote)) if let Some((address, width)) = remote.device_atomic() => {
                let may_bypass = self.may_bypass(ifaces, id, address, width);
                if !may_bypass {
                    self.ask_for_receipt(ifaces, main, self.endpoints[id].order.written());
                }
                may_bypass
            }
            Some(_) => true,
        }
    }

    fn start(&mut self, ifaces: &mut Ifaces, main: LinkId, operation: Operation) {
        let id = self.links[main].endpoint;
        match operation {
            Operation::Message(envelope, buffer, completion) => {
                match self.choose(ifaces, main, &envelope, &buffer) {
                    Protocol::Eager => self.send_eagerly(ifaces, main, envelope, buffer, completion),
                    Protocol::Rendezvous => self.send_offer(ifaces, main, envelope, buffer, completion),
                    Protocol::Held { tag } => self.send_held(ifaces, main, tag, buffer, completion),
                }
            }
            Operation::Stream(buffer, completion) => self.start_stream(ifaces, main, buffer, completion),
            Operation::Remote(operation) => self.start_remote(ifaces, main, operation),
            Operation::Fence => self.endpoints[id].order.pass_fence(),
            Operation::AfterGets => {}
            Operation::Flush(flush) => self.endpoints[id].order.add_waiter(flush),
        }
    }

    fn send_eagerly(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        envelope: Envelope,
        mut buffer: Buffer,
        completion: Completion,
    ) {
        let length = buffer.len() as u64;
        let (header, prefix, is_sync) = match envelope {
            Envelope::Tag { tag, mode } => {
                (Header::Tag { tag, length }, Vec::new(), mode == SendMode::Synchronous)
            }
            Envelope::Active { label, header, .. } => {
                (Header::Active { label: label.word(), length }, header, false)
            }
        };
        let room = prefix.len() + buffer.len();
        if buffer.len() > PACKED_WHOLE
            && !is_sync
            && buffer.pieces().is_some()
            && self.may_go_piecewise(ifaces, main, room)
        {
            self.emit(ifaces, main, Outflow::new(header, prefix.into(), Then::Nothing));
            return self.send_piecewise(ifaces, main, buffer, completion);
        }
        if let Some(mut pieces) = buffer.pieces().filter(|_| !is_sync)
            && let Some(packed) = self.links[main].pack_in_ring(ifaces, room, |into| {
                let (first, rest) = into.split_at_mut(prefix.len());
                first.copy_from_slice(&prefix);
                pieces.read_all(rest).map(|()| (header, room))
            })
        {
            drop(buffer);
            self.spare.give(prefix);
            return self.requests.complete(completion, packed.map(drop).into());
        }
        let (first, second) = match self.payloads(prefix, buffer) {
            Ok(payloads) => payloads,
            Err(status) => return self.lose_send(main, completion, status),
        };
        let (header, then) = match header {
            Header::Tag { tag, length } if is_sync => {
                let offer =
                    self.add_offer(self.links[main].endpoint, Span::EMPTY.into(), completion, Vec::new());
                (Header::SyncTag { tag, length, offer: to_word(offer) }, Then::Nothing)
            }
            _ => (header, Then::Complete(completion)),
        };
        match second {
            None => self.emit(ifaces, main, Outflow::new(header, first, then)),
            Some(payload) => {
                self.emit(ifaces, main, Outflow::new(header, first, Then::Nothing));
                self.emit(ifaces, main, Outflow { header: None, payload, then });
            }
        }
    }

    /// The bytes of `prefix` and then `buffer`, copied together only where that is needed or cheap.
    pub(super) fn payloads(
        &mut self,
        mut prefix: Vec<u8>,
        mut buffer: Buffer,
    ) -> Result<(Payload, Option<Payload>), Status> {
        match buffer.contiguous() {
            Some(span) if prefix.is_empty() => return Ok((Payload::Lent(span), None)),
            Some(span) if span.len() > FRAGMENT => return Ok((prefix.into(), Some(Payload::Lent(span)))),
            _ if prefix.is_empty() => prefix = self.spare.take(buffer.len())?,
            _ => {}
        }
        buffer.read_all(&mut prefix).map(|()| (prefix.into(), None))
    }

    /// Offers what would have gone eagerly. Fences and flushes wait for it, as they would have.
    fn send_held(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        tag: u64,
        buffer: Buffer,
        completion: Completion,
    ) {
        let (id, length) = (self.links[main].endpoint, buffer.len() as u64);
        let offer = self.add_offer(id, buffer, completion, Vec::new());
        self.offers[offer].generation = Some(self.endpoints[id].order.begin());
        self.note_outstanding(id);
        self.emit(ifaces, main, Header::HeldTag { tag, length, offer: to_word(offer) }.into());
    }

    fn send_offer(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        envelope: Envelope,
        mut buffer: Buffer,
        completion: Completion,
    ) {
        let (id, length, span) = (self.links[main].endpoint, buffer.len() as u64, buffer.contiguous());
        self.seek_rails(ifaces, id);
        let mut handles = self.pin_for_peer(id, &buffer);
        let readable =
            span.filter(|&span| !handles.is_empty() || self.expose(ifaces, main, span, &mut handles));
        let export = buffer.gpu_mut().and_then(|buffer| buffer.export());
        let on_gpu = || buffer.gpu()?.addresses().filter(|_| export.is_some() || !handles.is_empty());
        let address = readable.or_else(on_gpu).map_or(0, |span| span.address());
        let keys = ((handles.len() + export.map_or(0, |export| export.len())) * DeviceKeys::ENTRY) as u64;
        let offer = self.add_offer(id, buffer, completion, handles);
        let (header, mut payload) = match envelope {
            Envelope::Tag { tag, .. } => {
                (Header::TagOffer { tag, length, offer: to_word(offer), address, keys }, Vec::new())
            }
            Envelope::Active { label, header, .. } => (
                Header::ActiveOffer { label: label.word(), length, offer: to_word(offer), address, keys },
                header,
            ),
        };
        DeviceKeys::pack_export(export.as_ref(), &mut payload);
        DeviceKeys::pack(&self.offers[offer].handles, &mut payload);
        self.emit(ifaces, main, Outflow::new(header, payload.into(), Then::Nothing));
    }

    /// Whether every busy endpoint waits for something that a transport will signal.
    pub fn may_sleep(&self) -> bool {
        let spins = |id: &EndpointId| {
            self.endpoints.get(*id).is_some_and(|endpoint| {
                endpoint.sharing.is_active() || (endpoint.main.is_none() && !endpoint.routes.is_empty())
            })
        };
        self.failing.is_empty()
            && self.changes.is_empty()
            && self.deferrals.link_count() == 0
            && self.copying.is_idle()
            && self.short_gets.is_empty()
            && !self.busy.iter().any(spins)
    }
}
