//! Short round trips on shared memory: gets, atomics, flushes and synchronous sends. Both the question and the
//! answer go straight to a ring, with no queue and no pump. Whatever is unusual is left to the general path.

use std::collections::VecDeque;

use slotmap::{Key, SlotMap};
use ucx_plugin_api::{Frame, Status, Token};

use super::endpoint::{Express, Health};
use super::fetch::Fetch;
use super::inbound::Target;
use super::link::{Outflow, Payload, Then};
use super::rma::{RemoteAccess, atomic_header};
use super::shared_copy::Origin;
use super::{EndpointId, FetchId, LinkId, Protocols, from_word, to_word};
use crate::iface::Ifaces;
use crate::iface::shm::{FRAGMENT, Outlet, Taken};
use crate::memory::buffer::Span;
use crate::memory::{RemoteKey, Right};
use crate::request::Completion;
use crate::wire::header::{Header, Kind, UNSHARED, status_word};

/// Up to this length, sharing the copy with a peer that is at work gains less than agreeing on it costs.
pub const SHORT_GET: usize = 64 << 10;

/// A short get that this side could also read for itself. It is not claimed: if the peer turns out to be
/// away, this side reads it, and the late answer is dropped.
pub struct ShortGet {
    fetch: FetchId,
    origin: Origin,
    from: u64,
    /// How many writes have to be carried out before it.
    follows: u64,
    has_seen_a_tick: bool,
}

pub type ShortGets = VecDeque<ShortGet>;

/// The key that the next insertion gets.
#[inline(always)]
fn next_key<K: Key, V>(map: &mut SlotMap<K, V>) -> K {
    map.try_insert_with_key(Err).unwrap_or_else(|key| key)
}

impl Protocols {
    /// Sends a message on an endpoint that has nothing waiting.
    #[inline(always)]
    pub(super) fn send_next(&mut self, ifaces: &mut Ifaces, id: EndpointId, header: Header, data: Span) {
        if !self.express(ifaces, id, header, &[], data.bytes()) {
            self.send_slowly(ifaces, id, Outflow::new(header, Payload::Lent(data), Then::Nothing));
        }
    }

    #[cold]
    fn send_slowly(&mut self, ifaces: &mut Ifaces, id: EndpointId, flow: Outflow) {
        let (endpoint, length) = (&mut self.endpoints[id], flow.payload.bytes().len());
        endpoint.express = None;
        if let Some(main) = endpoint.main {
            self.emit(ifaces, main, flow);
        }
        self.spend(ifaces, id, length);
    }

    #[inline(always)]
    pub(super) fn is_quick(&self, id: EndpointId, data: Span) -> bool {
        data.len() <= FRAGMENT && matches!(self.endpoints[id].express, Some(Express::Ring(_)))
    }

    pub(super) fn send_sync_quickly(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        tag: u64,
        data: Span,
        completion: Completion,
    ) {
        let header =
            Header::SyncTag { tag, length: data.len() as u64, offer: to_word(next_key(&mut self.offers)) };
        let has_left = self.express(ifaces, id, header, &[], data.bytes());
        self.add_offer(id, Span::EMPTY.into(), completion, Vec::new());
        if !has_left {
            self.send_slowly(ifaces, id, Outflow::new(header, Payload::Lent(data), Then::Nothing));
        }
    }

    /// Whether this is a get or a fetching atomic that only needs asking for.
    #[inline(always)]
    pub(super) fn may_ask(
        &self,
        id: EndpointId,
        access: RemoteAccess,
        key: &RemoteKey,
        at: u64,
        into: Span,
    ) -> bool {
        let is_short = self.is_quick(id, Span::EMPTY)
            && (1..=SHORT_GET).contains(&into.len())
            && (key.is_out_of_reach() || (matches!(access, RemoteAccess::Atomic(_)) && key.is_unguarded()));
        let endpoint = &self.endpoints[id];
        is_short
            && match access {
                RemoteAccess::Put => false,
                RemoteAccess::Get => !endpoint.sharing.peer_is_away,
                RemoteAccess::Atomic(_) => {
                    key.atomic_domain == 0 && !endpoint.order.would_overtake_get(at, into.len())
                }
            }
    }

