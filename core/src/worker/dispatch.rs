//! The dispatcher: it decodes each frame, and gives it to its protocol. Every length, offset and id in a frame is the
//! peer's word, and is checked.

use std::sync::Arc;

use ucx_plugin_api::{Frame, Hello, Lane, Sink, Status, Token};

use super::event::Event;
use super::protocols::{Destination, Inflow, Protocols};
use crate::config::Capability;
use crate::endpoint::{Change, EndpointId, Endpoints, LinkId, from_word, to_word};
use crate::iface::{BackChannel, IfaceAttr, Taken};
use crate::memory::{Atomic, DeviceKeys, Right};
use crate::proto::am::ActiveMessage;
use crate::proto::rndv::Invitation;
use crate::proto::tag::Landing;
use crate::proto::transfer::Rts;
use crate::wire::header::{Header, INVITED, Kind, Label, VIOLATION, status_word, word_status};

/// A key for each domain that an RTS can name.
const MAX_KEYS: u64 = 255 * DeviceKeys::ENTRY as u64;
/// A system call for each shorter run of a buffer would cost more than the copy.
const WORTH_FILLING: usize = 8 << 10;

/// An error says that the peer has broken the protocol, or that memory has run out. Either ends the endpoint.
type Outcome<T = ()> = Result<T, Status>;

/// That of the frame in hand.
struct Sender<'a> {
    id: EndpointId,
    link: LinkId,
    back: BackChannel<'a>,
}

