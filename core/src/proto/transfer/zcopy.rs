//! Get and put zero-copy: reads and writes that a device does on registered memory, striped over the endpoint's rails.
//!
//! A write that the peer's card has acknowledged may still be on that host's bus. It stays ahead of all that comes
//! through the same card, but not through another. So writes on a rail end with a read, which pushes them out, and so
//! does a read on the main link before anything goes on a rail after writes there.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use slotmap::{SlotMap, new_key_type};
use ucx_plugin_api::{Access, Operation, Status, Token, Transfer as WorkRequest};

use super::device_atomic::DeviceAtomic;
use super::table::{Job, Rx, TransferId, Transfers};
use crate::endpoint::{
    EndpointId, Ends, Io, LinkId, MAX_LINKS, MAX_RAILS, PerEndpoint, from_word, next_key, to_word,
};
use crate::memory::buffer::Buffer;
use crate::memory::{Atomic, DeviceKeys, DomainSet, Memh, RemoteOp, Span};

/// Less than this is not worth a second rail.
const WORTH_STRIPING: usize = 128 << 10;
/// A buffer whose registration cannot be kept is registered in parts, each while the device moves the one before. A
/// part is long enough to make a registration's fixed cost small, and there are at most so many.
const SHORTEST_PART: usize = 2 << 20;
const MOST_PARTS: usize = 8;

new_key_type! { struct WorkId; }

/// A place in the peer's memory, as one link reaches it.
struct Remote {
    link: LinkId,
    key: u64,
    address: u64,
}

/// One operation of a device.
struct Work {
    at: Remote,
    /// What ends with it. With none, all later work waits for it.
    transfer: Option<TransferId>,
    kind: Kind,
}

enum Kind {
    Piece(Operation, Span, Local),
    Atomic(Box<DeviceAtomic>),
    /// A read of one byte, for the sake of the writes before it.
    ReadBack(Box<u8>),
}

/// How the device reaches the local memory of a piece.
#[derive(Clone)]
enum Local {
    /// By a handle that the transfer holds or, with zero, through the transport's own memory.
    Handle(u64),
    /// It is registered in this domain when its turn comes.
    Unregistered(u8),
    Registered(Memh),
}

/// An endpoint's work that has yet to be posted.
#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    /// Whether the main link has carried a write since its last read.
    has_posted_writes: bool,
    is_reading_back: bool,
}

impl Queue {
    /// Takes back a piece that has just been registered. If that has failed, it goes through the transport's memory.
    fn put_back(
        &mut self,
        Work { at, transfer, .. }: &Work,
        operation: Operation,
        span: Span,
        memh: Option<Memh>,
    ) {
        let bounced = (Local::Handle(0), WorkRequest::MAX_UNREGISTERED);
        let (local, longest) = memh.map_or(bounced, |memh| (Local::Registered(memh), span.len()));
        for offset in (0..span.len()).step_by(longest).rev() {
            let at = Remote { address: at.address.wrapping_add(offset as u64), ..*at };
            let kind = Kind::Piece(operation, span.part(offset, longest), local.clone());
            self.work.push_front(Work { at, transfer: *transfer, kind });
        }
    }
}

struct Rail {
    link: LinkId,
    bandwidth: u64,
    local: Local,
    key: u64,
    /// The longest transfer.
    longest: usize,
}

type Shares = ArrayVec<Remote, MAX_LINKS>;
type Rails = ArrayVec<Rail, MAX_LINKS>;

#[derive(Default)]
pub struct Zcopy {
    queues: PerEndpoint<Queue>,
    posted: SlotMap<WorkId, (EndpointId, Work)>,
}

/// Whether a read of the data of an RTS has its link, which may first have to be dialled, or move to other cards.
#[inline]
pub fn may_read(io: &mut Io, main: LinkId, buffer: &Buffer, keys: &DeviceKeys) -> bool {
    keys.is_empty() || io[main].attr().domain == 0 || io.has_way(main, ends_of(io, buffer, keys))
}

/// The same for a put, a get or an atomic.
#[inline]
pub fn may_access(io: &mut Io, main: LinkId, buffer: &Buffer, op: RemoteOp) -> bool {
    match op.is_device_atomic() {
        true => io.has_way(main, ends_of_atomics(op)),
        false if op.key.is_readable() => may_read(io, main, buffer, &op.key.device_keys),
        false => !io.is_in_doubt(main),
    }
}

fn ends_of(io: &Io, buffer: &Buffer, keys: &DeviceKeys) -> Ends {
    Ends { local: io.context().domains.nearest_to(buffer), remote: keys.nearest() }
}

fn ends_of_atomics(op: RemoteOp) -> Ends {
    Ends { local: DomainSet::default(), remote: DomainSet::from_iter([op.key.atomic_domain]) }
}

impl Zcopy {
    pub(super) fn has_queued(&self, id: EndpointId) -> bool {
        self.queues.get(id).is_some_and(|queue| !queue.work.is_empty())
    }

