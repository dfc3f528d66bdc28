//! Tagged messages, and messages of any kind that wait for the application to receive them.

use slotmap::Key;
use ucx_plugin_api::{Status, Token};

use super::endpoint::Health;
use super::fetch::{Fetch, Offered};
use super::inbound::{Outcome, Target};
use super::outbound::{Envelope, Operation};
use super::policy::SendMode;
use super::{EndpointId, LinkId, MessageId, Protocols, from_word};
use crate::iface::Ifaces;
use crate::memory::buffer::{Buffer, Span, fill};
use crate::request::{Completion, Request};
use crate::wire::header::{Header, status_word};

pub struct Receive {
    buffer: Buffer,
    completion: Completion,
}

impl Receive {
    /// Whether nothing can go wrong in it that its sender has to hear of.
    pub fn is_plain(&self) -> bool {
        self.buffer.contiguous().is_some()
    }
}

pub struct Message {
    endpoint: EndpointId,
    tag: u64,
    length: usize,
    body: Body,
}

/// What the allocator adds to a message's data.
const ALLOCATION_OVERHEAD: usize = 24;
/// Data up to this long is kept in the queue itself.
const SHORT: usize = 48;

/// An entry of the queue of unexpected messages.
#[derive(Clone, Copy)]
pub enum Waiting {
    Short(u32, [u8; SHORT]),
    Stored(MessageId),
}

enum Body {
    Short([u8; SHORT]),
    /// The data so far, the link that brings the rest, and the offer of a sender that waits for the match.
    Eager {
        bytes: Vec<u8>,
        link: LinkId,
        sync: Option<u64>,
    },
    Offered(Offered),
    /// A fetch is bringing in what its sender had to keep, and a receive may be waiting for that.
    Coming(Vec<u8>, Option<Box<Receive>>),
    Lost(Status),
}

impl Message {
    pub fn offered(endpoint: EndpointId, tag: u64, length: usize, offered: Offered) -> Self {
        Self { endpoint, tag, length, body: Body::Offered(offered) }
    }

