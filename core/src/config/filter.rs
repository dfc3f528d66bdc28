//! `UCX_TLS`, `UCX_NET_DEVICES` and their kin: lists of what may, or may not, be used.

use ucx_plugin_api::settings::Syntax;

use super::machine::glob_matches;

const SHARED_MEMORY: &[&str] = &["posix", "sysv", "xpmem", "cma", "knem"];

pub(crate) const ALIASES: &[(&str, &[&str])] = &[
    ("mm", &["posix", "sysv", "xpmem"]),
    ("sm", SHARED_MEMORY),
    ("shm", SHARED_MEMORY),
    ("ib", &["rc_verbs", "ud_verbs", "rc_mlx5", "ud_mlx5", "dc_mlx5", "srd"]),
    ("rc", &["rc_verbs", "rc_mlx5"]),
    ("rc_v", &["rc_verbs"]),
    ("rc_x", &["rc_mlx5"]),
    ("ud", &["ud_verbs", "ud_mlx5"]),
    ("ud_v", &["ud_verbs"]),
    ("ud_x", &["ud_mlx5"]),
    ("dc", &["dc_mlx5"]),
    ("dc_x", &["dc_mlx5"]),
    ("cuda", &["cuda_copy", "cuda_ipc", "gdr_copy"]),
    ("rocm", &["rocm_copy", "rocm_ipc", "rocm_gdr"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
struct Names {
    /// `None` is everything.
    wanted: Option<Vec<String>>,
    unwanted: Vec<String>,
}

impl Names {
    /// A `^` at the start turns the whole list round, and one further on only its own item.
    fn parse(text: &str) -> Self {
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for item in text.split(|c: char| c == ',' || c.is_whitespace()) {
            let list =
                if text.starts_with('^') || item.starts_with('^') { &mut unwanted } else { &mut wanted };
            list.extend(Some(item.trim_start_matches('^')).filter(|item| !item.is_empty()).map(String::from));
        }
        let has_all = |items: &[String]| items.iter().any(|item| item.eq_ignore_ascii_case("all"));
        if has_all(&unwanted) {
            return Self::NONE;
        }
        // An empty value is what a script leaves when its own variable is not set.
        Self { wanted: Some(wanted).filter(|wanted| !wanted.is_empty() && !has_all(wanted)), unwanted }
    }

    const NONE: Self = Self { wanted: Some(Vec::new()), unwanted: Vec::new() };

    fn wanted(&self) -> &[String] {
        self.wanted.as_deref().unwrap_or_default()
    }

    fn allows(&self, matches: impl Fn(&str) -> bool) -> bool {
        let lists = |items: &[String]| items.iter().any(|item| matches(item));
        self.wanted.as_deref().is_none_or(lists) && !lists(&self.unwanted)
    }

    fn describe(items: &str) -> String {
        format!("all, or a list of {items} with commas")
    }
}

/// The value of `UCX_TLS`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransportFilter {
    names: Names,
    /// Aliases and transports whose devices another setting leaves out, each with that setting.
    without_device: Vec<(&'static str, &'static str)>,
}

impl TransportFilter {
    pub fn allows(&self, transport: &str) -> bool {
        let allows = |transport| self.names.allows(|item| Self::expand(item).contains(&transport));
        // One transport carries the messages of all three.
        let is_listed =
            allows(transport) || (transport == "posix" && (allows("sysv") || self.names("xpmem")));
        is_listed && self.turned_off_by(transport).is_none()
    }

    /// Whether the user asked for the transport, by name or by alias.
    pub fn names(&self, transport: &str) -> bool {
        self.names.wanted.is_some() && self.allows(transport)
    }

    /// The setting that leaves the transport no device.
    pub fn turned_off_by(&self, transport: &str) -> Option<&'static str> {
        let found = self.without_device.iter().find(|(item, _)| Self::expand(item).contains(&transport));
        found.map(|&(_, setting)| setting)
    }

    /// Leaves out the transports for which the lists of local devices leave none.
    pub(super) fn apply_local_devices(&mut self, [shm, own, gpus]: [&LocalDeviceFilter; 3]) {
        let kinds: [(&str, &str, &LocalDeviceFilter, &[&str]); 4] = [
            ("sm", "UCX_SHM_DEVICES", shm, &["memory"]),
            ("self", "UCX_SELF_DEVICES", own, &["memory", "memory0", "self"]),
            ("cuda", "UCX_ACC_DEVICES", gpus, &["cuda"]),
            ("rocm", "UCX_ACC_DEVICES", gpus, &["rocm", "rocm_cpy", "rocm_ipc"]),
        ];
        for (transports, setting, filter, devices) in kinds {
            if !filter.0.allows(|item| devices.iter().any(|device| device_matches(item, device))) {
                self.without_device.push((transports, setting));
            }
        }
    }

    pub fn wanted(&self) -> &[String] {
        self.names.wanted()
    }

    pub fn unwanted(&self) -> &[String] {
        &self.names.unwanted
    }

    /// The transports that an item stands for. Set-up needs no transport of its own, so `:aux` gives none.
    pub fn expand(item: &str) -> Vec<&str> {
        match ALIASES.iter().find(|(alias, _)| *alias == item) {
            Some((_, transports)) => transports.to_vec(),
            None if item.ends_with(":aux") => Vec::new(),
            None => vec![item.trim_start_matches('\\')],
        }
    }
}

impl Syntax for TransportFilter {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        let names = Names::parse(&text.to_ascii_lowercase());
        (names != Names::NONE).then_some(Self { names, without_device: Vec::new() })
    }

    /// No job can do without any transport.
    fn mend(_: &str) -> Option<String> {
        Some("all".into())
    }

    fn describe() -> String {
        Names::describe("transports")
    }
}

