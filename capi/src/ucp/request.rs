//! Requests that a call has returned.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use ucx_abi::*;
use ucx_core::raw::{Completion, MemoryKind, Request};
use ucx_plugin_api::fail;

use super::dispatch::tag_info;
use super::present;
use super::worker::{State, Worker};
use crate::ffi::{copy_text, guard, report};
use crate::{answer, field};

/// Room for what `ucp_request_query` says of a request.
pub const MAX_DESCRIPTION: usize = 128;
/// A request's label holds the kind of its memory, and whether it has its buffer's length as its room, or none at all.
const KIND: u8 = 7;
const HAS_ROOM: u8 = 1 << 3;
pub const UNDESCRIBED: u8 = 1 << 4;

#[inline(always)]
pub fn note_room(completion: &Completion, length: usize) {
    completion.set_room(length);
    completion.label(HAS_ROOM);
}

/// `None` for what a call returns in place of a request.
#[inline(always)]
unsafe fn request_of(handle: *mut c_void) -> Option<Request> {
    let handle = NonNull::new(handle).filter(|_| ptr_status(handle).is_none())?;
    // SAFETY: the API's contract.
    Some(unsafe { Request::from_extension(handle) })
}

/// The status of a request, and `ended` on it once it has one.
#[inline(always)]
unsafe fn test(handle: *mut c_void, ended: impl FnOnce(Request)) -> Status {
    // SAFETY: the API's contract.
    let Some(request) = (unsafe { request_of(handle) }) else { return Status(handle.addr() as i8) };
    let status = request.status();
    if status != Status::IN_PROGRESS {
        ended(request);
    }
    match status {
        // SAFETY: it is a request, whose worker outlives it.
        Status::INVALID_ADDR | Status::UNREACHABLE => unsafe { worker_of(handle) }.reported(status),
        _ => status,
    }
}

/// `handle` is a request, whose worker outlives it.
#[inline(always)]
pub unsafe fn worker_of<'a>(handle: *mut c_void) -> &'a Worker {
    // SAFETY: the caller's contract.
    unsafe {
        let request = Request::from_extension(NonNull::new_unchecked(handle));
        Worker::of(ptr::with_exposed_provenance_mut(request.owner()))
    }
}

#[inline(always)]
pub unsafe fn let_go(handle: *mut c_void, keep_callback: bool) {
    // SAFETY: the API's contract, by which the worker outlives its requests.
    guard((), || unsafe {
        let Some(request) = request_of(handle) else { return };
        worker_of(handle).hold().with(|state| {
            if !keep_callback {
                request.silence();
            }
            if request.is_placed() { state.release_placed(request) } else { state.core.release(request) }
        });
    });
}

impl State {
    /// One of the worker's requests, which from now on counts as the caller's own memory.
    fn allocate(&mut self) -> Option<*mut c_void> {
        // SAFETY: the API's contract on requests is the core's, and a request has room for itself.
        unsafe {
            let (request, completion) = self.core.new_request()?;
            self.core.complete(completion, Status::OK, 0);
            let (request, completion) = self.core.place_request(NonNull::new(request.extension())?);
            self.core.complete(completion, Status::OK, 0);
            self.allocated.insert(request.extension().addr());
            Some(request.extension())
        }
    }

    #[cold]
    fn release_placed(&mut self, request: Request) {
        if self.allocated.remove(&request.extension().addr()) {
            // SAFETY: `allocate` has made it.
            unsafe { request.unplace() };
            self.core.release(request);
        }
    }
}

/// It takes no lock: UCXX calls it under one of its own, for which a callback may be waiting.
fn describe(worker: &Worker, request: Request) -> (MemoryKind, String) {
    let kind = MemoryKind::ALL.get(usize::from(request.label() & KIND)).copied().unwrap_or_default();
    let length = match request.label() {
        label if label & UNDESCRIBED != 0 => return (kind, "no debug info".into()),
        label if label & HAS_ROOM != 0 => request.room(),
        // Only a worker without a lock leaves receives unlabelled.
        _ if worker.has_lock() => request.length(),
        _ => worker.hold().with(|state| state.core.length_of(request)),
    };
    (kind, format!("length {length} in {} memory", kind.name()))
}

/// Returns `UCS_INPROGRESS`, or how the operation ended. It makes no progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_check_status(request: *mut c_void) -> Status {
    // SAFETY: the API's contract.
    unsafe { test(request, |_| {}) }
}

/// Returns the status of a tagged receive, and once it has ended fills `info`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_request_test(
    request: *mut c_void,
    info: *mut ucp_tag_recv_info_t,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        test(request, |request| NonNull::new(info).into_iter().for_each(|info| info.write(tag_info(request))))
    }
}

/// Returns the status of a stream receive, and once it has ended stores how many bytes it got.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_request_test(request: *mut c_void, length: *mut usize) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        test(request, |request| {
            NonNull::new(length).into_iter().for_each(|length| length.write(request.length()))
        })
    }
}

/// Fills the fields of `attr` that its mask names. The memory type is that of the operation's buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_query(request: *mut c_void, attr: *mut ucp_request_attr_t) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(attr, "place for the attributes")?;
        let status = test(request, |_| {});
        answer!(attr, UCP_REQUEST_ATTR_FIELD_STATUS, status = status);
        let Some(found) = request_of(request) else { fail!(INVALID_PARAM, "{request:p} is no request") };
        let (kind, facts) = describe(worker_of(request), found);
        answer!(attr, UCP_REQUEST_ATTR_FIELD_MEM_TYPE, mem_type = kind as ucs_memory_type_t);
        let size = field!(attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE, debug_string_size);
        match (field!(attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING, debug_string), size) {
            (Some(room), Some(size)) => {
                copy_text(format!("request {request:p}: {status}, {facts}"), room, size)
            }
            (Some(_), None) => {
                fail!(INVALID_PARAM, "the description needs UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE")
            }
            (None, _) => {}
        }
        Ok(())
    })
}

/// Ends a tagged receive that no message has matched, with `UCS_ERR_CANCELED`. Any other request goes on.
/// The request must still be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_cancel(worker: ucp_worker_h, request: *mut c_void) {
    // SAFETY: the API's contract.
    guard((), || unsafe {
        let held = Worker::of(worker).hold();
        if let Some(request) = request_of(request).filter(|request| request.status() == Status::IN_PROGRESS) {
            held.reporting_at_once(|state| state.core.cancel(request));
        }
    });
}

/// Gives a request back. If its operation has not ended it goes on, and its callback does not run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_free(request: *mut c_void) {
    // SAFETY: the API's contract.
    unsafe { let_go(request, false) }
}

/// Returns a request for `UCP_OP_ATTR_FIELD_REQUEST` and the `_nbr` calls, or NULL. It serves any number of the worker's
/// operations, one after the other, until `ucp_request_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_alloc(worker: ucp_worker_h) -> *mut c_void {
    // SAFETY: the API's contract.
    let worker = unsafe { worker.cast::<Worker>().as_ref() };
    guard(None, || worker?.hold().with(State::allocate)).unwrap_or_default()
}
