//! The socket calls that the built-in transports share.

use std::os::fd::AsFd;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use ucx_plugin_api::PrivateFd;
pub use ucx_plugin_api::attachment::{receive, send};

use super::descriptors;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub fn stream(family: AddressFamily) -> Result<PrivateFd> {
    PrivateFd::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None)).map(descriptors::leave_room)
}

pub fn accept(listener: impl AsFd) -> Result<PrivateFd> {
    PrivateFd::open(|| net::accept_with(listener, FLAGS))
}

/// The kernel lowers the backlog to its own limit.
pub fn listen(socket: PrivateFd, address: &impl net::addr::SocketAddrArg) -> Result<PrivateFd> {
    net::bind(&socket, address)?;
    net::listen(&socket, i32::from(u16::MAX))?;
    Ok(socket)
}

/// Never raises SIGPIPE.
pub fn write(socket: impl AsFd, bytes: &[u8]) -> Result<usize> {
    net::send(socket, bytes, SendFlags::NOSIGNAL)
}

/// Returns zero when there is nothing to read. The end of the stream is `ECONNRESET`.
#[inline]
pub fn read(socket: impl AsFd, into: &mut [u8]) -> Result<usize> {
    match net::recv(socket, into, RecvFlags::empty()) {
        Ok((0, _)) => Err(Errno::CONNRESET),
        Ok((length, _)) => Ok(length),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Err(error) => Err(error),
    }
}
