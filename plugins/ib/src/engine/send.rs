//! Frames into packets, and packets and transfers onto queues.

use std::ptr;

use ucx_plugin_api::{Frame, Operation, Sent, Status, Transfer};

use super::buffers::Buffer;
use super::flow::{Debt, Packet};
use super::lane::Link;
use super::queues::{Duty, Request};
use super::{DATAGRAMS, Engine};
use crate::nic::{BATCH, Destination, Nic, Remote, Service, Span, Verb};
use crate::wire::{self, HEADER, Header, Kind, LaneId};

impl<N: Nic> Engine<N> {
    #[inline]
    pub fn send(&mut self, slot: usize, frame: Frame<'_>) -> Sent {
        let Some(lane) = self.lanes.get_mut(slot).filter(|lane| lane.is_live()) else { return Sent::Busy };
        let size = wire::frame_size(&frame);
        let gather = lane.should_gather(self.epoch, size);
        lane.count_send(self.epoch);

        if let Some(Packet { buffer: Some(buffer), length, .. }) = lane.flow.gathering() {
            if *length + size <= lane.packet_size {
                *length += wire::write_frame(&mut self.pool.bytes(*buffer)[*length..], frame).0;
                return Sent::Gathered(frame.body.len());
            }
            self.flush(slot);
        }

        let mut rest = Some(frame);
        let mut taken = None;
        while let Some(next) = rest {
            if self.lanes[slot].flow.gathering().is_some() || !self.pack(slot, next, &mut rest) {
                self.stalled = true;
                break;
            }
            taken = Some(frame.body.len() - rest.map_or(0, |rest| rest.body.len()));
            if gather {
                self.mark_pending(slot);
            } else {
                self.flush(slot);
            }
        }
        match taken {
            None => Sent::Busy,
            Some(taken) if self.lanes[slot].flow.gathering().is_some() => Sent::Gathered(taken),
            Some(taken) => Sent::Taken(taken),
        }
    }

    /// Posts a frame as one packet and rings the doorbell, or takes nothing. A burst is left to `send`, which gathers it.
    #[inline(always)]
    pub fn send_short(&mut self, slot: usize, frame: Frame<'_>, prefix: &[u8]) -> bool {
        let Some(lane) = self.lanes.get(slot) else { return false };
        let (Link::Up, Some(peer_id)) = (lane.link, lane.peer_id) else { return false };
        let size = wire::frame_size(&frame) + prefix.len();
        if HEADER + size > lane.packet_size || !lane.flow.is_clear() || lane.should_gather(self.epoch, size) {
            return false;
        }
        let Some(queue) = self.carrier(slot) else { return false };
        let Some(buffer) = self.pool.take(&mut self.nic) else { return false };
        let (lossy, lane) = (self.is_lossy(), &mut self.lanes[slot]);
        let (header, rest) = self.pool.bytes(buffer).split_at_mut(HEADER);
        wire::write_whole_frame(rest, frame, prefix);
        header.copy_from_slice(&lane.flow.depart(Kind::Data, peer_id).encode());
        let (id, to) = (lane.id, lane.destination);
        if lossy {
            self.pool.hold(buffer);
        }
        self.post_at_once(queue, self.packet_request(id, buffer, HEADER + size, to));

        // The books are kept while the packet travels.
        let lane = &mut self.lanes[slot];
        lane.count_send(self.epoch);
        lane.flow.note_departed(Packet::data(buffer, HEADER + size));
        if lossy {
            self.start_timer(slot);
        }
        if self.queues[queue].is_broken {
            // The device refused the post. This ends the lane, or posts the packet on another initiator.
            self.reap();
            return self.lanes[slot].is_live();
        }
        true
    }

