//! Rendezvous. The sender says that it is ready to send (RTS). Once a receive has matched, its side reads the data and
//! acknowledges (ATS), or says that it is ready to receive (RTR), and the sender's responder moves the data.

mod responder;
mod sends;

pub use self::responder::{INVITATION, Responder, Response};
pub use self::sends::Sends;
use crate::endpoint::{Io, LinkId};
use crate::memory::Grant;
use crate::proto::transfer::{Job, Movers, Origin, Rts, Source, TransferId};
use crate::wire::header::ANY_ORDER;

/// The receiver chooses how the data comes: by a GPU, by a device's reads, by both processes, or as messages.
pub fn answer_rts(io: &mut Io, movers: &mut Movers, main: LinkId, id: TransferId, rts: Rts) {
    let (Rts { send, address, mut keys, .. }, Movers { transfers, zcopy, shared, gpu }) = (rts, movers);
    let Some(buffer) = transfers.get(id).map(|transfer| transfer.buffer()) else { return };
    let (is_on_gpu, flags) = (buffer.gpu().is_some(), if buffer.is_sequential() { 0 } else { ANY_ORDER });
    let grant = keys.take_grant().map(|cookie| Grant { cookie, start: address });
    let (from, export) = (Source { origin: Origin::Send(send, grant), address }, keys.take_export());
    io.seek_rails(main);
    let job = &mut Job { io, transfers, main, id };
    if export.is_some_and(|export| gpu.read(job, from, &export))
        || (address != 0 && zcopy.read(job, address, &keys))
    {
        return job.transfer().ats = Some(send);
    }
    let may_share = address != 0 && export.is_none();
    let has_asked =
        if is_on_gpu { gpu.invite(job, from) } else { may_share && shared.start(job, from, flags) };
    if !has_asked {
        job.send(job.request(from, None, flags));
    }
}
