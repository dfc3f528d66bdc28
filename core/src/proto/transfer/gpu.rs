//! Transfers that a GPU copies to or from the peer's memory. Anything that has no such way reads and writes a buffer on
//! a GPU like a packed one.

use std::collections::VecDeque;

use ucx_plugin_api::{Block, Direction, Export, Status};

use super::source::{Origin, Source};
use super::table::{Job, Transfer, TransferId, Transfers};
use crate::config::Capability;
use crate::endpoint::{BlockList, Io, LinkId, Outflow, to_word};
use crate::memory::gpu::{PeerRange, Way};
use crate::memory::{DeviceKeys, RemoteAccess, RemoteOp};
use crate::wire::header::{ANY_ORDER, CONFIRMED, COPIED, INVITED, UNSHARED};

/// A shorter message crosses in about the time that a copy takes to start.
const WORTH_INVITING: usize = 128 << 10;

struct Copying {
    transfer: TransferId,
    link: LinkId,
    /// `None` for a put.
    from: Option<Source>,
}

/// Each queue ends in order. Copies that also wait for a peer's process, which may be stopped, have one for each link.
#[derive(Default)]
pub struct GpuCopies(Vec<(Option<LinkId>, VecDeque<Copying>)>);

impl GpuCopies {
    pub(super) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether any has ended.
    pub(super) fn progress(&mut self, io: &mut Io, transfers: &mut Transfers) -> bool {
        let mut has_moved = false;
        for (relay, queue) in &mut self.0 {
            while let Some(copy) = queue.pop_front_if(|copy| copy.has_ended(transfers)) {
                has_moved = true;
                copy.end(io, transfers, relay.is_some());
            }
        }
        self.0.retain(|(_, queue)| !queue.is_empty());
        has_moved
    }

    /// Has a GPU do a transfer, if it can reach the peer's memory.
    fn start(&mut self, job: &mut Job, from: Option<Source>, peer: (&Export, u64), way: Way) -> bool {
        let transfer = &mut job.transfers.table[job.id];
        let direction = if from.is_some() { Direction::FromPeer } else { Direction::ToPeer };
        let with = PeerRange { direction, peer, range: 0..transfer.expected, way };
        let is_started = job.io.context().copy_with_peer(&mut transfer.buffer, &with);
        is_started.then(|| self.watch(job, from));
        is_started
    }

    fn watch(&mut self, job: &mut Job, from: Option<Source>) {
        let (transfer, copy) =
            (&mut job.transfers.table[job.id], Copying { transfer: job.id, link: job.main, from });
        // The sender of an RTS may yet be asked to confirm it.
        transfer.is_device_work = from.is_none();
        let Some(buffer) = transfer.buffer.gpu() else { return };
        job.transfers.staging.poll_soon(&buffer.gpu);
        let relay = buffer.is_relayed().then_some(job.main);
        match self.0.iter_mut().find(|queue| queue.0 == relay) {
            Some((_, queue)) => queue.push_back(copy),
            None => self.0.push((relay, [copy].into())),
        }
    }

    /// Has the GPU copy a whole list as one transfer, or returns it.
    pub fn copy_list(
        &mut self,
        io: &mut Io,
        transfers: &mut Transfers,
        main: LinkId,
        list: Box<BlockList>,
    ) -> Option<Box<BlockList>> {
        let (key, direction) = (&list.key, if list.is_get { Direction::FromPeer } else { Direction::ToPeer });
        let export = key.gpu.as_ref().and_then(|region| region.export());
        let Some(copying) = export.and_then(|export| list.local.copying(direction, export)) else {
            return Some(list);
        };
        let from = list.is_get.then(|| RemoteOp { access: RemoteAccess::Get, key, address: 0 }.into());
        let transfer = Transfer::of_list(io[main].endpoint(), copying.into(), list);
        self.watch(&mut Job { id: transfers.add_access(io, transfer), io, transfers, main }, from);
        None
    }

