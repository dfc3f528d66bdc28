//! A fetch: data on its way into one of the application's buffers, in pieces and by any mix of paths.

use std::sync::Arc;
use std::time::Instant;

use ucx_plugin_api::Status;

use super::copy_model::Timing;
use super::endpoint::Reply;
use super::inbound::{Outcome, VIOLATION};
use super::order::Generation;
use super::shared_copy::{Origin, Plan};
use super::{EndpointId, FetchId, LinkId, MessageId, Protocols, from_word, to_word};
use crate::iface::Ifaces;
use crate::memory::buffer::{Buffer, Span};
use crate::memory::{DeviceKeys, Grant, MemoryHandle};
use crate::request::Completion;
use crate::wire::header::{ANY_ORDER, CONFIRMED, Header, UNSHARED, status_word};

/// Data that the peer holds for us.
pub struct Offered {
    pub offer: u64,
    pub address: u64,
    pub keys: DeviceKeys,
}

pub struct Fetch {
    pub endpoint: EndpointId,
    pub buffer: Buffer,
    /// `None` for an atomic whose request has completed already.
    pub completion: Option<Completion>,
    /// The fetch ends when this many bytes have been accounted for, and no sooner, even after an error:
    /// until then the peer may write to the buffer.
    pub expected: usize,
    pub arrived: usize,
    status: Status,
    /// The offer to answer with `Done` at the end.
    pub done: Option<u64>,
    /// Whether it counts among the endpoint's operations in flight.
    is_remote_access: bool,
    generation: Generation,
    /// The waiting message whose data it brings in, if it is no receive's.
    pub stores: Option<MessageId>,
    /// A device does it, so the peer may neither write to the buffer, which may be a put's, nor end it early.
    pub is_device_work: bool,
    pub handles: Vec<Arc<MemoryHandle>>,
    pub timing: Option<Timing>,
}

impl Fetch {
    pub fn of_message(
        endpoint: EndpointId,
        buffer: Buffer,
        completion: impl Into<Option<Completion>>,
        length: usize,
        done: Option<u64>,
    ) -> Self {
        let status = if length > buffer.len() { Status::MESSAGE_TRUNCATED } else { Status::OK };
        let fetch = Self::of_access(endpoint, buffer, completion.into());
        Self { expected: length, status, done, is_remote_access: false, ..fetch }
    }

    #[inline(always)]
    pub fn of_access(endpoint: EndpointId, buffer: Buffer, completion: Option<Completion>) -> Self {
        let (expected, status) = (buffer.len(), Status::OK);
        Self {
            endpoint,
            buffer,
            completion,
            expected,
            arrived: 0,
            status,
            done: None,
            is_remote_access: true,
            generation: Generation::default(),
            stores: None,
            is_device_work: false,
            handles: Vec::new(),
            timing: None,
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8], ends_piece: bool) {
        // A GPU is waited for only at the end.
        let status = self.buffer.write(offset, bytes, ends_piece && self.buffer.is_sequential());
        self.note(status.into());
    }

    /// The buffer of an access that holds nothing else, and that `length` bytes from `endpoint` would end.
    #[inline(always)]
    pub fn awaiting(&self, endpoint: EndpointId, length: usize) -> Option<Span> {
        let is_plain = self.is_remote_access && !self.is_device_work && self.handles.capacity() == 0;
        let is_whole = (self.endpoint, self.arrived, self.expected) == (endpoint, 0, length);
        self.buffer.contiguous().filter(|_| is_plain && is_whole && self.timing.is_none())
    }

    /// Lost data matters more than a short buffer.
    fn note(&mut self, status: Status) {
        if status.is_error() && matches!(self.status, Status::OK | Status::MESSAGE_TRUNCATED) {
            self.status = status;
        }
    }
}

impl Protocols {
    #[inline(always)]
    pub(super) fn add_fetch(&mut self, mut fetch: Fetch) -> FetchId {
        let endpoint = &mut self.endpoints[fetch.endpoint];
        endpoint.transfers += 1;
        if fetch.is_remote_access {
            endpoint.order.in_flight += 1;
            fetch.generation = endpoint.order.begin();
        }
        self.fetches.insert(fetch)
    }

    #[inline(always)]
    pub(super) fn remove_fetch(&mut self, id: FetchId) -> Option<Fetch> {
        let fetch = self.fetches.remove(id)?;
        let endpoint = &mut self.endpoints[fetch.endpoint];
        endpoint.transfers -= 1;
        if fetch.is_remote_access {
            endpoint.order.in_flight -= 1;
            endpoint.order.end(fetch.generation);
        }
        self.reconsider(fetch.endpoint);
        Some(fetch)
    }

