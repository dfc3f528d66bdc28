//! Puts, gets and atomics. Each goes the most direct way that keeps it behind the last fence: a load or a
//! store, a device's transfer, or a message that the peer's worker carries out.

use std::sync::Arc;

use ucx_plugin_api::{Direction, Operation as Transfer, Result, Scope, Status};

use super::fetch::Fetch;
use super::inbound::{Outcome, Target, VIOLATION};
use super::link::{Outflow, Then};
use super::outbound::Operation;
use super::shared_copy::{Origin, Plan};
use super::{EndpointId, FetchId, LinkId, Protocols, to_word};
use crate::iface::Ifaces;
use crate::memory::buffer::{Buffer, Span};
use crate::memory::{Atomic, Region, RemoteKey, Right};
use crate::request::Completion;
use crate::wire::header::{Header, UNSHARED, status_word};

#[derive(Clone, Copy)]
pub enum RemoteAccess {
    Put,
    Get,
    /// The buffer takes the old value, unless it is empty.
    Atomic(Atomic),
}

pub struct RemoteOperation {
    access: RemoteAccess,
    key: Arc<RemoteKey>,
    address: u64,
    buffer: Buffer,
    /// `None` for an atomic that fetches nothing.
    pub completion: Option<Completion>,
}

impl RemoteOperation {
    /// The bytes of an atomic that a device does. It cannot go as a message, so it has to wait for those before it.
    pub fn device_atomic(&self) -> Option<(u64, usize)> {
        let RemoteAccess::Atomic(atomic) = self.access else { return None };
        (self.key.atomic_domain != 0).then_some((self.address, atomic.width))
    }
}

impl RemoteAccess {
    #[inline(always)]
    fn needs(self, buffer_length: usize) -> (usize, Right) {
        match self {
            Self::Put => (buffer_length, Right::Write),
            Self::Get => (buffer_length, Right::Read),
            Self::Atomic(atomic) => (atomic.width, Right::Write),
        }
    }

    #[inline(always)]
    fn check(self, key: &RemoteKey, address: u64, buffer_length: usize) -> Result<(), Status> {
        if let Self::Atomic(atomic) = self {
            atomic.check(address)?;
        }
        let (length, right) = self.needs(buffer_length);
        key.extent.locate(address, length, right).map(drop)
    }

    /// Does it with loads and stores, if the region is mapped here.
    #[inline(always)]
    fn in_place(self, key: &RemoteKey, address: u64, local: Span) -> Option<Status> {
        let (length, right) = self.needs(local.len());
        if matches!(self, Self::Atomic(_)) && key.atomic_domain != 0 {
            return None;
        }
        let done = match key.mapped(address, length, right) {
            Some(remote) => remote.map(|remote| self.touch(remote, local)),
            None if key.is_out_of_reach() => return None,
            None => key.with_guarded(address, length, right, move |remote| self.touch(remote, local))?,
        };
        Some(done.flatten().into())
    }

    #[inline(always)]
    fn touch(self, remote: Span, local: Span) -> Result<(), Status> {
        match self {
            Self::Put => remote.write(local.bytes()),
            Self::Get => local.write(remote.bytes()),
            Self::Atomic(atomic) => Atomic::narrowed(
                atomic.apply(remote)?,
                local.len(),
                #[inline(always)]
                |old| local.write(old),
            ),
        }
        Ok(())
    }
}

#[inline(always)]
pub(super) fn atomic_header(atomic: Atomic, key: &RemoteKey, address: u64, fetch: u64) -> Header {
    let Atomic { operand, compare, .. } = atomic;
    Header::Atomic { region: key.region, address, code: atomic.code(), operand, compare, fetch }
}

impl Protocols {
    pub fn unpack_key(&self, id: EndpointId, packed: &[u8]) -> Result<RemoteKey> {
        let iface = self.endpoints.get(id).and_then(|endpoint| {
            endpoint
                .main
                .map(|main| self.links[main].wire.iface)
                .or(endpoint.routes.last().map(|route| route.iface))
        });
        self.context
            .unpack_key(packed, iface.map_or(Scope::Network, |iface| self.resources[iface].info.traits.scope))
    }

