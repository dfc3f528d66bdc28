//! The memory that the two ends of a lane share.

use std::cell::UnsafeCell;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use ucx_plugin_api::{Frame, MAX_HEAD};

use super::super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::super::atomic::{AtomicU32, AtomicU64, fence};
use super::claims::Claims;
use crate::mapping::{Mapping, shared_file};
use crate::prefetch::LINE;

pub const WORD: usize = 8;
/// How much of a frame's head and body a slot holds.
pub const IN_SLOT: usize = 2 * LINE - WORD;
pub const SLOTS: usize = 256;
pub const DATA: usize = 512 << 10;

/// Longer bodies are cut, so that the two sides copy at the same time.
pub const FRAGMENT: usize = 8 << 10;
pub const LONG_FRAGMENT: usize = 32 << 10;

/// Keeps what different processes write apart, even for processors that fetch lines in pairs.
#[repr(C, align(128))]
pub struct Padded<T>(pub T);

/// What one end publishes.
#[repr(C)]
pub struct Flags {
    /// How this end wants to hear of new frames. The other end reads it after each send, and clears it.
    pub notify: Padded<AtomicU32>,
    pub(super) consumed: Padded<AtomicU32>,
    pub claims: Padded<Claims>,
    /// Held by the end that is executing takeable frames of this end's incoming ring.
    pub(super) takeover_lock: Padded<AtomicU32>,
    /// Set for good once this end has refused a write. Only its answers then tell how writes have ended.
    pub has_refused: Padded<AtomicU32>,
    /// Set while this end may be writing to the other's private memory.
    writing: Padded<AtomicU32>,
    closed: Padded<AtomicU32>,
    /// Whether both ends are to delay their first poll after a send.
    pub delays_polls: Padded<AtomicU32>,
    /// The address and value of a word in this end's private memory, which tells it from a later process
    /// with the same id.
    pub proof: [AtomicU64; 2],
    /// The `Naming` of this end's single-copy plugin and its cookie for that word, where it needs one.
    pub proof_key: [AtomicU64; 2],
}

#[repr(C, align(128))]
pub struct Slot {
    pub control: AtomicU64,
    pub bytes: UnsafeCell<[u8; IN_SLOT]>,
}

#[repr(C, align(4096))]
pub struct Ring {
    pub slots: [Slot; SLOTS],
    pub data: UnsafeCell<[u8; DATA]>,
}

impl Ring {
    #[inline(always)]
    pub fn slot(&self, position: u32) -> &Slot {
        &self.slots[position as usize % SLOTS]
    }

    /// The frame that a slot's first word describes, unless that points outside the ring.
    ///
    /// # Safety
    /// The sender leaves the slot and its body alone while the frame is in use.
    #[inline(always)]
    pub unsafe fn frame<'a>(&'a self, slot: &'a Slot, control: Control) -> Option<Frame<'a>> {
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
pub struct Control(pub u64);

impl Control {
    pub const INLINE: usize = 0xffff;

    /// `position` counts frames from zero; a slot that was never written matches none in the first lap.
    #[inline]
    pub fn new(position: u32, kind: u8, head: usize, body: usize, word: usize) -> Self {
        let stamp = position.wrapping_add(1) as u16;
        Self(u64::from(stamp) | u64::from(kind) << 16 | (head << 24 | body << 32 | word << 48) as u64)
    }

    #[inline]
    pub fn is_for(self, position: u32) -> bool {
        self.0 as u16 == position.wrapping_add(1) as u16
    }

    /// The kind, the lengths of head and body, and the word of the data area at which the body starts.
    #[inline]
    pub fn fields(self) -> (u8, usize, usize, usize) {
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
    pub fn is_creator(&self) -> bool {
        self.mine < self.theirs
    }

    #[inline(always)]
    pub(super) fn outgoing(&self) -> &Ring {
        // SAFETY: see `map`.
        unsafe { self.outgoing.as_ref() }
    }

    #[inline(always)]
    pub(super) fn incoming(&self) -> &Ring {
        // SAFETY: see `map`.
        unsafe { self.incoming.as_ref() }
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

    /// Returns whether the other end is open. If so it keeps its buffers until `stop_writing`, which is due anyway.
    pub fn start_writing(&self) -> bool {
        self.mine().writing.0.store(1, Relaxed);
        fence(SeqCst);
        self.theirs().closed.0.load(Relaxed) == 0
    }

    pub fn stop_writing(&self) {
        self.mine().writing.0.store(0, Release);
    }

    /// Whether the other end still had its buffers during all that this thread has read so far.
    pub fn has_stayed_open(&self) -> bool {
        // Without it, the reads of the buffer could be done after that of the flag.
        fence(Acquire);
        self.theirs().closed.0.load(Relaxed) == 0
    }

    /// This end's buffers are its own again once it `is_written_to` no longer.
    pub fn close(&self) {
        self.mine().closed.0.store(1, Relaxed);
        fence(SeqCst);
    }

    pub fn is_written_to(&self) -> bool {
        self.theirs().writing.0.load(Acquire) != 0
    }
}
