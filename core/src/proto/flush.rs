//! Flushes. A flush ends when all that was issued before it has left, and every put and atomic has taken effect. It
//! holds up nothing that is issued later, which may be what its receiver is waiting for.

use std::mem;

use slotmap::SlotMap;
use ucx_plugin_api::Status;

use crate::endpoint::{
    Endpoint, EndpointId, Endpoints, FlushId, Health, Io, LinkId, List, PerEndpoint, SendQueue,
};
use crate::request::Completion;
use crate::wire::header::{Header, status_word};

struct Flush {
    /// The endpoints that have yet to report.
    waiting: usize,
    status: Status,
    completion: Completion,
}

/// The peer's writes that have been carried out here.
#[derive(Default)]
struct Served {
    /// How many, where it does not ask, and whether it has yet to hear.
    count: u64,
    owes_receipt: bool,
    /// The first error that it has not heard of.
    error: Option<Status>,
}

#[derive(Default)]
pub struct Flushes {
    table: SlotMap<FlushId, Flush>,
    served: PerEndpoint<Served>,
}

/// How a flush of the endpoint ends, if it need not pass through the send queue.
pub fn outcome_at_once(endpoints: &mut Endpoints, id: EndpointId) -> Option<Status> {
    let Some(endpoint) = endpoints.get(id) else { return Some(Status::OK) };
    // Flushing is how a client waits for its connection.
    let is_unused =
        endpoint.queue().main().is_none() && !endpoint.queue().has_output() && !endpoint.is_introduced();
    match endpoint.health() {
        Health::Failed(status) => Some(if endpoints.take_lost_work(id) { status } else { Status::OK }),
        health => (health == Health::Good && is_unused).then_some(Status::OK),
    }
}

impl Flushes {
    /// It ends with the last of so many calls of `report`.
    pub fn begin(&mut self, completion: Completion, waiting: usize) -> FlushId {
        self.table.insert(Flush { waiting, status: Status::OK, completion })
    }

    pub fn report(&mut self, endpoints: &mut Endpoints, id: FlushId, status: Status) {
        let Some(flush) = self.table.get_mut(id) else { return };
        (flush.waiting, flush.status) = (flush.waiting - 1, flush.status.check().and(status.check()).into());
        if flush.waiting == 0
            && let Some(Flush { status, completion, .. }) = self.table.remove(id)
        {
            endpoints.complete(completion, status);
        }
    }

    /// The short path, if writes have gone as messages and nothing else is outstanding. The answer also shows that
    /// earlier stores are visible. It gives the completion back if it does nothing.
    #[inline(always)]
    pub fn try_ask(&mut self, io: &mut Io, id: EndpointId, completion: Completion) -> Option<Completion> {
        let is_simple = |queue: &&SendQueue| {
            queue.order().has_writes_out()
                && queue.order().is_idle()
                && !queue.is_settling()
                && !queue.has_device()
        };
        let count = io.get(id).map(Endpoint::queue).filter(is_simple).map(|queue| queue.order().written());
        let Some(count) = count.filter(|&count| io.send_short(id, Header::Flush { count }, &[], &[])) else {
            return Some(completion);
        };
        let flush = self.begin(completion, 1);
        io.order(id).await_writes(count, flush);
        io.note_outstanding(id);
        io.list(List::Unread, id);
        None
    }

    /// Takes on the flushes whose operations have finished, once the transports have let go of them. Returns whether
    /// any has got further.
    #[inline]
    pub fn progress(&mut self, io: &mut Io, main: LinkId) -> bool {
        let (id, mut has_moved) = (io[main].endpoint(), false);
        while io.order(id).has_ready_waiter()
            && io.has_all_left(id)
            && let Some(written) = io.order(id).release_waiter()
        {
            has_moved = true;
            io.note_outstanding(id);
            io.ask_for_receipt(main, written);
        }
        self.confirm(io, id) || has_moved
    }

    /// Reports the flushes whose writes are known to have been carried out. Returns whether there were any.
    #[inline]
    pub fn confirm(&mut self, endpoints: &mut Endpoints, id: EndpointId) -> bool {
        let mut has_reported = false;
        while let Some((flush, status)) = endpoints.order(id).take_confirmed() {
            self.report(endpoints, flush, status);
            // Its end may have been waiting.
            endpoints[id].is_ending().then(|| endpoints.wake(id));
            has_reported = true;
        }
        has_reported
    }

    /// Counts a write of the peer's that has been carried out or refused.
    #[inline(always)]
    pub fn note_served(&mut self, endpoints: &mut Endpoints, link: LinkId, outcome: Result<(), Status>) {
        let (id, is_unasked) = (endpoints[link].endpoint(), endpoints[link].attr().domain != 0);
        if let Err(status) = outcome {
            self.served.of(id).error.get_or_insert(status);
        }
        if is_unasked {
            let served = self.served.of(id);
            (served.count, served.owes_receipt) = (served.count + 1, true);
            endpoints.wake(id);
        }
    }

    #[inline(always)]
    pub fn receipt(&mut self, id: EndpointId, count: u64) -> Header {
        let error = self.served.get_mut(id).and_then(|served| served.error.take());
        Header::Applied { count, status: status_word(error.unwrap_or(Status::OK)) }
    }

    pub fn owes_receipt(&self, id: EndpointId) -> bool {
        self.served.get(id).is_some_and(|served| served.owes_receipt)
    }

    /// Returns whether one went.
    #[inline]
    pub fn send_receipt(&mut self, io: &mut Io, main: LinkId) -> bool {
        let id = io[main].endpoint();
        let is_due =
            self.owes_receipt(id) && io.is_free(main) && mem::take(&mut self.served.of(id).owes_receipt);
        if is_due {
            let count = self.served.of(id).count;
            io.emit(main, self.receipt(id, count).into());
        }
        is_due
    }

    pub fn reset(&mut self, id: EndpointId) {
        self.served.take(id);
    }
}
