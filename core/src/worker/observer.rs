//! What surrounds a call: the profiler, `ucx_vfs`, sleepers, forks and panics. With none of these, it costs one untaken
//! branch.

use std::time::Instant;

use slotmap::SecondaryMap;
use ucx_plugin_api::{Generation, Status};

use super::Worker;
use super::recovery::{INHERITED, Unwinding};
use crate::context::Context;
use crate::profile;
use crate::proto::{EndpointId, RemoteAccess};
use crate::vfs::Folder;

const WORKER_COUNTERS: [&str; 2] = ["receives_posted", "progress_events"];
const ENDPOINT_COUNTERS: [&str; 4] = ["messages_sent", "bytes_sent", "remote_accesses", "remote_bytes"];

pub struct Observer {
    is_profiled: bool,
    /// Each with the number of its calls.
    endpoints: SecondaryMap<EndpointId, (Folder, u64)>,
    folder: Option<Folder>,
}

/// A call by the application, with its name in a profile.
#[derive(Clone, Copy)]
pub enum Call {
    Send(&'static str, EndpointId, usize),
    Access(RemoteAccess, EndpointId, usize),
    Receive(&'static str),
    Flush,
    Progress,
    /// One that is not recorded.
    Other,
}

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

impl Call {
    fn name(self) -> &'static str {
        match self {
            Self::Send(name, ..) | Self::Receive(name) => name,
            Self::Access(RemoteAccess::Put, ..) => "put",
            Self::Access(RemoteAccess::Get, ..) => "get",
            Self::Access(RemoteAccess::Atomic(_), ..) => "atomic",
            Self::Flush => "flush",
            Self::Progress => "progress",
            Self::Other => "other",
        }
    }
}

impl Observer {
    pub fn new(context: &Context) -> Option<Box<Self>> {
        let folder = context.folder.as_ref().map(|folder| folder.child("worker", &WORKER_COUNTERS));
        let is_profiled = profile::is_on();
        (is_profiled || folder.is_some())
            .then(|| Box::new(Self { is_profiled, endpoints: SecondaryMap::new(), folder }))
    }

    fn endpoint(&mut self, id: EndpointId) -> Option<&mut (Folder, u64)> {
        let worker = self.folder.as_ref()?;
        Some(self.endpoints.entry(id)?.or_insert_with(|| (worker.child("ep", &ENDPOINT_COUNTERS), 0)))
    }
}

/// `observed!(self, call, |worker| body)` is how every call enters a worker. The body is compiled twice, so that the
/// usual copy stays in line.
macro_rules! observed {
    ($this:ident, $call:expr, |$worker:ident| $body:expr) => {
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
            self.count(call, amount);
        }
        // Whoever has armed the worker may be asleep, and this call has taken what would have woken it.
        if self.is_armed && amount > 0 && matches!(call, Call::Progress) {
            self.wake_sleepers();
        }
        self.after_call();
        self.fatal.inspect(|&status| self.protocols.end_all_receives(status));
        let needs_care = self.observer.is_some() || self.is_armed || self.fatal.is_some();
        self.carefree = if needs_care { Generation::NONE } else { self.generation };
    }

    fn count(&mut self, call: Call, amount: usize) -> Option<()> {
        let observer = self.observer.as_mut()?;
        let (id, amounts) = match call {
            Call::Send(_, id, length) => (id, [1, length, 0, 0]),
            Call::Access(_, id, length) => (id, [0, 0, 1, length]),
            Call::Receive(_) => return observer.folder.as_mut().map(|folder| folder.count([1, 0])),
            Call::Progress => return observer.folder.as_mut().map(|folder| folder.count([0, amount])),
            Call::Flush | Call::Other => return None,
        };
        let (folder, calls) = observer.endpoint(id)?;
        folder.count(amounts);
        *calls += 1;
        // The devices change while an endpoint connects, and seldom afterwards.
        if calls.is_power_of_two() {
            folder.set_devices(&self.protocols.describe(&mut self.ifaces, id)?.devices);
        }
        Some(())
    }

    pub(super) fn show_endpoint(&mut self, id: EndpointId) {
        self.observer.as_mut().and_then(|observer| observer.endpoint(id));
    }

    pub(super) fn hide_endpoint(&mut self, id: EndpointId) {
        self.observer.as_mut().and_then(|observer| observer.endpoints.remove(id));
    }
}
