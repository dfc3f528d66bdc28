//! What the core needs to choose among a host's RDMA cards, and among the ways from them to a peer's.

use std::fmt;
use std::path::PathBuf;

use crate::{Lane, Token};

/// What a device on such a card adds to its [`Traits`](crate::Traits).
#[derive(Clone, Debug)]
pub struct Card {
    /// Its folder in sysfs, with no link in the path, which so names the PCI bridges above it.
    pub sysfs: PathBuf,
    /// Names the format of its addresses and packets. Devices that speak alike connect, and of those on one port only
    /// the fastest that passes its [`check`](crate::Device::check) is used.
    pub speaks: String,
    /// The lanes over which a large message is best spread between two ports of one subnet, and of two.
    pub paths: [u32; 2],
}

/// It is displayed as sysfs names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(C)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(C, u8)]
pub enum Finding {
    /// The lane with this token has had to dial again.
    Overdue(Token),
    /// The probe with this token has been answered.
    Answered(Token),
}

/// A transport whose addresses do not always show whether two ports reach each other.
pub trait Scout {
    /// Asks for an answer that needs no call by the peer. Either may be lost.
    fn probe(&mut self, address: &[u8], token: Token);

    /// Each finding is an event for [`Transport::arm`](crate::Transport::arm). Those that are left may be dropped.
    fn next_finding(&mut self) -> Option<Finding>;

    /// Whether nothing has come back to a lane that has been dialled. The end of that is an event too.
    fn is_unanswered(&mut self, lane: Lane) -> bool;

    /// Has the lane end as `UNREACHABLE`, if it is still unanswered. Returns whether it was.
    fn withdraw(&mut self, lane: Lane) -> bool;

    /// The core would replace this lane, so it had better end as soon as its port goes down.
    fn expect_failover(&mut self, lane: Lane);
}
