//! Copies that need an owner's server, from their start until the core ends them.

use std::{iter, vec};

use foldhash::HashMap;
use ucx_plugin_api::{Block, Copies, Progress, Relay, Status, Ticket};

use super::access::{Access, Accesses};
use super::key::Key;
use crate::driver::{Driver, Step};
use crate::lanes::Lanes;

pub struct Request {
    /// What is left of the block in hand, and the later blocks.
    pub access: Access,
    later: vec::IntoIter<Block>,
    pub lease: u64,
    pub has_chunks: bool,
    /// How many runs of its steps are known, and have not been started.
    pub planned: usize,
    pub copies: Copies,
    device: u64,
    failure: Option<Status>,
}

impl Request {
    pub fn is_waiting(&self) -> bool {
        self.access.length > 0 && self.failure.is_none()
    }

    pub fn remainder(&self) -> impl Iterator<Item = Access> {
        iter::once(self.access).chain(self.later.as_slice().iter().map(|block| self.access.at(block)))
    }

    pub fn skip(&mut self, count: usize) {
        let Access { near, remote, length, .. } = &mut self.access;
        (*near, *remote, *length) = (near.plus(count), remote.wrapping_add(count as u64), *length - count);
        if *length == 0
            && let Some(next) = self.later.next()
        {
            self.access = self.access.at(&next);
        }
    }

    /// # Safety
    /// The steps are this request's, and their far sides stay valid until the ticket has ended.
    pub unsafe fn start<D: Driver>(
        &mut self,
        lanes: &mut Lanes<D>,
        context: u64,
        steps: Vec<Step>,
    ) -> Ticket {
        let opened = lanes.open(context).inspect_err(|&status| self.failure = Some(status));
        let Ok((lane, ticket, driver)) = opened else { return Ticket::default() };
        // SAFETY: the caller's contract, and that of `Requests::add`.
        unsafe { lane.copy(driver, ticket, steps, Some(self.device)) };
        self.copies.add(ticket);
        ticket
    }

    pub fn outcome(&self, progress: Progress) -> Option<Result<(), Status>> {
        let copied = self.copies.outcome(progress).filter(|_| !self.is_waiting() && self.planned == 0)?;
        Some(self.failure.map_or(copied, Err))
    }
}

#[derive(Default)]
pub struct Requests {
    all: HashMap<Relay, Request>,
    last: Relay,
}

impl Requests {
    /// # Safety
    /// The near side stays valid until the request has been removed and its copies have ended.
    pub unsafe fn add(&mut self, key: &Key, accesses: Accesses<'_>) -> Relay {
        let (access, later) = (accesses.first, Vec::from(&accesses.blocks[1..]).into_iter());
        let (Key { lease, device, epoch, .. }, copies) = (*key, Copies::default());
        self.last.0 += 1;
        self.all.insert(
            self.last,
            Request {
                access,
                later,
                lease,
                has_chunks: epoch != 0,
                planned: 0,
                copies,
                device,
                failure: None,
            },
        );
        self.last
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, relay: Relay) -> Option<&Request> {
        self.all.get(&relay)
    }

    pub fn get_mut(&mut self, relay: Relay) -> Option<&mut Request> {
        self.all.get_mut(&relay)
    }

    /// The request, if it has bytes left.
    pub fn waiting(&mut self, relay: Relay) -> Option<&mut Request> {
        self.get_mut(relay).filter(|request| request.is_waiting())
    }

    pub fn fail(&mut self, relay: Relay, status: Status) {
        self.waiting(relay).into_iter().for_each(|request| request.failure = Some(status));
    }

    pub fn remove(&mut self, relay: Relay) -> Option<Request> {
        self.all.remove(&relay)
    }
}
