//! The TCP transport. A lane is a socket.
//!
//! The dialler races the paths to the peer until one answers its challenge. It then sends its hello and may go
//! straight on to frames. The other side answers with its verdict before any frames of its own. The reactor's thread
//! takes connections as far as the hello, and the worker has them from there on.

mod acceptor;
mod address;
mod inbound;
mod interfaces;
mod introduction;
mod lane;
mod manager;
mod network;
mod options;
mod outbound;
mod paths;
mod proof;
mod race;
mod reactor;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, Shutdown};
use slab::Slab;
use ucx_plugin_api::{
    Device, DeviceInfo, Dial, Error, Frame, Hello, Lane, Multipath, PrivateFd, Reach, Result, Sent, Sink,
    Status, Token, Transport, WorkerInfo, log,
};

use self::acceptor::Listening;
use self::address::TcpAddress;
use self::lane::{Connection, Phase, TcpLane};
pub use self::manager::TcpManager;
pub use self::network::Network;
use self::network::{Mail, RaceOutcome};
use self::options::LIVENESS_INTERVAL;
use self::outbound::Outbound;
use self::paths::Path;
use self::proof::Key;
use self::race::{BRIEF_PATIENCE, Dialler, Race};
use self::reactor::{Mailbox, Owner, ReactorThread, TaskId};
use super::poller::{EventFlags, Poller};
use super::socket;

const MAILBOX: u64 = u64::MAX;

/// Several retransmissions have gone unanswered by then, and a needless failover costs little.
const FAILOVER_SILENCE: Duration = Duration::from_secs(2);

const SCRATCH: usize = 128 << 10;
/// Reading this many sockets in turn is quicker than asking epoll first, and then epoll need not watch them: that
/// costs their senders time.
const FEW_LANES: usize = 2;

/// To the core, all interfaces are one device. It goes by the name and the figures of the fastest.
pub fn device(network: &Arc<Network>) -> Option<Arc<dyn Device>> {
    Some(Arc::new(TcpDevice { network: network.clone(), info: network.fastest()?.clone() }))
}

struct TcpDevice {
    network: Arc<Network>,
    info: DeviceInfo,
}

impl Device for TcpDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self, worker: WorkerInfo) -> Result<Box<dyn Transport>> {
        Ok(Box::new(Tcp::open(&self.network, worker.id)?))
    }
}

struct Tcp {
    lanes: Slab<TcpLane>,
    /// Has a stream for each lane, under the same number.
    outbound: Outbound,
    scratch: Vec<u8>,
    lingering: Vec<usize>,
    checked_at: Instant,
    poller: Poller,
    /// Whether the poller watches the lanes.
    is_watching: bool,
    mailbox: Arc<Mailbox<Mail>>,
    reactor: Arc<ReactorThread>,
    owner: Owner,
    address: Vec<u8>,
    network: Arc<Network>,
}

impl Tcp {
    fn open(network: &Arc<Network>, worker: u64) -> Result<Self> {
        let (poller, mailbox, key) = (Poller::new()?, network.new_mailbox(worker)?, Key::random()?);
        poller.add(&mailbox, MAILBOX, EventFlags::IN)?;
        let Listening { sockets, port, ips } = Listening::open(network)?;
        let address = TcpAddress { host: network.host, key, port, connection: None, ips };
        let (encoded, count) = address.encode();
        if let Some(first) = address.ips.get(count) {
            log::warn_once(format!(
                "a worker's address has room for {count} of this host's {} IP addresses, and leaves out {first} and \
                 others that peers are unlikely to need; UCX_NET_DEVICES chooses among them",
                address.ips.len()
            ));
        }
        let reactor = network.reactor()?;
        let owner = reactor.lock().new_owner();
        acceptor::answer_challenges(&mut reactor.lock(), owner, network, (sockets, key), &mailbox)?;
        Ok(Self {
            lanes: Slab::new(),
            outbound: Outbound::default(),
            scratch: Vec::new(),
            lingering: Vec::new(),
            checked_at: Instant::now(),
            poller,
            is_watching: false,
            mailbox,
            reactor,
            owner,
            address: encoded,
            network: network.clone(),
        })
    }

