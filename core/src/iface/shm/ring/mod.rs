//! A single-producer, single-consumer ring in each direction of a lane.
//!
//! A frame takes one slot of two cache lines, whose first word both describes and publishes it, so a short message
//! crosses in a single line. A body that does not fit in the slot lies in the ring's data area.
//! The sender looks at the receiver's position only when it seems to be out of room.

mod claims;
mod consumer;
mod poll_delay;
mod prezero;
mod producer;
mod segment;
mod takeover;

pub use self::claims::{Claim, Claims};
pub use self::consumer::Consumer;
pub use self::poll_delay::PollDelay;
pub use self::producer::{BURST, Budget, Filler, Producer};
pub use self::segment::{End, FRAGMENT, IN_SLOT};
pub use self::takeover::{TAKEABLE, TAKEN, Unread};

#[cfg(test)]
mod tests {
    use ucx_plugin_api::Frame;

    use super::super::atomic::Ordering::Release;
    use super::segment::{Control, DATA, WORD};
    use super::*;
    use crate::prefetch::LINE;

    fn pair() -> (Producer, Consumer) {
        let (end, file) = End::create().unwrap();
        (Producer::new(end), Consumer::new(End::attach(file).unwrap()))
    }

    fn body(random: &mut fastrand::Rng) -> Vec<u8> {
        let longest = [40, 300, FRAGMENT][random.usize(..3)];
        vec![random.u8(..); random.usize(..=longest)]
    }

    #[test]
    fn frames_cross_between_threads_whole_and_in_order() {
        // More frames than the 16-bit stamp counts, with and without room for the window to grow.
        for budget in [0, DATA] {
            let (mut producer, mut consumer) = pair();
            let sender = std::thread::spawn(move || {
                let (mut random, mut budget) = (fastrand::Rng::with_seed(1), Budget(budget));
                for number in 0..70_000u64 {
                    let frame = Frame { kind: 9, head: &number.to_le_bytes(), body: &body(&mut random) };
                    while !producer.write(frame, &[], &mut budget) {
                        std::thread::yield_now();
                    }
                    // Zeroing ahead must spare what is unread.
                    producer.prepare();
                    producer.note_arrival();
                }
            });
            let mut random = fastrand::Rng::with_seed(1);
            for number in 0..70_000u64 {
                while consumer.peek().is_none() {
                    std::thread::yield_now();
                }
                let frame = consumer.peek().unwrap();
                assert_eq!((frame.kind, frame.head), (9, &number.to_le_bytes()[..]));
                assert!(frame.body == body(&mut random));
                consumer.advance();
            }
            sender.join().unwrap();
        }
    }

    #[test]
    fn promised_room_is_there() {
        let (mut producer, mut consumer) = pair();
        let (mut random, mut budget, mut kept) = (fastrand::Rng::with_seed(2), Budget(DATA / 4), 0);
        for _ in 0..5000 {
            let message = vec![0; random.usize(1..5 * FRAGMENT)];
            if producer.has_room(message.len(), &mut budget) {
                let mut write = |part| producer.write(Frame::continuation(part), &[], &mut budget);
                assert!(message.chunks(FRAGMENT).all(&mut write));
                kept += 1;
            }
            producer.prepare();
            producer.note_arrival();
            for _ in 0..random.usize(..5) {
                if consumer.peek().is_some() {
                    consumer.advance();
                }
            }
        }
        assert!((1000..5000).contains(&kept), "{kept}");
    }

    #[test]
    fn a_body_that_is_never_finished_takes_no_room() {
        let ((mut producer, consumer), budget) = (pair(), &mut Budget(0));
        for _ in 0..100 {
            assert!(producer.write_in_place(FRAGMENT, budget, |_| None).is_none());
            producer.prepare();
        }
        let fill = |body: &mut [u8]| {
            body.fill(7);
            Some((ucx_plugin_api::Head::new(9, &[]), 300))
        };
        assert!(producer.write_in_place(FRAGMENT, budget, fill).is_some());
        assert_eq!(consumer.peek().map(|frame| (frame.kind, frame.body)), Some((9, &[7; 300][..])));
    }

    #[test]
    fn a_slot_that_points_outside_the_ring_is_refused() {
        let (producer, consumer) = pair();
        let slot = producer.end().outgoing().slot(0);
        slot.control.store(Control::new(0, 1, 8, 4096, (DATA - LINE) / WORD).0, Release);
        assert!(consumer.peek().is_none() && consumer.is_damaged());
    }
}
