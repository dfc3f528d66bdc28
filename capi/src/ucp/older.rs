//! How the calls that came before the `_nbx` family are put in its terms.

use std::ffi::c_void;
use std::mem;

use ucx_abi::*;

use super::request::{ucp_request_check_status, ucp_request_free};
use super::worker::ucp_worker_progress;

/// Options that are built up step by step.
pub struct Param(pub ucp_request_param_t);

impl Param {
    #[inline(always)]
    pub fn new() -> Self {
        // SAFETY: zero is a value of each field.
        Self(unsafe { mem::zeroed() })
    }

    #[inline(always)]
    pub fn of(datatype: ucp_datatype_t) -> Self {
        Self(ucp_request_param_t { datatype, ..Self::new().0 }).set(UCP_OP_ATTR_FIELD_DATATYPE)
    }

    #[inline(always)]
    pub fn set(mut self, bits: ucp_op_attr_t) -> Self {
        self.0.op_attr_mask |= bits;
        self
    }

    #[inline(always)]
    pub fn flags(self, flags: u32) -> Self {
        Self(ucp_request_param_t { flags, ..self.0 }).set(UCP_OP_ATTR_FIELD_FLAGS)
    }

    #[inline(always)]
    pub fn request(self, request: *mut c_void) -> Self {
        Self(ucp_request_param_t { request, ..self.0 }).set(UCP_OP_ATTR_FIELD_REQUEST)
    }

    #[inline(always)]
    pub fn prompt(self) -> Self {
        self.set(UCP_OP_ATTR_FLAG_FAST_CMPL)
    }

    #[inline(always)]
    pub fn reply(self, reply_buffer: *mut c_void) -> Self {
        Self(ucp_request_param_t { reply_buffer, ..self.0 }).set(UCP_OP_ATTR_FIELD_REPLY_BUFFER)
    }

    /// An older callback has no user data, so it travels as that of a `relay`.
    #[inline(always)]
    fn relayed(self, relay: ucp_request_callback_t, older: Option<*mut c_void>) -> Self {
        let Some(user_data) = older else { return self };
        Self(ucp_request_param_t { cb: relay, user_data, ..self.0 })
            .set(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA)
    }

    #[inline(always)]
    pub fn on_send(self, callback: ucp_send_callback_t) -> Self {
        unsafe extern "C" fn relay(request: *mut c_void, status: Status, older: *mut c_void) {
            // SAFETY: `older` is the callback below.
            unsafe {
                mem::transmute::<*mut c_void, ucp_send_callback_t>(older).map(|older| older(request, status))
            };
        }
        self.relayed(ucp_request_callback_t { send: Some(relay) }, callback.map(|older| older as _))
    }

    /// Such a receive returns a request even if it ends at once.
    #[inline(always)]
    pub fn on_tag(self, callback: ucp_tag_recv_callback_t) -> Self {
        unsafe extern "C" fn relay(
            request: *mut c_void,
            status: Status,
            info: *const ucp_tag_recv_info_t,
            older: *mut c_void,
        ) {
            // SAFETY: `older` is the callback below, and `info` is valid.
            unsafe {
                mem::transmute::<*mut c_void, ucp_tag_recv_callback_t>(older)
                    .map(|older| older(request, status, &mut info.read()))
            };
        }
        self.relayed(ucp_request_callback_t { recv: Some(relay) }, callback.map(|older| older as _))
            .set(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
    }

    pub fn on_stream(self, callback: ucp_stream_recv_callback_t) -> Self {
        unsafe extern "C" fn relay(request: *mut c_void, status: Status, length: usize, older: *mut c_void) {
            // SAFETY: `older` is the callback below.
            unsafe {
                mem::transmute::<*mut c_void, ucp_stream_recv_callback_t>(older)
                    .map(|older| older(request, status, length))
            };
        }
        self.relayed(ucp_request_callback_t { recv_stream: Some(relay) }, callback.map(|older| older as _))
    }
}

/// The status of an operation that is left to itself.
#[inline(always)]
pub unsafe fn detach(result: ucs_status_ptr_t) -> Status {
    ptr_status(result).unwrap_or_else(|| {
        // SAFETY: it is a request, and nobody else has it.
        unsafe { ucp_request_free(result) };
        Status::IN_PROGRESS
    })
}

/// Makes progress until an operation of `worker` has ended.
pub unsafe fn wait(worker: ucp_worker_h, result: ucs_status_ptr_t) -> Status {
    // SAFETY: the worker is the request's, and nobody else has the request.
    unsafe {
        while ucp_request_check_status(result) == Status::IN_PROGRESS {
            ucp_worker_progress(worker);
        }
        let status = ucp_request_check_status(result);
        ucp_request_free(result);
        status
    }
}
