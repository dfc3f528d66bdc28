//! Sending the data that the peer has asked for: that of a send after its RTR, or of a region after a get.

use std::collections::VecDeque;
use std::sync::Arc;

use ucx_plugin_api::{Direction, Export, Status};

use super::sends::{SendId, Sends};
use crate::endpoint::{EndpointId, Endpoints, Io, Link, LinkId, Outflow, Payload, PerEndpoint};
use crate::iface::Claim;
use crate::memory::gpu::{PeerRange, Way};
use crate::memory::{DeviceKeys, Region, Right, Span};
use crate::proto::eager::PACKED_PIECE;
use crate::proto::transfer::{can_read, direct_piece};
use crate::wire::header::{ANY_ORDER, CONFIRMED, COPIED, Header, UNSHARED, VIOLATION, status_word};

/// How much one endpoint sends before the worker turns to other things.
const TURN: usize = 1 << 20;
/// Shorter runs of a scattered buffer are copied together.
const WORTH_LENDING: usize = 8 << 10;
/// Long enough to make the start of a GPU's copy negligible, and over in well under a millisecond on the bus.
const INVITED_PIECE: usize = 16 << 20;

/// The payload of an RTR with the export of its receiver's GPU memory, to which the sender may copy.
pub const INVITATION: u64 = (size_of::<Export>() / 8 * DeviceKeys::ENTRY) as u64;

enum Source {
    Send(SendId),
    /// The region, if there is such, and the address of offset zero.
    Region(Option<Arc<Region>>, u64),
}

pub struct Response {
    source: Source,
    transfer: u64,
    /// The offsets that are left, unless the two sides claim them.
    next: usize,
    end: usize,
    /// The link on whose counter they do that, and where the range starts on it.
    shared: Option<(LinkId, u64)>,
    /// Where offset zero is in the peer's memory, if this side may write there.
    destination: u64,
    /// Those of an RTR.
    flags: u64,
    invitation: Option<Box<Export>>,
}

/// The next piece that is this side's to send.
#[derive(Clone, Copy)]
struct Claimed {
    link: LinkId,
    limit: usize,
    /// Whether it is written to the peer's memory.
    is_direct: bool,
}

#[derive(Default)]
pub struct Responder(PerEndpoint<VecDeque<Response>>);

impl Responder {
    pub fn has_output(&self, id: EndpointId) -> bool {
        self.0.get(id).is_some_and(|responses| !responses.is_empty())
    }

    pub fn reset(&mut self, id: EndpointId) {
        self.0.take(id);
    }

    pub fn queue(&mut self, endpoints: &mut Endpoints, id: EndpointId, response: Response) {
        if response.flags & COPIED != 0 {
            let (transfer, length) = (response.transfer, (response.end - response.next) as u64);
            return endpoints.reply(id, Header::Atp { transfer, length, status: 0 });
        }
        self.0.of(id).push_back(response);
        endpoints.wake(id);
    }

    /// Returns whether anything went.
    #[inline]
    pub fn progress(&mut self, io: &mut Io, sends: &mut Sends, main: LinkId) -> bool {
        let (Some(responses), mut sent) = (self.0.get_mut(io[main].endpoint()), 0) else { return false };
        while sent < TURN
            && let Some(response) = responses.front_mut()
        {
            let length = response.send_piece(io, sends, main);
            if responses.pop_front_if(|response| response.next >= response.end).is_none() && length == 0 {
                break;
            }
            sent += length.max(1);
        }
        sent > 0
    }
}

impl Response {
    pub fn to_rtr(link: &Link, header: Header, payload: &[u8], sends: &mut Sends) -> Result<Self, Status> {
        let Header::Rtr { send, length, flags, .. } = header else { return Err(VIOLATION) };
        let send = sends.check(link.endpoint(), send)?;
        let (response, found) = (Self::new(link, header, Source::Send(send))?, &mut sends.table[send]);
        let invitation = DeviceKeys::unpack(payload).take_export().map(Box::new);
        let can_share = response.shared.is_none() || found.buffer.contiguous().is_some();
        if response.end > found.buffer.len() || !can_share || invitation.is_none() != payload.is_empty() {
            return Err(VIOLATION);
        }
        found.unsent = (flags & CONFIRMED == 0).then_some(length as usize);
        Ok(Self { flags, invitation, ..response })
    }

