//! The writing end of a ring. docs/performance.md has what each prefetch and gap here gains.

use std::{ptr, slice};

use ucx_plugin_api::{Frame, Head, MAX_HEAD};

use super::super::atomic::Ordering::{Acquire, Release};
use super::prezero::Prezero;
use super::segment::{Control, DATA, End, FRAGMENT, IN_SLOT, LONG_FRAGMENT, SLOTS, Slot, WORD};
use crate::memory::buffer::copy;
use crate::prefetch::{self, LINE};

/// From this length on, copying a body takes longer than a cache line takes to cross.
const LONG_BODY: usize = 768;
/// Up to this length, lines that have been zeroed ahead are quickest to fill with plain stores.
#[cfg(target_arch = "x86_64")]
const LONGEST_WARM: usize = 2 << 10;
/// In a burst, longer bodies are written by string moves, and with gaps between them.
const SHORT_BODY: usize = 256;
/// Prefetching more of the next body than this gets in the way of the present one.
const LONGEST_PREFETCHED: usize = 1536;
/// Only so many frames of a burst leave gaps, which are room lost to a sender whose peer is away.
const SPACED_FRAMES: u32 = 64;
/// In a burst of one-line frames, the receiver is about to poll any nearer slot.
const SLOTS_AHEAD: usize = 2;
/// How far a processor that reads a body runs on beyond it.
const READ_AHEAD: usize = 2 << 10;
/// A request or a reply may have this many frames. More without an answer are a burst.
pub const BURST: u32 = 2;
/// How much of the data area a lane uses until its traffic shows that it needs more.
const FIRST_WINDOW: usize = 32 << 10;
/// So that the sender can write some while the receiver reads others.
const BODIES_IN_WINDOW: usize = 4;

/// A string move takes whole lines from the reader's cache without fetching them, which pays from a shorter
/// length on than the C library, which expects private memory, assumes. `is_cold` says that the lines are still there.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn copy_to_peer(from: *const u8, to: *mut u8, length: usize, is_cold: bool) {
    // 4K aliasing: some processors crawl when the target is under a vector ahead of the source within a page.
    #[cfg(target_arch = "x86_64")]
    if length > SHORT_BODY
        && (is_cold || length > LONGEST_WARM)
        && !(1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096))
    {
        // SAFETY: the caller's contract. Later stores are ordered after those of a string instruction.
        return unsafe {
            std::arch::asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") length => _,
                options(nostack, preserves_flags));
        };
    }
    // SAFETY: the caller's contract.
    unsafe { copy(from, to, length) }
}

/// Writes a body, and gives its head and its length.
pub trait Filler: FnMut(&mut [u8]) -> Option<(Head, usize)> {}
impl<F: FnMut(&mut [u8]) -> Option<(Head, usize)>> Filler for F {}

/// How many bytes of data area a worker's lanes may still add to their windows.
pub struct Budget(pub usize);

pub struct Producer {
    end: End,
    position: u32,
    /// The first position whose slot is not known to be free.
    limit: u32,
    /// The position when the peer's last frame arrived, and how many frames had arrived before at that position.
    heard_at: u32,
    arrivals: u32,
    /// Bodies in use lie from `tail` to `head`, wrapping round within `window`.
    head: usize,
    tail: usize,
    window: usize,
    /// What the last body took of the data area, until `prepare` has seen it.
    last_body: usize,
    /// A copy, since the slot itself is in the peer's cache by now.
    last: Control,
    prezero: Prezero,
    /// For each slot, where `head` stood after it was written.
    heads: Box<[u32; SLOTS]>,
}

impl Producer {
    pub fn new(end: End) -> Self {
        let (position, heard_at, arrivals, head, tail, last_body, prezero) = Default::default();
        let (limit, window, last, heads) = (SLOTS as u32, FIRST_WINDOW, Control(0), Box::new([0; SLOTS]));
        Self { end, position, limit, heard_at, arrivals, head, tail, window, last_body, last, prezero, heads }
    }

    /// Writes a whole frame, whose body is `prefix` and then `frame.body`, or nothing.
    #[inline(always)]
    pub fn write(&mut self, frame: Frame<'_>, prefix: &[u8], budget: &mut Budget) -> bool {
        let (head, body) = (frame.head.len(), prefix.len() + frame.body.len());
        if head > MAX_HEAD || !self.has_slot() {
            return false;
        }
        let slot = self.slot();
        if head + body <= IN_SLOT {
            // SAFETY: the slot is free, and the frame fits in it.
            unsafe {
                let target = (*slot).bytes.get().cast::<u8>().add(head);
                copy(prefix.as_ptr(), target, prefix.len());
                copy(frame.body.as_ptr(), target.add(prefix.len()), frame.body.len());
                self.publish(slot, frame, body, Control::INLINE);
            }
            // The processor's own prefetching does better for frames of two lines.
            if head + body <= MAX_HEAD {
                self.prefetch_later_slot(SLOTS_AHEAD);
            }
        } else if body <= self.window / BODIES_IN_WINDOW
            && let Some(offset) = self.reserve(body.next_multiple_of(LINE), budget)
        {
            let (target, is_cold) = (self.data(offset), self.has_written());
            // SAFETY: the slot is free, the head fits in it, and the body's room has just been reserved.
            unsafe {
                copy(prefix.as_ptr(), target, prefix.len());
                copy_to_peer(frame.body.as_ptr(), target.add(prefix.len()), frame.body.len(), is_cold);
                self.publish(slot, frame, body, offset / WORD);
            }
        } else {
            return false;
        }
        true
    }

