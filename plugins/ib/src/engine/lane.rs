//! What the engine keeps for each lane.

use std::time::Duration;

use ucx_plugin_api::{Hello, Status, Token};

use super::flow::Flow;
use super::unordered::Refused;
use crate::address::Address;
use crate::nic::Destination;
use crate::wire::{HEADER, LaneId};

/// The sends on a lane that leave one by one between two progress calls. Later short ones share packets.
const PROMPT_SENDS: u32 = 4;

/// A lane as the peer sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// `Dial` is being sent. Silence ends the attempt after `timeout`.
    Dialling {
        timeout: Duration,
    },
    /// `Answer` was sent, and `Open` is awaited.
    Answered,
    Up,
    /// Nothing more is sent, but what has arrived is still read.
    Condemned {
        status: Status,
        tell_peer: bool,
    },
    Down,
}

/// A lane as the worker sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A peer's lane that the worker has not been offered yet.
    Unaware,
    Using(Token),
    /// The worker has heard of the end, and has yet to close the lane.
    Told,
    Gone,
}

pub struct Lane {
    pub id: LaneId,
    pub link: Link,
    pub owner: Owner,
    pub flow: Flow,
    pub hello: Hello,

    pub peer: Address,
    pub peer_id: Option<LaneId>,
    /// The peer's datagram queue.
    pub mailbox: Destination,
    /// Where the lane's own packets go.
    pub destination: Destination,
    /// The longest packet that both sides take.
    pub packet_size: usize,
    /// The connection, the watchdog, or the initiator that the lane has.
    pub queue: Option<usize>,
    /// The transfers in flight, and the writes among them.
    pub transfers: u32,
    pub writes: u32,
    /// The requests on a queue of reliable datagrams, and those that have come back from it.
    pub tickets: u32,
    pub refused: Option<Box<Refused>>,

    /// The sends since the progress call with this number.
    pub burst: (u32, u32),
    /// Whether the worker would go on with another lane.
    pub is_replaceable: bool,
    pub greeting_due: bool,
    pub probe_due: bool,
    pub is_pending: bool,
    pub is_waiting: bool,
    pub is_timed: bool,

    /// The time since the last attempt, and the time between attempts.
    pub waited: Duration,
    pub backoff: Duration,
    /// The engine's clock at the lane's last step, if it has been left out of those since.
    pub dozed_at: Option<Duration>,
    pub heard: bool,
    pub silence: Duration,
}

impl Lane {
    pub fn is_live(&self) -> bool {
        !matches!(self.link, Link::Condemned { .. } | Link::Down)
    }

    pub fn is_answered(&self) -> bool {
        self.peer_id.is_some()
    }

    pub fn has_tickets(&self) -> bool {
        self.tickets > 0 || self.refused.is_some()
    }

    /// Whether the next frame, of this size, should wait for others to share its packet.
    #[inline]
    pub fn should_gather(&self, epoch: u32, size: usize) -> bool {
        self.burst.0 == epoch && self.burst.1 >= PROMPT_SENDS && HEADER + 2 * size <= self.packet_size
    }

    #[inline]
    pub fn count_send(&mut self, epoch: u32) {
        self.burst = (epoch, if self.burst.0 == epoch { self.burst.1.saturating_add(1) } else { 1 });
    }
}
