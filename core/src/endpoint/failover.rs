//! Failover: when a link's lane ends, the link goes on with a new one, on whichever route still works.
//!
//! Whoever notices dials. Both sides stop listening to the old lane before they say how much has arrived, and the
//! [journal](super::journal) sends the rest again. So protocols see one unbroken link, and each frame once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Dial, Frame, Lane, Status, Token, log};

use super::id::{EndpointId, LinkId, lane_token, split_token};
use super::io::Io;
use super::journal::{Arrival, Journal};
use super::link::{LaneState, Link, Resumable};
use super::route::{Route, routes};
use super::table::{Change, Endpoints};
use crate::iface::{IfaceAttr, IfaceLane};
use crate::request::Outcome;
use crate::wire::address::Address;
use crate::wire::header::VIOLATION;
use crate::wire::hello::Purpose;

/// How long a side waits for the lane of a peer that has said that it is dialling.
const TURN: Duration = Duration::from_millis(200);
/// The same where the lane has ended before the peer has said how to reach it.
const PATIENCE: Duration = Duration::from_secs(5);

impl Endpoints {
    /// Call it before the endpoint is used.
    pub fn enable_failover(&mut self, id: EndpointId) {
        if let Some(endpoint) = self.table.get_mut(id) {
            endpoint.wants_failover = true;
            self.check_failover(id);
        }
    }

    pub(super) fn check_failover(&self, id: EndpointId) {
        let is_fragile = |&link: &LinkId| {
            let Link { attr, role, resumable, .. } = &self[link];
            attr.is_remote() && !role.is_rail && resumable.is_none()
        };
        if self[id].wants_failover && self[id].links.iter().any(is_fragile) {
            log::warn_once(
                "an endpoint cannot fail over, since its peer has not asked for that too, or cannot".into(),
            );
        }
    }

    pub(super) fn make_resumable(&mut self, id: LinkId, resumable: Resumable) {
        let link = &mut self.links[id];
        (link.attr, link.role.remote_domain) = (link.attr.with_frames_only(), 0);
        link.resumable = Some(Box::new(resumable));
        let endpoint = &mut self.table[link.endpoint];
        endpoint.is_resumable = true;
        // Only now can a listener's client be dialled.
        if endpoint.is_introduced() {
            self.directory.insert(link.endpoint, endpoint);
        }
    }

    /// The one that this side first dialled, or the one that the peer did.
    pub(super) fn resumable_link(&self, id: EndpointId, is_dialled: bool) -> Option<LinkId> {
        let is_it =
            |&link: &LinkId| self[link].resumable.is_some() && self[link].role.is_dialled == is_dialled;
        self[id].links.iter().copied().find(is_it).filter(|_| self.is_healthy(id))
    }

    /// Moves a link to a lane that the peer has dialled. Of two that are dialled at once, the lower worker id's wins.
    pub(super) fn adopt_lane(
        &mut self,
        id: LinkId,
        attr: &Arc<IfaceAttr>,
        lane: Lane,
        serial: u8,
    ) -> Outcome<Token> {
        let goes_first = self.worker_id() < self[self[id].endpoint].peer && !self[id].role.is_established;
        let resumable = self.links[id].resumable.as_mut().ok_or(VIOLATION)?;
        match resumable.state {
            LaneState::Dialled(_) if goes_first => return Err(Status::BUSY),
            LaneState::Answered if resumable.journal.is_outdated(serial) => return Err(Status::BUSY),
            _ => resumable.state = LaneState::Answered,
        }
        let (old, token) = self.change_lane(id, attr, lane);
        self.report(Change::Accepted(attr.id));
        self.report(Change::Replaced(old));
        Ok(token)
    }

    /// Returns the old lane, whose reports are passed over from now on, and the new one's token.
    fn change_lane(&mut self, id: LinkId, attr: &IfaceAttr, lane: Lane) -> (IfaceLane, Token) {
        self.wake(self[id].endpoint);
        let (token, link) = (self.next_token(id), &mut self.links[id]);
        let old = link.lane();
        (link.attr, link.lane, link.role.is_established) = (attr.with_frames_only(), lane, true);
        (link.route, link.search) = (None, None);
        if let Some(resumable) = &mut link.resumable {
            resumable.serial = split_token(token).1;
            resumable.journal.leave_lane();
        }
        (old, token)
    }

