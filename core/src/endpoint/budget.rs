//! Back-pressure. Data that no receive has asked for yet is accepted while the process has memory for it. Past that,
//! its senders are told to keep it and to send only envelopes, since the one that the application waits for may come
//! behind any number of others. When memory is free again, they are asked for what they have kept.

use std::time::{Duration, Instant};

use ucx_plugin_api::log;

use super::id::EndpointId;
use crate::headroom::Headroom;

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
    data: usize,
    /// What the envelopes of waiting messages took when that was last said.
    envelopes: usize,
    throttled: Vec<EndpointId>,
    reviewed_at: Instant,
    warned_at: Option<Instant>,
}

impl Budget {
    pub fn new(fixed: Option<usize>) -> Self {
        let (limit, step, reviewed_at) = (fixed.unwrap_or(UNCHECKED), UNCHECKED, Instant::now());
        let (is_at_the_end, data, envelopes, throttled, warned_at) = Default::default();
        Self { fixed, limit, step, is_at_the_end, data, envelopes, throttled, reviewed_at, warned_at }
    }

    fn backlog(&self) -> usize {
        self.data + self.envelopes
    }

    pub fn note_envelopes(&mut self, bytes: usize) {
        self.envelopes = bytes;
    }

    /// Returns whether the backlog is past the limit.
    pub fn add(&mut self, length: usize) -> bool {
        self.data += length;
        self.backlog() > self.limit
    }

    /// Returns whether senders may go on again.
    pub fn subtract(&mut self, length: usize) -> bool {
        self.data -= length;
        self.is_throttling() && self.backlog() <= self.limit / 2
    }

    pub fn is_throttling(&self) -> bool {
        !self.throttled.is_empty()
    }

    pub fn note_throttled(&mut self, id: EndpointId) {
        self.throttled.push(id);
    }

    pub fn take_throttled(&mut self) -> Vec<EndpointId> {
        std::mem::take(&mut self.throttled)
    }

    /// Moves the limit past the backlog if there is memory for that. An error names what is in the way.
    fn stretch(&mut self) -> Result<(), &'static str> {
        self.fixed.map_or(Ok(()), |_| Err("UCX_UNEXPECTED_BUDGET"))?;
        let headroom = Headroom::now();
        (self.is_at_the_end, self.reviewed_at) = (headroom.bytes == 0, Instant::now());
        if self.is_at_the_end {
            return Err(headroom.limit);
        }
        self.step = (headroom.bytes / STEPS).clamp(*STEP.start(), *STEP.end()) as usize;
        self.limit = self.backlog() + self.step;
        Ok(())
    }

    /// Whether the worker `peer`, which has passed the limit, has to be slowed.
    #[cold]
    pub fn is_spent(&mut self, peer: u64) -> bool {
        if !self.is_throttling() {
            let Err(cause) = self.stretch() else { return false };
            if self.warned_at.is_none_or(|then| then.elapsed() > WARNING_INTERVAL) {
                self.warned_at = Some(Instant::now());
                log!(
                    Warn,
                    "{} KiB of messages wait for their receives, and {cause} allows no more: worker {peer:016x} and \
                     other senders now wait until these are posted (UCX_UNEXPECTED_BUDGET sets the amount)",
                    self.backlog() >> 10
                );
            }
        }
        true
    }

    /// Call it on each tick. Returns whether senders that have been slowed may go on.
    pub fn review(&mut self) -> bool {
        if self.is_throttling() {
            let is_due = self.reviewed_at.elapsed() > REVIEW_INTERVAL;
            return self.backlog() <= self.limit / 2 || (is_due && self.stretch().is_ok());
        }
        // The application may take what an earlier backlog has left.
        if self.fixed.is_none() && (!self.is_at_the_end || self.backlog() < UNCHECKED) {
            self.limit = self.limit.min(UNCHECKED.max(self.backlog() + self.step));
        }
        false
    }
}
