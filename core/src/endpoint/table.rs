//! All of a worker's endpoints and links, and what its protocols share.

use std::mem;
use std::ops::Index;
use std::sync::Arc;
use std::time::Instant;

use slotmap::SlotMap;
use ucx_plugin_api::{Hello, Status};

use super::budget::Budget;
use super::directory::Directory;
use super::id::{EndpointId, LinkId};
use super::link::Link;
use super::order::Order;
use super::queue::{Health, SendQueue};
use super::route::Pairs;
use super::state::{Activity, Endpoint, Owner, Traffic};
use crate::context::Context;
use crate::iface::{BackChannel, IfaceId, IfaceLane};
use crate::memory::BufferPool;
use crate::request::{Completion, Requests};
use crate::wire::address::Address;
use crate::wire::capabilities::Capabilities;
use crate::wire::header::{HOLD_DATA, Header};
use crate::wire::hello::{Greeting, Purpose};

/// What has been found while a transport was reporting, and can be acted on only afterwards.
pub enum Change {
    Accepted(IfaceId),
    /// The peer has dialled the second link, while this side has the first.
    Collided(LinkId, LinkId),
    /// The peer has read this many frames of the link.
    Echoed(LinkId, u64),
    Ended(LinkId, Status),
    /// A link has left this lane for one that the peer has dialled.
    Replaced(IfaceLane),
    /// The protocols cannot go on with the endpoint.
    Broken(EndpointId, Status),
}

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    /// Endpoints with something to send or to wait for.
    Busy,
    /// Those that a flush of the worker must include.
    Unflushed,
    /// Those that have started something since the last fence.
    Unfenced,
    /// Those that wait for their peer to read.
    Unread,
}

pub struct Endpoints {
    pub(super) table: SlotMap<EndpointId, Endpoint>,
    pub(super) links: SlotMap<LinkId, Link>,
    pub(super) directory: Directory,
    pub(super) pairs: Pairs,
    lists: [Vec<EndpointId>; 4],
    /// Each with how much had come from its peer, and since when.
    pub(super) failing: Vec<(EndpointId, u32, Instant)>,
    changes: Vec<Change>,
    /// The link that is being dialled to this very worker.
    pub(super) twin: Option<LinkId>,
    /// The worker's address, without its entries.
    pub(super) own: Address,
    budget: Budget,
    pool: BufferPool,
    pub(super) context: Arc<Context>,
    // Dropped after all that may hold a completion.
    pub(super) requests: Requests,
}

impl Index<EndpointId> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.table[id]
    }
}

impl Index<LinkId> for Endpoints {
    type Output = Link;

    #[inline(always)]
    fn index(&self, id: LinkId) -> &Link {
        &self.links[id]
    }
}

