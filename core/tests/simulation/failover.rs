//! The usual workloads, while lanes break at random.

use std::cell::Cell;

use ucx_core::Status;
use ucx_core::raw::*;

use crate::pair::{Medium, Pair};
use crate::{exchange, fenced_accesses, for_each_pair, streams_and_actives};

fn with_breaking_lanes(seeds: u64, settings: &[(&str, &str)], test: impl Fn(&mut Pair)) {
    let seeds = std::env::var("SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    let breaks = Cell::new(0);
    for_each_pair(&[Medium::Messages, Medium::Rdma], seeds, settings, |pair| {
        pair.enable_failover();
        if pair.random.bool() {
            pair.dial_at_once();
        }
        pair.fragility = Some(25);
        test(pair);
        breaks.update(|sum| sum + pair.network.state.lock().unwrap().breaks);
        assert!(pair.workers.iter().zip(pair.endpoints).all(|(worker, id)| worker.check(id).is_ok()));
    });
    assert!(breaks.get() >= seeds, "{breaks:?}");
}

#[test]
fn tagged_messages_arrive_once_and_in_order() {
    with_breaking_lanes(6, &[], |pair| exchange(pair, 60));
    with_breaking_lanes(4, &[("UNEXPECTED_BUDGET", "4k")], |pair| exchange(pair, 60));
}

#[test]
fn streams_and_active_messages_do_too() {
    with_breaking_lanes(3, &[], streams_and_actives);
}

#[test]
fn each_access_takes_effect_once() {
    with_breaking_lanes(6, &[], fenced_accesses);
}

#[test]
fn after_a_flush_the_sender_is_not_needed() {
    for_each_pair(&[Medium::Messages], 20, &[], |pair| {
        pair.enable_failover();
        pair.fragility = Some(10);
        let data = pair.noise(5000);
        pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, data.0.into(), done));
        let flush = pair.start(0, |worker, endpoint, done| worker.flush_endpoint(endpoint, done));
        assert_eq!(pair.wait(flush), Status::OK);
        pair.network.state.lock().unwrap().cut();
        let (receive, got) = pair.receive(1, 1, 5000);
        assert!(pair.wait_alone(1, receive) == Status::OK && got.bytes() == data.bytes());
    });
}

#[test]
fn a_peer_that_has_gone_is_still_a_failure() {
    for_each_pair(&[Medium::Messages, Medium::Tcp], 5, &[], |pair| {
        pair.enable_failover();
        exchange(pair, 5);
        let data = pair.noise(900_000);
        let send =
            pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 9, true, data.0.into(), done));
        pair.workers[1].close_by_force(pair.endpoints[1]);
        assert!(pair.wait(send).is_error());
        assert!(matches!(pair.workers[0].next_event(), Some(Event::Failed { is_orderly: false, .. })));
        assert!(pair.workers[0].next_event().is_none());
    });
}

#[test]
fn a_devices_atomic_is_never_repeated_and_its_loss_spares_the_endpoint() {
    for_each_pair(&[Medium::Rdma], 10, &[("ATOMIC_MODE", "device")], |pair| {
        pair.enable_failover();
        let (word, old) = (pair.keep(vec![0; 8]), pair.keep(vec![0; 8]));
        let (_region, key) = pair.expose(word);
        let add = RemoteAccess::Atomic(Atomic { op: AtomicOp::Add, width: 8, operand: 1, compare: 0 });
        let add = |_: &u64| {
            let request = pair.access(add, &key, word.0, old.0);
            if pair.random.u8(..4) == 0 {
                pair.network.state.lock().unwrap().break_a_lane();
            }
            pair.wait(request) == Status::OK
        };
        let succeeded = (0..200).filter(add).count() as u64;
        let total = u64::from_ne_bytes(word.bytes().try_into().unwrap());
        assert!((1..200).contains(&succeeded) && (succeeded..=200).contains(&total), "{succeeded}, {total}");
        exchange(pair, 5);
    });
}

#[test]
fn a_peer_that_lacks_it_is_served_without() {
    for_each_pair(&[Medium::Messages], 2, &[("WIRE_DISABLE", "failover")], |pair| {
        pair.enable_failover();
        exchange(pair, 10);
        pair.network.state.lock().unwrap().cut();
        pair.until(|pair| pair.workers[0].check(pair.endpoints[0]).is_err());
    });
}
