//! Listening sockets, and the visitors that have connected but not yet said who they are.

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

/// How long a door that has found no descriptor for a visitor waits before it tries again.
pub const REST: Duration = Duration::from_millis(50);

/// Every greeting begins with the door's magic, so that strangers are known by their first bytes.
pub type Magic = [u8; 4];

pub struct Door<const GREETING: usize> {
    magic: Magic,
    key: u64,
    listeners: Vec<PrivateFd>,
    waiting: VecDeque<Visitor<GREETING>>,
    has_complained: bool,
    /// Whether the poller ignores the door until its alarm, for want of a descriptor.
    is_resting: bool,
}

pub struct Visitor<const GREETING: usize> {
    pub socket: PrivateFd,
    pub greeting: [u8; GREETING],
    pub attachment: Option<OwnedFd>,
    heard: usize,
    /// Set while the poller watches the socket.
    seat: Option<Seat>,
}

impl<const GREETING: usize> Door<GREETING> {
    /// The poller reports all of the door's sockets under `key`.
    pub fn new(magic: Magic, listeners: Vec<PrivateFd>, poller: &Poller, key: u64) -> Result<Self> {
        listeners.iter().try_for_each(|listener| poller.add(listener, key, EventFlags::IN))?;
        Ok(Self { magic, key, listeners, waiting: VecDeque::new(), has_complained: false, is_resting: false })
    }

    /// Whether the poller's key calls for `admit`.
    pub fn is_called_by(&self, key: u64) -> bool {
        key == self.key || (key == ALARM && self.is_resting)
    }

    /// Returns the visitors whose greeting is whole. The poller no longer watches them.
    pub fn admit(&mut self, poller: &mut Poller) -> Vec<Visitor<GREETING>> {
        let (mut admitted, was_resting) = (Vec::new(), std::mem::take(&mut self.is_resting));
        for visitor in std::mem::take(&mut self.waiting) {
            self.hear(visitor, poller, &mut admitted);
        }
        for index in 0..self.listeners.len() {
            // The bound keeps a flood of visitors from holding up the worker.
            for _ in 0..64 {
                match socket::accept(&self.listeners[index]) {
                    Ok(socket) => {
                        let visitor = Visitor {
                            socket,
                            greeting: [0; GREETING],
                            attachment: None,
                            heard: 0,
                            seat: None,
                        };
                        self.hear(visitor, poller, &mut admitted);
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
        self.is_resting = self.is_resting && poller.wake_within(REST);
        if self.is_resting || was_resting {
            let events = if self.is_resting { EventFlags::empty() } else { EventFlags::IN };
            let sockets = self.listeners.iter().chain(self.waiting.iter().map(|visitor| &visitor.socket));
            sockets.for_each(|socket| poller.change(socket, self.key, events));
        }
        admitted
    }

    fn hear(
        &mut self,
        mut visitor: Visitor<GREETING>,
        poller: &Poller,
        admitted: &mut Vec<Visitor<GREETING>>,
    ) {
        let welcome = match visitor.listen() {
            Ok(()) | Err(Errno::AGAIN | Errno::INTR) => true,
            Err(Errno::MFILE) => {
                self.lack_descriptors(Errno::MFILE);
                true
            }
            Err(_) => false,
        };
        let known = visitor.heard.min(self.magic.len());
        if visitor.greeting[..known] != self.magic[..known] {
            log!(Diag, "dropped a connection from a stranger, or from the C implementation of UCX");
            visitor.unwatch(poller);
        } else if !welcome {
            visitor.unwatch(poller);
        } else if visitor.heard == GREETING {
            visitor.unwatch(poller);
            admitted.push(Visitor { socket: descriptors::leave_room(visitor.socket), seat: None, ..visitor });
        } else if visitor.seat.is_some() || poller.add(&visitor.socket, self.key, EventFlags::IN).is_ok() {
            visitor.seat.get_or_insert_with(Seat::take);
            self.waiting.push_back(visitor);
            if self.waiting.len() > SEATS_AT_EVERY_DOOR && Seat::are_all_taken() {
                self.waiting.pop_front().inspect(|oldest| oldest.unwatch(poller));
            }
        }
    }

    /// The visitor waits, and loses nothing.
    fn lack_descriptors(&mut self, error: Errno) {
        self.is_resting = !descriptors::raise_limit();
        if self.is_resting && !std::mem::replace(&mut self.has_complained, true) {
            log!(Error, "{}", Error::os("accept a peer's connection", error));
        }
    }

    pub fn unwatch(&self, poller: &Poller) {
        self.listeners.iter().for_each(|listener| poller.remove(listener));
        self.waiting.iter().for_each(|visitor| visitor.unwatch(poller));
    }
}

/// Counts the silent visitors at all of the process's doors.
struct Seat;

static SEATS_TAKEN: AtomicUsize = AtomicUsize::new(0);
/// So that strangers at one door cannot close the others to peers.
const SEATS_AT_EVERY_DOOR: usize = 4;

impl Seat {
    fn take() -> Self {
        SEATS_TAKEN.fetch_add(1, Relaxed);
        Self
    }

    /// They may take an eighth of the descriptors; then a door's oldest makes room.
    fn are_all_taken() -> bool {
        SEATS_TAKEN.load(Relaxed) as u64 > (descriptors::soft_limit() / 8).min(4096)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS_TAKEN.fetch_sub(1, Relaxed);
    }
}

impl<const GREETING: usize> Visitor<GREETING> {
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
        if self.seat.is_some() {
            poller.remove(&self.socket);
        }
    }
}