    fn insert(&mut self, lane: TcpLane, opening: Vec<u8>) -> Result<usize> {
        if self.is_watching || self.lanes.len() >= FEW_LANES {
            self.watch_lanes()?;
            lane.socket().map_or(Ok(()), |socket| {
                self.poller.add(socket, self.lanes.vacant_key() as u64, EventFlags::IN)
            })?;
        }
        if self.scratch.is_empty() {
            self.scratch = vec![0; SCRATCH];
        }
        self.outbound.add(opening);
        Ok(self.lanes.insert(lane))
    }

    fn watch_lanes(&mut self) -> Result<()> {
        if !self.is_watching {
            for (index, lane) in self.lanes.iter().filter(|(_, lane)| !matches!(lane.phase, Phase::Ended)) {
                let Some(socket) = lane.socket() else { continue };
                // An earlier try may have got this far.
                self.poller.remove(socket);
                self.poller.add(socket, index as u64, EventFlags::IN)?;
            }
        }
        self.is_watching = true;
        Ok(())
    }

    fn read_each(&mut self, sink: &mut dyn Sink) -> usize {
        let few: arrayvec::ArrayVec<usize, FEW_LANES> =
            self.lanes.iter().map(|(index, _)| index).take(FEW_LANES).collect();
        few.into_iter().map(|index| self.read(index, sink)).sum()
    }

    fn read_ready(&mut self, sink: &mut dyn Sink) -> usize {
        self.poller.ready().into_iter().map(|key| self.read(key as usize, sink)).sum()
    }

    fn remove(&mut self, index: usize) {
        match self.lanes.remove(index).connection {
            Connection::Racing(race) => drop(self.reactor.lock().cancel(race)),
            Connection::Made(socket) => {
                self.poller.remove(&socket);
                // The peer must see the end even while a child that has yet to call `exec` has the socket.
                let _ = net::shutdown(&socket, Shutdown::Write);
            }
            Connection::Failed => {}
        }
        // The race can no longer attach a socket to it.
        self.outbound.remove(index);
    }

    fn dial(&mut self, peer: &TcpAddress, paths: Vec<Path>, dial: &Dial, is_essential: bool) -> Result<Lane> {
        let likeliest =
            paths.first().map(|path| (path.interface, path.to.ip())).ok_or(Status::UNREACHABLE)?;
        let (index, id) = (self.lanes.vacant_key(), self.reactor.lock().new_id());
        let (stream, mailbox) = (self.outbound.attachment(index), self.mailbox.clone());
        let patience = self.network.lane_options.patience;
        let patience = if dial.has_alternative { patience.min(BRIEF_PATIENCE) } else { patience };
        let dialler = Dialler { lane: index, stream, mailbox, is_essential, patience };
        let race = Race::new(&self.network, peer, paths, dialler)?;
        let lane = TcpLane::new(Connection::Racing(id), dial.token, Phase::Dialling, likeliest);
        self.insert(lane, dial.hello.into())?;
        self.reactor.lock().spawn(id, self.owner, race);
        Ok(Lane(index as u32))
    }

    /// Takes a race's outcome. Returns whether the lane has ended, and why.
    fn finish_dial(&mut self, index: usize, race: TaskId, outcome: RaceOutcome) -> Option<Status> {
        let lane = self.lanes.get_mut(index);
        let lane = lane.filter(|lane| matches!(lane.connection, Connection::Racing(id) if id == race))?;
        lane.connection = Connection::Failed;
        let made = outcome.and_then(|(socket, path)| {
            if self.is_watching {
                self.poller.add(&socket, index as u64, EventFlags::IN).map_err(|error| error.status)?;
            }
            (lane.connection, lane.path) = (Connection::Made(socket), (path.interface, path.to.ip()));
            Ok(())
        });
        made.err().filter(|_| matches!(lane.phase, Phase::Dialling))
    }

    fn admit(&mut self, socket: PrivateFd, hello: &Hello, sink: &mut dyn Sink) -> Result<()> {
        let set_up = || {
            // A peer that has sent and gone has no address any more, but its frames are still to be read.
            let own = options::local_address(&socket)?;
            let peer = options::peer_address(&socket).unwrap_or(own).ip().to_canonical();
            self.network.lane_options.apply(&socket, own)?;
            Ok((self.network.interfaces.owner(own.ip()).unwrap_or(0), peer))
        };
        let path = set_up().map_err(|error: Errno| Error::os("set up a TCP connection", error))?;
        let socket = Arc::new(socket);
        let lane = TcpLane::new(Connection::Made(socket.clone()), Token(0), Phase::Open, path);
        let index = self.insert(lane, Vec::new())?;
        let verdict = sink.accept(Lane(index as u32), hello);
        let _ = socket::write(&socket, &[Status::from(verdict.map(drop)).0 as u8]);
        self.outbound.attachment(index).attach(socket);
        match verdict {
            Ok(token) => self.lanes[index].token = token,
            Err(_) => self.remove(index),
        }
        Ok(())
    }

