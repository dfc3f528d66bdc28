use std::collections::BTreeMap;
use std::time::Duration;

use ucx_plugin_api::{Frame, Hello, Lane, Operation, Sent, Sink, Status, Token, Transfer};

use super::Engine;
use super::recorder::{self, End, Message, Recorder};
use super::simulation::{self, Fabric, REMOTE_KEY, SimulatedNic, World};
use crate::nic::Service;

const SERVICES: [Service; 4] = [Service::Rc, Service::Ud, Service::Dc, Service::Srd];

/// Small queues, so that each of them fills.
const TIGHT: &[(&str, &str)] =
    &[("IB_TX_QUEUE_LEN", "8"), ("IB_RX_QUEUE_LEN", "24"), ("IB_FC_WND_SIZE", "12"), ("DC_NUM_DCI", "2")];

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Polling,
    /// Only the service thread runs.
    Away,
    Stopped,
}

struct Node {
    engine: Engine<SimulatedNic>,
    seen: Recorder,
    mood: Mood,
}

impl Node {
    fn end(&mut self, token: u64) -> &mut End {
        self.seen.ends.get_mut(&token).unwrap()
    }

    fn send_what_fits(&mut self) {
        self.seen.send_what_fits(|slot, frame| {
            let sent =
                recorder::try_short(frame, |frame, prefix| self.engine.send_short(slot, frame, prefix));
            sent.unwrap_or_else(|| self.engine.send(slot, frame))
        });
    }

    /// The message has `length` bytes after a prefix of two.
    fn send_short(&mut self, token: u64, length: usize) -> Option<Message> {
        let (slot, frame) = (self.end(token).slot, Frame { kind: 1, head: &[2; 8], body: &vec![5; length] });
        let message = (frame.kind, frame.head.into(), [&[3, 4], frame.body].concat());
        self.engine.send_short(slot, frame, &[3, 4]).then_some(message)
    }

    fn close(&mut self, token: u64) -> End {
        let end = self.seen.ends.remove(&token).unwrap();
        self.engine.close(end.slot);
        end
    }
}

struct Cluster {
    fabric: Fabric,
    random: fastrand::Rng,
    nodes: Vec<Node>,
}

impl Cluster {
    fn new(service: Service, nodes: usize, seed: u64, trouble: f64, settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self {
            fabric: Fabric::new(seed, trouble),
            random: fastrand::Rng::with_seed(seed),
            nodes: Vec::new(),
        };
        (0..nodes).for_each(|_| cluster.add(service, settings, usize::MAX));
        cluster
    }

    fn add(&mut self, service: Service, settings: &[(&str, &str)], memory: usize) {
        let timers = [("KEEPALIVE_INTERVAL", "200ms"), ("KEEPALIVE_TIMEOUT", "5s")];
        let engine = simulation::engine(&self.fabric, service, &[&timers, settings].concat(), memory);
        self.nodes.push(Node { engine, seen: Recorder::default(), mood: Mood::Polling });
    }

    fn address(&self, node: usize) -> Vec<u8> {
        let mut address = Vec::new();
        self.nodes[node].engine.address().write(&mut address);
        address
    }

    /// Makes lane `number`, whose tokens are `2 * number` at `from` and one more at the other end.
    fn dial(&mut self, from: usize, address: &[u8], number: u8) {
        let dial = recorder::dial(number);
        let slot = self.nodes[from].engine.connect(address, &dial).unwrap();
        self.nodes[from].seen.ends.insert(dial.token.0, End { slot, ..End::default() });
    }

    fn connect(&mut self, from: usize, to: usize, number: u8) {
        self.dial(from, &self.address(to), number);
        let token = u64::from(number) * 2;
        self.until("a lane is up", |nodes| nodes[from].end(token).established);
    }

    fn messages(&mut self, count: usize) -> Vec<Message> {
        recorder::messages(&mut self.random, count)
    }