    pub fn to_get(link: &Link, header: Header, region: Option<Arc<Region>>) -> Result<Self, Status> {
        let Header::Get { address, .. } = header else { return Err(VIOLATION) };
        Self::new(link, header, Source::Region(region, address))
    }

    fn new(link: &Link, header: Header, source: Source) -> Result<Self, Status> {
        let (Header::Rtr { transfer, offset, length, base, destination, .. }
        | Header::Get { transfer, offset, length, base, destination, .. }) = header
        else {
            return Err(VIOLATION);
        };
        let end = offset.checked_add(length).filter(|_| length > 0).ok_or(VIOLATION)? as usize;
        let may_share = link.attr().peer_memory && offset == 0 && base.checked_add(length).is_some();
        (may_share || base == UNSHARED).then_some(()).ok_or(VIOLATION)?;
        let (next, shared) = (offset as usize, (base != UNSHARED).then_some((link.id(), base)));
        Ok(Self { source, transfer, next, end, shared, destination, flags: ANY_ORDER, invitation: None })
    }

    /// Returns the length of the piece, which is zero if none can go now.
    fn send_piece(&mut self, io: &mut Io, sends: &mut Sends, main: LinkId) -> usize {
        let Some(link) = io.free_link(main, self.flags & ANY_ORDER != 0) else { return 0 };
        let sent = match self.write_to_gpu(io, sends, main) {
            Some(length) => Ok(self.acknowledge(io, link, length, Status::OK)),
            None => {
                let Some((limit, is_direct)) = self.claim(io, link) else { return 0 };
                // What cannot be had of a shared range may yet be read by the receiver.
                let lost = if self.shared.is_some() { limit } else { self.end - self.next };
                self.send_data(io, sends, Claimed { link, limit, is_direct }).map_err(|status| (lost, status))
            }
        };
        let length = sent.unwrap_or_else(|(length, status)| self.acknowledge(io, main, length, status));
        self.next += length;
        match (&self.source, sent) {
            (&Source::Send(id), Err((_, status))) => sends.end(io, id, status),
            (&Source::Send(id), Ok(_)) => count_sent(io, sends, id, length),
            (Source::Region(..), _) => {}
        }
        length
    }

    /// Moves `next` to the piece that is this side's. Returns its longest length, and whether it is written directly.
    fn claim(&mut self, io: &mut Io, link: LinkId) -> Option<(usize, bool)> {
        let longest = io[link].attr().piece_length();
        let Some((shared, base)) = self.shared else {
            return Some((io.room(link, longest.min(self.end - self.next))?, false));
        };
        let is_direct = self.destination != 0 && can_read(io, shared, None);
        // All of a piece must fit in the transport, in case the sender then leaves.
        let room = io.room(link, if is_direct { 0 } else { longest.min(self.end) })?;
        let piece = if is_direct { direct_piece(self.end) } else { room };
        let (next, length) =
            match io.peer_memory(shared).map(|peer| peer.outgoing_claims().claim(base, self.end, piece)) {
                Some(Claim::Piece((offset, length))) => (offset, Some((length, is_direct))),
                Some(Claim::NotYet) => return None,
                Some(Claim::AllTaken) | None => (self.end, None),
            };
        self.next = next;
        length
    }

