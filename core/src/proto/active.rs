//! Active messages: they come to the application as events, with no receive posted.

use std::ops::{Deref, DerefMut};

use ucx_plugin_api::{Frame, Lane, Status};

use super::endpoint::Owner;
use super::fetch::Offered;
use super::header::{Header, Kind, Label, MAX_ACTIVE_HEADER};
use super::inbound::Outcome;
use super::message::Message;
use super::outbound::{Envelope, Operation};
use super::{EndpointId, Event, LinkId, MessageId, Protocols};
use crate::buffer::{Buffer, Span};
use crate::request::Completion;
use crate::transport::Ports;

const HEADER_ALIGNMENT: usize = 8;
pub const MIN_ALIGNMENT: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// By the data's length.
    #[default]
    Auto,
    /// The data comes with the event.
    Eager,
    /// The data waits for the receiver to ask for it.
    Rendezvous,
}

#[derive(Clone, Copy, Default)]
pub struct ActiveSend<'a> {
    pub id: u16,
    /// Copied before the call returns. At most [`MAX_ACTIVE_HEADER`] bytes.
    pub header: &'a [u8],
    /// Whether the receiver gets an endpoint to reply on.
    pub wants_reply: bool,
    pub delivery: Delivery,
}

impl ActiveSend<'_> {
    #[inline]
    fn label(&self) -> Label {
        Label { id: self.id, wants_reply: self.wants_reply, header_length: self.header.len() as u16 }
    }
}

/// How many messages are kept for reuse, and how long they may be.
const SPARE_MESSAGES: usize = 128;
const SPARE_LENGTH: usize = 512;

/// The bytes do not move when the message does.
#[derive(Default)]
pub struct ActiveMessage(Box<ActiveContent>);

impl Deref for ActiveMessage {
    type Target = ActiveContent;

    #[inline(always)]
    fn deref(&self) -> &ActiveContent {
        &self.0
    }
}

impl DerefMut for ActiveMessage {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut ActiveContent {
        &mut self.0
    }
}

#[derive(Default)]
pub struct ActiveContent {
    pub id: u16,
    pub reply: Option<EndpointId>,
    /// The data's length, whether it is here or not.
    pub length: usize,
    /// If the data is still with the sender: the message to receive or to decline.
    pub offer: Option<MessageId>,
    bytes: Vec<u8>,
    header: std::ops::Range<usize>,
    data_start: usize,
}

impl ActiveContent {
    pub fn header(&self) -> &[u8] {
        &self.bytes[self.header.clone()]
    }

    /// Empty if the data is still with the sender.
    pub fn data(&self) -> &[u8] {
        &self.bytes[self.data_start..]
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.data_start..]
    }

    #[inline(always)]
    pub(super) fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn align_header(&mut self) {
        let Self { bytes, header, .. } = self;
        let excess = (bytes.as_ptr().addr() + header.start) % HEADER_ALIGNMENT;
        if excess != 0 {
            bytes.copy_within(header.clone(), header.start - excess);
            *header = header.start - excess..header.end - excess;
        }
    }
}

/// An active message that is still in its ring.
#[derive(Clone, Copy)]
pub struct LentMessage {
    label: u64,
    pub reply: Option<EndpointId>,
    body: Span,
}

impl LentMessage {
    #[inline(always)]
    pub fn id(self) -> u16 {
        Label::from_word(self.label).id
    }

    /// The header and the data.
    #[inline(always)]
    pub fn parts(self) -> (Span, Span) {
        let header_length = Label::from_word(self.label).header_length.into();
        (self.body.part(0, header_length), self.body.part(header_length, usize::MAX))
    }
}

/// Rings get their room back when the last loan has ended.
#[derive(Default)]
pub struct Loans {
    count: usize,
    lenders: Vec<Lane>,
}

impl Protocols {
    #[inline(always)]
    pub fn try_active_send(
        &mut self,
        ports: &mut Ports,
        id: EndpointId,
        send: ActiveSend<'_>,
        data: &[u8],
    ) -> bool {
        let header = Header::Active { label: send.label().word(), length: data.len() as u64 };
        send.delivery != Delivery::Rendezvous && self.express(ports, id, header, send.header, data)
    }

    pub fn active_send(
        &mut self,
        ports: &mut Ports,
        id: EndpointId,
        send: ActiveSend<'_>,
        buffer: Buffer,
        completion: Completion,
    ) {
        let fits = if send.header.len() <= MAX_ACTIVE_HEADER { Ok(()) } else { Err(Status::INVALID_PARAM) };
        match fits.and_then(|()| self.spare.copy_of(send.header)) {
            Ok(header) => {
                let envelope = Envelope::Active { label: send.label(), header, delivery: send.delivery };
                self.submit(ports, id, buffer.len(), Operation::Message(envelope, buffer, completion));
            }
            Err(status) => self.requests.complete(completion, status),
        }
    }