    fn next_token(&self, id: LinkId) -> Token {
        lane_token(id, self[id].resumable.as_ref().map_or(0, |it| it.serial.wrapping_add(1)))
    }

    /// The link that a transport's report is about, unless that has left the lane.
    #[inline]
    pub fn link_on(&self, lane: Token) -> Option<LinkId> {
        let (id, serial) = split_token(lane);
        self.link(id)?.resumable.as_ref().is_none_or(|it| it.serial == serial).then_some(id)
    }

    /// Counts a frame that has arrived. Returns whether it is for the protocols.
    #[inline]
    pub fn admit(&mut self, id: LinkId, frame: Frame<'_>) -> Outcome<bool> {
        let Link { resumable: Some(resumable), endpoint, attr, .. } = &mut self.links[id] else {
            return Ok(true);
        };
        let (arrival, endpoint) = (resumable.journal.take(frame)?, *endpoint);
        if let Arrival::Resumed(address) = &arrival {
            (resumable.address, resumable.routes) =
                (Some(Address::unpack(address).map_err(|_| VIOLATION)?), Vec::new());
            if let Some(cause) = resumable.cause.take().filter(|_| resumable.has_worked) {
                log!(Warn, "a lane has failed ({cause}); its endpoint goes on over {}", attr.info.transport);
            }
            (resumable.state, resumable.has_worked) = (LaneState::Answered, true);
        }
        self.wake(endpoint);
        Ok(matches!(arrival, Arrival::Traffic))
    }

    /// Whether payload may go straight to its destination. `admit_bytes` must then follow.
    pub fn may_fill(&self, id: LinkId) -> bool {
        self[id].journal().is_none_or(Journal::is_resumed)
    }

    pub fn admit_bytes(&mut self, id: LinkId, length: usize) {
        if let Some(resumable) = &mut self.links[id].resumable {
            resumable.journal.count_bytes(length);
            self.wake(self[id].endpoint);
        }
    }

    pub fn note_lane_ended(&mut self, id: LinkId) {
        if let Link { resumable: Some(resumable), role, .. } = &mut self.links[id] {
            resumable.state = LaneState::Ended(match resumable.state {
                LaneState::Dialled(route) if !role.is_established => Some(route),
                _ => None,
            });
        }
    }

    fn resumables(&self, id: EndpointId) -> impl Iterator<Item = &Resumable> {
        let links = if self[id].is_resumable { &self[id].links[..] } else { &[] };
        links.iter().filter_map(|&link| self[link].resumable.as_deref())
    }

    /// Whether a link waits for a time, which nothing would wake the worker for.
    pub fn awaits_turn(&self, id: EndpointId) -> bool {
        self.resumables(id).any(|it| matches!(it.state, LaneState::Waiting(_)))
    }

    pub fn has_journal_output(&self, id: EndpointId) -> bool {
        self.resumables(id).any(|it| it.journal.has_output() || matches!(it.state, LaneState::Waiting(_)))
    }
}

impl Io {
    /// For a link that has just been dialled.
    pub(super) fn start_resumable(&mut self, link: LinkId, route: Route) {
        let endpoint = &self[self[link].endpoint];
        let (address, routes) = (endpoint.address(), endpoint.routes.clone());
        let (journal, state) = (Journal::ready_to_send(), LaneState::Dialled(route));
        self.make_resumable(link, Resumable { journal, state, address, routes, ..Resumable::default() });
        self.send_journal(link);
    }

    /// Returns whether anything went.
    pub fn send_journals(&mut self, id: EndpointId) -> bool {
        let links = self[id].is_resumable.then(|| self[id].links.clone());
        links.into_iter().flatten().filter(|&link| self.send_journal(link)).count() > 0
    }

