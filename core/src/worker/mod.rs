//! A worker: a set of open interfaces, the endpoints that use them, and the protocols that run over those.

mod call;
mod deferral;
mod dispatch;
mod endpoints;
mod engine;
mod event;
mod lifecycle;
mod listener;
mod observer;
mod operations;
mod progress;
mod protocols;
mod pump;
mod recovery;
mod sleep;
mod timer;
mod wakeup;

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::Arc;

use ucx_plugin_api::{Error, Generation, Result, Scope, Status, WorkerInfo, fail, sparing_stdio};

use self::engine::Engine;
pub use self::event::{ConnectionRequest, Event, ListenerId};
pub use self::listener::Client;
use self::listener::Connections;
use self::observer::Observer;
use self::protocols::Protocols;
use self::timer::TickTimer;
pub use self::timer::yield_core;
pub use self::wakeup::{Sleeper, Wakeup};
use crate::context::Context;
use crate::endpoint::{EndpointId, EndpointInfo, Endpoints, Io};
use crate::host::{self, Maker};
use crate::iface::shm::Shm;
use crate::iface::{Ifaces, place};
use crate::proto::am::ActiveMessages;
use crate::request::{Completion, Finished, Request, Requests};
use crate::wire::address::Address;
use crate::wire::capabilities::Capabilities;
use crate::wire::header::Header;

#[derive(Clone, Copy, Default)]
pub struct WorkerOptions {
    /// Whether [`Worker::arm`] will be used. It costs peers on this host a memory fence for each message.
    pub may_sleep: bool,
    /// A power of two, to which the data of active messages is aligned. It is never less than 8.
    pub active_alignment: usize,
    /// Comes back from [`Request::owner`].
    pub request_owner: usize,
    /// Whether threads share it under a lock. It then never yields its core itself: see [`Worker::should_yield`].
    pub is_locked: bool,
}

/// It never calls the application, except for a [`Packer`](crate::raw::Packer): after `progress`, collect
/// what has happened with `next_finished` and `next_event`.
pub struct Worker {
    engine: ManuallyDrop<Engine>,
    connections: ManuallyDrop<Connections>,
    timer: TickTimer,
    /// How many calls of `progress` have left the dynamic interfaces out.
    polls_skipped: u32,
    /// Set for a worker under a lock.
    should_yield: Option<bool>,
    /// Kept for reuse by `flush`.
    flushing: Vec<EndpointId>,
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
        let [id, secret @ ..] = host::random::<3>()?;
        let expected_peers = context.options.expected_endpoints.try_into().unwrap_or(u32::MAX);
        let mut ifaces =
            open_ifaces(context, WorkerInfo { id, may_sleep: options.may_sleep, expected_peers })?;
        let wakeup = options.may_sleep.then(Wakeup::new).transpose()?.map(Arc::new);
        for (iface, wakeup) in ifaces.ids().filter_map(|iface| Some((iface, wakeup.as_ref()?))) {
            ifaces.transport(iface).event_fd().map_or(Ok(()), |source| wakeup.watch(source))?;
        }
        let capabilities = Capabilities::all_but(&context.config().wire_disable);
        let own = Address { worker: id, secret, capabilities, entries: Vec::new() };
        let requests = Requests::new(context.options.requests, options.request_owner);
        let io = Io::new(ifaces, Endpoints::new(context.clone(), own, requests));
        let protocols = Protocols { active: ActiveMessages::new(alignment), ..Protocols::default() };
        let (collisions, has_unreported_events) = Default::default();
        Ok(Self {
            engine: ManuallyDrop::new(Engine { protocols, io, collisions, has_unreported_events }),
            connections: ManuallyDrop::default(),
            timer: TickTimer::new(),
            polls_skipped: 0,
            should_yield: options.is_locked.then_some(false),
            flushing: Vec::new(),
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
        self.engine.io.context()
    }

    /// Whoever holds the address can send to the worker. `network_only` leaves out what works only on this host.
    pub fn address(&mut self, network_only: bool) -> Address {
        self.engine.io.address(network_only)
    }

    /// An error if the endpoint has failed or has been closed.
    pub fn check(&self, endpoint: EndpointId) -> Result<(), Status> {
        self.engine.io.check_usable(endpoint)
    }

    pub fn describe(&mut self, endpoint: EndpointId) -> Option<EndpointInfo> {
        self.engine.io.describe(endpoint)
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
        unsafe { self.engine.io.requests().take() }
    }

    /// Makes a request in the application's own memory.
    ///
    /// # Safety
    /// As for `new_request`. The [`Request::SIZE`] bytes before `extension` are aligned to 8, and stay ours until
    /// completion.
    #[inline(always)]
    pub unsafe fn place_request(&mut self, extension: NonNull<c_void>) -> (Request, Completion) {
        // SAFETY: the caller's contract.
        unsafe { self.engine.io.requests().place(extension) }
    }

    /// Ends a request that no operation has been given.
    pub fn complete(&mut self, completion: Completion, status: Status, length: usize) {
        completion.set_info(0, length as u64);
        self.engine.io.complete(completion, status);
    }

    /// Gives a request back, once. Its operation goes on.
    #[inline(always)]
    pub fn release(&mut self, request: Request) {
        self.engine.io.requests().release(request);
    }

    /// Whether `next_finished` or `next_event` has anything.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.engine.has_news()
    }

