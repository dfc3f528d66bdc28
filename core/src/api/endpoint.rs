use super::handle::Handle;
use super::{Destination, Local, Operation, RemoteRegion, Sharing, Source};
use crate::raw::{self, ActiveSend, Delivery, EndpointId, EndpointInfo, StreamReceive};
use crate::{Result, Status};

/// A worker's connection to one peer. Dropping it closes it in the background.
pub struct Endpoint<S: Sharing = Local> {
    worker: Handle<S>,
    id: EndpointId,
    closes_on_drop: bool,
}

impl<S: Sharing> Endpoint<S> {
    pub(super) fn new(worker: &Handle<S>, id: EndpointId) -> Self {
        worker.with(|state| state.owned.insert(id));
        Self { worker: worker.clone(), id, closes_on_drop: true }
    }

    /// An endpoint that the worker, or another `Endpoint`, closes.
    pub(super) fn borrowed(worker: &Handle<S>, id: EndpointId) -> Self {
        Self { worker: worker.clone(), id, closes_on_drop: false }
    }

    /// Has the endpoint go on by another route, and lose nothing, when a link or a card fails. Both sides call it, before
    /// they use the endpoint.
    pub fn with_failover(self) -> Self {
        self.worker.act(|state| state.raw.enable_failover(self.id));
        self
    }

    /// Sends a tagged message. It ends when the buffer is free again, which may be before it arrives.
    #[inline]
    pub fn send<B: Source>(&self, tag: u64, data: B) -> Operation<B, S> {
        Operation::send(
            &self.worker,
            data,
            |raw, bytes| raw.try_tag_send(self.id, tag, bytes),
            |raw, buffer, done| raw.tag_send(self.id, tag, false, buffer, done),
        )
    }

    /// Like [`send`](Self::send), but it ends only once a receive has matched the message.
    pub fn send_sync<B: Source>(&self, tag: u64, data: B) -> Operation<B, S> {
        let start = |raw: &mut raw::Worker, buffer, done| raw.tag_send(self.id, tag, true, buffer, done);
        Operation::send(&self.worker, data, |_, _| false, start)
    }

    /// Sends to the peer's [`Inbox`](super::Inbox) for `id`. The header is copied.
    #[inline]
    pub fn send_active<B: Source>(&self, id: u16, header: &[u8], data: B) -> Operation<B, S> {
        self.start_active(ActiveSend { id, header, wants_reply: false, delivery: Delivery::Auto }, data)
    }

    /// Like [`send_active`](Self::send_active), but the peer gets a [`Reply`](super::Reply) with the message.
    #[inline]
    pub fn ask<B: Source>(&self, id: u16, header: &[u8], data: B) -> Operation<B, S> {
        self.start_active(ActiveSend { id, header, wants_reply: true, delivery: Delivery::Auto }, data)
    }

    #[inline(always)]
    fn start_active<B: Source>(&self, send: ActiveSend<'_>, data: B) -> Operation<B, S> {
        Operation::send(
            &self.worker,
            data,
            |raw, bytes| raw.try_active_send(self.id, send, bytes),
            |raw, buffer, done| raw.active_send(self.id, send, buffer, done),
        )
    }

    /// Adds to the stream of bytes that the peer's endpoint [`read`](Self::read)s.
    #[inline]
    pub fn write<B: Source>(&self, data: B) -> Operation<B, S> {
        Operation::send(
            &self.worker,
            data,
            |raw, bytes| raw.try_stream_send(self.id, bytes),
            |raw, buffer, done| raw.stream_send(self.id, buffer, done),
        )
    }

    /// Fills the whole buffer from the stream.
    pub fn read<B: Destination>(&self, buffer: B) -> Operation<B, S> {
        Operation::fill(&self.worker, buffer, |raw, buffer, done| {
            raw.stream_receive(self.id, StreamReceive::WHOLE_BUFFER, buffer, done);
        })
    }

    /// The peer's memory behind a [`Region::key`](super::Region::key).
    pub fn open(&self, key: &[u8]) -> Result<RemoteRegion<S>> {
        RemoteRegion::new(&self.worker, self.id, key)
    }

    /// Ends when the puts and atomics issued so far have taken effect.
    pub fn flush(&self) -> Operation<(), S> {
        Operation::start(&self.worker, (), |_, _, _| {}, |raw, done| raw.flush_endpoint(self.id, done))
    }

    /// Ends when everything sent has left.
    pub fn close(mut self) -> Operation<(), S> {
        self.start_closing()
    }

    fn start_closing(&mut self) -> Operation<(), S> {
        self.closes_on_drop = false;
        self.worker.with(|state| state.owned.remove(&self.id));
        Operation::start(&self.worker, (), |_, _, _| {}, |raw, completion| raw.close(self.id, completion))
    }

    /// Waits until the peer dies, closes its side or cannot be reached, and says which.
    pub async fn failure(&self) -> Status {
        self.worker.act(|state| state.raw.watch(self.id));
        self.worker.until(|state| state.raw.check(self.id).err()).await
    }

    /// The transports and protocols in use. It displays as a table.
    pub fn describe(&self) -> Option<EndpointInfo> {
        self.worker.act(|state| state.raw.describe(self.id))
    }
}

impl<S: Sharing> Drop for Endpoint<S> {
    fn drop(&mut self) {
        if self.closes_on_drop {
            drop(self.start_closing());
        }
    }
}
