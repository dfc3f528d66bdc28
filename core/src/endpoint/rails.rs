//! Rails: further lanes of an endpoint. Some share large messages with the main one, and some are dedicated to work that
//! belongs to certain cards: their atomics, and the data of the GPUs beside them.

use ucx_plugin_api::{Reach, Status, log};

use super::id::{EndpointId, LinkId};
use super::io::Io;
use super::link::{Link, Outflow};
use super::route::{Ends, Route};
use super::table::Endpoints;
use crate::wire::address::{Address, KeptAddress};
use crate::wire::header::{Header, VIOLATION};
use crate::wire::hello::Purpose;

/// The most lanes that share a message, the main one included.
pub const MAX_RAILS: usize = 4;

impl Endpoints {
    /// The main link or a rail that is for these ends. Any other link may be abandoned at any time.
    pub fn link_between(&self, id: EndpointId, ends: Ends) -> Option<LinkId> {
        let rails = self[id].links.iter().copied().filter(|&link| self[link].role.is_rail);
        self.main(id).into_iter().chain(rails).find(|&link| {
            let Link { attr, role, .. } = &self[link];
            !role.is_abandoned && (role.ends == Some(ends) || ends.allow(attr.domain, role.remote_domain))
        })
    }

    pub fn take_address(&mut self, id: EndpointId, packed: &[u8]) -> Result<(), Status> {
        let (address, endpoint) = (Address::unpack(packed).map_err(|_| VIOLATION)?, &mut self.table[id]);
        if endpoint.address.is_none() {
            // Its sender has dialled the rails for large messages.
            (endpoint.address, endpoint.has_sought_rails) = (Some(KeptAddress::new(&address)), true);
        }
        Ok(())
    }
}

impl Io {
    /// Dials further devices of the main link's kind, and further paths between them, once, when the first large message
    /// comes.
    #[inline]
    pub fn seek_rails(&mut self, main: LinkId) {
        let id = self[main].endpoint;
        if !self[id].has_sought_rails && !self.is_in_doubt(main) {
            self.table[id].has_sought_rails = true;
            self.dial_rails(id, main);
        }
    }

    fn dial_rails(&mut self, id: EndpointId, main: LinkId) -> Option<()> {
        let own = self[main].attr.clone();
        let is_shared = |&link: &LinkId| self[link].role.is_rail && !self[link].role.is_dedicated;
        if !own.is_remote() || self[main].resumable.is_some() || self[id].links.iter().any(is_shared) {
            return None;
        }
        let peer = &self[id].address()?;
        let first = self.route_of(main, peer)?;
        let (most, mut taken) = (MAX_RAILS.min(self.context.config().max_rndv_rails as usize), vec![first]);
        if self.ifaces.transport(own.id).multipath().is_some() {
            while taken.len() < most && self.dial(id, (peer, first), Purpose::Rail).is_ok() {
                taken.push(first);
            }
        }
        for route in self.rail_routes(main, peer).into_iter().rev() {
            let is_wanted = taken.len() < most && taken.iter().all(|other| route.is_apart_from(other));
            if is_wanted && self.dial(id, (peer, route), Purpose::Rail).is_ok() {
                taken.push(route);
            }
        }
        let paths = own.paths?[usize::from(first.reach == Reach::Routed)];
        for _ in 1..(paths as usize).min(MAX_RAILS / taken.len()) {
            taken.iter().for_each(|&route| _ = self.dial(id, (peer, route), Purpose::Rail));
        }
        Some(())
    }

    /// For a link that the peer has dialled, that is the likeliest one.
    fn route_of(&mut self, link: LinkId, peer: &Address) -> Option<Route> {
        let (iface, domain) = (self[link].attr.id, self[link].remote_domain());
        let is_it = |route: &Route| route.iface == iface && peer.entries[route.entry].domain == domain;
        self[link].route.or_else(|| self.routes(peer, None).into_iter().rfind(is_it))
    }

