//! Workers.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_uint};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use libc::FILE;
use slab::Slab;
use ucx_abi::*;
use ucx_core::raw::{
    self, Address, EndpointId, ListenerId, MAX_ACTIVE_HEADER, RuntimeWatch, StreamData, Wakeup, WorkerOptions,
};
use ucx_plugin_api::{fail, log};

use super::context::Context;
use super::endpoint::Endpoint;
use super::gpu::MemoryTypes;
use super::heartbeat::Heartbeat;
use super::listener::Listener;
use super::{am, hand_over, packed, present, request, required, sgl};
use crate::ffi::{fixed_text, guard, print, report, text};
use crate::lock::{Guard, Lock};
use crate::{answer, field};

/// Less than is taken. MPICH makes it its eager limit, and its buffers have this size.
const STATED_ACTIVE_HEADER: usize = 16 << 10;
const _: () = assert!(STATED_ACTIVE_HEADER <= MAX_ACTIVE_HEADER);

pub struct Worker {
    /// The features, or none if calls need the lock: one test then admits a call to the short path.
    unlocked_features: u64,
    /// These take their place on a machine with GPUs, and count only until a GPU's runtime is loaded.
    watched_features: u64,
    /// Whether a buffer may be something other than this process's host memory.
    pub looks_at_buffers: bool,
    pub memory_types: MemoryTypes,
    features: u64,
    /// Only for `UCS_THREAD_MODE_MULTI`. Callbacks run under it, and may call back in.
    lock: Option<Box<Lock>>,
    state: UnsafeCell<State>,
    pub wakeup: Option<Arc<Wakeup>>,
    pub reports_to_epoll_set: bool,
    /// Whether it has made an endpoint with error handling, and whether one from a worker's address.
    pub handles_errors: AtomicBool,
    pub handles_errors_by_address: AtomicBool,
    pub client_id: u64,
    thread_mode: ucs_thread_mode_t,
    name: String,
}

/// Aligned, so that threads which wait for the lock read nothing that its holder writes.
#[repr(align(128))]
pub struct State {
    /// Dropped before the core, whose requests they hold.
    pub lists: Slab<sgl::Pending>,
    pub core: raw::Worker,
    pub runtime_watch: RuntimeWatch,
    pub heartbeat: Option<Heartbeat>,
    /// These two maps own what the handles point to.
    pub endpoints: HashMap<EndpointId, Rc<Endpoint>>,
    pub listeners: HashMap<ListenerId, Rc<Listener>>,
    pub active: am::Inbox,
    /// By the pointer that the caller was given.
    pub lent_stream_data: HashMap<usize, StreamData>,
    /// The requests that `ucp_request_alloc` has given out.
    pub allocated: HashSet<usize>,
    /// The strings that `ucp_ep_query` has given out.
    pub names: HashSet<CString>,
}

/// The right to use a worker on this thread.
pub struct Held<'a> {
    pub worker: &'a Worker,
    lock: Option<Guard<'a>>,
}

impl Worker {
    #[inline(always)]
    pub unsafe fn of<'a>(handle: ucp_worker_h) -> &'a Self {
        // SAFETY: the API's contract.
        unsafe { &*handle.cast() }
    }

