//! Reads and writes that a device does on registered memory, striped over the endpoint's rails.
//!
//! A write that the peer's card has acknowledged may still be on that host's bus. It stays ahead of all that comes
//! through the same card, but not through another. So writes on a rail end with a read, which pushes them out, and so
//! does a read on the main link before anything goes on a rail after writes there.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;
use ucx_plugin_api::{Access, Operation, Status, Token, Transfer};

use super::device_atomic::DeviceAtomic;
use super::endpoint::{Endpoint, MAX_LINKS};
use super::{EndpointId, FetchId, LinkId, Protocols, TransferId, to_word};
use crate::iface::Ifaces;
use crate::memory::buffer::{Buffer, Span};
use crate::memory::{DeviceKeys, MemoryHandle, RemoteKey};

/// Less than this is not worth a second rail.
const WORTH_STRIPING: usize = 128 << 10;

/// A transfer that has yet to be posted.
pub enum DeviceWork {
    Piece {
        link: LinkId,
        fetch: FetchId,
        operation: Operation,
        local: Span,
        handle: u64,
        remote: u64,
        key: u64,
    },
    Atomic(Box<DeviceAtomic>),
    ReadBack(Box<ReadBack>),
}

/// A read of one byte, for the sake of the writes before it.
pub struct ReadBack {
    link: LinkId,
    /// The put that ends only with it. With none, all later transfers wait for it.
    fetch: Option<FetchId>,
    remote: u64,
    key: u64,
    byte: u8,
}

/// An endpoint's work for devices.
#[derive(Default)]
pub struct Devices {
    pub queue: VecDeque<DeviceWork>,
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

/// A transfer that a device is doing.
pub struct Pending {
    pub endpoint: EndpointId,
    pub work: DeviceWork,
}

impl Protocols {
    /// The links that share large messages, the main one first.
    fn data_links(&self, id: EndpointId) -> impl Iterator<Item = LinkId> {
        let Endpoint { main, links, .. } = &self.endpoints[id];
        let helps = |link: &LinkId| {
            main.is_some_and(|main| self.links[*link].helps(&self.links[main], &self.resources))
        };
        main.iter().copied().chain(links.iter().copied().filter(helps))
    }

    /// Registers a buffer so that the peer's devices can read it.
    pub(super) fn pin_for_peer(&self, id: EndpointId, buffer: &Buffer) -> Vec<Arc<MemoryHandle>> {
        let (mut handles, span) =
            (Vec::<Arc<MemoryHandle>>::new(), buffer.for_adapter(usize::MAX).unwrap_or(Span::EMPTY));
        for &link in &self.endpoints[id].links {
            let domain = self.resources[self.links[link].wire.iface].domain;
            if domain != 0 && !span.is_empty() && handles.iter().all(|handle| handle.domain != domain) {
                handles.extend(self.context.register(
                    domain,
                    buffer,
                    span,
                    Access { remote_read: true, ..Access::default() },
                ));
            }
        }
        handles
    }

    /// Has devices do a put or a get, if they can. Memory that is not worth registering goes through the transport's own.
    pub(super) fn start_device_access(
        &mut self,
        id: FetchId,
        operation: Operation,
        remote: u64,
        key: &RemoteKey,
    ) -> bool {
        let most_rails = if key.is_readable() { usize::MAX } else { 1 };
        let rails = self.rails(id, operation, &key.device_keys, (most_rails, true));
        let (endpoint, main) = (self.fetches[id].endpoint, self.endpoints[self.fetches[id].endpoint].main);
        let uses_rail = rails.iter().any(|rail| Some(rail.link) != main);
        if uses_rail {
            self.settle_main(endpoint, key, remote);
        }
        for (rail, last) in self.queue_pieces(id, operation, remote, &rails) {
            if operation == Operation::Write && uses_rail && key.is_readable() {
                self.fetches[id].expected += 1;
                let read =
                    ReadBack { link: rail.link, fetch: Some(id), remote: last, key: rail.key, byte: 0 };
                self.endpoints[endpoint].devices.queue.push_back(DeviceWork::ReadBack(Box::new(read)));
            } else if operation == Operation::Write {
                self.endpoints[endpoint].devices.has_posted_writes = true;
            }
        }
        !rails.is_empty()
    }

