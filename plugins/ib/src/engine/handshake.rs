//! Making lanes: `Dial` and `Answer` as datagrams, then `Open` and `Accept` on the lane itself.
//!
//! The first two need neither worker, so a dialler's frames leave while the other worker is away. Offering
//! the lane only on `Open` keeps a late copy of a `Dial` from ever reaching a worker.

use std::time::Duration;

use ucx_plugin_api::{Dial, Error, Hello, Reach, Result, Status, fail, log};

use super::flow::{Flow, Packet};
use super::lane::{Lane, Link, Owner};
use super::timers::FIRST_BACKOFF;
use super::{DATAGRAMS, Engine};
use crate::address::Address;
use crate::nic::{Destination, Nic, Pairing, Role, Service, Side};
use crate::wire::{Greeting, Header, Kind, LaneId};

/// How long a dial lasts when the core has another route to try.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(4);

/// Receive buffers beyond those that the lanes' credits can fill.
const EXTRA_BUFFERS: usize = 64;

/// The datagram buffers of a transport whose datagrams are only handshakes.
const HANDSHAKE_BUFFERS: usize = 256;

impl<N: Nic> Engine<N> {
    pub fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<usize> {
        let Some(peer) = self.address.parse_peer(address) else {
            fail!(INVALID_ADDR, "the RDMA address is damaged")
        };
        if self.address.reach(&peer) == Reach::No {
            fail!(UNREACHABLE, "{} is not on a network that {} can reach", peer.port, self.address.port);
        }
        let timeout = self.options.datagram_timeout;
        let timeout = if dial.has_alternative { timeout.min(BRIEF_TIMEOUT) } else { timeout };
        let slot = self.create_lane(&peer, dial.hello, Link::Dialling { timeout }, true)?;
        self.lanes[slot].owner = Owner::Using(dial.token);
        self.enqueue_control(slot, Kind::Open, Status::OK);
        self.greet(slot);
        Ok(slot)
    }

    fn create_lane(&mut self, peer: &Address, hello: Hello, link: Link, may_watch: bool) -> Result<usize> {
        if self.lanes.len() == LaneId::SLOTS {
            fail!(EXCEEDS_LIMIT, "a worker has at most {} lanes on an RDMA port", LaneId::SLOTS);
        } else if self.queues[DATAGRAMS].is_broken {
            fail!(IO_ERROR, "the datagram queue pair at {} has failed", self.address.port);
        }
        self.pool.prepare(&mut self.nic)?;
        let mailbox = self.mailbox(peer)?;
        let queue = self.create_own_queue(may_watch)?;
        if let Err(error) = self.fill_rings() {
            queue.into_iter().for_each(|queue| self.discard(queue));
            return Err(error);
        }
        let id = LaneId::new(self.lanes.vacant_key(), self.random.u32(..));
        if let Some(queue) = queue {
            self.queues[queue].user = Some(id);
        }
        let slot = self.lanes.insert(Lane {
            id,
            link,
            owner: Owner::Unaware,
            flow: Flow::new(self.address.service, self.address.window, peer.window),
            hello,
            peer: *peer,
            peer_id: None,
            mailbox,
            destination: mailbox,
            packet_size: self.address.packet_size.min(peer.packet_size).into(),
            queue,
            transfers: 0,
            writes: 0,
            tickets: 0,
            refused: None,
            burst: (0, 0),
            is_replaceable: false,
            greeting_due: false,
            probe_due: false,
            is_pending: false,
            is_waiting: false,
            is_timed: false,
            waited: Duration::ZERO,
            backoff: FIRST_BACKOFF,
            dozed_at: None,
            heard: true,
            silence: Duration::ZERO,
        });
        Ok(slot)
    }

    pub(super) fn mailbox(&mut self, peer: &Address) -> Result<Destination> {
        Ok(Destination { path: self.nic.path(peer)?, number: peer.number, key: peer.key })
    }

    fn create_own_queue(&mut self, may_watch: bool) -> Result<Option<usize>> {
        match self.address.service {
            Service::Rc => self.create_queue(Role::Connection).map(Some),
            Service::Ud if may_watch && self.queues.len() <= self.options.watched_peers => {
                Ok(self.create_queue(Role::Watchdog).ok())
            }
            Service::Ud | Service::Srd => Ok(None),
            Service::Dc => {
                self.nic.target()?;
                if self.initiators.is_empty() {
                    self.add_initiator()?;
                }
                Ok(None)
            }
        }
    }

