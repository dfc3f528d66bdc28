//! How endpoints end: closed by the application, in good order or by force, or failed.

use std::time::{Duration, Instant};

use ucx_plugin_api::{Status, log};

use super::connect::Change;
use super::endpoint::{Health, Owner};
use super::link::{Link, Outflow, Payload, Then};
use super::outbound::Operation;
use super::{EndpointId, Event, LinkId, Protocols};
use crate::iface::Ifaces;
use crate::request::Completion;
use crate::wire::header::Header;

/// After one lane has ended, how long the endpoint's others may stay silent and open.
const GRACE: Duration = Duration::from_millis(500);

impl Protocols {
    /// Deals with the lanes that transports have reported.
    #[inline]
    pub fn tidy(&mut self, ifaces: &mut Ifaces) {
        if !self.changes.is_empty() {
            self.apply_changes(ifaces);
        }
    }

    #[cold]
    fn apply_changes(&mut self, ifaces: &mut Ifaces) {
        let changes = std::mem::take(&mut self.changes);
        for change in &changes {
            if let Change::Accepted(iface) = *change {
                ifaces.opened(iface);
            }
        }
        for change in changes {
            match change {
                Change::Ended(link, status) => self.link_ended(ifaces, link, status),
                Change::Echoed(link, sent) => self.echoed(ifaces, link, sent),
                Change::Broken(id, status) if self.is_alive(id) => {
                    let cause = if status == Status::NO_MEMORY {
                        "no memory for its message"
                    } else {
                        "it broke the protocol"
                    };
                    log!(Error, "dropping a peer: {cause}");
                    self.fail(ifaces, id, status);
                }
                Change::Accepted(_) | Change::Broken(..) => {}
            }
        }
    }

    fn link_ended(&mut self, ifaces: &mut Ifaces, id: LinkId, status: Status) {
        let Some(endpoint) = self.links.get(id).map(|link| link.endpoint) else { return };
        let status = if status.is_error() { status } else { Status::CONNECTION_RESET };
        if self.links[id].is_established {
            self.settle(ifaces, endpoint);
        }
        // A peer that has carried out every write before it left has cost nothing.
        if self.endpoints[endpoint].main == Some(id) {
            self.catch_up(ifaces, endpoint);
        }
        let Some(mut link) = self.remove_link(id) else { return };
        ifaces.close(link.wire);
        if link.is_abandoned || (link.is_rail && !link.is_established) {
            self.wake(endpoint);
            return;
        }
        if status == Status::UNREACHABLE
            && let Some((mut replay, _)) = link.replay.take()
            && let Some(next) = self.dial_next_route(ifaces, endpoint, true)
        {
            // Sends that were gathered now wait for their copies.
            let wait = |completion| Outflow {
                header: None,
                payload: Payload::NONE,
                then: Then::Complete(completion),
            };
            replay.extend(self.wake(endpoint).settling.drain(..).map(wait));
            replay.append(&mut link.backlog);
            self.links[next].backlog = replay;
            return;
        }
        self.strand(link);
        self.start_failing(endpoint, status);
    }

    /// Leaves a closed link's sends to end with their endpoint.
    fn strand(&mut self, link: Link) {
        let endpoint = &mut self.endpoints[link.endpoint];
        for flow in link.backlog {
            if let Then::Complete(completion) = flow.then {
                endpoint.stranded.push(completion);
            }
        }
        endpoint.stranded.append(&mut endpoint.settling);
    }

    /// The peer may have sent its last words on a lane that has not even been accepted yet, so the verdict
    /// waits for [`Protocols::judge`].
    pub fn start_failing(&mut self, id: EndpointId, status: Status) {
        if let Some(endpoint) = self.endpoints.get_mut(id).filter(|endpoint| endpoint.health == Health::Good)
        {
            (endpoint.health, endpoint.express) = (Health::Failing(status, Instant::now()), None);
            self.failing.push(id);
        }
    }

    pub fn failing_count(&self) -> usize {
        self.failing.len()
    }

