//! The live objects that `ucx_vfs` shows. There are none here unless its plugin is installed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ucx_plugin_api::DeviceInfo;

use crate::plugins::Plugins;

static FOLDERS: Mutex<BTreeMap<String, Arc<Files>>> = Mutex::new(BTreeMap::new());

struct Files {
    devices: Mutex<Option<String>>,
    counters: Vec<(&'static str, AtomicU64)>,
}

/// One object's folder. Dropping it removes the folder.
pub struct Folder {
    path: String,
    files: Arc<Files>,
    children: AtomicU64,
}

impl Folder {
    pub fn for_context<'a>(plugins: &Plugins, devices: impl Iterator<Item = &'a DeviceInfo>) -> Option<Self> {
        static CONTEXTS: AtomicU64 = AtomicU64::new(0);
        let new = || Self::new(format!("context/{}", CONTEXTS.fetch_add(1, Ordering::Relaxed)), &[]);
        plugins.publish(snapshot).then(new).inspect(|folder| folder.set_devices(devices))
    }

    fn new(path: String, counters: &[&'static str]) -> Self {
        let counters = counters.iter().map(|&name| (name, AtomicU64::new(0))).collect();
        let files = Arc::new(Files { devices: Mutex::default(), counters });
        FOLDERS.lock().insert(path.clone(), files.clone());
        Self { path, files, children: AtomicU64::new(0) }
    }

    pub fn child(&self, kind: &str, counters: &[&'static str]) -> Self {
        Self::new(format!("{}/{kind}/{}", self.path, self.children.fetch_add(1, Ordering::Relaxed)), counters)
    }

    pub fn set_devices<'a>(&self, devices: impl IntoIterator<Item = &'a DeviceInfo>) {
        let names: Vec<_> =
            devices.into_iter().map(|info| format!("{}/{}", info.transport, info.name)).collect();
        *self.files.devices.lock() = Some(names.join(" "));
    }

    /// Adds to the counters, in the order in which they were named. With one writer, that needs no locked
    /// instruction.
    pub fn count<const N: usize>(&mut self, amounts: [usize; N]) {
        for ((_, counter), amount) in self.files.counters.iter().zip(amounts) {
            counter.store(counter.load(Ordering::Relaxed).wrapping_add(amount as u64), Ordering::Relaxed);
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        FOLDERS.lock().remove(&self.path);
    }
}

fn snapshot() -> String {
    let (folders, mut text) = (FOLDERS.lock().clone(), String::new());
    for (path, files) in folders {
        files.devices.lock().iter().for_each(|names| _ = writeln!(text, "{path}/devices\t{names}"));
        for (name, counter) in &files.counters {
            _ = writeln!(text, "{path}/{name}\t{}", counter.load(Ordering::Relaxed));
        }
    }
    text
}
