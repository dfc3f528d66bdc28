//! One shared-memory lane: its rings, and the socket over which it was made.
//!
//! The socket stays open. Its end tells that the peer is dead, which a stopped peer is not, and it carries
//! the rare notes that a ring cannot: a wake-up, a request for room, and the peer's bell.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown};
use ucx_plugin_api::{Frame, PrivateFd, Result, Sink, Status, Token};

use super::atomic::Ordering::{Relaxed, Release, SeqCst};
use super::atomic::{compiler_fence, fence};
use super::peer_memory::PeerMemory;
use super::rhythm::Rhythm;
use super::ring::{Allowance, Consumer, End, FLOOD, FRAGMENT, IN_SLOT, Producer, TAKEABLE, TAKEN};
use crate::iface::socket;
use crate::mapping::Mapping;

/// Values of a lane's `attention` flag.
pub const POLLING: u32 = 0;
pub const DOZING: u32 = 1;
pub const SLEEPING: u32 = 2;

/// A bell is one word, and each bit stands for the lanes whose numbers leave that remainder.
pub const BELL_BITS: usize = 64;

/// Notes on the socket are single bytes. One below `BELL_BITS` comes with the bell, and is our bit in it.
const WAKE_UP: u8 = 0x7f;
/// From a sender that sleeps on a full ring, and the answer once the ring has been read.
const ROOM_WANTED: u8 = 0x7e;
const ROOM_MADE: u8 = 0x7d;

/// The most frames delivered at a time, so that one busy peer does not starve the others.
const BATCH: usize = 64;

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
    peer_bell: Option<(Mapping, u8)>,
}

pub struct ShmLane {
    pub outlet: Outlet,
    pub consumer: Consumer,
    pub peer_memory: PeerMemory,
    pub token: Token,
    /// Whether the lane is among those polled on every progress.
    pub awake: bool,
    pub ended: bool,
    /// Whether the last poll found anything.
    is_flowing: bool,
    rhythm: Rhythm,
    /// The consumer's position when the lane was last considered for dozing.
    pub seen: u32,
    /// Whether the peer's last long body was written while this end's was still unread.
    is_exchange: bool,
    pub has_our_bell: bool,
    /// Whether the ring has been out of room since the worker last slept.
    pub is_blocked: bool,
    has_asked_for_room: bool,
    /// The consumer's position when the peer asked for room, until it has had its answer.
    room_wanted_at: Option<u32>,
}

impl Outlet {
    /// Sends a whole frame or nothing.
    #[inline(always)]
    pub fn write(&mut self, frame: Frame<'_>, prefix: &[u8], allowance: &mut Allowance) -> bool {
        let is_written = self.producer.write(frame, prefix, allowance);
        if is_written {
            self.announce();
        }
        is_written
    }

    #[inline(always)]
    pub fn announce(&self) {
        // A peer that only dozes keeps looking for a while after it sets the flag, and sweeps afterwards,
        // so the short path needs no fence. One that sleeps looks only once more.
        if self.peer_may_sleep {
            // The fence waits for the slot, so later ones are fetched meanwhile.
            self.producer.claim_later_slot(4);
            fence(SeqCst);
        } else {
            compiler_fence(SeqCst);
        }
        if self.producer.end().theirs().attention.0.load(Relaxed) != POLLING {
            self.call_peer();
        }
    }

    #[cold]
    fn call_peer(&self) {
        let attention = self.producer.end().theirs().attention.0.swap(POLLING, SeqCst);
        if let Some((bell, bit)) = &self.peer_bell {
            bell.first_word().fetch_or(1u64 << bit, Release);
        }
        if attention == SLEEPING || self.peer_bell.is_none() {
            // If the socket is full, it is readable already.
            self.note(WAKE_UP, None);
        }
    }

    fn note(&self, note: u8, attachment: Option<BorrowedFd<'_>>) -> bool {
        socket::send(&self.socket, &[IoSlice::new(&[note])], attachment).is_ok()
    }

    /// Whether a frame that fits in a slot can be sent.
    #[inline(always)]
    pub fn has_slot(&mut self) -> bool {
        self.producer.has_slot()
    }

    #[cold]
    pub fn note_refusal(&self) {
        self.producer.end().mine().has_refused.0.store(1, Relaxed);
    }

    /// Sends a whole frame if the window has room as it is.
    #[inline(always)]
    pub fn answer(&mut self, frame: Frame<'_>) -> Option<()> {
        self.write(frame, &[], &mut Allowance(0)).then_some(())
    }
}

impl ShmLane {
    pub fn new(socket: PrivateFd, end: End, token: Token, peer_may_sleep: bool) -> Result<Self> {
        Ok(Self {
            rhythm: Rhythm::new(end.is_maker()),
            consumer: Consumer::new(end.clone()),
            peer_memory: PeerMemory::new(end.clone(), &socket)?,
            outlet: Outlet { producer: Producer::new(end), socket, peer_may_sleep, peer_bell: None },
            token,
            awake: true,
            ended: false,
            is_flowing: false,
            seen: 0,
            is_exchange: false,
            has_our_bell: false,
            is_blocked: false,
            has_asked_for_room: false,
            room_wanted_at: None,
        })
    }

