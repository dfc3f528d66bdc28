//! The tables of docs/ordering.md, for each pair of operations at random sizes, with a target that comes and goes.

use std::sync::Arc;

use ucx_core::Status;
use ucx_core::raw::*;

use crate::pair::{ALL_MEDIA, Data, Medium, Pair};
use crate::{allocator, for_each_pair};

const REGION: usize = 700_008;
/// Up to this length, a message is never a rendezvous.
const EAGER: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Tag,
    Active,
    Stream,
    Put,
    Get,
    Add,
    FetchAdd,
}

use Kind::*;

const KINDS: [Kind; 7] = [Tag, Active, Stream, Put, Get, Add, FetchAdd];

impl Kind {
    fn is_access(self) -> bool {
        !matches!(self, Tag | Active | Stream)
    }
}

/// Memory of side 1.
#[derive(Clone)]
struct Window {
    data: Data,
    key: Arc<RemoteKey>,
    is_allocated: bool,
    _region: Arc<Region>,
}

/// An operation of side 0. Its bytes go from `source` to `sink`, where each differs from what was there.
struct Operation {
    kind: Kind,
    source: Data,
    sink: Data,
    wanted: Vec<u8>,
    request: Option<Request>,
    receive: Option<Request>,
    /// The id of an active message.
    number: u16,
    window: Window,
}

struct Scene<'a> {
    pair: &'a mut Pair,
    windows: [Window; 4],
    /// The active messages that side 1 has taken.
    handled: Vec<u16>,
    count: u16,
    /// For so many more steps, side 1 makes no call.
    away: u32,
}

fn overwrite(data: Data, bytes: impl IntoIterator<Item = u8>) {
    let bytes: Vec<u8> = bytes.into_iter().collect();
    // SAFETY: `part` checks the range, and no worker runs meanwhile.
    unsafe { data.part(0, bytes.len()).start().copy_from(bytes.as_ptr(), bytes.len()) };
}

/// Comparing a few dozen places of a long buffer after every step is as telling as comparing all.
fn samples(length: usize) -> impl Iterator<Item = usize> {
    (0..length).step_by(length / 40 + 1).chain([length - 1])
}

impl Operation {
    fn arrivals(&self) -> impl Iterator<Item = bool> {
        samples(self.wanted.len()).map(|at| Data(self.sink.part(at, 1)).bytes()[0] == self.wanted[at])
    }

    fn has_ended(&self) -> bool {
        self.request.is_none_or(|request| request.status() != Status::IN_PROGRESS)
    }
}

impl<'a> Scene<'a> {
    fn new(pair: &'a mut Pair) -> Self {
        let windows = [false, false, true, true].map(|is_allocated| {
            let heap = pair.keep(vec![0; REGION]);
            let backing =
                if is_allocated { Backing::of_kind(MemoryKind::Host, REGION) } else { Backing::Lent(heap.0) };
            let (region, key) = pair.open(backing);
            Window { data: Data(region.span()), key, is_allocated, _region: region }
        });
        Self { pair, windows, handled: Vec::new(), count: 0, away: 0 }
    }

    /// One of two windows, which the other value of `slot` never gives.
    fn window(&mut self, slot: usize) -> Window {
        self.windows[2 * self.pair.random.usize(..2) + slot].clone()
    }

    /// Sets the buffers up and posts the receive.
    fn prepare(&mut self, kind: Kind, window: Window, longest: usize) -> Operation {
        let length = if matches!(kind, Add | FetchAdd) { 8 } else { self.pair.length().clamp(8, longest) };
        let (local, remote) = (self.pair.keep(vec![0; length]), Data(window.data.part(0, length)));
        let (source, sink) = match kind {
            Tag | Active | Stream => (self.pair.keep(vec![0; length]), local),
            Put | Add | FetchAdd => (local, remote),
            Get => (remote, local),
        };
        self.count += 1;
        let wanted = vec![(self.count % 100 + 1) as u8; length];
        overwrite(source, wanted.clone());
        overwrite(sink, vec![0; length]);
        let (number, whole) = (self.count, StreamReceive::WHOLE_BUFFER);
        let receive = matches!(kind, Tag | Stream).then(|| {
            self.pair.start(1, |worker, endpoint, done| match kind {
                Tag => worker.tag_receive(number.into(), !0, sink.0, done),
                _ => worker.stream_receive(endpoint, whole, sink.0.into(), done),
            })
        });
        Operation { kind, source, sink, wanted, request: None, receive, number, window }
    }

