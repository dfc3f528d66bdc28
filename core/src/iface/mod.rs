//! Interfaces: the transports that a worker has open, built in or not, and what each can do.

mod acceptor;
mod attr;
mod descriptors;
pub mod loopback;
mod placement;
pub mod poller;
mod seat;
mod set;
pub mod shm;
mod socket;
pub mod tcp;

pub use self::attr::{IfaceAttr, IfaceId, IfaceLane, Resource, ShortPath};
pub use self::placement::place;
pub use self::set::{BackChannel, Ifaces};
pub use self::shm::{Claim, PeerMemory, TAKEABLE, Taken, Unread};
