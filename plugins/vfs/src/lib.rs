//! Both ends of the socket on which a process shows its state to `ucx_vfs`.
//!
//! The socket is abstract, so nothing stays behind when the process is killed. Abstract sockets have no
//! permissions, so each end checks who the other is.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, process, thread};

use ucx_plugin_api::{Credentials, Error, Plugin, Result, Snapshot, spawn_service};

/// A stopped process must not stop its reader, nor a stopped reader the process's thread.
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_SNAPSHOT: u64 = 256 << 20;

pub struct Vfs;

impl Plugin for Vfs {
    fn publish(&self, snapshot: Snapshot) -> Result<bool> {
        // Not a flag: a forked child needs a socket and a thread of its own.
        static SERVING: AtomicU32 = AtomicU32::new(0);
        if SERVING.swap(process::id(), Ordering::Relaxed) == process::id() {
            return Ok(true);
        }
        let listener = address(process::id()).and_then(|address| UnixListener::bind_addr(&address));
        let listener = listener.map_err(|error| Error::os("listen for ucx_vfs", error))?;
        let serve = move || {
            for reader in listener.incoming() {
                match reader {
                    Ok(mut reader) if is_ours(&reader) => {
                        let _ = reader.set_write_timeout(Some(TIMEOUT));
                        let _ = reader.write_all(snapshot().as_bytes());
                    }
                    Ok(_) => {}
                    // Out of descriptors, most likely, which would otherwise make this loop spin.
                    Err(_) => thread::sleep(TIMEOUT),
                }
            }
        };
        spawn_service("ucx-vfs", serve)
            .map(|_| true)
            .map_err(|error| Error::os("start a thread for ucx_vfs", error))
    }
}

pub fn user() -> u32 {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() }
}

fn name_prefix() -> String {
    format!("ucx-vfs.{}.", user())
}

fn address(pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{}{pid}", name_prefix()))
}

fn is_ours(stream: &UnixStream) -> bool {
    Credentials::of_peer(stream).is_ok_and(|peer| peer.is_same_user)
}

/// This user's processes that publish, in this network namespace.
pub fn processes() -> Vec<u32> {
    let (sockets, prefix) = (fs::read("/proc/net/unix").unwrap_or_default(), format!(" @{}", name_prefix()));
    let sockets = String::from_utf8_lossy(&sockets);
    let mut pids: Vec<u32> =
        sockets.lines().filter_map(|line| line.split_once(&prefix)?.1.parse().ok()).collect();
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// A process's [`Snapshot`].
pub fn fetch(pid: u32) -> io::Result<String> {
    let stream = UnixStream::connect_addr(&address(pid)?)?;
    if !is_ours(&stream) {
        return Err(io::Error::from_raw_os_error(libc::EACCES));
    }
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut snapshot = String::new();
    stream.take(MAX_SNAPSHOT).read_to_string(&mut snapshot).map(|_| snapshot)
}
