//! Settings, from `ucx.conf` files, the environment and the program.

mod file;
mod filter;
mod inert;
mod listing;
pub(crate) mod location;
mod machine;
mod options;
mod sources;
pub(crate) mod suggest;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};

pub(crate) use filter::ALIASES;
pub use filter::{DeviceFilter, LocalDeviceFilter, ModuleFilter, TransportFilter};
pub use inert::{INERT, Inert};
pub use listing::{Entry, Listing, Style};
pub use machine::Property;
pub use options::{AtomicMode, Capability, Family, Options, ProfileMode, Thresholds};
use sources::Sources;
use ucx_plugin_api::settings::{Assignment, Attempt, Declaration, Settings};
use ucx_plugin_api::{DeviceInfo, Result, Scope};

/// The settings of a context. The core's values are fields, as in `config.max_rndv_rails`.
///
/// `Config::default()` reads neither files nor the environment.
#[derive(Clone, Debug, Default)]
pub struct Config {
    options: Options,
    settings: Settings,
    files: Vec<PathBuf>,
    file_warnings: Vec<String>,
    value_warnings: Vec<String>,
}

impl Deref for Config {
    type Target = Options;

    fn deref(&self) -> &Options {
        &self.options
    }
}

/// An assignment that no setting reads.
#[derive(Clone, Debug)]
pub struct Unused<'a> {
    pub assignment: &'a Assignment,
    /// The setting that it looks like a slip for, without its `UCX_`.
    pub meant: Option<String>,
    /// Set if it is a setting of the C implementation.
    pub inert: Option<&'static Inert>,
}

impl std::fmt::Display for Unused<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Assignment { name, origin, .. } = self.assignment;
        match (&self.meant, self.inert) {
            (Some(meant), _) => write!(f, "{origin}: UCX_{name} is not a setting; did you mean UCX_{meant}?"),
            (None, Some(inert)) => write!(f, "{origin}: UCX_{name} has no effect: {}", inert.reason),
            (None, None) => write!(f, "{origin}: UCX_{name} has no effect"),
        }
    }
}

fn read_options(settings: &Settings) -> Result<(Options, Vec<String>)> {
    let (mut options, warnings) = Options::read_quietly(settings, &[""])?;
    options.tls.apply_local_devices([&options.shm_devices, &options.self_devices, &options.acc_devices]);
    if options.single_net_device {
        options.max_rndv_rails = 1;
    }
    if options.rcache_enable == Attempt::No {
        options.rcache_max_regions = 0;
    }
    Ok((options, warnings))
}

impl Config {
    /// Reads the `ucx.conf` files and the environment.
    pub fn load() -> Result<Self> {
        Self::load_with(None, None)
    }

    /// With `env_prefix`, `<prefix>_UCX_X` overrides `UCX_X`. `file`, if it exists, overrides the other files.
    pub fn load_with(env_prefix: Option<&str>, file: Option<&Path>) -> Result<Self> {
        let sources = Sources::gather(file)?;
        let settings = sources.settings(env_prefix);
        let (options, value_warnings) = read_options(&settings)?;
        Ok(Self { options, settings, files: sources.files, file_warnings: sources.warnings, value_warnings })
    }

    /// What the files and the environment assign, weakest first and with every prefix.
    pub fn written() -> Result<Settings> {
        Ok(Settings(Sources::gather(None)?.written))
    }

    /// Overrides a setting, named without its `UCX_`. After an error nothing has changed.
    ///
    /// An unknown name is no error: it may be a plugin's, or one that only the C implementation needs.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.assign(name.strip_prefix("UCX_").unwrap_or(name), value.trim(), "the program");
        (self.options, self.value_warnings) =
            read_options(&self.settings).inspect_err(|_| drop(self.settings.0.pop()))?;
        Ok(())
    }

    /// [`set`](Self::set), for chaining: `Config::load()?.with("TLS", "tcp")?`.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        self.set(name, value).map(|()| self)
    }

    /// Whether `UCX_TLS` and `UCX_NET_DEVICES` allow the device.
    pub fn allows(&self, device: &DeviceInfo) -> bool {
        let is_network = device.traits.scope == Scope::Network;
        self.tls.allows(&device.transport) && (!is_network || self.net_devices.allows(&device.name))
    }

    /// The files that were read, in order.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The core's settings, followed by those of `plugins`.
    pub fn entries(&self, plugins: Vec<Declaration>) -> Vec<Entry> {
        let declarations = Options::declare(&[""]).into_iter().chain(plugins);
        declarations.map(|declaration| Entry::new(declaration, &self.settings)).collect()
    }

    /// What `ucp_config_print` shows: the core's settings, and any other name that has been given a value.
    pub fn listing(&self, style: Style) -> Listing {
        Listing { entries: [self.entries(Vec::new()), self.unused_entries(&[])].concat(), style }
    }

    /// An entry for each name among the [`unused`](Self::unused).
    pub fn unused_entries(&self, plugins: &[Declaration]) -> Vec<Entry> {
        let names: BTreeSet<_> = self.unused(plugins).iter().map(|unused| &unused.assignment.name).collect();
        let declare = |name: &String| Declaration {
            prefixes: vec![String::new()],
            name: name.clone(),
            default: String::new(),
            syntax: "text".into(),
            help: match Inert::find(name) {
                Some(inert) => format!("It has no effect: {}.", inert.reason),
                None => "It has no effect, unless a plugin reads it.".into(),
            },
        };
        names.into_iter().map(|name| Entry::new(declare(name), &self.settings)).collect()
    }

    /// The assignments that neither the core nor `plugins` read.
    pub fn unused<'a>(&'a self, plugins: &[Declaration]) -> Vec<Unused<'a>> {
        let theirs: Vec<String> = plugins.iter().flat_map(Declaration::names).collect();
        let ours = || Options::DEFAULTS.iter().map(|(name, _)| name).chain(Options::ALIASES).copied();
        let known = || ours().chain(theirs.iter().map(String::as_str));
        let unused = self.settings.0.iter().filter(|assignment| !known().any(|name| name == assignment.name));
        let suggest = |name| suggest::nearest(name, known().chain(["CONFIG_DIR"])).map(String::from);
        let explain = |assignment: &'a Assignment| {
            let inert = Inert::find(&assignment.name);
            Unused { assignment, inert, meant: inert.is_none().then(|| suggest(&assignment.name)).flatten() }
        };
        unused.map(explain).collect()
    }

    /// Why lines and files were skipped, and values were not taken as they stand.
    pub fn skipped(&self) -> Vec<String> {
        [&self.file_warnings[..], &self.value_warnings].concat()
    }

    /// The same, and names that look misspelt.
    pub fn warnings(&self) -> Vec<String> {
        let unused = if self.warn_unused_env_vars { self.unused(&[]) } else { Vec::new() };
        let misspelt = unused.iter().filter(|unused| unused.meant.is_some()).map(Unused::to_string);
        self.skipped().into_iter().chain(misspelt).collect()
    }

    /// What a plugin reads: every assignment, over the core's defaults.
    pub fn for_plugins(&self) -> Settings {
        let mut settings = Settings::default();
        Options::DEFAULTS.iter().for_each(|(name, default)| settings.assign(name, default, "default"));
        settings.0.extend_from_slice(&self.settings.0);
        settings
    }
}
