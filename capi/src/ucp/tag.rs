//! Tagged messages.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use ucx_abi::*;
use ucx_core::raw::{self, Buffer, Completion, EndpointId, SendMode, Span, from_word, to_word};

use super::datatype::Direction;
use super::dispatch::{Callback, tag_info};
use super::endpoint::Endpoint;
use super::operation::{Options, Outcome, Outgoing, issue, operation};
use super::request::note_room;
use super::worker::{Held, Worker};
use crate::ffi::guard;

#[derive(Clone, Copy)]
struct Tagged<const IS_SYNC: bool>(ucp_tag_t, Options);

impl<const IS_SYNC: bool> Outgoing for Tagged<IS_SYNC> {
    fn feature(self) -> u64 {
        UCP_FEATURE_TAG
    }

    fn can_be_refused(self) -> bool {
        !IS_SYNC
    }

    #[inline(always)]
    fn attempt(self, core: &mut raw::Worker, endpoint: EndpointId, data: Span) -> Option<Status> {
        // SAFETY: the caller lends the bytes for the call.
        (!IS_SYNC && core.try_tag_send(endpoint, self.0, unsafe { data.as_slice() })).then_some(Status::OK)
    }

    fn start(self, core: &mut raw::Worker, endpoint: EndpointId, buffer: Buffer, completion: Completion) {
        let mode = match IS_SYNC {
            true => SendMode::Synchronous,
            false if self.1.is_prompt() => SendMode::Prompt,
            false => SendMode::Standard,
        };
        core.tag_send_as(endpoint, self.0, mode, buffer, completion);
    }
}

/// Sends a tagged message. It has ended when `buffer` may be reused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let options = Options::new(param);
        issue(Endpoint::of(ep), Tagged::<false>(tag, options), options.data(buffer, count), options)
    })
}

/// Sends a tagged message, and ends only once a receive has matched it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let options = Options::new(param);
        issue(Endpoint::of(ep), Tagged::<true>(tag, options), options.data(buffer, count), options)
    })
}

#[inline(always)]
unsafe fn tell_info(options: Options, info: ucp_tag_recv_info_t) {
    // SAFETY: the API's contract.
    unsafe {
        options
            .receive_info()
            .and_then(|given| NonNull::new(given.tag_info))
            .inspect(|place| place.write(info))
    };
}

impl Held<'_> {
    #[inline(always)]
    unsafe fn receive(&self, options: Options, start: impl FnOnce(&mut raw::Worker, Completion)) -> Outcome {
        self.worker.require(UCP_FEATURE_TAG)?;
        self.start(
            options,
            Callback::Tag,
            #[inline(always)]
            |state, completion| start(&mut state.core, completion),
            // SAFETY: the API's contract.
            |request| unsafe { tell_info(options, tag_info(request)) },
        )
    }
}

/// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `tag_mask`. A longer
/// message than `buffer` holds gives `UCS_ERR_MESSAGE_TRUNCATED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe {
        let (options, wanted) = (Options::new(param), (tag, tag_mask));
        let posted =
            guard(None, || Worker::of(worker).try_post(wanted, options.data(buffer, count), options));
        posted.unwrap_or_else(|| receive_apart(worker, buffer, count, tag, tag_mask, param))
    }
}

/// It has the caller's signature, so that the short path ends in a jump and saves no registers.
#[inline(never)]
unsafe extern "C" fn receive_apart(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let (held, options) = (Worker::of(worker).hold(), Options::new(param));
        let data = options.data(buffer, count);
        options.insist_on(|| held.with(|state| state.core.is_tag_ready(tag, tag_mask)))?;
        // A span stays in registers, where a buffer would be copied from one place in memory to the next.
        if let Some(span) = data.contiguous().filter(|_| held.is_surely_host(options)) {
            if options.may_end_without_request()
                && let Some((sender_tag, length)) =
                    held.with(|state| state.core.try_tag_take(tag, tag_mask, span))
            {
                tell_info(options, ucp_tag_recv_info_t { sender_tag, length });
                return Ok(ptr::null_mut());
            }
            return held.receive(
                options,
                #[inline(always)]
                |core, completion| {
                    note_room(&completion, span.len());
                    core.tag_receive(tag, tag_mask, span, completion)
                },
            );
        }
        if !held.worker.has_lock() && held.is_surely_host(options) {
            let buffer = data.buffer(Direction::Unpack)?;
            return held
                .receive(options, |core, completion| core.tag_receive(tag, tag_mask, buffer, completion));
        }
        let into = held.receive_buffer(data, options)?;
        held.receive(options, |core, completion| {
            core.tag_receive(tag, tag_mask, into.lend_as_room(&completion), completion)
        })
    })
}

/// Looks for a message that has arrived and that no receive has matched, without making progress. Returns
/// NULL if there is none. With `remove`, only `ucp_tag_msg_recv_nbx` can receive it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_probe_nb(
    worker: ucp_worker_h,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    remove: c_int,
    info: *mut ucp_tag_recv_info_t,
) -> ucp_tag_message_h {
    // SAFETY: the API's contract.
    guard(ptr::null_mut(), || unsafe {
        let Some(found) =
            Worker::of(worker).hold().with(|state| state.core.probe(tag, tag_mask, remove != 0))
        else {
            return ptr::null_mut();
        };
        if !info.is_null() {
            info.write(ucp_tag_recv_info_t { sender_tag: found.tag, length: found.length });
        }
        ptr::without_provenance_mut(to_word(found.message) as usize)
    })
}

/// Receives a message that a probe has removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    message: ucp_tag_message_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    let message = from_word(message.addr() as u64);
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let (held, options) = (Worker::of(worker).hold(), Options::new(param));
        options.insist_on(|| held.with(|state| state.core.is_message_ready(message)))?;
        let into = held.receive_buffer(options.data(buffer, count), options)?;
        held.receive(options, |core, completion| {
            core.receive_message(message, into.lend_as_room(&completion), completion)
        })
    })
}
