//! Descriptors that a forked child does not keep.
//!
//! Peers learn of a death when the kernel closes the dead process's descriptors. `O_CLOEXEC` is not enough for
//! that: a child that never calls `exec`, such as a data loader, would hold them open.

use std::cell::UnsafeCell;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::sparing_stdio;

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked children with one load, where asking for its id would take a system call.
#[derive(Clone, Copy, Debug)]
pub struct Generation(u32);

impl Generation {
    /// It is never the current one.
    pub const NONE: Self = Self(u32::MAX);

    pub fn current() -> Self {
        drop(watch_forks());
        Self(GENERATION.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Ordering::Relaxed)
    }
}

type Numbers = MutexGuard<'static, BTreeSet<RawFd>>;

static NUMBERS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

/// The lock on `NUMBERS`, from one fork handler to the next.
struct Forking(UnsafeCell<Option<Numbers>>);

// SAFETY: only the thread that holds the lock touches the cell.
unsafe impl Sync for Forking {}

static FORKING: Forking = Forking(UnsafeCell::new(None));

fn numbers() -> Numbers {
    NUMBERS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let numbers = numbers();
    // SAFETY: this thread holds the lock.
    unsafe { *FORKING.0.get() = Some(numbers) };
}

extern "C" fn in_parent() {
    // SAFETY: this thread holds the lock.
    drop(unsafe { (*FORKING.0.get()).take() });
}

/// The numbers stay taken, so that objects which the child has inherited never touch a file of its own.
extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    // SAFETY: this thread holds the lock.
    let Some(mut numbers) = (unsafe { (*FORKING.0.get()).take() }) else { return };
    let Some(&first) = numbers.first() else { return };
    // SAFETY: the descriptors are ours, and no other thread can take a number meanwhile. Closing one first
    // makes room for the stand-in.
    unsafe {
        libc::close(first);
        let stand_in = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        for &number in numbers.iter().filter(|&&number| number != stand_in) {
            libc::dup3(stand_in, number, libc::O_CLOEXEC);
        }
        if stand_in != first {
            libc::close(stand_in);
        }
    }
    // The allocator may not be usable yet.
    std::mem::forget(std::mem::take(&mut *numbers));
}

/// Keeps a descriptor that somebody else owns from forked children.
#[derive(Debug)]
pub struct KeptFromChildren(RawFd);

impl KeptFromChildren {
    /// # Safety
    /// This is dropped before the descriptor is closed. Otherwise a child would lose whichever file has the number next.
    pub unsafe fn new(descriptor: BorrowedFd<'_>) -> Self {
        Self::listed(&mut watch_forks(), descriptor.as_raw_fd())
    }

    fn listed(numbers: &mut Numbers, number: RawFd) -> Self {
        numbers.insert(number);
        Self(number)
    }
}

impl Drop for KeptFromChildren {
    fn drop(&mut self) {
        numbers().remove(&self.0);
    }
}

fn watch_forks() -> Numbers {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the C library removes the handlers if their library is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
    numbers()
}

/// An owned descriptor that a forked child does not keep. Its number is never that of a standard stream.
#[derive(Debug)]
pub struct PrivateFd {
    _kept: KeptFromChildren,
    descriptor: OwnedFd,
}

impl PrivateFd {
    /// No thread forks while `open` runs, so it must not block.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let mut numbers = watch_forks();
        let descriptor = sparing_stdio(open)?;
        Ok(Self { _kept: KeptFromChildren::listed(&mut numbers, descriptor.as_raw_fd()), descriptor })
    }
}

impl AsFd for PrivateFd {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl AsRawFd for PrivateFd {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}
