//! Workers that cannot go on: one that has panicked, and one that a forked child has inherited.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ucx_plugin_api::{Generation, Result, Status, fail, log};

use super::Worker;

/// Dropped only if a call panics.
pub struct Unwinding<'a>(pub &'a mut Worker);

impl Drop for Unwinding<'_> {
    /// The lanes go first, so that nothing touches a buffer that the application has back.
    #[cold]
    fn drop(&mut self) {
        let worker = &mut *self.0;
        log!(Error, "an internal error has ended a worker; its requests and endpoints fail");
        let transports = (mem::take(&mut *worker.ifaces), mem::take(&mut *worker.connections));
        let _ = catch_unwind(AssertUnwindSafe(|| drop(transports)));
        worker.protocols.collapse(Status::IO_ERROR);
        (worker.fatal, worker.carefree) = (Some(Status::IO_ERROR), Generation::NONE);
        worker.wake_sleepers();
    }
}

impl Worker {
    /// In a forked child, lets go of the parent's sockets and rings without touching them.
    pub(super) fn notice_fork(&mut self) {
        if !self.generation.is_current() {
            let inherited = (mem::take(&mut *self.ifaces), mem::take(&mut *self.connections));
            mem::forget((inherited, self.wakeup.take(), self.observer.take()));
            self.protocols.disown(Status::NOT_CONNECTED);
            (self.fatal, self.is_armed, self.generation) =
                (Some(Status::NOT_CONNECTED), false, Generation::current());
        }
    }

    pub(super) fn check_health(&mut self) -> Result<()> {
        self.notice_fork();
        match self.fatal {
            Some(Status::NOT_CONNECTED) => fail!(NOT_CONNECTED, "{INHERITED}"),
            Some(status) => Err(status.into()),
            None => Ok(()),
        }
    }
}

pub const INHERITED: &str =
    "a forked child cannot communicate on its parent's worker; make a new one after the fork";