    /// The routes that are worth taking beside a link. A much slower rail would only make the last piece late.
    fn rail_routes(&mut self, link: LinkId, peer: &Address) -> Vec<Route> {
        let (mut routes, own) = (self.routes(peer, None), &self[link].attr);
        routes.retain(|route| {
            let other = self.ifaces.attr(route.iface);
            other.speaks == own.speaks
                && (route.reach == Reach::Direct || other.is_card())
                && other.info.traits.bandwidth >= own.info.traits.bandwidth / 4
                && other.info.traits.latency_ns < 2 * own.info.traits.latency_ns
        });
        routes
    }

    /// Where a rail that has had no answer could go instead. A dedicated one gives up its end here, but not the peer's.
    pub(super) fn other_rails(&mut self, rail: LinkId, own: Route, peer: &Address) -> Vec<Route> {
        let mut routes = self.rail_routes(rail, peer);
        let others = self[self[rail].endpoint].links.clone().into_iter().filter(|&link| link != rail);
        let taken: Vec<_> = others.filter_map(|link| self.route_of(link, peer)).collect();
        routes.retain(|route| match self[rail].role.ends {
            _ if *route == own => false,
            Some(ends) if ends.remote.is_empty() => route.iface == own.iface,
            Some(ends) => ends.remote.allows(peer.entries[route.entry].domain),
            None => taken.iter().all(|other| route.is_apart_from(other)),
        });
        routes
    }

    pub(super) fn replace_rail(&mut self, rail: LinkId, route: (&Address, Route)) {
        self.links[rail].role.is_abandoned = true;
        self.dial_rail(self[rail].endpoint, route, self[rail].role.ends);
    }

    fn dial_rail(&mut self, id: EndpointId, route: (&Address, Route), ends: Option<Ends>) -> Option<LinkId> {
        let dialled = self.dial(id, route, ends.map_or(Purpose::Rail, |_| Purpose::Dedicated));
        let link = dialled.inspect_err(|error| log!(Diag, "no further lane to a peer: {error}")).ok()?;
        self.links[link].role.ends = ends;
        Some(link)
    }

    /// Whether work for these ends can start: it has its link, or will get none. The first call dials that.
    pub fn has_way(&mut self, main: LinkId, ends: Ends) -> bool {
        let id = self[main].endpoint;
        if self.is_in_doubt(main) {
            return false;
        }
        let link =
            (!ends.are_free()).then(|| self.link_between(id, ends).or_else(|| self.dial_between(id, ends)));
        link.flatten().is_none_or(|link| !self.is_in_doubt(link))
    }

    fn dial_between(&mut self, id: EndpointId, ends: Ends) -> Option<LinkId> {
        let peer = &(!self[id].sought_ends.contains(&ends)).then(|| self[id].address())??;
        self.table[id].sought_ends.push(ends);
        let routes = self.routes(peer, None).into_iter();
        let domains =
            |route: &Route| (self.ifaces.attr(route.iface).domain, peer.entries[route.entry].domain);
        // With the peer's end free, only the domains of its links are sure to have keys.
        let is_linked = |domain| self[id].links.iter().any(|&link| self[link].remote_domain() == domain);
        let fitting = routes.filter(|route| ends.allow(domains(route).0, domains(route).1));
        let best = fitting.max_by_key(|route| is_linked(domains(route).1))?;
        self.dial_rail(id, (peer, best), Some(ends))
    }

    /// Lets a peer that has made no endpoint dial its own choice of cards, before the first RTS.
    #[inline]
    pub fn share_address(&mut self, main: LinkId) {
        let id = self[main].endpoint;
        if self[main].attr.is_card()
            && self[main].attr.domain != 0
            && !std::mem::replace(&mut self.table[id].has_shared_address, true)
        {
            let packed = self.address(true).pack();
            self.emit(main, Outflow::new(Header::OwnAddress { length: packed.len() as u64 }, packed));
        }
    }
}
