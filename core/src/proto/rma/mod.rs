//! Puts, gets and atomics. Each goes the most direct way that keeps it behind the last fence: a load or a
//! store, a device's transfer, or a message that the peer's worker carries out.

pub mod blocks;
mod get;
mod put;
mod takeover;
mod target;

use ucx_plugin_api::{Direction, Status};

use self::get::{Gets, SHORT_GET, fits_window};
use self::put::Puts;
pub use self::target::Target;
use super::eager;
use super::transfer::{Job, Movers, Source, Transfer, Transfers, can_read, may_access};
use crate::endpoint::{
    EndpointId, Io, LinkId, Operation, Outflow, PartialPut, RemoteOperation, Started, from_word, to_word,
};
use crate::memory::{Atomic, RemoteAccess, RemoteOp, Span};
use crate::wire::header::Header;

#[inline(always)]
fn atomic_header(atomic: Atomic, RemoteOp { key, address, .. }: RemoteOp, transfer: u64) -> Header {
    let Atomic { operand, compare, .. } = atomic;
    Header::Atomic { region: key.region, address, code: atomic.code(), operand, compare, transfer }
}

/// The initiator's side.
#[derive(Default)]
pub struct Rma {
    puts: Puts,
    gets: Gets,
    /// That of the last access with a buffer on a GPU.
    last_gpu_region: u64,
}

impl Rma {
    pub fn gets(&self) -> &Gets {
        &self.gets
    }

    pub fn gets_mut(&mut self) -> &mut Gets {
        &mut self.gets
    }

    pub fn puts(&mut self) -> &mut Puts {
        &mut self.puts
    }

    /// The short path: does the access now and returns its status, or does nothing.
    #[inline(always)]
    pub fn try_access(&mut self, io: &mut Io, id: EndpointId, op: RemoteOp, local: Span) -> Option<Status> {
        let (RemoteOp { access, key, address }, length) = (op, op.touches(local.len()).length);
        let queue = io.usable_queue(id).filter(|_| length > 0)?;
        let order = queue.order();
        if !op.is_get() && order.would_overtake_get(address, length) {
            return None;
        }
        if !order.is_barred()
            && let Some(status) = op.in_place(local)
        {
            return Some(status);
        }
        // Memory that is mapped here takes a message only if the slow path finds no other way.
        let is_sent = key.is_out_of_reach() || key.gpu.is_some();
        match access {
            // A device's write needs no call by the peer.
            RemoteAccess::Put if is_sent && queue.is_next() && (!queue.has_device() || io.is_insisting()) => {
                op.check(length).ok()?;
                let to = self.puts.target(io, id, key, address);
                self.puts.try_put(io, id, to, local.bytes())
            }
            RemoteAccess::Put if key.is_unguarded() && queue.is_next() => {
                (op.check(length).is_ok() && self.may_bypass(io, id, address, length)).then_some(())?;
                key.copy_attached(Direction::ToPeer, local, address)
            }
            RemoteAccess::Atomic(atomic) if local.is_empty() && key.atomic_domain == 0 => {
                op.check(0).ok().filter(|()| is_sent || key.is_unguarded())?;
                io.send_short(id, atomic_header(atomic, op, 0), &[], &[]).then_some(())?;
                io.order(id).note_write(address, length);
                io.note_outstanding(id);
                Some(Status::OK)
            }
            _ => None,
        }
    }

    /// Sends the question, if this is a short get or an atomic that only needs asking for. `asked` must follow.
    #[inline(always)]
    pub fn try_ask(io: &mut Io, movers: &mut Movers, id: EndpointId, op: RemoteOp, into: Span) -> bool {
        let (key, queue, transfer) = (op.key, io[id].queue(), movers.transfers.next_word());
        let is_short = queue.has_peer_memory() && (1..=SHORT_GET).contains(&into.len());
        match op.access {
            RemoteAccess::Get if is_short && key.is_out_of_reach() && !movers.shared.is_away(id) => {
                fits_window(queue.order().accesses_in_flight(), into.len())
                    && io.send_short(id, Source::from(op).request(transfer, 0..into.len(), None, 0), &[], &[])
            }
            RemoteAccess::Atomic(atomic) if is_short && key.atomic_domain == 0 => {
                (key.is_out_of_reach() || key.is_unguarded())
                    && !queue.order().would_overtake_get(op.address, into.len())
                    && io.send_short(id, atomic_header(atomic, op, transfer), &[], &[])
            }
            _ => false,
        }
    }

    /// Keeps the books while the question travels.
    #[inline(always)]
    pub fn asked(&mut self, io: &mut Io, transfers: &mut Transfers, op: RemoteOp, transfer: Transfer) {
        let (id, length, asked) = (transfer.endpoint(), transfer.len(), from_word(transfers.next_word()));
        if op.is_get() {
            io.order(id).note_get(op.address, length);
            self.gets.note_asked(transfers, asked, op.into(), io.order(id).writes_before(op.address, length));
        }
        transfers.add_access(io, transfer);
        io.note_outstanding(id);
    }

    /// Counts an access that goes to the send queue.
    pub fn issue(io: &mut Io, id: EndpointId, mut operation: RemoteOperation) -> Operation {
        let (order, op, length) = (io.order(id), operation.op(), operation.buffer.len());
        if op.is_get() {
            order.note_get(op.address, length);
        } else if order.would_overtake_get(op.address, op.touches(length).length) {
            order.forget_gets();
            io.queue(id).push(Operation::AfterGets);
        }
        io.order(id).queue_access();
        io.note_outstanding(id);
        operation.completion.take_if(|_| length == 0).into_iter().for_each(|it| io.complete(it, Status::OK));
        Operation::Access(operation)
    }

