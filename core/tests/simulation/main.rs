//! The protocols under seeded delay, partial writes and failure, and the same workloads over each built-in
//! transport.

mod allocator;
mod failover;
mod idle;
mod network;
mod ordering;
mod pair;
mod recovery;
mod registration;

use std::collections::VecDeque;

use pair::{ALL_MEDIA, Data, Medium, Pair};
use ucx_core::Status;
use ucx_core::raw::*;

fn for_each_pair(media: &[Medium], seeds: u64, settings: &[(&str, &str)], test: impl Fn(&mut Pair)) {
    for &medium in media {
        for seed in 0..seeds {
            println!("{medium:?}, seed {seed}");
            test(&mut Pair::new(medium, seed, settings));
        }
    }
}

/// Sends both ways on three tags, with receives posted before or after, and checks every byte and the order.
fn exchange(pair: &mut Pair, count: usize) {
    let (mut sends, mut receives, mut due) = (Vec::new(), Vec::new(), VecDeque::new());
    let mut receive = |pair: &mut Pair, (side, tag, sent): (usize, u64, Data)| {
        let room = if pair.random.u8(..8) == 0 { sent.0.len() / 2 } else { sent.0.len() + 5 };
        receives.push((pair.receive(1 - side, tag, room), sent));
    };
    for _ in 0..count {
        let (side, tag, length) = (pair.random.usize(..2), pair.random.u64(..3), pair.length());
        let data = pair.noise(length);
        due.push_back((side, tag, data));
        while pair.random.u8(..5) < 2
            && let Some(next) = due.pop_front()
        {
            receive(pair, next);
        }
        sends.extend(pair.send(side, tag, data));
        pair.jiggle();
    }
    due.into_iter().for_each(|next| receive(pair, next));
    for ((request, data), sent) in receives {
        let fitting = sent.0.len().min(data.0.len());
        let expected = if fitting < sent.0.len() { Status::MESSAGE_TRUNCATED } else { Status::OK };
        assert_eq!((pair.wait(request), request.length()), (expected, sent.0.len()));
        assert!(
            data.bytes()[..fitting] == sent.bytes()[..fitting]
                && data.bytes()[fitting..].iter().all(|&byte| byte == 0)
        );
    }
    sends.into_iter().for_each(|request| assert_eq!(pair.wait(request), Status::OK));
}

#[test]
fn tagged_messages_arrive_whole_and_in_order() {
    for_each_pair(&ALL_MEDIA, 6, &[], |pair| exchange(pair, 60));
}

#[test]
fn sides_that_dial_at_once_end_up_on_one_lane_and_keep_their_order() {
    for_each_pair(&ALL_MEDIA, 20, &[("MAX_RNDV_RAILS", "1")], |pair| {
        pair.dial_at_once();
        let lanes = |pair: &mut Pair| {
            [0, 1].map(|side| pair.workers[side].describe(pair.endpoints[side]).unwrap().lanes)
        };
        let mut numbers = [0u64; 2];
        pair.until(|pair| {
            let side = pair.random.usize(..2);
            let burst = numbers[side]..numbers[side] + pair.random.u64(1..6);
            numbers[side] = burst.end;
            for number in burst.clone() {
                pair.send(side, number, Data(Span::EMPTY));
                pair.jiggle();
            }
            for number in burst {
                let receive =
                    pair.start(1 - side, |worker, _, done| worker.tag_receive(0, 0, Span::EMPTY, done));
                assert_eq!((pair.wait(receive), receive.tag()), (Status::OK, number));
            }
            numbers.iter().all(|&number| number > 0) && lanes(pair) == [1, 1]
        });
        exchange(pair, 4);
        assert!(!pair.workers.iter().any(Worker::has_news));
    });
}

#[test]
fn a_spent_budget_loses_nothing() {
    for_each_pair(&ALL_MEDIA, 3, &[("UNEXPECTED_BUDGET", "4k")], |pair| exchange(pair, 60));
}

#[test]
fn a_packer_that_stops_short_ends_its_send_and_no_receive_has_wrong_bytes() {
    struct Half(usize);
    impl Packer for Half {
        fn packed_size(&self) -> usize {
            self.0
        }

        fn pack(&mut self, offset: usize, into: &mut [u8]) -> usize {
            into.len().min(self.0 / 2 - offset)
        }

        fn unpack(&mut self, _: usize, _: &[u8]) -> Status {
            Status::UNSUPPORTED
        }
    }
    for length in [2000, 60_000, 200_000] {
        for_each_pair(&ALL_MEDIA, 2, &[], |pair| {
            exchange(pair, 2);
            let ((receive, _), next) = (pair.receive(1, 7, length), pair.noise(length));
            let send = pair.start(0, |worker, endpoint, done| {
                worker.tag_send(endpoint, 7, false, Buffer::packed(Half(length)), done)
            });
            // Its bytes must not pass for the missing ones.
            pair.send(0, 8, next);
            assert_eq!(pair.wait(send), Status::INVALID_PARAM);
            pair.until(|pair| receive.status().is_error() || pair.workers[1].probe(8, !0, false).is_some());
            assert_ne!(receive.status(), Status::OK);
        });
    }
}

