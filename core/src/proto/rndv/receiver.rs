//! The receiver's side, which chooses how the data comes: by a GPU, by a device's reads, by both processes, or as messages.

use crate::endpoint::{Io, LinkId, to_word};
use crate::memory::Grant;
use crate::proto::transfer::{Movers, Origin, Rts, Source, TransferId};
use crate::wire::header::ANY_ORDER;

pub fn answer_rts(io: &mut Io, movers: &mut Movers, main: LinkId, id: TransferId, rts: Rts) {
    let (Rts { send, address, mut keys }, Movers { transfers, zcopy, shared, gpu }) = (rts, movers);
    let Some(transfer) = transfers.get(id) else { return };
    let (length, flags) = (transfer.len(), if transfer.buffer().is_sequential() { 0 } else { ANY_ORDER });
    let grant = keys.take_grant().map(|cookie| Grant { cookie, start: address });
    let (from, export) = (Source { origin: Origin::Send(send, grant), address }, keys.take_export());
    io.seek_rails(main);
    if export.is_some_and(|export| gpu.read(io, transfers, main, id, from, &export))
        || (address != 0 && zcopy.read(io, transfers, id, address, &keys))
    {
        return transfers.set_ats(id, send);
    }
    let has_asked = match transfers[id].buffer().gpu() {
        Some(_) => gpu.invite(io, transfers, main, id, from),
        None => address != 0 && export.is_none() && shared.start(io, transfers, main, id, from, flags),
    };
    if !has_asked {
        io.emit(main, from.request(to_word(id), 0..length, None, flags).into());
    }
}
