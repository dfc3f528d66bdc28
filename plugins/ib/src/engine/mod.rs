//! Lanes over queue pairs: handshake, order, reliability, flow control, transfers and liveness.
//!
//! The engine has no thread, lock or descriptor. It reaches the device and the clock through [`Nic`], so the
//! same code serves verbs, mlx5, EFA and a simulated fabric.
//!
//! Whoever polls without a sink, such as the service thread, leaves events in a backlog for the worker. The
//! credits bound that backlog, because they return only when the worker takes a packet.

mod buffers;
mod flow;
mod handshake;
mod initiators;
mod lane;
mod queues;
mod receive;
#[cfg(test)]
mod recorder;
#[cfg(test)]
mod scale;
mod scouting;
mod send;
#[cfg(test)]
mod simulation;
mod teardown;
#[cfg(test)]
mod tests;
mod timers;
mod unordered;
mod waiting;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use slab::Slab;
use ucx_plugin_api::{Finding, Reach, Result, Sink, Transfer};

use self::buffers::{Buffer, Pool, Ring};
use self::lane::Lane;
pub use self::queues::MAX_IN_FLIGHT;
use self::queues::{Request, SendQueue};
use self::receive::Event;
pub use self::timers::STEP;
use self::waiting::Lines;
use crate::address::{Address, Fabric, Locator};
use crate::nic::{Completion, Destination, Nic, Role, Service, Side, Work};
use crate::options::Options;
use crate::wire::{LaneId, MIN_PACKET};

/// The datagram queue's place among the queues.
const DATAGRAMS: usize = 0;

/// The receive buffers of a transport that has no lanes yet.
const IDLE_RING: usize = 16;

#[cfg(not(test))]
type Lanes = Slab<Lane>;
#[cfg(test)]
type Lanes = scale::Counted<Lane>;

pub struct Engine<N: Nic> {
    options: Options,
    address: Address,
    random: fastrand::Rng,

    lanes: Lanes,
    /// Lanes that peers dialled, by the peer's key and name for them, so that a repeated `Dial` makes no other.
    dialled_by: HashMap<(u32, LaneId), LaneId>,
    /// Lanes with something to post at the next push, and those that have tried.
    pending: VecDeque<LaneId>,
    lines: Lines,
    /// Lanes with a timer running: those for the next step, and those that only wait, by the `clock` at which they stop.
    timed: Vec<LaneId>,
    dozing: BinaryHeap<Reverse<(Duration, LaneId)>>,
    condemned: Vec<LaneId>,
    /// When to try again to tell a peer that its lane has been dropped.
    resets: VecDeque<(Duration, Destination, LaneId)>,
    backlog: VecDeque<Event>,
    findings: VecDeque<Finding>,

    queues: Slab<SendQueue<N::Queue>>,
    by_number: HashMap<u32, usize>,
    initiators: Vec<usize>,
    /// Whether a lane has found every initiator taken.
    contended: bool,
    broken: Vec<usize>,
    /// Halted queues, and when to destroy them.
    retired: VecDeque<(Duration, N::Queue)>,
    /// The requests on all queues that have not been seen to end.
    in_flight: usize,
    /// Those on a queue of reliable datagrams.
    tickets: Slab<Request>,
    /// Requests that await one doorbell, and the buffers of the inline ones.
    batch: Vec<Work>,
    copied: Vec<Buffer>,
    completions: Vec<Completion>,

    pool: Pool,
    rings: [Ring; 2],

    /// Counts progress calls, which end a burst of sends.
    epoch: u32,
    /// The worker has been refused something, and whether the cause may since have gone.
    stalled: bool,
    unblocked: bool,
    accepting: bool,
    last_step: Duration,
    /// The sum of the steps.
    clock: Duration,
    next_keepalive: Duration,
    /// The slot that a round of keepalives has come to.
    probing: Option<usize>,

    /// Last, because it owns the memory that the queues use.
    nic: N,
}