    /// Has devices do a put or a get, if they can. Memory that is not worth registering goes through the transport's own.
    pub fn access(&mut self, job: &mut Job, op: RemoteOp) -> bool {
        if op.key.device_keys.is_empty() {
            return false;
        } else if job.transfer().len() > job.io[job.main].attr().eager_limit {
            job.io.seek_rails(job.main);
        }
        let operation = if op.is_get() { Operation::Read } else { Operation::Write };
        let rails = rails(job, operation, &op.key.device_keys, op.key.is_readable(), true);
        let uses_rail = rails.iter().any(|rail| rail.link != job.main);
        if uses_rail {
            self.settle_main(job, op);
        }
        for last in self.split(job, operation, op.address, &rails).into_iter().filter(|_| !op.is_get()) {
            if uses_rail && op.key.is_readable() {
                job.transfer().expected += 1;
                self.queue(job, last, Kind::ReadBack(Box::default()));
            } else {
                self.queues.of(job.endpoint()).has_posted_writes = true;
            }
        }
        !rails.is_empty()
    }

    /// Has devices read the data of an RTS, if they can.
    pub fn read(&mut self, job: &mut Job, remote: u64, keys: &DeviceKeys) -> bool {
        let rails = rails(job, Operation::Read, keys, true, false);
        !self.split(job, Operation::Read, remote, &rails).is_empty()
    }

    pub fn atomic(&mut self, job: &mut Job, op: RemoteOp, atomic: Atomic) {
        let link = job.io.link_between(job.endpoint(), ends_of_atomics(op));
        let Some((link, key)) = link.zip(op.key.device_keys.get(op.key.atomic_domain)) else {
            return job.end(Status::UNSUPPORTED);
        };
        if link != job.main {
            self.settle_main(job, op);
        }
        job.transfer().is_device_work = true;
        let kind = Kind::Atomic(DeviceAtomic::new(atomic, op.address));
        self.queue(job, Remote { link, key, address: op.address & !7 }, kind);
    }

    fn queue(&mut self, job: &Job<'_>, at: Remote, kind: Kind) {
        self.queues.of(job.endpoint()).work.push_back(Work { at, transfer: Some(job.id), kind });
    }

    /// Has the work that is queued from now on wait until the main link's writes are in the peer's memory.
    fn settle_main(&mut self, job: &Job<'_>, RemoteOp { key, address, .. }: RemoteOp) {
        let (queue, link) = (self.queues.of(job.endpoint()), job.main);
        if let Some(key) = key.device_keys.get(job.io[link].remote_domain()).filter(|_| key.is_readable())
            && std::mem::take(&mut queue.has_posted_writes)
        {
            let (at, kind) = (Remote { link, key, address }, Kind::ReadBack(Box::default()));
            queue.work.push_back(Work { at, transfer: None, kind });
        }
    }

