//! The operations of the tests, on the interface that the C API uses too. Messages are numbered from zero.

use std::collections::VecDeque;
use std::sync::Arc;

use ucx_core::Status;
use ucx_core::raw::{
    ActiveSend, Atomic, AtomicOp, Completion, Delivery, EndpointId, EndpointInfo, Event, RemoteAccess,
    RemoteKey, Request, Span, StreamReceive, Worker,
};

use super::buffers::{Buffers, is_word};
use ucx_tools::perftest::Planned;
use ucx_tools::perftest::cli::{self, Layout, Operation, Pattern, Shape, Test};
use ucx_tools::{Result, bail, payload};

const DATA_TAG: u64 = 0x1337;
/// A wildcard leaves this bit in its mask.
const BARRIER_TAG: u64 = 1 << 63;

pub struct Traffic<'a> {
    worker: Worker,
    endpoint: EndpointId,
    test: &'a Test,
    shape: Shape,
    local: &'a mut Buffers,
    target: &'a mut Buffers,
    /// The peer's target.
    remote: Option<(u64, Arc<RemoteKey>)>,
    header: Vec<u8>,
    delivery: Delivery,
    sends: VecDeque<(u64, Request)>,
    /// `None` is a message that needed no request.
    receives: VecDeque<Option<Request>>,
    /// The number of the next message to post a receive for.
    posted: u64,
    /// With `-r recv_data`, how many bytes have come that are not yet counted as a message, and to check
    /// them, the bytes.
    streamed: (usize, VecDeque<u8>),
    events: VecDeque<Event>,
}

#[cold]
fn failed(status: Status) -> Box<dyn std::error::Error + Send + Sync> {
    format!("an operation with the peer has failed: {status}").into()
}

impl<'a> Traffic<'a> {
    pub fn new(
        worker: Worker,
        endpoint: EndpointId,
        Planned { test, shape, .. }: &'a Planned,
        local: &'a mut Buffers,
        target: &'a mut Buffers,
        remote: Option<(u64, Arc<RemoteKey>)>,
    ) -> Self {
        let mut header = vec![0; test.extra_header()];
        payload::fill(&mut header, 0);
        let (sends, receives, posted, streamed) = Default::default();
        Self {
            worker,
            endpoint,
            test,
            shape: *shape,
            local,
            target,
            remote,
            header,
            delivery: match test.classic_layout() {
                None | Some(Layout::Zcopy) => Delivery::Auto,
                Some(_) => Delivery::Eager,
            },
            sends,
            receives,
            posted,
            streamed,
            events: VecDeque::new(),
        }
    }

    pub fn progress(&mut self) {
        self.worker.progress();
    }

    pub fn describe(&mut self) -> Result<EndpointInfo> {
        Ok(self.worker.describe(self.endpoint).ok_or("the peer has gone")?)
    }

    pub fn protocol(&mut self, is_mapped: bool) -> Result<String> {
        let info = self.describe()?;
        let protocol = match self.shape.operation {
            _ if is_mapped => "mapped memory",
            Operation::Stream => "stream",
            Operation::ActiveMessage if matches!(self.delivery, Delivery::Eager) => "eager",
            operation if operation.is_one_sided() => "remote memory access",
            // Which way a GPU's data takes is the receiver's choice, for each message.
            _ if self.test.size() > info.eager_limit && (self.local.is_on_gpu || self.target.is_on_gpu) => {
                "rendezvous"
            }
            _ => return Ok(info.protocol(self.test.size())),
        };
        let devices: Vec<_> =
            info.devices.iter().map(|device| format!("{}/{}", device.transport, device.name)).collect();
        Ok(format!("{protocol} over {}", devices.join(" and ")))
    }

    #[inline(always)]
    fn until<T>(&mut self, mut found: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        let mut is_idle = false;
        loop {
            if let Some(found) = found(self) {
                return Ok(found);
            }
            if is_idle {
                self.idle()?;
            }
            is_idle = self.worker.progress() == 0;
            // What has come behind an active message waits until that is taken.
            while let Some(event) = self.worker.next_event() {
                self.events.push_back(event);
            }
        }
    }

