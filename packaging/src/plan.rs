//! The plan: what one target gets from one choice of switches. Every command reads it.

use std::fmt::Write;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::arguments::{Argument, arguments};
use crate::diagnostic::unknown;
use crate::format::compress::Compression;
use crate::host;
use crate::layout::Layout;
use crate::manifest::{Condition, Fact, Manifest, Name, Patch, Source};
use crate::outline::{Outline, outlines};
use crate::snapshot::Snapshot;
use crate::switches::{self, Request, Switches};
use crate::target::{Arch, Format, Target};
use crate::version::Version;

/// What the command line chooses.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Choices {
    /// Build for these [target] tables, or for `all` of them [default: rpm,deb for systems like this one]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub target: Vec<String>,
    /// Build for these architectures [default: this one; with `--target all`, all that a target lists]
    #[arg(long, value_name = "ARCH", value_delimiter = ',')]
    pub arch: Vec<Arch>,
    /// Build this [[source]] of the manifest [default: the newest]
    #[arg(long, value_name = "VERSION")]
    pub source_version: Option<Version>,
    /// Give the packages the manifest's version as it is, even if git shows that this is no release
    #[arg(long)]
    pub as_release: bool,
    /// none, gzip, zstd or xz, and a level as in zstd:19 [default: the target's]
    #[arg(long, value_name = "METHOD")]
    pub compression: Option<Compression>,
    /// More arguments for the build
    #[arg(last = true, value_name = "ARGS")]
    pub extra_args: Vec<String>,
    #[command(flatten)]
    pub switches: Request,
}

pub struct Plan<'a> {
    pub manifest: &'a Manifest,
    pub target: Target,
    pub version: Version,
    pub snapshot: Option<Snapshot>,
    pub layout: Layout,
    pub switches: Switches,
    pub arguments: Vec<Argument>,
    /// The packages that this plan makes, with only the relations that hold.
    pub packages: Vec<Outline<'a>>,
}

impl<'a> Plan<'a> {
    /// One plan for each chosen target, of the manifest's version.
    pub fn all(manifest: &'a Manifest, choices: &Choices) -> Result<Vec<Self>> {
        Self::all_of(manifest, choices, None)
    }

    /// The same for the project as it is now, which may be past that release.
    pub fn current(manifest: &'a Manifest, choices: &Choices) -> Result<Vec<Self>> {
        Self::all_of(manifest, choices, if choices.as_release { None } else { Snapshot::find(manifest)? })
    }

    fn all_of(manifest: &'a Manifest, choices: &Choices, snapshot: Option<Snapshot>) -> Result<Vec<Self>> {
        let targets = Target::select(manifest, &choices.target, &choices.arch)?;
        targets.into_iter().map(|target| Self::new(manifest, target, choices, snapshot.clone())).collect()
    }

    fn new(
        manifest: &'a Manifest,
        mut target: Target,
        choices: &Choices,
        snapshot: Option<Snapshot>,
    ) -> Result<Self> {
        target.compression = choices.compression.unwrap_or(target.compression);
        let version = choices.source_version.as_ref().unwrap_or(&manifest.version).clone();
        if version != manifest.version && manifest.sources.iter().all(|source| source.version != version) {
            let known: Vec<_> = manifest.sources.iter().map(|source| source.version.to_string()).collect();
            return Err(anyhow!(unknown(
                "source version",
                &version.to_string(),
                known.iter().map(|it| &**it)
            )));
        }
        let mut plan = Self {
            manifest,
            layout: Layout::system(&target.project, &version, &target.lib),
            target,
            version,
            snapshot,
            switches: Switches::new(),
            arguments: arguments(manifest, &choices.extra_args),
            packages: Vec::new(),
        };
        plan.switches =
            switches::resolve(manifest, &choices.switches, &plan.target, |fact| plan.knows(fact))?;
        plan.packages = outlines(&plan, |fact| plan.knows(fact));
        let mut names = std::collections::HashSet::new();
        for package in &plan.packages {
            let (name, target) = (&package.name, &plan.target.name);
            ensure!(names.insert(name), "two packages are called {name} on {target}; rename one");
        }
        Ok(plan)
    }

