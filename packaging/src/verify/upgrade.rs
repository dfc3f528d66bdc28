//! The steps of `verify --from`: install an earlier build, edit its settings, upgrade, and see what is there.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::format::read::{Contents, FileKind, read_all};
use crate::index::{Index, Repository, System};
use crate::manifest::Alternatives;
use crate::outline::Kind;
use crate::pattern::is_below;
use crate::shell::{quote, words};
use crate::target::Format;

pub struct Upgrade {
    old: Vec<Contents>,
    new: Vec<Contents>,
    format: Format,
    /// What the old packages need of the root.
    pub system: System,
}

impl Upgrade {
    /// `from` is an earlier output, one of its repositories, or packages that another tool built.
    /// `None` if it has nothing for this repository.
    pub fn new(from: &Path, repository: &Repository, folder: &Path) -> Result<Option<Self>> {
        let (from, format) = (
            from.canonicalize()
                .map_err(|error| anyhow::anyhow!("cannot open {}: {error}", from.display()))?,
            repository.family.format(),
        );
        let same_target =
            |index: Index| index.repositories.into_iter().find(|it| it.folder == repository.folder);
        let (place, system) = match Index::read(&from).map(same_target) {
            Ok(Some(old)) => (from.join(&old.folder), Some(old.system)),
            Ok(None) => return Ok(None),
            Err(_) => (
                from.clone(),
                from.parent().and_then(|it| same_target(Index::read(it).ok()?)).map(|it| it.system),
            ),
        };
        let of_format = |place: &Path| -> Result<Vec<_>> {
            Ok(read_all(place)?
                .into_values()
                .filter(|it| it.path.extension().is_some_and(|it| it == format.name()))
                .collect())
        };
        let (old, new) = (of_format(&place)?, of_format(folder)?);
        let system = system.unwrap_or_else(|| declared_by(&old, format));
        for package in &old {
            let Some(successor) = new.iter().find(|it| it.name == package.name) else { continue };
            let order = match format {
                Format::Rpm => rpm_version::rpm_evr_compare(&successor.version, &package.version),
                Format::Deb => deb_version::compare_versions(&successor.version, &package.version),
            };
            ensure!(
                order.is_gt(),
                "{} {} is not newer than {}, so nothing would upgrade to it\nfix: raise the version, `project.release` or `project.epoch`",
                package.name,
                successor.version,
                package.version
            );
        }
        Ok((!old.is_empty()).then_some(Self { old, new, format, system }))
    }

    /// What comes before the new repository is known.
    pub fn install_old(&self, manager: &str) -> Result<String> {
        let mut script = format!(
            "step {}\nmkdir \"$ROOT\"/tmp/old\n",
            quote(&format!("the old packages install: {}", self.old[0].version))
        );
        writeln!(
            script,
            "cp {} \"$ROOT\"/tmp/old",
            words(self.old.iter().map(|it| it.path.to_string_lossy()))
        )?;
        script += match manager {
            "apt-get" => {
                "quietly inside sh -c 'apt-get --yes -o APT::Sandbox::User=root install /tmp/old/*'\n"
            }
            "zypper" => "quietly zypper install --allow-unsigned-rpm \"$ROOT\"/tmp/old/*\n",
            _ => "quietly dnf install \"$ROOT\"/tmp/old/*\n",
        };
        for (path, _) in self.old.iter().flat_map(|it| &it.files).filter(|(_, file)| file.is_setting()) {
            writeln!(script, "edit {}", quote(path))?;
        }
        Ok(script)
    }

