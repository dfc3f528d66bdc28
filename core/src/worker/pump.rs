//! The pump: it starts each endpoint's operations in turn, and has the protocols hand what is due to the transports.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use ucx_plugin_api::Status;

use super::engine::Engine;
use crate::endpoint::{EndpointId, LinkId, List, Operation, Started, StreamSend};
use crate::memory::gpu::GpuBuffer;
use crate::memory::{RemoteKey, RemoteOp, Span};
use crate::proto::policy::{self, Protocol};
use crate::proto::rma::blocks;
use crate::proto::transfer::may_read;
use crate::proto::{eager, flush, rndv, stream};
use crate::request::Completion;
use crate::wire::header::Header;

/// How many messages to this very worker one pump of an endpoint hands over before it turns to other things.
const LOOPBACK_TURN: usize = 64;

impl Engine {
    /// The short path: sends a whole message now, or does nothing.
    #[inline(always)]
    pub fn send_short(&mut self, id: EndpointId, header: Header, prefix: &[u8], data: &[u8]) -> bool {
        self.io.send_short(id, header, prefix, data)
            || (prefix.is_empty() && self.send_to_self(id, header, data))
    }

    #[cold]
    fn send_to_self(&mut self, id: EndpointId, header: Header, data: &[u8]) -> bool {
        let Some(twin) = self.io.grant_loopback(id, data.len()) else { return false };
        self.has_unreported_events = true;
        self.protocols.receive_or_defer(&mut self.io, twin, header.encode().frame(data));
        true
    }

    /// Starts an operation if it is the next, and otherwise queues it.
    pub fn submit(&mut self, id: EndpointId, mut operation: Operation) {
        let length = match &operation {
            Operation::Message(_, buffer, _) | Operation::Stream(StreamSend { buffer, .. }) => buffer.len(),
            _ => 0,
        };
        if let Operation::Message(_, buffer, _) = &mut operation
            && let Some((buffer, main)) = buffer.gpu_mut().zip(self.io.main(id))
            && let attr = self.io[main].attr()
            && (buffer.len() <= attr.eager_limit && !policy::is_for_peers_gpu(attr, buffer))
        {
            let staging = self.protocols.movers.transfers().staging();
            staging.prepare_send(buffer, self.io[id].queue().has_operations());
        }
        let queue = self.io.queue(id);
        match queue.link_for(&operation).filter(|_| queue.is_clear()) {
            Some(main) => _ = self.start(main, operation),
            None => queue.push(operation),
        }
        let has_credit = self.io.queue(id).spend(length);
        // An operation that has gone whole leaves nothing for a pump to do before the next progress.
        if !has_credit || !self.io[id].queue().is_clear() || self.protocols.movers.has_output(id) {
            self.pump_now(id);
            self.heed_throttle(id, has_credit);
        } else if self.io[id].queue().is_settling() {
            self.io.wake(id);
            self.io.note_outstanding(id);
        }
    }

    /// Finds or opens a list of blocks that the access can join, and returns its buffer's addresses.
    #[cold]
    pub fn gather(
        &mut self,
        id: EndpointId,
        op: (RemoteOp, &Arc<RemoteKey>),
        buffer: &GpuBuffer,
    ) -> Option<Span> {
        let joined =
            blocks::list_for(&mut self.io, id, op.0, buffer.len()).and_then(|list| list.locate(buffer));
        joined.or_else(|| {
            if let Some(main) = self.io.main(id).filter(|_| self.io.queue(id).last_blocks().is_some()) {
                self.start_queued(id, main);
            }
            self.protocols.rma.open_list(&mut self.io, id, op, buffer)
        })
    }

    /// A worker that only sends would otherwise never hear that it has to hold back.
    pub fn heed_throttle(&mut self, id: EndpointId, has_credit: bool) {
        if !has_credit && self.io.get(id).is_some_and(|endpoint| !endpoint.queue().has_operations()) {
            self.has_unreported_events |= self.poll() > 0;
        }
    }

    fn start(&mut self, main: LinkId, operation: Operation) -> Started {
        let (id, io, protocols) = (self.io[main].endpoint(), &mut self.io, &mut self.protocols);
        match operation {
            Operation::Message(envelope, buffer, completion) => {
                match policy::choose(io, main, &envelope, &buffer) {
                    Protocol::Eager => eager::send(io, main, envelope, buffer, completion),
                    Protocol::EagerSync(tag) => protocols.sends.send_sync(io, main, tag, buffer, completion),
                    Protocol::Rendezvous => {
                        protocols.sends.send_rts(io, main, envelope, (buffer, completion))
                    }
                    Protocol::Held(tag) => protocols.sends.send_held(io, main, tag, buffer, completion),
                }
            }
            Operation::Stream(send) => return stream::send(io, main, send),
            Operation::Access(access) => return protocols.rma.start(io, &mut protocols.movers, main, access),
            Operation::Blocks(list) => {
                return protocols.rma.start_list(io, &mut protocols.movers, main, list);
            }
            Operation::PartialPut(put) => return protocols.rma.puts().send(io, main, put),
            Operation::Fence => io.order(id).pass_fence(),
            Operation::AfterGets => {}
            Operation::Flush(flush) => io.order(id).add_waiter(flush),
        }
        Started::Whole
    }

