//! Active messages, which need no receive to be posted.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Deref;

use ucx_plugin_api::fail;

use super::handle::Handle;
use super::{Destination, Endpoint, Local, Operation, Received, Sharing};
use crate::{Result, Status, raw};

/// The active messages with one id, in the order of their arrival.
///
/// ```
/// # use ucx_core::{Context, block_on, config::Config};
/// # let worker = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?.worker()?;
/// # let endpoint = worker.connect(&worker.address())?;
/// let mut inbox = worker.inbox(3)?;
/// let sending = endpoint.send_active(3, b"header", vec![9; 1 << 20]);
///
/// let message = block_on(inbox.next());
/// assert_eq!(message.header(), b"header");
/// let buffer = vec![0; message.length()];
/// assert_eq!(message.receive(buffer).wait()?.buffer, sending.wait()?);
/// # Ok::<(), ucx_core::Error>(())
/// ```
pub struct Inbox<S: Sharing = Local> {
    worker: Handle<S>,
    id: u16,
}

impl<S: Sharing> Inbox<S> {
    pub(super) fn new(worker: &Handle<S>, id: u16) -> Result<Self> {
        worker.act(|state| match state.inboxes.entry(id) {
            Entry::Occupied(_) => fail!(ALREADY_EXISTS, "the worker has an inbox for the id {id} already"),
            Entry::Vacant(place) => {
                place.insert(VecDeque::new());
                Ok(Self { worker: worker.clone(), id })
            }
        })
    }

    pub async fn next(&mut self) -> ActiveMessage<S> {
        let raw = self.worker.until(|state| state.inboxes.get_mut(&self.id)?.pop_front()).await;
        ActiveMessage { worker: self.worker.clone(), raw: Some(raw) }
    }
}

impl<S: Sharing> Drop for Inbox<S> {
    fn drop(&mut self) {
        self.worker.act(|state| {
            for message in state.inboxes.remove(&self.id).into_iter().flatten() {
                state.raw.release_active(message, Status::NO_ELEM);
            }
        });
    }
}

/// A header, and data that has come with it or still waits at the sender.
pub struct ActiveMessage<S: Sharing = Local> {
    worker: Handle<S>,
    /// `None` only while it is dropped.
    raw: Option<raw::ActiveMessage>,
}

impl<S: Sharing> ActiveMessage<S> {
    pub fn header(&self) -> &[u8] {
        self.raw.as_ref().map_or(&[], |raw| raw.header())
    }

    /// The length of the data.
    pub fn length(&self) -> usize {
        self.raw.as_ref().map_or(0, |raw| raw.length)
    }

    /// The data, if it was short enough to come with the header.
    pub fn data(&self) -> Option<&[u8]> {
        self.raw.as_ref().filter(|raw| raw.rts.is_none()).map(|raw| raw.data())
    }

    /// The way back to the sender, if that used [`Endpoint::ask`] and has not closed its endpoint.
    pub fn reply(&self) -> Option<Reply<S>> {
        self.raw.as_ref()?.reply.map(|id| Reply(Endpoint::borrowed(&self.worker, id)))
    }

    /// Brings the data into `buffer`, wherever it is.
    pub fn receive<B: Destination>(mut self, mut buffer: B) -> Operation<Received<B>, S> {
        if let Some(rts) = self.raw.as_mut().and_then(|raw| raw.rts.take()) {
            return Operation::receive(&self.worker, buffer, |raw, buffer, completion| {
                raw.receive_active(rts, buffer, completion);
            });
        }
        let mut rest = self.data().unwrap_or_default();
        for piece in buffer.pieces() {
            let (part, later) = rest.split_at(piece.len().min(rest.len()));
            piece[..part.len()].copy_from_slice(part);
            rest = later;
        }
        let received = Received { buffer, length: self.length(), tag: 0 };
        Operation::finished(if rest.is_empty() { Ok(received) } else { Err(Status::MESSAGE_TRUNCATED) })
    }
}

impl<S: Sharing> Drop for ActiveMessage<S> {
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take() {
            self.worker.act(|state| state.raw.release_active(raw, Status::OK));
        }
    }
}

/// An endpoint back to a sender, which needs no address. It outlives the message, and works while the
/// sender's worker lives. Dropping it closes nothing.
///
/// ```
/// # use ucx_core::{Context, block_on, config::Config};
/// # let worker = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?.worker()?;
/// # let endpoint = worker.connect(&worker.address())?;
/// let mut questions = worker.inbox(3)?;
/// endpoint.ask(3, b"", "ping").wait()?;
///
/// let reply = block_on(questions.next()).reply().unwrap();
/// reply.send(9, "pong").wait()?;
/// assert_eq!(worker.receive(9, u64::MAX, vec![0; 4]).wait()?.bytes(), b"pong");
/// # Ok::<(), ucx_core::Error>(())
/// ```
pub struct Reply<S: Sharing = Local>(Endpoint<S>);

impl<S: Sharing> Deref for Reply<S> {
    type Target = Endpoint<S>;

    fn deref(&self) -> &Endpoint<S> {
        &self.0
    }
}
