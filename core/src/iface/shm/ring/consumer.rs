//! The reading end of a ring.

use std::cell::Cell;
use std::ptr;

use ucx_plugin_api::{Frame, MAX_HEAD};

use super::super::atomic::Ordering::{Acquire, Release};
use super::segment::{Control, End, IN_SLOT};
use crate::prefetch::{self, LINE};

/// Prefetching more of a body than this gets in its writer's way.
const LONGEST_PREFETCHED: usize = 512;

pub struct Consumer {
    end: End,
    position: u32,
    damaged: Cell<bool>,
    /// Where the rest of the next frame will lie if it is like the last, and where it will end.
    expected: Cell<(usize, usize)>,
}

impl Consumer {
    pub fn new(end: End) -> Self {
        Self { end, position: 0, damaged: Cell::new(false), expected: Cell::default() }
    }

    #[inline]
    pub fn position(&self) -> u32 {
        self.position
    }

    /// Whether the sender has written a slot that makes no sense. Nothing is read after it.
    pub fn is_damaged(&self) -> bool {
        self.damaged.get()
    }

    /// Call it for each frame. The lines that another like it would take are then prefetched along with the slot, so that
    /// they cross together with it rather than after it. In a burst, the sender would have to fight for them.
    #[inline(always)]
    pub fn expect_another(&self, frame: Frame<'_>, is_burst: bool) {
        let length = frame.head.len() + frame.body.len();
        let (start, length) = if length <= MAX_HEAD {
            (0, 0)
        } else if length <= IN_SLOT {
            (ptr::from_ref(self.end.incoming().slot(self.position.wrapping_add(1))).addr() + LINE, LINE)
        } else if frame.body.len() <= LONGEST_PREFETCHED && !is_burst {
            (frame.body.as_ptr_range().end.addr().next_multiple_of(LINE), frame.body.len())
        } else {
            (0, 0)
        };
        self.expected.set((start, start + length));
    }

    /// The next frame, which stays in the ring until `advance`.
    #[inline(always)]
    pub fn peek(&self) -> Option<Frame<'_>> {
        let (ring, (mut line, end)) = (self.end.incoming(), self.expected.get());
        while line < end {
            prefetch::to_read(ptr::without_provenance(line));
            line += LINE;
        }
        let slot = ring.slot(self.position);
        let control = Control(slot.control.load(Acquire));
        if !control.is_for(self.position) {
            return None;
        }
        // SAFETY: the sender leaves it alone until `advance`.
        let frame = unsafe { ring.frame(slot, control) };
        if frame.is_none() {
            self.damaged.set(true);
        }
        frame
    }

    /// The kind of the frame that `peek` has found, as it is now.
    #[inline(always)]
    pub fn kind(&self) -> u8 {
        Control(self.end.incoming().slot(self.position).control.load(Acquire)).fields().0
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.position = self.position.wrapping_add(1);
        self.end.mine().consumed.0.store(self.position, Release);
    }
}
