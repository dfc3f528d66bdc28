//! Making endpoints and their lanes. A lane is dialled when there is first something to send.

use std::sync::Arc;

use ucx_plugin_api::{Dial, Error, Hello, Lane, Reach, Result, Scope, Status, Token, fail, log};

use super::directory::INTRODUCED;
use super::id::{EndpointId, LinkId, lane_token, next_key};
use super::io::Io;
use super::link::{Link, Resumable, Role};
use super::route::{Route, routes};
use super::state::{Endpoint, Owner};
use super::table::{Change, Endpoints};
use crate::config::Capability;
use crate::iface::{IfaceAttr, IfaceId};
use crate::wire::address::{Address, KeptAddress};
use crate::wire::hello::{Greeting, Purpose};

impl Endpoints {
    fn add_endpoint(&mut self, peer: u64, channels: [u64; 2]) -> EndpointId {
        let id = self.table.insert(Endpoint { peer, channels, ..Endpoint::default() });
        self.directory.insert(id, &self.table[id]);
        id
    }

    /// A client's endpoint, which queues its sends until `introduce`. Returns it and its channel.
    pub fn create_client(&mut self, random: u64) -> (EndpointId, u64) {
        let channel = INTRODUCED | random << 1;
        let (owner, channels) = (Owner::Application, [channel, channel + 1]);
        let client =
            Endpoint { owner, channels, is_introduced: true, is_watched: true, ..Endpoint::default() };
        (self.table.insert(client), channel)
    }

    /// A server's endpoint, which queues its sends until the client dials.
    pub fn create_server(&mut self, client: u64, channel: u64) -> EndpointId {
        let channel = INTRODUCED | channel & !1;
        let id = self.add_endpoint(client, [channel + 1, channel]);
        (self.table[id].owner, self.table[id].is_introduced) = (Owner::Application, true);
        id
    }

    /// Has the endpoint dial with nothing to send, so that its peer's death is noticed.
    pub fn watch(&mut self, id: EndpointId) {
        self.table.get_mut(id).into_iter().for_each(|endpoint| endpoint.is_watched = true);
    }

    fn add_link(&mut self, endpoint: EndpointId, attr: &Arc<IfaceAttr>, lane: Lane, role: Role) -> LinkId {
        let (id, attr) = (next_key(&mut self.links), attr.clone());
        let (route, search, twin, replay, resumable, has_gathered, heard, sent) = Default::default();
        self.table[endpoint].links.push(id);
        self.links.insert(Link {
            id,
            endpoint,
            attr,
            lane,
            role,
            route,
            search,
            twin,
            replay,
            resumable,
            has_gathered,
            heard,
            sent,
        })
    }

    pub fn accept(&mut self, attr: &Arc<IfaceAttr>, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        let (greeting, secret) = (Greeting::decode(hello)?, self.own.secret);
        if (greeting.secret[0] ^ secret[0]) | (greeting.secret[1] ^ secret[1]) != 0 {
            log!(Diag, "refused a connection that was meant for another worker");
            return Err(Status::UNREACHABLE);
        }
        let key = (greeting.dialler, greeting.channels[0]);
        let known = self.directory.find(key).filter(|&id| self.is_alive(id));
        let is_theirs = |&link: &LinkId| !self[link].role.is_dialled && !self[link].role.is_rail;
        let has_been_here = self.directory.has_failed(key)
            || known.is_some_and(|id| !self.is_healthy(id) || self[id].links.iter().any(is_theirs));
        let resumed = match greeting.purpose {
            Purpose::Resumable(serial) => Some((serial, true)),
            Purpose::Resuming(serial, is_theirs) => Some((serial, is_theirs)),
            Purpose::Main | Purpose::Retry | Purpose::Rail | Purpose::Dedicated => None,
        };
        match (greeting.purpose, resumed) {
            (_, Some(_)) if !attr.is_remote() || !self.capabilities().contains(Capability::Failover) => {
                return Err(Status::UNSUPPORTED);
            }
            (_, Some((serial, is_theirs)))
                if let Some(link) = known.and_then(|id| self.resumable_link(id, !is_theirs)) =>
            {
                return self.adopt_lane(link, attr, lane, serial);
            }
            (Purpose::Resuming(..), _) => return Err(Status::CONNECTION_RESET),
            (Purpose::Retry | Purpose::Resumable(_), _) if has_been_here => {
                return Err(Status::CONNECTION_RESET);
            }
            _ => {}
        }
        let id = match known {
            Some(id) if self[id].links.is_full() => return Err(Status::EXCEEDS_LIMIT),
            Some(id) => id,
            None if greeting.is_introduced => return Err(Status::CONNECTION_RESET),
            None => self.add_endpoint(greeting.dialler, greeting.channels),
        };
        self.table[id].capabilities = self.capabilities().shared_with(greeting.capabilities);
        let role = Role { remote_domain: greeting.domain, ..Role::of(greeting.purpose) };
        let (is_rail, link) = (role.is_rail, self.add_link(id, attr, lane, role));
        self.established(link);
        if resumed.is_some() {
            self.make_resumable(link, Resumable { address: self[id].address(), ..Resumable::default() });
        } else if let Some(dialled) = self.twin.take_if(|_| attr.is_loopback()) {
            (self.links[dialled].twin, self.links[link].twin) = (Some(link), Some(dialled));
        }
        self.report(Change::Accepted(attr.id));
        if !is_rail && self.is_healthy(id) {
            self.wake(id);
            match self.main(id) {
                Some(main) => self.report(Change::Collided(main, link)),
                None => self.set_main(link),
            }
            self.check_failover(id);
        }
        Ok(lane_token(link, 0))
    }

