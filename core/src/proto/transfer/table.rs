//! A transfer: data on its way into or out of one of the application's buffers, in pieces and by any mix of paths.

use std::collections::VecDeque;
use std::mem;
use std::ops::Index;
use std::time::Instant;

use slotmap::{SlotMap, new_key_type};
use ucx_plugin_api::Status;

use super::copy_model::{CopyModel, Timing};
use super::source::{Rts, Source};
use super::staging::Staging;
use crate::endpoint::{
    BlockList, EndpointId, Endpoints, Generation, Io, LinkId, Outflow, PerEndpoint, from_word, next_key,
    to_word,
};
use crate::memory::buffer::Buffer;
use crate::memory::{Atomic, Memh};
use crate::request::Completion;
use crate::wire::header::{Header, VIOLATION, status_word};

new_key_type! { pub struct TransferId; }

pub struct Receive {
    pub buffer: Buffer,
    pub completion: Completion,
}

/// A message's tag and its length.
pub type Info = (u64, usize);

/// An offset, the bytes that go there, and whether their sender has cut the data at their end.
pub type Piece<'a> = (usize, &'a [u8], bool);

/// What it takes to give a message to a receive.
pub struct Rx<'a> {
    pub endpoints: &'a mut Endpoints,
    pub transfers: &'a mut Transfers,
}

/// A transfer for which a way is being sought, and its endpoint's main link.
pub struct Job<'a> {
    pub io: &'a mut Io,
    pub transfers: &'a mut Transfers,
    pub main: LinkId,
    pub id: TransferId,
}

impl Job<'_> {
    pub fn transfer(&mut self) -> &mut Transfer {
        &mut self.transfers.table[self.id]
    }

    pub fn endpoint(&self) -> EndpointId {
        self.io[self.main].endpoint()
    }

    /// Asks for all of the data. See [`Source::request`].
    pub fn request(&self, from: Source, shared: Option<[u64; 2]>, flags: u64) -> Header {
        from.request(to_word(self.id), 0..self.transfers[self.id].expected, shared, flags)
    }

    pub fn send(&mut self, flow: impl Into<Outflow>) {
        self.io.emit(self.main, flow.into());
    }

    pub fn end(&mut self, status: Status) {
        self.transfers.end(self.io, self.id, status);
    }
}

/// Who hears of a transfer's end.
enum Listener {
    Request(Completion),
    Blocks(Box<BlockList>),
    /// [`Transfers::take_ended`] gives this word.
    Protocol(u64),
    /// An atomic whose request has completed already leaves its error to the next flush.
    Flush,
}

pub struct Transfer {
    endpoint: EndpointId,
    pub(super) buffer: Buffer,
    listener: Listener,
    /// It ends when this many bytes have been accounted for, and no sooner, even after an error: until then the peer may
    /// write to the buffer.
    pub(super) expected: usize,
    arrived: usize,
    status: Status,
    /// The send to answer with `Ats` at the end.
    pub ats: Option<u64>,
    /// Set for a put, a get or an atomic, which fences and flushes wait for.
    generation: Option<Generation>,
    /// A device does it, so the peer may neither write to the buffer, which may be a put's, nor end it early.
    pub(super) is_device_work: bool,
    pub(super) large: Option<Box<Large>>,
}

/// What only a large transfer has.
#[derive(Default)]
pub(super) struct Large {
    pub _handles: Vec<Memh>,
    timing: Option<Timing>,
}

impl Transfer {
    #[inline(always)]
    pub fn new(endpoint: EndpointId, buffer: Buffer, completion: Option<Completion>) -> Self {
        let (expected, status, listener) =
            (buffer.len(), Status::OK, completion.map_or(Listener::Flush, Listener::Request));
        let (arrived, ats, generation, is_device_work, large) = Default::default();
        Self { endpoint, buffer, listener, expected, arrived, status, ats, generation, is_device_work, large }
    }

