//! Get and put zero-copy: reads and writes that a device does on registered memory, striped over the endpoint's rails.
//!
//! A write that the peer's card has acknowledged may still be on that host's bus. It stays ahead of all that comes
//! through the same card, but not through another. So writes on a rail end with a read, which pushes them out, and so
//! does a read on the main link before anything goes on a rail after writes there.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;
use slotmap::{SlotMap, new_key_type};
use ucx_plugin_api::{Access, Operation, Status, Token, Transfer as WorkRequest};

use super::device_atomic::DeviceAtomic;
use super::table::{TransferId, Transfers};
use crate::endpoint::{
    EndpointId, Endpoints, Io, LinkId, MAX_LINKS, PerEndpoint, from_word, next_key, to_word,
};
use crate::memory::{Atomic, DeviceKeys, MemoryHandle, RemoteKey, Span};

/// Less than this is not worth a second rail.
const WORTH_STRIPING: usize = 128 << 10;

new_key_type! { struct WorkId; }

/// One operation of a device.
struct Work {
    link: LinkId,
    /// What ends with it. With none, all later work waits for it.
    transfer: Option<TransferId>,
    remote: u64,
    key: u64,
    kind: Kind,
}

enum Kind {
    Piece {
        operation: Operation,
        local: Span,
        handle: u64,
    },
    Atomic(Box<DeviceAtomic>),
    /// A read of one byte, for the sake of the writes before it.
    ReadBack(Box<u8>),
}

/// An endpoint's work that has yet to be posted.
#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    /// Whether the main link has carried a write since its last read.
    has_posted_writes: bool,
    is_reading_back: bool,
}

#[derive(Clone, Copy)]
struct Rail {
    link: LinkId,
    bandwidth: u64,
    handle: u64,
    key: u64,
    /// The longest transfer.
    longest: usize,
}

type Rails = ArrayVec<Rail, MAX_LINKS>;

#[derive(Default)]
pub struct Zcopy {
    queues: PerEndpoint<Queue>,
    posted: SlotMap<WorkId, (EndpointId, Work)>,
}

impl Zcopy {
    pub(super) fn has_queued(&self, id: EndpointId) -> bool {
        self.queues.get(id).is_some_and(|queue| !queue.work.is_empty())
    }

    /// Has devices do a put or a get, if they can. Memory that is not worth registering goes through the transport's own.
    pub fn access(
        &mut self,
        io: &mut Io,
        transfers: &mut Transfers,
        id: TransferId,
        operation: Operation,
        (key, remote): (&RemoteKey, u64),
    ) -> bool {
        let most_rails = if key.is_readable() { usize::MAX } else { 1 };
        let rails = rails(io, transfers, id, operation, &key.device_keys, (most_rails, true));
        let endpoint = transfers[id].endpoint();
        let uses_rail = rails.iter().any(|rail| Some(rail.link) != io.main(endpoint));
        if uses_rail {
            self.settle_main(io, endpoint, key, remote);
        }
        for (Rail { link, key: rail_key, .. }, remote) in
            self.split(io, transfers, id, operation, remote, &rails)
        {
            let queue = self.queues.of(endpoint);
            if operation == Operation::Write && uses_rail && key.is_readable() {
                transfers.table[id].expected += 1;
                let kind = Kind::ReadBack(Box::default());
                queue.work.push_back(Work { link, transfer: Some(id), remote, key: rail_key, kind });
            } else if operation == Operation::Write {
                queue.has_posted_writes = true;
            }
        }
        !rails.is_empty()
    }

    /// Has devices read the data of an RTS, if they can.
    pub fn read(
        &mut self,
        io: &mut Io,
        transfers: &mut Transfers,
        id: TransferId,
        remote: u64,
        keys: &DeviceKeys,
    ) -> bool {
        let rails = rails(io, transfers, id, Operation::Read, keys, (usize::MAX, false));
        !self.split(io, transfers, id, Operation::Read, remote, &rails).is_empty()
    }

