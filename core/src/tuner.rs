//! Autotuning: chooses between two ways to do a recurring job, by timing both. Which is quicker depends on the processor, on how
//! far apart two cores are at the moment, and on what the application does in between.

/// A trial is this many attempts in a row; the first three still find the caches as the other way left them.
const TRIAL: u32 = 5;
/// The first trial waits until rings have grown and their pages are mapped.
const FIRST_TRIAL: u32 = 16;
/// The slower way gets another trial after this many attempts. That doubles, up to a limit, while it loses clearly
/// and the quicker way's cost stays as it was.
const REST: u32 = 256;
const LONGEST_REST: u32 = 8 * REST;
/// Changing over leaves the caches cold, so it takes a gain by this factor.
const MARGIN: f32 = 1.03;
/// Costs differ clearly by this factor.
const CLEARLY: f32 = 1.25;

#[derive(Clone, Copy, Default)]
pub struct Attempt {
    pub is_second_way: bool,
    /// Its place in a trial of the slower way.
    trial: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Tuner {
    /// Attempts since the last trial began.
    count: u32,
    rest: u32,
    prefers_second: bool,
    costs: [Option<f32>; 2],
    /// The quicker way's cost when the last trial began.
    earlier_cost: f32,
}

impl Default for Tuner {
    fn default() -> Self {
        let count = REST - FIRST_TRIAL;
        Self { count, rest: REST, prefers_second: false, costs: [None; 2], earlier_cost: 0.0 }
    }
}

impl Tuner {
    pub fn choose(&mut self) -> Attempt {
        if let (TRIAL.., [Some(first), Some(second)]) = (self.count, self.costs) {
            self.prefers_second =
                if self.prefers_second { second < MARGIN * first } else { MARGIN * second < first };
        }
        if self.count >= REST {
            self.consider_trial();
        }
        let trial = Some(self.count).filter(|&place| place < TRIAL);
        self.count += 1;
        Attempt { is_second_way: self.prefers_second != trial.is_some(), trial }
    }

    fn consider_trial(&mut self) {
        let [cost, other] = [self.prefers_second, !self.prefers_second]
            .map(|way| self.costs[usize::from(way)].unwrap_or(0.0));
        let is_steady = cost < CLEARLY * self.earlier_cost && self.earlier_cost < CLEARLY * cost;
        let is_settled = is_steady && other > CLEARLY * cost;
        if !is_settled || self.count >= self.rest {
            self.rest = LONGEST_REST.min(2 * if is_settled { self.rest } else { REST });
            (self.count, self.earlier_cost) = (0, cost);
        }
    }

    pub fn record(&mut self, attempt: Attempt, sample: f32) {
        let cost = &mut self.costs[usize::from(attempt.is_second_way)];
        *cost = Some(match (*cost, attempt.trial) {
            (None, _) | (_, Some(0)) => sample,
            (Some(cost), Some(_)) => cost.min(sample),
            // A running mean, in which an interruption counts for little.
            (Some(cost), None) => (3.0 * cost + sample.min(CLEARLY * cost)) / 4.0,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many attempts go the second way.
    fn run(tuner: &mut Tuner, attempts: u32, costs: [f32; 2]) -> u32 {
        let attempt = |_: &u32| {
            let attempt = tuner.choose();
            tuner.record(attempt, costs[usize::from(attempt.is_second_way)]);
            attempt.is_second_way
        };
        (0..attempts).filter(attempt).count() as u32
    }

    #[test]
    fn a_clear_loser_is_tried_less_often_than_a_narrow_one() {
        let trials = |costs| run(&mut Tuner::default(), 10 * LONGEST_REST, costs) / TRIAL;
        assert_eq!(trials([1.0, 1.1]), 10 * LONGEST_REST / REST);
        assert!((10..15).contains(&trials([1.0, 3.0])));
    }

    #[test]
    fn a_change_of_cost_ends_a_long_rest() {
        for attempts in (4 * LONGEST_REST..5 * LONGEST_REST).step_by(100) {
            let mut tuner = Tuner::default();
            run(&mut tuner, attempts, [1.0, 3.0]);
            assert!(run(&mut tuner, 3 * REST, [2.0, 1.5]) > REST);
        }
    }
}
