//! What the core and its plugins share.

mod accelerator;
pub mod attachment;
mod card;
mod connection;
mod credentials;
mod device;
mod error;
mod fork;
pub mod log;
mod plugin;
pub mod routing;
mod service;
pub mod settings;
mod side_channel;
mod single_copy;
mod status;
mod stdio;
pub mod table;
mod transport;

pub use accelerator::{
    Accelerator, AcceleratorInfo, Allocation, Block, Copies, CpuCopy, DmaBuf, Export, Location, MemoryKind,
    Progress, Relay, Staged, Ticket,
};
pub use card::{Card, Finding, PciAddress, Scout};
pub use connection::{ConnectionEvent, ConnectionManager, Detached, Handle, Introduction};
pub use credentials::Credentials;
pub use device::{Access, Device, DeviceInfo, Registration, Scope, Traits, WorkerInfo};
pub use error::{Error, Result};
pub use fork::{Generation, KeptFromChildren, PrivateFd};
pub use plugin::{Plugin, Snapshot};
pub use service::{Periodic, spawn_driver_service, spawn_service};
pub use side_channel::SideChannel;
pub use single_copy::{Attachment, Direction, Naming, PeerCopy, SingleCopy, Touch};
pub use status::Status;
pub use stdio::sparing_stdio;
pub use transport::{
    Dial, Fill, Frame, Head, Hello, InPlace, Lane, MAX_ADDRESS, MAX_HEAD, MAX_SHORT, Multipath, Operation,
    Reach, Sent, ShortSend, Sink, Token, Transfer, Transport,
};