    /// By the short path, if that takes it.
    fn issue(&mut self, operation: &mut Operation) {
        let Operation { kind, source, sink, number, ref window, .. } = *operation;
        let (bytes, is_short) = (source.bytes(), self.pair.random.bool());
        let send = ActiveSend { id: number, delivery: Delivery::Eager, ..ActiveSend::default() };
        let (worker, endpoint) = (&mut self.pair.workers[0], self.pair.endpoints[0]);
        let operand = u64::from_ne_bytes(*bytes.first_chunk().unwrap());
        let add = RemoteAccess::Atomic(Atomic { op: AtomicOp::Add, width: 8, operand, compare: 0 });
        operation.request = match kind {
            Tag if is_short && worker.try_tag_send(endpoint, number.into(), &bytes) => None,
            Active if is_short && worker.try_active_send(endpoint, send, &bytes) => None,
            Stream if is_short && worker.try_stream_send(endpoint, &bytes) => None,
            Tag | Active | Stream => Some(self.pair.start(0, |worker, endpoint, done| match kind {
                Tag => worker.tag_send(endpoint, number.into(), false, source.0.into(), done),
                Active => worker.active_send(endpoint, send, source.0.into(), done),
                _ => worker.stream_send(endpoint, source.0.into(), done),
            })),
            Put => Some(self.pair.access(RemoteAccess::Put, &window.key, sink.0, source.0)),
            Get => Some(self.pair.access(RemoteAccess::Get, &window.key, source.0, sink.0)),
            Add => Some(self.pair.access(add, &window.key, sink.0, Span::EMPTY)),
            FetchAdd => Some(self.pair.access(add, &window.key, sink.0, source.0)),
        };
    }

    /// One call of either side. Side 1 takes its active messages some time after they have come.
    fn step(&mut self) {
        self.away = self.away.saturating_sub(1);
        match self.pair.random.u8(..) {
            0 => self.away = self.pair.random.u32(..400),
            1..140 => _ = self.pair.workers[0].progress(),
            _ if self.away > 0 => _ = self.pair.workers[0].progress(),
            140..230 => _ = self.pair.workers[1].progress(),
            _ => self.handled.extend(self.pair.take_actives(1).iter().map(|message| message.id)),
        }
    }

    #[track_caller]
    fn until(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(20);
        while !is_over(self) {
            assert!(std::time::Instant::now() < deadline, "stuck");
            self.step();
        }
    }

    fn has_begun(&self, operation: &Operation) -> bool {
        self.handled.contains(&operation.number) || operation.arrivals().any(|has_arrived| has_arrived)
    }

    fn has_taken_effect(&self, operation: &Operation) -> bool {
        self.handled.contains(&operation.number) || operation.arrivals().all(|has_arrived| has_arrived)
    }

    /// Flushes, and checks all bytes.
    fn finish(&mut self, operations: &[&Operation]) {
        let flush = self.pair.start(0, |worker, _, done| worker.flush(done));
        self.until(|_| flush.status() != Status::IN_PROGRESS);
        self.pair.network.state.lock().unwrap().land(0);
        for &operation in operations {
            let is_rendezvous = operation.kind == Tag && operation.wanted.len() > EAGER;
            assert!(is_rendezvous || operation.has_ended(), "a flush has overtaken a {:?}", operation.kind);
            assert!(
                !operation.kind.is_access() || operation.sink.bytes() == operation.wanted,
                "{:?}",
                operation.kind
            );
        }
        for &operation in operations {
            let is_received = || operation.receive.is_none_or(|receive| receive.status() == Status::OK);
            self.until(|scene| operation.has_ended() && is_received() && scene.has_taken_effect(operation));
            assert!(operation.kind == Active || operation.sink.bytes() == operation.wanted);
            assert_eq!(
                [flush.status(), operation.request.map_or(Status::OK, Request::status)],
                [Status::OK; 2]
            );
        }
    }
}

