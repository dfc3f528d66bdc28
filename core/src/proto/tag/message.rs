//! Tagged messages that have come before their receive.

use std::collections::VecDeque;
use std::mem;

use slotmap::{Key, SecondaryMap, SlotMap, new_key_type};
use ucx_plugin_api::Status;

use crate::endpoint::{EndpointId, Endpoints, LinkId, to_word};
use crate::memory::Span;
use crate::proto::transfer::{Info, Receive, Rts, Rx, Transfer, TransferId};
use crate::request::Completion;

/// What the allocator adds to a message's data.
const ALLOCATION_OVERHEAD: usize = 24;
/// Data up to this long is kept in the queue itself.
pub const SHORT: usize = 48;

new_key_type! {
    /// A message that has arrived and that only the holder of this can receive.
    pub struct MessageId;
}

pub struct Message {
    pub endpoint: EndpointId,
    pub tag: u64,
    pub length: usize,
    pub body: Body,
}

pub enum Body {
    Short([u8; SHORT]),
    /// The data so far, the link that brings the rest, and the send that waits to hear of the match.
    Eager {
        bytes: Vec<u8>,
        link: LinkId,
        sync: Option<u64>,
    },
    Rendezvous(Rts),
    /// A transfer is bringing in what its sender had to keep, and a receive may be waiting for that.
    Coming(Vec<u8>, Option<Box<Receive>>),
    Lost(Status),
}

impl Message {
    /// Its data, if all is here and its sender does not wait to hear of the match.
    #[inline(always)]
    pub fn whole(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Short(bytes) => bytes.get(..self.length),
            Body::Eager { bytes, sync: None, .. } if bytes.len() == self.length => Some(bytes),
            _ => None,
        }
    }
}

#[inline(always)]
pub fn complete(endpoints: &mut Endpoints, completion: Completion, (tag, length): Info) {
    completion.set_info(tag, length as u64);
    endpoints.complete(completion, Status::OK);
}

#[derive(Default)]
pub struct Messages {
    table: SlotMap<MessageId, Message>,
    /// Those whose data their senders have kept, the oldest first. Some may have been received since.
    withheld: VecDeque<MessageId>,
    /// Where the rest of a link's message goes, if a receive has matched it while it was arriving.
    redirected: SecondaryMap<LinkId, TransferId>,
}

impl Messages {
    pub fn get(&self, id: MessageId) -> Option<&Message> {
        self.table.get(id)
    }

    /// What they take beside their data.
    pub fn envelope_bytes(&self) -> usize {
        self.table.len() * (size_of::<Message>() + ALLOCATION_OVERHEAD)
    }

    #[inline(always)]
    pub fn reserve(&mut self) -> Result<(), Status> {
        self.table.try_reserve(1).map_err(|_| Status::NO_MEMORY)
    }

    #[inline(always)]
    pub fn insert(&mut self, message: Message) -> MessageId {
        self.table.insert(message)
    }

    /// Takes more of a message that is arriving, unless the rest has to go to this transfer.
    #[inline(always)]
    pub fn append(&mut self, id: MessageId, link: LinkId, more: &[u8]) -> Option<TransferId> {
        let Some(Message { body: Body::Eager { bytes, .. }, .. }) = self.table.get_mut(id) else {
            return self.redirected.remove(link);
        };
        bytes.extend_from_slice(more);
        None
    }

    /// Receives a message if all of it is here and fits, and nobody waits to hear of that. Returns its tag and length.
    #[inline(always)]
    pub fn take_whole(&mut self, endpoints: &mut Endpoints, id: MessageId, span: Span) -> Option<Info> {
        let message = self.table.get_mut(id)?;
        span.write(message.whole().filter(|bytes| bytes.len() <= span.len())?);
        let (tag, length) = (message.tag, message.length);
        if let Body::Eager { bytes, .. } = &mut message.body {
            endpoints.pool().give(mem::take(bytes));
            endpoints.release(length);
        }
        // Nothing is left in it to free.
        mem::forget(self.table.remove(id));
        Some((tag, length))
    }

