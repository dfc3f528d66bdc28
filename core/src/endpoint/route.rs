//! The cost model: which devices lead to a peer, best first.

use std::cmp::Reverse;

use ucx_plugin_api::Reach;

use crate::context::Context;
use crate::iface::{IfaceAttr, IfaceId, Ifaces};
use crate::wire::address::Address;

/// Routes are compared by the time of a message of this length.
const TYPICAL_MESSAGE: u64 = 4096;
const OTHER_NUMA_NODE_NS: u64 = 300;

/// A local device, and an entry of the peer's address.
#[derive(Clone, Copy, PartialEq)]
pub struct Route {
    pub iface: IfaceId,
    pub entry: usize,
    pub reach: Reach,
}

/// For a worker on this NUMA node; those from one local device, if it is given. The best comes last.
pub fn routes(ifaces: &mut Ifaces, own: (&Context, i32), peer: &Address, device: Option<&str>) -> Vec<Route> {
    let ((context, node), mut routes) = (own, Vec::new());
    for iface in ifaces.ids() {
        for (entry, remote) in peer.entries.iter().enumerate() {
            let own = &ifaces.attr(iface).info;
            if *remote.transport == own.transport && device.is_none_or(|device| device == own.name) {
                let reach = ifaces.transport(iface).reach(&remote.address);
                routes.extend((reach != Reach::No).then_some(Route { iface, entry, reach }));
            }
        }
    }
    let cost = |attr: &IfaceAttr| {
        let traits = attr.info.traits;
        let is_far = traits.numa_node >= 0 && traits.numa_node != node;
        let time = u64::from(traits.latency_ns)
            + TYPICAL_MESSAGE * 1_000_000_000 / traits.bandwidth.max(1)
            + if is_far { OTHER_NUMA_NODE_NS } else { 0 };
        if context.options.expected_endpoints > traits.scales_to as usize { 2 * time } else { time }
    };
    let turn = context.config().node_local_id.filter(|_| context.config().single_net_device);
    // A transport's routes stay together, and among them a sure one beats a faster one.
    routes.sort_by_cached_key(|route| {
        let (own, all) = (ifaces.attr(route.iface), ifaces.ids().map(|id| ifaces.attr(id)));
        let alike = all.filter(|other| other.info.transport == own.info.transport);
        let best = alike.clone().map(|other| cost(other)).min().unwrap_or(0);
        let equals = alike.filter(|other| cost(other) <= best + best / 20);
        let chosen = turn.and_then(|turn| equals.clone().nth(turn % equals.count()));
        (best, Reverse(route.reach), chosen.is_none_or(|it| it.id != own.id), cost(own))
    });
    // The kernel picks the way out for a routed connection, so one attempt at each entry is enough.
    let mut tried = vec![false; peer.entries.len()];
    routes.retain(|route| !std::mem::replace(&mut tried[route.entry], true) || route.reach == Reach::Direct);
    routes.reverse();
    routes
}
