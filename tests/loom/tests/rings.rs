//! Each model is run as it is, and again with a fault planted that it must find.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicU8, Ordering};
use loom::thread;
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;
use ucx_loom::doorbell::PollSet;
use ucx_loom::lane::{ShmLane, Taken};
use ucx_loom::memory::{Weakness, model, note_read, take_signals};
use ucx_loom::ring::{Budget, Claim, Consumer, End, Producer, TAKEABLE, Unread};
use ucx_plugin_api::{Frame, PrivateFd, Token};

fn ends() -> [End; 2] {
    let (end, file) = End::create().unwrap();
    [end, End::attach(file).unwrap()]
}

/// A lane's `drop` uses atomics, which loom does not allow once it has found a fault.
fn lane_pair(may_sleep: bool) -> [ManuallyDrop<Box<ShmLane>>; 2] {
    ends().map(|end| {
        let socket = PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC)).unwrap();
        ManuallyDrop::new(Box::new(ShmLane::new(socket, end, Token(0), may_sleep).unwrap()))
    })
}

/// The body goes as a prefix, which is never copied by a string instruction that loom would not see.
fn write(producer: &mut Producer, number: &mut u8, length: usize) -> bool {
    let frame = Frame { kind: 1, head: &[], body: &[] };
    let is_written = producer.write(frame, &vec![*number; length], &mut Budget(0));
    *number = number.wrapping_add(is_written.into());
    is_written
}

fn read(consumer: &mut Consumer, number: &mut u8, length: usize) -> bool {
    let Some(frame) = consumer.peek() else { return false };
    note_read(frame.body);
    assert_eq!(frame.body, vec![*number; length]);
    *number = number.wrapping_add(1);
    consumer.advance();
    true
}

/// Two writes race two reads, on a ring that is empty or full. Every frame then comes out, once and in order.
fn race(weakness: Option<Weakness>, length: usize, starts_full: bool) {
    model(weakness, if starts_full { 600 } else { 20 }, move || {
        let [near, far] = ends();
        let (mut producer, mut consumer, mut written, mut taken) =
            (Producer::new(near), Consumer::new(far), 0, 0);
        while starts_full && write(&mut producer, &mut written, length) {}
        let sender = thread::spawn(move || {
            (0..2).for_each(|_| _ = write(&mut producer, &mut written, length));
            written
        });
        (0..2).for_each(|_| _ = read(&mut consumer, &mut taken, length));
        let written = sender.join().unwrap();
        while read(&mut consumer, &mut taken, length) {}
        assert_eq!(taken, written);
    });
}

/// A worker falls asleep twice while two frames are sent. It must not stay asleep with one unread.
fn sleep(weakness: Option<Weakness>) {
    model(weakness, 20, || {
        let [mut near, far] = lane_pair(true);
        let (mut lanes, mut polled) = (ManuallyDrop::new(Slab::new()), PollSet::new(true));
        polled.add(lanes.insert(*ManuallyDrop::into_inner(far)));
        let sender = thread::spawn(move || {
            let frame = Frame { kind: 1, head: &[], body: &[] };
            (0..2).for_each(|_| assert!(near.tx.write(frame, &[], &mut Budget(0))));
            near
        });
        let (mut taken, mut is_asleep) = (0, false);
        for _ in 0..2 {
            if !is_asleep || take_signals() {
                taken += lanes[0].deliver(|_, _, _| Taken::Wholly);
                is_asleep = polled.sleep(&mut lanes);
            }
        }
        let near = sender.join().unwrap();
        assert!(!is_asleep || taken == 2 || take_signals(), "a wake-up was lost");
        drop((ManuallyDrop::into_inner(near), ManuallyDrop::into_inner(lanes)));
    });
}

/// A frame is sent on an idle lane, while its worker polls. The doorbell must lead the worker to it.
fn ring(weakness: Option<Weakness>) {
    model(weakness, 60, || {
        let (mut lanes, mut polled) = (ManuallyDrop::new(Slab::new()), PollSet::new(false));
        let [mut near, others @ ..] = [(); 5].map(|()| {
            let [near, far] = lane_pair(false);
            polled.add(lanes.insert(*ManuallyDrop::into_inner(far)));
            near
        });
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis(1));
            polled.review(&mut lanes);
        }
        assert!(polled.active(&mut lanes).is_empty());
        near.read_signals().unwrap();
        let sender = thread::spawn(move || {
            assert!(near.tx.write(Frame { kind: 1, head: &[], body: &[] }, &[], &mut Budget(0)));
            near
        });
        polled.active(&mut lanes);
        let near = sender.join().unwrap();
        assert!(polled.active(&mut lanes) == [0], "the doorbell was not heard");
        drop((
            others.map(ManuallyDrop::into_inner),
            ManuallyDrop::into_inner(near),
            ManuallyDrop::into_inner(lanes),
        ));
    });
}