    /// Puts a batch of packets into the outbox, and leaves in `rest` what did not fit. False if nothing did.
    #[inline]
    fn pack<'a>(&mut self, slot: usize, mut frame: Frame<'a>, rest: &mut Option<Frame<'a>>) -> bool {
        let lane = &mut self.lanes[slot];
        for packed in 0..BATCH {
            let buffer = if lane.flow.has_credit() { self.pool.take(&mut self.nic) } else { None };
            let Some(buffer) = buffer else { return packed > 0 };
            let (used, left) =
                wire::write_frame(&mut self.pool.bytes(buffer)[HEADER..lane.packet_size], frame);
            lane.flow.enqueue(Packet::data(buffer, HEADER + used));
            frame = Frame::continuation(left);
            *rest = (!left.is_empty()).then_some(frame);
            if left.is_empty() {
                break;
            }
        }
        true
    }

    pub fn is_drained(&mut self, slot: usize) -> bool {
        let drained = self.lanes.get_mut(slot).is_none_or(|lane| lane.flow.gathering().is_none());
        self.stalled |= !drained;
        drained
    }

    #[inline]
    pub(super) fn mark_pending(&mut self, slot: usize) {
        let lane = &mut self.lanes[slot];
        if !lane.is_pending && !lane.is_waiting {
            lane.is_pending = true;
            self.pending.push_back(lane.id);
        }
    }

    #[inline(always)]
    pub fn push(&mut self) {
        if self.has_pending() {
            self.push_pending();
        }
    }

    #[inline(never)]
    fn push_pending(&mut self) {
        for _ in 0..self.pending.len() {
            if let Some(slot) = self.pending.pop_front().and_then(|id| self.find(id)) {
                self.lanes[slot].is_pending = false;
                self.flush(slot);
            }
        }
        if !self.lines.is_empty() {
            self.serve_lines();
        }
    }

    /// The queue for a lane's packets and transfers, if it has room.
    #[inline(always)]
    fn carrier(&mut self, slot: usize) -> Option<usize> {
        let queue = match self.address.service {
            Service::Ud | Service::Srd => DATAGRAMS,
            Service::Rc => self.lanes[slot].queue?,
            Service::Dc => self.initiator(slot)?,
        };
        self.has_room(queue).then_some(queue)
    }

    /// Posts what a lane has to send. If it is short of something that it shares with others, it waits in line.
    #[inline]
    pub(super) fn flush(&mut self, slot: usize) {
        let lane = &self.lanes[slot];
        let (Link::Up, Some(peer_id)) = (lane.link, lane.peer_id) else {
            return if lane.greeting_due {
                self.greet(slot)
            };
        };
        let finished = (lane.refused.is_none() || self.post_refused(slot))
            && self.post_outbox(slot, peer_id)
            && self.post_ack(slot, peer_id)
            && self.post_probe(slot);
        if !finished {
            self.wait(slot);
        }
        if self.is_lossy() {
            self.start_timer(slot);
        }
    }

    #[inline]
    fn post_outbox(&mut self, slot: usize, peer_id: LaneId) -> bool {
        if self.lanes[slot].flow.ready().is_none() {
            return true;
        }
        self.carrier(slot).is_some_and(|queue| self.post_ready(slot, peer_id, queue))
    }

    /// False if the queue or the pool ran out first.
    #[inline]
    fn post_ready(&mut self, slot: usize, peer_id: LaneId, queue: usize) -> bool {
        let (lossy, is_ordered) = (self.is_lossy(), !self.address.service.is_datagram());
        let finished = loop {
            let has_room = self.has_room(queue);
            let lane = &mut self.lanes[slot];
            let Some(packet) = lane.flow.ready() else { break true };
            if !has_room {
                break false;
            }
            packet.buffer = packet.buffer.or_else(|| self.pool.take(&mut self.nic));
            let Packet { kind, buffer: Some(buffer), length, status } = *packet else { break false };
            let bytes = self.pool.bytes(buffer);
            bytes[..HEADER].copy_from_slice(&lane.flow.depart(kind, peer_id).encode());
            lane.flow.note_posted();
            if kind != Kind::Data {
                bytes[HEADER] = status.0 as u8;
            }
            if lossy {
                self.pool.hold(buffer);
            }
            let duty = if kind == Kind::Close && is_ordered { Duty::Close } else { Duty::None };
            let (id, to) = (lane.id, lane.destination);
            self.stage(queue, Request { duty, ..self.packet_request(id, buffer, length, to) });
        };
        self.ring(queue);
        self.unblock();
        finished
    }

    #[inline(always)]
    fn packet_request(&self, lane: LaneId, buffer: Buffer, length: usize, to: Destination) -> Request {
        Request { buffer: Some(buffer), ..Request::new(lane, Verb::Send, self.pool.span(buffer, length), to) }
    }

    #[inline]
    fn post_ack(&mut self, slot: usize, peer_id: LaneId) -> bool {
        if self.lanes[slot].flow.debt < Debt::Due {
            return true;
        }
        let Some(queue) = self.carrier(slot) else { return false };
        let Some(buffer) = self.pool.take_reserved() else { return false };
        let lane = &mut self.lanes[slot];
        self.pool.bytes(buffer)[..HEADER].copy_from_slice(&lane.flow.header(Kind::Ack, peer_id).encode());
        let (id, to) = (lane.id, lane.destination);
        self.post(queue, self.packet_request(id, buffer, HEADER, to));
        true
    }

    /// A write of no bytes needs no key, and only the peer's device answers it.
    #[inline]
    fn post_probe(&mut self, slot: usize) -> bool {
        if !self.lanes[slot].probe_due {
            return true;
        }
        let queue =
            if self.address.service == Service::Dc { self.initiator(slot) } else { self.lanes[slot].queue };
        let Some(queue) = queue else { return false };
        let (id, to) = (self.lanes[slot].id, self.lanes[slot].destination);
        if self.has_room(queue) {
            self.post(queue, Request::new(id, Verb::Write(Remote::default()), Span::default(), to));
        } else if self.queues[queue].user != Some(id) || !self.is_full(queue) {
            // Only a full queue of the lane's own is a probe in itself.
            return false;
        }
        self.lanes[slot].probe_due = false;
        true
    }

    /// Sends a datagram again, unchanged: an earlier copy may still be on the queue.
    pub(super) fn repeat(&mut self, slot: usize, packet: Packet) {
        if let Some(buffer) = packet.buffer.filter(|_| self.has_room(DATAGRAMS)) {
            self.pool.hold(buffer);
            let lane = &self.lanes[slot];
            self.post(DATAGRAMS, self.packet_request(lane.id, buffer, packet.length, lane.destination));
        }
    }

    /// Sends a datagram that has no number. False if there is no room for it.
    pub(super) fn notify(&mut self, from: LaneId, to: Destination, header: Header, payload: &[u8]) -> bool {
        let buffer = if self.has_room(DATAGRAMS) { self.pool.take_reserved() } else { None };
        let Some(buffer) = buffer else { return false };
        let (head, rest) = self.pool.bytes(buffer).split_at_mut(HEADER);
        head.copy_from_slice(&header.encode());
        rest[..payload.len()].copy_from_slice(payload);
        let duty = if header.kind == Kind::Reset { Duty::Reset(header.lane) } else { Duty::None };
        self.post(
            DATAGRAMS,
            Request { duty, ..self.packet_request(from, buffer, HEADER + payload.len(), to) },
        );
        true
    }

    /// # Safety
    /// As for [`Transport::transfer`](ucx_plugin_api::Transport::transfer).
    pub unsafe fn transfer(&mut self, slot: usize, transfer: &Transfer) -> Status {
        let remote = Remote { address: transfer.remote, key: transfer.remote_key as u32 };
        let verb = match transfer.operation {
            Operation::Read => Verb::Read(remote),
            Operation::Write => Verb::Write(remote),
            Operation::FetchAdd(addend) => Verb::FetchAdd(remote, addend),
            Operation::CompareSwap(expected, new) => Verb::CompareSwap(remote, expected, new),
        };
        let is_registered = transfer.local_handle != 0;
        let is_sound = match verb {
            Verb::Read(_) | Verb::Write(_) if is_registered => transfer.length < 1 << 31,
            Verb::Read(_) | Verb::Write(_) => transfer.length <= Transfer::MAX_UNREGISTERED,
            _ => transfer.length == 8 && remote.address.is_multiple_of(8),
        };
        if self.is_lossy() {
            return Status::UNSUPPORTED;
        } else if !is_sound || !self.lanes.contains(slot) {
            return Status::INVALID_PARAM;
        }

        // Frames taken earlier go first.
        self.flush(slot);
        let lane = &self.lanes[slot];
        let (id, to) = (lane.id, lane.destination);
        let is_write = matches!(verb, Verb::Write(_));
        let may_overtake = self.options.reorders && !is_write && lane.writes > 0;
        let is_next = lane.link == Link::Up && lane.flow.is_empty() && !may_overtake;
        let queue = if is_next { self.carrier(slot) } else { None };
        let buffer = queue.filter(|_| !is_registered).and_then(|_| self.pool.take(&mut self.nic));
        let Some(queue) = queue.filter(|_| is_registered || buffer.is_some()) else {
            self.stalled = true;
            return Status::NO_RESOURCE;
        };

        let mut copy_to = None;
        let local = match buffer {
            Some(buffer) => {
                if transfer.operation == Operation::Write {
                    let bytes = &mut self.pool.bytes(buffer)[..transfer.length];
                    // SAFETY: the caller vouches for the source, and the buffer is ours alone.
                    unsafe { ptr::copy_nonoverlapping(transfer.local, bytes.as_mut_ptr(), bytes.len()) };
                } else {
                    copy_to = Some(transfer.local as usize);
                }
                self.pool.span(buffer, transfer.length)
            }
            None => {
                // SAFETY: the caller vouches for the registration.
                let key = unsafe { self.nic.local_key(transfer.local_handle) };
                Span { address: transfer.local as usize, length: transfer.length as u32, key }
            }
        };
        let lane = &mut self.lanes[slot];
        lane.transfers += 1;
        lane.writes += u32::from(is_write);
        let duty = Duty::Transfer { token: transfer.token, copy_to };
        self.post(queue, Request { buffer, duty, ..Request::new(id, verb, local, to) });
        Status::OK
    }
}
