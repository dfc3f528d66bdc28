//! Sending data that the peer has asked for: that of an offer, or of a region.

use std::sync::Arc;

use ucx_plugin_api::Status;

use super::gpu::Invitation;
use super::inbound::{Outcome, VIOLATION};
use super::link::{Outflow, Payload, Then};
use super::order::Generation;
use super::shared_copy::{Direct, Share};
use super::{EndpointId, LinkId, OfferId, Protocols, from_word};
use crate::iface::Ifaces;
use crate::iface::shm::Claim;
use crate::memory::buffer::{Buffer, Span};
use crate::memory::{MemoryHandle, Region, Right};
use crate::request::Completion;
use crate::wire::header::{ANY_ORDER, CONFIRMED, COPIED, Header, UNSHARED, status_word};

/// How much one endpoint pushes before the worker turns to other things.
const TURN: usize = 1 << 20;
/// Data that has to be packed goes in pieces that stay in the cache, so that packing and unpacking overlap.
pub const PACKED_PIECE: usize = 32 << 10;
/// Shorter runs of a scattered buffer are copied together.
const WORTH_LENDING: usize = 8 << 10;

/// A send that waits for the peer.
pub struct Offer {
    pub endpoint: EndpointId,
    pub buffer: Buffer,
    completion: Completion,
    pub handles: Vec<Arc<MemoryHandle>>,
    /// Set if fences and flushes wait for it.
    pub generation: Option<Generation>,
    /// How much has yet to be handed over, if that is what ends the offer rather than `Done`.
    unsent: Option<usize>,
}

enum Source {
    Offer(OfferId),
    /// The region, if there is such, and the address of offset zero.
    Region(Option<Arc<Region>>, u64),
}

pub struct Push {
    source: Source,
    fetch: u64,
    /// The offsets that are left, unless the two sides claim them.
    next: usize,
    end: usize,
    share: Option<Share>,
    may_stripe: bool,
    invitation: Option<Box<Invitation>>,
}

/// One piece of a push.
#[derive(Clone, Copy)]
struct Piece {
    fetch: u64,
    offset: usize,
    direct: Direct,
}

impl Protocols {
    #[inline(always)]
    pub(super) fn add_offer(
        &mut self,
        endpoint: EndpointId,
        buffer: Buffer,
        completion: Completion,
        handles: Vec<Arc<MemoryHandle>>,
    ) -> OfferId {
        let owner = &mut self.endpoints[endpoint];
        (owner.transfers, owner.offered) = (owner.transfers + 1, owner.offered.wrapping_add(buffer.len()));
        self.offers.insert(Offer { endpoint, buffer, completion, handles, generation: None, unsent: None })
    }

    pub(super) fn remove_offer(&mut self, id: OfferId) -> Option<Completion> {
        let offer = self.offers.remove(id)?;
        let owner = &mut self.endpoints[offer.endpoint];
        (owner.transfers, owner.offered) =
            (owner.transfers - 1, owner.offered.wrapping_sub(offer.buffer.len()));
        offer.generation.inspect(|&generation| owner.order.end(generation));
        self.reconsider(offer.endpoint);
        Some(offer.completion)
    }

    fn complete_offer(&mut self, id: OfferId, status: Status) {
        if let Some(completion) = self.remove_offer(id) {
            self.requests.complete(completion, status);
        }
    }

    pub(super) fn end_offer(&mut self, endpoint: EndpointId, offer: u64, status: Status) -> Outcome {
        let id = from_word(offer);
        self.offers
            .get(id)
            .filter(|offer| offer.endpoint == endpoint && offer.unsent.is_none())
            .ok_or(VIOLATION)?;
        self.complete_offer(id, status);
        Ok(())
    }

    /// Returns the offer's completion if these were its last bytes.
    pub(super) fn count_pushed(&mut self, id: OfferId, length: usize) -> Option<Completion> {
        let unsent = self.offers.get_mut(id)?.unsent.as_mut()?;
        *unsent = unsent.saturating_sub(length);
        if *unsent == 0 { self.remove_offer(id) } else { None }
    }

