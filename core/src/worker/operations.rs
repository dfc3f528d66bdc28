//! The operations of a worker.
//!
//! Each `try_` method is a short path: it finishes at once without a request, or does nothing. The others
//! take a [`Completion`] and report everything through it, errors too, perhaps before they return.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use ucx_plugin_api::{Result, Status};

use super::Worker;
use super::observer::{Call, observed};
use crate::iface::Ifaces;
use crate::memory::RemoteKey;
use crate::memory::buffer::{Buffer, Span};
use crate::proto::{
    ActiveMessage, ActiveSend, EndpointId, MessageId, Probed, Protocols, RemoteAccess, SendMode, StreamData,
    StreamReceive,
};
use crate::request::{Completion, Request};

impl Worker {
    #[inline]
    fn start(
        &mut self,
        endpoint: EndpointId,
        completion: Completion,
        start: impl FnOnce(&mut Protocols, &mut Ifaces, Completion),
    ) {
        match self.protocols.check_usable(endpoint) {
            Ok(()) => start(&mut self.protocols, &mut self.ifaces, completion),
            Err(status) => self.protocols.requests.complete(completion, status),
        }
    }

    /// Runs short paths for a caller that can take no request instead. They then work on every transport, whenever the
    /// transport has room.
    pub fn insist<T>(&mut self, endpoint: EndpointId, attempt: impl FnOnce(&mut Self) -> T) -> T {
        observed!(self, Call::Other, |worker| worker.protocols.insist(&mut worker.ifaces, endpoint));
        self.protocols.is_insisting = true;
        let outcome = attempt(self);
        self.protocols.is_insisting = false;
        outcome
    }

    #[inline(always)]
    pub fn try_tag_send(&mut self, endpoint: EndpointId, tag: u64, data: &[u8]) -> bool {
        observed!(self, Call::Send("tag_send", endpoint, data.len()), |worker| {
            worker.protocols.try_tag_send(&mut worker.ifaces, endpoint, tag, data)
        })
    }

    /// With `is_sync` the send completes only once a receive has matched it.
    pub fn tag_send(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        is_sync: bool,
        buffer: Buffer,
        completion: Completion,
    ) {
        let mode = if is_sync { SendMode::Synchronous } else { SendMode::Standard };
        self.tag_send_as(endpoint, tag, mode, buffer, completion);
    }

    pub fn tag_send_as(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        mode: SendMode,
        buffer: Buffer,
        completion: Completion,
    ) {
        observed!(self, Call::Send("tag_send", endpoint, buffer.len()), |worker| {
            worker.start(endpoint, completion, |protocols, ifaces, completion| {
                protocols.tag_send(ifaces, endpoint, tag, mode, buffer, completion);
            });
        })
    }

    /// Posts a receive if no message is waiting. Its request is the worker's, or is placed before `own`.
    ///
    /// # Safety
    /// As for [`Worker::new_request`], or with `own` for [`Worker::place_request`].
    #[inline(always)]
    pub unsafe fn try_tag_receive(
        &mut self,
        tag: u64,
        mask: u64,
        span: Span,
        own: Option<NonNull<c_void>>,
    ) -> Option<Request> {
        let protocols = &mut *self.protocols;
        if !self.carefree.is_current() || protocols.has_unexpected() {
            return None;
        }
        // SAFETY: the caller's contract.
        let (request, completion) = unsafe {
            match own {
                Some(own) => protocols.requests.place(own),
                None => protocols.requests.take_spare()?,
            }
        };
        protocols.try_post(tag, mask, span, completion).then_some(request)
    }

    /// Receives a message that is waiting, and returns its tag and length.
    #[inline(always)]
    pub fn try_tag_take(&mut self, tag: u64, mask: u64, span: Span) -> Option<(u64, usize)> {
        observed!(self, Call::Receive("tag_recv"), |worker| { worker.protocols.try_take(tag, mask, span) })
    }

    /// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`.
    #[inline(always)]
    pub fn tag_receive(&mut self, tag: u64, mask: u64, buffer: impl Into<Buffer>, completion: Completion) {
        observed!(self, Call::Receive("tag_recv"), |worker| {
            worker.protocols.tag_receive(&mut worker.ifaces, tag, mask, buffer, completion);
        })
    }

    /// Whether `tag_receive` would end at once.
    pub fn is_tag_ready(&mut self, tag: u64, mask: u64) -> bool {
        self.protocols.is_tag_ready(tag, mask)
    }

    /// Whether `receive_message` would end at once.
    pub fn is_message_ready(&self, message: MessageId) -> bool {
        self.protocols.has_arrived(message)
    }

    /// Whether `stream_receive` would end at once.
    pub fn is_stream_ready(&self, endpoint: EndpointId, how: StreamReceive, room: usize) -> bool {
        self.protocols.is_stream_ready(endpoint, how, room)
    }

    /// With `remove`, only [`Worker::receive_message`] can receive the message.
    pub fn probe(&mut self, tag: u64, mask: u64, remove: bool) -> Option<Probed> {
        self.protocols.probe(tag, mask, remove)
    }

