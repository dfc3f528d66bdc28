//! Scattered blocks between GPUs. The device copies one in far less time than a transfer takes to set up, so accesses
//! that follow each other gather in one entry of the send queue, and become one transfer.

use std::sync::Arc;

use super::Rma;
use crate::endpoint::{BlockList, EndpointId, Io, LinkId, Operation, RemoteOperation, SendQueue, Started};
use crate::memory::gpu::{GpuBlocks, GpuBuffer};
use crate::memory::{RemoteAccess, RemoteKey, RemoteOp, Span};
use crate::proto::transfer::Movers;
use crate::request::Completion;

/// The device starts on a list of this many while the next gathers.
const LONGEST: usize = 512;

#[inline(always)]
fn may_join(queue: &SendQueue, op: RemoteOp, length: usize) -> bool {
    match op.access {
        RemoteAccess::Get => true,
        RemoteAccess::Put => !queue.order().would_overtake_get(op.address, length),
        RemoteAccess::Atomic(_) => false,
    }
}

/// The list that a checked access can join, if its buffer is in the same allocation.
#[inline(always)]
pub fn list_for<'a>(io: &'a mut Io, id: EndpointId, op: RemoteOp, length: usize) -> Option<&'a GpuBlocks> {
    let queue = Some(io.queue(id)).filter(|queue| may_join(queue, op, length))?;
    let list = queue.last_blocks()?;
    let is_alike = list.is_get == op.is_get() && std::ptr::eq(&*list.key, op.key);
    (is_alike && list.completions.len() < LONGEST).then_some(&list.local)
}

/// Adds an access to the last list.
#[inline(always)]
pub fn join(io: &mut Io, id: EndpointId, op: RemoteOp, local: Span, completion: Completion) {
    if op.is_get() {
        io.order(id).note_get(op.address, local.len());
    }
    if let Some(list) = io.queue(id).last_blocks() {
        list.local.push(local, op.address);
        list.completions.push(completion);
    }
}

impl Rma {
    /// Opens a list for an access that follows another to the same region. A lone one has nothing to gain.
    pub fn open_list(
        &mut self,
        io: &mut Io,
        id: EndpointId,
        (op, key): (RemoteOp, &Arc<RemoteKey>),
        buffer: &GpuBuffer,
    ) -> Option<Span> {
        let queue = io[id].queue();
        let is_in_a_run = std::mem::replace(&mut self.last_gpu_region, key.region) == key.region
            && (queue.order().accesses_in_flight() > 0 || queue.is_at_access());
        key.gpu.as_ref()?.export().filter(|_| is_in_a_run && may_join(queue, op, buffer.len()))?;
        let local = GpuBlocks::like(buffer)?;
        let (span, completions) = (local.locate(buffer)?, Vec::new());
        let list = BlockList { is_get: op.is_get(), key: key.clone(), local, completions };
        io.queue(id).push(Operation::Blocks(Box::new(list)));
        io.order(id).queue_access();
        io.note_outstanding(id);
        io.wake(id);
        Some(span)
    }

    /// Gives the list to the GPU, or else puts its accesses back in the queue one by one.
    pub fn start_list(
        &mut self,
        io: &mut Io,
        movers: &mut Movers,
        main: LinkId,
        list: Box<BlockList>,
    ) -> Started {
        let (id, blocks) = (io[main].endpoint(), list.local.blocks());
        let may_bypass = !io.order(id).has_writes_out()
            || blocks.iter().all(|block| self.may_bypass(io, id, block.remote, block.length));
        io.order(id).dequeue_access();
        let refused =
            if may_bypass { movers.gpu.copy_list(io, &mut movers.transfers, main, list) } else { Some(list) };
        let Some(BlockList { is_get, key, local, completions }) = refused.map(|list| *list) else {
            return Started::Whole;
        };
        let access = if is_get { RemoteAccess::Get } else { RemoteAccess::Put };
        for (&block, completion) in local.blocks().iter().zip(completions).rev() {
            let (key, buffer, completion) = (key.clone(), local.buffer(&[block]), Some(completion));
            io.order(id).queue_access();
            let operation = RemoteOperation { access, key, address: block.remote, buffer, completion };
            io.queue(id).put_back(Operation::Access(operation));
        }
        Started::Whole
    }
}