    pub(super) fn queue_push(
        &mut self,
        link: LinkId,
        header: Header,
        invitation: Option<Box<Invitation>>,
    ) -> Outcome {
        let id = self.links[link].endpoint;
        let (Header::Accept { fetch, offset, length, base, destination, .. }
        | Header::Get { fetch, offset, length, base, destination, .. }) = header
        else {
            return Err(VIOLATION);
        };
        let end = offset.checked_add(length).filter(|_| length > 0).ok_or(VIOLATION)? as usize;
        let (source, may_stripe) = match header {
            Header::Accept { offer, flags, .. } => {
                let is_ours = |offer: &&mut Offer| {
                    offer.endpoint == id && offer.unsent.is_none() && end <= offer.buffer.len()
                };
                let found = self.offers.get_mut(from_word(offer)).filter(is_ours).ok_or(VIOLATION)?;
                found.unsent = (flags & CONFIRMED == 0).then_some(length as usize);
                if base != UNSHARED && found.buffer.contiguous().is_none() {
                    return Err(VIOLATION);
                }
                if flags & COPIED != 0 {
                    self.reply(id, Header::Settled { fetch, length, status: 0 });
                    return Ok(());
                }
                (Source::Offer(from_word(offer)), flags & ANY_ORDER != 0)
            }
            Header::Get { region, address, .. } => {
                (Source::Region(self.region(region).ok().cloned(), address), true)
            }
            _ => return Err(VIOLATION),
        };
        let is_shm = self.resources[self.links[link].wire.iface].device.is_none();
        let share = match base {
            UNSHARED => None,
            _ if is_shm && offset == 0 && base.checked_add(length).is_some() => {
                Some(Share { link, base, destination })
            }
            _ => return Err(VIOLATION),
        };
        self.wake(id).pushes.push_back(Push {
            source,
            fetch,
            next: offset as usize,
            end,
            share,
            may_stripe,
            invitation,
        });
        Ok(())
    }

    /// Returns whether anything went.
    #[inline]
    pub(super) fn push_pieces(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let (id, mut pushed) = (self.links[main].endpoint, 0);
        while pushed < TURN
            && let Some(mut push) = self.endpoints[id].pushes.pop_front()
        {
            let length = self.push_piece(ifaces, main, &mut push);
            if push.next < push.end {
                self.endpoints[id].pushes.push_front(push);
                if length == 0 {
                    break;
                }
            }
            pushed += length.max(1);
        }
        pushed > 0
    }

    /// Returns the length of the piece, which is zero if none can go now.
    fn push_piece(&mut self, ifaces: &mut Ifaces, main: LinkId, push: &mut Push) -> usize {
        let Some(link) = self.free_link(main, push.may_stripe) else { return 0 };
        if let (Some(invitation), &Source::Offer(offer)) = (&push.invitation, &push.source) {
            if let Some(length) = self.write_to_gpu(ifaces, main, offer, invitation, push.next..push.end) {
                let header = Header::Settled { fetch: push.fetch, length: length as u64, status: 0 };
                self.emit(ifaces, link, Outflow::new(header, Payload::NONE, Then::Count(offer, length)));
                push.next += length;
                return length;
            }
            push.invitation = None;
        }
        let (offset, limit, direct) = match push.share {
            None => match self.portion(ifaces, link, push.end - push.next) {
                Some(portion) => (push.next, portion, None),
                None => return 0,
            },
            Some(share) => match self.claim_to_push(ifaces, link, share, push.end) {
                Claim::Piece((offset, length, direct)) => (offset, length, direct),
                Claim::NotYet => return 0,
                Claim::AllTaken => {
                    push.next = push.end;
                    return 0;
                }
            },
        };
        let piece = Piece { fetch: push.fetch, offset, direct };
        let sent = match &push.source {
            Source::Offer(offer) => {
                self.push_from_offer(ifaces, link, *offer, piece, (limit, push.end - offset))
            }
            Source::Region(region, address) => {
                region.as_ref().ok_or(Status::INVALID_ADDR).and_then(|region| {
                    let address = address.wrapping_add(offset as u64);
                    let lent = region.with(address, limit, Right::Read, |span| {
                        self.send_piece(ifaces, link, piece, span, Then::Nothing);
                        self.take_back_loan(link);
                        limit
                    });
                    lent.or_else(|status| {
                        let mut bytes = self.spare.take(limit)?;
                        bytes.resize(limit, 0);
                        region.read_indirectly(status, address, &mut bytes)?;
                        self.emit(
                            ifaces,
                            link,
                            Outflow::new(piece.header(limit), bytes.into(), Then::Nothing),
                        );
                        Ok(limit)
                    })
                })
            }
        };
        let length = sent.unwrap_or_else(|status| {
            let length = if push.share.is_some() { limit } else { push.end - offset };
            let header =
                Header::Settled { fetch: push.fetch, length: length as u64, status: status_word(status) };
            self.emit(ifaces, main, header.into());
            if let Source::Offer(offer) = push.source {
                self.complete_offer(offer, status);
            }
            length
        });
        push.next = offset + length;
        length
    }