    /// The value of a fact. That of a switch is open until the switches are resolved.
    pub fn knows(&self, fact: &Fact) -> Option<bool> {
        let target = &self.target;
        Some(match fact {
            Fact::Switch(name) => self.switches.get(name)?.on,
            Fact::Arch(arch) => *arch == target.arch,
            Fact::Distro(name) => name == target.family.name() || Some(name) == target.distro.as_ref(),
            Fact::Format(format) => *format == target.format(),
            Fact::Program(name) => host::find_program(name).is_some(),
            Fact::Version(comparison, version) => comparison.accepts(self.version.cmp(version)),
        })
    }

    pub fn holds(&self, condition: &Condition) -> bool {
        condition.reduce(|fact| self.knows(fact)).is_some()
    }

    pub fn build_args(&self) -> Vec<String> {
        let evaluate = |argument: &Argument| match argument {
            Argument::Word(when, word) => self.holds(when).then(|| self.layout.expand(word)),
            Argument::Joined { prefix, separator, members } => {
                let on = members.iter().filter(|(switch, _)| self.switches[switch].on);
                let values: Vec<_> = on.map(|(_, value)| value.as_str()).collect();
                (!values.is_empty()).then(|| format!("{prefix}{}", values.join(separator)))
            }
        };
        self.arguments.iter().filter_map(evaluate).collect()
    }

