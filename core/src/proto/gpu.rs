//! What the protocols do for buffers on a GPU. Copies run while the worker goes on, and a request ends with
//! its last copy. Anything that has no faster way here reads and writes the buffer like a packed one.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use slotmap::Key;
use ucx_plugin_api::{Direction, Export, Status};

use super::fetch::Fetch;
use super::link::{Outflow, Then};
use super::rma::RemoteAccess;
use super::{EndpointId, FetchId, LinkId, OfferId, Protocols, to_word};
use crate::iface::Ifaces;
use crate::memory::buffer::Buffer;
use crate::memory::gpu::{Gpu, GpuBuffer, Receipt, Way};
use crate::memory::{DeviceKeys, RemoteKey, Right};
use crate::request::Completion;
use crate::wire::header::{ANY_ORDER, CONFIRMED, COPIED, Header, INVITED, UNSHARED};

/// A shorter message crosses the ring in about the time that a copy takes to start.
const WORTH_INVITING: usize = 128 << 10;
/// Long enough to make the start of a copy negligible, and over in well under a millisecond on the bus.
const INVITED_PIECE: usize = 16 << 20;

/// Where on its GPU a receiver wants an offer's data.
pub struct Invitation {
    pub export: Export,
    pub destination: u64,
}

impl Invitation {
    pub const PAYLOAD: u64 = (size_of::<Export>() / 8 * DeviceKeys::ENTRY) as u64;
}

enum Waiting {
    /// A message has arrived, and is on its way to the device.
    Receive(Buffer, Completion),
    /// The device copies to or from the peer's memory.
    Fetch(FetchId, LinkId),
    /// A message in the outbox is on its way to the host.
    Send(Receipt),
}

struct Relayed {
    fetch: FetchId,
    /// Asks for the bytes as messages, should the peer's process be unable to help.
    retry: Option<Header>,
}

/// While any of this is set, the null endpoint is among the busy ones, so that other workers test nothing.
#[derive(Default)]
pub struct Copying {
    waiting: VecDeque<Waiting>,
    /// Fetches that also wait for a peer's process, which may be stopped. Each link's end in order.
    relayed: Vec<(LinkId, VecDeque<Relayed>)>,
    gpus: Vec<Arc<Gpu>>,
    /// Whether a message has been sent from a GPU since the last progress.
    has_sent: bool,
}

impl Copying {
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.relayed.is_empty()
    }
}

impl Protocols {
    fn poll_soon(&mut self, gpu: &Arc<Gpu>) {
        if self.copying.gpus.is_empty() {
            self.busy.push(EndpointId::null());
        }
        if !self.copying.gpus.iter().any(|other| Arc::ptr_eq(gpu, other)) {
            self.copying.gpus.push(gpu.clone());
        }
    }

    /// Returns whether anything has ended, and whether anything is left.
    #[cold]
    pub(super) fn pump_copies(&mut self, ifaces: &mut Ifaces) -> (bool, bool) {
        self.copying.has_sent = false;
        if !self.copying.is_idle() {
            self.copying.gpus.iter().for_each(|gpu| gpu.poll());
        }
        let mut has_moved = false;
        while self.copying.waiting.front().is_some_and(|waiting| !self.is_copying(waiting))
            && let Some(waiting) = self.copying.waiting.pop_front()
        {
            has_moved = true;
            match waiting {
                Waiting::Receive(buffer, completion) => self.end_receive(buffer, completion),
                Waiting::Fetch(id, link) => self.end_peer_copy(ifaces, id, link),
                Waiting::Send(_) => {}
            }
        }
        for index in 0..self.copying.relayed.len() {
            while let (link, fetches) = &mut self.copying.relayed[index]
                && let Some(relayed) = fetches.pop_front_if(|relayed| {
                    self.fetches.get(relayed.fetch).is_none_or(|fetch| !fetch.buffer.is_copying())
                })
            {
                let link = *link;
                self.end_relayed(ifaces, relayed, link);
                has_moved = true;
            }
        }
        self.copying.relayed.retain(|(_, fetches)| !fetches.is_empty());
        if self.copying.is_idle() {
            self.copying.gpus.clear();
        }
        (has_moved, !self.copying.is_idle())
    }

    fn is_copying(&self, waiting: &Waiting) -> bool {
        match *waiting {
            Waiting::Receive(ref buffer, ..) => buffer.is_copying(),
            Waiting::Fetch(id, _) => self.fetches.get(id).is_some_and(|fetch| fetch.buffer.is_copying()),
            Waiting::Send(ref receipt) => receipt.is_copying(),
        }
    }

