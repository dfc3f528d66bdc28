//! The connection manager for TCP. The reactor does its work, so listeners answer while their worker is away.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ucx_plugin_api::{
    ConnectionEvent, ConnectionManager, Detached, Error, Handle, Introduction, Result, Status,
};

use super::acceptor::Incoming;
use super::introduction::{self, Events, MAX_REPLY, Request};
use super::network::Network;
use super::options::SocketOptions;
use super::reactor::{Mailbox, Owner, ReactorThread};
use crate::iface::poller::EventFlags;

pub struct TcpManager {
    network: Arc<Network>,
    reactor: Arc<ReactorThread>,
    owner: Owner,
    worker: u64,
    options: SocketOptions,
    events: Events,
}

impl TcpManager {
    pub const NAME: &str = "tcp";

    pub fn new(network: &Arc<Network>, worker: u64) -> Result<Self> {
        let (reactor, events) = (network.reactor()?, Mailbox::new()?);
        let (owner, options) = (reactor.lock().new_owner(), SocketOptions::for_listeners(&network.config));
        Ok(Self { network: network.clone(), reactor, owner, worker, options, events })
    }

    fn answer(&self, connection: Handle, status: Status, reply: &[u8]) -> Result<()> {
        let mut reactor = self.reactor.lock();
        let incoming = reactor.get::<Incoming>(connection.0).ok_or(Status::CONNECTION_RESET)?;
        incoming.lanes = self.network.mailbox_of(self.worker);
        introduction::answer(incoming.socket.as_ref().ok_or(Status::CONNECTION_RESET)?, status, reply)
    }
}

impl ConnectionManager for TcpManager {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn max_reply(&self) -> usize {
        MAX_REPLY
    }

    fn listen(&mut self, address: SocketAddr) -> Result<(Handle, SocketAddr)> {
        let failure = |error| Error::os(format!("listen on {address}"), error);
        let (socket, bound) = self.options.listen(address, None).map_err(failure)?;
        let reactor = &mut self.reactor.lock();
        let id = introduction::listen(reactor, self.owner, socket, self.options, self.events.clone())?;
        Ok((Handle(id), bound))
    }

    fn connect(
        &mut self,
        server: SocketAddr,
        from: Option<SocketAddr>,
        request: &Introduction,
    ) -> Result<Handle> {
        let failure = |error| Error::os(format!("connect to {server}"), error);
        let socket = self.options.connect(server, from).map_err(failure)?;
        let mut reactor = self.reactor.lock();
        let id = reactor.new_id();
        reactor.poller.add(&socket, id, EventFlags::OUT)?;
        reactor.spawn(
            id,
            self.owner,
            Request::new(socket, server, *request, self.options, self.events.clone()),
        );
        Ok(Handle(id))
    }

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()> {
        self.answer(connection, Status::OK, reply)
    }

    fn reject(&mut self, connection: Handle) {
        let _ = self.answer(connection, Status::REJECTED, &[]);
        self.close(connection);
    }

    fn close(&mut self, handle: Handle) {
        self.reactor.lock().cancel(handle.0);
    }

    fn poll(&mut self) -> Option<ConnectionEvent> {
        self.events.take()
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    fn detach(&mut self, connection: Handle) -> Result<Detached> {
        Ok(self.reactor.lock().take::<Incoming>(connection.0).ok_or(Status::CONNECTION_RESET)?)
    }

    fn attach(&mut self, connection: Detached) -> Result<Handle> {
        let incoming = *connection.downcast::<Incoming>().map_err(|_| Status::INVALID_PARAM)?;
        let incoming = Incoming { manager: Some(self.events.clone()), ..incoming };
        incoming.spawn(&mut self.reactor.lock(), self.owner, drop).map(Handle)
    }
}

impl Drop for TcpManager {
    fn drop(&mut self) {
        self.reactor.lock().cancel_all(self.owner);
    }
}
