//! A test in which daemons move the data; see [`crate::daemon`].

use serde_json::json;
use ucx_core::Context;
use ucx_core::config::Config;

use super::meter::Meter;
use super::session::{Outcome, Role, Seat};
use crate::daemon::{Caller, Order};
use crate::{Doing, Result, bail, payload};

pub fn run(config: &Config, seat: &Seat) -> Result {
    let (test, slots) = (&seat.planned.test, seat.planned.shape.window);
    let (Some(local), Some(remote), Role::Client | Role::Server) =
        (test.local_daemon, test.remote_daemon, seat.role)
    else {
        bail!("daemons need a client and a server, not -l");
    };
    let (sends, size) = (seat.role == Role::Client, test.size());
    let context = Context::new(config)?;
    let (worker, memory) = (context.worker()?, context.allocate(size * slots)?);
    let ours = fastrand::u64(..);
    let session = ours ^ seat.introduce(json!(ours))?.as_u64().unwrap_or_default();
    let (caller, address) = if sends { (Caller::Sender, local) } else { (Caller::Receiver, remote) };
    let using = format!("use the daemon at {address}");
    let daemon = worker.dial(address, None).doing(&using)?;
    let order = Order { caller, session, size, slots, key: memory.key(), other: remote };
    crate::tasks::Tasks::default().run(order.send(&daemon)).doing(&using)?;

    let (warmup, total) = (test.warmup(), test.warmup() + test.iterations());
    let (mut meter, mut signal, mut posted) = (Meter::start(size, 1), vec![0], 0);
    let mut message = vec![0; if test.verify { size } else { 0 }];
    let offset = |number: u64| (number % slots as u64) as usize * size;
    for number in 0..total {
        if number == warmup {
            meter = Meter::start(size, 1);
        }
        while posted < total.min(number + slots as u64) {
            if sends && test.verify {
                payload::fill(&mut message, posted);
                memory.write(offset(posted), &message)?;
            }
            signal = daemon.write(signal).wait().doing(&using)?;
            posted += 1;
        }
        signal = daemon.read(signal).wait().doing(&using)?;
        if !sends && test.verify {
            memory.read(offset(number), &mut message)?;
            payload::check(&message, number)?;
        }
        if meter.lap() {
            seat.report(&meter.read());
        }
    }
    seat.finish(Outcome { reading: meter.read(), protocol: format!("through {local} and {remote}") }, || {
        _ = worker.progress()
    });
    Ok(())
}