/// Whether side 1's worker carries the access out.
fn is_served(medium: Medium, access: &Operation) -> bool {
    let is_atomic = matches!(access.kind, Add | FetchAdd);
    match medium {
        Medium::Messages | Medium::Tcp => true,
        Medium::Rdma => false,
        Medium::Shm => !access.window.is_allocated,
        Medium::SingleCopy(_) => is_atomic && !access.window.is_allocated,
    }
}

fn fenced(scene: &mut Scene<'_>, medium: Medium, kinds: [Kind; 2]) {
    let [early, late] = [0, 1].map(|slot| scene.window(slot));
    let mut first = scene.prepare(kinds[0], early, if kinds[0] == Tag { EAGER } else { REGION });
    let mut second = scene.prepare(kinds[1], late, REGION);
    scene.issue(&mut first);
    (0..scene.pair.random.u8(..3).pow(3)).for_each(|_| scene.step());
    scene.pair.workers[0].fence();
    scene.issue(&mut second);
    // A handler's work must show in what a later get reads.
    let is_rewritten = kinds == [Active, Get] && is_served(medium, &second);
    scene.until(|scene| {
        if is_rewritten {
            let byte = if scene.has_taken_effect(&first) { second.wanted[0] } else { 0xee };
            overwrite(second.source, vec![byte; second.wanted.len()]);
        }
        scene.has_begun(&second) || (is_rewritten && second.has_ended())
    });
    let holds = match first.kind {
        Tag | Active | Stream if second.kind.is_access() && !is_served(medium, &second) => first.has_ended(),
        Get => first.has_ended(),
        _ => scene.has_taken_effect(&first),
    };
    assert!(holds, "{kinds:?}, {} and {} bytes", first.wanted.len(), second.wanted.len());
    scene.finish(&[&first, &second]);
}

