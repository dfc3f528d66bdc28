//! Which devices lead to a peer, best first.

use std::cmp::Reverse;

use foldhash::HashMap;
use ucx_plugin_api::Reach;

use crate::iface::{IfaceId, Ifaces};
use crate::memory::DomainSet;
use crate::wire::address::Address;

/// A local device, and an entry of the peer's address.
#[derive(Clone, Copy, PartialEq)]
pub struct Route {
    pub iface: IfaceId,
    pub entry: usize,
    pub reach: Reach,
}

impl Route {
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.iface != other.iface && self.entry != other.entry
    }
}

/// The memory domains between which some work should go, here and at the peer.
#[derive(Clone, Copy, PartialEq)]
pub struct Ends {
    pub local: DomainSet,
    pub remote: DomainSet,
}

impl Ends {
    pub fn are_free(self) -> bool {
        self.local.is_empty() && self.remote.is_empty()
    }

    pub fn allow(self, local: u8, remote: u8) -> bool {
        self.local.allows(local) && self.remote.allows(remote)
    }
}

/// Which cards here have reached which of any peer's, by the peer's number for its domain. The hosts of a cluster are
/// cabled alike, so that orders the routes to the next peer.
#[derive(Default)]
pub struct Pairs(HashMap<(IfaceId, u8), bool>);

impl Pairs {
    /// One silent peer does not count against a pair that has worked.
    pub fn note(&mut self, iface: IfaceId, domain: u8, has_worked: bool) {
        if domain != 0 {
            *self.0.entry((iface, domain)).or_default() |= has_worked;
        }
    }

    pub fn has_worked(&self, iface: IfaceId, domain: u8) -> Option<bool> {
        self.0.get(&(iface, domain)).copied()
    }
}

/// Those from one local device, if it is given. The best comes last.
pub fn routes(ifaces: &mut Ifaces, pairs: &Pairs, peer: &Address, device: Option<&str>) -> Vec<Route> {
    let mut routes = Vec::new();
    for iface in ifaces.ids() {
        for (entry, remote) in peer.entries.iter().enumerate() {
            let own = ifaces.attr(iface);
            if remote.transport == own.speaks && device.is_none_or(|device| device == own.info.name) {
                let reach = ifaces.transport(iface).reach(&remote.address);
                routes.extend((reach != Reach::No).then_some(Route { iface, entry, reach }));
            }
        }
    }
    // A transport's routes stay together. Each worker has its devices in the order that suits it, so early ones suit
    // both. A card has checked that it has a way to another subnet; of other devices a sure one comes first.
    routes.sort_by_cached_key(|route| {
        let (own, all) = (ifaces.attr(route.iface), ifaces.ids().map(|id| ifaces.attr(id)));
        let best = all.filter(|other| other.speaks == own.speaks).map(|other| other.typical_time).min();
        let is_doubtful = match own.is_card() {
            true => pairs.has_worked(own.id, peer.entries[route.entry].domain) == Some(false),
            false => route.reach != Reach::Direct,
        };
        (best, is_doubtful, route.iface + route.entry, Reverse(route.reach))
    });
    // The kernel picks the way out for a routed socket, so one attempt at each entry is enough.
    let mut tried = vec![false; peer.entries.len()];
    routes.retain(|route| {
        !std::mem::replace(&mut tried[route.entry], true)
            || route.reach == Reach::Direct
            || ifaces.attr(route.iface).is_card()
    });
    routes.reverse();
    routes
}
