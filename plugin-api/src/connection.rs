//! Connections by IP address. A manager only introduces two workers: the client sends a request, the server
//! answers with its worker's address, and data then flows over whichever transport suits them best.

use std::any::Any;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use crate::{Result, Status};

/// The core's request, which a manager hands from client to server unread.
pub type Introduction = [u8; 40];

/// A manager's name for a listener or a connection. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, abi_stable::StableAbi)]
#[repr(transparent)]
pub struct Handle(pub u64);

/// A request on its way from one manager to another.
pub type Detached = Box<dyn Any + Send>;

#[derive(Clone, Debug)]
pub enum ConnectionEvent {
    /// A client has reached a listener. The core answers with `accept` or `reject`, and later with `close`.
    Request {
        listener: Handle,
        connection: Handle,
        local: SocketAddr,
        client: SocketAddr,
        request: Introduction,
    },
    /// The server has accepted. `reply` may have padding at its end.
    Accepted { connection: Handle, local: SocketAddr, reply: Vec<u8> },
    /// The connection's last event. `REJECTED` is the server's decision. After `NOT_CONNECTED` (nobody
    /// listens) and `UNREACHABLE` (no route), the core tries its next manager.
    Ended { connection: Handle, status: Status },
}

/// One worker's connection manager. No method blocks. Dropping it closes everything.
pub trait ConnectionManager: Send {
    /// The name in `UCX_SOCKADDR_TLS_PRIORITY`.
    fn name(&self) -> &str;

    /// The longest reply that `accept` carries.
    fn max_reply(&self) -> usize;

    /// Returns the address as bound. `BUSY` means that the port is taken.
    fn listen(&mut self, address: SocketAddr) -> Result<(Handle, SocketAddr)>;

    fn connect(
        &mut self,
        server: SocketAddr,
        from: Option<SocketAddr>,
        request: &Introduction,
    ) -> Result<Handle>;

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()>;

    /// Tells the client, and forgets the connection.
    fn reject(&mut self, connection: Handle);

    /// Forgets a listener or a connection. The other side of a connection gets `Ended`.
    fn close(&mut self, handle: Handle);

    fn poll(&mut self) -> Option<ConnectionEvent>;

    /// Readable when `poll`, having returned `None`, has something to do again.
    fn event_fd(&self) -> BorrowedFd<'_>;

    /// Lets go of a request that another worker will accept, so that this worker need not watch over it.
    /// After `UNSUPPORTED` it is still here.
    fn detach(&mut self, _connection: Handle) -> Result<Detached> {
        Err(Status::UNSUPPORTED.into())
    }

    /// Takes over a request from another manager of the same name.
    fn attach(&mut self, _connection: Detached) -> Result<Handle> {
        Err(Status::UNSUPPORTED.into())
    }

    /// The name in `UCX_NET_DEVICES` of the device that a connection is on, if it is one that carries messages.
    fn device(&self, _connection: Handle) -> Option<String> {
        None
    }
}