#[test]
fn a_route_that_leads_nowhere_is_replaced_without_loss() {
    for_each_pair(&[Medium::Messages], 20, &[], |pair| {
        pair.network.state.lock().unwrap().first_is_dead = true;
        exchange(pair, 20);
    });
}

#[test]
fn past_the_budget_senders_wait_and_the_wanted_message_still_gets_through() {
    for_each_pair(&ALL_MEDIA, 1, &[("UNEXPECTED_BUDGET", "1m")], |pair| {
        let data = pair.noise(4000);
        let mut sends = Vec::new();
        for tag in [1].repeat(3000).into_iter().chain([2]) {
            sends.push(pair.start(0, |worker, endpoint, done| {
                worker.tag_send(endpoint, tag, false, data.0.into(), done)
            }));
            (0..4).for_each(|_| pair.jiggle());
        }
        let (last, _) = pair.receive(1, 2, 4000);
        assert_eq!(pair.wait(last), Status::OK);
        let held = sends.iter().filter(|send| send.status() == Status::OK).count() * 4000;
        // The envelopes count too.
        assert!((900 << 10..6 << 20).contains(&held), "{held}");
    });
}

#[test]
fn what_senders_have_kept_is_fetched_once_there_is_room() {
    for_each_pair(&ALL_MEDIA, 3, &[("UNEXPECTED_BUDGET", "100k")], |pair| {
        let data = pair.noise(4000);
        let send = |pair: &mut Pair, tag| {
            let send = pair.start(0, |worker, endpoint, done| {
                worker.tag_send(endpoint, tag, false, data.0.into(), done)
            });
            pair.until(|pair| pair.workers[1].probe(tag, !0, false).is_some());
            (0..20).for_each(|_| pair.jiggle());
            send
        };
        (10..70).for_each(|tag| _ = send(pair, tag));
        let last = send(pair, 2);
        assert_eq!(last.status(), Status::IN_PROGRESS);
        for tag in 10..70 {
            let (receive, got) = pair.receive(1, tag, 4000);
            assert!(pair.wait(receive) == Status::OK && got.bytes() == data.bytes());
        }
        assert_eq!(pair.wait(last), Status::OK);
        let (receive, got) = pair.receive(1, 2, 4000);
        assert!(pair.wait_alone(1, receive) == Status::OK && got.bytes() == data.bytes());
    });
}

fn streams_and_actives(pair: &mut Pair) {
    let (mut streamed, mut actives) = (Vec::new(), VecDeque::new());
    for id in 0..25 {
        let (length, header_length) = (pair.length(), pair.random.usize(..100));
        let (data, header) = (pair.noise(length), pair.noise(header_length).bytes());
        let (first, second) = (pair.buffer(data), pair.buffer(data));
        let send = ActiveSend { id, header: &header, wants_reply: true, delivery: Delivery::Auto };
        pair.start(0, |worker, endpoint, done| worker.active_send(endpoint, send, first, done));
        pair.start(0, |worker, endpoint, done| worker.stream_send(endpoint, second, done));
        streamed.extend(data.bytes());
        actives.push_back((id, header, data));
        pair.jiggle();
    }
    let mut arrived = VecDeque::new();
    while let Some((id, header, sent)) = actives.pop_front() {
        pair.until(|pair| {
            arrived.extend(pair.take_actives(1));
            !arrived.is_empty()
        });
        let message: ActiveMessage = arrived.pop_front().unwrap();
        assert_eq!((message.id, message.header(), message.reply), (id, &header[..], Some(pair.endpoints[1])));
        let mut data = message.data().to_vec();
        if let Some(rts) = message.rts {
            let into = pair.keep(vec![0; message.length]);
            let request = pair.start(1, |worker, _, done| worker.receive_active(rts, into.0.into(), done));
            pair.until(|pair| {
                arrived.extend(pair.take_actives(1));
                request.status() != Status::IN_PROGRESS
            });
            assert_eq!(request.status(), Status::OK);
            data = into.bytes();
        }
        assert!(data == sent.bytes());
    }
    let mut read = Vec::<u8>::new();
    while read.len() < streamed.len() {
        let length = 1 + pair.length();
        let into = pair.keep(vec![0; length]);
        let buffer = pair.buffer(into);
        let request = pair.start(1, |worker, endpoint, done| {
            worker.stream_receive(endpoint, StreamReceive::ANY_LENGTH, buffer, done)
        });
        assert_eq!(pair.wait(request), Status::OK);
        read.extend(&into.bytes()[..request.length()]);
    }
    assert!(read == streamed);
}

