//! The operations of a worker.
//!
//! Each `try_` method is a short path: it finishes at once without a request, or does nothing. The others
//! take a [`Completion`] and report everything through it, errors too, perhaps before they return.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::fence;

use ucx_plugin_api::{MemoryKind, Result, Status};

use super::Worker;
use super::call::observed;
use super::engine::Engine;
use super::observer::Call;
use crate::endpoint::{EndpointId, Envelope, List, Operation, RemoteOperation, SendMode, StreamSend};
use crate::memory::buffer::Buffer;
use crate::memory::{Region, RemoteAccess, RemoteKey, RemoteOp, Span};
use crate::proto::am::{ActiveMessage, ActiveSend, RtsId};
use crate::proto::rma::{Rma, blocks};
use crate::proto::stream::{StreamData, StreamReceive};
use crate::proto::tag::{MessageId, Probed};
use crate::proto::transfer::{Receive, Transfer};
use crate::request::{Completion, Request};
use crate::wire::header::Header;

/// Runs `body` if the endpoint can be used, and else ends the operation.
macro_rules! start {
    ($this:ident, $call:expr, $id:ident, $done:ident, |$engine:ident| $body:expr) => {
        observed!($this, $call, |$engine| match $engine.io.check_usable($id) {
            Ok(()) => $body,
            Err(status) => $engine.io.complete($done, status),
        })
    };
}

/// Runs `body`, and then sends what that has for the endpoint that it returns.
macro_rules! receive {
    ($this:ident, $call:expr, |$protocols:pat_param, $io:pat_param| $body:expr) => {
        observed!($this, $call, |engine| {
            let Engine { protocols: $protocols, io: $io, .. } = engine;
            let sender: Option<EndpointId> = $body;
            sender.into_iter().for_each(|sender| engine.answer_now(sender));
        })
    };
}

/// Where the application has room for a request.
type Own = Option<NonNull<c_void>>;

impl Worker {
    /// Runs short paths for a caller that can take no request instead. They then work on every transport, whenever the
    /// transport has room.
    pub fn insist<T>(&mut self, id: EndpointId, attempt: impl FnOnce(&mut Self) -> T) -> T {
        observed!(self, Call::Other, |engine| if engine.io.check_usable(id).is_ok() {
            let has_credit = engine.io.queue(id).reserve();
            engine.io.watch(id);
            engine.pump_now(id);
            engine.heed_throttle(id, has_credit);
        });
        self.engine.io.set_insisting(true);
        let outcome = attempt(self);
        self.engine.io.set_insisting(false);
        observed!(self, Call::Other, |engine| engine.answer_now(id));
        outcome
    }

    #[inline(always)]
    pub fn try_tag_send(&mut self, id: EndpointId, tag: u64, data: &[u8]) -> bool {
        observed!(self, Call::Send("tag_send", id, data.len()), |engine| {
            engine.send_short(id, Header::Eager { tag, length: data.len() as u64 }, &[], data)
        })
    }

    /// With `is_sync` the send completes only once a receive has matched it.
    pub fn tag_send(&mut self, id: EndpointId, tag: u64, is_sync: bool, buffer: Buffer, done: Completion) {
        let mode = if is_sync { SendMode::Synchronous } else { SendMode::Standard };
        self.tag_send_as(id, tag, mode, buffer, done);
    }

    pub fn tag_send_as(&mut self, id: EndpointId, tag: u64, mode: SendMode, data: Buffer, done: Completion) {
        start!(self, Call::Send("tag_send", id, data.len()), id, done, |engine| {
            let (Engine { io, protocols, .. }, short) = (&mut *engine, data.contiguous());
            match short.filter(|_| mode == SendMode::Synchronous) {
                Some(it) if protocols.sends.try_sync(io, id, tag, it.bytes()) => {
                    protocols.sends.await_match(io, id, done)
                }
                _ => engine.submit(id, Operation::Message(Envelope::Tag { tag, mode }, data, done)),
            }
        })
    }

    /// Posts a receive if no message is waiting. Its request is the worker's, or is placed before `own`.
    ///
    /// # Safety
    /// As for [`Worker::new_request`], or with `own` for [`Worker::place_request`].
    #[inline(always)]
    pub unsafe fn try_tag_receive(&mut self, tag: u64, mask: u64, span: Span, own: Own) -> Option<Request> {
        let Engine { io, protocols, .. } = &mut *self.engine;
        if !self.carefree.is_current() || protocols.tags.has_unexpected() {
            std::hint::cold_path();
            return None;
        }
        // SAFETY: the caller's contract.
        let (request, completion) = unsafe {
            match own {
                Some(own) => io.requests().place(own),
                None => io.requests().take_free()?,
            }
        };
        let receive = Receive { buffer: span.into(), completion };
        protocols.tags.try_post(io, [tag, mask], receive).then_some(request)
    }