    /// Has `fill` write a body of up to `room` bytes where the receiver will read it. Nothing is sent if there is no such
    /// room, or if `fill` gives nothing.
    pub fn write_in_place(&mut self, room: usize, budget: &mut Budget, mut fill: impl Filler) -> Option<()> {
        (room <= LONG_FRAGMENT && self.has_slot()).then_some(())?;
        if room > self.window / BODIES_IN_WINDOW {
            self.make_room(budget, |ring| (room <= ring.window / BODIES_IN_WINDOW).then_some(()))?;
        }
        let (before, offset) = (self.head, self.reserve(room.next_multiple_of(LINE), budget)?);
        // SAFETY: the room has just been reserved, and any bytes are valid.
        let body = unsafe { slice::from_raw_parts_mut(self.data(offset), room) };
        let is_cold = room > FRAGMENT || self.has_written();
        let filled = if is_cold { self.prezero.fill(body, fill) } else { fill(body) };
        let Some((head, body)) = filled else {
            // Only a frame ever gives room back.
            (self.head, self.last_body) = (before, 0);
            return None;
        };
        // SAFETY: the slot is free, and the head fits.
        unsafe { self.publish(self.slot(), head.frame(&[]), body.min(room), offset / WORD) };
        Some(())
    }

    #[inline(always)]
    fn slot(&self) -> *const Slot {
        self.end.outgoing().slot(self.position)
    }

    #[inline(always)]
    fn data(&self, offset: usize) -> *mut u8 {
        self.end.outgoing().data.get().cast::<u8>().wrapping_add(offset)
    }

    /// # Safety
    /// `slot` is the next one, it is free, and the head fits in it.
    #[inline(always)]
    unsafe fn publish(&mut self, slot: *const Slot, frame: Frame<'_>, body: usize, word: usize) {
        // SAFETY: the caller's contract.
        let (slot, position, Frame { kind, head, .. }) = (unsafe { &*slot }, self.position, frame);
        // Word by word, as the head was just stored: a wider load would wait for every earlier store.
        for (at, bytes) in head.as_chunks::<8>().0.iter().enumerate() {
            // SAFETY: the caller's contract.
            unsafe { slot.bytes.get().cast::<u64>().add(at).write_volatile(u64::from_ne_bytes(*bytes)) };
        }
        let control = Control::new(position, kind, head.len(), body, word);
        slot.control.store(control.0, Release);
        self.last = control;
        self.heads[position as usize % SLOTS] = self.head as u32;
        self.position = position.wrapping_add(1);
    }

    /// Whether this end has written since the peer's last frame.
    #[inline(always)]
    pub fn has_written(&self) -> bool {
        self.heard_at != self.position
    }

    /// Call it once for each frame from the peer. Returns how many have come before it since this end last wrote.
    #[inline(always)]
    pub fn note_arrival(&mut self) -> u32 {
        let has_written = std::mem::replace(&mut self.heard_at, self.position) != self.position;
        self.arrivals = if has_written { 0 } else { self.arrivals.saturating_add(1) };
        self.arrivals
    }

    /// The peer polls the next slot, and taking that from its cache is half of a short frame's latency. This has it
    /// happen while a frame of this length is being made. If it comes too early, the peer takes the slot back.
    #[inline(always)]
    pub fn prefetch_slot(&self, length: usize) {
        let slot = self.slot().cast::<u8>();
        prefetch::to_write(slot);
        if length > MAX_HEAD {
            prefetch::to_write(slot.wrapping_add(LINE));
        }
    }

    /// Takes the lines for another frame like the last, for a peer that will not look at them until it is written.
    pub fn prefetch_like_last(&self) {
        let (_, head, body, _) = self.last.fields();
        self.prefetch_slot(if head + body <= IN_SLOT { head + body } else { 0 });
        if head + body > IN_SLOT
            && body < LONG_BODY
            && let Some(offset) = self.place(body.next_multiple_of(LINE))
        {
            self.prefetch_body(offset, body);
        }
    }

    #[inline(always)]
    fn prefetch_body(&self, offset: usize, length: usize) {
        (0..length).step_by(LINE).for_each(|at| prefetch::to_write(self.data(offset + at)));
    }

    /// In a burst, takes a slot from the receiver's cache that it has finished with and does not poll yet.
    #[inline(always)]
    fn prefetch_later_slot(&self, distance: usize) {
        if self.position.wrapping_sub(self.heard_at) > BURST && self.free_slots() > distance {
            let slot = self.end.outgoing().slot(self.position.wrapping_add(distance as u32));
            prefetch::to_write(ptr::from_ref(slot).cast());
        }
    }