    /// How long the frames of a body are. The receiver starts after the first, so there are several; but each
    /// costs about a round trip between the cores. In a flood or an exchange it has work meanwhile.
    pub fn fragment(&self, length: usize) -> usize {
        let is_peer_busy = self.is_exchange || self.outlet.producer.has_written();
        let wanted = if is_peer_busy { length } else { length / 8 + 1 };
        wanted.next_power_of_two().clamp(FRAGMENT, self.outlet.producer.longest_fragment())
    }

    pub fn ask_for_room(&mut self) {
        self.has_asked_for_room = self.has_asked_for_room || self.outlet.note(ROOM_WANTED, None);
    }

    /// Answers a request for room once there is some. Returns whether one is still waiting.
    pub fn grant_room(&mut self) -> bool {
        let has_read =
            |asked_at: &mut u32| *asked_at != self.consumer.position() || self.consumer.peek().is_none();
        if self.room_wanted_at.take_if(has_read).is_some() {
            self.outlet.note(ROOM_MADE, None);
        }
        self.room_wanted_at.is_some()
    }

    pub fn share_bell(&mut self, bell: impl AsFd, bit: usize) {
        self.has_our_bell = self.has_our_bell || self.outlet.note(bit as u8, Some(bell.as_fd()));
    }

    /// No answer is expected to frames of the kind `unanswered`.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        unanswered: u8,
        mut take: impl FnMut(Token, Frame<'_>, &mut Outlet) -> Taken,
    ) -> usize {
        if self.rhythm.is_due() && self.outlet.producer.has_written() {
            self.await_answer();
        }
        // After a pause, a look at the next slot would most likely wait for the sender's core in vain.
        let (mut count, most) = (0, if self.is_flowing { BATCH } else { 1 });
        while count < most
            && let Some(frame) = self.consumer.peek()
        {
            count += 1;
            let (earlier, length) =
                (self.outlet.producer.note_arrival(), frame.head.len() + frame.body.len());
            if earlier == 0 {
                if length <= IN_SLOT && frame.kind != unanswered {
                    self.outlet.producer.claim_slot(length);
                } else if length >= FRAGMENT {
                    self.is_exchange = !self.outlet.producer.is_empty();
                }
                self.rhythm.note_turn(self.outlet.producer.end());
            }
            self.consumer.expect_another(frame, earlier >= FLOOD);
            // The peer of a lane that has ended may have died with the flag.
            let (flags, is_contested) = (self.peer_memory.end.mine(), frame.kind >= TAKEABLE);
            let has_flag = is_contested && !self.ended;
            if has_flag && !flags.start_carrying() {
                break;
            }
            let is_gone = is_contested && self.consumer.kind() == TAKEN;
            let taken = if is_gone { Taken::Wholly } else { take(self.token, frame, &mut self.outlet) };
            if taken != Taken::NotYet {
                self.consumer.advance();
            }
            if has_flag {
                flags.stop_carrying();
            }
            if taken != Taken::Wholly {
                break;
            }
        }
        self.is_flowing = count > 0;
        if count == 0 {
            self.outlet.producer.prepare();
        }
        count
    }

    #[inline(never)]
    fn await_answer(&mut self) {
        self.is_flowing = false;
        self.outlet.producer.prepare();
        self.rhythm.wait(|| {
            self.outlet.producer.claim_like_last();
            self.consumer.peek().is_some()
        });
    }

    pub fn deliver_to(&mut self, sink: &mut dyn Sink) -> usize {
        self.deliver(Frame::CONTINUATION, |token, frame, _| {
            sink.frame(token, frame);
            Taken::Wholly
        })
    }

    /// A ring holds a bounded number of frames, but a peer that lives on could keep filling it.
    pub fn drain(&mut self, sink: &mut dyn Sink) {
        (0..8).take_while(|_| self.deliver_to(sink) > 0).count();
    }

    /// Reads the socket. An error is the reason why the lane is over.
    pub fn read_notes(&mut self) -> Result<(), Status> {
        let mut notes = [0; 64];
        let received = match socket::receive(&self.outlet.socket, &mut notes, RecvFlags::empty()) {
            Ok(received) => received,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(_) => return Err(Status::CONNECTION_RESET),
        };
        for &note in &notes[..received.length] {
            if Status(note as i8).is_error() {
                return Err(Status(note as i8));
            } else if note == ROOM_WANTED {
                self.room_wanted_at = Some(self.consumer.position());
            } else if note == ROOM_MADE {
                self.has_asked_for_room = false;
            } else if let Some(bell) = received.attachment.as_ref().filter(|_| usize::from(note) < BELL_BITS)
            {
                self.outlet.peer_bell =
                    Mapping::shared(bell, 0, size_of::<u64>()).ok().map(|bell| (bell, note));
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
            let hang_up = &mut [PollFd::new(&self.outlet.socket, PollFlags::RDHUP)];
            if poll(hang_up, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000 })).is_ok_and(|ready| ready > 0) {
                break;
            }
        }
        // The peer must see the end even while a child that has yet to call `exec` has the socket.
        let _ = net::shutdown(&self.outlet.socket, Shutdown::Both);
    }
}
