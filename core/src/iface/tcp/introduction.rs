//! The two sides of an introduction over TCP. The client sends the magic and its request. The server answers with
//! its own magic at once. When the application has decided, a status follows, and the reply after its 16-bit length.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use rustix::io::Errno;
use ucx_plugin_api::{ConnectionEvent, Error, Handle, Introduction, PrivateFd, Result, Status, log};

use super::acceptor::{self, Incoming};
use super::options::{self, LIVENESS_INTERVAL, SocketOptions, status_of};
use super::reactor::{Mailbox, Owner, Reactor, ReactorThread, Step, Task, TaskId};
use crate::iface::acceptor::Magic;
use crate::iface::poller::{EventFlags, Poller};
use crate::iface::socket;

const REQUEST: Magic = *b"\xffRc1";
const ANSWER: Magic = *b"\xffRC1";
const FOREIGN: &str = "the server is not this library: the C implementation of UCX cannot talk to it";
/// Fits in an empty socket buffer, so an answer is written in one go.
pub const MAX_REPLY: usize = 4000;

/// The local address to bind, if any.
pub type Source = Option<SocketAddr>;
pub type Events = Arc<Mailbox<ConnectionEvent>>;

/// What a worker's listeners and clients share.
pub struct Side {
    pub reactor: Arc<ReactorThread>,
    pub owner: Owner,
    pub options: SocketOptions,
    pub events: Events,
}

/// Posts the request of each client that connects to `socket`.
pub fn listen(side: &Side, socket: PrivateFd) -> Result<TaskId> {
    const GREETING: usize = REQUEST.len() + size_of::<Introduction>();
    let (reactor, owner, options, events) =
        (&mut side.reactor.lock(), side.owner, side.options, side.events.clone());
    acceptor::spawn::<GREETING>(reactor, owner, (REQUEST, vec![socket]), move |arrival, id, reactor| {
        let ([_, _, _, _, request @ ..], socket) = (arrival.greeting, arrival.socket);
        if let (Ok(local), Ok(client)) = (options::local_address(&socket), options::peer_address(&socket))
            && options.apply(&socket, client).and_then(|()| socket::write(&socket, &ANSWER)).is_ok()
        {
            let incoming = Incoming { manager: Some(events.clone()), ..socket.into() };
            let _ = incoming.spawn(reactor, owner, |connection| {
                let (listener, connection) = (Handle(id), Handle(connection));
                events.post(ConnectionEvent::Request { listener, connection, local, client, request });
            });
        }
    })
}

/// Sends the application's decision.
pub fn answer(socket: &PrivateFd, status: Status, reply: &[u8]) -> Result<()> {
    let [low, high] = (reply.len() as u16).to_le_bytes();
    let sent = socket::send(socket, &[IoSlice::new(&[status.0 as u8, low, high]), IoSlice::new(reply)], None);
    sent.and_then(|length| if length == 3 + reply.len() { Ok(()) } else { Err(Errno::NOBUFS) })
        .map_err(|error| Error::os("answer a client", error))
}

enum Stage {
    Connecting(Introduction),
    /// The answer so far, and when the question went.
    Asking(Vec<u8>, Instant),
    /// Nothing more is due. The connection may become a lane; else only its end matters.
    Introduced,
}

/// A client's connection.
pub struct Request {
    socket: PrivateFd,
    server: SocketAddr,
    stage: Stage,
    began: Instant,
    options: SocketOptions,
    events: Events,
}

impl Request {
    pub fn start(side: &Side, server: SocketAddr, from: Source, request: Introduction) -> Result<TaskId> {
        let failure = |error| Error::os(format!("connect to {server}"), error);
        let (socket, mut reactor) =
            (side.options.connect(server, from).map_err(failure)?, side.reactor.lock());
        let (id, stage, events) = (reactor.new_id(), Stage::Connecting(request), side.events.clone());
        reactor.poller.add(&socket, id, EventFlags::OUT)?;
        let request = Self { socket, server, stage, began: Instant::now(), options: side.options, events };
        reactor.spawn(id, side.owner, request);
        Ok(id)
    }

    /// Takes over the connection of a client that the server has accepted. To its manager, it has ended.
    pub fn take_connection(reactor: &mut Reactor, id: TaskId) -> Option<PrivateFd> {
        reactor.get::<Self>(id).filter(|request| matches!(request.stage, Stage::Introduced))?;
        let Self { socket, events, .. } = *reactor.take(id)?;
        events.post(ConnectionEvent::Ended { connection: Handle(id), status: Status::CONNECTION_RESET });
        Some(socket)
    }

    fn step(&mut self, id: TaskId, poller: &Poller) -> Result<Step, Status> {
        let mut bytes = [0; 1024];
        match &mut self.stage {
            Stage::Connecting(request) => {
                match socket::send(&self.socket, &[IoSlice::new(&REQUEST), IoSlice::new(request)], None) {
                    Ok(_) => {
                        self.stage = Stage::Asking(Vec::new(), Instant::now());
                        poller.change(&self.socket, id, EventFlags::IN);
                    }
                    Err(Errno::AGAIN) if self.began.elapsed() < self.options.patience => {
                        return Ok(Step::WaitUntil(self.began + self.options.patience));
                    }
                    Err(Errno::AGAIN | Errno::TIMEDOUT) => return Err(Status::UNREACHABLE),
                    Err(error) => return Err(status_of(error)),
                }
            }
            Stage::Asking(answer, asked_at) => {
                let length = socket::read(&self.socket, &mut bytes).map_err(status_of)?;
                answer.extend(&bytes[..length]);
                if !answer.starts_with(&ANSWER) && !ANSWER.starts_with(answer) {
                    log!(Error, "{FOREIGN}");
                    return Err(Status::UNSUPPORTED);
                }
                if let [_, _, _, _, status, low, high, ref reply @ ..] = answer[..]
                    && reply.len() >= u16::from_le_bytes([low, high]).into()
                {
                    Status(status as i8).check()?;
                    let (local, reply) =
                        (options::local_address(&self.socket).map_err(status_of)?, reply.to_vec());
                    self.stage = Stage::Introduced;
                    self.events.post(ConnectionEvent::Accepted { connection: Handle(id), local, reply });
                    return Ok(Step::Wait);
                } else if !answer.is_empty() {
                    // The request has arrived, so the kernel's keepalive watches over the rest.
                    return Ok(Step::Wait);
                } else if options::is_silent(&self.socket, self.options.silence) {
                    return Err(Status::UNREACHABLE);
                }
                self.options.warn_if_overdue(self.server, *asked_at);
            }
            Stage::Introduced => {
                return socket::read(&self.socket, &mut bytes).map(|_| Step::Wait).map_err(status_of);
            }
        }
        Ok(Step::WaitUntil(Instant::now() + LIVENESS_INTERVAL))
    }
}

impl Task for Request {
    fn advance(&mut self, id: TaskId, reactor: &mut Reactor) -> Step {
        self.step(id, &reactor.poller).unwrap_or_else(|status| {
            self.events.post(ConnectionEvent::Ended { connection: Handle(id), status });
            Step::Done
        })
    }

    fn unwatch(&self, poller: &Poller) {
        poller.remove(&self.socket);
    }
}
