//! The older calls for messages and streams.

use std::ffi::{c_uint, c_void};
use std::ptr;

use ucx_abi::*;

use super::am::{Handler, set_handler, ucp_am_send_nbx};
use super::older::Param;
use super::stream::{ucp_stream_recv_nbx, ucp_stream_send_nbx};
use super::tag::{ucp_tag_msg_recv_nbx, ucp_tag_recv_nbx, ucp_tag_send_nbx, ucp_tag_send_sync_nbx};
use crate::ffi::report;

/// Sends a tagged message, as `ucp_tag_send_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { ucp_tag_send_nbx(ep, buffer, count, tag, &Param::of(datatype).on_send(cb).0) }
}

/// Sends a tagged message with the caller's own request, which is in use if it returns `UCS_INPROGRESS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbr(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    request: *mut c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        ptr_status(ucp_tag_send_nbx(ep, buffer, count, tag, &Param::of(datatype).request(request).prompt().0))
            .unwrap_or(Status::IN_PROGRESS)
    }
}

/// Sends a tagged message, as `ucp_tag_send_sync_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { ucp_tag_send_sync_nbx(ep, buffer, count, tag, &Param::of(datatype).on_send(cb).0) }
}

/// Receives a tagged message. It returns a request and runs `cb` even if the message is there already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nb(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &Param::of(datatype).on_tag(cb).0) }
}

/// Receives a tagged message with the caller's own request, which then tells how it went.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbr(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    request: *mut c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        let param = Param::of(datatype).request(request).on_tag(None);
        ptr_status(ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param.0)).unwrap_or(Status::OK)
    }
}

/// Receives a message that a probe has removed. It always returns a request and runs `cb`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nb(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    message: ucp_tag_message_h,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { ucp_tag_msg_recv_nbx(worker, buffer, count, message, &Param::of(datatype).on_tag(cb).0) }
}

/// Appends to a stream, as `ucp_stream_send_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_send_callback_t,
    flags: c_uint,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { ucp_stream_send_nbx(ep, buffer, count, &Param::of(datatype).flags(flags).on_send(cb).0) }
}

/// Reads from a stream, as `ucp_stream_recv_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nb(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_stream_recv_callback_t,
    length: *mut usize,
    flags: c_uint,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe {
        ucp_stream_recv_nbx(ep, buffer, count, length, &Param::of(datatype).flags(flags).on_stream(cb).0)
    }
}

/// Sends an active message with no header, and never by rendezvous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nb(
    ep: ucp_ep_h,
    id: u16,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_send_callback_t,
    flags: c_uint,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe {
        let param = Param::of(datatype).flags(flags | UCP_AM_SEND_FLAG_EAGER).on_send(cb);
        ucp_am_send_nbx(ep, id.into(), ptr::null(), 0, buffer, count, &param.0)
    }
}

/// Sets or removes the handler for the messages of `ucp_am_send_nb`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_handler(
    worker: ucp_worker_h,
    id: u16,
    cb: ucp_am_callback_t,
    arg: *mut c_void,
    _flags: u32,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { report(|| set_handler(worker, id, Handler::PayloadOnly(cb, arg))) }
}
