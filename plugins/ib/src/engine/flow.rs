//! Order, reliability and flow control for one lane. Nothing here touches a device or reads a clock.
//!
//! Every service uses the credits, which bound what a receiver holds for a lane. Datagrams are put back in order,
//! and unreliable ones also use the rest: selective repeat, driven by the receiver's reports of gaps and by a timer,
//! inside a congestion window.

use std::collections::VecDeque;
use std::mem;

use ucx_plugin_api::Status;

use super::buffers::Buffer;
use crate::nic::Service;
use crate::wire::{Count, HEADER, Header, Kind, LaneId};

const MIN_CONGESTION_WINDOW: usize = 4;
const FIRST_CONGESTION_WINDOW: usize = 32;

/// `Open` or `Accept`, and `Close`, take numbers but no credit.
const UNCREDITED: usize = 2;

/// No honest credit is further ahead.
const MAX_CREDIT: usize = u16::MAX as usize;

/// A numbered packet that has yet to be posted or, as a datagram, acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub kind: Kind,
    /// Only data needs one before it is posted, so a lane can be closed when there is none to be had.
    pub buffer: Option<Buffer>,
    pub length: usize,
    pub status: Status,
}

impl Packet {
    #[inline]
    pub fn data(buffer: Buffer, length: usize) -> Self {
        Self { kind: Kind::Data, buffer: Some(buffer), length, status: Status::OK }
    }

    pub fn control(kind: Kind, status: Status) -> Self {
        Self { kind, buffer: None, length: HEADER + 1, status }
    }
}

/// How soon the peer must be sent a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Debt {
    None,
    /// Data going the other way will probably settle it.
    Fresh,
    Aged,
    Due,
    /// Due, and the peer is to answer.
    Ping,
}

impl Debt {
    pub fn is_ageing(self) -> bool {
        matches!(self, Self::Fresh | Self::Aged)
    }
}

pub struct Flow {
    /// Whether the device may reorder packets, and whether it may also lose and repeat them.
    unordered: bool,
    lossy: bool,

    outbox: VecDeque<Packet>,
    /// The number of the outbox's first packet.
    first: Count,
    /// The packets at the front of the outbox that await an acknowledgement.
    posted: usize,
    data_sent: Count,
    credit: Count,
    congestion_window: usize,
    /// Losses among this many more packets belong to the episode that has already shrunk the window.
    recovering: usize,
    since_ack_request: usize,
    first_was_repeated: bool,
    advanced: bool,

    window: usize,
    expected: Count,
    /// Packets from beyond a gap, by their distance from `expected`.
    early: VecDeque<Option<(Kind, Vec<u8>)>>,
    data_received: Count,
    consumed: Count,
    advertised: Count,
    pub debt: Debt,
}

impl Flow {
    pub fn new(service: Service, window: u16, peer_window: u16) -> Self {
        let lossy = service == Service::Ud;
        Self {
            unordered: service.is_datagram(),
            lossy,
            outbox: VecDeque::new(),
            first: Count::START,
            posted: 0,
            data_sent: Count::START,
            credit: Count::START.plus(peer_window.into()),
            congestion_window: if lossy { FIRST_CONGESTION_WINDOW } else { usize::MAX },
            recovering: 0,
            since_ack_request: 0,
            first_was_repeated: false,
            advanced: false,
            window: window.into(),
            expected: Count::START,
            early: VecDeque::new(),
            data_received: Count::START,
            consumed: Count::START,
            advertised: Count::START,
            debt: Debt::None,
        }
    }

    pub fn has_credit(&self) -> bool {
        self.data_sent != self.credit
    }

