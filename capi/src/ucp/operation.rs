//! What all `_nbx` calls share: their options, and the choice between ending at once and a request.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use ucx_abi::*;
use ucx_core::raw::{
    self, Buffer, Completion, EndpointId, MemoryKind, Notice, RemoteAccess, RemoteKey, Request, Span,
};

use super::datatype::{Data, Direction};
use super::dispatch::{self, Callback};
use super::endpoint::Endpoint;
use super::gpu::Located;
use super::memory::Memory;
use super::request::UNDESCRIBED;
use super::worker::{Held, State, Worker};
use crate::ffi::{PANICKED, guard};

pub type Outcome = Result<ucs_status_ptr_t, Status>;

/// Runs the body of a call that returns a request or a status.
#[inline(always)]
pub fn operation(body: impl FnOnce() -> Outcome) -> ucs_status_ptr_t {
    // Only a whole word may pass through memory here. Loading one that was stored in parts waits for all
    // earlier stores, and after a send those wait for the peer's cache line.
    guard(
        status_ptr(PANICKED),
        #[inline(always)]
        || body().unwrap_or_else(status_ptr),
    )
}

/// The caller's `ucp_request_param_t`.
#[derive(Clone, Copy)]
pub struct Options(*const ucp_request_param_t);

macro_rules! option {
    ($options:expr, $bit:expr, $field:ident) => {
        // SAFETY: the struct has the fields that its mask names.
        if $options.has($bit) { Some(unsafe { (*$options.0).$field }) } else { None }
    };
}

impl Options {
    /// Only the mask of a struct is read, unless that names more.
    pub const NONE: Self = Self(ptr::from_ref(&0u64).cast());

    #[inline(always)]
    pub unsafe fn new(param: *const ucp_request_param_t) -> Self {
        Self(param)
    }

    #[inline(always)]
    fn has(self, bits: ucp_op_attr_t) -> bool {
        // SAFETY: the contract of `new`.
        unsafe { (*self.0).op_attr_mask & bits != 0 }
    }

    #[inline(always)]
    pub fn flag(self, flag: u32) -> bool {
        option!(self, UCP_OP_ATTR_FIELD_FLAGS, flags).is_some_and(|flags| flags & flag != 0)
    }

    #[inline(always)]
    pub fn datatype(self) -> ucp_datatype_t {
        option!(self, UCP_OP_ATTR_FIELD_DATATYPE, datatype).unwrap_or(ucp_dt_make_contig(1))
    }

    #[inline(always)]
    pub fn reply_buffer(self) -> Option<NonNull<c_void>> {
        option!(self, UCP_OP_ATTR_FIELD_REPLY_BUFFER, reply_buffer).and_then(NonNull::new)
    }

    #[inline(always)]
    pub fn receive_info(self) -> Option<ucp_request_recv_info_t> {
        option!(self, UCP_OP_ATTR_FIELD_RECV_INFO, recv_info)
    }

    /// The caller's elements. They stay valid until the operation ends.
    #[inline(always)]
    pub unsafe fn data(self, start: *const c_void, count: usize) -> Data {
        // SAFETY: the caller's contract.
        unsafe { Data::new(start, count, self.datatype()) }
    }

    #[inline(always)]
    pub fn memory_type(self) -> Option<ucs_memory_type_t> {
        option!(self, UCP_OP_ATTR_FIELD_MEMORY_TYPE, memory_type)
    }

    /// The mapping that the caller has named, which lasts for `'a`.
    pub unsafe fn mapping<'a>(self) -> Option<&'a Memory> {
        let memh = option!(self, UCP_OP_ATTR_FIELD_MEMH, memh)?;
        // SAFETY: the API's contract.
        unsafe { memh.cast::<Memory>().as_ref() }
    }

    /// The datatype, the description and the count of the peer's side.
    pub fn remote(self) -> (Option<ucp_datatype_t>, Option<*const c_void>, Option<usize>) {
        (
            option!(self, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE, remote_datatype),
            option!(self, UCP_OP_ATTR_FIELD_REMOTE, remote),
            option!(self, UCP_OP_ATTR_FIELD_REMOTE_COUNT, remote_count),
        )
    }

    /// Whether the caller is going to wait for the operation.
    #[inline(always)]
    pub fn is_prompt(self) -> bool {
        self.has(UCP_OP_ATTR_FLAG_FAST_CMPL)
    }

    /// Refuses a send or a receive that has to end at once, unless it `is_ready` to.
    #[inline(always)]
    pub fn insist_on(self, is_ready: impl FnOnce() -> bool) -> Result<(), Status> {
        if self.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) && !is_ready() {
            Err(Status::NO_RESOURCE)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    pub fn may_end_without_request(self) -> bool {
        !self.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_REQUEST)
    }

    /// The end of the room that the caller has left for the request.
    #[inline(always)]
    fn own_request(self) -> Result<Option<NonNull<c_void>>, Status> {
        match option!(self, UCP_OP_ATTR_FIELD_REQUEST, request).map(NonNull::new) {
            None => Ok(None),
            Some(Some(own)) if own.cast::<u64>().is_aligned() => Ok(Some(own)),
            Some(_) => Err(Status::INVALID_PARAM),
        }
    }

