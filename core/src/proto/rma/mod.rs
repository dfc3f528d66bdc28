//! Puts, gets and atomics. Each goes the most direct way that keeps it behind the last fence: a load or a
//! store, a device's transfer, or a message that the peer's worker carries out.

mod put;
mod takeover;
mod target;

use std::collections::VecDeque;
use std::sync::Arc;

use ucx_plugin_api::{Direction, Operation as DeviceOperation, Status};

use self::put::Puts;
pub use self::target::Target;
use super::eager;
use super::transfer::{Movers, Origin, Source, Transfer, TransferId, Transfers, can_read, read_directly};
use crate::endpoint::{
    EndpointId, Io, LinkId, Operation, Outflow, RemoteOperation, Started, from_word, to_word,
};
use crate::memory::buffer::Buffer;
use crate::memory::{Atomic, RemoteAccess, RemoteKey, Span};
use crate::request::Completion;
use crate::wire::header::Header;

/// Up to this length, sharing the copy with a peer that is at work gains less than agreeing on it costs.
const SHORT_GET: usize = 64 << 10;

/// A short get that this side could also read for itself. It is not claimed: if the peer turns out to be
/// away, this side reads it, and the late answer is dropped.
struct ShortGet {
    transfer: TransferId,
    from: Source,
    /// How many writes have to be carried out before it.
    follows: u64,
    has_seen_a_tick: bool,
}

/// A key, and an address in its region.
type Place<'a> = (&'a RemoteKey, u64);

#[inline(always)]
fn atomic_header(atomic: Atomic, (key, address): Place<'_>, transfer: u64) -> Header {
    let Atomic { operand, compare, .. } = atomic;
    Header::Atomic { region: key.region, address, code: atomic.code(), operand, compare, transfer }
}

#[inline(always)]
fn source((key, address): Place<'_>) -> Source {
    Source { origin: Origin::Region(key.region, key.mark), address }
}

/// The initiator's side.
#[derive(Default)]
pub struct Rma {
    puts: Puts,
    short_gets: VecDeque<ShortGet>,
}

impl Rma {
    pub fn puts(&mut self) -> &mut Puts {
        &mut self.puts
    }

    /// The short path: does the access now and returns its status, or does nothing.
    #[inline(always)]
    pub fn try_access(
        &mut self,
        io: &mut Io,
        id: EndpointId,
        access: RemoteAccess,
        (key, address): Place<'_>,
        local: Span,
    ) -> Option<Status> {
        let length = access.needs(local.len()).0;
        io.check_usable(id).ok().filter(|()| length > 0)?;
        let (queue, order) = (io[id].queue(), io[id].queue().order());
        if !matches!(access, RemoteAccess::Get) && order.would_overtake_get(address, length) {
            return None;
        }
        if !order.is_barred()
            && let Some(status) = access.in_place(key, address, local)
        {
            return Some(status);
        }
        // Memory that is mapped here takes a message only if the slow path finds no other way.
        let is_sent = key.is_out_of_reach() || key.gpu.is_some();
        match access {
            // A device's write needs no call by the peer.
            RemoteAccess::Put if is_sent && queue.is_next() && (!queue.has_device() || io.is_insisting()) => {
                access.check(key, address, length).ok()?;
                let to = self.puts.target(io, id, key, address);
                self.puts.try_put(io, id, to, local.bytes())
            }
            RemoteAccess::Put if key.is_unguarded() && queue.is_next() => {
                access
                    .check(key, address, length)
                    .ok()
                    .filter(|()| self.may_bypass(io, id, address, length))?;
                key.copy_attached(Direction::ToPeer, local, address)
            }
            RemoteAccess::Atomic(atomic) if local.is_empty() && key.atomic_domain == 0 => {
                access.check(key, address, 0).ok().filter(|()| is_sent || key.is_unguarded())?;
                io.send_short(id, atomic_header(atomic, (key, address), 0), &[], &[]).then(|| {
                    io.order(id).note_write(address, length);
                    io.note_outstanding(id);
                    Status::OK
                })
            }
            _ => None,
        }
    }

    /// Sends the question, if this is a short get or an atomic that only needs asking for. `asked` must follow.
    #[inline(always)]
    pub fn try_ask(
        io: &mut Io,
        movers: &mut Movers,
        id: EndpointId,
        access: RemoteAccess,
        place: Place<'_>,
        into: Span,
    ) -> bool {
        let ((key, address), queue, transfer) = (place, io[id].queue(), movers.transfers.next_word());
        let is_short = queue.has_peer_memory() && (1..=SHORT_GET).contains(&into.len());
        match access {
            RemoteAccess::Get if is_short && key.is_out_of_reach() && !movers.shared.is_away(id) => {
                io.send_short(id, source(place).request(transfer, 0..into.len(), None, 0), &[], &[])
            }
            RemoteAccess::Atomic(atomic) if is_short && key.atomic_domain == 0 => {
                (key.is_out_of_reach() || key.is_unguarded())
                    && !queue.order().would_overtake_get(address, into.len())
                    && io.send_short(id, atomic_header(atomic, place, transfer), &[], &[])
            }
            _ => false,
        }
    }

