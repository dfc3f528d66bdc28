//! Making endpoints and their lanes. A lane is dialled when there is first something to send.

use std::collections::VecDeque;

use foldhash::HashMap;
use ucx_plugin_api::{Dial, Error, Hello, Lane, Reach, Result, Scope, Status, Token, fail, log};

use super::endpoint::{Endpoint, Health, Owner};
use super::link::Link;
use super::route::Route;
use super::{EndpointId, Event, LinkId, Protocols, to_word};
use crate::iface::{IfaceId, IfaceLane, Ifaces};
use crate::wire::address::Address;
use crate::wire::hello::Greeting;

/// Channels on which a worker's endpoints to itself are paired with each other.
const PAIRED: u64 = 1 << 62;
/// Channels that a client has drawn at random.
const INTRODUCED: u64 = 1 << 63;
/// Replaces a channel that both sides were finished with before the application made this side.
const RENEWED: u64 = 1 << 61;
const REMEMBERED: usize = 256;
const MAX_RAILS: u32 = 4;

pub enum Change {
    Accepted(IfaceId),
    Ended(LinkId, Status),
    /// The peer has read this many frames of the link.
    Echoed(LinkId, u64),
    /// The protocols cannot go on with the endpoint.
    Broken(EndpointId, Status),
}

/// Finds endpoints by their peer and their channel here.
#[derive(Default)]
pub struct Directory {
    endpoints: HashMap<(u64, u64), EndpointId>,
    /// How many endpoints have been made to each peer, by kind of channel.
    made: HashMap<(u64, u64), u64>,
    /// Channels that failed lately. The peer may not know that their frames arrived, and try again.
    failed: VecDeque<(u64, u64)>,
    /// Channels that were closed lately with no application on this side. The peer's side may linger.
    finished: VecDeque<(u64, u64)>,
}

impl Directory {
    pub fn remove(&mut self, id: EndpointId, endpoint: &Endpoint) {
        let key = (endpoint.peer, endpoint.channels[0]);
        if self.endpoints.get(&key) == Some(&id) {
            self.endpoints.remove(&key);
        }
    }

    pub fn remember_failure(&mut self, endpoint: &Endpoint) {
        remember(&mut self.failed, endpoint);
    }

    pub fn remember_finished(&mut self, endpoint: &Endpoint) {
        remember(&mut self.finished, endpoint);
    }
}

fn remember(channels: &mut VecDeque<(u64, u64)>, endpoint: &Endpoint) {
    channels.truncate(REMEMBERED - 1);
    channels.push_front((endpoint.peer, endpoint.channels[0]));
}

impl Protocols {
    fn add_endpoint(&mut self, peer: u64, channels: [u64; 2]) -> EndpointId {
        let id = self.endpoints.insert(Endpoint { peer, channels, ..Endpoint::default() });
        self.directory.endpoints.insert((peer, channels[0]), id);
        id
    }