    pub fn atomic(
        &mut self,
        io: &mut Io,
        transfers: &mut Transfers,
        id: TransferId,
        atomic: Atomic,
        (key, address): (&RemoteKey, u64),
    ) {
        let (endpoint, domain) = (transfers[id].endpoint(), key.atomic_domain);
        let Some((link, device_key)) = io.link_for_atomics(endpoint, domain).zip(key.device_keys.get(domain))
        else {
            return transfers.end(io, id, Status::UNSUPPORTED);
        };
        if io.main(endpoint) != Some(link) {
            self.settle_main(io, endpoint, key, address);
        }
        transfers.table[id].is_device_work = true;
        let (remote, kind) = (address & !7, Kind::Atomic(DeviceAtomic::new(atomic, address)));
        self.queues.of(endpoint).work.push_back(Work {
            link,
            transfer: Some(id),
            remote,
            key: device_key,
            kind,
        });
    }

    /// Has the work that is queued from now on wait until the main link's writes are in the peer's memory.
    fn settle_main(&mut self, endpoints: &Endpoints, id: EndpointId, key: &RemoteKey, remote: u64) {
        let queue = self.queues.of(id);
        if let Some(link) = endpoints.main(id).filter(|_| key.is_readable())
            && let Some(key) = key.device_keys.get(endpoints[link].remote_domain())
            && std::mem::take(&mut queue.has_posted_writes)
        {
            queue.work.push_back(Work {
                link,
                transfer: None,
                remote,
                key,
                kind: Kind::ReadBack(Box::default()),
            });
        }
    }

    /// Splits a transfer by bandwidth. Returns each rail that has got a share, with the last remote address in it.
    fn split(
        &mut self,
        io: &mut Io,
        transfers: &Transfers,
        id: TransferId,
        operation: Operation,
        remote: u64,
        rails: &[Rail],
    ) -> ArrayVec<(Rail, u64), MAX_LINKS> {
        let transfer = &transfers[id];
        let whole = transfer.buffer.for_adapter(transfer.expected).unwrap_or(Span::EMPTY);
        let total: u128 = rails.iter().map(|rail| u128::from(rail.bandwidth)).sum();
        let (mut offset, mut shares) = (0, ArrayVec::new());
        for &rail @ Rail { link, handle, key, .. } in rails {
            let share = (whole.len() as u128 * u128::from(rail.bandwidth)).div_ceil(total) as usize;
            let end = whole.len().min(offset + share.next_multiple_of(4096));
            shares.extend((offset < end).then(|| (rail, remote.wrapping_add(end as u64 - 1))));
            while offset < end {
                let local = whole.part(offset, rail.longest.min(end - offset));
                let (remote, kind) =
                    (remote.wrapping_add(offset as u64), Kind::Piece { operation, local, handle });
                self.queues.of(transfer.endpoint()).work.push_back(Work {
                    link,
                    transfer: Some(id),
                    remote,
                    key,
                    kind,
                });
                offset += local.len();
            }
            io.wake(transfer.endpoint());
        }
        shares
    }

    /// Returns whether any was posted.
    pub(super) fn post(&mut self, io: &mut Io, transfers: &mut Transfers, id: EndpointId) -> bool {
        let mut has_posted = false;
        while let queue @ Queue { is_reading_back: false, .. } = self.queues.of(id)
            && let Some(mut work) = queue.work.pop_front()
        {
            let ((operation, local), length, local_handle) = match &mut work.kind {
                Kind::Piece { operation, local, handle } => {
                    ((*operation, local.start()), local.len(), *handle)
                }
                Kind::Atomic(atomic) => (atomic.step(), 8, 0),
                Kind::ReadBack(byte) => ((Operation::Read, &raw mut **byte), 1, 0),
            };
            let (token, remote, remote_key) =
                (Token(to_word(next_key(&mut self.posted))), work.remote, work.key);
            let request = WorkRequest { operation, local, length, local_handle, remote, remote_key, token };
            // SAFETY: the transfer holds the buffer and its registration, and the work a boxed word or byte, until the
            // work ends or the endpoint's lanes have been closed.
            let status = unsafe { io.post(work.link, &request) };
            if status == Status::NO_RESOURCE {
                queue.work.push_front(work);
                break;
            }
            (queue.is_reading_back, has_posted) = (work.transfer.is_none(), true);
            self.posted.insert((id, work));
            if status.is_error() {
                self.end(io, transfers, token, status);
            }
        }
        has_posted
    }

