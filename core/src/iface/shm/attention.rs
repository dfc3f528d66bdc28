//! Which lanes a worker polls. Quiet ones doze, and cost nothing until their sender rings the worker's bell.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use slab::Slab;

use super::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use super::atomic::fence;
use super::lane::{BELL_BITS, DOZING, POLLING, SLEEPING, ShmLane};
use crate::mapping::{Mapping, shared_file};

/// Polling this many lanes costs less than a bell does.
const ALWAYS_AWAKE: usize = 4;
const REVIEW_INTERVAL: Duration = Duration::from_millis(1);

pub struct Attention {
    awake: Vec<usize>,
    bell: Option<(Mapping, OwnedFd)>,
    /// What a dozing lane asks of its sender. Those of a worker that sleeps need no change when it does.
    dozing: u32,
    reviewed_at: Instant,
    next_sweep: usize,
}

impl Attention {
    pub fn new(may_sleep: bool) -> Self {
        let dozing = if may_sleep { SLEEPING } else { DOZING };
        Self { awake: Vec::new(), bell: None, dozing, reviewed_at: Instant::now(), next_sweep: 0 }
    }

    pub fn add(&mut self, index: usize) {
        self.awake.push(index);
    }

    pub fn remove(&mut self, index: usize) {
        self.awake.retain(|&other| other != index);
    }

    pub fn find(&self, lanes: &Slab<ShmLane>, wanted: impl Fn(&ShmLane) -> bool) -> Option<usize> {
        self.awake.iter().copied().find(|&index| wanted(&lanes[index]))
    }

    #[inline(always)]
    pub fn awake(&mut self, lanes: &mut Slab<ShmLane>) -> &[usize] {
        if let Some((bell, _)) = &self.bell
            && bell.first_word().load(Relaxed) != 0
        {
            self.rouse_ready(lanes, bell.first_word().swap(0, Acquire));
        }
        &self.awake
    }

    #[cold]
    fn rouse_ready(&mut self, lanes: &mut Slab<ShmLane>, mut bits: u64) {
        while bits != 0 {
            for index in (bits.trailing_zeros() as usize..lanes.capacity()).step_by(BELL_BITS) {
                // A sender that has rung has also cleared the flag, and would not ring again.
                let called =
                    |lane: &ShmLane| lane.peer_memory.end.mine().attention.0.load(Relaxed) == POLLING;
                if lanes.get(index).is_some_and(|lane| called(lane) || lane.consumer.peek().is_some()) {
                    self.rouse(lanes, index);
                }
            }
            bits &= bits - 1;
        }
    }

    pub fn rouse(&mut self, lanes: &mut Slab<ShmLane>, index: usize) {
        let lane = &mut lanes[index];
        if !lane.ended && !std::mem::replace(&mut lane.awake, true) {
            self.awake.push(index);
        }
    }

    /// Lets quiet lanes doze, in two steps an interval apart: first the flag is set, then polling stops.
    /// A frame that was written before the sender could see the flag has long been visible by then; in case
    /// it has not, each review also looks at one bell bit's share of the dozing lanes.
    pub fn review(&mut self, lanes: &mut Slab<ShmLane>) {
        if (self.awake.len() <= ALWAYS_AWAKE && self.bell.is_none())
            || self.reviewed_at.elapsed() < REVIEW_INTERVAL
        {
            return;
        }
        self.reviewed_at = Instant::now();
        self.next_sweep = (self.next_sweep + 1) % BELL_BITS;
        self.rouse_ready(lanes, 1 << self.next_sweep);
        if self.awake.len() <= ALWAYS_AWAKE {
            return;
        }
        self.bell = self.bell.take().or_else(|| {
            let file = shared_file("ucx-bell", size_of::<u64>()).ok()?;
            Some((Mapping::shared(&file, 0, size_of::<u64>()).ok()?, file))
        });
        let Some((_, bell)) = &self.bell else { return };
        self.awake.retain(|&index| {
            let lane = &mut lanes[index];
            let position = lane.consumer.position();
            let quiet =
                std::mem::replace(&mut lane.seen, position) == position && lane.consumer.peek().is_none();
            if quiet {
                lane.share_bell(bell, index % BELL_BITS);
                lane.awake = lane.peer_memory.end.mine().attention.0.swap(self.dozing, SeqCst) == POLLING;
            }
            lane.awake
        });
    }

    /// Asks every sender for a wake-up. Returns false if there is something to do first.
    pub fn sleep(&mut self, lanes: &mut Slab<ShmLane>) -> bool {
        self.awake(lanes);
        self.awake
            .iter()
            .for_each(|&index| lanes[index].peer_memory.end.mine().attention.0.store(SLEEPING, Relaxed));
        fence(SeqCst);
        self.find(lanes, |lane| lane.consumer.peek().is_some()).is_none()
    }
}