    fn send_data(&self, io: &mut Io, sends: &mut Sends, piece: Claimed) -> Result<usize, Status> {
        let (Claimed { link, limit, .. }, offset, left) = (piece, self.next, self.end - self.next);
        let bytes = match &self.source {
            Source::Region(region, address) => {
                let (region, address) =
                    (region.as_ref().ok_or(Status::INVALID_ADDR)?, address.wrapping_add(offset as u64));
                // A region may be unmapped at any time, so what the transport leaves of a piece is copied.
                let lend = |span| {
                    self.send_span(io, piece, span);
                    io.copy_unsent(link);
                };
                let Err(status) = region.with(Right::Read.on(address, limit), lend) else { return Ok(limit) };
                let mut bytes = io.pool().take(limit)?;
                bytes.resize(limit, 0);
                region.read_indirectly(status, address, &mut bytes).map(|()| bytes)?
            }
            Source::Send(id) => {
                let buffer = &mut sends.table.get_mut(*id).ok_or(Status::CANCELED)?.buffer;
                if let Some(run) = buffer.run_at(offset).filter(|run| run.len() >= limit.min(WORTH_LENDING)) {
                    return Ok(self.send_span(io, piece, run.part(0, limit)));
                }
                // A packer may refuse to stop inside an element, so the end of a truncated message is cut afterwards.
                let room =
                    if buffer.gpu().is_some() { limit } else { PACKED_PIECE.min(buffer.len() - offset) };
                if let Some(mut pieces) = buffer.pieces()
                    && let Some(packed) = io.pack_in_place(link, room, |into| {
                        let length = pieces.read(offset, into)?.min(left);
                        Ok((self.data(length), length))
                    })
                {
                    return packed;
                }
                let mut bytes = io.pool().take(room)?;
                buffer.read(offset, room, &mut bytes)?;
                bytes.truncate(left);
                bytes
            }
        };
        let length = bytes.len();
        io.emit(link, Outflow::new(self.data(length), bytes));
        Ok(length)
    }

    fn send_span(&self, io: &mut Io, Claimed { link, is_direct, .. }: Claimed, span: Span) -> usize {
        let (id, to) = (io[link].endpoint(), self.destination.wrapping_add(self.next as u64));
        let direct = self.shared.filter(|_| is_direct).and_then(|(shared, _)| io.single_copy(shared));
        if direct.is_some_and(|(peer, copier)| peer.write(copier, span, to).is_ok()) {
            io.traffic(id).single_copy += span.len() as u64;
            return self.acknowledge(io, link, span.len(), Status::OK);
        }
        io.emit(link, Outflow::new(self.data(span.len()), Payload::Lent(span)));
        span.len()
    }

    /// Writes the next piece to the receiver's GPU, if it has invited that. The receiver cannot close the lane meanwhile,
    /// so this waits for the copy. Returns its length, or `None` if the rest has to go as messages.
    fn write_to_gpu(&mut self, io: &mut Io, sends: &mut Sends, main: LinkId) -> Option<usize> {
        let (export, &Source::Send(id)) = (self.invitation.take()?, &self.source) else { return None };
        let (range, context) = (self.next..self.end.min(self.next + INVITED_PIECE), io.context().clone());
        let (peer, length) = ((&*export, self.destination.wrapping_add(self.next as u64)), range.len());
        let with = PeerRange { direction: Direction::ToPeer, peer, range, way: Way::Mapped };
        let buffer = &mut sends.table.get_mut(id)?.buffer;
        let write = |_: &mut _| {
            if context.copy_with_peer(buffer, &with) { buffer.settle() } else { Err(Status::UNREACHABLE) }
        };
        io.peer_memory(main)?.while_open(write).ok()?;
        self.invitation = Some(export);
        Some(length)
    }

    fn data(&self, length: usize) -> Header {
        Header::Data { transfer: self.transfer, offset: self.next as u64, length: length as u64 }
    }

    /// Says that no `Data` comes for so many bytes, and returns their number.
    fn acknowledge(&self, io: &mut Io, link: LinkId, length: usize, status: Status) -> usize {
        let (transfer, status) = (self.transfer, status_word(status));
        io.emit(link, Header::Atp { transfer, length: length as u64, status }.into());
        length
    }
}

/// Ends a send that waits for no `Ats`, if these were its last bytes.
fn count_sent(io: &mut Io, sends: &mut Sends, id: SendId, length: usize) {
    let Some(send) = sends.table.get_mut(id) else { return };
    send.unsent = send.unsent.map(|unsent| unsent.saturating_sub(length));
    if let (Some(0), endpoint) = (send.unsent, send.endpoint)
        && let Some(completion) = sends.remove(io, id)
    {
        io.end_striped_send(endpoint, completion);
    }
}
