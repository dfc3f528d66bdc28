//! The interface on which the C API and the safe Rust API are built. Buffers are lent by pointer, requests
//! are handles, and a worker is used by one thread at a time.

pub use ucx_plugin_api::{Access, DeviceInfo, MemoryKind, Scope, Traits};

pub use crate::context::{Context, ContextOptions};
pub use crate::endpoint::{Delivery, EndpointId, EndpointInfo, SendMode, Traffic, from_word, to_word};
pub use crate::memory::RemoteAccess;
pub use crate::memory::buffer::{Buffer, Packer, Span};
pub use crate::memory::gpu::watch::RuntimeWatch;
pub use crate::memory::{Atomic, AtomicOp, Backing, Imported, Region, RemoteKey};
pub use crate::proto::am::{ActiveContent, ActiveMessage, ActiveSend, RtsId};
pub use crate::proto::stream::{StreamData, StreamReceive};
pub use crate::proto::tag::{MessageId, Probed};
pub use crate::request::{Completion, Finished, Notice, Request, RequestExtension};
pub use crate::wire::address::Address;
pub use crate::wire::envelope::PREFIX as PACKED_PREFIX;
pub use crate::wire::header::MAX_ACTIVE_HEADER;
pub use crate::worker::{
    Client, ConnectionRequest, Event, ListenerId, Sleeper, Wakeup, Worker, WorkerOptions, yield_core,
};