    #[inline]
    fn idle(&mut self) -> Result {
        self.worker.check(self.endpoint).map_err(failed)?;
        // A write to mapped memory wakes nobody.
        let watches_memory = self.shape.operation.is_one_sided() && self.shape.pattern == Pattern::PingPong;
        if self.test.wait == cli::Wait::Sleep && !watches_memory && self.worker.arm() {
            self.worker.wakeup().iter().for_each(|wakeup| wakeup.wait());
        }
        Ok(())
    }

    #[inline]
    fn awaits_puts(&self) -> bool {
        self.shape.operation == Operation::Put && self.shape.pattern == Pattern::PingPong
    }

    #[inline(always)]
    fn start(&mut self, start: impl FnOnce(&mut Self, Completion)) -> Result<Request> {
        // SAFETY: each request is released by `finish`, as its last use, or never; `self` owns the worker.
        let (request, completion) =
            unsafe { self.worker.new_request() }.ok_or_else(|| failed(Status::NO_MEMORY))?;
        start(self, completion);
        Ok(request)
    }

    /// Returns the length of what was received.
    #[inline(always)]
    fn finish(&mut self, request: Request) -> Result<usize> {
        let status =
            self.until(|_| Some(request.status()).filter(|&status| status != Status::IN_PROGRESS))?;
        let length = request.length();
        self.worker.release(request);
        status.check().map(|()| length).map_err(failed)
    }

    /// Returns when the peer has reached its own.
    pub fn barrier(&mut self) -> Result {
        let nothing = || Span::EMPTY.into();
        let receive =
            self.start(|this, completion| this.worker.tag_receive(BARRIER_TAG, !0, nothing(), completion))?;
        let send = self.start(|this, completion| {
            this.worker.tag_send(this.endpoint, BARRIER_TAG, false, nothing(), completion)
        })?;
        self.finish(send).and_then(|_| self.finish(receive)).map(drop)
    }

    /// Returns when all operations have ended, and have taken effect.
    pub fn flush(&mut self) -> Result {
        self.finish_sends(u64::MAX)?;
        if self.shape.operation.is_one_sided() {
            let flush =
                self.start(|this, completion| this.worker.flush_endpoint(this.endpoint, completion))?;
            self.finish(flush)?;
        }
        Ok(())
    }

    /// Waits for the sends that are numbered below `end`.
    #[inline]
    fn finish_sends(&mut self, end: u64) -> Result {
        while let Some((number, request)) = self.sends.pop_front_if(|&mut (number, _)| number < end) {
            self.finish(request)?;
            self.check_fetched(number)?;
        }
        Ok(())
    }

    #[inline]
    pub fn send(&mut self, number: u64) -> Result {
        let window = self.shape.window as u64;
        self.finish_sends((number + 1).saturating_sub(window))?;
        if self.test.verify {
            self.local.fill(number)?;
            // What the target ends up with depends on the order.
            if self.shape.operation.is_one_sided() {
                self.worker.fence();
            }
        }
        let (endpoint, operation) = (self.endpoint, self.shape.operation);
        if operation.is_one_sided() {
            return self.access(number);
        }
        let is_sent = self.local.bytes(number).is_some_and(|bytes| match operation {
            Operation::Tag => self.worker.try_tag_send(endpoint, DATA_TAG, bytes),
            Operation::Stream => self.worker.try_stream_send(endpoint, bytes),
            Operation::ActiveMessage => {
                self.worker.try_active_send(endpoint, active_send(&self.header, self.delivery), bytes)
            }
            _ => false,
        });
        if !is_sent {
            let buffer = self.local.buffer(number)?;
            let request =
                self.start(|Self { worker, header, delivery, .. }, completion| match operation {
                    Operation::Stream => worker.stream_send(endpoint, buffer, completion),
                    Operation::ActiveMessage => {
                        worker.active_send(endpoint, active_send(header, *delivery), buffer, completion)
                    }
                    _ => worker.tag_send(
                        endpoint,
                        DATA_TAG,
                        operation == Operation::TagSync,
                        buffer,
                        completion,
                    ),
                })?;
            self.sends.push_back((number, request));
        }
        Ok(())
    }