    /// Makes room for the header and `length` bytes of data, so that the data will be aligned.
    #[inline(always)]
    pub(super) fn begin_active(
        &mut self,
        sender: Option<EndpointId>,
        label: Label,
        length: usize,
    ) -> Outcome<ActiveMessage> {
        let header_length = usize::from(label.header_length);
        let before_data = header_length + HEADER_ALIGNMENT;
        let capacity = length.saturating_add(before_data + self.active_alignment);
        let mut message = self.spare_messages.pop().unwrap_or_default();
        let content = &mut *message;
        if content.bytes.capacity() < capacity {
            self.spare.give(std::mem::take(&mut content.bytes));
            content.bytes = self.spare.take(capacity)?;
        }
        let (start, low_bits) = (content.bytes.as_ptr().addr(), self.active_alignment - 1);
        let data_start = ((start + before_data + low_bits) & !low_bits) - start;
        // A message that is reused has the padding already.
        content.bytes.resize(data_start - header_length, 0);
        (content.id, content.reply) = (label.id, sender.filter(|_| label.wants_reply));
        (content.length, content.offer) = (length, None);
        (content.header, content.data_start) = (data_start - header_length..data_start, data_start);
        Ok(message)
    }

    /// The sender and the label of a message that is all in this frame.
    #[inline(always)]
    fn whole_active(
        &self,
        link: LinkId,
        label: u64,
        length: u64,
        body: &[u8],
    ) -> Option<(EndpointId, Label)> {
        let (label, link) = (Label::from_word(label), self.links.get(link)?);
        let data_length = (body.len() as u64).checked_sub(label.header_length.into())?;
        (data_length == length && link.inflow.left == 0).then_some((link.endpoint, label))
    }

    /// The short path, for a message in one frame. Returns false if this is not one.
    #[inline(never)]
    pub(super) fn take_active(&mut self, link: LinkId, head: &[u8], body: &[u8]) -> bool {
        if let Some(Header::Active { label, length }) =
            Header::decode(Frame { kind: Kind::Active as u8, head, body })
            && let Some((id, label)) = self.whole_active(link, label, length, body)
            && let Ok(message) = self.copy_active(Some(id), label.word(), body)
        {
            self.deliver_active(message);
            return true;
        }
        false
    }

    /// Like `take_active`, with no copy, if the data is aligned as it lies. A ring aligns every body for a header.
    #[inline(never)]
    pub(super) fn lend_active(&mut self, link: LinkId, label: u64, length: u64, body: &[u8]) -> bool {
        let Some((sender, label)) = self.whole_active(link, label, length, body) else {
            return false;
        };
        if (body.as_ptr().addr() + usize::from(label.header_length)) & (self.active_alignment - 1) != 0 {
            return false;
        }
        let lane = self.links[link].wire.lane;
        if self.loans.lenders.last() != Some(&lane) {
            self.loans.lenders.push(lane);
        }
        self.loans.count += 1;
        let reply = label.wants_reply.then(|| self.way_back(sender)).flatten();
        // SAFETY: the ring holds the frame until `end_loan`, after which nobody may use the message.
        let body = unsafe { Span::new(body.as_ptr(), body.len()) };
        self.events.push_back(Event::Lent(LentMessage { label: label.word(), reply, body }));
        true
    }

    #[inline(always)]
    pub fn end_loan(&mut self, ports: &mut Ports) {
        self.loans.count = self.loans.count.saturating_sub(1);
        if let (0, Some(shm)) = (self.loans.count, &mut ports.shm) {
            shm.end_loans(&self.loans.lenders);
            self.loans.lenders.clear();
        }
    }

    /// It takes the message apart, so that the short path need not store it.
    #[inline(always)]
    pub fn copy_lent(&mut self, LentMessage { label, reply, body }: LentMessage) -> Outcome<ActiveMessage> {
        self.copy_active(reply, label, body.bytes()).map(|mut message| {
            message.align_header();
            message
        })
    }

    #[inline(never)]
    fn copy_active(&mut self, sender: Option<EndpointId>, label: u64, body: &[u8]) -> Outcome<ActiveMessage> {
        let label = Label::from_word(label);
        let mut message = self.begin_active(sender, label, body.len() - usize::from(label.header_length))?;
        message.append(body);
        Ok(message)
    }

    /// An endpoint that the application has closed is not handed back to it.
    #[inline(always)]
    fn way_back(&mut self, id: EndpointId) -> Option<EndpointId> {
        let endpoint = &mut self.endpoints[id];
        if endpoint.owner == Owner::Closed || endpoint.sent_closed {
            return None;
        } else if endpoint.owner == Owner::Nobody {
            endpoint.owner = Owner::Lent;
        }
        Some(id)
    }

    #[inline(always)]
    pub(super) fn deliver_active(&mut self, mut message: ActiveMessage) {
        message.align_header();
        message.reply = message.reply.and_then(|id| self.way_back(id));
        self.events.push_back(Event::Active(message));
    }

    pub(super) fn active_offered(
        &mut self,
        id: EndpointId,
        label: Label,
        header: &[u8],
        length: usize,
        offered: Offered,
    ) -> Outcome {
        let mut message = self.begin_active(Some(id), label, 0)?;
        message.append(header);
        (message.length, message.offer) =
            (length, Some(self.messages.insert(Message::offered(id, 0, length, offered))));
        self.deliver_active(message);
        Ok(())
    }

    #[inline(always)]
    pub fn recycle_active(&mut self, mut message: ActiveMessage) {
        let is_kept = self.spare_messages.len() < SPARE_MESSAGES;
        if !is_kept || message.bytes.capacity() > SPARE_LENGTH {
            self.spare.give(std::mem::take(&mut message.bytes));
        }
        if is_kept {
            self.spare_messages.push(message);
        }
    }
}
