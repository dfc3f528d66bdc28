//! Whether a RoCE port has a way to another subnet. Without one, the kernel would take a second to refuse each peer there.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ucx_plugin_api::routing::{KernelTable, RoutingTable};

use crate::address::Locator;

/// Routes come and go with their links.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Routers {
    /// The index of the port's network interface.
    interface: u32,
    /// By subnet, each with its time.
    answers: Mutex<HashMap<u128, (bool, Instant)>>,
}

impl Routers {
    pub fn new(interface: u32) -> Self {
        Self { interface, answers: Mutex::default() }
    }

    pub fn lead(&self, own: &Locator, peer: &Locator) -> bool {
        let subnet = peer.gid.to_bits().unbounded_shr(128 - u32::from(own.prefix.min(128)));
        let answers = &mut *self.answers.lock();
        if answers.get(&subnet).is_none_or(|(_, asked)| asked.elapsed() > FRESH_FOR) {
            let (mut table, [from, to]) =
                (KernelTable::default(), [own, peer].map(|port| port.gid.to_canonical()));
            let route = table.lookup_through(to, Some(from), self.interface);
            // A kernel that does not even know the port's own address will not say.
            let leads =
                route.is_some_and(|it| it.interface == self.interface) || table.lookup(from, None).is_none();
            answers.insert(subnet, (leads, Instant::now()));
        }
        answers[&subnet].0
    }
}
