//! What endpoints cost that are never used, as most are in a large job.

use std::fs;
use std::time::{Duration, Instant};

use ucx_core::Status;
use ucx_core::raw::*;

use crate::alone;
use crate::pair::{Medium, Pair};

const ACTIVE: usize = 100;

/// The bytes that the allocator has given out, with its own books.
fn heap() -> usize {
    // SAFETY: it has no conditions.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

/// The bytes of the pages that `work` reads or writes.
fn touched_by(work: impl FnOnce()) -> usize {
    fs::write("/proc/self/clear_refs", "1").unwrap();
    work();
    let summary = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = summary.lines().find_map(|line| line.strip_prefix("Referenced:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// The heap that a worker takes with so many idle endpoints among the active ones, and the memory that it touches for
/// their messages, for its timers, and for their failure.
fn costs(idle: usize) -> (usize, usize) {
    let pair = &mut Pair::new(Medium::Rdma, 1, &[]);
    let (context, before) = (pair.workers[1].context().clone(), heap());
    let mut connect = |number| {
        if number > 0 {
            let stranger = Worker::new(&context, Default::default()).unwrap().address(false);
            return pair.workers[0].connect(stranger, false).unwrap();
        }
        let partner = pair.workers[1].address(false);
        pair.workers[0].connect(partner, false).unwrap()
    };
    let active: Vec<_> =
        (0..ACTIVE).map(|_| (0..=idle / ACTIVE).rev().map(&mut connect).last().unwrap()).collect();
    let (sent, into) = (pair.noise(100), pair.noise(100));
    let round = |pair: &mut Pair| {
        for &id in &active {
            let send = pair.start(0, |worker, _, done| worker.tag_send(id, 1, true, sent.0.into(), done));
            pair.start(1, |worker, _, done| worker.tag_receive(1, !0, into.0, done));
            assert_eq!(pair.wait(send), Status::OK);
        }
        let flush = pair.start(0, |worker, _, done| worker.flush(done));
        assert_eq!(pair.wait(flush), Status::OK);
    };
    round(pair);
    let held = heap() - before;
    let touched = touched_by(|| {
        round(pair);
        pair.network.state.lock().unwrap().cut();
        let deadline = Instant::now() + Duration::from_secs(60);
        while active.iter().any(|&id| pair.workers[0].check(id).is_ok()) {
            assert!(Instant::now() < deadline);
            pair.workers[0].progress();
        }
    });
    (held, touched)
}

#[test]
fn an_idle_endpoint_takes_256_bytes_and_nothing_ever_looks_at_it() {
    const IDLE: usize = 100_000 - ACTIVE;
    alone(|| {
        // SAFETY: it takes no pointer. One huge page would count as touched as a whole.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) };
        let (few, many) = (costs(0), costs(IDLE));
        let (each, more_touched) = ((many.0 - few.0) / IDLE, many.1.saturating_sub(few.1));
        eprintln!("{each} bytes for each idle endpoint; {more_touched} more bytes are touched");
        assert!(each <= 256);
        // The active ones lie on pages of their own, in each of a few tables. A look at all would take 7 MB.
        assert!(more_touched < ACTIVE * 10 * 4096);
    })
}
