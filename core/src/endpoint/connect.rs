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
use crate::wire::address::Address;
use crate::wire::hello::{Greeting, Purpose};

const MAX_RAILS: u32 = 4;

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
        let (twin, replay, resumable, has_gathered, heard, sent) = Default::default();
        self.table[endpoint].links.push(id);
        self.links.insert(Link {
            id,
            endpoint,
            attr,
            lane,
            role,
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
            Purpose::Main | Purpose::Retry | Purpose::Rail => None,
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
        let is_rail = greeting.purpose == Purpose::Rail;
        let role = Role { remote_domain: greeting.domain, is_rail, is_established: true, ..Role::default() };
        let link = self.add_link(id, attr, lane, role);
        if resumed.is_some() {
            self.make_resumable(
                link,
                Resumable { address: self[id].address.clone(), ..Resumable::default() },
            );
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

    pub fn established(&mut self, link: LinkId) {
        if let Some(link) = self.links.get_mut(link) {
            (link.role.is_established, link.replay) = (true, None);
        }
    }

    /// The interface that carries the endpoint's messages, or that will.
    pub fn iface_of(&self, id: EndpointId) -> Option<IfaceId> {
        let route = self.get(id)?.routes.last();
        self.main(id).map(|main| self[main].attr.id).or(route.map(|route| route.iface))
    }
}

impl Io {
    fn routes(&mut self, id: EndpointId, device: Option<&str>) -> Vec<Route> {
        let (Endpoints { table, context, .. }, ifaces) = (&self.endpoints, &mut self.ifaces);
        let find = |address| routes(ifaces, (context, self.numa_node), address, device);
        table[id].address.as_ref().map(find).unwrap_or_default()
    }

    fn checked_routes(&mut self, address: &Address) -> Result<Vec<Route>> {
        let routes = routes(&mut self.ifaces, (&self.endpoints.context, self.numa_node), address, None);
        if routes.is_empty() {
            let own = self.ifaces.ids().flat_map(|id| self.context.tcp.members(&self.ifaces.attr(id).info));
            let ours: Vec<_> = own.map(|own| format!("{}/{}", own.transport, own.name)).collect();
            let theirs: Vec<_> = address.entries.iter().map(|entry| &*entry.transport).collect();
            fail!(
                UNREACHABLE,
                "none of {} reaches the peer, which has {}; check UCX_TLS and UCX_NET_DEVICES on both sides",
                ours.join(", "),
                theirs.join(", ")
            );
        }
        Ok(routes)
    }

    fn set_peer(&mut self, id: EndpointId, address: Address, routes: Vec<Route>) {
        let (shared, endpoint) = (self.capabilities().shared_with(address.capabilities), &mut self.table[id]);
        (endpoint.peer, endpoint.capabilities) = (address.worker, shared);
        (endpoint.address, endpoint.routes) = (Some(address), routes);
    }

    /// With `is_paired`, two endpoints from a worker to itself are each other's other side.
    pub fn create(&mut self, address: Address, is_paired: bool) -> Result<EndpointId> {
        let (routes, peer, own) = (self.checked_routes(&address)?, address.worker, self.worker_id());
        let channels = self.directory.next_channels(peer, is_paired && peer == own);
        let known = self.directory.find((peer, channels[0])).filter(|&id| self[id].owner != Owner::Closed);
        let id = known.unwrap_or_else(|| self.add_endpoint(peer, channels));
        self.table[id].owner = Owner::Application;
        self.set_peer(id, address, routes);
        Ok(id)
    }

    /// Tells an endpoint who its peer is. It keeps to `device`, if that leads there.
    pub fn introduce(&mut self, id: EndpointId, address: Address, device: Option<&str>) -> Result<()> {
        let routes = self.checked_routes(&address)?;
        self.set_peer(id, address, routes);
        if let Some(routes) = device.map(|_| self.routes(id, device)).filter(|routes| !routes.is_empty()) {
            (self.table[id].routes, self.table[id].has_sought_rails) = (routes, true);
        }
        self.wake(id);
        Ok(())
    }

    /// Readies an endpoint that has given up its last lane to dial again.
    pub fn renew_routes(&mut self, id: EndpointId) {
        let Endpoint { address, closing, routes, .. } = &self[id];
        if let Some(address) = address.as_ref().filter(|_| closing.is_redialled && routes.is_empty()).cloned()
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
        let mut failure = Error::from(Status::UNREACHABLE);
        while let Some(route) = self.table[id].routes.pop() {
            match self.dial(id, route, if is_retry { Purpose::Retry } else { Purpose::Main }) {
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

    fn dial(&mut self, id: EndpointId, route: Route, mut purpose: Purpose) -> Result<LinkId> {
        let (token, attr) = (lane_token(next_key(&mut self.links), 0), self.ifaces.attr(route.iface).clone());
        let (Endpoints { table, links, .. }, transport) = (&self.endpoints, self.ifaces.transport(attr.id));
        let (endpoint, is_rail) = (&table[id], purpose == Purpose::Rail);
        let address =
            endpoint.address.as_ref().filter(|_| !endpoint.links.is_full()).ok_or(Status::UNREACHABLE)?;
        let is_resumable = purpose == Purpose::Main
            && attr.is_remote()
            && endpoint.wants_failover
            && endpoint.supports(Capability::Failover);
        if is_resumable {
            purpose = Purpose::Resumable(0);
        }
        let (entry, has_alternative) =
            (&address.entries[route.entry], !is_rail && !endpoint.routes.is_empty());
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
        let role = Role { remote_domain, is_rail, is_dialled: true, is_established, is_abandoned: false };
        let link = self.add_link(id, &attr, lane, role);
        self.ifaces.opened(attr.id);
        if is_resumable {
            self.start_resumable(link, route);
        } else if has_alternative && attr.is_remote() {
            self.links[link].replay = Some(Default::default());
        }
        self.twin = attr.is_loopback().then_some(link);
        Ok(link)
    }

    /// Dials further devices of the main link's kind, once, when the first large message comes.
    pub fn seek_rails(&mut self, main: LinkId) {
        let id = self[main].endpoint;
        if std::mem::replace(&mut self.table[id].has_sought_rails, true)
            || !self[main].attr.is_remote()
            || self[main].resumable.is_some()
            || self[id].links.iter().any(|&link| self[link].role.is_rail)
        {
            return;
        }
        let (own, routes) = (self[main].attr.clone(), self.routes(id, None));
        let mut taken = Vec::from_iter(routes.iter().rfind(|route| route.iface == own.id).copied());
        let most = self.context.config().max_rndv_rails.min(MAX_RAILS) as usize;
        if let (Some(&route), Some(_)) = (taken.first(), self.ifaces.transport(own.id).multipath()) {
            while taken.len() < most && self.dial(id, route, Purpose::Rail).is_ok() {
                taken.push(route);
            }
        }
        for &route in routes.iter().rev() {
            let info = &self.ifaces.attr(route.iface).info;
            // A much slower rail would only make the last piece late.
            let is_worth_it = info.transport == own.info.transport
                && route.reach == Reach::Direct
                && info.traits.bandwidth >= own.info.traits.bandwidth / 4
                && info.traits.latency_ns < 2 * own.info.traits.latency_ns;
            let is_apart = taken.iter().all(|other| other.iface != route.iface && other.entry != route.entry);
            if is_worth_it && is_apart && taken.len() < most && self.dial(id, route, Purpose::Rail).is_ok() {
                taken.push(route);
            }
        }
    }

    /// A link whose device does atomics in the peer's memory domain. It is dialled if need be.
    pub fn link_for_atomics(&mut self, id: EndpointId, domain: u8) -> Option<LinkId> {
        // Any other link may be abandoned at any time.
        let lasts = |&link: &LinkId| self.main(id) == Some(link) || self[link].role.is_rail;
        let fits =
            |&link: &LinkId| self[link].role.remote_domain == domain && self[link].attr.info.traits.atomics;
        self[id].links.iter().copied().filter(lasts).find(fits).or_else(|| {
            let (routes, entries) = (self.routes(id, None), &self[id].address.as_ref()?.entries);
            let fits = |route: &Route| {
                entries[route.entry].domain == domain && self.ifaces.attr(route.iface).info.traits.atomics
            };
            let route = routes.into_iter().rfind(fits)?;
            self.dial(id, route, Purpose::Rail).inspect_err(|error| log!(Error, "{error}")).ok()
        })
    }
}
