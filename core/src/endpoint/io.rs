//! Handing an endpoint's frames to its transports.

use std::ops::{Deref, DerefMut};

use arrayvec::ArrayVec;
use slotmap::Key;
use ucx_plugin_api::{MAX_ADDRESS, MAX_HEAD, MAX_SHORT, Status, Transfer};

use super::id::{EndpointId, LinkId};
use super::link::Outflow;
use super::queue::Unsent;
use super::state::MAX_LINKS;
use super::table::{Endpoints, List};
use crate::iface::{Ifaces, PeerMemory, ShortPath};
use crate::plugins::Copier;
use crate::request::Completion;
use crate::wire::address::{Address, Entry};
use crate::wire::header::Header;

/// A worker's endpoints together with its interfaces. Only what is given this can call a transport.
pub struct Io {
    // Transports go before the context that holds their plugins.
    pub(super) ifaces: Ifaces,
    pub(super) endpoints: Endpoints,
    /// Whether the caller of a short path can take no request instead.
    is_insisting: bool,
}

impl Deref for Io {
    type Target = Endpoints;

    fn deref(&self) -> &Endpoints {
        &self.endpoints
    }
}

impl DerefMut for Io {
    fn deref_mut(&mut self) -> &mut Endpoints {
        &mut self.endpoints
    }
}

impl Io {
    pub fn new(ifaces: Ifaces, endpoints: Endpoints) -> Self {
        Self { ifaces, endpoints, is_insisting: false }
    }

    pub fn ifaces(&mut self) -> &mut Ifaces {
        &mut self.ifaces
    }

    /// For having the interfaces report.
    pub fn split(&mut self) -> (&mut Ifaces, &mut Endpoints) {
        (&mut self.ifaces, &mut self.endpoints)
    }

    pub fn address(&mut self, network_only: bool) -> Address {
        let mut address = self.own.clone();
        for id in self.ifaces.ids() {
            let (own, attr): (Box<[u8]>, _) =
                (self.ifaces.transport(id).address().into(), self.ifaces.attr(id));
            if own.len() <= MAX_ADDRESS && (!network_only || attr.is_remote()) {
                let transport = attr.speaks.clone();
                address.entries.push(Entry { transport, domain: attr.domain, address: own });
            }
        }
        address
    }

    /// The short path: hands a whole message to the transport, if the send queue grants that.
    #[inline(always)]
    pub fn send_short(&mut self, id: EndpointId, header: Header, prefix: &[u8], data: &[u8]) -> bool {
        let Some(endpoint) = self.endpoints.table.get_mut(id).and_then(|it| it.activity.as_deref_mut())
        else {
            return false;
        };
        endpoint.queue.grant(
            data.len(),
            #[inline(always)]
            |path| self.ifaces.send_static(path, header.encode().frame(data), prefix),
        ) || self.send_dynamic(id, header, prefix, data)
    }

    /// The same through dynamic dispatch.
    #[cold]
    fn send_dynamic(&mut self, id: EndpointId, header: Header, prefix: &[u8], data: &[u8]) -> bool {
        let (queue, links) = (&mut self.endpoints.table[id].queue, &mut self.endpoints.links);
        let Some(main) = queue.main() else { return false };
        let mut send = || links[main].send_short(&mut self.ifaces, header.encode().frame(data), prefix);
        queue.grant(data.len(), |path| path == ShortPath::Dynamic && send())
            || (self.is_insisting && self.insist(id, header, prefix, data))
    }

    /// The same for a caller that insists.
    #[cold]
    fn insist(&mut self, id: EndpointId, header: Header, prefix: &[u8], data: &[u8]) -> bool {
        let Some(main) = self.main(id).filter(|_| prefix.len() + data.len() <= MAX_SHORT) else {
            return false;
        };
        let queue = &self[id].queue;
        queue.is_next()
            && queue.is_free(main)
            && !queue.holds_back(data.len())
            && self.is_healthy(id)
            && self.check_usable(id).is_ok()
            && self.send_copy(main, Outflow::new(header, [prefix, data].concat()))
    }

    /// Sends a message that owns its bytes, unless the transport takes none of them now.
    fn send_copy(&mut self, id: LinkId, mut flow: Outflow) -> bool {
        let link = &mut self.endpoints.links[id];
        let (has_all_gone, has_moved) = link.transmit(&mut self.ifaces, &mut flow);
        let is_sent = has_moved || link.twin.is_some();
        if is_sent && !has_all_gone {
            self.postpone(id, Unsent::Flow(flow));
        }
        self.ifaces.push();
        is_sent
    }

    /// While this is set, short paths work on every transport, whenever it has room.
    pub fn set_insisting(&mut self, is_insisting: bool) {
        self.is_insisting = is_insisting;
    }

