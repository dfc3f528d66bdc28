//! The thread that reads the kernel's events. Any thread of the process may be waiting for it, inside `free` and with
//! any lock held. So it never allocates, frees or locks: it only writes to logs.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{JoinHandle, Thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::thread::futex;
use ucx_plugin_api::{PrivateFd, spawn_service};

use super::userfault::{Event, Userfault};
use crate::memory::unmap::{Log, NOTICES};

/// The notices whose mappings have gone, and not only their pages.
pub static UNMAPPED: Log = Log::new();

struct Shared {
    userfault: Userfault,
    stop: PrivateFd,
    /// Odd from before an event is read until it is in the logs.
    round: AtomicU32,
}

pub struct Reader {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Reader {
    /// `told` is unparked after each event. Nothing may be registered yet, as starting a thread allocates.
    pub fn start(userfault: Userfault, told: Thread) -> std::io::Result<Self> {
        let stop = PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC))?;
        let shared = Arc::new(Shared { userfault, stop, round: AtomicU32::new(1) });
        let theirs = shared.clone();
        let reader = Self { shared, thread: Some(spawn_service("ucx-unmap", move || theirs.serve(&told))?) };
        reader.settle();
        Ok(reader)
    }

    pub fn userfault(&self) -> &Userfault {
        &self.shared.userfault
    }

    /// On return the logs have every event that had been read before. The call that caused one may return sooner.
    pub fn settle(&self) {
        let (round, now) = (&self.shared.round, self.shared.round.load(SeqCst));
        while now % 2 == 1 && round.load(SeqCst) == now {
            let _ = futex::wait(round, futex::Flags::PRIVATE, now, None);
        }
    }
}

impl Shared {
    fn serve(&self, told: &Thread) {
        self.end_round();
        loop {
            let mut files =
                [PollFd::new(&self.userfault, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
            let has_failed = !matches!(poll(&mut files, None), Ok(_) | Err(Errno::INTR | Errno::NOMEM));
            if has_failed || !files[1].revents().is_empty() {
                return;
            }
            self.round.fetch_add(1, SeqCst);
            let read = self.userfault.read(|event| match event {
                Event::Discarded(pages) => NOTICES.add(pages),
                Event::Unmapped(pages) => [&UNMAPPED, &NOTICES].iter().for_each(|log| log.add(pages.clone())),
            });
            self.end_round();
            told.unpark();
            // The program has closed the descriptor, which has ended all registrations with it.
            if !matches!(read, Ok(()) | Err(Errno::AGAIN | Errno::INTR)) {
                return;
            }
        }
    }

    fn end_round(&self) {
        self.round.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.round, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

impl Drop for Reader {
    /// Nothing may be registered any longer, as ending a thread frees memory.
    fn drop(&mut self) {
        if rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes()).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}
