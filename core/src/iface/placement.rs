//! Which devices a worker opens, and in which order. That is the order of its address too, so peers know it.

use std::sync::Arc;

use super::attr::Resource;
use super::seat::{Seat, local_rank};
use crate::config::Config;
use crate::topology::{Distances, LOCAL};

/// What a step of NUMA distance adds to a message's time. The other socket is about ten steps away.
const STEP_NS: u64 = 30;

/// Ports whose costs differ by no more than this fraction are equally good.
const EQUAL_WITHIN: u64 = 50;

/// A host with no more cards than this opens all transports on each.
const FEW_CARDS: usize = 2;

/// The transports on one port, the best first.
struct Port<'a> {
    resources: Vec<&'a Resource>,
    cost: u64,
}

impl Port<'_> {
    fn best(&self) -> &Resource {
        self.resources[0]
    }
}

/// Calls `open`, which says whether it could, for each resource that the worker should have. The worker keeps the seat.
///
/// A port must be open to be in the address. But those after the first carry only rails, GPUs' data and what the first
/// cannot, for which one transport is enough. So it is on the first, if all peers are known to choose the same.
pub fn place(
    resources: &[Arc<Resource>],
    (config, peers): (&Config, usize),
    mut open: impl FnMut(&Resource) -> bool,
) -> Option<Seat> {
    let (remote, local): (Vec<_>, Vec<_>) =
        resources.iter().map(Arc::as_ref).filter(|it| !it.is_idle).partition(|it| it.is_remote());
    local.into_iter().for_each(|resource| _ = open(resource));
    let mut ports = ports(&remote, peers);
    let seat = take_turns(&mut ports, config);
    let (has_many, mut is_brief) =
        (ports.iter().filter(|it| it.best().card().is_some()).count() > FEW_CARDS, config.unified_mode);
    for port in &ports {
        let mut has_any = false;
        for resource in &port.resources {
            let is_open = open(resource);
            has_any |= is_open;
            // Keys name every memory domain, so each needs its interface.
            if is_open && is_brief && resource.domain != 0 {
                break;
            }
        }
        is_brief |= has_any && has_many;
    }
    seat
}

/// The cheapest first.
fn ports<'a>(resources: &[&'a Resource], peers: usize) -> Vec<Port<'a>> {
    let mut ports: Vec<Port> = Vec::new();
    for &resource in resources {
        match ports.iter_mut().find(|port| port.best().info.name == resource.info.name) {
            Some(port) => port.resources.push(resource),
            None => ports.push(Port { resources: vec![resource], cost: 0 }),
        }
    }
    let node = |port: &Port| port.best().info.traits.numa_node;
    let placed: Vec<_> = ports.iter().filter(|port| node(port) >= 0).collect();
    let distances = match placed.iter().find(|port| node(port) != node(placed[0])) {
        Some(port) => Distances::read(port.best().card().map_or("".as_ref(), |card| &card.sysfs)),
        None => Distances::default(),
    };
    for port in &mut ports {
        port.resources.sort_by_key(|resource| resource.typical_time(peers));
        let steps = distances.to(node(port)).saturating_sub(LOCAL);
        port.cost = port.best().typical_time(peers) + STEP_NS * u64::from(steps);
    }
    ports.sort_by_key(|port| port.cost);
    ports
}

/// Turns each run of equals, so that the host's processes start at different ones.
fn take_turns(ports: &mut [Port], config: &Config) -> Option<Seat> {
    let is_equal = |one: &Port, other: &Port| other.cost <= one.cost + one.cost / EQUAL_WITHIN;
    let equals = ports.chunk_by(is_equal).next()?.iter();
    let cards: Vec<_> =
        equals.filter_map(|it| Some((&*it.best().info.name, &*it.best().card()?.sysfs))).collect();
    let turn = config.node_local_id.or_else(local_rank).unwrap_or(0);
    let is_chosen = config.single_net_device && config.node_local_id.is_some();
    let (card, seat) = (cards.len() > 1 && !is_chosen).then(|| Seat::take(&cards, turn)).flatten().unzip();
    for equals in ports.chunk_by_mut(is_equal) {
        equals.rotate_left(card.unwrap_or(turn) % equals.len());
    }
    seat
}
