//! Frames from transports. Every length, offset and id in them is the peer's word, and is checked.

use std::sync::Arc;
use std::time::Instant;

use ucx_plugin_api::{Frame, Hello, Lane, Sink, Status, Token};

use super::active::ActiveMessage;
use super::connect::Change;
use super::deferral::Deferred;
use super::endpoint::Health;
use super::fetch::Offered;
use super::gpu::Invitation;
use super::link::Link;
use super::{EndpointId, FetchId, LinkId, MessageId, Protocols, from_word};
use crate::iface::{IfaceId, IfaceSink};
use crate::memory::{DeviceKeys, Region, Right};
use crate::wire::header::{Header, INVITED, Kind, Label, word_status};

/// A key for each domain that an offer can name.
const MAX_KEYS: u64 = 255 * DeviceKeys::ENTRY as u64;

/// The payload that is arriving on a link, if any bytes are left.
#[derive(Default)]
pub struct Inflow {
    pub target: Target,
    /// Where the next byte goes in the target.
    offset: usize,
    pub left: usize,
    pub deferred: Deferred,
}

#[derive(Default)]
pub enum Target {
    Fetch(FetchId),
    Unexpected(MessageId),
    Active(ActiveMessage),
    /// An offer's payload, which is needed whole.
    Offer(Header, Vec<u8>),
    Stream,
    Put(Arc<Region>, u64),
    RefusedPut,
    #[default]
    Nowhere,
}

/// What is left to do with the body of a frame whose header has been acted on.
enum Begun {
    NoPayload,
    Taken,
    Inflow,
}

/// The peer has broken the protocol, or memory has run out. Either ends the endpoint.
pub type Outcome<T = ()> = Result<T, Status>;

pub const VIOLATION: Status = Status::IO_ERROR;

impl IfaceSink for Protocols {
    fn listen_to(&mut self, iface: IfaceId) {
        self.iface = iface;
    }
}

impl Sink for Protocols {
    fn accept(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        self.accept_lane(lane, hello)
    }

    fn established(&mut self, lane: Token) {
        if let Some(link) = self.links.get_mut(from_word(lane.0)) {
            (link.is_established, link.replay) = (true, None);
        }
    }

    #[inline(always)]
    fn frame(&mut self, lane: Token, frame: Frame<'_>) {
        if self.deferrals.may_apply() && self.must_wait(from_word(lane.0), frame.kind) {
            self.defer(from_word(lane.0), frame);
        } else {
            self.take_frame(lane, frame);
        }
    }

    fn fill(&mut self, lane: Token, read: &mut dyn FnMut(&mut [u8]) -> usize) -> bool {
        let link = from_word(lane.0);
        let inflow = self.links.get(link).filter(|_| !self.is_held_up(link)).map(|link| &link.inflow);
        let Some(Inflow { target, offset, left: left @ 1.., .. }) = inflow else {
            return false;
        };
        let filled = match target {
            Target::Fetch(fetch) => {
                let run = self.fetches.get(*fetch).and_then(|fetch| fetch.buffer.run_at(*offset));
                // A system call for each short run would cost more than the copy.
                run.filter(|run| run.len() >= (*left).min(8 << 10))
                    .map(|run| read(run.part(0, *left).bytes_mut()))
            }
            Target::Put(region, address) => region
                .with(address + *offset as u64, *left, Right::Write, |mut span| read(span.bytes_mut()))
                .ok(),
            _ => None,
        };
        let Some(length) = filled else { return false };
        let outcome = self.advance(link, length);
        self.conclude(link, outcome);
        true
    }

    fn ended(&mut self, lane: Token, status: Status) {
        self.note_end(from_word(lane.0), status);
    }

    fn transferred(&mut self, transfer: Token, status: Status) {
        self.end_transfer(from_word(transfer.0), status);
    }
}

impl Protocols {
    #[inline(always)]
    pub(super) fn take_frame(&mut self, lane: Token, frame: Frame<'_>) {
        if !self.take_tag(lane, frame) {
            self.handle(lane, frame.kind, frame.head, frame.body);
        }
    }

    /// The short path, for a tagged message in one frame.
    #[inline(always)]
    pub(super) fn take_tag(&mut self, lane: Token, frame: Frame<'_>) -> bool {
        if frame.kind == Kind::Tag as u8
            && let Some(Header::Tag { tag, length }) = Header::decode(frame)
            && length == frame.body.len() as u64
        {
            self.deliver_whole(lane, tag, frame.body);
            return true;
        }
        false
    }

