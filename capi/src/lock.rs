//! The lock of a worker that several threads use.
//!
//! It is released with a plain store. A locked instruction there would wait until a message that has just been
//! written has reached the peer's core. So nobody is woken, and those who wait look for themselves.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;
use std::{hint, thread};

use parking_lot::lock_api::{self, GetThreadId, GuardSend, RawMutex};

/// All of it is in one cache line, which nothing else shares.
#[derive(Default)]
#[repr(align(128))]
pub struct Lock(lock_api::ReentrantMutex<Flag, Thread, ()>);

pub type Guard<'a> = lock_api::ReentrantMutexGuard<'a, Flag, Thread, ()>;

/// A wait spins for some microseconds, then yields, and then naps: the holder may be in a long callback.
const SPINS: u64 = 32;
const YIELDS: u64 = 256;
const NAP: Duration = Duration::from_micros(50);
/// The gaps between tries grow to this many pauses, so that a holder makes a run of calls with the worker in its cache.
const LONGEST_GAP: u32 = 32;
/// Once a call has had to wait, this many polls leave a gap of this many pauses for the next such call.
const POLITE_POLLS: u8 = 64;
const POLL_GAP: u32 = 8;

pub struct Flag {
    is_held: AtomicBool,
    /// Set by a call that has something to do, so that those which only poll let it go first.
    is_wanted: AtomicBool,
    /// How many more polls leave a gap for other threads. Only the holder changes it.
    polite_polls: AtomicU8,
}

fn pause(tries: u64, pauses: u32) {
    match tries {
        ..SPINS => (0..pauses).for_each(|_| hint::spin_loop()),
        SPINS..YIELDS => thread::yield_now(),
        _ => thread::sleep(NAP),
    }
}

impl Flag {
    #[cold]
    fn wait(&self) {
        let is_taken_after = |tries: u64| {
            self.is_wanted.store(true, Relaxed);
            pause(0, LONGEST_GAP.min(2 << (2 * tries.min(4))));
            self.try_lock()
        };
        for round in SPINS.. {
            let is_taken = (0..if round == SPINS { SPINS } else { SPINS / 4 }).any(is_taken_after);
            // Polls must not stand back for a thread that may be off its core for a whole time slice.
            self.is_wanted.store(false, Relaxed);
            if is_taken {
                break;
            }
            pause(round, 0);
        }

        self.polite_polls.store(POLITE_POLLS, Relaxed);
    }
}

impl Lock {
    #[inline(never)]
    pub fn take(&self) -> Guard<'_> {
        self.0.lock()
    }

    /// Gives a call that is waiting the time to go first. A thread that arms in a loop would otherwise keep it out.
    pub fn stand_back(&self) {
        // SAFETY: the flag is only looked at.
        let flag = unsafe { self.0.raw() };
        (0..SPINS).take_while(|_| flag.is_wanted.load(Relaxed)).for_each(|tries| pause(tries, LONGEST_GAP));
    }

    pub fn is_mine(&self) -> bool {
        self.0.is_owned_by_current_thread()
    }

    /// Takes the lock for a progress call, unless somebody has it or wants it. There is always another such call, and
    /// meanwhile the caller may find that the holder has completed its request.
    #[inline(never)]
    pub fn take_if_free(&self) -> Option<Guard<'_>> {
        thread_local!(static REFUSALS: Cell<u64> = const { Cell::new(0) });
        // SAFETY: the flag is only looked at.
        let flag = unsafe { self.0.raw() };
        let polite_polls = flag.polite_polls.load(Relaxed);
        if polite_polls > 0 {
            pause(0, POLL_GAP);
        }
        let is_wanted = flag.is_wanted.load(Relaxed);
        let guard = (!is_wanted || self.0.is_owned_by_current_thread()).then(|| self.0.try_lock()).flatten();
        if guard.is_none() {
            pause(REFUSALS.replace((REFUSALS.get() + 1) % (SPINS + 1)), POLL_GAP);
        } else if polite_polls > 0 {
            flag.polite_polls.store(polite_polls - 1, Relaxed);
        }
        guard
    }
}

// SAFETY: only the swap that finds the flag clear takes it.
unsafe impl RawMutex for Flag {
    const INIT: Self = Self {
        is_held: AtomicBool::new(false),
        is_wanted: AtomicBool::new(false),
        polite_polls: AtomicU8::new(0),
    };
    type GuardMarker = GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.is_held.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.is_held.store(false, Release);
    }
}

/// Cheaper to ask for than a thread-local variable of a shared library.
pub struct Thread;

// SAFETY: no two live threads have the same `pthread_t`, which is an address.
unsafe impl GetThreadId for Thread {
    const INIT: Self = Self;

    #[inline]
    fn nonzero_thread_id(&self) -> NonZeroUsize {
        // SAFETY: it has no preconditions.
        NonZeroUsize::new(unsafe { libc::pthread_self() } as usize).unwrap_or(NonZeroUsize::MIN)
    }
}