    /// Receives a message that is waiting, and returns its tag and length.
    #[inline(always)]
    pub fn try_tag_take(&mut self, tag: u64, mask: u64, span: Span) -> Option<(u64, usize)> {
        observed!(self, Call::Receive("tag_recv"), |engine| {
            engine.protocols.tags.try_take(&mut engine.io, tag, mask, span)
        })
    }

    /// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`.
    #[inline(always)]
    pub fn tag_receive(&mut self, tag: u64, mask: u64, buffer: impl Into<Buffer>, completion: Completion) {
        receive!(self, Call::Receive("tag_recv"), |protocols, io| {
            let receive = Receive { buffer: buffer.into(), completion };
            protocols.tags.receive(&mut protocols.movers.rx(io), [tag, mask], receive)
        })
    }

    /// Whether `tag_receive` would end at once.
    pub fn is_tag_ready(&mut self, tag: u64, mask: u64) -> bool {
        self.engine.protocols.tags.is_ready(tag, mask)
    }

    /// Whether `receive_message` would end at once.
    pub fn is_message_ready(&self, message: MessageId) -> bool {
        self.engine.protocols.tags.has_arrived(message)
    }

    /// Whether `stream_receive` would end at once.
    pub fn is_stream_ready(&self, id: EndpointId, how: StreamReceive, room: usize) -> bool {
        self.engine.protocols.streams.is_ready(id, how, room) || self.check(id).is_err()
    }

    /// With `remove`, only [`Worker::receive_message`] can receive the message.
    pub fn probe(&mut self, tag: u64, mask: u64, remove: bool) -> Option<Probed> {
        self.engine.protocols.tags.probe(tag, mask, remove)
    }

    /// Receives a message that a probe has removed.
    pub fn receive_message(&mut self, id: MessageId, buffer: Buffer, completion: Completion) {
        receive!(self, Call::Receive("msg_recv"), |protocols, io| {
            protocols.tags.receive_probed(&mut protocols.movers.rx(io), id, Receive { buffer, completion })
        })
    }

    /// The length of a request, or of its buffer if it is a tag receive that no message has matched.
    pub fn length_of(&self, request: Request) -> usize {
        self.engine.protocols.tags.room_of(request).unwrap_or(request.length())
    }

    /// Ends a tag receive that no message has matched. Other requests go on.
    pub fn cancel(&mut self, request: Request) {
        observed!(self, Call::Other, |engine| engine.protocols.tags.cancel(&mut engine.io, request))
    }

    #[inline(always)]
    pub fn try_active_send(&mut self, id: EndpointId, send: ActiveSend<'_>, data: &[u8]) -> bool {
        observed!(self, Call::Send("am_send", id, data.len()), |engine| {
            let header = send.eager(&mut engine.io, id, data.len());
            matches!(header, Some(header) if engine.send_short(id, header, send.header, data))
        })
    }

    pub fn active_send(&mut self, id: EndpointId, send: ActiveSend<'_>, buffer: Buffer, done: Completion) {
        start!(self, Call::Send("am_send", id, buffer.len()), id, done, |engine| {
            match send.envelope(&mut engine.io, id) {
                Ok(envelope) => engine.submit(id, Operation::Message(envelope, buffer, done)),
                Err(status) => engine.io.complete(done, status),
            }
        })
    }

    /// Receives the data of an active message from its sender.
    pub fn receive_active(&mut self, rts: RtsId, buffer: Buffer, completion: Completion) {
        receive!(self, Call::Receive("msg_recv"), |protocols, io| {
            protocols.active.receive(protocols.movers.rx(io), rts, Receive { buffer, completion })
        })
    }

    /// Takes back an active message's memory. If its data is still with its sender, the send ends with `status`.
    #[inline(always)]
    pub fn release_active(&mut self, message: ActiveMessage, status: Status) {
        if let Some(rts) = message.rts {
            receive!(self, Call::Other, |protocols, io| protocols.active.decline(io, rts, status));
        }
        let Engine { io, protocols, .. } = &mut *self.engine;
        protocols.active.recycle(io.pool(), message);
    }

    #[inline(always)]
    pub fn try_stream_send(&mut self, id: EndpointId, data: &[u8]) -> bool {
        observed!(self, Call::Send("stream_send", id, data.len()), |engine| {
            engine.send_short(id, Header::Stream { length: data.len() as u64 }, &[], data)
        })
    }

    pub fn stream_send(&mut self, id: EndpointId, buffer: Buffer, completion: Completion) {
        start!(self, Call::Send("stream_send", id, buffer.len()), id, completion, |engine| {
            match (StreamSend { buffer, offset: 0, generation: None, completion }) {
                send if send.buffer.is_empty() => engine.io.complete(send.completion, Status::OK),
                send => engine.submit(id, Operation::Stream(send)),
            }
        })
    }