    /// The frame comes in parts, so that the short path need not store it.
    #[inline(never)]
    pub(super) fn handle(&mut self, lane: Token, kind: u8, head: &[u8], body: &[u8]) {
        let (id, frame) = (from_word(lane.0), Frame { kind, head, body });
        let Some(link) = self.links.get_mut(id) else { return };
        link.frames = link.frames.wrapping_add(1);
        let outcome = match (link.inflow.left, link.endpoint) {
            (1.., _) if kind == Frame::CONTINUATION => self.feed(id, frame.body, false),
            (1.., _) if kind == Kind::Piece as u8 => self.feed(id, frame.body, true),
            (0, endpoint) => match self.begin(id, endpoint, frame) {
                Ok(Begun::Inflow) => self.feed(id, frame.body, false),
                Ok(Begun::NoPayload) if !frame.body.is_empty() => Err(VIOLATION),
                outcome => outcome.map(drop),
            },
            _ => Err(VIOLATION),
        };
        self.conclude(id, outcome);
    }

    #[inline]
    pub(super) fn conclude(&mut self, link: LinkId, outcome: Outcome) {
        if let Err(status) = outcome {
            self.break_link(link, status);
        }
        // A lane that still delivers is given more time.
        if !self.failing.is_empty()
            && let Health::Failing(_, since) = &mut self.endpoints[self.links[link].endpoint].health
        {
            *since = Instant::now();
        }
    }

    /// Acts on a frame's header.
    #[inline(always)]
    fn begin(&mut self, link: LinkId, id: EndpointId, frame: Frame<'_>) -> Outcome<Begun> {
        let header = Header::decode(frame).ok_or(VIOLATION)?;
        macro_rules! inflow {
            ($target:expr, $offset:expr, $length:expr $(,)?) => {{
                let target = $target;
                self.expect(link, target, $offset, $length)
            }};
        }
        let whole = frame.body.len() as u64;
        match header {
            // A payload that is all here needs no inflow.
            Header::Active { .. } if self.take_active(link, frame.head, frame.body) => {
                return Ok(Begun::Taken);
            }
            Header::Stream { length } if length == whole => {
                return self.stream_arrived(id, frame.body, true).map(|()| Begun::Taken);
            }
            Header::Put { region, address, length } | Header::SharedPut { region, address, length }
                if length == whole =>
            {
                self.put_whole(id, region, address, frame.body);
                self.note_served(link);
                return Ok(Begun::Taken);
            }
            Header::Tag { tag, length } => {
                return inflow!(self.begin_tag(link, tag, length as usize, None)?, 0, length);
            }
            Header::SyncTag { tag, length, offer } => {
                return inflow!(self.begin_tag(link, tag, length as usize, Some(offer))?, 0, length);
            }
            Header::TagOffer { keys: keys @ ..=MAX_KEYS, .. } => {
                return inflow!(Target::Offer(header, Vec::new()), 0, keys);
            }
            Header::ActiveOffer { label, keys: keys @ ..=MAX_KEYS, .. } => {
                let length = u64::from(Label::from_word(label).header_length) + keys;
                return inflow!(Target::Offer(header, Vec::new()), 0, length);
            }
            Header::TagOffer { .. }
            | Header::ActiveOffer { .. }
            | Header::Piece {}
            | Header::SharedPut { .. } => {
                return Err(VIOLATION);
            }
            Header::HeldTag { tag, length, offer } => self.tag_held(id, tag, length as usize, offer)?,
            Header::ReturnAddress { length: length @ ..=0xffff } => {
                return inflow!(Target::Offer(header, Vec::new()), 0, length);
            }
            Header::ReturnAddress { .. } => return Err(VIOLATION),
            Header::Active { label, length } => {
                let label = Label::from_word(label);
                let message = self.begin_active(id, label, length as usize)?;
                return inflow!(Target::Active(message), 0, u64::from(label.header_length) + length);
            }
            Header::Stream { length } => return inflow!(Target::Stream, 0, length),
            // This side has read a short get for itself.
            Header::Data { fetch, length, .. } if !self.fetches.contains_key(from_word(fetch)) => {
                return inflow!(Target::Nowhere, 0, length);
            }
            Header::Settled { fetch, .. } if !self.fetches.contains_key(from_word(fetch)) => {}
            Header::Data { fetch, offset, length } if length == whole => {
                let fetch = self.check_piece(id, fetch, offset, length)?;
                self.fetches[fetch].write(offset as usize, frame.body, true);
                self.arrived(fetch, frame.body.len(), Status::OK);
                return Ok(Begun::Taken);
            }
            Header::Data { fetch, offset, length } => {
                return inflow!(Target::Fetch(self.check_piece(id, fetch, offset, length)?), offset, length);
            }
            Header::Put { region, address, length } => {
                return inflow!(self.begin_put(id, region, address, length as usize), 0, length);
            }
            Header::Accept { flags, .. } if flags & INVITED != 0 => {
                return inflow!(Target::Offer(header, Vec::new()), 0, Invitation::PAYLOAD);
            }
            Header::Accept { .. } | Header::Get { .. } => self.queue_push(link, header, None)?,
            Header::Settled { fetch, length, status } => {
                let fetch = self.check_piece(id, fetch, 0, length)?;
                self.endpoints[id].traffic.single_copy += length;
                self.fetches[fetch].timing.iter_mut().for_each(|timing| timing.is_written = true);
                self.arrived(fetch, length as usize, word_status(status));
            }
            Header::Done { offer, status } => self.end_offer(id, offer, word_status(status))?,
            Header::Atomic { fetch, .. } => self.serve_atomic(link, header, fetch)?,
            Header::Fetched { fetch, value, status } => {
                self.fetched(self.check_piece(id, fetch, 0, 0)?, value, word_status(status))
            }
            Header::Flush { count } => {
                let receipt = self.receipt(id, count);
                self.reply(id, receipt);
            }
            Header::Applied { count, status } => self.confirm(id, count, word_status(status)),
            Header::Throttle { flags } => {
                let endpoint = self.wake(id);
                (endpoint.held_back, endpoint.express) = (flags, None);
            }
            Header::Closed { flags } => self.peer_has_closed(id, flags),
            Header::Goodbye {} => self.endpoints[id].peer_said_goodbye = true,
            Header::Echo { link, sent } => self.reply(id, Header::Echoed { link, sent }),
            Header::Echoed { link: own, sent } => {
                let own = from_word(own);
                let is_ours = self.links.get(own).is_some_and(|own| own.endpoint == id);
                self.changes.extend(is_ours.then_some(Change::Echoed(own, sent)));
            }
            Header::Abandoned {} => self.abandoned(link),
        }
        Ok(Begun::NoPayload)
    }

