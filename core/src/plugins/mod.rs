//! Finds the plugins, and loads each when it is first needed.

mod elf;
mod gpus;
mod known;
mod selection;
mod slot;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use known::Part;
pub use known::{KNOWN, Known};
use slot::Slot;
use ucx_plugin_api::settings::Declaration;
use ucx_plugin_api::{
    ConnectionManager, Device, DeviceInfo, Error, Plugin, Result, SingleCopy, Status, fail,
};

use crate::config::Config;
use crate::config::location::Location;
use crate::logging;

static LINKED_IN: Mutex<Vec<(String, Arc<dyn Plugin>)>> = Mutex::new(Vec::new());

/// Gives a plugin that is linked into the program to every context made from now on. It replaces a file
/// of the same name, such as `libuct_cma`.
pub fn register(name: &str, plugin: impl Plugin + 'static) {
    let mut plugins = LINKED_IN.lock().unwrap_or_else(PoisonError::into_inner);
    plugins.retain(|(other, _)| other != name);
    plugins.push((name.into(), Arc::new(plugin)));
}

/// The folder of the plugins that were installed with this code.
pub fn installed_folder() -> Option<PathBuf> {
    let location = Location::get();
    if let Location::Library(folder) = location {
        return Some(folder.join("ucx"));
    }
    let architecture = if env::consts::ARCH == "powerpc64" { "powerpc64le" } else { env::consts::ARCH };
    let layouts = ["lib64/ucx", &format!("lib/{architecture}-linux-gnu/ucx"), "lib/ucx"];
    let under = |prefix: &Path| layouts.map(|layout| prefix.join(layout));
    // A program outside any installed tree uses the system's plugins, unless they are the C implementation's.
    let is_ours = |folder: &PathBuf| {
        let slots = Slot::list(folder, false).unwrap_or_default();
        slots.iter().filter_map(|slot| slot.path.as_deref()).any(|file| elf::check(file).is_ok())
    };
    let own = location.prefix().into_iter().flat_map(under).find(|folder| folder.is_dir());
    own.or_else(|| under(Path::new("/usr")).into_iter().find(is_ours))
}

pub type Copier = Arc<dyn SingleCopy>;

/// The plugins of one context.
pub struct Plugins {
    config: Config,
    slots: Vec<Slot>,
    /// Files in `UCX_MODULE_DIR` that are no plugins of this release, and have given way to those that are.
    misfits: Vec<Slot>,
    devices: OnceLock<Vec<Arc<dyn Device>>>,
    single_copy: OnceLock<Option<Copier>>,
    gpus: gpus::Gpus,
}

/// What one plugin offers on this machine, whatever `UCX_TLS` and `UCX_NET_DEVICES` say.
#[derive(Debug, Default)]
pub struct Report {
    pub name: String,
    /// `None` for a plugin that is linked in.
    pub path: Option<PathBuf>,
    pub known: Option<&'static Known>,
    pub settings: Vec<Declaration>,
    pub devices: Vec<DeviceInfo>,
    pub single_copy: Option<String>,
    /// The names in `UCX_TLS` of its ways to copy a GPU's memory, and the GPUs that it has found.
    pub gpu_copies: Vec<String>,
    pub gpus: Vec<String>,
    pub connection_manager: Option<String>,
    /// Why it does not load, or why a part of it is idle.
    pub problem: Option<Error>,
}

impl Plugins {
    /// Loads nothing yet.
    pub fn new(config: &Config) -> Self {
        let linked_in = LINKED_IN.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut slots: Vec<_> =
            linked_in.into_iter().map(|(name, plugin)| Slot::linked_in(&name, plugin)).collect();
        let chosen = env::split_paths(&config.module_dir).filter(|folder| !folder.as_os_str().is_empty());
        let (installed, mut misfits) = (installed_folder(), Vec::new());
        for (folder, chosen) in
            chosen.map(|folder| (folder, true)).chain(installed.map(|folder| (folder, false)))
        {
            // The program may change its folder before a plugin is needed.
            match std::path::absolute(&folder).and_then(|folder| Slot::list(&folder, chosen)) {
                Ok(mut found) => {
                    found.retain(|new| !slots.iter().any(|slot| slot.name == new.name));
                    // A site's file may name the folder of another UCX, whose files must not hide ours.
                    misfits.extend(found.extract_if(.., |slot| chosen && !slot.fits()));
                    slots.extend(found);
                }
                Err(error) if chosen => {
                    logging::warn_once(format!("UCX_MODULE_DIR: {}: {error}", folder.display()))
                }
                Err(_) => {}
            }
        }
        // Those that nothing stands in for say why their transports are missing.
        let is_alone = |misfit: &mut Slot| slots.iter().all(|slot| slot.name != misfit.name);
        let alone: Vec<_> = misfits.extract_if(.., is_alone).collect();
        slots.extend(alone);
        for slot in slots.iter_mut().filter(|slot| !config.modules.allows(slot.module())) {
            slot.disable(Error::new(Status::NO_DEVICE, "UCX_MODULES leaves it out"));
        }
        Self {
            config: config.clone(),
            slots,
            misfits,
            devices: OnceLock::new(),
            single_copy: OnceLock::new(),
            gpus: Default::default(),
        }
    }

