//! Messages on a Unix socket that may carry a descriptor.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::sparing_stdio;

/// Never raises SIGPIPE.
pub fn send(socket: impl AsFd, parts: &[IoSlice<'_>], attachment: Option<BorrowedFd<'_>>) -> Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if attachment.is_some() {
        control.push(SendAncillaryMessage::ScmRights(attachment.as_slice()));
    }
    net::sendmsg(socket, parts, &mut control, SendFlags::NOSIGNAL)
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
