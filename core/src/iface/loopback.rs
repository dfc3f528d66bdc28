//! The `self` transport: a worker's lanes to itself. It only makes and ends them. Both ends are links of the same
//! protocols, which hand frames from one to the other without a copy.

use std::os::fd::BorrowedFd;

use slab::Slab;
use ucx_plugin_api::{
    Device, DeviceInfo, Dial, Frame, Hello, Lane, Reach, Result, Scope, Sent, Sink, Status, Token, Traits,
    Transport, WorkerInfo,
};

pub struct LoopbackDevice(DeviceInfo);

impl Default for LoopbackDevice {
    fn default() -> Self {
        let traits = Traits::messages(Scope::Worker, 20, 50_000_000_000);
        Self(DeviceInfo { transport: "self".into(), name: "memory".into(), traits })
    }
}

impl Device for LoopbackDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn open(&self, worker: WorkerInfo) -> Result<Box<dyn Transport>> {
        Ok(Box::new(Loopback { address: worker.id.to_le_bytes(), ..Loopback::default() }))
    }
}

#[derive(Default)]
struct Loopback {
    address: [u8; 8],
    /// The two ends of pair `n` are lanes `2n` and `2n + 1`. An end that is closed has no token.
    pairs: Slab<[Option<Token>; 2]>,
    queue: Vec<(Lane, Event)>,
}

enum Event {
    Dialled(Hello),
    Closed,
}

fn split(lane: Lane) -> (usize, usize) {
    (lane.0 as usize / 2, lane.0 as usize % 2)
}

impl Transport for Loopback {
    fn address(&self) -> &[u8] {
        &self.address
    }

    fn reach(&self, address: &[u8]) -> Reach {
        if address == self.address { Reach::Direct } else { Reach::No }
    }

    fn connect(&mut self, _address: &[u8], dial: &Dial) -> Result<Lane> {
        let lane = Lane(2 * self.pairs.insert([Some(dial.token), None]) as u32);
        self.queue.push((lane, Event::Dialled(dial.hello)));
        Ok(lane)
    }

    fn send(&mut self, _refused: Lane, _: Frame<'_>) -> Sent {
        Sent::Busy
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        let count = self.queue.len();
        for (from, event) in self.queue.drain(..) {
            let (pair, side) = split(from);
            let mut gone = [None; 2];
            let ends = self.pairs.get_mut(pair).unwrap_or(&mut gone);
            match event {
                Event::Dialled(hello) => {
                    let accepted = sink.accept(Lane(from.0 + 1), &hello);
                    ends[1] = accepted.ok();
                    match (ends[0], accepted) {
                        (Some(dialler), Ok(_)) => sink.established(dialler),
                        (Some(dialler), Err(status)) => sink.ended(dialler, status),
                        (None, _) => {}
                    }
                }
                Event::Closed => match ends[1 - side] {
                    Some(token) => sink.ended(token, Status::CONNECTION_RESET),
                    None if ends[side].is_none() => drop(self.pairs.try_remove(pair)),
                    None => {}
                },
            }
        }
        count
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        self.progress(sink)
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> bool {
        self.queue.is_empty()
    }

    fn close(&mut self, lane: Lane) {
        let (pair, side) = split(lane);
        self.pairs[pair][side] = None;
        self.queue.push((lane, Event::Closed));
    }
}
