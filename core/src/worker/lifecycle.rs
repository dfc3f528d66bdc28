//! How endpoints get their lanes, and how they end: closed in good order or by force, or failed.

use ucx_plugin_api::{Status, log};

use super::engine::Engine;
use super::event::Event;
use crate::endpoint::{Change, EndpointId, Health, LinkId, Owner, Winding};

impl Engine {
    /// Deals with what has been found while transports were reporting.
    #[inline]
    pub fn apply_changes(&mut self) {
        if self.io.change_count() > 0 {
            self.apply_each_change();
        }
    }

    #[cold]
    fn apply_each_change(&mut self) {
        let mut changes = self.io.take_changes();
        // A lane is counted before anything can close it.
        changes.sort_by_key(|change| !matches!(change, Change::Accepted(_)));
        for change in changes {
            match change {
                Change::Accepted(iface) => self.io.ifaces().opened(iface),
                Change::Collided(own, theirs) => self.collisions.note(&self.io, own, theirs),
                Change::Echoed(link, sent) => {
                    let moved = self.collisions.echoed(&mut self.io, link, sent);
                    moved.inspect(|&id| self.protocols.leave_lane(id));
                }
                Change::Ended(link, status) => self.end_link(link, status),
                Change::Replaced(lane) => self.io.abandon_lane(lane),
                Change::Broken(id, status) if self.io.is_alive(id) => {
                    let is_ours = status == Status::NO_MEMORY;
                    let cause = if is_ours { "no memory for its message" } else { "it broke the protocol" };
                    log!(Error, "dropping a peer: {cause}");
                    self.fail(id, status);
                }
                Change::Broken(..) => {}
            }
        }
    }

    fn end_link(&mut self, link: LinkId, status: Status) {
        let Some(id) = self.io.link(link).map(|link| link.endpoint()) else { return };
        let Err(status) = self.io.fail_over(link, status) else { return };
        // A peer that has carried out every write before it left has cost nothing.
        if self.io.main(id) == Some(link) && self.protocols.rma.puts().catch_up(&mut self.io, id) {
            self.protocols.flushes.confirm(&mut self.io, id);
        }
        self.protocols.inflows.remove(link);
        self.io.end_link(link, status);
        if self.io.is_healthy(id) {
            self.protocols.movers.end_link(&mut self.io, link, status);
        }
    }

    /// Runs the protocols' timers. `failing` endpoints were failing before the interfaces' ticks. Returns the number of
    /// events.
    pub fn tick(&mut self, failing: usize) -> usize {
        let (io, protocols) = (&mut self.io, &mut self.protocols);
        io.scout();
        let events = protocols.rma.tick(io, &mut protocols.movers)
            + protocols.tags.review_budget(&mut protocols.movers.rx(io));
        self.apply_changes();
        let puts = self.protocols.rma.puts();
        for id in self.collisions.resolve(&mut self.io, |io, id| puts.catch_up(io, id)) {
            self.protocols.leave_lane(id);
        }
        let failed = self.io.take_failed(failing);
        failed.iter().for_each(|&(id, status)| self.fail(id, status));
        events + failed.len()
    }

    /// Gives an endpoint that needs one its main link, if it can yet.
    #[cold]
    pub fn connect(&mut self, id: EndpointId) -> Option<LinkId> {
        let has_output = self.protocols.has_output(&self.io, id);
        if has_output {
            self.io.renew_routes(id);
        } else if self.io[id].owner() == Owner::Closed {
            self.retire(id, false);
            return None;
        }
        // The peer may have dialled already, and one lane serves both.
        let best = self.io.iface_of(id).filter(|_| has_output || self.io[id].is_watched())?;
        self.has_unreported_events |= self.tick_iface(best) > 0;
        self.apply_changes();
        self.io.is_healthy(id).then_some(())?;
        let main = self.io.main(id).or_else(|| self.io.dial_next_route(id, false))?;
        if self.io[main].attr().is_loopback() {
            self.tick_iface(self.io[main].attr().id);
        }
        self.io.announce(id);
        Some(main)
    }

    /// Takes an endpoint with nothing to send a step towards its end. Returns whether it then has something.
    #[cold]
    pub fn wind_down(&mut self, id: EndpointId) -> bool {
        match self.io.wind_down(id, self.protocols.streams.has_unread(id)) {
            Winding::Sending => return true,
            Winding::AtRest => {}
            Winding::Reset => self.fail(id, Status::CONNECTION_RESET),
            Winding::Finished => self.retire(id, false),
        }
        false
    }

    /// Gives up the lanes of an endpoint that has its peer's address.
    #[cold]
    pub fn part(&mut self, id: EndpointId) {
        self.protocols.drop_inflows(&self.io, id);
        match self.io.part(id) {
            Ok(()) => self.protocols.reset(&mut self.io, id, Status::OK),
            Err(status) => self.fail(id, status),
        }
    }

    fn fail(&mut self, id: EndpointId, status: Status) {
        if !self.io.is_alive(id) {
            return;
        }
        self.abort(id, status, false);
        self.io.remember_failure(id);
        match self.io[id].owner() {
            Owner::Application | Owner::Lent => self.report_failure(id),
            // The application may yet make its side, and read what has come.
            Owner::Nobody if self.protocols.streams.has_unread(id) => {}
            Owner::Nobody | Owner::Closed => self.retire(id, false),
        }
    }

    /// Tells the application, if the endpoint has failed.
    pub fn report_failure(&mut self, endpoint: EndpointId) {
        if let Health::Failed(status) = self.io[endpoint].health() {
            let is_orderly = self.io[endpoint].has_ended_well();
            self.protocols.events.push_back(Event::Failed { endpoint, status, is_orderly });
        }
    }

    /// Closes the lanes, and then ends every request.
    fn abort(&mut self, id: EndpointId, status: Status, is_forced: bool) {
        let (io, protocols) = (&mut self.io, &mut self.protocols);
        protocols.flushes.confirm(io, id);
        protocols.drop_inflows(io, id);
        io.cut_off(id, status, is_forced);
        protocols.reset(io, id, status);
        let (flushes, outcome) = io.fail_queue(id, status);
        flushes.into_iter().for_each(|flush| protocols.flushes.report(io, flush, outcome));
        protocols.streams.end_receives(io, id, status);
    }

    /// Cancels what is left of an endpoint, and forgets it. With `is_forced`, nothing waits for its frames to leave.
    pub fn retire(&mut self, id: EndpointId, is_forced: bool) {
        self.abort(id, Status::CANCELED, is_forced);
        self.protocols.streams.close(&mut self.io, id);
        self.io.remove(id);
    }

    /// The peer's side fails.
    pub fn close_by_force(&mut self, id: EndpointId) {
        self.apply_changes();
        if self.io.get(id).is_some() {
            self.retire(id, true);
        }
    }
}
