//! Active messages.

use std::ffi::{c_uint, c_void};
use std::ptr::{self, NonNull};
use std::{mem, slice};

use foldhash::HashMap;
use ucx_abi::*;
use ucx_core::logging::warn_once;
use ucx_core::raw::{
    self, ActiveMessage, ActiveSend, Buffer, Completion, Delivery, EndpointId, MAX_ACTIVE_HEADER, Span,
};
use ucx_plugin_api::{fail, log};

use super::dispatch::Callback;
use super::endpoint::Endpoint;
use super::operation::{Options, Outgoing, issue, operation};
use super::worker::{Held, State, Worker};
use super::{present, required};
use crate::ffi::{guard, report};
use crate::field;

#[derive(Clone, Copy, Default)]
pub enum Handler {
    #[default]
    None,
    WithHeader(ucp_am_recv_callback_t, *mut c_void),
    PayloadOnly(ucp_am_callback_t, *mut c_void),
}

/// A message whose handler is running. It lasts until then, even if the handler is done with its payload.
struct Visit {
    key: usize,
    message: ActiveMessage,
    is_used_up: bool,
}

#[derive(Default)]
pub struct Inbox {
    /// By id.
    handlers: Vec<Handler>,
    visit: Option<Visit>,
    /// By the `data` that the handler was given.
    kept: HashMap<usize, ActiveMessage>,
    tokens: usize,
}

impl Inbox {
    #[inline(always)]
    fn handler(&self, id: u16) -> Handler {
        self.handlers.get(usize::from(id)).copied().unwrap_or_default()
    }

    /// What a handler gets as `data`. With no payload to point to, that is a token which is as aligned as
    /// any payload, and is no address.
    fn data_of(&mut self, message: &mut ActiveMessage) -> *mut c_void {
        if message.rts.is_none() && message.length > 0 {
            return message.data_mut().as_mut_ptr().cast();
        }
        self.tokens += 1;
        ptr::without_provenance_mut(1 << 63 | self.tokens << 21)
    }
}

/// A message that the application has named by its `data`.
enum Kept {
    Visiting,
    Stored(ActiveMessage),
}

impl State {
    fn take_kept(&mut self, data: *mut c_void) -> Option<Kept> {
        if self.active.visit.as_ref().is_some_and(|visit| visit.key == data.addr() && !visit.is_used_up) {
            return Some(Kept::Visiting);
        }
        let stored = self.active.kept.remove(&data.addr());
        if stored.is_none() {
            log!(Error, "{data:p} is not the data of an active message that is still kept");
        }
        stored.map(Kept::Stored)
    }

    fn use_up(&mut self, kept: Kept, last_use: impl FnOnce(&mut raw::Worker, &mut ActiveMessage)) {
        match (kept, &mut self.active.visit) {
            (Kept::Stored(mut message), _) => {
                last_use(&mut self.core, &mut message);
                self.core.release_active(message, Status::OK);
            }
            (Kept::Visiting, Some(visit)) => {
                visit.is_used_up = true;
                last_use(&mut self.core, &mut visit.message);
            }
            (Kept::Visiting, None) => {}
        }
    }
}

/// What a handler is given.
#[derive(Clone, Copy)]
struct Arrival {
    id: u16,
    reply: Option<EndpointId>,
    header: *const [u8],
    data: *mut c_void,
    length: usize,
    /// `UCP_AM_RECV_ATTR_FLAG_DATA` or `UCP_AM_RECV_ATTR_FLAG_RNDV`.
    kind: u64,
}

#[cold]
fn refuse(handler: Handler, id: u16) -> Status {
    if let Handler::PayloadOnly(Some(_), _) = handler {
        warn_once(format!(
            "the handler of active message {id} cannot take a rendezvous; set it with ucp_worker_set_am_recv_handler"
        ));
        return Status::UNSUPPORTED;
    }
    warn_once(format!("dropping active messages with the id {id}, which has no handler"));
    Status::OK
}

impl Held<'_> {
    /// # Safety
    /// The header and the data stay valid during the call.
    #[inline(always)]
    unsafe fn run_handler(&self, Arrival { id, reply, header, data, length, kind }: Arrival) -> Status {
        let (handler, reply_ep) = self.with(|state| {
            let reply_ep = reply.map_or(ptr::null_mut(), |id| state.endpoint(self.worker, id).handle());
            (state.active.handler(id), reply_ep)
        });
        match handler {
            Handler::WithHeader(Some(handle), arg) => {
                let reply = if reply_ep.is_null() { 0 } else { UCP_AM_RECV_ATTR_FIELD_REPLY_EP };
                let param = ucp_am_recv_param_t { recv_attr: kind | reply, reply_ep };
                // SAFETY: the caller's contract, and the application gave the handler and its argument.
                unsafe { handle(arg, header.cast(), header.len(), data, length, &param) }
            }
            Handler::PayloadOnly(Some(handle), arg) if kind != UCP_AM_RECV_ATTR_FLAG_RNDV => {
                // SAFETY: as above.
                unsafe { handle(arg, data, length, reply_ep, UCP_CB_PARAM_FLAG_DATA) }
            }
            _ => refuse(handler, id),
        }
    }

    #[inline(always)]
    pub fn deliver_active(&self, mut message: ActiveMessage) {
        let kind =
            if message.rts.is_some() { UCP_AM_RECV_ATTR_FLAG_RNDV } else { UCP_AM_RECV_ATTR_FLAG_DATA };
        let (id, reply, length) = (message.id, message.reply, message.length);
        let (data, header, outer) = self.with(|state| {
            let data = state.active.data_of(&mut message);
            let outer = state.active.visit.take();
            let visit = state.active.visit.insert(Visit { key: data.addr(), message, is_used_up: false });
            (data, ptr::from_ref(visit.message.header()), outer)
        });
        // SAFETY: the visit keeps the message.
        let status = unsafe { self.run_handler(Arrival { id, reply, header, data, length, kind }) };
        self.with(|state| match mem::replace(&mut state.active.visit, outer) {
            Some(Visit { key, message, is_used_up: false }) if status == Status::IN_PROGRESS => {
                state.active.kept.insert(key, message);
            }
            Some(Visit { message, .. }) => state.core.release_active(message, status.check().into()),
            None => {}
        });
    }
}

