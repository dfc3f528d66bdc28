//! What lets a link outlive its lane: a copy of each frame until the peer has said that it has arrived.
//!
//! Both sides count a link's traffic alike, one for each header and each byte of payload, wherever transports cut it.
//! Each lane starts with the two sides' counts, and the frames go on from there.

use std::collections::VecDeque;

use ucx_plugin_api::{Frame, Lane, Sent, Transport};

use crate::request::Outcome;
use crate::wire::header::{Header, Kind, VIOLATION};

/// So much may be unacknowledged. It is more than a TCP connection holds.
const WINDOW: usize = 8 << 20;
/// Longer payloads are cut, so that they are copied while they are in the cache, and counts can pass between.
const LONGEST_FRAME: usize = 256 << 10;
const LONGEST_ADDRESS: u64 = u16::MAX as u64;

struct Entry {
    header: Option<Header>,
    body: Vec<u8>,
}

impl Entry {
    fn count(&self) -> usize {
        usize::from(self.header.is_some()) + self.body.len()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }

    /// Offers what is left after `done`. Returns how far it has got, unless the transport is busy.
    fn send(&self, done: usize, transport: &mut dyn Transport, lane: Lane) -> Option<usize> {
        let (start, head) =
            (usize::from(self.header.is_some()), self.header.filter(|_| done == 0).map(Header::encode));
        let body = &self.body[done.saturating_sub(start)..];
        match transport.send(lane, head.as_ref().map_or(Frame::continuation(body), |head| head.frame(body))) {
            Sent::Taken(length) | Sent::Gathered(length) => Some(done.max(start) + length.min(body.len())),
            Sent::Busy => None,
        }
    }
}

/// What holds for one lane only.
#[derive(Default)]
struct OnLane {
    /// Whether this side's `Resume` has been made, and the peer's has come.
    has_greeted: bool,
    is_greeted: bool,
    /// A link's first frames need not wait for the peer's count.
    is_first: bool,
    /// A frame of the journal's own, and how much of it has gone.
    control: Option<(Entry, usize)>,
    /// The transport has begun an entry, even with none of its bytes, so nothing else may come next.
    is_mid_frame: bool,
    peer_serial: u8,
    /// The peer's address as it arrives, and its length.
    address: Option<(Vec<u8>, usize)>,
}

/// What a frame has turned out to be.
pub enum Arrival {
    /// One for the protocols.
    Traffic,
    Control,
    /// The end of the peer's `Resume`, with its address.
    Resumed(Vec<u8>),
}

#[derive(Default)]
pub struct Journal {
    entries: VecDeque<Entry>,
    size: usize,
    /// The counts at the start of the first entry, and at the end of the last.
    start: u64,
    end: u64,
    /// The entry that goes next, and how much of it has gone.
    next: (usize, usize),
    received: u64,
    /// The last count that the peer has been given.
    told: u64,
    lane: OnLane,
}

impl Journal {
    /// For the side that dials the link's first lane.
    pub fn ready_to_send() -> Self {
        Self { lane: OnLane { is_first: true, ..OnLane::default() }, ..Self::default() }
    }

    /// Nothing more of the old lane may be given to `take` after this.
    pub fn leave_lane(&mut self) {
        self.lane = OnLane::default();
    }

    /// Whether the peer has spoken on this lane.
    pub fn is_resumed(&self) -> bool {
        self.lane.is_greeted
    }

    /// Whether the peer has dialled its lane of this number before it came to the present one.
    pub fn is_outdated(&self, serial: u8) -> bool {
        self.lane.is_greeted && (self.lane.peer_serial.wrapping_sub(serial) as i8) > 0
    }

    pub fn has_greeted(&self) -> bool {
        self.lane.has_greeted
    }

    pub fn greet(&mut self, serial: u8, address: Vec<u8>) {
        let header = Some(Header::Resume {
            count: self.received,
            serial: serial.into(),
            length: address.len() as u64,
        });
        (self.lane.control, self.lane.has_greeted) = (Some((Entry { header, body: address }, 0)), true);
        self.told = self.received;
    }

    fn is_open(&self) -> bool {
        self.lane.has_greeted && (self.lane.is_greeted || self.lane.is_first)
    }

    /// Whether the lane has every entry.
    pub fn is_sent(&self) -> bool {
        self.is_open() && self.next.0 == self.entries.len()
    }

