//! Proves a transport on the device at hand: it dials itself, and checks every kind of request that it makes.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{slice, thread};

use ucx_ib::device::RdmaDevice;
use ucx_ib::engine::Engine;
use ucx_ib::events;
use ucx_ib::hca::Hca;
use ucx_ib::nic::Side;
use ucx_ib::options::Options;
use ucx_ib::verbs::sys::*;
use ucx_plugin_api::{
    Device, Dial, Frame, Hello, Lane, Operation, Result, Sent, Sink, Status, Token, Transfer, fail,
};

use crate::data_path::DirectVerbs;

/// The pauses after which a step has failed. Counting them, not the clock, is fair to a process that was stopped.
const PAUSES: usize = 3000;
const PAUSE: Duration = Duration::from_millis(1);
const SPIN: Duration = Duration::from_micros(200);

/// Frames enough to wrap every ring of the small queues below, from the shortest to beyond any inline limit.
const FRAMES: usize = 48;
const BLOCK: usize = 1024;

#[derive(Default)]
struct Witness {
    bytes: Vec<u8>,
    transfers: usize,
    failure: Option<Status>,
}

impl Sink for Witness {
    fn accept(&mut self, _: Lane, _: &Hello) -> Result<Token, Status> {
        Ok(Token(0))
    }

    fn established(&mut self, _: Token) {}

    fn frame(&mut self, _: Token, frame: Frame<'_>) {
        self.bytes.extend(frame.body);
    }

    fn ended(&mut self, _: Token, status: Status) {
        self.failure.get_or_insert(status);
    }

    fn transferred(&mut self, _: Token, status: Status) {
        self.transfers += 1;
        self.failure = self.failure.or(status.check().err());
    }
}

struct Trial {
    engine: Engine<Hca<DirectVerbs>>,
    witness: Witness,
    lane: usize,
}

impl Trial {
    fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) -> Result<()> {
        let (start, mut pauses) = (Instant::now(), 0);
        while !done(self) {
            self.engine.progress(&mut self.witness);
            self.engine.tick(&mut self.witness);
            if let Some(status) = self.witness.failure {
                fail!(IO_ERROR, "{what} failed: {status}");
            } else if pauses == PAUSES {
                fail!(TIMED_OUT, "{what} did not finish");
            } else if start.elapsed() > SPIN {
                pauses += 1;
                thread::sleep(PAUSE);
            }
        }
        Ok(())
    }

    fn send(&mut self, frames: impl Iterator<Item = usize>) -> Result<()> {
        let mut sent = self.witness.bytes.clone();
        for number in frames {
            let body: Vec<u8> = (0..number * number / 3 + 1).map(|at| (at * 7 + number) as u8).collect();
            let mut rest = &body[..];
            self.until("a send", |trial| {
                if let Sent::Taken(n) | Sent::Gathered(n) =
                    trial.engine.send(trial.lane, Frame::continuation(rest))
                {
                    rest = &rest[n..];
                }
                trial.engine.progress(&mut trial.witness);
                rest.is_empty()
            })?;
            sent.extend(body);
        }
        self.until("a receive", |trial| trial.witness.bytes.len() >= sent.len())?;
        if self.witness.bytes != sent {
            fail!(IO_ERROR, "a message arrived with other bytes than were sent");
        }
        Ok(())
    }

    /// Two rounds, because the second request must count the first event.
    fn wake(&mut self, side: Side) -> Result<()> {
        let channel = self.engine.nic().channels()[side as usize].clone();
        for _ in 0..2 {
            self.engine.arm(side);
            self.send(0..1)?;
            self.until("a wake-up", |_| events::wait(channel.fd(), Duration::ZERO))?;
        }
        Ok(())
    }

    /// # Safety
    /// The transfer's memory outlives the engine.
    unsafe fn transfer(&mut self, transfer: Transfer) -> Result<()> {
        let count = self.witness.transfers;
        // SAFETY: as the caller promises.
        let start = |trial: &mut Self| unsafe { trial.engine.transfer(trial.lane, &transfer) };
        self.until("a transfer", |trial| start(trial) == Status::OK)?;
        self.until("a transfer", |trial| trial.witness.transfers > count)
    }
}

pub fn run(device: &RdmaDevice<DirectVerbs>) -> Result<()> {
    let traits = device.info().traits;
    let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    let access = access | if traits.atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
    let (memory, start) = device.port.pd.allocate(3 * BLOCK, access)?;

    let options =
        Options { send_depth: 8, receive_depth: 16, window: 8, watched_peers: 0, ..device.options.clone() };
    let mut engine = device.engine(&options)?;
    let mut address = Vec::new();
    engine.address().write(&mut address);
    let lane = engine.connect(&address, &Dial { hello: [0; 48], token: Token(0), has_alternative: false })?;
    let mut trial = Trial { engine, witness: Witness::default(), lane };
    trial.send(0..FRAMES)?;
    if traits.memory_domain == 0 {
        return trial.wake(Side::Datagram);
    }
    trial.wake(Side::Connected)?;

    let [source, remote, copy] = [0, 1, 2].map(|block| (start + block * BLOCK) as *mut u64);
    let transfer = |operation, local: *mut u64, length| Transfer {
        operation,
        local: local.cast(),
        length,
        local_handle: Arc::as_ptr(&memory) as u64,
        remote: remote as u64,
        remote_key: memory.keys().1.into(),
        token: Token(0),
    };
    let pattern: Vec<u64> = (1..=BLOCK as u64 / 8).map(|word| word * 0x0102_0304_0506).collect();
    // SAFETY: the three blocks lie in `memory`, which outlives the engine. Each is touched between transfers.
    unsafe {
        source.copy_from(pattern.as_ptr(), pattern.len());
        trial.transfer(transfer(Operation::Write, source, BLOCK))?;
        trial.transfer(transfer(Operation::Read, copy, BLOCK))?;
        if slice::from_raw_parts(copy, pattern.len()) != pattern {
            fail!(IO_ERROR, "a read gave other bytes than were written");
        }
        if traits.atomics {
            let sum = pattern[0] + 0xff;
            trial.transfer(transfer(Operation::FetchAdd(0xff), copy.add(1), 8))?;
            trial.transfer(transfer(Operation::CompareSwap(sum, 1), copy.add(2), 8))?;
            if [*copy.add(1), *copy.add(2), *remote] != [pattern[0], sum, 1] {
                fail!(IO_ERROR, "an atomic operation gave a wrong result");
            }
        }
    }
    Ok(())
}
