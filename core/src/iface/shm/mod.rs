//! The shared-memory transport, `posix`. A lane is a pair of rings that the dialling side makes and passes
//! to the other over a Unix socket; it can write to them before the other side has looked. The socket's
//! name leaves no doubt about who listens, so a lane counts as established as soon as it is dialled.

mod address;
mod atomic;
mod doorbell;
mod lane;
mod peer_memory;
mod ring;

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use slab::Slab;
use ucx_plugin_api::{
    Credentials, DeviceInfo, Dial, Error, Fill, Frame, Head, Hello, InPlace, Lane, MAX_SHORT, Reach, Result,
    Scope, Sent, ShortSend, Sink, Status, Token, Traits, Transport, WorkerInfo, fail, log,
};

use self::address::ShmAddress;
use self::doorbell::PollSet;
use self::lane::ShmLane;
pub use self::lane::{Outlet, Taken};
pub use self::peer_memory::PeerMemory;
use self::ring::{Budget, End};
pub use self::ring::{Claim, Filler, TAKEABLE, Unread};
use super::acceptor::{Acceptor, Arrival, Magic};
use super::poller::{ALARM, EventFlags, Poller};
use super::{descriptors, socket};
use crate::host::Place;

const _: () = assert!(lane::UNANSWERED == crate::wire::header::Kind::Ats as u8);

const MAGIC: Magic = *b"\xffRs1";
/// The magic, whether the dialler may sleep, and the core's hello.
const GREETING: usize = MAGIC.len() + 1 + size_of::<Hello>();
const ACCEPTOR: u64 = u64::MAX;

/// What all of a worker's lanes together may add to their windows.
const WINDOW_BUDGET: usize = 4 << 20;

const SHORTEST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub fn device_info() -> DeviceInfo {
    let traits = Traits::messages(Scope::Host, 150, 25_000_000_000);
    DeviceInfo { transport: "posix".into(), name: "memory".into(), traits }
}

pub struct Shm {
    lanes: Slab<ShmLane>,
    polled: PollSet,
    budget: Budget,
    /// Lanes whose senders sleep until there is room.
    wanting_room: Vec<usize>,
    /// Whether a lane has been out of room since the last `arm`.
    blocked: bool,
    /// Since when every `arm` has found a lane out of room.
    blocked_since: Option<Instant>,
    poller: Poller,
    acceptor: Acceptor<GREETING>,
    own: ShmAddress,
    packed: Vec<u8>,
    _handle: Option<OwnedFd>,
}

impl Shm {
    pub fn open(place: Place, worker: WorkerInfo) -> Result<Self> {
        let poller = Poller::new()?;
        let (own, (listeners, handle)) = ShmAddress::listen(place, worker.id, worker.may_sleep)
            .map_err(|error| Error::os("listen for shared-memory peers", error))?;
        Ok(Self {
            lanes: Slab::new(),
            polled: PollSet::new(worker.may_sleep),
            budget: Budget(WINDOW_BUDGET),
            wanting_room: Vec::new(),
            blocked: false,
            blocked_since: None,
            acceptor: Acceptor::new(MAGIC, listeners, &poller, ACCEPTOR)?,
            poller,
            packed: borsh::to_vec(&own).unwrap_or_default(),
            own,
            _handle: handle,
        })
    }

    /// See [`ring::Producer::write_in_place`].
    pub fn write_in_place(&mut self, lane: Lane, room: usize, fill: impl Filler) {
        let tx = &mut self.lanes[lane.0 as usize].tx;
        tx.producer.write_in_place(room, &mut self.budget, fill).inspect(|()| tx.announce());
    }

