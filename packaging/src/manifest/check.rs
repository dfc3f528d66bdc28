//! Checks that the tables of a manifest refer to one another correctly.

use anyhow::Result;
use indexmap::IndexMap;

use super::template::BUILD_TIME;
use super::{Condition, Fact, Manifest, Name, Origin, Package, Piece};
use crate::diagnostic::unknown;
use crate::target::Family;

const MAX_SWITCHES: usize = 2_000;
const MAX_GROUP: usize = 200;
const MAX_PACKAGES: usize = 20_000;

pub fn check(manifest: &Manifest) -> Result<()> {
    let checker = Checker(manifest);
    checker.project()?;
    checker.build()?;
    checker.switches()?;
    manifest.packages.iter().try_for_each(|(name, package)| checker.package(name, package))?;
    checker.targets()?;
    checker.sources()?;
    for check in &manifest.checks {
        checker.condition(&check.when)?;
        checker.all_in("package", check.install.iter().chain(&check.remove), &manifest.packages)?;
    }
    Ok(())
}

struct Checker<'a>(&'a Manifest);

impl Checker<'_> {
    fn require(&self, holds: bool, offset: usize, message: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.0.file.error(offset, message)) }
    }

    fn is_in<T>(&self, kind: &str, name: &str, offset: usize, table: &IndexMap<Name, T>) -> Result<()> {
        if table.contains_key(name) {
            return Ok(());
        }
        Err(self.0.file.error(offset, unknown(kind, name, table.keys().map(|key| &**key))))
    }

    fn all_in<'n, T>(
        &self,
        kind: &str,
        names: impl IntoIterator<Item = &'n Name>,
        table: &IndexMap<Name, T>,
    ) -> Result<()> {
        names.into_iter().try_for_each(|name| self.is_in(kind, name, name.offset, table))
    }

    fn condition(&self, condition: &Condition) -> Result<()> {
        let distros = || {
            let declared = self.0.targets.values().filter_map(|target| target.distro.as_deref());
            Family::ALL.map(Family::name).into_iter().chain(declared)
        };
        condition.facts().try_for_each(|fact| match fact {
            Fact::Switch(name) => self.is_in("switch", name, condition.offset, &self.0.switches),
            Fact::Distro(name) if distros().all(|distro| distro != name) => {
                Err(self.0.file.error(condition.offset, unknown("distro", name, distros())))
            }
            _ => Ok(()),
        })
    }

    fn package_name(&self, name: &Name) -> Result<()> {
        let portable = name.len() > 1 && !name.contains(|c: char| c.is_ascii_uppercase() || c == '_');
        let message = "a package name has two or more of a-z, 0-9 and . + -, as Debian demands";
        self.require(portable, name.offset, message)
    }

    fn project(&self) -> Result<()> {
        let Checker(manifest) = self;
        let line = manifest.project.name.offset;
        self.package_name(&manifest.project.name)?;
        self.require(!manifest.packages.is_empty(), line, "there is no [package.NAME]")?;
        let is_first = manifest.packages.get_index_of(&manifest.project.name).is_none_or(|index| index == 0);
        let message = format!("the first package must be [package.{}]", manifest.project.name);
        self.require(is_first, manifest.main_package().offset, &message)?;
        self.require(manifest.packages[0].when.terms.is_empty(), line, "the first package takes no `when`")?;
        self.require(manifest.packages.len() <= MAX_PACKAGES, line, "the limit is 20,000 packages")?;
        self.require(manifest.switches.len() <= MAX_SWITCHES, line, "the limit is 2,000 switches")?;
        let maintainer = &manifest.project.maintainer;
        let has_address = maintainer.contains(" <") && maintainer.contains('@') && maintainer.ends_with('>');
        self.require(has_address, line, "write `project.maintainer` as \"Name <address@host>\"")?;
        for pattern in manifest.project.ignore_requires.iter().chain(&manifest.project.ignore_provides) {
            let is_valid = glob::Pattern::new(pattern.get_ref()).is_ok();
            self.require(is_valid, pattern.span().start, "this is not a valid pattern")?;
        }
        let tags = manifest.project.vendor_tag.iter();
        tags.chain(manifest.targets.values().filter_map(|target| target.dist.as_ref())).try_for_each(|tag| {
            self.require(!tag.contains(['-', '_']), tag.offset, "a part of the release cannot hold - or _")
        })
    }

    fn build(&self) -> Result<()> {
        let Checker(manifest) = self;
        for command in &manifest.build.commands {
            let (words, line) = (command.get_ref(), command.span().start);
            self.require(!words.is_empty(), line, "this command is empty")?;
            let spliced = words.iter().all(|word| word.is_args() || word.variables().all(|it| it != "args"));
            self.require(spliced, line, "{args} stands for several words: make it a word of its own")?;
        }
        for arg in &manifest.build.args {
            self.condition(&arg.when)?;
            if let Some(name) = arg.value.variables().find(|name| BUILD_TIME.contains(name)) {
                let message = format!("{{{name}}} belongs in `build.commands`, not in `build.args`");
                self.require(false, manifest.project.name.offset, &message)?;
            }
        }
        for setting in &manifest.build.env {
            self.condition(&setting.when)?;
            let name = match setting.value.pieces() {
                [Piece::Text(text), ..] => text.split_once('=').map(|(name, _)| name),
                _ => None,
            };
            let is_valid = name.is_some_and(crate::shell::is_identifier)
                && setting.value.variables().all(|name| name != "args");
            self.require(
                is_valid,
                manifest.project.name.offset,
                "write each item of `build.env` as NAME=VALUE",
            )?;
        }
        self.all_in("dependency", &manifest.build.requires, &manifest.dependencies)
    }

    fn switches(&self) -> Result<()> {
        let Checker(manifest) = self;
        for (name, switch) in &manifest.switches {
            self.require(
                !manifest.refused.contains_key(name),
                name.offset,
                "this switch is also in [refused]",
            )?;
            self.condition(&switch.requires)?;
            if let Some(default) = &switch.default {
                self.condition(default)?;
                let fixed = default.facts().all(|fact| !matches!(fact, Fact::Switch(_)));
                self.require(fixed, default.offset, "a default cannot name a switch; use `requires`")?;
            }
            self.all_in("switch", &switch.conflicts, &manifest.switches)?;
            self.all_in("dependency", &switch.build_requires, &manifest.dependencies)?;
        }
        for (name, group) in &manifest.groups {
            let one_kind = group.one_of.is_empty() != group.any_of.is_empty();
            self.require(one_kind, name.offset, "a group takes either `one_of` or `any_of`")?;
            self.require(group.members().count() <= MAX_GROUP, name.offset, "the limit is 200 members")?;
            for (index, member) in group.members().enumerate() {
                let first = group.members().take(index).all(|other| other != member);
                self.require(first, member.offset, &format!("`{member}` is in this group twice"))?;
            }
        }
        Ok(())
    }

    fn package(&self, name: &Name, package: &Package) -> Result<()> {
        let Checker(manifest) = self;
        self.package_name(name)?;
        self.condition(&package.when)?;
        self.all_in("dependency", &package.build_requires, &manifest.dependencies)?;
        if let Some(parent) = manifest.parent_of(name) {
            self.all_in("package", [parent], &manifest.packages)?;
            let earlier = manifest.packages.get_index_of(parent) < manifest.packages.get_index_of(name);
            self.require(earlier, parent.offset, "a parent must come before its subpackages")?;
        }
        if let Some(split) = &package.split_from {
            self.all_in("package", [&split.package], &manifest.packages)?;
            self.condition(&split.when)?;
        }
        for (index, (field, relations)) in package.relations().into_iter().enumerate() {
            for relation in relations {
                self.condition(&relation.when)?;
                let message = format!("`{field}` takes no alternatives; list them one by one");
                self.require(index < 6 || relation.value.0.len() == 1, name.offset, &message)?;
            }
        }
        for old in &package.renamed_from {
            self.package_name(old)?;
            let message = "this package still exists; if only some of its files moved, use `split_from`";
            self.require(!manifest.packages.contains_key(old), old.offset, message)?;
        }
        let others = package.docs.iter().map(|it| &it.when).chain(package.scripts.all().map(|it| &it.when));
        others.into_iter().try_for_each(|when| self.condition(when))?;
        self.require(
            !package.stands_in || package.files.is_empty(),
            name.offset,
            "a stand-in holds no files",
        )?;
        for file in &package.files {
            let (rule, line) = (file.get_ref(), file.span().start);
            self.condition(&rule.when)?;
            match rule.origin {
                Origin::Cargo(_) => {
                    self.require(manifest.build.cargo, line, "set cargo = true in [build]")?
                }
                Origin::Installed(_) => {
                    let message = "nothing is installed without `commands` in [build]";
                    self.require(!manifest.build.commands.is_empty(), line, message)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn targets(&self) -> Result<()> {
        let Checker(manifest) = self;
        for (name, target) in &manifest.targets {
            let free = !["all", "rpm", "deb"].contains(&&**name);
            self.require(free, name.offset, "`all`, `rpm` and `deb` are built in; choose another name")?;
            target.name.iter().try_for_each(|name| self.package_name(name))?;
            self.all_in("switch", target.with.iter().chain(&target.without), &manifest.switches)?;
            self.all_in(
                "library",
                target.floors.keys().filter(|key| &***key != "glibc"),
                &manifest.libraries,
            )?;
        }
        Ok(())
    }

    fn sources(&self) -> Result<()> {
        let Checker(manifest) = self;
        for source in &manifest.sources {
            let message = format!("the source of version {} needs a `sha256`", source.version);
            self.require(source.sha256.is_some() || source.md5.is_some(), 0, &message)?;
            for (sum, digits) in [(&source.sha256, 64), (&source.md5, 32)] {
                let Some(sum) = sum else { continue };
                let valid = sum.len() == digits && sum.chars().all(|c| c.is_ascii_hexdigit());
                self.require(valid, sum.offset, &format!("this checksum must have {digits} hex digits"))?;
            }
        }
        let in_place = manifest.build.cargo && !(manifest.sources.is_empty() && manifest.patches.is_empty());
        let message = "cargo builds the project in place; [[source]] and [[patch]] go with `commands` alone";
        self.require(!in_place, manifest.project.name.offset, message)?;
        manifest.patches.iter().try_for_each(|patch| self.condition(&patch.when))
    }
}
