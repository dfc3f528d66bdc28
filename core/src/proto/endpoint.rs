//! An endpoint: one side of a conversation between two workers, with everything that is queued on it.
//!
//! The n-th endpoint that a worker makes to a peer and the n-th that the peer makes to it are the two sides
//! of channel n. A side that the application has not made yet exists all the same once a lane arrives for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use arrayvec::ArrayVec;
use ucx_plugin_api::{Lane, Status};

use super::closing::Closing;
use super::describe::Traffic;
use super::fetch::Offered;
use super::order::Order;
use super::outbound::Operation;
use super::push::Push;
use super::ring_put::RingPut;
use super::route::Route;
use super::shared_copy::Sharing;
use super::stream::Stream;
use super::takeover::Writer;
use super::zero_copy::Devices;
use super::{EndpointId, FetchId, LinkId, Protocols};
use crate::request::Completion;
use crate::wire::address::Address;
use crate::wire::header::{HOLD_STREAM, Header};

/// The most lanes of one endpoint, whoever dialled them.
pub const MAX_LINKS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Owner {
    /// Only the peer has made its side.
    #[default]
    Nobody,
    /// The application has been given it to reply on.
    Lent,
    Application,
    /// The application has closed it. It lasts until both sides are finished.
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Health {
    #[default]
    Good,
    /// A lane has ended, and the others are given time to deliver what they hold.
    Failing(Status, Instant),
    Failed(Status),
}

/// An answer to the peer, which must not wait behind the application's operations.
pub enum Reply {
    Frame(Header),
    Accept(FetchId, Offered),
}

/// Where a short message can go at once.
#[derive(Clone, Copy)]
pub enum Express {
    Ring(Lane),
    Twin(LinkId),
    /// The transport may gather it, so it needs a request.
    Transport,
}

#[derive(Default)]
pub struct Endpoint {
    /// Set while nothing waits to be sent.
    pub express: Option<Express>,
    /// How much more may be sent before the worker looks for a `Throttle`.
    pub credit: usize,

    pub peer: u64,
    /// The channel here, and at the peer.
    pub channels: [u64; 2],
    pub owner: Owner,
    pub health: Health,
    pub is_introduced: bool,
    /// Whether it has a lane even with nothing to send.
    pub is_watched: bool,
    pub address: Option<Address>,
    /// Routes that have not been tried, the best last.
    pub routes: Vec<Route>,

    /// The link that carries everything in order. The peer may send on another.
    pub main: Option<LinkId>,
    pub links: ArrayVec<LinkId, MAX_LINKS>,
    pub has_sought_rails: bool,
    /// The link that carried the last piece, so that rails take turns.
    pub turn: usize,

    pub is_busy: bool,
    pub replies: VecDeque<Reply>,
    pub outbox: VecDeque<Operation>,
    pub pushes: VecDeque<Push>,
    /// A put that has left the outbox, and waits for room in the ring.
    pub put: Option<Box<RingPut>>,
    /// Unset until a put has asked whether this side can write to the peer's memory.
    pub writer: Option<Option<Arc<Writer>>>,
    pub devices: Devices,
    pub sharing: Sharing,
    pub stream: Stream,
    /// Sends that are complete once the transports have let go of what they gathered.
    pub settling: Vec<Completion>,
    /// Sends whose lane has ended.
    pub stranded: Vec<Completion>,
    /// How many offers and fetches are this endpoint's.
    pub transfers: usize,
    /// The bytes of those offers.
    pub offered: usize,

    pub order: Order,
    /// Which of the worker's lists it is on.
    pub listed: u8,
    /// How many of the peer's writes have been carried out, where it does not ask, and whether it has yet to hear.
    pub served: u64,
    pub owes_receipt: bool,
    /// The first error among them that it has not heard of.
    pub write_error: Option<Status>,
    /// The flags of the last `Throttle` received, and sent.
    pub held_back: u64,
    pub holding_back: u64,

    pub closing: Closing,
    pub peer_said_goodbye: bool,
    /// Whether its failure has cost any operation.
    pub has_lost_work: bool,
    pub traffic: Traffic,
}

impl Endpoint {
    /// For one that has failed: whether the peer left on purpose, and nothing was lost.
    pub fn has_ended_well(&self) -> bool {
        (self.peer_said_goodbye || self.closing.peer_closed) && !self.has_lost_work
    }

    /// Whether an operation that has left the outbox keeps the next ones there.
    #[inline(always)]
    pub fn is_occupied(&self) -> bool {
        // A stream that the peer has paused lets messages pass. A flush is not kept waiting by later sends.
        self.put.is_some()
            || (!self.stream.outgoing.is_empty() && self.held_back & HOLD_STREAM == 0)
            || self.order.has_ready_waiter()
    }

    /// Whether an operation issued now would be the next to start.
    #[inline(always)]
    pub fn may_send_next(&self) -> bool {
        self.outbox.is_empty()
            && self.stream.outgoing.is_empty()
            && !self.is_occupied()
            && !self.closing.is_parting()
    }

    /// Whether anything waits to be handed to a transport, or for one to let go of it.
    pub fn has_output(&self) -> bool {
        !(self.replies.is_empty()
            && self.outbox.is_empty()
            && self.pushes.is_empty()
            && self.put.is_none()
            && !self.owes_receipt
            && !self.order.has_waiters()
            && self.devices.queue.is_empty()
            && self.settling.is_empty()
            && self.stream.outgoing.is_empty())
    }
}

impl Protocols {
    /// Has the next `pump` look at the endpoint.
    #[inline]
    pub(super) fn wake(&mut self, id: EndpointId) -> &mut Endpoint {
        let endpoint = &mut self.endpoints[id];
        if !std::mem::replace(&mut endpoint.is_busy, true) {
            self.busy.push(id);
        }
        endpoint
    }

    /// Does nothing if the endpoint is gone or has failed.
    pub(super) fn reply(&mut self, id: EndpointId, header: Header) {
        if self.endpoints.get(id).is_some_and(|endpoint| endpoint.health == Health::Good) {
            self.wake(id).replies.push_back(Reply::Frame(header));
        }
    }

    /// Whether the application may start an operation on the endpoint.
    #[inline]
    pub fn check_usable(&self, id: EndpointId) -> Result<(), Status> {
        match self.endpoints.get(id) {
            None | Some(Endpoint { owner: Owner::Closed, .. }) => Err(Status::INVALID_PARAM),
            Some(Endpoint { health: Health::Failed(status), .. }) => Err(*status),
            Some(_) => Ok(()),
        }
    }

    pub fn is_linked(&self, id: EndpointId) -> bool {
        self.endpoints.get(id).is_some_and(|endpoint| endpoint.main.is_some())
    }

    /// Whether the endpoint still works, be it only to finish what was started before it was closed.
    pub fn is_alive(&self, id: EndpointId) -> bool {
        self.endpoints.get(id).is_some_and(|endpoint| !matches!(endpoint.health, Health::Failed(_)))
    }
}
