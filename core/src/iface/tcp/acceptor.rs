//! The listening side of a worker: one port on all its interfaces.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use rustix::io::Errno;
use ucx_plugin_api::{ConnectionEvent, Error, Handle, Hello, PrivateFd, Result, Status, log};

use super::network::{Mail, Network};
use super::options::{self, status_of};
use super::proof::{CHALLENGE_MAGIC, Challenge, Key};
use super::reactor::{Mailbox, Owner, Reactor, Step, Task, TaskId};
use crate::iface::acceptor::{Acceptor, Arrival, Magic, RETRY_DELAY};
use crate::iface::poller::{ALARM, EventFlags, Poller};
use crate::iface::socket;

/// Where some interfaces are not allowed, up to this many addresses get a socket each, so that the port is closed on
/// the others. With more, one socket serves all, and drops what comes to those others.
const FEW_ADDRESSES: usize = 8;
/// How often a port of the system's choice is tried, which another address or family may have in use.
const CHOSEN_PORTS: usize = 16;

pub struct Listening {
    pub sockets: Vec<PrivateFd>,
    pub port: u16,
    pub ips: Vec<IpAddr>,
}

impl Listening {
    pub fn open(network: &Network) -> Result<Self> {
        let ports = network.config.tcp_port_range.clone();
        // Two workers that start to listen on one port at the same moment can both be refused.
        let rounds = if ports == (0..=0) { CHOSEN_PORTS } else { 2 };
        let mut attempts = (0..rounds).flat_map(|_| ports.clone()).map(|port| Self::on_port(network, port));
        let found = attempts.find(|attempt| !matches!(attempt, Err(Errno::ADDRINUSE)));
        let action = || format!("listen on a port of {}-{} (UCX_TCP_PORT_RANGE)", ports.start(), ports.end());
        found.unwrap_or(Err(Errno::ADDRINUSE)).map_err(|error| Error::os(action(), error))
    }

    fn on_port(network: &Network, port: u16) -> Result<Self, Errno> {
        let (interfaces, options) = (&network.interfaces, &network.lane_options);
        let mut ips: Vec<_> = interfaces.addresses().map(|(_, own)| own.addr()).collect();
        if ips.len() > FEW_ADDRESSES || (ips.len() > 1 && interfaces.allows_all()) {
            let (has_v4, has_v6) = (ips.iter().any(IpAddr::is_ipv4), ips.iter().any(IpAddr::is_ipv6));
            let any: IpAddr =
                if has_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
            let (socket, bound) = options.listen((any, port).into(), Some(!has_v4))?;
            return Ok(Self { sockets: vec![socket], port: bound.port(), ips });
        }
        ips.clear();
        let mut listening = Self { sockets: Vec::new(), port, ips };
        for (interface, own) in interfaces.addresses() {
            let address = interfaces.all[interface].socket_address(own.addr(), listening.port);
            match options.listen(address, None) {
                Ok((socket, bound)) => {
                    listening.sockets.push(socket);
                    listening.ips.push(own.addr());
                    listening.port = bound.port();
                }
                // The address is gone, or is still being checked for duplicates.
                Err(Errno::ADDRNOTAVAIL) => {}
                // Two interfaces have it.
                Err(Errno::ADDRINUSE) if listening.ips.contains(&own.addr()) => {}
                Err(error) => return Err(error),
            }
        }
        if listening.sockets.is_empty() { Err(Errno::ADDRNOTAVAIL) } else { Ok(listening) }
    }
}

struct Accepting<const GREETING: usize, F>(Acceptor<GREETING>, F);

/// Has the reactor `serve` each connection whose greeting is whole. That also gets the id which this returns.
pub fn spawn<const GREETING: usize>(
    reactor: &mut Reactor,
    owner: Owner,
    (magic, sockets): (Magic, Vec<PrivateFd>),
    serve: impl FnMut(Arrival<GREETING>, TaskId, &mut Reactor) + Send + 'static,
) -> Result<TaskId> {
    let id = reactor.new_id();
    let acceptor = Acceptor::new(magic, sockets, &reactor.poller, id)?;
    reactor.spawn(id, owner, Accepting(acceptor, serve));
    Ok(id)
}

