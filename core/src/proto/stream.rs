//! Streams: bytes from one endpoint to its other side, with no boundaries.

use std::collections::VecDeque;

use ucx_plugin_api::Status;

use super::transfer::Receive;
use crate::endpoint::{
    EndpointId, Endpoints, Io, LinkId, Operation, Outflow, Owner, Payload, PerEndpoint, Started, StreamSend,
};
use crate::memory::buffer::Buffer;
use crate::request::{Completion, Outcome};
use crate::wire::header::{HOLD_STREAM, Header};

/// Bytes that wait for a receive are kept in chunks of at least this size.
const CHUNK: usize = 4096;
/// After this many pieces a long send stops, so that the worker can look for a `Throttle`.
const TURN: usize = 64;

#[derive(Default)]
struct Stream {
    /// Empty while there are bytes in `unread`.
    posted: VecDeque<Posted>,
    unread: VecDeque<StreamData>,
    is_listed: bool,
}

#[derive(Default)]
pub struct Streams {
    all: PerEndpoint<Stream>,
    readable: VecDeque<EndpointId>,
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

struct Posted {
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

    #[inline(always)]
    fn end(self, endpoints: &mut Endpoints, status: Status) {
        let Self { mut buffer, filled, status: earlier, completion, .. } = self;
        let status = status.check().and(earlier.check()).and_then(|()| buffer.write(filled, &[], true));
        drop(buffer);
        completion.set_info(0, filled as u64);
        endpoints.complete(completion, status.into());
    }
}

pub fn send(io: &mut Io, main: LinkId, mut send: StreamSend) -> Started {
    let id = io[main].endpoint();
    let generation = *send.generation.get_or_insert_with(|| io.order(id).begin());
    let is_paused = io[id].queue().is_stream_paused();
    for _ in 0..if is_paused { 0 } else { TURN } {
        let sent = send_piece(io, main, &mut send);
        if sent.is_err() || send.offset == send.buffer.len() {
            drop(send.buffer);
            io.order(id).end(generation);
            match sent {
                Ok(()) => io.end_send(main, send.completion),
                Err(status) => io.break_off(main, send.completion, status),
            }
            return Started::Whole;
        } else if !io.is_free(main) {
            break;
        }
    }
    io.queue(id).put_back(Operation::Stream(send));
    if is_paused { Started::Whole } else { Started::Partly }
}

fn send_piece(io: &mut Io, main: LinkId, StreamSend { buffer, offset, .. }: &mut StreamSend) -> Outcome {
    let limit = io[main].attr().piece_length().min(buffer.len() - *offset);
    let payload = match buffer.contiguous() {
        Some(span) => Payload::Lent(span.part(*offset, limit)),
        None => {
            let mut bytes = io.pool().take(limit)?;
            buffer.read(*offset, limit, &mut bytes).map(|()| bytes.into())?
        }
    };
    let length = payload.bytes().len();
    *offset += length;
    io.emit(main, Outflow::new(Header::Stream { length: length as u64 }, payload));
    Ok(())
}

impl Streams {
    /// `ends` says that the sender has cut its data at the end of these bytes.
    pub fn arrived(&mut self, endpoints: &mut Endpoints, id: EndpointId, data: &[u8], ends: bool) -> Outcome {
        let (Stream { posted, unread, .. }, mut data) = (self.all.of(id), data);
        while let Some(receive) = posted.front_mut() {
            data = &data[receive.fill(data)..];
            let has_ended = receive.is_full() || (ends && receive.may_end());
            let Some(receive) = posted.pop_front_if(|_| has_ended) else { break };
            receive.end(endpoints, Status::OK);
        }
        if data.is_empty() || endpoints[id].owner() == Owner::Closed {
            return Ok(());
        }
        let mut new = || endpoints.pool().take(data.len().max(CHUNK));
        let chunk = match unread.back_mut() {
            Some(last) if last.bytes.capacity() - last.bytes.len() >= data.len() => last,
            _ => unread.push_back_mut(StreamData { bytes: new()?, start: 0 }),
        };
        chunk.bytes.extend_from_slice(data);
        self.list(endpoints, id);
        endpoints.hold(id, data.len(), HOLD_STREAM);
        Ok(())
    }

