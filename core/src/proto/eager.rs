//! Sending a message with its data. What is not contiguous is packed in place where the transport offers that: a long
//! message piece by piece, so that the receiver unpacks one while the next is packed.

use ucx_plugin_api::{MAX_SHORT, Status};

use crate::config::Capability;
use crate::endpoint::{Envelope, Io, LinkId, Outflow, Payload};
use crate::memory::buffer::Buffer;
use crate::request::{Completion, Outcome};
use crate::wire::header::Header;

/// Data that has to be packed goes in pieces that stay in the cache.
pub const PACKED_PIECE: usize = 32 << 10;
/// The receiver is idle during the first piece, and each piece costs a trip between the cores.
const PIECES: usize = 6;
/// Up to this length, one frame is quicker.
const PACKED_WHOLE: usize = 2 * MAX_SHORT;

/// Whether the link has room now for a message of this length to be written in place.
pub fn fits_in_place(io: &mut Io, link: LinkId, length: usize) -> bool {
    io[link].attr().in_place && io.room(link, length) == Some(length)
}

pub fn send(io: &mut Io, main: LinkId, envelope: Envelope, mut buffer: Buffer, completion: Completion) {
    let length = buffer.len() as u64;
    let (header, prefix) = match envelope {
        Envelope::Tag { tag, .. } => (Header::Eager { tag, length }, Vec::new()),
        Envelope::Active { label, header, .. } => (Header::Active { label: label.word(), length }, header),
    };
    let room = prefix.len() + buffer.len();
    if buffer.len() > PACKED_WHOLE
        && buffer.pieces().is_some()
        && io[io[main].endpoint()].supports(Capability::PackedPieces)
        && fits_in_place(io, main, room)
    {
        io.emit(main, Outflow::new(header, prefix));
        return send_pieces(io, main, buffer, completion);
    }
    if let Some(mut pieces) = buffer.pieces()
        && let Some(packed) = io.pack_in_place(main, room, |into| {
            let (first, rest) = into.split_at_mut(prefix.len());
            first.copy_from_slice(&prefix);
            pieces.read_all(rest).map(|()| (header, room))
        })
    {
        drop(buffer);
        io.pool().give(prefix);
        return io.complete(completion, packed.map(drop).into());
    }
    match emit(io, main, header, prefix, buffer) {
        Ok(()) => io.end_send(main, completion),
        Err(status) => io.lose_send(main, completion, status),
    }
}

/// Emits the bytes of `prefix` and then `buffer`, copied together only where that is needed or cheap.
#[inline(always)]
pub fn emit(io: &mut Io, main: LinkId, header: Header, prefix: Vec<u8>, buffer: Buffer) -> Outcome {
    let flow = match buffer.contiguous() {
        Some(span) if !prefix.is_empty() && span.len() > MAX_SHORT => {
            io.emit(main, Outflow::new(header, prefix));
            Outflow::new(None, Payload::Lent(span))
        }
        _ => Outflow::new(header, payload(io, prefix, buffer)?),
    };
    io.emit(main, flow);
    Ok(())
}

#[inline(always)]
pub fn payload(io: &mut Io, mut prefix: Vec<u8>, mut buffer: Buffer) -> Result<Payload, Status> {
    match buffer.contiguous() {
        Some(span) if prefix.is_empty() => return Ok(Payload::Lent(span)),
        None if prefix.is_empty() => prefix = io.pool().take(buffer.len())?,
        _ => {}
    }
    buffer.read_all(&mut prefix).map(|()| prefix.into())
}

/// Sends the data of a message whose header has gone.
fn send_pieces(io: &mut Io, link: LinkId, mut buffer: Buffer, completion: Completion) {
    let (length, mut offset) = (buffer.len(), 0);
    let piece = (length / PIECES).next_power_of_two().clamp(MAX_SHORT, PACKED_PIECE);
    while offset < length
        && let Some(mut pieces) = buffer.pieces()
        && let Some(Ok(packed)) = io.pack_in_place(link, piece.min(length - offset), |into| {
            pieces.read(offset, into).map(|packed| (Header::Piece {}, packed))
        })
    {
        offset += packed;
    }
    let rest = io.pool().take(length - offset);
    let rest = rest.and_then(|mut rest| buffer.read_rest(offset, &mut rest).map(|()| rest));
    drop(buffer);
    match rest {
        Ok(rest) if rest.is_empty() => {}
        Ok(rest) => io.emit(link, Outflow::new(None, rest)),
        Err(status) => return io.break_off(link, completion, status),
    }
    io.end_send(link, completion);
}
