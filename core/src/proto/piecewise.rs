//! Eager messages that are not contiguous and are too long for one frame. Each piece is packed straight into the ring,
//! and the receiver unpacks it while the next is packed.

use super::link::{Outflow, Then};
use super::push::PACKED_PIECE;
use super::{LinkId, Protocols};
use crate::iface::Ifaces;
use crate::iface::shm::FRAGMENT;
use crate::memory::buffer::Buffer;
use crate::request::Completion;
use crate::wire::header::Header;

/// The receiver is idle during the first piece, and each piece costs a crossing.
const PIECES: usize = 6;
/// Up to this length, one frame is quicker.
pub const PACKED_WHOLE: usize = 2 * FRAGMENT;

impl Protocols {
    /// Whether the link's ring has room for such a message now.
    pub(super) fn may_go_piecewise(&self, ifaces: &mut Ifaces, link: LinkId, length: usize) -> bool {
        let wire = self.links[link].wire;
        ifaces.shm_at(wire.iface).is_some_and(|shm| shm.portion(wire.lane, length) == Some(length))
    }

    /// Sends the data of a message whose header has gone.
    pub(super) fn send_piecewise(
        &mut self,
        ifaces: &mut Ifaces,
        link: LinkId,
        mut buffer: Buffer,
        completion: Completion,
    ) {
        let (length, mut offset) = (buffer.len(), 0);
        let piece = (length / PIECES).next_power_of_two().clamp(FRAGMENT, PACKED_PIECE);
        while offset < length
            && let Some(mut pieces) = buffer.pieces()
            && let Some(Ok(packed)) =
                self.links[link].pack_in_ring(ifaces, piece.min(length - offset), |into| {
                    pieces.read(offset, into).map(|packed| (Header::Piece {}, packed))
                })
        {
            offset += packed;
        }
        let rest = self
            .spare
            .take(length - offset)
            .and_then(|mut rest| buffer.read_rest(offset, &mut rest).map(|()| rest));
        drop(buffer);
        match rest {
            Ok(rest) => self.emit(
                ifaces,
                link,
                Outflow { header: None, payload: rest.into(), then: Then::Complete(completion) },
            ),
            Err(status) => self.break_off(link, completion, status),
        }
    }
}
