//! Completions into packets, and packets into events for the worker.

use std::mem;

use ucx_plugin_api::{Sink, Status, Token, log};

use super::Engine;
use super::flow::{Debt, Packet};
use super::lane::{Link, Owner};
use crate::nic::{BATCH, Completion, Nic, Side};
use crate::wire::{Greeting, Header, Kind, LaneId, Reader};

const BACKLOG_BATCH: usize = 64;

/// The batches after which `drain` lets others have the engine. Credits stop honest peers long before.
const DRAIN_LIMIT: usize = 4096;

#[derive(Debug)]
pub enum Event {
    Requested(LaneId),
    Established(LaneId),
    Frames(LaneId, Vec<u8>),
    Transferred(LaneId, Token, Status),
    Ended(LaneId, Status),
}

impl<N: Nic> Engine<N> {
    /// Handles one batch of completions, and returns the number of events that `sink` was given.
    #[inline(always)]
    pub(super) fn poll(&mut self, side: Side, sink: Option<&mut (dyn Sink + '_)>) -> usize {
        self.completions.clear();
        self.nic.poll(side, &mut self.completions);
        if self.completions.is_empty() { 0 } else { self.on_completions(side, sink) }
    }

    #[inline(never)]
    fn on_completions(&mut self, side: Side, mut sink: Option<&mut (dyn Sink + '_)>) -> usize {
        let mut events = 0;
        for at in 0..self.completions.len() {
            match self.completions[at] {
                Completion::Received { slot, length } => {
                    // SAFETY: the device is done with the buffer, which is posted again only below.
                    let packet = unsafe { &*self.rings[side as usize].packet(slot, length) };
                    let start = self.address.service.route_header(side);
                    if let Some((header, payload)) = packet.get(start..).and_then(Header::decode) {
                        events += self.on_packet(&header, payload, sink.as_deref_mut());
                    }
                    self.rings[side as usize].recycle(&mut self.nic, slot);
                }
                Completion::Sent { number } => events += self.on_sent(number, sink.as_deref_mut()),
                Completion::Failed { number, fault } => self.on_failed(number, fault),
                Completion::Ended { ticket, fault } => {
                    events += self.on_ended(ticket, fault, sink.as_deref_mut())
                }
            }
        }
        events
    }

    /// Moves all that has arrived on a side into the backlog.
    pub(super) fn drain(&mut self, side: Side) {
        for _ in 0..DRAIN_LIMIT {
            self.poll(side, None);
            if self.completions.len() < BATCH {
                break;
            }
        }
    }

    #[inline(always)]
    fn on_packet(
        &mut self,
        header: &Header,
        payload: &[u8],
        mut sink: Option<&mut (dyn Sink + '_)>,
    ) -> usize {
        let slot = self.find(header.lane);
        let (Kind::Data | Kind::Open | Kind::Accept | Kind::Close | Kind::Ack, Some(slot)) =
            (header.kind, slot)
        else {
            self.on_notice(header.kind, slot, payload);
            return 0;
        };
        let lane = &mut self.lanes[slot];
        if matches!(lane.link, Link::Dialling { .. } | Link::Down) {
            return 0;
        }
        lane.heard = true;
        let (had_credit, had_early) = (lane.flow.has_credit(), lane.flow.has_early());
        let missing = lane.flow.hear(header, |buffer| self.pool.release(buffer));
        let mut events = 0;
        if header.kind != Kind::Ack && lane.flow.arrive(header, payload) {
            events += self.in_order(slot, header.kind, payload, sink.as_deref_mut());
        }
        if had_early {
            events += self.catch_up(slot, sink);
        }
        if self.is_lossy() {
            self.after_datagram(slot, missing);
        } else if !had_credit {
            self.unblock();
        }
        events
    }

    /// For a packet that is outside any lane's flow.
    #[cold]
    fn on_notice(&mut self, kind: Kind, slot: Option<usize>, payload: &[u8]) {
        match (kind, slot) {
            (Kind::Dial, _) => Greeting::decode(payload).into_iter().for_each(|dial| self.on_dial(&dial)),
            (Kind::Probe, _) => self.on_probe(payload),
            (Kind::Echo, _) => self.on_echo(payload),
            (Kind::Answer, Some(slot)) => {
                Greeting::decode(payload).into_iter().for_each(|answer| self.on_answer(slot, &answer));
            }
            (Kind::Reset, Some(slot)) => self.condemn(slot, Status::CONNECTION_RESET, false),
            _ => {}
        }
    }

    /// Takes the packets that have waited behind a gap, if it has been filled.
    #[inline(never)]
    fn catch_up(&mut self, slot: usize, mut sink: Option<&mut (dyn Sink + '_)>) -> usize {
        let mut events = 0;
        while let Some((kind, payload)) = self.lanes[slot].flow.next_early() {
            events += self.in_order(slot, kind, &payload, sink.as_deref_mut());
        }
        events
    }

    #[inline(always)]
    fn after_datagram(&mut self, slot: usize, missing: Option<Packet>) {
        if let Some(packet) = missing {
            self.repeat(slot, packet);
        }
        self.unblock();
        self.start_timer(slot);
        let lane = &mut self.lanes[slot];
        if lane.owner == Owner::Gone && lane.flow.is_empty() {
            self.condemn(slot, Status::CONNECTION_RESET, false);
        } else if lane.flow.debt >= Debt::Due || lane.flow.ready().is_some() {
            self.mark_pending(slot);
        }
    }

    #[inline(always)]
    fn in_order(
        &mut self,
        slot: usize,
        kind: Kind,
        payload: &[u8],
        sink: Option<&mut (dyn Sink + '_)>,
    ) -> usize {
        let lane = &mut self.lanes[slot];
        if kind != Kind::Data || !lane.flow.admit() {
            return self.on_control(slot, kind, payload, sink);
        }
        match sink {
            Some(sink) if self.backlog.is_empty() => self.deliver_frames(slot, payload, sink),
            _ => {
                self.backlog.push_back(Event::Frames(lane.id, payload.to_vec()));
                0
            }
        }
    }

    #[cold]
    fn on_control(
        &mut self,
        slot: usize,
        kind: Kind,
        payload: &[u8],
        sink: Option<&mut (dyn Sink + '_)>,
    ) -> usize {
        let lane = &mut self.lanes[slot];
        let event = match (kind, payload.first()) {
            (Kind::Open, _) => {
                if lane.link == Link::Answered {
                    (lane.link, lane.greeting_due) = (Link::Up, false);
                }
                Event::Requested(lane.id)
            }
            (Kind::Accept, _) => Event::Established(lane.id),
            (Kind::Close, Some(&status)) if Status(status as i8).is_error() => {
                // The reset confirms the close. It is the better status even if a failure was seen first.
                self.condemn(slot, Status::CONNECTION_RESET, true);
                self.lanes[slot].link = Link::Condemned { status: Status(status as i8), tell_peer: true };
                return 0;
            }
            _ => {
                self.on_nonsense(slot);
                return 0;
            }
        };
        self.emit(event, sink)
    }

    #[cold]
    fn on_nonsense(&mut self, slot: usize) {
        if self.lanes[slot].is_live() {
            log!(Error, "the RDMA peer at {} sent a malformed packet", self.lanes[slot].peer.port);
        }
        self.condemn(slot, Status::IO_ERROR, true);
    }

    #[inline]
    pub(super) fn emit(&mut self, event: Event, sink: Option<&mut (dyn Sink + '_)>) -> usize {
        match sink {
            Some(sink) if self.backlog.is_empty() => self.deliver(event, sink),
            _ => {
                self.backlog.push_back(event);
                0
            }
        }
    }

    pub(super) fn deliver_backlog(&mut self, sink: &mut dyn Sink) -> usize {
        let batch = self.backlog.len().min(BACKLOG_BATCH);
        for _ in 0..batch {
            if let Some(event) = self.backlog.pop_front() {
                self.deliver(event, sink);
            }
        }
        batch
    }

    #[inline(always)]
    fn deliver_frames(&mut self, slot: usize, frames: &[u8], sink: &mut dyn Sink) -> usize {
        let lane = &mut self.lanes[slot];
        let Owner::Using(token) = lane.owner else { return 0 };
        let (mut reader, mut count) = (Reader(frames), 0);
        while !reader.0.is_empty() {
            let Some(frame) = reader.frame() else {
                self.on_nonsense(slot);
                return count;
            };
            sink.frame(token, frame);
            count += 1;
        }
        lane.flow.consume();
        if lane.flow.debt >= Debt::Due {
            self.mark_pending(slot);
        }
        count
    }

    fn deliver(&mut self, event: Event, sink: &mut dyn Sink) -> usize {
        let (Event::Requested(id)
        | Event::Established(id)
        | Event::Frames(id, _)
        | Event::Transferred(id, ..)
        | Event::Ended(id, _)) = event;
        let Some(slot) = self.find(id) else { return 0 };
        let lane = &mut self.lanes[slot];
        match (event, lane.owner) {
            (Event::Frames(_, frames), _) => return self.deliver_frames(slot, &frames, sink),
            (Event::Requested(_), Owner::Unaware) => {
                match sink.accept(ucx_plugin_api::Lane(slot as u32), &lane.hello) {
                    Ok(token) => {
                        lane.owner = Owner::Using(token);
                        self.enqueue_control(slot, Kind::Accept, Status::OK);
                    }
                    Err(status) => self.disown(slot, status),
                }
            }
            (Event::Established(_), Owner::Using(token)) => sink.established(token),
            (Event::Transferred(_, transfer, status), Owner::Using(_)) => sink.transferred(transfer, status),
            (Event::Ended(_, status), _) => match mem::replace(&mut lane.owner, Owner::Told) {
                Owner::Using(token) => sink.ended(token, status),
                _ => self.free(slot),
            },
            _ => return 0,
        }
        1
    }
}
