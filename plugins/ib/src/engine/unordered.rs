//! Requests on a queue of reliable datagrams. They end one by one and in any order, and one that fails harms no other.
//!
//! The device refuses a packet for which the receiver has no buffer, and gives up on it soon, so that a stopped peer
//! cannot fill the queue that all lanes share. Such a packet is kept, and offered again ever less often.

use std::collections::VecDeque;
use std::time::Duration;

use ucx_plugin_api::{Sink, Status};

use super::lane::{Link, Owner};
use super::queues::{Duty, Request};
use super::timers::STEP;
use super::{DATAGRAMS, Engine};
use crate::nic::{Fault, Nic};

/// A lane's packets that the peer had no buffer for. It lasts until the peer takes one and no other is left.
#[derive(Default)]
pub struct Refused {
    requests: VecDeque<Request>,
    /// How many may be offered now: one after a wait, and two more for each that is taken.
    allowance: usize,
}

impl<N: Nic> Engine<N> {
    /// Keeps a request until its completion quotes the ticket that this returns.
    pub(super) fn issue_ticket(&mut self, request: Request) -> u16 {
        if let Some(slot) = self.find(request.lane) {
            self.lanes[slot].tickets += 1;
        }
        self.tickets.insert(request) as u16
    }

    pub(super) fn on_ended(
        &mut self,
        ticket: u16,
        fault: Option<Fault>,
        sink: Option<&mut (dyn Sink + '_)>,
    ) -> usize {
        let Some(request) = self.tickets.try_remove(ticket.into()) else { return 0 };
        self.make_room(DATAGRAMS);
        let status = fault.map_or(Status::OK, Fault::status);
        let Some(slot) = self.find(request.lane) else {
            if let (Duty::Reset(lane), Some(Fault::NotReady)) = (request.duty, fault) {
                self.postpone_reset(request.work.to, lane);
            }
            return self.finish(request, status, sink);
        };
        let lane = &mut self.lanes[slot];
        lane.tickets -= 1;
        match fault {
            Some(Fault::NotReady) if matches!(request.duty, Duty::None) => {
                // The dialler's timer repeats a greeting.
                if lane.link == Link::Up {
                    self.keep_refused(slot, request);
                    return 0;
                }
            }
            Some(fault) => self.blame(Some(slot), self.address.number, fault),
            None => {
                if let Some(refused) = &mut lane.refused {
                    refused.allowance += 2;
                    lane.backoff = STEP;
                    lane.refused.take_if(|refused| refused.requests.is_empty());
                    self.mark_pending(slot);
                }
            }
        }
        let events = self.finish(request, status, sink);
        // Delivering an event may have freed the lane.
        if let Some(slot) = self.find(request.lane) {
            self.end_if_idle(slot);
        }
        events
    }

    fn keep_refused(&mut self, slot: usize, request: Request) {
        self.in_flight -= 1;
        let lane = &mut self.lanes[slot];
        if lane.refused.is_none() {
            (lane.waited, lane.backoff) = (Duration::ZERO, STEP);
        }
        let refused = lane.refused.get_or_insert_default();
        refused.requests.push_back(request);
        refused.allowance = 0;
        self.start_timer(slot);
    }

    /// A lane that is closed ends when the peer has all its packets, and one that is condemned with its last transfer.
    fn end_if_idle(&mut self, slot: usize) {
        let lane = &self.lanes[slot];
        match lane.link {
            Link::Up if lane.owner == Owner::Gone && lane.flow.is_empty() && !lane.has_tickets() => {
                self.condemn(slot, Status::CONNECTION_RESET, false)
            }
            Link::Condemned { .. } if lane.transfers == 0 => self.condemned.push(lane.id),
            _ => {}
        }
    }

    /// Lets one refused packet find out whether the peer has buffers again.
    pub(super) fn retry_refused(&mut self, slot: usize) {
        if let Some(refused) = &mut self.lanes[slot].refused {
            refused.allowance = refused.allowance.max(1);
            self.mark_pending(slot);
        }
    }

    /// False if the queue ran out of room.
    #[cold]
    pub(super) fn post_refused(&mut self, slot: usize) -> bool {
        let Some(mut refused) = self.lanes[slot].refused.take() else { return true };
        while refused.allowance > 0
            && self.has_room(DATAGRAMS)
            && let Some(request) = refused.requests.pop_front()
        {
            refused.allowance -= 1;
            self.stage(DATAGRAMS, request);
        }
        let is_finished = refused.allowance == 0 || refused.requests.is_empty();
        self.lanes[slot].refused = Some(refused);
        self.ring(DATAGRAMS);
        is_finished
    }

    pub(super) fn drop_refused(&mut self, slot: usize) {
        let requests = self.lanes[slot].refused.take().into_iter().flat_map(|refused| refused.requests);
        requests.filter_map(|request| request.buffer).for_each(|buffer| self.pool.release(buffer));
    }

    /// Stops the queue, and ends its requests without waiting for the device to.
    pub(super) fn void_tickets(&mut self) {
        self.nic.halt(&mut self.queues[DATAGRAMS].raw);
        for ticket in self.tickets.iter().map(|(ticket, _)| ticket as u16).collect::<Vec<_>>() {
            self.on_ended(ticket, Some(Fault::Flushed), None);
        }
    }
}
