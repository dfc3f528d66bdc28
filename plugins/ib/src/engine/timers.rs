//! Repeats, delayed acknowledgements and liveness.
//!
//! Waits are summed step by step, and a step counts for little however long it took. A process that was itself
//! stopped therefore never blames its peers for the silence.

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

impl<N: Nic> Engine<N> {
    #[inline]
    pub(super) fn start_timer(&mut self, slot: usize) {
        let lane = &mut self.lanes[slot];
        if !lane.is_timed {
            lane.is_timed = true;
            if self.timed.is_empty() {
                self.last_step = self.nic.now();
            }
            self.timed.push(lane.id);
        }
    }

    /// How long `maintain` may be left uncalled, apart from pending packets.
    #[inline]
    pub fn longest_sleep(&self) -> Duration {
        if !self.timed.is_empty() || !self.retired.is_empty() {
            STEP
        } else if self.lanes.is_empty() {
            Duration::MAX
        } else {
            self.options.keepalive
        }
    }

    pub(super) fn run_timers(&mut self) {
        if self.lanes.is_empty() && self.timed.is_empty() && self.retired.is_empty() {
            return;
        }
        let now = self.nic.now();
        while let Some((_, queue)) = self.retired.pop_front_if(|(due, _)| *due <= now) {
            self.destroy(queue);
        }
        let elapsed = now.saturating_sub(self.last_step);
        if elapsed >= STEP {
            self.last_step = now;
            for id in mem::take(&mut self.timed) {
                if let Some(slot) = self.find(id) {
                    self.lanes[slot].is_timed = self.step(slot, elapsed.min(LONGEST_STEP));
                    self.timed.extend(self.lanes[slot].is_timed.then_some(id));
                }
            }
        }
        if now >= self.next_keepalive {
            self.next_keepalive = now.saturating_add(self.options.keepalive);
            let slots: Vec<_> = self.lanes.iter().map(|(slot, _)| slot).collect();
            slots.into_iter().for_each(|slot| self.keep_alive(slot));
        }
    }

    /// Returns whether the lane's timer runs on.
    fn step(&mut self, slot: usize, elapsed: Duration) -> bool {
        let lane = &mut self.lanes[slot];
        if lane.link == Link::Up && (lane.flow.take_advance() || !lane.flow.awaits_peer()) {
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
                    Debt::Fresh => lane.flow.owe(Debt::Aged),
                    Debt::Aged => lane.flow.owe(Debt::Due),
                    _ => {}
                }
                if expired {
                    lane.flow.time_out().into_iter().flatten().for_each(|packet| self.repeat(slot, packet));
                }
                let flow = &self.lanes[slot].flow;
                let (debt, awaits_peer) = (flow.debt, flow.awaits_peer());
                if debt >= Debt::Due {
                    self.mark_pending(slot);
                }
                awaits_peer || debt != Debt::None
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
        let lane = &mut self.lanes[slot];
        if lane.link != Link::Up {
            return;
        }
        if self.address.service != Service::Ud || lane.queue.is_some() {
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