/// Both ends claim pieces of one transfer. Each byte must go to exactly one.
fn share(weakness: Option<Weakness>) {
    model(weakness, 20, || {
        let [receiver, sender] = ends();
        let take = |claims: &ucx_loom::ring::Claims, piece| {
            let pieces = (0..2).map(|_| claims.claim(0, 10, piece));
            pieces
                .filter_map(|claim| if let Claim::Piece(piece) = claim { Some(piece) } else { None })
                .collect::<Vec<_>>()
        };
        let sending = thread::spawn(move || take(&sender.theirs().claims.0, 4));
        let mut pieces = [take(&receiver.mine().claims.0, 3), sending.join().unwrap()].concat();
        pieces.sort_unstable();
        let end = pieces.iter().try_fold(0, |end, &(offset, length)| (offset == end).then_some(end + length));
        assert_eq!(end, Some(10), "the pieces do not tile");
    });
}

/// One end closes and reuses its buffer, while the other copies to it or from it.
fn close(weakness: Option<Weakness>, is_write: bool) {
    const OFFERED: u8 = 0;
    const WRITTEN: u8 = 1;
    const REUSED: u8 = 2;
    model(weakness, 20, move || {
        let ([owner, copier], buffer) = (ends(), Arc::new(AtomicU8::new(OFFERED)));
        let theirs = buffer.clone();
        let copying = thread::spawn(move || {
            if is_write {
                copier.start_writing().then(|| theirs.store(WRITTEN, Ordering::Relaxed));
                copier.stop_writing();
            } else {
                let read = theirs.load(Ordering::Relaxed);
                assert!(read == OFFERED || !copier.has_stayed_open(), "a reused buffer was copied");
            }
        });
        owner.close();
        let is_reused = !owner.is_written_to();
        let before = is_reused.then(|| buffer.swap(REUSED, Ordering::Relaxed));
        copying.join().unwrap();
        assert!(before.is_none() || buffer.load(Ordering::Relaxed) == REUSED, "a reused buffer was copied");
    });
}

/// The sender takes a put over just as the receiver comes for it. Exactly one must carry it out.
fn take_over(weakness: Option<Weakness>) {
    model(weakness, 20, || {
        let [mut near, mut far] = lane_pair(false);
        assert!(near.tx.write(Frame { kind: TAKEABLE, head: &[], body: &[] }, &[], &mut Budget(0)));
        let unread = Unread(near.peer_memory.end.clone());
        let sender = thread::spawn(move || {
            let mut count = 0;
            unread.take_over(
                |_| false,
                |_| {
                    count += 1;
                    true
                },
            );
            count
        });
        let mut count = 0;
        let mut poll = || {
            far.deliver(|_, _, _| {
                count += 1;
                Taken::Wholly
            })
        };
        poll();
        let taken = sender.join().unwrap();
        poll();
        assert_eq!(count + taken, 1, "it was not carried out once");
        drop([near, far].map(ManuallyDrop::into_inner));
    });
}

macro_rules! models {
    ($($name:ident: $model:expr, $weakness:ident => $complaint:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn holds() {
                $model(None);
            }

            #[test]
            #[should_panic = $complaint]
            fn finds_a_planted_fault() {
                $model(Some(Weakness::$weakness));
            }
        }
    )*};
}

models! {
    a_slot_is_published_whole: |weakness| race(weakness, 8, false), RelaxedSlots => "Causality violation";
    a_body_is_published_with_its_slot: |weakness| race(weakness, 100, false), RelaxedSlots => "Causality violation";
    a_slot_is_reused_only_when_read: |weakness| race(weakness, 8, true), RelaxedPosition => "Causality violation";
    data_is_reused_only_when_read: |weakness| race(weakness, 4000, true), RelaxedPosition => "Causality violation";
    no_wake_up_is_lost: sleep, NoFences => "a wake-up was lost";
    the_doorbell_activates_an_idle_lane: ring, RelaxedDoorbell => "the doorbell was not heard";
    each_piece_is_claimed_once: share, SplitUpdates => "the pieces do not tile";
    no_write_comes_after_a_close: |weakness| close(weakness, true), NoFences => "a reused buffer was copied";
    a_read_across_a_close_is_noticed: |weakness| close(weakness, false), NoFences => "a reused buffer was copied";
    a_put_is_carried_out_once: take_over, SplitUpdates => "it was not carried out once";
}
