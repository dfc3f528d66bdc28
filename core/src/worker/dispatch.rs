//! The dispatcher: it decodes each frame, and gives it to its protocol. Every length, offset and id in a frame is the
//! peer's word, and is checked.

use std::sync::Arc;

use ucx_plugin_api::{Frame, Hello, Lane, Sink, Status, Token};

use super::event::Event;
use super::protocols::{Destination, Inflow, Protocols};
use crate::config::Capability;
use crate::endpoint::{Change, EndpointId, Endpoints, LinkId, from_word};
use crate::iface::{BackChannel, IfaceAttr, Taken};
use crate::memory::{Atomic, DeviceKeys, Region, Right, Span};
use crate::proto::am::ActiveMessage;
use crate::proto::rndv::{INVITATION, Response};
use crate::proto::tag::{Eager, Landing};
use crate::proto::transfer::{Rts, Rx};
use crate::request::Outcome;
use crate::wire::header::{Header, INVITED, Kind, Label, VIOLATION, status_word, word_status};

/// A key for each domain that an RTS can name.
const MAX_KEYS: u64 = 255 * DeviceKeys::ENTRY as u64;
/// A system call for each shorter run of a buffer would cost more than the copy.
const WORTH_FILLING: usize = 8 << 10;

/// The sender of the frame in hand. In what takes one, an error says that it has broken the protocol, or that memory
/// has run out. Either ends the endpoint.
struct Sender<'a> {
    endpoints: &'a mut Endpoints,
    id: EndpointId,
    link: LinkId,
    back: BackChannel<'a>,
}

impl Sender<'_> {
    #[inline(always)]
    fn answer(&mut self, header: Header) {
        self.endpoints.answer(self.id, &mut self.back, header);
    }
}

/// The link that has brought a frame, and the way back there.
pub type Inlet<'a> = (LinkId, BackChannel<'a>);