impl<N: Nic> Engine<N> {
    /// `key` is the queue key that `nic` gives its datagram queue and its target.
    pub fn new(mut nic: N, service: Service, port: Locator, key: u32, options: &Options) -> Result<Self> {
        let (queue, info) = nic.queue(Role::Datagram)?;
        let (packet_size, datagram_size) = match service {
            Service::Ud => (port.mtu, port.mtu.into()),
            Service::Srd => (options.packet_size, options.packet_size.into()),
            _ => (options.packet_size.max(Transfer::MAX_UNREGISTERED as u16), MIN_PACKET),
        };
        let mut rings = [
            Ring::new(Side::Datagram, service.route_header(Side::Datagram) + datagram_size),
            Ring::new(Side::Connected, packet_size.into()),
        ];
        rings[Side::Datagram as usize].fill(&mut nic, IDLE_RING.min(options.receive_depth))?;
        let mut engine = Self {
            options: options.clone(),
            address: Address { service, port, number: info.number, key, packet_size, window: options.window },
            random: fastrand::Rng::with_seed(key.into()),
            lanes: Lanes::default(),
            dialled_by: HashMap::new(),
            pending: VecDeque::new(),
            lines: Lines::default(),
            timed: Vec::new(),
            dozing: BinaryHeap::new(),
            condemned: Vec::new(),
            resets: VecDeque::new(),
            backlog: VecDeque::new(),
            findings: VecDeque::new(),
            queues: Slab::new(),
            by_number: HashMap::new(),
            initiators: Vec::new(),
            contended: false,
            broken: Vec::new(),
            retired: VecDeque::new(),
            in_flight: 0,
            tickets: Slab::new(),
            batch: Vec::new(),
            copied: Vec::new(),
            completions: Vec::new(),
            pool: Pool::new(packet_size.into()),
            rings,
            epoch: 0,
            stalled: false,
            unblocked: false,
            accepting: true,
            last_step: nic.now(),
            clock: Duration::ZERO,
            next_keepalive: nic.now(),
            probing: None,
            nic,
        };
        engine.adopt(queue, info, Role::Datagram);
        Ok(engine)
    }

    pub fn nic(&self) -> &N {
        &self.nic
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// What peers are given.
    pub fn published_address(&self) -> Vec<u8> {
        let mut whole = Vec::new();
        self.address.write(&mut whole);
        self.address.abridge().filter(|_| self.options.is_unified).unwrap_or(whole)
    }

    pub fn reach(&self, address: &[u8]) -> Reach {
        let Some(peer) = self.address.parse_peer(address) else { return Reach::No };
        let is_confined = self.options.keeps_to_subnet && self.address.port.fabric == Fabric::RoceV2;
        match self.address.reach(&peer) {
            Reach::Routed if is_confined || !self.nic.is_routed_to(&peer.port) => Reach::No,
            reach => reach,
        }
    }

    /// Whether data travels as datagrams now, so that each event on that side is not worth a wake-up.
    pub fn streams_datagrams(&self) -> bool {
        self.address.service.is_datagram() && !self.lanes.is_empty()
    }

    fn is_lossy(&self) -> bool {
        self.address.service == Service::Ud
    }

    fn has_tickets(&self) -> bool {
        self.address.service == Service::Srd
    }

    /// The worker's fast path: one poll of the side that carries data.
    #[inline]
    pub fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        self.epoch = self.epoch.wrapping_add(1);
        self.push();
        let events = if self.backlog.is_empty() {
            self.poll(self.address.service.side(), Some(sink))
        } else {
            self.deliver_backlog(sink)
        };
        self.settle();
        events + self.take_unblocked()
    }

    pub fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        let events = self.deliver_backlog(sink)
            + self.poll(Side::Datagram, Some(sink))
            + self.poll(Side::Connected, Some(sink));
        self.run_timers();
        self.settle();
        events + self.deliver_backlog(sink) + self.take_unblocked()
    }

    /// Does all that is due without the worker.
    pub fn maintain(&mut self) {
        self.drain(Side::Datagram);
        self.drain(Side::Connected);
        self.run_timers();
        self.settle();
    }

    /// Asks for an event at the side's next completion. Call `maintain` afterwards, for the earlier ones.
    pub fn arm(&mut self, side: Side) {
        self.nic.arm(side);
    }

    /// Whether the worker would find something by calling `progress`.
    pub fn has_news(&self) -> bool {
        self.unblocked || !self.backlog.is_empty()
    }

    /// Whether packets wait for a `push`.
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty() || !self.lines.is_empty()
    }

    #[inline]
    fn settle(&mut self) {
        self.push();
        if !self.condemned.is_empty() || !self.broken.is_empty() {
            self.reap();
        }
    }

    /// Notes that credit, room or a connection has come.
    #[inline]
    fn unblock(&mut self) {
        self.unblocked |= mem::take(&mut self.stalled);
    }

    fn take_unblocked(&mut self) -> usize {
        mem::take(&mut self.unblocked).into()
    }

    /// The slot of a lane, unless the name is stale.
    #[inline]
    fn find(&self, id: LaneId) -> Option<usize> {
        self.lanes.get(id.slot()).filter(|lane| lane.id == id).map(|_| id.slot())
    }
}