    #[inline(always)]
    pub fn hold(&self) -> Held<'_> {
        Held { worker: self, lock: self.lock.as_deref().map(Lock::take) }
    }

    pub fn hold_after_others(&self) -> Held<'_> {
        self.lock.iter().for_each(|lock| lock.stand_back());
        self.hold()
    }

    #[inline(always)]
    fn hold_if_free(&self) -> Option<Held<'_>> {
        let guard = self.lock.as_deref().map_or(Some(None), |lock| lock.take_if_free().map(Some))?;
        Some(Held { worker: self, lock: guard })
    }

    /// Holds a worker that needs no lock, has `feature`, and is given only host memory.
    #[inline(always)]
    pub fn hold_unlocked(&self, feature: u64) -> Option<Held<'_>> {
        let held = || Held { worker: self, lock: None };
        let is_watched = || {
            std::hint::cold_path();
            self.watched_features & feature != 0 && held().with(|state| state.runtime_watch.is_quiet())
        };
        (self.unlocked_features & feature != 0 || is_watched()).then(held)
    }

    #[inline(always)]
    pub fn has_lock(&self) -> bool {
        self.lock.is_some()
    }

    #[inline(always)]
    pub fn may_import(&self) -> bool {
        self.features & UCP_FEATURE_EXPORTED_MEMH != 0
    }

    /// How the end of an operation is reported. A program that handles its peers' failures, as NIXL does, knows a peer
    /// that has left only by the statuses of a lost connection, since the C original gives no others.
    #[inline(always)]
    pub fn reported(&self, status: Status) -> Status {
        if !status.is_error() {
            return status;
        }
        std::hint::cold_path();
        match status {
            Status::INVALID_ADDR if self.handles_errors.load(Relaxed) => Status::CONNECTION_RESET,
            Status::UNREACHABLE if self.handles_errors_by_address.load(Relaxed) => Status::NOT_CONNECTED,
            _ => status,
        }
    }

    /// Makes progress without running callbacks.
    pub fn serve_peers(&self) {
        // A worker that sleeps has to see all its events in `ucp_worker_progress`.
        if self.wakeup.is_none() {
            guard(0, || self.hold().with(|state| state.core.progress()));
        }
    }

    #[inline(always)]
    pub fn require(&self, feature: u64) -> Result<(), Status> {
        #[cold]
        fn refuse(feature: u64) -> Status {
            const NAMES: [&str; 7] = ["TAG", "RMA", "AMO32", "AMO64", "WAKEUP", "STREAM", "AM"];
            let name = NAMES[feature.trailing_zeros() as usize];
            log!(Error, "the call needs UCP_FEATURE_{name}; add it to the features given to ucp_init");
            Status::INVALID_PARAM
        }
        if self.features & feature != 0 { Ok(()) } else { Err(refuse(feature)) }
    }
}

impl Held<'_> {
    /// Ends a progress call. A thread that is spinning in vain yields its core, but never with the lock.
    #[inline(always)]
    fn release(mut self) {
        if let Some(guard) = self.lock.take() {
            let should_yield = self.with(|state| state.core.should_yield());
            drop(guard);
            if should_yield && self.worker.lock.as_ref().is_some_and(|lock| !lock.is_mine()) {
                raw::yield_core();
            }
        }
    }

    /// `body` must not run a callback of the application, which may come here again.
    #[inline(always)]
    pub fn with<T>(&self, body: impl FnOnce(&mut State) -> T) -> T {
        // SAFETY: the lock, or else the worker's thread mode, keeps other threads out, and no `body` nests.
        body(unsafe { &mut *self.worker.state.get() })
    }
}

/// Makes a worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_create(
    context: ucp_context_h,
    params: *const ucp_worker_params_t,
    worker: *mut ucp_worker_h,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let Context { core, features, memory_types, .. } = required(context, "context")?;
        present(params, "struct of parameters").and(present(worker, "place for the worker"))?;
        let thread_mode =
            field!(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, thread_mode).unwrap_or(UCS_THREAD_MODE_SINGLE);
        if thread_mode >= UCS_THREAD_MODE_LAST {
            fail!(INVALID_PARAM, "{thread_mode} is not a thread mode");
        }
        // Requests carry the worker's address, so that comes first.
        let place = Box::<Worker>::new_uninit();
        let needs_lock = thread_mode == UCS_THREAD_MODE_MULTI;
        let options = WorkerOptions {
            may_sleep: features & UCP_FEATURE_WAKEUP != 0,
            active_alignment: field!(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, am_alignment).unwrap_or(1),
            request_owner: place.as_ptr().addr(),
            is_locked: needs_lock,
        };
        let looks_at_buffers = core.plugins().may_meet_gpus() || features & UCP_FEATURE_EXPORTED_MEMH != 0;
        let core = raw::Worker::new(core, options)?;
        let wakeup = core.wakeup().cloned();
        let name = field!(params, UCP_WORKER_PARAM_FIELD_NAME, name).and_then(|name| text(name));
        let made = Worker {
            unlocked_features: if needs_lock || looks_at_buffers { 0 } else { *features },
            watched_features: if needs_lock { 0 } else { *features },
            looks_at_buffers,
            memory_types: *memory_types,
            features: *features,
            lock: needs_lock.then(Box::default),
            reports_to_epoll_set: wakeup
                .as_ref()
                .map_or(Ok(false), |wakeup| super::wakeup::join_epoll_set(wakeup, params))?,
            wakeup,
            handles_errors: AtomicBool::new(false),
            handles_errors_by_address: AtomicBool::new(false),
            client_id: field!(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, client_id).unwrap_or(0),
            thread_mode,
            name: name.map_or_else(
                || format!("{}:{}", ucx_core::logging::host_name(), std::process::id()),
                String::from,
            ),
            state: UnsafeCell::new(State {
                lists: Slab::new(),
                core,
                runtime_watch: RuntimeWatch::default(),
                heartbeat: None,
                endpoints: HashMap::default(),
                listeners: HashMap::default(),
                active: am::Inbox::default(),
                lent_stream_data: HashMap::default(),
                allocated: HashSet::default(),
                names: HashSet::default(),
            }),
        };
        let made = Box::into_raw(Box::write(place, made));
        worker.write(ptr::with_exposed_provenance_mut(made.expose_provenance()));
        Ok(())
    })
}

