//! The system that packages are made for: its format, architecture, names and oldest libraries.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::diagnostic::unknown;
use crate::format::compress::{Compression, Method};
use crate::manifest::{Dependency, Manifest, Name, TargetTable};
use crate::version::Version;

/// Declares an enum whose variants are written in lower case, in manifests and on the command line.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident, $kind:literal, { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const ALL: [Self; [$($word),+].len()] = [$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.into_iter().find(|it| it.name() == text);
                found.ok_or_else(|| unknown($kind, text, Self::ALL.map(Self::name)))
            }
        }
    };
}

keywords!(Format, "format", { Rpm = "rpm", Deb = "deb" });
keywords!(Arch, "architecture", { X86_64 = "x86_64", Aarch64 = "aarch64", Ppc64le = "ppc64le", S390x = "s390x" });
keywords!(
    /// Distributions that share a package manager and the names of their packages.
    Family, "family", { Fedora = "fedora", Suse = "suse", Debian = "debian" }
);

impl Arch {
    pub fn host() -> Result<Self> {
        rustix::system::uname().machine().to_string_lossy().parse().map_err(|error: String| anyhow!(error))
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
            Self::Ppc64le => "ppc64el",
            Self::S390x => "s390x",
        }
    }

    /// What `%{?_isa}` is there.
    pub fn isa(self) -> &'static str {
        match self {
            Self::X86_64 => "(x86-64)",
            Self::Aarch64 => "(aarch-64)",
            Self::Ppc64le => "(ppc-64)",
            Self::S390x => "(s390-64)",
        }
    }

    /// The name in GNU, Rust and zig triples.
    pub fn cpu(self) -> &'static str {
        if self == Self::Ppc64le { "powerpc64le" } else { self.name() }
    }

    pub fn multiarch(self) -> String {
        format!("{}-linux-gnu", self.cpu())
    }

    pub fn rust_triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.cpu())
    }
}

impl Family {
    pub fn format(self) -> Format {
        if self == Self::Debian { Format::Deb } else { Format::Rpm }
    }

    pub fn package_manager(self) -> &'static str {
        match self {
            Self::Fedora => "dnf",
            Self::Suse => "zypper",
            Self::Debian => "apt-get",
        }
    }

    /// What this family calls the dependency `name`, if it has it.
    pub fn package_for<'a>(self, name: &'a str, dependency: &'a Dependency) -> Option<&'a str> {
        let own = match self {
            Self::Fedora => dependency.fedora.as_ref(),
            Self::Suse => dependency.suse.as_ref().or(dependency.fedora.as_ref()),
            Self::Debian => dependency.debian.as_ref(),
        };
        own.map_or(Some(name), |own| own.0.as_deref())
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    /// `rpm`, `deb` or the name of a `[target]` table.
    pub name: String,
    /// The folder of this target's repository.
    pub folder: String,
    pub family: Family,
    pub arch: Arch,
    pub distro: Option<String>,
    pub dist: Option<String>,
    /// What the project is called there.
    pub project: String,
    /// The library folder, below the prefix.
    pub lib: String,
    pub compression: Compression,
    /// The oldest version of each library that must do.
    pub floors: BTreeMap<String, Version>,
    pub defaults: Vec<(Name, bool)>,
}