    pub fn established(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        (link.role.is_established, link.replay, link.search) = (true, None, None);
        self.pairs.note(link.attr.id, link.role.remote_domain, true);
        self.note_fallback(id);
    }

    /// The interface that carries the endpoint's messages, or that will.
    pub fn iface_of(&self, id: EndpointId) -> Option<IfaceId> {
        let endpoint = self.get(id)?;
        let next =
            endpoint.routes.last().map(|route| route.iface).or(endpoint.first_iface.map(IfaceId::from));
        self.main(id).map(|main| self[main].attr.id).or(next)
    }
}

impl Io {
    pub(super) fn routes(&mut self, address: &Address, device: Option<&str>) -> Vec<Route> {
        routes(&mut self.ifaces, &self.endpoints.pairs, address, device)
    }

    /// The interface of the best route.
    fn first_iface(&mut self, address: &Address) -> Result<IfaceId> {
        let Some(best) = self.routes(address, None).pop() else {
            let own = self.ifaces.ids().flat_map(|id| self.context.tcp.members(&self.ifaces.attr(id).info));
            let ours: Vec<_> = own.map(|own| format!("{}/{}", own.transport, own.name)).collect();
            let mut theirs: Vec<_> = address.entries.iter().map(|entry| &*entry.transport).collect();
            theirs.dedup();
            fail!(
                UNREACHABLE,
                "none of {} reaches the peer, which has {}; check UCX_TLS and UCX_NET_DEVICES on both sides",
                ours.join(", "),
                theirs.join(", ")
            );
        };
        Ok(best.iface)
    }

    fn set_peer(&mut self, id: EndpointId, address: &Address, first: IfaceId) {
        let (shared, endpoint) = (self.capabilities().shared_with(address.capabilities), &mut self.table[id]);
        (endpoint.peer, endpoint.capabilities) = (address.worker, shared);
        (endpoint.address, endpoint.first_iface) = (Some(KeptAddress::new(address)), Some(first as u16));
    }

    /// With `is_paired`, two endpoints from a worker to itself are each other's other side.
    pub fn create(&mut self, address: Address, is_paired: bool) -> Result<EndpointId> {
        let (first, peer, own) = (self.first_iface(&address)?, address.worker, self.worker_id());
        let channels = self.directory.next_channels(peer, is_paired && peer == own);
        let known = self.directory.find((peer, channels[0])).filter(|&id| self[id].owner != Owner::Closed);
        let id = known.unwrap_or_else(|| self.add_endpoint(peer, channels));
        self.table[id].owner = Owner::Application;
        self.set_peer(id, &address, first);
        Ok(id)
    }

    /// Tells an endpoint who its peer is. It keeps to `device`, if that leads there.
    pub fn introduce(&mut self, id: EndpointId, address: Address, device: Option<&str>) -> Result<()> {
        let first = self.first_iface(&address)?;
        self.set_peer(id, &address, first);
        if let Some(routes) =
            device.map(|_| self.routes(&address, device)).filter(|routes| !routes.is_empty())
        {
            let endpoint = &mut self.table[id];
            (endpoint.first_iface, endpoint.routes, endpoint.has_sought_rails) = (None, routes, true);
        }
        self.wake(id);
        Ok(())
    }

