//! What an [`Export`] says. A peer's may be damaged.

use ucx_plugin_api::{Allocation, Export};

use crate::driver::Handle;

#[derive(Clone, Copy, Default)]
pub struct Key {
    pub realm: u64,
    pub process: u64,
    /// The name of the owner's server, or zero, and what that calls the range.
    pub server: u64,
    pub lease: u64,
    pub device: u64,
    /// Zero unless the range lies in chunks that can be mapped. Those that were mapped in an earlier epoch may be gone.
    pub epoch: u64,
    /// Its id, base and length.
    pub allocation: Allocation,
    /// Zero unless the allocation can be mapped.
    pub handle: Handle,
}

impl From<&Export> for Key {
    fn from(&[realm, process, server, lease, device, epoch, id, base, length, handle @ ..]: &Export) -> Self {
        let allocation = Allocation { id, base, length, ..Allocation::default() };
        Self { realm, process, server, lease, device, epoch, allocation, handle }
    }
}

impl From<Key> for Export {
    fn from(Key { realm, process, server, lease, device, epoch, allocation, handle }: Key) -> Self {
        let (Allocation { id, base, length, .. }, [a, b, c, d, e, f, g, h]) = (allocation, handle);
        [realm, process, server, lease, device, epoch, id, base, length, a, b, c, d, e, f, g, h]
    }
}
