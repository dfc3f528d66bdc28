//! Tag matching. Both queues try their oldest entry first, which is all that most programs need, and build a
//! hash index only over the entries that a search has had to pass.

mod posted;
mod unexpected;

pub use posted::Posted;
pub use unexpected::Unexpected;

#[inline(always)]
fn matches(tag: u64, wanted: u64, mask: u64) -> bool {
    (tag ^ wanted) & mask == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(random: &mut fastrand::Rng, masks: u64) -> (u64, u64) {
        (random.u64(..64), !random.u64(..masks))
    }

    #[test]
    fn posted_receives_match_as_a_list_would() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut list) = (Posted::default(), Vec::new());
            for number in 0..2000 {
                let (tag, mask) = pattern(&mut random, 1 + seed % 20);
                match random.u8(..10) {
                    0..5 => {
                        queue.push(tag, mask, number);
                        list.push((tag, mask, number));
                    }
                    5 if !list.is_empty() => {
                        let (tag, mask, number) = list.remove(random.usize(..list.len()));
                        assert_eq!(queue.cancel(tag, mask, |&other| other == number), Some(number));
                    }
                    _ => {
                        let first = list.iter().position(|&(wanted, mask, _)| matches(tag, wanted, mask));
                        assert_eq!(queue.take(tag), first.map(|index| list.remove(index).2), "seed {seed}");
                    }
                }
            }
            assert_eq!(queue.drain().count(), list.len());
        }
    }

    #[test]
    fn unexpected_messages_match_as_a_list_would() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut list) = (Unexpected::default(), Vec::new());
            for number in 0..3000 {
                let (tag, mask) = pattern(&mut random, 1 + seed % 20);
                // The queue grows and shrinks by turns.
                if random.u8(..10) < [7, 2][number / 500 % 2] {
                    queue.push(tag, number);
                    list.push((tag, number));
                } else {
                    let (first, remove) =
                        (list.iter().position(|&(sent, _)| matches(sent, tag, mask)), random.u8(..5) > 0);
                    let position = queue.locate(tag, mask);
                    let found = position.and_then(|at| queue.get(at)).map(|(sent, &number)| (sent, number));
                    assert_eq!(found, first.map(|index| list[index]), "seed {seed}");
                    position.filter(|_| remove).inspect(|&at| queue.remove(at));
                    first.filter(|_| remove).map(|index| list.remove(index));
                }
            }
        }
    }
}