    /// Ends a receive when its buffer's copies have.
    #[cold]
    pub(super) fn complete_after_copies(&mut self, buffer: Buffer, completion: Completion) {
        match buffer.gpu().filter(|buffer| buffer.is_copying()) {
            Some(copying) => {
                self.poll_soon(&copying.gpu);
                self.copying.waiting.push_back(Waiting::Receive(buffer, completion));
            }
            None => self.end_receive(buffer, completion),
        }
    }

    fn end_receive(&mut self, mut buffer: Buffer, completion: Completion) {
        let status = buffer.settle();
        drop(buffer);
        self.requests.complete(completion, status.into());
    }

    /// Ends the receives that belong to no endpoint any longer.
    pub(super) fn finish_copies(&mut self) {
        while let Some(waiting) = self.copying.waiting.pop_front() {
            if let Waiting::Receive(buffer, completion) = waiting {
                self.end_receive(buffer, completion);
            }
        }
    }

    /// The first short message of a burst is read and sent at once. The rest wait in the outbox while the
    /// device copies them all in one batch, and leave with progress.
    #[cold]
    pub(super) fn prepare_gpu_send(&mut self, id: EndpointId, buffer: &mut GpuBuffer) {
        let endpoint = &self.endpoints[id];
        if endpoint.main.is_none_or(|main| {
            buffer.len() > self.links[main].eager_limit || self.is_for_peers_gpu(main, buffer)
        }) {
            return;
        }
        if std::mem::replace(&mut self.copying.has_sent, true) || !endpoint.outbox.is_empty() {
            buffer.read_ahead(0);
            self.endpoints[id].express = None;
            self.copying.waiting.push_back(Waiting::Send(buffer.receipt()));
        }
        self.poll_soon(&buffer.gpu);
    }

    /// Has a GPU do a fetch, if it can reach the peer's memory.
    fn start_peer_copy(
        &mut self,
        main: LinkId,
        id: FetchId,
        direction: Direction,
        peer: (&Export, u64),
        (way, retry): (Way, Option<Header>),
    ) -> bool {
        let fetch = &mut self.fetches[id];
        let is_started =
            self.context.copy_with_peer(&mut fetch.buffer, direction, peer, 0..fetch.expected, way);
        // The sender of an offer may yet be asked to confirm it.
        fetch.is_device_work = is_started && direction == Direction::ToPeer;
        let Some(buffer) = fetch.buffer.gpu().filter(|_| is_started) else { return false };
        let (gpu, is_relayed) = (buffer.gpu.clone(), buffer.is_relayed());
        self.poll_soon(&gpu);
        match self.copying.relayed.iter_mut().find(|(link, _)| *link == main) {
            _ if !is_relayed => self.copying.waiting.push_back(Waiting::Fetch(id, main)),
            Some((_, fetches)) => fetches.push_back(Relayed { fetch: id, retry }),
            None => self.copying.relayed.push((main, [Relayed { fetch: id, retry }].into())),
        }
        true
    }

    /// Reads an offer. For host memory, messages are quicker than the help of the sender's process.
    #[cold]
    pub(super) fn read_gpu_offer(
        &mut self,
        main: LinkId,
        id: FetchId,
        offer: u64,
        peer: (&Export, u64),
    ) -> bool {
        let (fetch, length) = (to_word(id), self.fetches[id].expected as u64);
        let way = if self.fetches[id].buffer.gpu().is_some() { Way::Any } else { Way::Mapped };
        let retry = Header::Accept {
            offer,
            fetch,
            offset: 0,
            length,
            base: UNSHARED,
            destination: 0,
            flags: ANY_ORDER,
        };
        self.start_peer_copy(main, id, Direction::FromPeer, peer, (way, Some(retry)))
    }

    fn end_relayed(&mut self, ifaces: &mut Ifaces, Relayed { fetch: id, retry }: Relayed, link: LinkId) {
        let Some(fetch) = self.fetches.get_mut(id) else { return };
        match (fetch.buffer.settle(), retry) {
            (Ok(()), _) => self.end_peer_copy(ifaces, id, link),
            (Err(status), None) => self.end_fetch(id, status),
            (Err(_), Some(header)) => {
                fetch.done = None;
                let endpoint = fetch.endpoint;
                self.reply(endpoint, header);
            }
        }
    }

