//! Endpoints: their routes and links, their send queues, and how they end. Nothing here knows a protocol.
//!
//! [`Endpoints`] is the state, and does no I/O: it is all that is at hand while a transport reports. [`Io`] adds the
//! worker's interfaces to it.

mod budget;
mod closing;
mod collision;
mod connect;
mod describe;
mod directory;
mod failover;
mod failure;
mod fallback;
mod id;
mod io;
mod journal;
mod link;
mod operation;
mod order;
mod queue;
mod rails;
mod route;
mod scouting;
mod state;
mod table;

pub use self::closing::Winding;
pub use self::collision::Collisions;
pub use self::describe::EndpointInfo;
pub use self::id::{EndpointId, FlushId, LinkId, PerEndpoint, from_word, next_key, to_word};
pub use self::io::Io;
pub use self::link::{Link, Outflow, Payload};
pub use self::operation::*;
pub use self::order::Generation;
pub use self::queue::{Health, SendQueue};
pub use self::rails::MAX_RAILS;
pub use self::route::Ends;
pub use self::state::{Endpoint, MAX_LINKS, Owner, Traffic};
pub use self::table::{Change, Endpoints, List};
