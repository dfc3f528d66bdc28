//! What the application has asked for, as it waits in a send queue.

use std::sync::Arc;

use super::id::FlushId;
use super::link::Payload;
use super::order::Generation;
use crate::memory::buffer::Buffer;
use crate::memory::gpu::GpuBlocks;
use crate::memory::{RemoteAccess, RemoteKey, RemoteOp};
use crate::request::Completion;
use crate::wire::header::Label;

pub enum Operation {
    Message(Envelope, Buffer, Completion),
    Stream(StreamSend),
    Access(RemoteOperation),
    Blocks(Box<BlockList>),
    PartialPut(PartialPut),
    /// Holds back what follows until all that has started has finished.
    Fence,
    /// Holds back what follows until the accesses in flight have ended.
    AfterGets,
    Flush(FlushId),
}

/// How far an operation has got. Unless it is `Whole`, the rest is back in the send queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Started {
    Whole,
    Partly,
    NotYet,
}

pub enum Envelope {
    Tag { tag: u64, mode: SendMode },
    Active { label: Label, header: Vec<u8>, delivery: Delivery },
}

/// When a tagged send ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendMode {
    /// When its buffer is free, which for a long message is after a receive has matched it.
    #[default]
    Standard,
    /// The same, but its caller is waiting, so longer messages go without waiting for their receive.
    Prompt,
    /// When a receive has matched it.
    Synchronous,
}

/// How an active message's data comes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// By its length.
    #[default]
    Auto,
    /// By its length, as for [`SendMode::Prompt`].
    Prompt,
    /// With the event.
    Eager,
    /// It waits for the receiver to ask for it.
    Rendezvous,
}

pub struct StreamSend {
    pub buffer: Buffer,
    /// How much has gone.
    pub offset: usize,
    /// Set once it has had its turn.
    pub generation: Option<Generation>,
    pub completion: Completion,
}

pub struct RemoteOperation {
    pub access: RemoteAccess,
    pub key: Arc<RemoteKey>,
    pub address: u64,
    pub buffer: Buffer,
    /// `None` for an atomic with no result.
    pub completion: Option<Completion>,
}

impl RemoteOperation {
    pub fn op(&self) -> RemoteOp<'_> {
        RemoteOp { access: self.access, key: &self.key, address: self.address }
    }
}

/// Puts, or gets, between an allocation on a GPU and a region on one, which were issued one after the other.
pub struct BlockList {
    pub is_get: bool,
    pub key: Arc<RemoteKey>,
    pub(crate) local: GpuBlocks,
    /// One for each block.
    pub completions: Vec<Completion>,
}

/// What is left of a put that goes in pieces.
pub struct PartialPut {
    pub to: PutTarget,
    pub payload: Payload,
    pub completion: Completion,
}

#[derive(Clone, Copy)]
pub struct PutTarget {
    pub region: u64,
    pub address: u64,
    /// Whether this side can write there too.
    pub is_shared: bool,
}
