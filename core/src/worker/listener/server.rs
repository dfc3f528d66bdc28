//! The side that listens, and accepts or rejects.

use std::net::SocketAddr;

use ucx_plugin_api::{ConnectionManager, Error, Handle, Introduction, Result, Status, log};

use super::state::{Ends, MAGIC, Stage};
use crate::endpoint::EndpointId;
use crate::wire::address::Address;
use crate::worker::Worker;
use crate::worker::event::{ConnectionRequest, Contact, Event, ListenerId};

impl Worker {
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
        // The others are rejected now, since the next call may be far off.
        self.engine.has_unreported_events |= self.poll_managers() > 0;
        self.after_call();
    }

    pub(super) fn take_request(&mut self, on: Contact, listener: Handle, ends: Ends, request: Introduction) {
        let connections = &mut *self.connections;
        let [MAGIC, worker, channel, id, has_id] = bytemuck::cast::<_, [u64; 5]>(request).map(u64::from_le)
        else {
            return refuse_other_release(connections.managers[on.0].as_mut(), on.1);
        };
        // The client closes this connection once it has the answer on its other one.
        if connections.managers.len() > 1 && !connections.recent.insert([worker, channel]) {
            return;
        }
        let found = connections.listeners.iter().find(|(_, contacts)| contacts.contains(&(on.0, listener)));
        let Some((listener, _)) = found else { return connections.managers[on.0].reject(on.1) };
        let ((local, client), client_id) = (ends, (has_id != 0).then_some(id));
        let request = ConnectionRequest { listener, client, client_id, local, contact: on, worker, channel };
        self.engine.protocols.events.push_back(Event::Connection(request.into()));
    }

    /// The connection of a client that has been accepted has ended.
    pub(super) fn stop_awaiting(&mut self, endpoint: EndpointId, status: Status) {
        // The client's lane may have come since the last tick, or be this very connection.
        self.engine.tick_ifaces();
        if self.engine.io.main(endpoint).is_none() {
            self.engine.io.start_failing(endpoint, status);
        }
    }

    /// `self` may be any worker of the process; `listening` is the one that reported the request, if another.
    pub fn accept(&mut self, request: ConnectionRequest, listening: Option<&mut Self>) -> EndpointId {
        let endpoint = self.engine.io.create_server(request.worker, request.channel);
        if let Err(error) = self.answer(endpoint, &request, listening) {
            log!(Diag, "cannot accept {}: {error}", request.client);
            self.engine.io.start_failing(endpoint, Status::CONNECTION_RESET);
        }
        self.made(endpoint)
    }

    fn answer(&mut self, id: EndpointId, asked: &ConnectionRequest, owner: Option<&mut Self>) -> Result<()> {
        self.check_health()?;
        let (ends, mut contact) = ((asked.local, asked.client), asked.contact);
        self.connections.sockets.insert(id, ends);
        if let Some(owner) = owner {
            owner.check_health()?;
            let theirs = owner.connections.managers[contact.0].as_mut();
            match self.take_over(theirs, contact.1)? {
                Some(ours) => contact = ours,
                // The other worker closes the connection when the client does.
                None => {
                    return theirs.accept(contact.1, &self.address(false).pack_within(theirs.max_reply()));
                }
            }
        }
        self.connections.pending.insert(contact, (id, Stage::Awaiting));
        let mut address = self.address(false);
        if self.is_tcp(contact) {
            self.context().tcp.add_connection(&mut address, None, ends.into());
        } else if let Some(device) = self.only_device(contact) {
            self.keep_entries_of(&device, &mut address);
        }
        let manager = &mut self.connections.managers[contact.0];
        manager.accept(contact.1, &address.pack_within(manager.max_reply()))
    }

    /// Moves a request to this worker's own manager, which then notices if the client dies before it has dialled.
    /// `None` if the request has to stay where it is.
    fn take_over(&mut self, theirs: &mut dyn ConnectionManager, handle: Handle) -> Result<Option<Contact>> {
        let opened = self.open_managers();
        let managers = &mut self.connections.managers;
        let index = managers.iter().position(|ours| ours.name() == theirs.name());
        let Some(index) = opened.ok().and(index) else { return Ok(None) };
        match theirs.detach(handle) {
            Err(error) if error.status == Status::UNSUPPORTED => Ok(None),
            detached => managers[index].attach(detached?).map(|handle| Some((index, handle))),
        }
    }

    /// Leaves the other devices out of this worker's address, if it has that one.
    fn keep_entries_of(&mut self, device: &str, address: &mut Address) {
        let ifaces = self.engine.io.ifaces();
        let kept: Vec<_> = ifaces.ids().filter(|&id| ifaces.attr(id).info.name == device).collect();
        let mut is_kept = |entry: &[u8]| kept.iter().any(|&id| ifaces.transport(id).address() == entry);
        address.entries.retain(|entry| kept.is_empty() || is_kept(&entry.address));
    }

    pub fn reject(&mut self, request: ConnectionRequest) {
        if self.check_health().is_ok() {
            self.connections.managers[request.contact.0].reject(request.contact.1);
        }
    }
}

/// A rejection carries no reason. An address that leads nowhere does: the client reads our format's number in it.
fn refuse_other_release(manager: &mut dyn ConnectionManager, connection: Handle) {
    crate::logging::warn_once(
        "refusing clients of another release; install the same release on both sides".into(),
    );
    if manager.accept(connection, &Address::default().pack()).is_err() {
        manager.close(connection);
    }
}