    /// Returns the number of events.
    fn take_mail(&mut self, sink: &mut dyn Sink) -> usize {
        let mut count = 0;
        while let Some(mail) = self.mailbox.take() {
            count += 1;
            match mail {
                Mail::Accepted { socket, hello } => {
                    self.admit(socket, &hello, sink).unwrap_or_else(|error| log!(Error, "{error}"));
                }
                Mail::Dialled { lane, race, outcome } => {
                    if let Some(status) = self.finish_dial(lane, race, outcome) {
                        self.end(lane, status, sink);
                    }
                }
            }
        }
        count
    }

    /// Returns the number of events.
    fn read(&mut self, index: usize, sink: &mut dyn Sink) -> usize {
        let Some(lane) = self.lanes.get_mut(index) else { return 0 };
        lane.read(&mut self.scratch, sink).map_or_else(|status| self.end(index, status, sink), usize::from)
    }

    fn end(&mut self, index: usize, status: Status, sink: &mut dyn Sink) -> usize {
        let lane = &mut self.lanes[index];
        let timed_out =
            matches!(lane.phase, Phase::Open) && self.outbound.stream(index).failure == Some(Errno::TIMEDOUT);
        lane.phase = Phase::Ended;
        lane.socket().inspect(|socket| self.poller.remove(socket));
        sink.ended(lane.token, if timed_out { Status::ENDPOINT_TIMEOUT } else { status });
        1
    }

    /// Returns the number of lanes that have ended.
    fn check_liveness(&mut self, sink: &mut dyn Sink) -> usize {
        self.checked_at = Instant::now();
        let (mut silent, timeout) = (Vec::new(), self.network.lane_options.silence);
        for (index, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.has_sent) {
            let Some(socket) = lane.socket() else { continue };
            lane.has_sent = match lane.phase {
                Phase::Ended | Phase::Lingering(..) => false,
                Phase::Dialling | Phase::Open if options::is_silent(socket, timeout.min(lane.silence)) => {
                    let is_open = matches!(lane.phase, Phase::Open);
                    silent
                        .push((index, if is_open { Status::ENDPOINT_TIMEOUT } else { Status::UNREACHABLE }));
                    false
                }
                _ => options::bytes_at_risk(socket) > 0 || !self.outbound.stream(index).is_drained(),
            };
        }
        silent.into_iter().map(|(index, status)| self.end(index, status, sink)).sum()
    }

    /// Removes closed lanes once nothing can be lost.
    fn linger(&mut self) {
        self.outbound.push();
        for index in std::mem::take(&mut self.lingering) {
            if self.lanes[index].must_linger(self.outbound.stream(index).is_drained(), &mut self.scratch) {
                self.lingering.push(index);
            } else {
                self.remove(index);
            }
        }
    }

    fn start_lingering(&mut self, index: usize) {
        match self.lanes[index].phase {
            Phase::Ended => self.remove(index),
            Phase::Lingering(..) => {}
            Phase::Dialling | Phase::Open => {
                self.lanes[index].start_lingering(self.outbound.stream(index).is_connected());
                self.lingering.push(index);
            }
        }
    }

    fn interface(&self, position: usize) -> &DeviceInfo {
        &self.network.interfaces.all[position].info
    }
}

impl Transport for Tcp {
    fn address(&self) -> &[u8] {
        &self.address
    }

    fn reach(&self, address: &[u8]) -> Reach {
        match TcpAddress::decode(address).filter(|peer| self.network.planner().may_reach(peer)) {
            Some(peer) if peer.host == self.network.host => Reach::Direct,
            Some(_) => Reach::Routed,
            None => Reach::No,
        }
    }

    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane> {
        let peer = TcpAddress::decode(address).ok_or(Status::UNREACHABLE)?;
        self.dial(&peer, self.network.paths_to(&peer), dial, !dial.has_alternative)
    }

