//! A package before anything is built: its name on a target, its rules, and its relations to other packages.
//!
//! The writers and the exports all take their relations from here. An export leaves some facts open,
//! and gets the conditions that remain.

use std::borrow::Cow;

use anyhow::{Result, bail};
use indexmap::IndexMap;

use crate::manifest::{
    Alternatives, Condition, Fact, FileRule, Name, Origin, Package, Relation, Role, Template,
};
use crate::plan::Plan;
use crate::setup::accounts;
use crate::target::{Family, Format};
use crate::version::{Comparison, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PreRequires,
    Requires,
    Recommends,
    Suggests,
    Enhances,
    Supplements,
    Provides,
    Conflicts,
    Breaks,
    /// `Obsoletes` to rpm, `Replaces` to dpkg.
    Replaces,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::PreRequires,
        Self::Requires,
        Self::Recommends,
        Self::Suggests,
        Self::Enhances,
        Self::Supplements,
        Self::Provides,
        Self::Conflicts,
        Self::Breaks,
        Self::Replaces,
    ];

    /// Its name in reports, in a spec and in a control file.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::PreRequires => ["pre_requires", "Requires(pre)", "Pre-Depends"],
            Self::Requires => ["requires", "Requires", "Depends"],
            Self::Recommends => ["recommends", "Recommends", "Recommends"],
            Self::Suggests => ["suggests", "Suggests", "Suggests"],
            Self::Enhances => ["enhances", "Enhances", "Enhances"],
            Self::Supplements => ["supplements", "Supplements", "Supplements"],
            Self::Provides => ["provides", "Provides", "Provides"],
            Self::Conflicts => ["conflicts", "Conflicts", "Conflicts"],
            Self::Breaks => ["breaks", "Conflicts", "Breaks"],
            Self::Replaces => ["replaces", "Obsoletes", "Replaces"],
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    pub fn field(self, format: Format) -> &'static str {
        self.names()[1 + format as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Link {
    pub kind: Kind,
    pub relation: Alternatives,
    pub when: Condition,
}

#[derive(Clone)]
pub struct Rule<'a> {
    pub file: Cow<'a, FileRule>,
    /// What is left of its condition.
    pub when: Condition,
    /// Its place in the manifest.
    pub offset: usize,
}

pub struct Outline<'a> {
    /// The name of the manifest's table.
    pub key: &'a Name,
    /// The name on the target.
    pub name: String,
    pub table: &'a Package,
    pub when: Condition,
    pub links: Vec<Link>,
    pub rules: Vec<Rule<'a>>,
}

impl Outline<'_> {
    pub fn description(&self) -> String {
        let text = self.table.description.as_deref().filter(|text| !text.trim().is_empty());
        let text = text.unwrap_or(&self.table.summary).replace(|c: char| c.is_control() && c != '\n', " ");
        text.trim().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
    }

    pub fn section(&self) -> &str {
        self.table.section.as_deref().unwrap_or(match self.key.rsplit_once('-') {
            Some((_, "devel")) => "libdevel",
            Some((_, "doc")) => "doc",
            _ => "misc",
        })
    }

    pub fn license<'p>(&'p self, plan: &'p Plan) -> &'p str {
        self.table.license.as_ref().unwrap_or(&plan.manifest.project.license)
    }

    /// The relation to this package as it is built now.
    pub fn pin(&self, plan: &Plan, from: &Self) -> Relation {
        let same_arch = !self.table.noarch && !from.table.noarch;
        Relation { same_arch, ..Relation::new(&self.name, Comparison::Equal, plan.full_version()) }
    }

    /// Refuses a relation that the target's package manager could not read.
    pub fn check_relations(&self, plan: &Plan) -> Result<()> {
        let is_ancient = plan.target.floors.get("glibc").is_some_and(|it| Ok(it) < "2.22".parse().as_ref());
        for Link { relation, .. } in &self.links {
            let problem = match plan.target.format() {
                Format::Deb if !relation.0.iter().all(Relation::suits_dpkg) => format!(
                    "dpkg cannot read the relation `{relation}`; give it a [dependency] table with a name for \
                     each family, or write {{ value = \"{relation}\", when = \"format=rpm\" }}"
                ),
                Format::Rpm if is_ancient && relation.0.len() > 1 => format!(
                    "the rpm of {} cannot read alternatives; give `{relation}` a `when` that leaves it out",
                    plan.target.name
                ),
                _ => continue,
            };
            bail!(plan.manifest.file.error(self.key.offset, problem));
        }
        Ok(())
    }
}