    pub fn stream_receive(&mut self, id: EndpointId, how: StreamReceive, buffer: Buffer, done: Completion) {
        observed!(self, Call::Receive("stream_recv"), |engine| {
            engine.protocols.streams.receive(&mut engine.io, id, how, Receive { buffer, completion: done });
        })
    }

    /// Some of the bytes that have arrived, without a copy.
    pub fn take_stream_data(&mut self, id: EndpointId) -> Option<StreamData> {
        observed!(self, Call::Other, |engine| engine.protocols.streams.take_data(&mut engine.io, id))
    }

    /// An endpoint that has had bytes arrive since it was last returned, and still has some.
    pub fn next_readable_stream(&mut self) -> Option<EndpointId> {
        self.engine.protocols.streams.next_readable()
    }

    /// Needs no call by the peer.
    pub fn unpack_key(&self, id: EndpointId, packed: &[u8]) -> Result<Arc<RemoteKey>> {
        self.context().unpack_key(packed, self.engine.io.scope(id)).map(Arc::new)
    }

    #[inline(always)]
    pub fn try_access(
        &mut self,
        id: EndpointId,
        access: RemoteAccess,
        key: &RemoteKey,
        address: u64,
        local: Span,
    ) -> Option<Status> {
        observed!(self, Call::Access(access, id, local.len()), |engine| {
            engine.protocols.rma.try_access(&mut engine.io, id, RemoteOp { access, key, address }, local)
        })
    }

    /// Issues a put or a get that continues a run between a GPU's allocation and the key's region, with no question to the
    /// driver. `region` is one that the caller says holds the buffer. `begin` makes the operation's request.
    #[inline(always)]
    pub fn try_join(
        &mut self,
        id: EndpointId,
        (access, key, address): (RemoteAccess, &RemoteKey, u64),
        (local, region): (Span, Option<&Region>),
        begin: impl FnOnce(&mut Self, MemoryKind) -> Option<(Request, Completion)>,
    ) -> Option<Request> {
        let (io, op) = (&mut self.engine.io, RemoteOp { access, key, address });
        io.check_usable(id).and(op.check(local.len())).ok().filter(|()| self.carefree.is_current())?;
        let list = blocks::list_for(io, id, op, local.len()).filter(|list| list.recognises(local, region))?;
        let kind = list.kind();
        let (request, completion) = begin(self, kind)?;
        blocks::join(&mut self.engine.io, id, op, local, completion);
        Some(request)
    }

    /// A put, get or atomic. A write completes when its buffer is free; a flush says that it has taken effect.
    pub fn access(
        &mut self,
        id: EndpointId,
        access: RemoteAccess,
        key: &Arc<RemoteKey>,
        address: u64,
        buffer: Buffer,
        completion: Completion,
    ) {
        let (op, length) = (RemoteOp { access, key, address }, buffer.len());
        start!(self, Call::Access(access, id, length), id, completion, |engine| {
            let Engine { io, protocols, .. } = engine;
            if length == 0 && !matches!(access, RemoteAccess::Atomic(_)) {
                io.complete(completion, Status::OK);
            } else if let Err(status) = op.check(length) {
                io.complete(completion, status);
            } else if let Some(into) = buffer.contiguous()
                && Rma::try_ask(io, &mut protocols.movers, id, op, into)
            {
                // It is only a span, which the compiler cannot see.
                std::mem::forget(buffer);
                let transfer = Transfer::new(id, into.into(), Some(completion));
                protocols.rma.asked(io, protocols.movers.transfers(), op, transfer);
            } else if let Some(local) = buffer.gpu().and_then(|it| engine.gather(id, (op, key), it)) {
                blocks::join(&mut engine.io, id, op, local, completion);
            } else {
                let (key, completion) = (key.clone(), Some(completion));
                let operation = Rma::issue(
                    &mut engine.io,
                    id,
                    RemoteOperation { access, key, address, buffer, completion },
                );
                engine.submit(id, operation);
            }
        })
    }

    /// On each endpoint, the operations issued so far take effect before any later one.
    pub fn fence(&mut self) {
        fence(AcqRel);
        observed!(self, Call::Other, |engine| engine.io.fence())
    }

    /// On an endpoint that has failed, this fails only if the failure cost an operation.
    pub fn flush_endpoint(&mut self, id: EndpointId, completion: Completion) {
        observed!(self, Call::Flush, |engine| engine.flush(&[id], completion))
    }

    pub fn flush(&mut self, completion: Completion) {
        observed!(self, Call::Flush, worker => {
            let mut ids = std::mem::take(&mut worker.flushing);
            worker.engine.io.take_list(List::Unflushed, &mut ids);
            worker.engine.flush(&ids, completion);
            ids.clear();
            worker.flushing = ids;
        })
    }
}