    /// [`Transport::progress`] without dynamic dispatch, and with a way to answer at once.
    #[inline(always)]
    pub fn poll(&mut self, mut take: impl FnMut(Token, Frame<'_>, &mut Outlet) -> Taken) -> usize {
        let mut count = 0;
        for &index in self.polled.active(&mut self.lanes) {
            if let Some(lane) = self.lanes.get_mut(index) {
                count += lane.deliver(
                    #[inline(always)]
                    |token, frame, back| take(token, frame, back),
                );
            }
        }
        count
    }

    /// Sends the start of `body` as one frame, with the head for its length. Returns that length.
    pub fn send_part(&mut self, lane: Lane, body: &[u8], head: impl FnOnce(usize) -> Head) -> Option<usize> {
        let lane = &mut self.lanes[lane.0 as usize];
        let part = &body[..lane.fragment(body.len()).min(body.len())];
        lane.tx.write(head(part.len()).frame(part), &[], &mut self.budget).then_some(part.len())
    }

    /// Has a sleeping worker woken, now and then, while it waits for the peer to read.
    pub fn await_reader(&mut self, lane: Lane) {
        (self.blocked, self.lanes[lane.0 as usize].is_blocked) = (true, true);
    }

    /// Whether the peer has read every frame.
    pub fn is_caught_up(&mut self, lane: Lane) -> bool {
        self.lanes[lane.0 as usize].tx.producer.is_empty()
    }

    pub fn peer_memory(&mut self, lane: Lane) -> &mut PeerMemory {
        &mut self.lanes[lane.0 as usize].peer_memory
    }

    fn insert(&mut self, lane: ShmLane) -> Result<usize> {
        self.poller.add(&lane.tx.socket, self.lanes.vacant_key() as u64, EventFlags::IN)?;
        let index = self.lanes.insert(lane);
        self.polled.add(index);
        Ok(index)
    }

    fn admit(&mut self, arrival: Arrival<GREETING>, sink: &mut dyn Sink) -> Result<()> {
        let Arrival { socket, greeting, attachment, .. } = arrival;
        let ([_, _, _, _, may_sleep, hello @ ..], Some(file)) = (greeting, attachment) else { return Ok(()) };
        let end = End::attach(file).map_err(|error| Error::os("map a peer's rings", error))?;
        let index = self.insert(ShmLane::new(socket, end, Token(0), may_sleep != 0)?)?;
        match sink.accept(Lane(index as u32), &hello) {
            Ok(token) => self.lanes[index].token = token,
            Err(status) => {
                let _ = socket::send(&self.lanes[index].tx.socket, &[IoSlice::new(&[status.0 as u8])], None);
                self.close(Lane(index as u32));
            }
        }
        Ok(())
    }

    /// Asks the receivers of full rings for a wake-up. They answer in their next tick, which keeps this off
    /// their short path. One may read its ring and leave before that, so the worker also looks by itself.
    fn await_room(&mut self) -> bool {
        if !std::mem::take(&mut self.blocked) {
            self.blocked_since = None;
            return true;
        }
        for (_, lane) in &mut self.lanes {
            if std::mem::take(&mut lane.is_blocked) {
                lane.ask_for_room();
            }
        }
        let waited = self.blocked_since.get_or_insert_with(Instant::now).elapsed();
        self.poller.wake_within(waited.clamp(SHORTEST_NAP, LONGEST_NAP))
    }

    fn end(&mut self, index: usize, status: Status, sink: &mut dyn Sink) {
        let lane = &mut self.lanes[index];
        if !std::mem::replace(&mut lane.ended, true) {
            lane.drain(sink);
            self.poller.remove(&lane.tx.socket);
            self.polled.remove(index);
            sink.ended(lane.token, status);
        }
    }
}

impl ShortSend for Shm {
    #[inline(always)]
    fn send_short(&mut self, lane: Lane, frame: Frame<'_>, prefix: &[u8]) -> bool {
        let Some(lane) = self.lanes.get_mut(lane.0 as usize) else { return false };
        prefix.len() + frame.body.len() <= MAX_SHORT && lane.tx.write(frame, prefix, &mut self.budget)
    }
}

impl InPlace for Shm {
    fn room(&mut self, lane: Lane, length: usize) -> Option<usize> {
        let room = self.lanes[lane.0 as usize].tx.producer.portion(length, &mut self.budget);
        if room.is_none() {
            self.await_reader(lane);
        }
        room
    }

    fn send_in_place(&mut self, lane: Lane, length: usize, fill: &mut Fill<'_>) {
        self.write_in_place(lane, length, fill);
    }
}

impl Transport for Shm {
    fn short_send(&mut self) -> Option<&mut dyn ShortSend> {
        Some(self)
    }