/// The packages that can exist given the facts that `known` answers.
pub fn outlines<'a>(plan: &Plan<'a>, known: impl Fn(&Fact) -> Option<bool>) -> Vec<Outline<'a>> {
    let manifest = plan.manifest;
    let mut all: IndexMap<&str, Outline> = IndexMap::new();
    for (key, table) in &manifest.packages {
        let when = match manifest.parent_of(key).map(|parent| all.get(&**parent)) {
            Some(None) => continue,
            Some(Some(parent)) => parent.when.and(&table.when),
            None => table.when.clone(),
        };
        let Some(when) = when.reduce(&known) else { continue };
        let name = plan.target.package_name(&manifest.project.name, key);
        let written = table.files.iter().map(|file| (Cow::Borrowed(file.get_ref()), file.span().start));
        let implied = implied_rules(plan, key, &name).into_iter().map(|file| (Cow::Owned(file), key.offset));
        let rules = written
            .chain(implied)
            .filter_map(|(file, offset)| Some(Rule { when: file.when.reduce(&known)?, file, offset }));
        let rules = rules.collect();
        all.insert(key, Outline { key, name, table, when, links: Vec::new(), rules });
    }

    let linker =
        Linker { plan, stand_ins: all.values().filter(|it| it.table.stands_in).collect(), all: &all };
    let mut links: Vec<_> = all.values().map(|package| linker.links(package)).collect();
    for (index, package) in all.values().enumerate() {
        linker.add_split(package, index, &mut links);
    }
    let finish = |(package, links): (Outline<'a>, Vec<Link>)| {
        let open =
            links.into_iter().filter_map(|link| Some(Link { when: link.when.reduce(&known)?, ..link }));
        Outline { links: open.collect(), ..package }
    };
    all.into_values().zip(links).map(finish).collect()
}

/// The files that follow from `docs`, the licences, `users` and `tmpfiles`.
fn implied_rules(plan: &Plan, key: &Name, name: &str) -> Vec<FileRule> {
    let (manifest, table) = (plan.manifest, &plan.manifest.packages[key]);
    let copy = |from: &str, folder: &str, when: &Condition| FileRule {
        when: when.clone(),
        ..FileRule::implied(
            Origin::Project(from.into()),
            Template::below("datadir", &format!("{folder}/{name}")),
            true,
        )
    };
    let mut rules: Vec<_> = table.docs.iter().map(|it| copy(&it.value.0, "doc", &it.when)).collect();

    // A DEB has the terms in its copyright file. A subpackage has them through its parent.
    let stands_alone = manifest.parent_of(key).is_none() && table.license_files.is_empty();
    for file in
        table.license_files.iter().chain(manifest.project.license_file.iter().filter(|_| stands_alone))
    {
        let mut rule = copy(&file.0, "licenses", &Condition::of(Fact::Format(Format::Rpm), true));
        rule.attributes.role = Some(Role::License);
        rule.attributes.mode = Some(0o644);
        rules.push(rule);
    }

    let is_shipped = |folder| {
        table.files.iter().map(|it| plan.layout.expand(&it.get_ref().to) + "/").any(|it| it.contains(folder))
    };
    let users = if is_shipped("/sysusers.d/") { Vec::new() } else { accounts::sysusers_lines(table) };
    for (variable, lines) in [("sysusersdir", users), ("tmpfilesdir", table.tmpfiles.clone())] {
        if !lines.is_empty() {
            let text = Template::concat(lines.into_iter().flat_map(|line| [line, Template::text("\n")]));
            let rule = FileRule::implied(
                Origin::Text(text),
                Template::below(variable, &format!("{name}.conf")),
                false,
            );
            rules.push(FileRule { is_implied: variable == "sysusersdir", ..rule });
        }
    }
    rules
}