    fn step(&mut self) {
        self.fabric.world().step();
        for node in &mut self.nodes {
            match node.mood {
                Mood::Polling => {
                    node.send_what_fits();
                    (0..self.random.usize(..4)).for_each(|_| _ = node.engine.progress(&mut node.seen));
                    if self.random.usize(..4) == 0 {
                        node.engine.tick(&mut node.seen);
                    }
                }
                Mood::Away if self.random.usize(..8) == 0 => node.engine.maintain(),
                _ => {}
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.fabric.world().now + time;
        while self.fabric.world().now < end {
            self.step();
        }
    }

    #[track_caller]
    fn until(&mut self, what: &str, mut done: impl FnMut(&mut [Node]) -> bool) {
        let limit = self.fabric.world().now + Duration::from_secs(120);
        while !done(&mut self.nodes) {
            assert!(self.fabric.world().now < limit, "gave up waiting until {what}");
            self.step();
        }
    }

    fn wait_for_end(&mut self, node: usize, token: u64) -> End {
        self.until("a lane ends", |nodes| nodes[node].seen.has_ended(token));
        self.nodes[node].close(token)
    }

    /// Sends fresh messages from a lane's dialler and checks that they arrive.
    fn exchange(&mut self, from: usize, to: usize, number: u64, count: usize) {
        let messages = self.messages(count);
        self.nodes[to].end(number * 2 + 1).received.clear();
        self.nodes[from].end(number * 2).outgoing.extend(messages.clone());
        self.until("messages arrive", |nodes| nodes[to].end(number * 2 + 1).received == messages);
    }

    fn transfer(&mut self, node: usize, token: u64, transfer: Transfer) {
        self.until("a transfer starts", |nodes| {
            let slot = nodes[node].end(token).slot;
            // SAFETY: each test keeps its memory until the transfer has ended or the lane is closed.
            unsafe { nodes[node].engine.transfer(slot, &transfer) == Status::OK }
        });
    }
}

/// Every node dials every node, itself too. Both ends send, the diallers close, and workers come and go.
fn all_to_all(service: Service, seed: u64, settings: &[(&str, &str)]) {
    const NODES: usize = 3;
    let mut cluster = Cluster::new(service, NODES, seed, 0.05, settings);
    let lanes: Vec<_> =
        (0..NODES * NODES).map(|number| (number as u64 * 2, number / NODES, number % NODES)).collect();
    let mut sent = BTreeMap::new();
    for &(token, from, to) in &lanes {
        cluster.dial(from, &cluster.address(to), token as u8 / 2);
        sent.insert(token, cluster.messages(60));
        sent.insert(token + 1, cluster.messages(20));
        cluster.nodes[from].end(token).outgoing = sent[&token].clone();
    }
    let mut random = cluster.random.fork();
    let mut open = lanes.clone();
    cluster.until("all is sent", |nodes| {
        if random.usize(..50) == 0 {
            nodes[random.usize(..NODES)].mood =
                [Mood::Polling, Mood::Polling, Mood::Away, Mood::Stopped][random.usize(..4)];
        }
        open.retain(|&(token, from, to)| {
            if let Some(end) = nodes[to].seen.ends.get_mut(&(token + 1)).filter(|end| end.outgoing.is_empty())
            {
                end.outgoing = sent[&(token + 1)].clone();
            }
            let done =
                nodes[from].seen.has_sent_all(token) && nodes[from].end(token).received == sent[&(token + 1)];
            if done {
                assert_eq!(nodes[from].close(token).ended, None);
            }
            !done
        });
        open.is_empty()
    });
    cluster.nodes.iter_mut().for_each(|node| node.mood = Mood::Polling);
    for (token, _, to) in lanes {
        let end = cluster.wait_for_end(to, token + 1);
        assert!(end.received == sent[&token], "{service:?}, seed {seed}: lane {token} differs");
        assert_eq!(end.ended, Some(Status::CONNECTION_RESET));
    }
    cluster.until("every lane is forgotten", |nodes| nodes.iter().all(|node| !node.engine.has_lanes()));
    cluster.until("every ticket is back", |nodes| nodes.iter().all(|node| node.engine.tickets.is_empty()));
    for Node { engine, .. } in &cluster.nodes {
        let held = engine.queues.iter().flat_map(|(_, queue)| &queue.flight).filter(|r| r.buffer.is_some());
        assert!(engine.pool.in_use() <= held.count(), "a buffer has leaked");
        assert_eq!(
            engine.queues.iter().map(|(_, queue)| queue.flight.len()).sum::<usize>(),
            engine.in_flight
        );
        assert_eq!(engine.queues.len(), 1 + engine.initiators.len(), "a queue has leaked");
        assert!(engine.dialled_by.is_empty());
    }
}

#[test]
fn datagrams_deliver_all_in_order_despite_loss_repeats_and_reordering() {
    for seed in 0..12 {
        all_to_all(Service::Ud, seed, &[]);
        all_to_all(Service::Ud, seed, &[TIGHT, &[("UD_WATCHED_PEERS", "2")]].concat());
    }
}

#[test]
fn connections_deliver_all_in_order() {
    for seed in 0..12 {
        all_to_all(Service::Rc, seed, if seed % 2 == 0 { TIGHT } else { &[] });
    }
}

#[test]
fn reliable_datagrams_deliver_all_in_order_despite_reordering_and_refusals() {
    for seed in 0..12 {
        all_to_all(Service::Srd, seed, if seed % 2 == 0 { TIGHT } else { &[] });
    }
}

#[test]
fn a_stopped_peer_that_is_out_of_buffers_holds_up_no_other_and_is_rarely_tried() {
    let mut cluster = Cluster::new(Service::Srd, 3, 17, 0.0, TIGHT);
    (0..4).for_each(|number| cluster.connect(0, 1, number));
    cluster.connect(0, 2, 4);
    cluster.nodes[1].mood = Mood::Stopped;
    let messages = vec![(1, Vec::new(), vec![7; 8000]); 30];
    (0..4).for_each(|number| cluster.nodes[0].end(2 * number).outgoing = messages.clone());
    cluster.exchange(0, 2, 4, 100);
    cluster.pass(Duration::from_secs(2));
    let before = cluster.fabric.world().requests;
    cluster.pass(Duration::from_secs(5));
    let tries = cluster.fabric.world().requests - before;
    assert!(tries < 120, "{tries} requests in five seconds, keepalives included");
    cluster.nodes[1].mood = Mood::Polling;
    cluster
        .until("all arrives", |nodes| (0..4).all(|number| nodes[1].end(2 * number + 1).received == messages));
}

#[test]
fn initiators_deliver_all_in_order_under_each_policy() {
    for policy in ["dcs", "dcs_quota", "rand"] {
        for seed in 0..6 {
            all_to_all(Service::Dc, seed, &[TIGHT, &[("DC_TX_POLICY", policy), ("DC_QUOTA", "4")]].concat());
        }
    }
}

#[test]
fn a_first_send_and_a_close_need_neither_worker() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 1, 0.05, &[]);
        cluster.dial(0, &cluster.address(1), 0);
        let message = (1, vec![2; 8], vec![3; 100]);
        cluster.nodes[0].end(0).outgoing.push(message.clone());
        cluster.nodes[0].send_what_fits();
        cluster.nodes[0].close(0);
        cluster.nodes.iter_mut().for_each(|node| node.mood = Mood::Away);
        cluster.until("the dialler is done", |nodes| !nodes[0].engine.has_lanes());
        cluster.nodes.remove(0);
        cluster.nodes[0].mood = Mood::Polling;
        assert_eq!(cluster.wait_for_end(0, 1).received, [message]);
    }
}

