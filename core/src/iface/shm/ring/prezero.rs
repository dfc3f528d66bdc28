//! Whether to zero a body's room before it is packed.
//!
//! Zeroing takes the lines from the reader's cache without fetching them, which a packer's short stores cannot. That
//! pays where the cores are far apart, and costs where they are close.

use std::time::Instant;

use super::segment::FRAGMENT;
use crate::tuner::{Attempt, Tuner};

/// One long body in this many is timed, since reading the clock has a cost.
const BODIES: u32 = 4;

#[derive(Default)]
pub struct Prezero {
    tuner: Tuner,
    attempt: Attempt,
    untimed: u32,
}

impl Prezero {
    pub fn fill<T>(&mut self, room: &mut [u8], fill: impl FnOnce(&mut [u8]) -> T) -> T {
        self.untimed += u32::from(room.len() >= FRAGMENT);
        let started = (self.untimed == BODIES).then(Instant::now);
        if !self.attempt.is_second_way {
            room.fill(0);
        }
        let filled = fill(room);
        if let Some(started) = started {
            self.tuner.record(self.attempt, started.elapsed().as_nanos() as f32 / room.len() as f32);
            (self.attempt, self.untimed) = (self.tuner.choose(), 0);
        }
        filled
    }
}
