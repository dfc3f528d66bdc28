//! A package that is ready to be written, in terms that both formats share.

mod documents;
pub mod needs;
mod pkgconfig;

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};

use self::needs::{Needs, changes_loader_settings};
use crate::compile::Built;
use crate::elf::Elf;
use crate::format::copyright;
use crate::index::System;
use crate::manifest::{Alternatives, Relation};
use crate::outline::{Kind, Outline};
use crate::pattern::split;
use crate::plan::Plan;
use crate::setup::{Script, Setup};
use crate::stage::binaries::{Binaries, check_floors, is_library_name};
use crate::stage::leaks::BuildFolders;
use crate::stage::{Content, Entries, Entry, add_parents};
use crate::target::Format;
use crate::version::Comparison;

pub type Links = BTreeSet<(Kind, Alternatives)>;

#[derive(Default)]
pub struct Package<'a> {
    pub name: String,
    pub summary: String,
    pub description: String,
    pub section: String,
    pub license: String,
    /// Debian's copyright file.
    pub copyright: String,
    pub is_noarch: bool,
    pub links: Links,
    pub entries: Entries,
    pub scripts: Vec<Script>,
    /// The programs and shared libraries, by their installed path.
    pub binaries: Vec<(String, &'a Elf)>,
    /// The sonames that the dynamic loader finds in it.
    pub public_libraries: Vec<String>,
    pub runs_ldconfig: bool,
    /// Only a debug package has these.
    pub build_ids: Vec<&'a str>,
    pub outline: Option<&'a Outline<'a>>,
}

impl<'a> Package<'a> {
    /// The packages of a plan in its order, then their debug packages; and what they need of a system.
    pub fn all(
        plan: &'a Plan,
        built: &Built,
        mut staged: Vec<Entries>,
        binaries: &'a Binaries,
        folders: &BuildFolders,
    ) -> Result<(Vec<Self>, System)> {
        for (path, entry) in staged.iter().flatten() {
            if let Some(elf) = binaries.get(plan, path, entry).and_then(|it| it.elf.as_ref()) {
                check_floors(plan, path, elf)?;
                folders.check_run_path(path, elf, &staged)?;
            }
        }
        documents::compress(plan, &mut staged)?;
        let (mut packages, mut debug_packages, mut build_ids) = (Vec::new(), Vec::new(), HashSet::new());
        for (outline, entries) in plan.packages.iter().zip(staged) {
            let mut package = Self {
                name: outline.name.clone(),
                summary: outline.table.summary.to_string(),
                description: outline.description(),
                section: outline.section().to_owned(),
                license: outline.license(plan).to_owned(),
                is_noarch: outline.table.noarch,
                links: outline.links.iter().map(|link| (link.kind, link.relation.clone())).collect(),
                entries,
                outline: Some(outline),
                ..Self::default()
            };
            if plan.target.format() == Format::Deb {
                package.copyright =
                    copyright::text(plan, outline, |name| Ok(built.project.read(name)?.text))?;
            }
            debug_packages
                .extend(Some(package.split_binaries(plan, binaries, &mut build_ids)?).filter(Self::is_debug));
            packages.push(package);
        }

        let mut needs = Needs::new(plan, &packages)?;
        for (number, outline) in plan.packages.iter().enumerate() {
            let links = needs.links(&packages, number)?;
            let package = &mut packages[number];
            package.public_libraries = needs.public_libraries(package).into_iter().map(|it| it.0).collect();
            package.runs_ldconfig =
                !package.public_libraries.is_empty() || changes_loader_settings(&package.entries);
            let setup =
                Setup::new(plan, outline, &package.entries, package.runs_ldconfig, |it| plan.holds(it))?;
            setup.check(&package.entries)?;
            needs.system.add_setup(&setup);
            package.scripts = setup.scripts(&crate::setup::deb::attributes(&package.entries));
            package.links.extend(links.into_iter().chain(setup.links()));
        }
        let mut system = needs.system;
        system.add_declared(plan);
        packages.extend(debug_packages);
        Ok((packages, system))
    }

    /// Puts the stripped binaries in place, and returns the package of their debug information. Two packages
    /// with a copy of one binary must not both have that, so `seen` has the build ids so far.
    fn split_binaries(
        &mut self,
        plan: &Plan,
        all: &'a Binaries,
        seen: &mut HashSet<&'a str>,
    ) -> Result<Self> {
        let mut debug = self.debug_package(plan);
        for (path, entry) in &mut self.entries {
            let Some(binary) = all.get(plan, path, entry) else { continue };
            ensure!(
                !self.is_noarch,
                "{} is noarch, yet {path} is built for one processor; if it is not run, give it data = true",
                self.name
            );
            entry.content = Content::File(binary.stripped.clone());
            // rpm looks for dependencies only in executable files, and Debian's policy forbids the bit.
            let is_library =
                binary.elf.as_ref().is_none_or(|elf| elf.is_library && is_library_name(split(path).1));
            if is_library && !entry.has_fixed_mode && [0o644, 0o755].contains(&entry.mode) {
                entry.mode =
                    if binary.elf.is_some() && plan.target.format() == Format::Rpm { 0o755 } else { 0o644 };
            }
            let Some(elf) = &binary.elf else { continue };
            self.binaries.push((path.clone(), elf));
            if let (Some(id), Some(file)) = (&elf.build_id, &binary.debug_info)
                && seen.insert(id)
            {
                let path = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
                debug.entries.insert(path, Entry::file(file.clone()));
                debug.build_ids.push(id);
            }
        }
        add_parents(&mut debug.entries, &Entries::new());
        Ok(debug)
    }

    fn debug_package(&self, plan: &Plan) -> Self {
        let suffix = if plan.target.format() == Format::Rpm { "debuginfo" } else { "dbgsym" };
        Self {
            name: format!("{}-{suffix}", self.name),
            summary: format!("Debug symbols for {}", self.name),
            description: format!(
                "Lets debuggers and profilers name the functions and lines of\n{}.",
                self.name
            ),
            section: "debug".to_owned(),
            license: self.license.clone(),
            links: [(
                Kind::Requires,
                Relation::new(&self.name, Comparison::Equal, plan.full_version()).into(),
            )]
            .into(),
            ..Self::default()
        }
    }

    pub fn size(&self) -> Result<u64> {
        self.entries.values().map(Entry::size).sum()
    }

    pub fn is_debug(&self) -> bool {
        !self.build_ids.is_empty()
    }

    /// The file's place in its repository.
    pub fn location(&self, file_name: String) -> String {
        if self.is_debug() { format!("debug/{file_name}") } else { file_name }
    }
}
