//! The cost model: which devices lead to a peer, best first, and where rendezvous starts.

use std::cmp::Reverse;

use ucx_plugin_api::{Reach, Scope};

use super::Protocols;
use crate::iface::{IfaceId, Ifaces};
use crate::wire::address::Address;

/// Routes are compared by the time of a message of this length.
const TYPICAL_MESSAGE: u64 = 4096;
const OTHER_NUMA_NODE_NS: u64 = 300;

/// A local device, and an entry of the peer's address.
#[derive(Clone, Copy)]
pub struct Route {
    pub iface: IfaceId,
    pub entry: usize,
    pub reach: Reach,
}

impl Protocols {
    /// The best comes last.
    pub(super) fn routes(&self, ifaces: &mut Ifaces, address: &Address) -> Vec<Route> {
        self.routes_from(ifaces, address, None)
    }

    /// The same, from one local device if it is given.
    pub(super) fn routes_from(
        &self,
        ifaces: &mut Ifaces,
        address: &Address,
        device: Option<&str>,
    ) -> Vec<Route> {
        let mut routes = Vec::new();
        let resources = self.resources.iter().enumerate();
        for (iface, resource) in
            resources.filter(|(_, own)| device.is_none_or(|device| device == own.info.name))
        {
            for (entry, remote) in address
                .entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| *entry.transport == resource.info.transport)
            {
                let reach = ifaces.transport(iface).reach(&remote.address);
                routes.extend((reach != Reach::No).then_some(Route { iface, entry, reach }));
            }
        }
        // A transport's routes stay together, and among them a sure one beats a faster one.
        let transport_cost = |iface: IfaceId| {
            let is_same = |other: &IfaceId| {
                self.resources[*other].info.transport == self.resources[iface].info.transport
            };
            ifaces.ids().filter(is_same).map(|iface| self.cost(iface)).min()
        };
        routes.sort_by_cached_key(|route| {
            (transport_cost(route.iface), Reverse(route.reach), self.cost(route.iface))
        });
        // The kernel picks the way out for a routed connection, so one attempt at each entry is enough.
        let mut tried = vec![false; address.entries.len()];
        routes.retain(|route| {
            !std::mem::replace(&mut tried[route.entry], true) || route.reach == Reach::Direct
        });
        routes.reverse();
        routes
    }

    fn cost(&self, iface: IfaceId) -> u64 {
        let traits = self.resources[iface].info.traits;
        let is_far = traits.numa_node >= 0 && traits.numa_node != self.numa_node;
        let time = u64::from(traits.latency_ns)
            + TYPICAL_MESSAGE * 1_000_000_000 / traits.bandwidth.max(1)
            + if is_far { OTHER_NUMA_NODE_NS } else { 0 };
        if self.context.options.expected_endpoints > traits.scales_to as usize { 2 * time } else { time }
    }

    /// The longest message that goes without waiting for its receiver.
    ///
    /// A rendezvous adds a round trip. Where it saves no copy of an expected message, it starts when that is
    /// a sixteenth of the transfer's time; where a device then moves the data, as soon as the two are equal.
    pub(super) fn eager_limit(&self, iface: IfaceId) -> usize {
        let (resource, thresholds) = (&self.resources[iface], self.context.config().rndv_thresh);
        let traits = resource.info.traits;
        let chosen = if traits.scope == Scope::Network { thresholds.inter } else { thresholds.intra };
        let round_trip = 2 * u128::from(traits.latency_ns) * u128::from(traits.bandwidth) / 1_000_000_000;
        let modelled = (round_trip * if resource.domain == 0 { 16 } else { 1 }).clamp(8 << 10, 512 << 10);
        chosen.map_or((modelled as usize).next_power_of_two(), |threshold| threshold.saturating_sub(1))
    }
}