    #[inline(always)]
    fn expect(&mut self, link: LinkId, target: Target, offset: u64, length: u64) -> Outcome<Begun> {
        let inflow = &mut self.links[link].inflow;
        (inflow.target, inflow.offset, inflow.left) = (target, offset as usize, length as usize);
        Ok(Begun::Inflow)
    }

    fn feed(&mut self, link: LinkId, bytes: &[u8], ends_piece: bool) -> Outcome {
        let Link { endpoint: id, inflow, .. } = &mut self.links[link];
        let (id, is_last) = (*id, inflow.left.checked_sub(bytes.len()).ok_or(VIOLATION)? == 0);
        match &mut inflow.target {
            Target::Fetch(fetch) => self.fetches.get_mut(*fetch).ok_or(VIOLATION)?.write(
                inflow.offset,
                bytes,
                ends_piece || is_last,
            ),
            Target::Unexpected(message) => self.messages[*message].append(bytes),
            Target::Active(message) => message.append(bytes),
            Target::Offer(_, payload) => payload.extend_from_slice(bytes),
            Target::Stream => self.stream_arrived(id, bytes, is_last)?,
            Target::Put(region, address) => {
                let address = *address + inflow.offset as u64;
                if let Err(status) = region.write(address, bytes, is_last) {
                    self.refuse_write(id, status);
                }
            }
            Target::RefusedPut | Target::Nowhere => {}
        }
        self.advance(link, bytes.len())
    }

    /// Accounts for bytes that have reached their target.
    #[inline(always)]
    fn advance(&mut self, link: LinkId, length: usize) -> Outcome {
        let Link { endpoint: id, inflow, .. } = &mut self.links[link];
        inflow.left = inflow.left.checked_sub(length).ok_or(VIOLATION)?;
        inflow.offset += length;
        let id = *id;
        let target = match inflow.target {
            Target::Fetch(fetch) => {
                self.arrived(fetch, length, Status::OK);
                return Ok(());
            }
            Target::Active(_) | Target::Offer(..) | Target::Put(..) | Target::RefusedPut
                if inflow.left == 0 =>
            {
                std::mem::take(&mut inflow.target)
            }
            _ => return Ok(()),
        };
        match target {
            Target::Active(message) => self.deliver_active(link, message),
            Target::Put(..) | Target::RefusedPut => self.note_served(link),
            Target::Offer(Header::ReturnAddress { .. }, packed) => self.take_return_address(id, &packed)?,
            Target::Offer(header @ Header::Accept { destination, .. }, keys) => {
                let export = DeviceKeys::unpack(&keys).take_export().ok_or(VIOLATION)?;
                self.queue_push(link, header, Some(Box::new(Invitation { export, destination })))?;
            }
            Target::Offer(Header::TagOffer { tag, length, offer, address, .. }, keys) => {
                self.tag_offered(
                    id,
                    tag,
                    length as usize,
                    Offered { offer, address, keys: DeviceKeys::unpack(&keys) },
                )?;
            }
            Target::Offer(Header::ActiveOffer { label, length, offer, address, .. }, payload) => {
                let label = Label::from_word(label);
                let (header, keys) = payload.split_at(label.header_length.into());
                self.active_offered(
                    link,
                    label,
                    header,
                    length as usize,
                    Offered { offer, address, keys: DeviceKeys::unpack(keys) },
                )?;
            }
            _ => {}
        }
        Ok(())
    }
}