    fn push_from_offer(
        &mut self,
        ifaces: &mut Ifaces,
        link: LinkId,
        id: OfferId,
        piece: Piece,
        (limit, unsent): (usize, usize),
    ) -> Result<usize, Status> {
        let buffer = &mut self.offers.get_mut(id).ok_or(Status::CANCELED)?.buffer;
        if let Some(run) = buffer.run_at(piece.offset).filter(|run| run.len() >= limit.min(WORTH_LENDING)) {
            let span = run.part(0, limit);
            self.send_piece(ifaces, link, piece, span, Then::Count(id, span.len()));
            return Ok(span.len());
        }
        // A packer may refuse to stop inside an element, so the end of a truncated message is cut afterwards.
        let room = if buffer.gpu().is_some() { limit } else { PACKED_PIECE.min(buffer.len() - piece.offset) };
        if let Some(mut pieces) = buffer.pieces()
            && let Some(packed) = self.links[link].pack_in_ring(ifaces, room, |into| {
                let length = pieces.read(piece.offset, into)?.min(unsent);
                Ok((piece.header(length), length))
            })
        {
            return packed.inspect(|&length| self.follow_up(link, Then::Count(id, length)));
        }
        let mut bytes = self.spare.take(room)?;
        buffer.read(piece.offset, room, &mut bytes)?;
        bytes.truncate(unsent);
        let length = bytes.len();
        self.emit(ifaces, link, Outflow::new(piece.header(length), bytes.into(), Then::Count(id, length)));
        Ok(length)
    }

    fn send_piece(&mut self, ifaces: &mut Ifaces, link: LinkId, piece: Piece, span: Span, then: Then) {
        let flow = if piece.direct.is_some_and(|(shared, to)| self.write_directly(ifaces, shared, span, to)) {
            let header = Header::Settled { fetch: piece.fetch, length: span.len() as u64, status: 0 };
            Outflow::new(header, Payload::NONE, then)
        } else {
            Outflow::new(piece.header(span.len()), Payload::Lent(span), then)
        };
        self.emit(ifaces, link, flow);
    }

    /// A region may be unmapped at any time, so what the transport has left of a piece is copied.
    fn take_back_loan(&mut self, link: LinkId) {
        if let Some(Outflow { payload, .. }) = self.links[link].backlog.back_mut() {
            *payload = payload.bytes().to_vec().into();
        }
    }

    /// The next link in turn that has nothing waiting. Slower rails are free less often, and carry less.
    fn free_link(&mut self, main: LinkId, may_stripe: bool) -> Option<LinkId> {
        let endpoint = &mut self.endpoints[self.links[main].endpoint];
        let count = endpoint.links.len();
        if count == 1 {
            return self.links[main].is_free().then_some(main);
        }
        let is_usable = |id: LinkId| {
            self.links[id].is_free()
                && (id == main || (may_stripe && self.links[id].helps(&self.links[main], &self.resources)))
        };
        endpoint.turn = (1..=count)
            .map(|step| (endpoint.turn + step) % count)
            .find(|&at| is_usable(endpoint.links[at]))?;
        Some(endpoint.links[endpoint.turn])
    }

    /// How much of `length` bytes to send as the next piece. A ring is given only what it takes at once.
    pub(super) fn portion(&self, ifaces: &mut Ifaces, link: LinkId, length: usize) -> Option<usize> {
        let (wire, piece) = (self.links[link].wire, length.min(self.piece_length(link)));
        ifaces.shm_at(wire.iface).map_or(Some(piece), |shm| shm.portion(wire.lane, piece))
    }

    /// Long enough to make headers and system calls negligible. A power of two, so as not to cut elements.
    pub(super) fn piece_length(&self, link: LinkId) -> usize {
        self.links[link].eager_limit.clamp(64 << 10, 512 << 10).next_power_of_two()
    }
}

impl Piece {
    fn header(self, length: usize) -> Header {
        Header::Data { fetch: self.fetch, offset: self.offset as u64, length: length as u64 }
    }
}
