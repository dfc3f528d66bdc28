//! The optional parts of the protocol. A worker names its own in its address and in each greeting, and two workers use
//! those that both have. Releases only add to them, and ignore those that they do not know.

use crate::config::Capability;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Capabilities(pub(super) u16);

impl Capabilities {
    const ALL: u16 = (2 << Capability::Failover as u16) - 1;

    pub fn all_but(disabled: &[Capability]) -> Self {
        Self(disabled.iter().fold(Self::ALL, |bits, &capability| bits & !(1 << capability as u16)))
    }

    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline(always)]
    pub fn contains(self, capability: Capability) -> bool {
        self.0 & 1 << capability as u16 != 0
    }
}