    /// Each atomic operation takes the word from its own number to the next.
    fn access(&mut self, number: u64) -> Result {
        let size = self.test.size();
        let atomic =
            |op, operand| RemoteAccess::Atomic(Atomic { op, width: size as _, operand, compare: number });
        let (access, length) = match self.shape.operation {
            Operation::Put => (RemoteAccess::Put, size),
            Operation::Get => (RemoteAccess::Get, size),
            Operation::Add => (atomic(AtomicOp::Add, 1), 0),
            Operation::FetchAdd => (atomic(AtomicOp::Add, 1), size),
            Operation::Swap => (atomic(AtomicOp::Swap, number + 1), size),
            _ => (atomic(AtomicOp::CompareSwap, number + 1), size),
        };
        if self.awaits_puts() {
            self.local.mark(number)?;
            // The bytes of one put may land in any order.
            if self.test.verify {
                self.access_part(number, access, 0, size - 1)?;
                self.worker.fence();
                return self.access_part(number, access, size - 1, 1);
            }
        }
        self.access_part(number, access, 0, length)
    }

    #[inline]
    fn access_part(&mut self, number: u64, access: RemoteAccess, offset: usize, length: usize) -> Result {
        let Some((start, key)) = &self.remote else { bail!("the peer gave no key") };
        let slot = if self.shape.operation.is_atomic() { 0 } else { self.target.offset(number) };
        let (address, local) = (start + (slot + offset) as u64, self.local.part(number, offset, length));
        let is_in_pieces = self.local.is_in_pieces();
        if !self.local.is_on_gpu
            && !is_in_pieces
            && let Some(status) = self.worker.try_access(self.endpoint, access, key, address, local)
        {
            status.check().map_err(failed)?;
            return self.check_fetched(number);
        }
        let local = if is_in_pieces { self.local.buffer(number) } else { self.local.buffer_of(local) }?;
        let key = key.clone();
        let request = self.start(|this, completion| {
            this.worker.access(this.endpoint, access, &key, address, local, completion)
        })?;
        self.sends.push_back((number, request));
        Ok(())
    }

    #[inline]
    fn check_fetched(&self, number: u64) -> Result {
        match self.shape.operation {
            _ if !self.test.verify || self.shape.pattern != Pattern::Fetch => Ok(()),
            Operation::Get => payload::check(&self.local.read(number)?, number % self.shape.window as u64),
            _ => check_word(&self.local.read(number)?, number),
        }
    }

    /// What `total` one-sided operations must have left in this side's memory.
    pub fn check_target(&self, total: u64) -> Result {
        match self.shape.operation {
            Operation::Put if !self.awaits_puts() => {
                let mut latest = total.saturating_sub(self.shape.window as u64)..total;
                latest.try_for_each(|number| payload::check(&self.target.read(number)?, number))
            }
            operation if operation.is_atomic() => check_word(&self.target.read(0)?, total),
            _ => Ok(()),
        }
    }

    /// Posts the receives that are numbered below `end`, where the test posts them ahead.
    #[inline]
    pub fn post_receives(&mut self, end: u64) -> Result {
        let is_stream = match self.shape.operation {
            Operation::Tag | Operation::TagSync if !self.test.unexpected => false,
            Operation::Stream if self.test.stream == cli::StreamReceive::Recv => true,
            _ => return Ok(()),
        };
        while self.posted < end {
            let (buffer, mask) = (self.target.buffer(self.posted)?, self.mask());
            let request = self.start(|this, completion| match is_stream {
                true => {
                    this.worker.stream_receive(this.endpoint, StreamReceive::WHOLE_BUFFER, buffer, completion)
                }
                false => this.worker.tag_receive(DATA_TAG, mask, buffer, completion),
            })?;
            self.receives.push_back(Some(request));
            self.posted += 1;
        }
        Ok(())
    }

