//! Keeps the library's descriptors off the numbers 0 to 2.
//!
//! A daemon may have closed those and still print, and what it prints must not end up in a socket or a ring.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The files that hold the numbers, and how many guards need them.
static STAND_INS: Mutex<(Vec<File>, usize)> = Mutex::new((Vec::new(), 0));

fn stand_ins() -> MutexGuard<'static, (Vec<File>, usize)> {
    STAND_INS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `open` while the closed ones among the standard descriptors are taken. Using them still gives `EBADF`.
pub fn sparing_stdio<T>(open: impl FnOnce() -> T) -> T {
    let _guard = Guard::take();
    open()
}

struct Guard;

impl Guard {
    fn take() -> Option<Self> {
        let mut standard = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
        // SAFETY: the call gets the array with its length.
        unsafe { libc::poll(standard.as_mut_ptr(), 3, 0) };
        // To `poll`, another thread's stand-ins are closed too.
        if standard.iter().all(|entry| entry.revents & libc::POLLNVAL == 0) {
            return None;
        }
        let (files, guards) = &mut *stand_ins();
        let open = || File::options().read(true).custom_flags(libc::O_PATH).open("/").ok();
        files.extend(std::iter::from_fn(open).take_while(|file| file.as_raw_fd() <= libc::STDERR_FILENO));
        *guards += 1;
        Some(Self)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (files, guards) = &mut *stand_ins();
        *guards -= 1;
        if *guards == 0 {
            files.clear();
        }
    }
}
