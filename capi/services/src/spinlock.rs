//! Spin locks. Programs built against the C original take them with inline code, and only destroy them here.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::pthread_t;
use ucx_abi::*;

const NOBODY: pthread_t = pthread_t::MAX;

/// Sets up a lock. Each works between processes too, so the flags change nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spinlock_init(lock: *mut ucs_spinlock_t, _flags: c_int) -> Status {
    // SAFETY: the API's contract.
    let failed = unsafe { libc::pthread_spin_init(lock.cast(), libc::PTHREAD_PROCESS_SHARED) } != 0;
    if failed { Status::IO_ERROR } else { Status::OK }
}

/// Ends a lock that nobody holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spinlock_destroy(lock: *mut ucs_spinlock_t) {
    // SAFETY: the API's contract.
    unsafe { libc::pthread_spin_destroy(lock.cast()) };
}

/// Waits for the lock, and takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spin_lock(lock: *mut ucs_spinlock_t) {
    // SAFETY: the API's contract.
    unsafe { libc::pthread_spin_lock(lock.cast()) };
}

/// Takes the lock if it is free, and returns whether it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spin_try_lock(lock: *mut ucs_spinlock_t) -> c_int {
    // SAFETY: the API's contract.
    (unsafe { libc::pthread_spin_trylock(lock.cast()) } == 0).into()
}

/// Gives the lock back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_spin_unlock(lock: *mut ucs_spinlock_t) {
    // SAFETY: the API's contract.
    unsafe { libc::pthread_spin_unlock(lock.cast()) };
}

/// Threads that do not hold the lock read its owner too.
unsafe fn owner<'a>(lock: *const ucs_recursive_spinlock_t) -> &'a AtomicUsize {
    // SAFETY: the lock is valid, and a `pthread_t` is a word.
    unsafe { AtomicUsize::from_ptr((&raw const (*lock).owner).cast_mut().cast()) }
}

/// Sets up a recursive lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spinlock_init(
    lock: *mut ucs_recursive_spinlock_t,
    flags: c_int,
) -> Status {
    // SAFETY: the API's contract, and a recursive lock starts with a plain one.
    unsafe {
        ((*lock).count, (*lock).owner) = (0, NOBODY);
        ucs_spinlock_init(lock.cast(), flags)
    }
}

/// Ends a recursive lock that nobody holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spinlock_destroy(lock: *mut ucs_recursive_spinlock_t) {
    // SAFETY: as above.
    unsafe { ucs_spinlock_destroy(lock.cast()) }
}

/// Returns whether `thread` holds the lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spin_is_owner(
    lock: *const ucs_recursive_spinlock_t,
    thread: pthread_t,
) -> c_int {
    // SAFETY: the API's contract.
    (unsafe { owner(lock) }.load(Ordering::Relaxed) == thread as usize).into()
}

unsafe fn take(lock: *mut ucs_recursive_spinlock_t, take_plain: impl FnOnce() -> bool) -> bool {
    // SAFETY: the lock is valid, and only its holder touches the count.
    unsafe {
        let this_thread = libc::pthread_self();
        let taken = ucs_recursive_spin_is_owner(lock, this_thread) != 0 || take_plain();
        if taken {
            owner(lock).store(this_thread as usize, Ordering::Relaxed);
            (*lock).count += 1;
        }
        taken
    }
}

/// Takes the lock if it is free or this thread's, and returns whether it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spin_trylock(lock: *mut ucs_recursive_spinlock_t) -> c_int {
    // SAFETY: the API's contract.
    unsafe { take(lock, || ucs_spin_try_lock(lock.cast()) != 0).into() }
}

/// Waits until the lock is free or this thread's, and takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spin_lock(lock: *mut ucs_recursive_spinlock_t) {
    // SAFETY: the API's contract.
    unsafe {
        take(lock, || {
            ucs_spin_lock(lock.cast());
            true
        });
    }
}

/// Undoes one taking of the lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_recursive_spin_unlock(lock: *mut ucs_recursive_spinlock_t) {
    // SAFETY: this thread holds the lock.
    unsafe {
        (*lock).count -= 1;
        if (*lock).count == 0 {
            owner(lock).store(NOBODY as usize, Ordering::Relaxed);
            ucs_spin_unlock(lock.cast());
        }
    }
}