impl<const GREETING: usize, F> Task for Accepting<GREETING, F>
where
    F: FnMut(Arrival<GREETING>, TaskId, &mut Reactor) + Send + 'static,
{
    fn advance(&mut self, id: TaskId, reactor: &mut Reactor) -> Step {
        let Self(acceptor, serve) = self;
        acceptor.admit(&mut reactor.poller).into_iter().for_each(|arrival| serve(arrival, id, reactor));
        if acceptor.is_called_by(ALARM) { Step::WaitUntil(Instant::now() + RETRY_DELAY) } else { Step::Wait }
    }

    fn unwatch(&self, poller: &Poller) {
        self.0.unwatch(poller);
    }
}

pub fn answer_challenges(
    reactor: &mut Reactor,
    owner: Owner,
    network: &Arc<Network>,
    (sockets, key): (Vec<PrivateFd>, Key),
    lanes: &Arc<Mailbox<Mail>>,
) -> Result<TaskId> {
    let (network, lanes) = (network.clone(), lanes.clone());
    spawn(reactor, owner, (CHALLENGE_MAGIC, sockets), move |arrival, _, reactor| {
        let (challenge, socket): (Challenge, _) = (arrival.greeting, arrival.socket);
        let is_allowed = |own: SocketAddr| network.interfaces.allows(own.ip());
        let proof = key.prove(&challenge).filter(|_| options::local_address(&socket).is_ok_and(is_allowed));
        // A wrong proof tells the dialler not to try again.
        let answered = socket::write(&socket, &proof.unwrap_or_default());
        if proof.is_none() {
            log!(Diag, "refused a connection that was meant for another worker");
        } else if answered.is_ok() {
            let _ = Incoming { lanes: Some(lanes.clone()), ..socket.into() }.spawn(reactor, owner, drop);
        }
    })
}

/// An accepted connection that becomes a lane if the dialler sends its hello, which it does on only one.
pub struct Incoming {
    pub socket: Option<PrivateFd>,
    pub hello: Vec<u8>,
    /// `None` while it may not become one.
    pub lanes: Option<Arc<Mailbox<Mail>>>,
    /// Who is told when a listener's connection ends, or becomes a lane.
    pub manager: Option<Arc<Mailbox<ConnectionEvent>>>,
}

impl From<PrivateFd> for Incoming {
    fn from(socket: PrivateFd) -> Self {
        Self { socket: Some(socket), hello: Vec::new(), lanes: None, manager: None }
    }
}

impl Incoming {
    /// `announce` is called before the manager can hear of the end.
    pub fn spawn(self, reactor: &mut Reactor, owner: Owner, announce: impl FnOnce(TaskId)) -> Result<TaskId> {
        let id = reactor.new_id();
        self.socket.iter().try_for_each(|socket| reactor.poller.add(socket, id, EventFlags::IN))?;
        announce(id);
        reactor.spawn(id, owner, self);
        Ok(id)
    }

    /// Returns the hello once it is whole.
    fn listen(&mut self) -> Result<Option<Hello>, Status> {
        let (socket, mut bytes) =
            (self.socket.as_ref().ok_or(Status::NOT_CONNECTED)?, [0; size_of::<Hello>()]);
        let length = socket::read(socket, &mut bytes[self.hello.len()..]).map_err(status_of)?;
        self.hello.extend(&bytes[self.hello.len()..][..length]);
        Ok(self.hello[..].try_into().ok())
    }
}

impl Task for Incoming {
    fn advance(&mut self, id: TaskId, reactor: &mut Reactor) -> Step {
        let Some(outcome) = self.listen().transpose() else { return Step::Wait };
        self.unwatch(&reactor.poller);
        if let (Ok(hello), Some(lanes), Some(socket)) = (outcome, &self.lanes, self.socket.take()) {
            lanes.post(Mail::Accepted { socket, hello });
        }
        if let Some(manager) = &self.manager {
            let status = outcome.err().unwrap_or(Status::CONNECTION_RESET);
            manager.post(ConnectionEvent::Ended { connection: Handle(id), status });
        }
        Step::Done
    }

    fn unwatch(&self, poller: &Poller) {
        self.socket.iter().for_each(|socket| poller.remove(socket));
    }
}