    #[inline]
    fn mask(&self) -> u64 {
        if self.test.wildcard { BARRIER_TAG } else { !0 }
    }

    #[inline]
    pub fn receive(&mut self, number: u64) -> Result {
        match self.shape.operation {
            Operation::Put => {
                self.until(|this| {
                    this.target.has_mark(number).map(|found| found.then_some(())).transpose()
                })??;
                let check = |bytes: Vec<u8>| payload::check(&bytes[..bytes.len() - 1], number);
                return if self.test.verify { check(self.target.read(number)?) } else { Ok(()) };
            }
            Operation::Add => {
                return self.until(|this| {
                    this.target.has_counted(number + 1).map(|has| has.then_some(())).transpose()
                })?;
            }
            Operation::ActiveMessage => self.take_active_messages(number)?,
            _ if !self.receives.is_empty() => {}
            Operation::Stream => self.take_stream_data(number)?,
            _ => {
                let message = self.until(|this| this.worker.probe(DATA_TAG, this.mask(), true))?.message;
                let buffer = self.target.buffer(number)?;
                let request =
                    self.start(|this, completion| this.worker.receive_message(message, buffer, completion))?;
                self.receives.push_back(Some(request));
            }
        }
        let length = self.receives.pop_front().flatten().map(|request| self.finish(request)).transpose()?;
        match length {
            _ if !self.test.verify => Ok(()),
            Some(length) if length != self.test.size() => bail!("message {number} has {length} bytes"),
            _ => payload::check(&self.target.read(number)?, number),
        }
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front().or_else(|| self.worker.next_event())
    }

    /// Takes message `number` if it has not been taken, and whichever of the next have come.
    fn take_active_messages(&mut self, number: u64) -> Result {
        while self.posted < number + self.shape.window as u64 {
            let event = match self.posted == number {
                true => Some(self.until(|this| this.next_event())?),
                false => self.next_event(),
            };
            let mut message = match event {
                Some(Event::Active(message)) => message,
                Some(_) => return Err(failed(Status::CONNECTION_RESET)),
                None => break,
            };
            if self.test.verify && (message.header() != self.header || message.length != self.test.size()) {
                bail!("message {} has the wrong header or length", self.posted);
            }
            let receive = |rts| {
                let buffer = self.target.buffer(self.posted)?;
                self.start(|this, completion| this.worker.receive_active(rts, buffer, completion))
            };
            let request = message.rts.take().map(receive).transpose()?;
            if request.is_none() && (self.test.copy_out || self.test.verify || self.target.is_on_gpu) {
                self.target.write(self.posted, message.data())?;
            }
            self.worker.release_active(message, Status::OK);
            self.receives.push_back(request);
            self.posted += 1;
        }
        Ok(())
    }

    fn take_stream_data(&mut self, number: u64) -> Result {
        let size = self.test.size();
        while self.streamed.0 < size {
            let data = self.until(|this| this.worker.take_stream_data(this.endpoint))?;
            self.streamed.0 += data.len();
            if self.test.verify {
                self.streamed.1.extend(&*data);
            }
        }
        self.streamed.0 -= size;
        if self.test.verify {
            self.target.write(number, &self.streamed.1.drain(..size).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

fn active_send(header: &[u8], delivery: Delivery) -> ActiveSend<'_> {
    ActiveSend { id: 0, header, wants_reply: false, delivery }
}

fn check_word(bytes: &[u8], expected: u64) -> Result {
    if !is_word(bytes, expected) {
        bail!("after {expected} atomic operations the word holds {bytes:?}");
    }
    Ok(())
}