#[test]
fn a_refusal_reaches_the_dialler_with_its_status() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 2, 0.05, &[]);
        cluster.nodes[1].seen.refusal = Some(Status::REJECTED);
        cluster.dial(0, &cluster.address(1), 0);
        cluster.nodes[0].end(0).outgoing = cluster.messages(5);
        let end = cluster.wait_for_end(0, 0);
        assert_eq!((end.established, end.ended), (false, Some(Status::REJECTED)));
    }
}

#[test]
fn a_worker_that_is_gone_is_unreachable_even_if_another_has_its_queue_number() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 3, 0.0, &[]);
        let address = cluster.address(1);
        cluster.nodes.pop();
        cluster.add(service, &[], usize::MAX);
        cluster.dial(0, &address, 0);
        assert_eq!(cluster.wait_for_end(0, 0).ended, Some(Status::UNREACHABLE));
        assert!(cluster.nodes[1].seen.ends.is_empty());
    }
}

#[test]
fn a_stopped_peer_is_not_dead() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 4, 0.0, TIGHT);
        cluster.connect(0, 1, 0);
        cluster.nodes[1].mood = Mood::Stopped;
        let messages = cluster.messages(100);
        cluster.nodes[0].end(0).outgoing = messages.clone();
        cluster.pass(Duration::from_secs(20));
        cluster.nodes[1].mood = Mood::Polling;
        cluster.until("messages arrive", |nodes| nodes[1].end(1).received == messages);
    }
}

