//! Lanes that have something to post, and lack what they need for it.
//!
//! Each waits in one line: that of its full queue, or the common one for an initiator, a buffer or a place among the
//! requests in flight. A line is served from the front until a lane has to rejoin it, so waiting costs nothing.

use std::collections::VecDeque;
use std::mem;

use super::{DATAGRAMS, Engine};
use crate::nic::Nic;
use crate::wire::LaneId;

#[derive(Default)]
pub struct Lines {
    common: VecDeque<LaneId>,
    /// Queues that have gained room while lanes waited for it.
    moving: Vec<usize>,
    /// The lanes in all lines.
    count: usize,
}

impl Lines {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl<N: Nic> Engine<N> {
    /// The line of a queue, or the common one.
    fn line(&mut self, queue: Option<usize>) -> &mut VecDeque<LaneId> {
        match queue.and_then(|queue| self.queues.get_mut(queue)) {
            Some(queue) => &mut queue.line,
            None => &mut self.lines.common,
        }
    }

    /// Has a lane flushed again once that may be of use.
    #[cold]
    pub(super) fn wait(&mut self, slot: usize) {
        let lane = &mut self.lanes[slot];
        if mem::replace(&mut lane.is_waiting, true) {
            return;
        }
        let id = lane.id;
        let queue = if lane.greeting_due || self.address.service.is_datagram() {
            Some(DATAGRAMS)
        } else {
            lane.queue
        };
        let queue = queue.filter(|&queue| self.is_full(queue) || self.is_over_quota(queue));
        self.line(queue).push_back(id);
        self.lines.count += 1;
    }

    /// Notes that requests of a queue have ended.
    #[inline]
    pub(super) fn make_room(&mut self, queue: usize) {
        if !self.queues[queue].line.is_empty() && self.lines.moving.last() != Some(&queue) {
            self.lines.moving.push(queue);
        }
        self.unblock();
    }

    /// Passes on the line of a queue that is gone.
    pub(super) fn bequeath(&mut self, mut line: VecDeque<LaneId>, heir: Option<usize>) {
        if let Some(heir) = heir {
            self.queues[heir].line = line;
            self.make_room(heir);
        } else {
            self.lines.common.append(&mut line);
        }
    }

    pub(super) fn serve_lines(&mut self) {
        while let Some(queue) = self.lines.moving.pop() {
            self.serve(Some(queue));
        }
        self.serve(None);
    }

    fn serve(&mut self, queue: Option<usize>) {
        while let Some(id) = self.line(queue).pop_front() {
            self.lines.count -= 1;
            let others = self.line(queue).len();
            if let Some(slot) = self.find(id) {
                self.lanes[slot].is_waiting = false;
                self.flush(slot);
            }
            if self.line(queue).len() > others {
                break;
            }
        }
    }
}