    /// Splits a transfer by bandwidth. Returns the last byte of each rail's share.
    fn split(&mut self, job: &mut Job, operation: Operation, remote: u64, rails: &[Rail]) -> Shares {
        let transfer = job.transfer();
        let whole = transfer.buffer.for_adapter(transfer.expected).unwrap_or(Span::EMPTY);
        let total: u128 = rails.iter().map(|rail| u128::from(rail.bandwidth)).sum();
        let (mut offset, mut shares, mut pieces) = (0, Shares::new(), ArrayVec::<_, MAX_LINKS>::new());
        let at = |rail: &Rail, offset| Remote {
            link: rail.link,
            key: rail.key,
            address: remote.wrapping_add(offset as u64),
        };
        for rail in rails {
            let share = (whole.len() as u128 * u128::from(rail.bandwidth)).div_ceil(total) as usize;
            let end = whole.len().min(offset + share.next_multiple_of(4096));
            shares.extend((offset < end).then(|| at(rail, end - 1)));
            pieces.push((rail, (offset..end).step_by(rail.longest), end));
            offset = end;
        }
        // The rails take turns, so that none waits until all of another's share is registered.
        while pieces.iter().any(|(_, starts, _)| starts.len() > 0) {
            for (rail, starts, end) in &mut pieces {
                let Some(start) = starts.next() else { continue };
                let local = whole.part(start, rail.longest.min(*end - start));
                self.queue(job, at(rail, start), Kind::Piece(operation, local, rail.local.clone()));
            }
        }
        if !rails.is_empty() {
            let endpoint = job.endpoint();
            job.io.wake(endpoint);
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
                Kind::Piece(operation, span, Local::Handle(handle)) => {
                    ((*operation, span.start()), span.len(), *handle)
                }
                Kind::Piece(operation, span, Local::Registered(memh)) => {
                    ((*operation, span.start()), span.len(), memh.registration.handle)
                }
                &mut Kind::Piece(operation, span, Local::Unregistered(domain)) => {
                    let memh = io.context().register_apart(domain, span, local_access(operation));
                    queue.put_back(&work, operation, span, memh);
                    continue;
                }
                Kind::Atomic(atomic) => (atomic.step(), 8, 0),
                Kind::ReadBack(byte) => ((Operation::Read, &raw mut **byte), 1, 0),
            };
            let token = Token(to_word(next_key(&mut self.posted)));
            let Remote { link, key: remote_key, address: remote } = work.at;
            let request = WorkRequest { operation, local, length, local_handle, remote, remote_key, token };
            // SAFETY: the transfer holds the buffer and its registration, and the work a boxed word or byte, until the
            // work ends or the endpoint's lanes have been closed.
            let status = unsafe { io.post(link, &request) };
            if status == Status::NO_RESOURCE {
                queue.work.push_front(work);
                break;
            }
            (queue.is_reading_back, has_posted) = (work.transfer.is_none(), true);
            self.posted.insert((id, work));
            if status.is_error() {
                self.end(Rx { endpoints: io, transfers }, token, status);
            }
        }
        has_posted
    }

    pub(super) fn end(&mut self, Rx { endpoints, transfers }: Rx, token: Token, status: Status) {
        let Some((id, mut work)) = self.posted.remove(from_word(token.0)) else { return };
        match (work.transfer, &mut work.kind) {
            (Some(transfer), Kind::Piece(_, local, _)) => {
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

    pub(super) fn posted_on(&self, link: LinkId) -> Vec<Token> {
        self.posted
            .iter()
            .filter(|(_, (_, work))| work.at.link == link)
            .map(|(id, _)| Token(to_word(id)))
            .collect()
    }

    pub(super) fn reset(&mut self, id: EndpointId, has_transfers: bool) {
        if self.queues.take(id).is_reading_back || has_transfers {
            self.posted.retain(|_, (endpoint, _)| *endpoint != id);
        }
    }
}

fn local_access(operation: Operation) -> Access {
    Access { local_write: operation == Operation::Read, ..Access::default() }
}

/// The links that will share a transfer, the main one first. Their registrations go to the transfer.
fn rails(
    job: &mut Job,
    operation: Operation,
    keys: &DeviceKeys,
    may_leave_main: bool,
    may_bounce: bool,
) -> Rails {
    let ends = ends_of(job.io, &job.transfers[job.id].buffer, keys);
    let nearest = (may_leave_main && !ends.are_free() && job.io[job.main].attr().domain != 0)
        .then(|| job.io.link_between(job.endpoint(), ends))
        .flatten();
    let nearest = nearest.filter(|&link| job.io.is_answered(link));
    let (io, transfer) = (&*job.io, &job.transfers[job.id]);
    let Some(local) = transfer.buffer.for_adapter(transfer.expected).filter(|_| !keys.is_empty()) else {
        return Rails::new();
    };
    let (access, context) = (local_access(operation), io.context());
    let may_part = local.len() >= 2 * SHORTEST_PART && transfer.buffer.gpu().is_none();
    let (mut handles, mut tried) = (Vec::<Memh>::new(), ArrayVec::<u8, MAX_LINKS>::new());
    let mut usable = |link: LinkId| {
        let (domain, traits) = (io[link].attr().domain, io[link].attr().info.traits);
        let key = keys.get(io[link].remote_domain()).filter(|_| domain != 0)?;
        let is_short = local.len() <= WorkRequest::MAX_UNREGISTERED;
        // To the cache, a second try would look like a buffer that comes again.
        if !is_short && !tried.contains(&domain) {
            tried.push(domain);
            handles.extend(match may_part {
                true => context.register_kept(domain, local, access),
                false => context.register(domain, &transfer.buffer, local, access),
            });
        }
        let longest = traits.max_transfer.max(1) as usize;
        let (local, longest) = match handles.iter().find(|handle| handle.domain == domain) {
            Some(handle) => (Local::Handle(handle.registration.handle), longest),
            None if may_part => {
                let part = local.len().div_ceil(MOST_PARTS).next_multiple_of(SHORTEST_PART);
                (Local::Unregistered(domain), longest.min(part))
            }
            None if is_short || (may_bounce && transfer.buffer.gpu().is_none()) => {
                (Local::Handle(0), WorkRequest::MAX_UNREGISTERED)
            }
            None => return None,
        };
        Some(Rail { link, bandwidth: traits.bandwidth.max(1), local, key, longest })
    };
    let paths = io[job.main].attr().paths.map_or(1, |[near, far]| near.max(far));
    let wanted = match may_leave_main && local.len() >= WORTH_STRIPING {
        true => MAX_RAILS.min(context.config().max_rndv_rails.saturating_mul(paths) as usize),
        false => 1,
    };
    let rails: Rails = match nearest.and_then(&mut usable) {
        Some(rail) => Rails::from_iter([rail]),
        None => io.data_links(transfer.endpoint()).filter_map(usable).take(wanted).collect(),
    };
    job.transfer().is_device_work = !rails.is_empty();
    if !handles.is_empty() {
        job.transfer().large.get_or_insert_default()._handles = handles;
    }
    rails
}
