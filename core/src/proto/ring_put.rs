//! Writes that go through a shared-memory ring. The sender sees for itself which of them the peer has carried out, and
//! [takes over](super::takeover) the puts that it has not.

use std::time::Duration;

use ucx_plugin_api::Status;

use super::endpoint::Health;
use super::flush::OVERDUE;
use super::link::Payload;
use super::outbound::Operation;
use super::takeover::{Writer, needs_peer};
use super::{EndpointId, LinkId, Protocols};
use crate::iface::Ifaces;
use crate::memory::RemoteKey;
use crate::request::Completion;
use crate::wire::header::Header;

/// How long puts go directly after the peer has let this side wait for a tick or two.
const DIRECT_AFTER_TICK: Duration = Duration::from_millis(2);

/// Where a put goes.
#[derive(Clone, Copy)]
pub struct Destination {
    region: u64,
    address: u64,
    /// Whether this side can write there too.
    is_shared: bool,
}

impl Destination {
    #[inline(always)]
    fn header(self, length: usize) -> Header {
        let (Self { region, address, is_shared }, length) = (self, length as u64);
        if is_shared {
            Header::SharedPut { region, address, length }
        } else {
            Header::Put { region, address, length }
        }
    }
}

/// The rest of a put. Each piece is a put of its own, so that either side can carry it out.
pub struct RingPut {
    to: Destination,
    payload: Payload,
    pub completion: Completion,
}

/// An endpoint that waits for its peer to read, and how far that had read at the last tick.
pub struct Overdue(EndpointId, Option<u32>);

impl Protocols {
    #[inline(always)]
    fn destination(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        key: &RemoteKey,
        address: u64,
    ) -> Destination {
        if key.roster.is_some() && self.endpoints[id].writer.is_none() {
            self.seek_writer(ifaces, id, key);
        }
        Destination {
            region: key.region,
            address,
            is_shared: key.roster.is_some() && self.writer(id).is_some(),
        }
    }

    #[cold]
    fn seek_writer(&mut self, ifaces: &mut Ifaces, id: EndpointId, key: &RemoteKey) {
        if let Some(main) = self.endpoints[id].main {
            let peer = self.peer_memory(ifaces, main);
            let writer = peer.and_then(|peer| Writer::new(peer, self.context.single_copy()?, key.roster?));
            self.endpoints[id].writer = Some(writer);
        }
    }

    #[inline(always)]
    fn writer(&self, id: EndpointId) -> Option<&Writer> {
        self.endpoints[id].writer.as_ref()?.as_deref()
    }

    /// The short path: sends a put as one frame, or writes it directly. Nothing waits in the outbox.
    #[inline(always)]
    pub(super) fn try_put(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        (key, address): (&RemoteKey, u64),
        bytes: &[u8],
    ) -> Option<Status> {
        let to = self.destination(ifaces, id, key, address);
        if let Some(status) = self.put_directly(ifaces, id, to, bytes) {
            return Some(status);
        }
        self.express(ifaces, id, to.header(bytes.len()), &[], bytes).then(|| {
            self.note_put(id, to, bytes.len());
            Status::OK
        })
    }

    #[inline(always)]
    fn note_put(&mut self, id: EndpointId, to: Destination, length: usize) {
        let endpoint = &mut self.endpoints[id];
        endpoint.order.note_write(to.address, length);
        if let (true, Some(Some(writer))) = (to.is_shared, &endpoint.writer) {
            self.put_service.watch(writer);
        }
        self.note_outstanding(id);
    }

    #[inline(always)]
    fn put_directly(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        to: Destination,
        bytes: &[u8],
    ) -> Option<Status> {
        if !to.is_shared || !self.writer(id)?.is_direct() || !self.catch_up(ifaces, id) {
            return None;
        }
        self.endpoints[id].traffic.single_copy += bytes.len() as u64;
        self.writer(id)?.write(to.region, to.address, bytes)
    }

