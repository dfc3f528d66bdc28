//! What a worker has for the application, other than the end of a request.

use std::net::SocketAddr;

use slotmap::new_key_type;
use ucx_plugin_api::{Handle, Status};

use crate::endpoint::EndpointId;
use crate::proto::am::ActiveMessage;

new_key_type! { pub struct ListenerId; }

pub enum Event {
    Active(ActiveMessage),
    /// Comes once, after the endpoint's requests have ended.
    Failed {
        endpoint: EndpointId,
        status: Status,
        /// The peer left in good order, and nothing was lost.
        is_orderly: bool,
    },
    Connection(Box<ConnectionRequest>),
}

/// A manager's position in the worker's list, and its name for something.
pub type Contact = (usize, Handle);

/// A client that waits for [`accept`](super::Worker::accept) or [`reject`](super::Worker::reject).
#[derive(Debug)]
pub struct ConnectionRequest {
    pub listener: ListenerId,
    pub client: SocketAddr,
    pub client_id: Option<u64>,
    pub(super) local: SocketAddr,
    pub(super) contact: Contact,
    pub(super) worker: u64,
    pub(super) channel: u64,
}
