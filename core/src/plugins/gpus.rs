//! The plugins for GPUs. Each sleeps until the process has loaded its vendor's runtime, or asks for its memory.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use ucx_plugin_api::{Error, MemoryKind, Result, Status, fail};

use super::known::{KNOWN, Part};
use super::{Plugins, Slot, elf};
use crate::memory::gpu::{Gpu, Permit, watch};

struct Runtime {
    plugin: &'static str,
    /// How the name of its library starts.
    library: &'static str,
    /// Without any of these, the machine has no such GPU.
    device_files: &'static [&'static str],
    kinds: [MemoryKind; 2],
}

const RUNTIMES: &[Runtime] = &[
    Runtime {
        plugin: "libuct_cuda",
        library: "libcuda.so",
        // The last is how the driver makes the others at its first use.
        device_files: &[
            "/dev/nvidiactl",
            "/proc/driver/nvidia",
            "/dev/dxg",
            "/dev/nvmap",
            "/usr/bin/nvidia-modprobe",
        ],
        kinds: [MemoryKind::Cuda, MemoryKind::CudaManaged],
    },
    Runtime {
        plugin: "libuct_rocm",
        library: "libhsa-runtime64.so",
        device_files: &["/dev/kfd", "/dev/dxg"],
        kinds: [MemoryKind::Rocm, MemoryKind::RocmManaged],
    },
];

struct Candidate {
    slot: usize,
    /// `None` for a plugin that is not ours, which never sleeps.
    runtime: Option<&'static Runtime>,
    gpu: OnceLock<Option<Arc<Gpu>>>,
}

#[derive(Default)]
pub struct Gpus {
    candidates: OnceLock<Vec<Candidate>>,
    /// The dynamic linker's count of loads, when its libraries were last looked through.
    loads: AtomicU64,
}

impl Runtime {
    fn of(slot: &Slot) -> Option<&'static Self> {
        RUNTIMES.iter().find(|runtime| runtime.plugin == slot.name)
    }

    fn may_run(&self) -> bool {
        self.device_files.iter().any(|file| Path::new(file).exists()) || watch::is_loaded(self.library)
    }
}

impl Plugins {
    fn candidates(&self) -> &[Candidate] {
        let candidate = |(index, slot): (usize, &Slot)| {
            let candidate = Candidate { slot: index, runtime: Runtime::of(slot), gpu: OnceLock::new() };
            if slot.known.is_none() {
                return self.open_gpu(&candidate).is_some().then_some(candidate);
            }
            let runtime = candidate.runtime?;
            if !((slot.chosen && slot.path.is_some()) || runtime.may_run()) {
                slot.set_idle(Error::new(Status::NO_DEVICE, "this machine has no device for it"));
                return None;
            }
            slot.path
                .as_deref()
                .map_or(Ok(()), elf::check)
                .map_err(|error| slot.set_idle(error))
                .ok()
                .map(|()| candidate)
        };
        self.gpus.candidates.get_or_init(|| self.slots.iter().enumerate().filter_map(candidate).collect())
    }

