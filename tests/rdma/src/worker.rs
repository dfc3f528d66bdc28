//! A real transport with a recorder.

use ucx_ib::events;
use ucx_plugin_api::{Device, Lane, Result, Status, Transfer, Transport, WorkerInfo};

use crate::recorder::{End, Message, Recorder, dial, try_short};
use crate::{TIME_LIMIT, until};

pub struct Worker {
    pub transport: Box<dyn Transport>,
    pub seen: Recorder,
}

impl Worker {
    pub fn open(device: &dyn Device) -> Result<Self> {
        let transport =
            device.open(WorkerInfo { id: fastrand::u64(..), may_sleep: true, expected_peers: 2 })?;
        Ok(Self { transport, seen: Recorder::default() })
    }

    pub fn address(&self) -> Vec<u8> {
        self.transport.address().into()
    }

    /// Makes lane `number`, whose token is `2 * number` here and one more at the other end.
    pub fn dial(&mut self, address: &[u8], number: u8) -> Result<&mut End> {
        let dial = dial(number);
        let slot = self.transport.connect(address, &dial)?.0 as usize;
        Ok(self.seen.ends.entry(dial.token.0).insert_entry(End { slot, ..End::default() }).into_mut())
    }

    pub fn end(&mut self, token: u64) -> &mut End {
        self.seen.ends.get_mut(&token).expect("the lane exists")
    }

    pub fn received(&self, token: u64) -> &[Message] {
        self.seen.ends.get(&token).map_or(&[], |end| &end.received)
    }

    pub fn send(&mut self) {
        self.seen.send_what_fits(|slot, frame| {
            let (lane, short) = (Lane(slot as u32), self.transport.short_send().expect("no short sends"));
            let sent = try_short(frame, |frame, prefix| short.send_short(lane, frame, prefix));
            sent.unwrap_or_else(|| self.transport.send(lane, frame))
        });
    }

    pub fn poll(&mut self) -> &mut Self {
        self.transport.progress(&mut self.seen);
        self.transport.tick(&mut self.seen);
        self.send();
        self
    }

    /// Polls only when the transport's descriptor says so. A lost wake-up is a failure.
    #[track_caller]
    pub fn sleep_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self.poll()) {
            self.send();
            if !done(self) && self.transport.arm() {
                assert!(
                    events::wait(self.transport.event_fd().unwrap(), TIME_LIMIT),
                    "slept on until {what}"
                );
            }
        }
    }

    pub fn close(&mut self, token: u64) -> End {
        let end = self.seen.ends.remove(&token).expect("the lane exists");
        self.transport.close(Lane(end.slot as u32));
        end
    }

    /// Runs a transfer on the lane with token 0.
    ///
    /// # Safety
    /// The transfer's local memory is valid, and registered if it says so.
    pub unsafe fn transfer(&mut self, transfer: Transfer) -> Status {
        let lane = Lane(self.end(0).slot as u32);
        // SAFETY: as the caller promises, and the transfer ends within this call.
        let mut start = || unsafe { self.poll().transport.transfer(lane, &transfer) };
        until("a transfer starts", || start() == Status::OK);
        self.sleep_until("a transfer ends", |worker| !worker.seen.transfers.is_empty());
        self.seen.transfers.remove(0).1
    }
}
