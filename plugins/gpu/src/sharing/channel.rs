//! The questions that a process asks an owner's server, and the answers. Each is one packet of words.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use ucx_plugin_api::{Credentials, PrivateFd, attachment};

/// The longest packet. It takes a full batch of pieces, and fits a socket's usual buffer.
const MAX_BYTES: usize = 96 << 10;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A packet's first word. The answer has the same as its question.
pub mod topic {
    /// Asks with an area's [`Description`](super::super::area::Description), and [`Piece`](super::Piece)s. The answer has
    /// a [`verdict`](super::verdict), and the numbers of the pieces that lie in no lease.
    pub const COPY: u64 = 1;
    /// Asks with a lease and an address. The answer has the epoch, and the chunk's base, length and descriptor; or nothing.
    pub const OPEN: u64 = 2;
    /// Asks with the base and id of allocations. The answer has the epoch, and those of them that have been freed.
    pub const CHECK: u64 = 3;
}

pub mod verdict {
    pub const COPIED: u64 = 0;
    /// The server cannot map the area.
    pub const OUT_OF_REACH: u64 = 1;
    pub const FAILED: u64 = 2;
}

/// A lease, an address in it, an offset in the area, a length, and whether the owner's memory is written.
pub type Piece = [u64; 5];

pub struct Channel {
    socket: PrivateFd,
    room: Box<[u8]>,
}

fn open() -> Result<PrivateFd> {
    PrivateFd::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
}

fn address(server: u64) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("ucx-gpu-{server:016x}").as_bytes())
}

pub fn listen(server: u64) -> Result<PrivateFd> {
    let socket = open()?;
    net::bind(&socket, &address(server)?)?;
    net::listen(&socket, i32::from(u16::MAX)).map(|()| socket)
}

impl Channel {
    pub fn connect(server: u64) -> Result<Self> {
        let socket = open()?;
        net::connect(&socket, &address(server)?)?;
        Self::to_same_user(socket)
    }

    pub fn accept(listener: &PrivateFd) -> Result<Self> {
        Self::to_same_user(PrivateFd::open(|| net::accept_with(listener, FLAGS))?)
    }

    fn to_same_user(socket: PrivateFd) -> Result<Self> {
        let is_same_user = Credentials::of_peer(&socket).is_ok_and(|peer| peer.is_same_user);
        is_same_user.then(|| Self { socket, room: vec![0; MAX_BYTES].into() }).ok_or(Errno::ACCESS)
    }

    /// At most one packet of each topic is on its way, so the socket has room.
    pub fn send(&self, words: impl IntoIterator<Item = u64>, file: Option<BorrowedFd<'_>>) -> Result<()> {
        let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        attachment::send(&self.socket, &[IoSlice::new(&bytes)], file).map(drop)
    }

    pub fn receive(&mut self) -> Result<Option<(Vec<u64>, Option<OwnedFd>)>> {
        match attachment::receive(&self.socket, &mut self.room, RecvFlags::empty()) {
            Ok(received) => {
                let words = self.room[..received.length].as_chunks().0.iter().copied();
                Ok(Some((words.map(u64::from_ne_bytes).collect(), received.attachment)))
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
