//! Puts that go as messages to a peer whose memory this side can reach. The sender sees for itself which of them the peer
//! has carried out, and [takes over](super::takeover) those that it has not.

use std::sync::Arc;
use std::time::Duration;

use ucx_plugin_api::Status;

use super::takeover::{Service, Writer, needs_peer};
use crate::config::Capability;
use crate::endpoint::{
    EndpointId, Endpoints, Io, LinkId, List, Operation, PartialPut, PerEndpoint, PutTarget, Started,
};
use crate::memory::RemoteKey;
use crate::wire::header::Header;

/// How long puts go directly after the peer has let this side wait for a tick or two.
const DIRECT_AFTER_TICK: Duration = Duration::from_millis(2);

#[inline(always)]
fn header(PutTarget { region, address, is_shared }: PutTarget, length: usize) -> Header {
    let length = length as u64;
    if is_shared {
        Header::SharedPut { region, address, length }
    } else {
        Header::Put { region, address, length }
    }
}

#[derive(Default)]
pub struct Puts {
    /// There is an entry once a put has asked whether this side can write to the peer's memory.
    writers: PerEndpoint<Option<Arc<Writer>>>,
    /// How far each peer that is waited for had read at the last tick.
    positions: PerEndpoint<Option<u32>>,
    service: Service,
}

impl Puts {
    #[inline(always)]
    fn writer(&self, id: EndpointId) -> Option<&Arc<Writer>> {
        self.writers.get(id)?.as_ref()
    }

    #[inline(always)]
    pub(super) fn target(&mut self, io: &mut Io, id: EndpointId, key: &RemoteKey, address: u64) -> PutTarget {
        if key.roster.is_some() && self.writers.get(id).is_none() {
            self.seek_writer(io, id, key);
        }
        let is_shared = key.roster.is_some() && self.writer(id).is_some();
        PutTarget { region: key.region, address, is_shared }
    }

    #[cold]
    fn seek_writer(&mut self, io: &mut Io, id: EndpointId, key: &RemoteKey) {
        if let Some(main) = io.main(id) {
            let roster = key.roster.filter(|_| io[id].supports(Capability::PutTakeover));
            *self.writers.of(id) =
                io.single_copy(main).and_then(|(peer, copier)| Writer::new(peer, copier, roster?));
        }
    }

    /// The short path: sends a put as one frame, or writes it directly. It is the endpoint's next operation.
    #[inline(always)]
    pub fn try_put(&mut self, io: &mut Io, id: EndpointId, to: PutTarget, bytes: &[u8]) -> Option<Status> {
        if let Some(status) = self.write_directly(io, id, to, bytes) {
            return Some(status);
        }
        io.send_short(id, header(to, bytes.len()), &[], bytes).then_some(())?;
        self.note_put(io, id, to, bytes.len());
        Some(Status::OK)
    }

    #[inline(always)]
    fn note_put(&mut self, endpoints: &mut Endpoints, id: EndpointId, to: PutTarget, length: usize) {
        endpoints.order(id).note_write(to.address, length);
        if let (true, Some(Some(writer))) = (to.is_shared, self.writers.get(id)) {
            self.service.watch(writer);
        }
        endpoints.note_outstanding(id);
    }

    #[inline(always)]
    fn write_directly(&mut self, io: &mut Io, id: EndpointId, to: PutTarget, bytes: &[u8]) -> Option<Status> {
        let writer =
            self.writer(id).filter(|writer| to.is_shared && writer.is_direct() && self.catch_up(io, id))?;
        io.traffic(id).single_copy += bytes.len() as u64;
        writer.write(to.region, to.address, bytes)
    }

    /// Each piece is a put of its own, so that either side can carry it out.
    pub fn send(&mut self, io: &mut Io, main: LinkId, put: PartialPut) -> Started {
        let PartialPut { mut to, mut payload, completion } = put;
        let (id, start, mut status) = (io[main].endpoint(), to.address, Status::OK);
        while let rest @ [_, ..] = payload.bytes() {
            if let Some(outcome) = self.write_directly(io, id, to, rest) {
                status = outcome;
                break;
            }
            let Some(length) = io.send_part(main, rest, |length| header(to, length)) else {
                io.queue(id).put_back(Operation::PartialPut(PartialPut { to, payload, completion }));
                io.list(List::Unread, id);
                return if to.address == start { Started::NotYet } else { Started::Partly };
            };
            self.note_put(io, id, to, length);
            to.address += length as u64;
            payload.advance(length);
        }
        io.complete(completion, status);
        Started::Whole
    }

    /// Sees to it that every write that has gone as a message is carried out, if that needs no call by the peer.
    #[inline(never)]
    pub fn catch_up(&self, io: &mut Io, id: EndpointId) -> bool {
        if !io.order(id).has_writes_out() {
            return true;
        }
        let main = io.main(id).filter(|&main| io.is_free(main));
        let Some(peer) = main.and_then(|main| io.peer_memory(main)) else { return false };
        let is_clear = match self.writer(id) {
            Some(writer) => writer.take_over().0,
            None => peer.unread().take_over(needs_peer, |_| false),
        };
        let is_clear = is_clear && !peer.has_refused();
        if is_clear {
            self.note_applied(io, id, u64::MAX, Status::OK);
            if io.order(id).is_confirming() {
                io.wake(id);
            }
        }
        is_clear
    }

    /// So many writes have been carried out. An error, the peer's or this side's, waits for the next flush.
    #[inline]
    pub fn note_applied(&self, endpoints: &mut Endpoints, id: EndpointId, count: u64, status: Status) {
        let (order, own) = (endpoints.order(id), self.writer(id).and_then(|writer| writer.take_error()));
        order.note_applied(count);
        order.note_status(status.check().err().or(own).unwrap_or(Status::OK));
    }

    /// Does without the peers that a flush or an access waits for, and that have read nothing since the last tick.
    /// Returns how many flushes that has helped.
    pub fn write_overdue(&mut self, io: &mut Io) -> usize {
        let (mut ids, mut count) = (Vec::new(), 0);
        io.take_list(List::Unread, &mut ids);
        for id in ids {
            let (has_flush, seen) = (io.order(id).is_confirming(), self.positions.take(id));
            let is_waiting = (has_flush || io[id].queue().is_at_access()) && io.is_healthy(id);
            let Some(main) = io.main(id).filter(|_| is_waiting) else { continue };
            let Some(position) = io.peer_memory(main).map(|peer| peer.unread().position()) else { continue };
            *self.positions.of(id) = Some(position);
            io.list(List::Unread, id);
            io.await_reader(main);
            if seen == Some(position) && self.catch_up(io, id) {
                self.writer(id).inspect(|writer| writer.go_direct(DIRECT_AFTER_TICK));
                count += usize::from(has_flush);
            }
        }
        count
    }

    /// Call it when the endpoint's main lane goes.
    pub fn reset(&mut self, id: EndpointId) {
        self.writers.take(id);
    }
}