    pub fn upgrade(&self, manager: &str) -> Result<String> {
        let mut script = format!("step {}\n", quote(&format!("they upgrade to {}", self.new[0].version)));
        let holders: BTreeMap<_, _> = self
            .new
            .iter()
            .flat_map(|it| it.files.iter().map(move |file| (&**file.0, (it, file.1))))
            .collect();
        let mut hints = String::new();
        for (package, path, old) in
            self.old.iter().flat_map(|it| it.files.iter().map(move |file| (it, file.0, file.1)))
        {
            let becomes_folder =
                || holders.range(&*format!("{path}/")..).next().is_some_and(|it| is_below(path, it.0));
            if let FileKind::Link(target) = &old.kind
                && (holders.get(&**path).is_some_and(|it| it.1.kind == FileKind::Folder) || becomes_folder())
            {
                writeln!(
                    hints,
                    "hint: {} needs upgrades = [{{ link_to_folder = {path:?}, target = {target:?} }}]",
                    package.name
                )?;
            }
        }
        for (path, (package, file)) in &holders {
            let was_folder = |old: &Contents| {
                old.files
                    .iter()
                    .any(|(it, file)| is_below(path, it) || (it == path && file.kind == FileKind::Folder))
            };
            if let FileKind::Link(target) = &file.kind
                && self.old.iter().any(was_folder)
            {
                writeln!(
                    hints,
                    "hint: {} needs upgrades = [{{ folder_to_link = {path:?}, target = {target:?} }}]",
                    package.name
                )?;
            }
        }
        for gone in self.old.iter().filter(|old| self.new.iter().all(|it| it.name != old.name)) {
            writeln!(
                hints,
                "hint: {0} is gone, so a package needs obsoletes = [\"{0}\"] or renamed_from = [\"{0}\"]",
                gone.name
            )?;
        }
        let command = match manager {
            "apt-get" => "apt-get dist-upgrade --no-install-recommends -o Dpkg::Options::=--force-confold",
            "zypper" => "zypper dist-upgrade --allow-vendor-change --no-recommends",
            _ => "dnf upgrade --best --setopt install_weak_deps=0",
        };
        writeln!(
            script,
            "FORMAT={} HINTS={}\nquietly {command} || fail 'the upgrade failed'",
            self.format.name(),
            quote(&hints)
        )?;

        for old in &self.old {
            let new = self.new.iter().find(|it| it.name == old.name);
            let is_replaced = |it: &Contents| {
                let mut names = it
                    .relations
                    .iter()
                    .filter(|it| it.0 == Kind::Replaces)
                    .filter_map(|it| it.1.split(' ').next());
                names.any(|name| name == old.name)
            };
            match new {
                Some(new) => writeln!(script, "expect_version {}", words([&old.name, &new.version]))?,
                None if self.new.iter().any(is_replaced) => {
                    writeln!(script, "expect_version {} ''", quote(&old.name))?
                }
                None => writeln!(
                    script,
                    "fail {}",
                    quote(&format!("no package takes the place of {}", old.name))
                )?,
            }
            let mut moved_to = BTreeMap::new();
            for (path, file) in old.files.iter().filter(|it| it.1.kind != FileKind::Folder) {
                let holder = holders.get(&**path).map(|it| &it.0.name);
                moved_to.extend(holder.filter(|it| **it != old.name).map(|it| (it, path)));
                if file.is_setting() {
                    writeln!(
                        script,
                        "{} {}",
                        if holder.is_some() { "expect_edit" } else { "expect_saved" },
                        quote(path)
                    )?;
                }
            }
            for (holder, path) in moved_to {
                writeln!(script, "expect_heir {}", words([holder, path, &old.name]))?;
            }
        }
        for package in &self.new {
            let links = package.files.iter().filter_map(|(path, file)| match &file.kind {
                FileKind::Link(target) => Some([path, target]),
                _ => None,
            });
            writeln!(script, "expect_whole {} {}", quote(&package.name), words(links.flatten()))?;
        }
        // The manifest's own checks start from a system without the packages.
        writeln!(script, "step 'the upgraded packages can be removed'")?;
        writeln!(script, "remove_installed {manager} {}", words(self.new.iter().map(|it| &it.name)))?;
        Ok(script)
    }
}

/// What packages without our record require from elsewhere.
fn declared_by(packages: &[Contents], format: Format) -> System {
    let mut system = System::default();
    let required = packages.iter().flat_map(|it| &it.relations).filter(|it| it.0 <= Kind::Requires);
    for relation in required.filter_map(|it| Alternatives::try_from(it.1.clone()).ok()) {
        let name = &relation.0[0].name;
        let is_own = |it: &Contents| {
            it.name == *name
                || it
                    .relations
                    .iter()
                    .any(|it| it.0 == Kind::Provides && it.1.split(' ').next() == Some(name))
        };
        if !packages.iter().any(is_own) {
            system.add_program(name, (format == Format::Deb).then_some(name));
        }
    }
    system
}