    /// Adds a plugin to this context alone, in place of a file of the same name.
    pub fn with(mut self, name: &str, plugin: impl Plugin + 'static) -> Self {
        self.slots.retain(|slot| slot.name != name);
        self.slots.insert(0, Slot::linked_in(name, Arc::new(plugin)));
        self
    }

    /// The plugins that may have `part`, and that the settings and the machine make worth loading.
    fn offering(&self, part: Part) -> impl Iterator<Item = &Slot> {
        let config = &self.config;
        self.slots.iter().filter(move |slot| {
            let Some(known) = slot.known else { return true };
            let wanted = |name: &&str| match part {
                Part::Connections => self.wants_manager(name),
                _ => config.tls.allows(name),
            };
            if known.part != part || !known.transports.iter().any(wanted) {
                return false;
            }
            let named = known.transports.iter().any(|name| config.tls.names(name));
            slot.chosen || named || known.has_hardware() || {
                slot.set_idle(Error::new(Status::NO_DEVICE, "this machine has no device for it"));
                false
            }
        })
    }

    fn wants_manager(&self, name: &str) -> bool {
        self.config.sockaddr_tls_priority.iter().any(|listed| listed == name || listed == "*")
    }

    /// The devices that `UCX_TLS` and `UCX_NET_DEVICES` allow.
    pub fn devices(&self) -> Vec<Arc<dyn Device>> {
        let config = &self.config;
        let list = |slot: &Slot| slot.ask(config.log_level, |plugin| plugin.devices(&config.for_plugins()));
        let all = || self.offering(Part::Devices).flat_map(list);
        self.devices
            .get_or_init(|| all().filter(|device| config.allows(device.info())).map(Arc::from).collect())
            .clone()
    }

    /// The first that `UCX_TLS` allows: the user's own, then ours in the order of [`KNOWN`].
    pub fn single_copy(&self) -> Option<&Copier> {
        let config = &self.config;
        let open =
            |slot: &Slot| slot.ask(config.log_level, |plugin| plugin.single_copy(&config.for_plugins()));
        let first = || {
            let mut slots: Vec<_> = self.offering(Part::SingleCopy).collect();
            slots.sort_by_key(|slot| KNOWN.iter().position(|known| known.stem == slot.name));
            slots.into_iter().filter_map(open).find(|copier| config.tls.allows(copier.name())).map(Arc::from)
        };
        self.single_copy.get_or_init(first).as_ref()
    }

    /// New ones, for one worker: those that `UCX_SOCKADDR_TLS_PRIORITY` lists.
    pub fn connection_managers(&self) -> Vec<Box<dyn ConnectionManager>> {
        let config = &self.config;
        let open = |slot: &Slot| {
            slot.ask(config.log_level, |plugin| plugin.connection_manager(&config.for_plugins()))
        };
        self.offering(Part::Connections)
            .filter_map(open)
            .filter(|manager| self.wants_manager(manager.name()))
            .collect()
    }

    /// Gives `snapshot` to the plugin that shows the process's state, and says whether there is one.
    pub fn publish(&self, snapshot: fn() -> String) -> bool {
        let publish = |slot: &Slot| {
            slot.ask(self.config.log_level, |plugin| plugin.publish(Box::new(snapshot)).map(|()| true))
        };
        let mut publishers =
            self.slots.iter().filter(|slot| slot.known.is_some_and(|known| known.part == Part::Publish));
        self.config.vfs_enable && publishers.any(publish)
    }

    /// Loads one of the [`KNOWN`] plugins, by the name of its package.
    pub fn of_package(&self, package: &str) -> Result<&dyn Plugin> {
        let Some(slot) =
            self.slots.iter().find(|slot| slot.known.is_some_and(|known| known.package == package))
        else {
            fail!(NO_ELEM, "the package {package} is not installed");
        };
        slot.load(self.config.log_level)
            .map_err(|error| Error::new(error.status, format!("{}: {error}", slot.label())))
    }

    /// Loads every plugin, and asks it for every part.
    pub fn report(&self) -> Vec<Report> {
        let settings = self.config.for_plugins();
        let report = |slot: &Slot| {
            let (name, path) = (slot.name.clone(), slot.path.clone());
            let mut report = Report { name, path, known: slot.known, ..Report::default() };
            let asked = slot.load(self.config.log_level).and_then(|plugin| {
                report.settings = plugin.settings();
                let devices = plugin.devices(&settings).map(|devices| {
                    report.devices = devices.iter().map(|device| device.info().clone()).collect();
                });
                let single_copy = plugin.single_copy(&settings).map(|copier| {
                    report.single_copy = copier.map(|copier| copier.name().into());
                });
                let manager = plugin.connection_manager(&settings).map(|manager| {
                    report.connection_manager = manager.map(|manager| manager.name().into());
                });
                let gpus = plugin.accelerator(&settings).and_then(|accelerator| {
                    let Some(accelerator) = accelerator else { return Ok(()) };
                    let info = accelerator.info().clone();
                    (report.gpus, report.gpu_copies) =
                        (accelerator.start()?, vec![info.copy_name, info.ipc_name]);
                    Ok(())
                });
                let cpu_copy = plugin.cpu_copy(&settings).map(|copier| {
                    report.gpu_copies.extend(copier.map(|copier| copier.name().into()));
                });
                devices.and(single_copy).and(manager).and(gpus).and(cpu_copy)
            });
            Report { problem: asked.err(), ..report }
        };
        self.slots.iter().chain(&self.misfits).map(report).collect()
    }
}