    /// Whether a new data packet would be [`ready`](Self::ready) at once.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.has_credit() && self.outbox.len() == self.posted && self.posted < self.congestion_window
    }

    pub fn enqueue(&mut self, packet: Packet) {
        self.data_sent = self.data_sent.plus((packet.kind == Kind::Data).into());
        self.outbox.push_back(packet);
    }

    /// The newest packet, if it is data that has not left, so that more frames may join it.
    pub fn gathering(&mut self) -> Option<&mut Packet> {
        let unposted = self.outbox.len() > self.posted;
        self.outbox.back_mut().filter(|packet| unposted && packet.kind == Kind::Data)
    }

    /// The next packet to post, if there is one and the congestion window lets it go.
    pub fn ready(&mut self) -> Option<&mut Packet> {
        self.outbox.get_mut(self.posted).filter(|_| self.posted < self.congestion_window)
    }

    /// Numbers the next packet: the [`ready`](Self::ready) one, or a new one if the way [is clear](Self::is_clear).
    #[inline(always)]
    pub fn depart(&mut self, kind: Kind, lane: LaneId) -> Header {
        let mut header = self.header(kind, lane);
        if self.lossy {
            self.posted += 1;
            self.since_ack_request += 1;
            let half = self.congestion_window / 2;
            header.wants_ack = kind == Kind::Close || self.posted.min(self.since_ack_request) >= half;
            if header.wants_ack {
                self.since_ack_request = 0;
            }
        } else {
            self.first = self.first.plus(1);
        }
        header
    }

    /// For a packet that has departed from the outbox. Only a lossy flow keeps it.
    #[inline]
    pub fn note_posted(&mut self) {
        if !self.lossy {
            self.outbox.pop_front();
        }
    }

    /// The same for data that has never been there.
    #[inline(always)]
    pub fn note_departed(&mut self, packet: Packet) {
        self.data_sent = self.data_sent.plus(1);
        if self.lossy {
            self.outbox.push_back(packet);
        }
    }

    /// A header that is about to be sent, which settles what the peer is owed.
    #[inline(always)]
    pub fn header(&mut self, kind: Kind, lane: LaneId) -> Header {
        self.advertised = self.consumed;
        Header {
            kind,
            lane,
            number: self.first.plus(self.posted),
            ack: self.expected,
            credit: self.consumed.plus(self.window),
            wants_ack: mem::replace(&mut self.debt, Debt::None) == Debt::Ping,
            gap: !self.early.is_empty(),
        }
    }

    /// Takes in what a header says of our own packets. Returns the packet to send again, if one is missing.
    #[inline(always)]
    pub fn hear(&mut self, header: &Header, mut release: impl FnMut(Buffer)) -> Option<Packet> {
        if (1..=MAX_CREDIT).contains(&header.credit.since(self.credit)) {
            self.credit = header.credit;
            self.advanced = true;
        }
        if !self.lossy {
            return None;
        }
        if header.wants_ack {
            self.owe(Debt::Due);
        }
        let acknowledged = header.ack.since(self.first);
        if acknowledged > self.posted {
            return None;
        }
        if acknowledged > 0 {
            (0..acknowledged).filter_map(|_| self.outbox.pop_front()?.buffer).for_each(&mut release);
            self.first = header.ack;
            self.posted -= acknowledged;
            self.recovering = self.recovering.saturating_sub(acknowledged);
            self.congestion_window =
                (self.congestion_window + acknowledged.div_ceil(4)).min(self.window.max(4));
            self.first_was_repeated = false;
            self.advanced = true;
        }
        if !header.gap || self.posted == 0 || mem::replace(&mut self.first_was_repeated, true) {
            return None;
        }
        self.slow_down();
        Some(self.outbox[0])
    }

    fn slow_down(&mut self) {
        if self.recovering == 0 {
            self.recovering = self.posted;
            self.congestion_window = (self.congestion_window / 2).max(MIN_CONGESTION_WINDOW);
        }
    }

    /// Whether the lane is stuck unless the peer speaks.
    pub fn awaits_peer(&self) -> bool {
        self.lossy && (self.posted > 0 || !self.has_credit())
    }

    /// Whether packets wait for the congestion window. The peer was then asked to acknowledge at once.
    pub fn is_congested(&self) -> bool {
        self.posted >= self.congestion_window && self.outbox.len() > self.posted
    }

    /// Whether an acknowledgement or a credit has come since the last call.
    pub fn take_advance(&mut self) -> bool {
        mem::take(&mut self.advanced)
    }

    /// The packets to send again after a silence. The newest makes the peer report every gap before it.
    pub fn time_out(&mut self) -> [Option<Packet>; 2] {
        self.owe(Debt::Ping);
        if self.posted == 0 {
            return [None, None];
        }
        self.slow_down();
        [Some(self.outbox[0]), (self.posted > 1).then(|| self.outbox[self.posted - 1])]
    }

    pub fn is_empty(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn holds_data(&self) -> bool {
        self.outbox.iter().any(|packet| packet.kind == Kind::Data)
    }

    /// Gives up on everything not yet delivered.
    pub fn abandon(&mut self) -> impl Iterator<Item = Buffer> {
        self.posted = 0;
        self.early = VecDeque::new();
        self.outbox.drain(..).filter_map(|packet| packet.buffer)
    }

    pub fn owe(&mut self, debt: Debt) {
        self.debt = self.debt.max(debt);
    }

    /// Whether a numbered packet is the next in order. If it is early, it is kept for [`Self::next_early`].
    #[inline(always)]
    pub fn arrive(&mut self, header: &Header, payload: &[u8]) -> bool {
        let ahead = header.number.since(self.expected);
        match ahead {
            0 => self.advance(),
            _ => self.keep_early(ahead, header.kind, payload),
        }
        ahead == 0
    }

    #[cold]
    fn keep_early(&mut self, ahead: usize, kind: Kind, payload: &[u8]) {
        if self.lossy {
            self.owe(Debt::Due);
        }
        if self.unordered && ahead < self.window + UNCREDITED {
            self.early.resize(self.early.len().max(ahead + 1), None);
            self.early[ahead].get_or_insert_with(|| (kind, payload.to_vec()));
        }
    }

    #[inline]
    pub fn has_early(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn next_early(&mut self) -> Option<(Kind, Vec<u8>)> {
        let packet = self.early.front_mut()?.take()?;
        self.advance();
        Some(packet)
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.expected = self.expected.plus(1);
        let filled_gap = self.unordered && self.early.pop_front().is_some();
        if self.lossy {
            self.owe(if filled_gap { Debt::Due } else { Debt::Fresh });
        }
    }

    /// Counts a data packet that has arrived in order. False if the peer had no credit for it.
    pub fn admit(&mut self) -> bool {
        self.data_received = self.data_received.plus(1);
        self.data_received.since(self.consumed) <= self.window
    }

    /// Counts a data packet that the worker has taken.
    pub fn consume(&mut self) {
        self.consumed = self.consumed.plus(1);
        if self.consumed.since(self.advertised) * 2 > self.window {
            self.owe(Debt::Due);
        }
    }
}
