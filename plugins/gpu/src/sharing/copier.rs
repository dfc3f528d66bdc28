//! The program's side: its lanes, and the peers whose memory it copies.

use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Location, Progress, Relay, Status, Ticket};

use super::Access;
use super::errand::Errands;
use super::offer::Offer;
use super::peer::{Garbage, Peer};
use crate::driver::{Driver, Handle, Mapping, Queue, Side, Step};
use crate::lanes::{Lanes, Setup};

pub struct Copier<D: Driver> {
    // Dropping the lanes waits for the copies that use the peers' areas.
    pub lanes: Lanes<D>,
    peers: Vec<Peer<D>>,
    errands: Errands,
    /// Held while the sweeper unmaps. The driver refuses to map an allocation where a freed one is still mapped.
    unmapping: Arc<Mutex<()>>,
}

fn find_peer<'a, D: Driver>(peers: &'a mut Vec<Peer<D>>, offer: &Offer, context: u64) -> &'a mut Peer<D> {
    match peers.iter().position(|peer| peer.is(offer, context)) {
        Some(index) => &mut peers[index],
        None => peers.push_mut(Peer::connect(offer, context)),
    }
}

impl<D: Driver> Copier<D> {
    pub fn new(setup: Arc<Setup<D>>) -> Self {
        Self {
            lanes: Lanes::new(setup),
            peers: Vec::new(),
            errands: Errands::default(),
            unmapping: Arc::default(),
        }
    }

    fn context_for(&self, near: Side) -> Result<u64, Status> {
        let context = near.context.or_else(|| self.lanes.any_context());
        context.or_else(|| self.lanes.setup.driver.pinner(near.address)).ok_or(Status::NO_DEVICE)
    }

    /// # Safety
    /// Both sides stay valid until the ticket has ended.
    pub unsafe fn copy_own(&mut self, offer: &Offer, access: Access) -> Result<Ticket, Status> {
        let Access { direction, near, remote, length } = access;
        let allocation =
            self.lanes.setup.driver.identify(remote).filter(|found| found.id == offer.allocation.id);
        let allocation = allocation.ok_or(Status::INVALID_ADDR)?;
        let far = Side::of(&Location { address: remote, allocation }, length)?;
        let (lane, ticket, driver) = self.lanes.open(near.context.unwrap_or(allocation.context))?;
        // SAFETY: the caller's contract.
        unsafe { lane.copy(driver, ticket, Step::between(near, direction, far, length), None) };
        Ok(ticket)
    }

    /// # Safety
    /// The near side stays valid until the ticket has ended.
    pub unsafe fn copy_mapped(&mut self, offer: &Offer, access: Access) -> Result<Ticket, Status> {
        let Access { direction, near, remote, length } = access;
        if offer.handle == Handle::default() {
            return Err(Status::UNSUPPORTED);
        }
        let context = self.context_for(near)?;
        let (lane, ticket, driver) = self.lanes.open(context)?;
        let mapping = lane.import(offer.process, &offer.allocation, |queue| {
            find_peer(&mut self.peers, offer, context);
            drop(self.unmapping.lock());
            queue.import(&offer.handle, offer.allocation.length)
        })?;
        let far =
            mapping.locate(remote.wrapping_sub(offer.allocation.base), length).ok_or(Status::OUT_OF_RANGE)?;
        // SAFETY: the caller's contract; the far side lies within a mapping, which is kept.
        unsafe { lane.copy(driver, ticket, Step::between(near, direction, far, length), Some(offer.device)) };
        lane.keep(mapping);
        Ok(ticket)
    }

    /// # Safety
    /// The near side stays valid until `end_relay`.
    pub unsafe fn relay(&mut self, offer: &Offer, access: Access) -> Result<Relay, Status> {
        let context = self.context_for(access.near)?;
        // SAFETY: the caller's contract.
        unsafe {
            find_peer(&mut self.peers, offer, context).add(&mut self.lanes, &mut self.errands, offer, access)
        }
    }

    pub fn is_relaying(&self, relay: Relay) -> bool {
        self.errands.get(relay).is_some_and(|errand| errand.outcome(self.lanes.progress()).is_none())
    }

    pub fn end_relay(&mut self, relay: Relay) -> Result<(), Status> {
        let errand = self.errands.remove(relay).ok_or(Status::NO_ELEM)?;
        while errand.copies.outcome(self.lanes.progress()).is_none() {
            self.lanes.poll();
        }
        errand.outcome(self.lanes.progress()).unwrap_or(Err(Status::CANCELED))
    }

    pub fn poll(&mut self) -> Progress {
        if !self.errands.is_empty() {
            self.peers.iter_mut().for_each(|peer| peer.advance(&mut self.lanes, &mut self.errands));
        }
        self.lanes.poll()
    }

    /// Unmaps what peers have freed. That may wait for the device, so the program's copies go on meanwhile.
    pub fn sweep(copier: &Mutex<Self>) {
        let (mut locked, mut garbage) = (copier.lock(), Garbage::new());
        let Self { lanes, peers, errands, unmapping } = &mut *locked;
        let gone: Vec<_> = peers.extract_if(.., |peer| !peer.sweep(lanes, errands, &mut garbage)).collect();
        let unmapping = unmapping.clone();
        let _unmapping = unmapping.lock();
        drop(locked);
        drop((garbage, gone));
    }
}
