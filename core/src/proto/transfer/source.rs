//! Data that the peer holds, and how to ask for it.

use std::ops::Range;

use crate::memory::{DeviceKeys, Grant, RemoteOp};
use crate::wire::header::{Header, UNSHARED};

/// What a sender has said of data that is ready to send.
#[derive(Default)]
pub struct Rts {
    pub send: u64,
    pub address: u64,
    pub keys: DeviceKeys,
    /// It would have come eagerly, so it is asked for once there is memory.
    pub is_held: bool,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Send(u64, Option<Grant>),
    /// The region's id, and where the peer keeps it for as long as the region lives.
    Region(u64, u64),
}

#[derive(Clone, Copy)]
pub struct Source {
    pub origin: Origin,
    pub address: u64,
}

impl From<RemoteOp<'_>> for Source {
    #[inline(always)]
    fn from(RemoteOp { key, address, .. }: RemoteOp) -> Self {
        Self { origin: Origin::Region(key.region, key.mark), address }
    }
}

impl Source {
    pub fn grant(self) -> Option<Grant> {
        if let Origin::Send(_, grant) = self.origin { grant } else { None }
    }

    /// For a region: the address of a word in its owner, and what that holds while the region lives.
    pub fn mark(self) -> Option<(u64, u64)> {
        if let Origin::Region(id, mark) = self.origin { Some((mark, id)) } else { None }
    }

    /// The `Rtr` or `Get` for a range. `shared` has the base and the destination of a copy that both sides make.
    #[inline(always)]
    pub fn request(self, transfer: u64, range: Range<usize>, shared: Option<[u64; 2]>, flags: u64) -> Header {
        let (offset, length, address) = (range.start as u64, range.len() as u64, self.address);
        let [base, destination] = shared.unwrap_or([UNSHARED, 0]);
        match self.origin {
            Origin::Send(send, _) => Header::Rtr { send, transfer, offset, length, base, destination, flags },
            Origin::Region(region, _) => {
                Header::Get { region, address, transfer, offset, length, base, destination }
            }
        }
    }
}
