//! Send queues: batches, selective signalling, and what is done when a request ends.

use std::collections::VecDeque;
use std::ptr;

use ucx_plugin_api::{Result, Sink, Status, Token, log};

use super::buffers::Buffer;
use super::receive::Event;
use super::{DATAGRAMS, Engine};
use crate::nic::{BATCH, Destination, Fault, Nic, QueueInfo, Role, Span, Verb, Work};
use crate::wire::LaneId;

/// The most requests on all queues together. Each ends with a completion if its queue fails, and the
/// completion queue must hold them all.
pub const MAX_IN_FLIGHT: usize = 4096;

/// A signal is asked for after this many requests, or this many that hold a buffer.
const SIGNAL_REQUESTS: u32 = 64;
const SIGNAL_BUFFERS: u32 = 16;

/// What follows from the end of a request.
#[derive(Clone, Copy, Debug)]
pub enum Duty {
    None,
    /// The peer has the lane's last packet.
    Close,
    /// The request tells a peer that the lane of this name has been dropped.
    Reset(LaneId),
    /// With `copy_to`, the result is in the request's buffer and belongs at that address.
    Transfer {
        token: Token,
        copy_to: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub work: Work,
    pub lane: LaneId,
    pub buffer: Option<Buffer>,
    pub duty: Duty,
}

impl Request {
    #[inline]
    pub fn new(lane: LaneId, verb: Verb, local: Span, to: Destination) -> Self {
        let work = Work { verb, local, to, inline: false, signal: false, ticket: 0 };
        Self { work, lane, buffer: None, duty: Duty::None }
    }
}

pub struct SendQueue<Q> {
    pub raw: Q,
    pub info: QueueInfo,
    pub role: Role,
    pub flight: VecDeque<Request>,
    /// The lanes that wait for room.
    pub line: VecDeque<LaneId>,
    /// The lane that has the queue to itself, and how many requests it has posted since it took it.
    pub user: Option<LaneId>,
    pub used: usize,
    pub is_broken: bool,
    unsignalled: u32,
    unsignalled_buffers: u32,
}

impl<N: Nic> Engine<N> {
    pub(super) fn create_queue(&mut self, role: Role) -> Result<usize> {
        let (raw, info) = self.nic.queue(role)?;
        Ok(self.adopt(raw, info, role))
    }

    pub(super) fn adopt(&mut self, raw: N::Queue, info: QueueInfo, role: Role) -> usize {
        let queue = self.queues.insert(SendQueue {
            raw,
            info,
            role,
            flight: VecDeque::new(),
            line: VecDeque::new(),
            user: None,
            used: 0,
            is_broken: false,
            unsignalled: 0,
            unsignalled_buffers: 0,
        });
        self.by_number.insert(info.number, queue);
        queue
    }

    #[inline(always)]
    pub(super) fn is_full(&self, queue: usize) -> bool {
        let SendQueue { flight, info, .. } = &self.queues[queue];
        flight.len() + self.tickets.len() >= info.depth as usize
    }

    #[inline(always)]
    pub(super) fn has_room(&self, queue: usize) -> bool {
        !self.is_full(queue)
            && !self.queues[queue].is_broken
            && (queue == DATAGRAMS || self.in_flight < MAX_IN_FLIGHT)
    }

    /// Posts a request on a queue that has room. The request takes over one hold on its buffer.
    #[inline(always)]
    pub(super) fn post_at_once(&mut self, queue: usize, mut request: Request) {
        debug_assert!(self.batch.is_empty());
        let copied = self.prepare(queue, &mut request);
        // SAFETY: as in `ring`.
        let posted = unsafe { self.nic.post(&mut self.queues[queue].raw, &[request.work]) };
        self.record(queue, request);
        copied.into_iter().for_each(|buffer| self.pool.release(buffer));
        if let Err(fault) = posted {
            self.break_queue(queue, fault);
        }
    }

    /// The same, out of line.
    pub(super) fn post(&mut self, queue: usize, request: Request) {
        self.post_at_once(queue, request);
    }

    /// Likewise adds a request to the batch.
    #[inline]
    pub(super) fn stage(&mut self, queue: usize, mut request: Request) {
        let copied = self.prepare(queue, &mut request);
        self.copied.extend(copied);
        self.record(queue, request);
        self.batch.push(request.work);
        if self.batch.len() == BATCH {
            self.ring(queue);
        }
    }

