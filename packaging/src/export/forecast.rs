//! The scripts that a package will need, told from its rules before anything is built.

use anyhow::{Result, bail, ensure};

use crate::manifest::{Condition, Fact, Literal, Origin};
use crate::outline::{Outline, Rule};
use crate::package::needs::{changes_loader_settings, loader_folders};
use crate::package::{Links, Package};
use crate::pattern::{is_below, split};
use crate::plan::Plan;
use crate::setup::{self, Script, Setup};
use crate::stage::binaries::is_library_name;
use crate::stage::project::Project;
use crate::stage::{self, Content, Entries, Origins};

/// Each doubles the variants of a package's scripts.
const MAX_OPEN_FACTS: usize = 8;

/// What a package has under one condition.
pub struct Variant {
    pub when: Condition,
    pub scripts: Vec<Script>,
    pub links: Links,
}

pub struct Forecast<'a> {
    plan: &'a Plan<'a>,
    origins: Origins<'a>,
    /// The packages of this plan, if they have been built. Then nothing need be guessed for its switches.
    built: &'a [Package<'a>],
    /// The files that have scripts.
    pub foreseen: Vec<String>,
}

impl<'a> Forecast<'a> {
    pub fn new(plan: &'a Plan, project: &'a Project, built: &'a [Package<'a>]) -> Result<Self> {
        Ok(Self { plan, origins: Origins::new(plan, project, None)?, built, foreseen: Vec::new() })
    }

    /// Whether a rule may bring a library that ldconfig has to know.
    fn may_hold_libraries(&self, rule: &Rule, entries: &Entries) -> Result<bool> {
        let folders = loader_folders(self.plan);
        let is_library =
            |path: &str| folders.iter().any(|it| it == split(path).0) && is_library_name(split(path).1);
        let Origin::Installed(template) = &rule.file.origin else {
            let is_code = |it: &stage::Entry| {
                it.content == Content::Unbuilt || it.start(4).is_ok_and(|it| it == b"\x7fELF")
            };
            return Ok(entries.iter().any(|(path, entry)| is_library(path) && is_code(entry)));
        };
        // A name that ends in `.so` is mostly the link for the linker.
        let text = self.plan.layout.expand(if rule.file.moves() { &rule.file.to } else { template });
        let pattern = self.plan.layout.pattern(&rule.file.to)?;
        let has_version = text.contains(".so.") || text.ends_with(".so*");
        Ok((is_library(&text.replace(".so*", ".so")) && has_version)
            || pattern.covers(&format!("{}/libx.so.1", folders[0])))
    }

    pub fn variants(&mut self, package: &Outline) -> Result<Vec<Variant>> {
        let plan = self.plan;
        let built = self.built.iter().find(|it| it.name == package.name);
        let (mut conditions, mut with_libraries) = (Vec::new(), Vec::new());
        for rule in &package.rules {
            let entries = stage::preview(plan, &self.origins, package, |it| std::ptr::eq(it, rule))?;
            let has_libraries = self.may_hold_libraries(rule, &entries)? || changes_loader_settings(&entries);
            let attributes = &rule.file.attributes;
            let has_scripts =
                entries.iter().any(|(path, it)| it.is_ghost() || setup::meaning(path).is_some());
            if has_libraries
                || has_scripts
                || [&attributes.user, &attributes.group, &attributes.caps].iter().any(|it| it.is_some())
            {
                conditions.push(rule.when.clone());
            }
            with_libraries.extend(has_libraries.then_some(&rule.when));
            if built.is_none() {
                self.check_foreseeable(package, rule)?;
            }
        }
        let is_open = |fact: &Fact| super::is_open(plan, fact);
        let scripts = package.table.scripts.all();
        conditions.extend(
            scripts.filter_map(|it| it.when.reduce(|fact| plan.knows(fact).filter(|_| !is_open(fact)))),
        );
        let mut facts = Vec::new();
        conditions
            .iter()
            .flat_map(Condition::facts)
            .for_each(|it| facts.extend((!facts.contains(it)).then(|| it.clone())));
        ensure!(
            facts.len() <= MAX_OPEN_FACTS,
            "the scripts of {} depend on more than 8 switches; split the package",
            package.name
        );

        let mut variants: Vec<Variant> = Vec::new();
        for bits in 0..1 << facts.len() {
            let value =
                |fact: &Fact| facts.iter().position(|it| it == fact).map(|number| bits >> number & 1 == 1);
            let holds = |when: &Condition| when.reduce(|fact| value(fact).or(plan.knows(fact))).is_some();
            let (preview, setup);
            let (entries, runs_ldconfig) =
                match built.filter(|_| facts.iter().all(|it| value(it) == plan.knows(it))) {
                    Some(built) => (&built.entries, built.runs_ldconfig),
                    None => {
                        preview = stage::preview(plan, &self.origins, package, |rule| {
                            conditions.iter().any(|it| it.terms == rule.when.terms) && holds(&rule.when)
                        })?;
                        (&preview, with_libraries.iter().any(|it| holds(it)))
                    }
                };
            setup = Setup::new(plan, package, entries, runs_ldconfig, holds)?;
            self.foreseen.extend(entries.keys().filter(|path| setup::meaning(path).is_some()).cloned());
            let literal =
                |fact: &Fact| vec![Literal { fact: fact.clone(), holds: value(fact) == Some(true) }];
            let when = Condition { terms: facts.iter().map(literal).collect(), offset: 0 };
            variants.push(Variant { when, scripts: setup.scripts(""), links: setup.links() });
        }
        if variants.iter().all(|it| it.scripts == variants[0].scripts && it.links == variants[0].links) {
            variants.truncate(1);
            variants[0].when = Condition::default();
        }
        Ok(variants)
    }

    /// A rule that is there for units and the like must come with their names.
    fn check_foreseeable(&self, package: &Outline, rule: &Rule) -> Result<()> {
        let path = |rule: &Rule| self.plan.layout.expand(&rule.file.to);
        let text = path(rule);
        let bare = text.strip_prefix("/usr").unwrap_or(&text);
        let is_aimed = |folder: &&str| {
            bare == *folder || (split(bare).0 == *folder && bare.contains(crate::pattern::WILDCARDS))
        };
        if let Some(folder) = setup::FOLDERS.map(|it| it.0).into_iter().find(is_aimed)
            && matches!(rule.file.origin, Origin::Installed(_))
            && !rule.file.moves()
        {
            let is_named = |it: &Rule| {
                setup::meaning(&path(it)).is_some() && !path(it).contains(crate::pattern::WILDCARDS)
            };
            if !package
                .rules
                .iter()
                .any(|it| is_named(it) && is_below(folder, path(it).trim_start_matches("/usr")))
            {
                bail!(self.plan.manifest.file.error(
                    rule.offset,
                    format!("an export cannot tell which files {text} stands for, and each needs scripts; give each a rule of its own")
                ));
            }
        }
        Ok(())
    }
}
