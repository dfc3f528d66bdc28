//! The pool of initiators that dynamically connected lanes send through.
//!
//! Requests keep their order only within one initiator, so a lane changes initiator only when it has none
//! in flight.

use std::mem;

use ucx_plugin_api::Result;

use super::{DATAGRAMS, Engine};
use crate::nic::{Nic, Role};
use crate::options::Policy;
use crate::wire::LaneId;

impl<N: Nic> Engine<N> {
    #[inline]
    pub(super) fn shares_initiators(&self) -> bool {
        self.options.policy == Policy::Random && !self.initiators.is_empty()
    }

    pub(super) fn add_initiator(&mut self) -> Result<usize> {
        let queue = self.create_queue(Role::Initiator)?;
        self.initiators.push(queue);
        Ok(queue)
    }

    /// The initiator that a lane may use now.
    pub(super) fn initiator(&mut self, slot: usize) -> Option<usize> {
        let (id, last) = (self.lanes[slot].id, self.lanes[slot].queue);
        let queue = match self.options.policy {
            Policy::Random => last.or_else(|| self.random_initiator(slot))?,
            _ => match last {
                Some(queue) if self.is_over_quota(queue) => {
                    if self.queues[queue].flight.is_empty() {
                        self.pass_initiator(queue, None);
                        self.unblocked = true;
                    }
                    return None;
                }
                Some(queue) => queue,
                None => {
                    let queue = self.idle_initiator(slot);
                    self.contended = queue.is_none();
                    self.pass_initiator(queue?, Some(id));
                    queue?
                }
            },
        };
        self.lanes[slot].queue = Some(queue);
        Some(queue)
    }

    /// A lane past its quota stops while others wait, and lets go once its requests have ended.
    #[inline]
    pub(super) fn is_over_quota(&self, queue: usize) -> bool {
        self.contended
            && queue != DATAGRAMS
            && self.options.policy == Policy::Quota
            && self.queues[queue].used >= self.options.quota
    }

    /// Takes an initiator from the lane that had it, so that no other than its user names it.
    fn pass_initiator(&mut self, queue: usize, to: Option<LaneId>) {
        self.queues[queue].used = 0;
        if let Some(slot) = mem::replace(&mut self.queues[queue].user, to).and_then(|id| self.find(id)) {
            self.lanes[slot].queue = None;
        }
    }

    fn idle_initiator(&mut self, slot: usize) -> Option<usize> {
        let is_idle = |&queue: &usize| self.queues[queue].flight.is_empty() && !self.queues[queue].is_broken;
        self.initiators.iter().copied().find(is_idle).or_else(|| self.grow_pool(slot))
    }

    fn random_initiator(&mut self, slot: usize) -> Option<usize> {
        let drawn = self.random.usize(..self.options.initiators);
        let existing = self.initiators.get(drawn).copied();
        existing.or_else(|| self.grow_pool(slot)).or(self.initiators.first().copied())
    }

    fn grow_pool(&mut self, slot: usize) -> Option<usize> {
        if self.initiators.len() >= self.options.initiators {
            return None;
        }
        let added = self.add_initiator();
        if let Err(error) = &added {
            if self.initiators.is_empty() {
                self.give_up(slot, error);
            } else {
                self.options.initiators = self.initiators.len();
            }
        }
        added.ok()
    }
}
