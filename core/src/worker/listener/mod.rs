//! Connections by IP address: listeners, and the introductions that connection managers make.

use std::net::SocketAddr;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use ucx_plugin_api::{
    ConnectionEvent, ConnectionManager, Error, Handle, Introduction, Result, Status, fail, log,
};

use super::Worker;
use crate::address::Address;
use crate::envelope::WIRE_VERSION;
use crate::host;
use crate::proto::{EndpointId, Event};
use crate::transport::tcp::TcpManager;

const MAGIC: u64 = u64::from_le_bytes([0xff, b'R', b'i', WIRE_VERSION, 0, 0, 0, 0]);

new_key_type! { pub struct ListenerId; }

/// A manager's position in the worker's list, and its name for something.
type Contact = (usize, Handle);

/// The local and the remote address of a connection.
type Ends = (SocketAddr, SocketAddr);

/// A client that waits for [`Worker::accept`] or [`Worker::reject`].
#[derive(Debug)]
pub struct ConnectionRequest {
    pub listener: ListenerId,
    pub client: SocketAddr,
    pub client_id: Option<u64>,
    local: SocketAddr,
    contact: Contact,
    worker: u64,
    channel: u64,
}

#[derive(Clone, Copy)]
pub struct Client {
    pub server: SocketAddr,
    pub from: Option<SocketAddr>,
    /// Shown to the server with the request.
    pub id: Option<u64>,
}

enum Stage {
    Asking(Client, Introduction),
    /// The client keeps the connection until it becomes the lane, or the server has got another and closes it.
    Dialling,
    Awaiting,
}

#[derive(Default)]
pub struct Connections {
    managers: Vec<Box<dyn ConnectionManager>>,
    listeners: SlotMap<ListenerId, Vec<Contact>>,
    pending: HashMap<Contact, (EndpointId, Stage)>,
    /// For each endpoint that was made this way.
    sockets: HashMap<EndpointId, Ends>,
}

impl Connections {
    pub fn forget(&mut self, endpoint: EndpointId) {
        self.sockets.remove(&endpoint);
    }
}

impl Worker {
    fn open_managers(&mut self) -> Result<()> {
        self.check_health()?;
        if !self.connections.managers.is_empty() {
            return Ok(());
        }
        let (context, mut managers) =
            (&self.protocols.context, self.protocols.context.plugins().connection_managers());
        managers.push(Box::new(TcpManager::new(&context.tcp, self.protocols.id)?));
        let priority = &context.config().sockaddr_tls_priority;
        let rank = |manager: &dyn ConnectionManager| {
            priority.iter().position(|name| name == manager.name() || name == "*")
        };
        managers.retain(|manager| rank(manager.as_ref()).is_some());
        managers.sort_by_key(|manager| rank(manager.as_ref()));
        if managers.is_empty() {
            fail!(UNSUPPORTED, "UCX_SOCKADDR_TLS_PRIORITY names nothing that works here; add tcp to it");
        }
        if let Some(wakeup) = &self.wakeup {
            managers.iter().try_for_each(|manager| wakeup.watch(manager.event_fd()))?;
        }
        self.connections.managers = managers;
        Ok(())
    }

    /// Listens with every manager that can. Returns the address as bound.
    pub fn listen(&mut self, wanted: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        self.open_managers()?;
        // The port that one manager picks may be taken for the next.
        for _ in 0..if wanted.port() == 0 { 16 } else { 0 } {
            match self.try_to_listen(wanted) {
                Err(error) if error.status == Status::BUSY => {}
                outcome => return outcome,
            }
        }
        self.try_to_listen(wanted)
    }

    fn try_to_listen(&mut self, mut address: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        let connections = &mut *self.connections;
        let (id, mut failure) = (connections.listeners.insert(Vec::new()), None::<Error>);
        for (index, manager) in connections.managers.iter_mut().enumerate() {
            match manager.listen(address) {
                Ok((handle, bound)) => {
                    address = bound;
                    connections.listeners[id].push((index, handle));
                }
                Err(error) => {
                    failure = failure.filter(|earlier| earlier.status == Status::BUSY).or(Some(error))
                }
            }
        }
        match failure {
            Some(error) if error.status == Status::BUSY || connections.listeners[id].is_empty() => {
                self.stop_listening(id);
                Err(error)
            }
            _ => Ok((id, address)),
        }
    }

    /// Requests that have been reported can still be accepted.
    pub fn stop_listening(&mut self, listener: ListenerId) {
        self.notice_fork();
        for (manager, handle) in self.connections.listeners.remove(listener).into_iter().flatten() {
            self.connections.managers[manager].close(handle);
        }
    }

