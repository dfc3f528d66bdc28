//! Where plugins are found.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use ucx_plugin_api::{Error, Plugin, Status};

use super::slot::Slot;
use crate::config::Config;
use crate::config::location::Location;
use crate::logging;

static LINKED_IN: Mutex<Vec<(String, Arc<dyn Plugin>)>> = Mutex::new(Vec::new());

/// Gives a plugin that is linked into the program to every context made from now on. It replaces a file
/// of the same name, such as `libuct_cma`.
pub fn register(name: &str, plugin: impl Plugin + 'static) {
    let mut plugins = LINKED_IN.lock();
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
    let is_ours = |folder: &PathBuf| Slot::list(folder, false).iter().flatten().any(|it| it.check().is_ok());
    let own = location.prefix().into_iter().flat_map(under).find(|folder| folder.is_dir());
    own.or_else(|| under(Path::new("/usr")).into_iter().find(is_ours))
}

/// The plugins to use, and the misfits that they stand in for.
pub fn find(config: &Config) -> (Vec<Slot>, Vec<Slot>) {
    let linked_in = LINKED_IN.lock().clone();
    let mut slots: Vec<_> =
        linked_in.into_iter().map(|(name, plugin)| Slot::linked_in(&name, plugin)).collect();
    let chosen = env::split_paths(&config.module_dir).filter(|folder| !folder.as_os_str().is_empty());
    let (installed, mut misfits) = (installed_folder(), Vec::new());
    for (folder, chosen) in chosen.map(|folder| (folder, true)).chain(installed.map(|folder| (folder, false)))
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
    (slots, misfits)
}
