//! Byte streams.

use std::ffi::{c_uint, c_void};
use std::ptr;

use ucx_abi::*;
use ucx_core::raw::{self, Buffer, Completion, EndpointId, Span, StreamReceive};

use super::dispatch::Callback;
use super::endpoint::Endpoint;
use super::operation::{Options, Outgoing, issue, operation};
use super::request::UNDESCRIBED;
use super::worker::Worker;
use crate::ffi::{PANICKED, guard};

#[derive(Clone, Copy)]
struct Streamed;

impl Outgoing for Streamed {
    fn feature(self) -> u64 {
        UCP_FEATURE_STREAM
    }

    #[inline(always)]
    fn attempt(self, core: &mut raw::Worker, endpoint: EndpointId, data: Span) -> Option<Status> {
        // SAFETY: the caller lends the bytes for the call.
        core.try_stream_send(endpoint, unsafe { data.as_slice() }).then_some(Status::OK)
    }

    fn start(self, core: &mut raw::Worker, endpoint: EndpointId, buffer: Buffer, completion: Completion) {
        core.stream_send(endpoint, buffer, completion);
    }
}

/// Appends to the endpoint's stream. The n-th endpoint that a worker makes to a peer is joined to the n-th
/// that the peer makes to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let options = Options::new(param);
        issue(Endpoint::of(ep), Streamed, options.data(buffer, count), options)
    })
}

/// Reads at least one whole element from the stream, or with `UCP_STREAM_RECV_FLAG_WAITALL` all `count`. If
/// that ends within the call, `length` gets the number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    length: *mut usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let (endpoint, options) = (Endpoint::of(ep), Options::new(param));
        endpoint.worker().require(UCP_FEATURE_STREAM)?;
        let (held, data) = (endpoint.worker().hold(), options.data(buffer, count));
        let how = match data.element_size() {
            _ if options.flag(UCP_STREAM_RECV_FLAG_WAITALL) => StreamReceive::WHOLE_BUFFER,
            Some(granule @ 1..) => StreamReceive { granule },
            _ => StreamReceive::ANY_LENGTH,
        };
        let into = held.receive_buffer(data, options)?;
        options.insist_on(|| {
            held.with(|state| state.core.is_stream_ready(endpoint.id, how, into.buffer.len()))
        })?;
        held.start(
            options,
            Callback::Length,
            |state, completion| {
                // How much it will get is not known.
                completion.label(UNDESCRIBED);
                state.core.stream_receive(endpoint.id, how, into.lend(&completion), completion)
            },
            |request| {
                if !length.is_null() {
                    length.write(request.length());
                }
            },
        )
    })
}

/// Lends the next bytes of the stream without a copy, until `ucp_stream_data_release`. Returns NULL if none
/// have arrived, and an error if none will.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_data_nb(ep: ucp_ep_h, length: *mut usize) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let endpoint = Endpoint::of(ep);
        endpoint.worker().require(UCP_FEATURE_STREAM)?;
        endpoint.worker().hold().with(|state| {
            let Some(data) = state.core.take_stream_data(endpoint.id) else {
                return state.core.check(endpoint.id).map(|()| ptr::null_mut());
            };
            let start = data.as_ptr().cast_mut();
            length.write(data.len());
            state.lent_stream_data.insert(start.addr(), data);
            Ok(start.cast())
        })
    })
}

/// Gives back what `ucp_stream_recv_data_nb` lent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_data_release(ep: ucp_ep_h, data: *mut c_void) {
    // SAFETY: the API's contract.
    let worker = unsafe { Endpoint::of(ep) }.worker();
    guard((), || worker.hold().with(|state| drop(state.lent_stream_data.remove(&data.addr()))));
}

/// Lists up to `max_eps` endpoints on whose streams bytes have arrived. Returns how many, or an error status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_worker_poll(
    worker: ucp_worker_h,
    poll_eps: *mut ucp_stream_poll_ep_t,
    max_eps: usize,
    _flags: c_uint,
) -> isize {
    // SAFETY: the API's contract.
    let listed = guard(Err(PANICKED), || unsafe {
        let worker = Worker::of(worker);
        worker.require(UCP_FEATURE_STREAM)?;
        worker.hold().with(|state| {
            let mut count = 0;
            while count < max_eps
                && let Some(id) = state.core.next_readable_stream()
            {
                let Some(endpoint) = state.endpoints.get(&id) else { continue };
                let (ep, user_data) = (endpoint.handle(), endpoint.user_data.get());
                poll_eps.add(count).write(ucp_stream_poll_ep_t {
                    ep,
                    user_data,
                    flags: 0,
                    reserved: [0; 16],
                });
                count += 1;
            }
            Ok(count as isize)
        })
    });
    listed.unwrap_or_else(|status| status.0.into())
}
