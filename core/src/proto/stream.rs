//! Streams: bytes from one endpoint to its other side, with no boundaries.

use std::collections::VecDeque;

use ucx_plugin_api::Status;

use super::endpoint::Owner;
use super::inbound::Outcome;
use super::link::{Outflow, Payload, Then};
use super::order::Generation;
use super::outbound::Operation;
use super::{EndpointId, LinkId, Protocols};
use crate::iface::Ifaces;
use crate::memory::buffer::Buffer;
use crate::request::Completion;
use crate::wire::header::{HOLD_STREAM, Header};

/// Bytes that wait for a receive are kept in chunks of at least this size.
const CHUNK: usize = 4096;

#[derive(Default)]
pub struct Stream {
    /// The sends that have left the outbox.
    pub outgoing: VecDeque<StreamSend>,
    /// Empty while there are bytes in `unread`.
    pub posted: VecDeque<Posted>,
    pub unread: VecDeque<StreamData>,
    is_listed: bool,
}

pub struct StreamSend {
    buffer: Buffer,
    /// How much has gone.
    offset: usize,
    generation: Generation,
    pub completion: Completion,
}

#[derive(Clone, Copy)]
pub struct StreamReceive {
    /// The receive ends only at a multiple of this many bytes, or when its buffer is full.
    pub granule: usize,
}

impl StreamReceive {
    pub const ANY_LENGTH: Self = Self { granule: 1 };
    pub const WHOLE_BUFFER: Self = Self { granule: usize::MAX };
}

pub struct Posted {
    buffer: Buffer,
    filled: usize,
    granule: usize,
    status: Status,
    completion: Completion,
}

/// Bytes of a stream. They do not move when this does.
pub struct StreamData {
    bytes: Vec<u8>,
    start: usize,
}

impl std::ops::Deref for StreamData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl Posted {
    /// Returns how many bytes it took.
    fn fill(&mut self, bytes: &[u8]) -> usize {
        let length = bytes.len().min(self.buffer.len() - self.filled);
        if let Err(status) = self.buffer.write(self.filled, &bytes[..length], false) {
            self.status = status;
        }
        self.filled += length;
        length
    }

    fn is_full(&self) -> bool {
        self.filled == self.buffer.len()
    }

    fn may_end(&self) -> bool {
        self.is_full() || (self.filled > 0 && self.filled.is_multiple_of(self.granule))
    }
}

impl Protocols {
    #[inline(always)]
    pub fn try_stream_send(&mut self, ifaces: &mut Ifaces, id: EndpointId, data: &[u8]) -> bool {
        self.express(ifaces, id, Header::Stream { length: data.len() as u64 }, &[], data)
    }

    pub fn stream_send(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        buffer: Buffer,
        completion: Completion,
    ) {
        let length = buffer.len();
        if length == 0 {
            return self.requests.complete(completion, Status::OK);
        }
        self.submit(ifaces, id, length, Operation::Stream(buffer, completion));
    }

    pub(super) fn start_stream(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        buffer: Buffer,
        completion: Completion,
    ) {
        let endpoint = &mut self.endpoints[self.links[main].endpoint];
        let generation = endpoint.order.begin();
        endpoint.stream.outgoing.push_back(StreamSend { buffer, offset: 0, generation, completion });
        self.send_stream(ifaces, main);
    }

    /// Returns whether anything went.
    #[inline]
    pub(super) fn send_stream(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let (id, mut pieces) = (self.links[main].endpoint, 0);
        // The bound makes a long send stop to look for a `Throttle`.
        while pieces < 64
            && self.links[main].is_free()
            && self.endpoints[id].held_back & HOLD_STREAM == 0
            && let Some(send) = self.endpoints[id].stream.outgoing.pop_front()
        {
            let StreamSend { mut buffer, offset, generation, completion } = send;
            pieces += 1;
            let limit = self.piece_length(main).min(buffer.len() - offset);
            let payload = match buffer.contiguous() {
                Some(span) => Ok(Payload::Lent(span.part(offset, limit))),
                None => self
                    .spare
                    .take(limit)
                    .and_then(|mut bytes| buffer.read(offset, limit, &mut bytes).map(|()| bytes.into())),
            };
            let payload = match payload {
                Ok(payload) => payload,
                Err(status) => {
                    self.endpoints[id].order.end(generation);
                    self.break_off(main, completion, status);
                    break;
                }
            };
            let length = payload.bytes().len();
            let then = if offset + length == buffer.len() {
                drop(buffer);
                self.endpoints[id].order.end(generation);
                Then::Complete(completion)
            } else {
                let rest = StreamSend { buffer, offset: offset + length, generation, completion };
                self.endpoints[id].stream.outgoing.push_front(rest);
                Then::Nothing
            };
            self.emit(ifaces, main, Outflow::new(Header::Stream { length: length as u64 }, payload, then));
        }
        pieces > 0
    }