    fn send_journal(&mut self, id: LinkId) -> bool {
        match self[id].resumable.as_ref().map(|it| it.state) {
            Some(LaneState::Answered | LaneState::Dialled(_)) => {}
            Some(LaneState::Waiting(until)) if until <= Instant::now() => {
                let endpoint = self[id].endpoint;
                self.redial(id).unwrap_or_else(|status| self.start_failing(endpoint, status));
                return true;
            }
            _ => return false,
        }
        let own =
            self[id].journal().filter(|journal| !journal.has_greeted()).is_some().then(|| self.address(true));
        let (link, ifaces) = (&mut self.endpoints.links[id], &mut self.ifaces);
        let (Some(resumable), transport) = (&mut link.resumable, ifaces.transport(link.attr.id)) else {
            return false;
        };
        if let Some(own) = own {
            resumable.journal.greet(resumable.serial, own.pack());
            transport.multipath().into_iter().for_each(|paths| paths.expect_failover(link.lane));
            transport.scout().into_iter().for_each(|scout| scout.expect_failover(link.lane));
        }
        resumable.journal.send(transport, link.lane)
    }

    /// Call it when a link is reported as ended. An error says that it cannot go on, and why.
    pub fn fail_over(&mut self, id: LinkId, status: Status) -> Outcome {
        let (endpoint, iface) = (self[id].endpoint, self[id].attr.id);
        let is_wanted = self.is_healthy(endpoint) && !self[endpoint].closing.is_over();
        self.keep_answered_routes(id);
        let Endpoints { links, pairs, .. } = &mut self.endpoints;
        let resumable = links[id].resumable.as_mut().filter(|_| is_wanted).ok_or(status)?;
        let LaneState::Ended(tried) = resumable.state else {
            // The peer has been quicker.
            return Ok(());
        };
        resumable.cause.get_or_insert(if status == Status::BUSY { Status::CONNECTION_RESET } else { status });
        let wait = match (tried, &resumable.address) {
            (Some(route), _) if status == Status::BUSY => {
                resumable.routes.push(route);
                TURN
            }
            (Some(_), _) => return self.redial(id),
            (None, None) => PATIENCE,
            (None, Some(address)) => {
                log!(Diag, "a lane has ended ({status}); seeking another way to its peer");
                resumable.routes = routes(&mut self.ifaces, pairs, address, None);
                // The device that has just failed is tried last, unless it has several ways.
                if self.ifaces.transport(iface).multipath().is_none() {
                    resumable.routes.sort_by_key(|route| route.iface != iface);
                }
                return self.redial(id);
            }
        };
        resumable.state = LaneState::Waiting(Instant::now() + wait);
        self.wake(endpoint);
        Ok(())
    }

    fn redial(&mut self, id: LinkId) -> Outcome {
        let (token, endpoint, is_own) = (self.next_token(id), self[id].endpoint, self[id].role.is_dialled);
        while let Some(route) = self.links[id].resumable.as_mut().and_then(|it| it.routes.pop())
            && let Some(Resumable { address: Some(address), routes, has_worked, .. }) =
                self.endpoints[id].resumable.as_deref()
        {
            let (serial, attr) = (split_token(token).1, self.ifaces.attr(route.iface).clone());
            let purpose = if is_own && !has_worked {
                Purpose::Resumable(serial)
            } else {
                Purpose::Resuming(serial, is_own)
            };
            let dial = Dial {
                hello: self.hello(endpoint, address, 0, purpose),
                token,
                has_alternative: self.has_alternative(route, routes),
            };
            match self.ifaces.transport(attr.id).connect(&address.entries[route.entry].address, &dial) {
                Ok(lane) => {
                    self.ifaces.opened(attr.id);
                    let (old, _) = self.change_lane(id, &attr, lane);
                    self.abandon_lane(old);
                    self.links[id].route = Some(route);
                    let Link { resumable, role, .. } = &mut self.links[id];
                    role.is_established = false;
                    resumable.iter_mut().for_each(|it| it.state = LaneState::Dialled(route));
                    self.send_journal(id);
                    return Ok(());
                }
                Err(error) => log!(Diag, "{error}"),
            }
        }
        Err(self[id].resumable.as_ref().and_then(|it| it.cause).unwrap_or(Status::UNREACHABLE))
    }

    pub fn abandon_lane(&mut self, at: IfaceLane) {
        self.ifaces.transport(at.iface).give_up_frames(at.lane);
        self.ifaces.close(at);
    }
}
