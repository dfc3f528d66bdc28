//! Many peers, many messages, and what the short path costs, on shared memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_core::Status;
use ucx_core::config::Config;
use ucx_core::raw::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// One worker that receives, and others that each have an endpoint to it.
struct Star {
    centre: Worker,
    senders: Vec<(Worker, EndpointId)>,
}

impl Star {
    fn new(senders: usize, may_sleep: bool) -> Self {
        let context: Arc<Context> =
            Context::new(&Config::default().with("TLS", "posix").unwrap(), Default::default()).unwrap();
        let mut centre = Worker::new(&context, WorkerOptions { may_sleep, ..Default::default() }).unwrap();
        let sender = |_| {
            let mut worker = Worker::new(&context, Default::default()).unwrap();
            let endpoint = worker.connect(centre.address(false), false).unwrap();
            (worker, endpoint)
        };
        Self { senders: (0..senders).map(sender).collect(), centre }
    }

    /// Sends the tag as its own data.
    fn send(&mut self, from: usize, tag: u64) {
        let ((worker, endpoint), data) = (&mut self.senders[from], tag.to_ne_bytes());
        // SAFETY: the data and the request are done with before this returns.
        unsafe {
            let (request, completion) = worker.new_request().unwrap();
            worker.tag_send(*endpoint, tag, false, Span::new(data.as_ptr(), 8).into(), completion);
            while request.status() == Status::IN_PROGRESS {
                _ = (self.centre.progress(), worker.progress());
            }
            worker.release(request);
        }
    }

    fn receive(&mut self, tag: u64, mask: u64, meanwhile: impl FnOnce(&mut Self)) -> u64 {
        let (mut data, deadline) = (0u64, Instant::now() + Duration::from_secs(20));
        // SAFETY: as in `send`.
        unsafe {
            let (request, completion) = self.centre.new_request().unwrap();
            self.centre.tag_receive(tag, mask, Span::new((&raw mut data).cast(), 8), completion);
            meanwhile(self);
            while request.status() == Status::IN_PROGRESS {
                assert!(Instant::now() < deadline, "{tag} never came");
                self.centre.progress();
            }
            self.centre.release(request);
        }
        data
    }

    /// Lets enough reviews pass for idle lanes to leave the poll set, and for senders to get the doorbell.
    fn idle(&mut self) {
        for _ in 0..5 {
            std::thread::sleep(Duration::from_micros(1100));
            for _ in 0..64 {
                self.centre.progress();
                self.senders.iter_mut().for_each(|(worker, _)| _ = worker.progress());
            }
        }
    }
}

#[test]
fn an_idle_lane_is_heard_in_the_very_next_progress() {
    let mut star = Star::new(80, false);
    (0..80).for_each(|from| assert_eq!(star.receive(0, 0, |star| star.send(from, from as u64)), from as u64));
    for from in [3, 67, 3, 79, 0] {
        star.idle();
        star.send(from, 1000);
        star.centre.progress();
        assert!(star.centre.probe(1000, !0, false).is_some());
        assert_eq!(star.receive(1000, !0, |_| ()), 1000);
    }
}

#[test]
fn any_of_many_senders_wakes_a_sleeping_worker() {
    let (mut star, mut random) = (Star::new(70, true), fastrand::Rng::with_seed(1));
    for round in 0..200 {
        if round % 40 == 39 {
            star.idle();
        }
        while !star.centre.arm() {
            star.centre.progress();
        }
        let wakeup = star.centre.wakeup().unwrap().clone();
        let is_ready = || {
            rustix::event::poll(
                &mut [rustix::event::PollFd::new(&*wakeup, rustix::event::PollFlags::IN)],
                Some(&Default::default()),
            ) == Ok(1)
        };
        assert!(!is_ready());
        star.send(random.usize(..70), round);
        assert!(is_ready());
        assert_eq!(star.receive(0, 0, |_| ()), round);
    }
}

#[test]
fn short_messages_do_not_allocate() {
    let mut star = Star::new(1, false);
    let mut traffic = || {
        for tag in 0..2000 {
            star.receive(tag, !0, |star| star.send(0, tag));
            star.send(0, tag);
            star.centre.progress();
            star.receive(tag, !0, |_| ());
        }
        ALLOCATIONS.get()
    };
    assert_eq!(traffic(), traffic());
}

/// A search that walked the queue would take hours.
#[test]
fn a_deep_queue_of_unexpected_messages_drains_newest_first() {
    const COUNT: u64 = 300_000;
    let mut star = Star::new(1, false);
    (0..COUNT).for_each(|number| star.send(0, number << 8 | 5));
    (0..COUNT).rev().for_each(|number| assert_eq!(star.receive(number << 8, !0xff, |_| ()), number << 8 | 5));
}

#[test]
fn a_flood_on_shared_memory_does_not_starve_tcp() {
    let config = Config::default().with("TLS", "posix,tcp").unwrap().with("NET_DEVICES", "lo").unwrap();
    let context = Context::new(&config, Default::default()).unwrap();
    let mut centre = Worker::new(&context, Default::default()).unwrap();
    let senders = [false, true].map(|network_only| {
        let mut worker = Worker::new(&context, Default::default()).unwrap();
        let endpoint = worker.connect(centre.address(network_only), false).unwrap();
        (worker, endpoint)
    });
    let mut star = Star { centre, senders: senders.into() };
    (0..2).for_each(|from| assert_eq!(star.receive(1, !0, |star| star.send(from, 1)), 1));
    let mut prompt_rounds = 0;
    for round in 0..60 {
        // The first rounds call progress in quick succession, and the later ones rarely.
        let pause = Duration::from_millis(if round < 20 { 0 } else { 2 });
        star.send(1, 2);
        std::thread::sleep(Duration::from_millis(5));
        let has_come = |star: &mut Star| {
            star.send(0, 3);
            std::thread::sleep(pause);
            star.centre.progress();
            star.centre.probe(2, !0, false).is_some()
        };
        let calls = (1..100).find(|_| has_come(&mut star));
        assert!(calls.is_some_and(|calls| calls <= 8), "{round}: {calls:?}");
        prompt_rounds += u32::from(round >= 20 && calls == Some(1));
        assert_eq!(star.receive(2, !0, |_| ()), 2);
    }
    assert!(prompt_rounds >= 20, "a rare call found the message in only {prompt_rounds} rounds of 40");
}

#[test]
fn an_idle_worker_under_a_lock_leaves_its_yield_to_the_caller() {
    let context = Star::new(0, false).centre.context().clone();
    for is_locked in [false, true] {
        let mut worker = Worker::new(&context, WorkerOptions { is_locked, ..Default::default() }).unwrap();
        assert_eq!((0..100_000).any(|_| worker.progress() == 0 && worker.should_yield()), is_locked);
    }
}
