//! A worker: a set of open transports, and the protocols that run over them.

#[cfg(feature = "fuzzing")]
mod fuzzing;
mod listener;
mod observer;
mod operations;
mod pace;
mod recovery;
mod wakeup;

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use ucx_plugin_api::{Error, Generation, Result, Scope, Status, WorkerInfo, fail, log, sparing_stdio};

use self::listener::Connections;
pub use self::listener::{Client, ConnectionRequest, ListenerId};
use self::observer::{Call, Observer, observed};
use self::pace::Pace;
pub use self::wakeup::{Sleeper, Wakeup};
use crate::context::Context;
use crate::host::{self, Maker};
use crate::iface::Ifaces;
use crate::iface::shm::Shm;
use crate::proto::{EndpointId, EndpointInfo, Event, Protocols};
use crate::request::{Completion, Finished, Request};
use crate::wire::address::Address;

/// While shared memory has traffic, transports that need a system call are polled once in this many calls.
const OTHERS_WAIT: u32 = 8;

#[derive(Clone, Copy, Default)]
pub struct WorkerOptions {
    /// Whether [`Worker::arm`] will be used. It costs peers on this host a memory fence for each message.
    pub may_sleep: bool,
    /// A power of two, to which the data of active messages is aligned. It is never less than 8.
    pub active_alignment: usize,
    /// Comes back from [`Request::owner`].
    pub request_owner: usize,
}

/// It never calls the application, except for a [`Packer`](crate::raw::Packer): after `progress`, collect
/// what has happened with `next_finished` and `next_event`.
pub struct Worker {
    ifaces: ManuallyDrop<Ifaces>,
    connections: ManuallyDrop<Connections>,
    protocols: ManuallyDrop<Protocols>,
    pace: Pace,
    others_waited: u32,
    wakeup: Option<Arc<Wakeup>>,
    is_armed: bool,
    /// The current one, unless calls have to take care: the worker is observed, armed, inherited or broken.
    carefree: Generation,
    generation: Generation,
    /// Why nothing works any longer.
    fatal: Option<Status>,
    maker: Maker,
    observer: Option<Box<Observer>>,
}

impl Worker {
    pub fn new(context: &Arc<Context>, options: WorkerOptions) -> Result<Self> {
        sparing_stdio(|| Self::open(context, options))
    }

    fn open(context: &Arc<Context>, options: WorkerOptions) -> Result<Self> {
        let alignment = options.active_alignment.max(1);
        if !alignment.is_power_of_two() || alignment > 1 << 21 {
            fail!(INVALID_PARAM, "the alignment {alignment} is not a power of two up to 2 MiB");
        }
        let identity = host::random::<3>()?;
        let expected_peers = context.options.expected_endpoints.try_into().unwrap_or(u32::MAX);
        let info = WorkerInfo { id: identity[0], may_sleep: options.may_sleep, expected_peers };
        let (mut ifaces, mut resources, mut failure) =
            (Ifaces::default(), Vec::new(), Error::from(Status::NO_DEVICE));
        for resource in &context.resources {
            let opened = match &resource.device {
                Some(device) => device.open(info).map(Some),
                None => Shm::open(context.place, info).map(|shm| ifaces.shm = Some(shm)).map(|()| None),
            };
            match opened {
                Ok(transport) => {
                    ifaces.add(resource.clone(), transport);
                    resources.push(resource.clone());
                }
                // Going on without a transport would leave peers on a slow path for want of a descriptor.
                Err(error)
                    if error.status == Status::EXCEEDS_LIMIT && resource.info.traits.scope == Scope::Host =>
                {
                    return Err(error);
                }
                // An adapter that lacks one of its plugin's transports is nothing to warn of.
                Err(error) if error.status == Status::UNSUPPORTED => {
                    log!(Diag, "not using {}/{}: {error}", resource.info.transport, resource.info.name);
                    failure = error;
                }
                Err(error) => {
                    crate::logging::warn_once(format!(
                        "not using {}/{}: {error}",
                        resource.info.transport, resource.info.name
                    ));
                    failure = error;
                }
            }
        }
        if resources.is_empty() {
            return Err(failure);
        }
        let wakeup = options.may_sleep.then(Wakeup::new).transpose()?.map(Arc::new);
        for (iface, wakeup) in ifaces.ids().filter_map(|iface| Some((iface, wakeup.as_ref()?))) {
            ifaces.transport(iface).event_fd().map_or(Ok(()), |source| wakeup.watch(source))?;
        }
        let mut protocols = Protocols::new(context.clone(), identity, resources, alignment);
        protocols.requests.owner = options.request_owner;
        Ok(Self {
            ifaces: ManuallyDrop::new(ifaces),
            connections: ManuallyDrop::default(),
            protocols: ManuallyDrop::new(protocols),
            pace: Pace::new(),
            others_waited: 0,
            wakeup,
            is_armed: false,
            carefree: Generation::NONE,
            generation: Generation::current(),
            fatal: None,
            maker: Maker::this_process(),
            observer: Observer::new(context),
        })
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.protocols.context
    }