    pub fn is_insisting(&self) -> bool {
        self.is_insisting
    }

    /// The short path to this very worker. Returns the link on which the message arrives.
    pub fn grant_loopback(&mut self, id: EndpointId, length: usize) -> Option<LinkId> {
        let twin =
            self[self.main(id)?].twin.filter(|&twin| length <= MAX_SHORT && self.link(twin).is_some())?;
        self.queue(id).grant(length, |path| path == ShortPath::Loopback).then_some(twin)
    }

    /// The next message that the endpoint has for this very worker, and the link on which it arrives.
    pub fn take_looped(&mut self, id: EndpointId) -> Option<(LinkId, Outflow)> {
        let Endpoints { table, links, .. } = &mut self.endpoints;
        let backlog = &mut table[id].queue.backlog;
        let &(link, Unsent::Flow(_)) = backlog.front()? else { return None };
        let (twin, (_, Unsent::Flow(flow))) = (links[link].twin?, backlog.pop_front()?) else { return None };
        Some((twin, flow))
    }

    /// Sends now, or after what is waiting.
    #[inline]
    pub fn emit(&mut self, link: LinkId, mut flow: Outflow) {
        if self.is_free(link) && self.endpoints.links[link].transmit(&mut self.ifaces, &mut flow).0 {
            flow.payload.recycle(self.pool());
        } else {
            self.postpone(link, Unsent::Flow(flow));
        }
    }

    fn postpone(&mut self, link: LinkId, unsent: Unsent) {
        let id = self[link].endpoint;
        self.queue(id).backlog.push_back((link, unsent));
        self.wake(id);
    }

    /// Copies what the transport has left of the link's last payload, so that its memory may go.
    pub fn copy_unsent(&mut self, link: LinkId) {
        let id = self[link].endpoint;
        if let Some((last, Unsent::Flow(Outflow { payload, .. }))) = self.queue(id).backlog.back_mut()
            && *last == link
        {
            *payload = payload.bytes().to_vec().into();
        }
    }

    /// Ends a send once all that has been emitted on the link has left.
    #[inline]
    pub fn end_send(&mut self, link: LinkId, completion: Completion) {
        match self.is_free(link) {
            true => self.handed_over(self[link].endpoint, completion),
            false => self.postpone(link, Unsent::End(completion)),
        }
    }

    /// The same for all of the endpoint's links.
    pub fn end_striped_send(&mut self, id: EndpointId, completion: Completion) {
        match &mut self.queue(id).backlog {
            backlog if backlog.is_empty() => self.handed_over(id, completion),
            backlog => backlog.push_back((LinkId::null(), Unsent::End(completion))),
        }
    }

    #[inline]
    fn handed_over(&mut self, id: EndpointId, completion: Completion) {
        match self[id].links.iter().any(|&link| self[link].has_gathered) {
            true => self.queue(id).settling.push(completion),
            false => self.complete(completion, Status::OK),
        }
    }

    /// Sends what waits for room, and then the replies. Returns whether anything went or ended.
    #[inline]
    pub fn send_waiting(&mut self, id: EndpointId, main: LinkId) -> bool {
        let mut has_moved = !self[id].queue.backlog.is_empty() && self.send_backlog(id);
        has_moved |= self[id].queue.is_settling() && self.settle(id);
        while self[id].queue.is_free(main)
            && let Some(reply) = self.queue(id).replies.pop_front()
        {
            has_moved = true;
            self.emit(main, reply.into());
        }
        has_moved
    }

    pub fn send_backlog(&mut self, id: EndpointId) -> bool {
        let (mut full, mut at, mut has_moved) = (ArrayVec::<_, MAX_LINKS>::new(), 0, false);
        while full.len() < self[id].links.len()
            && let Endpoints { table, links, .. } = &mut self.endpoints
            && let Some((link, unsent)) = table[id].queue.backlog.get_mut(at)
        {
            let (has_gone, has_any_gone) = match unsent {
                _ if full.contains(link) => (false, false),
                Unsent::Flow(flow) => links[*link].transmit(&mut self.ifaces, flow),
                Unsent::End(_) => (at == 0 || !link.is_null(), false),
            };
            has_moved |= has_gone || has_any_gone;
            if !has_gone {
                full.extend(Some(*link).filter(|link| !link.is_null() && !full.contains(link)));
                at += 1;
                continue;
            }
            match self.queue(id).backlog.remove(at) {
                Some((_, Unsent::Flow(flow))) => flow.payload.recycle(self.pool()),
                Some((_, Unsent::End(completion))) => self.handed_over(id, completion),
                None => {}
            }
        }
        has_moved
    }

