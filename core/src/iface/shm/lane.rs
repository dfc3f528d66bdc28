//! One shared-memory lane: its rings, and the socket over which it was made.
//!
//! The socket stays open. Its end tells that the peer is dead, which a stopped peer is not, and it carries
//! the rare signals that a ring cannot: a wake-up, a request for room, and the peer's doorbell.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown};
use ucx_plugin_api::{Frame, PrivateFd, Result, Sink, Status, Token};

use super::atomic::Ordering::{Relaxed, Release, SeqCst};
use super::atomic::{AtomicU32, compiler_fence, fence};
use super::peer_memory::PeerMemory;
use super::ring::{BURST, Budget, Consumer, End, FRAGMENT, IN_SLOT, PollDelay, Producer, TAKEABLE, TAKEN};
use crate::iface::socket;
use crate::mapping::Mapping;

/// Values of a lane's `notify` flag.
pub const POLLING: u32 = 0;
pub const ARMED: u32 = 1;
pub const SLEEPING: u32 = 2;

/// A doorbell is one word, and each bit stands for the lanes whose numbers leave that remainder.
pub const DOORBELL_BITS: usize = 64;

/// Signals on the socket are single bytes. One below `DOORBELL_BITS` comes with the doorbell, and is our bit in it.
const WAKE_UP: u8 = 0x7f;
/// From a sender that sleeps on a full ring, and the answer once the ring has been read.
const ROOM_WANTED: u8 = 0x7e;
const ROOM_MADE: u8 = 0x7d;

/// The kind of frame that gets no answer: an ATS.
pub const UNANSWERED: u8 = 11;
/// The most frames delivered at a time, so that one busy peer does not starve the others.
const BATCH: usize = 64;
/// The receiver of a lone body starts on it after this share has been written.
const FRAGMENTS: usize = 8;

/// What has become of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Wholly,
    /// It stays in the ring for a later poll.
    NotYet,
    /// The frames after it are better left for the next poll.
    AsLast,
}

/// The sending half of a lane.
pub struct Outlet {
    pub producer: Producer,
    pub socket: PrivateFd,
    peer_may_sleep: bool,
    peer_doorbell: Option<(Mapping, u8)>,
}

pub struct ShmLane {
    pub tx: Outlet,
    pub consumer: Consumer,
    pub peer_memory: PeerMemory,
    pub token: Token,
    /// Whether the lane is among those polled on every progress.
    pub is_active: bool,
    pub ended: bool,
    /// Whether the last poll found anything.
    is_flowing: bool,
    poll_delay: PollDelay,
    /// The consumer's position when the lane was last considered for the doorbell.
    pub seen: u32,
    /// Whether the peer's last long body was written while this end's was still unread.
    is_exchange: bool,
    pub has_our_doorbell: bool,
    /// Whether the ring has been out of room since the worker last slept.
    pub is_blocked: bool,
    has_asked_for_room: bool,
    /// The consumer's position when the peer asked for room, until it has had its answer.
    room_wanted_at: Option<u32>,
}

impl Outlet {
    /// Sends a whole frame or nothing.
    #[inline(always)]
    pub fn write(&mut self, frame: Frame<'_>, prefix: &[u8], budget: &mut Budget) -> bool {
        self.producer.write(frame, prefix, budget).then(|| self.announce()).is_some()
    }

    #[inline(always)]
    pub fn announce(&self) {
        // A peer that has armed its doorbell keeps polling for a while after it sets the flag, and sweeps afterwards,
        // so the short path needs no fence. One that sleeps looks only once more.
        if self.peer_may_sleep {
            fence(SeqCst);
        } else {
            compiler_fence(SeqCst);
        }
        if self.producer.end().theirs().notify.0.load(Relaxed) != POLLING {
            self.notify_peer();
        }
    }

    #[cold]
    fn notify_peer(&self) {
        let notify = self.producer.end().theirs().notify.0.swap(POLLING, SeqCst);
        if let Some((doorbell, bit)) = &self.peer_doorbell {
            doorbell.first_word().fetch_or(1u64 << bit, Release);
        }
        if notify == SLEEPING || self.peer_doorbell.is_none() {
            // If the socket is full, it is readable already.
            self.signal(WAKE_UP, None);
        }
    }

    fn signal(&self, signal: u8, attachment: Option<BorrowedFd<'_>>) -> bool {
        socket::send(&self.socket, &[IoSlice::new(&[signal])], attachment).is_ok()
    }

    #[cold]
    pub fn note_refusal(&self) {
        self.producer.end().mine().has_refused.0.store(1, Relaxed);
    }

    /// Sends a whole frame if the window has room as it is.
    #[inline(always)]
    pub fn answer(&mut self, frame: Frame<'_>) -> bool {
        self.write(frame, &[], &mut Budget(0))
    }
}

impl ShmLane {
    pub fn new(socket: PrivateFd, end: End, token: Token, peer_may_sleep: bool) -> Result<Self> {
        Ok(Self {
            poll_delay: PollDelay::default(),
            consumer: Consumer::new(end.clone()),
            peer_memory: PeerMemory::new(end.clone(), &socket)?,
            tx: Outlet { producer: Producer::new(end), socket, peer_may_sleep, peer_doorbell: None },
            token,
            is_active: true,
            ended: false,
            is_flowing: false,
            seen: 0,
            is_exchange: false,
            has_our_doorbell: false,
            is_blocked: false,
            has_asked_for_room: false,
            room_wanted_at: None,
        })
    }

