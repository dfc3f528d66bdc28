//! Tagged messages at their receiver: the receives that are posted, and the messages that wait for one.

mod matching;
mod message;

use slotmap::Key;
use ucx_plugin_api::Status;

use self::matching::{Posted, Unexpected};
pub use self::message::MessageId;
use self::message::{Body, Message, Messages, SHORT, complete};
use super::transfer::{Info, Receive, Rts, Rx, Transfer, TransferId};
use crate::endpoint::{EndpointId, Endpoints, LinkId, from_word};
use crate::memory::Span;
use crate::memory::buffer::fill;
use crate::request::{Outcome, Request};

/// An entry of the queue of unexpected messages.
#[derive(Clone, Copy)]
enum Waiting {
    Short(u32, [u8; SHORT]),
    Stored(MessageId),
}

#[derive(Clone, Copy, Debug)]
pub struct Probed {
    /// Can be received only if the probe removed it.
    pub message: MessageId,
    pub tag: u64,
    pub length: usize,
}

/// The envelope of an eager message.
pub struct Eager {
    pub link: LinkId,
    pub info: Info,
    /// A send that waits to hear of the match.
    pub sync: Option<u64>,
}

/// Where the data of an eager message goes.
#[derive(Clone, Copy)]
pub enum Landing {
    Expected(TransferId),
    Unexpected(MessageId),
}

#[derive(Default)]
pub struct Tags {
    posted: Posted<Receive>,
    unexpected: Unexpected<Waiting>,
    messages: Messages,
}

/// For a receive into `span`, which holds the data.
#[inline(always)]
fn fill_span(endpoints: &mut Endpoints, receive: Receive, span: Span, tag: u64, data: &[u8]) {
    // It is only a span, which the compiler cannot see.
    std::mem::forget(receive.buffer);
    span.write(data);
    complete(endpoints, receive.completion, (tag, data.len()));
}