    #[inline(always)]
    pub(super) fn ask(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        access: RemoteAccess,
        (key, address): (&RemoteKey, u64),
        into: Span,
        completion: Completion,
    ) {
        // The question leaves first, and the books are kept while it travels.
        let asked = next_key(&mut self.fetches);
        let (region, fetch, length) = (key.region, to_word(asked), into.len() as u64);
        let question = || match access {
            RemoteAccess::Atomic(atomic) => atomic_header(atomic, key, address, fetch),
            _ => Header::Get { region, address, fetch, offset: 0, length, base: UNSHARED, destination: 0 },
        };
        let has_left = self.express(ifaces, id, question(), &[], &[]);
        if matches!(access, RemoteAccess::Get) {
            self.endpoints[id].order.note_get(address, into.len());
        }
        self.add_fetch(Fetch::of_access(id, into.into(), Some(completion)));
        if matches!(access, RemoteAccess::Get) {
            let follows = self.endpoints[id].order.writes_before(address, into.len());
            self.watch_short_get(asked, Origin::Region(region, key.mark), address, follows);
        }
        if !has_left {
            self.send_slowly(ifaces, id, question().into());
        }
        if self.endpoints.contains_key(id) {
            self.note_outstanding(id);
        }
    }

    #[inline]
    pub(super) fn watch_short_get(&mut self, fetch: FetchId, origin: Origin, from: u64, follows: u64) {
        while self.short_gets.pop_front_if(|get| !self.fetches.contains_key(get.fetch)).is_some() {}
        self.short_gets.push_back(ShortGet { fetch, origin, from, follows, has_seen_a_tick: false });
    }

    /// Reads the gets that have had no answer since the last tick. Returns how many.
    pub fn read_overdue(&mut self, ifaces: &mut Ifaces) -> usize {
        let mut count = 0;
        while let Some(get) = self.short_gets.pop_front_if(|get| get.has_seen_a_tick) {
            let Some(fetch) = self.fetches.get(get.fetch) else { continue };
            let endpoint = fetch.endpoint;
            if let (Some(into), Some(main)) = (fetch.buffer.contiguous(), self.endpoints[endpoint].main)
                && (self.endpoints[endpoint].order.is_applied(get.follows) || self.catch_up(ifaces, endpoint))
                && let Some(status) = self.read_alone(ifaces, main, get.origin, get.from, into)
            {
                self.endpoints[endpoint].sharing.peer_is_away = true;
                for &link in &self.endpoints[endpoint].links {
                    let target = &mut self.links[link].inflow.target;
                    if matches!(*target, Target::Fetch(fetch) if fetch == get.fetch) {
                        *target = Target::Nowhere;
                    }
                }
                self.end_fetch(get.fetch, status);
                count += 1;
            }
        }
        self.short_gets.retain_mut(|get| {
            get.has_seen_a_tick = true;
            self.fetches.contains_key(get.fetch)
        });
        count
    }

    /// Takes a frame from a ring. `back` leads to its sender.
    #[inline(always)]
    pub fn ring_frame(&mut self, lane: Token, frame: Frame<'_>, back: &mut Outlet) -> Taken {
        if self.deferrals.may_apply() && self.must_wait(from_word(lane.0), frame.kind) {
            return Taken::NotYet;
        }
        let was_awaited = !self.posted.is_empty();
        if self.take_tag(lane, frame) {
            return self.after_message(was_awaited);
        }
        self.other_ring_frame(lane, frame.kind, frame.head, frame.body, back)
    }

    /// Once the last receive has its message, the application is likely to post the next. The message for that is
    /// better left in the ring than copied out as unexpected.
    #[inline(always)]
    fn after_message(&self, was_awaited: bool) -> Taken {
        if was_awaited && self.posted.is_empty() { Taken::AsLast } else { Taken::Wholly }
    }

    /// The frame comes in parts, so that the short path need not store it.
    #[inline(never)]
    fn other_ring_frame(
        &mut self,
        lane: Token,
        kind: u8,
        head: &[u8],
        body: &[u8],
        back: &mut Outlet,
    ) -> Taken {
        let link = from_word(lane.0);
        let is_taken = match kind {
            _ if kind == Kind::Active as u8 => self.take_active(link, head, body),
            _ if kind == Kind::SyncTag as u8 => self.answer_sync(lane, head, body, back).is_some(),
            _ if kind == Kind::Data as u8 => self.take_data(link, head, body).is_some(),
            _ if body.is_empty() => self.answer(link, kind, head, back).is_some(),
            _ => false,
        };
        if is_taken {
            return Taken::Wholly;
        }
        let fetches = self.fetches.len();
        self.has_just_refused = false;
        self.handle(lane, kind, head, body);
        if self.has_just_refused {
            back.note_refusal();
        }
        self.after_message(self.fetches.is_empty() && fetches > 0)
    }

