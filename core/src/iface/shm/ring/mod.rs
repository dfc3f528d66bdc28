//! The memory that the two ends of a lane share: a ring in each direction, and a few flags.
//!
//! A frame takes one slot of two cache lines, whose first word both describes and publishes it, so a short message
//! crosses in a single line. A body that does not fit in the slot lies in the ring's data area.
//! The sender looks at the receiver's position only when it seems to be out of room.

mod clearing;
mod consumer;
mod private;
mod producer;
mod takeover;

use std::cell::UnsafeCell;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use ucx_plugin_api::{Frame, MAX_HEAD};

pub use self::consumer::Consumer;
pub use self::private::{Claim, Claims};
pub use self::producer::{Allowance, FLOOD, Producer};
pub use self::takeover::{TAKEABLE, TAKEN, Unread};
use super::atomic::{AtomicU32, AtomicU64};
use crate::mapping::{Mapping, shared_file};
use crate::prefetch::{self, LINE};

const WORD: usize = 8;
/// How much of a frame's head and body a slot holds.
pub const IN_SLOT: usize = 2 * LINE - WORD;
const SLOTS: usize = 256;
const DATA: usize = 512 << 10;

/// Longer bodies are cut, so that the two sides copy at the same time.
pub const FRAGMENT: usize = 8 << 10;
pub const LONG_FRAGMENT: usize = 32 << 10;

/// Keeps what different processes write apart, even for processors that fetch lines in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// What one end publishes.
#[repr(C)]
pub struct Flags {
    /// How this end wants to hear of new frames. The other end reads it after each send, and clears it.
    pub attention: Apart<AtomicU32>,
    consumed: Apart<AtomicU32>,
    pub claims: Apart<Claims>,
    /// Held by the end that is carrying out [`TAKEABLE`] frames of this end's incoming ring.
    carrying: Apart<AtomicU32>,
    /// Set for good once this end has refused a write. Only its answers then tell how writes have ended.
    pub has_refused: Apart<AtomicU32>,
    /// Set while this end may be writing to the other's private memory.
    writing: Apart<AtomicU32>,
    closed: Apart<AtomicU32>,
    /// Whether both ends are to wait before they look for an answer.
    pub waits: Apart<AtomicU32>,
    /// The address and value of a word in this end's private memory, which tells it from a later process
    /// with the same id.
    pub proof: [AtomicU64; 2],
    /// The `Naming` of this end's single-copy plugin and its cookie for that word, where it needs one.
    pub door: [AtomicU64; 2],
}

#[repr(C, align(128))]
struct Slot {
    control: AtomicU64,
    bytes: UnsafeCell<[u8; IN_SLOT]>,
}

#[repr(C, align(4096))]
struct Ring {
    slots: [Slot; SLOTS],
    data: UnsafeCell<[u8; DATA]>,
}

impl Ring {
    #[inline(always)]
    fn slot(&self, position: u32) -> &Slot {
        &self.slots[position as usize % SLOTS]
    }

    /// The frame that a slot's first word describes, unless that points outside the ring.
    ///
    /// # Safety
    /// The sender leaves the slot and its body alone while the frame is in use.
    #[inline(always)]
    unsafe fn frame<'a>(&'a self, slot: &'a Slot, control: Control) -> Option<Frame<'a>> {
        let ((kind, head, body, word), inside) = (control.fields(), slot.bytes.get().cast::<u8>());
        let source = if word == Control::INLINE && head + body <= IN_SLOT {
            inside.wrapping_add(head)
        } else if head <= MAX_HEAD && word * WORD + body <= DATA {
            self.data.get().cast::<u8>().wrapping_add(word * WORD)
        } else {
            return None;
        };
        // SAFETY: both ranges were just checked, and the caller's contract.
        let (head, body) =
            unsafe { (slice::from_raw_parts(inside, head), slice::from_raw_parts(source, body)) };
        Some(Frame { kind, head, body })
    }
}

#[repr(C)]
struct Segment {
    flags: [Flags; 2],
    rings: [Ring; 2],
}

/// A slot's first word.
#[derive(Clone, Copy)]
struct Control(u64);

impl Control {
    const INLINE: usize = 0xffff;

    /// `position` counts frames from zero; a slot that was never written matches none in the first lap.
    #[inline]
    fn new(position: u32, kind: u8, head: usize, body: usize, word: usize) -> Self {
        let stamp = position.wrapping_add(1) as u16;
        Self(u64::from(stamp) | u64::from(kind) << 16 | (head << 24 | body << 32 | word << 48) as u64)
    }

    #[inline]
    fn is_for(self, position: u32) -> bool {
        self.0 as u16 == position.wrapping_add(1) as u16
    }

    /// The kind, the lengths of head and body, and the word of the data area at which the body starts.
    #[inline]
    fn fields(self) -> (u8, usize, usize, usize) {
        let word = self.0 as usize;
        ((word >> 16) as u8, word >> 24 & 0xff, word >> 32 & 0xffff, word >> 48)
    }
}