impl Tags {
    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline(always)]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    /// Returns the sender's endpoint, if a message was waiting and there may be something to tell it.
    #[inline(always)]
    pub fn receive(&mut self, rx: &mut Rx, [tag, mask]: [u64; 2], receive: Receive) -> Option<EndpointId> {
        if let Some(position) = self.unexpected.locate(tag, mask) {
            return self.receive_waiting(rx, position, receive);
        }
        receive.completion.set_info(tag, mask);
        self.posted.push(tag, mask, receive);
        None
    }

    /// The short path, for a span while no message is waiting. If it fails, the request is gone.
    #[inline(always)]
    pub fn try_post(&mut self, endpoints: &mut Endpoints, [tag, mask]: [u64; 2], receive: Receive) -> bool {
        receive.completion.set_info(tag, mask);
        let Err(refused) = self.posted.try_push(tag, mask, receive) else { return true };
        std::mem::forget(refused.buffer);
        endpoints.requests().withdraw(refused.completion);
        false
    }

    /// The short path, if the message wanted is waiting, whole. Returns its tag and length.
    #[inline(always)]
    pub fn try_take(&mut self, endpoints: &mut Endpoints, tag: u64, mask: u64, span: Span) -> Option<Info> {
        let position = self.unexpected.locate(tag, mask)?;
        self.take_waiting(endpoints, position, span)
    }

    #[inline(always)]
    fn take_waiting(&mut self, endpoints: &mut Endpoints, position: usize, span: Span) -> Option<Info> {
        let taken = match self.unexpected.get(position)? {
            (tag, Waiting::Short(length, bytes)) => {
                span.write(bytes.get(..*length as usize).filter(|bytes| bytes.len() <= span.len())?);
                (tag, *length as usize)
            }
            (_, &Waiting::Stored(id)) => self.messages.take_whole(endpoints, id, span)?,
        };
        self.unexpected.remove(position);
        Some(taken)
    }

    #[inline(never)]
    fn receive_waiting(&mut self, rx: &mut Rx, position: usize, receive: Receive) -> Option<EndpointId> {
        let span = receive.buffer.contiguous();
        if let Some(taken) = span.and_then(|span| self.take_waiting(rx.endpoints, position, span)) {
            complete(rx.endpoints, receive.completion, taken);
            return None;
        }
        let id = self.set_aside(position);
        self.messages.receive(rx, id, receive)
    }

    /// Like `receive`, for a message that a probe has removed.
    pub fn receive_probed(&mut self, rx: &mut Rx, id: MessageId, receive: Receive) -> Option<EndpointId> {
        self.messages.receive(rx, id, receive)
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

    /// Whether a receive of this message would end at once, as far as its sender goes.
    pub fn has_arrived(&self, id: MessageId) -> bool {
        self.messages.get(id).is_none_or(|message| message.whole().is_some())
    }

    /// Whether the message that a receive would match is waiting, and all of it is here.
    pub fn is_ready(&mut self, tag: u64, mask: u64) -> bool {
        match self.unexpected.locate(tag, mask).and_then(|position| self.unexpected.get(position)) {
            Some((_, &Waiting::Stored(id))) => self.has_arrived(id),
            found => found.is_some(),
        }
    }

    /// Ends a receive that no message has matched.
    pub fn cancel(&mut self, endpoints: &mut Endpoints, request: Request) {
        let [tag, mask] = request.info();
        if let Some(receive) = self.posted.cancel(tag, mask, |receive| receive.completion.is(request)) {
            receive.completion.set_info(0, 0);
            endpoints.complete(receive.completion, Status::CANCELED);
        }
    }

    pub fn room_of(&self, request: Request) -> Option<usize> {
        self.posted.iter().find(|receive| receive.completion.is(request)).map(|receive| receive.buffer.len())
    }

    pub fn end_receives(&mut self, endpoints: &mut Endpoints, status: Status) {
        self.posted.drain().for_each(|receive| endpoints.complete(receive.completion, status));
    }

    /// Whether a message with this tag would go to a receive in which nothing can go wrong that its sender has to hear of.
    #[inline(always)]
    pub fn is_plainly_expected(&self, tag: u64) -> bool {
        self.posted.oldest_wanting(tag).is_some_and(|receive| receive.buffer.contiguous().is_some())
    }

    /// The short path of `deliver`, for a message that fits the oldest receive.
    #[inline(always)]
    pub fn try_deliver(&mut self, endpoints: &mut Endpoints, tag: u64, data: &[u8]) -> bool {
        if let Some(span) = self.posted.oldest_wanting(tag).and_then(|receive| receive.buffer.contiguous())
            && data.len() <= span.len()
            && let Some(receive) = self.posted.take_oldest()
        {
            fill_span(endpoints, receive, span, tag, data);
            return true;
        }
        false
    }

    /// Takes an eager message that has come in one frame.
    #[inline(always)]
    pub fn deliver(&mut self, rx: Rx, link: LinkId, tag: u64, data: &[u8]) -> Result<(), Status> {
        let Rx { endpoints, transfers } = rx;
        let Some(receive) = self.posted.take(tag) else { return self.keep_whole(endpoints, link, tag, data) };
        if let Some(span) = receive.buffer.contiguous().filter(|span| data.len() <= span.len()) {
            fill_span(endpoints, receive, span, tag, data);
            return Ok(());
        }
        let Receive { mut buffer, completion } = receive;
        let fits = if data.len() <= buffer.len() { Ok(()) } else { Err(Status::MESSAGE_TRUNCATED) };
        completion.set_info(tag, data.len() as u64);
        let may_wait = buffer.gpu().is_some() && fits.is_ok();
        let status = buffer.write(0, data, !may_wait).and(fits);
        if may_wait && status.is_ok() {
            transfers.staging().complete(endpoints, buffer, completion);
        } else {
            drop(buffer);
            endpoints.complete(completion, status.into());
        }
        Ok(())
    }

    #[inline(always)]
    fn keep_whole(&mut self, endpoints: &mut Endpoints, link: LinkId, tag: u64, data: &[u8]) -> Outcome {
        if data.len() <= SHORT {
            // It is filled where it will lie: a copy would wait for the stores that have filled it.
            match self.unexpected.push(tag, Waiting::Short(data.len() as u32, [0; SHORT])) {
                Some(Waiting::Short(_, bytes)) => fill(bytes, data),
                _ => return Err(Status::NO_MEMORY),
            }
        } else if endpoints.link(link).is_some() {
            let id = self.keep(endpoints, Eager { link, info: (tag, data.len()), sync: None })?;
            self.messages.append(id, link, data);
        }
        Ok(())
    }

    #[inline(always)]
    fn keep(&mut self, endpoints: &mut Endpoints, eager: Eager) -> Outcome<MessageId> {
        let Eager { link, info: (tag, length), sync } = eager;
        let (endpoint, bytes) = (endpoints[link].endpoint(), endpoints.pool().take(length)?);
        let id = self.enqueue(Message { endpoint, tag, length, body: Body::Eager { bytes, link, sync } })?;
        self.count_envelopes(endpoints);
        endpoints.hold(endpoint, length, 0);
        Ok(id)
    }

    #[inline(always)]
    fn enqueue(&mut self, message: Message) -> Result<MessageId, Status> {
        self.messages.reserve()?;
        let (tag, id) = (message.tag, self.messages.insert(message));
        self.unexpected.push(tag, Waiting::Stored(id)).map(|_| id).ok_or(Status::NO_MEMORY)
    }

    #[inline(always)]
    fn count_envelopes(&self, endpoints: &mut Endpoints) {
        endpoints.budget().note_envelopes(self.unexpected.bytes() + self.messages.envelope_bytes());
    }

    pub fn begin_eager(&mut self, Rx { endpoints, transfers }: Rx, eager: Eager) -> Outcome<Landing> {
        let Some(receive) = self.posted.take(eager.info.0) else {
            return self.keep(endpoints, eager).map(Landing::Unexpected);
        };
        let transfer =
            Transfer::of_message(endpoints[eager.link].endpoint(), receive, eager.info, eager.sync);
        Ok(Landing::Expected(transfers.add_receive(endpoints, transfer)))
    }

    /// Takes more of an unexpected message, unless a receive has matched it since: the rest then goes to that transfer.
    pub fn append(&mut self, id: MessageId, link: LinkId, bytes: &[u8]) -> Option<TransferId> {
        self.messages.append(id, link, bytes)
    }

    pub fn take_rts(&mut self, rx: &mut Rx, from: EndpointId, (tag, length): Info, rts: Rts) -> Outcome {
        let (is_held, message) =
            (rts.is_held, Message { endpoint: from, tag, length, body: Body::Rendezvous(rts) });
        if let Some(receive) = self.posted.take(tag) {
            self.messages.matched(rx, message, receive);
        } else if let id = self.enqueue(message)?
            && is_held
        {
            self.messages.note_withheld(id);
        }
        Ok(())
    }

    /// Call it on each tick. Returns the number of events.
    pub fn review_budget(&mut self, rx: &mut Rx) -> usize {
        self.count_envelopes(rx.endpoints);
        if rx.endpoints.budget().review() {
            rx.endpoints.lift_throttles();
            return 1;
        }
        self.messages.store_withheld(rx)
    }

    /// Acts on the transfers that have brought in withheld data, or have failed to. Returns whether there were any.
    #[inline]
    pub fn take_stored(&mut self, rx: &mut Rx) -> bool {
        let ended = rx.transfers.take_ended();
        ended.iter().for_each(|&(word, status)| self.messages.stored(rx, from_word(word), status));
        !ended.is_empty()
    }
}
