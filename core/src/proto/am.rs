//! Active messages: they come to the application as events, with no receive posted.

use std::mem;

use slotmap::{SlotMap, new_key_type};
use ucx_plugin_api::Status;

use super::transfer::{Receive, Rts, Rx, Transfer};
use crate::endpoint::{Delivery, EndpointId, Endpoints, Envelope};
use crate::memory::BufferPool;
use crate::request::Outcome;
use crate::wire::header::{Header, Label, MAX_ACTIVE_HEADER, status_word};

/// Headers have this alignment, and data has at least this.
const ALIGNMENT: usize = 8;
/// How many messages are kept for reuse, and how long they may be.
const POOLED_MESSAGES: usize = 128;
const POOLED_LENGTH: usize = 512;

new_key_type! {
    /// The data of an active message that is still with its sender.
    pub struct RtsId;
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
    #[inline(always)]
    fn label(&self, endpoints: &mut Endpoints, id: EndpointId) -> Label {
        if self.wants_reply {
            endpoints.expect_replies(id);
        }
        Label { id: self.id, wants_reply: self.wants_reply, header_length: self.header.len() as u16 }
    }

    /// For the short path, unless the message may not take that.
    #[inline(always)]
    pub(crate) fn eager(&self, endpoints: &mut Endpoints, id: EndpointId, length: usize) -> Option<Header> {
        let header = Header::Active { label: self.label(endpoints, id).word(), length: length as u64 };
        (self.delivery != Delivery::Rendezvous).then_some(header)
    }

    pub(crate) fn envelope(&self, endpoints: &mut Endpoints, id: EndpointId) -> Result<Envelope, Status> {
        let header = Some(self.header).filter(|header| header.len() <= MAX_ACTIVE_HEADER);
        let header = endpoints.pool().copy_of(header.ok_or(Status::INVALID_PARAM)?)?;
        Ok(Envelope::Active { label: self.label(endpoints, id), header, delivery: self.delivery })
    }
}

/// The bytes do not move when the message does.
pub type ActiveMessage = Box<ActiveContent>;

#[derive(Default)]
pub struct ActiveContent {
    pub id: u16,
    pub(crate) wants_reply: bool,
    pub reply: Option<EndpointId>,
    /// The data's length, whether it is here or not.
    pub length: usize,
    /// If the data is still with the sender: what to receive or to decline.
    pub rts: Option<RtsId>,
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
    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Call it once all has been appended.
    #[inline(always)]
    pub(crate) fn align_header(&mut self) {
        let Self { bytes, header, .. } = self;
        let excess = (bytes.as_ptr().addr() + header.start) % ALIGNMENT;
        if excess != 0 {
            bytes.copy_within(header.clone(), header.start - excess);
            *header = header.start - excess..header.end - excess;
        }
    }
}

#[derive(Default)]
pub struct ActiveMessages {
    pool: Vec<ActiveMessage>,
    /// The bits that are zero in the address of data.
    low_bits: usize,
    /// Each with its sender and its length.
    announced: SlotMap<RtsId, (EndpointId, usize, Rts)>,
}

impl ActiveMessages {
    pub fn new(alignment: usize) -> Self {
        Self { low_bits: alignment.max(ALIGNMENT) - 1, ..Self::default() }
    }

    /// Makes room for the header and `length` bytes of data, so that the data will be aligned.
    #[inline(always)]
    pub fn begin(&mut self, pool: &mut BufferPool, label: Label, length: usize) -> Outcome<ActiveMessage> {
        let header_length = usize::from(label.header_length);
        let before_data = header_length + ALIGNMENT + self.low_bits;
        let capacity = length.saturating_add(before_data);
        let mut message = self.pool.pop().unwrap_or_default();
        let content = &mut *message;
        if content.bytes.capacity() < capacity {
            pool.give(mem::take(&mut content.bytes));
            content.bytes = pool.take(capacity)?;
        }
        let start = content.bytes.as_ptr().addr();
        let data_start = ((start + before_data) & !self.low_bits) - start;
        // A message that is reused has the padding already.
        content.bytes.resize(data_start - header_length, 0);
        (content.id, content.wants_reply) = (label.id, label.wants_reply);
        (content.length, content.rts) = (length, None);
        (content.header, content.data_start) = (data_start - header_length..data_start, data_start);
        Ok(message)
    }

    /// Makes a message that has no data into one whose data is with its sender.
    pub fn announce(&mut self, message: &mut ActiveContent, sender: EndpointId, length: usize, rts: Rts) {
        (message.length, message.rts) = (length, Some(self.announced.insert((sender, length, rts))));
    }

    /// Returns the sender's endpoint.
    pub fn receive(&mut self, rx: Rx, id: RtsId, receive: Receive) -> Option<EndpointId> {
        let Some((sender, length, rts)) = self.announced.remove(id) else {
            rx.endpoints.complete(receive.completion, Status::INVALID_PARAM);
            return None;
        };
        let transfer = Transfer::of_message(sender, receive, (0, length), None);
        rx.transfers.add_rendezvous(rx.endpoints, transfer, rts);
        Some(sender)
    }

    /// Lets the sender go without taking its data. Returns its endpoint.
    pub fn decline(&mut self, endpoints: &mut Endpoints, id: RtsId, status: Status) -> Option<EndpointId> {
        let (sender, _, Rts { send, .. }) = self.announced.remove(id)?;
        endpoints.reply(sender, Header::Ats { send, status: status_word(status) });
        Some(sender)
    }

    #[inline(always)]
    pub fn recycle(&mut self, pool: &mut BufferPool, mut message: ActiveMessage) {
        let is_kept = self.pool.len() < POOLED_MESSAGES;
        if !is_kept || message.bytes.capacity() > POOLED_LENGTH {
            pool.give(mem::take(&mut message.bytes));
        }
        if is_kept {
            self.pool.push(message);
        }
    }
}