/// One end's view of a segment.
#[derive(Clone)]
pub struct End {
    mine: NonNull<Flags>,
    theirs: NonNull<Flags>,
    outgoing: NonNull<Ring>,
    incoming: NonNull<Ring>,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers are into the mapping, which the end keeps alive.
unsafe impl Send for End {}

impl End {
    pub fn create() -> rustix::io::Result<(Self, OwnedFd)> {
        let file = shared_file("ucx-lane", size_of::<Segment>())?;
        Ok((Self::map(&file, 0)?, file))
    }

    pub fn attach(file: impl AsFd) -> rustix::io::Result<Self> {
        Self::map(file, 1)
    }

    fn map(file: impl AsFd, side: usize) -> rustix::io::Result<Self> {
        let mapping = Mapping::shared(file, 0, size_of::<Segment>())?;
        // SAFETY: the mapping is large enough and page-aligned, and a segment has only atomics and cells, in
        // which any bits are valid.
        let Segment { flags, rings } = unsafe { &*mapping.start().cast::<Segment>() };
        Ok(Self {
            mine: NonNull::from(&flags[side]),
            theirs: NonNull::from(&flags[1 - side]),
            outgoing: NonNull::from(&rings[side]),
            incoming: NonNull::from(&rings[1 - side]),
            _mapping: Arc::new(mapping),
        })
    }

    /// Whether this end has made the segment.
    pub fn is_maker(&self) -> bool {
        self.mine < self.theirs
    }

    #[inline]
    pub fn mine(&self) -> &Flags {
        // SAFETY: see `map`.
        unsafe { self.mine.as_ref() }
    }

    #[inline]
    pub fn theirs(&self) -> &Flags {
        // SAFETY: see `map`.
        unsafe { self.theirs.as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::super::atomic::Ordering::Release;
    use super::*;

    fn pair() -> (Producer, Consumer) {
        let (end, file) = End::create().unwrap();
        (Producer::new(end), Consumer::new(End::attach(file).unwrap()))
    }

    fn body(random: &mut fastrand::Rng) -> Vec<u8> {
        let longest = [40, 300, FRAGMENT][random.usize(..3)];
        vec![random.u8(..); random.usize(..=longest)]
    }

    #[test]
    fn frames_cross_between_threads_whole_and_in_order() {
        // More frames than the 16-bit stamp counts, with and without room for the window to grow.
        for allowance in [0, DATA] {
            let (mut producer, mut consumer) = pair();
            let sender = std::thread::spawn(move || {
                let (mut random, mut allowance) = (fastrand::Rng::with_seed(1), Allowance(allowance));
                for number in 0..70_000u64 {
                    let frame = Frame { kind: 9, head: &number.to_le_bytes(), body: &body(&mut random) };
                    while !producer.write(frame, &[], &mut allowance) {
                        std::thread::yield_now();
                    }
                    // Clearing ahead must spare what is unread.
                    producer.prepare();
                    producer.note_arrival();
                }
            });
            let mut random = fastrand::Rng::with_seed(1);
            for number in 0..70_000u64 {
                while consumer.peek().is_none() {
                    std::thread::yield_now();
                }
                let frame = consumer.peek().unwrap();
                assert_eq!((frame.kind, frame.head), (9, &number.to_le_bytes()[..]));
                assert!(frame.body == body(&mut random));
                consumer.advance();
            }
            sender.join().unwrap();
        }
    }

    #[test]
    fn promised_room_is_there() {
        let (mut producer, mut consumer) = pair();
        let (mut random, mut allowance, mut kept) = (fastrand::Rng::with_seed(2), Allowance(DATA / 4), 0);
        for _ in 0..5000 {
            let message = vec![0; random.usize(1..5 * FRAGMENT)];
            if producer.has_room(message.len(), &mut allowance) {
                let mut write = |part| producer.write(Frame::continuation(part), &[], &mut allowance);
                assert!(message.chunks(FRAGMENT).all(&mut write));
                kept += 1;
            }
            producer.prepare();
            producer.note_arrival();
            for _ in 0..random.usize(..5) {
                if consumer.peek().is_some() {
                    consumer.advance();
                }
            }
        }
        assert!((1000..5000).contains(&kept), "{kept}");
    }

    #[test]
    fn a_body_that_is_never_finished_takes_no_room() {
        let ((mut producer, consumer), allowance) = (pair(), &mut Allowance(0));
        for _ in 0..100 {
            assert!(producer.write_in_place(FRAGMENT, allowance, |_| None).is_none());
            producer.prepare();
        }
        let fill = |body: &mut [u8]| {
            body.fill(7);
            Some((ucx_plugin_api::Head::new(9, &[]), 300))
        };
        assert!(producer.write_in_place(FRAGMENT, allowance, fill).is_some());
        assert_eq!(consumer.peek().map(|frame| (frame.kind, frame.body)), Some((9, &[7; 300][..])));
    }

    #[test]
    fn a_slot_that_points_outside_the_ring_is_refused() {
        let (producer, consumer) = pair();
        // SAFETY: the producer keeps the mapping alive.
        let slot = &unsafe { producer.end().outgoing.as_ref() }.slots[0];
        slot.control.store(Control::new(0, 1, 8, 4096, (DATA - LINE) / WORD).0, Release);
        assert!(consumer.peek().is_none() && consumer.is_damaged());
    }
}