type Read<'a> = dyn FnMut(&mut [u8]) -> usize + 'a;
type Handler = fn(&mut Protocols, &mut Endpoints, LinkId, BackChannel<'_>, &[u8], &[u8], u8) -> Taken;

/// One function handles every kind of frame. It is compiled again for each that short operations use, without the rest.
static HANDLERS: [Handler; 256] = {
    let mut handlers: [Handler; 256] = [Protocols::handle::<0>; 256];
    macro_rules! specialise {
        ($($kind:ident),*) => { $(handlers[Kind::$kind as usize] = Protocols::handle::<{ Kind::$kind as u8 }>;)* };
    }
    specialise!(EagerSync, Ats, Active, Stream);
    specialise!(Put, SharedPut, Get, Data, Atomic, AtomicReply, Flush, Applied);
    handlers
};

impl Protocols {
    /// Takes a frame, unless it has to wait.
    #[inline(always)]
    pub fn receive(&mut self, endpoints: &mut Endpoints, (link, back): Inlet<'_>, frame: Frame<'_>) -> Taken {
        if self.deferrals.may_apply()
            && (self.deferrals.holds(link)
                || (self.deferrals.would_overtake(link, frame.kind) && !self.inflows.contains_key(link)))
        {
            return Taken::NotYet;
        }
        self.dispatch(endpoints, (link, back), frame)
    }

    /// The same where the frame cannot be left with its transport.
    #[inline(always)]
    pub fn receive_or_defer(&mut self, endpoints: &mut Endpoints, link: LinkId, frame: Frame<'_>) {
        if self.receive(endpoints, (link, BackChannel::default()), frame) == Taken::NotYet {
            self.deferrals.defer(endpoints, link, frame);
        }
    }

    /// Acts on the deferred frames whose turn has come. Returns how many.
    #[cold]
    pub fn resume(&mut self, endpoints: &mut Endpoints) -> usize {
        let mut count = 0;
        for index in 0..self.deferrals.links().len() {
            let link = self.deferrals.links()[index];
            while endpoints.link(link).is_some()
                && let Some((kind, head, bytes)) =
                    self.deferrals.next_frame(link, self.inflows.contains_key(link))
            {
                let (head, body) = bytes.split_at(head);
                self.dispatch(endpoints, (link, BackChannel::default()), Frame { kind, head, body });
                endpoints.pool().give(bytes);
                count += 1;
            }
        }
        self.deferrals.release(endpoints);
        count
    }

    /// Once the last receive has its data, the application is likely to post the next. The message for that is better
    /// left with the transport than copied out as unexpected.
    #[inline(always)]
    fn dispatch(&mut self, endpoints: &mut Endpoints, (link, back): Inlet<'_>, frame: Frame<'_>) -> Taken {
        // A tagged message in one frame needs nothing of its link, so it stays in line.
        if frame.kind == Kind::Eager as u8
            && let Some(Header::Eager { tag, length }) = Header::decode(frame)
            && length == frame.body.len() as u64
        {
            let was_awaited = self.tags.try_deliver(endpoints, tag, frame.body)
                || self.deliver(endpoints, link, tag, frame.body);
            return if was_awaited && !self.tags.has_posted() { Taken::AsLast } else { Taken::Wholly };
        }
        HANDLERS[usize::from(frame.kind)](self, endpoints, link, back, frame.head, frame.body, frame.kind)
    }

    /// Returns whether any receive was posted.
    #[inline(never)]
    fn deliver(&mut self, endpoints: &mut Endpoints, link: LinkId, tag: u64, data: &[u8]) -> bool {
        let was_awaited = self.tags.has_posted();
        if let Err(status) = self.tags.deliver(self.movers.rx(endpoints), link, tag, data) {
            self.deferrals.break_link(endpoints, link, status);
        }
        was_awaited
    }

    /// The frame comes in parts, so that the short path need not store it. Its kind is `KIND`, unless that is zero.
    fn handle<const KIND: u8>(
        &mut self,
        endpoints: &mut Endpoints,
        link: LinkId,
        back: BackChannel<'_>,
        head: &[u8],
        body: &[u8],
        kind: u8,
    ) -> Taken {
        let kind = if KIND == 0 { kind } else { KIND };
        let Some(id) = endpoints.note_heard(link) else { return Taken::Wholly };
        let (from, was_awaited) = (Sender { endpoints, id, link, back }, !self.movers.transfers().is_empty());
        let outcome = match self.inflows.contains_key(link) {
            true if KIND == 0 => self.continue_inflow(from, kind, body),
            false if let Some(header) = Header::decode(Frame { kind, head, body }) => {
                self.act(from, header, body)
            }
            _ => Err(VIOLATION),
        };
        if let Err(status) = outcome {
            self.deferrals.break_link(endpoints, link, status);
        }
        if was_awaited && self.movers.transfers().is_empty() { Taken::AsLast } else { Taken::Wholly }
    }

    /// Acts on a header, and on as much of its payload as has come with it.
    #[inline(always)]
    fn act(&mut self, mut from: Sender, header: Header, body: &[u8]) -> Outcome {
        let (id, link, here) = (from.id, from.link, body.len() as u64);
        let (mut offset, whole) = (0, || Destination::Whole(header, Vec::new()));
        let (into, length) = match header {
            _ if header.needs().is_some_and(|needed| !from.endpoints.capabilities().contains(needed)) => {
                return Err(VIOLATION);
            }
            // The answer leaves first, and travels while the data is copied.
            Header::EagerSync { tag, length, send }
                if length == here && self.tags.is_plainly_expected(tag) =>
            {
                from.answer(Header::Ats { send, status: 0 });
                if !self.tags.try_deliver(from.endpoints, tag, body) {
                    self.deliver(from.endpoints, link, tag, body);
                }
                return Ok(());
            }
            Header::Eager { tag, length } | Header::EagerSync { tag, length, .. } => {
                let sync = if let Header::EagerSync { send, .. } = header { Some(send) } else { None };
                let eager = Eager { link, info: (tag, length as usize), sync };
                (Destination::Data(self.tags.begin_eager(self.movers.rx(from.endpoints), eager)?), length)
            }
            Header::Active { label, length } => {
                let label = Label::from_word(label);
                let mut message = self.active.begin(from.endpoints.pool(), label, length as usize)?;
                let length = u64::from(label.header_length) + length;
                if length == here {
                    message.append(body);
                    self.deliver_active(from, message);
                    return Ok(());
                }
                (Destination::Active(message), length)
            }
            Header::Stream { length } if length == here => {
                return self.streams.arrived(from.endpoints, id, body, true);
            }
            Header::Stream { length } => (Destination::Stream, length),
            Header::Put { region, address, length } | Header::SharedPut { region, address, length }
                if length == here =>
            {
                let region = self.target.region(from.endpoints, region);
                let outcome = region.and_then(|region| region.write(address, body, true));
                self.note_served(from, outcome);
                return Ok(());
            }
            // No byte is written unless all of them may be.
            Header::Put { region, address, length } => {
                let all = Right::Write.on(address, length as usize);
                let check = |region: &Arc<Region>| region.extent.locate(all).map(|_| region.clone());
                let region = self.target.region(from.endpoints, region).and_then(check);
                (Destination::Put(region, address), length)
            }
            Header::Data { transfer, offset: start, length } => {
                let transfer = self.movers.transfers().check_piece(id, transfer, [start, length])?;
                offset = start as usize;
                if length == here {
                    self.movers.transfers().take_data(from.endpoints, transfer, (offset, body, true));
                    return Ok(());
                }
                (Destination::Data(Landing::Expected(transfer)), length)
            }
            Header::TagRts { keys: keys @ ..=MAX_KEYS, .. } => (whole(), keys),
            Header::ActiveRts { label, keys: keys @ ..=MAX_KEYS, .. } => {
                (whole(), u64::from(Label::from_word(label).header_length) + keys)
            }
            Header::ReturnAddress { length: length @ ..=0xffff }
            | Header::OwnAddress { length: length @ ..=0xffff } => (whole(), length),
            Header::Rtr { flags, .. } if flags & INVITED != 0 => (whole(), INVITATION),
            Header::TagRts { .. }
            | Header::ActiveRts { .. }
            | Header::ReturnAddress { .. }
            | Header::OwnAddress { .. } => {
                return Err(VIOLATION);
            }
            _ if here == 0 => return self.act_on_whole(from, header, &[]),
            _ => return Err(VIOLATION),
        };
        self.feed(from, Inflow { into, offset, left: length as usize }, body, false)
    }

    /// For those that have no payload, or need all of it.
    #[inline(always)]
    fn act_on_whole(&mut self, mut from: Sender, header: Header, payload: &[u8]) -> Outcome {
        let (id, link, endpoints, transfers) =
            (from.id, from.link, &mut *from.endpoints, self.movers.transfers());
        match header {
            Header::TagRts { tag, length, send, address, .. } => {
                let rts = Rts { send, address, keys: DeviceKeys::unpack(payload), is_held: false };
                self.tags.take_rts(&mut Rx { endpoints, transfers }, id, (tag, length as usize), rts)?;
            }
            Header::HeldRts { tag, length, send } => {
                let rts = Rts { send, is_held: true, ..Rts::default() };
                self.tags.take_rts(&mut Rx { endpoints, transfers }, id, (tag, length as usize), rts)?;
            }
            Header::ActiveRts { label, length, send, address, .. } => {
                let label = Label::from_word(label);
                let (header, keys) = payload.split_at(label.header_length.into());
                let mut message = self.active.begin(endpoints.pool(), label, 0)?;
                message.append(header);
                let rts = Rts { send, address, keys: DeviceKeys::unpack(keys), is_held: false };
                self.active.announce(&mut message, id, length as usize, rts);
                self.deliver_active(from, message);
            }
            Header::Rtr { .. } => {
                let response = Response::to_rtr(&endpoints[link], header, payload, &mut self.sends)?;
                self.responder.queue(endpoints, id, response);
            }
            Header::Atp { transfer, length, status } => {
                let transfer = transfers.check_piece(id, transfer, [0, length])?;
                transfers.take_atp(endpoints, transfer, length as usize, word_status(status));
            }
            Header::Ats { send, status } => {
                self.sends.end(endpoints, self.sends.check(id, send)?, word_status(status))
            }
            Header::Get { .. }
                if endpoints.may_answer(id) && self.target.answer_get(endpoints, header, &mut from.back) => {}
            Header::Get { region, .. } => {
                let region = self.target.region(endpoints, region).ok().cloned();
                self.responder.queue(endpoints, id, Response::to_get(&endpoints[link], header, region)?);
            }
            Header::Atomic { region, address, code, operand, compare, transfer } => {
                let atomic = Atomic::from_code(code, operand, compare).ok_or(VIOLATION)?;
                let old = self.target.region(endpoints, region).and_then(|it| it.apply(address, atomic));
                let (value, status) = (old.unwrap_or(0), status_word(old.map(drop).into()));
                match transfer {
                    0 => self.note_served(from, old.map(drop)),
                    _ => from.answer(Header::AtomicReply { transfer, value, status }),
                }
            }
            Header::AtomicReply { transfer, value, status } => {
                let transfer = transfers.check_piece(id, transfer, [0, 0])?;
                transfers.take_value(endpoints, transfer, value, word_status(status));
            }
            Header::Flush { count } => from.answer(self.flushes.receipt(id, count)),
            Header::Applied { count, status } => {
                self.rma.puts().note_applied(endpoints, id, count, word_status(status));
                self.flushes.confirm(endpoints, id);
            }
            Header::Throttle { flags } => {
                endpoints.queue(id).hold_back(flags);
                endpoints.wake(id);
            }
            Header::Closed { flags } => endpoints.take_closed(id, flags),
            Header::ReturnAddress { .. } => endpoints.take_return_address(id, payload)?,
            Header::OwnAddress { .. } => endpoints.take_address(id, payload)?,
            Header::Goodbye {} => endpoints.take_goodbye(id),
            Header::Echo { link, sent } => endpoints.reply(id, Header::Echoed { link, sent }),
            Header::Echoed { link: own, sent } => {
                if endpoints.link(from_word(own)).is_some_and(|own| own.endpoint() == id) {
                    endpoints.report(Change::Echoed(from_word(own), sent));
                }
            }
            Header::Abandoned {} => endpoints.take_abandoned(link),
            _ => return Err(VIOLATION),
        }
        Ok(())
    }

    #[inline(never)]
    fn continue_inflow(&mut self, from: Sender, kind: u8, body: &[u8]) -> Outcome {
        let ends_piece =
            kind == Kind::Piece as u8 && from.endpoints.capabilities().contains(Capability::PackedPieces);
        let inflow = self.inflows.remove(from.link).filter(|_| ends_piece || kind == Frame::CONTINUATION);
        self.feed(from, inflow.ok_or(VIOLATION)?, body, ends_piece)
    }

    #[inline(never)]
    fn feed(&mut self, from: Sender, mut inflow: Inflow, bytes: &[u8], is_cut: bool) -> Outcome {
        let is_last = inflow.left.checked_sub(bytes.len()).ok_or(VIOLATION)? == 0;
        if let Destination::Data(landing) = &mut inflow.into
            && let Landing::Unexpected(message) = *landing
            && let Some(matched) = self.tags.append(message, from.link, bytes)
        {
            *landing = Landing::Expected(matched);
        }
        match &mut inflow.into {
            &mut Destination::Data(Landing::Expected(id)) => {
                let piece = (inflow.offset, bytes, is_cut || is_last);
                self.movers.transfers().take_data(from.endpoints, id, piece);
            }
            Destination::Data(Landing::Unexpected(_)) => {}
            Destination::Active(message) => message.append(bytes),
            Destination::Whole(_, payload) => payload.extend_from_slice(bytes),
            Destination::Stream => self.streams.arrived(from.endpoints, from.id, bytes, is_last)?,
            Destination::Put(region, address) => {
                let at = address.wrapping_add(inflow.offset as u64);
                if let Ok(Err(status)) = region.as_ref().map(|region| region.write(at, bytes, is_last)) {
                    *region = Err(status);
                }
            }
        }
        self.advance(from, inflow, bytes.len())
    }

    /// Accounts for bytes that have reached their destination.
    fn advance(&mut self, from: Sender, inflow: Inflow, length: usize) -> Outcome {
        let offset = inflow.offset.wrapping_add(length);
        match (inflow.left.checked_sub(length).ok_or(VIOLATION)?, inflow.into) {
            (left @ 1.., into) => drop(self.inflows.insert(from.link, Inflow { into, offset, left })),
            (0, Destination::Active(message)) => self.deliver_active(from, message),
            (0, Destination::Put(region, _)) => self.note_served(from, region.map(drop)),
            (0, Destination::Whole(header, payload)) => self.act_on_whole(from, header, &payload)?,
            (0, Destination::Data(_) | Destination::Stream) => {}
        }
        Ok(())
    }

    /// See [`Sink::fill`].
    fn fill(&mut self, endpoints: &mut Endpoints, link: LinkId, read: &mut Read<'_>) -> Option<usize> {
        let Inflow { into, offset, left } = self.inflows.get(link).filter(|_| !self.deferrals.holds(link))?;
        let (id, transfers) = (endpoints.note_heard(link)?, self.movers.transfers());
        let mut read = |mut span: Span| read(span.bytes_mut());
        let length = match into {
            &Destination::Data(Landing::Expected(transfer)) => {
                let run = transfers.get(transfer)?.buffer().run_at(*offset);
                let length = read(run.filter(|run| run.len() >= WORTH_FILLING.min(*left))?.part(0, *left));
                transfers.arrived(endpoints, transfer, length, Status::OK);
                length
            }
            Destination::Put(Ok(region), address) => {
                region.with(Right::Write.on(address + *offset as u64, *left), read).ok()?
            }
            _ => return None,
        };
        let (back, inflow) = (BackChannel::default(), self.inflows.remove(link)?);
        if let Err(status) = self.advance(Sender { endpoints, id, link, back }, inflow, length) {
            self.deferrals.break_link(endpoints, link, status);
        }
        Some(length)
    }

    #[inline(always)]
    fn deliver_active(&mut self, from: Sender, mut message: ActiveMessage) {
        message.align_header();
        message.reply = if message.wants_reply { from.endpoints.lend(from.id) } else { None };
        self.deferrals.note_queued(from.link);
        self.events.push_back(Event::Active(message));
    }

    #[inline(always)]
    fn note_served(&mut self, from: Sender, outcome: Outcome) {
        self.flushes.note_served(from.endpoints, from.link, outcome);
        if outcome.is_err() {
            from.back.note_refusal();
        }
    }
}

/// What an interface reports to.
pub struct Reports<'a> {
    pub protocols: &'a mut Protocols,
    pub endpoints: &'a mut Endpoints,
    pub iface: &'a Arc<IfaceAttr>,
}