    /// Sizes the receive queues for one more lane.
    fn fill_rings(&mut self) -> Result<()> {
        let depth = self.options.receive_depth;
        let wanted = depth.min(EXTRA_BUFFERS + (self.lanes.len() + 1) * usize::from(self.address.window));
        let datagrams = if self.address.service.is_datagram() {
            wanted
        } else {
            self.rings[Side::Connected as usize].fill(&mut self.nic, wanted)?;
            depth.min(HANDSHAKE_BUFFERS)
        };
        self.rings[Side::Datagram as usize].fill(&mut self.nic, datagrams)
    }

    /// Sends the lane's `Dial` or `Answer`. The peer's silence counts from when the first has left.
    #[cold]
    pub(super) fn greet(&mut self, slot: usize) {
        let lane = &self.lanes[slot];
        if !lane.is_live() {
            return;
        }
        let number = match self.address.service {
            Service::Dc => self.nic.target().unwrap_or(0),
            _ => lane.queue.map_or(0, |queue| self.queues[queue].info.number),
        };
        let greeting = Greeting { address: self.address, lane: lane.id, number, hello: lane.hello };
        let header = match lane.peer_id {
            Some(peer_id) => Header::bare(Kind::Answer, peer_id),
            None => Header::bare(Kind::Dial, LaneId::default()),
        };
        let is_sent = self.notify(lane.id, lane.mailbox, header, &greeting.encode());
        self.lanes[slot].greeting_due = !is_sent;
        if is_sent { self.start_timer(slot) } else { self.wait(slot) }
    }

    #[cold]
    pub(super) fn on_dial(&mut self, dial: &Greeting) {
        let name = (dial.address.key, dial.lane);
        if let Some(slot) = self.dialled_by.get(&name).and_then(|&id| self.find(id)) {
            if self.lanes[slot].link == Link::Answered {
                self.greet(slot);
            }
            return;
        }
        if !self.accepting || dial.address.service != self.address.service {
            return self.refuse(dial);
        }
        match self.create_lane(&dial.address, dial.hello, Link::Answered, dial.number != 0) {
            Ok(slot) => {
                self.dialled_by.insert(name, self.lanes[slot].id);
                if self.pair(slot, dial) {
                    self.greet(slot);
                }
            }
            Err(error) => {
                log!(Warn, "refusing the RDMA peer at {}: {error}", dial.address.port);
                self.refuse(dial);
            }
        }
    }

    fn refuse(&mut self, dial: &Greeting) {
        if let Ok(mailbox) = self.pool.prepare(&mut self.nic).and_then(|()| self.mailbox(&dial.address)) {
            // If there is no room, the next `Dial` is refused instead.
            self.send_reset(mailbox, dial.lane);
        }
    }

    #[cold]
    pub(super) fn on_answer(&mut self, slot: usize, answer: &Greeting) {
        if !matches!(self.lanes[slot].link, Link::Dialling { .. }) {
            return;
        } else if !answer.address.has_limits_of(&self.lanes[slot].peer) {
            let cause = "its port or its settings differ from those here; turn UCX_UNIFIED_MODE off";
            return self.give_up(slot, &Error::new(Status::UNREACHABLE, cause));
        }
        if self.pair(slot, answer) {
            let lane = &mut self.lanes[slot];
            (lane.link, lane.greeting_due) = (Link::Up, false);
            (lane.waited, lane.silence, lane.backoff) = (Duration::ZERO, Duration::ZERO, FIRST_BACKOFF);
            lane.dozed_at = None;
            self.mark_pending(slot);
            self.unblock();
        }
    }

    /// Points a lane at the other end's queue. False if that failed and the lane is condemned.
    fn pair(&mut self, slot: usize, greeting: &Greeting) -> bool {
        let lane = &mut self.lanes[slot];
        lane.peer_id = Some(greeting.lane);
        if self.address.service == Service::Dc {
            lane.destination.number = greeting.number;
        }
        let Some(queue) = lane.queue else { return true };
        if greeting.number == 0 && self.queues[queue].role == Role::Watchdog {
            lane.queue = None;
            self.discard(queue);
            return true;
        }
        let first_packet = (lane.id.random() ^ greeting.lane.random()) & 0xff_ffff;
        let pairing = Pairing { number: greeting.number, first_packet };
        let paired = self.nic.connect(&mut self.queues[queue].raw, &lane.peer, pairing);
        paired.inspect_err(|error| self.give_up(slot, error)).is_ok()
    }

    pub(super) fn give_up(&mut self, slot: usize, error: &Error) {
        log!(Warn, "giving up on the RDMA peer at {}: {error}", self.lanes[slot].peer.port);
        self.condemn(slot, error.status, true);
    }

    pub(super) fn enqueue_control(&mut self, slot: usize, kind: Kind, status: Status) {
        if self.lanes[slot].is_live() {
            self.lanes[slot].flow.enqueue(Packet::control(kind, status));
            self.mark_pending(slot);
        }
    }
}