    /// `ats` is the send that waits to hear of the end.
    pub fn of_message(from: EndpointId, receive: Receive, (tag, length): Info, ats: Option<u64>) -> Self {
        receive.completion.set_info(tag, length as u64);
        let status = if length > receive.buffer.len() { Status::MESSAGE_TRUNCATED } else { Status::OK };
        Self { expected: length, status, ats, ..Self::new(from, receive.buffer, Some(receive.completion)) }
    }

    pub fn for_protocol(endpoint: EndpointId, buffer: Buffer, word: u64) -> Self {
        Self { listener: Listener::Protocol(word), ..Self::new(endpoint, buffer, None) }
    }

    /// `copying` waits for the GPU.
    pub(super) fn of_list(endpoint: EndpointId, copying: Buffer, list: Box<BlockList>) -> Self {
        let expected = list.local.blocks().iter().map(|block| block.length).sum();
        Self { listener: Listener::Blocks(list), expected, ..Self::new(endpoint, copying, None) }
    }

    pub(super) fn list(&self) -> Option<&BlockList> {
        if let Listener::Blocks(list) = &self.listener { Some(list) } else { None }
    }

    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn len(&self) -> usize {
        self.expected
    }

    /// Takes the first bytes, which have come before it was made.
    pub fn start_with(&mut self, bytes: &[u8]) {
        self.write(0, bytes, bytes.len() == self.expected);
        self.arrived = bytes.len();
    }

    fn write(&mut self, offset: usize, bytes: &[u8], ends_piece: bool) {
        // A GPU is waited for only at the end.
        let status = self.buffer.write(offset, bytes, ends_piece && self.buffer.is_sequential());
        self.note(status.into());
    }

    /// Lost data matters more than a short buffer.
    fn note(&mut self, status: Status) {
        if status.is_error() && matches!(self.status, Status::OK | Status::MESSAGE_TRUNCATED) {
            self.status = status;
        }
    }
}

#[derive(Default)]
pub struct Transfers {
    pub(super) table: SlotMap<TransferId, Transfer>,
    /// Receives that have matched an RTS, and have yet to ask for its data.
    unanswered: PerEndpoint<VecDeque<(TransferId, Rts)>>,
    ended: Vec<(u64, Status)>,
    models: PerEndpoint<CopyModel>,
    pub(super) staging: Staging,
}

impl Index<TransferId> for Transfers {
    type Output = Transfer;