    /// Call it when idle. It takes the room for another body like the last from the receiver's cache.
    #[inline(always)]
    pub fn prepare(&mut self) {
        if self.last_body != 0 {
            self.prezero_next();
        }
    }

    #[inline(never)]
    fn prezero_next(&mut self) {
        let length = std::mem::take(&mut self.last_body);
        if length > FRAGMENT {
            return;
        }
        self.leave_gap(length);
        if let Some(offset) = self.find_room(length, &mut Budget(0)) {
            // SAFETY: the room is free.
            unsafe { self.data(offset).write_bytes(0, length) };
        }
    }

    /// The peer will be reading the last body, and would take the lines just after it from the next.
    fn leave_gap(&mut self, next_length: usize) {
        if self.place(READ_AHEAD + next_length) == Some(self.head) {
            self.head += READ_AHEAD;
        }
    }

    #[inline(always)]
    pub fn has_slot(&mut self) -> bool {
        self.position != self.limit || self.refresh() > 0
    }

    #[inline(always)]
    pub fn end(&self) -> &End {
        &self.end
    }

    /// Reads the receiver's position, and returns the number of free slots.
    #[cold]
    fn refresh(&mut self) -> usize {
        let consumed = self.end.theirs().consumed.0.load(Acquire);
        let (unread, believed) =
            (self.position.wrapping_sub(consumed), SLOTS as u32 - self.free_slots() as u32);
        if unread < believed {
            self.limit = consumed.wrapping_add(SLOTS as u32);
            self.tail = self.heads[consumed.wrapping_sub(1) as usize % SLOTS] as usize;
        }
        self.free_slots()
    }

    fn free_slots(&self) -> usize {
        self.limit.wrapping_sub(self.position) as usize
    }

    #[inline]
    fn place(&self, length: usize) -> Option<usize> {
        if self.head < self.tail {
            (self.head + length < self.tail).then_some(self.head)
        } else if self.head + length <= self.window {
            Some(self.head)
        } else {
            (length < self.tail).then_some(0)
        }
    }

    #[inline(always)]
    fn find_room(&mut self, length: usize, budget: &mut Budget) -> Option<usize> {
        self.place(length).or_else(|| self.make_room(budget, |ring| ring.place(length)))
    }

    #[inline]
    fn reserve(&mut self, length: usize, budget: &mut Budget) -> Option<usize> {
        let offset = self.find_room(length, budget)?;
        self.head = offset + length;
        // The first long body since the peer wrote is likely half of a ping-pong, which `prepare` can speed up.
        if length >= LONG_BODY && !self.has_written() {
            self.last_body = length;
            self.prefetch_slot(0);
        } else if length <= READ_AHEAD && self.has_written() {
            self.expect_another(length);
        }
        Some(offset)
    }

    /// In a burst, another body like the last comes next.
    #[inline]
    fn expect_another(&mut self, length: usize) {
        if length > SHORT_BODY && self.position.wrapping_sub(self.heard_at) <= SPACED_FRAMES {
            self.leave_gap(length);
        }
        // A string move of a few lines takes them sooner than hints do.
        let is_prefetched = length <= SHORT_BODY || (LONG_BODY..=LONGEST_PREFETCHED).contains(&length);
        if is_prefetched && self.place(length) == Some(self.head) {
            self.prefetch_body(self.head, length);
            self.prefetch_later_slot(1);
        }
    }

    #[cold]
    fn make_room<T>(&mut self, budget: &mut Budget, fit: impl Fn(&Self) -> Option<T>) -> Option<T> {
        self.refresh();
        loop {
            match fit(self) {
                None if self.window < DATA && self.window <= budget.0 => {
                    budget.0 -= self.window;
                    self.window *= 2;
                }
                fitted => return fitted,
            }
        }
    }

    /// Whether a body of this length, cut into fragments, can be written without waiting.
    pub fn has_room(&mut self, length: usize, budget: &mut Budget) -> bool {
        let fit = |ring: &Self| {
            let wrapped = ring.head < ring.tail;
            let free = if wrapped { ring.tail - ring.head } else { ring.window - ring.head + ring.tail };
            // Wrapping round may waste a fragment.
            (free > length + ring.longest_fragment().min(length) + LINE).then_some(())
        };
        let slots = length / FRAGMENT + 1;
        (self.free_slots() >= slots || self.refresh() >= slots)
            && fit(self).or_else(|| self.make_room(budget, fit)).is_some()
    }

    /// How much of a body of this length to write now: all of it, half a window that cannot grow, or nothing.
    pub fn portion(&mut self, length: usize, budget: &mut Budget) -> Option<usize> {
        if self.has_room(length, budget) {
            return Some(length);
        }
        Some(self.window / 2).filter(|&half| half < length && self.has_room(half, budget))
    }

    pub fn longest_fragment(&self) -> usize {
        LONG_FRAGMENT.min(self.window / BODIES_IN_WINDOW)
    }

    pub fn is_empty(&mut self) -> bool {
        self.refresh() == SLOTS
    }

    /// What this lane has taken from the budget.
    pub fn borrowed(&self) -> usize {
        self.window - FIRST_WINDOW
    }
}