    /// Returns the sender's endpoint, if there may be something to tell it.
    pub fn receive(&mut self, rx: &mut Rx, id: MessageId, receive: Receive) -> Option<EndpointId> {
        if let Some(info) =
            receive.buffer.contiguous().and_then(|span| self.take_whole(rx.endpoints, id, span))
        {
            complete(rx.endpoints, receive.completion, info);
            return None;
        }
        match self.table.get_mut(id).map(|message| &mut message.body) {
            Some(Body::Coming(_, waiting @ None)) => *waiting = Some(Box::new(receive)),
            Some(Body::Coming(..)) | None => rx.endpoints.complete(receive.completion, Status::INVALID_PARAM),
            Some(_) => return self.table.remove(id).map(|message| self.matched(rx, message, receive)),
        }
        None
    }

    /// Returns the sender's endpoint.
    pub fn matched(&mut self, rx: &mut Rx, message: Message, receive: Receive) -> EndpointId {
        let (Message { endpoint, tag, length, body }, Rx { endpoints, transfers }) = (message, rx);
        let ats = if let Body::Eager { sync, .. } = body { sync } else { None };
        let mut transfer = Transfer::of_message(endpoint, receive, (tag, length), ats);
        match body {
            Body::Rendezvous(rts) => transfers.add_rendezvous(endpoints, transfer, rts),
            Body::Lost(status) => transfers.finish(endpoints, transfer, status),
            Body::Coming(..) => transfers.finish(endpoints, transfer, Status::INVALID_PARAM),
            Body::Short(bytes) => {
                transfer.start_with(&bytes[..length]);
                transfers.finish(endpoints, transfer, Status::OK);
            }
            Body::Eager { bytes, link, .. } => {
                transfer.start_with(&bytes);
                if bytes.len() == length {
                    transfers.finish(endpoints, transfer, Status::OK);
                } else if endpoints.link(link).is_some() {
                    self.redirected.insert(link, transfers.add_receive(endpoints, transfer));
                } else {
                    let status = endpoints.check_alive(endpoint).err().unwrap_or(Status::CONNECTION_RESET);
                    transfers.finish(endpoints, transfer, status);
                }
                endpoints.pool().give(bytes);
                endpoints.release(length);
            }
        }
        endpoint
    }

    pub fn note_withheld(&mut self, id: MessageId) {
        if self.withheld.len() > 2 * self.table.len() {
            self.withheld.retain(|&id| self.table.contains_key(id));
        }
        self.withheld.push_back(id);
    }

    /// While there is memory, asks for the data of messages that still wait, so that their sends can end. Returns of
    /// how many.
    pub fn store_withheld(&mut self, Rx { endpoints, transfers }: &mut Rx) -> usize {
        let mut count = 0;
        while !endpoints.budget().is_throttling()
            && let Some(id) = self.withheld.pop_front()
        {
            if let Some(&Message { endpoint, length, body: Body::Rendezvous(Rts { send, .. }), .. }) =
                self.get(id)
                && endpoints.is_alive(endpoint)
                && let Ok(mut bytes) = endpoints.pool().take(length)
            {
                bytes.resize(length, 0);
                // SAFETY: the message keeps the bytes, and stays until the transfer has ended.
                let span = unsafe { Span::new(bytes.as_mut_ptr(), length) };
                self.table[id].body = Body::Coming(bytes, None);
                endpoints.hold(endpoint, length, 0);
                let transfer = Transfer::for_protocol(endpoint, span.into(), to_word(id));
                transfers.add_rendezvous(endpoints, transfer, Rts { send, ..Rts::default() });
                count += 1;
            }
        }
        count
    }

    /// The transfer that `store_withheld` has made is over.
    pub fn stored(&mut self, rx: &mut Rx, id: MessageId, status: Status) {
        let Some(message) = self.table.get_mut(id) else { return };
        let Body::Coming(bytes, receive) = mem::replace(&mut message.body, Body::Lost(status)) else {
            return;
        };
        match status {
            Status::OK => message.body = Body::Eager { bytes, link: LinkId::null(), sync: None },
            _ => rx.endpoints.release(bytes.len()),
        }
        receive.map(|receive| self.receive(rx, id, *receive));
    }
}