    /// Ends those of the first `count` failing endpoints that have nothing more coming. Every transport has
    /// ticked since they began to fail. Returns how many it ended.
    pub fn judge(&mut self, ifaces: &mut Ifaces, count: usize) -> usize {
        let mut ended = 0;
        for id in self.failing.drain(..count).collect::<Vec<_>>() {
            let Some(endpoint) = self.endpoints.get(id) else { continue };
            match endpoint.health {
                Health::Failing(status, since) if endpoint.links.is_empty() || since.elapsed() > GRACE => {
                    self.fail(ifaces, id, status);
                    ended += 1;
                }
                Health::Failing(..) => self.failing.push(id),
                _ => {}
            }
        }
        ended
    }

    /// Whether the endpoint's failure would cost the application anything that it has sent or asked for.
    fn has_unfinished_work(&self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        endpoint.transfers > 0
            || !endpoint.order.is_quiet()
            || endpoint.put.is_some()
            || endpoint
                .outbox
                .iter()
                .any(|operation| matches!(operation, Operation::Message(..) | Operation::Stream(..)))
            || !(endpoint.stranded.is_empty() && endpoint.settling.is_empty())
    }

    pub(super) fn fail(&mut self, ifaces: &mut Ifaces, id: EndpointId, status: Status) {
        self.abort(ifaces, id, status);
        let endpoint = &self.endpoints[id];
        self.directory.remember_failure(endpoint);
        match endpoint.owner {
            Owner::Application | Owner::Lent => {
                self.directory.remove(id, endpoint);
                self.events.push_back(Event::Failed {
                    endpoint: id,
                    status,
                    is_orderly: endpoint.has_ended_well(),
                });
            }
            // The application may yet make its side, and read what has come.
            Owner::Nobody if !endpoint.stream.unread.is_empty() => {}
            Owner::Nobody | Owner::Closed => self.retire(ifaces, id),
        }
    }

    pub(super) fn close_links(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        while let Some(link) =
            self.endpoints[id].links.last().copied().and_then(|link| self.remove_link(link))
        {
            ifaces.close(link.wire);
            self.strand(link);
        }
    }

    /// Closes the lanes, so that nothing touches the application's buffers, and then ends every request.
    fn abort(&mut self, ifaces: &mut Ifaces, id: EndpointId, status: Status) {
        if status == Status::ENDPOINT_TIMEOUT || self.has_unfinished_work(id) {
            self.give_up_frames(ifaces, id);
        }
        self.close_links(ifaces, id);
        let has_lost_work = self.has_unfinished_work(id);
        let endpoint = &mut self.endpoints[id];
        (endpoint.health, endpoint.has_lost_work) = (Health::Failed(status), has_lost_work);
        // A flush that had nothing to wait for is no worse for the peer's leaving, nor is a close for its death.
        let is_harmless = endpoint.has_ended_well() || (endpoint.owner == Owner::Closed && !has_lost_work);
        let flush_status = if is_harmless { Status::OK } else { status };
        (endpoint.replies, endpoint.pushes, endpoint.devices, endpoint.sharing) = Default::default();
        (endpoint.address, endpoint.routes, endpoint.writer, endpoint.owes_receipt) = Default::default();
        let (outbox, mut ended) =
            (std::mem::take(&mut endpoint.outbox), std::mem::take(&mut endpoint.stranded));
        ended.extend(endpoint.stream.outgoing.drain(..).map(|send| send.completion));
        ended.extend(endpoint.put.take().map(|put| put.completion));
        if endpoint.transfers > 0 {
            self.transfers.retain(|_, pending| pending.endpoint != id);
            let fetches: Vec<_> =
                self.fetches.iter().filter(|(_, fetch)| fetch.endpoint == id).map(|(id, _)| id).collect();
            fetches.into_iter().for_each(|fetch| self.end_fetch(fetch, status));
            let offers: Vec<_> =
                self.offers.iter().filter(|(_, offer)| offer.endpoint == id).map(|(id, _)| id).collect();
            ended.extend(offers.into_iter().filter_map(|offer| self.remove_offer(offer)));
        }
        let mut order = std::mem::take(&mut self.endpoints[id].order);
        let mut flushes: Vec<_> = order.confirming.drain(..).map(|(_, flush)| flush).collect();
        flushes.extend(std::iter::from_fn(|| order.take_waiter()).map(|waiter| waiter.flush));
        for operation in outbox {
            match operation {
                Operation::Message(_, _, completion) | Operation::Stream(_, completion) => {
                    ended.push(completion)
                }
                Operation::Remote(remote) => ended.extend(remote.completion),
                Operation::Flush(flush) => flushes.push(flush),
                Operation::Fence | Operation::AfterGets => {}
            }
        }
        ended.into_iter().for_each(|completion| self.requests.complete(completion, status));
        flushes.into_iter().for_each(|flush| self.report(flush, flush_status));
        self.end_stream_receives(id, status);
    }

