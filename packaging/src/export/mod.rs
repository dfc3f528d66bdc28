//! Writes the manifest in other tools' terms. What it writes runs without ucx-pack, but for the workflow.

mod cargo_tools;
mod ci;
mod debian;
mod forecast;
mod script;
mod spack;
pub mod spec;

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::manifest::{Condition, Fact, Manifest};
use crate::plan::{Choices, Plan};
use crate::stage::project::Project;
use crate::target::{Format, Target};
use crate::{compile, files};

/// Where a source tarball keeps its crates.
pub const VENDOR_FOLDER: &str = "vendored-crates";
/// All in this folder is ours, with a mark or without.
const GENERATED: &str = "debian/generated";
const MARK: &str = "Written by `ucx-pack export`";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// NAME.spec with a %bcond for each switch, and openSUSE's NAME.changes
    Spec,
    /// A debian/ folder for dpkg-buildpackage
    Debian,
    /// spack/package.py
    Spack,
    /// .github/workflows/packages.yml, with a job for each build of the matrix
    Ci,
    /// generate-rpm.toml, for cargo-generate-rpm
    GenerateRpm,
    /// cargo-deb.toml, the tables for cargo-deb
    CargoDeb,
}

pub struct Exported {
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
}

impl Exported {
    fn new(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into(), mode: 0o644 }
    }
}

fn header() -> String {
    format!("# {MARK}. Change the manifest and export again.\n")
}

impl Kind {
    fn format(self) -> Format {
        if matches!(self, Self::Debian | Self::CargoDeb) { Format::Deb } else { Format::Rpm }
    }

    /// Whether this export can be made of the project and the chosen targets.
    pub fn suits(self, manifest: &Manifest, choices: &Choices) -> bool {
        let is_for_cargo = matches!(self, Self::GenerateRpm | Self::CargoDeb);
        let fits = |targets: Vec<Target>| matches!(&targets[..], [one] if one.format() == self.format());
        (manifest.build.cargo || !is_for_cargo)
            && (self == Self::Ci
                || choices.target.is_empty()
                || Target::select(manifest, &choices.target, &choices.arch).is_ok_and(fits))
    }

    /// The first file carries the mark for all of them.
    pub fn files(self, manifest: &Manifest, choices: &Choices) -> Result<Vec<Exported>> {
        let mut choices = choices.clone();
        if choices.target.is_empty() {
            let matrix = self == Self::Ci && !manifest.targets.is_empty();
            choices.target.extend(match self {
                _ if matrix => vec!["all".to_owned()],
                Self::Ci => Vec::new(),
                _ => vec![self.format().name().to_owned()],
            });
        }
        let plans = Plan::all(manifest, &choices)?;
        let plan = &plans[0];
        let fits = self == Self::Ci || (plans.len() == 1 && plan.target.format() == self.format());
        ensure!(fits, "this export takes one target that uses {}", self.format().name());
        let project = &Project::new(manifest, vec![compile::target_folder(manifest)], false);
        if matches!(self, Self::Spec | Self::Debian) {
            plan.packages.iter().try_for_each(|package| package.check_relations(plan))?;
        }
        match self {
            Self::Spec => spec::files(plan, project),
            Self::Debian => debian::files(plan, project),
            Self::Spack => spack::files(plan),
            Self::Ci => ci::files(&plans, &choices),
            Self::GenerateRpm => cargo_tools::generate_rpm(plan, project),
            Self::CargoDeb => cargo_tools::cargo_deb(plan, project),
        }
    }
}

pub fn is_marked(path: &Path) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.lines().take(2).any(|line| line.contains(MARK)))
}

pub fn exists(folder: &Path, exported: &[Exported]) -> bool {
    is_marked(&folder.join(&exported[0].path))
}

/// The files of an earlier export to `debian/` that this one no longer has.
fn stale(folder: &Path, exported: &[Exported]) -> Vec<String> {
    if !exported[0].path.starts_with("debian/") {
        return Vec::new();
    }
    let names = ["debian", GENERATED].into_iter().flat_map(|place| {
        let present = fs::read_dir(folder.join(place)).into_iter().flatten().flatten();
        present.map(move |entry| format!("{place}/{}", entry.file_name().display()))
    });
    let is_ours = |name: &str| crate::pattern::is_below(GENERATED, name) || is_marked(&folder.join(name));
    names.filter(|name| exported.iter().all(|it| it.path != *name) && is_ours(name)).collect()
}

pub fn write(folder: &Path, exported: &[Exported], force: bool) -> Result<()> {
    let in_the_way = exported.iter().map(|file| folder.join(&file.path)).find(|path| path.exists());
    if let Some(path) = in_the_way.filter(|_| !force && !exists(folder, exported)) {
        bail!(
            "{} was not written by an export\nfix: choose another --out, or pass --force to replace it",
            path.display()
        );
    }
    stale(folder, exported).iter().try_for_each(|name| fs::remove_file(folder.join(name)))?;
    exported
        .iter()
        .try_for_each(|file| files::replace(&folder.join(&file.path), file.mode, &file.content[..]))
}

/// How the files on disk differ from the export.
pub fn drift(folder: &Path, exported: &[Exported]) -> Vec<String> {
    let differences = exported.iter().filter_map(|Exported { path, content, .. }| {
        let Ok(found) = fs::read(folder.join(path)) else {
            return Some(format!("{path} is missing"));
        };
        let (found, text) = (String::from_utf8_lossy(&found), String::from_utf8_lossy(content));
        let same = found.lines().zip(text.lines()).take_while(|(a, b)| a == b).count();
        let (has, wants) = (found.lines().nth(same), text.lines().nth(same));
        (has != wants).then(|| {
            format!("{path}:{}: has {:?}, not {:?}", same + 1, has.unwrap_or(""), wants.unwrap_or(""))
        })
    });
    differences
        .chain(stale(folder, exported).into_iter().map(|name| format!("{name} is left over")))
        .collect()
}

/// The packages of the target's distribution that the build needs, each with its condition.
pub fn build_packages(plan: &Plan) -> Vec<(Condition, String)> {
    let manifest = plan.manifest;
    let tools = if manifest.build.cargo { &["cargo"][..] } else { &[] };
    let declared = plan.all_build_requires().into_iter().filter_map(|(name, when, _)| {
        Some((when, plan.target.family.package_for(name, &manifest.dependencies[name])?.to_owned()))
    });
    tools.iter().map(|tool| (Condition::default(), (*tool).to_owned())).chain(declared).collect()
}

/// Whether the export leaves a fact to the tool that builds it. Only a spec can.
fn is_open(plan: &Plan, fact: &Fact) -> bool {
    plan.target.format() == Format::Rpm && matches!(fact, Fact::Switch(_) | Fact::Arch(_) | Fact::Program(_))
}

/// Where cargo leaves an artifact, below the project. A library that is only a dependency stays in `deps`.
fn cargo_path(manifest: &Manifest, name: &str) -> String {
    let folder = format!("target/{}", manifest.build.profile_folder());
    match name.strip_suffix(".a") {
        Some(stem) => format!("{folder}/deps/{stem}-*.a"),
        None if name.ends_with(".so") => format!("{folder}/deps/{name}"),
        None => format!("{folder}/{name}"),
    }
}
