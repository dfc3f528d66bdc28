//! The `diff` command. It reads the packages themselves, so either side may come from another tool.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::format::read::{Contents, read_all};

#[derive(Default, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
}

#[derive(Serialize)]
pub struct PackageChanges {
    pub name: String,
    pub old_version: Option<String>,
    pub new_version: Option<String>,
    pub files: Changes,
    /// For each changed file whose kind, mode, owner or marks differ: those before, and those after.
    pub attributes: BTreeMap<String, [String; 2]>,
    pub dependencies: Changes,
    pub scripts: Changes,
    pub sonames: Changes,
    pub symbols: Changes,
}

/// The packages that differ, each under its repository's name.
pub fn diff(old: &Path, new: &Path) -> Result<Vec<PackageChanges>> {
    let (old, new) = (read_all(old)?, read_all(new)?);
    let nothing = Contents::default();
    let mut list = Vec::new();
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let (before, after) = (old.get(name), new.get(name));
        let (a, b) = (before.unwrap_or(&nothing), after.unwrap_or(&nothing));
        let attributes = a.files.iter().filter_map(|(path, file)| {
            Some((path.clone(), [file, b.files.get(path)?].map(|it| it.attributes())))
                .filter(|(_, [a, b])| a != b)
        });
        let changes = PackageChanges {
            name: name.clone(),
            old_version: before.map(|it| it.version.clone()),
            new_version: after.map(|it| it.version.clone()),
            files: compare_values(&a.files, &b.files, |a, b| {
                a.checksum == b.checksum && a.attributes() == b.attributes()
            }),
            attributes: attributes.collect(),
            dependencies: compare(&dependencies(a), &dependencies(b)),
            scripts: compare_values(&a.scripts, &b.scripts, |x, y| unversioned(a, x) == unversioned(b, y)),
            sonames: compare(&a.sonames, &b.sonames),
            symbols: compare(&a.symbols, &b.symbols),
        };
        if changes.old_version != changes.new_version || changes.lines().next().is_some() {
            list.push(changes);
        }
    }
    Ok(list)
}

/// A relation to the package's own version changes with every release, and tells nothing.
fn unversioned(package: &Contents, text: &str) -> String {
    let upstream = package.version.rsplit_once('-').map_or(&*package.version, |(version, _release)| version);
    text.replace(&package.version, "VERSION").replace(&format!("{} (>= {upstream})", package.name), "VERSION")
}

fn dependencies(package: &Contents) -> BTreeSet<String> {
    package
        .relations
        .iter()
        .map(|(kind, text)| format!("{} {}", kind.name(), unversioned(package, text)))
        .collect()
}

fn compare(old: &BTreeSet<String>, new: &BTreeSet<String>) -> Changes {
    Changes {
        added: new.difference(old).cloned().collect(),
        removed: old.difference(new).cloned().collect(),
        changed: Vec::new(),
    }
}

fn compare_values<T>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    is_same: impl Fn(&T, &T) -> bool,
) -> Changes {
    let changed = old.iter().filter(|(name, value)| new.get(*name).is_some_and(|it| !is_same(value, it)));
    let changes = compare(&old.keys().cloned().collect(), &new.keys().cloned().collect());
    Changes { changed: changed.map(|(name, _)| name.clone()).collect(), ..changes }
}

impl PackageChanges {
    fn lines(&self) -> impl Iterator<Item = String> {
        let kinds = [
            ("file", &self.files),
            ("dependency", &self.dependencies),
            ("script", &self.scripts),
            ("soname", &self.sonames),
            ("symbol", &self.symbols),
        ];
        kinds.into_iter().flat_map(move |(kind, changes)| {
            let signs = [('-', &changes.removed), ('+', &changes.added), ('~', &changes.changed)];
            signs.into_iter().flat_map(move |(sign, items)| {
                items.iter().map(move |it| match self.attributes.get(it) {
                    Some([old, new]) => format!("  {sign} {kind} {it}: {old} -> {new}"),
                    None => format!("  {sign} {kind} {it}"),
                })
            })
        })
    }

    pub fn describe(&self) -> Result<String> {
        let mut text = match (&self.old_version, &self.new_version) {
            (Some(old), Some(new)) => format!("{}: {old} -> {new}\n", self.name),
            (None, new) => format!("{}: added, {}\n", self.name, new.as_deref().unwrap_or("")),
            (Some(old), None) => format!("{}: removed, was {old}\n", self.name),
        };
        self.lines().try_for_each(|line| writeln!(text, "{line}"))?;
        Ok(text)
    }
}
