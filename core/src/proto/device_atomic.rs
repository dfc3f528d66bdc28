//! Atomics on a region whose owner has given them to a device. A processor's atomics would not exclude the
//! device's, so every peer goes through that device, the owner included. What the device lacks is built from
//! its compare-and-swap.

use ucx_plugin_api::{Operation, Status, Token, Transfer};

use super::zero_copy::DeviceWork;
use super::{EndpointId, FetchId, LinkId, Protocols};
use crate::iface::Ifaces;
use crate::memory::{Atomic, AtomicOp, RemoteKey};

pub struct DeviceAtomic {
    pub link: LinkId,
    fetch: FetchId,
    atomic: Atomic,
    address: u64,
    key: u64,
    /// What the 64-bit word is believed to hold, and what the device found there.
    guess: u64,
    found: u64,
}

impl DeviceAtomic {
    fn native(&self) -> Option<Operation> {
        match self.atomic {
            Atomic { op: AtomicOp::Add, width: 8, operand, .. } => Some(Operation::FetchAdd(operand)),
            Atomic { op: AtomicOp::CompareSwap, width: 8, operand, compare } => {
                Some(Operation::CompareSwap(compare, operand))
            }
            _ => None,
        }
    }

    pub fn transfer(&mut self, token: Token) -> Transfer {
        let replacement = self.atomic.result_in(self.guess, self.address);
        let operation = self.native().unwrap_or(Operation::CompareSwap(self.guess, replacement));
        let (local, remote) = ((&raw mut self.found).cast(), self.address & !7);
        Transfer { operation, local, length: 8, local_handle: 0, remote, remote_key: self.key, token }
    }
}

impl Protocols {
    pub(super) fn start_device_atomic(
        &mut self,
        ifaces: &mut Ifaces,
        fetch: FetchId,
        atomic: Atomic,
        key: &RemoteKey,
        address: u64,
    ) {
        let (id, domain) = (self.fetches[fetch].endpoint, key.atomic_domain);
        // Any other link may be abandoned at any time.
        let is_suitable = |&link: &LinkId| {
            (self.endpoints[id].main == Some(link) || self.links[link].is_rail)
                && self.links[link].remote_domain == domain
                && self.resources[self.links[link].wire.iface].info.traits.atomics
        };
        let link = self.endpoints[id].links.iter().copied().find(is_suitable);
        match link.or_else(|| self.dial_for_atomics(ifaces, id, domain)).zip(key.device_keys.get(domain)) {
            Some((link, device_key)) => {
                if self.endpoints[id].main != Some(link) {
                    self.settle_main(id, key, address);
                }
                let key = device_key;
                self.fetches[fetch].is_device_work = true;
                let atomic = Box::new(DeviceAtomic { link, fetch, atomic, address, key, guess: 0, found: 0 });
                self.wake(id).devices.queue.push_back(DeviceWork::Atomic(atomic));
            }
            None => self.end_fetch(fetch, Status::UNSUPPORTED),
        }
    }

    pub(super) fn continue_atomic(&mut self, id: EndpointId, mut atomic: Box<DeviceAtomic>, status: Status) {
        if status.is_error() || atomic.native().is_some() || atomic.found == atomic.guess {
            self.fetched(atomic.fetch, atomic.atomic.operand_in(atomic.found, atomic.address), status);
        } else {
            atomic.guess = atomic.found;
            self.wake(id).devices.queue.push_front(DeviceWork::Atomic(atomic));
        }
    }
}
