//! Repeats, delayed acknowledgements and liveness.
//!
//! Waits are summed step by step, and a step counts for little however long it took. A process that was itself
//! stopped therefore never blames its peers for the silence.

use std::cmp::Reverse;
use std::mem;
use std::time::Duration;

use ucx_plugin_api::{Status, log};

use super::Engine;
use super::flow::Debt;
use super::lane::{Link, Owner};
use crate::nic::{Nic, Service};

pub const STEP: Duration = Duration::from_millis(4);
const LONGEST_STEP: Duration = Duration::from_millis(100);

/// Well above the two or three steps for which a peer may hold an acknowledgement back.
pub const FIRST_BACKOFF: Duration = Duration::from_millis(30);
const LAST_BACKOFF: Duration = Duration::from_millis(500);

/// How often a device that raises no events is polled.
const POLL_STEP: Duration = Duration::from_millis(1);

/// The slots of lanes that one call takes a round of keepalives through.
const PROBE_BATCH: usize = 256;

impl<N: Nic> Engine<N> {
    #[inline]
    pub(super) fn start_timer(&mut self, slot: usize) {
        let lane = &mut self.lanes[slot];
        if !lane.is_timed {
            lane.is_timed = true;
            if self.timed.is_empty() && self.dozing.is_empty() {
                self.last_step = self.nic.now();
            }
            self.timed.push(lane.id);
        }
    }

    /// How long `maintain` may be left uncalled, apart from pending packets.
    #[inline]
    pub fn longest_sleep(&self) -> Duration {
        if !self.nic.has_events() {
            POLL_STEP
        } else if self.has_timers() {
            STEP
        } else if self.lanes.is_empty() {
            Duration::MAX
        } else {
            self.options.keepalive
        }
    }

    #[inline]
    fn has_timers(&self) -> bool {
        !self.timed.is_empty()
            || !self.dozing.is_empty()
            || !self.retired.is_empty()
            || !self.resets.is_empty()
            || self.probing.is_some()
    }

    pub(super) fn run_timers(&mut self) {
        if self.lanes.is_empty() && !self.has_timers() {
            return;
        }
        let now = self.nic.now();
        while let Some((_, queue)) = self.retired.pop_front_if(|(due, _)| *due <= now) {
            self.destroy(queue);
        }
        while let Some(&(due, to, lane)) = self.resets.front()
            && due <= now
            && self.send_reset(to, lane)
        {
            self.resets.pop_front();
        }
        let elapsed = now.saturating_sub(self.last_step);
        if elapsed >= STEP {
            self.last_step = now;
            self.step_all(elapsed.min(LONGEST_STEP));
        }
        if now >= self.next_keepalive && self.probing.is_none() {
            (self.next_keepalive, self.probing) = (now.saturating_add(self.options.keepalive), Some(0));
        }
        if let Some(first) = self.probing {
            let end = self.lanes.capacity().min(first + PROBE_BATCH);
            (first..end).for_each(|slot| self.keep_alive(slot));
            self.probing = (end < self.lanes.capacity()).then_some(end);
        }
    }

    fn step_all(&mut self, elapsed: Duration) {
        self.clock += elapsed;
        while let Some(&Reverse((due, id))) = self.dozing.peek()
            && due <= self.clock
        {
            self.find(id).into_iter().for_each(|slot| self.start_timer(slot));
            self.dozing.pop();
        }
        for id in mem::take(&mut self.timed) {
            let Some(slot) = self.find(id) else { continue };
            let elapsed = self.lanes[slot].dozed_at.take().map_or(elapsed, |then| self.clock - then);
            let runs_on = self.step(slot, elapsed);
            let lane = &mut self.lanes[slot];
            // A lane that is getting on would be woken again at once.
            let only_waits = !lane.flow.debt.is_ageing() && !lane.waited.is_zero();
            lane.is_timed = runs_on && !only_waits;
            if lane.is_timed {
                self.timed.push(id);
            } else if runs_on {
                lane.dozed_at = Some(self.clock);
                self.dozing.push(Reverse((self.clock + lane.backoff - lane.waited, id)));
            }
        }
    }

