//! Listening sockets, and the accepted connections that have yet to say who they are.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use ucx_plugin_api::{Error, PrivateFd, Result, log};

use super::poller::{ALARM, EventFlags, Poller};
use super::{descriptors, socket};

/// How long an acceptor that has found no descriptor for a connection waits before it tries again.
pub const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Every greeting begins with the acceptor's magic, so that strangers are known by their first bytes.
pub type Magic = [u8; 4];

pub struct Acceptor<const GREETING: usize> {
    magic: Magic,
    key: u64,
    listeners: Vec<PrivateFd>,
    waiting: VecDeque<Arrival<GREETING>>,
    has_complained: bool,
    /// Whether the poller ignores the sockets until its alarm, for want of a descriptor.
    is_paused: bool,
}

pub struct Arrival<const GREETING: usize> {
    pub socket: PrivateFd,
    pub greeting: [u8; GREETING],
    pub attachment: Option<OwnedFd>,
    heard: usize,
    /// Set while the poller watches the socket.
    slot: Option<Slot>,
}

impl<const GREETING: usize> Acceptor<GREETING> {
    /// The poller reports all of its sockets under `key`.
    pub fn new(magic: Magic, listeners: Vec<PrivateFd>, poller: &Poller, key: u64) -> Result<Self> {
        listeners.iter().try_for_each(|listener| poller.add(listener, key, EventFlags::IN))?;
        Ok(Self { magic, key, listeners, waiting: VecDeque::new(), has_complained: false, is_paused: false })
    }

    /// Whether the poller's key calls for `admit`.
    pub fn is_called_by(&self, key: u64) -> bool {
        key == self.key || (key == ALARM && self.is_paused)
    }

    /// Returns the connections whose greeting is whole. The poller no longer watches them.
    pub fn admit(&mut self, poller: &mut Poller) -> Vec<Arrival<GREETING>> {
        let (mut admitted, was_paused) = (Vec::new(), std::mem::take(&mut self.is_paused));
        for arrival in std::mem::take(&mut self.waiting) {
            admitted.extend(self.hear(arrival, poller));
        }
        for index in 0..self.listeners.len() {
            // The bound keeps a flood of connections from holding up the worker.
            for _ in 0..64 {
                match socket::accept(&self.listeners[index]) {
                    Ok(socket) => {
                        let (greeting, attachment) = ([0; GREETING], None);
                        let arrival = Arrival { socket, greeting, attachment, heard: 0, slot: None };
                        admitted.extend(self.hear(arrival, poller));
                    }
                    Err(error @ (Errno::MFILE | Errno::NFILE)) => {
                        self.lack_descriptors(error);
                        break;
                    }
                    Err(_) => break,
                }
            }
        }
        // Whoever sleeps on the poller would be woken at once, again and again.
        self.is_paused = self.is_paused && poller.wake_within(RETRY_DELAY);
        if self.is_paused || was_paused {
            let events = if self.is_paused { EventFlags::empty() } else { EventFlags::IN };
            let sockets = self.listeners.iter().chain(self.waiting.iter().map(|arrival| &arrival.socket));
            sockets.for_each(|socket| poller.change(socket, self.key, events));
        }
        admitted
    }

    fn hear(&mut self, mut arrival: Arrival<GREETING>, poller: &Poller) -> Option<Arrival<GREETING>> {
        let outcome = arrival.listen();
        if outcome == Err(Errno::MFILE) {
            self.lack_descriptors(Errno::MFILE);
        }
        let known = arrival.heard.min(self.magic.len());
        if arrival.greeting[..known] != self.magic[..known] {
            log!(Diag, "dropped a connection from a stranger, or from the C implementation of UCX");
            arrival.unwatch(poller);
        } else if !matches!(outcome, Ok(()) | Err(Errno::AGAIN | Errno::INTR | Errno::MFILE)) {
            arrival.unwatch(poller);
        } else if arrival.heard == GREETING {
            arrival.unwatch(poller);
            return Some(Arrival { socket: descriptors::leave_room(arrival.socket), slot: None, ..arrival });
        } else if arrival.slot.is_some() || poller.add(&arrival.socket, self.key, EventFlags::IN).is_ok() {
            arrival.slot.get_or_insert_with(Slot::take);
            self.waiting.push_back(arrival);
            if self.waiting.len() > SLOTS_PER_ACCEPTOR && Slot::are_all_taken() {
                self.waiting.pop_front().inspect(|oldest| oldest.unwatch(poller));
            }
        }
        None
    }

    /// The connection waits, and loses nothing.
    fn lack_descriptors(&mut self, error: Errno) {
        self.is_paused = !descriptors::raise_limit();
        if self.is_paused && !std::mem::replace(&mut self.has_complained, true) {
            log!(Error, "{}", Error::os("accept a peer's connection", error));
        }
    }

    pub fn unwatch(&self, poller: &Poller) {
        self.listeners.iter().for_each(|listener| poller.remove(listener));
        self.waiting.iter().for_each(|arrival| arrival.unwatch(poller));
    }
}

/// Counts the silent connections of all the process's acceptors.
struct Slot;

static SLOTS_TAKEN: AtomicUsize = AtomicUsize::new(0);
/// So that strangers at one acceptor cannot close the others to peers.
const SLOTS_PER_ACCEPTOR: usize = 4;

impl Slot {
    fn take() -> Self {
        SLOTS_TAKEN.fetch_add(1, Relaxed);
        Self
    }

    /// They may take an eighth of the descriptors; then an acceptor's oldest makes room.
    fn are_all_taken() -> bool {
        SLOTS_TAKEN.load(Relaxed) as u64 > (descriptors::soft_limit() / 8).min(4096)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        SLOTS_TAKEN.fetch_sub(1, Relaxed);
    }
}

impl<const GREETING: usize> Arrival<GREETING> {
    /// Peeks first: reading with no room for the attached descriptor would lose it for good.
    fn listen(&mut self) -> rustix::io::Result<()> {
        let rest = &mut self.greeting[self.heard..];
        let peeked = socket::receive(&self.socket, rest, RecvFlags::PEEK)?;
        if peeked.attachment_lost {
            return Err(Errno::MFILE);
        }
        self.heard += socket::read(&self.socket, &mut rest[..peeked.length])?;
        self.attachment = self.attachment.take().or(peeked.attachment);
        Ok(())
    }

    fn unwatch(&self, poller: &Poller) {
        if self.slot.is_some() {
            poller.remove(&self.socket);
        }
    }
}