#[test]
fn streams_and_active_messages_keep_their_order() {
    for_each_pair(&ALL_MEDIA, 4, &[("UNEXPECTED_BUDGET", "200k")], streams_and_actives);
}

fn fenced_accesses(pair: &mut Pair) {
    const SIZE: usize = 1 << 20;
    let window = pair.noise(SIZE);
    let ((_region, key), mut model, mut reads) = (pair.expose(window), window.bytes(), Vec::new());
    for _ in 0..60 {
        let (kind, length) = (pair.random.u8(..3), pair.length());
        let width = 4 << pair.random.u8(..2);
        let length = if kind == 2 { width } else { length };
        // A narrow range makes the accesses overlap.
        let offset = pair.random.usize(..8) * 8 + 8 - width;
        let (local, remote, before) =
            (pair.noise(length), window.part(offset, length), model[offset..][..length].to_vec());
        let request = match kind {
            0 => {
                model[offset..][..length].copy_from_slice(&local.bytes());
                pair.access(RemoteAccess::Put, &key, remote, local.0)
            }
            1 => pair.access(RemoteAccess::Get, &key, remote, local.0),
            _ => {
                model[offset..][..length].iter_mut().for_each(|byte| *byte ^= 0x5a);
                let atomic =
                    Atomic { op: AtomicOp::Xor, width, operand: u64::from_ne_bytes([0x5a; 8]), compare: 0 };
                pair.access(RemoteAccess::Atomic(atomic), &key, remote, local.0)
            }
        };
        reads.extend((kind > 0).then_some((request, local, before)));
        pair.workers[0].fence();
        pair.jiggle();
    }
    assert_eq!(pair.flush(), Status::OK);
    assert!(window.bytes() == model);
    for (request, local, expected) in reads {
        assert!(request.status() == Status::OK && local.bytes() == expected);
    }
}

#[test]
fn fenced_accesses_take_effect_in_order() {
    for_each_pair(&ALL_MEDIA, 4, &[], fenced_accesses);
    for_each_pair(&[Medium::Rdma], 8, &[("ATOMIC_MODE", "device")], fenced_accesses);
    for_each_pair(&ALL_MEDIA, 4, &[("ATOMIC_MODE", "device")], |pair| {
        pair.dial_at_once();
        fenced_accesses(pair);
    });
}

#[test]
fn accesses_outside_a_region_or_after_it_fail_and_touch_nothing() {
    for_each_pair(&ALL_MEDIA, 2, &[], |pair| {
        let (window, local) = (pair.noise(200_000), pair.noise(100_000));
        let (before, (region, key)) =
            ((window.bytes(), local.bytes()), pair.expose(Data(window.part(0, 100_000))));
        let outside = pair.access(RemoteAccess::Put, &key, window.part(1, 100_000), local.0);
        assert_eq!(pair.wait(outside), Status::OUT_OF_RANGE);
        pair.workers[1].context().unmap(&region);
        let get = pair.access(RemoteAccess::Get, &key, window.0, local.0);
        assert_eq!(pair.wait(get), Status::INVALID_ADDR);
        let put = pair.access(RemoteAccess::Put, &key, window.0, local.0);
        assert!([pair.wait(put), pair.flush()].contains(&Status::INVALID_ADDR));
        assert!((window.bytes(), local.bytes()) == before);
    });
}

#[test]
fn with_single_copy_one_side_finishes_alone() {
    for_each_pair(&[Medium::SingleCopy(usize::MAX)], 1, &[], |pair| {
        for length in [12_000, 30_000, 50_000, 300_001, 5_000_000] {
            let (sent, into) = (pair.noise(length), pair.keep(vec![0; length]));
            pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, sent.0.into(), done));
            let receive = pair.start(1, |worker, _, done| worker.tag_receive(1, !0, into.0, done));
            assert!(pair.wait_alone(1, receive) == Status::OK && into.bytes() == sent.bytes());
        }
        let (window, into) = (pair.noise(4000), pair.keep(vec![0; 4000]));
        let (_region, key) = pair.expose(window);
        for offset in (0..4000).step_by(4) {
            let get = pair.access(RemoteAccess::Get, &key, window.part(offset, 4), into.part(offset, 4));
            assert_eq!(pair.wait_alone(0, get), Status::OK);
        }
        assert!(into.bytes() == window.bytes());
    });
}