    /// The link's endpoint, if the link is between two messages in both directions.
    #[inline(always)]
    fn answerable(&self, link: LinkId) -> Option<EndpointId> {
        let link = self.links.get(link).filter(|link| link.inflow.left == 0 && link.is_free())?;
        let endpoint = &self.endpoints[link.endpoint];
        (endpoint.health == Health::Good && endpoint.replies.is_empty()).then_some(link.endpoint)
    }

    #[inline(never)]
    fn answer_sync(&mut self, lane: Token, head: &[u8], body: &[u8], back: &mut Outlet) -> Option<()> {
        let frame = Frame { kind: Kind::SyncTag as u8, head, body };
        let Header::SyncTag { tag, length, offer } = Header::decode(frame)? else { return None };
        self.answerable(from_word(lane.0)).filter(|_| length == body.len() as u64)?;
        self.posted.oldest_wanting(tag).filter(|receive| receive.is_plain())?;
        back.answer(Header::Done { offer, status: 0 }.encode().frame(&[]))?;
        self.deliver_whole(lane, tag, body);
        Some(())
    }

    #[inline(always)]
    fn take_data(&mut self, link: LinkId, head: &[u8], body: &[u8]) -> Option<()> {
        match Header::decode(Frame { kind: Kind::Data as u8, head, body })? {
            Header::Data { fetch, offset: 0, length } if length == body.len() as u64 => {
                self.take_answer(link, fetch, body)
            }
            _ => None,
        }
    }

    /// Ends a short get or an atomic, if these are all the bytes that it waits for.
    #[inline(never)]
    fn take_answer(&mut self, link: LinkId, fetch: u64, bytes: &[u8]) -> Option<()> {
        let (link, id) = (self.links.get_mut(link).filter(|link| link.inflow.left == 0)?, from_word(fetch));
        self.fetches.get(id)?.awaiting(link.endpoint, bytes.len())?.write(bytes);
        link.frames = link.frames.wrapping_add(1);
        let Fetch { buffer, handles, completion, .. } = self.remove_fetch(id)?;
        // They hold nothing, which the compiler cannot see.
        std::mem::forget((buffer, handles));
        completion.into_iter().for_each(|completion| self.requests.complete(completion, Status::OK));
        Some(())
    }

    #[inline(never)]
    fn answer(&mut self, link: LinkId, kind: u8, head: &[u8], back: &mut Outlet) -> Option<()> {
        match Header::decode(Frame { kind, head, body: &[] })? {
            Header::Get { region, address, fetch, offset: 0, length, base: UNSHARED, .. }
                if (1..=FRAGMENT as u64).contains(&length) =>
            {
                self.answerable(link)?;
                let header = Header::Data { fetch, offset: 0, length };
                let send = |span: Span| back.answer(header.encode().frame(span.bytes()));
                self.region(region).ok()?.with(address, length as usize, Right::Read, send).ok()?
            }
            // An atomic cannot be done twice, so there has to be room before it is done once.
            header @ Header::Atomic { fetch: fetch @ 1.., .. } if back.has_slot() => {
                self.answerable(link)?;
                let (value, status) = match self.apply_atomic(header).ok()? {
                    Ok(old) => (old, 0),
                    Err(status) => (0, status_word(status)),
                };
                back.answer(Header::Fetched { fetch, value, status }.encode().frame(&[]))
            }
            Header::Fetched { fetch, value, status: 0 } => {
                self.take_answer(link, fetch, &value.to_ne_bytes())
            }
            Header::Flush { count } => {
                self.answerable(link).filter(|&id| self.endpoints[id].write_error.is_none())?;
                back.answer(Header::Applied { count, status: status_word(Status::OK) }.encode().frame(&[]))
            }
            _ => None,
        }
    }
}
