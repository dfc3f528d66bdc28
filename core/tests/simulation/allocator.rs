//! An allocator that can be told to fail once.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static REFUSED: Cell<Option<usize>> = const { Cell::new(None) });

/// This thread's next allocation of just this size fails. Returns whether the last such order is still open.
pub fn refuse_once(size: Option<usize>) -> bool {
    REFUSED.replace(size).is_some()
}

struct Fallible;

// SAFETY: it is the system's allocator, but for answering null.
unsafe impl GlobalAlloc for Fallible {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if REFUSED.get() == Some(layout.size()) {
            REFUSED.set(None);
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(start, layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        unsafe { System.alloc_zeroed(layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Fallible = Fallible;