fn for_each_scene(seeds: u64, test: impl Fn(&mut Scene<'_>, Medium)) {
    for medium in ALL_MEDIA {
        for_each_pair(&[medium], seeds, &[], |pair| test(&mut Scene::new(pair), medium));
    }
    for_each_pair(&[Medium::Rdma], seeds, &[("ATOMIC_MODE", "device")], |pair| {
        test(&mut Scene::new(pair), Medium::Rdma)
    });
}

#[test]
fn a_fence_orders_each_pair_of_operations() {
    for_each_scene(4, |scene, medium| {
        for first in KINDS {
            KINDS.into_iter().for_each(|second| fenced(scene, medium, [first, second]));
        }
    });
}

#[test]
fn a_fence_holds_across_rails() {
    for_each_pair(&[Medium::Rdma], 4, &[], |pair| {
        let scene = &mut Scene::new(pair);
        for second in [Tag, Put, Put, Get].repeat(15) {
            fenced(scene, Medium::Rdma, [Put, second]);
        }
        assert!(scene.pair.network.state.lock().unwrap().carried[1] > 1 << 20);
    });
}

#[test]
fn with_no_fence_an_access_follows_a_write_to_its_bytes_that_has_ended() {
    for_each_scene(3, |scene, _| {
        for [first, second] in [[Put, Get], [Add, Get], [Put, Put], [Add, Put]].repeat(10) {
            let window = scene.window(0);
            let mut later = scene.prepare(second, window.clone(), REGION);
            let mut write = scene.prepare(first, window, REGION);
            let common = write.wanted.len().min(later.wanted.len());
            scene.issue(&mut write);
            scene.until(|_| write.has_ended());
            scene.issue(&mut later);
            if second == Get {
                later.wanted[..common].copy_from_slice(&write.wanted[..common]);
            } else {
                write.wanted[..common].copy_from_slice(&later.wanted[..common]);
            }
            scene.finish(&[&write, &later]);
        }
    });
}

#[test]
fn with_no_fence_a_write_follows_a_get_of_its_bytes() {
    for_each_scene(2, |scene, _| {
        for _ in 0..15 {
            let window = scene.window(0);
            let mut put = scene.prepare(Put, window.clone(), REGION);
            let mut get = scene.prepare(Get, window, REGION);
            scene.issue(&mut get);
            scene.issue(&mut put);
            scene.finish(&[&get, &put]);
        }
    });
}

#[test]
fn past_the_budget_a_flush_or_a_close_ends_only_with_its_sends_and_holds_nothing_up() {
    for is_closing in [false, true] {
        for_each_pair(&ALL_MEDIA, 2, &[("UNEXPECTED_BUDGET", "40k")], |pair| {
            let sent: Vec<_> = (0..60).map(|_| pair.noise(3000)).collect();
            let wanted: Vec<_> = sent.iter().map(|data| data.bytes()).collect();
            for data in &sent {
                pair.start(0, |worker, endpoint, done| {
                    worker.tag_send(endpoint, 1, false, data.0.into(), done)
                });
                (0..10).for_each(|_| pair.jiggle());
            }
            let flush = (!is_closing)
                .then(|| pair.start(0, |worker, endpoint, done| worker.flush_endpoint(endpoint, done)));
            pair.start(0, |worker, endpoint, done| {
                worker.tag_send(endpoint, 2, false, Span::EMPTY.into(), done)
            });
            let end =
                flush.unwrap_or_else(|| pair.start(0, |worker, endpoint, done| worker.close(endpoint, done)));
            let (last, _) = pair.receive(1, 2, 0);
            assert_eq!(pair.wait(last), Status::OK);
            for wanted in wanted {
                if end.status() == Status::OK {
                    sent.iter().for_each(|&data| overwrite(data, [0; 3000]));
                }
                let (receive, got) = pair.receive(1, 1, 3000);
                assert!(pair.wait(receive) == Status::OK && got.bytes() == wanted);
            }
            assert_eq!(pair.wait(end), Status::OK);
        });
    }
}

#[test]
fn a_fence_keeps_a_message_behind_a_stream_that_is_paused() {
    for_each_pair(&ALL_MEDIA, 2, &[("UNEXPECTED_BUDGET", "40k")], |pair| {
        let (sent, got) = (pair.noise(12 << 20), pair.keep(vec![0; 12 << 20]));
        let write = pair.start(0, |worker, endpoint, done| worker.stream_send(endpoint, sent.0.into(), done));
        pair.workers[0].fence();
        pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, Span::EMPTY.into(), done));
        let (receive, _) = pair.receive(1, 1, 0);
        (0..5000).for_each(|_| pair.jiggle());
        assert!(receive.status() == Status::IN_PROGRESS || write.status() == Status::OK);
        let whole = StreamReceive::WHOLE_BUFFER;
        let read = pair
            .start(1, |worker, endpoint, done| worker.stream_receive(endpoint, whole, got.0.into(), done));
        assert_eq!([pair.wait(receive), read.status()], [Status::OK; 2]);
    });
}

#[test]
fn after_a_failed_allocation_no_later_message_passes_for_the_lost_one() {
    for_each_pair(&ALL_MEDIA, 4, &[], |pair| {
        let sent = [3001, 20, 3002].map(|length| pair.noise(length));
        for data in sent {
            let send = pair
                .start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, data.0.into(), done));
            pair.wait_alone(0, send);
        }
        // The simulated network's own copies of a frame are made by then, or have other sizes.
        allocator::refuse_once(Some(3001));
        pair.until(|pair| pair.workers[1].check(pair.endpoints[1]).is_err());
        assert!(!allocator::refuse_once(None));
        assert!(pair.workers[1].probe(1, !0, false).is_none());
    });
}