    /// Keeps the books while the question travels.
    #[inline(always)]
    pub fn asked(
        &mut self,
        io: &mut Io,
        movers: &mut Movers,
        access: RemoteAccess,
        place: Place<'_>,
        transfer: Transfer,
    ) {
        let (id, length, asked) =
            (transfer.endpoint(), transfer.len(), from_word(movers.transfers.next_word()));
        if matches!(access, RemoteAccess::Get) {
            io.order(id).note_get(place.1, length);
            self.watch_get(
                &movers.transfers,
                asked,
                source(place),
                io.order(id).writes_before(place.1, length),
            );
        }
        movers.transfers.add_access(io, transfer);
        io.note_outstanding(id);
    }

    /// Counts an access that goes to the send queue.
    pub fn issue(
        io: &mut Io,
        id: EndpointId,
        access: RemoteAccess,
        (key, address): (&Arc<RemoteKey>, u64),
        buffer: Buffer,
        completion: Completion,
    ) -> Operation {
        let order = io.order(id);
        if matches!(access, RemoteAccess::Get) {
            order.note_get(address, buffer.len());
        } else if order.would_overtake_get(address, access.needs(buffer.len()).0) {
            order.forget_gets();
            io.queue(id).push(Operation::AfterGets);
        }
        io.order(id).queue_access();
        io.note_outstanding(id);
        let mut completion = Some(completion);
        completion
            .take_if(|_| buffer.is_empty())
            .into_iter()
            .for_each(|completion| io.complete(completion, Status::OK));
        Operation::Access(RemoteOperation { access, key: key.clone(), address, buffer, completion })
    }

    pub fn start(
        &mut self,
        io: &mut Io,
        movers: &mut Movers,
        main: LinkId,
        operation: RemoteOperation,
    ) -> Started {
        let (id, &RemoteOperation { access, ref key, address, ref buffer, .. }) =
            (io[main].endpoint(), &operation);
        // Only another message is sure to come after writes that have gone as messages. A put to the heap of a peer on
        // this host follows them as one, or sees to them itself.
        let is_put_to_heap =
            matches!(access, RemoteAccess::Put) && key.is_out_of_reach() && key.device_keys.is_empty();
        let may_bypass = !is_put_to_heap && self.may_bypass(io, id, address, access.needs(buffer.len()).0);
        // A device's atomic cannot go as a message, so it has to wait for those before it.
        if matches!(access, RemoteAccess::Atomic(_)) && key.atomic_domain != 0 && !may_bypass {
            io.ask_for_receipt(main, io[id].queue().order().written());
            io.queue(id).put_back(Operation::Access(operation));
            return Started::NotYet;
        }
        io.order(id).dequeue_access();
        let RemoteOperation { key, buffer, completion, .. } = operation;
        let (place, local) =
            ((&*key, address), buffer.contiguous().filter(|_| may_bypass && key.gpu.is_none()));
        let transfer = Transfer::new(id, buffer, completion);
        if let Some(status) = local.and_then(|local| access_alone(io, movers, main, access, place, local)) {
            movers.transfers.finish(io, transfer, status);
            return Started::Whole;
        }
        let (length, transfer) = (transfer.len(), movers.transfers.add_access(io, transfer));
        if may_bypass && start_on_device(io, movers, main, transfer, access, place) {
            return Started::Whole;
        }
        let transfers = &mut movers.transfers;
        match access {
            RemoteAccess::Put => return self.send_put(io, transfers, main, transfer, place),
            RemoteAccess::Get if transfers[transfer].buffer().is_sequential() => {
                transfers.end(io, transfer, Status::UNSUPPORTED)
            }
            RemoteAccess::Get => {
                let from = source(place);
                if local.is_some() && length <= SHORT_GET && can_read(io, main, Some(from)) {
                    self.watch_get(transfers, transfer, from, 0);
                }
                if local.is_none()
                    || length <= SHORT_GET
                    || !movers.shared.start(io, transfers, main, transfer, from, 0)
                {
                    io.emit(main, from.request(to_word(transfer), 0..length, None, 0).into());
                }
            }
            RemoteAccess::Atomic(atomic) if length > 0 => {
                io.emit(main, atomic_header(atomic, place, to_word(transfer)).into())
            }
            RemoteAccess::Atomic(atomic) => {
                transfers.withdraw(io, transfer);
                io.order(id).note_write(address, atomic.width);
                io.emit(main, atomic_header(atomic, place, 0).into());
            }
        }
        Started::Whole
    }

