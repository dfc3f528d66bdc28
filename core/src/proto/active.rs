//! Active messages: they come to the application as events, with no receive posted.

use std::ops::{Deref, DerefMut};

use ucx_plugin_api::{Frame, Status};

use super::fetch::Offered;
use super::inbound::Outcome;
use super::message::Message;
use super::outbound::{Envelope, Operation};
use super::policy::Delivery;
use super::{EndpointId, Event, LinkId, MessageId, Protocols};
use crate::iface::Ifaces;
use crate::memory::buffer::Buffer;
use crate::request::Completion;
use crate::wire::header::{Header, Kind, Label, MAX_ACTIVE_HEADER};

const HEADER_ALIGNMENT: usize = 8;
pub const MIN_ALIGNMENT: usize = 8;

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

impl Protocols {
    #[inline(always)]
    pub fn try_active_send(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        send: ActiveSend<'_>,
        data: &[u8],
    ) -> bool {
        let header = Header::Active { label: send.label().word(), length: data.len() as u64 };
        self.note_question(id, send);
        send.delivery != Delivery::Rendezvous && self.express(ifaces, id, header, send.header, data)
    }

    #[inline(always)]
    fn note_question(&mut self, id: EndpointId, send: ActiveSend<'_>) {
        if send.wants_reply
            && let Some(endpoint) = self.endpoints.get_mut(id)
        {
            endpoint.closing.expects_replies = true;
        }
    }

    pub fn active_send(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        send: ActiveSend<'_>,
        buffer: Buffer,
        completion: Completion,
    ) {
        self.note_question(id, send);
        let fits = if send.header.len() <= MAX_ACTIVE_HEADER { Ok(()) } else { Err(Status::INVALID_PARAM) };
        match fits.and_then(|()| self.spare.copy_of(send.header)) {
            Ok(header) => {
                let envelope = Envelope::Active { label: send.label(), header, delivery: send.delivery };
                self.submit(ifaces, id, buffer.len(), Operation::Message(envelope, buffer, completion));
            }
            Err(status) => self.requests.complete(completion, status),
        }
    }

    /// Makes room for the header and `length` bytes of data, so that the data will be aligned.
    #[inline(always)]
    pub(super) fn begin_active(
        &mut self,
        sender: EndpointId,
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
        (content.id, content.reply) = (label.id, label.wants_reply.then_some(sender));
        (content.length, content.offer) = (length, None);
        (content.header, content.data_start) = (data_start - header_length..data_start, data_start);
        Ok(message)
    }

    /// The short path, for a message in one frame. Returns false if this is not one.
    #[inline(never)]
    pub(super) fn take_active(&mut self, link: LinkId, head: &[u8], body: &[u8]) -> bool {
        if let Some(Header::Active { label, length }) =
            Header::decode(Frame { kind: Kind::Active as u8, head, body })
            && let label = Label::from_word(label)
            && (body.len() as u64).checked_sub(label.header_length.into()) == Some(length)
            && let Some(sender) =
                self.links.get(link).filter(|link| link.inflow.left == 0).map(|link| link.endpoint)
            && let Ok(mut message) = self.begin_active(sender, label, length as usize)
        {
            message.append(body);
            self.deliver_active(link, message);
            return true;
        }
        false
    }

    #[inline(always)]
    pub(super) fn deliver_active(&mut self, link: LinkId, mut message: ActiveMessage) {
        message.align_header();
        message.reply = message.reply.and_then(|id| self.lend(id));
        self.deferrals.note_queued(&mut self.links[link].inflow.deferred);
        self.events.push_back(Event::Active(message));
    }

    /// The application may have closed the endpoint to reply on since the message came.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Active(message) = &event {
            self.deferrals.note_taken();
            message.reply.and_then(|id| self.lend(id));
        }
        Some(event)
    }

    pub(super) fn active_offered(
        &mut self,
        link: LinkId,
        label: Label,
        header: &[u8],
        length: usize,
        offered: Offered,
    ) -> Outcome {
        let id = self.links[link].endpoint;
        let mut message = self.begin_active(id, label, 0)?;
        message.append(header);
        (message.length, message.offer) =
            (length, Some(self.messages.insert(Message::offered(id, 0, length, offered))));
        self.deliver_active(link, message);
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