    /// Whoever holds the address can send to the worker. `network_only` leaves out what works only on this host.
    pub fn address(&mut self, network_only: bool) -> Address {
        self.protocols.address(&mut self.ifaces, network_only)
    }

    /// Sends nothing yet. An endpoint to this very worker is its own other side, unless `is_paired` makes each
    /// two such endpoints the two sides of one channel.
    pub fn connect(&mut self, address: Address, is_paired: bool) -> Result<EndpointId> {
        self.check_health()?;
        let endpoint = self.protocols.create_endpoint(&mut self.ifaces, address, is_paired);
        self.after_call();
        endpoint.inspect(|&endpoint| self.show_endpoint(endpoint))
    }

    /// Has the peer's death noticed even if nothing is ever sent to it, at the price of a lane.
    pub fn watch(&mut self, endpoint: EndpointId) {
        observed!(self, Call::Other, |worker| worker.protocols.watch(&mut worker.ifaces, endpoint))
    }

    /// Completes once everything sent has left. Transfers that wait for the peer's receive go on afterwards.
    pub fn close(&mut self, endpoint: EndpointId, completion: Completion) {
        self.forget(endpoint);
        observed!(self, Call::Other, |worker| worker.protocols.close(
            &mut worker.ifaces,
            endpoint,
            completion
        ))
    }

    /// Cancels the endpoint's requests at once. The peer's side fails.
    pub fn close_by_force(&mut self, endpoint: EndpointId) {
        self.forget(endpoint);
        observed!(self, Call::Other, |worker| worker.protocols.close_by_force(&mut worker.ifaces, endpoint));
        if self.generation.is_current() {
            self.close_spent_connections();
        }
    }

    fn forget(&mut self, endpoint: EndpointId) {
        if self.generation.is_current() {
            self.connections.forget(endpoint);
            self.hide_endpoint(endpoint);
        }
    }

    /// An error if the endpoint has failed or has been closed.
    pub fn check(&self, endpoint: EndpointId) -> Result<(), Status> {
        self.protocols.check_usable(endpoint)
    }

    pub fn describe(&mut self, endpoint: EndpointId) -> Option<EndpointInfo> {
        self.protocols.describe(&mut self.ifaces, endpoint)
    }

    /// Moves everything on, without blocking. Returns zero if nothing happened.
    #[inline(always)]
    pub fn progress(&mut self) -> usize {
        observed!(self, Call::Progress, |worker| worker.progress_once())
    }

    #[inline(always)]
    fn progress_once(&mut self) -> usize {
        let mut events = self.protocols.poll_rings(&mut self.ifaces);
        if self.ifaces.others_in_use() || self.protocols.has_work() {
            events += self.progress_further(events);
        }
        if self.pace.count(events) {
            events += self.tick_if_due();
        }
        events
    }