    pub fn flush(&mut self, ids: &[EndpointId], completion: Completion) {
        let completion = match *ids {
            [id] => self.protocols.flushes.try_ask(&mut self.io, id, completion),
            _ => Some(completion),
        };
        let Some(completion) = completion else { return };
        // Stores to a mapped region are complete when they are visible.
        fence(SeqCst);
        self.io.ifaces().push();
        let flush = self.protocols.flushes.begin(completion, ids.len() + 1);
        for &id in ids {
            match flush::outcome_at_once(&mut self.io, id) {
                Some(status) => self.protocols.flushes.report(&mut self.io, flush, status),
                None => self.submit(id, Operation::Flush(flush)),
            }
        }
        self.protocols.flushes.report(&mut self.io, flush, Status::OK);
        self.io.ifaces().push();
    }

    /// Does what every busy endpoint can do now. Returns how many got anywhere.
    pub fn pump(&mut self) -> usize {
        let (io, protocols) = (&mut self.io, &mut self.protocols);
        let mut count = if protocols.deferrals.links().is_empty() { 0 } else { protocols.resume(io) };
        count += usize::from(protocols.movers.gpu_count() > 0 && protocols.movers.progress_gpus(io));
        self.apply_changes();
        let mut index = 0;
        while let Some(&id) = self.io.listed(List::Busy).get(index) {
            let (has_moved, is_waiting) = self.pump_endpoint(id);
            count += usize::from(has_moved);
            if is_waiting {
                index += 1;
            } else {
                self.io.unlist(List::Busy, index);
            }
        }
        count + usize::from(self.protocols.tags.take_stored(&mut self.protocols.movers.rx(&mut self.io)))
    }

    /// Sends what a receive has left for its sender.
    pub fn answer_now(&mut self, id: EndpointId) {
        if self.io.is_healthy(id) && self.protocols.has_output(&self.io, id) {
            self.pump_now(id);
        }
    }

    pub fn pump_now(&mut self, id: EndpointId) {
        self.apply_changes();
        if self.pump_endpoint(id).1 {
            self.io.wake(id);
            self.io.note_outstanding(id);
        }
    }

    /// Returns whether anything happened, and whether anything is left.
    fn pump_endpoint(&mut self, id: EndpointId) -> (bool, bool) {
        if self.io.may_part(id) {
            self.part(id);
        }
        if !self.io.is_healthy(id) {
            return (false, false);
        }
        let Some(main) = self.io.main(id).or_else(|| self.connect(id)) else {
            let endpoint = self.io.get(id);
            let is_watched = endpoint.is_some_and(|endpoint| endpoint.is_watched() && endpoint.can_dial());
            return (false, is_watched || (endpoint.is_some() && self.protocols.has_output(&self.io, id)));
        };
        let mut has_moved = self.send(id, main);
        for _ in 0..LOOPBACK_TURN {
            let Some((twin, flow)) = self.io.take_looped(id) else { break };
            if self.io.link(twin).is_some() {
                flow.with_frame(|frame| self.protocols.receive_or_defer(&mut self.io, twin, frame));
            }
            flow.payload.recycle(self.io.pool());
            (has_moved, self.has_unreported_events) = (true, true);
            // Its answer waits for progress, so that a synchronous send does not end before the receive's callback.
            self.io.send_backlog(id);
            self.start_queued(id, main);
        }
        let is_waiting = self.protocols.has_output(&self.io, id) || self.protocols.is_copying(id);
        (has_moved, is_waiting || (self.io[id].is_ending() && self.wind_down(id)))
    }

    fn send(&mut self, id: EndpointId, main: LinkId) -> bool {
        let (io, protocols) = (&mut self.io, &mut self.protocols);
        let mut has_moved =
            io.send_journals(id) | io.send_waiting(id, main) | protocols.flushes.send_receipt(io, main);
        while protocols.movers.transfers().has_unanswered(id)
            && io.is_free(main)
            && let Some((transfer, rts)) = protocols
                .movers
                .transfers()
                .next_unanswered(id, |buffer, rts| may_read(io, main, buffer, &rts.keys))
        {
            rndv::answer_rts(io, &mut protocols.movers, main, transfer, rts);
            io.send_waiting(id, main);
            has_moved = true;
        }
        has_moved |= self.start_queued(id, main);
        let (io, protocols) = (&mut self.io, &mut self.protocols);
        // While both sides have something to read, each reads its own, which leaves it in the right cache.
        if !protocols.movers.is_reading(id) {
            has_moved |= protocols.responder.progress(io, &mut protocols.sends, main);
        }
        let has_got = protocols.rma.gets().has_unasked(id)
            && protocols.rma.gets_mut().progress(io, &mut protocols.movers, main);
        if protocols.movers.progress(io, main, protocols.sends.outgoing(id)) | has_got {
            io.send_waiting(id, main);
            self.start_queued(id, main);
            return true;
        }
        has_moved
    }

    /// Returns whether anything was started, or any flush got further.
    fn start_queued(&mut self, id: EndpointId, main: LinkId) -> bool {
        let mut has_moved = false;
        loop {
            has_moved |= self.protocols.flushes.progress(&mut self.io, main);
            let Some(operation) = self.io.queue(id).pop() else { return has_moved };
            match self.start(main, operation) {
                Started::Whole => has_moved = true,
                started => return has_moved || started == Started::Partly,
            }
        }
    }
}
