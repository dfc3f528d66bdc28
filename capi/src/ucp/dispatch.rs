//! Turns what the core has to report into the application's callbacks.

use std::ffi::c_void;
use std::{mem, ptr};

use ucx_abi::*;
use ucx_core::raw::{Event, Finished, Notice, Request};

use super::worker::Held;

/// Which member of `ucp_request_param_t::cb` an operation calls.
#[derive(Clone, Copy)]
pub enum Callback {
    Send,
    Tag,
    /// A stream receive, or the payload of an active message.
    Length,
}

impl Callback {
    #[inline(always)]
    pub fn notice(self, function: ucp_request_callback_t, user_data: *mut c_void) -> Option<Notice> {
        // SAFETY: every member is a function pointer or null.
        let function = unsafe { function.send }?;
        Some([self as usize, function as usize, user_data.expose_provenance()])
    }
}

pub fn tag_info(request: Request) -> ucp_tag_recv_info_t {
    ucp_tag_recv_info_t { sender_tag: request.tag(), length: request.length() }
}

/// Runs the callback of a request that has completed.
#[inline]
pub fn call([kind, function, user_data]: Notice, request: Request, status: Status) {
    let (handle, user_data) = (request.extension(), ptr::with_exposed_provenance_mut(user_data));
    // SAFETY: `Callback::notice` made the words from a function of the type that `kind` names.
    unsafe {
        let function: ucp_request_callback_t =
            mem::transmute(ptr::with_exposed_provenance::<c_void>(function));
        match kind {
            _ if kind == Callback::Send as usize => function.send.map(|send| send(handle, status, user_data)),
            _ if kind == Callback::Tag as usize => {
                function.recv.map(|recv| recv(handle, status, &tag_info(request), user_data))
            }
            _ => function.recv_stream.map(|recv| recv(handle, status, request.length(), user_data)),
        };
    }
}

impl Held<'_> {
    /// Runs the callbacks of the finished requests after the first `skip`.
    #[inline(always)]
    fn deliver_finished(&self, skip: usize) {
        while let Some(Finished { request, status, notice, released }) =
            self.with(|state| state.core.next_finished(skip))
        {
            if let Some(notice) = notice {
                call(notice, request, self.worker.reported(status));
            }
            if released {
                self.with(|state| state.core.release(request));
            }
        }
    }

    /// Runs `end`, and then the callbacks of just the requests that it has ended.
    pub fn reporting_at_once(&self, end: impl FnOnce(&mut super::worker::State)) {
        let earlier = self.with(|state| state.core.finished_count());
        self.with(end);
        self.deliver_finished(earlier);
    }

    #[inline(never)]
    pub fn deliver_news(&self) {
        self.deliver_finished(0);
        while let Some(event) = self.with(|state| state.core.next_event()) {
            match event {
                Event::Active(message) => self.deliver_active(message),
                Event::Failed { endpoint, status, is_orderly } => {
                    self.deliver_failure(endpoint, status, is_orderly)
                }
                Event::Connection(request) => self.deliver_client(*request),
            }
        }
    }
}