    #[inline(never)]
    fn progress_further(&mut self, shm_events: usize) -> usize {
        let mut events = 0;
        self.others_waited += 1;
        self.ifaces.push();
        if shm_events == 0 || self.others_waited >= OTHERS_WAIT {
            self.others_waited = 0;
            events += self.ifaces.progress_others(&mut *self.protocols);
        }
        if self.protocols.has_work() {
            events += self.protocols.pump(&mut self.ifaces);
            self.ifaces.push();
        }
        events
    }

    #[cold]
    fn tick_if_due(&mut self) -> usize {
        let due = self.pace.due();
        let events = if due.tick { self.tick() } else { 0 };
        if due.give_way && events == 0 {
            self.pace.give_way();
        }
        events
    }

    fn tick(&mut self) -> usize {
        let failing = self.protocols.failing_count();
        let mut events: usize =
            self.ifaces.ids().map(|iface| self.ifaces.tick(iface, &mut *self.protocols)).sum();
        events += self.poll_managers() + self.protocols.read_overdue(&mut self.ifaces);
        events += self.protocols.write_overdue(&mut self.ifaces) + self.protocols.review_budget();
        self.protocols.tidy(&mut self.ifaces);
        self.protocols.resolve_crossings(&mut self.ifaces);
        if failing > 0 {
            events += self.protocols.judge(&mut self.ifaces, failing);
        }
        if events > 0 {
            self.protocols.poll(&mut self.ifaces);
            self.protocols.pump(&mut self.ifaces);
            self.ifaces.push();
        }
        self.pace.ticked();
        events
    }

    /// `None` if memory has run out.
    ///
    /// # Safety
    /// The request is not used after it has both been released and completed, nor after the worker is gone.
    /// Only its status is read without holding the worker, until it has completed. The completion goes to
    /// an operation of this worker.
    #[inline(always)]
    pub unsafe fn new_request(&mut self) -> Option<(Request, Completion)> {
        // SAFETY: the caller's contract.
        unsafe { self.protocols.requests.take() }
    }

    /// Makes a request in the application's own memory.
    ///
    /// # Safety
    /// As for `new_request`. The [`Request::SIZE`] bytes before `extension` are aligned to 8, and stay ours until
    /// completion.
    #[inline(always)]
    pub unsafe fn place_request(&mut self, extension: NonNull<c_void>) -> (Request, Completion) {
        // SAFETY: the caller's contract.
        unsafe { self.protocols.requests.place(extension) }
    }

    /// Ends a request that no operation has been given.
    pub fn complete(&mut self, completion: Completion, status: Status, length: usize) {
        completion.set_info(0, length as u64);
        self.protocols.requests.complete(completion, status);
    }

    /// Gives a request back, once. Its operation goes on.
    #[inline(always)]
    pub fn release(&mut self, request: Request) {
        self.protocols.requests.release(request);
    }

    /// Whether `next_finished` or `next_event` has anything.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.protocols.has_news()
    }

    #[inline]
    pub fn finished_count(&self) -> usize {
        self.protocols.requests.finished_count()
    }

    /// The oldest request, after the first `skip`, that has completed and had asked to be told.
    #[inline]
    pub fn next_finished(&mut self, skip: usize) -> Option<Finished> {
        self.protocols.requests.next_finished(skip)
    }

    /// What has come behind an active message takes effect only after that has been taken here.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        self.protocols.next_event()
    }

    /// Ends every endpoint and cancels every request, which `next_finished` then reports. Dropping does so too.
    pub fn shut_down(&mut self) {
        if self.maker.is_this_process() {
            self.protocols.shut_down(&mut self.ifaces);
        }
    }
}

impl Drop for Worker {
    /// A forked child leaves everything as it is: the sockets and rings are still its parent's.
    fn drop(&mut self) {
        if self.maker.is_this_process() {
            self.shut_down();
            // SAFETY: the fields are not used again. Transports go before the context that holds their plugins.
            unsafe {
                ManuallyDrop::drop(&mut self.ifaces);
                ManuallyDrop::drop(&mut self.connections);
                ManuallyDrop::drop(&mut self.protocols);
            }
        }
    }
}