    #[inline(always)]
    fn notice(self, callback: Callback) -> Option<Notice> {
        let function = option!(self, UCP_OP_ATTR_FIELD_CALLBACK, cb)?;
        callback.notice(
            function,
            option!(self, UCP_OP_ATTR_FIELD_USER_DATA, user_data).unwrap_or(ptr::null_mut()),
        )
    }
}

impl Worker {
    /// The short path of a tagged receive: posts it and returns its request, or does nothing.
    #[inline(always)]
    pub fn try_post(
        &self,
        (tag, mask): (u64, u64),
        data: Data,
        options: Options,
    ) -> Option<ucs_status_ptr_t> {
        let is_plain = !options.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMORY_TYPE);
        let held = self.hold_unlocked(UCP_FEATURE_TAG).filter(|_| is_plain)?;
        let (span, own) = (data.contiguous()?, options.own_request().ok()?);
        // SAFETY: the API's contract on requests is the core's.
        let request = held.with(|state| unsafe { state.core.try_tag_receive(tag, mask, span, own) })?;
        if let Some(notice) = options.notice(Callback::Tag) {
            request.notify(notice);
        }
        Some(request.extension())
    }
}

/// A request of the worker's, or one in the room that the caller has left in front of `own`.
#[inline(always)]
unsafe fn request_at(core: &mut raw::Worker, own: Option<NonNull<c_void>>) -> Option<(Request, Completion)> {
    // SAFETY: the caller's contract.
    unsafe {
        match own {
            None => core.new_request(),
            Some(own) => Some(core.place_request(own)),
        }
    }
}

impl Held<'_> {
    #[inline(always)]
    pub fn new_request(&self, options: Options) -> Result<(Request, Completion), Status> {
        let own = options.own_request()?;
        // SAFETY: the API's contract on requests is the core's.
        self.with(|state| unsafe { request_at(&mut state.core, own) }).ok_or(Status::NO_MEMORY)
    }

    /// Starts an operation. If it ends at once and may, `at_once` sees the request before it goes back.
    #[inline(always)]
    pub fn start(
        &self,
        options: Options,
        callback: Callback,
        start: impl FnOnce(&mut State, Completion),
        at_once: impl FnOnce(Request),
    ) -> Outcome {
        let (request, completion) = self.new_request(options)?;
        self.with(|state| start(state, completion));
        Ok(self.hand_out(request, options, callback, at_once))
    }

    /// What a call returns for an operation that it has started.
    #[inline(always)]
    pub fn hand_out(
        &self,
        request: Request,
        options: Options,
        callback: Callback,
        at_once: impl FnOnce(Request),
    ) -> ucs_status_ptr_t {
        let status = request.status();
        if status != Status::IN_PROGRESS && !options.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL) {
            at_once(request);
            self.with(|state| state.core.release(request));
            return status_ptr(self.worker.reported(status));
        }
        match options.notice(callback) {
            Some(notice) if status == Status::IN_PROGRESS => request.notify(notice),
            Some(notice) => dispatch::call(notice, request, self.worker.reported(status)),
            None => {}
        }
        request.extension()
    }

    /// Starts an operation that has no buffer, and no result but its status.
    #[inline(always)]
    pub fn start_plain(&self, options: Options, start: impl FnOnce(&mut State, Completion)) -> Outcome {
        let start = |state: &mut State, completion: Completion| {
            completion.label(UNDESCRIBED);
            start(state, completion)
        };
        self.start(options, Callback::Send, start, |_| {})
    }
}

/// An operation on an endpoint, with a short path that needs no request.
pub trait Outgoing: Copy {
    fn feature(self) -> u64;

    fn direction(self) -> Direction {
        Direction::Pack
    }

    /// Whether `UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL` applies.
    fn can_be_refused(self) -> bool {
        true
    }

    fn is_get(self) -> bool {
        false
    }

    /// Does all of it, or nothing.
    fn attempt(self, core: &mut raw::Worker, endpoint: EndpointId, data: Span) -> Option<Status>;

    fn start(self, core: &mut raw::Worker, endpoint: EndpointId, buffer: Buffer, completion: Completion);

    /// What a put or a get does, and where.
    fn access(&self) -> Option<(RemoteAccess, &RemoteKey, u64)> {
        None
    }
}

#[inline(always)]
pub fn issue(endpoint: &Endpoint, outgoing: impl Outgoing, data: Data, options: Options) -> Outcome {
    if !options.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMORY_TYPE)
        && let Some(held) = endpoint.worker().hold_unlocked(outgoing.feature())
        && let Some(span) = data.contiguous()
    {
        return match held.with(|state| outgoing.attempt(&mut state.core, endpoint.id, span)) {
            Some(status) => Ok(status_ptr(held.worker.reported(status))),
            None => Ok(issue_apart(endpoint, outgoing, data, options, false)),
        };
    }
    Ok(issue_apart(endpoint, outgoing, data, options, true))
}

