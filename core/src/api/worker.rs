use std::net::SocketAddr;
use std::sync::Arc;

use super::handle::Handle;
use super::state::State;
use super::{Destination, Endpoint, Inbox, Listener, Local, Operation, Received, Sharing};
use crate::{Result, raw};

/// What messages are sent from and to. Clones are the same worker, which lives until they and all that it
/// has made are gone.
pub struct Worker<S: Sharing = Local>(Handle<S>);

impl<S: Sharing> Clone for Worker<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Sharing> Worker<S> {
    pub(super) fn new(context: &Arc<raw::Context>) -> Result<Self> {
        let options = raw::WorkerOptions { may_sleep: true, is_locked: S::IS_LOCKED, ..Default::default() };
        Ok(Self(Handle::new(raw::Worker::new(context, options)?)))
    }

    /// What a peer passes to [`connect`](Self::connect). Whoever has it can send to this worker.
    pub fn address(&self) -> Vec<u8> {
        self.0.act(|state| state.raw.address(false).pack())
    }

    /// An endpoint to the worker at `address`. For a stream, both workers connect to each other.
    pub fn connect(&self, address: &[u8]) -> Result<Endpoint<S>> {
        let address = raw::Address::unpack(address)?;
        self.0.act(|state| state.raw.connect(address, false)).map(|id| Endpoint::new(&self.0, id))
    }

    /// An endpoint to a [`Listener`], optionally `from` a local address. It is usable at once, and fails if
    /// the server does not accept.
    pub fn dial(&self, server: SocketAddr, from: Option<SocketAddr>) -> Result<Endpoint<S>> {
        let client = raw::Client { server, from, id: None };
        self.0.act(|state| state.raw.connect_to_listener(client)).map(|id| Endpoint::new(&self.0, id))
    }

    /// With port 0 the system chooses one.
    pub fn listen(&self, address: SocketAddr) -> Result<Listener<S>> {
        Listener::new(&self.0, address)
    }

    /// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`. A message
    /// longer than `buffer` gives `MESSAGE_TRUNCATED`.
    #[inline]
    pub fn receive<B: Destination>(&self, tag: u64, mask: u64, buffer: B) -> Operation<Received<B>, S> {
        Operation::receive(&self.0, buffer, |raw, buffer, completion| {
            raw.tag_receive(tag, mask, buffer, completion)
        })
    }

    /// The tag and the length of the message that [`receive`](Self::receive) would get, if one has arrived.
    pub fn probe(&self, tag: u64, mask: u64) -> Option<(u64, usize)> {
        self.progress();
        self.0.act(|state| state.raw.probe(tag, mask, false)).map(|probed| (probed.tag, probed.length))
    }

    /// Collects the active messages with this id. Those that arrive while there is no inbox are dropped.
    pub fn inbox(&self, id: u16) -> Result<Inbox<S>> {
        Inbox::new(&self.0, id)
    }

    /// Moves everything on, and returns zero if nothing happened. Polling any of the worker's futures does
    /// the same; a worker that is only the target of remote memory access needs one or the other.
    #[inline]
    pub fn progress(&self) -> usize {
        self.0.act(State::progress)
    }
}