/// Frees a worker with its endpoints, listeners and requests. No callback runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_destroy(worker: ucp_worker_h) {
    if !worker.is_null() {
        // SAFETY: the API's contract.
        guard((), || drop(unsafe { Box::from_raw(worker.cast::<Worker>()) }));
    }
}

/// Moves all of the worker's operations on and runs their callbacks, without blocking. Returns 0 if nothing
/// happened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_progress(worker: ucp_worker_h) -> c_uint {
    guard(0, || {
        // SAFETY: the API's contract.
        let Some(held) = unsafe { Worker::of(worker) }.hold_if_free() else { return 0 };
        let (mut events, has_news) = held.with(|state| (state.core.progress(), state.core.has_news()));
        if has_news {
            held.deliver_news();
            events = events.max(1);
        }
        held.release();
        // Each lane delivers a bounded batch.
        events as c_uint
    })
}

/// Fills the fields of `attr` that its mask names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_query(worker: ucp_worker_h, attr: *mut ucp_worker_attr_t) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let worker: &Worker = required(worker, "worker")?;
        present(attr, "place for the attributes")?;
        answer!(attr, UCP_WORKER_ATTR_FIELD_THREAD_MODE, thread_mode = worker.thread_mode);
        answer!(attr, UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER, max_am_header = STATED_ACTIVE_HEADER);
        answer!(attr, UCP_WORKER_ATTR_FIELD_NAME, name = fixed_text(&worker.name));
        answer!(attr, UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING, max_debug_string = request::MAX_DESCRIPTION);
        if (*attr).field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS == 0 {
            return Ok(());
        }
        let flags = field!(attr, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS, address_flags).unwrap_or(0);
        let address =
            worker.hold().with(|state| state.core.address(flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY != 0));
        hand_over(&address.pack(), (&raw mut (*attr).address).cast(), &raw mut (*attr).address_length)
    })
}

/// Frees an address that `ucp_worker_query` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_release_address(_worker: ucp_worker_h, address: *mut ucp_address_t) {
    // SAFETY: the API's contract.
    unsafe { libc::free(address.cast()) }
}

pub unsafe fn unpack_address(address: *const ucp_address_t) -> ucx_core::Result<Address> {
    // SAFETY: the API's contract.
    Address::unpack(unsafe { packed(address.cast(), Address::packed_length) }?)
}

/// Tells whose address this is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_address_query(
    address: *mut ucp_address_t,
    attr: *mut ucp_worker_address_attr_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(attr, "place for the attributes")?;
        answer!(attr, UCP_WORKER_ADDRESS_ATTR_FIELD_UID, worker_uid = unpack_address(address)?.worker_id());
        Ok(())
    })
}

/// Describes the worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_print_info(worker: ucp_worker_h, stream: *mut FILE) {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let worker: &Worker = required(worker, "worker")?;
        let (address, endpoints) =
            worker.hold().with(|state| (state.core.address(false), state.endpoints.len()));
        let (name, bytes) = (&worker.name, address.pack().len());
        print(
            stream,
            format_args!(
                "#\n# UCP worker '{name}'\n#\n#     address: {bytes} bytes\n#   endpoints: {endpoints}\n#\n"
            ),
        );
        Ok(())
    });
}
