//! The one interface through which protocols reach every transport, built in or not.
//!
//! A transport makes *lanes*: reliable, ordered, two-way connections between two workers. A lane carries
//! *frames*. A frame's head is never split. Its body may be split at any byte, on either side: the parts
//! after the first travel as [`Frame::continuation`]s.

use std::os::fd::BorrowedFd;

use crate::{DeviceInfo, Result, Scout, Status};

/// The longest head of a frame. Heads are whole 8-byte words.
pub const MAX_HEAD: usize = 56;

/// The longest body of a [`ShortSend`].
pub const MAX_SHORT: usize = 8 << 10;

/// The longest address of a transport. Some programs take no more than 1,024 bytes for all of a worker's.
pub const MAX_ADDRESS: usize = 800;

/// The core's greeting, which a transport hands from [`Transport::connect`] to [`Sink::accept`] unread.
pub type Hello = [u8; 48];

/// A transport's name for a lane. It may be reused after [`Transport::close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(transparent)]
pub struct Lane(pub u32);

/// The core's name for a lane or a transfer, quoted back to it in events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(transparent)]
pub struct Token(pub u64);

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub head: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub const CONTINUATION: u8 = 0;

    #[inline]
    pub const fn continuation(body: &'a [u8]) -> Self {
        Self { kind: Self::CONTINUATION, head: &[], body }
    }
}

/// A frame's kind and head, by value.
#[derive(Clone, Copy, Debug, abi_stable::StableAbi)]
#[repr(C)]
pub struct Head {
    kind: u8,
    length: usize,
    words: [u64; MAX_HEAD / 8],
}

impl Head {
    /// Takes the first seven words, which are in the order of the wire already.
    #[inline(always)]
    pub fn new(kind: u8, fields: &[u64]) -> Self {
        let (mut words, length) = ([0; MAX_HEAD / 8], fields.len().min(MAX_HEAD / 8));
        words[..length].copy_from_slice(&fields[..length]);
        Self { kind, length, words }
    }

    #[inline(always)]
    pub fn frame<'a>(&'a self, body: &'a [u8]) -> Frame<'a> {
        Frame { kind: self.kind, head: bytemuck::cast_slice(&self.words[..self.length]), body }
    }
}

/// What became of a frame. Whatever a transport takes, it has copied or sent by the time it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(C, u8)]
pub enum Sent {
    /// Nothing was taken. A lane that has failed also answers this; its end is reported to the sink.
    Busy,
    /// The head and this many bytes of the body are on their way. If that is not the whole body, the next
    /// frame on the lane is a continuation with exactly the rest.
    Taken(usize),
    /// Like `Taken`, but held back to share a packet or until the lane is connected. The bytes leave at the
    /// next `progress`, `push`, `arm` or `close`, and within a millisecond with no call at all. The send
    /// stays incomplete until [`Transport::is_drained`].
    Gathered(usize),
}

/// How well a transport can reach an address, as far as it can tell without sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, abi_stable::StableAbi)]
#[repr(u8)]
pub enum Reach {
    No,
    /// Perhaps, through a router.
    Routed,
    /// On the same link, subnet or host.
    Direct,
}

#[derive(Clone, Copy, Debug, abi_stable::StableAbi)]
#[repr(C)]
pub struct Dial {
    pub hello: Hello,
    pub token: Token,
    /// The core has another route to try, so silence should end the attempt within seconds.
    pub has_alternative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(C, u8)]
pub enum Operation {
    Read,
    Write,
    /// The old value lands in the transfer's eight local bytes, in host order.
    FetchAdd(u64),
    /// The expected value and the new one. The old value lands as for `FetchAdd`.
    CompareSwap(u64, u64),
}

/// An operation of the device on registered memory, in which the peer's processor has no part.
#[derive(Clone, Copy, Debug, abi_stable::StableAbi)]
#[repr(C)]
pub struct Transfer {
    pub operation: Operation,
    pub local: *mut u8,
    pub length: usize,
    /// The [`Registration::handle`](crate::Registration) that covers `local`. With zero, which is allowed up
    /// to [`Transfer::MAX_UNREGISTERED`] bytes, the transport copies through memory of its own.
    pub local_handle: u64,
    pub remote: u64,
    pub remote_key: u64,
    pub token: Token,
}

impl Transfer {
    pub const MAX_UNREGISTERED: usize = 4096;
}

