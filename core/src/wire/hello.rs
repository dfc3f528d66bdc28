//! What a dialling worker says first on a new lane.

use ucx_plugin_api::{Hello, Status};

use super::capabilities::Capabilities;
use super::envelope::WIRE_VERSION;

pub struct Greeting {
    /// From the address of the worker that is dialled.
    pub secret: [u64; 2],
    pub dialler: u64,
    pub capabilities: Capabilities,
    /// The endpoint's channel at the worker that is dialled, and at the dialler.
    pub channels: [u64; 2],
    /// The dialler's number for the lane's memory domain.
    pub domain: u8,
    /// The lane only helps with large messages.
    pub is_rail: bool,
    /// A listener has made the endpoint; if it is gone, the lane is refused.
    pub is_introduced: bool,
    /// An earlier lane's frames are sent again on this one.
    pub is_retry: bool,
}

impl Greeting {
    pub fn encode(&self) -> Hello {
        let [low, high] = self.capabilities.0.to_le_bytes();
        let [rail, introduced, retry] = [self.is_rail, self.is_introduced, self.is_retry].map(u8::from);
        let flags = [WIRE_VERSION, self.domain, rail, introduced, retry, low, high, 0];
        let words = [
            u64::from_le_bytes(flags),
            self.secret[0],
            self.secret[1],
            self.dialler,
            self.channels[0],
            self.channels[1],
        ];
        bytemuck::cast(words.map(u64::to_le))
    }

    pub fn decode(hello: &Hello) -> Result<Self, Status> {
        let [flags, secret @ .., dialler, here, there] =
            bytemuck::cast::<_, [u64; 6]>(*hello).map(u64::from_le);
        let [WIRE_VERSION, domain, rail, introduced, retry, low, high, _] = flags.to_le_bytes() else {
            return Err(Status::UNSUPPORTED);
        };
        let (is_rail, is_introduced, is_retry) = (rail != 0, introduced != 0, retry != 0);
        let capabilities = Capabilities(u16::from_le_bytes([low, high]));
        Ok(Self {
            secret,
            dialler,
            capabilities,
            channels: [here, there],
            domain,
            is_rail,
            is_introduced,
            is_retry,
        })
    }
}
