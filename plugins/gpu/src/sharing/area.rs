//! The staging area through which an owner's server copies for a peer. It is the peer's device memory, or shared host
//! memory where the two devices cannot reach each other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use ucx_plugin_api::{Allocation, Error, Location, PrivateFd, Result, Status, fail};

use crate::driver::{Driver, Handle, Side};
use crate::lanes::Setup;

/// Its length, and for device memory its id, its device and its handle.
pub type Description = [u64; 11];

pub enum Area<D: Driver> {
    Device(DeviceArea<D>),
    Host(HostArea<D>, PrivateFd),
}

pub struct DeviceArea<D: Driver> {
    allocation: Allocation,
    device: u64,
    handle: Handle,
    setup: Arc<Setup<D>>,
}

/// A mapping of a sealed file, which is pinned if the driver can do that.
pub struct HostArea<D: Driver> {
    pub start: Side,
    pub length: usize,
    is_pinned: bool,
    setup: Arc<Setup<D>>,
}

fn failure(error: rustix::io::Errno) -> Error {
    Error::os("share host memory for a GPU's copies", error)
}

impl<D: Driver> Area<D> {
    pub fn on_device(setup: &Arc<Setup<D>>, context: u64, length: usize) -> Result<Self> {
        let driver = &setup.driver;
        let address = driver.allocate(Some(context), D::KINDS[0], length)?;
        let (allocation, device) =
            (driver.identify(address).ok_or(Status::IO_ERROR)?, driver.device_identity(context));
        let mut area = DeviceArea { allocation, device, handle: Handle::default(), setup: setup.clone() };
        area.handle = driver.export(&allocation)?;
        Ok(Self::Device(area))
    }

    pub fn on_host(setup: &Arc<Setup<D>>, context: u64, length: usize) -> Result<Self> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < length as u64) {
            fail!(EXCEEDS_LIMIT, "the limit on file size leaves no room for {length} bytes of shared memory");
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = PrivateFd::open(|| fs::memfd_create("ucx-gpu", flags)).map_err(failure)?;
        fs::ftruncate(&file, length as u64)
            .and_then(|()| fs::fcntl_add_seals(&file, SealFlags::SHRINK))
            .map_err(failure)?;
        Ok(Self::Host(HostArea::map(setup, context, file.as_fd(), length)?, file))
    }

    /// False once the program has destroyed the context.
    pub fn is_alive(&self) -> bool {
        let Self::Device(DeviceArea { allocation, setup, .. }) = self else { return true };
        setup.driver.still_holds(allocation.base, allocation.id)
    }

    pub fn length(&self) -> usize {
        match self {
            Self::Device(area) => area.allocation.length as usize,
            Self::Host(area, _) => area.length,
        }
    }

    pub fn start(&self) -> Side {
        match self {
            &Self::Device(DeviceArea { allocation, .. }) => {
                Side::of(&Location { address: allocation.base, allocation }, 0).unwrap_or(Side::host(0))
            }
            Self::Host(area, _) => area.start,
        }
    }

    pub fn describe(&self) -> (Description, Option<BorrowedFd<'_>>) {
        let length = self.length() as u64;
        match self {
            &Self::Device(DeviceArea { allocation, device, handle: [a, b, c, d, e, f, g, h], .. }) => {
                ([length, allocation.id, device, a, b, c, d, e, f, g, h], None)
            }
            Self::Host(_, file) => ([length, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], Some(file.as_fd())),
        }
    }
}

impl<D: Driver> Drop for DeviceArea<D> {
    fn drop(&mut self) {
        // SAFETY: it was allocated for this area, whose owner has waited for its copies.
        unsafe { self.setup.driver.free(&self.allocation) }
    }
}

impl<D: Driver> HostArea<D> {
    /// A peer's file, which must not be able to shrink under the mapping.
    pub fn open(setup: &Arc<Setup<D>>, context: u64, file: OwnedFd, length: u64) -> Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&file).map_err(failure)?.contains(SealFlags::SHRINK);
        if !is_sealed || (fs::fstat(&file).map_err(failure)?.st_size as u64) < length {
            fail!(OUT_OF_RANGE, "a peer's staging area is not what it claims");
        }
        Self::map(setup, context, file.as_fd(), length as usize)
    }

    fn map(setup: &Arc<Setup<D>>, context: u64, file: BorrowedFd<'_>, length: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and only `drop` unmaps it, after it has unpinned it.
        unsafe {
            let start =
                mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, 0).map_err(failure)?;
            let start = Side::host(start.expose_provenance() as u64);
            let is_pinned = setup.driver.pin(context, start.address, length).is_ok();
            Ok(Self { start, length, is_pinned, setup: setup.clone() })
        }
    }
}

impl<D: Driver> Drop for HostArea<D> {
    fn drop(&mut self) {
        // SAFETY: `map` has made both, and the area's owner has waited for its copies.
        unsafe {
            if self.is_pinned {
                self.setup.driver.unpin(self.start.address);
            }
            let _ = mm::munmap(ptr::with_exposed_provenance_mut(self.start.address as usize), self.length);
        }
    }
}
