//! Large transfers between two processes on one host, in which both sides copy.
//!
//! The transfers that one side receives lie end to end on a counter in shared memory, and either side claims
//! the next piece by advancing it. The sender moves its pieces through the ring or writes them directly; the
//! receiver reads its own directly. So the receiver finishes alone when the sender is away. A claim is never
//! taken back: a piece that cannot be copied directly is sent as a message.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Naming, Status};

use super::copy_model::{CopyModel, Timing};
use super::quick::SHORT_GET;
use super::{FetchId, LinkId, Protocols, to_word};
use crate::iface::Ifaces;
use crate::iface::shm::{Claim, PeerMemory};
use crate::memory::buffer::Span;
use crate::memory::{Grant, MemoryHandle};
use crate::wire::header::{ANY_ORDER, CONFIRMED, Header, UNSHARED};

/// Long enough to make the system call negligible.
const DIRECT_PIECE: usize = 512 << 10;
/// A sender that has its own message to read is not going to help, so the receiver leaves it no half.
const UNHELPED_PIECE: usize = 4 * DIRECT_PIECE;
/// What the receiver first takes from a silent sender, who may only be held up. It doubles from there.
const FIRST_STRIDE: usize = 64 << 10;
/// Up to this length, agreeing on halves takes longer than reading the whole.
const READ_ALONE: usize = 32 << 10;
/// How long the receiver leaves the work to a sender that is silent. It is about one direct copy's set-up.
const PATIENCE: Duration = Duration::from_micros(3);
/// The clock is read once in this many calls, so that it does not slow down the wait for a quick answer.
const UNTIMED_CALLS: u32 = 16;

/// The sender's view of a shared transfer.
#[derive(Clone, Copy)]
pub struct Share {
    pub link: LinkId,
    pub base: u64,
    pub destination: u64,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Offer(u64, Option<Grant>),
    /// The region's id, and where the peer keeps it for as long as the region lives.
    Region(u64, u64),
}

impl Origin {
    fn grant(self) -> Option<Grant> {
        if let Self::Offer(_, grant) = self { grant } else { None }
    }
}

#[derive(Clone, Copy)]
struct Pull {
    fetch: FetchId,
    origin: Origin,
    from: u64,
    into: Span,
    base: u64,
    /// Whether this side copies from the start, rather than only when the sender is away.
    is_direct: bool,
}

/// The receiver's state.
#[derive(Default)]
pub struct Sharing {
    /// Transfers that may have pieces left to claim.
    pulls: VecDeque<Pull>,
    next_base: u64,
    pub model: CopyModel,
    /// How many frames had come from the peer at the last call, and for how long that has been so.
    seen: u32,
    quiet_calls: u32,
    quiet_since: Option<Instant>,
    /// How much this side has read since the sender was last heard from, if it has let us wait.
    unaided: usize,
    /// Whether the peer has let us wait, and has not read its ring since.
    pub peer_is_away: bool,
}

impl Sharing {
    pub fn is_active(&self) -> bool {
        !self.pulls.is_empty()
    }

    pub fn is_reading(&self) -> bool {
        self.pulls.front().is_some_and(|pull| pull.is_direct)
    }

    /// Call it with no transfer under way. Each lane has its own counter.
    pub fn change_lane(&mut self) {
        self.next_base = 0;
    }

    fn restart_waiting(&mut self) {
        (self.quiet_calls, self.quiet_since, self.unaided) = (0, None, 0);
    }

    fn has_waited_enough(&mut self, frames: u32) -> bool {
        if std::mem::replace(&mut self.seen, frames) != frames {
            self.restart_waiting();
        }
        self.quiet_calls = self.quiet_calls.wrapping_add(1);
        self.unaided > 0
            || (self.quiet_calls.is_multiple_of(UNTIMED_CALLS)
                && self.quiet_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE)
    }
}

/// Where a piece goes in the peer's memory, if it is to be written directly.
pub type Direct = Option<(LinkId, u64)>;

/// How a fetch from a process on this host goes.
pub enum Plan {
    /// The receiver has read it all.
    Finished,
    Shared {
        base: u64,
        destination: u64,
    },
    Messages,
}

/// A half for each side, in whole pages.
fn direct_piece(length: usize) -> usize {
    length.div_ceil(2).min(DIRECT_PIECE).next_multiple_of(4096)
}