#[test]
fn the_late_answer_to_a_get_that_was_read_alone_is_dropped() {
    for_each_pair(&[Medium::SingleCopy(usize::MAX)], 1, &[], |pair| {
        let (window, into) = (pair.noise(3000), pair.keep(vec![0; 3000]));
        let (_region, key) = pair.expose(window);
        for length in [8, 3000] {
            let (window, into, noise) = (window.part(0, length), into.part(0, length), pair.noise(length));
            let get = pair.access(RemoteAccess::Get, &key, window, into);
            assert!(pair.wait_alone(0, get) == Status::OK && Data(into).bytes() == Data(window).bytes());
            // SAFETY: the get has ended, so the buffer is ours again.
            unsafe { into.start().copy_from(noise.0.start(), length) };
            // The flush's answer comes behind the get's.
            pair.access(RemoteAccess::Put, &key, window, window);
            assert!(pair.flush() == Status::OK && Data(into).bytes() == noise.bytes());
        }
    });
}

#[test]
fn a_first_short_send_and_a_close_need_no_call_by_the_peer() {
    for_each_pair(&ALL_MEDIA, 2, &[], |pair| {
        let data = pair.noise(100);
        let send =
            pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, data.0.into(), done));
        let close = pair.start(0, |worker, endpoint, done| worker.close(endpoint, done));
        assert_eq!([pair.wait_alone(0, send), pair.wait_alone(0, close)], [Status::OK; 2]);
        pair.workers[0].shut_down();
        let (receive, into) = pair.receive(1, 1, 100);
        assert!(pair.wait_alone(1, receive) == Status::OK && into.bytes() == data.bytes());
    });
}

#[test]
fn a_burst_over_tcp_leaves_with_no_further_call() {
    for_each_pair(&[Medium::Tcp], 1, &[], |pair| {
        let data = pair.noise(8);
        for _ in 0..200 {
            pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, data.0.into(), done));
        }
        for _ in 0..200 {
            let (receive, _) = pair.receive(1, 1, 8);
            assert_eq!(pair.wait_alone(1, receive), Status::OK);
        }
    });
}

#[test]
fn closing_both_sides_frees_every_lane_and_registration() {
    for_each_pair(&[Medium::Messages, Medium::Rdma], 10, &[("RCACHE_ENABLE", "n")], |pair| {
        exchange(pair, 10);
        let close = pair.start(0, |worker, endpoint, done| worker.close(endpoint, done));
        assert_eq!(pair.wait(close), Status::OK);
        // The worker still receives.
        let data = pair.noise(300_000);
        let (send, (receive, into)) = (pair.send(1, 1, data).unwrap(), pair.receive(0, 1, 300_000));
        assert!([pair.wait(send), pair.wait(receive)] == [Status::OK; 2] && into.bytes() == data.bytes());
        pair.start(1, |worker, endpoint, done| worker.close(endpoint, done));
        pair.until(|pair| pair.network.state.lock().unwrap().open_lanes() == 0);
        assert_eq!(pair.network.state.lock().unwrap().registered(), 0);
        assert!(!pair.workers.iter().any(Worker::has_news));
    });
}

#[test]
fn two_rails_share_a_large_message() {
    for_each_pair(&[Medium::Messages, Medium::Rdma], 3, &[], |pair| {
        exchange(pair, 15);
        pair.network.state.lock().unwrap().carried = [0; 2];
        let (sent, into) = (pair.noise(8 << 20), pair.keep(vec![0; 8 << 20]));
        // The network stalls at random, so one message alone is now and then split unevenly.
        const MESSAGES: usize = 8;
        for _ in 0..MESSAGES {
            pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 9, false, sent.0.into(), done));
            let receive = pair.start(1, |worker, _, done| worker.tag_receive(9, !0, into.0, done));
            assert!(pair.wait(receive) == Status::OK && into.bytes() == sent.bytes());
        }
        let carried = pair.network.state.lock().unwrap().carried;
        assert!(carried.iter().all(|&bytes| bytes > MESSAGES * (2 << 20)), "{carried:?}");
    });
}

