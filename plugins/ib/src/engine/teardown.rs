//! Ending lanes and queues.
//!
//! A lane is first *condemned*, which may happen anywhere. It is shut later, outside any poll, because its
//! end must be reported after everything that the device has already received for it.

use std::time::Duration;

use ucx_plugin_api::Status;

use super::lane::{Link, Owner};
use super::queues::{Duty, Request};
use super::receive::Event;
use super::{DATAGRAMS, Engine};
use crate::nic::{Destination, Fault, Nic, Role, Side, Verb};
use crate::wire::{Header, Kind, LaneId};

/// How long `close` lets transfers run, to save the frames that are queued behind them.
const TRANSFER_GRACE: Duration = Duration::from_millis(500);

/// How long a halted queue pair gets to give back its receive buffers. Destroying it sooner may lose them.
const FLUSH_TIME: Duration = Duration::from_millis(20);

/// The wait before a `Reset` for which there was no room, here or at the peer, is tried again.
const RESET_DELAY: Duration = Duration::from_millis(20);

impl<N: Nic> Engine<N> {
    pub fn close(&mut self, slot: usize) {
        let Some(lane) = self.lanes.get(slot) else { return };
        let id = lane.id;
        self.disown(slot, Status::CONNECTION_RESET);
        self.settle();
        let transferring =
            |engine: &Self| engine.find(id).is_some_and(|slot| engine.lanes[slot].transfers > 0);
        if transferring(self) {
            let deadline = self.nic.now() + TRANSFER_GRACE;
            while transferring(self) {
                match self.nic.now().checked_sub(deadline) {
                    // A device that never ends a reliable datagram's request can only be stopped as a whole.
                    Some(late) if self.has_tickets() && late > self.options.datagram_timeout => {
                        self.break_queue(DATAGRAMS, Fault::Silence)
                    }
                    Some(_) => self.condemn(slot, Status::CANCELED, true),
                    None => {}
                }
                self.nic.pause();
                self.maintain();
            }
        }
    }

    /// Closes every lane and refuses new ones. Call `maintain` until `has_lanes` is false or time is up.
    pub fn close_all(&mut self) {
        self.accepting = false;
        let slots: Vec<_> = self.lanes.iter().map(|(slot, _)| slot).collect();
        for slot in slots {
            let unheard = self.lanes[slot].owner == Owner::Unaware;
            self.disown(slot, if unheard { Status::UNREACHABLE } else { Status::CONNECTION_RESET });
        }
        self.settle();
    }

