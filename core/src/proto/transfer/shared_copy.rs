//! Large transfers between two processes on one host, in which both sides copy.
//!
//! The transfers that one side receives lie end to end on a counter in shared memory, and either side claims
//! the next piece by advancing it. The sender moves its pieces as messages or writes them directly; the
//! receiver reads its own directly. So the receiver finishes alone when the sender is away. A claim is never
//! taken back: a piece that cannot be copied directly is sent as a message.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Naming, Status};

use super::source::{Origin, Source};
use super::table::{Job, TransferId, Transfers};
use crate::config::Capability;
use crate::endpoint::{EndpointId, Io, LinkId, PerEndpoint, to_word};
use crate::iface::Claim;
use crate::memory::Span;
use crate::wire::header::{ANY_ORDER, CONFIRMED};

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

#[derive(Clone, Copy)]
struct Shared {
    transfer: TransferId,
    from: Source,
    into: Span,
    base: u64,
    /// Whether this side copies from the start, rather than only when the sender is away.
    is_direct: bool,
}

/// What a receiver keeps of one peer.
#[derive(Default)]
struct Peer {
    /// Transfers that may have pieces left to claim.
    copies: VecDeque<Shared>,
    next_base: u64,
    /// How many frames had come from the peer at the last call, and for how long that has been so.
    seen: u32,
    quiet_calls: u32,
    quiet_since: Option<Instant>,
    /// How much this side has read since the sender was last heard from, if it has let us wait.
    unaided: usize,
    /// Whether the peer has let us wait, and has not read its lane since.
    is_away: bool,
}

impl Peer {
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

/// A half for each side, in whole pages.
pub fn direct_piece(length: usize) -> usize {
    length.div_ceil(2).min(DIRECT_PIECE).next_multiple_of(4096)
}

/// Whether this side can read the peer's memory, as far as is known, and with `source` whether that data too.
pub fn can_read(io: &mut Io, link: LinkId, source: Option<Source>) -> bool {
    io.single_copy(link).is_some_and(|(peer, copier)| {
        let can_name = |source: Source| source.grant().is_some() || copier.naming() != Naming::Buffer;
        peer.is_visible(copier) && source.is_none_or(can_name)
    })
}

/// Reads all in one go. `None` means that the bytes have to be asked for, and an error that a region is gone.
pub fn read_directly(io: &mut Io, link: LinkId, reads: &[(Source, Span)]) -> Option<Status> {
    let (peer, copier) = can_read(io, link, Some(reads.first()?.0)).then(|| io.single_copy(link))??;
    let mut marks: Vec<_> = reads.iter().filter_map(|(from, _)| from.mark()).collect();
    marks.sort_unstable();
    marks.dedup();
    let mut read_then_check = |reads: &[(Source, Span)]| {
        let data = reads.iter().map(|&(from, into)| (into, (from.address, from.grant())));
        peer.read(copier, data, &marks).inspect_err(|&status| peer.give_up_after(copier, status)).ok()
    };
    // The second look catches an unmap during the copy.
    let is_read = (marks.is_empty() || read_then_check(&[])?) && read_then_check(reads)?;
    let id = io[link].endpoint();
    io.traffic(id).single_copy += reads.iter().map(|(_, into)| into.len() as u64).sum::<u64>();
    Some(if is_read { Status::OK } else { Status::INVALID_ADDR })
}

#[derive(Default)]
pub struct SharedCopies(PerEndpoint<Peer>);

impl SharedCopies {
    /// Of the endpoint's oldest shared transfer.
    pub(super) fn is_direct(&self, id: EndpointId) -> Option<bool> {
        Some(self.0.get(id)?.copies.front()?.is_direct)
    }

    pub fn is_away(&self, id: EndpointId) -> bool {
        self.0.get(id).is_some_and(|peer| peer.is_away)
    }

    pub fn set_away(&mut self, id: EndpointId, is_away: bool) {
        self.0.of(id).is_away = is_away;
    }

    /// Each lane has its own counter.
    pub(super) fn reset(&mut self, id: EndpointId) {
        self.0.take(id);
    }

    /// Makes a transfer a shared one, and asks the peer to take part. Returns false if it cannot be one.
    pub fn start(&mut self, job: &mut Job, from: Source, flags: u64) -> bool {
        let (endpoint, main, transfer) = (job.endpoint(), job.main, job.id);
        let may_share =
            job.io[endpoint].supports(Capability::SharedCopy) && can_read(job.io, main, Some(from));
        let Some(into) = job.transfer().buffer.contiguous().filter(|_| may_share) else { return false };
        let (into, is_direct) = (into.part(0, job.transfer().expected), job.transfers.time(transfer));
        if let Origin::Send(send, _) = from.origin {
            job.transfer().ats = Some(send);
        }
        if is_direct
            && into.len() <= READ_ALONE
            && let Some(status) = read_directly(job.io, main, &[(from, into)])
        {
            job.transfers.arrived(job.io, transfer, into.len(), status);
            return true;
        }
        let peer = self.0.of(endpoint);
        if peer.copies.is_empty() {
            peer.restart_waiting();
        }
        let base = peer.next_base;
        peer.next_base += into.len() as u64;
        peer.copies.push_back(Shared { transfer, from, into, base, is_direct });
        let memory = job.io.single_copy(main).filter(|_| is_direct);
        let is_open =
            memory.is_some_and(|(peer, copier)| copier.naming() != Naming::Buffer && peer.admit(copier));
        let shared = Some([base, if is_open { into.address() } else { 0 }]);
        job.send(job.request(from, shared, flags | CONFIRMED));
        job.io.wake(endpoint);
        true
    }

    /// Copies a piece of the oldest shared transfer, if that is this side's job. Returns whether it did.
    pub fn copy_piece(&mut self, io: &mut Io, transfers: &mut Transfers, main: LinkId, owed: usize) -> bool {
        let id = io[main].endpoint();
        let Some(peer) = self.0.get_mut(id) else { return false };
        while let Some(&Shared { transfer, from, into, base, is_direct }) = peer.copies.front() {
            let is_open = transfers.get(transfer).is_some() && can_read(io, main, None);
            if is_open && !is_direct && !peer.has_waited_enough(io.heard(id)) {
                return false;
            }
            let piece = match is_direct {
                true if owed >= into.len() => UNHELPED_PIECE,
                true => direct_piece(into.len()),
                false => peer.unaided.clamp(FIRST_STRIDE, DIRECT_PIECE),
            };
            let memory = io.peer_memory(main).filter(|_| is_open);
            let (offset, length) =
                match memory.map(|memory| memory.incoming_claims().claim(base, into.len(), piece)) {
                    Some(Claim::Piece(piece)) => piece,
                    Some(Claim::NotYet) => return false,
                    Some(Claim::AllTaken) | None => {
                        peer.copies.pop_front();
                        continue;
                    }
                };
            let at = Source { address: from.address.wrapping_add(offset as u64), ..from };
            if let Some(status) = read_directly(io, main, &[(at, into.part(offset, length))]) {
                transfers.arrived(io, transfer, length, status);
                (peer.is_away, peer.unaided) = (true, peer.unaided + if is_direct { 0 } else { length });
                peer.copies.pop_front_if(|_| offset + length == into.len());
            } else {
                let request =
                    from.request(to_word(transfer), offset..offset + length, None, ANY_ORDER | CONFIRMED);
                io.emit(main, request.into());
            }
            return true;
        }
        false
    }
}