impl Sink for Reports<'_> {
    fn accept(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        self.endpoints.accept(self.iface, lane, hello)
    }

    fn established(&mut self, lane: Token) {
        self.endpoints.link_on(lane).into_iter().for_each(|link| self.endpoints.established(link));
    }

    fn frame(&mut self, lane: Token, frame: Frame<'_>) {
        let Some(link) = self.endpoints.link_on(lane) else { return };
        match self.endpoints.admit(link, frame) {
            Ok(true) => self.protocols.receive_or_defer(self.endpoints, link, frame),
            Ok(false) => {}
            Err(status) => self.protocols.deferrals.break_link(self.endpoints, link, status),
        }
    }

    fn fill(&mut self, lane: Token, read: &mut Read<'_>) -> bool {
        let link = self.endpoints.link_on(lane).filter(|&link| self.endpoints.may_fill(link));
        let filled = link.and_then(|link| Some((link, self.protocols.fill(self.endpoints, link, read)?)));
        filled.map(|(link, length)| self.endpoints.admit_bytes(link, length)).is_some()
    }

    fn ended(&mut self, lane: Token, status: Status) {
        if let Some(link) = self.endpoints.link_on(lane) {
            self.endpoints.note_lane_ended(link);
            self.protocols.deferrals.note_end(self.endpoints, link, status);
        }
    }

    fn transferred(&mut self, transfer: Token, status: Status) {
        self.protocols.movers.transferred(self.endpoints, transfer, status);
    }
}