    pub fn build_environment(&self, layout: &Layout) -> Vec<(String, String)> {
        let settings = self
            .manifest
            .build
            .env
            .iter()
            .filter(|it| self.holds(&it.when))
            .map(|it| layout.expand(&it.value));
        settings
            .filter_map(|it| it.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())))
            .collect()
    }

    /// The `[dependency]` tables that the build needs, each with its condition and what needs it.
    pub fn all_build_requires(&self) -> Vec<(&'a Name, Condition, &'a Name)> {
        let manifest = self.manifest;
        let mut list = Vec::new();
        let mut add = |names: &'a [Name], when: Condition, user: &'a Name| {
            list.extend(names.iter().map(|name| (name, when.clone(), user)));
        };
        add(&manifest.build.requires, Condition::default(), &manifest.project.name);
        for (name, switch) in &manifest.switches {
            add(&switch.build_requires, Condition::switch(name, true), name);
        }
        for (name, package) in &manifest.packages {
            add(&package.build_requires, package.when.clone(), name);
        }
        list
    }

    /// The dependencies that this plan needs, each once, with the first thing that needs it.
    pub fn build_requires(&self) -> indexmap::IndexMap<&'a Name, &'a Name> {
        let mut needed = indexmap::IndexMap::new();
        for (name, _, user) in self.all_build_requires().into_iter().filter(|(_, when, _)| self.holds(when)) {
            needed.entry(name).or_insert(user);
        }
        needed
    }

    pub fn source(&self) -> Option<&'a Source> {
        self.manifest.sources.iter().find(|source| source.version == self.version)
    }

    pub fn patches(&self) -> impl Iterator<Item = &'a Patch> {
        self.manifest.patches.iter().filter(|patch| self.holds(&patch.when))
    }

    /// The release without the distribution's tag: `1.rs` for rpm, `1rs` for dpkg.
    pub fn base_release(&self) -> String {
        let project = &self.manifest.project;
        let number = project.release.as_ref().map_or("1", |release| &release.0);
        match (&project.vendor_tag, self.target.format()) {
            (None, _) => number.to_owned(),
            (Some(tag), Format::Rpm) => format!("{number}.{tag}"),
            (Some(tag), Format::Deb) => format!("{number}{tag}"),
        }
    }

    pub fn release(&self) -> String {
        let joint = if self.target.format() == Format::Rpm { "." } else { "~" };
        self.base_release()
            + &self.target.dist.as_ref().map(|dist| format!("{joint}{dist}")).unwrap_or_default()
    }

    /// The version alone, as the packages spell it.
    pub fn package_version(&self) -> String {
        self.snapshot.as_ref().map_or_else(|| self.version.packaged(), |snapshot| snapshot.version.clone())
    }

    /// What the names of package files hold, which is not the epoch.
    pub fn file_version(&self) -> String {
        format!("{}-{}", self.package_version(), self.release())
    }

    pub fn epoch(&self) -> Option<u32> {
        self.manifest.project.epoch.filter(|epoch| *epoch > 0)
    }

    pub fn epoch_prefix(&self) -> String {
        self.epoch().map(|epoch| format!("{epoch}:")).unwrap_or_default()
    }

    pub fn full_version(&self) -> String {
        self.epoch_prefix() + &self.file_version()
    }

    pub fn commit(&self) -> Option<&str> {
        self.snapshot.as_ref().map(|snapshot| &*snapshot.commit)
    }

    /// Names the repository to package managers.
    pub fn repository_id(&self) -> String {
        let project = &self.manifest.project;
        project
            .vendor_tag
            .as_ref()
            .map_or_else(|| project.name.to_string(), |tag| format!("{}-{tag}", project.name))
    }

    /// The top folder of the source tarball.
    pub fn source_folder(&self) -> String {
        format!("{}-{}", self.manifest.project.name, self.version)
    }

    pub fn json(&self) -> Value {
        let by_switch = |value: fn(&switches::Decision) -> Value| -> Value {
            self.switches.iter().map(|(name, decision)| (name.clone(), value(decision))).collect()
        };
        let packages = self.packages.iter().map(|package| {
            let mut object = json!({
                "name": **package.key,
                "target_name": package.name,
                "summary": *package.table.summary,
                "when": self.manifest.packages[package.key].when.written(),
            });
            for link in &package.links {
                let list = &mut object[link.kind.name()];
                let mut items = list.as_array_mut().map(std::mem::take).unwrap_or_default();
                items.push(link.relation.to_string().into());
                *list = items.into();
            }
            object
        });
        json!({
            "project": *self.manifest.project.name,
            "version": self.version,
            "package_version": self.full_version(),
            "commit": self.commit(),
            "target": self.target.name,
            "arch": self.target.arch,
            "format": self.target.format(),
            "release": self.release(),
            "floors": self.target.floors,
            "switches": by_switch(|decision| decision.on.into()),
            "reasons": by_switch(|decision| decision.reason.as_str().into()),
            "packages": packages.collect::<Value>(),
            "build_args": self.build_args(),
            "build_requires": self.build_requires().keys().map(|name| name.to_string()).collect::<Value>(),
            "source": self.source().map(|source| &*source.url),
            "patches": self.patches().map(|patch| patch.file.0.as_str()).collect::<Value>(),
        })
    }

    /// The part of the plan that targets with the same switches have in common.
    pub fn describe_build(&self) -> Result<String> {
        let mut text = String::new();
        let width = self.switches.keys().map(String::len).max().unwrap_or(0);
        let reasons = self.switches.values().map(|decision| decision.reason.len()).max().unwrap_or(0);
        for (name, decision) in &self.switches {
            let state = if decision.on { "on " } else { "off" };
            let help = self.manifest.switches[&**name].help.as_deref().unwrap_or("");
            let line = format!("  {name:width$}  {state}  {:reasons$}  {help}", decision.reason);
            writeln!(text, "{}", line.trim_end())?;
        }
        if !text.is_empty() {
            text.insert_str(0, "Switches:\n");
        }
        let needs: Vec<_> = self.build_requires().keys().map(ToString::to_string).collect();
        let lists = [
            ("Source", self.source().iter().map(|source| source.url.to_string()).collect()),
            ("Patches", self.patches().map(|patch| patch.file.0.clone()).collect()),
            ("Build dependencies", needs),
            ("Build arguments", self.build_args()),
        ];
        for (title, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
            writeln!(text, "{title}: {}", items.join(" "))?;
        }
        Ok(text)
    }

    pub fn describe_packages(&self) -> Result<String> {
        let floors = self.target.floors.iter().map(|(name, version)| format!(", {name} {version}"));
        let (folder, version) = (&self.target.folder, self.full_version());
        let mut text = format!("Packages for {folder} ({version}{}):\n", floors.collect::<String>());
        let width = self.packages.iter().map(|package| package.name.len()).max().unwrap_or(0);
        for package in &self.packages {
            writeln!(text, "  {:width$}  {}", package.name, package.table.summary)?;
        }
        Ok(text)
    }
}
