//! A link: a lane as the protocols use it. It turns messages of any length into the frames that the
//! transport will take, and keeps what the transport has no room for.

use std::collections::VecDeque;
use std::sync::Arc;

use ucx_plugin_api::{Frame, MAX_HEAD, Sent, Sink, Status, Token};

use super::inbound::Inflow;
use super::{EndpointId, LinkId, OfferId, Protocols, to_word};
use crate::iface::{IfaceLane, Ifaces, Resource};
use crate::memory::buffer::Span;
use crate::request::Completion;
use crate::wire::header::Header;

/// A lane that may turn out to lead nowhere sends this much before it waits to be accepted.
const REPLAY_LIMIT: usize = 256 << 10;

pub struct Link {
    pub endpoint: EndpointId,
    pub wire: IfaceLane,
    /// The peer's number for the lane's memory domain.
    pub remote_domain: u8,
    pub is_rail: bool,
    pub is_dialled: bool,
    pub is_established: bool,
    /// Its dialler has moved to the other side's lane, so its end is no failure.
    pub is_abandoned: bool,
    /// The other end, if the lane leads back to this worker.
    pub twin: Option<LinkId>,
    /// A copy of all that has been sent, and its size, while another route may yet be needed.
    pub replay: Option<(VecDeque<Outflow>, usize)>,
    pub backlog: VecDeque<Outflow>,
    /// Whether the transport may be holding bytes back.
    pub has_gathered: bool,
    pub inflow: Inflow,
    /// Counts what has come, but for short messages: a sign that the peer is at work.
    pub frames: u32,
    /// Counts the frames that have gone, but for those written straight to a ring.
    pub sent: u64,
    /// Messages up to this length go without waiting for their receiver.
    pub eager_limit: usize,
}

pub enum Payload {
    Lent(Span),
    /// The bytes from an offset on.
    Owned(Vec<u8>, usize),
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Owned(bytes, 0)
    }
}

impl Payload {
    pub const NONE: Self = Self::Lent(Span::EMPTY);

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Lent(span) => span.bytes(),
            Self::Owned(bytes, offset) => &bytes[*offset..],
        }
    }

    pub fn advance(&mut self, length: usize) {
        match self {
            Self::Lent(span) => *span = span.part(length, usize::MAX),
            Self::Owned(bytes, offset) => *offset = bytes.len().min(*offset + length),
        }
    }
}

/// What follows when a payload has been handed over.
pub enum Then {
    Nothing,
    Complete(Completion),
    /// This many more bytes of the offer have gone.
    Count(OfferId, usize),
}

/// A message, or with no header more of the last one's payload.
pub struct Outflow {
    pub header: Option<Header>,
    pub payload: Payload,
    pub then: Then,
}

impl Outflow {
    pub fn new(header: Header, payload: Payload, then: Then) -> Self {
        Self { header: Some(header), payload, then }
    }
}

impl From<Header> for Outflow {
    fn from(header: Header) -> Self {
        Self::new(header, Payload::NONE, Then::Nothing)
    }
}

impl Link {
    /// Hands over as much as the transport takes. Returns whether that was all, and whether it was any.
    fn transmit(&mut self, ifaces: &mut Ifaces, flow: &mut Outflow) -> (bool, bool) {
        let (transport, mut has_moved) = (ifaces.transport(self.wire.iface), false);
        while self.replay.as_ref().is_none_or(|(_, size)| *size < REPLAY_LIMIT) {
            let (head, body) = (flow.header.map(Header::encode), flow.payload.bytes());
            let sent = transport.send(
                self.wire.lane,
                head.as_ref().map_or(Frame::continuation(body), |head| head.frame(body)),
            );
            let (Sent::Taken(length) | Sent::Gathered(length)) = sent else { break };
            let (header, length) = (flow.header.take(), length.min(body.len()));
            if let Some((flows, size)) = &mut self.replay {
                flows.push_back(Outflow {
                    header,
                    payload: body[..length].to_vec().into(),
                    then: Then::Nothing,
                });
                *size += length + size_of::<Outflow>();
            }
            self.sent += 1;
            self.has_gathered = matches!(sent, Sent::Gathered(_));
            if length == body.len() {
                return (true, true);
            } else if length == 0 && header.is_none() {
                break;
            }
            flow.payload.advance(length);
            has_moved = true;
        }
        (false, has_moved)
    }

