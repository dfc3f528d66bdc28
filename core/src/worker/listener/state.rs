//! What a worker keeps of its listeners, and of the connections that are being made.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slotmap::SlotMap;
use ucx_plugin_api::{ConnectionManager, Introduction};

use crate::endpoint::EndpointId;
use crate::iface::poller::Poller;
use crate::wire::envelope::WIRE_VERSION;
use crate::worker::event::{Contact, ListenerId};

pub const MAGIC: u64 = u64::from_le_bytes([0xff, b'R', b'i', WIRE_VERSION, 0, 0, 0, 0]);

/// Longer than any manager takes to bring a request.
const REMEMBERED: Duration = Duration::from_secs(300);

/// The local and the remote address of a connection.
pub type Ends = (SocketAddr, SocketAddr);

pub enum Stage {
    Asking,
    /// The client keeps the connection until it becomes the lane, or the server has got another and closes it.
    Dialling,
    Awaiting,
}

#[derive(Default)]
pub struct Connections {
    pub(super) managers: Vec<Box<dyn ConnectionManager>>,
    pub(super) listeners: SlotMap<ListenerId, Vec<Contact>>,
    pub(super) pending: HashMap<Contact, (EndpointId, Stage)>,
    pub(super) questions: Questions,
    pub(super) recent: RecentClients,
    /// For each endpoint that was made this way.
    pub(super) sockets: HashMap<EndpointId, Ends>,
}

impl Connections {
    pub fn forget(&mut self, endpoint: EndpointId) {
        self.sockets.remove(&endpoint);
    }
}

#[derive(Clone, Copy)]
pub struct Client {
    pub server: SocketAddr,
    pub from: Option<SocketAddr>,
    /// Shown to the server with the request.
    pub id: Option<u64>,
}

pub struct Question {
    pub(super) client: Client,
    pub(super) request: Introduction,
    /// The connections on which it has been put, and that have not ended.
    pub(super) contacts: Vec<Contact>,
    pub(super) next_manager: usize,
}

/// The requests that have had no answer.
#[derive(Default)]
pub struct Questions {
    pub(super) open: HashMap<EndpointId, Question>,
    /// When each one's next manager is due, in order.
    pub(super) due: VecDeque<(Instant, EndpointId)>,
    pub(super) timer: Option<Poller>,
}

impl Questions {
    pub fn forget(&mut self, endpoint: EndpointId) {
        self.open.remove(&endpoint);
    }
}

/// The clients that have asked lately, by worker and channel. One may ask through several managers.
#[derive(Default)]
pub struct RecentClients(HashMap<[u64; 2], Instant>);

impl RecentClients {
    /// Returns whether it is new.
    pub fn insert(&mut self, client: [u64; 2]) -> bool {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, asked| asked.elapsed() < REMEMBERED);
        }
        self.0.insert(client, Instant::now()).is_none()
    }
}
