//! Workers that cannot go on: one that has panicked, and one that a forked child has inherited.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ucx_plugin_api::{Generation, Result, Status, fail, log};

use super::Worker;
use super::engine::Engine;
use crate::endpoint::Owner;

/// Dropped only if a call panics.
pub struct Unwinding<'a>(pub &'a mut Worker);

impl Drop for Unwinding<'_> {
    /// The lanes go first, so that nothing touches a buffer that the application has back.
    #[cold]
    fn drop(&mut self) {
        log!(Error, "an internal error has ended a worker; its requests and endpoints fail");
        let Worker { engine, connections, .. } = self.0;
        let Engine { io, protocols, .. } = &mut **engine;
        let mut working = io.ids();
        working.retain(|&id| matches!(io[id].owner(), Owner::Application | Owner::Lent) && io.is_alive(id));
        let transports = (mem::take(io.ifaces()), mem::take(&mut **connections));
        let _ = catch_unwind(AssertUnwindSafe(|| drop(transports)));
        let state = (mem::take(protocols), io.hollow_out(Status::IO_ERROR));
        let _ = catch_unwind(AssertUnwindSafe(|| drop(state)));
        io.requests().fail_abandoned(Status::IO_ERROR);
        working.into_iter().for_each(|id| engine.report_failure(id));
        (self.0.fatal, self.0.carefree) = (Some(Status::IO_ERROR), Generation::NONE);
        self.0.wake_sleepers();
    }
}

impl Worker {
    /// In a forked child, lets go of all that is the parent's without touching, ending or reporting it.
    pub(super) fn notice_fork(&mut self) {
        if !self.generation.is_current() {
            let Engine { io, protocols, .. } = &mut *self.engine;
            mem::forget((mem::take(io.ifaces()), mem::take(protocols), io.hollow_out(Status::NOT_CONNECTED)));
            mem::forget((mem::take(&mut *self.connections), self.wakeup.take(), self.observer.take()));
            io.requests().forget_finished();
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
