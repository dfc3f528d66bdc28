//! One plugin: found, and loaded when it is first needed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, mem};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;
use ucx_plugin_api::log::Level;
use ucx_plugin_api::table::{ENTRY_SYMBOL, Entry};
use ucx_plugin_api::{Error, Plugin, Result, Status, log};

use super::elf;
use super::known::{KNOWN, Known, Runtime};
use crate::logging;
use crate::memory::gpu::Gpu;

/// How the names of plugins start. Other files may share their folder.
const PREFIXES: [&str; 3] = ["libuct_", "libucs_", "libucx_perftest_"];

pub struct Slot {
    /// The file's name up to `.so`, or the name under which it was registered.
    pub name: String,
    /// `None` for a plugin that is part of the program.
    pub path: Option<PathBuf>,
    pub known: Option<&'static Known>,
    /// The user put it there, so it is asked even where the machine seems to lack its hardware.
    pub chosen: bool,
    /// Set once its accelerator has been asked for.
    pub gpu: OnceLock<Option<Arc<Gpu>>>,
    plugin: OnceLock<Result<Arc<dyn Plugin>>>,
    /// Why it gave nothing when it was last asked.
    idle: Mutex<Option<Error>>,
}

impl Slot {
    fn new(name: &str, path: Option<PathBuf>, chosen: bool) -> Self {
        let known = KNOWN.iter().find(|known| known.stem == name);
        let (gpu, plugin, idle) = Default::default();
        Self { name: name.into(), path, known, chosen, gpu, plugin, idle }
    }

    pub fn linked_in(name: &str, plugin: Arc<dyn Plugin>) -> Self {
        Self { plugin: OnceLock::from(Ok(plugin)), ..Self::new(name, None, true) }
    }

    /// Its name in `UCX_MODULES`.
    pub fn module(&self) -> &str {
        PREFIXES.iter().find_map(|prefix| self.name.strip_prefix(prefix)).unwrap_or(&self.name)
    }

    pub fn runtime(&self) -> Option<&'static Runtime> {
        self.known?.runtime.as_ref()
    }

    /// Whether the file is a whole plugin for this interface.
    pub fn check(&self) -> Result<()> {
        self.path.as_deref().map_or(Ok(()), elf::check)
    }

    pub fn fits(&self) -> bool {
        self.check().inspect_err(|error| log!(Diag, "passing over {}: {error}", self.label())).is_ok()
    }

    /// Keeps it from ever being loaded.
    pub fn disable(&mut self, reason: Error) {
        self.plugin = OnceLock::from(Err(reason));
    }

    /// The plugins in a folder, by name.
    pub fn list(folder: &Path, chosen: bool) -> std::io::Result<Vec<Self>> {
        let mut slots = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let (file, is_ours) =
                (entry?.file_name(), |file: &&str| PREFIXES.iter().any(|it| file.starts_with(it)));
            let Some(file) = file.to_str().filter(is_ours) else { continue };
            // `.so` is what cargo writes, and a link for developers where `.so.0` is installed.
            if let Some(name) = file.strip_suffix(".so.0") {
                slots.insert(name.to_owned(), folder.join(file));
            } else if let Some(name) = file.strip_suffix(".so") {
                slots.entry(name.to_owned()).or_insert_with(|| folder.join(file));
            }
        }
        Ok(slots.into_iter().map(|(name, path)| Self::new(&name, Some(path), chosen)).collect())
    }

    pub fn load(&self, log_level: Level) -> Result<&dyn Plugin> {
        let load = || load(self.path.as_deref().ok_or(Status::NO_ELEM)?, log_level);
        self.plugin.get_or_init(load).as_deref().map_err(Error::clone)
    }

    /// Asks the plugin for a part, and remembers why there is none.
    pub fn ask<T: Default>(&self, log_level: Level, part: impl FnOnce(&dyn Plugin) -> Result<T>) -> T {
        self.load(log_level).and_then(part).unwrap_or_else(|error| {
            let line = format!("{} is idle: {error}", self.label());
            match error.status {
                Status::INVALID_PARAM => logging::warn_once(line),
                _ => log!(Diag, "{line}"),
            }
            self.set_idle(error);
            T::default()
        })
    }

    pub fn set_idle(&self, reason: Error) {
        *self.idle.lock() = Some(reason);
    }

    pub fn idle(&self) -> Option<Error> {
        self.idle.lock().clone()
    }

    pub fn label(&self) -> String {
        self.path.as_ref().map_or_else(|| self.name.clone(), |path| path.display().to_string())
    }
}

pub fn no_device() -> Error {
    Error::new(Status::NO_DEVICE, "this machine has no device for it")
}

fn load(path: &Path, log_level: Level) -> Result<Arc<dyn Plugin>> {
    elf::check(path)?;
    let failed = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Error::new(Status::UNSUPPORTED, format!("it does not load: {cause}"))
    };
    // SAFETY: the file is in a folder that the administrator or the user chose for code, and says that it
    // exports an `Entry` of our version. The library is never unloaded, so the entry is static.
    let entry: &'static Entry = unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(failed)?;
        let entry = *library.get::<*const Entry>(ENTRY_SYMBOL).map_err(failed)?;
        mem::forget(library);
        &*entry
    };
    log!(Debug, "loaded {}", path.display());
    Ok(Arc::new(entry.link(log_level, logging::sink)?))
}