    #[inline]
    pub fn finished_count(&self) -> usize {
        self.engine.io.finished_count()
    }

    /// The oldest request, after the first `skip`, that has completed and had asked to be told.
    #[inline]
    pub fn next_finished(&mut self, skip: usize) -> Option<Finished> {
        self.engine.io.requests().next_finished(skip)
    }

    /// What has come behind an active message takes effect only after that has been taken here.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        let engine = &mut *self.engine;
        engine.protocols.next_event(&mut engine.io)
    }

    /// A call made after `arm` may leave work that no descriptor would announce to the sleeper.
    #[inline]
    fn after_call(&mut self) {
        let engine = &mut *self.engine;
        if self.is_armed
            && (engine.io.ifaces().has_outdated_arm()
                || engine.work() > 0
                || engine.has_news()
                || engine.has_unreported_events
                || !engine.may_sleep())
        {
            self.wake_sleepers();
        }
    }

    fn wake_sleepers(&mut self) {
        self.is_armed = false;
        self.wakeup.iter().for_each(|wakeup| wakeup.wake());
    }

    /// Ends a call that has made an endpoint.
    fn made(&mut self, id: EndpointId) -> EndpointId {
        self.observer.as_mut().and_then(|observer| observer.endpoint(id));
        self.after_call();
        id
    }

    /// Tells every peer that this worker is leaving on purpose, and cancels every request, which `next_finished` then
    /// reports. Dropping does so too.
    pub fn shut_down(&mut self) {
        if !self.maker.is_this_process() {
            return;
        }
        let engine = &mut *self.engine;
        engine.pump();
        engine.apply_changes();
        for id in engine.io.ids() {
            if let Some(main) = engine.io.main(id) {
                engine.io.ifaces().push();
                engine.io.emit(main, Header::Goodbye {}.into());
            }
            engine.retire(id, false);
        }
        engine.protocols.movers.transfers().staging().finish(&mut engine.io);
        engine.protocols.tags.end_receives(&mut engine.io, Status::CANCELED);
    }

    /// For the fuzzer, which plays a peer: writes any frame to the worker's first lane, which must be open.
    #[cfg(feature = "fuzzing")]
    pub fn inject(&mut self, frame: ucx_plugin_api::Frame<'_>) {
        let ifaces = self.engine.io.ifaces();
        let shared = ifaces.ids().find(|&id| ifaces.attr(id).peer_memory);
        shared.map(|id| ifaces.transport(id).send(ucx_plugin_api::Lane(0), frame));
    }
}

fn open_ifaces(context: &Context, worker: WorkerInfo) -> Result<Ifaces> {
    let (mut ifaces, mut failure, mut fatal) = (Ifaces::default(), Error::from(Status::NO_DEVICE), None);
    let job = (context.config(), context.options.expected_endpoints);
    let seat = place(&context.resources, job, |resource| {
        let opened = match &resource.device {
            Some(device) => device.open(worker).map(|transport| ifaces.add(resource, transport, job)),
            None => Shm::open(context.place, worker).map(|shm| ifaces.add_shm(resource, shm, job)),
        };
        let Err(error) = opened else { return true };
        // Going on without a transport would leave peers on a slow path for want of a descriptor.
        if error.status == Status::EXCEEDS_LIMIT && resource.info.traits.scope == Scope::Host {
            fatal = Some(error);
        } else if fatal.is_none() {
            resource.explain(&error);
            failure = error;
        }
        false
    });
    match fatal {
        Some(error) => Err(error),
        None if ifaces.ids().is_empty() => Err(failure),
        None => Ok(ifaces.seated(seat)),
    }
}

impl Drop for Worker {
    /// A forked child leaves everything as it is: the sockets and rings are still its parent's.
    fn drop(&mut self) {
        if self.maker.is_this_process() {
            self.shut_down();
            drop(mem::take(self.engine.io.ifaces()));
            // SAFETY: the fields are not used again. Transports go before the context that holds their plugins.
            unsafe {
                ManuallyDrop::drop(&mut self.connections);
                ManuallyDrop::drop(&mut self.engine);
            }
        }
    }
}