/// The value of `UCX_NET_DEVICES`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceFilter(Names);

impl DeviceFilter {
    pub fn allows(&self, device: &str) -> bool {
        self.0.allows(|item| device_matches(item, device))
    }

    /// Whether the user asked for the device.
    pub fn names(&self, device: &str) -> bool {
        self.0.wanted.is_some() && self.allows(device)
    }

    pub fn allows_unnamed(&self) -> bool {
        self.0.wanted.is_none()
    }

    /// The items that the user asked for and that fit none of `devices`.
    pub fn missing(&self, devices: &[&str]) -> Vec<&str> {
        let wanted = self.0.wanted().iter().map(String::as_str);
        wanted.filter(|item| !devices.iter().any(|device| device_matches(item, device))).collect()
    }
}

/// `mlx5_0` stands for all its ports, and `[2-11]` for any of those numbers.
fn device_matches(item: &str, device: &str) -> bool {
    let range = || {
        let (before, rest) = item.split_once('[')?;
        let (range, after) = rest.split_once(']')?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((before, first.parse::<u64>().ok()?..=last.parse().ok()?, after))
    };
    let Some((before, range, after)) = range() else {
        return device.strip_prefix(item).is_some_and(|port| port.is_empty() || port.starts_with(':'));
    };
    let Some(rest) = device.strip_prefix(before) else { return false };
    // What follows the range may start with a digit too.
    (1..=rest.bytes().take_while(u8::is_ascii_digit).count()).any(|digits| {
        rest[..digits].parse().is_ok_and(|number| range.contains(&number))
            && device_matches(after, &rest[digits..])
    })
}

impl Syntax for DeviceFilter {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        Some(Self(Names::parse(text)))
    }

    fn describe() -> String {
        Names::describe("devices")
    }
}

/// A list of devices within the host. An empty one is the customary way to turn them all off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalDeviceFilter(Names);

impl Syntax for LocalDeviceFilter {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        Some(Self(if text.is_empty() { Names::NONE } else { Names::parse(text) }))
    }

    fn describe() -> String {
        format!("{}, which may be empty", Names::describe("devices"))
    }
}

/// The value of `UCX_MODULES`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleFilter(Names);

impl ModuleFilter {
    /// `module` is a plugin's file name between its prefix and `.so`. One such as `ib_mlx5` extends another, and
    /// goes when that does.
    pub fn allows(&self, module: &str) -> bool {
        let names = || module.split('_').chain([module]);
        let own = module.rsplit('_').next().unwrap_or(module);
        let is_wanted =
            |globs: &[String]| globs.iter().any(|glob| glob_matches(glob, own) || glob_matches(glob, module));
        let is_unwanted = self.0.unwanted.iter().any(|glob| names().any(|name| glob_matches(glob, name)));
        self.0.wanted.as_deref().is_none_or(is_wanted) && !is_unwanted
    }
}

impl Syntax for ModuleFilter {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        Some(Self(Names::parse(text)))
    }

    fn describe() -> String {
        Names::describe("globs")
    }
}
