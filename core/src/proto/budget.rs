//! Back-pressure. Data that no receive has asked for yet is accepted while the process has memory for it. Past that,
//! its senders are told to keep it and to send only envelopes, since the one that the application waits for may come
//! behind any number of others. When memory is free again, what they have kept is fetched.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ucx_plugin_api::log;

use super::{EndpointId, MessageId, Protocols};
use crate::headroom::Headroom;
use crate::wire::header::{HOLD_DATA, Header};

/// A backlog up to this size is not worth a look at the limits.
const UNCHECKED: usize = 8 << 20;
/// The limits are read again when the backlog has taken this share of the headroom, which other ranks share.
const STEPS: u64 = 256;
const STEP: std::ops::RangeInclusive<u64> = 1 << 20..=64 << 20;
/// While senders wait, the limits are read this often.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Budget {
    /// `UCX_UNEXPECTED_BUDGET`.
    fixed: Option<usize>,
    /// The backlog at which senders are slowed, unless a look at the limits moves it.
    limit: usize,
    step: usize,
    /// Whether the limit is where the memory has run out. Freed heap may not show as free, so it stays there.
    is_at_the_end: bool,
    /// The bytes of data. The queue knows what its envelopes take.
    held: usize,
    throttled: Vec<EndpointId>,
    /// Messages whose data their senders have kept, the oldest first. Some may have been received since.
    pub withheld: VecDeque<MessageId>,
    reviewed_at: Instant,
    warned_at: Option<Instant>,
}

impl Budget {
    pub fn new(fixed: Option<usize>) -> Self {
        let (limit, reviewed_at) = (fixed.unwrap_or(UNCHECKED), Instant::now());
        let (is_at_the_end, held, throttled, withheld, warned_at) = Default::default();
        Self {
            fixed,
            limit,
            step: UNCHECKED,
            is_at_the_end,
            held,
            throttled,
            withheld,
            reviewed_at,
            warned_at,
        }
    }

    /// Moves the limit past `backlog` if there is memory for that. An error names what is in the way.
    fn stretch(&mut self, backlog: usize) -> Result<(), &'static str> {
        self.fixed.map_or(Ok(()), |_| Err("UCX_UNEXPECTED_BUDGET"))?;
        let headroom = Headroom::now();
        (self.is_at_the_end, self.reviewed_at) = (headroom.bytes == 0, Instant::now());
        if self.is_at_the_end {
            return Err(headroom.limit);
        }
        self.step = (headroom.bytes / STEPS).clamp(*STEP.start(), *STEP.end()) as usize;
        self.limit = backlog + self.step;
        Ok(())
    }
}

impl Protocols {
    #[inline(always)]
    fn backlog(&self) -> usize {
        self.budget.held + self.envelope_bytes()
    }

    /// Counts bytes that the endpoint's peer has sent. Returns whether the budget is spent.
    #[inline]
    pub(super) fn hold(&mut self, id: EndpointId, length: usize) -> bool {
        self.budget.held += length;
        self.backlog() > self.budget.limit && self.pass_limit(id)
    }

    #[cold]
    fn pass_limit(&mut self, id: EndpointId) -> bool {
        let backlog = self.backlog();
        if self.budget.throttled.is_empty() {
            let Err(cause) = self.budget.stretch(backlog) else { return false };
            if self.budget.warned_at.is_none_or(|then| then.elapsed() > WARNING_INTERVAL) {
                self.budget.warned_at = Some(Instant::now());
                log!(
                    Warn,
                    "{} KiB of messages wait for their receives, and {cause} allows no more: worker {:016x} and other \
                     senders now wait until these are posted (UCX_UNEXPECTED_BUDGET sets the amount)",
                    backlog >> 10,
                    self.endpoints[id].peer
                );
            }
        }
        self.throttle(id, self.endpoints[id].holding_back | HOLD_DATA);
        true
    }

    #[inline(always)]
    pub(super) fn release(&mut self, length: usize) {
        self.budget.held -= length;
        if !self.budget.throttled.is_empty() && self.backlog() <= self.budget.limit / 2 {
            self.lift_throttles();
        }
    }

    #[cold]
    fn lift_throttles(&mut self) {
        std::mem::take(&mut self.budget.throttled).into_iter().for_each(|id| self.throttle(id, 0));
    }

    /// Call it on each tick. Returns the number of events.
    pub fn review_budget(&mut self) -> usize {
        let (backlog, budget) = (self.backlog(), &mut self.budget);
        if !budget.throttled.is_empty() {
            let is_due = budget.reviewed_at.elapsed() > REVIEW_INTERVAL;
            if backlog > budget.limit / 2 && (!is_due || budget.stretch(backlog).is_err()) {
                return 0;
            }
            self.lift_throttles();
            return 1;
        }
        // The application may take what an earlier backlog has left.
        if budget.fixed.is_none() && (!budget.is_at_the_end || backlog < UNCHECKED) {
            budget.limit = budget.limit.min(UNCHECKED.max(backlog + budget.step));
        }
        let mut count = 0;
        while self.budget.throttled.is_empty()
            && let Some(message) = self.budget.withheld.pop_front()
        {
            count += usize::from(self.store_withheld(message));
        }
        count
    }

    pub(super) fn throttle(&mut self, id: EndpointId, flags: u64) {
        let Some(endpoint) = self.endpoints.get_mut(id) else { return };
        let before = std::mem::replace(&mut endpoint.holding_back, flags);
        if before != flags {
            self.budget.throttled.extend((before == 0).then_some(id));
            self.reply(id, Header::Throttle { flags });
        }
    }
}
