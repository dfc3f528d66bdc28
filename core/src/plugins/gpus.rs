//! The plugins for GPUs. Each of ours sleeps until the process has loaded its vendor's runtime, or asks for its memory.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use ucx_plugin_api::MemoryKind;

use super::known::Part;
use super::set::Plugins;
use super::slot::{Slot, no_device};
use crate::memory::gpu::{Gpu, Permit, watch};

impl Plugins {
    fn candidates(&self) -> impl Iterator<Item = &Slot> {
        let is_candidate = |&index: &usize| {
            let slot = &self.slots[index];
            let Some(runtime) = slot.runtime() else {
                return slot.known.is_none() && self.open_gpu(slot).is_some();
            };
            let has_device = || runtime.device_files.iter().any(|file| Path::new(file).exists());
            let is_chosen = slot.chosen && slot.path.is_some();
            let checked = match is_chosen || has_device() || watch::is_loaded(runtime.library) {
                true => slot.check(),
                false => Err(no_device()),
            };
            checked.map_err(|error| slot.set_idle(error)).is_ok()
        };
        let indices = self.gpu_slots.get_or_init(|| (0..self.slots.len()).filter(is_candidate).collect());
        indices.iter().map(|&index| &self.slots[index])
    }

    fn asleep(&self) -> impl Iterator<Item = &Slot> {
        self.candidates().filter(|slot| slot.gpu.get().is_none())
    }

    fn open_gpu<'a>(&self, slot: &'a Slot) -> Option<&'a Arc<Gpu>> {
        let open = || {
            let (config, accelerator) = (&self.config, self.ask(slot, |it, set| it.accelerator(set))?);
            let permit = match accelerator.info() {
                info if config.tls.allows(&info.ipc_name) => Permit::Sharing,
                info if config.tls.allows(&info.copy_name) => Permit::Copies,
                _ => Permit::Nothing,
            };
            // Another vendor's would load that vendor's runtime.
            let is_related = |other: &&Slot| other.known.is_none() || other.name.starts_with(&slot.name);
            let related = self.offering(Part::CpuCopy).filter(is_related);
            let cpu_copies = related.filter_map(|slot| self.ask(slot, |it, set| it.cpu_copy(set)));
            let cpu_copies = cpu_copies.filter(|copier| config.tls.allows(copier.name())).collect();
            Some(Arc::new(Gpu::new(accelerator, cpu_copies, permit)))
        };
        slot.gpu.get_or_init(open).as_ref()
    }

    /// The candidates whose memory `UCX_TLS` lets the context use.
    fn permitted(&self) -> impl Iterator<Item = &Slot> {
        self.candidates().filter(|slot| match slot.gpu.get() {
            Some(Some(gpu)) => gpu.permit != Permit::Nothing,
            _ => slot.known.is_some_and(|it| it.transports.iter().any(|name| self.config.tls.allows(name))),
        })
    }

    /// Whether any buffer could ever lie on a GPU that a plugin drives.
    pub fn may_meet_gpus(&self) -> bool {
        self.candidates().next().is_some()
    }

    /// Those whose runtime the process has loaded.
    pub(crate) fn gpus_in_use(&self) -> impl Iterator<Item = &Arc<Gpu>> {
        if self.asleep().next().is_some()
            && let loads = watch::count_of_loads()
            && loads != self.loads.load(Acquire)
        {
            let is_loaded =
                |slot: &&Slot| slot.runtime().is_some_and(|runtime| watch::is_loaded(runtime.library));
            self.asleep().filter(is_loaded).for_each(|slot| _ = self.open_gpu(slot));
            self.loads.store(loads, Release);
        }
        self.candidates().filter_map(|slot| slot.gpu.get()?.as_ref())
    }

    /// The file of a plugin that is known to be whole, and that nothing has needed yet.
    pub(crate) fn sleeping_plugin(&self) -> Option<&Path> {
        self.asleep().find_map(|slot| slot.path.as_deref())
    }

    /// The kinds of memory that can be used here, if their runtime is.
    pub fn memory_kinds(&self) -> impl Iterator<Item = MemoryKind> {
        let kinds = |slot: &Slot| match slot.gpu.get() {
            Some(gpu) => gpu.as_ref().map(|gpu| gpu.accelerator().info().kinds),
            None => slot.runtime().map(|runtime| runtime.kinds),
        };
        [MemoryKind::Host].into_iter().chain(self.permitted().filter_map(kinds).flatten())
    }

    /// The names in `UCX_TLS` of the ways to copy a GPU's memory that are ready, as far as can be told asleep.
    pub fn gpu_transports(&self) -> impl Iterator<Item = &str> {
        let names = self.candidates().flat_map(|slot| match slot.gpu.get() {
            Some(Some(gpu)) => vec![&*gpu.accelerator().info().copy_name, &gpu.accelerator().info().ipc_name],
            Some(None) => Vec::new(),
            None => slot.known.map_or(Vec::new(), |known| known.transports.to_vec()),
        });
        names.filter(|name| self.config.tls.allows(name))
    }

    pub(super) fn open_gpu_for(&self, kind: MemoryKind) -> Option<&Arc<Gpu>> {
        let may_have = |slot: &&Slot| slot.runtime().is_none_or(|runtime| runtime.kinds.contains(&kind));
        let mut gpus = self.permitted().filter(may_have).filter_map(|slot| self.open_gpu(slot));
        gpus.find(|gpu| gpu.accelerator().info().kinds.contains(&kind))
    }
}