#[inline(never)]
fn issue_apart(
    endpoint: &Endpoint,
    outgoing: impl Outgoing,
    data: Data,
    options: Options,
    may_attempt: bool,
) -> ucs_status_ptr_t {
    issue_with_care(endpoint, outgoing, data, options, may_attempt).unwrap_or_else(status_ptr)
}

#[inline(always)]
fn issue_with_care(
    endpoint: &Endpoint,
    outgoing: impl Outgoing,
    data: Data,
    options: Options,
    may_attempt: bool,
) -> Outcome {
    endpoint.worker().require(outgoing.feature())?;
    let (held, id) = (endpoint.worker().hold(), endpoint.id);
    let is_forced = options.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    let attempt = |span| {
        let ended = held.with(|State { core, .. }| match is_forced {
            true => core.insist(id, |core| outgoing.attempt(core, id, span)),
            false => outgoing.attempt(core, id, span),
        });
        ended.map(|status| held.worker.reported(status))
    };
    if may_attempt
        && let Some(access) = outgoing.access()
        && let Some(request) = held.try_join(id, access, data, options)
    {
        return Ok(request.extension());
    }
    if may_attempt && outgoing.is_get() && held.worker.always_calls_back(options) {
        return held.start_with_callback(options, id, outgoing, data);
    }
    let may_attempt = (may_attempt || is_forced) && !options.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    // A span stays in registers, where a buffer would be copied from one place in memory to the next.
    let span = match data.contiguous().filter(|_| held.is_surely_host(options)) {
        Some(span) => span,
        None => match (held.locate(data, options, outgoing.direction())?, data.contiguous()) {
            (Located { kind, buffer: Some(buffer) }, _) => {
                return held.start_outgoing(options, id, outgoing, Located { kind, buffer });
            }
            (Located { kind: MemoryKind::Host, .. }, Some(span)) => span,
            (Located { kind, .. }, _) => {
                let may_gather = may_attempt && matches!(outgoing.direction(), Direction::Pack);
                if let Some(status) = may_gather.then(|| data.with_gathered(attempt)).flatten() {
                    return Ok(status_ptr(status));
                }
                let buffer = data.buffer(outgoing.direction())?;
                return held.start_outgoing(options, id, outgoing, Located { kind, buffer });
            }
        },
    };
    match may_attempt.then(|| attempt(span)).flatten() {
        Some(status) => Ok(status_ptr(status)),
        None => held.start_outgoing(options, id, outgoing, Located::on_host(span)),
    }
}

impl Worker {
    /// With error handling the C original does without shared memory, and its gets take a request. UCXX, whose
    /// workers all have a lock, counts on that.
    #[inline(always)]
    fn always_calls_back(&self, options: Options) -> bool {
        options.notice(Callback::Send).is_some()
            && !options.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
            && self.has_lock()
            && self.handles_errors.load(Relaxed)
    }
}

impl Held<'_> {
    /// The short path of a put or a get on a GPU.
    #[inline(always)]
    fn try_join(
        &self,
        id: EndpointId,
        access: (RemoteAccess, &RemoteKey, u64),
        data: Data,
        options: Options,
    ) -> Option<Request> {
        (self.worker.looks_at_buffers && !options.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)).then_some(())?;
        // SAFETY: the API's contract.
        let region = match unsafe { options.mapping() } {
            Some(Memory::Imported(_)) => return None,
            Some(Memory::Own(region)) => Some(&**region),
            None => None,
        };
        let (span, own) = (data.contiguous()?, options.own_request().ok()?);
        let begin = |core: &mut raw::Worker, kind: MemoryKind| {
            options.memory_type().is_none_or(|stated| stated == kind as ucs_memory_type_t).then_some(())?;
            // SAFETY: the API's contract on requests is the core's.
            let (request, completion) = unsafe { request_at(core, own) }?;
            completion.set_length(span.len());
            completion.label(kind as u8);
            options.notice(Callback::Send).into_iter().for_each(|notice| request.notify(notice));
            Some((request, completion))
        };
        self.with(|state| state.core.try_join(id, access, (span, region), begin))
    }

    /// Starts a get whose callback runs in a later progress call, however soon it ends.
    #[inline(never)]
    fn start_with_callback(
        &self,
        options: Options,
        id: EndpointId,
        get: impl Outgoing,
        data: Data,
    ) -> Outcome {
        let into = self.receive_buffer(data, options)?;
        let (request, completion) = self.new_request(options)?;
        options.notice(Callback::Send).into_iter().for_each(|notice| request.notify(notice));
        self.with(|state| get.start(&mut state.core, id, into.lend(&completion), completion));
        Ok(request.extension())
    }

    #[inline(always)]
    fn start_outgoing(
        &self,
        options: Options,
        id: EndpointId,
        outgoing: impl Outgoing,
        data: Located<impl Into<Buffer>>,
    ) -> Outcome {
        // On an endpoint that has failed, the caller must not be asked to try again.
        options
            .insist_on(|| !outgoing.can_be_refused() || self.with(|state| state.core.check(id).is_err()))?;
        let start = |state: &mut State, completion| {
            outgoing.start(&mut state.core, id, data.lend(&completion), completion)
        };
        self.start(options, Callback::Send, start, |_| {})
    }
}
