//! A link: a lane as an endpoint uses it. It turns messages of any length into the frames that the transport takes.

use std::sync::Arc;
use std::time::Instant;

use ucx_plugin_api::{Frame, Lane, MAX_SHORT, Sent, Status};

use super::id::{EndpointId, LinkId};
use super::journal::Journal;
use super::route::{Ends, Route};
use crate::iface::{IfaceAttr, IfaceLane, Ifaces};
use crate::memory::BufferPool;
use crate::memory::buffer::Span;
use crate::wire::address::Address;
use crate::wire::header::Header;
use crate::wire::hello::Purpose;

/// A lane that may turn out to lead nowhere sends this much before it waits to be accepted.
const REPLAY_LIMIT: usize = 256 << 10;

pub struct Link {
    pub(super) id: LinkId,
    pub(super) endpoint: EndpointId,
    pub(super) attr: Arc<IfaceAttr>,
    pub(super) lane: Lane,
    pub(super) role: Role,
    /// For a lane that this side has dialled.
    pub(super) route: Option<Route>,
    pub(super) search: Option<Box<Search>>,
    /// The other end, if the lane leads back to this worker.
    pub(super) twin: Option<LinkId>,
    /// A copy of all that has been sent, and its size, while another route may yet be needed.
    pub(super) replay: Option<(Vec<Outflow>, usize)>,
    pub(super) resumable: Option<Box<Resumable>>,
    /// Whether the transport may be holding bytes back.
    pub(super) has_gathered: bool,
    /// Counts what has come, but for short tagged messages: a sign that the peer is at work.
    pub(super) heard: u32,
    /// Counts the frames that have gone, unless the peer's memory shows how far it has read.
    pub(super) sent: u64,
}

#[derive(Default)]
pub(super) struct Role {
    /// The peer's number for the lane's memory domain.
    pub remote_domain: u8,
    pub is_rail: bool,
    /// For a rail that shares no other messages. Its dialler knows the work that it is for.
    pub is_dedicated: bool,
    pub ends: Option<Ends>,
    pub is_dialled: bool,
    pub is_established: bool,
    /// Its dialler has moved to the other side's lane, so its end is no failure.
    pub is_abandoned: bool,
}

impl Role {
    pub fn of(purpose: Purpose) -> Self {
        let is_dedicated = purpose == Purpose::Dedicated;
        Self { is_rail: is_dedicated || purpose == Purpose::Rail, is_dedicated, ..Self::default() }
    }
}

/// The other routes that are being probed for a lane that has had no answer.
#[derive(Default)]
pub(super) struct Search {
    /// The best last, each with whether it has answered.
    pub others: Vec<(Route, bool)>,
    pub rounds: u32,
    /// The route that is being asked again, and how often it has answered that.
    pub confirming: Option<(u8, u8)>,
}

/// What a link has that can fail over.
#[derive(Default)]
pub(super) struct Resumable {
    pub journal: Journal,
    /// Tells the lane's reports from those of earlier ones.
    pub serial: u8,
    pub has_worked: bool,
    pub state: LaneState,
    /// The peer's, and the routes to it that have not been tried since a lane last worked.
    pub address: Option<Address>,
    pub routes: Vec<Route>,
    /// Why that lane ended.
    pub cause: Option<Status>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LaneState {
    /// The peer has dialled it, or has spoken on it.
    #[default]
    Answered,
    Dialled(Route),
    /// With the route, if the peer had not accepted it.
    Ended(Option<Route>),
    /// Until then it is the peer's turn to dial.
    Waiting(Instant),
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

    pub fn recycle(self, pool: &mut BufferPool) {
        if let Self::Owned(bytes, _) = self {
            pool.give(bytes);
        }
    }
}

/// A message, or with no header more of the last one's payload.
pub struct Outflow {
    pub header: Option<Header>,
    pub payload: Payload,
}

impl From<Header> for Outflow {
    fn from(header: Header) -> Self {
        Self::new(header, Payload::Lent(Span::EMPTY))
    }
}

impl Outflow {
    pub fn new(header: impl Into<Option<Header>>, payload: impl Into<Payload>) -> Self {
        Self { header: header.into(), payload: payload.into() }
    }

    pub fn with_frame<T>(&self, work: impl FnOnce(Frame<'_>) -> T) -> T {
        let (head, body) = (self.header.map(Header::encode), self.payload.bytes());
        work(head.as_ref().map_or(Frame::continuation(body), |head| head.frame(body)))
    }
}

impl Link {
    pub fn id(&self) -> LinkId {
        self.id
    }

    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    pub fn attr(&self) -> &IfaceAttr {
        &self.attr
    }

    pub fn remote_domain(&self) -> u8 {
        self.role.remote_domain
    }

    pub(super) fn journal(&self) -> Option<&Journal> {
        self.resumable.as_ref().map(|it| &it.journal)
    }

    pub(super) fn lane(&self) -> IfaceLane {
        IfaceLane { iface: self.attr.id, lane: self.lane }
    }

    /// The short path through dynamic dispatch.
    #[inline(always)]
    pub(super) fn send_short(&mut self, ifaces: &mut Ifaces, frame: Frame<'_>, prefix: &[u8]) -> bool {
        let is_sent = self.role.is_established
            && prefix.len() + frame.body.len() <= MAX_SHORT
            && ifaces.send_short(self.lane(), frame, prefix);
        self.sent += u64::from(is_sent);
        is_sent
    }

    /// Hands over as much as the transport takes. Returns whether that was all, and whether it was any.
    pub(super) fn transmit(&mut self, ifaces: &mut Ifaces, flow: &mut Outflow) -> (bool, bool) {
        let (transport, mut has_moved) = (ifaces.transport(self.attr.id), false);
        if let Some(Resumable { journal, .. }) = self.resumable.as_deref_mut() {
            while let Some(length) = journal.append(flow.header, flow.payload.bytes()) {
                journal.send(transport, self.lane);
                (flow.header, self.has_gathered, has_moved) = (None, true, true);
                flow.payload.advance(length);
                if flow.payload.bytes().is_empty() {
                    return (true, true);
                }
            }
            return (false, has_moved);
        }
        while self.replay.as_ref().is_none_or(|(_, size)| *size < REPLAY_LIMIT) {
            let sent = flow.with_frame(|frame| transport.send(self.lane, frame));
            let (Sent::Taken(length) | Sent::Gathered(length)) = sent else { break };
            let (header, body) = (flow.header.take(), flow.payload.bytes());
            let length = length.min(body.len());
            if let Some((flows, size)) = &mut self.replay {
                flows.push(Outflow::new(header, body[..length].to_vec()));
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

    /// Whether this is a rail that can share large messages with `main`.
    pub(super) fn helps(&self, main: &Self) -> bool {
        main.resumable.is_none()
            && self.role.is_rail
            && !self.role.is_dedicated
            && self.role.is_established
            && self.attr.speaks == main.attr.speaks
    }

    /// All that matters of an abandoned link is known to have been read.
    pub(super) fn is_drained(&mut self, ifaces: &mut Ifaces) -> bool {
        if self.has_gathered && self.journal().is_some_and(|journal| !journal.is_sent()) {
            return false;
        }
        self.has_gathered = self.has_gathered
            && !self.role.is_abandoned
            && !ifaces.transport(self.attr.id).is_drained(self.lane);
        !self.has_gathered
    }
}
