//! Introductions over rdmacm.
//!
//! A request fits the private data of a connection, but a worker's address does not. So the server's private data
//! only says where its reply lies, and the client reads it from there, with no further call by the server.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::{mem, slice};

use ucx_ib::events::AnyOf;
use ucx_ib::nic::{Completion, Destination, Remote, Span, Verb, Work};
use ucx_ib::verbs::sys::*;
use ucx_ib::verbs::{Shared, poll_completions};
use ucx_ib::wire::Reader;
use ucx_plugin_api::{
    ConnectionEvent, ConnectionManager, Detached, Error, Handle, Introduction, Result, Status, fail, log,
};

use crate::Options;
use crate::id::{Channel, Event, Id, Link};
use crate::sys::*;

/// Starts all private data. Its last byte is the version of the exchange.
const MAGIC: [u8; 8] = *b"ucx-rs\0\x01";

const MAX_REPLY: usize = 64 << 10;

/// InfiniBand's reason for a rejection by the application. iWARP gives none, but carries private data.
const CONSUMER_REJECT: i32 = 28;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Listening,
    Resolving(Introduction),
    Connecting,
    Reading,
    Requested,
    Open,
}

struct Entry {
    stage: Stage,
    /// Before the memory that it uses.
    link: Option<Link>,
    reply: Option<(Shared<ibv_mr>, Span)>,
    id: Id,
}

impl Entry {
    fn make_reply(&mut self, link: &Link, length: usize, access: u32) -> Result<(Span, u32)> {
        let (registration, address) = link.pd.allocate(length.max(1), access)?;
        let (key, remote_key) = registration.keys();
        let span = Span { address, length: length as u32, key };
        self.reply = Some((registration, span));
        Ok((span, remote_key))
    }

    fn reply(&mut self) -> &mut [u8] {
        // SAFETY: the span is the entry's memory, and this is never called while a read of it is posted.
        self.reply.as_ref().map_or(&mut [], |(_, span)| unsafe {
            slice::from_raw_parts_mut(span.address as *mut u8, span.length as usize)
        })
    }

    fn request(&mut self, request: &Introduction) -> Result<()> {
        self.link = Some(self.id.link()?);
        self.stage = Stage::Connecting;
        self.id.connect(&[&MAGIC[..], request].concat())
    }

    fn accept(&mut self, reply: &[u8]) -> Result<()> {
        let link = self.id.link()?;
        let (span, key) =
            self.make_reply(&link, reply.len(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)?;
        self.reply().copy_from_slice(reply);
        (self.link, self.stage) = (Some(link), Stage::Open);
        let address = (span.address as u64).to_le_bytes();
        let place = [&MAGIC[..], &address, &key.to_le_bytes(), &span.length.to_le_bytes()].concat();
        self.id.accept(&place)
    }

    fn start_reading(&mut self, acceptance: &[u8], event: &AnyOf) -> Result<()> {
        let place = acceptance.strip_prefix(&MAGIC).map(Reader).and_then(|mut reader| {
            let remote = Remote { address: u64::from_le_bytes(reader.array()?), key: reader.u32()? };
            Some((remote, reader.u32()? as usize)).filter(|&(_, length)| length <= MAX_REPLY)
        });
        let (Some((remote, length)), Some(link)) = (place, self.link.take()) else {
            fail!(UNSUPPORTED, "the server runs another implementation of UCX, or an incompatible release")
        };
        let (local, _) = self.make_reply(&link, length, IBV_ACCESS_LOCAL_WRITE)?;
        event.add(link.channel.fd())?;
        link.cq.request_event();
        self.stage = Stage::Reading;
        let work = Work {
            verb: Verb::Read(remote),
            local,
            to: Destination::default(),
            inline: false,
            signal: true,
            ticket: 0,
        };
        // SAFETY: this is the link's one request, and the entry drops the link before the reply.
        Ok(unsafe { self.link.insert(link).post(work) }?)
    }
}

pub struct Manager {
    options: Options,
    entries: HashMap<Handle, Entry>,
    reading: Vec<Handle>,
    channel: Channel,
    event: AnyOf,
    ready: VecDeque<ConnectionEvent>,
    last_handle: u64,
}

impl Manager {
    pub fn new(options: Options) -> Result<Self> {
        let channel = Channel::new()?;
        let event = AnyOf::new(&[channel.fd()])?;
        let (entries, reading, ready) = Default::default();
        Ok(Self { options, entries, reading, channel, event, ready, last_handle: 0 })
    }

