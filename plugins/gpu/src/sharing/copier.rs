//! The program's side: its lanes, and the peers whose memory it copies.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Location, Progress, Relay, Status, Ticket};

use super::Accesses;
use super::key::Key;
use super::peer::{Garbage, Peer};
use super::request::Requests;
use crate::driver::{Driver, Handle, Mapping, Queue, Side};
use crate::lanes::{Lanes, Setup};

pub struct Copier<D: Driver> {
    // Dropping the lanes waits for the copies that use the peers' areas.
    pub lanes: Lanes<D>,
    peers: Vec<Peer<D>>,
    requests: Requests,
    /// Held while the sweeper unmaps. The driver refuses to map an allocation where a freed one is still mapped.
    unmapping: Arc<Mutex<()>>,
}

fn find_peer<'a, D: Driver>(peers: &'a mut Vec<Peer<D>>, key: &Key, context: u64) -> &'a mut Peer<D> {
    match peers.iter().position(|peer| peer.is(key, context)) {
        Some(index) => &mut peers[index],
        None => peers.push_mut(Peer::connect(key, context)),
    }
}

impl<D: Driver> Copier<D> {
    pub fn new(setup: Arc<Setup<D>>) -> Self {
        Self {
            lanes: Lanes::new(setup),
            peers: Vec::new(),
            requests: Requests::default(),
            unmapping: Arc::default(),
        }
    }

    fn context_for(&self, near: Side) -> Result<u64, Status> {
        let context = near.context.or_else(|| self.lanes.any_context());
        context.or_else(|| self.lanes.setup.driver.pinner(near.address)).ok_or(Status::NO_DEVICE)
    }

    /// # Safety
    /// Both sides stay valid until the ticket has ended.
    pub unsafe fn copy_own(&mut self, key: &Key, accesses: Accesses<'_>) -> Result<Ticket, Status> {
        let found = self.lanes.setup.driver.identify(accesses.first.remote);
        let allocation = found.filter(|found| found.id == key.allocation.id).ok_or(Status::INVALID_ADDR)?;
        let start = Side::of(&Location { address: allocation.base, allocation }, 0)?;
        let steps = accesses.steps(start, allocation.base, allocation.length).ok_or(Status::INVALID_ADDR)?;
        let context = accesses.first.near.context.unwrap_or(allocation.context);
        let (lane, ticket, driver) = self.lanes.open(context)?;
        // SAFETY: the caller's contract.
        unsafe { lane.copy(driver, ticket, steps, None) };
        Ok(ticket)
    }

    /// # Safety
    /// The near side stays valid until the ticket has ended.
    pub unsafe fn copy_mapped(&mut self, key: &Key, accesses: Accesses<'_>) -> Result<Ticket, Status> {
        if key.handle == Handle::default() {
            return Err(Status::UNSUPPORTED);
        }
        let context = self.context_for(accesses.first.near)?;
        let (lane, ticket, driver) = self.lanes.open(context)?;
        let mapping = lane.import(key.process, &key.allocation, |queue| {
            find_peer(&mut self.peers, key, context);
            drop(self.unmapping.lock());
            queue.import(&key.handle, key.allocation.length)
        })?;
        let steps = accesses.steps(mapping.start(), key.allocation.base, mapping.length());
        // SAFETY: the caller's contract; the far sides lie within a mapping, which is kept.
        unsafe { lane.copy(driver, ticket, steps.ok_or(Status::OUT_OF_RANGE)?, Some(key.device)) };
        lane.keep(mapping);
        Ok(ticket)
    }

    /// # Safety
    /// The near side stays valid until `end_relay`.
    pub unsafe fn relay(&mut self, key: &Key, accesses: Accesses<'_>) -> Result<Relay, Status> {
        let context = self.context_for(accesses.first.near)?;
        // SAFETY: the caller's contract.
        unsafe {
            find_peer(&mut self.peers, key, context).add(&mut self.lanes, &mut self.requests, key, accesses)
        }
    }

    pub fn is_relaying(&self, relay: Relay) -> bool {
        self.requests.get(relay).is_some_and(|request| request.outcome(self.lanes.progress()).is_none())
    }

    pub fn end_relay(&mut self, relay: Relay) -> Result<(), Status> {
        let request = self.requests.remove(relay).ok_or(Status::NO_ELEM)?;
        while request.copies.outcome(self.lanes.progress()).is_none() {
            self.lanes.poll();
        }
        request.outcome(self.lanes.progress()).unwrap_or(Err(Status::CANCELED))
    }

    pub fn poll(&mut self) -> Progress {
        if !self.requests.is_empty() {
            self.peers.iter_mut().for_each(|peer| peer.advance(&mut self.lanes, &mut self.requests));
        }
        self.lanes.poll()
    }

    /// Unmaps what peers have freed. That may wait for the device, so the program's copies go on meanwhile.
    pub fn sweep(copier: &Mutex<Self>) {
        let (mut locked, mut garbage) = (copier.lock(), Garbage::new());
        let Self { lanes, peers, requests, unmapping } = &mut *locked;
        let gone: Vec<_> = peers.extract_if(.., |peer| !peer.sweep(lanes, requests, &mut garbage)).collect();
        let unmapping = unmapping.clone();
        let _unmapping = unmapping.lock();
        drop(locked);
        drop((garbage, gone));
    }
}
