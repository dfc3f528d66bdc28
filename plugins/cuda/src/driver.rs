//! Devices, contexts and allocations.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use ucx_gpu::{Chunk, Driver, Handle};
use ucx_plugin_api::{
    Allocation, DmaBuf, Error, Location, MemoryKind, PciAddress, Result, Status, log, sparing_stdio,
};

use crate::api::{Api, call};
use crate::stream::Stream;
use crate::{order, sys};

pub struct CudaDriver(pub Api);

impl CudaDriver {
    fn device(&self, ordinal: c_int) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.0, cuDeviceGet(&mut device, ordinal)) }.map(|()| device)
    }

    /// A context on a device: the thread's own if it is there, since another would take device memory.
    fn context_on(&self, ordinal: c_int) -> Result<u64> {
        static RETAINED: Mutex<BTreeMap<c_int, u64>> = Mutex::new(BTreeMap::new());
        let device = self.device(ordinal)?;
        let mut retained = RETAINED.lock().unwrap_or_else(PoisonError::into_inner);
        let own = self.current_context().filter(|_| self.0.current_device() == Some(device));
        if let Some(context) = own.or_else(|| retained.get(&device).copied()) {
            return Ok(context);
        }
        let mut context = 0;
        // SAFETY: it writes one handle.
        unsafe { call!(self.0, cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        retained.insert(device, context);
        Ok(context)
    }

    /// Elsewhere, touching managed memory while a kernel runs is a fault.
    fn shares_managed_memory(&self, ordinal: c_int) -> bool {
        let ask = |device| self.attribute(device, sys::DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
        self.device(ordinal).ok().and_then(ask).is_some_and(|answer| answer != 0)
    }

    fn attribute(&self, device: c_int, attribute: c_int) -> Option<c_int> {
        let mut answer = 0;
        // SAFETY: it writes one integer.
        (unsafe { (self.0.cuDeviceGetAttribute)(&mut answer, attribute, device) } == sys::SUCCESS)
            .then_some(answer)
    }

    fn describe(&self, ordinal: c_int) -> Result<String> {
        let (device, mut name) = (self.device(ordinal)?, [0u8; 256]);
        // SAFETY: it writes no more than the length that it is given.
        unsafe { call!(self.0, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }
}

impl Driver for CudaDriver {
    type Queue = Stream;

    const VENDOR: &str = "cuda";
    const KINDS: [MemoryKind; 2] = [MemoryKind::Cuda, MemoryKind::CudaManaged];

    fn start(&self) -> Result<Vec<String>> {
        let mut count = 0;
        // SAFETY: the second writes one integer.
        unsafe { call!(self.0, cuInit(0)).and_then(|()| call!(self.0, cuDeviceGetCount(&mut count))) }
            .map_err(|error| Error::new(Status::NO_DEVICE, error.message))?;
        (0..count).map(|ordinal| self.describe(ordinal)).collect()
    }

    fn identify(&self, address: u64) -> Option<Allocation> {
        let found = self.0.knows(address).then(|| self.0.attributes(address))??;
        let is_managed = found.is_managed != 0;
        if found.memory_type != sys::MEMORYTYPE_DEVICE && !is_managed {
            return None;
        }
        if found.is_synchronous == 0 && found.context != 0 {
            // SAFETY: it reads one flag, which `order` explains.
            unsafe { (self.0.cuPointerSetAttribute)(&1, sys::POINTER_ATTRIBUTE_SYNC_MEMOPS, address) };
        }
        // A range without a context is a reservation, whose parts can be mapped anew one by one. If no
        // context can be had for it, the copy fails and says why.
        let (context, id) = match found.context {
            0 => (self.context_on(found.ordinal).inspect_err(|error| log!(Error, "{error}")).unwrap_or(0), 0),
            context => (context, found.id),
        };
        let (kind, base, length) = (Self::KINDS[usize::from(is_managed)], found.base, found.length);
        let is_coherent = is_managed && self.shares_managed_memory(found.ordinal);
        Some(Allocation { kind, is_coherent, context, id, base, length })
    }

    fn follow_program(&self, at: &Location, may_wait: bool) {
        if at.allocation.id == 0 {
            order::follow_contexts(self.0, at.allocation.context, may_wait);
        }
    }

    fn still_holds(&self, base: u64, id: u64) -> bool {
        self.0.still_holds(base, id)
    }

    fn is_pinned(&self, address: u64, length: usize) -> bool {
        self.0.attributes(address).is_some_and(|found| {
            let range = Allocation { base: found.base, length: found.length, ..Allocation::default() };
            found.memory_type == sys::MEMORYTYPE_HOST && range.contains(address, length)
        })
    }

    fn pinner(&self, address: u64) -> Option<u64> {
        self.0.attributes(address).map(|found| found.context).filter(|&context| context != 0)
    }

    unsafe fn pin(&self, context: u64, address: u64, length: usize) -> Result<()> {
        let _scope = self.0.enter(context)?;
        // SAFETY: the caller's contract.
        unsafe { call!(self.0, cuMemHostRegister_v2(address, length, sys::MEMHOSTREGISTER_PORTABLE)) }
    }

    unsafe fn unpin(&self, address: u64) {
        // If the context is gone, so is the registration.
        if let Some(Ok(_scope)) = self.pinner(address).map(|context| self.0.enter(context)) {
            // SAFETY: the caller's contract.
            unsafe { (self.0.cuMemHostUnregister)(address) };
        }
    }

    fn current_context(&self) -> Option<u64> {
        self.0.current_context()
    }

    fn allocate(&self, context: Option<u64>, kind: MemoryKind, length: usize) -> Result<u64> {
        let context = context.or_else(|| self.current_context());
        let _scope = self.0.enter(context.map_or_else(|| self.context_on(0), Ok)?)?;
        let mut address = 0;
        // SAFETY: each writes one address.
        unsafe {
            match kind {
                MemoryKind::CudaManaged => {
                    call!(self.0, cuMemAllocManaged(&mut address, length, sys::MEM_ATTACH_GLOBAL))
                }
                _ => call!(self.0, cuMemAlloc_v2(&mut address, length)),
            }
        }
        .map(|()| address)
    }

    unsafe fn free(&self, allocation: &Allocation) {
        if self.0.still_holds(allocation.base, allocation.id)
            && let Ok(_scope) = self.0.enter(allocation.context)
        {
            // SAFETY: the caller's contract.
            unsafe { (self.0.cuMemFree_v2)(allocation.base) };
        }
    }

    fn open_queue(&self, context: u64, staging_length: usize, may_use_kernel: bool) -> Result<Stream> {
        Stream::new(self.0, context, staging_length, may_use_kernel)
    }

    fn export(&self, allocation: &Allocation) -> Result<Handle> {
        let (_scope, mut handle) = (self.0.enter(allocation.context)?, sys::IpcHandle::default());
        // SAFETY: it writes one handle.
        unsafe { call!(self.0, cuIpcGetMemHandle(&mut handle, allocation.base)) }.map(|()| handle.0)
    }

    fn retain_chunk(&self, context: u64, address: u64) -> Option<Chunk> {
        let (api, mut handle, mut base, mut length) = (self.0, 0, 0, 0);
        let mut properties = sys::ChunkProperties::default();
        // SAFETY: each writes what it is given places for, and the handle is retained while it is used.
        unsafe {
            // The context is looked at only once the memory is known to be there.
            ((api.cuMemRetainAllocationHandle)(&mut handle, address) == sys::SUCCESS).then_some(())?;
            (api.cuMemGetAllocationPropertiesFromHandle)(&mut properties, handle);
            let is_shareable = properties.handle_types & sys::MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR != 0
                && properties.place.kind == sys::MEM_LOCATION_TYPE_DEVICE
                && api
                    .enter(context)
                    .and_then(|_scope| call!(api, cuMemGetAddressRange_v2(&mut base, &mut length, address)))
                    .is_ok()
                && address.wrapping_sub(base) < length as u64;
            if !is_shareable {
                (api.cuMemRelease)(handle);
            }
            is_shareable.then_some(Chunk { context, handle, base, length: length as u64 })
        }
    }

    unsafe fn release_chunk(&self, chunk: &Chunk) {
        // SAFETY: the caller's contract.
        unsafe { (self.0.cuMemRelease)(chunk.handle) };
    }

    unsafe fn export_chunk(&self, chunk: &Chunk) -> Result<OwnedFd> {
        let (mut file, kind) = (-1, sys::MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        // SAFETY: the caller's contract. It writes one descriptor, which is then ours.
        sparing_stdio(|| unsafe {
            call!(self.0, cuMemExportToShareableHandle(&mut file, chunk.handle, kind, 0))
                .map(|()| OwnedFd::from_raw_fd(file))
        })
    }

    fn device_identity(&self, context: u64) -> u64 {
        let mut uuid = [0; 2];
        if let Ok(_scope) = self.0.enter(context)
            && let Some(device) = self.0.current_device()
        {
            // SAFETY: it writes sixteen bytes.
            unsafe { (self.0.cuDeviceGetUuid)(&mut uuid, device) };
        }
        uuid[0] ^ uuid[1]
    }

    fn pci_address(&self, context: u64) -> Option<PciAddress> {
        let (_scope, gpu) = (self.0.enter(context).ok()?, self.0.current_device()?);
        Some(PciAddress {
            domain: self.attribute(gpu, sys::DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)? as u32,
            bus: self.attribute(gpu, sys::DEVICE_ATTRIBUTE_PCI_BUS_ID)? as u8,
            device: self.attribute(gpu, sys::DEVICE_ATTRIBUTE_PCI_DEVICE_ID)? as u8,
            function: 0,
        })
    }

    fn dma_buf(&self, at: &Location, length: usize) -> Option<DmaBuf> {
        let export =
            self.0.cuMemGetHandleForAddressRange.filter(|_| at.allocation.kind == MemoryKind::Cuda)?;
        // SAFETY: sysconf has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let (offset, _scope, mut file) = (at.address % page, self.0.enter(at.allocation.context).ok()?, -1);
        let whole = (offset as usize + length).next_multiple_of(page as usize);
        // SAFETY: it writes one descriptor, which is then ours.
        unsafe {
            let code =
                export(&mut file, at.address - offset, whole, sys::MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
            let exported = self.0.check("cuMemGetHandleForAddressRange", code);
            exported.inspect_err(|error| log!(Diag, "{error}")).ok()?;
            Some(DmaBuf { file: OwnedFd::from_raw_fd(file), offset })
        }
    }
}
