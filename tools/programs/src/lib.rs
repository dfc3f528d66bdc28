//! One thread's side of a `ucx_perftest` test: set-up, warm-up, and the loop that is timed. It is here and not
//! in `ucx-tools`, because only this crate is optimised before the link as well as in it.

mod buffers;
mod traffic;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde_json::json;
use ucx_core::config::AtomicMode;
use ucx_core::raw::{Address, Context, Worker, WorkerOptions};

use self::buffers::Buffers;
use self::traffic::Traffic;
use ucx_tools::perftest::cli::{Operation, Pattern, Threading, Wait};
use ucx_tools::perftest::{Meter, Outcome, Role, Seat};
use ucx_tools::{Result, bail};

pub fn run(context: &Arc<Context>, seat: &Seat) -> Result {
    let (test, shape) = (&seat.planned.test, seat.planned.shape);
    // Unchecked messages share one buffer, as in the C implementation's tool, so that figures compare.
    let slots = if test.verify { shape.window } else { 1 };
    let is_one_sided = shape.operation.is_one_sided();
    let [sending, receiving] = test.is_scattered();
    let [source, destination] = test.memories();
    let mut local = Buffers::new(context, test, (sending, source), slots, false)?;
    let mut target = Buffers::new(context, test, (receiving, destination), slots, is_one_sided)?;
    local.populate();
    if !test.nonblocking_map {
        target.populate();
    }
    if test.verify && shape.operation == Operation::Get {
        (0..slots as u64).try_for_each(|slot| target.fill(slot))?;
    }
    let mut worker =
        Worker::new(context, WorkerOptions { may_sleep: test.wait == Wait::Sleep, ..Default::default() })?;
    let card = seat.introduce(json!((worker.address(false).pack(), target.key())))?;
    let (address, (start, key)): (Vec<u8>, (u64, Vec<u8>)) = serde_json::from_value(card)?;
    let endpoint = worker.connect(Address::unpack(&address)?, false)?;
    if test.error_handling {
        worker.watch(endpoint);
    }
    let remote = is_one_sided.then(|| worker.unpack_key(endpoint, &key)).transpose()?.map(|key| (start, key));
    let is_mapped = remote.as_ref().is_some_and(|(start, key)| key.pointer(*start).is_ok());
    let mut traffic = Traffic::new(worker, endpoint, &seat.planned, &mut local, &mut target, remote);
    traffic.barrier()?;

    let is_passive = test.passive_target && is_one_sided && shape.pattern != Pattern::PingPong;
    let info = traffic.describe()?;
    if let Some(copier) = test.copier().filter(|&copier| info.single_copy.as_deref() != Some(copier)) {
        bail!("cannot use {copier}: {}", info.passed_over.join("; "));
    }
    let device_does_it = !shape.operation.is_atomic() || context.config().atomic_mode == AtomicMode::Device;
    if is_passive
        && !is_mapped
        && !(device_does_it && info.devices.iter().all(|device| device.traits.memory_domain != 0))
    {
        bail!("-o cannot work: this transport needs the target's processor for this test");
    }
    let idles = is_passive && seat.role == Role::Server;
    let mut meter = Meter::start(0, 1);
    let (warmup, total) = (test.warmup(), test.warmup() + test.iterations());
    for numbers in [0..warmup, warmup..total].into_iter().filter(|_| !idles) {
        meter = Meter::start(test.size(), if shape.pattern == Pattern::PingPong { 2 } else { 1 });
        if test.thread_mode == Threading::Multi {
            let lock = Mutex::new(());
            iterate(&mut traffic, seat, numbers, &mut meter, || lock.lock())?;
        } else {
            iterate(&mut traffic, seat, numbers, &mut meter, || ())?;
        }
        traffic.flush()?;
        // A flood has not been measured until its last message has been received.
        if shape.pattern == Pattern::Flood && !is_one_sided {
            traffic.barrier()?;
        }
    }
    let reading = meter.read();
    if !is_passive {
        traffic.barrier()?;
    }
    if test.verify && seat.role != Role::Client {
        traffic.check_target(total)?;
    }
    let protocol = traffic.protocol(is_mapped)?;
    seat.finish(Outcome { reading, protocol }, || {
        if !idles {
            traffic.progress()
        }
    });
    Ok(())
}

/// Each operation runs with what `hold` returns.
fn iterate<Held>(
    traffic: &mut Traffic,
    seat: &Seat,
    numbers: Range<u64>,
    meter: &mut Meter,
    hold: impl Fn() -> Held,
) -> Result {
    let shape = seat.planned.shape;
    let is_ping_pong = shape.pattern == Pattern::PingPong;
    let starts = seat.role != Role::Server;
    let answers = is_ping_pong && !starts;
    let receives = is_ping_pong || (seat.role != Role::Client && !shape.operation.is_one_sided());
    if !starts && !receives {
        return Ok(());
    }
    let end = numbers.end;
    for number in numbers {
        if receives {
            let _held = hold();
            traffic.post_receives(end.min(number + shape.window as u64))?;
        }
        if starts {
            let _held = hold();
            traffic.send(number)?;
        }
        if receives {
            let _held = hold();
            traffic.receive(number)?;
        }
        if answers {
            let _held = hold();
            traffic.send(number)?;
        }
        if meter.lap() {
            seat.report(&meter.read());
        }
    }
    Ok(())
}
