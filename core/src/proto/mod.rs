//! The protocols. They do no I/O of their own: transports report to them as a [`Sink`], which only changes
//! state and queues work, and [`Protocols::pump`] then hands what is due to the transports.
//!
//! [`Sink`]: ucx_plugin_api::Sink

mod active;
mod budget;
mod closing;
mod collapse;
mod connect;
mod copy_model;
mod crossing;
mod deferral;
mod describe;
mod device_atomic;
mod endpoint;
mod fetch;
mod flush;
mod gpu;
mod inbound;
mod lifetime;
mod link;
mod matching;
mod message;
mod order;
mod outbound;
mod piecewise;
mod policy;
mod push;
mod quick;
mod ring_put;
mod rma;
mod route;
mod shared_copy;
mod spare;
mod stream;
mod takeover;
mod zero_copy;

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::{Key, KeyData, SlotMap, new_key_type};
use ucx_plugin_api::{MAX_ADDRESS, Scope, Status};

pub use self::active::{ActiveContent, ActiveMessage, ActiveSend};
pub use self::describe::{EndpointInfo, Traffic};
use self::endpoint::Endpoint;
pub use self::message::Probed;
pub use self::policy::{Delivery, SendMode};
pub use self::rma::RemoteAccess;
pub use self::stream::{StreamData, StreamReceive};
use crate::context::Context;
use crate::iface::{IfaceId, Ifaces, Resource};
use crate::memory::Region;
use crate::request::Requests;
use crate::wire::address::{Address, Entry};
pub use crate::wire::header::MAX_ACTIVE_HEADER;
use crate::worker::ConnectionRequest;

new_key_type! {
    pub struct EndpointId;
    /// A message that has arrived and that only the holder of this can receive.
    pub struct MessageId;
    struct LinkId;
    struct OfferId;
    struct FetchId;
    struct FlushId;
    struct TransferId;
}

/// Ids cross the wire and the C API as words that are never zero. A stale or forged one finds nothing.
#[inline]
pub fn to_word(id: impl Key) -> u64 {
    id.data().as_ffi()
}

#[inline]
pub fn from_word<K: Key>(word: u64) -> K {
    KeyData::from_ffi(word).into()
}

/// Something for the application, other than the end of a request.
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

/// A worker's protocol state.
pub(crate) struct Protocols {
    pub events: VecDeque<Event>,
    /// Whether a call other than progress has taken in events, which the application may not have seen.
    pub has_unreported_events: bool,
    posted: matching::Posted<message::Receive>,
    unexpected: matching::Unexpected<message::Waiting>,
    messages: SlotMap<MessageId, message::Message>,
    offers: SlotMap<OfferId, push::Offer>,
    fetches: SlotMap<FetchId, fetch::Fetch>,
    short_gets: quick::ShortGets,
    flushes: SlotMap<FlushId, flush::Flush>,
    transfers: SlotMap<TransferId, zero_copy::Pending>,

    endpoints: SlotMap<EndpointId, Endpoint>,
    links: SlotMap<LinkId, link::Link>,
    directory: connect::Directory,
    /// The link that is being dialled to this very worker.
    unmatched_twin: Option<LinkId>,
    crossings: Vec<crossing::Crossing>,
    /// Endpoints with something to send or to wait for.
    busy: Vec<EndpointId>,
    /// Endpoints that a flush of the worker must include.
    unflushed: Vec<EndpointId>,
    /// Endpoints that have started something since the last fence.
    unfenced: Vec<EndpointId>,
    overdue: Vec<ring_put::Overdue>,
    put_service: takeover::Service,
    deferrals: deferral::Deferrals,
    /// Whether the frame in hand was a write that has been refused.
    has_just_refused: bool,
    /// Whether the caller of a short path can take no request instead.
    pub is_insisting: bool,
    failing: Vec<EndpointId>,
    stream_ready: VecDeque<EndpointId>,
    /// Lanes that transports have reported as made or ended, and that `tidy` has yet to deal with.
    changes: Vec<connect::Change>,

    copying: gpu::Copying,
    budget: budget::Budget,
    spare: spare::Spare,
    spare_messages: Vec<ActiveMessage>,
    last_region: Option<Arc<Region>>,
    active_alignment: usize,

    pub id: u64,
    pub secret: [u64; 2],
    /// The iface that is reporting.
    iface: IfaceId,
    resources: Vec<Arc<Resource>>,
    numa_node: i32,
    pub context: Arc<Context>,
    // Dropped after all that may hold a completion.
    pub requests: Requests,
}

impl Protocols {
    /// `resources` are those of the worker's interfaces, in order.
    pub fn new(
        context: Arc<Context>,
        [id, secret @ ..]: [u64; 3],
        resources: Vec<Arc<Resource>>,
        active_alignment: usize,
    ) -> Self {
        Self {
            requests: Requests::new(context.options.requests),
            events: VecDeque::new(),
            has_unreported_events: false,
            posted: Default::default(),
            unexpected: Default::default(),
            messages: SlotMap::default(),
            offers: SlotMap::default(),
            fetches: SlotMap::default(),
            short_gets: Default::default(),
            flushes: SlotMap::default(),
            transfers: SlotMap::default(),
            endpoints: SlotMap::default(),
            links: SlotMap::default(),
            directory: Default::default(),
            unmatched_twin: None,
            crossings: Vec::new(),
            busy: Vec::new(),
            unflushed: Vec::new(),
            unfenced: Vec::new(),
            overdue: Vec::new(),
            put_service: Default::default(),
            deferrals: Default::default(),
            has_just_refused: false,
            is_insisting: false,
            failing: Vec::new(),
            stream_ready: VecDeque::new(),
            changes: Vec::new(),
            copying: Default::default(),
            budget: budget::Budget::new(context.config().unexpected_budget),
            spare: Default::default(),
            spare_messages: Vec::new(),
            last_region: None,
            active_alignment: active_alignment.max(active::MIN_ALIGNMENT),
            id,
            secret,
            iface: 0,
            resources,
            numa_node: crate::host::numa_node(),
            context,
        }
    }

    pub fn address(&self, ifaces: &mut Ifaces, network_only: bool) -> Address {
        let mut entries = Vec::new();
        for (iface, resource) in self.resources.iter().enumerate() {
            let address: Box<[u8]> = ifaces.transport(iface).address().into();
            if (!network_only || resource.info.traits.scope == Scope::Network) && address.len() <= MAX_ADDRESS
            {
                let transport = resource.info.transport.as_str().into();
                entries.push(Entry { transport, domain: resource.domain, address });
            }
        }
        Address { worker: self.id, secret: self.secret, entries }
    }

    /// Whether `pump` has anything to look at.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.busy.len() | self.changes.len() | self.deferrals.link_count() != 0
    }

    /// Whether the application has something to collect.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.requests.finished_count() | self.events.len() != 0
    }
}