#[test]
fn nor_is_a_stopped_datagram_peer_among_many_or_one_that_is_not_watched() {
    for (peers, setting) in [(70, ("UD_TIMEOUT", "5s")), (1, ("UD_WATCHED_PEERS", "0"))] {
        let mut cluster = Cluster::new(Service::Ud, peers + 1, 4, 0.0, &[TIGHT, &[setting]].concat());
        (1..=peers).for_each(|peer| cluster.connect(0, peer, peer as u8 - 1));
        let last = 2 * (peers as u64 - 1);
        cluster.nodes[peers].mood = Mood::Stopped;
        cluster.pass(Duration::from_secs(7));
        assert_eq!(cluster.nodes[0].end(last).ended, None);
        cluster.nodes[peers].mood = Mood::Polling;
        cluster.exchange(0, peers, peers as u64 - 1, 10);
    }
}

#[test]
fn a_dead_peer_ends_its_lane_and_no_other() {
    let variants = [("UD_WATCHED_PEERS", "64"), ("UD_WATCHED_PEERS", "0"), ("DC_TX_POLICY", "rand")];
    for (service, variant) in
        SERVICES.into_iter().flat_map(|service| variants.map(|variant| (service, variant)))
    {
        for backlog in [0, 50] {
            let mut cluster =
                Cluster::new(service, 3, 5, 0.0, &[variant, ("DC_NUM_DCI", "1"), ("UD_TIMEOUT", "5s")]);
            cluster.connect(0, 1, 0);
            cluster.connect(0, 2, 1);
            cluster.nodes.pop();
            cluster.nodes[0].end(2).outgoing = cluster.messages(backlog);
            cluster.exchange(0, 1, 0, 100);
            assert_eq!(cluster.wait_for_end(0, 2).ended, Some(Status::ENDPOINT_TIMEOUT));
            cluster.exchange(0, 1, 0, 10);
        }
    }
}

#[test]
fn a_worker_that_is_away_holds_no_more_than_its_window() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 6, 0.05, TIGHT);
        cluster.connect(0, 1, 0);
        cluster.nodes[1].mood = Mood::Away;
        cluster.nodes[0].end(0).outgoing = cluster.messages(200);
        cluster.pass(Duration::from_secs(10));
        assert_eq!(cluster.nodes[1].engine.backlog.len(), 12);
    }
}

#[test]
fn little_locked_memory_slows_a_lane_and_none_refuses_it() {
    for (service, enough) in [(Service::Rc, 300_000), (Service::Ud, 40_000)] {
        let mut cluster = Cluster::new(service, 0, 7, 0.05, &[]);
        [enough, enough, 20_000].into_iter().for_each(|memory| cluster.add(service, &[], memory));
        cluster.connect(0, 1, 0);
        cluster.nodes[1].end(1).outgoing = cluster.messages(100);
        cluster.exchange(0, 1, 0, 100);
        let (address, dial) = (cluster.address(0), recorder::dial(0));
        assert_eq!(cluster.nodes[2].engine.connect(&address, &dial).unwrap_err().status, Status::NO_MEMORY);
    }
}

#[test]
fn a_round_trip_takes_two_requests_and_a_burst_shares_packets() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 8, 0.0, &[("KEEPALIVE_INTERVAL", "inf")]);
        cluster.connect(0, 1, 0);
        let message = (1, vec![0; 8], vec![0; 8]);
        let before = cluster.fabric.world().requests;
        for round in 0..600 {
            let (from, to) = (round % 2, 1 - round % 2);
            cluster.nodes[from].end(from as u64).outgoing.push(message.clone());
            cluster.until("it arrives", |nodes| nodes[to].end(to as u64).received.len() == round / 2 + 1);
        }
        // Datagram acknowledgements are sent alone only when the simulated worker dawdles.
        let requests = cluster.fabric.world().requests - before;
        assert!(requests == 600 || service == Service::Ud && requests < 610, "{service:?}: {requests}");

        let before = cluster.fabric.world().requests;
        cluster.nodes[0].end(0).outgoing.extend(vec![message; 1000]);
        cluster.until("they arrive", |nodes| nodes[1].end(1).received.len() == 1300);
        assert!(cluster.fabric.world().requests - before < 40, "{service:?}");
    }
}