struct Linker<'p, 'a> {
    plan: &'p Plan<'a>,
    all: &'p IndexMap<&'a str, Outline<'a>>,
    stand_ins: Vec<&'p Outline<'a>>,
}

impl Linker<'_, '_> {
    fn compared(&self, name: &str, comparison: Comparison) -> Relation {
        Relation::new(name, comparison, self.plan.full_version())
    }

    fn links(&self, package: &Outline) -> Vec<Link> {
        let (manifest, target) = (self.plan.manifest, &self.plan.target);
        let is_rpm = target.format() == Format::Rpm;
        let mut links = Vec::new();
        let mut always = |kind, relation: Relation| {
            links.push(Link { kind, relation: relation.into(), when: Condition::default() });
        };
        let ancestors = std::iter::successors(manifest.parent_of(package.key), |it| manifest.parent_of(it));
        let ancestors: Vec<_> = ancestors.map(|key| &self.all[&**key]).collect();
        if let Some(parent) = ancestors.first() {
            always(Kind::Requires, parent.pin(self.plan, package));
        }
        // Only our own package provides this, so a distribution's namesake cannot take its place.
        if let Some(tag) = manifest.project.vendor_tag.as_ref().filter(|_| is_rpm) {
            let (kind, top) = ancestors.last().map_or((Kind::Provides, package), |top| (Kind::Requires, top));
            always(kind, self.compared(&format!("{}({tag})", top.name), Comparison::Equal));
        }
        // A distribution's package of a stand-in's name holds our files, whether it is older or newer.
        for stand_in in self.stand_ins.iter().filter(|_| !package.table.stands_in) {
            for comparison in [Comparison::Less, Comparison::Greater] {
                always(Kind::Breaks, self.compared(&stand_in.name, comparison));
            }
            if !is_rpm {
                always(Kind::Replaces, Relation::any(&stand_in.name));
            }
        }
        for old in &package.table.renamed_from {
            let old = target.package_name(&manifest.project.name, old);
            always(Kind::Replaces, self.compared(&old, Comparison::Less));
            if is_rpm {
                always(Kind::Provides, self.compared(&old, Comparison::Equal));
            } else {
                always(Kind::Breaks, self.compared(&old, Comparison::Less));
            }
        }

        for (field, items) in package.table.relations() {
            for item in items {
                let is_bound = item.value.0[0].bound.is_some();
                let is_sibling = manifest.packages.contains_key(&*item.value.0[0].name);
                let kinds: &[_] = match (field, is_rpm) {
                    ("supplements", false) => &[Kind::Enhances],
                    ("obsoletes", true) => &[Kind::Replaces],
                    ("obsoletes", false) if is_bound => &[Kind::Replaces, Kind::Breaks],
                    ("obsoletes", false) => &[Kind::Replaces, Kind::Conflicts],
                    // rpm lets no package overwrite another's files, so the other must be upgraded or go.
                    ("replaces", true) if is_sibling && !is_bound => &[],
                    ("replaces", true) => &[Kind::Conflicts],
                    _ => &Kind::ALL.into_iter().filter(|kind| kind.name() == field).collect::<Vec<_>>(),
                };
                let declared =
                    |&kind| self.declared(package, kind, field == "obsoletes", &item.value, &item.when);
                links.extend(kinds.iter().filter_map(declared));
            }
        }
        links
    }