    pub(super) fn fetch_offer(&mut self, mut fetch: Fetch, offered: Offered) {
        fetch.expected = fetch.expected.min(fetch.buffer.len());
        if fetch.expected == 0 {
            fetch.done = Some(offered.offer);
            return self.finish(fetch, Status::OK);
        }
        let (endpoint, fetch) = (fetch.endpoint, self.add_fetch(fetch));
        self.wake(endpoint).replies.push_back(Reply::Accept(fetch, offered));
    }

    /// Chooses how an offer's data comes: by a device's reads, by both processes, or as messages.
    pub(super) fn accept_offer(&mut self, ifaces: &mut Ifaces, main: LinkId, id: FetchId, offered: Offered) {
        let Offered { offer, address, mut keys } = offered;
        let grant = keys.take_grant().map(|cookie| Grant { cookie, start: address });
        let Some(fetch) = self.fetches.get(id) else { return };
        let length = fetch.expected;
        let order = if fetch.buffer.is_sequential() { 0 } else { ANY_ORDER };
        self.seek_rails(ifaces, self.links[main].endpoint);
        let export = keys.take_export();
        if export.is_some_and(|export| self.read_gpu_offer(main, id, offer, (&export, address)))
            || (address != 0 && self.start_device_read(id, address, &keys))
        {
            return self.fetches[id].done = Some(offer);
        }
        if self.fetches[id].buffer.gpu().is_some() && self.invite_to_gpu(ifaces, main, id, offer) {
            return;
        }
        let plan = if address == 0 || export.is_some() {
            Plan::Messages
        } else {
            self.share(ifaces, main, id, Origin::Offer(offer, grant), address)
        };
        let (base, destination, flags) = match plan {
            Plan::Finished => return,
            Plan::Shared { base, destination } => (base, destination, order | CONFIRMED),
            Plan::Messages => (UNSHARED, 0, order),
        };
        let (fetch, length) = (to_word(id), length as u64);
        self.emit(
            ifaces,
            main,
            Header::Accept { offer, fetch, offset: 0, length, base, destination, flags }.into(),
        );
    }

    /// The fetch that the peer names, if it is this endpoint's and has room for the piece.
    pub(super) fn check_piece(
        &self,
        endpoint: EndpointId,
        fetch: u64,
        offset: u64,
        length: u64,
    ) -> Outcome<FetchId> {
        let id = from_word(fetch);
        let fits = |fetch: &&Fetch| {
            let (expected, missing) = (fetch.expected as u64, (fetch.expected - fetch.arrived) as u64);
            fetch.endpoint == endpoint
                && !fetch.is_device_work
                && length <= missing
                && offset <= expected - length
        };
        self.fetches.get(id).filter(fits).map(|_| id).ok_or(VIOLATION)
    }

    /// Accounts for bytes that have come, or that for the given reason never will.
    pub(super) fn arrived(&mut self, id: FetchId, length: usize, status: Status) {
        let Some(fetch) = self.fetches.get_mut(id) else { return };
        fetch.note(status);
        fetch.arrived = fetch.expected.min(fetch.arrived.saturating_add(length));
        if fetch.arrived == fetch.expected {
            if let Some(timing) = fetch.timing {
                self.endpoints[fetch.endpoint].sharing.model.record(timing, fetch.expected, Instant::now());
            }
            self.end_fetch(id, Status::OK);
        }
    }

    pub(super) fn end_fetch(&mut self, id: FetchId, status: Status) {
        if let Some(fetch) = self.remove_fetch(id) {
            self.finish(fetch, status);
        }
    }

    /// A message needs its endpoint no longer, and can wait for the GPU apart. A get must not outlast a flush.
    #[cold]
    fn finish_on_gpu(&mut self, fetch: &mut Fetch) {
        let may_wait = fetch.status == Status::OK && !fetch.is_remote_access && fetch.buffer.is_copying();
        match fetch.completion.take_if(|_| may_wait) {
            Some(completion) => self
                .complete_after_copies(std::mem::replace(&mut fetch.buffer, Span::EMPTY.into()), completion),
            None => {
                let status = fetch.buffer.settle();
                fetch.note(status.into());
            }
        }
    }

    pub(super) fn finish(&mut self, mut fetch: Fetch, status: Status) {
        fetch.note(status);
        if fetch.buffer.gpu().is_some() {
            self.finish_on_gpu(&mut fetch);
        }
        let Fetch { endpoint, buffer, completion, status, done, handles, stores, .. } = fetch;
        drop((buffer, handles));
        if let Some(offer) = done {
            // A short buffer is the receiver's business alone.
            let told = if status == Status::MESSAGE_TRUNCATED { Status::OK } else { status };
            self.reply(endpoint, Header::Done { offer, status: status_word(told) });
        }
        match completion {
            Some(completion) => self.requests.complete(completion, status),
            None if let Some(message) = stores => self.stored(message, status),
            None if status.is_error() => _ = self.endpoints[endpoint].order.error.get_or_insert(status),
            None => {}
        }
    }
}