    /// Decides how a request is posted. Returns its buffer if it needs that only until then.
    #[inline(always)]
    fn prepare(&mut self, index: usize, request: &mut Request) -> Option<Buffer> {
        let has_ticket = self.has_tickets();
        let may_repeat = has_ticket || self.shares_initiators() && index != DATAGRAMS;
        let queue = &mut self.queues[index];
        let work = &mut request.work;
        // The application's registered memory may be a GPU's, which the processor cannot read.
        work.inline = (matches!(work.verb, Verb::Send)
            || (matches!(work.verb, Verb::Write(_)) && request.buffer.is_some() && !has_ticket))
            && (1..=queue.info.inline).contains(&work.local.length);
        let copied = request.buffer.take_if(|_| work.inline && !may_repeat);
        queue.used += 1;
        queue.unsignalled += 1;
        queue.unsignalled_buffers += u32::from(request.buffer.is_some());
        // An idle queue never signals, so whatever is scarce is only ever given to signalled requests.
        work.signal = has_ticket
            || queue.unsignalled >= SIGNAL_REQUESTS.min(queue.info.depth / 2)
            || queue.unsignalled_buffers >= SIGNAL_BUFFERS
            || !matches!(request.duty, Duty::None | Duty::Reset(_))
            || queue.role == Role::Initiator
            || request.buffer.is_some() && self.pool.is_low()
            || self.in_flight >= MAX_IN_FLIGHT / 2;
        if work.signal {
            (queue.unsignalled, queue.unsignalled_buffers) = (0, 0);
        }
        if has_ticket {
            request.work.ticket = self.issue_ticket(*request);
        }
        copied
    }

    #[inline(always)]
    fn record(&mut self, queue: usize, request: Request) {
        if !self.has_tickets() {
            self.queues[queue].flight.push_back(request);
        }
        self.in_flight += 1;
    }

    /// Posts the batch, all of which was staged for this queue.
    #[inline]
    pub(super) fn ring(&mut self, queue: usize) {
        if self.batch.is_empty() {
            return;
        }
        // SAFETY: there was room for each request. It holds its buffer until it ends, or in `copied` until
        // this returns, and the caller of `transfer` vouches for any other memory.
        let posted = unsafe { self.nic.post(&mut self.queues[queue].raw, &self.batch) };
        self.batch.clear();
        self.copied.drain(..).for_each(|buffer| self.pool.release(buffer));
        if let Err(fault) = posted {
            self.break_queue(queue, fault);
        }
    }

    pub(super) fn on_sent(&mut self, number: u32, mut sink: Option<&mut (dyn Sink + '_)>) -> usize {
        let Some(&queue) = self.by_number.get(&number) else { return 0 };
        let mut events = 0;
        while let Some(request) = self.queues[queue].flight.pop_front() {
            events += self.finish(request, Status::OK, sink.as_deref_mut());
            if request.work.signal {
                break;
            }
        }
        self.make_room(queue);
        events
    }

    pub(super) fn finish(
        &mut self,
        request: Request,
        status: Status,
        sink: Option<&mut (dyn Sink + '_)>,
    ) -> usize {
        self.in_flight -= 1;
        if let Some(buffer) = request.buffer {
            if let (Duty::Transfer { copy_to: Some(address), .. }, Status::OK) = (request.duty, status) {
                let result = &self.pool.bytes(buffer)[..request.work.local.length as usize];
                // SAFETY: the transfer's memory is valid until now: closing its lane waits for it or fails it.
                unsafe { ptr::copy_nonoverlapping(result.as_ptr(), address as *mut u8, result.len()) };
            }
            self.pool.release(buffer);
        }
        match (request.duty, self.find(request.lane)) {
            (Duty::Transfer { token, .. }, Some(slot)) => {
                let lane = &mut self.lanes[slot];
                lane.transfers -= 1;
                lane.writes -= u32::from(matches!(request.work.verb, Verb::Write(_)));
                return self.emit(Event::Transferred(request.lane, token, status), sink);
            }
            (Duty::Close, Some(slot)) => self.condemn(slot, Status::CONNECTION_RESET, false),
            _ => {}
        }
        0
    }

    pub fn on_failed(&mut self, number: u32, fault: Fault) {
        if let Some(&queue) = self.by_number.get(&number) {
            self.break_queue(queue, fault);
        }
    }

    #[cold]
    pub(super) fn break_queue(&mut self, index: usize, fault: Fault) {
        let queue = &mut self.queues[index];
        if queue.is_broken {
            return;
        }
        queue.is_broken = true;
        let (number, culprit) = (queue.info.number, queue.flight.front().map(|request| request.lane));
        if index != DATAGRAMS {
            self.broken.push(index);
            return self.blame(culprit.and_then(|id| self.find(id)), number, fault);
        }
        self.blame(None, number, fault);
        let slots: Vec<_> = self.lanes.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.condemn(slot, Status::IO_ERROR, false));
        self.make_room(DATAGRAMS);
        if self.has_tickets() {
            self.void_tickets();
        }
    }

    /// Reports the failure of a request on the queue with this number, and ends the lane that made it.
    #[cold]
    pub(super) fn blame(&mut self, slot: Option<usize>, number: u32, fault: Fault) {
        let lane = slot.map(|slot| &self.lanes[slot]);
        match (fault, lane) {
            (_, Some(lane)) if !lane.is_live() => {}
            (Fault::Other(code), _) => {
                log!(Error, "RDMA queue pair {number:#x} failed with device error {code:#x}")
            }
            (Fault::RemoteAccess, _) => {
                log!(Error, "a peer's RDMA device refused an address or a remote key")
            }
            (Fault::Silence, Some(lane)) => {
                log!(Diag, "the RDMA peer at {} is gone: its device no longer answers for it", lane.peer.port)
            }
            _ => {}
        }
        slot.into_iter().for_each(|slot| self.condemn(slot, fault.status(), true));
    }
}