    /// A sender that has closed its lane has taken its buffer back, perhaps while it was being read. Shared
    /// memory shows that at once; elsewhere the sender is asked.
    fn end_peer_copy(&mut self, ifaces: &mut Ifaces, id: FetchId, link: LinkId) {
        let Some(&Fetch { endpoint, expected, done, .. }) = self.fetches.get(id) else { return };
        let status = match (done, self.peer_memory(ifaces, link)) {
            (None, _) => Ok(()),
            (Some(_), Some(peer)) => peer.check_open(),
            (Some(offer), None) => {
                let (fetch, length, flags) = (to_word(id), expected as u64, CONFIRMED | COPIED);
                let header =
                    Header::Accept { offer, fetch, offset: 0, length, base: UNSHARED, destination: 0, flags };
                return self.reply(endpoint, header);
            }
        };
        self.endpoints[endpoint].traffic.single_copy += expected as u64;
        self.arrived(id, expected, status.into());
    }

    /// Asks for an offer that this side's GPU cannot read, and lets the sender's GPU write it.
    #[cold]
    pub(super) fn invite_to_gpu(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        id: FetchId,
        offer: u64,
    ) -> bool {
        let is_worth_it =
            self.fetches[id].expected >= WORTH_INVITING && self.peer_memory(ifaces, main).is_some();
        let fetch = &mut self.fetches[id];
        let buffer = fetch.buffer.gpu_mut().filter(|_| is_worth_it);
        let Some((export, into)) = buffer.and_then(|buffer| buffer.export().zip(buffer.addresses())) else {
            return false;
        };
        let (length, destination, flags) = (fetch.expected as u64, into.address(), ANY_ORDER | INVITED);
        let header = Header::Accept {
            offer,
            fetch: to_word(id),
            offset: 0,
            length,
            base: UNSHARED,
            destination,
            flags,
        };
        let mut payload = Vec::new();
        DeviceKeys::pack_export(Some(&export), &mut payload);
        self.emit(ifaces, main, Outflow::new(header, payload.into(), Then::Nothing));
        true
    }

    /// Writes the next piece of an offer to the receiver's GPU. The receiver cannot close the lane meanwhile,
    /// so this waits for the copy. Returns its length, or `None` if the rest has to go as messages.
    #[cold]
    pub(super) fn write_to_gpu(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        id: OfferId,
        invitation: &Invitation,
        left: Range<usize>,
    ) -> Option<usize> {
        let piece = left.start..left.end.min(left.start + INVITED_PIECE);
        let (peer, buffer) = (self.peer_memory(ifaces, main)?, &mut self.offers.get_mut(id)?.buffer);
        let to = (&invitation.export, invitation.destination.wrapping_add(piece.start as u64));
        let write = |_: &mut _| match self.context.copy_with_peer(
            buffer,
            Direction::ToPeer,
            to,
            piece.clone(),
            Way::Mapped,
        ) {
            true => buffer.settle(),
            false => Err(Status::UNREACHABLE),
        };
        peer.while_open(write).ok().map(|()| piece.len())
    }

    /// Does a put or a get with a side on a GPU, if that needs no call by the peer.
    #[cold]
    pub(super) fn access_gpu(
        &mut self,
        main: LinkId,
        id: FetchId,
        access: RemoteAccess,
        key: &RemoteKey,
        address: u64,
    ) -> bool {
        let (direction, right) = match access {
            RemoteAccess::Put => (Direction::ToPeer, Right::Write),
            RemoteAccess::Get => (Direction::FromPeer, Right::Read),
            RemoteAccess::Atomic(_) => return false,
        };
        if let Some(region) = &key.gpu {
            let (fetch, length) = (to_word(id), self.fetches[id].expected as u64);
            let get = Header::Get {
                region: key.region,
                address,
                fetch,
                offset: 0,
                length,
                base: UNSHARED,
                destination: 0,
            };
            let way = (Way::Any, (direction == Direction::FromPeer).then_some(get));
            return region
                .export()
                .is_some_and(|export| self.start_peer_copy(main, id, direction, (export, address), way));
        }
        let Some(buffer) = self.fetches[id].buffer.gpu_mut().filter(|_| key.is_safe_to_lend()) else {
            return false;
        };
        let copied = key.with(address, buffer.len(), right, |mut remote| match direction {
            Direction::ToPeer => buffer.read_now(0, remote.bytes_mut()),
            Direction::FromPeer => buffer.write(0, remote.bytes(), true),
        });
        copied.map(|outcome| self.end_fetch(id, outcome.flatten().into())).is_some()
    }
}