impl Endpoints {
    pub fn new(context: Arc<Context>, own: Address, requests: Requests) -> Self {
        let (table, links, directory, pairs, lists, failing, changes, twin, pool) = Default::default();
        let budget = Budget::new(context.config().unexpected_budget);
        Self {
            table,
            links,
            directory,
            pairs,
            lists,
            failing,
            changes,
            twin,
            own,
            budget,
            pool,
            context,
            requests,
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn worker_id(&self) -> u64 {
        self.own.worker
    }

    pub fn capabilities(&self) -> Capabilities {
        self.own.capabilities
    }

    /// What this worker says first on a lane of the endpoint.
    pub(super) fn hello(&self, id: EndpointId, peer: &Address, domain: u8, purpose: Purpose) -> Hello {
        let Endpoint { channels: [here, there], is_introduced, .. } = self[id];
        let (dialler, capabilities, channels) = (self.own.worker, self.own.capabilities, [there, here]);
        Greeting { secret: peer.secret, dialler, capabilities, channels, domain, purpose, is_introduced }
            .encode()
    }

    pub fn pool(&mut self) -> &mut BufferPool {
        &mut self.pool
    }

    pub fn requests(&mut self) -> &mut Requests {
        &mut self.requests
    }

    pub fn finished_count(&self) -> usize {
        self.requests.finished_count()
    }

    /// Ends an operation.
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion, status: Status) {
        self.requests.complete(completion, status);
    }

    pub fn ids(&self) -> Vec<EndpointId> {
        self.table.keys().collect()
    }

    pub fn get(&self, id: EndpointId) -> Option<&Endpoint> {
        self.table.get(id)
    }

    pub fn link(&self, id: LinkId) -> Option<&Link> {
        self.links.get(id)
    }

    #[inline(always)]
    pub fn queue(&mut self, id: EndpointId) -> &mut SendQueue {
        &mut self.table[id].queue
    }

    #[inline(always)]
    pub fn order(&mut self, id: EndpointId) -> &mut Order {
        &mut self.table[id].queue.order
    }

    pub fn traffic(&mut self, id: EndpointId) -> &mut Traffic {
        &mut self.table[id].traffic
    }

    /// Whether the application may start an operation on the endpoint.
    #[inline(always)]
    pub fn check_usable(&self, id: EndpointId) -> Result<(), Status> {
        match self.get(id).map(|endpoint| (endpoint.owner, endpoint.health())) {
            None | Some((Owner::Closed, _)) => Err(Status::INVALID_PARAM),
            Some((_, Health::Failed(status))) => Err(status),
            Some(_) => Ok(()),
        }
    }

    /// The same for a short path, which leaves an endpoint's first operation to the general one.
    #[inline(always)]
    pub fn usable_queue(&self, id: EndpointId) -> Option<&SendQueue> {
        let endpoint = self.get(id).filter(|endpoint| endpoint.owner != Owner::Closed)?;
        Some(&endpoint.activity.as_deref()?.queue).filter(|queue| !matches!(queue.health, Health::Failed(_)))
    }

    /// An error unless the endpoint still works, be it only to finish what was started before it was closed.
    pub fn check_alive(&self, id: EndpointId) -> Result<(), Status> {
        match self.get(id).ok_or(Status::CONNECTION_RESET)?.health() {
            Health::Failed(status) => Err(status),
            _ => Ok(()),
        }
    }

    pub fn is_alive(&self, id: EndpointId) -> bool {
        self.check_alive(id).is_ok()
    }

    pub fn is_healthy(&self, id: EndpointId) -> bool {
        self.get(id).is_some_and(|endpoint| endpoint.health() == Health::Good)
    }

    pub(super) fn set_main(&mut self, link: LinkId) {
        self.table[self.links[link].endpoint].queue.set_main(Some(&self.links[link]));
    }

    /// The address of the link's peer, if this side has it.
    pub(super) fn peer_of(&self, link: LinkId) -> Option<Address> {
        let told = self[link].resumable.as_ref().and_then(|it| it.address.clone());
        told.or_else(|| self[self[link].endpoint].address())
    }

    pub fn main(&self, id: EndpointId) -> Option<LinkId> {
        self.get(id)?.queue.main()
    }

    /// Whether nothing waits for room on the link.
    #[inline]
    pub fn is_free(&self, link: LinkId) -> bool {
        self[self[link].endpoint].queue.is_free(link)
    }

    /// The links that share large messages, the main one first.
    pub fn data_links(&self, id: EndpointId) -> impl Iterator<Item = LinkId> {
        let main = self.main(id);
        let helps = move |link: &LinkId| main.is_some_and(|main| self[*link].helps(&self[main]));
        main.into_iter().chain(self[id].links.iter().copied().filter(helps))
    }

    /// The next link in turn that has nothing waiting. Slower rails are free less often, and carry less.
    pub fn free_link(&mut self, main: LinkId, may_stripe: bool) -> Option<LinkId> {
        let (all, Activity { links, queue, turn, .. }) =
            (&self.links, &mut *self.table[self.links[main].endpoint]);
        let is_usable = |id| queue.is_free(id) && (id == main || (may_stripe && all[id].helps(&all[main])));
        *turn = (*turn + 1..links.len()).chain(0..links.len()).find(|&at| is_usable(links[at]))?;
        Some(links[*turn])
    }

    /// Counts a frame. Returns the link's endpoint, unless the link is gone.
    #[inline(always)]
    pub fn note_heard(&mut self, link: LinkId) -> Option<EndpointId> {
        let link = self.links.get_mut(link)?;
        link.heard = link.heard.wrapping_add(1);
        Some(link.endpoint)
    }

    /// A number that changes while the peer is at work.
    pub fn heard(&self, id: EndpointId) -> u32 {
        self[id].links.iter().fold(0, |sum, &link| sum.wrapping_add(self[link].heard))
    }

    /// Keeps the endpoint and its lanes until `end_transfer`.
    #[inline(always)]
    pub fn begin_transfer(&mut self, id: EndpointId) -> &mut Order {
        let endpoint = &mut *self.table[id];
        endpoint.transfers += 1;
        &mut endpoint.queue.order
    }

    #[inline(always)]
    pub fn end_transfer(&mut self, id: EndpointId, note: impl FnOnce(&mut Order)) {
        let endpoint = &mut self.table[id];
        endpoint.transfers -= 1;
        note(&mut endpoint.queue.order);
        endpoint.is_ending().then(|| self.wake(id));
    }

    /// The peer may have sent its last words on a lane that has not even been accepted yet, so the endpoint fails later.
    pub fn start_failing(&mut self, id: EndpointId, status: Status) {
        if self.is_healthy(id) {
            self.queue(id).health = Health::Failing(status);
            self.failing.push((id, self.heard(id), Instant::now()));
        }
    }

    /// Has the next pump look at the endpoint.
    #[inline]
    pub fn wake(&mut self, id: EndpointId) {
        if self[id].listed & 1 << List::Busy as u8 == 0 {
            self.list(List::Busy, id);
        }
    }

    /// Has the worker's next flush and its next fence look at the endpoint.
    #[inline(always)]
    pub fn note_outstanding(&mut self, id: EndpointId) {
        const BOTH: u8 = 1 << List::Unflushed as u8 | 1 << List::Unfenced as u8;
        if self[id].listed & BOTH != BOTH {
            self.list(List::Unflushed, id);
            self.list(List::Unfenced, id);
        }
    }

    #[inline(never)]
    pub fn list(&mut self, which: List, id: EndpointId) {
        let (listed, list) = (&mut self.table[id].listed, &mut self.lists[which as usize]);
        if mem::replace(listed, *listed | 1 << which as u8) & 1 << which as u8 == 0 {
            // A program that never calls for the list would otherwise collect closed endpoints there.
            if which != List::Busy && list.len() > 2 * self.table.len() {
                list.retain(|&id| self.table.contains_key(id));
            }
            list.push(id);
        }
    }

    /// Some of these may be gone.
    pub fn listed(&self, which: List) -> &[EndpointId] {
        &self.lists[which as usize]
    }

    /// Takes an entry off the list, and puts the last in its place. Returns its endpoint, unless that is gone.
    pub fn unlist(&mut self, which: List, index: usize) -> Option<EndpointId> {
        let id = self.lists[which as usize].swap_remove(index);
        self.table.get_mut(id).map(|endpoint| endpoint.listed &= !(1 << which as u8)).and(Some(id))
    }

    /// Empties the list into `into`.
    pub fn take_list(&mut self, which: List, into: &mut Vec<EndpointId>) {
        into.extend((0..self.listed(which).len()).rev().filter_map(|index| self.unlist(which, index)));
    }

    pub fn fence(&mut self) {
        for index in (0..self.listed(List::Unfenced).len()).rev() {
            let waiting = self.unlist(List::Unfenced, index).filter(|&id| !self.queue(id).fence());
            waiting.inspect(|&id| self.wake(id));
        }
    }

    pub fn report(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        mem::take(&mut self.changes)
    }

    /// Does nothing if the endpoint is gone or has failed.
    pub fn reply(&mut self, id: EndpointId, header: Header) {
        if self.is_healthy(id) {
            self.queue(id).replies.push_back(header);
            self.wake(id);
        }
    }

    /// Whether an answer on the lane by which a frame has come would pass nothing.
    #[inline(always)]
    pub fn may_answer(&self, id: EndpointId) -> bool {
        let queue = &self[id].queue;
        queue.replies.len() | queue.backlog.len() == 0 && queue.health == Health::Good
    }

    /// Replies at once if it can.
    #[inline(always)]
    pub fn answer(&mut self, id: EndpointId, back: &mut BackChannel<'_>, header: Header) {
        if !(self.may_answer(id) && back.send(header.encode().frame(&[]))) {
            self.reply(id, header);
        }
    }

    pub fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }

    /// Counts bytes that wait for a receive. If the budget is spent, their sender is throttled, with these flags too.
    #[inline(always)]
    pub fn hold(&mut self, id: EndpointId, length: usize, flags: u64) {
        if self.budget.add(length) && self.budget.is_spent(self.table[id].peer) {
            self.throttle(id, HOLD_DATA | flags, 0);
        }
    }

    #[inline(always)]
    pub fn release(&mut self, length: usize) {
        if self.budget.subtract(length) {
            self.lift_throttles();
        }
    }

    #[cold]
    pub fn lift_throttles(&mut self) {
        self.budget.take_throttled().into_iter().for_each(|id| self.throttle(id, 0, u64::MAX));
    }

    /// Changes what the peer has to hold back.
    pub fn throttle(&mut self, id: EndpointId, set: u64, clear: u64) {
        let Some(holding_back) = self.table.get_mut(id).map(|it| &mut it.holding_back) else { return };
        let flags = *holding_back & !clear | set;
        match mem::replace(holding_back, flags) {
            before if before == flags => return,
            0 => self.budget.note_throttled(id),
            _ => {}
        }
        self.reply(id, Header::Throttle { flags });
    }

    /// Gives up all state without trusting it, but for the requests, and the endpoints as failed ones. Returns the rest.
    pub fn hollow_out(&mut self, status: Status) -> impl Sized + use<> {
        let new = Self::new(self.context.clone(), self.own.clone(), Requests::new(Default::default(), 0));
        let mut old = mem::replace(self, new);
        mem::swap(&mut self.requests, &mut old.requests);
        mem::swap(&mut self.table, &mut old.table);
        let fail = |endpoint: &mut Endpoint| {
            let mut failed = Endpoint { owner: endpoint.owner, has_lost_work: true, ..Endpoint::default() };
            failed.queue.health = Health::Failed(status);
            mem::replace(endpoint, failed)
        };
        (old, self.table.values_mut().map(fail).collect::<Vec<_>>())
    }
}