    /// Has this side's GPU copy the data of an RTS, if it can. `export` is that of the sender's memory.
    #[cold]
    pub fn read(&mut self, job: &mut Job, from: Source, export: &Export) -> bool {
        // For host memory, messages are quicker than the help of the sender's process.
        let way = if job.transfer().buffer.gpu().is_some() { Way::Any } else { Way::Mapped };
        job.io[job.endpoint()].supports(Capability::GpuCopy)
            && self.start(job, Some(from), (export, from.address), way)
    }

    /// Asks for data that this side's GPU cannot read, and lets the sender's GPU write it.
    #[cold]
    pub fn invite(&mut self, job: &mut Job, from: Source) -> bool {
        let (endpoint, transfer) = (&job.io[job.endpoint()], &mut job.transfers.table[job.id]);
        let is_possible = endpoint.queue().has_peer_memory() && endpoint.supports(Capability::GpuCopy);
        let buffer = transfer.buffer.gpu_mut().filter(|_| is_possible && transfer.expected >= WORTH_INVITING);
        let Some((export, into)) = buffer.and_then(|buffer| buffer.export().zip(buffer.addresses())) else {
            return false;
        };
        let (to, mut payload) = (Some([UNSHARED, into.address()]), Vec::new());
        DeviceKeys::pack_export(Some(&export), &mut payload);
        job.send(Outflow::new(job.request(from, to, ANY_ORDER | INVITED), payload));
        true
    }

    /// Does a put or a get with a side on a GPU, if that needs no call by the peer.
    #[cold]
    pub fn access(&mut self, job: &mut Job, op: RemoteOp) -> bool {
        if let Some(region) = &op.key.gpu {
            let (from, export) = (op.is_get().then(|| op.into()), region.export());
            return export.is_some_and(|export| self.start(job, from, (export, op.address), Way::Any));
        }
        let Some(buffer) = job.transfer().buffer.gpu_mut().filter(|_| op.key.is_safe_to_lend()) else {
            return false;
        };
        let copied = op.key.with(op.touches(buffer.len()), |mut remote| match op.is_get() {
            true => buffer.write(0, remote.bytes(), true),
            false => buffer.read_now(0, remote.bytes_mut()),
        });
        copied.map(|outcome| job.end(outcome.flatten().into())).is_some()
    }
}

impl Copying {
    fn has_ended(&self, transfers: &Transfers) -> bool {
        transfers.get(self.transfer).is_none_or(|transfer| !transfer.buffer.is_copying())
    }

    /// A sender that has closed its lane has taken its buffer back, perhaps while it was being read. Its memory shows
    /// that at once; where that cannot be seen, the sender is asked.
    fn end(self, io: &mut Io, transfers: &mut Transfers, is_relayed: bool) {
        let Some(transfer) = transfers.table.get_mut(self.transfer) else { return };
        let (id, length) = (transfer.endpoint(), transfer.expected);
        let ask = |from: Source, flags| from.request(to_word(self.transfer), 0..length, None, flags);
        let status = match (if is_relayed { transfer.buffer.settle() } else { Ok(()) }, self.from) {
            (Err(status), None) => return transfers.end(io, self.transfer, status),
            // The peer's process cannot help, so the bytes come as messages.
            (Err(_), Some(from)) => {
                transfer.ats = None;
                let Some(BlockList { local, .. }) = transfer.list() else {
                    return io.reply(id, ask(from, ANY_ORDER));
                };
                let mut offset = 0;
                for &Block { remote, length, .. } in local.blocks() {
                    // The peer adds the offset, which says where in the buffer the bytes go.
                    let from = Source { address: remote.wrapping_sub(offset as u64), ..from };
                    io.reply(id, from.request(to_word(self.transfer), offset..offset + length, None, 0));
                    offset += length;
                }
                return transfer.buffer = local.buffer(local.blocks());
            }
            (Ok(()), Some(from @ Source { origin: Origin::Send(..), .. })) => match io.peer_memory(self.link)
            {
                Some(peer) => peer.check_open().into(),
                None => return io.reply(id, ask(from, CONFIRMED | COPIED)),
            },
            (Ok(()), _) => Status::OK,
        };
        io.traffic(id).single_copy += length as u64;
        transfers.arrived(io, self.transfer, length, status);
    }
}
