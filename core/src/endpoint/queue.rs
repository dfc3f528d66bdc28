//! The send queue: all that an endpoint has yet to send, and the one owner of its order.
//!
//! Operations start in turn. What a transport has no room for waits in the backlog. The short path is the case in which
//! nothing waits at all, and [`SendQueue::is_clear`] works that out each time it is asked.

use std::collections::VecDeque;
use std::mem;

use ucx_plugin_api::{MAX_SHORT, Status};

use super::id::{FlushId, LinkId};
use super::link::{Link, Outflow};
use super::operation::{BlockList, Operation, PartialPut, StreamSend};
use super::order::Order;
use crate::iface::ShortPath;
use crate::request::Completion;
use crate::wire::header::{HOLD_DATA, HOLD_STREAM, Header};

/// Data this short is part of the envelope, and is never held back.
const ALWAYS_EAGER: usize = 64;
/// What a message costs its receiver beside its data, as far as credit goes.
const ENVELOPE_COST: usize = 128;
/// A worker that only sends looks for a `Throttle` after this many bytes.
const CREDIT: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Health {
    #[default]
    Good,
    /// A lane has ended, and the others are given time to deliver what they hold.
    Failing(Status),
    Failed(Status),
}

pub(super) enum Unsent {
    Flow(Outflow),
    /// A send whose last bytes are ahead of this on its link or, with the null link, on any.
    End(Completion),
}

/// The link that carries everything in order. The peer may send on another.
#[derive(Default)]
struct Main {
    link: Option<LinkId>,
    path: ShortPath,
    has_device: bool,
    has_peer_memory: bool,
}

#[derive(Default)]
pub struct SendQueue {
    operations: VecDeque<Operation>,
    /// Stream sends that the peer has paused. Messages pass them.
    paused: VecDeque<StreamSend>,
    /// Answers to the peer, which must not wait behind the application's operations.
    pub(super) replies: VecDeque<Header>,
    pub(super) backlog: VecDeque<(LinkId, Unsent)>,
    /// Sends that are complete once the transports have let go of what they gathered.
    pub(super) settling: Vec<Completion>,
    pub(super) order: Order,
    main: Main,
    pub(super) health: Health,
    /// Whether the lanes are going, so that the application's sends wait for the next.
    pub(super) is_parting: bool,
    /// The flags of the peer's last `Throttle`.
    held_back: u8,
    /// How much more may be sent before the worker looks for one.
    credit: usize,
}

