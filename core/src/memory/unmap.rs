//! Notices that memory has been unmapped. The library hooks nothing. They come from the kernel, or from an application
//! with hooks of its own, such as Open MPI, that promises to report every unmap.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

const KEPT: usize = 4096;

static ENABLED: AtomicBool = AtomicBool::new(false);
pub(super) static NOTICES: Log = Log::new();

/// Lets registrations of any memory be kept for reuse.
///
/// # Safety
/// From now on [`notice`] is called before any page of the process is unmapped or discarded. Otherwise a device could
/// read or write pages that are no longer the buffer's.
pub unsafe fn enable_notices() {
    // The promise says nothing of what has happened so far.
    notice(0, usize::MAX);
    ENABLED.store(true, SeqCst);
}

/// Takes the promise back.
pub fn disable_notices() {
    ENABLED.store(false, SeqCst);
    notice(0, usize::MAX);
}

/// Neither locks nor allocates, as it is called from inside `free` and `munmap`.
pub fn notice(address: usize, length: usize) {
    NOTICES.add(address as u64..address.saturating_add(length) as u64);
}

pub fn are_enabled() -> bool {
    ENABLED.load(SeqCst)
}

/// The latest ranges of addresses, which any thread adds with no lock and no allocation.
pub(super) struct Log {
    count: AtomicU64,
    /// Each a start, an end, and one more than its number.
    entries: [[AtomicU64; 3]; KEPT],
}

impl Log {
    pub const fn new() -> Self {
        Self { count: AtomicU64::new(0), entries: [const { [const { AtomicU64::new(0) }; 3] }; KEPT] }
    }

    pub fn add(&self, range: Range<u64>) {
        let number = self.count.fetch_add(1, SeqCst);
        let [start, end, stamp] = &self.entries[number as usize % KEPT];
        start.store(range.start, SeqCst);
        end.store(range.end, SeqCst);
        stamp.store(number + 1, SeqCst);
    }

    /// Reports the ranges after the first `seen`. When any is in doubt, it reports all memory.
    pub fn catch_up(&self, seen: &mut u64, mut each: impl FnMut(Range<u64>)) {
        let numbers = std::mem::replace(seen, self.count.load(SeqCst))..*seen;
        for number in numbers {
            let [start, end, stamp] = &self.entries[number as usize % KEPT];
            let (written, range) = (stamp.load(SeqCst) == number + 1, start.load(SeqCst)..end.load(SeqCst));
            if !written || self.count.load(SeqCst) > number + KEPT as u64 {
                return each(0..u64::MAX);
            }
            each(range);
        }
    }
}