    fn open_gpu<'a>(&self, candidate: &'a Candidate) -> Option<&'a Arc<Gpu>> {
        let (config, level) = (&self.config, self.config.log_level);
        let open = || {
            let settings = config.for_plugins();
            let accelerator =
                self.slots[candidate.slot].ask(level, |plugin| plugin.accelerator(&settings))?;
            let permit = match accelerator.info() {
                info if config.tls.allows(&info.ipc_name) => Permit::Sharing,
                info if config.tls.allows(&info.copy_name) => Permit::Copies,
                _ => Permit::Nothing,
            };
            // Another vendor's would load that vendor's runtime.
            let is_related = |slot: &&Slot| {
                slot.known.is_none() || slot.name.starts_with(&self.slots[candidate.slot].name)
            };
            let cpu_copies = self
                .offering(Part::CpuCopy)
                .filter(is_related)
                .filter_map(|slot| slot.ask(level, |plugin| plugin.cpu_copy(&settings)));
            let cpu_copies = cpu_copies.filter(|copier| config.tls.allows(copier.name())).collect();
            Some(Arc::new(Gpu::new(accelerator, cpu_copies, permit)))
        };
        candidate.gpu.get_or_init(open).as_ref()
    }

    /// The candidates whose memory `UCX_TLS` lets the context use.
    fn permitted(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates().iter().filter(|candidate| {
            match (candidate.gpu.get(), self.slots[candidate.slot].known) {
                (Some(Some(gpu)), _) => gpu.permit != Permit::Nothing,
                (_, known) => known
                    .is_some_and(|known| known.transports.iter().any(|name| self.config.tls.allows(name))),
            }
        })
    }

    /// Whether any buffer could ever lie on a GPU that a plugin drives.
    pub fn may_meet_gpus(&self) -> bool {
        !self.candidates().is_empty()
    }

    /// Those whose runtime the process has loaded.
    pub(crate) fn gpus_in_use(&self) -> impl Iterator<Item = &Arc<Gpu>> {
        let candidates = self.candidates();
        let asleep = || candidates.iter().filter(|candidate| candidate.gpu.get().is_none());
        if asleep().next().is_some()
            && let loads = watch::count_of_loads()
            && loads != self.gpus.loads.load(Acquire)
        {
            let is_loaded = |candidate: &&Candidate| {
                candidate.runtime.is_some_and(|runtime| watch::is_loaded(runtime.library))
            };
            asleep().filter(is_loaded).for_each(|candidate| _ = self.open_gpu(candidate));
            self.gpus.loads.store(loads, Release);
        }
        candidates.iter().filter_map(|candidate| candidate.gpu.get()?.as_ref())
    }

    /// The file of a plugin that is known to be whole, and that nothing has needed yet.
    pub(crate) fn sleeping_plugin(&self) -> Option<&Path> {
        let mut asleep = self.candidates().iter().filter(|candidate| candidate.gpu.get().is_none());
        asleep.find_map(|candidate| self.slots[candidate.slot].path.as_deref())
    }

    /// The kinds of memory that can be used here, if their runtime is.
    pub fn memory_kinds(&self) -> impl Iterator<Item = MemoryKind> {
        let kinds = |candidate: &Candidate| match candidate.gpu.get() {
            Some(gpu) => gpu.as_ref().map(|gpu| gpu.accelerator().info().kinds),
            None => candidate.runtime.map(|runtime| runtime.kinds),
        };
        [MemoryKind::Host].into_iter().chain(self.permitted().filter_map(kinds).flatten())
    }

    /// The names in `UCX_TLS` of the ways in which our plugins would copy a GPU's memory.
    pub fn gpu_transports(&self) -> impl Iterator<Item = &'static str> {
        let known = self.candidates().iter().filter_map(|candidate| self.slots[candidate.slot].known);
        known.flat_map(|known| known.transports).copied().filter(|name| self.config.tls.allows(name))
    }

    /// Loads the runtime of a kind of memory, or says what is missing.
    pub(crate) fn gpu_for(&self, kind: MemoryKind) -> Result<&Arc<Gpu>> {
        let may_have =
            |candidate: &&Candidate| candidate.runtime.is_none_or(|runtime| runtime.kinds.contains(&kind));
        let mut gpus = self.permitted().filter(may_have).filter_map(|candidate| self.open_gpu(candidate));
        if let Some(gpu) = gpus.find(|gpu| gpu.accelerator().info().kinds.contains(&kind)) {
            return Ok(gpu);
        }
        let plugin =
            RUNTIMES.iter().find(|runtime| runtime.kinds.contains(&kind)).map(|runtime| runtime.plugin);
        let Some(name) =
            KNOWN.iter().find(|known| Some(known.stem) == plugin).map(|known| known.transports[0])
        else {
            fail!(UNSUPPORTED, "{} memory is not part of this release", kind.name());
        };
        let reason = self.config.tls.allows(name).then(|| self.why_not(name)).flatten();
        let reason = reason.unwrap_or_else(|| "is left out by UCX_TLS".into());
        fail!(UNSUPPORTED, "{} memory cannot be used: {name} {reason}", kind.name())
    }

    /// Whether a name in `UCX_TLS` is that of a plugin for GPUs which is ready, as far as can be told asleep.
    pub(super) fn drives_gpus(&self, transport: &str) -> bool {
        let is_named = |slot: &Slot| slot.known.is_some_and(|known| known.transports.contains(&transport));
        let drives = |candidate: &Candidate| match candidate.gpu.get() {
            Some(gpu) => gpu
                .as_ref()
                .map(|gpu| gpu.accelerator().info())
                .is_some_and(|info| info.copy_name == transport || info.ipc_name == transport),
            None => is_named(&self.slots[candidate.slot]),
        };
        let (level, settings) = (self.config.log_level, self.config.for_plugins());
        let opens = |slot: &Slot| slot.ask(level, |plugin| plugin.cpu_copy(&settings)).is_some();
        self.permitted().any(drives) || self.offering(Part::CpuCopy).any(|slot| is_named(slot) && opens(slot))
    }
}