type Handler = fn(&mut Protocols, &mut Endpoints, LinkId, BackChannel<'_>, &[u8], &[u8], u8) -> Taken;

/// One function handles every kind of frame. It is compiled again for each that short operations use, without the rest.
static HANDLERS: [Handler; 256] = {
    let mut handlers: [Handler; 256] = [Protocols::handle::<0>; 256];
    macro_rules! specialise {
        ($($kind:ident),*) => { $(handlers[Kind::$kind as usize] = Protocols::handle::<{ Kind::$kind as u8 }>;)* };
    }
    specialise!(
        EagerSync,
        Ats,
        Active,
        Stream,
        Put,
        SharedPut,
        Get,
        Data,
        Atomic,
        AtomicReply,
        Flush,
        Applied
    );
    handlers
};

impl Protocols {
    /// Takes a frame, unless it has to wait.
    #[inline(always)]
    pub fn receive(
        &mut self,
        endpoints: &mut Endpoints,
        link: LinkId,
        frame: Frame<'_>,
        back: BackChannel<'_>,
    ) -> Taken {
        if self.deferrals.may_apply()
            && (self.deferrals.holds(link)
                || (self.deferrals.would_overtake(link, frame.kind) && !self.inflows.contains_key(link)))
        {
            return Taken::NotYet;
        }
        self.dispatch(endpoints, link, frame, back)
    }

    /// The same where the frame cannot be left with its transport.
    #[inline(always)]
    pub fn receive_or_defer(&mut self, endpoints: &mut Endpoints, link: LinkId, frame: Frame<'_>) {
        if self.receive(endpoints, link, frame, BackChannel::default()) == Taken::NotYet {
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
                self.dispatch(endpoints, link, Frame { kind, head, body }, BackChannel::default());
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
    fn dispatch(
        &mut self,
        endpoints: &mut Endpoints,
        link: LinkId,
        frame: Frame<'_>,
        back: BackChannel<'_>,
    ) -> Taken {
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
        if let Err(status) = self.tags.deliver(endpoints, self.movers.transfers(), link, tag, data) {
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
        let (sender, was_awaited) = (&mut Sender { id, link, back }, !self.movers.transfers().is_empty());
        let outcome = match self.inflows.contains_key(link) {
            true if KIND == 0 => self.continue_inflow(endpoints, sender, kind, body),
            true => Err(VIOLATION),
            false => Header::decode(Frame { kind, head, body }).ok_or(VIOLATION).and_then(
                #[inline(always)]
                |header| self.act(endpoints, sender, header, body),
            ),
        };
        if let Err(status) = outcome {
            self.deferrals.break_link(endpoints, link, status);
        }
        if was_awaited && self.movers.transfers().is_empty() { Taken::AsLast } else { Taken::Wholly }
    }

    /// Acts on a header, and on as much of its payload as has come with it.
    #[inline(always)]
    fn act(
        &mut self,
        endpoints: &mut Endpoints,
        sender: &mut Sender<'_>,
        header: Header,
        body: &[u8],
    ) -> Outcome {
        let (Sender { id, link, .. }, here, transfers) =
            (&*sender, body.len() as u64, self.movers.transfers());
        let (id, link, whole) = (*id, *link, || Destination::Whole(header, Vec::new()));
        let (into, offset, length) = match header {
            _ if header.needs().is_some_and(|needed| !endpoints.capabilities().contains(needed)) => {
                return Err(VIOLATION);
            }
            // The answer leaves first, and travels while the data is copied.
            Header::EagerSync { tag, length, send }
                if length == here && self.tags.is_plainly_expected(tag) =>
            {
                endpoints.answer(id, &mut sender.back, Header::Ats { send, status: 0 });
                if !self.tags.try_deliver(endpoints, tag, body) {
                    self.deliver(endpoints, link, tag, body);
                }
                return Ok(());
            }
            Header::Eager { tag, length } | Header::EagerSync { tag, length, .. } => {
                let sync = if let Header::EagerSync { send, .. } = header { Some(send) } else { None };
                let landing =
                    self.tags.begin_eager(endpoints, transfers, link, (tag, length as usize), sync)?;
                (Destination::Data(landing), 0, length)
            }
            Header::Active { label, length } => {
                let label = Label::from_word(label);
                let mut message = self.active.begin(endpoints.pool(), id, label, length as usize)?;
                let length = u64::from(label.header_length) + length;
                if length == here {
                    message.append(body);
                    self.deliver_active(endpoints, link, message);
                    return Ok(());
                }
                (Destination::Active(message), 0, length)
            }
            Header::Stream { length } if length == here => {
                return self.streams.arrived(endpoints, id, body, true);
            }
            Header::Stream { length } => (Destination::Stream, 0, length),
            Header::Put { region, address, length } | Header::SharedPut { region, address, length }
                if length == here =>
            {
                let outcome = self
                    .target
                    .region(endpoints, region)
                    .and_then(|region| region.write(address, body, true));
                self.note_served(endpoints, sender, outcome);
                return Ok(());
            }
            Header::Put { region, address, length } => (
                Destination::Put(self.target.begin_put(endpoints, region, address, length), address),
                0,
                length,
            ),
            Header::Data { transfer, offset, length } => {
                let transfer = transfers.check_piece(id, transfer, offset, length)?;
                if length == here {
                    transfers.take_data(endpoints, transfer, offset as usize, body, true);
                    return Ok(());
                }
                (Destination::Data(Landing::Expected(transfer)), offset, length)
            }
            Header::TagRts { keys: keys @ ..=MAX_KEYS, .. } => (whole(), 0, keys),
            Header::ActiveRts { label, keys: keys @ ..=MAX_KEYS, .. } => {
                (whole(), 0, u64::from(Label::from_word(label).header_length) + keys)
            }
            Header::ReturnAddress { length: length @ ..=0xffff } => (whole(), 0, length),
            Header::Rtr { flags, .. } if flags & INVITED != 0 => (whole(), 0, Invitation::PAYLOAD),
            _ if here == 0 => return self.act_on_header(endpoints, sender, header),
            _ => return Err(VIOLATION),
        };
        self.feed(
            endpoints,
            sender,
            Inflow { into, offset: offset as usize, left: length as usize },
            body,
            false,
        )
    }

    /// For those that have no payload.
    #[inline(always)]
    fn act_on_header(
        &mut self,
        endpoints: &mut Endpoints,
        sender: &mut Sender<'_>,
        header: Header,
    ) -> Outcome {
        let (id, link, transfers) = (sender.id, sender.link, self.movers.transfers());
        match header {
            Header::HeldRts { tag, length, send } => {
                let rts = Rts { send, ..Rts::default() };
                self.tags.take_rts(endpoints, transfers, (tag, length as usize), rts, (id, true))?;
            }
            Header::Rtr { .. } => self.responder.take_rtr(endpoints, &mut self.sends, link, header, None)?,
            Header::Atp { transfer, length, status } => {
                let transfer = transfers.check_piece(id, transfer, 0, length)?;
                transfers.take_atp(endpoints, transfer, length as usize, word_status(status));
            }
            Header::Ats { send, status } => self.sends.take_ats(endpoints, id, send, word_status(status))?,
            Header::Get { .. } if self.target.answer_get(endpoints, id, header, &mut sender.back) => {}
            Header::Get { region, .. } => {
                let region = self.target.region(endpoints, region).ok().cloned();
                self.responder.take_get(endpoints, link, header, region)?;
            }
            Header::Atomic { region, address, code, operand, compare, transfer } => {
                let atomic = Atomic::from_code(code, operand, compare).ok_or(VIOLATION)?;
                let old = self.target.apply(endpoints, region, address, atomic);
                let (value, status) = (old.unwrap_or(0), status_word(old.map(drop).into()));
                match transfer {
                    0 => self.note_served(endpoints, sender, old.map(drop)),
                    _ => endpoints.answer(
                        id,
                        &mut sender.back,
                        Header::AtomicReply { transfer, value, status },
                    ),
                }
            }
            Header::AtomicReply { transfer, value, status } => {
                let transfer = transfers.check_piece(id, transfer, 0, 0)?;
                transfers.take_value(endpoints, transfer, value, word_status(status));
            }
            Header::Flush { count } => {
                endpoints.answer(id, &mut sender.back, self.flushes.receipt(id, count))
            }
            Header::Applied { count, status } => {
                self.rma.puts().note_applied(endpoints, id, count, word_status(status));
                self.flushes.confirm(endpoints, id);
            }
            Header::Throttle { flags } => {
                endpoints.queue(id).hold_back(flags);
                endpoints.wake(id);
            }
            Header::Closed { flags } => endpoints.take_closed(id, flags),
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

    /// For those whose payload is needed whole.
    fn act_on_payload(
        &mut self,
        endpoints: &mut Endpoints,
        sender: &Sender<'_>,
        header: Header,
        payload: &[u8],
    ) -> Outcome {
        let Sender { id, link, .. } = *sender;
        match header {
            Header::TagRts { tag, length, send, address, .. } => {
                let rts = Rts { send, address, keys: DeviceKeys::unpack(payload) };
                self.tags.take_rts(
                    endpoints,
                    self.movers.transfers(),
                    (tag, length as usize),
                    rts,
                    (id, false),
                )
            }
            Header::ActiveRts { label, length, send, address, .. } => {
                let label = Label::from_word(label);
                let (header, keys) = payload.split_at(label.header_length.into());
                let mut message = self.active.begin(endpoints.pool(), id, label, 0)?;
                message.append(header);
                let rts = Rts { send, address, keys: DeviceKeys::unpack(keys) };
                self.active.announce(&mut message, id, length as usize, rts);
                self.deliver_active(endpoints, link, message);
                Ok(())
            }
            Header::Rtr { .. } => {
                let invitation = Some(Invitation::unpack(payload)?);
                self.responder.take_rtr(endpoints, &mut self.sends, link, header, invitation)
            }
            _ => endpoints.take_return_address(id, payload),
        }
    }

    #[inline(never)]
    fn continue_inflow(
        &mut self,
        endpoints: &mut Endpoints,
        sender: &Sender<'_>,
        kind: u8,
        body: &[u8],
    ) -> Outcome {
        let ends_piece =
            kind == Kind::Piece as u8 && endpoints.capabilities().contains(Capability::PackedPieces);
        let inflow = self.inflows.remove(sender.link).filter(|_| ends_piece || kind == Frame::CONTINUATION);
        self.feed(endpoints, sender, inflow.ok_or(VIOLATION)?, body, ends_piece)
    }

    #[inline(never)]
    fn feed(
        &mut self,
        endpoints: &mut Endpoints,
        sender: &Sender<'_>,
        mut inflow: Inflow,
        bytes: &[u8],
        ends_piece: bool,
    ) -> Outcome {
        let is_last = inflow.left.checked_sub(bytes.len()).ok_or(VIOLATION)? == 0;
        if let Destination::Data(landing) = &mut inflow.into
            && let Landing::Unexpected(message) = *landing
            && let Some(matched) = self.tags.append(message, sender.link, bytes)
        {
            *landing = Landing::Expected(matched);
        }
        match &mut inflow.into {
            &mut Destination::Data(Landing::Expected(transfer)) => {
                self.movers.transfers().take_data(
                    endpoints,
                    transfer,
                    inflow.offset,
                    bytes,
                    ends_piece || is_last,
                );
            }
            Destination::Data(Landing::Unexpected(_)) => {}
            Destination::Active(message) => message.append(bytes),
            Destination::Whole(_, payload) => payload.extend_from_slice(bytes),
            Destination::Stream => self.streams.arrived(endpoints, sender.id, bytes, is_last)?,
            Destination::Put(region, address) => {
                let at = address.wrapping_add(inflow.offset as u64);
                if let Ok(Err(status)) = region.as_ref().map(|region| region.write(at, bytes, is_last)) {
                    *region = Err(status);
                }
            }
        }
        self.advance(endpoints, sender, inflow, bytes.len())
    }

    /// Accounts for bytes that have reached their destination.
    #[inline(always)]
    fn advance(
        &mut self,
        endpoints: &mut Endpoints,
        sender: &Sender<'_>,
        inflow: Inflow,
        length: usize,
    ) -> Outcome {
        match (inflow.left.checked_sub(length).ok_or(VIOLATION)?, inflow.into) {
            (left @ 1.., into) => drop(
                self.inflows
                    .insert(sender.link, Inflow { into, offset: inflow.offset.wrapping_add(length), left }),
            ),
            (0, Destination::Active(message)) => self.deliver_active(endpoints, sender.link, message),
            (0, Destination::Put(region, _)) => self.note_served(endpoints, sender, region.map(drop)),
            (0, Destination::Whole(header, payload)) => {
                self.act_on_payload(endpoints, sender, header, &payload)?
            }
            (0, Destination::Data(_) | Destination::Stream) => {}
        }
        Ok(())
    }

    /// See [`Sink::fill`].
    fn fill(
        &mut self,
        endpoints: &mut Endpoints,
        link: LinkId,
        read: &mut dyn FnMut(&mut [u8]) -> usize,
    ) -> Option<()> {
        let Inflow { into, offset, left } = self.inflows.get(link).filter(|_| !self.deferrals.holds(link))?;
        let (id, transfers) = (endpoints.note_heard(link)?, self.movers.transfers());
        let length = match into {
            &Destination::Data(Landing::Expected(transfer)) => {
                let run = transfers.get(transfer)?.buffer().run_at(*offset);
                let length =
                    read(run.filter(|run| run.len() >= WORTH_FILLING.min(*left))?.part(0, *left).bytes_mut());
                transfers.arrived(endpoints, transfer, length, Status::OK);
                length
            }
            Destination::Put(Ok(region), address) => region
                .with(address + *offset as u64, *left, Right::Write, |mut span| read(span.bytes_mut()))
                .ok()?,
            _ => return None,
        };
        let (sender, inflow) =
            (Sender { id, link, back: BackChannel::default() }, self.inflows.remove(link)?);
        if let Err(status) = self.advance(endpoints, &sender, inflow, length) {
            self.deferrals.break_link(endpoints, link, status);
        }
        Some(())
    }

    #[inline(always)]
    fn deliver_active(&mut self, endpoints: &mut Endpoints, link: LinkId, mut message: ActiveMessage) {
        message.align_header();
        message.reply = message.reply.and_then(|id| endpoints.lend(id));
        self.deferrals.note_queued(link);
        self.events.push_back(Event::Active(message));
    }

    #[inline(always)]
    fn note_served(&mut self, endpoints: &mut Endpoints, sender: &Sender<'_>, outcome: Result<(), Status>) {
        self.flushes.note_served(endpoints, sender.link, outcome);
        if outcome.is_err() {
            sender.back.note_refusal();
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
        self.endpoints.accept(self.iface, lane, hello).map(|link| Token(to_word(link)))
    }

    fn established(&mut self, lane: Token) {
        self.endpoints.established(from_word(lane.0));
    }

    fn frame(&mut self, lane: Token, frame: Frame<'_>) {
        self.protocols.receive_or_defer(self.endpoints, from_word(lane.0), frame);
    }

    fn fill(&mut self, lane: Token, read: &mut dyn FnMut(&mut [u8]) -> usize) -> bool {
        self.protocols.fill(self.endpoints, from_word(lane.0), read).is_some()
    }

    fn ended(&mut self, lane: Token, status: Status) {
        self.protocols.deferrals.note_end(self.endpoints, from_word(lane.0), status);
    }

    fn transferred(&mut self, transfer: Token, status: Status) {
        self.protocols.movers.transferred(self.endpoints, transfer, status);
    }
}