    /// Readies an endpoint that has given up its last lane to dial again.
    pub fn renew_routes(&mut self, id: EndpointId) {
        if self[id].closing.is_redialled
            && !self[id].can_dial()
            && let Some(address) = self[id].address()
            && let Err(error) = self.introduce(id, address, None)
        {
            log!(Error, "{error}");
            self.start_failing(id, error.status);
        }
    }

    /// How far the keys that come from this endpoint's peer have travelled.
    pub fn scope(&self, id: EndpointId) -> Scope {
        self.iface_of(id).map_or(Scope::Network, |iface| self.ifaces.attr(iface).info.traits.scope)
    }

    /// Gives the endpoint a main link. One to this very worker is accepted in that interface's next tick.
    pub fn dial_next_route(&mut self, id: EndpointId, is_retry: bool) -> Option<LinkId> {
        let (mut failure, address) =
            (Error::from(Status::UNREACHABLE), self[id].address().unwrap_or_default());
        if self.table[id].first_iface.take().is_some() {
            self.table[id].routes = self.routes(&address, None);
        }
        while let Some(route) = self.table[id].routes.pop() {
            match self.dial(id, (&address, route), if is_retry { Purpose::Retry } else { Purpose::Main }) {
                Ok(link) => {
                    self.set_main(link);
                    self.check_failover(id);
                    return Some(link);
                }
                Err(error) if error.status == Status::NO_RESOURCE && !is_retry => {
                    self.table[id].routes.push(route);
                    return None;
                }
                Err(error) => {
                    log!(Diag, "{error}");
                    // Finding no way through a router can take a second, and the next port would find none either.
                    let is_alike = |other: &Route| other.entry == route.entry && other.reach == Reach::Routed;
                    self.table[id]
                        .routes
                        .retain(|other| error.status != Status::UNREACHABLE || !is_alike(other));
                    failure = error;
                }
            }
        }
        if matches!(failure.status, Status::EXCEEDS_LIMIT | Status::NO_MEMORY) {
            log!(Error, "{failure}");
        }
        let status =
            if failure.status == Status::NOT_CONNECTED { Status::UNREACHABLE } else { failure.status };
        self.start_failing(id, status);
        None
    }

    /// Whether silence on a route should soon end the attempt. Other cards are probed instead.
    pub(super) fn has_alternative(&self, route: Route, untried: &[Route]) -> bool {
        let is_card = |route: &Route| self.ifaces.attr(route.iface).is_card();
        untried.iter().any(|other| !is_card(&route) || !is_card(other))
    }

    pub(super) fn dial(
        &mut self,
        id: EndpointId,
        (address, route): (&Address, Route),
        mut purpose: Purpose,
    ) -> Result<LinkId> {
        let (token, attr) = (lane_token(next_key(&mut self.links), 0), self.ifaces.attr(route.iface).clone());
        let (role @ Role { is_rail, .. }, endpoint) = (Role::of(purpose), &self.endpoints[id]);
        let entry = address
            .entries
            .get(route.entry)
            .filter(|_| !endpoint.links.is_full())
            .ok_or(Status::UNREACHABLE)?;
        let (may_move, has_alternative) = (
            !is_rail && !endpoint.routes.is_empty(),
            !is_rail && self.has_alternative(route, &endpoint.routes),
        );
        let (links, transport) = (&self.endpoints.links, self.ifaces.transport(attr.id));
        let is_resumable = purpose == Purpose::Main
            && attr.is_remote()
            && endpoint.wants_failover
            && endpoint.supports(Capability::Failover);
        if is_resumable {
            purpose = Purpose::Resumable(0);
        }
        let dial =
            Dial { hello: self.endpoints.hello(id, address, attr.domain, purpose), token, has_alternative };
        let lane = match transport.multipath().filter(|_| is_rail) {
            Some(multipath) => {
                let all =
                    endpoint.queue.main().into_iter().chain(endpoint.links.clone()).map(|link| &links[link]);
                let beside: Vec<_> =
                    all.filter(|link| link.attr.id == attr.id).map(|link| link.lane).collect();
                multipath.connect_rail(&entry.address, &dial, &beside)
            }
            None => transport.connect(&entry.address, &dial),
        }?;
        let (remote_domain, is_established) = (entry.domain, !attr.is_remote());
        let link =
            self.add_link(id, &attr, lane, Role { remote_domain, is_dialled: true, is_established, ..role });
        self.links[link].route = Some(route);
        self.ifaces.opened(attr.id);
        if is_resumable {
            self.start_resumable(link, route);
        } else if may_move && attr.is_remote() {
            self.links[link].replay = Some(Default::default());
        }
        self.twin = attr.is_loopback().then_some(link);
        Ok(link)
    }
}