    /// Completes the sends that were gathered, if they have left. Returns whether all has left.
    pub(super) fn settle(&mut self, id: EndpointId) -> bool {
        let Endpoints { table, links, requests, .. } = &mut self.endpoints;
        let is_drained = table[id].links.iter().all(|&link| links[link].is_drained(&mut self.ifaces));
        if is_drained {
            table[id].queue.settling.drain(..).for_each(|send| requests.complete(send, Status::OK));
        }
        is_drained
    }

    /// Whether all that has been emitted will arrive with no further call.
    pub fn has_all_left(&mut self, id: EndpointId) -> bool {
        let Endpoints { table, links, .. } = &mut self.endpoints;
        let is_kept =
            |&link: &LinkId| links[link].journal().is_some_and(|journal| !journal.is_acknowledged());
        if !table[id].queue.backlog.is_empty() || table[id].links.iter().any(is_kept) {
            return false;
        }
        // A transport that retransmits holds on to more than it has gathered.
        for &link in &table[id].links {
            links[link].has_gathered = !links[link].role.is_rail || links[link].role.is_established;
        }
        self.settle(id)
    }

    /// Sees to it that this side hears when so many writes have been carried out. Where a device makes a flush need no
    /// call by the peer, that reports them unasked.
    pub fn ask_for_receipt(&mut self, main: LinkId, count: u64) {
        let id = self[main].endpoint;
        if !self.order(id).is_applied(count) && !self[id].queue.has_device() {
            self.list(List::Unread, id);
            if self.order(id).note_asked(count) {
                self.emit(main, Header::Flush { count }.into());
            }
        }
    }

    /// How much of `length` bytes to give the link now. One that is written in place gets only what it takes at once.
    pub fn room(&mut self, link: LinkId, length: usize) -> Option<usize> {
        let lane = self[link].lane();
        let in_place =
            self.ifaces.transport(lane.iface).in_place().filter(|_| self.endpoints[link].attr.in_place);
        in_place.map_or(Some(length), |iface| iface.room(lane.lane, length))
    }

    /// Has `pack` write a message of up to `room` bytes in place, and say its header and length. It is not called
    /// unless the message can go now, in one frame.
    #[inline]
    pub fn pack_in_place(
        &mut self,
        id: LinkId,
        room: usize,
        mut pack: impl FnMut(&mut [u8]) -> Result<(Header, usize), Status>,
    ) -> Option<Result<usize, Status>> {
        let (link, mut outcome) = (&mut self.endpoints.links[id], None);
        // What fits beside a head is not worth a second cache line.
        if room > MAX_HEAD
            && link.attr.in_place
            && link.role.is_established
            && self.endpoints.table[link.endpoint].queue.is_free(id)
        {
            self.ifaces.send_in_place(link.lane(), room, |into| {
                let packed = pack(into);
                outcome = Some(packed.map(|(_, length)| length));
                link.sent += u64::from(packed.is_ok());
                packed.ok().map(|(header, length)| (header.encode(), length))
            });
        }
        outcome
    }

    /// Sends the start of `body` as one frame, on a link with access to the peer's memory. Returns its length.
    pub fn send_part(&mut self, id: LinkId, body: &[u8], header: impl Fn(usize) -> Header) -> Option<usize> {
        let lane = self.is_free(id).then(|| self[id].lane())?;
        self.ifaces.send_part(lane, body, |length| header(length).encode())
    }

    /// Has a sleeping worker woken, now and then, while it waits for the peer to read.
    pub fn await_reader(&mut self, link: LinkId) {
        self.ifaces.await_reader(self.endpoints[link].lane());
    }

    /// Whether the peer has read every frame, if its memory shows that.
    pub fn is_read(&mut self, link: LinkId) -> Option<bool> {
        self.ifaces.is_read(self.endpoints[link].lane())
    }

    pub fn peer_memory(&mut self, link: LinkId) -> Option<&mut PeerMemory> {
        self.ifaces.peer_memory(self.endpoints.link(link)?.lane())
    }

    /// The peer's memory, and the plugin that copies to and from it.
    pub fn single_copy(&mut self, link: LinkId) -> Option<(&mut PeerMemory, &Copier)> {
        let peer = self.ifaces.peer_memory(self.endpoints.link(link)?.lane())?;
        Some((peer, self.endpoints.context.single_copy()?))
    }

    /// Has the link's device start a transfer.
    ///
    /// # Safety
    /// As for [`Transport::transfer`](ucx_plugin_api::Transport::transfer).
    pub unsafe fn post(&mut self, link: LinkId, transfer: &Transfer) -> Status {
        let Some(link) = self.endpoints.links.get_mut(link) else { return Status::UNREACHABLE };
        // A transfer cannot be done again on another route, so from here on the endpoint depends on this lane.
        (link.replay, link.role.is_established) = (None, true);
        // SAFETY: the caller's contract.
        unsafe { self.ifaces.transport(link.attr.id).transfer(link.lane, transfer) }
    }
}