    fn insert(&mut self, mut id: Id, stage: Stage) -> Handle {
        self.last_handle += 1;
        let handle = Handle(self.last_handle);
        id.name(handle);
        self.entries.insert(handle, Entry { stage, link: None, reply: None, id });
        handle
    }

    fn end(&mut self, connection: Handle, status: Status) {
        self.entries.remove(&connection);
        self.ready.push_back(ConnectionEvent::Ended { connection, status });
    }

    fn on_request(&mut self, listener: Handle, id: Id, data: &[u8]) {
        let [local, client] = id.addresses();
        match data.strip_prefix(&MAGIC).and_then(|rest| rest.first_chunk()) {
            Some(&request) => {
                let connection = self.insert(id, Stage::Requested);
                self.ready.push_back(ConnectionEvent::Request {
                    listener,
                    connection,
                    local,
                    client,
                    request,
                });
            }
            None => {
                log!(Diag, "rejecting {client}, which does not run this implementation and release of UCX");
                id.reject(&[]);
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        let Event { kind, status, handle, data, newcomer } = event;
        if let Some(id) = newcomer {
            return self.on_request(handle, id, &data);
        }
        let Some(entry) = self.entries.get_mut(&handle) else { return };
        let dialling = matches!(entry.stage, Stage::Resolving(_) | Stage::Connecting);
        let outcome = match (kind, entry.stage) {
            (RDMA_CM_EVENT_DEVICE_REMOVAL, Stage::Listening) => {
                log!(Warn, "the device of the rdmacm listener at {} was removed", entry.id.addresses()[0]);
                return self.close(handle);
            }
            (RDMA_CM_EVENT_ADDR_RESOLVED, _) => {
                entry.id.resolve_route(self.options.timeout).map_err(no_route)
            }
            (RDMA_CM_EVENT_ROUTE_RESOLVED, Stage::Resolving(request)) => {
                entry.request(&request).map_err(no_route)
            }
            (RDMA_CM_EVENT_ESTABLISHED, Stage::Connecting) => {
                self.reading.push(handle);
                let started = entry.start_reading(&data, &self.event);
                started.inspect_err(|error| {
                    log!(Error, "cannot connect to {}: {error}", entry.id.addresses()[1])
                })
            }
            (RDMA_CM_EVENT_REJECTED, Stage::Connecting)
                if status == CONSUMER_REJECT || data.starts_with(&MAGIC) =>
            {
                Err(Status::REJECTED.into())
            }
            (RDMA_CM_EVENT_REJECTED, Stage::Connecting) => Err(Status::NOT_CONNECTED.into()),
            (
                RDMA_CM_EVENT_ADDR_ERROR
                | RDMA_CM_EVENT_ROUTE_ERROR
                | RDMA_CM_EVENT_CONNECT_ERROR
                | RDMA_CM_EVENT_UNREACHABLE
                | RDMA_CM_EVENT_REJECTED
                | RDMA_CM_EVENT_DISCONNECTED
                | RDMA_CM_EVENT_DEVICE_REMOVAL,
                _,
            ) => Err(if dialling { Status::UNREACHABLE } else { Status::CONNECTION_RESET }.into()),
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            // A reply that has arrived is reported before the end.
            self.finish_reads();
            if self.entries.contains_key(&handle) {
                self.end(handle, error.status);
            }
        }
    }

    fn finish_reads(&mut self) {
        for connection in mem::take(&mut self.reading) {
            let Some(entry) = self.entries.get_mut(&connection) else { continue };
            let (Stage::Reading, Some(link)) = (entry.stage, &entry.link) else { continue };
            let mut completions = Vec::new();
            poll_completions(&link.cq, &mut completions);
            match completions.first() {
                None => self.reading.push(connection),
                Some(Completion::Sent { .. }) => {
                    self.event.remove(link.channel.fd());
                    let (local, reply) = (entry.id.addresses()[0], entry.reply().to_vec());
                    (entry.stage, entry.reply) = (Stage::Open, None);
                    self.ready.push_back(ConnectionEvent::Accepted { connection, local, reply });
                }
                Some(_) => self.end(connection, Status::CONNECTION_RESET),
            }
        }
    }
}

/// Whatever keeps a request from leaving, another manager may get it there.
fn no_route(error: Error) -> Error {
    log!(Diag, "{error}");
    Error::new(Status::UNREACHABLE, error.message)
}

impl ConnectionManager for Manager {
    fn name(&self) -> &str {
        "rdmacm"
    }

    fn max_reply(&self) -> usize {
        MAX_REPLY
    }

    fn listen(&mut self, address: SocketAddr) -> Result<(Handle, SocketAddr)> {
        let id = self.channel.create()?;
        if let Err(error) = id.listen(address, self.options.backlog.into()) {
            // If either listener has the wildcard address, the kernel blames the address for a port in use.
            let any_port = SocketAddr::new(address.ip(), 0);
            if error.status == Status::INVALID_ADDR && self.channel.create()?.listen(any_port, 1).is_ok() {
                fail!(BUSY, "cannot listen on {address} with rdmacm: the port is in use");
            }
            return Err(error);
        }
        let [bound, _] = id.addresses();
        Ok((self.insert(id, Stage::Listening), bound))
    }

    fn connect(
        &mut self,
        server: SocketAddr,
        from: Option<SocketAddr>,
        request: &Introduction,
    ) -> Result<Handle> {
        let id = self.channel.create()?;
        let source = self.options.source_address.filter(|source| source.is_ipv4() == server.is_ipv4());
        let from = from.or(source.map(|source| (source, 0).into()));
        id.resolve_address(from, server, self.options.timeout).map_err(no_route)?;
        Ok(self.insert(id, Stage::Resolving(*request)))
    }

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()> {
        match self.entries.get_mut(&connection).filter(|entry| entry.stage == Stage::Requested) {
            _ if reply.len() > MAX_REPLY => {
                fail!(EXCEEDS_LIMIT, "rdmacm carries at most {MAX_REPLY} bytes of address")
            }
            // The kernel tells of a client that has left its request only by refusing to go on.
            Some(entry) => entry.accept(reply).map_err(|error| match error.status {
                Status::IO_ERROR => {
                    Error::new(Status::CONNECTION_RESET, format!("the client has left: {error}"))
                }
                _ => error,
            }),
            None => fail!(CONNECTION_RESET, "the rdmacm client has left"),
        }
    }

    fn reject(&mut self, connection: Handle) {
        self.entries.get(&connection).into_iter().for_each(|entry| entry.id.reject(&MAGIC));
        self.close(connection);
    }

    fn close(&mut self, handle: Handle) {
        self.entries.remove(&handle);
        self.ready.retain(|event| {
            let (ConnectionEvent::Request { connection, .. }
            | ConnectionEvent::Accepted { connection, .. }
            | ConnectionEvent::Ended { connection, .. }) = event;
            *connection != handle
        });
    }

    fn poll(&mut self) -> Option<ConnectionEvent> {
        self.finish_reads();
        while self.ready.is_empty()
            && let Some(event) = self.channel.next_event()
        {
            self.on_event(event);
        }
        self.ready.pop_front()
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    fn detach(&mut self, connection: Handle) -> Result<Detached> {
        Ok(Box::new(self.entries.remove(&connection).ok_or(Status::CONNECTION_RESET)?.id))
    }

    fn attach(&mut self, connection: Detached) -> Result<Handle> {
        let id = *connection.downcast::<Id>().map_err(|_| Status::INVALID_PARAM)?;
        self.channel.take_over(&id)?;
        Ok(self.insert(id, Stage::Requested))
    }

    fn device(&self, connection: Handle) -> Option<String> {
        self.entries.get(&connection)?.id.device()
    }
}
