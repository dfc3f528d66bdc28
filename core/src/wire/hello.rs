//! What a dialling worker says first on a new lane.

use borsh::{BorshDeserialize, BorshSerialize};
use ucx_plugin_api::{Hello, Status};

use super::capabilities::Capabilities;
use super::envelope::WIRE_VERSION;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Greeting {
    /// From the address of the worker that is dialled.
    pub secret: [u64; 2],
    pub dialler: u64,
    pub capabilities: Capabilities,
    /// The endpoint's channel at the worker that is dialled, and at the dialler.
    pub channels: [u64; 2],
    /// The dialler's number for the lane's memory domain.
    pub domain: u8,
    pub purpose: Purpose,
    /// A listener has made the endpoint; if it is gone, the lane is refused.
    pub is_introduced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Purpose {
    Main,
    /// An earlier lane's frames are sent again on this one.
    Retry,
    /// The lane only helps with large messages.
    Rail,
    /// It carries a link that can fail over, and on which the dialler has yet to hear anything. With the dialler's
    /// serial number for the lane.
    Resumable(u8),
    /// It carries on a link that has worked. With that number, and whether the dialler has dialled the first lane too.
    Resuming(u8, bool),
    /// It only carries what belongs to its two cards: their atomics, or their GPUs' data.
    Dedicated,
}

impl Greeting {
    pub fn encode(&self) -> Hello {
        let mut hello = [0; _];
        _ = borsh::to_writer(&mut hello[..], &(WIRE_VERSION, self));
        hello
    }

    pub fn decode([version, rest @ ..]: &Hello) -> Result<Self, Status> {
        Self::deserialize(&mut &rest[..]).ok().filter(|_| *version == WIRE_VERSION).ok_or(Status::UNSUPPORTED)
    }
}
