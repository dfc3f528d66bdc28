//! What surrounds a call: the observer, sleepers, forks and panics. With none of these, it costs one untaken branch.

use std::time::Instant;

use ucx_plugin_api::{Generation, Status};

use super::Worker;
use super::observer::Call;
use super::recovery::{INHERITED, Unwinding};
use crate::profile;

/// How much a call has done. One that did nothing is not recorded.
pub trait Effect {
    fn amount(&self) -> usize;
}

impl Effect for () {
    fn amount(&self) -> usize {
        1
    }
}

impl Effect for bool {
    fn amount(&self) -> usize {
        (*self).into()
    }
}

impl Effect for usize {
    fn amount(&self) -> usize {
        *self
    }
}

impl<T> Effect for Option<T> {
    fn amount(&self) -> usize {
        self.is_some().into()
    }
}

/// `observed!(self, call, |engine| body)` is how every call enters a worker. The body is compiled twice, so that the
/// usual copy stays in line.
macro_rules! observed {
    ($this:ident, $call:expr, |$engine:ident| $body:expr) => {
        observed!($this, $call, worker => {
            let $engine = &mut *worker.engine;
            $body
        })
    };
    ($this:ident, $call:expr, $worker:ident => $body:expr) => {
        if $this.carefree.is_current() {
            let guard = $crate::worker::recovery::Unwinding(&mut *$this);
            let $worker = &mut *guard.0;
            let result = $body;
            std::mem::forget(guard);
            result
        } else {
            $this.call_with_care($call, move |$worker| $body)
        }
    };
}
pub(super) use observed;

impl Worker {
    #[cold]
    #[inline(never)]
    pub(super) fn call_with_care<R: Effect>(&mut self, call: Call, body: impl FnOnce(&mut Self) -> R) -> R {
        let start = self.before_call(call);
        let guard = Unwinding(self);
        let result = body(guard.0);
        std::mem::forget(guard);
        self.finish_call(call, start, result.amount());
        result
    }

    /// Returns the time, if the call is to be timed.
    fn before_call(&mut self, call: Call) -> Option<Instant> {
        self.notice_fork();
        if self.fatal == Some(Status::NOT_CONNECTED) && !matches!(call, Call::Other) {
            crate::logging::warn_once(INHERITED.into());
        }
        let is_profiled = self.observer.as_ref().is_some_and(|observer| observer.is_profiled);
        (is_profiled && !matches!(call, Call::Other)).then(Instant::now)
    }

    fn finish_call(&mut self, call: Call, start: Option<Instant>, amount: usize) {
        if amount > 0 {
            start.inspect(|&start| profile::record(call.name(), start));
            self.observer.as_mut().and_then(|observer| observer.count(&mut self.engine.io, call, amount));
        }
        // Whoever has armed the worker may be asleep, and this call has taken what would have woken it.
        if self.is_armed && amount > 0 && matches!(call, Call::Progress) {
            self.wake_sleepers();
        }
        self.after_call();
        let engine = &mut *self.engine;
        self.fatal.inspect(|&status| engine.protocols.tags.end_receives(&mut engine.io, status));
        let needs_care = self.observer.is_some() || self.is_armed || self.fatal.is_some();
        self.carefree = if needs_care { Generation::NONE } else { self.generation };
    }
}
