//! How lanes and endpoints end other than in good order.

use std::time::{Duration, Instant};

use slotmap::Key;
use ucx_plugin_api::{Status, log};

use super::id::{EndpointId, FlushId, LinkId};
use super::io::Io;
use super::link::Link;
use super::queue::{Health, Unsent};
use super::state::{Activity, Endpoint, Owner};
use super::table::{Change, Endpoints};
use crate::request::Completion;

/// After one lane has ended, how long the endpoint's others may stay silent and open.
const GRACE: Duration = Duration::from_millis(500);

impl Endpoints {
    pub fn failing_count(&self) -> usize {
        self.failing.len()
    }

    /// Takes those of the first `count` failing endpoints that have nothing more coming. Every interface has ticked
    /// since they began to fail.
    pub fn take_failed(&mut self, count: usize) -> Vec<(EndpointId, Status)> {
        let mut failed = Vec::new();
        for (id, heard, since) in self.failing.drain(..count).collect::<Vec<_>>() {
            let Some(Health::Failing(status)) = self.get(id).map(Endpoint::health) else { continue };
            // A lane that still delivers is given more time.
            let since = if heard == self.heard(id) { since } else { Instant::now() };
            match self[id].links.is_empty() || since.elapsed() > GRACE {
                true => failed.push((id, status)),
                false => self.failing.push((id, self.heard(id), since)),
            }
        }
        failed
    }

    /// Ends a send whose data cannot be had. Later messages must not pass for it, unless the fault is its packer's.
    #[cold]
    pub fn lose_send(&mut self, main: LinkId, completion: Completion, status: Status) {
        match status {
            Status::INVALID_PARAM => self.complete(completion, status),
            _ => self.break_off(main, completion, status),
        }
    }

    /// The receiver expects bytes that cannot be had, and must not take any others for them.
    #[cold]
    pub fn break_off(&mut self, link: LinkId, completion: Completion, status: Status) {
        log!(Error, "ending an endpoint, since the data of a send cannot be read: {status}");
        self.complete(completion, status);
        self.start_failing(self[link].endpoint, status);
        self.report(Change::Ended(link, status));
    }

    /// Ends what is in the send queue of an endpoint that has been cut off. Returns its flushes, and how they end.
    pub fn fail_queue(&mut self, id: EndpointId, status: Status) -> (Vec<FlushId>, Status) {
        let (sends, flushes) = self.queue(id).drain();
        sends.into_iter().for_each(|send| self.complete(send, status));
        // A flush that had nothing to wait for is no worse for the peer's leaving, nor is a close for its death.
        let is_harmless =
            self[id].has_ended_well() || (self[id].owner == Owner::Closed && !self[id].has_lost_work);
        (flushes, if is_harmless { Status::OK } else { status })
    }

    /// Sees to it that no lane for the failed endpoint's channel comes to it, or is taken for a new one.
    pub fn remember_failure(&mut self, id: EndpointId) {
        self.directory.remember_failure(&self.table[id]);
        if self[id].owner != Owner::Nobody {
            self.directory.remove(id, &self.table[id]);
        }
    }

    /// Returns whether a failure has cost any operation, once.
    pub fn take_lost_work(&mut self, id: EndpointId) -> bool {
        std::mem::take(&mut self.table[id].has_lost_work)
    }

    pub fn remove(&mut self, id: EndpointId) {
        self.table.remove(id).inspect(|endpoint| self.directory.remove(id, endpoint));
    }
}

impl Io {
    /// What it had waiting stays in the backlog.
    fn close_link(&mut self, id: LinkId) -> Option<Link> {
        let link = self.links.remove(id)?;
        self.ifaces.close(link.lane());
        let Activity { links, queue, .. } = &mut *self.table[link.endpoint];
        links.retain(|other| *other != id);
        if queue.main() == Some(id) {
            queue.set_main(None);
        }
        Some(link)
    }

    pub(super) fn close_links(&mut self, id: EndpointId) {
        self[id].links.clone().into_iter().rev().for_each(|link| drop(self.close_link(link)));
    }

    /// Tries the next route if the lane has led nowhere. Otherwise the endpoint fails, unless it can do without the lane.
    pub fn end_link(&mut self, id: LinkId, status: Status) {
        let endpoint = self[id].endpoint;
        let status = if status.is_error() { status } else { Status::CONNECTION_RESET };
        if self[id].role.is_established {
            self.settle(endpoint);
        }
        self.keep_answered_routes(id);
        let Some(link) = self.close_link(id) else { return };
        self.wake(endpoint);
        if link.role.is_abandoned
            || (link.role.is_rail && (!link.role.is_established || self[endpoint].is_resumable))
        {
            return self.queue(endpoint).backlog.retain(|&(at, _)| at != id);
        }
        let replay = link.replay.filter(|_| status == Status::UNREACHABLE);
        let next = replay.as_ref().and_then(|_| self.dial_next_route(endpoint, true));
        // Sends that were gathered now wait for their copies, or for the endpoint's end.
        let (queue, link) = (self.queue(endpoint), next.unwrap_or(LinkId::null()));
        queue.backlog.iter_mut().filter(|(at, _)| *at == id).for_each(|(at, _)| *at = link);
        let again = replay.into_iter().flat_map(|(flows, _)| flows).map(Unsent::Flow);
        for unsent in again.chain(queue.settling.drain(..).map(Unsent::End)).rev() {
            queue.backlog.push_front((link, unsent));
        }
        if next.is_none() {
            self.start_failing(endpoint, status);
        }
    }

    /// Closes the lanes, so that nothing touches the application's buffers when its requests end. With `is_forced`, or
    /// with work undone, nothing waits for a peer that does not read.
    pub fn cut_off(&mut self, id: EndpointId, status: Status, is_forced: bool) {
        let has_lost_work = self[id].has_unfinished_work();
        if is_forced || has_lost_work || status == Status::ENDPOINT_TIMEOUT {
            for at in self.endpoints[id].links.iter().map(|&link| self.endpoints[link].lane()) {
                self.ifaces.transport(at.iface).give_up_frames(at.lane);
            }
        }
        self.close_links(id);
        let endpoint = &mut self.table[id];
        (endpoint.queue.health, endpoint.has_lost_work) = (Health::Failed(status), has_lost_work);
        (endpoint.address, endpoint.first_iface, endpoint.routes) = Default::default();
    }
}
