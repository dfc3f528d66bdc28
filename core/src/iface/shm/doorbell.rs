//! Which lanes a worker polls. Idle ones cost nothing until their sender rings the worker's doorbell.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use slab::Slab;

use super::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use super::atomic::fence;
use super::lane::{ARMED, DOORBELL_BITS, POLLING, SLEEPING, ShmLane};
use crate::mapping::{Mapping, shared_file};

/// Polling this many lanes costs less than a doorbell does.
const ALWAYS_POLLED: usize = 4;
const REVIEW_INTERVAL: Duration = Duration::from_millis(1);

pub struct PollSet {
    active: Vec<usize>,
    doorbell: Option<(Mapping, OwnedFd)>,
    /// What an idle lane asks of its sender. Those of a worker that sleeps need no change when it does.
    when_idle: u32,
    reviewed_at: Instant,
    next_sweep: usize,
}

impl PollSet {
    pub fn new(may_sleep: bool) -> Self {
        let when_idle = if may_sleep { SLEEPING } else { ARMED };
        Self { active: Vec::new(), doorbell: None, when_idle, reviewed_at: Instant::now(), next_sweep: 0 }
    }

    pub fn add(&mut self, index: usize) {
        self.active.push(index);
    }

    pub fn remove(&mut self, index: usize) {
        self.active.retain(|&other| other != index);
    }

    pub fn find(&self, lanes: &Slab<ShmLane>, wanted: impl Fn(&ShmLane) -> bool) -> Option<usize> {
        self.active.iter().copied().find(|&index| wanted(&lanes[index]))
    }

    #[inline(always)]
    pub fn active(&mut self, lanes: &mut Slab<ShmLane>) -> &[usize] {
        if let Some((doorbell, _)) = &self.doorbell
            && doorbell.first_word().load(Relaxed) != 0
        {
            self.activate_ready(lanes, doorbell.first_word().swap(0, Acquire));
        }
        &self.active
    }

    #[cold]
    fn activate_ready(&mut self, lanes: &mut Slab<ShmLane>, mut bits: u64) {
        while bits != 0 {
            for index in (bits.trailing_zeros() as usize..lanes.capacity()).step_by(DOORBELL_BITS) {
                // A sender that has rung has also cleared the flag, and would not ring again.
                let has_rung = |lane: &ShmLane| lane.notify().load(Relaxed) == POLLING;
                if lanes.get(index).is_some_and(|lane| has_rung(lane) || lane.consumer.peek().is_some()) {
                    self.activate(lanes, index);
                }
            }
            bits &= bits - 1;
        }
    }

    pub fn activate(&mut self, lanes: &mut Slab<ShmLane>, index: usize) {
        let lane = &mut lanes[index];
        if !lane.ended && !std::mem::replace(&mut lane.is_active, true) {
            self.active.push(index);
        }
    }

    /// Stops polling idle lanes, in two steps an interval apart: first the flag is set, then polling stops.
    /// A frame that was written before the sender could see the flag has long been visible by then; in case
    /// it has not, each review also looks at one doorbell bit's share of the idle lanes.
    pub fn review(&mut self, lanes: &mut Slab<ShmLane>) {
        if (self.active.len() <= ALWAYS_POLLED && self.doorbell.is_none())
            || self.reviewed_at.elapsed() < REVIEW_INTERVAL
        {
            return;
        }
        self.reviewed_at = Instant::now();
        self.next_sweep = (self.next_sweep + 1) % DOORBELL_BITS;
        self.activate_ready(lanes, 1 << self.next_sweep);
        if self.active.len() <= ALWAYS_POLLED {
            return;
        }
        self.doorbell = self.doorbell.take().or_else(|| {
            let file = shared_file("ucx-doorbell", size_of::<u64>()).ok()?;
            Some((Mapping::shared(&file, 0, size_of::<u64>()).ok()?, file))
        });
        let Some((_, doorbell)) = &self.doorbell else { return };
        self.active.retain(|&index| {
            let lane = &mut lanes[index];
            let position = lane.consumer.position();
            let is_idle =
                std::mem::replace(&mut lane.seen, position) == position && lane.consumer.peek().is_none();
            if is_idle {
                lane.share_doorbell(doorbell, index % DOORBELL_BITS);
                lane.is_active = lane.notify().swap(self.when_idle, SeqCst) == POLLING;
            }
            lane.is_active
        });
    }

    /// Asks every sender for a wake-up. Returns false if there is something to do first.
    pub fn sleep(&mut self, lanes: &mut Slab<ShmLane>) -> bool {
        self.active(lanes);
        self.active.iter().for_each(|&index| lanes[index].notify().store(SLEEPING, Relaxed));
        fence(SeqCst);
        self.find(lanes, |lane| lane.consumer.peek().is_some()).is_none()
    }
}
