//! Gives each package its files, as a list that every writer reads. Nothing is copied here.

pub mod binaries;
mod entry;
pub mod leaks;
pub mod project;
mod rules;
pub mod tree;

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, bail, ensure};

pub use self::entry::{Content, Entries, Entry, add_parents, first_names};
use self::rules::Item;
pub use self::rules::{Origins, exclusions};
use crate::compile::Built;
use crate::manifest::{FileRule, Origin, Role};
use crate::outline::{Outline, Rule};
use crate::pattern::{parents, split};
use crate::plan::Plan;
use crate::system_folders::SystemFolders;

/// The entries of each package of the plan, in its order, with the folders above them.
pub fn collect(plan: &Plan, built: &Built) -> Result<Vec<Entries>> {
    let origins = Origins::new(plan, &built.project, Some(built))?;
    let mut collector = Collector::new(plan, &built.installed)?;
    for package in &plan.packages {
        collector.add_package(package, &origins, |_| true)?;
    }
    collector.add_leftovers(&origins)?;
    collector.finish()
}

/// What can be known of a package's entries without building it, given the rules that `holds`.
pub fn preview(
    plan: &Plan,
    origins: &Origins,
    package: &Outline,
    holds: impl Fn(&Rule) -> bool,
) -> Result<Entries> {
    let nothing = Entries::new();
    let mut collector = Collector::new(plan, &nothing)?;
    collector.add_package(package, origins, holds)?;
    Ok(collector.finish()?.remove(0))
}

struct Collector<'a> {
    plan: &'a Plan<'a>,
    installed: &'a Entries,
    system: SystemFolders,
    packages: Vec<Entries>,
    /// The package that has each path which is not a folder.
    owners: HashMap<String, String>,
    /// A folder is the same in every package that has it.
    folders: Entries,
    /// The installed paths that a rule has taken.
    taken: HashSet<String>,
}

impl<'a> Collector<'a> {
    fn new(plan: &'a Plan, installed: &'a Entries) -> Result<Self> {
        let folders = installed.iter().filter(|(_, entry)| entry.is_folder());
        let folders = folders.map(|(path, entry)| (path.clone(), entry.clone())).collect();
        let (packages, owners, taken) = Default::default();
        Ok(Self { plan, installed, system: SystemFolders::new(plan)?, packages, owners, folders, taken })
    }

    fn add_package(
        &mut self,
        package: &Outline,
        origins: &Origins,
        holds: impl Fn(&Rule) -> bool,
    ) -> Result<()> {
        let mut entries = Entries::new();
        for rule in package.rules.iter().filter(|rule| holds(rule)) {
            let result = origins.items(&rule.file).and_then(|items| {
                let only_folders = items.iter().all(|it| it.entry.is_folder());
                items
                    .into_iter()
                    .try_for_each(|it| self.add(package, &mut entries, &rule.file, it, only_folders))
            });
            result.map_err(|error| self.plan.manifest.file.error(rule.offset, format!("{error:#}")))?;
        }
        self.packages.push(entries);
        Ok(())
    }

    /// A second rule for the same file of a package adds its attributes to those of the first.
    fn add(
        &mut self,
        package: &Outline,
        entries: &mut Entries,
        rule: &FileRule,
        Item { path, entry, installed_at }: Item,
        only_folders: bool,
    ) -> Result<()> {
        self.taken.extend(installed_at.or_else(|| entry.is_ghost().then(|| path.clone())));
        if entry.is_folder() {
            if let Some(other) = self.owners.get(&path) {
                ensure!(
                    entries.get(&path).is_some_and(Entry::is_ghost),
                    "{path} is already in {other}, as a file"
                );
                return Ok(());
            }
            let folder = self.folders.entry(path.clone()).or_insert(entry);
            let is_named = matches!(rule.origin, Origin::Folder);
            if is_named || !self.system.contains(&path) {
                folder.apply(&rule.attributes, only_folders);
            }
            entries.insert(path, folder.clone());
            return Ok(());
        }
        let is_installed =
            |it: &Entry| self.installed.get(&path).is_some_and(|there| there.content == it.content);
        match entries.get_mut(&path) {
            Some(_) if rule.is_implied => {}
            Some(known) if known.content.may_be(&entry.content) => known.apply(&rule.attributes, true),
            Some(known) if known.is_ghost() && is_installed(&entry) => {}
            known => {
                let is_free =
                    known.map_or(!self.owners.contains_key(&path), |it| entry.is_ghost() && is_installed(it));
                let other = self.owners.get(&path).unwrap_or(&package.name);
                ensure!(
                    is_free,
                    "{path} is already in {other}; a file goes into one package, so `exclude` it from the other rule"
                );
                // What is still to be built may turn out to be a folder.
                if entry.content != Content::Unbuilt {
                    self.owners.insert(path.clone(), package.key.to_string());
                }
                entries.entry(path).insert_entry(entry).into_mut().apply(&rule.attributes, true);
            }
        }
        Ok(())
    }

    /// An empty folder that no rule takes goes into the first package. A file is an error.
    fn add_leftovers(&mut self, origins: &Origins) -> Result<()> {
        let filled: HashSet<_> = self.installed.keys().map(|path| split(path).0).collect();
        let mut left = Vec::new();
        for (path, entry) in self.installed {
            if self.taken.contains(path) || filled.contains(&**path) || origins.excludes(path) {
                continue;
            }
            if !entry.is_folder() {
                left.push(path);
            } else if !self.system.contains(path) && self.packages.iter().all(|it| !it.contains_key(path)) {
                self.packages[0].insert(path.clone(), entry.clone());
            }
        }
        // A rule of another kind may have put its own file in the place of an installed one.
        left.retain(|path| !self.owners.contains_key(*path));
        let list: String = left.iter().take(20).map(|path| format!("\n  {path}")).collect();
        ensure!(
            left.is_empty(),
            "no package takes these installed files ({} in all):{list}\n\
             fix: add {{ installed = \"PATTERN\" }} to a package, or the pattern to `build.exclude`",
            left.len()
        );
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Entries>> {
        let layout = &self.plan.layout;
        let mut all_folders = BTreeSet::new();
        for entries in &mut self.packages {
            add_parents(entries, &self.folders);
            for (path, entry) in entries.iter_mut() {
                if entry.is_folder() {
                    all_folders.insert(path.clone());
                    *entry = self.folders.get(path).unwrap_or(entry).clone();
                } else if entry.role.is_none() {
                    entry.role = Some(match () {
                        () if entry.is_regular() && layout.is_below("sysconfdir", path) => Role::Config,
                        () if layout.in_datadir(path).is_some_and(|it| it.starts_with("licenses/")) => {
                            Role::License
                        }
                        () if layout.is_documentation(path) => Role::Doc,
                        () => Role::Plain,
                    });
                }
            }
        }
        let is_ghost = |path: &str| self.packages.iter().any(|it| it.get(path).is_some_and(Entry::is_ghost));
        let paths =
            self.packages.iter().flatten().filter(|(_, entry)| !entry.is_ghost()).map(|(path, _)| path);
        for path in paths {
            if let Some(parent) = parents(path).next().filter(|parent| self.owners.contains_key(*parent)) {
                let kind = if is_ghost(parent) { "a ghost" } else { "a link or a file" };
                bail!("{path} lies below {parent}, which is {kind}; move one of them");
            }
        }
        if let Some(path) = all_folders.iter().find(|path| self.owners.contains_key(*path)) {
            bail!("{path} is a folder in one package, and a link or a file in another");
        }
        Ok(self.packages)
    }
}
