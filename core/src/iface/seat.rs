//! Spreads a host's processes over cards that are equally good for them.
//!
//! A seat is the name of an abstract socket, which the kernel gives to one process and frees when that ends. So the count
//! is right however a launcher has numbered and placed the ranks, and across jobs. Nothing listens there.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, socket_with};
use ucx_plugin_api::PrivateFd;

const SEATS_OF_A_CARD: usize = 1024;

/// What launchers call a rank's number on its host.
const LOCAL_RANKS: [&str; 5] =
    ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "LOCAL_RANK", "SLURM_LOCALID"];

/// The seats that this process holds.
static HELD: AtomicUsize = AtomicUsize::new(0);

pub struct Seat {
    socket: PrivateFd,
}

pub fn local_rank() -> Option<usize> {
    LOCAL_RANKS.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

impl Seat {
    /// Takes one at the card that has the fewest, and returns which that is. Of equals it is the first from `turn` on.
    /// Each card is given by its name and its folder.
    pub fn take(cards: &[(&str, &Path)], turn: usize) -> Option<(usize, Self)> {
        let name =
            |&(name, folder): &(&str, &Path)| Some(format!("{name}/{}", folder.metadata().ok()?.ino()));
        let names: Vec<_> = cards.iter().map(name).collect::<Option<_>>()?;
        let open = || socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None);
        let seat = Self { socket: PrivateFd::open(open).ok()? };
        // A rank's first worker is often its only busy one, so those are counted apart, as are the second ones.
        let worker = HELD.fetch_add(1, Relaxed);
        for attempt in 0..SEATS_OF_A_CARD * cards.len() {
            let (row, card) = (attempt / cards.len(), (turn % cards.len() + worker + attempt) % cards.len());
            let name = format!("ucx-seat/{}/{worker}/{row}", names[card]);
            match SocketAddrUnix::new_abstract_name(name.as_bytes())
                .and_then(|name| bind(&seat.socket, &name))
            {
                Ok(()) => return Some((card, seat)),
                Err(Errno::ADDRINUSE) => {}
                Err(_) => break,
            }
        }
        None
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}
