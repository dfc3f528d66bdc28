//! A device: one transport on one port, shared by all workers of a context.

use std::os::fd::BorrowedFd;

use crate::{Card, Result, Status, Transport};

/// How far a device reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(u8)]
pub enum Scope {
    Worker,
    Host,
    Network,
}

/// The figures by which the core chooses a device and a protocol.
#[derive(Clone, Copy, Debug, abi_stable::StableAbi)]
#[repr(C)]
pub struct Traits {
    pub scope: Scope,
    /// One-way time of a short message.
    pub latency_ns: u32,
    /// Bytes per second.
    pub bandwidth: u64,
    /// The NUMA node that the device is attached to, or -1.
    pub numa_node: i32,
    /// In a job with more endpoints than this, devices without such a limit are preferred.
    pub scales_to: u32,
    /// Devices with the same non-zero value accept each other's registrations.
    /// Zero means that the device registers no memory and has no [`Transport::transfer`].
    pub memory_domain: u64,
    /// The longest [`Transfer`](crate::Transfer).
    pub max_transfer: u64,
    /// Whether [`Transport::transfer`] does 64-bit fetch-and-add and compare-and-swap.
    pub atomics: bool,
    /// Whether a registration follows the address space, so that an unmap cannot make it stale.
    pub on_demand_paging: bool,
}

impl Traits {
    /// A device that only carries messages.
    pub const fn messages(scope: Scope, latency_ns: u32, bandwidth: u64) -> Self {
        Self {
            scope,
            latency_ns,
            bandwidth,
            numa_node: -1,
            scales_to: u32::MAX,
            memory_domain: 0,
            max_transfer: 0,
            atomics: false,
            on_demand_paging: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The name in `UCX_TLS`, such as `rc_verbs`. Only equal names connect, unless a [`Card`] says otherwise.
    pub transport: String,
    /// The name in `UCX_NET_DEVICES`, such as `mlx5_0:1`.
    pub name: String,
    pub traits: Traits,
}

/// What a transport may want to know about its worker.
#[derive(Clone, Copy, Debug, abi_stable::StableAbi)]
#[repr(C)]
pub struct WorkerInfo {
    /// Random, and unique to the worker.
    pub id: u64,
    /// Whether [`Transport::arm`] will ever be called.
    pub may_sleep: bool,
    pub expected_peers: u32,
}

/// What a registration allows beyond reading by the local device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(C)]
pub struct Access {
    pub local_write: bool,
    pub remote_read: bool,
    /// Covers atomics too.
    pub remote_write: bool,
}

/// Memory that a device can reach.
#[derive(Clone, Copy, Debug, Default, abi_stable::StableAbi)]
#[repr(C)]
pub struct Registration {
    /// Names the memory to the device that registered it.
    pub handle: u64,
    /// Names the memory to peers.
    pub remote_key: u64,
}

/// Listing a device is cheap: it takes its resources in `open` and `register`.
///
/// The core drops every transport and registration before their device.
pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    fn card(&self) -> Option<&Card> {
        None
    }

    /// An error says that it will never work. The core asks this of a [`Card`]'s device before it counts on it.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Makes a worker's interface to the device.
    fn open(&self, worker: WorkerInfo) -> Result<Box<dyn Transport>>;

    /// # Safety
    /// Until `deregister`, the device and peers may touch the range as `access` allows.
    unsafe fn register(&self, _address: *mut u8, _length: usize, _access: Access) -> Result<Registration> {
        Err(Status::UNSUPPORTED.into())
    }

    /// Registers a GPU's memory, which starts at `offset` in a dma-buf. Transfers name it by `address`.
    ///
    /// # Safety
    /// As for `register`.
    unsafe fn register_dma_buf(
        &self,
        _file: BorrowedFd<'_>,
        _offset: u64,
        _address: u64,
        _length: usize,
        _access: Access,
    ) -> Result<Registration> {
        Err(Status::UNSUPPORTED.into())
    }

    /// On return nothing touches the memory through this registration.
    ///
    /// # Safety
    /// `registration` came from this device, and is given back once.
    unsafe fn deregister(&self, _registration: Registration) {}
}
