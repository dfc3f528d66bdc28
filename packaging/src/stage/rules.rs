//! What one rule of the manifest stands for.

use anyhow::{Context, Result, bail, ensure};

use super::project::Project;
use super::{Content, Entry};
use crate::compile::Built;
use crate::diagnostic::unknown;
use crate::manifest::{FileRule, Origin, Template};
use crate::pattern::{Pattern, WILDCARDS, split};
use crate::plan::Plan;

pub struct Item {
    pub path: String,
    pub entry: Entry,
    pub installed_at: Option<String>,
}

/// The patterns that no package takes. Each system makes its own index of info pages.
pub fn exclusions(plan: &Plan) -> Vec<Template> {
    plan.manifest.build.exclude.iter().cloned().chain([Template::below("infodir", "dir")]).collect()
}

/// The places that files come from. Without a build, one that would be built is known by its name alone.
pub struct Origins<'a> {
    plan: &'a Plan<'a>,
    project: &'a Project<'a>,
    built: Option<&'a Built<'a>>,
    excluded: Vec<Pattern>,
}

/// Entries by their name below what the rule names, or below the last folder before its wildcard.
type Named = Vec<(String, Entry)>;

impl<'a> Origins<'a> {
    pub fn new(plan: &'a Plan, project: &'a Project, built: Option<&'a Built>) -> Result<Self> {
        let excluded = exclusions(plan).iter().map(|it| plan.layout.pattern(it)).collect::<Result<_>>()?;
        Ok(Self { plan, project, built, excluded })
    }

    pub fn excludes(&self, path: &str) -> bool {
        self.excluded.iter().any(|pattern| pattern.covers(path))
    }

    pub fn items(&self, rule: &FileRule) -> Result<Vec<Item>> {
        let layout = &self.plan.layout;
        let to = layout.expand(&rule.to);
        let mut installed_base = None;
        let one = |content| (None, vec![(String::new(), Entry::new(content))]);
        // With the name that the origin keeps in a folder.
        let (name, named): (Option<String>, Named) = match &rule.origin {
            Origin::Cargo(name) => self.of_cargo(name)?,
            Origin::Project(from) => self.of_project(from, rule.optional)?,
            Origin::Template(from) => match self.project.read(from) {
                Err(_) if self.built.is_none() => one(Content::Unbuilt),
                file => one(Content::Bytes(layout.fill(file?.text).into())),
            },
            Origin::Text(text) => one(Content::Bytes(layout.expand(text).into())),
            Origin::Link(target) => one(Content::Link(layout.expand(target))),
            Origin::Folder => one(Content::Folder),
            &Origin::Ghost { is_folder } => one(Content::Ghost { is_folder }),
            Origin::Installed(template) => {
                let pattern = layout.pattern(template)?;
                let named = self.of_installed(&pattern);
                let is_excused = rule.optional || self.built.is_none();
                ensure!(
                    is_excused || !named.is_empty(),
                    "the build installed nothing at {}",
                    layout.expand(template)
                );
                installed_base = Some(pattern.base().to_owned());
                (pattern.is_literal().then(|| split(&pattern.start).1.to_owned()), named)
            }
        };
        let top = match (&installed_base, name) {
            (Some(base), _) if !rule.moves() => base.clone(),
            (_, Some(name)) if rule.is_into => format!("{to}/{name}"),
            _ => to,
        };
        let below =
            |top: &str, name: &str| if name.is_empty() { top.to_owned() } else { format!("{top}/{name}") };
        let item = |(name, entry): (String, Entry)| Item {
            path: below(&top, &name),
            installed_at: installed_base.as_ref().map(|base| below(base, &name)),
            entry,
        };
        let mut items: Vec<_> = named.into_iter().map(item).collect();
        for template in &rule.exclude {
            let pattern = layout.pattern(template)?;
            items.retain(|it| !pattern.covers(&it.path));
        }
        // A pattern that covers all of a rule is there for what the rules leave over.
        let applying: Vec<_> =
            self.excluded.iter().filter(|it| !items.iter().all(|item| it.covers(&item.path))).collect();
        items.retain(|item| !applying.iter().any(|it| it.covers(&item.path)));
        Ok(items)
    }

    fn unbuilt(pattern: &str) -> (Option<String>, Named) {
        let known = (!pattern.contains(WILDCARDS)).then(|| (String::new(), Entry::new(Content::Unbuilt)));
        (Some(split(pattern).1.to_owned()), Vec::from_iter(known))
    }

    fn of_cargo(&self, name: &str) -> Result<(Option<String>, Named)> {
        let Some(built) = self.built else { return Ok(Self::unbuilt(name)) };
        if let Some(pattern) = name.strip_prefix("out/") {
            for folder in &built.cargo.script_outputs {
                if let Some(found) = self.project.select(folder, pattern)? {
                    return self.read(pattern, found);
                }
            }
            bail!("no build script of the project wrote {pattern} into its OUT_DIR");
        }
        let artifacts = &built.cargo.artifacts;
        let path = artifacts
            .get(name)
            .with_context(|| unknown("output of cargo", name, artifacts.keys().map(|it| &**it)))?;
        Ok((Some(name.to_owned()), vec![(String::new(), Entry::on_disk(path, &path.metadata()?)?)]))
    }

    fn of_project(&self, from: &str, is_optional: bool) -> Result<(Option<String>, Named)> {
        match self.project.find(from)? {
            Some(found) => self.read(from, found),
            None if is_optional => Ok((None, Vec::new())),
            None if self.built.is_none() => Ok(Self::unbuilt(from)),
            None => bail!(self.project.lacks(from)),
        }
    }

    fn read(&self, from: &str, found: super::project::Selection) -> Result<(Option<String>, Named)> {
        let named = found.paths.into_iter().map(|(name, path)| Ok((name, self.project.entry(&path)?)));
        let name = Some(split(from).1).filter(|name| !found.is_pattern && *name != ".");
        Ok((name.map(str::to_owned), named.collect::<Result<_>>()?))
    }

    fn of_installed(&self, pattern: &Pattern) -> Named {
        let Some(built) = self.built else {
            return Self::unbuilt(if pattern.is_literal() { "" } else { "*" }).1;
        };
        let candidates = built.installed.range(pattern.start.clone()..);
        let found =
            candidates.take_while(|it| it.0.starts_with(&pattern.start)).filter(|it| pattern.covers(it.0));
        let name = |path: &str| path[pattern.base().len()..].trim_start_matches('/').to_owned();
        found.map(|(path, entry)| (name(path), entry.clone())).collect()
    }
}
