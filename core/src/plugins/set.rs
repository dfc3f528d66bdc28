//! A context's plugins, and what it asks of them.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{ConnectionManager, Device, Error, Plugin, Result, SingleCopy, fail};

use super::known::{KNOWN, Part};
use super::search;
use super::slot::{Slot, no_device};
use crate::config::Config;

pub type Copier = Arc<dyn SingleCopy>;

/// The plugins of one context.
pub struct Plugins {
    pub(super) config: Config,
    pub(super) slots: Vec<Slot>,
    /// Files in `UCX_MODULE_DIR` that are no plugins of this release, and have given way to those that are.
    pub(super) misfits: Vec<Slot>,
    devices: OnceLock<Vec<Arc<dyn Device>>>,
    single_copy: OnceLock<Option<Copier>>,
    /// The slots that may drive a GPU here.
    pub(super) gpu_slots: OnceLock<Vec<usize>>,
    /// The dynamic linker's count of loads, when its libraries were last looked through.
    pub(super) loads: AtomicU64,
}

impl Plugins {
    /// Loads nothing yet.
    pub fn new(config: &Config) -> Self {
        let (slots, misfits) = search::find(config);
        let (devices, single_copy, gpu_slots, loads) = Default::default();
        Self { config: config.clone(), slots, misfits, devices, single_copy, gpu_slots, loads }
    }

    /// Adds a plugin to this context alone, in place of a file of the same name.
    pub fn with(mut self, name: &str, plugin: impl Plugin + 'static) -> Self {
        self.slots.retain(|slot| slot.name != name);
        self.slots.insert(0, Slot::linked_in(name, Arc::new(plugin)));
        self
    }

    /// The plugins that may have `part`, and that the settings and the machine make worth loading.
    pub(super) fn offering(&self, part: Part) -> impl Iterator<Item = &Slot> {
        let config = &self.config;
        self.slots.iter().filter(move |slot| {
            let Some(known) = slot.known else { return true };
            let wanted = |name: &&str| match part {
                Part::Connections => self.wants_manager(name),
                _ => config.tls.allows(name),
            };
            if known.part != part || !(known.transports.is_empty() || known.transports.iter().any(wanted)) {
                return false;
            }
            let named = known.transports.iter().any(|name| config.tls.names(name));
            slot.chosen || named || known.has_hardware() || {
                slot.set_idle(no_device());
                false
            }
        })
    }

    fn wants_manager(&self, name: &str) -> bool {
        self.config.sockaddr_tls_priority.iter().any(|listed| listed == name || listed == "*")
    }

    /// Asks a plugin for a part, with the settings.
    pub(super) fn ask<T: Default>(&self, of: &Slot, part: impl Fn(&dyn Plugin, &Settings) -> Result<T>) -> T {
        of.ask(self.config.log_level, |plugin| part(plugin, &self.config.for_plugins()))
    }

    /// The devices that `UCX_TLS` and `UCX_NET_DEVICES` allow.
    pub fn devices(&self) -> Vec<Arc<dyn Device>> {
        let all = self.offering(Part::Devices).flat_map(|slot| self.ask(slot, |it, set| it.devices(set)));
        let allowed = all.filter(|device| self.config.allows(device.info()));
        self.devices.get_or_init(|| allowed.map(Arc::from).collect()).clone()
    }

    /// The first that `UCX_TLS` allows: the user's own, then ours in the order of [`KNOWN`].
    pub fn single_copy(&self) -> Option<&Copier> {
        let first = || {
            let mut slots: Vec<_> = self.offering(Part::SingleCopy).collect();
            slots.sort_by_key(|slot| KNOWN.iter().position(|known| known.stem == slot.name));
            let mut all = slots.into_iter().filter_map(|slot| self.ask(slot, |it, set| it.single_copy(set)));
            all.find(|copier| self.config.tls.allows(copier.name())).map(Arc::from)
        };
        self.single_copy.get_or_init(first).as_ref()
    }

    /// New ones, for one worker: those that `UCX_SOCKADDR_TLS_PRIORITY` lists.
    pub fn connection_managers(&self) -> Vec<Box<dyn ConnectionManager>> {
        let open = |slot| self.ask(slot, |plugin, settings| plugin.connection_manager(settings));
        self.offering(Part::Connections).filter_map(open).filter(|it| self.wants_manager(it.name())).collect()
    }

    /// Gives `snapshot` to the plugins that show the process's state, and says whether there are any.
    pub fn publish(&self, snapshot: fn() -> String) -> bool {
        let publish = |slot: &&Slot| self.ask(slot, |plugin, _| plugin.publish(Box::new(snapshot)));
        self.config.vfs_enable && self.offering(Part::Publish).filter(publish).count() > 0
    }

    /// Loads one of the [`KNOWN`] plugins, by the name of its package.
    pub fn of_package(&self, package: &str) -> Result<&dyn Plugin> {
        let slot = self.slots.iter().find(|slot| slot.known.is_some_and(|known| known.package == package));
        let Some(slot) = slot else { fail!(NO_ELEM, "the package {package} is not installed") };
        slot.load(self.config.log_level)
            .map_err(|error| Error::new(error.status, format!("{}: {error}", slot.label())))
    }
}