pub unsafe fn set_handler(worker: ucp_worker_h, id: u16, handler: Handler) -> ucx_core::Result<()> {
    // SAFETY: the API's contract.
    let worker: &Worker = unsafe { required(worker, "worker") }?;
    worker.require(UCP_FEATURE_AM)?;
    worker.hold().with(|State { active: Inbox { handlers, .. }, .. }| {
        handlers.resize(handlers.len().max(usize::from(id) + 1), Handler::None);
        handlers[usize::from(id)] = handler;
    });
    Ok(())
}

/// Sets or removes the handler for one id. Every message is delivered whole. Unless it is a rendezvous, it comes with
/// `UCP_AM_RECV_ATTR_FLAG_DATA`, and its data may be kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_recv_handler(
    worker: ucp_worker_h,
    param: *const ucp_am_handler_param_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(param, "struct of parameters")?;
        let id = field!(param, UCP_AM_HANDLER_PARAM_FIELD_ID, id).and_then(|id| id.try_into().ok());
        let (Some(id), Some(callback)) = (id, field!(param, UCP_AM_HANDLER_PARAM_FIELD_CB, cb)) else {
            fail!(
                INVALID_PARAM,
                "a handler needs UCP_AM_HANDLER_PARAM_FIELD_CB, and an id up to {}",
                u16::MAX
            );
        };
        let arg = field!(param, UCP_AM_HANDLER_PARAM_FIELD_ARG, arg).unwrap_or_default();
        set_handler(worker, id, Handler::WithHeader(callback, arg))
    })
}

impl Outgoing for ActiveSend<'_> {
    fn feature(self) -> u64 {
        UCP_FEATURE_AM
    }

    #[inline(always)]
    fn attempt(self, core: &mut raw::Worker, endpoint: EndpointId, data: Span) -> Option<Status> {
        // SAFETY: the caller lends the bytes for the call.
        core.try_active_send(endpoint, self, unsafe { data.as_slice() }).then_some(Status::OK)
    }

    fn start(self, core: &mut raw::Worker, endpoint: EndpointId, buffer: Buffer, completion: Completion) {
        core.active_send(endpoint, self, buffer, completion);
    }
}

/// Sends a header and a payload to the peer's handler for `id`. The flags are `ucp_send_am_flags`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nbx(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let options = Options::new(param);
        let (Ok(id), ..=MAX_ACTIVE_HEADER) = (id.try_into(), header_length) else {
            log!(
                Error,
                "an active message has an id up to {} and a header of up to {MAX_ACTIVE_HEADER} bytes",
                u16::MAX
            );
            return Err(Status::INVALID_PARAM);
        };
        let delivery = match [UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV].map(|flag| options.flag(flag)) {
            [false, false] if options.is_prompt() => Delivery::Prompt,
            [false, false] => Delivery::Auto,
            [true, false] => Delivery::Eager,
            [false, true] => Delivery::Rendezvous,
            [true, true] => return Err(Status::INVALID_PARAM),
        };
        let header =
            if header_length == 0 { &[] } else { slice::from_raw_parts(header.cast(), header_length) };
        let send = ActiveSend { id, header, wants_reply: options.flag(UCP_AM_SEND_FLAG_REPLY), delivery };
        issue(Endpoint::of(ep), send, options.data(buffer, count), options)
    })
}

/// Receives the payload that a handler was given as `data_desc`, from inside the handler or after it has
/// kept it. That uses the descriptor up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: ucp_worker_h,
    data_desc: *mut c_void,
    buffer: *mut c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    fn receive(
        core: &mut raw::Worker,
        message: &mut ActiveMessage,
        mut buffer: Buffer,
        completion: Completion,
    ) {
        let stored = match message.rts.take() {
            Some(rts) => return core.receive_active(rts, buffer, completion),
            None if message.length > buffer.len() => Err(Status::MESSAGE_TRUNCATED),
            None => buffer.write(0, message.data(), true),
        };
        drop(buffer);
        core.complete(completion, stored.into(), message.length);
    }
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let (worker, options) = (Worker::of(worker), Options::new(param));
        worker.require(UCP_FEATURE_AM)?;
        let held = worker.hold();
        let into = held.receive_buffer(options.data(buffer, count), options)?;
        let start = |state: &mut State, completion| match state.take_kept(data_desc) {
            Some(kept) => state.use_up(kept, |core, message| {
                receive(core, message, into.lend_as_room(&completion), completion)
            }),
            None => state.core.complete(completion, Status::INVALID_PARAM, 0),
        };
        held.start(options, Callback::Length, start, |request| {
            if let Some(place) = options.receive_info().and_then(|info| NonNull::new(info.length)) {
                place.write(request.length());
            }
        })
    })
}

/// Gives back the data that a handler has kept. A rendezvous is dropped, and its send succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_data_release(worker: ucp_worker_h, data: *mut c_void) {
    // SAFETY: the API's contract.
    let worker = unsafe { Worker::of(worker) };
    guard((), || {
        worker
            .hold()
            .with(|state| state.take_kept(data).into_iter().for_each(|kept| state.use_up(kept, |_, _| {})))
    });
}