    pub(super) fn start_ring_put(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        (key, address): (&RemoteKey, u64),
        payload: Payload,
        completion: Completion,
    ) {
        let id = self.links[main].endpoint;
        let to = self.destination(ifaces, id, key, address);
        self.send_ring_put(ifaces, main, RingPut { to, payload, completion });
    }

    /// Returns whether anything went.
    pub(super) fn send_ring_put(&mut self, ifaces: &mut Ifaces, main: LinkId, mut put: RingPut) -> bool {
        let (id, wire, start) = (self.links[main].endpoint, self.links[main].wire, put.to.address);
        let mut status = Status::OK;
        while let rest @ [_, ..] = put.payload.bytes() {
            if let Some(outcome) = self.put_directly(ifaces, id, put.to, rest) {
                status = outcome;
                break;
            }
            let shm = ifaces.shm_at(wire.iface).filter(|_| self.links[main].is_free());
            let Some(length) =
                shm.and_then(|shm| shm.send_part(wire.lane, rest, |part| put.to.header(part).encode()))
            else {
                let has_moved = put.to.address != start;
                self.endpoints[id].put = Some(Box::new(put));
                self.watch_reader(id);
                return has_moved;
            };
            self.note_put(id, put.to, length);
            put.to.address += length as u64;
            put.payload.advance(length);
        }
        self.requests.complete(put.completion, status);
        true
    }

    /// Sees to it that every write that has gone as a message is carried out, if that needs no call by the peer.
    #[inline(never)]
    pub(super) fn catch_up(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        if !endpoint.order.has_writes_out() {
            return true;
        }
        let main = endpoint.main.filter(|&main| self.links[main].is_free());
        let Some(peer) = main.and_then(|main| self.peer_memory(ifaces, main)) else { return false };
        let is_clear = match self.writer(id) {
            Some(writer) => writer.take_over(),
            None => peer.unread().take_over(needs_peer, |_| false),
        };
        let is_clear = is_clear && !peer.has_refused();
        if is_clear {
            self.confirm(id, u64::MAX, Status::OK);
        }
        is_clear
    }

    /// Has the ticks see whether the peer reads what a flush, a put or an atomic waits for.
    #[inline]
    pub(super) fn watch_reader(&mut self, id: EndpointId) {
        let listed = &mut self.endpoints[id].listed;
        if std::mem::replace(listed, *listed | OVERDUE) & OVERDUE == 0 {
            self.overdue.push(Overdue(id, None));
        }
    }

    /// Does without the peers that have read nothing since the last tick. Returns how many.
    pub fn write_overdue(&mut self, ifaces: &mut Ifaces) -> usize {
        let (mut overdue, mut count) = (std::mem::take(&mut self.overdue), 0);
        overdue.retain_mut(|Overdue(id, seen)| {
            let Some(endpoint) = self.endpoints.get_mut(*id) else { return false };
            let is_waiting = endpoint.put.is_some()
                || !endpoint.order.confirming.is_empty()
                || matches!(endpoint.outbox.front(), Some(Operation::Remote(_)));
            let main = endpoint.main.filter(|_| is_waiting && endpoint.health == Health::Good);
            let wire = main.map(|main| self.links[main].wire);
            let Some((shm, wire)) = wire.and_then(|wire| Some((ifaces.shm_at(wire.iface)?, wire))) else {
                endpoint.listed &= !OVERDUE;
                return false;
            };
            let position = Some(shm.peer_memory(wire.lane).unread().position());
            shm.await_reader(wire.lane);
            let had_flush = !endpoint.order.confirming.is_empty();
            if std::mem::replace(seen, position) == position && self.catch_up(ifaces, *id) {
                self.writer(*id).inspect(|writer| writer.go_direct(DIRECT_AFTER_TICK));
                count += usize::from(had_flush);
            }
            true
        });
        overdue.append(&mut self.overdue);
        self.overdue = overdue;
        count
    }
}