    /// Receives a message that a probe has removed, or the data that an active message offers.
    pub fn receive_message(&mut self, message: MessageId, buffer: Buffer, completion: Completion) {
        observed!(self, Call::Receive("msg_recv"), |worker| {
            worker.protocols.receive_message(&mut worker.ifaces, message, buffer, completion);
        })
    }

    /// Ends a tag receive that no message has matched. Other requests go on.
    pub fn cancel(&mut self, request: Request) {
        observed!(self, Call::Other, |worker| worker.protocols.cancel(request))
    }

    #[inline(always)]
    pub fn try_active_send(&mut self, endpoint: EndpointId, send: ActiveSend<'_>, data: &[u8]) -> bool {
        observed!(self, Call::Send("am_send", endpoint, data.len()), |worker| {
            worker.protocols.try_active_send(&mut worker.ifaces, endpoint, send, data)
        })
    }

    pub fn active_send(
        &mut self,
        endpoint: EndpointId,
        send: ActiveSend<'_>,
        buffer: Buffer,
        completion: Completion,
    ) {
        observed!(self, Call::Send("am_send", endpoint, buffer.len()), |worker| {
            worker.start(endpoint, completion, |protocols, ifaces, completion| {
                protocols.active_send(ifaces, endpoint, send, buffer, completion);
            });
        })
    }

    /// Takes back an active message's memory. If its offer has not been received, the send ends with `status`.
    #[inline(always)]
    pub fn release_active(&mut self, message: ActiveMessage, status: Status) {
        if let Some(offer) = message.offer {
            observed!(self, Call::Other, |worker| worker.protocols.decline_message(
                &mut worker.ifaces,
                offer,
                status
            ));
        }
        self.protocols.recycle_active(message);
    }

    #[inline(always)]
    pub fn try_stream_send(&mut self, endpoint: EndpointId, data: &[u8]) -> bool {
        observed!(self, Call::Send("stream_send", endpoint, data.len()), |worker| {
            worker.protocols.try_stream_send(&mut worker.ifaces, endpoint, data)
        })
    }

    pub fn stream_send(&mut self, endpoint: EndpointId, buffer: Buffer, completion: Completion) {
        observed!(self, Call::Send("stream_send", endpoint, buffer.len()), |worker| {
            worker.start(endpoint, completion, |protocols, ifaces, completion| {
                protocols.stream_send(ifaces, endpoint, buffer, completion)
            });
        })
    }

    pub fn stream_receive(
        &mut self,
        endpoint: EndpointId,
        how: StreamReceive,
        buffer: Buffer,
        completion: Completion,
    ) {
        observed!(self, Call::Receive("stream_recv"), |worker| {
            worker.protocols.stream_receive(endpoint, how, buffer, completion);
        })
    }

    /// Some of the bytes that have arrived, without a copy.
    pub fn take_stream_data(&mut self, endpoint: EndpointId) -> Option<StreamData> {
        observed!(self, Call::Other, |worker| worker.protocols.take_stream_data(endpoint))
    }

    /// An endpoint that has had bytes arrive since it was last returned, and still has some.
    pub fn next_readable_stream(&mut self) -> Option<EndpointId> {
        self.protocols.next_readable_stream()
    }

    /// Needs no call by the peer.
    pub fn unpack_key(&self, endpoint: EndpointId, packed: &[u8]) -> Result<Arc<RemoteKey>> {
        self.protocols.unpack_key(endpoint, packed).map(Arc::new)
    }

    #[inline(always)]
    pub fn try_access(
        &mut self,
        endpoint: EndpointId,
        access: RemoteAccess,
        key: &RemoteKey,
        address: u64,
        local: Span,
    ) -> Option<Status> {
        observed!(self, Call::Access(access, endpoint, local.len()), |worker| {
            worker.protocols.try_access(&mut worker.ifaces, endpoint, access, key, address, local)
        })
    }

    /// A put, get or atomic. A write completes when its buffer is free; a flush says that it has taken effect.
    pub fn access(
        &mut self,
        endpoint: EndpointId,
        access: RemoteAccess,
        key: &Arc<RemoteKey>,
        address: u64,
        buffer: Buffer,
        completion: Completion,
    ) {
        observed!(self, Call::Access(access, endpoint, buffer.len()), |worker| {
            worker.start(endpoint, completion, |protocols, ifaces, completion| {
                protocols.access(ifaces, endpoint, access, (key, address), buffer, completion);
            });
        })
    }

    /// On each endpoint, the operations issued so far take effect before any later one.
    pub fn fence(&mut self) {
        observed!(self, Call::Other, |worker| worker.protocols.fence())
    }

    /// On an endpoint that has failed, this fails only if the failure cost an operation.
    pub fn flush_endpoint(&mut self, endpoint: EndpointId, completion: Completion) {
        observed!(self, Call::Flush, |worker| {
            worker.protocols.flush(&mut worker.ifaces, &[endpoint], completion);
        })
    }

    pub fn flush(&mut self, completion: Completion) {
        observed!(self, Call::Flush, |worker| {
            worker.protocols.flush_worker(&mut worker.ifaces, completion);
        })
    }
}