#[test]
fn the_packets_of_a_long_frame_share_doorbells() {
    let mut cluster = Cluster::new(Service::Rc, 2, 9, 0.0, &[]);
    cluster.connect(0, 1, 0);
    let before = cluster.fabric.world().doorbells;
    cluster.nodes[0].end(0).outgoing.push((1, Vec::new(), vec![0; 256 << 10]));
    cluster.nodes[0].send_what_fits();
    assert_eq!((cluster.nodes[0].seen.has_sent_all(0), cluster.fabric.world().doorbells - before), (true, 2));
}

#[test]
fn a_short_send_is_on_the_device_when_it_returns() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 13, 0.0, &[]);
        cluster.connect(0, 1, 0);
        cluster.pass(Duration::from_millis(20));
        cluster.nodes[0].mood = Mood::Stopped;
        let counts = |world: &World| [world.doorbells, world.requests, world.inline_requests];
        for (length, inline) in [(8, 1), (900, 0)] {
            let before = counts(&cluster.fabric.world());
            let message = cluster.nodes[0].send_short(0, length).unwrap();
            assert_eq!(counts(&cluster.fabric.world()), [before[0] + 1, before[1] + 1, before[2] + inline]);
            cluster.until("it arrives", |nodes| nodes[1].end(1).received.last() == Some(&message));
        }
    }
}

#[test]
fn a_short_send_takes_nothing_that_would_wait_or_overtake() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 14, 0.0, TIGHT);
        cluster.dial(0, &cluster.address(1), 0);
        assert_eq!(cluster.nodes[0].send_short(0, 8), None, "before the handshake");
        cluster.until("the lane is up", |nodes| nodes[0].end(0).established);
        cluster.pass(Duration::from_millis(20));
        let node = &mut cluster.nodes[0];
        let slot = node.end(0).slot;
        assert_eq!(node.send_short(0, node.engine.lanes[slot].packet_size), None, "longer than a packet");

        let mut sent: Vec<_> = std::iter::from_fn(|| node.send_short(0, 8)).collect();
        assert!(matches!(sent.len(), 1..=4), "a burst is left to be gathered");
        assert_eq!(node.engine.send(slot, Frame { kind: 9, head: &[], body: &[] }), Sent::Gathered(0));
        sent.push((9, Vec::new(), Vec::new()));
        // Too long to be gathered itself.
        assert_eq!(
            node.send_short(0, node.engine.lanes[slot].packet_size - 100),
            None,
            "behind a gathered frame"
        );

        cluster.nodes[1].mood = Mood::Away;
        for _ in 0..100 {
            cluster.pass(Duration::from_millis(2));
            sent.extend(cluster.nodes[0].send_short(0, 8));
        }
        assert_eq!(sent.len(), 12, "one for each credit");
        cluster.nodes[1].mood = Mood::Polling;
        cluster.nodes[0].close(0);
        assert_eq!(cluster.wait_for_end(1, 1).received, sent);
    }
}

#[test]
fn short_sends_outlive_a_close_and_their_worker_despite_loss() {
    for (service, seed) in SERVICES.into_iter().flat_map(|service| (0..8).map(move |seed| (service, seed))) {
        let mut cluster = Cluster::new(service, 2, seed, 0.3, &[]);
        cluster.connect(0, 1, 0);
        cluster.until("nothing is left to post", |nodes| !nodes[0].engine.has_pending());
        let sent = [8, 900, 0].map(|length| cluster.nodes[0].send_short(0, length).unwrap());
        cluster.nodes[0].mood = Mood::Away;
        if seed % 2 == 0 {
            cluster.until("they arrive", |nodes| nodes[1].end(1).received.len() == sent.len());
        }
        cluster.nodes[0].engine.close_all();
        cluster.until("the sender may leave", |nodes| !nodes[0].engine.may_hold_frames());
        cluster.nodes.remove(0);
        assert_eq!(cluster.wait_for_end(0, 1).received, sent);
    }
}

