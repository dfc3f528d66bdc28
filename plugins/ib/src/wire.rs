//! Packets. Each starts with a [`Header`]; a data packet then holds one or more frames.

use ucx_plugin_api::{Frame, Hello};

use crate::address::Address;

pub const HEADER: usize = 16;
pub const FRAME_HEADER: usize = 4;

/// The smallest MTU of any port. A greeting fits, and so does the longest head of a frame.
pub const MIN_PACKET: usize = 256;

/// A counter of 24 bits that wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(u32);

impl Count {
    const MASK: u32 = (1 << 24) - 1;

    /// Close to the wrap, so that every lane soon crosses it and a mistake there cannot stay hidden.
    pub const START: Self = Self(Self::MASK - 99);

    pub fn plus(self, steps: usize) -> Self {
        Self(self.0.wrapping_add(steps as u32) & Self::MASK)
    }

    /// The steps from `earlier` to here. If `earlier` is in fact later, that is millions.
    pub fn since(self, earlier: Self) -> usize {
        (self.0.wrapping_sub(earlier.0) & Self::MASK) as usize
    }
}

/// A lane's slot, and random bits that tell it from the slot's other tenants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(u64);

impl LaneId {
    pub const SLOTS: usize = 1 << 20;

    pub fn new(slot: usize, random: u32) -> Self {
        Self(u64::from(random >> 4) << 20 | slot as u64)
    }

    pub fn slot(self) -> usize {
        self.0 as usize % Self::SLOTS
    }

    pub fn random(self) -> u32 {
        (self.0 >> 20) as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    // These are numbered, and arrive once and in order.
    Data,
    /// The dialler's first packet. Only now does the other side offer the lane to its worker.
    Open,
    Accept,
    /// Carries the status with which the other side's lane ends.
    Close,
    // These are not numbered.
    /// A header alone.
    Ack,
    Dial,
    Answer,
    /// The sender has dropped the lane.
    Reset,
    /// Asks for an `Echo`, on no lane. It carries a token, and then the sender's address.
    Probe,
    /// Carries that token.
    Echo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    /// The receiver's name for the lane.
    pub lane: LaneId,
    pub number: Count,
    /// The number of the first packet that the sender lacks.
    pub ack: Count,
    /// The count of data packets that the receiver may reach.
    pub credit: Count,
    pub wants_ack: bool,
    /// The sender holds packets from beyond `ack`.
    pub gap: bool,
}

impl Header {
    /// For the kinds that carry no counts.
    pub fn bare(kind: Kind, lane: LaneId) -> Self {
        let start = Count::START;
        Self { kind, lane, number: start, ack: start, credit: start, wants_ack: false, gap: false }
    }

    #[inline]
    pub fn encode(&self) -> [u8; HEADER] {
        let flags = self.kind as u8 | u8::from(self.wants_ack) << 4 | u8::from(self.gap) << 5;
        let word = u128::from(flags)
            | u128::from(self.number.0) << 8
            | u128::from(self.ack.0) << 32
            | u128::from(self.credit.0) << 56
            | u128::from(self.lane.0) << 80;
        word.to_le_bytes()
    }

    /// Returns the header and what follows it.
    #[inline]
    pub fn decode(packet: &[u8]) -> Option<(Self, &[u8])> {
        use Kind::*;
        let (header, payload) = packet.split_first_chunk()?;
        let word = u128::from_le_bytes(*header);
        let count = |shift: u32| Count((word >> shift) as u32 & Count::MASK);
        let header = Self {
            kind: *[Data, Open, Accept, Close, Ack, Dial, Answer, Reset, Probe, Echo]
                .get(word as usize & 15)?,
            lane: LaneId((word >> 80) as u64),
            number: count(8),
            ack: count(32),
            credit: count(56),
            wants_ack: word & 1 << 4 != 0,
            gap: word & 1 << 5 != 0,
        };
        Some((header, payload))
    }
}

#[inline]
pub fn frame_size(frame: &Frame<'_>) -> usize {
    FRAME_HEADER + frame.head.len() + frame.body.len()
}

/// Writes the head and as much of the body as fits. Returns the bytes used and the rest of the body.
#[inline]
pub fn write_frame<'a>(out: &mut [u8], frame: Frame<'a>) -> (usize, &'a [u8]) {
    let body_start = FRAME_HEADER + frame.head.len();
    let (body, rest) = frame.body.split_at(frame.body.len().min(out.len() - body_start));
    write_whole_frame(out, Frame { body, ..frame }, &[]);
    (body_start + body.len(), rest)
}

/// Writes a frame whose body is `prefix` and then `frame.body`. All of it fits.
#[inline(always)]
pub fn write_whole_frame(out: &mut [u8], frame: Frame<'_>, prefix: &[u8]) {
    let [low, high] = ((prefix.len() + frame.body.len()) as u16).to_le_bytes();
    let out = append(out, &[frame.kind, frame.head.len() as u8, low, high]);
    append(append(append(out, frame.head), prefix), frame.body);
}

/// Returns the rest of `out`.
#[inline(always)]
fn append<'a>(out: &'a mut [u8], part: &[u8]) -> &'a mut [u8] {
    let (place, rest) = out.split_at_mut(part.len());
    // A call costs more than these lengths, which nearly every short message has.
    match part.len() {
        0 => {}
        8 => place[..8].copy_from_slice(&part[..8]),
        16 => place[..16].copy_from_slice(&part[..16]),
        _ => place.copy_from_slice(part),
    }
    rest
}

/// What is left of a packet or an address.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn frame(&mut self) -> Option<Frame<'a>> {
        let [kind, head, low, high] = self.array()?;
        let head = self.0.split_off(..usize::from(head))?;
        let body = self.0.split_off(..usize::from(u16::from_le_bytes([low, high])))?;
        Some(Frame { kind, head, body })
    }
}

/// The payload of [`Kind::Dial`] and of [`Kind::Answer`].
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub address: Address,
    pub lane: LaneId,
    /// The sender's connection, watchdog or target; zero for none.
    pub number: u32,
    pub hello: Hello,
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(MIN_PACKET);
        self.address.write(&mut out);
        out.extend(self.lane.0.to_le_bytes());
        out.extend(self.number.to_le_bytes());
        out.extend(self.hello);
        out
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let reader = &mut Reader(payload);
        let address = Address::read(reader)?;
        let lane = LaneId(u64::from_le_bytes(reader.array()?));
        Some(Self { address, lane, number: reader.u32()?, hello: reader.array()? })
    }
}
