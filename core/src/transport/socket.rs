//! The socket calls that the built-in transports share.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use ucx_plugin_api::{PrivateFd, sparing_stdio};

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
pub fn send(socket: impl AsFd, parts: &[IoSlice<'_>], attachment: Option<BorrowedFd<'_>>) -> Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if attachment.is_some() {
        control.push(SendAncillaryMessage::ScmRights(attachment.as_slice()));
    }
    net::sendmsg(socket, parts, &mut control, SendFlags::NOSIGNAL)
}

/// Never raises SIGPIPE.
pub fn write(socket: impl AsFd, bytes: &[u8]) -> Result<usize> {
    net::send(socket, bytes, SendFlags::NOSIGNAL)
}

pub struct Received {
    pub length: usize,
    pub attachment: Option<OwnedFd>,
    /// A descriptor came, and this process had no room for it.
    pub attachment_lost: bool,
}

/// The end of the stream is `ECONNRESET`.
pub fn receive(socket: impl AsFd, into: &mut [u8], flags: RecvFlags) -> Result<Received> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = sparing_stdio(|| {
        net::recvmsg(socket, &mut [IoSliceMut::new(into)], &mut control, flags | RecvFlags::CMSG_CLOEXEC)
    })?;
    let attachment = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let attachment_lost = attachment.is_none() && message.flags.contains(ReturnFlags::CTRUNC);
    match message.bytes {
        0 => Err(Errno::CONNRESET),
        length => Ok(Received { length, attachment, attachment_lost }),
    }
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
