//! Telling, allocating and exporting ROCm's memory.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ucx_gpu::{Driver, Handle};
use ucx_plugin_api::{Allocation, DmaBuf, Location, MemoryKind, PciAddress, Result};

use crate::hip::Hip;
use crate::queue::HsaQueue;
use crate::runtime::{Gpu, Machine, Runtime};
use crate::sys::*;

/// The runtime has no ids for allocations, but tells of a free. This has ours, by base address.
struct Ids {
    live: BTreeMap<Address, (u64, MemoryKind)>,
    last: u64,
}

fn ids() -> MutexGuard<'static, Ids> {
    static IDS: Mutex<Ids> = Mutex::new(Ids { live: BTreeMap::new(), last: 0 });
    IDS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn on_free(base: Address, _: *mut c_void) {
    ids().live.remove(&base);
}

pub struct HsaDriver {
    runtime: &'static Runtime,
    /// HSA has no current device. The one whose memory the program passed last stands in for it.
    last_used: AtomicU64,
}

impl HsaDriver {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self { runtime, last_used: AtomicU64::new(0) }
    }

    /// Zero if the runtime will not tell of the free.
    fn id(&self, base: Address, kind: MemoryKind) -> u64 {
        let ids = &mut *ids();
        if let Some(&(id, _)) = ids.live.get(&base) {
            return id;
        }
        // SAFETY: plugins are never unloaded. The runtime calls back without its own lock, so holding ours is safe.
        let code = unsafe {
            (self.runtime.calls.hsa_amd_register_deallocation_callback)(base, on_free, ptr::null_mut())
        };
        if code != HSA_STATUS_SUCCESS {
            return 0;
        }
        ids.last += 1;
        ids.live.insert(base, (ids.last, kind));
        ids.last
    }

    /// Memory that `hipMemMap` has mapped, which some runtimes know only by this question. A buffer may span
    /// mappings, so its extent is left open.
    fn virtual_memory(&self, address: u64) -> Option<Allocation> {
        let get_access = self.runtime.calls.hsa_amd_vmem_get_access?;
        let ask = |agent| {
            let mut access = NO_ACCESS;
            // SAFETY: it writes one enumeration. It counts the first address past a mapping as within, but no odd one.
            (unsafe { get_access(address | 1, &mut access, agent) }, access)
        };
        // The runtime looks for the mapping before it looks at the agent, so host memory takes one call.
        (ask(0).0 != HSA_STATUS_ERROR_INVALID_ALLOCATION).then_some(())?;
        let has_access = |agent| matches!(ask(agent), (HSA_STATUS_SUCCESS, access) if access != NO_ACCESS);
        let machine = self.runtime.machine().ok()?;
        let mut agents = [self.usual_gpu(machine)].into_iter().chain(&machine.gpus).map(|gpu| gpu.agent);
        agents.find(|&agent| has_access(agent)).map(|agent| self.open_ended(agent, address))
    }

    fn open_ended(&self, context: Agent, base: Address) -> Allocation {
        self.last_used.store(context, Relaxed);
        Allocation {
            kind: MemoryKind::Rocm,
            is_coherent: false,
            context,
            id: 0,
            base,
            length: u64::MAX - base,
        }
    }

    fn usual_gpu<'a>(&self, machine: &'a Machine) -> &'a Gpu {
        machine.gpu(self.last_used.load(Relaxed)).unwrap_or(&machine.gpus[0])
    }
}

impl Driver for HsaDriver {
    type Queue = HsaQueue;

    const VENDOR: &str = "rocm";
    const KINDS: [MemoryKind; 2] = [MemoryKind::Rocm, MemoryKind::RocmManaged];

    fn start(&self) -> Result<Vec<String>> {
        let describe = |agent| {
            // SAFETY: a name has 64 characters.
            let name = unsafe { self.runtime.info(agent, HSA_AGENT_INFO_NAME, [0u8; 64]) };
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
            let place = self.device_identity(agent);
            format!(
                "{name} at {:04x}:{:02x}:{:02x}.{}",
                place >> 32,
                place >> 8 & 0xff,
                place >> 3 & 0x1f,
                place & 7
            )
        };
        Ok(self.runtime.machine()?.gpus.iter().map(|gpu| describe(gpu.agent)).collect())
    }

