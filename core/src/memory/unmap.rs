//! Notices that memory has been unmapped. The library hooks nothing; an application with hooks of its own,
//! such as Open MPI, can promise to report every unmap, and registrations are then kept for reuse.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

const KEPT: usize = 256;

static ENABLED: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU64 = AtomicU64::new(0);
/// The latest notices, each a start, an end, and one more than its number.
static LOG: [[AtomicU64; 3]; KEPT] = [const { [const { AtomicU64::new(0) }; 3] }; KEPT];

/// Lets registrations be kept for reuse.
///
/// # Safety
/// From now on [`notice`] is called before any page of the process is unmapped or discarded. Otherwise a device could
/// read or write pages that are no longer the buffer's.
pub unsafe fn enable_notices() {
    ENABLED.store(true, SeqCst);
}

/// Takes the promise back.
pub fn disable_notices() {
    ENABLED.store(false, SeqCst);
    notice(0, usize::MAX);
}

/// Neither locks nor allocates, as it is called from inside `free` and `munmap`.
pub fn notice(address: usize, length: usize) {
    let number = COUNT.fetch_add(1, SeqCst);
    let [start, end, stamp] = &LOG[number as usize % KEPT];
    start.store(address as u64, SeqCst);
    end.store(address.saturating_add(length) as u64, SeqCst);
    stamp.store(number + 1, SeqCst);
}

pub fn are_enabled() -> bool {
    ENABLED.load(SeqCst)
}

/// Reports the ranges unmapped since the first `seen` notices. When any is in doubt, it reports all memory.
pub(super) fn catch_up(seen: &mut u64, mut unmapped: impl FnMut(Range<u64>)) {
    let numbers = std::mem::replace(seen, COUNT.load(SeqCst))..*seen;
    for number in numbers {
        let [start, end, stamp] = &LOG[number as usize % KEPT];
        let (written, range) = (stamp.load(SeqCst) == number + 1, start.load(SeqCst)..end.load(SeqCst));
        if !written || COUNT.load(SeqCst) > number + KEPT as u64 {
            return unmapped(0..u64::MAX);
        }
        unmapped(range);
    }
}