    fn checked_routes(&self, ifaces: &mut Ifaces, address: &Address) -> Result<Vec<Route>> {
        let routes = self.routes(ifaces, address);
        if routes.is_empty() {
            let ours: Vec<_> = self
                .resources
                .iter()
                .flat_map(|own| self.context.tcp.members(&own.info))
                .map(|own| format!("{}/{}", own.transport, own.name))
                .collect();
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

    /// With `is_paired`, two endpoints from a worker to itself are each other's other side.
    pub fn create_endpoint(
        &mut self,
        ifaces: &mut Ifaces,
        address: Address,
        is_paired: bool,
    ) -> Result<EndpointId> {
        let (routes, peer) = (self.checked_routes(ifaces, &address)?, address.worker);
        let kind = if is_paired && peer == self.id { PAIRED } else { 0 };
        let made = self.directory.made.entry((peer, kind)).or_default();
        let channel = kind | std::mem::replace(made, *made + 1);
        let channel =
            if self.directory.finished.contains(&(peer, channel)) { channel | RENEWED } else { channel };
        let known = self.directory.endpoints.get(&(peer, channel)).copied();
        let id = known.filter(|&id| self.endpoints[id].owner != Owner::Closed);
        let id =
            id.unwrap_or_else(|| self.add_endpoint(peer, [channel, channel ^ u64::from(kind == PAIRED)]));
        let endpoint = &mut self.endpoints[id];
        (endpoint.owner, endpoint.address, endpoint.routes) = (Owner::Application, Some(address), routes);
        if let Health::Failed(status) = endpoint.health {
            self.events.push_back(Event::Failed {
                endpoint: id,
                status,
                is_orderly: endpoint.peer_said_goodbye,
            });
        }
        self.list_stream(id);
        Ok(id)
    }

    /// Dials now, so that the peer's death is noticed even if nothing is ever sent to it.
    pub fn watch(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        if let Some(endpoint) = self.endpoints.get_mut(id) {
            endpoint.is_watched = true;
            self.pump_now(ifaces, id);
        }
    }

    /// A client's endpoint, which queues its sends until `introduce`. Returns it and its channel.
    pub fn create_client_endpoint(&mut self, random: u64) -> (EndpointId, u64) {
        let channel = INTRODUCED | random << 1;
        let (owner, channels) = (Owner::Application, [channel, channel + 1]);
        (
            self.endpoints.insert(Endpoint {
                owner,
                channels,
                is_introduced: true,
                is_watched: true,
                ..Endpoint::default()
            }),
            channel,
        )
    }

    /// A server's endpoint, which queues its sends until the client dials.
    pub fn create_server_endpoint(&mut self, client: u64, channel: u64) -> EndpointId {
        let channel = INTRODUCED | channel & !1;
        let id = self.add_endpoint(client, [channel + 1, channel]);
        (self.endpoints[id].owner, self.endpoints[id].is_introduced) = (Owner::Application, true);
        id
    }

    pub fn introduce(&mut self, ifaces: &mut Ifaces, id: EndpointId, address: Address) -> Result<()> {
        let routes = self.checked_routes(ifaces, &address)?;
        let endpoint = self.wake(id);
        (endpoint.peer, endpoint.routes, endpoint.address) = (address.worker, routes, Some(address));
        Ok(())
    }

    /// Keeps an endpoint that has yet to dial to one device, if that leads to the peer.
    pub fn confine(&mut self, ifaces: &mut Ifaces, id: EndpointId, device: &str) {
        let routes = self.endpoints[id]
            .address
            .as_ref()
            .map(|address| self.routes_from(ifaces, address, Some(device)));
        if let Some(routes) = routes.filter(|routes| !routes.is_empty()) {
            (self.endpoints[id].routes, self.endpoints[id].has_sought_rails) = (routes, true);
        }
    }

    /// Gives an endpoint that needs one its main link, if it can yet.
    #[cold]
    pub(super) fn connect(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> Option<LinkId> {
        let endpoint = &self.endpoints[id];
        if !endpoint.has_output() && endpoint.owner == Owner::Closed {
            self.retire(ifaces, id);
            return None;
        }
        let best = endpoint.routes.last().filter(|_| endpoint.has_output() || endpoint.is_watched)?;
        // The peer may have dialled already, and one lane serves both.
        self.has_unreported_events |= ifaces.tick(best.iface, self) > 0;
        self.tidy(ifaces);
        let endpoint = self.endpoints.get(id).filter(|endpoint| endpoint.health == Health::Good)?;
        endpoint
            .main
            .or_else(|| self.dial_next_route(ifaces, id, false))
            .inspect(|_| self.announce(ifaces, id))
    }

    pub(super) fn dial_next_route(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        is_retry: bool,
    ) -> Option<LinkId> {
        let mut failure = Error::from(Status::UNREACHABLE);
        while let Some(route) = self.endpoints[id].routes.pop() {
            match self.dial(ifaces, id, route, false, is_retry) {
                Ok(link) => {
                    self.endpoints[id].main = Some(link);
                    return Some(link);
                }
                Err(error) if error.status == Status::NO_RESOURCE && !is_retry => {
                    self.endpoints[id].routes.push(route);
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
        self.start_failing(
            id,
            if failure.status == Status::NOT_CONNECTED { Status::UNREACHABLE } else { failure.status },
        );
        None
    }

    fn dial(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        route: Route,
        is_rail: bool,
        is_retry: bool,
    ) -> Result<LinkId> {
        let endpoint = &self.endpoints[id];
        let address =
            endpoint.address.as_ref().filter(|_| !endpoint.links.is_full()).ok_or(Status::UNREACHABLE)?;
        let [here, there] = endpoint.channels;
        let greeting = Greeting {
            secret: address.secret,
            dialler: self.id,
            channels: [there, here],
            domain: self.resources[route.iface].domain,
            is_rail,
            is_introduced: endpoint.is_introduced,
            is_retry,
        };
        let (entry, has_alternative) =
            (address.entries[route.entry].clone(), !is_rail && !endpoint.routes.is_empty());
        let links = endpoint.main.iter().chain(&endpoint.links).map(|&link| self.links[link].wire);
        let beside: Vec<_> = links.filter(|wire| wire.iface == route.iface).map(|wire| wire.lane).collect();
        let link = self.add_link(id, IfaceLane { iface: route.iface, lane: Lane(0) }, entry.domain, is_rail);
        let dial = Dial { hello: greeting.encode(), token: Token(to_word(link)), has_alternative };
        let transport = ifaces.transport(route.iface);
        let lane = match transport.multipath().filter(|_| is_rail) {
            Some(multipath) => multipath.connect_rail(&entry.address, &dial, &beside),
            None => transport.connect(&entry.address, &dial),
        };
        let lane = lane.inspect_err(|_| _ = self.remove_link(link))?;
        ifaces.opened(route.iface);
        let made = &mut self.links[link];
        (made.wire.lane, made.is_dialled) = (lane, true);
        made.is_established = self.resources[route.iface].info.traits.scope != Scope::Network;
        made.replay = (has_alternative && !made.is_established).then(Default::default);
        if self.resources[route.iface].is_loopback() {
            self.unmatched_twin = Some(link);
            ifaces.tick(route.iface, self);
            self.unmatched_twin = None;
        }
        Ok(link)
    }

    fn add_link(
        &mut self,
        endpoint: EndpointId,
        wire: IfaceLane,
        remote_domain: u8,
        is_rail: bool,
    ) -> LinkId {
        let link = self.links.insert(Link {
            endpoint,
            wire,
            remote_domain,
            is_rail,
            is_dialled: false,
            is_established: true,
            is_abandoned: false,
            twin: None,
            replay: None,
            backlog: VecDeque::new(),
            has_gathered: false,
            inflow: Default::default(),
            frames: 0,
            sent: 0,
            eager_limit: self.eager_limit(wire.iface),
        });
        self.endpoints[endpoint].links.push(link);
        link
    }

    pub(super) fn remove_link(&mut self, id: LinkId) -> Option<Link> {
        let link = self.links.remove(id)?;
        let endpoint = &mut self.endpoints[link.endpoint];
        endpoint.links.retain(|other| *other != id);
        if endpoint.main.take_if(|main| *main == id).is_some() {
            endpoint.express = None;
        }
        Some(link)
    }

    /// For an endpoint that is about to end with work undone, so that nothing waits for a peer that does not read.
    pub(super) fn give_up_frames(&self, ifaces: &mut Ifaces, id: EndpointId) {
        for wire in self.endpoints[id].links.iter().map(|&link| self.links[link].wire) {
            ifaces.transport(wire.iface).give_up_frames(wire.lane);
        }
    }

    pub(super) fn accept_lane(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        let greeting = Greeting::decode(hello)?;
        if (greeting.secret[0] ^ self.secret[0]) | (greeting.secret[1] ^ self.secret[1]) != 0 {
            log!(Diag, "refused a connection that was meant for another worker");
            return Err(Status::UNREACHABLE);
        }
        let key = (greeting.dialler, greeting.channels[0]);
        let known = self.directory.endpoints.get(&key).copied().filter(|&id| self.is_alive(id));
        let has_been_here = self.directory.failed.contains(&key)
            || known.is_some_and(|id| {
                let endpoint = &self.endpoints[id];
                let is_theirs = |&link: &LinkId| !self.links[link].is_dialled && !self.links[link].is_rail;
                endpoint.health != Health::Good || endpoint.links.iter().any(is_theirs)
            });
        let id = match known {
            _ if greeting.is_retry && has_been_here => return Err(Status::CONNECTION_RESET),
            Some(id) if self.endpoints[id].links.is_full() => return Err(Status::EXCEEDS_LIMIT),
            Some(id) => id,
            None if greeting.is_introduced => return Err(Status::CONNECTION_RESET),
            None => self.add_endpoint(greeting.dialler, greeting.channels),
        };
        let link =
            self.add_link(id, IfaceLane { iface: self.iface, lane }, greeting.domain, greeting.is_rail);
        if let Some(dialler) = self.unmatched_twin.take() {
            (self.links[dialler].twin, self.links[link].twin) = (Some(link), Some(dialler));
        }
        self.changes.push(Change::Accepted(self.iface));
        if !greeting.is_rail && self.endpoints[id].health == Health::Good {
            let main = *self.wake(id).main.get_or_insert(link);
            self.note_crossing(main, link);
        }
        Ok(Token(to_word(link)))
    }

    /// Dials further devices of the main link's kind, once, when the first large message comes.
    pub(super) fn seek_rails(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        let Some(main) = endpoint.main.filter(|_| !std::mem::replace(&mut endpoint.has_sought_rails, true))
        else {
            return;
        };
        let (endpoint, main) = (&self.endpoints[id], self.links[main].wire.iface);
        let own = self.resources[main].clone();
        let has_rails = endpoint.links.iter().any(|&link| self.links[link].is_rail);
        let Some(address) =
            endpoint.address.as_ref().filter(|_| own.info.traits.scope == Scope::Network && !has_rails)
        else {
            return;
        };
        let routes = self.routes(ifaces, address);
        let mut taken: Vec<Route> =
            routes.iter().rfind(|route| route.iface == main).copied().into_iter().collect();
        let most = self.context.config().max_rndv_rails.min(MAX_RAILS) as usize;
        if let (Some(&route), Some(_)) = (taken.first(), ifaces.transport(main).multipath()) {
            while taken.len() < most && self.dial(ifaces, id, route, true, false).is_ok() {
                taken.push(route);
            }
        }
        for &route in routes.iter().rev() {
            let info = &self.resources[route.iface].info;
            // A much slower rail would only make the last piece late.
            let is_worth_it = info.transport == own.info.transport
                && route.reach == Reach::Direct
                && info.traits.bandwidth >= own.info.traits.bandwidth / 4
                && info.traits.latency_ns < 2 * own.info.traits.latency_ns;
            let is_apart = taken.iter().all(|other| other.iface != route.iface && other.entry != route.entry);
            let is_wanted = taken.len() < most;
            if is_worth_it && is_apart && is_wanted && self.dial(ifaces, id, route, true, false).is_ok() {
                taken.push(route);
            }
        }
    }

    pub(super) fn dial_for_atomics(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        domain: u8,
    ) -> Option<LinkId> {
        let address = self.endpoints[id].address.as_ref()?;
        let is_suitable = |route: &Route| {
            address.entries[route.entry].domain == domain && self.resources[route.iface].info.traits.atomics
        };
        let route = self.routes(ifaces, address).into_iter().rfind(is_suitable)?;
        self.dial(ifaces, id, route, true, false).inspect_err(|error| log!(Error, "{error}")).ok()
    }
}