impl SendQueue {
    /// Whether an operation may go to the main link without passing through here.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        let is_stopped = self.held_back | u8::from(self.is_parting) | u8::from(self.health != Health::Good);
        self.operations.len() | self.backlog.len() | self.order.waiter_count() | usize::from(is_stopped) == 0
    }

    /// Runs `send` if the short path is open to a message of this length.
    #[inline(always)]
    pub(super) fn grant(&mut self, length: usize, send: impl FnOnce(ShortPath) -> bool) -> bool {
        let Some(credit) = self.credit.checked_sub(length + ENVELOPE_COST) else { return false };
        let is_sent = self.is_clear() && send(self.main.path);
        if is_sent {
            self.credit = credit;
        }
        is_sent
    }

    /// Returns whether there was credit for this many bytes. If not, it is time to look for a `Throttle`.
    pub fn spend(&mut self, length: usize) -> bool {
        let left = self.credit.checked_sub(length.saturating_add(ENVELOPE_COST));
        self.credit = left.unwrap_or(CREDIT);
        left.is_some()
    }

    /// Likewise, for any one short message that has yet to be sent.
    pub fn reserve(&mut self) -> bool {
        self.credit > 2 * MAX_SHORT || self.spend(usize::MAX)
    }

    pub fn main(&self) -> Option<LinkId> {
        self.main.link
    }

    pub(super) fn set_main(&mut self, main: Option<&Link>) {
        self.main = main.map_or_else(Main::default, |Link { id, attr, lane, .. }| Main {
            link: Some(*id),
            path: attr.short_path(*lane),
            has_device: attr.domain != 0,
            has_peer_memory: attr.peer_memory,
        });
    }

    /// Whether the main link's device reads and writes the peer's memory.
    pub fn has_device(&self) -> bool {
        self.main.has_device
    }

    pub fn has_peer_memory(&self) -> bool {
        self.main.has_peer_memory
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    /// Whether nothing waits for room on the link.
    #[inline(always)]
    pub(super) fn is_free(&self, link: LinkId) -> bool {
        self.backlog.is_empty() || self.backlog.iter().all(|&(at, _)| at != link)
    }

    pub fn has_operations(&self) -> bool {
        !self.operations.is_empty()
    }

    pub fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    /// Whether anything waits to be handed to a transport, or for one to let go of it.
    pub fn has_output(&self) -> bool {
        let waiting = self.operations.len() | self.paused.len() | self.replies.len() | self.backlog.len();
        waiting | self.settling.len() | self.order.waiter_count() != 0
    }

    /// Whether an operation issued now would be the next to start.
    #[inline(always)]
    pub fn is_next(&self) -> bool {
        self.operations.len() | self.paused.len() == 0 && !self.order.has_ready_waiter() && !self.is_parting
    }

    /// Whether the next operation is a put, a get or an atomic.
    pub fn is_at_access(&self) -> bool {
        matches!(
            self.operations.front(),
            Some(Operation::Access(_) | Operation::Blocks(_) | Operation::PartialPut(..))
        )
    }

    /// The link on which the operation can start, were it the next. A flush is not kept waiting by later sends.
    #[inline]
    pub fn link_for(&self, operation: &Operation) -> Option<LinkId> {
        let is_ready = match operation {
            Operation::Flush(_) => true,
            Operation::Fence => self.may_pass_fence(),
            Operation::AfterGets => self.order.accesses_in_flight() == 0,
            Operation::Message(_, buffer, _) if buffer.is_copying() => false,
            _ => !self.is_parting,
        };
        let may_start = is_ready && self.health == Health::Good && !self.order.has_ready_waiter();
        self.main.link.filter(|&main| may_start && self.is_free(main))
    }

    pub fn push(&mut self, operation: Operation) {
        self.operations.push_back(operation);
    }

    /// The last operation, if it is a list that an access issued now may join.
    #[inline(always)]
    pub fn last_blocks(&mut self) -> Option<&mut BlockList> {
        if let Some(Operation::Blocks(list)) = self.operations.back_mut() { Some(list) } else { None }
    }

    /// The next operation, if it can start.
    pub fn pop(&mut self) -> Option<Operation> {
        self.link_for(self.operations.front()?).and_then(|_| self.operations.pop_front())
    }

    /// Takes back what is left of the operation that was the next.
    pub fn put_back(&mut self, operation: Operation) {
        match operation {
            Operation::Stream(send) if self.is_stream_paused() => self.paused.push_back(send),
            operation => self.operations.push_front(operation),
        }
    }

    /// Returns whether it has passed at once.
    pub fn fence(&mut self) -> bool {
        self.order.queue_fence();
        let is_open = |main| self.is_free(main) && self.may_pass_fence();
        let has_all_gone = self.operations.is_empty() && self.main.link.is_none_or(is_open);
        let has_passed = has_all_gone || matches!(self.health, Health::Failed(_));
        match has_passed {
            true => self.order.pass_fence(),
            false => self.push(Operation::Fence),
        }
        has_passed
    }

    /// Whether all that has started has finished or left. What a transport has gathered stays ahead of its later
    /// frames, but not of its device's transfers.
    fn may_pass_fence(&self) -> bool {
        self.order.is_idle() && (self.settling.is_empty() || !self.main.has_device)
    }

    /// Takes the flags of a `Throttle`.
    pub fn hold_back(&mut self, flags: u64) {
        self.held_back = (flags & (HOLD_DATA | HOLD_STREAM)) as u8;
        while !self.is_stream_paused()
            && let Some(send) = self.paused.pop_back()
        {
            self.operations.push_front(Operation::Stream(send));
        }
    }

    /// Whether the peer has asked not to be sent data of this length.
    pub fn holds_back(&self, length: usize) -> bool {
        self.held_back != 0 && length > ALWAYS_EAGER
    }

    pub fn is_stream_paused(&self) -> bool {
        u64::from(self.held_back) & HOLD_STREAM != 0
    }

    /// Whether a failure would cost the application anything that is here.
    pub(super) fn has_unfinished_work(&self) -> bool {
        let is_send = |operation: &Operation| {
            !matches!(operation, Operation::Fence | Operation::AfterGets | Operation::Flush(_))
        };
        !self.order.is_quiet()
            || self.is_settling()
            || self.operations.iter().any(is_send)
            || self.backlog.iter().any(|(_, unsent)| matches!(unsent, Unsent::End(_)))
    }

    /// Empties the queue of an endpoint that has failed. Returns its sends and its flushes, the oldest first.
    pub(super) fn drain(&mut self) -> (Vec<Completion>, Vec<FlushId>) {
        let Self { operations, paused, backlog, settling: mut sends, order, .. } =
            mem::replace(self, Self { health: self.health, ..Self::default() });
        let mut flushes: Vec<_> = order.into_flushes().collect();
        for (_, unsent) in backlog {
            if let Unsent::End(completion) = unsent {
                sends.push(completion);
            }
        }
        for operation in paused.into_iter().map(Operation::Stream).chain(operations) {
            match operation {
                Operation::Message(.., completion) | Operation::PartialPut(PartialPut { completion, .. }) => {
                    sends.push(completion)
                }
                Operation::Stream(send) => sends.push(send.completion),
                Operation::Access(access) => sends.extend(access.completion),
                Operation::Blocks(list) => sends.extend(list.completions),
                Operation::Flush(flush) => flushes.push(flush),
                Operation::Fence | Operation::AfterGets => {}
            }
        }
        (sends, flushes)
    }
}