    pub(super) fn end(
        &mut self,
        endpoints: &mut Endpoints,
        transfers: &mut Transfers,
        token: Token,
        status: Status,
    ) {
        let Some((id, mut work)) = self.posted.remove(from_word(token.0)) else { return };
        match (work.transfer, &mut work.kind) {
            (Some(transfer), Kind::Piece { local, .. }) => {
                endpoints.traffic(id).zero_copy += local.len() as u64;
                return transfers.arrived(endpoints, transfer, local.len(), status);
            }
            (Some(transfer), Kind::ReadBack(_)) => return transfers.arrived(endpoints, transfer, 1, status),
            (Some(transfer), Kind::Atomic(atomic)) => match atomic.result(status) {
                Some(old) => return transfers.take_value(endpoints, transfer, old, status),
                None => self.queues.of(id).work.push_front(work),
            },
            (None, _) => self.queues.of(id).is_reading_back = false,
        }
        endpoints.wake(id);
    }

    pub(super) fn reset(&mut self, id: EndpointId, has_transfers: bool) {
        if self.queues.take(id).is_reading_back || has_transfers {
            self.posted.retain(|_, (endpoint, _)| *endpoint != id);
        }
    }
}

/// The links that will share a transfer, the main one first. Their registrations go to the transfer.
fn rails(
    io: &Io,
    transfers: &mut Transfers,
    id: TransferId,
    operation: Operation,
    keys: &DeviceKeys,
    (most, may_bounce): (usize, bool),
) -> Rails {
    let transfer = &transfers[id];
    let Some(local) = transfer.buffer.for_adapter(transfer.expected).filter(|_| !keys.is_empty()) else {
        return Rails::new();
    };
    let access = Access { local_write: operation == Operation::Read, ..Access::default() };
    let mut handles: Vec<Arc<MemoryHandle>> = Vec::new();
    let usable = |link: LinkId| {
        let (domain, traits) = (io[link].attr().domain, io[link].attr().info.traits);
        let key = keys.get(io[link].remote_domain()).filter(|_| domain != 0)?;
        let is_short = local.len() <= WorkRequest::MAX_UNREGISTERED;
        if !is_short && handles.iter().all(|handle| handle.domain != domain) {
            handles.extend(io.context().register(domain, &transfer.buffer, local, access));
        }
        let (handle, longest) = match handles.iter().find(|handle| handle.domain == domain) {
            Some(handle) => (handle.registration.handle, traits.max_transfer.max(1) as usize),
            None if is_short || (may_bounce && transfer.buffer.gpu().is_none()) => {
                (0, WorkRequest::MAX_UNREGISTERED)
            }
            None => return None,
        };
        Some(Rail { link, bandwidth: traits.bandwidth.max(1), handle, key, longest })
    };
    let wanted = if local.len() < WORTH_STRIPING { 1 } else { io.context().config().max_rndv_rails as usize };
    let rails: Rails = io.data_links(transfer.endpoint()).filter_map(usable).take(wanted.min(most)).collect();
    let transfer = &mut transfers.table[id];
    transfer.is_device_work = !rails.is_empty();
    if !handles.is_empty() {
        transfer.large.get_or_insert_default()._handles = handles;
    }
    rails
}