    fn end_stream_receives(&mut self, id: EndpointId, status: Status) {
        while let Some(receive) = self.endpoints[id].stream.posted.pop_front() {
            self.end_stream_receive(receive, status);
        }
    }

    pub(super) fn retire(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        self.abort(ifaces, id, Status::CANCELED);
        while self.take_stream_data(id).is_some() {}
        if let Some(endpoint) = self.endpoints.remove(id) {
            self.directory.remove(id, &endpoint);
        }
    }

    /// Cancels everything at once. The peer's side fails.
    pub fn close_by_force(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        self.tidy(ifaces);
        if self.endpoints.contains_key(id) {
            self.give_up_frames(ifaces, id);
            self.retire(ifaces, id);
        }
    }

    /// Completes like a flush. Transfers that wait for the peer's receive go on afterwards, and the peer can
    /// still send to this worker.
    pub fn close(&mut self, ifaces: &mut Ifaces, id: EndpointId, completion: Completion) {
        self.tidy(ifaces);
        let Some(endpoint) = self.endpoints.get_mut(id).filter(|endpoint| endpoint.owner != Owner::Closed)
        else {
            return self.requests.complete(completion, Status::INVALID_PARAM);
        };
        if matches!(endpoint.health, Health::Failed(_))
            || (endpoint.links.is_empty() && !self.has_unfinished_work(id))
        {
            self.retire(ifaces, id);
            return self.requests.complete(completion, Status::OK);
        }
        self.wake(id).owner = Owner::Closed;
        self.end_stream_receives(id, Status::CANCELED);
        while self.take_stream_data(id).is_some() {}
        self.flush(ifaces, &[id], completion);
    }

    /// Ends a send whose data cannot be had. Later messages must not pass for it, unless the fault is its packer's.
    #[cold]
    pub(super) fn lose_send(&mut self, main: LinkId, completion: Completion, status: Status) {
        if status == Status::INVALID_PARAM {
            self.requests.complete(completion, status);
        } else {
            self.break_off(main, completion, status);
        }
    }

    /// The receiver expects bytes that cannot be had, and must not take any others for them.
    #[cold]
    pub(super) fn break_off(&mut self, link: LinkId, completion: Completion, status: Status) {
        log!(Error, "ending an endpoint, since the data of a send cannot be read: {status}");
        self.requests.complete(completion, status);
        self.start_failing(self.links[link].endpoint, status);
        self.changes.push(Change::Ended(link, status));
    }

    /// Tells every peer that this worker is leaving on purpose, and ends every request.
    pub fn shut_down(&mut self, ifaces: &mut Ifaces) {
        self.pump(ifaces);
        self.tidy(ifaces);
        for id in self.endpoints.keys().collect::<Vec<_>>() {
            if let Some(main) = self.endpoints[id].main {
                ifaces.push();
                self.emit(ifaces, main, Header::Goodbye {}.into());
            }
            self.retire(ifaces, id);
        }
        self.finish_copies();
        self.end_all_receives(Status::CANCELED);
    }
}
