//! A plugin's [`Transport`], as the core calls it.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::card::ScoutPart;
use super::ffi::{Bytes, Explain, Object, PANICKED, explained, table};
use super::in_place::InPlacePart;
use super::short_send::ShortSendPart;
use super::sink::{Live, RawFrame, RawSink};
use crate::{
    Dial, Fill, Finding, Frame, InPlace, Lane, Reach, Result, Scout, Sent, ShortSend, Sink, Status, Token,
    Transfer, Transport, fail,
};

table! {
    struct TransportTable for Box<dyn Transport> {
        fn address(&transport) -> Bytes, else Bytes::new(&[]), {
            Bytes::new(transport.address())
        }
        fn reach(&transport, address: Bytes) -> Reach, else Reach::No, {
            transport.reach(address.get())
        }
        fn connect(&transport: mut, address: Bytes, dial: &Dial, lane: &mut Lane, why: Explain)
            -> Status, else PANICKED, {
            why.status(transport.connect(address.get(), dial).map(|made| *lane = made))
        }
        fn send(&transport: mut, lane: Lane, frame: &RawFrame) -> Sent, else Sent::Busy, {
            transport.send(lane, frame.get())
        }
        fn push(&transport: mut) {
            transport.push()
        }
        fn is_drained(&transport: mut, lane: Lane) -> bool, else false, {
            transport.is_drained(lane)
        }
        fn transfer(&transport: mut, lane: Lane, transfer: &Transfer) -> Status, else PANICKED, {
            transport.transfer(lane, transfer)
        }
        fn progress(&transport: mut, sink: &mut RawSink) -> usize, else 0, {
            transport.progress(sink)
        }
        fn tick(&transport: mut, sink: &mut RawSink) -> usize, else 0, {
            transport.tick(sink)
        }
        fn event_fd(&transport) -> RawFd, else -1, {
            transport.event_fd().map_or(-1, |fd| fd.as_raw_fd())
        }
        fn arm(&transport: mut) -> bool, else false, {
            transport.arm()
        }
        fn close(&transport: mut, lane: Lane) {
            transport.close(lane)
        }
    }
}

/// The parts that add to [`TransportTable`]. A plugin of an earlier release lacks them.
#[derive(Clone, Copy)]
pub struct Extras {
    pub short_send: Option<&'static ShortSendPart>,
    pub in_place: Option<&'static InPlacePart>,
    pub scout: Option<&'static ScoutPart>,
}

pub struct TransportProxy {
    object: Object,
    table: &'static TransportTable,
    /// Those that this transport offers.
    extras: Extras,
    live: Live,
}

// SAFETY: the object is a `Transport`, which is `Send`.
unsafe impl Send for TransportProxy {}

impl TransportProxy {
    /// # Safety
    /// The object and the tables come from one plugin, and the object holds a `Box<dyn Transport>`.
    pub unsafe fn new(object: Object, table: &'static TransportTable, parts: Extras) -> Self {
        // SAFETY: the caller's promise.
        let extras = unsafe {
            Extras {
                short_send: parts.short_send.filter(|part| (part.is_offered)(&object)),
                scout: parts.scout.filter(|part| (part.is_offered)(&object)),
                in_place: parts.in_place.filter(|part| (part.is_offered)(&object)),
            }
        };
        Self { object, table, extras, live: Live::default() }
    }

    #[inline]
    fn deliver(
        &mut self,
        call: unsafe extern "C" fn(&Object, &mut RawSink) -> usize,
        sink: &mut dyn Sink,
    ) -> usize {
        if self.object.has_panicked() {
            return self.live.end_all(sink);
        }
        // SAFETY: `call` is from the object's table.
        RawSink::lend(sink, &mut self.live, |sink| unsafe { call(&self.object, sink) })
    }
}

impl Transport for TransportProxy {
    fn address(&self) -> &[u8] {
        // SAFETY: `new`'s promise. The bytes borrow from the transport, which `self` owns.
        unsafe { (self.table.address)(&self.object).get() }
    }

    fn reach(&self, address: &[u8]) -> Reach {
        // SAFETY: `new`'s promise.
        unsafe { (self.table.reach)(&self.object, Bytes::new(address)) }
    }

    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane> {
        if self.object.has_panicked() {
            fail!(UNREACHABLE, "the plugin has panicked");
        }
        let mut lane = Lane(0);
        // SAFETY: `new`'s promise.
        explained(|why| unsafe {
            (self.table.connect)(&self.object, Bytes::new(address), dial, &mut lane, why)
        })?;
        self.live.insert(lane, dial.token);
        Ok(lane)
    }