    /// Has the transfers that are queued from now on wait until the main link's writes are in the peer's memory.
    pub(super) fn settle_main(&mut self, id: EndpointId, key: &RemoteKey, remote: u64) {
        let endpoint = &mut self.endpoints[id];
        if let Some(link) = endpoint.main.filter(|_| key.is_readable())
            && let Some(key) = key.device_keys.get(self.links[link].remote_domain)
            && std::mem::take(&mut endpoint.devices.has_posted_writes)
        {
            let read = ReadBack { link, fetch: None, remote, key, byte: 0 };
            endpoint.devices.queue.push_back(DeviceWork::ReadBack(Box::new(read)));
        }
    }

    /// Has devices read an offer, if they can.
    pub(super) fn start_device_read(&mut self, id: FetchId, remote: u64, keys: &DeviceKeys) -> bool {
        let rails = self.rails(id, Operation::Read, keys, (usize::MAX, false));
        !self.queue_pieces(id, Operation::Read, remote, &rails).is_empty()
    }

    /// The links that will share a fetch, the main one first. Their registrations go to the fetch.
    fn rails(
        &mut self,
        id: FetchId,
        operation: Operation,
        keys: &DeviceKeys,
        (most, may_bounce): (usize, bool),
    ) -> ArrayVec<Rail, MAX_LINKS> {
        let fetch = &self.fetches[id];
        let Some(local) = fetch.buffer.for_adapter(fetch.expected).filter(|_| !keys.is_empty()) else {
            return ArrayVec::new();
        };
        let access = Access { local_write: operation == Operation::Read, ..Access::default() };
        let mut handles: Vec<Arc<MemoryHandle>> = Vec::new();
        let usable = |link: LinkId| {
            let resource = &self.resources[self.links[link].wire.iface];
            let (domain, traits) = (resource.domain, resource.info.traits);
            let key = keys.get(self.links[link].remote_domain).filter(|_| domain != 0)?;
            let is_short = local.len() <= Transfer::MAX_UNREGISTERED;
            if !is_short && handles.iter().all(|handle| handle.domain != domain) {
                handles.extend(self.context.register(domain, &fetch.buffer, local, access));
            }
            let (handle, longest) = match handles.iter().find(|handle| handle.domain == domain) {
                Some(handle) => (handle.registration.handle, traits.max_transfer.max(1) as usize),
                None if is_short || (may_bounce && fetch.buffer.gpu().is_none()) => {
                    (0, Transfer::MAX_UNREGISTERED)
                }
                None => return None,
            };
            Some(Rail { link, bandwidth: traits.bandwidth.max(1), handle, key, longest })
        };
        let wanted =
            if local.len() < WORTH_STRIPING { 1 } else { self.context.config().max_rndv_rails as usize };
        let rails: ArrayVec<_, _> =
            self.data_links(fetch.endpoint).filter_map(usable).take(wanted.min(most)).collect();
        let fetch = &mut self.fetches[id];
        (fetch.handles, fetch.is_device_work) = (handles, !rails.is_empty());
        rails
    }