    /// Its data, if all is here and its sender does not wait to hear of the match.
    #[inline(always)]
    fn whole(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Short(bytes) => bytes.get(..self.length),
            Body::Eager { bytes, sync: None, .. } if bytes.len() == self.length => Some(bytes),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn append(&mut self, more: &[u8]) {
        if let Body::Eager { bytes, .. } = &mut self.body {
            bytes.extend_from_slice(more);
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Probed {
    /// Can be received only if the probe removed it.
    pub message: MessageId,
    pub tag: u64,
    pub length: usize,
}

impl Protocols {
    #[inline(always)]
    pub fn try_tag_send(&mut self, ifaces: &mut Ifaces, id: EndpointId, tag: u64, data: &[u8]) -> bool {
        self.express(ifaces, id, Header::Tag { tag, length: data.len() as u64 }, &[], data)
    }

    pub fn tag_send(
        &mut self,
        ifaces: &mut Ifaces,
        id: EndpointId,
        tag: u64,
        mode: SendMode,
        buffer: Buffer,
        completion: Completion,
    ) {
        if let Some(data) =
            buffer.contiguous().filter(|&data| mode == SendMode::Synchronous && self.is_quick(id, data))
        {
            return self.send_sync_quickly(ifaces, id, tag, data, completion);
        }
        self.submit(
            ifaces,
            id,
            buffer.len(),
            Operation::Message(Envelope::Tag { tag, mode }, buffer, completion),
        );
    }

    #[inline(always)]
    pub fn tag_receive(
        &mut self,
        ifaces: &mut Ifaces,
        tag: u64,
        mask: u64,
        buffer: impl Into<Buffer>,
        completion: Completion,
    ) {
        if let Some(position) = self.unexpected.locate(tag, mask) {
            return self.receive_waiting(ifaces, position, buffer.into(), completion);
        }
        completion.set_info(tag, mask);
        self.posted.push(tag, mask, Receive { buffer: buffer.into(), completion });
    }

    #[inline(always)]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    /// The short path, while no message is waiting. If it fails, the request is gone.
    #[inline(always)]
    pub fn try_post(&mut self, tag: u64, mask: u64, span: Span, completion: Completion) -> bool {
        completion.set_info(tag, mask);
        let Err(refused) = self.posted.try_push(tag, mask, Receive { buffer: span.into(), completion })
        else {
            return true;
        };
        std::mem::forget(refused.buffer);
        self.requests.withdraw(refused.completion);
        false
    }

    pub fn probe(&mut self, tag: u64, mask: u64, remove: bool) -> Option<Probed> {
        let position = self.unexpected.locate(tag, mask)?;
        let (tag, length) = match self.unexpected.get(position)? {
            (tag, &Waiting::Short(length, _)) => (tag, length as usize),
            (tag, &Waiting::Stored(id)) => (tag, self.messages.get(id)?.length),
        };
        let message = if remove { self.set_aside(position) } else { MessageId::null() };
        Some(Probed { message, tag, length })
    }

    /// Takes a message out of the queue.
    fn set_aside(&mut self, position: usize) -> MessageId {
        let id = match self.unexpected.get(position) {
            Some((tag, &Waiting::Short(length, bytes))) => {
                let (endpoint, length) = (EndpointId::null(), length as usize);
                self.messages.insert(Message { endpoint, tag, length, body: Body::Short(bytes) })
            }
            Some((_, &Waiting::Stored(id))) => id,
            None => return MessageId::null(),
        };
        self.unexpected.remove(position);
        id
    }

    /// Ends a receive that no message has matched.
    pub fn cancel(&mut self, request: Request) {
        let [tag, mask] = request.info();
        if let Some(receive) = self.posted.cancel(tag, mask, |receive| receive.completion.is(request)) {
            receive.completion.set_info(0, 0);
            self.requests.complete(receive.completion, Status::CANCELED);
        }
    }

    pub fn end_all_receives(&mut self, status: Status) {
        self.posted.drain().for_each(|receive| self.requests.complete(receive.completion, status));
    }

    /// The short path, for a message that has come in one frame.
    #[inline(always)]
    pub(super) fn deliver_whole(&mut self, lane: Token, tag: u64, data: &[u8]) {
        if let Some(span) = self.posted.oldest_wanting(tag).and_then(|receive| receive.buffer.contiguous())
            && data.len() <= span.len()
            && let Some(receive) = self.posted.take_oldest()
        {
            self.fill_span(receive, span, tag, data);
        } else {
            self.search_and_deliver(lane, tag, data);
        }
    }

    /// For a receive into `span`, which holds the data.
    #[inline(always)]
    fn fill_span(&mut self, Receive { buffer, completion }: Receive, span: Span, tag: u64, data: &[u8]) {
        // It is only a span, which the compiler cannot see.
        std::mem::forget(buffer);
        span.write(data);
        self.complete_receive(completion, (tag, data.len()));
    }

    #[inline(never)]
    fn search_and_deliver(&mut self, lane: Token, tag: u64, data: &[u8]) {
        let Some(receive) = self.posted.take(tag) else {
            return self.keep_whole(from_word(lane.0), tag, data);
        };
        if let Some(span) = receive.buffer.contiguous().filter(|span| data.len() <= span.len()) {
            return self.fill_span(receive, span, tag, data);
        }
        let Receive { mut buffer, completion } = receive;
        let fits = if data.len() <= buffer.len() { Ok(()) } else { Err(Status::MESSAGE_TRUNCATED) };
        completion.set_info(tag, data.len() as u64);
        let may_wait = buffer.gpu().is_some() && fits.is_ok();
        let status = buffer.write(0, data, !may_wait).and(fits);
        if may_wait && status.is_ok() {
            return self.complete_after_copies(buffer, completion);
        }
        drop(buffer);
        self.requests.complete(completion, status.into());
    }

    #[inline(always)]
    fn keep_whole(&mut self, link: LinkId, tag: u64, data: &[u8]) {
        if data.len() <= SHORT {
            // It is filled where it will lie: a copy would wait for the stores that have filled it.
            match self.unexpected.push(tag, Waiting::Short(data.len() as u32, [0; SHORT])) {
                Some(Waiting::Short(_, bytes)) => fill(bytes, data),
                _ => self.break_link(link, Status::NO_MEMORY),
            }
        } else if self.links.contains_key(link) {
            let outcome =
                self.keep(link, tag, data.len(), None).map(|message| self.messages[message].append(data));
            self.conclude(link, outcome);
        }
    }

    #[inline(always)]
    fn keep(&mut self, link: LinkId, tag: u64, length: usize, sync: Option<u64>) -> Outcome<MessageId> {
        let (endpoint, bytes) = (self.links[link].endpoint, self.spare.take(length)?);
        let id = self.enqueue(Message { endpoint, tag, length, body: Body::Eager { bytes, link, sync } })?;
        self.hold(endpoint, length);
        Ok(id)
    }

    #[inline(always)]
    fn enqueue(&mut self, message: Message) -> Outcome<MessageId> {
        self.messages.try_reserve(1).map_err(|_| Status::NO_MEMORY)?;
        let (tag, id) = (message.tag, self.messages.insert(message));
        self.unexpected.push(tag, Waiting::Stored(id)).map(|_| id).ok_or(Status::NO_MEMORY)
    }

    /// What waiting messages take beside their data.
    #[inline(always)]
    pub(super) fn envelope_bytes(&self) -> usize {
        self.unexpected.bytes() + self.messages.len() * (size_of::<Message>() + ALLOCATION_OVERHEAD)
    }

    pub(super) fn begin_tag(
        &mut self,
        link: LinkId,
        tag: u64,
        length: usize,
        sync: Option<u64>,
    ) -> Outcome<Target> {
        let Some(Receive { buffer, completion }) = self.posted.take(tag) else {
            return self.keep(link, tag, length, sync).map(Target::Unexpected);
        };
        completion.set_info(tag, length as u64);
        let fetch = Fetch::of_message(self.links[link].endpoint, buffer, completion, length, sync);
        Ok(Target::Fetch(self.add_fetch(fetch)))
    }

    /// Returns the message, if it has to wait.
    pub(super) fn tag_offered(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        length: usize,
        offered: Offered,
    ) -> Outcome<Option<MessageId>> {
        let message = Message::offered(endpoint, tag, length, offered);
        let Some(receive) = self.posted.take(tag) else { return self.enqueue(message).map(Some) };
        self.match_message(message, receive);
        Ok(None)
    }

    pub(super) fn tag_held(&mut self, endpoint: EndpointId, tag: u64, length: usize, offer: u64) -> Outcome {
        let offered = Offered { offer, address: 0, keys: Default::default() };
        if let Some(message) = self.tag_offered(endpoint, tag, length, offered)? {
            let withheld = &mut self.budget.withheld;
            if withheld.len() > 2 * self.messages.len() {
                withheld.retain(|&id| self.messages.contains_key(id));
            }
            withheld.push_back(message);
        }
        Ok(())
    }

    /// Fetches the data of a message that still waits, so that its send can end. Returns whether it does.
    pub(super) fn store_withheld(&mut self, id: MessageId) -> bool {
        let Some(&Message { endpoint, length, body: Body::Offered(Offered { offer, .. }), .. }) =
            self.messages.get(id)
        else {
            return false;
        };
        let Some(mut bytes) = self.is_alive(endpoint).then(|| self.spare.take(length).ok()).flatten() else {
            return false;
        };
        bytes.resize(length, 0);
        // SAFETY: the message keeps the bytes, and stays until the fetch has ended.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), length) };
        self.messages[id].body = Body::Coming(bytes, None);
        let mut fetch = Fetch::of_message(endpoint, span.into(), None, length, None);
        fetch.stores = Some(id);
        self.hold(endpoint, length);
        self.fetch_offer(fetch, Offered { offer, address: 0, keys: Default::default() });
        true
    }

    pub(super) fn stored(&mut self, id: MessageId, status: Status) {
        let Some(message) = self.messages.get_mut(id) else { return };
        let Body::Coming(bytes, receive) = std::mem::replace(&mut message.body, Body::Lost(status)) else {
            return;
        };
        if status == Status::OK {
            message.body = Body::Eager { bytes, link: LinkId::null(), sync: None };
        } else {
            self.release(bytes.len());
        }
        if let Some(receive) = receive
            && let Some(message) = self.messages.remove(id)
        {
            self.match_message(message, *receive);
        }
    }

    /// The short path, if the message wanted is waiting and `take_whole` can take it. Returns its tag and length.
    #[inline(always)]
    pub fn try_take(&mut self, tag: u64, mask: u64, span: Span) -> Option<(u64, usize)> {
        let position = self.unexpected.locate(tag, mask)?;
        self.take_waiting(position, span)
    }

    #[inline(always)]
    fn take_waiting(&mut self, position: usize, span: Span) -> Option<(u64, usize)> {
        let taken = match self.unexpected.get(position)? {
            (tag, Waiting::Short(length, bytes)) => {
                span.write(bytes.get(..*length as usize).filter(|bytes| bytes.len() <= span.len())?);
                (tag, *length as usize)
            }
            (_, &Waiting::Stored(id)) => self.take_whole(id, span)?,
        };
        self.unexpected.remove(position);
        Some(taken)
    }

    #[inline(never)]
    fn receive_waiting(
        &mut self,
        ifaces: &mut Ifaces,
        position: usize,
        buffer: Buffer,
        completion: Completion,
    ) {
        match buffer.contiguous().and_then(|span| self.take_waiting(position, span)) {
            Some(taken) => self.complete_receive(completion, taken),
            None => {
                let id = self.set_aside(position);
                self.receive_message(ifaces, id, buffer, completion);
            }
        }
    }

    #[inline(always)]
    fn complete_receive(&mut self, completion: Completion, (tag, length): (u64, usize)) {
        completion.set_info(tag, length as u64);
        self.requests.complete(completion, Status::OK);
    }

    /// Receives a message if all of it is here and fits, and nobody waits to hear of that.
    #[inline(always)]
    fn take_whole(&mut self, id: MessageId, span: Span) -> Option<(u64, usize)> {
        let message = self.messages.get_mut(id)?;
        span.write(message.whole().filter(|bytes| bytes.len() <= span.len())?);
        let (tag, length) = (message.tag, message.length);
        if let Body::Eager { bytes, .. } = &mut message.body {
            self.spare.give(std::mem::take(bytes));
            self.release(length);
        }
        // Nothing is left in it to free.
        std::mem::forget(self.messages.remove(id));
        Some((tag, length))
    }

    /// Whether a receive of this message would end at once, as far as its sender goes.
    pub fn has_arrived(&self, id: MessageId) -> bool {
        self.messages.get(id).is_none_or(|message| message.whole().is_some())
    }

    /// Whether the message that a receive would match is waiting, and all of it is here.
    pub fn is_tag_ready(&mut self, tag: u64, mask: u64) -> bool {
        match self.unexpected.locate(tag, mask).and_then(|position| self.unexpected.get(position)) {
            Some((_, &Waiting::Stored(id))) => self.has_arrived(id),
            found => found.is_some(),
        }
    }

    /// Receives a message that a probe has removed, or the data of an active message.
    pub fn receive_message(
        &mut self,
        ifaces: &mut Ifaces,
        id: MessageId,
        buffer: Buffer,
        completion: Completion,
    ) {
        if let Some(taken) = buffer.contiguous().and_then(|span| self.take_whole(id, span)) {
            return self.complete_receive(completion, taken);
        }
        if let Some(Message { body: Body::Coming(_, waiting @ None), .. }) = self.messages.get_mut(id) {
            return *waiting = Some(Box::new(Receive { buffer, completion }));
        }
        let is_taken = matches!(self.messages.get(id), Some(Message { body: Body::Coming(..), .. }));
        let Some(message) = (!is_taken).then(|| self.messages.remove(id)).flatten() else {
            return self.requests.complete(completion, Status::INVALID_PARAM);
        };
        let endpoint = message.endpoint;
        self.match_message(message, Receive { buffer, completion });
        if self.endpoints.get(endpoint).is_some_and(|endpoint| !endpoint.replies.is_empty()) {
            self.pump_now(ifaces, endpoint);
        }
    }

    /// Lets the sender of an active message go without taking its data.
    pub fn decline_message(&mut self, ifaces: &mut Ifaces, id: MessageId, status: Status) {
        if let Some(&Message { endpoint, body: Body::Offered(Offered { offer, .. }), .. }) =
            self.messages.get(id)
        {
            self.messages.remove(id);
            self.reply(endpoint, Header::Done { offer, status: status_word(status) });
            self.pump_now(ifaces, endpoint);
        }
    }

    fn match_message(
        &mut self,
        Message { endpoint, tag, length, body }: Message,
        Receive { buffer, completion }: Receive,
    ) {
        completion.set_info(tag, length as u64);
        let failure = match self.endpoints.get(endpoint).map(|endpoint| endpoint.health) {
            Some(Health::Good | Health::Failing(..)) => None,
            Some(Health::Failed(status)) => Some(status),
            None => Some(Status::CONNECTION_RESET),
        };
        let mut fetch = Fetch::of_message(endpoint, buffer, completion, length, None);
        match (body, failure) {
            (Body::Offered(offered), None) => self.fetch_offer(fetch, offered),
            (Body::Offered(_), Some(status)) | (Body::Lost(status), _) => self.finish(fetch, status),
            (Body::Coming(..), _) => self.finish(fetch, Status::INVALID_PARAM),
            (Body::Short(bytes), _) => {
                fetch.write(0, &bytes[..length], true);
                self.finish(fetch, Status::OK);
            }
            (Body::Eager { bytes, link, sync }, _) => {
                fetch.done = sync;
                fetch.write(0, &bytes, bytes.len() == length);
                fetch.arrived = bytes.len();
                if bytes.len() == length {
                    self.finish(fetch, Status::OK);
                } else if self
                    .links
                    .get(link)
                    .is_some_and(|link| matches!(link.inflow.target, Target::Unexpected(_)))
                {
                    let fetch = self.add_fetch(fetch);
                    self.links[link].inflow.target = Target::Fetch(fetch);
                } else {
                    self.finish(fetch, failure.unwrap_or(Status::CONNECTION_RESET));
                }
                self.spare.give(bytes);
                self.release(length);
            }
        }
    }
}