    /// Whether an access may go around the messages that have been sent.
    fn may_bypass(&self, io: &mut Io, id: EndpointId, address: u64, length: usize) -> bool {
        let order = io.order(id);
        order.is_applied(order.writes_before(address, length)) || self.puts.catch_up(io, id)
    }

    /// Sends a put as a message. It is no longer in flight: the next flush confirms it.
    fn send_put(
        &mut self,
        io: &mut Io,
        transfers: &mut Transfers,
        main: LinkId,
        transfer: TransferId,
        (key, address): Place<'_>,
    ) -> Started {
        let Some((buffer, completion)) = transfers.withdraw(io, transfer) else { return Started::Whole };
        let (id, length) = (io[main].endpoint(), buffer.len());
        match eager::payload(io, Vec::new(), buffer) {
            Ok(payload) if io[main].attr().peer_memory => {
                let to = self.puts.target(io, id, key, address);
                // Even with no piece gone, it has changed its form.
                let is_whole = self.puts.send(io, main, to, payload, completion) == Started::Whole;
                return if is_whole { Started::Whole } else { Started::Partly };
            }
            Ok(payload) => {
                io.order(id).note_write(address, length);
                io.emit(
                    main,
                    Outflow::new(Header::Put { region: key.region, address, length: length as u64 }, payload),
                );
                io.end_send(main, completion);
            }
            Err(status) => io.lose_send(main, completion, status),
        }
        Started::Whole
    }

    #[inline]
    fn watch_get(&mut self, transfers: &Transfers, transfer: TransferId, from: Source, follows: u64) {
        while self.short_gets.pop_front_if(|get| transfers.get(get.transfer).is_none()).is_some() {}
        self.short_gets.push_back(ShortGet { transfer, from, follows, has_seen_a_tick: false });
    }

    /// Whether a tick may have to read, which nothing would wake the worker for.
    pub fn has_short_gets(&self) -> bool {
        !self.short_gets.is_empty()
    }

    /// Reads the gets that have had no answer since the last tick. Returns how many.
    pub fn read_overdue(&mut self, io: &mut Io, movers: &mut Movers) -> usize {
        let (Movers { transfers, shared, .. }, mut count) = (movers, 0);
        while let Some(get) = self.short_gets.pop_front_if(|get| get.has_seen_a_tick) {
            if let Some((id, Some(into))) =
                transfers.get(get.transfer).map(|it| (it.endpoint(), it.buffer().contiguous()))
                && let Some(main) = io.main(id)
                && (io.order(id).is_applied(get.follows) || self.puts.catch_up(io, id))
                && let Some(status) = read_directly(io, main, get.from, into)
            {
                shared.set_away(id, true);
                transfers.end(io, get.transfer, status);
                count += 1;
            }
        }
        self.short_gets.retain_mut(|get| {
            get.has_seen_a_tick = true;
            transfers.get(get.transfer).is_some()
        });
        count
    }
}

/// Does an access with no word to the peer, if this side can. A get takes a system call only while the peer is away.
fn access_alone(
    io: &mut Io,
    movers: &mut Movers,
    main: LinkId,
    access: RemoteAccess,
    (key, address): Place<'_>,
    local: Span,
) -> Option<Status> {
    access.in_place(key, address, local).or_else(|| match access {
        RemoteAccess::Put => key.copy_attached(Direction::ToPeer, local, address),
        RemoteAccess::Get => key.copy_attached(Direction::FromPeer, local, address).or_else(|| {
            let id = Some(io[main].endpoint()).filter(|&id| movers.shared.is_away(id))?;
            let is_away = !io.is_read(main)?;
            movers.shared.set_away(id, is_away);
            is_away.then(|| read_directly(io, main, source((key, address)), local))?
        }),
        RemoteAccess::Atomic(_) => None,
    })
}

/// Has a GPU or a network device do an access, if one can.
fn start_on_device(
    io: &mut Io,
    movers: &mut Movers,
    main: LinkId,
    id: TransferId,
    access: RemoteAccess,
    place: Place<'_>,
) -> bool {
    let (Movers { transfers, zcopy, gpu, .. }, key) = (movers, place.0);
    let (direction, operation) = match access {
        RemoteAccess::Put => (Direction::ToPeer, DeviceOperation::Write),
        RemoteAccess::Get => (Direction::FromPeer, DeviceOperation::Read),
        RemoteAccess::Atomic(atomic) => {
            return (key.atomic_domain != 0)
                .then(|| zcopy.atomic(io, transfers, id, atomic, place))
                .is_some();
        }
    };
    if (key.gpu.is_some() || transfers[id].buffer().gpu().is_some())
        && gpu.access(io, transfers, main, id, direction, place)
    {
        return true;
    } else if key.device_keys.is_empty() {
        return false;
    } else if transfers[id].len() > io[main].attr().eager_limit {
        io.seek_rails(main);
    }
    zcopy.access(io, transfers, id, operation, place)
}