    /// Splits a fetch by bandwidth. Returns each rail that has got a share, with the last remote address in it.
    fn queue_pieces(
        &mut self,
        id: FetchId,
        operation: Operation,
        remote: u64,
        rails: &[Rail],
    ) -> ArrayVec<(Rail, u64), MAX_LINKS> {
        let fetch = &self.fetches[id];
        let (endpoint, whole) =
            (fetch.endpoint, fetch.buffer.for_adapter(fetch.expected).unwrap_or(Span::EMPTY));
        let total: u128 = rails.iter().map(|rail| u128::from(rail.bandwidth)).sum();
        let (mut offset, mut shares) = (0, ArrayVec::new());
        for &rail @ Rail { link, handle, key, .. } in rails {
            let share = (whole.len() as u128 * u128::from(rail.bandwidth)).div_ceil(total) as usize;
            let end = whole.len().min(offset + share.next_multiple_of(4096));
            shares.extend((offset < end).then(|| (rail, remote.wrapping_add(end as u64 - 1))));
            while offset < end {
                let (local, remote) =
                    (whole.part(offset, rail.longest.min(end - offset)), remote.wrapping_add(offset as u64));
                let piece = DeviceWork::Piece { link, fetch: id, operation, local, handle, remote, key };
                self.wake(endpoint).devices.queue.push_back(piece);
                offset += local.len();
            }
        }
        shares
    }

    /// Returns whether any was posted.
    #[inline]
    pub(super) fn post_transfers(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> bool {
        let mut has_posted = false;
        while let Devices { queue, is_reading_back: is_reading_back @ false, .. } =
            &mut self.endpoints[id].devices
            && let Some(work) = queue.pop_front()
        {
            *is_reading_back = matches!(&work, DeviceWork::ReadBack(read) if read.fetch.is_none());
            let pending = self.transfers.insert(Pending { endpoint: id, work });
            match self.post(ifaces, pending) {
                Status::NO_RESOURCE => {
                    if let Some(unposted) = self.transfers.remove(pending) {
                        self.endpoints[id].devices.is_reading_back = false;
                        self.endpoints[id].devices.queue.push_front(unposted.work);
                    }
                    break;
                }
                status if status.is_error() => self.end_transfer(pending, status),
                _ => {}
            }
            has_posted = true;
        }
        has_posted
    }

    fn post(&mut self, ifaces: &mut Ifaces, id: TransferId) -> Status {
        let token = Token(to_word(id));
        let (link, transfer) = match &mut self.transfers[id].work {
            &mut DeviceWork::Piece { link, operation, local, handle, remote, key, .. } => {
                let (length, local) = (local.len(), local.start());
                (
                    link,
                    Transfer {
                        operation,
                        local,
                        length,
                        local_handle: handle,
                        remote,
                        remote_key: key,
                        token,
                    },
                )
            }
            DeviceWork::Atomic(atomic) => (atomic.link, atomic.transfer(token)),
            DeviceWork::ReadBack(read) => {
                let (operation, local, remote, remote_key) =
                    (Operation::Read, &raw mut read.byte, read.remote, read.key);
                (
                    read.link,
                    Transfer { operation, local, length: 1, local_handle: 0, remote, remote_key, token },
                )
            }
        };
        let Some(link) = self.links.get_mut(link) else { return Status::UNREACHABLE };
        // A transfer cannot be done again on another route, so from here on the endpoint depends on this lane.
        (link.replay, link.is_established) = (None, true);
        // SAFETY: the fetch holds the buffer and its registration, and the pending transfer an atomic's word,
        // until the transfer ends or the endpoint's lanes have been closed.
        unsafe { ifaces.transport(link.wire.iface).transfer(link.wire.lane, &transfer) }
    }

    pub(super) fn end_transfer(&mut self, id: TransferId, status: Status) {
        match self.transfers.remove(id) {
            Some(Pending { endpoint, work: DeviceWork::Piece { fetch, local, .. } }) => {
                self.endpoints[endpoint].traffic.zero_copy += local.len() as u64;
                self.arrived(fetch, local.len(), status);
            }
            Some(Pending { endpoint, work: DeviceWork::Atomic(atomic) }) => {
                self.continue_atomic(endpoint, atomic, status)
            }
            Some(Pending { endpoint, work: DeviceWork::ReadBack(read) }) => match read.fetch {
                Some(fetch) => self.arrived(fetch, 1, status),
                None => self.wake(endpoint).devices.is_reading_back = false,
            },
            None => {}
        }
    }
}