    /// The short path: does the access now and returns its status, or does nothing.
    #[inline(always)]
    pub fn try_access(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        access: RemoteAccess,
        key: &RemoteKey,
        address: u64,
        local: Span,
    ) -> Option<Status> {
        let length = access.needs(local.len()).0;
        self.check_usable(id).ok().filter(|()| length > 0)?;
        let order = &self.endpoints[id].order;
        if !matches!(access, RemoteAccess::Get) && order.would_overtake_get(address, length) {
            return None;
        }
        if !order.is_barred()
            && let Some(status) = access.in_place(key, address, local)
        {
            return Some(status);
        }
        // Memory that is mapped here takes a message only if the slow path finds no other way.
        let is_sent = key.is_out_of_reach() || key.gpu.is_some();
        match access {
            RemoteAccess::Put if is_sent && self.endpoints[id].may_send_next() => {
                access.check(key, address, length).ok()?;
                self.try_put(ifaces, id, (key, address), local.bytes())
            }
            RemoteAccess::Put if key.is_unguarded() && self.endpoints[id].may_send_next() => {
                access
                    .check(key, address, length)
                    .ok()
                    .filter(|()| self.may_bypass(ifaces, id, address, length))?;
                key.copy_attached(Direction::ToPeer, local, address)
            }
            RemoteAccess::Atomic(atomic) if local.is_empty() && key.atomic_domain == 0 => {
                access.check(key, address, 0).ok().filter(|()| is_sent || key.is_unguarded())?;
                self.express(ifaces, id, atomic_header(atomic, key, address, 0), &[], &[]).then(|| {
                    self.endpoints[id].order.note_write(address, length);
                    self.note_outstanding(id);
                    Status::OK
                })
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn access(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        access: RemoteAccess,
        (key, address): (&Arc<RemoteKey>, u64),
        buffer: Buffer,
        completion: Completion,
    ) {
        if buffer.is_empty() && !matches!(access, RemoteAccess::Atomic(_)) {
            return self.requests.complete(completion, Status::OK);
        } else if let Err(status) = access.check(key, address, buffer.len()) {
            return self.requests.complete(completion, status);
        } else if let Some(into) =
            buffer.contiguous().filter(|&into| self.may_ask(id, access, key, address, into))
        {
            // It is only a span, which the compiler cannot see.
            std::mem::forget(buffer);
            return self.ask(ifaces, id, access, (key, address), into, completion);
        }
        self.queue_access(ifaces, id, access, (key, address), buffer, completion);
    }

    #[inline(never)]
    fn queue_access(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        access: RemoteAccess,
        (key, address): (&Arc<RemoteKey>, u64),
        buffer: Buffer,
        completion: Completion,
    ) {
        let endpoint = &mut self.endpoints[id];
        if matches!(access, RemoteAccess::Get) {
            endpoint.order.note_get(address, buffer.len());
        } else if endpoint.order.would_overtake_get(address, access.needs(buffer.len()).0) {
            endpoint.order.forget_gets();
            endpoint.outbox.push_back(Operation::AfterGets);
        }
        endpoint.order.queued += 1;
        let completion = if buffer.is_empty() {
            self.requests.complete(completion, Status::OK);
            None
        } else {
            Some(completion)
        };
        self.note_outstanding(id);
        let operation = RemoteOperation { access, key: key.clone(), address, buffer, completion };
        self.submit(ifaces, id, 0, Operation::Remote(operation));
    }

    pub(super) fn start_remote(&mut self, ifaces: &mut Ifaces, main: LinkId, operation: RemoteOperation) {
        let RemoteOperation { access, key, address, buffer, completion } = operation;
        let id = self.links[main].endpoint;
        self.endpoints[id].order.queued -= 1;
        // Only another message is sure to come after writes that have gone as messages. A put to the heap of a peer on
        // this host follows them in the ring, or sees to them itself.
        let is_put_to_heap =
            matches!(access, RemoteAccess::Put) && key.is_out_of_reach() && key.device_keys.is_empty();
        let may_bypass =
            !is_put_to_heap && self.may_bypass(ifaces, id, address, access.needs(buffer.len()).0);
        let may_touch = may_bypass && key.gpu.is_none();
        let (origin, local) =
            (Origin::Region(key.region, key.mark), buffer.contiguous().filter(|_| may_touch));
        let at_once = local.and_then(|local| match access.in_place(&key, address, local) {
            None if matches!(access, RemoteAccess::Get) => key
                .copy_attached(Direction::FromPeer, local, address)
                .or_else(|| self.get_alone(ifaces, main, origin, address, local)),
            None if matches!(access, RemoteAccess::Put) => {
                key.copy_attached(Direction::ToPeer, local, address)
            }
            status => status,
        });
        let fetch = Fetch::of_access(id, buffer, completion);
        if let Some(status) = at_once {
            return self.finish(fetch, status);
        }
        let (length, is_sequential) = (fetch.expected as u64, fetch.buffer.is_sequential());
        let fetch = self.add_fetch(fetch);
        if may_bypass && local.is_none() && self.access_gpu(main, fetch, access, &key, address) {
            return;
        }
        let mut by_device = |transfer| {
            may_bypass && !key.device_keys.is_empty() && {
                if length as usize > self.links[main].eager_limit {
                    self.seek_rails(ifaces, id);
                }
                self.start_device_access(fetch, transfer, address, &key)
            }
        };
        match access {
            RemoteAccess::Put if by_device(Transfer::Write) => {}
            RemoteAccess::Get if by_device(Transfer::Read) => {}
            RemoteAccess::Put => self.send_put(ifaces, main, fetch, (&key, address)),
            RemoteAccess::Get if is_sequential => self.end_fetch(fetch, Status::UNSUPPORTED),
            RemoteAccess::Get => {
                let (base, destination) =
                    match may_touch.then(|| self.share(ifaces, main, fetch, origin, address)) {
                        Some(Plan::Finished) => return,
                        Some(Plan::Shared { base, destination }) => (base, destination),
                        Some(Plan::Messages) | None => (UNSHARED, 0),
                    };
                let header = Header::Get {
                    region: key.region,
                    address,
                    fetch: to_word(fetch),
                    offset: 0,
                    length,
                    base,
                    destination,
                };
                self.emit(ifaces, main, header.into());
            }
            RemoteAccess::Atomic(atomic) if key.atomic_domain != 0 => {
                self.start_device_atomic(ifaces, fetch, atomic, &key, address)
            }
            RemoteAccess::Atomic(atomic) if length > 0 => {
                self.emit(ifaces, main, atomic_header(atomic, &key, address, to_word(fetch)).into())
            }
            RemoteAccess::Atomic(atomic) => {
                self.remove_fetch(fetch);
                self.endpoints[id].order.note_write(address, atomic.width);
                self.emit(ifaces, main, atomic_header(atomic, &key, address, 0).into());
            }
        }
    }

    /// Whether an access may go around the messages that have been sent.
    pub(super) fn may_bypass(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        address: u64,
        length: usize,
    ) -> bool {
        let order = &self.endpoints[id].order;
        order.is_applied(order.writes_before(address, length)) || self.catch_up(ifaces, id)
    }

    /// Sends a put as a message. It is no longer in flight: the next flush confirms it.
    fn send_put(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        fetch: FetchId,
        (key, address): (&RemoteKey, u64),
    ) {
        let Some(Fetch { buffer, completion: Some(completion), .. }) = self.remove_fetch(fetch) else {
            return;
        };
        let (link, length) = (&self.links[main], buffer.len());
        let (id, is_ring) = (link.endpoint, ifaces.shm_at(link.wire.iface).is_some());
        match self.payloads(Vec::new(), buffer) {
            Ok((payload, _)) if is_ring => {
                self.start_ring_put(ifaces, main, (key, address), payload, completion)
            }
            Ok((payload, _)) => {
                self.endpoints[id].order.note_write(address, length);
                let header = Header::Put { region: key.region, address, length: length as u64 };
                self.emit(ifaces, main, Outflow::new(header, payload, Then::Complete(completion)));
            }
            Err(status) => self.lose_send(main, completion, status),
        }
    }

    #[inline]
    pub(super) fn region(&mut self, id: u64) -> Result<&Arc<Region>, Status> {
        if self.last_region.as_ref().is_none_or(|region| region.id() != id) {
            self.last_region = self.context.regions.find(id);
        }
        self.last_region.as_ref().ok_or(Status::INVALID_ADDR)
    }

    #[inline]
    pub(super) fn put_whole(&mut self, id: EndpointId, region: u64, address: u64, bytes: &[u8]) {
        if let Err(status) = self.region(region).and_then(|region| region.write(address, bytes, true)) {
            self.refuse_write(id, status);
        }
    }

    /// No byte is written unless all of them may be.
    pub(super) fn begin_put(&mut self, id: EndpointId, region: u64, address: u64, length: usize) -> Target {
        let region = self.region(region).cloned();
        match region.and_then(|region| region.extent.locate(address, length, Right::Write).map(|_| region)) {
            Ok(region) => Target::Put(region, address),
            Err(status) => {
                self.refuse_write(id, status);
                Target::RefusedPut
            }
        }
    }

    /// Returns the old value, or why the region refuses.
    #[inline(always)]
    pub(super) fn apply_atomic(&mut self, header: Header) -> Outcome<Result<u64, Status>> {
        let Header::Atomic { region, address, code, operand, compare, .. } = header else {
            return Err(VIOLATION);
        };
        let atomic = Atomic::from_code(code, operand, compare).ok_or(VIOLATION)?;
        Ok(self.region(region).and_then(|region| region.apply(address, atomic)))
    }

    pub(super) fn serve_atomic(&mut self, link: LinkId, header: Header, fetch: u64) -> Outcome {
        let (id, old) = (self.links[link].endpoint, self.apply_atomic(header)?);
        if fetch != 0 {
            self.reply(
                id,
                Header::Fetched { fetch, value: old.unwrap_or(0), status: status_word(old.map(drop).into()) },
            );
        } else {
            old.err().into_iter().for_each(|status| self.refuse_write(id, status));
            self.note_served(link);
        }
        Ok(())
    }

    pub(super) fn fetched(&mut self, id: FetchId, value: u64, status: Status) {
        if let Some(fetch) = self.fetches.get_mut(id).filter(|_| status == Status::OK) {
            Atomic::narrowed(value, fetch.expected, |old| fetch.write(0, old, true));
        }
        self.end_fetch(id, status);
    }
}
