//! Decides when gathered copies leave. A few go at the next poll; a large batch waits for as long as it grows.

/// Fewer are not worth a delay.
const WORTH_WAITING: usize = 16;
/// This many leave as one, so that the device works while more gather.
pub const FULL: usize = 2048;

#[derive(Default)]
pub struct Batching {
    at_last_poll: usize,
}

impl Batching {
    /// Call it once in each poll, with the number of copies that wait.
    pub fn may_leave(&mut self, count: usize) -> bool {
        let is_held = (WORTH_WAITING..FULL).contains(&count) && count != self.at_last_poll;
        self.at_last_poll = if is_held { count } else { 0 };
        !is_held
    }
}