    #[inline]
    fn send(&mut self, lane: Lane, frame: Frame<'_>) -> Sent {
        if self.object.has_panicked() {
            return Sent::Busy;
        }
        // SAFETY: `new`'s promise.
        unsafe { (self.table.send)(&self.object, lane, &RawFrame::new(frame)) }
    }

    fn push(&mut self) {
        // SAFETY: `new`'s promise.
        unsafe { (self.table.push)(&self.object) }
    }

    fn is_drained(&mut self, lane: Lane) -> bool {
        // SAFETY: `new`'s promise.
        unsafe { (self.table.is_drained)(&self.object, lane) }
    }

    unsafe fn transfer(&mut self, lane: Lane, transfer: &Transfer) -> Status {
        // SAFETY: `new`'s promise, and the caller's.
        unsafe { (self.table.transfer)(&self.object, lane, transfer) }
    }

    #[inline]
    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        self.deliver(self.table.progress, sink)
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        self.deliver(self.table.tick, sink)
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: `new`'s promise. The descriptor borrows from the transport, which `self` owns.
        unsafe {
            Some((self.table.event_fd)(&self.object))
                .filter(|&fd| fd >= 0)
                .map(|fd| BorrowedFd::borrow_raw(fd))
        }
    }

    fn arm(&mut self) -> bool {
        if self.object.has_panicked() {
            return self.live.is_empty();
        }
        // SAFETY: `new`'s promise.
        unsafe { (self.table.arm)(&self.object) }
    }

    fn close(&mut self, lane: Lane) {
        self.live.remove(lane);
        // SAFETY: `new`'s promise.
        unsafe { (self.table.close)(&self.object, lane) }
    }

    #[inline]
    fn short_send(&mut self) -> Option<&mut dyn ShortSend> {
        self.extras.short_send.map(|_| self as _)
    }

    #[inline]
    fn in_place(&mut self) -> Option<&mut dyn InPlace> {
        self.extras.in_place.map(|_| self as _)
    }

    fn scout(&mut self) -> Option<&mut dyn Scout> {
        self.extras.scout.filter(|_| !self.object.has_panicked()).map(|_| self as _)
    }
}

macro_rules! scout {
    ($proxy:ident.$method:ident($($argument:expr),*)) => {
        // SAFETY: `new`'s promise.
        $proxy.extras.scout.map(|part| unsafe { (part.$method)(&$proxy.object $(, $argument)*) }).unwrap_or_default()
    };
}

impl Scout for TransportProxy {
    fn probe(&mut self, address: &[u8], token: Token) {
        scout!(self.probe(Bytes::new(address), token))
    }

    fn next_finding(&mut self) -> Option<Finding> {
        let mut next = Finding::Overdue(Token(0));
        scout!(self.next_finding(&mut next)).then_some(next)
    }

    fn is_unanswered(&mut self, lane: Lane) -> bool {
        scout!(self.is_unanswered(lane))
    }

    fn withdraw(&mut self, lane: Lane) -> bool {
        scout!(self.withdraw(lane))
    }

    fn expect_failover(&mut self, lane: Lane) {
        scout!(self.expect_failover(lane))
    }
}

impl ShortSend for TransportProxy {
    #[inline]
    fn send_short(&mut self, lane: Lane, frame: Frame<'_>, prefix: &[u8]) -> bool {
        let Some(part) = self.extras.short_send.filter(|_| !self.object.has_panicked()) else {
            return false;
        };
        // SAFETY: `new`'s promise.
        unsafe { (part.send)(&self.object, lane, &RawFrame::new(frame), Bytes::new(prefix)) }
    }
}

impl InPlace for TransportProxy {
    fn room(&mut self, lane: Lane, length: usize) -> Option<usize> {
        let (part, mut room) = (self.extras.in_place.filter(|_| !self.object.has_panicked())?, 0);
        // SAFETY: `new`'s promise.
        unsafe { (part.room)(&self.object, lane, length, &mut room) }.then_some(room)
    }

    fn send_in_place(&mut self, lane: Lane, length: usize, fill: &mut Fill<'_>) {
        if let Some(part) = self.extras.in_place.filter(|_| !self.object.has_panicked()) {
            // SAFETY: `new`'s promise.
            unsafe { part.send_in_place(&self.object, lane, length, fill) }
        }
    }
}