#[test]
fn processes_with_one_device_each_take_turns() {
    for (id, used) in [("0", 0), ("1", 1), ("7", 1)] {
        let pair = &mut Pair::new(Medium::Rdma, 1, &[("SINGLE_NET_DEVICE", "y"), ("NODE_LOCAL_ID", id)]);
        exchange(pair, 5);
        let carried = pair.network.state.lock().unwrap().carried;
        assert!(carried[used] > 0 && carried[1 - used] == 0, "{id}: {carried:?}");
    }
}

#[test]
fn after_a_failure_every_send_ends_and_no_receive_has_wrong_bytes() {
    for_each_pair(&ALL_MEDIA, 8, &[], |pair| {
        exchange(pair, 4);
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for tag in 10..30 {
            let length = pair.length();
            let data = pair.noise(length);
            sends.extend(pair.send(0, tag, data));
            receives.push((pair.receive(1, tag, length), data));
            pair.jiggle();
        }
        if pair.network.state.lock().unwrap().open_lanes() > 0 {
            pair.network.state.lock().unwrap().cut();
        } else {
            pair.workers[0].close_by_force(pair.endpoints[0]);
        }
        sends.into_iter().for_each(|send| _ = pair.wait(send));
        pair.until(|pair| pair.workers[1].has_news());
        assert!(matches!(pair.workers[1].next_event(), Some(Event::Failed { is_orderly: false, .. })));
        (0..100).for_each(|_| pair.jiggle());
        assert!(pair.workers[1].next_event().is_none());
        for ((receive, into), sent) in receives {
            pair.workers[1].cancel(receive);
            assert!(
                receive.status().is_error()
                    || (receive.status() == Status::OK && into.bytes() == sent.bytes())
            );
        }
    });
}

#[test]
fn frames_of_nonsense_end_the_endpoint_and_nothing_else() {
    for_each_pair(&[Medium::Messages, Medium::Rdma], 500, &[], |pair| {
        // The first ids that a worker gives out, and values at the edges.
        const WORDS: [u64; 9] = [0, 1, 8, 300_000, 1 << 32 | 1, 1 << 32 | 2, 1 << 63, !0 - 1, !0];
        let data = pair.keep(vec![1; 300_000]);
        pair.start(1, |worker, endpoint, done| worker.tag_send(endpoint, 7, false, data.0.into(), done));
        let guarded = pair.keep(vec![0; 24]);
        pair.start(1, |worker, _, done| worker.tag_receive(0, 0, guarded.part(8, 8), done));
        pair.until(|pair| pair.workers[0].probe(7, !0, false).is_some());
        while pair.workers[1].check(pair.endpoints[1]).is_ok() {
            const HEAD_WORDS: [usize; 27] =
                [0, 2, 3, 5, 2, 5, 1, 7, 7, 3, 3, 2, 3, 6, 3, 1, 2, 1, 1, 0, 2, 2, 0, 0, 3, 1, 1];
            let kind = pair.random.u8(..HEAD_WORDS.len() as u8);
            // This one ends a lane in good order, and the others are then given half a second.
            const ABANDONED: u8 = 22;
            if kind == ABANDONED && pair.random.u8(..50) > 0 {
                continue;
            }
            let words = HEAD_WORDS[usize::from(kind)];
            let head =
                (0..words).flat_map(|_| WORDS[pair.random.usize(..WORDS.len())].to_le_bytes()).collect();
            let body = vec![0xee; [0, 0, 1, 8][pair.random.usize(..4)]];
            pair.network.state.lock().unwrap().inject(kind, head, body);
            (0..10).for_each(|_| _ = pair.workers[1].progress());
            while pair.workers[1].next_event().is_some() {}
        }
        assert_eq!([&guarded.bytes()[..8], &guarded.bytes()[16..]], [[0; 8]; 2]);
    });
}

#[test]
fn a_peer_cannot_write_to_the_source_of_a_put() {
    for_each_pair(&[Medium::Rdma], 20, &[], |pair| {
        let (source, target) = (pair.keep(vec![1; 2000]), pair.keep(vec![0; 2000]));
        let (_region, key) = pair.expose(target);
        let put = pair.access(RemoteAccess::Put, &key, target.0, source.0);
        // A piece of data for the first transfer that a worker makes.
        let head = [1u64 << 32 | 1, 0, 8].into_iter().flat_map(u64::to_le_bytes).collect();
        pair.network.state.lock().unwrap().inject(9, head, vec![0xee; 8]);
        pair.wait(put);
        assert_eq!(source.bytes(), [1; 2000]);
    });
}

/// Runs the calling test in a process of its own, for what all threads would share.
fn alone(test: impl FnOnce()) {
    if std::env::var_os("ALONE").is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args([&name, "--exact", "--nocapture"]).env("ALONE", "y").output().unwrap();
    print!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