    pub(super) fn stream_arrived(&mut self, id: EndpointId, mut bytes: &[u8], ends_piece: bool) -> Outcome {
        while let Some(receive) = self.endpoints[id].stream.posted.front_mut() {
            bytes = &bytes[receive.fill(bytes)..];
            let has_ended = receive.is_full() || (ends_piece && receive.may_end());
            let Some(receive) = self.endpoints[id].stream.posted.pop_front_if(|_| has_ended) else { break };
            self.end_stream_receive(receive, Status::OK);
        }
        let endpoint = &mut self.endpoints[id];
        if bytes.is_empty() || endpoint.owner == Owner::Closed {
            return Ok(());
        }
        match endpoint.stream.unread.back_mut() {
            Some(last) if last.bytes.capacity() - last.bytes.len() >= bytes.len() => {
                last.bytes.extend_from_slice(bytes)
            }
            _ => {
                let mut chunk = self.spare.take(bytes.len().max(CHUNK))?;
                chunk.extend_from_slice(bytes);
                endpoint.stream.unread.push_back(StreamData { bytes: chunk, start: 0 });
            }
        }
        self.list_stream(id);
        if self.hold(id, bytes.len()) {
            self.throttle(id, self.endpoints[id].holding_back | HOLD_STREAM);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn end_stream_receive(&mut self, receive: Posted, status: Status) {
        let Posted { mut buffer, filled, status: earlier, completion, .. } = receive;
        let status = status.check().and(earlier.check()).and_then(|()| buffer.write(filled, &[], true));
        drop(buffer);
        completion.set_info(0, filled as u64);
        self.requests.complete(completion, status.into());
    }

    /// Whether a receive of up to `room` bytes would end at once.
    pub fn is_stream_ready(&self, id: EndpointId, how: StreamReceive, room: usize) -> bool {
        let unread = self.endpoints.get(id).into_iter().flat_map(|endpoint| &endpoint.stream.unread);
        let mut length = 0;
        let is_full = unread.into_iter().any(|data| {
            length += data.len();
            length >= room
        });
        is_full || (length > 0 && length.is_multiple_of(how.granule.max(1))) || self.check_usable(id).is_err()
    }

    /// Bytes that came before the endpoint failed can still be received.
    pub fn stream_receive(
        &mut self,
        id: EndpointId,
        how: StreamReceive,
        buffer: Buffer,
        completion: Completion,
    ) {
        let mut receive =
            Posted { buffer, filled: 0, granule: how.granule.max(1), status: Status::OK, completion };
        while !receive.is_full()
            && let Some(data) =
                self.endpoints.get_mut(id).and_then(|endpoint| endpoint.stream.unread.front_mut())
        {
            let length = receive.fill(data);
            data.start += length;
            if let Some(data) = self.endpoints[id].stream.unread.pop_front_if(|data| data.is_empty()) {
                self.spare.give(data.bytes);
            }
            self.stream_read(id, length);
        }
        match self.check_usable(id) {
            _ if receive.may_end() => self.end_stream_receive(receive, Status::OK),
            Ok(()) => self.endpoints[id].stream.posted.push_back(receive),
            Err(status) => self.end_stream_receive(receive, status),
        }
    }

    pub fn take_stream_data(&mut self, id: EndpointId) -> Option<StreamData> {
        let data = self.endpoints.get_mut(id)?.stream.unread.pop_front()?;
        self.stream_read(id, data.len());
        Some(data)
    }

    /// A reader that has caught up gets more, whatever else fills the budget.
    fn stream_read(&mut self, id: EndpointId, length: usize) {
        self.release(length);
        if self.endpoints[id].stream.unread.is_empty() {
            self.throttle(id, self.endpoints[id].holding_back & !HOLD_STREAM);
        }
    }

    pub(super) fn list_stream(&mut self, id: EndpointId) {
        let endpoint = &mut self.endpoints[id];
        if endpoint.owner != Owner::Nobody
            && !endpoint.stream.unread.is_empty()
            && !std::mem::replace(&mut endpoint.stream.is_listed, true)
        {
            if self.stream_ready.len() > 2 * self.endpoints.len() {
                self.stream_ready.retain(|&id| self.endpoints.contains_key(id));
            }
            self.stream_ready.push_back(id);
        }
    }

    /// An endpoint that has had bytes arrive since it was last returned, and still has some.
    pub fn next_readable_stream(&mut self) -> Option<EndpointId> {
        std::iter::from_fn(|| self.stream_ready.pop_front()).find(|&id| {
            self.endpoints.get_mut(id).is_some_and(|endpoint| {
                endpoint.stream.is_listed = false;
                !endpoint.stream.unread.is_empty()
            })
        })
    }
}
