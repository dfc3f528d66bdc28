//! The connection manager for TCP. The reactor does its work, so listeners answer while their worker is away.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ucx_plugin_api::{
    ConnectionEvent, ConnectionManager, Detached, Error, Handle, Introduction, Result, Status,
};

use super::acceptor::Incoming;
use super::introduction::{self, MAX_REPLY, Request, Side, Source};
use super::network::Network;
use super::options::SocketOptions;
use super::reactor::Mailbox;

pub struct TcpManager {
    network: Arc<Network>,
    worker: u64,
    side: Side,
}

impl TcpManager {
    pub const NAME: &str = "tcp";

    pub fn new(network: &Arc<Network>, worker: u64) -> Result<Self> {
        let (reactor, events) = (network.reactor()?, Mailbox::new()?);
        let (owner, options) = (reactor.lock().new_owner(), SocketOptions::for_listeners(&network.config));
        Ok(Self { network: network.clone(), worker, side: Side { reactor, owner, options, events } })
    }

    fn answer(&self, connection: Handle, status: Status, reply: &[u8]) -> Result<()> {
        let mut reactor = self.side.reactor.lock();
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
        let (socket, bound) = self.side.options.listen(address, None).map_err(failure)?;
        Ok((Handle(introduction::listen(&self.side, socket)?), bound))
    }

    fn connect(&mut self, to: SocketAddr, from: Source, request: &Introduction) -> Result<Handle> {
        Request::start(&self.side, to, from, *request).map(Handle)
    }

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()> {
        self.answer(connection, Status::OK, reply)
    }

    fn reject(&mut self, connection: Handle) {
        let _ = self.answer(connection, Status::REJECTED, &[]);
        self.close(connection);
    }

    fn close(&mut self, handle: Handle) {
        self.side.reactor.lock().cancel(handle.0);
    }

    fn poll(&mut self) -> Option<ConnectionEvent> {
        self.side.events.take()
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.side.events.as_fd()
    }

    fn detach(&mut self, connection: Handle) -> Result<Detached> {
        Ok(self.side.reactor.lock().take::<Incoming>(connection.0).ok_or(Status::CONNECTION_RESET)?)
    }

    fn attach(&mut self, connection: Detached) -> Result<Handle> {
        let incoming = *connection.downcast::<Incoming>().map_err(|_| Status::INVALID_PARAM)?;
        let incoming = Incoming { manager: Some(self.side.events.clone()), ..incoming };
        incoming.spawn(&mut self.side.reactor.lock(), self.side.owner, drop).map(Handle)
    }
}

impl Drop for TcpManager {
    fn drop(&mut self) {
        self.side.reactor.lock().cancel_all(self.side.owner);
    }
}