    fn in_place(&mut self) -> Option<&mut dyn InPlace> {
        Some(self)
    }

    fn address(&self) -> &[u8] {
        &self.packed
    }

    fn reach(&self, address: &[u8]) -> Reach {
        match ShmAddress::unpack(address).and_then(|peer| peer.socket_from(self.own.place)) {
            Some(_) => Reach::Direct,
            None => Reach::No,
        }
    }

    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane> {
        let refusal = |error| match error {
            // The peer's backlog is full.
            Errno::AGAIN => Status::NO_RESOURCE.into(),
            // The descriptors that all of this user's ranks have on their way to peers count against our limit.
            Errno::TOOMANYREFS => {
                descriptors::raise_limit();
                Status::NO_RESOURCE.into()
            }
            error => Error::os("connect through shared memory", error),
        };
        let peer = ShmAddress::unpack(address).ok_or(Status::INVALID_ADDR)?;
        let socket = peer.connect_from(self.own.place).map_err(refusal)?;
        if !Credentials::of_peer(&socket)?.is_same_user {
            fail!(UNREACHABLE, "shared memory is closed to other users");
        }
        let (end, file) = End::create().map_err(refusal)?;
        let lane = ShmLane::new(socket, end, dial.token, peer.may_sleep)?;
        let greeting = [&MAGIC[..], &[self.own.may_sleep.into()], &dial.hello].concat();
        socket::send(&lane.tx.socket, &[IoSlice::new(&greeting)], Some(file.as_fd())).map_err(refusal)?;
        Ok(Lane(self.insert(lane)? as u32))
    }

    fn send(&mut self, lane: Lane, mut frame: Frame<'_>) -> Sent {
        let (lane, body) = (&mut self.lanes[lane.0 as usize], frame.body);
        let (fragment, mut taken) = (lane.fragment(body.len()), None);
        loop {
            let start = taken.unwrap_or(0);
            frame.body = &body[start..body.len().min(start + fragment)];
            if !lane.tx.write(frame, &[], &mut self.budget) {
                (self.blocked, lane.is_blocked) = (true, true);
                return taken.map_or(Sent::Busy, Sent::Taken);
            }
            taken = Some(start + frame.body.len());
            if taken == Some(body.len()) {
                return Sent::Taken(body.len());
            }
            frame = Frame::continuation(&[]);
        }
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        self.polled.active(&mut self.lanes).iter().map(|&index| self.lanes[index].deliver_to(sink)).sum()
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        let ready = self.poller.ready();
        let signalled = ready.iter().filter(|&&key| key != ACCEPTOR && key != ALARM);
        for &key in signalled.clone() {
            match self.lanes[key as usize].read_signals() {
                Ok(()) => {
                    self.polled.activate(&mut self.lanes, key as usize);
                    self.wanting_room.push(key as usize);
                }
                Err(status) => self.end(key as usize, status, sink),
            }
        }
        self.wanting_room.retain(|&index| self.lanes.get_mut(index).is_some_and(ShmLane::grant_room));
        let arrivals = if ready.iter().any(|&key| self.acceptor.is_called_by(key)) {
            self.acceptor.admit(&mut self.poller)
        } else {
            Vec::new()
        };
        let count = arrivals.len() + signalled.count();
        for arrival in arrivals {
            if let Err(error) = self.admit(arrival, sink) {
                log!(Error, "{error}");
            }
        }
        while let Some(index) = self.polled.find(&self.lanes, |lane| lane.consumer.is_damaged()) {
            self.end(index, Status::IO_ERROR, sink);
        }
        self.polled.review(&mut self.lanes);
        count
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn arm(&mut self) -> bool {
        self.poller.reserve_alarm();
        self.await_room() && self.polled.sleep(&mut self.lanes)
    }

    fn close(&mut self, lane: Lane) {
        let index = lane.0 as usize;
        let lane = self.lanes.remove(index);
        self.poller.remove(&lane.tx.socket);
        self.polled.remove(index);
        self.budget.0 += lane.tx.producer.borrowed();
    }
}
