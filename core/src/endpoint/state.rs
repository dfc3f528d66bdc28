//! An endpoint: one side of a conversation between two workers.
//!
//! The n-th endpoint that a worker makes to a peer and the n-th that the peer makes to it are the two sides
//! of channel n. A side that the application has not made yet exists all the same once a lane arrives for it.

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use arrayvec::ArrayVec;

use super::id::LinkId;
use super::queue::{Health, SendQueue};
use super::route::{Ends, Route};
use crate::config::Capability;
use crate::wire::address::{Address, KeptAddress};
use crate::wire::capabilities::Capabilities;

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

/// Bytes that an endpoint has sent or received other than in messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Copied straight between the two processes.
    pub single_copy: u64,
    /// Moved by a device at this side's request.
    pub zero_copy: u64,
}

/// What the two sides have said of their end.
#[derive(Default)]
pub(super) struct Closing {
    /// Whether the last `Closed` that has been sent was an answer.
    pub sent: Option<bool>,
    pub peer_closed: bool,
    /// Whether the peer has closed after hearing that this side has.
    pub peer_answered: bool,
    pub peer_wants_address: bool,
    pub peer_said_goodbye: bool,
    /// Whether the peer may have been given this endpoint to reply on.
    pub expects_replies: bool,
    /// Its lanes serve late replies, and go whenever there are none.
    pub is_redialled: bool,
    /// The answer to `WANTS_ADDRESS`.
    pub return_address: Option<Box<Address>>,
}

impl Closing {
    /// Whether the peer may end its lanes with no further word.
    pub fn is_over(&self) -> bool {
        self.peer_said_goodbye || (self.peer_closed && self.sent.is_some())
    }
}

/// A large job makes many that it never uses, so this is all that they have.
#[derive(Default)]
pub struct Endpoint {
    pub(super) peer: u64,
    /// The channel here, and at the peer.
    pub(super) channels: [u64; 2],
    /// Those that both sides have.
    pub(super) capabilities: Capabilities,
    pub(super) owner: Owner,
    pub(super) is_introduced: bool,
    /// Whether it has a lane even with nothing to send.
    pub(super) is_watched: bool,
    /// Whether the application has asked for failover, and whether any link has it.
    pub(super) wants_failover: bool,
    pub(super) is_resumable: bool,
    pub(super) address: Option<KeptAddress>,
    /// The interface of the best route, until the routes are listed for the first dial.
    pub(super) first_iface: Option<u16>,
    /// A bit for each of the worker's lists that it is on.
    pub(super) listed: u8,
    /// Whether its failure has cost any operation.
    pub(super) has_lost_work: bool,
    /// It is made by the first change to it.
    pub(super) activity: Option<Box<Activity>>,
}

/// The rest of an endpoint.
#[derive(Default)]
pub struct Activity {
    pub(super) queue: SendQueue,
    /// Routes that have not been tried, the best last.
    pub(super) routes: Vec<Route>,
    pub(super) links: ArrayVec<LinkId, MAX_LINKS>,
    pub(super) has_sought_rails: bool,
    /// What dedicated rails have been dialled for, with success or not.
    pub(super) sought_ends: Vec<Ends>,
    pub(super) has_shared_address: bool,
    /// The link that carried the last piece, so that rails take turns.
    pub(super) turn: usize,
    /// How many sends and receives that have left the queue still need it.
    pub(super) transfers: usize,
    /// The flags of the last `Throttle` that has been sent.
    pub(super) holding_back: u64,
    pub(super) closing: Closing,
    pub(super) traffic: Traffic,
}

#[cold]
fn no_activity() -> &'static Activity {
    #[derive(Default)]
    struct Empty(Activity);
    // SAFETY: its queues are empty for good, so it holds nothing of any thread's.
    unsafe impl Send for Empty {}
    // SAFETY: as above.
    unsafe impl Sync for Empty {}
    static EMPTY: LazyLock<Empty> = LazyLock::new(Empty::default);
    &EMPTY.0
}

#[cold]
#[inline(never)]
fn new_activity() -> Box<Activity> {
    Box::default()
}

impl Deref for Endpoint {
    type Target = Activity;

    #[inline(always)]
    fn deref(&self) -> &Activity {
        self.activity.as_deref().unwrap_or_else(|| no_activity())
    }
}

impl DerefMut for Endpoint {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Activity {
        self.activity.get_or_insert_with(new_activity)
    }
}

impl Endpoint {
    pub(super) fn address(&self) -> Option<Address> {
        self.address.as_ref()?.get()
    }

    pub fn queue(&self) -> &SendQueue {
        &self.queue
    }

    pub fn health(&self) -> Health {
        self.queue.health
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn links(&self) -> &[LinkId] {
        &self.links
    }

    pub fn supports(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability)
    }

    pub fn is_introduced(&self) -> bool {
        self.is_introduced
    }

    /// Whether it has no lane, and a route to try.
    pub fn can_dial(&self) -> bool {
        self.queue.main().is_none() && (self.first_iface.is_some() || !self.routes.is_empty())
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// For one that has failed: whether the peer left on purpose, and nothing was lost.
    pub fn has_ended_well(&self) -> bool {
        (self.closing.peer_said_goodbye || self.closing.peer_closed) && !self.has_lost_work
    }

    pub fn has_transfers(&self) -> bool {
        self.transfers > 0
    }

    /// Whether a failure would cost the application anything that it has sent or asked for.
    pub fn has_unfinished_work(&self) -> bool {
        self.transfers > 0 || self.queue.has_unfinished_work()
    }

    pub fn is_ending(&self) -> bool {
        self.owner == Owner::Closed || self.closing.peer_closed || self.closing.is_redialled
    }
}