    fn send(&mut self, lane: Lane, frame: Frame<'_>) -> Sent {
        self.lanes[lane.0 as usize].has_sent = true;
        self.outbound.send(lane.0 as usize, frame)
    }

    fn push(&mut self) {
        self.outbound.push();
    }

    fn is_drained(&mut self, lane: Lane) -> bool {
        self.outbound.stream(lane.0 as usize).is_drained()
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        self.outbound.push();
        if self.lanes.len() <= FEW_LANES { self.read_each(sink) } else { self.read_ready(sink) }
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        let mut count = self.take_mail(sink);
        if !self.lanes.is_empty() {
            count += if self.is_watching { self.read_ready(sink) } else { self.read_each(sink) };
            self.linger();
            if self.checked_at.elapsed() >= LIVENESS_INTERVAL {
                count += self.check_liveness(sink);
            }
        } else if self.is_watching {
            // The alarm may have gone off.
            self.poller.ready();
        }
        count
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn arm(&mut self) -> bool {
        self.poller.reserve_alarm();
        if self.watch_lanes().is_err() {
            return false;
        }
        let mut is_in_doubt = !self.lingering.is_empty();
        for (index, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.has_sent || lane.awaits_room) {
            let Connection::Made(socket) = &lane.connection else { continue };
            let state = self.outbound.stream(index);
            is_in_doubt |= lane.has_sent;
            let awaits_room = state.is_full || !state.is_drained();
            if awaits_room != std::mem::replace(&mut lane.awaits_room, awaits_room) {
                let events = if awaits_room { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
                self.poller.change(socket, index as u64, events);
            }
        }
        // The kernel reports a link that falls silent while idle, but not one with data in flight.
        !is_in_doubt || self.poller.wake_within(LIVENESS_INTERVAL)
    }

    fn close(&mut self, lane: Lane) {
        self.start_lingering(lane.0 as usize);
        self.linger();
    }

    fn give_up_frames(&mut self, lane: Lane) {
        self.lanes[lane.0 as usize].may_drop_frames = true;
    }

    fn multipath(&mut self) -> Option<&mut dyn Multipath> {
        Some(self)
    }
}

impl Multipath for Tcp {
    fn device_of(&self, lane: Lane) -> &DeviceInfo {
        self.interface(self.lanes[lane.0 as usize].path.0)
    }

    fn device_towards(&self, address: &[u8]) -> Option<&DeviceInfo> {
        Some(self.interface(self.network.paths_to(&TcpAddress::decode(address)?).first()?.interface))
    }

    fn expect_failover(&mut self, lane: Lane) {
        self.lanes[lane.0 as usize].silence = FAILOVER_SILENCE;
    }

    fn connect_rail(&mut self, address: &[u8], dial: &Dial, beside: &[Lane]) -> Result<Lane> {
        let peer = TcpAddress { connection: None, ..TcpAddress::decode(address).ok_or(Status::UNREACHABLE)? };
        let taken: Vec<_> = beside.iter().map(|lane| self.lanes[lane.0 as usize].path).collect();
        let &(main, main_peer) =
            taken.first().filter(|_| peer.host != self.network.host).ok_or(Status::UNREACHABLE)?;
        let mut paths = self.network.paths_to(&peer);
        paths.retain(|path| {
            let index = |position: usize| self.network.interfaces.all[position].index;
            let is_apart =
                |&(own, theirs): &(usize, _)| index(own) != index(path.interface) && theirs != path.to.ip();
            // A much slower rail would only make the last piece late.
            let is_fast =
                self.interface(path.interface).traits.bandwidth >= self.interface(main).traits.bandwidth / 4;
            path.suits_a_rail()
                && is_fast
                && taken.iter().all(is_apart)
                && path.to.is_ipv4() == main_peer.is_ipv4()
        });
        self.dial(&peer, paths, dial, false)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        let all: Vec<usize> = self.lanes.iter().map(|(index, _)| index).collect();
        all.into_iter().for_each(|index| self.start_lingering(index));
        self.linger();
        while !self.lingering.is_empty() {
            std::thread::sleep(Duration::from_micros(200));
            while let Some(mail) = self.mailbox.take() {
                if let Mail::Dialled { lane, race, outcome } = mail {
                    self.finish_dial(lane, race, outcome);
                }
            }
            self.linger();
        }
        self.reactor.lock().cancel_all(self.owner);
    }
}
