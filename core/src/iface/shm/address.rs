//! Where a worker listens for shared-memory lanes, and how a peer gets there.
//!
//! It listens on an abstract Unix socket, which is bound to a network namespace. For peers in other ones it
//! also listens on a socket whose file has been removed, which they reach through `/proc/PID/fd`.

use std::os::fd::{AsRawFd, OwnedFd};

use borsh::{BorshDeserialize, BorshSerialize};
use rustix::fs::{self, Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix};
use ucx_plugin_api::PrivateFd;

use crate::host::Place;
use crate::iface::socket;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct ShmAddress {
    pub place: Place,
    pub worker: u64,
    pub may_sleep: bool,
    pid: u32,
    /// The descriptor that holds on to the removed file.
    handle: i32,
}

/// The listening sockets, and the handle that must stay open with them.
pub type Listeners = (Vec<PrivateFd>, Option<OwnedFd>);

fn name(worker: u64) -> String {
    format!("ucx-{worker:016x}")
}

impl ShmAddress {
    pub fn unpack(mut bytes: &[u8]) -> Option<Self> {
        Self::deserialize(&mut bytes).ok()
    }

    pub fn listen(place: Place, worker: u64, may_sleep: bool) -> rustix::io::Result<(Self, Listeners)> {
        let listen = |address| socket::listen(socket::stream(AddressFamily::UNIX)?, &address);
        let mut sockets = vec![listen(SocketAddrUnix::new_abstract_name(name(worker).as_bytes())?)?];
        let path = format!("/dev/shm/{}", name(worker));
        let handle = SocketAddrUnix::new(&path).and_then(listen).ok().and_then(|listener| {
            let handle = fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            let _ = fs::unlink(&path);
            sockets.push(listener);
            handle.ok()
        });
        let pid = std::process::id();
        let number = handle.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        Ok((Self { place, worker, may_sleep, pid, handle: number }, (sockets, handle)))
    }

    /// The socket to connect to from `here`, if there is one.
    pub fn socket_from(&self, here: Place) -> Option<SocketAddrUnix> {
        if self.place == here {
            return SocketAddrUnix::new_abstract_name(name(self.worker).as_bytes()).ok();
        }
        let path = format!("/proc/{}/fd/{}", self.pid, self.handle);
        let names_worker =
            || fs::readlink(&path, []).is_ok_and(|to| to.to_string_lossy().contains(&name(self.worker)));
        SocketAddrUnix::new(&path).ok().filter(|_| self.place.kernel == here.kernel && names_worker())
    }

    pub fn connect_from(&self, here: Place) -> rustix::io::Result<PrivateFd> {
        let socket = socket::stream(AddressFamily::UNIX)?;
        net::connect(&socket, &self.socket_from(here).ok_or(rustix::io::Errno::HOSTUNREACH)?)?;
        Ok(socket)
    }
}