impl Protocols {
    pub(super) fn peer_memory<'a>(&self, ifaces: &'a mut Ifaces, link: LinkId) -> Option<&'a mut PeerMemory> {
        let wire = self.links.get(link)?.wire;
        Some(ifaces.shm_at(wire.iface)?.peer_memory(wire.lane))
    }

    /// Whether this side can read the peer's memory, as far as is known.
    pub(super) fn can_read_peer(&self, ifaces: &mut Ifaces, link: LinkId) -> bool {
        self.peer_memory(ifaces, link)
            .is_some_and(|peer| self.context.single_copy().is_some_and(|copier| peer.is_visible(copier)))
    }

    /// Lets the peer read an offer's data, if it can. Any grant that this takes is added to `pins`.
    pub(super) fn expose(
        &self,
        ifaces: &mut Ifaces,
        link: LinkId,
        span: Span,
        handles: &mut Vec<Arc<MemoryHandle>>,
    ) -> bool {
        let Some(peer) = self.peer_memory(ifaces, link) else { return false };
        let Some(copier) = self.context.single_copy().filter(|copier| peer.admit(copier)) else {
            return false;
        };
        copier.naming() != Naming::Buffer
            || MemoryHandle::grant(copier, span).map(|handle| handles.push(handle)).is_some()
    }

    /// The address at which the peer may write to `into`, or zero.
    fn invite(&self, ifaces: &mut Ifaces, link: LinkId, into: Span) -> u64 {
        let copier = self.context.single_copy().filter(|copier| copier.naming() != Naming::Buffer);
        let is_open =
            copier.zip(self.peer_memory(ifaces, link)).is_some_and(|(copier, peer)| peer.admit(copier));
        if is_open { into.address() } else { 0 }
    }

    /// Whether the plugin can name this data.
    fn can_name(&self, origin: Origin) -> bool {
        origin.grant().is_some()
            || self.context.single_copy().is_some_and(|copier| copier.naming() != Naming::Buffer)
    }

    /// Makes a fetch a shared transfer if it can be one.
    pub(super) fn share(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        id: FetchId,
        origin: Origin,
        from: u64,
    ) -> Plan {
        let can_read = self.can_read_peer(ifaces, main) && self.can_name(origin);
        let fetch = &mut self.fetches[id];
        let Some(into) = fetch.buffer.contiguous().filter(|_| can_read) else { return Plan::Messages };
        let (endpoint, into) = (fetch.endpoint, into.part(0, fetch.expected));
        if matches!(origin, Origin::Region(..)) && into.len() <= SHORT_GET {
            self.watch_short_get(id, origin, from, 0);
            return Plan::Messages;
        }
        fetch.timing = self.endpoints[endpoint].sharing.model.choose(into.len());
        if let Origin::Offer(offer, _) = origin {
            fetch.done = Some(offer);
        }
        let is_direct = fetch.timing.is_some_and(Timing::is_direct);
        if is_direct
            && into.len() <= READ_ALONE
            && let Some(status) = self.read_directly(ifaces, main, origin, from, into)
        {
            self.arrived(id, into.len(), status);
            return Plan::Finished;
        }
        let sharing = &mut self.wake(endpoint).sharing;
        if sharing.pulls.is_empty() {
            sharing.restart_waiting();
        }
        let base = sharing.next_base;
        sharing.next_base += into.len() as u64;
        sharing.pulls.push_back(Pull { fetch: id, origin, from, into, base, is_direct });
        Plan::Shared { base, destination: if is_direct { self.invite(ifaces, main, into) } else { 0 } }
    }

    /// Returns the offset, the length, and where to write the piece if it goes directly.
    pub(super) fn claim_to_push(
        &mut self,
        ifaces: &mut Ifaces,
        link: LinkId,
        share: Share,
        length: usize,
    ) -> Claim<(usize, usize, Direct)> {
        let is_direct = share.destination != 0 && self.can_read_peer(ifaces, share.link);
        // All of a piece must fit in the ring, in case the sender then leaves.
        let Some(portion) = self.portion(ifaces, link, if is_direct { 0 } else { length }) else {
            return Claim::NotYet;
        };
        let piece = if is_direct { direct_piece(length) } else { portion };
        match self
            .peer_memory(ifaces, share.link)
            .map(|peer| peer.outgoing_claims().claim(share.base, length, piece))
        {
            Some(Claim::Piece((offset, length))) => {
                let direct = is_direct.then_some((share.link, share.destination.wrapping_add(offset as u64)));
                Claim::Piece((offset, length, direct))
            }
            Some(Claim::NotYet) => Claim::NotYet,
            Some(Claim::AllTaken) | None => Claim::AllTaken,
        }
    }

    pub(super) fn write_directly(&mut self, ifaces: &mut Ifaces, link: LinkId, from: Span, to: u64) -> bool {
        let (Some(peer), Some(copier)) = (self.peer_memory(ifaces, link), self.context.single_copy()) else {
            return false;
        };
        let is_written = peer.write(copier, from, to).is_ok();
        self.endpoints[self.links[link].endpoint].traffic.single_copy +=
            if is_written { from.len() as u64 } else { 0 };
        is_written
    }

    /// `None` means that the bytes have to be asked for.
    fn read_directly(
        &mut self,
        ifaces: &mut Ifaces,
        link: LinkId,
        origin: Origin,
        from: u64,
        into: Span,
    ) -> Option<Status> {
        let (peer, copier) = (self.peer_memory(ifaces, link)?, self.context.single_copy()?);
        let is_live = |peer: &mut PeerMemory| match origin {
            Origin::Offer(..) => Ok(true),
            Origin::Region(id, mark) => peer.holds(copier, mark, id),
        };
        // The second look catches an unmap during the copy.
        let status = match is_live(peer).and_then(|live| {
            Ok(live && peer.read(copier, into, from, origin.grant()).and_then(|()| is_live(peer))?)
        }) {
            Ok(true) => Status::OK,
            Ok(false) => Status::INVALID_ADDR,
            Err(status) => {
                peer.give_up_after(copier, status);
                return None;
            }
        };
        self.endpoints[self.links[link].endpoint].traffic.single_copy += into.len() as u64;
        Some(status)
    }

    /// Reads a region without a word to a peer that is not listening.
    pub(super) fn get_alone(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        origin: Origin,
        from: u64,
        into: Span,
    ) -> Option<Status> {
        let (wire, id) = (self.links[main].wire, self.links[main].endpoint);
        let sharing = &mut self.endpoints[id].sharing;
        sharing.peer_is_away = sharing.peer_is_away && !ifaces.shm_at(wire.iface)?.is_caught_up(wire.lane);
        if sharing.peer_is_away { self.read_alone(ifaces, main, origin, from, into) } else { None }
    }

    pub(super) fn read_alone(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        origin: Origin,
        from: u64,
        into: Span,
    ) -> Option<Status> {
        (self.can_read_peer(ifaces, main) && self.can_name(origin))
            .then(|| self.read_directly(ifaces, main, origin, from, into))?
    }

    /// Copies a piece of the oldest shared transfer, if that is this side's job. Returns whether it did.
    #[inline]
    pub(super) fn pull_shared(&mut self, ifaces: &mut Ifaces, main: LinkId) -> bool {
        let id = self.links[main].endpoint;
        while let Some(&pull) = self.endpoints[id].sharing.pulls.front() {
            let links = self.endpoints[id].links.iter();
            let frames = (self.fetches.contains_key(pull.fetch) && self.can_read_peer(ifaces, main))
                .then(|| links.fold(0, |sum: u32, &link| sum.wrapping_add(self.links[link].frames)));
            let is_exchange = self.endpoints[id].offered >= pull.into.len();
            let (peer, sharing) = (self.peer_memory(ifaces, main), &mut self.endpoints[id].sharing);
            let claimed = match (frames, peer) {
                (Some(frames), Some(peer)) => {
                    if !pull.is_direct && !sharing.has_waited_enough(frames) {
                        return false;
                    }
                    let (length, stride) =
                        (pull.into.len(), sharing.unaided.clamp(FIRST_STRIDE, DIRECT_PIECE));
                    let piece = match (pull.is_direct, is_exchange) {
                        (true, true) => UNHELPED_PIECE,
                        (true, false) => direct_piece(length),
                        (false, _) => stride,
                    };
                    peer.incoming_claims().claim(pull.base, length, piece)
                }
                _ => Claim::AllTaken,
            };
            match claimed {
                Claim::AllTaken => _ = sharing.pulls.pop_front(),
                Claim::NotYet => return false,
                Claim::Piece((offset, length)) => {
                    self.pull_piece(ifaces, main, pull, offset, length);
                    return true;
                }
            }
        }
        false
    }

    fn pull_piece(&mut self, ifaces: &mut Ifaces, main: LinkId, pull: Pull, offset: usize, length: usize) {
        let id = self.links[main].endpoint;
        let from = pull.from.wrapping_add(offset as u64);
        let Some(status) =
            self.read_directly(ifaces, main, pull.origin, from, pull.into.part(offset, length))
        else {
            let (fetch, offset, length) = (to_word(pull.fetch), offset as u64, length as u64);
            let (base, destination, flags) = (UNSHARED, 0, ANY_ORDER | CONFIRMED);
            let header = match pull.origin {
                Origin::Offer(offer, _) => {
                    Header::Accept { offer, fetch, offset, length, base, destination, flags }
                }
                Origin::Region(region, _) => {
                    Header::Get { region, address: pull.from, fetch, offset, length, base, destination }
                }
            };
            return self.emit(ifaces, main, header.into());
        };
        self.arrived(pull.fetch, length, status);
        let sharing = &mut self.endpoints[id].sharing;
        sharing.peer_is_away = true;
        sharing.unaided += if pull.is_direct { 0 } else { length };
        sharing.pulls.pop_front_if(|_| offset + length == pull.into.len());
    }
}