    /// Has `pack` write a message of up to `room` bytes straight to a ring, and say its header and length. It is not
    /// called unless the message can go now, in one frame.
    pub fn pack_in_ring(
        &self,
        ifaces: &mut Ifaces,
        room: usize,
        pack: impl FnOnce(&mut [u8]) -> Result<(Header, usize), Status>,
    ) -> Option<Result<usize, Status>> {
        // What fits in a slot is not worth a second cache line.
        let shm = ifaces.shm_at(self.wire.iface).filter(|_| self.is_free() && room > MAX_HEAD)?;
        let mut outcome = None;
        shm.send_in_place(self.wire.lane, room, |into| {
            let packed = pack(into);
            outcome = Some(packed.map(|(_, length)| length));
            packed.ok().map(|(header, length)| (header.encode(), length))
        });
        outcome
    }

    /// Whether this is a rail that can share large messages with `main`. Others only serve atomics.
    pub fn helps(&self, main: &Self, resources: &[Arc<Resource>]) -> bool {
        let transport = |link: &Self| &resources[link.wire.iface].info.transport;
        self.is_rail && self.is_established && transport(self) == transport(main)
    }

    pub fn is_free(&self) -> bool {
        self.backlog.is_empty()
    }

    /// All that matters of an abandoned link is known to have been read.
    pub fn is_drained(&mut self, ifaces: &mut Ifaces) -> bool {
        self.has_gathered = self.has_gathered
            && !self.is_abandoned
            && !ifaces.transport(self.wire.iface).is_drained(self.wire.lane);
        !self.has_gathered
    }
}

impl Protocols {
    /// Returns whether all of the flow went, and whether any did.
    pub(super) fn transmit(&mut self, ifaces: &mut Ifaces, id: LinkId, flow: &mut Outflow) -> (bool, bool) {
        let (link, body) = (&mut self.links[id], flow.payload.bytes());
        match (link.twin, flow.header) {
            (_, None) if body.is_empty() => {}
            (None, _) => return link.transmit(ifaces, flow),
            (Some(twin), None) => self.hand_to_twin(twin, Frame::continuation(body)),
            (Some(twin), Some(header)) => self.hand_to_twin(twin, header.encode().frame(body)),
        }
        (true, true)
    }

    #[inline(never)]
    pub(super) fn hand_to_twin(&mut self, twin: LinkId, frame: Frame<'_>) {
        if self.links.contains_key(twin) {
            self.has_unreported_events = true;
            self.frame(Token(to_word(twin)), frame);
        }
    }

    /// Sends now, or after what is waiting.
    pub(super) fn emit(&mut self, ifaces: &mut Ifaces, id: LinkId, mut flow: Outflow) {
        if self.links[id].is_free() && self.transmit(ifaces, id, &mut flow).0 {
            self.handed_over(id, flow);
        } else {
            self.links[id].backlog.push_back(flow);
        }
    }

    /// Returns whether anything went.
    pub(super) fn send_backlog(&mut self, ifaces: &mut Ifaces, id: LinkId) -> bool {
        let mut has_moved = false;
        while let Some(mut flow) = self.links[id].backlog.pop_front() {
            let (all, any) = self.transmit(ifaces, id, &mut flow);
            has_moved |= any;
            if !all {
                self.links[id].backlog.push_front(flow);
                break;
            }
            self.handed_over(id, flow);
        }
        has_moved
    }

    fn handed_over(&mut self, link: LinkId, flow: Outflow) {
        if let Payload::Owned(bytes, _) = flow.payload {
            self.spare.give(bytes);
        }
        self.follow_up(link, flow.then);
    }

    pub(super) fn follow_up(&mut self, link: LinkId, then: Then) {
        let completion = match then {
            Then::Nothing => None,
            Then::Complete(completion) => Some(completion),
            Then::Count(offer, length) => self.count_pushed(offer, length),
        };
        let Some(completion) = completion else { return };
        let endpoint = &mut self.endpoints[self.links[link].endpoint];
        if endpoint.links.iter().any(|&link| self.links[link].has_gathered) {
            endpoint.settling.push(completion);
        } else {
            self.requests.complete(completion, Status::OK);
        }
    }

    /// Completes the sends that were gathered, if they have left. Returns whether all has left.
    pub(super) fn settle(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> bool {
        let endpoint = &mut self.endpoints[id];
        let is_drained = endpoint.links.iter().all(|&link| self.links[link].is_drained(ifaces));
        if is_drained {
            endpoint.settling.drain(..).for_each(|completion| self.requests.complete(completion, Status::OK));
        }
        is_drained
    }
}
