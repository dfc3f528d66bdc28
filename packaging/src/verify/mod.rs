//! Installs the packages with the real package managers, and runs the manifest's checks on them.

pub mod sandbox;
mod upgrade;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::sandbox::Sandbox;
use self::upgrade::Upgrade;
use crate::build::client_files;
use crate::format::file_url;
use crate::host::{self, Need};
use crate::index::{Index, Repository, System};
use crate::process::progress;
use crate::shell::{quote, words};
use crate::target::{Arch, Family};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "checks")]
pub struct Options {
    /// First install these older packages, edit their settings, and upgrade: an earlier output, or any folder of packages
    #[arg(long, value_name = "OLD")]
    pub from: Option<PathBuf>,
    /// Check in a root of this release of the host's distribution, such as trixie [default: the host's]
    #[arg(long, value_name = "NAME")]
    pub suite: Option<String>,
}

/// A repository's folder, and the system that it is for.
pub type Subject<'a> = (&'a str, Family, Arch);

/// Why this host cannot check a repository, whatever it installs.
fn obstacle((_, family, arch): Subject) -> Option<String> {
    if Arch::host().ok() != Some(arch) {
        return Some(format!("this host does not run {}", arch.name()));
    }
    let can_make_root = host::family().is_some_and(|own| own == Family::Debian || own == family);
    (!can_make_root).then(|| format!("this host cannot make a root for {}", family.package_manager()))
}

fn missing_manager(family: Family) -> Vec<Need> {
    let tools: &[_] = match family {
        Family::Debian => &[],
        _ => &[family.package_manager(), "rpm"],
    };
    tools.iter().filter_map(|tool| Need::program(tool, tool, "verify")).collect()
}

pub fn missing_tools(subjects: &[Subject]) -> Vec<Need> {
    let possible = subjects.iter().filter(|subject| obstacle(**subject).is_none());
    Sandbox::missing_tools()
        .into_iter()
        .chain(possible.flat_map(|subject| missing_manager(subject.1)))
        .collect()
}

pub struct Verifier {
    sandbox: Sandbox,
    folders: Vec<String>,
    from: Option<PathBuf>,
}

impl Verifier {
    /// Says what cannot be checked here, and fails if that is everything.
    pub fn new(subjects: &[Subject], options: &Options) -> Result<Self> {
        let mut folders = Vec::new();
        for &subject in subjects {
            let lacks = |need: Need| format!("{} is not installed (--install-deps adds it)", need.package);
            match obstacle(subject).or_else(|| missing_manager(subject.1).into_iter().next().map(lacks)) {
                Some(reason) => progress("Warning", format!("cannot verify {}: {reason}", subject.0)),
                None => folders.push(subject.0.to_owned()),
            }
        }
        ensure!(!folders.is_empty(), "this host can verify none of the repositories");
        Ok(Self { sandbox: Sandbox::new(options.suite.clone())?, folders, from: options.from.clone() })
    }

    /// Returns the folders that it checked.
    pub fn check(self, output: &Path, index: &Index) -> Result<Vec<String>> {
        let mut checked = Vec::new();
        for repository in index.repositories.iter().filter(|it| self.folders.contains(&it.folder)) {
            let folder = output.join(&repository.folder).canonicalize()?;
            let upgrade =
                self.from.as_ref().map(|from| Upgrade::new(from, repository, &folder)).transpose()?;
            if let (Some(from), Some(None)) = (&self.from, &upgrade) {
                progress("Warning", format!("{} has no packages for {}", from.display(), repository.folder));
                continue;
            }
            progress(
                "Verifying",
                format!("{} with {}", repository.folder, repository.family.package_manager()),
            );
            let (upgrade, mut system) = (upgrade.flatten(), repository.system.clone());
            system.extend(upgrade.iter().map(|it| it.system.clone()).next().unwrap_or_default());
            let result = self.sandbox.run(&system, &script(repository, &system, upgrade.as_ref(), &folder)?);
            result.with_context(|| format!("{} does not pass", repository.folder))?;
            checked.push(repository.folder.clone());
        }
        ensure!(!checked.is_empty(), "--from holds packages for none of the repositories");
        Ok(checked)
    }
}

fn script(
    repository: &Repository,
    system: &System,
    upgrade: Option<&Upgrade>,
    folder: &Path,
) -> Result<String> {
    let manager = repository.family.package_manager();
    let mut script = include_str!("steps.sh").to_owned();
    if repository.family != Family::Debian {
        writeln!(script, "describe_root {}", words(&system.packages))?;
    }
    if let Some(upgrade) = upgrade {
        script += include_str!("upgrade.sh");
        script += &upgrade.install_old(manager)?;
    }
    for (name, text) in client_files(repository, &file_url(folder)) {
        let place = match repository.family {
            Family::Fedora => "yum.repos.d",
            Family::Suse => "zypp/repos.d",
            Family::Debian if name.ends_with(".pref") => "apt/preferences.d",
            Family::Debian => "apt/sources.list.d",
        };
        writeln!(script, "printf %s {} >\"$ROOT\"/etc/{place}/{}", quote(&text), quote(&name))?;
    }
    let folder = quote(&folder.to_string_lossy());
    if repository.family == Family::Debian {
        if repository.signed {
            writeln!(script, "cp {folder}/{}.asc \"$ROOT\"/etc/apt/keyrings", quote(&repository.id))?;
        }
        writeln!(script, "share {folder}\nquietly apt-get update")?;
    }
    script += &upgrade.map(|it| it.upgrade(manager)).transpose()?.unwrap_or_default();

    let variables = words(repository.variables.iter().map(|(name, value)| format!("{name}={value}")));
    for step in &repository.steps {
        writeln!(script, "step {}", quote(&step.name))?;
        for (verb, packages) in [("install", &step.install), ("remove", &step.remove)] {
            if !packages.is_empty() {
                writeln!(script, "quietly {manager} {verb} {}", words(packages))?;
            }
        }
        writeln!(
            script,
            "quietly inside {variables} timeout 300 bash -euxo pipefail -c {}",
            quote(&format!("{}\n{}", repository.functions, step.run))
        )?;
    }
    let packages = words(&repository.packages);
    writeln!(script, "step 'every package installs, and can be removed'")?;
    writeln!(script, "quietly {manager} install {packages}\nquietly {manager} remove {packages}")?;
    Ok(script)
}
