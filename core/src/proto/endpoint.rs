//! An endpoint: one side of a conversation between two workers, with everything that is queued on it.
//!
//! The n-th endpoint that a worker makes to a peer and the n-th that the peer makes to it are the two sides
//! of channel n. A side that the application has not made yet exists all the same once a lane arrives for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use arrayvec::ArrayVec;
use ucx_plugin_api::{Lane, Status};

use super::describe::Traffic;
use super::fetch::Offered;
use super::header::Header;
use super::outbound::Operation;
use super::push::Push;
use super::route::Route;
use super::shared_copy::Sharing;
use super::stream::Stream;
use super::zero_copy::DeviceWork;
use super::{EndpointId, FetchId, FlushId, LinkId, Protocols};
use crate::address::Address;
use crate::request::Completion;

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
    pub device_work: VecDeque<DeviceWork>,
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

    pub remote: Outstanding,
    /// The first error of the peer's puts and atomics since its last flush.
    pub write_error: Option<Status>,
    /// The flags of the last `Throttle` received, and sent.
    pub held_back: u64,
    pub holding_back: u64,

    pub sent_closed: bool,
    pub peer_closed: bool,
    pub peer_said_goodbye: bool,
    /// Whether its failure has cost any operation.
    pub has_lost_work: bool,
    pub traffic: Traffic,
}

/// What is outstanding of the application's puts, gets and atomics.
#[derive(Default)]
pub struct Outstanding {
    pub queued: usize,
    /// Operations that have started and that end here, with an answer or a device's completion.
    pub in_flight: usize,
    /// Whether a write has gone as a message since the last `Flush`.
    pub unconfirmed: bool,
    /// One entry for each `Flush` that has not been answered.
    pub confirming: VecDeque<Option<FlushId>>,
    /// The first error of an operation that had no request left to report it.
    pub error: Option<Status>,
    /// The worker's epoch when the oldest outstanding operation was issued, and at the last fence queued.
    pub epoch: u64,
    pub fenced_epoch: u64,
    pub is_unflushed: bool,
    /// Covers the addresses of the gets that may be outstanding.
    pub reading: Option<Range<u64>>,
}

impl Outstanding {
    #[inline]
    pub fn has_messages_out(&self) -> bool {
        self.unconfirmed || !self.confirming.is_empty()
    }

    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.queued | self.in_flight == 0 && !self.has_messages_out()
    }

    /// Whether a write issued now could change what an earlier get has yet to read. The API leaves their
    /// order open, but Open MPI's `MPI_Get_accumulate` counts on it.
    #[inline]
    pub fn would_overtake_get(&self, address: u64, length: usize) -> bool {
        let overlaps =
            |read: &Range<u64>| address < read.end && read.start < address.saturating_add(length as u64);
        self.queued | self.in_flight != 0 && self.reading.as_ref().is_some_and(overlaps)
    }

    pub fn note_get(&mut self, address: u64, length: usize) {
        let end = address.saturating_add(length as u64);
        let earlier =
            self.reading.take().filter(|_| self.queued | self.in_flight != 0).unwrap_or(address..end);
        self.reading = Some(earlier.start.min(address)..earlier.end.max(end));
    }

    /// Whether a fence stands between an operation issued now and one that is outstanding.
    #[inline]
    pub fn is_fenced(&mut self, epoch: u64) -> bool {
        if self.epoch != epoch && self.is_quiet() {
            self.epoch = epoch;
        }
        self.epoch != epoch
    }
}

impl Endpoint {
    /// For one that has failed: whether the peer left on purpose, and nothing was lost.
    pub fn has_ended_well(&self) -> bool {
        (self.peer_said_goodbye || self.peer_closed) && !self.has_lost_work
    }

    /// Whether anything waits to be handed to a transport, or for one to let go of it.
    pub fn has_output(&self) -> bool {
        !(self.replies.is_empty()
            && self.outbox.is_empty()
            && self.pushes.is_empty()
            && self.device_work.is_empty()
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
