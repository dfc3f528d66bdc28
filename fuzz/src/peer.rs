//! A transport whose other side is the fuzzer.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::*;

// The core's own parser of tcp streams.
#[allow(dead_code)]
#[path = "../../core/src/iface/tcp/inbound.rs"]
mod stream;

pub use stream::Prefix;

pub enum Arrival {
    /// Part of a tcp stream.
    Bytes(Vec<u8>),
    /// The oldest transfer's end.
    Transferred(Status),
    Ended,
}

#[derive(Default)]
pub struct Script {
    pub arrivals: VecDeque<Arrival>,
    /// The ids and addresses that the worker has sent, which no fuzzer would guess.
    pub words: Vec<u64>,
    /// How much of a body a send takes. With `None` the lane is busy.
    pub room: Option<usize>,
    lane: Option<Token>,
    transfers: VecDeque<Token>,
    parser: stream::Parser,
}

#[derive(Clone)]
pub struct Peer {
    script: Arc<Mutex<Script>>,
    info: DeviceInfo,
}

impl Peer {
    pub fn new(has_rdma: bool) -> Self {
        let mut traits = Traits::messages(Scope::Network, 1000, 1_000_000_000);
        if has_rdma {
            traits = Traits { memory_domain: 1, max_transfer: 1000, atomics: true, ..traits };
        }
        Self {
            script: Arc::default(),
            info: DeviceInfo { transport: "fuzz".into(), name: "fuzz0".into(), traits },
        }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }
}

impl Plugin for Peer {
    fn devices(&self, _: &Settings) -> Result<Vec<Box<dyn Device>>> {
        Ok(vec![Box::new(self.clone())])
    }
}

impl Device for Peer {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self, _: WorkerInfo) -> Result<Box<dyn Transport>> {
        *self.script() = Script { room: Some(usize::MAX), ..Script::default() };
        Ok(Box::new(self.clone()))
    }

    unsafe fn register(&self, _: *mut u8, _: usize, _: Access) -> Result<Registration> {
        Ok(Registration { handle: 1, remote_key: 1 })
    }

    unsafe fn deregister(&self, _: Registration) {}
}

impl Transport for Peer {
    fn address(&self) -> &[u8] {
        &[]
    }

    fn reach(&self, _: &[u8]) -> Reach {
        Reach::Direct
    }

    fn connect(&mut self, _: &[u8], dial: &Dial) -> Result<Lane> {
        self.script().lane = Some(dial.token);
        Ok(Lane(0))
    }

    fn send(&mut self, _: Lane, frame: Frame<'_>) -> Sent {
        let script = &mut *self.script();
        let Some(room) = script.room else { return Sent::Busy };
        let words = frame.head.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        script.words.extend(words.filter(|&word| word > u32::MAX.into()));
        // Copying shows the sanitizer what a real transport would read.
        Sent::Taken(std::hint::black_box(frame.body[..room.min(frame.body.len())].to_vec()).len())
    }

    unsafe fn transfer(&mut self, _: Lane, transfer: &Transfer) -> Status {
        if transfer.operation != Operation::Write {
            // SAFETY: the caller's contract, which is what is being tested.
            unsafe { transfer.local.write_bytes(0, transfer.length) };
        }
        self.script().transfers.push_back(transfer.token);
        Status::OK
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        let script = &mut *self.script();
        let (Some(lane), Some(arrival)) = (script.lane, script.arrivals.pop_front()) else { return 0 };
        let outcome = match arrival {
            Arrival::Bytes(bytes) => script.parser.feed(&bytes, |frame| sink.frame(lane, frame)),
            Arrival::Transferred(status) => {
                script.transfers.pop_front().inspect(|&transfer| sink.transferred(transfer, status));
                Ok(())
            }
            Arrival::Ended => Err(Status::CONNECTION_RESET),
        };
        if let Err(status) = outcome {
            script.lane = None;
            sink.ended(lane, status);
        }
        1
    }

    fn tick(&mut self, _: &mut dyn Sink) -> usize {
        0
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> bool {
        false
    }

    fn close(&mut self, _: Lane) {
        self.script().lane = None;
    }
}