    pub fn has_unread(&self, id: EndpointId) -> bool {
        self.all.get(id).is_some_and(|stream| !stream.unread.is_empty())
    }

    /// Whether a receive of up to `room` bytes would find enough.
    pub fn is_ready(&self, id: EndpointId, how: StreamReceive, room: usize) -> bool {
        let mut length = 0;
        let is_full = self.all.get(id).into_iter().flat_map(|stream| &stream.unread).any(|data| {
            length += data.len();
            length >= room
        });
        is_full || (length > 0 && length.is_multiple_of(how.granule.max(1)))
    }

    /// Bytes that came before the endpoint failed can still be received.
    pub fn receive(&mut self, endpoints: &mut Endpoints, id: EndpointId, how: StreamReceive, into: Receive) {
        let Receive { buffer, completion } = into;
        let mut receive =
            Posted { buffer, filled: 0, granule: how.granule.max(1), status: Status::OK, completion };
        while !receive.is_full()
            && let Some(Stream { unread, .. }) = self.all.get_mut(id)
            && let Some(data) = unread.front_mut()
        {
            let length = receive.fill(data);
            data.start += length;
            if let Some(read) = unread.pop_front_if(|data| data.is_empty()) {
                endpoints.pool().give(read.bytes);
            }
            self.note_read(endpoints, id, length);
        }
        match endpoints.check_usable(id) {
            _ if receive.may_end() => receive.end(endpoints, Status::OK),
            Ok(()) => self.all.of(id).posted.push_back(receive),
            Err(status) => receive.end(endpoints, status),
        }
    }

    pub fn take_data(&mut self, endpoints: &mut Endpoints, id: EndpointId) -> Option<StreamData> {
        let data = self.all.get_mut(id)?.unread.pop_front()?;
        self.note_read(endpoints, id, data.len());
        Some(data)
    }

    /// A reader that has caught up gets more, whatever else fills the budget.
    fn note_read(&self, endpoints: &mut Endpoints, id: EndpointId, length: usize) {
        endpoints.release(length);
        if !self.has_unread(id) {
            endpoints.throttle(id, 0, HOLD_STREAM);
        }
    }

    pub fn end_receives(&mut self, endpoints: &mut Endpoints, id: EndpointId, status: Status) {
        let posted = self.all.get_mut(id).into_iter().flat_map(|stream| stream.posted.drain(..));
        posted.for_each(|receive| receive.end(endpoints, status));
    }

    /// Drops what has not been read.
    pub fn close(&mut self, endpoints: &mut Endpoints, id: EndpointId) {
        self.end_receives(endpoints, id, Status::CANCELED);
        while self.take_data(endpoints, id).is_some() {}
        self.all.take(id);
    }

    /// Has `next_readable` give the endpoint, if it has bytes and the application knows of it.
    pub fn list(&mut self, endpoints: &Endpoints, id: EndpointId) {
        if self.has_unread(id)
            && endpoints[id].owner() != Owner::Nobody
            && !std::mem::replace(&mut self.all.of(id).is_listed, true)
        {
            // A program that never asks would otherwise collect closed endpoints here.
            if self.readable.len() == self.readable.capacity() {
                self.readable.retain(|&id| self.all.get(id).is_some());
                self.readable.reserve(self.readable.len());
            }
            self.readable.push_back(id);
        }
    }

    /// An endpoint that has had bytes arrive since it was last returned, and still has some.
    pub fn next_readable(&mut self) -> Option<EndpointId> {
        let unlist = |stream: &mut Stream| std::mem::take(&mut stream.is_listed) && !stream.unread.is_empty();
        std::iter::from_fn(|| self.readable.pop_front()).find(|&id| self.all.get_mut(id).is_some_and(unlist))
    }
}