#[test]
fn short_sends_to_a_dead_peer_end_the_lane_and_are_then_refused() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 15, 0.0, &[]);
        cluster.connect(0, 1, 0);
        cluster.nodes.pop();
        cluster.until("the lane ends", |nodes| {
            nodes[0].send_short(0, 8).is_none() && nodes[0].seen.has_ended(0)
        });
        assert_eq!(cluster.nodes[0].end(0).ended, Some(Status::ENDPOINT_TIMEOUT));
        assert_eq!(cluster.nodes[0].send_short(0, 8), None);
    }
}

#[test]
fn a_short_send_that_the_device_refuses_is_no_success() {
    for service in SERVICES {
        let mut cluster = Cluster::new(service, 2, 16, 0.0, &[]);
        cluster.connect(0, 1, 0);
        cluster.pass(Duration::from_millis(20));
        cluster.fabric.world().refuses_post = true;
        assert_eq!(cluster.nodes[0].send_short(0, 8), None);
        assert!(cluster.wait_for_end(0, 0).ended.unwrap().is_error());
    }
}

fn transfer<T>(operation: Operation, local: &mut T, remote: &mut T, local_handle: u64) -> Transfer {
    let (local, remote) = (std::ptr::from_mut(local).cast(), std::ptr::from_mut(remote) as u64);
    let (length, remote_key) = (size_of::<T>(), REMOTE_KEY.into());
    Transfer { operation, local, length, local_handle, remote, remote_key, token: Token(local_handle) }
}

#[test]
fn transfers_work_with_and_without_a_registration_while_the_peer_is_away() {
    for (service, handle) in [(Service::Rc, 0), (Service::Rc, 1), (Service::Dc, 0), (Service::Dc, 1)] {
        let mut cluster = Cluster::new(service, 2, 10, 0.0, TIGHT);
        cluster.nodes[1].mood = Mood::Away;
        cluster.dial(0, &cluster.address(1), 0);
        let (mut source, mut remote, mut copy) = ([5u8; 4096], [0; 4096], [0; 4096]);
        let (mut counter, mut old, mut older) = (40u64, 0, 0);
        cluster.transfer(0, 0, transfer(Operation::Write, &mut source, &mut remote, handle));
        cluster.transfer(0, 0, transfer(Operation::Read, &mut copy, &mut remote, handle));
        cluster.transfer(0, 0, transfer(Operation::FetchAdd(2), &mut older, &mut counter, handle));
        cluster.transfer(0, 0, transfer(Operation::CompareSwap(42, 9), &mut old, &mut counter, handle));
        cluster.until("they end", |nodes| nodes[0].seen.transfers.len() == 4);
        assert_eq!(cluster.nodes[0].seen.transfers, [(handle, Status::OK); 4]);
        assert_eq!((copy, older, old, counter), (source, 40, 42, 9));
    }
}

#[test]
fn a_refused_key_fails_the_transfer_and_then_both_ends_of_the_lane() {
    for service in [Service::Rc, Service::Dc, Service::Srd] {
        let mut cluster = Cluster::new(service, 2, 11, 0.0, &[]);
        cluster.connect(0, 1, 0);
        let (mut local, mut remote) = (1u64, 2);
        cluster.transfer(
            0,
            0,
            Transfer { remote_key: 0, ..transfer(Operation::Write, &mut local, &mut remote, 0) },
        );
        assert_eq!(cluster.wait_for_end(0, 0).ended, Some(Status::INVALID_ADDR));
        assert_eq!(cluster.wait_for_end(1, 1).ended, Some(Status::CONNECTION_RESET));
        assert_eq!((&cluster.nodes[0].seen.transfers[..], remote), (&[(0, Status::INVALID_ADDR)][..], 2));
    }
}

#[test]
fn after_close_a_transfer_is_neither_run_nor_reported() {
    for (service, peer) in
        [Service::Rc, Service::Dc].into_iter().flat_map(|s| [(s, Mood::Away), (s, Mood::Stopped)])
    {
        let mut cluster = Cluster::new(service, 2, 12, 0.0, &[("IB_RX_QUEUE_LEN", "16")]);
        cluster.connect(0, 1, 0);
        cluster.nodes[1].mood = peer;
        // A stopped peer runs out of buffers, and the read is stuck behind these.
        cluster.nodes[0].end(0).outgoing = vec![(1, Vec::new(), vec![0; 8000]); 20];
        cluster.pass(Duration::from_millis(100));
        let (mut local, mut remote) = (0u64, 1);
        cluster.transfer(0, 0, transfer(Operation::Read, &mut local, &mut remote, 1));
        cluster.nodes[0].close(0);
        let at_close = std::mem::replace(&mut local, 7);
        cluster.nodes[1].mood = Mood::Polling;
        let end = cluster.wait_for_end(1, 1);
        assert_eq!((local, cluster.nodes[0].seen.transfers.len()), (7, 0));
        assert_eq!((at_close == 1, end.received.len() == 20), (peer == Mood::Away, peer == Mood::Away));
    }
}

