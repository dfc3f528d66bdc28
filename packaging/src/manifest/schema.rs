//! The tables of a manifest, as docs/manifest.md describes them.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::{
    AccountName, Alternatives, Condition, Conditional, Destination, FileRule, Line, Name, OrNone,
    ProjectPath, Release, Scripts, Service, Template, Upgrade, User,
};
use crate::format::compress::Compression;
use crate::target::{Arch, Family};
use crate::version::Version;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tables {
    pub project: Project,
    #[serde(default)]
    pub build: Build,
    #[serde(default, rename = "switch")]
    pub switches: IndexMap<Name, Switch>,
    #[serde(default, rename = "group")]
    pub groups: IndexMap<Name, Group>,
    #[serde(default)]
    pub refused: IndexMap<Name, Line>,
    #[serde(rename = "package")]
    pub packages: IndexMap<Name, Package>,
    #[serde(default, rename = "dependency")]
    pub dependencies: IndexMap<Name, Dependency>,
    #[serde(default, rename = "library")]
    pub libraries: IndexMap<Name, Library>,
    #[serde(default, rename = "target")]
    pub targets: IndexMap<Name, TargetTable>,
    #[serde(default, rename = "source")]
    pub sources: Vec<Source>,
    #[serde(default, rename = "patch")]
    pub patches: Vec<Patch>,
    #[serde(default, rename = "pin")]
    pub pins: Vec<Pin>,
    #[serde(default, rename = "verify")]
    pub checks: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    pub name: Name,
    pub version: Option<Spanned<Version>>,
    pub epoch: Option<u32>,
    pub release: Option<Release>,
    pub vendor_tag: Option<Name>,
    pub license: Line,
    pub license_file: Option<ProjectPath>,
    pub copyright: Option<Line>,
    pub maintainer: Line,
    pub url: Option<Line>,
    pub changelog: Option<ProjectPath>,
    pub verify_functions: Option<ProjectPath>,
    #[serde(default)]
    pub root: PathBuf,
    #[serde(default)]
    pub system_folders: Vec<Destination>,
    #[serde(default)]
    pub ignore_requires: Vec<Spanned<Line>>,
    #[serde(default)]
    pub ignore_provides: Vec<Spanned<Line>>,
}

