//! The small queue-pair interface that the [engine](crate::engine) is written against.

use std::time::Duration;

use ucx_plugin_api::{Result, Status};

use crate::address::{Address, Locator};

/// The most work requests in one post, and the most completions from one poll.
pub const BATCH: usize = 16;

/// The bytes that a device puts before each unreliable datagram that it receives.
pub const ROUTE_HEADER: usize = 40;

/// What carries a transport's data. Handshakes always travel as datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Service {
    /// Reliable connections: a queue pair for each lane.
    Rc,
    /// Unreliable datagrams: one queue pair, and reliability in software.
    Ud,
    /// Dynamic connections: one target, and a pool of initiators.
    Dc,
    /// Reliable datagrams: one queue pair, whose requests take effect and end in any order.
    Srd,
}

impl Service {
    /// Whether all lanes send through the datagram queue.
    #[inline]
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Srd)
    }

    /// The side on which data arrives.
    #[inline]
    pub fn side(self) -> Side {
        if self.is_datagram() { Side::Datagram } else { Side::Connected }
    }

    /// The bytes before each packet that a side receives.
    #[inline]
    pub fn route_header(self, side: Side) -> usize {
        if side == Side::Datagram && self != Self::Srd { ROUTE_HEADER } else { 0 }
    }
}

/// Datagrams have a completion queue and a receive queue to themselves. All else shares a second pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Datagram,
    Connected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Datagram,
    Connection,
    /// A connection that carries only probes, which the peer's device answers even if the peer is stopped.
    Watchdog,
    Initiator,
}

/// Registered local memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub address: usize,
    pub length: u32,
    pub key: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Send,
    Write(Remote),
    Read(Remote),
    FetchAdd(Remote, u64),
    CompareSwap(Remote, u64, u64),
}

/// Where a datagram or an initiator's request goes. A connection ignores it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Destination {
    /// From [`Nic::path`].
    pub path: u32,
    pub number: u32,
    pub key: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub verb: Verb,
    pub local: Span,
    pub to: Destination,
    /// The bytes are copied into the request.
    pub inline: bool,
    pub signal: bool,
    /// What [`Completion::Ended`] quotes.
    pub ticket: u16,
}

/// Why a request failed. Its queue executes nothing more, unless it is one of reliable datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Silence,
    RemoteAccess,
    Flushed,
    /// The receiver of a reliable datagram had no buffer for it.
    NotReady,
    /// The device's own number for the cause.
    Other(u32),
}

impl Fault {
    pub fn status(self) -> Status {
        match self {
            Self::Silence => Status::ENDPOINT_TIMEOUT,
            Self::RemoteAccess => Status::INVALID_ADDR,
            Self::Flushed => Status::CONNECTION_RESET,
            Self::NotReady | Self::Other(_) => Status::IO_ERROR,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Completion {
    /// A receive that failed has no length.
    Received {
        slot: u32,
        length: u32,
    },
    /// The queue with this number has finished everything up to its oldest signalled request.
    Sent {
        number: u32,
    },
    Failed {
        number: u32,
        fault: Fault,
    },
    /// One request on a queue of reliable datagrams is over, and nothing is said of the others.
    Ended {
        ticket: u16,
        fault: Option<Fault>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct QueueInfo {
    pub number: u32,
    pub depth: u32,
    pub inline: u32,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Pairing {
    pub number: u32,
    /// Both directions start at this packet sequence number.
    pub first_packet: u32,
}

/// One worker's queues on one port.
pub trait Nic: Send + 'static {
    /// The sending half of a queue pair. Dropping it destroys the pair.
    type Queue: Send;

    fn now(&self) -> Duration;

    /// Lets a moment pass.
    fn pause(&mut self);

    /// Registered memory that lasts as long as `self`.
    fn allocate(&mut self, length: usize) -> Result<Span>;

    /// # Safety
    /// `handle` names a live registration of this device.
    unsafe fn local_key(&self, handle: u64) -> u32;

    /// For a peer on another subnet.
    fn is_routed_to(&self, _peer: &Locator) -> bool {
        true
    }

    fn path(&mut self, peer: &Address) -> Result<u32>;

    /// Connections and watchdogs need `connect` before they are used. There is one datagram queue.
    fn queue(&mut self, role: Role) -> Result<(Self::Queue, QueueInfo)>;

    /// The number of the target that initiators send to, which is made on first use.
    fn target(&mut self) -> Result<u32>;

    fn connect(&mut self, queue: &mut Self::Queue, peer: &Address, pairing: Pairing) -> Result<()>;

    /// Stops a queue pair. What it had not finished completes with a fault.
    fn halt(&mut self, queue: &mut Self::Queue);

    /// Posts up to [`BATCH`] requests with one doorbell.
    ///
    /// # Safety
    /// The queue has room. Each span stays valid until its request ends, or during the call if it is inline.
    unsafe fn post(&mut self, queue: &mut Self::Queue, batch: &[Work]) -> Result<(), Fault>;

    /// Posts receive buffers, each with the slot number that its completion will quote.
    ///
    /// # Safety
    /// The side has a queue and room, and nothing touches a span until its completion.
    unsafe fn receive(&mut self, side: Side, slots: &[(u32, Span)]);

    /// Appends up to [`BATCH`] completions.
    fn poll(&mut self, side: Side, completions: &mut Vec<Completion>);

    /// Clears the side's event, and asks for another at its next completion.
    fn arm(&mut self, side: Side);

    /// False for a device that raises no events, and so has to be polled.
    fn has_events(&self) -> bool {
        true
    }
}
