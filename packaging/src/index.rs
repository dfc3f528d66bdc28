//! The record of a build, kept in its output. `verify` needs nothing else, not even the manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::diagnostic::SourceFile;
use crate::files;
use crate::manifest::{Alternatives, Name, ProjectPath};
use crate::output::INDEX;
use crate::plan::Plan;
use crate::setup::Setup;
use crate::target::{Arch, Family};

#[derive(Deserialize, Serialize)]
pub struct Index {
    pub project: String,
    pub version: String,
    pub repositories: Vec<Repository>,
    /// The repositories that passed `--verify` in this run.
    #[serde(skip)]
    pub verified: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Repository {
    pub folder: String,
    pub id: String,
    pub family: Family,
    pub arch: Arch,
    pub signed: bool,
    pub switches: BTreeMap<String, bool>,
    pub packages: Vec<String>,
    pub system: System,
    /// The installation folders, for the steps' commands.
    pub variables: BTreeMap<String, String>,
    /// Bash that is read before each step.
    pub functions: String,
    pub steps: Vec<Step>,
}

/// What the packages take from the system that they are installed on.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct System {
    pub sonames: BTreeSet<String>,
    /// The packages, programs and modules that are required, as the target names them.
    pub packages: BTreeSet<String>,
    /// The Debian packages that hold both.
    pub on_debian: BTreeSet<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Step {
    pub name: String,
    pub install: Vec<String>,
    pub remove: Vec<String>,
    pub run: String,
}

impl Index {
    pub fn new(plan: &Plan) -> Self {
        let project = plan.manifest.project.name.to_string();
        let version =
            plan.snapshot.as_ref().map_or_else(|| plan.version.to_string(), |it| it.version.clone());
        Self { project, version, repositories: Vec::new(), verified: Vec::new() }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let file = files::open(&folder.join(INDEX));
        let file = file.with_context(|| format!("{} holds no build; run `build` first", folder.display()))?;
        serde_json::from_reader(std::io::BufReader::new(file))
            .with_context(|| format!("{INDEX} is damaged; build again"))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write_json(&folder.join(INDEX), self)
    }
}

impl Repository {
    pub fn new(plan: &Plan, system: System, signed: bool) -> Result<Self> {
        let read = |path: &ProjectPath| SourceFile::read(&plan.manifest.project_file(&path.0)?);
        let functions = plan.manifest.project.verify_functions.as_ref().map(read).transpose()?;
        let names = |keys: &[Name]| {
            plan.packages.iter().filter(|it| keys.contains(it.key)).map(|it| it.name.clone()).collect()
        };
        let steps = plan.manifest.checks.iter().filter(|check| plan.holds(&check.when)).map(|check| Step {
            name: check.name.to_string(),
            install: names(&check.install),
            remove: names(&check.remove),
            run: check.run.clone(),
        });
        Ok(Self {
            folder: plan.target.folder.clone(),
            id: plan.repository_id(),
            family: plan.target.family,
            arch: plan.target.arch,
            signed,
            switches: plan.switches.iter().map(|(name, decision)| (name.clone(), decision.on)).collect(),
            packages: plan.packages.iter().map(|package| package.name.clone()).collect(),
            system,
            variables: plan
                .layout
                .variables()
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            functions: functions.map(|file| file.text).unwrap_or_default(),
            steps: steps.collect(),
        })
    }
}

impl System {
    pub fn add_library(&mut self, soname: &str, holders: &[Alternatives]) {
        self.sonames.insert(soname.to_owned());
        self.on_debian.extend(holders.iter().map(|it| it.0[0].name.clone()));
    }

    /// `name` is a program or a capability, as rpm knows it.
    pub fn add_program(&mut self, name: &str, on_debian: Option<&str>) {
        self.packages.insert(name.to_owned());
        self.on_debian.extend(on_debian.map(str::to_owned));
    }

    pub fn add_setup(&mut self, setup: &Setup) {
        if !setup.accounts.is_empty() {
            self.add_program("/usr/sbin/useradd", Some("passwd"));
        }
        self.on_debian.extend(setup.has_caps.then(|| "libcap2-bin".to_owned()));
        // Without it, no script's lines for units and temporary files would be tried.
        self.on_debian.extend(setup.uses_systemd().then(|| "systemd".to_owned()));
        setup.interpreters().for_each(|(program, package)| self.add_program(program, package));
    }

    /// Adds the first alternative of what the manifest requires from elsewhere.
    pub fn add_declared(&mut self, plan: &Plan) {
        let manifest = plan.manifest;
        let required =
            plan.packages.iter().flat_map(|it| it.table.requires.iter().chain(&it.table.pre_requires));
        for required in required.filter(|it| plan.holds(&it.when)) {
            if required.value.0.iter().any(|it| manifest.packages.contains_key(&*it.name)) {
                continue;
            }
            let relation = &required.value.0[0];
            let dependency = manifest.dependencies.get(&*relation.name);
            let named = |family: Family| dependency.and_then(|it| family.package_for(&relation.name, it));
            let Some(own) = named(plan.target.family).or(dependency.is_none().then_some(&relation.name))
            else {
                continue;
            };
            self.add_program(
                own,
                if plan.target.family == Family::Debian { Some(own) } else { named(Family::Debian) },
            );
            if relation.same_arch {
                self.packages.insert(format!("{own}{}", plan.target.arch.isa()));
            }
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.sonames.extend(other.sonames);
        self.packages.extend(other.packages);
        self.on_debian.extend(other.on_debian);
    }
}