impl Project {
    /// The maintainer's name, without the address.
    pub fn vendor(&self) -> &str {
        self.maintainer.split(" <").next().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Build {
    pub cargo: bool,
    pub package: Option<Name>,
    #[serde(rename = "crate")]
    pub member: Option<ProjectPath>,
    pub profile: Option<Name>,
    pub commands: Vec<Spanned<Vec<Template>>>,
    pub args: Vec<Conditional<Template>>,
    pub requires: Vec<Name>,
    pub exclude: Vec<Template>,
    pub env: Vec<Conditional<Template>>,
    pub files: Vec<ProjectPath>,
    pub hardening: Option<bool>,
    pub debug_packages: Option<bool>,
}

impl Build {
    pub fn compiles(&self) -> bool {
        self.cargo || !self.commands.is_empty()
    }

    pub fn profile(&self) -> &str {
        self.profile.as_deref().unwrap_or("release")
    }

    /// The folder that cargo keeps the profile's files in.
    pub fn profile_folder(&self) -> &str {
        if self.profile() == "dev" { "debug" } else { self.profile() }
    }

    /// The variable that sets how much debug information the profile has.
    pub fn debug_variable(&self) -> String {
        format!("CARGO_PROFILE_{}_DEBUG", self.profile().to_uppercase().replace('-', "_"))
    }

    /// The commands from the first that names `{destdir}` on install; those before it compile.
    pub fn first_install_command(&self) -> usize {
        let installs =
            |words: &[Template]| words.iter().flat_map(Template::variables).any(|it| it == "destdir");
        self.commands.iter().position(|command| installs(command.get_ref())).unwrap_or(self.commands.len())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Switch {
    pub help: Option<Line>,
    pub default: Option<Condition>,
    pub requires: Condition,
    pub conflicts: Vec<Name>,
    pub args: Vec<Template>,
    pub args_off: Vec<Template>,
    pub value: Option<Line>,
    pub build_requires: Vec<Name>,
    #[serde(skip)]
    pub is_feature: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    pub one_of: Vec<Name>,
    pub any_of: Vec<Name>,
    pub exclusive: Option<Name>,
    pub required: bool,
    pub arg: Option<Line>,
    pub separator: Option<String>,
    pub otherwise: Vec<Template>,
}

impl Group {
    pub fn members(&self) -> impl Iterator<Item = &Name> {
        self.exclusive.iter().chain(&self.one_of).chain(&self.any_of)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub summary: Line,
    pub description: Option<String>,
    #[serde(default)]
    pub when: Condition,
    pub parent: Option<OrNone<Name>>,
    #[serde(default)]
    pub noarch: bool,
    pub license: Option<Line>,
    pub section: Option<Name>,
    #[serde(default)]
    pub files: Vec<Spanned<FileRule>>,
    #[serde(default)]
    pub docs: Vec<Conditional<ProjectPath>>,
    #[serde(default)]
    pub license_files: Vec<ProjectPath>,
    #[serde(default)]
    pub pre_requires: Relations,
    #[serde(default)]
    pub requires: Relations,
    #[serde(default)]
    pub recommends: Relations,
    #[serde(default)]
    pub suggests: Relations,
    #[serde(default)]
    pub enhances: Relations,
    #[serde(default)]
    pub supplements: Relations,
    #[serde(default)]
    pub provides: Relations,
    #[serde(default)]
    pub conflicts: Relations,
    #[serde(default)]
    pub breaks: Relations,
    #[serde(default)]
    pub obsoletes: Relations,
    #[serde(default)]
    pub replaces: Relations,
    #[serde(default)]
    pub renamed_from: Vec<Name>,
    #[serde(default)]
    pub upgrades: Vec<Upgrade>,
    #[serde(default)]
    pub users: IndexMap<AccountName, User>,
    #[serde(default)]
    pub groups: Vec<AccountName>,
    #[serde(default)]
    pub tmpfiles: Vec<Template>,
    #[serde(default)]
    pub services: IndexMap<Spanned<String>, Service>,
    #[serde(default)]
    pub scripts: Scripts,
    #[serde(default)]
    pub build_requires: Vec<Name>,
    pub split_from: Option<Split>,
    #[serde(default)]
    pub stands_in: bool,
    #[serde(default)]
    pub lintian: IndexMap<Name, Line>,
    #[serde(default)]
    pub rpmlint: IndexMap<Name, Line>,
}

pub type Relations = Vec<Conditional<Alternatives>>;

impl Package {
    /// The lists of relations, by their field. Only the first six take alternatives.
    pub fn relations(&self) -> [(&'static str, &Relations); 11] {
        [
            ("pre_requires", &self.pre_requires),
            ("requires", &self.requires),
            ("recommends", &self.recommends),
            ("suggests", &self.suggests),
            ("enhances", &self.enhances),
            ("supplements", &self.supplements),
            ("provides", &self.provides),
            ("conflicts", &self.conflicts),
            ("breaks", &self.breaks),
            ("obsoletes", &self.obsoletes),
            ("replaces", &self.replaces),
        ]
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub package: Name,
    pub version: Version,
    #[serde(default)]
    pub when: Condition,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dependency {
    pub debian: Option<OrNone<Name>>,
    pub fedora: Option<OrNone<Name>>,
    pub suse: Option<OrNone<Name>>,
    pub spack: Option<Name>,
    pub header: Option<ProjectPath>,
    pub program: Option<Name>,
    pub pkgconfig: Option<Name>,
    pub paths: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Library {
    pub sonames: IndexMap<Name, Name>,
    pub since: IndexMap<Name, Version>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetTable {
    pub family: Family,
    pub distro: Option<Name>,
    pub dist: Option<Name>,
    pub name: Option<Name>,
    pub lib: Option<ProjectPath>,
    pub compression: Option<Compression>,
    #[serde(default)]
    pub floors: IndexMap<Name, Version>,
    #[serde(default)]
    pub arches: Vec<Arch>,
    #[serde(default)]
    pub with: Vec<Name>,
    #[serde(default)]
    pub without: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub version: Version,
    pub url: Line,
    pub sha256: Option<Name>,
    pub md5: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub file: ProjectPath,
    #[serde(default)]
    pub when: Condition,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub file: ProjectPath,
    pub after: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub name: Line,
    #[serde(default)]
    pub when: Condition,
    #[serde(default)]
    pub install: Vec<Name>,
    #[serde(default)]
    pub remove: Vec<Name>,
    #[serde(default)]
    pub run: String,
}
