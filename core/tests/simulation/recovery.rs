//! A panic inside a call.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ucx_core::Status;
use ucx_core::raw::*;

use crate::for_each_pair;
use crate::pair::ALL_MEDIA;

struct Bomb;

impl Packer for Bomb {
    fn packed_size(&self) -> usize {
        100
    }

    fn pack(&mut self, _: usize, _: &mut [u8]) -> usize {
        0
    }

    fn unpack(&mut self, _: usize, _: &[u8]) -> Status {
        panic!("on purpose")
    }
}

#[test]
fn a_panic_in_progress_fails_every_request_and_endpoint() {
    for_each_pair(&ALL_MEDIA, 2, &[], |pair| {
        let (short, long, mut room) = (pair.noise(100), pair.noise(1 << 20), [0u64; Request::SIZE / 8]);
        let unread = pair.noise(8);
        // SAFETY: the room outlives the request's completion.
        let (in_hand, done) = unsafe {
            pair.workers[1].place_request(std::ptr::NonNull::new(room.as_mut_ptr_range().end.cast()).unwrap())
        };
        in_hand.notify([7; 3]);
        pair.workers[1].tag_receive(1, !0, Buffer::packed(Bomb), done);
        let waiting = [
            pair.receive(1, 2, 8).0,
            pair.start(1, |worker, endpoint, done| worker.tag_send(endpoint, 3, true, long.0.into(), done)),
            pair.start(1, |worker, endpoint, done| {
                worker.stream_receive(endpoint, StreamReceive::ANY_LENGTH, unread.0.into(), done);
            }),
        ];
        pair.until(|pair| pair.workers[0].probe(3, !0, false).is_some());
        pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, short.0.into(), done));
        let panic = catch_unwind(AssertUnwindSafe(|| pair.until(|_| false))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));

        let finished = pair.workers[1].next_finished(0).unwrap();
        assert_eq!((finished.request, finished.status), (in_hand, Status::IO_ERROR));
        assert_eq!(waiting.map(Request::status), [Status::IO_ERROR; 3]);
        assert!(matches!(pair.workers[1].next_event(), Some(Event::Failed { status: Status::IO_ERROR, .. })));
        assert_eq!(pair.receive(1, 4, 8).0.status(), Status::IO_ERROR);
        pair.until(|pair| pair.workers[0].check(pair.endpoints[0]).is_err());
    });
}