    /// Sends on the endpoint wait until the server has accepted. If it does not, the endpoint fails.
    pub fn connect_to_listener(&mut self, client: Client) -> Result<EndpointId> {
        self.open_managers()?;
        let (endpoint, channel) = self.protocols.create_client_endpoint(host::random::<1>()?[0]);
        let words = [MAGIC, self.protocols.id, channel, client.id.unwrap_or(0), client.id.is_some().into()];
        if let Err(error) = self.ask(0, endpoint, client, bytemuck::cast(words.map(u64::to_le))) {
            if !matches!(error.status, Status::NOT_CONNECTED | Status::UNREACHABLE) {
                self.protocols.close_by_force(&mut self.ports, endpoint);
                return Err(error);
            }
            self.protocols.start_failing(endpoint, error.status);
        }
        self.show_endpoint(endpoint);
        self.after_call();
        Ok(endpoint)
    }

    /// Tries the managers from `first` on.
    fn ask(
        &mut self,
        first: usize,
        endpoint: EndpointId,
        client: Client,
        request: Introduction,
    ) -> Result<()> {
        let (connections, mut failure) = (&mut *self.connections, Error::from(Status::UNREACHABLE));
        for (index, manager) in connections.managers.iter_mut().enumerate().skip(first) {
            match manager.connect(client.server, client.from, &request) {
                Ok(handle) => {
                    connections.pending.insert((index, handle), (endpoint, Stage::Asking(client, request)));
                    self.protocols.has_unreported_events = true;
                    return Ok(());
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// `self` may be any worker of the process; `listening` is the one that reported the request, if another.
    pub fn accept(&mut self, request: ConnectionRequest, listening: Option<&mut Self>) -> EndpointId {
        let endpoint = self.protocols.create_server_endpoint(request.worker, request.channel);
        if let Err(error) = self.answer(endpoint, &request, listening) {
            log!(Diag, "cannot accept {}: {error}", request.client);
            self.protocols.start_failing(endpoint, Status::CONNECTION_RESET);
        }
        self.show_endpoint(endpoint);
        self.after_call();
        endpoint
    }

    fn answer(
        &mut self,
        endpoint: EndpointId,
        request: &ConnectionRequest,
        listening: Option<&mut Self>,
    ) -> Result<()> {
        self.check_health()?;
        let (ends, mut contact) = ((request.local, request.client), request.contact);
        self.connections.sockets.insert(endpoint, ends);
        if let Some(listening) = listening {
            listening.check_health()?;
            let theirs = listening.connections.managers[contact.0].as_mut();
            match self.take_over(theirs, contact.1)? {
                Some(ours) => contact = ours,
                // The other worker closes the connection when the client does.
                None => {
                    return theirs.accept(contact.1, &self.address(false).pack_within(theirs.max_reply()));
                }
            }
        }
        self.connections.pending.insert(contact, (endpoint, Stage::Awaiting));
        let mut address = self.address(false);
        if self.is_tcp(contact) {
            self.context().tcp.add_connection(&mut address, None, ends);
        } else if let Some(device) = self.only_device(contact) {
            self.keep_entries_of(&device, &mut address);
        }
        let manager = &mut self.connections.managers[contact.0];
        manager.accept(contact.1, &address.pack_within(manager.max_reply()))
    }

    /// Moves a request to this worker's own manager, which then notices if the client dies before it has dialled.
    /// `None` if the request has to stay where it is.
    fn take_over(
        &mut self,
        theirs: &mut dyn ConnectionManager,
        connection: Handle,
    ) -> Result<Option<Contact>> {
        let opened = self.open_managers();
        let managers = &mut self.connections.managers;
        let Some(index) = opened.ok().and(managers.iter().position(|ours| ours.name() == theirs.name()))
        else {
            return Ok(None);
        };
        match theirs.detach(connection) {
            Err(error) if error.status == Status::UNSUPPORTED => Ok(None),
            detached => managers[index].attach(detached?).map(|handle| Some((index, handle))),
        }
    }

    fn is_tcp(&self, (manager, _): Contact) -> bool {
        self.connections.managers[manager].name() == TcpManager::NAME
    }

    /// The device that `UCX_CM_USE_ALL_DEVICES` confines a connection's endpoint to.
    fn only_device(&self, (manager, connection): Contact) -> Option<String> {
        self.connections.managers[manager]
            .device(connection)
            .filter(|_| !self.context().config().cm_use_all_devices)
    }

    /// Leaves the other devices out of this worker's address, if it has that one.
    fn keep_entries_of(&mut self, device: &str, address: &mut Address) {
        let ports = &mut *self.ports;
        let kept: Vec<_> = ports.ids().filter(|&port| ports.resource(port).info.name == device).collect();
        let mut is_kept = |entry: &[u8]| kept.iter().any(|&port| ports.transport(port).address() == entry);
        address.entries.retain(|entry| kept.is_empty() || is_kept(&entry.address));
    }

    pub fn reject(&mut self, request: ConnectionRequest) {
        if self.check_health().is_ok() {
            self.connections.managers[request.contact.0].reject(request.contact.1);
        }
    }

    /// The local and the remote address of an endpoint that was made through a listener.
    pub fn socket_addresses(&self, endpoint: EndpointId) -> Option<(SocketAddr, SocketAddr)> {
        self.connections.sockets.get(&endpoint).copied()
    }

    /// Returns the number of events.
    pub(super) fn poll_managers(&mut self) -> usize {
        let mut count = 0;
        for manager in 0..self.connections.managers.len() {
            while let Some(event) = self.connections.managers[manager].poll() {
                self.handle_connection_event(manager, event);
                count += 1;
            }
        }
        self.close_spent_connections();
        count
    }

    /// Closes the connections whose endpoints are gone, or have their lane.
    pub(super) fn close_spent_connections(&mut self) {
        let Connections { managers, pending, .. } = &mut *self.connections;
        pending.retain(|&(manager, handle), (endpoint, stage)| {
            let is_served = matches!(stage, Stage::Awaiting) && self.protocols.is_linked(*endpoint);
            let is_needed = self.protocols.is_alive(*endpoint) && !is_served;
            if !is_needed {
                managers[manager].close(handle);
            }
            is_needed
        });
    }

    fn take_reply(&mut self, endpoint: EndpointId, contact: Contact, ends: Ends, reply: &[u8]) -> Result<()> {
        self.connections.sockets.insert(endpoint, ends);
        let mut address = Address::unpack(reply)?;
        if self.is_tcp(contact) {
            self.context().tcp.add_connection(&mut address, Some(contact.1), ends);
        }
        self.protocols.introduce(&mut self.ports, endpoint, address)?;
        if let Some(device) = self.only_device(contact) {
            self.protocols.confine(&mut self.ports, endpoint, &device);
        }
        Ok(())
    }

    fn handle_connection_event(&mut self, manager: usize, event: ConnectionEvent) {
        let connections = &mut *self.connections;
        match event {
            ConnectionEvent::Request { listener, connection, local, client, request } => {
                let found = connections
                    .listeners
                    .iter()
                    .find(|(_, contacts)| contacts.contains(&(manager, listener)));
                let Some((listener, _)) = found else {
                    return connections.managers[manager].reject(connection);
                };
                let [MAGIC, worker, channel, id, has_id] =
                    bytemuck::cast::<_, [u64; 5]>(request).map(u64::from_le)
                else {
                    return refuse_other_release(connections.managers[manager].as_mut(), connection);
                };
                let (client_id, contact) = ((has_id != 0).then_some(id), (manager, connection));
                let request =
                    ConnectionRequest { listener, client, client_id, local, contact, worker, channel };
                self.protocols.events.push_back(Event::Connection(request.into()));
            }
            ConnectionEvent::Accepted { connection, local, reply } => {
                let Some((endpoint, stage)) = connections.pending.get_mut(&(manager, connection)) else {
                    return;
                };
                let (endpoint, Stage::Asking(client, _)) =
                    (*endpoint, std::mem::replace(stage, Stage::Dialling))
                else {
                    return;
                };
                if self.protocols.is_alive(endpoint) {
                    let introduced =
                        self.take_reply(endpoint, (manager, connection), (local, client.server), &reply);
                    if let Err(error) = introduced {
                        log!(Error, "{error}");
                        self.protocols.start_failing(endpoint, error.status);
                    }
                }
            }
            ConnectionEvent::Ended { connection, status } => {
                connections.managers[manager].close(connection);
                let has_next = manager + 1 < connections.managers.len()
                    && matches!(status, Status::NOT_CONNECTED | Status::UNREACHABLE);
                match connections.pending.remove(&(manager, connection)) {
                    Some((endpoint, Stage::Asking(client, request))) if has_next => {
                        if let Err(error) = self.ask(manager + 1, endpoint, client, request) {
                            self.protocols.start_failing(endpoint, error.status);
                        }
                    }
                    Some((endpoint, Stage::Asking(..))) => self.protocols.start_failing(endpoint, status),
                    Some((endpoint, Stage::Awaiting)) => {
                        // The client's lane may have come since the last tick, or be this very connection.
                        self.ports.ids().for_each(|port| _ = self.ports.tick(port, &mut *self.protocols));
                        if !self.protocols.is_linked(endpoint) {
                            self.protocols.start_failing(endpoint, status);
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}

/// A rejection carries no reason. An address that leads nowhere does: the client reads our format's number in it.
fn refuse_other_release(manager: &mut dyn ConnectionManager, connection: Handle) {
    crate::logging::warn_once(
        "refusing clients of another release; install the same release on both sides".into(),
    );
    let nowhere = Address { worker: 0, secret: [0; 2], entries: Vec::new() };
    if manager.accept(connection, &nowhere.pack()).is_err() {
        manager.close(connection);
    }
}