    /// How long the frames of a body are. Each costs about a round trip between the cores, so they are longer
    /// in a burst or an exchange, where the receiver has work meanwhile.
    pub fn fragment(&self, length: usize) -> usize {
        let is_peer_busy = self.is_exchange || self.tx.producer.has_written();
        let wanted = if is_peer_busy { length } else { length / FRAGMENTS + 1 };
        wanted.next_power_of_two().clamp(FRAGMENT, self.tx.producer.longest_fragment())
    }

    pub fn notify(&self) -> &AtomicU32 {
        &self.peer_memory.end.mine().notify.0
    }

    pub fn ask_for_room(&mut self) {
        self.has_asked_for_room = self.has_asked_for_room || self.tx.signal(ROOM_WANTED, None);
    }

    /// Answers a request for room once there is some. Returns whether one is still waiting.
    pub fn grant_room(&mut self) -> bool {
        let has_read =
            |asked_at: &mut u32| *asked_at != self.consumer.position() || self.consumer.peek().is_none();
        if self.room_wanted_at.take_if(has_read).is_some() {
            self.tx.signal(ROOM_MADE, None);
        }
        self.room_wanted_at.is_some()
    }

    pub fn share_doorbell(&mut self, doorbell: impl AsFd, bit: usize) {
        self.has_our_doorbell = self.has_our_doorbell || self.tx.signal(bit as u8, Some(doorbell.as_fd()));
    }

    #[inline(always)]
    pub fn deliver(&mut self, mut take: impl FnMut(Token, Frame<'_>, &mut Outlet) -> Taken) -> usize {
        if self.poll_delay.is_due() && self.tx.producer.has_written() {
            self.await_answer();
        }
        let mut count = 0;
        while let Some(frame) = self.consumer.peek() {
            count += 1;
            let (earlier, length) = (self.tx.producer.note_arrival(), frame.head.len() + frame.body.len());
            if earlier == 0 {
                if length <= IN_SLOT && frame.kind != UNANSWERED {
                    self.tx.producer.prefetch_slot(length);
                } else if length >= FRAGMENT {
                    self.is_exchange = !self.tx.producer.is_empty();
                }
                self.poll_delay.note_reply(self.tx.producer.end());
            }
            self.consumer.expect_another(frame, earlier >= BURST);
            // The peer of a lane that has ended may have died with the lock.
            let (flags, is_takeable) = (self.peer_memory.end.mine(), frame.kind >= TAKEABLE);
            let locks = is_takeable && !self.ended;
            if locks && !flags.try_lock_takeover() {
                break;
            }
            let is_gone = is_takeable && self.consumer.kind() == TAKEN;
            let taken = if is_gone { Taken::Wholly } else { take(self.token, frame, &mut self.tx) };
            if taken != Taken::NotYet {
                self.consumer.advance();
            }
            if locks {
                flags.unlock_takeover();
            }
            // After a pause, a poll of the next slot would most likely wait for the sender's core in vain.
            if taken != Taken::Wholly || !self.is_flowing || count == BATCH {
                break;
            }
        }
        self.is_flowing = count > 0;
        if count == 0 {
            self.tx.producer.prepare();
        }
        count
    }

    #[inline(never)]
    fn await_answer(&mut self) {
        self.is_flowing = false;
        self.tx.producer.prepare();
        self.poll_delay.wait(|| {
            self.tx.producer.prefetch_like_last();
            self.consumer.peek().is_some()
        });
    }

    pub fn deliver_to(&mut self, sink: &mut dyn Sink) -> usize {
        self.deliver(|token, frame, _| {
            sink.frame(token, frame);
            Taken::Wholly
        })
    }

    /// A ring holds a bounded number of frames, but a peer that lives on could keep filling it.
    pub fn drain(&mut self, sink: &mut dyn Sink) {
        (0..8).take_while(|_| self.deliver_to(sink) > 0).count();
    }

    /// Reads the socket. An error is the reason why the lane is over.
    pub fn read_signals(&mut self) -> Result<(), Status> {
        let mut signals = [0; 64];
        let received = match socket::receive(&self.tx.socket, &mut signals, RecvFlags::empty()) {
            Ok(received) => received,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(_) => return Err(Status::CONNECTION_RESET),
        };
        for &signal in &signals[..received.length] {
            if Status(signal as i8).is_error() {
                return Err(Status(signal as i8));
            } else if signal == ROOM_WANTED {
                self.room_wanted_at = Some(self.consumer.position());
            } else if signal == ROOM_MADE {
                self.has_asked_for_room = false;
            } else if let Some(doorbell) =
                received.attachment.as_ref().filter(|_| usize::from(signal) < DOORBELL_BITS)
            {
                self.tx.peer_doorbell =
                    Mapping::shared(doorbell, 0, size_of::<u64>()).ok().map(|doorbell| (doorbell, signal));
            }
        }
        Ok(())
    }
}

impl Drop for ShmLane {
    /// Buffers go back to the application after this, so a write that the peer has begun must end first.
    fn drop(&mut self) {
        let end = &self.peer_memory.end;
        end.close();
        while end.is_written_to() {
            let hang_up = &mut [PollFd::new(&self.tx.socket, PollFlags::RDHUP)];
            if poll(hang_up, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000 })).is_ok_and(|ready| ready > 0) {
                break;
            }
        }
        // The peer must see the end even while a child that has yet to call `exec` has the socket.
        let _ = net::shutdown(&self.tx.socket, Shutdown::Both);
    }
}