#[test]
fn a_read_never_overtakes_a_write() {
    let mut cluster = Cluster::new(Service::Srd, 2, 18, 0.0, &[]);
    cluster.connect(0, 1, 0);
    for round in 1..50 {
        let (mut source, mut remote, mut copy) = (round, 0, 0);
        cluster.transfer(0, 0, transfer(Operation::Write, &mut source, &mut remote, 1));
        cluster.transfer(0, 0, transfer(Operation::Read, &mut copy, &mut remote, 1));
        cluster.until("they end", |nodes| nodes[0].seen.transfers.len() == 2 * round);
        assert_eq!(copy, round);
    }
}

#[test]
fn a_lane_of_reliable_datagrams_outlasts_its_transfers() {
    for seed in 0..8 {
        let mut cluster = Cluster::new(Service::Srd, 2, seed, 0.0, &[]);
        cluster.connect(0, 1, 0);
        let (mut local, mut remote) = ([0u64; 100], 1);
        for (at, word) in local.iter_mut().enumerate() {
            let read = transfer(Operation::Read, word, &mut remote, 1);
            cluster.transfer(
                0,
                0,
                Transfer { remote_key: if at == 0 { 0 } else { read.remote_key }, ..read },
            );
        }
        cluster.until("the lane ends", |nodes| nodes[0].seen.has_ended(0));
        assert_eq!(cluster.nodes[0].seen.transfers.len(), local.len());
    }
    // A device that does not end them is stopped.
    let mut cluster = Cluster::new(Service::Srd, 2, 19, 0.0, &[]);
    cluster.connect(0, 1, 0);
    cluster.fabric.world().is_stalled = true;
    let (mut local, mut remote) = (0u64, 1);
    cluster.transfer(0, 0, transfer(Operation::Read, &mut local, &mut remote, 1));
    cluster.nodes[0].close(0);
    cluster.fabric.world().is_stalled = false;
    cluster.pass(Duration::from_millis(20));
    assert_eq!((local, cluster.nodes[0].seen.transfers.len()), (0, 0));
}

/// Accepts every lane, and expects nothing of what it is told.
struct Indifferent;

impl Sink for Indifferent {
    fn accept(&mut self, _: Lane, _: &Hello) -> Result<Token, Status> {
        Ok(Token(0))
    }

    fn established(&mut self, _: Token) {}
    fn frame(&mut self, _: Token, _: Frame<'_>) {}
    fn ended(&mut self, _: Token, _: Status) {}
    fn transferred(&mut self, _: Token, _: Status) {}
}

#[test]
fn damaged_packets_leave_a_worker_able_to_serve_others() {
    for (service, seed) in SERVICES.into_iter().flat_map(|service| (0..4).map(move |seed| (service, seed))) {
        let mut cluster = Cluster::new(service, 2, seed, 0.0, &[]);
        cluster.fabric.world().damage = 0.2;
        for number in 0..30 {
            cluster.dial(0, &cluster.address(1), number);
            cluster.nodes[0].end(u64::from(number) * 2).outgoing = cluster.messages(10);
        }
        for _ in 0..2000 {
            cluster.fabric.world().step();
            for node in &mut cluster.nodes {
                node.send_what_fits();
                node.engine.tick(&mut Indifferent);
            }
        }
        cluster.fabric.world().damage = 0.0;
        cluster.nodes.remove(0);
        cluster.add(service, &[], usize::MAX);
        cluster.dial(1, &cluster.address(0), 99);
        cluster.nodes[0].mood = Mood::Stopped;
        while !cluster.nodes[1].end(198).established {
            assert!(cluster.fabric.world().now < Duration::from_secs(60), "{service:?}, seed {seed}");
            cluster.nodes[0].engine.tick(&mut Indifferent);
            cluster.step();
        }
    }
}