    /// Returns whether the lane's timer runs on.
    fn step(&mut self, slot: usize, elapsed: Duration) -> bool {
        let lane = &mut self.lanes[slot];
        let is_refused = lane.refused.is_some();
        if lane.link == Link::Up && !is_refused && (lane.flow.take_advance() || !lane.flow.awaits_peer()) {
            lane.waited = Duration::ZERO;
            lane.backoff = if lane.flow.is_congested() { STEP } else { FIRST_BACKOFF };
        } else {
            lane.waited += elapsed;
        }
        let expired = lane.waited >= lane.backoff;
        if expired {
            lane.waited = Duration::ZERO;
            lane.backoff = (lane.backoff * 2).min(LAST_BACKOFF);
        }
        match lane.link {
            Link::Dialling { timeout } => {
                if expired {
                    self.greet(slot);
                    self.note_overdue(slot);
                }
                self.endure(slot, elapsed, timeout);
                true
            }
            Link::Answered => {
                self.endure(slot, elapsed, self.options.datagram_timeout);
                true
            }
            Link::Up => {
                match lane.flow.debt {
                    Debt::Fresh if elapsed < 2 * STEP => lane.flow.owe(Debt::Aged),
                    Debt::Fresh | Debt::Aged => lane.flow.owe(Debt::Due),
                    _ => {}
                }
                if expired && is_refused {
                    self.retry_refused(slot);
                } else if expired {
                    lane.flow.time_out().into_iter().flatten().for_each(|packet| self.repeat(slot, packet));
                }
                let flow = &self.lanes[slot].flow;
                let (debt, awaits_peer) = (flow.debt, flow.awaits_peer());
                if debt >= Debt::Due {
                    self.mark_pending(slot);
                }
                awaits_peer || is_refused || debt.is_ageing()
            }
            Link::Condemned { .. } | Link::Down => false,
        }
    }

    fn endure(&mut self, slot: usize, more: Duration, limit: Duration) {
        let lane = &mut self.lanes[slot];
        lane.silence += more;
        if lane.silence > limit {
            log!(Diag, "the RDMA peer at {} has not answered for {limit:?} (UCX_UD_TIMEOUT)", lane.peer.port);
            self.condemn(slot, Status::ENDPOINT_TIMEOUT, true);
        }
    }

    fn keep_alive(&mut self, slot: usize) {
        let Some(lane) = self.lanes.get_mut(slot).filter(|lane| lane.link == Link::Up) else { return };
        if self.address.service == Service::Srd {
            // The peer's device answers any packet, even if only to say that it has no buffer for it.
            if !lane.has_tickets() {
                lane.flow.owe(Debt::Due);
            }
        } else if self.address.service != Service::Ud || lane.queue.is_some() {
            lane.probe_due = true;
        } else if mem::take(&mut lane.heard) {
            lane.silence = Duration::ZERO;
        } else {
            lane.flow.owe(Debt::Ping);
            // The first ping has had no time to be answered.
            let waited =
                if lane.silence.is_zero() { Duration::from_nanos(1) } else { self.options.keepalive };
            let (silence, limit) = (lane.silence, self.options.datagram_timeout);
            if self.options.silence_is_death || lane.owner == Owner::Gone {
                self.endure(slot, waited, limit);
            } else {
                lane.silence = silence.saturating_add(waited);
                if silence <= limit && lane.silence > limit {
                    let peer = lane.peer.port;
                    log!(
                        Warn,
                        "the RDMA peer at {peer} has been silent for {limit:?}; UCX_UD_TIMEOUT can end the wait"
                    );
                }
            }
        }
        self.mark_pending(slot);
    }
}
