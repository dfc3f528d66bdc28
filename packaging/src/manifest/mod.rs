//! Reads a manifest and checks everything that can be checked without choosing switches.

pub mod cargo;
mod check;
mod condition;
mod files;
mod relation;
mod schema;
mod setup;
mod template;
mod values;

use std::env;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::cargo::CargoManifest;
pub use self::condition::{Condition, Fact, Literal};
pub use self::files::{Attributes, Destination, FileRule, Origin, ProjectPath, Role, Treatment};
pub use self::relation::{Alternatives, ISA, Relation, is_capability};
pub use self::schema::*;
pub use self::setup::{AccountName, Moment, Script, Scripts, Service, Upgrade, User};
pub use self::template::{FOLDERS, Piece, Template};
pub use self::values::{Conditional, Line, Name, OrNone, Release, is_name};
use crate::diagnostic::SourceFile;
use crate::target::Format;
use crate::version::Version;

pub struct Manifest {
    pub file: SourceFile,
    /// The project's folder, absolute and free of links.
    pub root: PathBuf,
    pub version: Version,
    tables: Tables,
}

impl Manifest {
    /// Looks for `pack.toml` or `packaging/<cargo package>.toml`, from the current folder upwards.
    pub fn find() -> Result<PathBuf> {
        let here = env::current_dir()?;
        for folder in here.ancestors() {
            let of_package = || {
                let name = CargoManifest::read(folder).ok()?.package.name?;
                Some(folder.join(format!("packaging/{name}.toml"))).filter(|path| path.is_file())
            };
            if let Some(path) =
                Some(folder.join("pack.toml")).filter(|path| path.is_file()).or_else(of_package)
            {
                return Ok(path.strip_prefix(&here).unwrap_or(&path).to_owned());
            }
        }
        bail!(
            "found no pack.toml or packaging/<cargo package>.toml here or above\n\
             fix: write one with `init` or `import`, or pass --manifest FILE"
        )
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(SourceFile::read(path)?)
    }

    pub fn parse(file: SourceFile) -> Result<Self> {
        let mut tables: Tables = file.parse_toml()?;
        let project_line = tables.project.name.offset;
        let root = std::path::absolute(&file.path)?.with_file_name(&tables.project.root);
        let root = root.canonicalize().map_err(|error| {
            file.error(project_line, format!("cannot open `project.root`, {}: {error}", root.display()))
        })?;

        let mut version = tables.project.version.as_ref().map(|version| version.get_ref().clone());
        if tables.build.cargo {
            let workspace =
                CargoManifest::read(&root).context("`build.cargo` needs a Cargo.toml in `project.root`")?;
            let member = tables.build.member.as_ref().map(|it| CargoManifest::read(&root.join(&it.0)));
            let member = member.transpose()?;
            let cargo = member.as_ref().unwrap_or(&workspace);
            // A build of another package of the workspace takes none of the root's features.
            if tables.build.package.is_none() {
                cargo.add_switches(&mut tables);
                tables.build.package =
                    member.as_ref().and_then(|it| it.package.name.as_deref()).map(Name::built_in);
            }
            version = version.or_else(|| cargo.version()).or_else(|| workspace.version());
        }
        let version = version
            .or_else(|| tables.sources.iter().map(|source| source.version.clone()).max())
            .ok_or_else(|| file.error(project_line, "the project has no version; add version = \"1.0.0\""))?;

        // A group declares the members that have no table of their own.
        for member in tables.groups.values().flat_map(Group::members) {
            tables.switches.entry(member.clone()).or_default();
        }
        let mut manifest = Self { file, root, version, tables };
        check::check(&manifest)?;
        manifest.add_transitional_packages();
        Ok(manifest)
    }

    /// apt follows only the old name of a package, so that stays, empty, and brings the new one along.
    fn add_transitional_packages(&mut self) {
        let renames =
            self.packages.iter().flat_map(|(new, it)| it.renamed_from.iter().map(move |old| (old, new)));
        let transitional = renames.map(|(old, new)| {
            let package = Package {
                summary: Line(format!("Transitional package for {new}")),
                description: Some(format!("{old} is now called {new}. This package can be removed.")),
                when: Condition::of(Fact::Format(Format::Deb), true),
                parent: Some(OrNone(Some(new.clone()))),
                section: Some(Name::built_in("oldlibs")),
                noarch: true,
                ..Package::default()
            };
            (old.clone(), package)
        });
        let transitional: Vec<_> = transitional.collect();
        self.tables.packages.extend(transitional);
    }

    /// The file that states the version.
    pub fn version_file(&self) -> Result<PathBuf> {
        if self.project.version.is_some() || !self.build.cargo {
            return Ok(self.file.path.canonicalize()?);
        }
        let member = self.build.member.as_ref().map(|member| self.root.join(&member.0));
        let own = member.filter(|folder| CargoManifest::read(folder).is_ok_and(|it| it.version().is_some()));
        Ok(own.as_ref().unwrap_or(&self.root).join("Cargo.toml"))
    }

    /// The package that `name` requires at its own version.
    pub fn parent_of(&self, name: &Name) -> Option<&Name> {
        match &self.packages[name].parent {
            Some(parent) => parent.0.as_ref(),
            None => Some(self.main_package()).filter(|main| *main != name),
        }
    }

    /// The first package, which the others depend on.
    pub fn main_package(&self) -> &Name {
        self.packages.keys().next().unwrap_or(&self.project.name)
    }

    /// Where a file of the project really is. A link that leads out of the project is refused.
    pub fn project_file(&self, path: &str) -> Result<PathBuf> {
        let real = self.root.join(path).canonicalize();
        let real = real.with_context(|| format!("cannot open {path} in {}", self.root.display()))?;
        ensure!(real.starts_with(&self.root), "{path} leads out of the project, to {}", real.display());
        Ok(real)
    }
}

impl Deref for Manifest {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.tables
    }
}