    fn index(&self, id: TransferId) -> &Transfer {
        &self.table[id]
    }
}

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn get(&self, id: TransferId) -> Option<&Transfer> {
        self.table.get(id)
    }

    pub fn staging(&mut self) -> &mut Staging {
        &mut self.staging
    }

    /// The id that the next transfer gets, as the peer is to quote it.
    #[inline(always)]
    pub fn next_word(&mut self) -> u64 {
        to_word(next_key(&mut self.table))
    }

    pub fn add_receive(&mut self, endpoints: &mut Endpoints, transfer: Transfer) -> TransferId {
        endpoints.begin_transfer(transfer.endpoint);
        self.table.insert(transfer)
    }

    #[inline(always)]
    pub fn add_access(&mut self, endpoints: &mut Endpoints, transfer: Transfer) -> TransferId {
        let generation = Some(endpoints.begin_transfer(transfer.endpoint).begin_access());
        self.table.insert(Transfer { generation, ..transfer })
    }

    #[inline(always)]
    fn remove(&mut self, endpoints: &mut Endpoints, id: TransferId) -> Option<Transfer> {
        let transfer = self.table.remove(id)?;
        let Transfer { endpoint, generation, .. } = transfer;
        endpoints.end_transfer(endpoint, |order| generation.into_iter().for_each(|it| order.end_access(it)));
        Some(transfer)
    }

    /// Takes back an access that has not started.
    pub fn withdraw(&mut self, endpoints: &mut Endpoints, id: TransferId) -> Option<(Buffer, Completion)> {
        let Transfer { buffer, listener, .. } = self.remove(endpoints, id)?;
        if let Listener::Request(completion) = listener { Some((buffer, completion)) } else { None }
    }

    /// Has the data of an RTS come into a receive.
    pub fn add_rendezvous(&mut self, endpoints: &mut Endpoints, mut transfer: Transfer, rts: Rts) {
        let id = transfer.endpoint;
        transfer.expected = transfer.expected.min(transfer.buffer.len());
        if let Err(status) = endpoints.check_alive(id) {
            self.finish(endpoints, transfer, status);
        } else if transfer.expected == 0 {
            self.finish(endpoints, Transfer { ats: Some(rts.send), ..transfer }, Status::OK);
        } else {
            let transfer = self.add_receive(endpoints, transfer);
            self.unanswered.of(id).push_back((transfer, rts));
            endpoints.wake(id);
        }
    }

    pub fn has_unanswered(&self, id: EndpointId) -> bool {
        self.unanswered.get(id).is_some_and(|queue| !queue.is_empty())
    }

    /// The oldest, unless it has to wait.
    pub fn next_unanswered(
        &mut self,
        id: EndpointId,
        is_ready: impl FnOnce(&Buffer, &Rts) -> bool,
    ) -> Option<(TransferId, Rts)> {
        let is_due =
            |(id, rts): &mut (_, Rts)| self.table.get(*id).is_none_or(|it| is_ready(&it.buffer, rts));
        self.unanswered.get_mut(id)?.pop_front_if(is_due)
    }

    /// Times a shared copy. Returns whether this one is to be made directly.
    pub(super) fn time(&mut self, id: TransferId) -> bool {
        let transfer = &mut self.table[id];
        let timing = self.models.of(transfer.endpoint).choose(transfer.expected);
        timing.inspect(|_| transfer.large.get_or_insert_default().timing = timing);
        timing.is_some_and(Timing::is_direct)
    }

    /// The transfer that the peer names, if it is this endpoint's and has room for the piece. One that has ended is no
    /// fault, since this side may have read a short get for itself. That gives the null id, whose data is dropped.
    #[inline(always)]
    pub fn check_piece(&self, from: EndpointId, word: u64, piece: [u64; 2]) -> Result<TransferId, Status> {
        let Some(transfer) = self.get(from_word(word)) else { return Ok(TransferId::default()) };
        let ([offset, length], missing) = (piece, (transfer.expected - transfer.arrived) as u64);
        let fits = length <= missing && offset <= transfer.expected as u64 - length;
        (fits && transfer.endpoint == from && !transfer.is_device_work).then_some(()).ok_or(VIOLATION)?;
        Ok(from_word(word))
    }

    /// Takes a checked piece, or a part of one.
    #[inline(always)]
    pub fn take_data(&mut self, endpoints: &mut Endpoints, id: TransferId, piece: Piece<'_>) {
        let (Some(transfer), (offset, bytes, ends_piece)) = (self.table.get_mut(id), piece) else { return };
        let whole =
            transfer.buffer.contiguous().filter(|span| span.len() == bytes.len() && transfer.large.is_none());
        let (Some(span), Some(generation), endpoint) = (whole, transfer.generation, transfer.endpoint) else {
            transfer.write(offset, bytes, ends_piece);
            return self.arrived(endpoints, id, bytes.len(), Status::OK);
        };
        span.write(bytes);
        if let Listener::Request(completion) = mem::replace(&mut transfer.listener, Listener::Flush) {
            endpoints.complete(completion, Status::OK);
        }
        // A short get or an atomic holds nothing else, which the compiler cannot see.
        mem::forget(self.table.remove(id));
        endpoints.end_transfer(endpoint, |order| order.end_access(generation));
    }

    /// Takes an atomic's old value.
    #[inline(never)]
    pub fn take_value(&mut self, endpoints: &mut Endpoints, id: TransferId, value: u64, status: Status) {
        match self.get(id).map(Transfer::len) {
            Some(width @ (4 | 8)) if status == Status::OK => {
                Atomic::narrowed(value, width, |old| self.take_data(endpoints, id, (0, old, true)))
            }
            _ => self.end(endpoints, id, status),
        }
    }

    pub fn take_atp(&mut self, endpoints: &mut Endpoints, id: TransferId, length: usize, status: Status) {
        let Some(transfer) = self.table.get_mut(id) else { return };
        endpoints.traffic(transfer.endpoint).single_copy += length as u64;
        let timing = transfer.large.iter_mut().flat_map(|large| &mut large.timing);
        timing.for_each(|timing| timing.is_written = true);
        self.arrived(endpoints, id, length, status);
    }

    /// Accounts for bytes that have come, or that for the given reason never will.
    pub fn arrived(&mut self, endpoints: &mut Endpoints, id: TransferId, length: usize, status: Status) {
        let Some(transfer) = self.table.get_mut(id) else { return };
        transfer.note(status);
        transfer.arrived = transfer.expected.min(transfer.arrived.saturating_add(length));
        if transfer.arrived == transfer.expected {
            if let Some(timing) = transfer.large.as_ref().and_then(|large| large.timing) {
                self.models.of(transfer.endpoint).record(timing, transfer.expected, Instant::now());
            }
            self.end(endpoints, id, Status::OK);
        }
    }

    pub fn end(&mut self, endpoints: &mut Endpoints, id: TransferId, status: Status) {
        if let Some(transfer) = self.remove(endpoints, id) {
            self.finish(endpoints, transfer, status);
        }
    }

    pub fn finish(&mut self, endpoints: &mut Endpoints, mut transfer: Transfer, status: Status) {
        transfer.note(status);
        // A message needs its endpoint no longer, and can wait for the GPU apart. A get must not outlast a flush.
        let may_wait =
            transfer.status == Status::OK && transfer.generation.is_none() && transfer.buffer.is_copying();
        if !may_wait && transfer.buffer.gpu().is_some() {
            let settled = transfer.buffer.settle();
            transfer.note(settled.into());
        }
        let Transfer { endpoint, buffer, listener, status, ats, large, .. } = transfer;
        let copying = may_wait.then_some(buffer);
        drop(large);
        if let Some(send) = ats {
            // A short buffer is the receiver's business alone.
            let told = if status == Status::MESSAGE_TRUNCATED { Status::OK } else { status };
            endpoints.reply(endpoint, Header::Ats { send, status: status_word(told) });
        }
        match (listener, copying) {
            (Listener::Request(completion), Some(buffer)) => {
                self.staging.complete(endpoints, buffer, completion)
            }
            (Listener::Request(completion), None) => endpoints.complete(completion, status),
            (Listener::Blocks(list), _) => {
                list.completions.into_iter().for_each(|completion| endpoints.complete(completion, status))
            }
            (Listener::Protocol(word), _) => {
                self.ended.push((word, status));
                endpoints.wake(endpoint);
            }
            (Listener::Flush, _) => endpoints.order(endpoint).note_status(status),
        }
    }

    /// See [`Transfer::for_protocol`].
    pub fn take_ended(&mut self) -> Vec<(u64, Status)> {
        mem::take(&mut self.ended)
    }

    pub(super) fn reset(&mut self, endpoints: &mut Endpoints, id: EndpointId, status: Status) {
        drop((self.unanswered.take(id), self.models.take(id)));
        if endpoints[id].has_transfers() {
            let own = self.table.iter().filter(|(_, transfer)| transfer.endpoint == id).map(|(id, _)| id);
            own.collect::<Vec<_>>().into_iter().for_each(|transfer| self.end(endpoints, transfer, status));
        }
    }
}
