//! The application's memory: buffers, registrations, the regions that it opens to peers, and their keys.

mod access;
mod arena;
mod atomic;
mod attached;
pub mod buffer;
mod cache;
mod domains;
pub mod gpu;
mod handle;
mod imported;
mod key;
mod owner;
mod pool;
mod region;
mod regions;
mod roster;
mod span;
pub mod unmap;
mod words;

pub use self::access::RemoteAccess;
pub(crate) use self::access::RemoteOp;
pub use self::atomic::{Atomic, AtomicOp};
pub(crate) use self::attached::Views;
pub(crate) use self::domains::Domains;
pub(crate) use self::handle::{Domain, DomainSet, Grant, Memh, MemoryHandle};
pub use self::imported::Imported;
pub(crate) use self::key::DeviceKeys;
pub use self::key::RemoteKey;
pub(crate) use self::owner::{Owner, PROOF_LIFETIME};
pub(crate) use self::pool::BufferPool;
pub(crate) use self::region::Right;
pub use self::region::{Backing, Region};
pub(crate) use self::regions::Regions;
pub(crate) use self::roster::RosterName;
pub use self::span::Span;
pub(crate) use self::words::Words;