impl Target {
    /// The targets of this name, or `rpm` and `deb` for systems like this host, on the chosen architectures.
    pub fn select(manifest: &Manifest, names: &[String], arches: &[Arch]) -> Result<Vec<Self>> {
        let declared = || manifest.targets.keys().map(|name| &**name);
        let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
        let whole_matrix = names.contains(&"all");
        if whole_matrix {
            names.retain(|name| *name != "all");
            names.extend(declared());
        } else if names.is_empty() {
            names = vec!["rpm", "deb"];
        }
        let host = [Arch::host()?];
        let mut targets: Vec<Self> = Vec::new();
        for name in names {
            let like_host = TargetTable::like_host(name);
            let table = like_host.as_ref().or(manifest.targets.get(name));
            let choices = || ["all", "rpm", "deb"].into_iter().chain(declared());
            let table = table.ok_or_else(|| anyhow!(unknown("target", name, choices())))?;
            let wanted = match arches {
                [] if whole_matrix && !table.arches.is_empty() => &table.arches,
                [] => &host[..],
                _ => arches,
            };
            for &arch in wanted {
                let offered = table.arches.is_empty() || table.arches.contains(&arch);
                let fix = format!("add it to `arches` in [target.\"{name}\"]");
                ensure!(offered || whole_matrix, "{name} is not built for {}; {fix}", arch.name());
                let plain = like_host.is_some() && arch == host[0];
                let folder = if plain { name.to_owned() } else { format!("{name}-{}", arch.name()) };
                if offered && targets.iter().all(|target| target.folder != folder) {
                    targets.push(Self::new(manifest, name, folder, table, arch));
                }
            }
        }
        ensure!(!targets.is_empty(), "no [target] table of the manifest matches; leave out --target");
        Ok(targets)
    }

    fn new(manifest: &Manifest, name: &str, folder: String, table: &TargetTable, arch: Arch) -> Self {
        let usual_lib = match table.family.format() {
            Format::Rpm => "lib64".to_owned(),
            Format::Deb => format!("lib/{}", arch.multiarch()),
        };
        let defaults = [(&table.with, true), (&table.without, false)];
        Self {
            name: name.to_owned(),
            folder,
            family: table.family,
            arch,
            distro: table.distro.as_deref().map(str::to_owned),
            dist: table.dist.as_deref().map(str::to_owned),
            project: table.name.as_ref().unwrap_or(&manifest.project.name).to_string(),
            lib: table.lib.as_ref().map_or(usual_lib, |lib| lib.0.clone()),
            compression: table.compression.unwrap_or(Method::Gzip.into()),
            floors: table.floors.iter().map(|(name, version)| (name.to_string(), version.clone())).collect(),
            defaults: defaults
                .iter()
                .flat_map(|(names, on)| names.iter().map(|it| (it.clone(), *on)))
                .collect(),
        }
    }

    pub fn format(&self) -> Format {
        self.family.format()
    }

    pub fn is_like_host(&self) -> bool {
        self.name.parse::<Format>().is_ok()
    }

    /// Whether the target may have an rpm before 4.14, which came with glibc 2.28. Targets without a floor may.
    pub fn may_have_old_rpm(&self) -> bool {
        let glibc =
            if self.is_like_host() { crate::host::glibc() } else { self.floors.get("glibc").cloned() };
        glibc < "2.28".parse().ok()
    }

    /// What this target calls the package that the manifest calls `table`.
    pub fn package_name(&self, project: &str, table: &str) -> String {
        let name = match table.strip_prefix(project) {
            Some(rest) if rest.is_empty() || rest.starts_with('-') => format!("{}{rest}", self.project),
            _ => table.to_owned(),
        };
        match name.strip_suffix("-devel") {
            Some(stem) if self.format() == Format::Deb => format!("{stem}-dev"),
            _ => name,
        }
    }
}

impl TargetTable {
    fn like_host(name: &str) -> Option<Self> {
        let family = match name.parse().ok()? {
            Format::Deb => Family::Debian,
            Format::Rpm if crate::host::family() == Some(Family::Suse) => Family::Suse,
            Format::Rpm => Family::Fedora,
        };
        // Every RPM system with this glibc reads zstd, which is smaller than gzip and quicker to write.
        let reads_zstd = family != Family::Debian && crate::host::glibc() >= "2.34".parse().ok();
        Some(Self {
            family,
            distro: None,
            dist: None,
            name: None,
            lib: None,
            compression: reads_zstd.then_some(Method::Zstd.into()),
            floors: Default::default(),
            arches: Vec::new(),
            with: Vec::new(),
            without: Vec::new(),
        })
    }
}