/// Where a transport reports. The core never calls the transport from inside these methods.
pub trait Sink {
    /// A peer has made a lane. An error refuses it, and the peer's attempt ends with that status.
    fn accept(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status>;

    /// The peer has accepted a lane from [`Transport::connect`]. Comes before the lane's first frame.
    fn established(&mut self, lane: Token);

    fn frame(&mut self, lane: Token, frame: Frame<'_>);

    /// Lets `read` put continuation bytes straight into their destination and say how many it put.
    /// Returns false, without calling it, when the bytes have to come through `frame`.
    fn fill(&mut self, _lane: Token, _read: &mut dyn FnMut(&mut [u8]) -> usize) -> bool {
        false
    }

    /// The lane's last event, after every frame that arrived. The core then closes the lane.
    ///
    /// `UNREACHABLE` promises that the peer got no frame, and makes the core try its next route.
    fn ended(&mut self, lane: Token, status: Status);

    /// A [`Transfer`] is over, at both ends.
    fn transferred(&mut self, transfer: Token, status: Status);
}

/// A worker's interface to one device. One thread at a time calls it.
///
/// Dropping it ends all lanes, after a bounded wait for frames that it has taken to leave.
pub trait Transport: Send {
    /// What a peer passes to `reach` and `connect`; at most [`MAX_ADDRESS`] bytes.
    fn address(&self) -> &[u8];

    /// `address` may be damaged.
    fn reach(&self, address: &[u8]) -> Reach;

    /// Starts a lane, without blocking. A first short frame must leave it with no call by the peer.
    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane>;

    fn send(&mut self, lane: Lane, frame: Frame<'_>) -> Sent;

    /// Sends what has been gathered.
    fn push(&mut self) {}

    /// Whether every frame taken so far will arrive even if this worker is never called again.
    fn is_drained(&mut self, _lane: Lane) -> bool {
        true
    }

    /// Starts a transfer, which [`Sink::transferred`] ends. `NO_RESOURCE` means "ask again after progress".
    /// A transfer or a frame comes after the lane's transfers that have ended. A read or an atomic also comes after the
    /// writes that have not.
    ///
    /// # Safety
    /// The local bytes stay valid and registered until the transfer ends or the lane is closed.
    unsafe fn transfer(&mut self, _lane: Lane, _transfer: &Transfer) -> Status {
        Status::UNSUPPORTED
    }

    /// Delivers a bounded batch of what has arrived, and returns the number of events.
    /// The core calls it on every progress while the transport has lanes.
    fn progress(&mut self, sink: &mut dyn Sink) -> usize;

    /// Does what is too slow or too rare for `progress`: accepts lanes, notices dead peers, runs timers.
    /// The core calls it about every millisecond of progress, more often when idle, and before `arm`.
    fn tick(&mut self, sink: &mut dyn Sink) -> usize;

    /// Readable after a successful `arm` as soon as there is something to do.
    fn event_fd(&self) -> Option<BorrowedFd<'_>>;

    /// Prepares for the worker to sleep. Returns false if there is work now. Otherwise `event_fd` must fire
    /// for every event, for room on a lane that answered `Busy`, and when a lane becomes drained.
    fn arm(&mut self) -> bool;

    /// Forgets a lane. Frames already taken still arrive if the peer lives, and then its lane ends with
    /// `CONNECTION_RESET`. On return, no transfer of the lane touches local memory or is reported.
    fn close(&mut self, lane: Lane);

    /// The lane is about to be closed, and nothing depends on its frames any more: dropping the transport
    /// need not wait for them. The core does not say this to a plugin in another library.
    fn give_up_frames(&mut self, _lane: Lane) {}

    /// The answer stays the same for as long as the transport is open.
    fn short_send(&mut self) -> Option<&mut dyn ShortSend> {
        None
    }

    /// The answer stays the same for as long as the transport is open.
    fn in_place(&mut self) -> Option<&mut dyn InPlace> {
        None
    }

    /// The answer stays the same for as long as the transport is open.
    fn scout(&mut self) -> Option<&mut dyn Scout> {
        None
    }

    /// The core does not ask this of a plugin in another library.
    fn multipath(&mut self) -> Option<&mut dyn Multipath> {
        None
    }
}

/// A transport that can take a short message so that its send needs no request.
pub trait ShortSend {
    /// Sends a whole frame, whose body is `prefix` and then `frame.body`, or nothing. It comes after every frame that
    /// the lane has taken. True promises that the peer, the kernel or the card has the bytes, and needs no further call.
    ///
    /// The core asks only on a lane that is established, between two messages, for a body of up to [`MAX_SHORT`] bytes.
    /// After false it uses [`Transport::send`].
    fn send_short(&mut self, lane: Lane, frame: Frame<'_>, prefix: &[u8]) -> bool;
}

/// Writes a body, and gives the frame's head and the body's length. With `None` nothing is sent.
pub type Fill<'a> = dyn FnMut(&mut [u8]) -> Option<(Head, usize)> + 'a;

/// A transport that lets the core pack data where the peer, or the card, will read it.
pub trait InPlace {
    /// How many bytes of a body of this length the lane takes now, in any number of frames. `None` stands for too few to
    /// be worth sending, and counts as [`Sent::Busy`] for [`Transport::arm`].
    fn room(&mut self, lane: Lane, length: usize) -> Option<usize>;

    /// Calls `fill` with `length` bytes, unless no frame can be that long now. What it gives is sent as by
    /// [`ShortSend::send_short`], and may be a continuation.
    fn send_in_place(&mut self, lane: Lane, length: usize, fill: &mut Fill<'_>);
}

/// A transport that spans several devices, and chooses among them for each lane.
pub trait Multipath {
    fn device_of(&self, lane: Lane) -> &DeviceInfo;

    /// The device that a new lane would try first.
    fn device_towards(&self, address: &[u8]) -> Option<&DeviceInfo>;

    /// Like [`Transport::connect`], on devices that none of the lanes `beside` has at either end. The first of
    /// those is the main lane.
    fn connect_rail(&mut self, address: &[u8], dial: &Dial, beside: &[Lane]) -> Result<Lane>;

    /// The core would replace this lane, so it had better end soon after its path falls silent.
    fn expect_failover(&mut self, _lane: Lane) {}
}