    fn identify(&self, address: u64) -> Option<Allocation> {
        let info = self.runtime.pointer_info(address)?;
        let is_from_pool = match info.kind {
            HSA_EXT_POINTER_TYPE_HSA => true,
            HSA_EXT_POINTER_TYPE_GRAPHICS | HSA_EXT_POINTER_TYPE_IPC | VIRTUAL_MEMORY_POINTER => false,
            HSA_EXT_POINTER_TYPE_UNKNOWN => return self.virtual_memory(address),
            _ => return None,
        };
        let machine = self.runtime.machine().ok()?;
        let (base, length) = (info.base, info.length);
        // Imported memory may lie on a device that this process does not see.
        let owner =
            if info.owner == 0 { *self.runtime.pointer_access(address).1.first()? } else { info.owner };
        if machine.gpu(owner).is_none() {
            // The runtime cannot tell the program's managed memory from its pinned memory, and need not.
            let (id, kind) = *ids().live.get(&base)?;
            let context = self.usual_gpu(machine).agent;
            return Some(Allocation { kind, is_coherent: true, context, id, base, length });
        }
        if info.kind == VIRTUAL_MEMORY_POINTER {
            return Some(self.open_ended(owner, address));
        }
        self.last_used.store(owner, Relaxed);
        let id = if is_from_pool { self.id(base, MemoryKind::Rocm) } else { 0 };
        Some(Allocation { kind: MemoryKind::Rocm, is_coherent: false, context: owner, id, base, length })
    }

    fn follow_program(&self, at: &Location, may_wait: bool) {
        if may_wait
            && at.allocation.kind == MemoryKind::Rocm
            && let Some(hip) = Hip::loaded()
        {
            hip.await_default_stream(at.address);
        }
    }

    fn still_holds(&self, base: u64, id: u64) -> bool {
        ids().live.get(&base).is_some_and(|live| live.0 == id)
    }

    /// Locked memory is left out: devices may see it at another address.
    fn is_pinned(&self, address: u64, length: usize) -> bool {
        let (info, agents) = self.runtime.pointer_access(address);
        let extent = Allocation { base: info.base, length: info.length, ..Allocation::default() };
        info.kind == HSA_EXT_POINTER_TYPE_HSA
            && extent.contains(address, length)
            && self
                .runtime
                .machine()
                .is_ok_and(|machine| machine.gpus.iter().all(|gpu| agents.contains(&gpu.agent)))
    }

    fn current_context(&self) -> Option<u64> {
        let machine = self.runtime.is_running().then(|| self.runtime.machine())?.ok()?;
        Some(self.usual_gpu(machine).agent)
    }

    fn allocate(&self, context: Option<u64>, kind: MemoryKind, length: usize) -> Result<u64> {
        let machine = self.runtime.machine()?;
        if kind == MemoryKind::Rocm {
            let gpu = context.and_then(|agent| machine.gpu(agent)).unwrap_or(self.usual_gpu(machine));
            return self.runtime.allocate(gpu.pool, length, &[]);
        }
        let gpus: Vec<_> = machine.gpus.iter().map(|gpu| gpu.agent).collect();
        self.runtime.allocate(machine.host_pool, length, &gpus).inspect(|&base| _ = self.id(base, kind))
    }

    unsafe fn free(&self, allocation: &Allocation) {
        // SAFETY: the caller's contract.
        unsafe { self.runtime.free(allocation.base) }
    }

    fn open_queue(&self, context: u64, staging_length: usize, _may_use_kernel: bool) -> Result<HsaQueue> {
        HsaQueue::new(self.runtime, context, staging_length)
    }

    fn export(&self, allocation: &Allocation) -> Result<Handle> {
        let mut handle = IpcHandle::default();
        // SAFETY: the call checks the range, and writes a handle.
        let code = unsafe {
            (self.runtime.calls.hsa_amd_ipc_memory_create)(
                allocation.base,
                allocation.length as usize,
                &mut handle,
            )
        };
        self.runtime.check("share device memory", code).map(|()| handle.map(u64::from))
    }

    fn device_identity(&self, context: u64) -> u64 {
        // SAFETY: both attributes are of 32 bits.
        let info = |attribute| u64::from(unsafe { self.runtime.info(context, attribute, 0u32) });
        info(HSA_AMD_AGENT_INFO_DOMAIN) << 32 | info(HSA_AMD_AGENT_INFO_BDFID)
    }

    fn pci_address(&self, context: u64) -> Option<PciAddress> {
        let identity = self.device_identity(context);
        let [place, bus, ..] = identity.to_le_bytes();
        // The partitions of one GPU have numbers where its function would be.
        Some(PciAddress { domain: (identity >> 32) as u32, bus, device: place >> 3, function: 0 })
    }

    fn dma_buf(&self, at: &Location, length: usize) -> Option<DmaBuf> {
        let export = self.runtime.calls.hsa_amd_portable_export_dmabuf?;
        let (mut file, mut offset) = (-1, 0);
        // SAFETY: the call checks the range, and on success gives us a new descriptor.
        unsafe {
            (export(at.address, length, &mut file, &mut offset) == HSA_STATUS_SUCCESS)
                .then(|| DmaBuf { file: OwnedFd::from_raw_fd(file), offset })
        }
    }
}