    /// Gives a relation of the manifest the names and versions of the target.
    fn declared(
        &self,
        from: &Outline,
        kind: Kind,
        ends: bool,
        written: &Alternatives,
        when: &Condition,
    ) -> Option<Link> {
        let (plan, manifest, target) = (self.plan, self.plan.manifest, &self.plan.target);
        let (mut relations, mut when) = (Vec::new(), when.clone());
        for mut relation in written.0.iter().cloned() {
            let is_own = manifest.packages.contains_key(&*relation.name);
            // Such a relation is meant as it is written, whether or not the other package is built.
            let is_exact = relation.bound.as_ref().is_some_and(|it| it.1.contains("{version}"));
            if let Some((_, version)) = &mut relation.bound {
                *version = self.spell_version(version, is_own);
            }
            match (self.all.get(&*relation.name), manifest.dependencies.get(&*relation.name)) {
                (Some(sibling), _) if !ends => {
                    if written.0.len() == 1 && !is_exact {
                        when = when.and(&sibling.when);
                    }
                    let this_build = Some((Comparison::Equal, plan.epoch_prefix() + &plan.package_version()));
                    relation.name.clone_from(&sibling.name);
                    if (relation.bound.is_none() && kind <= Kind::Recommends) || relation.bound == this_build
                    {
                        relation = sibling.pin(plan, from);
                    }
                }
                (None, _) if is_own && !ends && !is_exact => continue,
                (None, Some(dependency)) => match target.family.package_for(&relation.name, dependency) {
                    Some(name) => relation.name = name.to_owned(),
                    None => continue,
                },
                // A package that has gone had the target's name for it.
                _ if is_own || (ends && relation.name.starts_with(&*manifest.project.name)) => {
                    relation.name = target.package_name(&manifest.project.name, &relation.name);
                }
                _ => {}
            }
            // dpkg provides single versions, not ranges.
            if let (Kind::Provides, Format::Deb, Some(bound)) = (kind, target.format(), &mut relation.bound) {
                bound.0 = Comparison::Equal;
            }
            relation.same_arch &= !from.table.noarch && kind != Kind::Replaces;
            relations.push(relation);
        }
        (!relations.is_empty()).then_some(Link { kind, relation: Alternatives(relations), when })
    }

    /// A version in a relation is written as the project's is, or as the package manager shows it.
    fn spell_version(&self, text: &str, is_own: bool) -> String {
        let plan = self.plan;
        let parsed = text.parse::<Version>().ok();
        if text.contains("{version}")
            || (is_own && parsed.as_ref() == Some(&plan.version) && text.contains('-'))
        {
            let version = plan.epoch_prefix() + &plan.package_version();
            return if parsed.is_some() {
                version
            } else {
                text.replace("{version}", &version).replace("{release}", &plan.release())
            };
        }
        let epoch = if is_own && !text.contains(':') { plan.epoch_prefix() } else { String::new() };
        epoch
            + &parsed
                .filter(Version::is_named_pre_release)
                .map_or_else(|| text.to_owned(), |it| it.packaged())
    }

    /// Makes an upgrade from before a split install both halves.
    fn add_split(&self, package: &Outline, index: usize, links: &mut [Vec<Link>]) {
        let Some(split) = &package.table.split_from else { return };
        let Some((old_index, _, old)) = self.all.get_full(&*split.package) else { return };
        let plan = self.plan;
        // A build before the release that brings the split must not obsolete itself.
        let version = [split.version.packaged(), plan.package_version()].into_iter();
        let version = version.min_by(|a, b| rpm_version::rpm_evr_compare(a, b)).unwrap_or_default();
        let before = Relation::new(&old.name, Comparison::Less, plan.epoch_prefix() + &version);
        let when = split.when.and(&package.when);
        let mut add = |to: usize, kind, relation: Relation| {
            links[to].push(Link { kind, relation: relation.into(), when: when.clone() });
        };
        add(index, Kind::Replaces, before.clone());
        match plan.target.family {
            // dnf installs every package that obsoletes the old one.
            Family::Fedora => add(old_index, Kind::Replaces, before),
            // zypper and apt follow only the old name, so that must bring the new one along.
            Family::Suse => add(old_index, Kind::Requires, package.pin(plan, old)),
            Family::Debian => {
                add(index, Kind::Breaks, before);
                add(old_index, Kind::Requires, package.pin(plan, old));
            }
        }
    }
}
