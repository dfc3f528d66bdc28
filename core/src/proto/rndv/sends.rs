//! Sends that wait for their receiver.

use slotmap::{SlotMap, new_key_type};
use ucx_plugin_api::{Access, Naming, Status};

use crate::endpoint::{
    EndpointId, Endpoints, Envelope, Generation, Io, LinkId, Outflow, PerEndpoint, from_word, next_key,
    to_word,
};
use crate::memory::buffer::Buffer;
use crate::memory::{DeviceKeys, DomainSet, Memh, MemoryHandle, Span};
use crate::proto::eager;
use crate::request::Completion;
use crate::wire::header::{Header, VIOLATION};

new_key_type! { pub struct SendId; }

type Outgoing = (Buffer, Completion);

pub(super) struct Send {
    pub endpoint: EndpointId,
    pub buffer: Buffer,
    completion: Completion,
    _handles: Vec<Memh>,
    /// Set if fences and flushes wait for it.
    generation: Option<Generation>,
    /// How much has yet to be handed over, if that is what ends it rather than `Ats`.
    pub unsent: Option<usize>,
}

#[derive(Default)]
pub struct Sends {
    pub(super) table: SlotMap<SendId, Send>,
    bytes: PerEndpoint<usize>,
}

impl Sends {
    /// How much data the endpoint's peer has yet to take.
    pub fn outgoing(&self, id: EndpointId) -> usize {
        self.bytes.get(id).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn add(&mut self, endpoints: &mut Endpoints, id: EndpointId, (buffer, completion): Outgoing) -> SendId {
        endpoints.begin_transfer(id);
        if !buffer.is_empty() {
            *self.bytes.of(id) = self.outgoing(id).wrapping_add(buffer.len());
        }
        let (_handles, generation, unsent) = Default::default();
        self.table.insert(Send { endpoint: id, buffer, completion, _handles, generation, unsent })
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, endpoints: &mut Endpoints, id: SendId) -> Option<Completion> {
        let send = self.table.remove(id)?;
        if !send.buffer.is_empty() {
            *self.bytes.of(send.endpoint) = self.outgoing(send.endpoint).wrapping_sub(send.buffer.len());
        }
        endpoints
            .end_transfer(send.endpoint, |order| send.generation.into_iter().for_each(|it| order.end(it)));
        Some(send.completion)
    }

    #[inline]
    pub fn end(&mut self, endpoints: &mut Endpoints, id: SendId, status: Status) {
        if let Some(completion) = self.remove(endpoints, id) {
            endpoints.complete(completion, status);
        }
    }

    /// The send that the peer names, if it is this endpoint's and waits for a word.
    pub fn check(&self, endpoint: EndpointId, word: u64) -> Result<SendId, Status> {
        let send =
            self.table.get(from_word(word)).filter(|send| send.endpoint == endpoint && send.unsent.is_none());
        send.map(|_| from_word(word)).ok_or(VIOLATION)
    }

    /// The short path of a synchronous send. If it has gone, `await_match` must follow.
    #[inline(always)]
    pub fn try_sync(&mut self, io: &mut Io, id: EndpointId, tag: u64, data: &[u8]) -> bool {
        io.send_short(id, self.sync_header(tag, data.len()), &[], data)
    }

    #[inline(always)]
    fn sync_header(&mut self, tag: u64, length: usize) -> Header {
        Header::EagerSync { tag, length: length as u64, send: to_word(next_key(&mut self.table)) }
    }

    #[inline(always)]
    pub fn await_match(&mut self, endpoints: &mut Endpoints, id: EndpointId, completion: Completion) {
        self.add(endpoints, id, (Span::EMPTY.into(), completion));
    }

    pub fn send_sync(&mut self, io: &mut Io, main: LinkId, tag: u64, buffer: Buffer, completion: Completion) {
        let id = io[main].endpoint();
        match eager::emit(io, main, self.sync_header(tag, buffer.len()), Vec::new(), buffer) {
            Ok(()) => self.await_match(io, id, completion),
            Err(status) => io.lose_send(main, completion, status),
        }
    }

    /// For what would have gone eagerly. Fences and flushes wait for it, as they would have.
    pub fn send_held(&mut self, io: &mut Io, main: LinkId, tag: u64, buffer: Buffer, completion: Completion) {
        let (id, length) = (io[main].endpoint(), buffer.len() as u64);
        let send = self.add(io, id, (buffer, completion));
        self.table[send].generation = Some(io.order(id).begin());
        io.note_outstanding(id);
        io.emit(main, Header::HeldRts { tag, length, send: to_word(send) }.into());
    }

    pub fn send_rts(&mut self, io: &mut Io, main: LinkId, envelope: Envelope, send: Outgoing) {
        let (length, id, (mut buffer, completion)) = (send.0.len() as u64, io[main].endpoint(), send);
        io.seek_rails(main);
        io.share_address(main);
        let nearest = if io[main].attr().domain != 0 {
            io.context().domains.nearest_to(&buffer)
        } else {
            DomainSet::default()
        };
        let mut handles = register(io, id, &buffer, nearest);
        let readable =
            buffer.contiguous().filter(|&span| !handles.is_empty() || expose(io, main, span, &mut handles));
        let export = buffer.gpu_mut().and_then(|buffer| buffer.export());
        let on_gpu = || buffer.gpu()?.addresses().filter(|_| export.is_some() || !handles.is_empty());
        let address = readable.or_else(on_gpu).map_or(0, |span| span.address());
        let nearest = if handles.is_empty() { DomainSet::default() } else { nearest };
        let entries =
            handles.len() + export.map_or(0, |export| export.len()) + usize::from(!nearest.is_empty());
        let keys = (entries * DeviceKeys::ENTRY) as u64;
        let added = self.add(io, id, (buffer, completion));
        let send = to_word(added);
        let (header, mut payload) = match envelope {
            Envelope::Tag { tag, .. } => (Header::TagRts { tag, length, send, address, keys }, Vec::new()),
            Envelope::Active { label, header, .. } => {
                (Header::ActiveRts { label: label.word(), length, send, address, keys }, header)
            }
        };
        DeviceKeys::pack_export(export.as_ref(), &mut payload);
        DeviceKeys::pack_nearest(nearest, &mut payload);
        DeviceKeys::pack(&handles, &mut payload);
        self.table[added]._handles = handles;
        io.emit(main, Outflow::new(header, payload));
    }

    pub fn reset(&mut self, endpoints: &mut Endpoints, id: EndpointId, status: Status) {
        if endpoints[id].has_transfers() {
            let own = self.table.iter().filter(|(_, send)| send.endpoint == id).map(|(id, _)| id);
            own.collect::<Vec<_>>().into_iter().for_each(|send| self.end(endpoints, send, status));
        }
    }
}

/// Registers a buffer so that the peer's devices can read it.
fn register(endpoints: &Endpoints, id: EndpointId, buffer: &Buffer, nearest: DomainSet) -> Vec<Memh> {
    let (span, access) = (buffer.for_adapter(usize::MAX), Access { remote_read: true, ..Access::default() });
    let linked = endpoints[id].links().iter().map(|&link| endpoints[link].attr().domain);
    let mut domains: Vec<_> = linked.chain(nearest.members()).filter(|&domain| domain != 0).collect();
    domains.sort_unstable();
    domains.dedup();
    let register =
        |domain| endpoints.context().register(domain, buffer, span.filter(|it| !it.is_empty())?, access);
    domains.into_iter().filter_map(register).collect()
}

/// Lets the peer's process read the data, if it can. Any grant that this takes is added to `handles`.
fn expose(io: &mut Io, link: LinkId, span: Span, handles: &mut Vec<Memh>) -> bool {
    io.single_copy(link).is_some_and(|(peer, copier)| {
        let mut grant = || MemoryHandle::grant(copier, span).map(|handle| handles.push(handle)).is_some();
        peer.admit(copier) && (copier.naming() != Naming::Buffer || grant())
    })
}