    /// Whether the peer has every entry.
    pub fn is_acknowledged(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_output(&self) -> bool {
        let has_entries = self.is_open() && !self.is_sent();
        has_entries || !self.lane.has_greeted || self.lane.control.is_some() || self.told != self.received
    }

    /// Takes a header and the start of its payload, if all before has gone. Returns how many bytes.
    pub fn append(&mut self, header: Option<Header>, payload: &[u8]) -> Option<usize> {
        let body =
            (self.is_sent() && self.size < WINDOW).then(|| &payload[..payload.len().min(LONGEST_FRAME)])?;
        let entry = Entry { header, body: body.to_vec() };
        if entry.count() > 0 {
            (self.size, self.end) = (self.size + entry.size(), self.end + entry.count() as u64);
            self.entries.push_back(entry);
        }
        Some(body.len())
    }

    /// Gives the transport all that it takes. Returns whether that was anything.
    pub fn send(&mut self, transport: &mut dyn Transport, lane: Lane) -> bool {
        let mut has_moved = false;
        while self.lane.has_greeted {
            if self.lane.control.is_none() && !self.lane.is_mid_frame && self.told != self.received {
                let header = Some(Header::Received { count: self.received });
                (self.lane.control, self.told) =
                    (Some((Entry { header, body: Vec::new() }, 0)), self.received);
            }
            let (is_open, is_control) = (self.is_open(), self.lane.control.is_some());
            let (entry, done) = match (&mut self.lane.control, self.entries.get(self.next.0)) {
                (Some((entry, done)), _) => (&*entry, done),
                (None, Some(entry)) if is_open => (entry, &mut self.next.1),
                (None, _) => break,
            };
            let Some(reached) = entry.send(*done, transport, lane) else { break };
            let is_stuck = std::mem::replace(done, reached) == reached;
            match (reached == entry.count(), is_control) {
                (true, true) => self.lane.control = None,
                (true, false) => (self.next, self.lane.is_mid_frame) = ((self.next.0 + 1, 0), false),
                (false, _) => self.lane.is_mid_frame = !is_control,
            }
            if is_stuck {
                break;
            }
            has_moved = true;
        }
        has_moved
    }

    pub fn take(&mut self, frame: Frame<'_>) -> Outcome<Arrival> {
        let is_control = frame.kind == Kind::Resume as u8 || frame.kind == Kind::Received as u8;
        match (is_control.then(|| Header::decode(frame)).flatten(), self.lane.is_greeted, &self.lane.address)
        {
            (Some(Header::Resume { count, serial, length: length @ ..=LONGEST_ADDRESS }), false, None) => {
                self.acknowledge(count)?;
                if !self.lane.is_first {
                    self.next = (0, (count - self.start) as usize);
                }
                (self.lane.address, self.lane.peer_serial) =
                    (Some((Vec::new(), length as usize)), serial as u8);
                Ok(self.take_address(frame.body))
            }
            (None, false, Some(_)) if frame.kind == Frame::CONTINUATION => Ok(self.take_address(frame.body)),
            (Some(Header::Received { count }), true, _) => self.acknowledge(count).map(|()| Arrival::Control),
            (None, true, _) => {
                self.count_bytes(usize::from(frame.kind != Frame::CONTINUATION) + frame.body.len());
                Ok(Arrival::Traffic)
            }
            _ => Err(VIOLATION),
        }
    }

    /// For payload that has not passed through `take`.
    pub fn count_bytes(&mut self, length: usize) {
        self.received += length as u64;
    }

    fn take_address(&mut self, part: &[u8]) -> Arrival {
        self.lane.address.iter_mut().for_each(|(bytes, _)| bytes.extend_from_slice(part));
        let whole = self.lane.address.take_if(|(bytes, length)| bytes.len() >= *length);
        self.lane.is_greeted = whole.is_some();
        whole.map_or(Arrival::Control, |(bytes, _)| Arrival::Resumed(bytes))
    }

    fn acknowledge(&mut self, count: u64) -> Outcome {
        (self.start..=self.end).contains(&count).then_some(()).ok_or(VIOLATION)?;
        while let Some(entry) = self.entries.pop_front_if(|entry| self.start + entry.count() as u64 <= count)
        {
            (self.start, self.size) = (self.start + entry.count() as u64, self.size - entry.size());
            // Only a lying peer has more than this lane has carried, unless the lane is about to resume.
            self.next = self.next.0.checked_sub(1).map_or((0, 0), |index| (index, self.next.1));
        }
        Ok(())
    }
}