    pub fn start(&mut self, io: &mut Io, movers: &mut Movers, main: LinkId, it: RemoteOperation) -> Started {
        let (id, op @ RemoteOp { access, key, address }) = (io[main].endpoint(), it.op());
        // Only another message is sure to come after writes that have gone as messages. A put to the heap of a peer on
        // this host follows them as one, or sees to them itself.
        let is_put_to_heap =
            matches!(access, RemoteAccess::Put) && key.is_out_of_reach() && key.device_keys.is_empty();
        let may_bypass =
            !is_put_to_heap && self.may_bypass(io, id, address, op.touches(it.buffer.len()).length);
        // A device's atomic cannot go as a message, so it has to wait for those before it.
        if op.is_device_atomic() && !may_bypass {
            io.ask_for_receipt(main, io[id].queue().order().written());
            io.queue(id).put_back(Operation::Access(it));
            return Started::NotYet;
        }
        if !key.device_keys.is_empty() && !may_access(io, main, &it.buffer, op) {
            io.queue(id).put_back(Operation::Access(it));
            return Started::NotYet;
        }
        io.order(id).dequeue_access();
        let op = RemoteOp { access, key: &it.key, address };
        let local = it.buffer.contiguous().filter(|_| may_bypass && op.key.gpu.is_none());
        let transfer = Transfer::new(id, it.buffer, it.completion);
        if let Some(status) = local.and_then(|local| access_alone(op, local)) {
            movers.transfers.finish(io, transfer, status);
            return Started::Whole;
        }
        let (Movers { transfers, zcopy, shared, gpu }, length) = (movers, transfer.len());
        let job = &mut Job { id: transfers.add_access(io, transfer), io, transfers, main };
        let has_gpu = op.key.gpu.is_some() || job.transfer().buffer().gpu().is_some();
        match access {
            RemoteAccess::Atomic(atomic) if op.is_device_atomic() => zcopy.atomic(job, op, atomic),
            RemoteAccess::Atomic(atomic) if length > 0 => {
                job.send(atomic_header(atomic, op, to_word(job.id)))
            }
            RemoteAccess::Atomic(atomic) => {
                job.transfers.withdraw(job.io, job.id);
                job.io.order(id).note_write(address, atomic.width);
                job.send(atomic_header(atomic, op, 0));
            }
            _ if may_bypass && ((has_gpu && gpu.access(job, op)) || zcopy.access(job, op)) => {}
            RemoteAccess::Put => return self.send_put(job, op),
            RemoteAccess::Get if job.transfer().buffer().is_sequential() => job.end(Status::UNSUPPORTED),
            RemoteAccess::Get
                if local.is_some() && length <= SHORT_GET && can_read(job.io, main, Some(op.into())) =>
            {
                self.gets.postpone(job.io, id, job.id, op.into());
            }
            RemoteAccess::Get if local.is_some() && length > SHORT_GET && shared.start(job, op.into(), 0) => {
            }
            RemoteAccess::Get => job.send(job.request(op.into(), None, 0)),
        }
        Started::Whole
    }

    /// Whether an access may go around the messages that have been sent.
    fn may_bypass(&self, io: &mut Io, id: EndpointId, address: u64, length: usize) -> bool {
        let order = io.order(id);
        order.is_applied(order.writes_before(address, length)) || self.puts.catch_up(io, id)
    }

    /// Sends a put as a message. It is no longer in flight: the next flush confirms it.
    fn send_put(&mut self, job: &mut Job, RemoteOp { key, address, .. }: RemoteOp) -> Started {
        let Some((buffer, completion)) = job.transfers.withdraw(job.io, job.id) else {
            return Started::Whole;
        };
        let (id, length, main, io) = (job.endpoint(), buffer.len(), job.main, &mut *job.io);
        match eager::payload(io, Vec::new(), buffer) {
            Ok(payload) if io[main].attr().peer_memory => {
                let to = self.puts.target(io, id, key, address);
                // Even with no piece gone, it has changed its form.
                let is_whole =
                    self.puts.send(io, main, PartialPut { to, payload, completion }) == Started::Whole;
                return if is_whole { Started::Whole } else { Started::Partly };
            }
            Ok(payload) => {
                io.order(id).note_write(address, length);
                let header = Header::Put { region: key.region, address, length: length as u64 };
                io.emit(main, Outflow::new(header, payload));
                io.end_send(main, completion);
            }
            Err(status) => io.lose_send(main, completion, status),
        }
        Started::Whole
    }

    /// Call it on each tick. It does without the peers that have been silent since the last, and returns how often.
    pub fn tick(&mut self, io: &mut Io, movers: &mut Movers) -> usize {
        self.gets.read_overdue(io, movers, &self.puts) + self.puts.write_overdue(io)
    }
}

/// Does an access with no word to the peer, if its region is mapped or attached here.
fn access_alone(op: RemoteOp, local: Span) -> Option<Status> {
    op.in_place(local).or_else(|| match op.access {
        RemoteAccess::Put => op.key.copy_attached(Direction::ToPeer, local, op.address),
        RemoteAccess::Get => op.key.copy_attached(Direction::FromPeer, local, op.address),
        RemoteAccess::Atomic(_) => None,
    })
}