    pub fn has_lanes(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// Whether a lane has frames that may not have reached the peer.
    pub fn may_hold_frames(&self) -> bool {
        self.lanes.iter().any(|(_, lane)| !self.is_lossy() || lane.flow.holds_data())
    }

    /// The worker is done with a lane. The peer's ends with `status`, after the frames already taken.
    pub(super) fn disown(&mut self, slot: usize, status: Status) {
        let lane = &mut self.lanes[slot];
        if lane.owner == Owner::Gone {
            return;
        }
        lane.owner = Owner::Gone;
        match lane.link {
            Link::Down => self.free(slot),
            Link::Dialling { .. } if !lane.flow.holds_data() => self.condemn(slot, status, false),
            Link::Answered => self.condemn(slot, status, true),
            _ => self.enqueue_control(slot, Kind::Close, status),
        }
    }

    #[cold]
    pub(super) fn condemn(&mut self, slot: usize, status: Status, tell_peer: bool) {
        let lane = &mut self.lanes[slot];
        if lane.is_live() {
            let nothing_left = matches!(lane.link, Link::Dialling { .. });
            let status = if nothing_left { Status::UNREACHABLE } else { status };
            lane.link = Link::Condemned { status, tell_peer };
            self.condemned.push(lane.id);
        }
    }

    /// Has a queue retired by the next `reap`.
    pub(super) fn discard(&mut self, queue: usize) {
        if !self.queues[queue].is_broken {
            self.queues[queue].is_broken = true;
            self.broken.push(queue);
        }
    }

    #[cold]
    pub(super) fn reap(&mut self) {
        loop {
            if let Some(queue) = self.broken.pop() {
                self.retire(queue);
            } else if let Some(id) = self.condemned.pop() {
                self.find(id).into_iter().for_each(|slot| self.shut(slot));
            } else {
                break;
            }
        }
    }

    fn shut(&mut self, slot: usize) {
        let lane = &self.lanes[slot];
        let id = lane.id;
        if self.has_tickets() && lane.transfers > 0 {
            // Nothing cancels one request of that queue. The end of the last has the lane shut again.
            return;
        }
        // An initiator outlives its lane, unless only halting it keeps a transfer from the worker's memory.
        let doomed = |&queue: &usize| self.queues[queue].role != Role::Initiator || lane.transfers > 0;
        if let Some(queue) = lane.queue.filter(doomed) {
            self.discard(queue);
            return self.condemned.push(id);
        }
        self.drain(self.address.service.side());
        self.drop_refused(slot);

        let lane = &mut self.lanes[slot];
        let Link::Condemned { status, tell_peer } = lane.link else { return };
        lane.link = Link::Down;
        lane.flow.abandon().for_each(|buffer| self.pool.release(buffer));
        let (mailbox, owner) = (lane.mailbox, lane.owner);
        if let Some(peer_id) = lane.peer_id.filter(|_| tell_peer)
            && !self.send_reset(mailbox, peer_id)
        {
            self.postpone_reset(mailbox, peer_id);
        }
        self.unblock();
        if owner == Owner::Gone {
            self.free(slot);
        } else {
            self.emit(Event::Ended(id, status), None);
        }
    }

    /// False if it is worth trying again.
    pub(super) fn send_reset(&mut self, to: Destination, lane: LaneId) -> bool {
        self.notify(LaneId::default(), to, Header::bare(Kind::Reset, lane), &[])
            || self.queues[DATAGRAMS].is_broken
    }

    pub(super) fn postpone_reset(&mut self, to: Destination, lane: LaneId) {
        self.resets.push_back((self.nic.now() + RESET_DELAY, to, lane));
    }

    pub(super) fn free(&mut self, slot: usize) {
        let lane = self.lanes.remove(slot);
        if let Some(peer_id) = lane.peer_id {
            self.dialled_by.remove(&(lane.peer.key, peer_id));
        }
    }

    fn retire(&mut self, index: usize) {
        self.nic.halt(&mut self.queues[index].raw);
        self.drain(Side::Connected);
        let shared = self.shares_initiators();
        let queue = self.queues.remove(index);
        self.by_number.remove(&queue.info.number);
        if queue.role == Role::Initiator {
            self.initiators.retain(|&initiator| initiator != index);
        }
        let heir = if shared { self.add_initiator().ok() } else { None };
        // The heir takes the place that has just come free, so the lanes that share it need no news.
        if shared && heir != Some(index) {
            let users = self.lanes.iter_mut().filter(|(_, lane)| lane.queue == Some(index));
            users.for_each(|(_, lane)| lane.queue = heir);
        } else if let Some(slot) = queue.user.and_then(|id| self.find(id))
            && self.lanes[slot].queue.take().is_some()
            && queue.role != Role::Initiator
        {
            self.condemn(slot, Status::CONNECTION_RESET, true);
        }

        if queue.flight.iter().any(|request| matches!(request.duty, Duty::Transfer { .. })) {
            self.destroy(queue.raw);
        } else {
            self.retired.push_back((self.nic.now() + FLUSH_TIME, queue.raw));
        }
        for request in queue.flight {
            self.salvage(request, heir);
        }
        self.bequeath(queue.line, heir);
        self.unblock();
    }

    /// Deals with a request that its queue will not finish. On a shared initiator it may be a bystander's, and
    /// is then posted again if doing it twice does no harm.
    fn salvage(&mut self, request: Request, heir: Option<usize>) {
        let mut status = Status::CONNECTION_RESET;
        if let Some(slot) = self.find(request.lane) {
            let harmless =
                matches!(request.work.verb, Verb::Send | Verb::Read(_)) || request.work.local.length == 0;
            if let Some(heir) = heir.filter(|_| harmless && self.lanes[slot].is_live()) {
                self.in_flight -= 1;
                return self.post(heir, request);
            }
            self.condemn(slot, Status::IO_ERROR, true);
            if let Link::Condemned { status: verdict, .. } = self.lanes[slot].link {
                status = verdict;
            }
        }
        self.finish(request, status, None);
    }

    /// Leaves no completion behind that a new queue with the same number could be blamed for.
    pub(super) fn destroy(&mut self, queue: N::Queue) {
        self.drain(Side::Connected);
        drop(queue);
        self.drain(Side::Connected);
    }
}
