//! A cargo project: `init`, and what both of its importers share. cargo-deb's library reads the crate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cargo_deb::config::BuildOptions;
use cargo_deb::listener::NoOpListener;
use cargo_deb::{BuildEnvironment, PackageConfig};
use serde::Deserialize;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::draft::{Draft, Fill, Place, table};
use super::{cargo_deb as deb, generate_rpm, survey};
use crate::diagnostic::SourceFile;
use crate::manifest::cargo::CargoManifest;
use crate::pattern::split;
use crate::process;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Member>,
    workspace_root: PathBuf,
    workspace_default_members: Vec<String>,
}

#[derive(Deserialize)]
pub struct Member {
    id: String,
    name: String,
    version: String,
    manifest_path: PathBuf,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
    #[serde(default, rename = "required-features")]
    required_features: Vec<String>,
}

/// The crate that is packaged, or the first with a program of a workspace that has no root package.
pub struct Crate {
    pub folder: PathBuf,
    pub file: SourceFile,
    pub about: PackageConfig,
    pub build: BuildEnvironment,
    /// Those that the build makes.
    members: Vec<Member>,
    /// The programs of the workspace's other packages, with each package.
    others: Vec<(String, String)>,
}

impl Crate {
    fn read(folder: &Path, variant: Option<&str>) -> Result<(Self, Draft)> {
        let json = process::output(crate::compile::cargo::command(folder).args([
            "metadata",
            "--no-deps",
            "--format-version=1",
        ]))?;
        let Metadata { packages, workspace_root, workspace_default_members } = serde_json::from_slice(&json)?;
        let is_own = |it: &Member| it.manifest_path.parent() == Some(folder);
        let has_own = packages.iter().any(is_own);
        let is_built = |it: &Member| {
            it.outputs().next().is_some()
                && if has_own { is_own(it) } else { workspace_default_members.contains(&it.id) }
        };
        let (mut members, others): (Vec<_>, Vec<_>) = packages.into_iter().partition(is_built);
        members.sort_by_key(|it| !folder.ends_with(&it.name));
        let first = members.first().context(
            "this crate has no program and no C library to package; run this in the folder of one that has",
        )?;

        let options = BuildOptions {
            manifest_path: Some(&first.manifest_path),
            config_variant: variant,
            ..BuildOptions::default()
        };
        let (build, mut packages) = BuildEnvironment::from_manifest(options, &NoOpListener)
            .context("cargo-deb cannot read the crate")?;
        let about = packages.pop().context("cargo-deb found no package")?;
        let mut draft = Draft::new(workspace_root.canonicalize()?);
        let name = draft.set_name(&about.deb_name);
        draft.build().set("cargo", true);
        draft.need_program("gcc", "cc");
        if folder != draft.root {
            let member = draft.project_path(folder, ".");
            draft.build().set_some("crate", member);
        } else if !has_own && CargoManifest::read(folder)?.version().is_none() {
            draft.project().set("version", &*first.version);
        }
        let project = draft.project();
        project.set_some("license", about.license_identifier.as_ref().map(|it| it.replace('/', " OR ")));
        project.set_some("maintainer", about.maintainer.as_deref());
        project.set_some("copyright", about.copyright.as_deref());
        project.set_some(
            "url",
            about.homepage.as_deref().or(about.documentation.as_deref()).or(about.repository.as_deref()),
        );
        let folder = first.manifest_path.with_file_name("");
        let license =
            about.license_file_rel_path.as_ref().and_then(|it| draft.project_path(&folder, it.to_str()?));
        draft.project().set_some("license_file", license);
        if !about.description.starts_with("[generated") {
            draft
                .package(&name)
                .set("summary", survey::summary(&name, &about.description.replace('\n', " ")));
            draft.package(&name).set("description", &*about.description);
        }
        let others =
            others.iter().flat_map(|it| it.outputs().map(|output| (output.0, it.name.clone()))).collect();
        Ok((
            Self { file: SourceFile::read(&first.manifest_path)?, folder, about, build, members, others },
            draft,
        ))
    }

    /// Takes every program and C library that the build makes, and returns the programs' paths.
    pub fn add_outputs(&self, draft: &mut Draft) -> Vec<String> {
        let (name, mut programs) = (draft.name(), Vec::new());
        for (file, target) in self.members.iter().flat_map(Member::outputs) {
            let is_program = file == target.name;
            let mut rule =
                table! { "cargo" => &*file, "to" => if is_program { "{bindir}/" } else { "{libdir}/" } };
            if !target.required_features.is_empty() {
                if self.members.len() > 1 || target.required_features.iter().any(|it| it.contains('/')) {
                    draft.remark(format!(
                        "{file} is left out: it needs the features {}",
                        target.required_features.join(", ")
                    ));
                    continue;
                }
                rule.set("when", target.required_features.join(" "));
            }
            draft.package(&name).push("files", rule);
            programs.extend(is_program.then(|| format!("/usr/bin/{file}")));
        }
        programs
    }

    /// The line of a key below `[package.metadata]`, and of an item if that is a list.
    pub fn place(&self, draft: &Draft, keys: &[&str], item: Option<usize>) -> Place {
        let document = DeTable::parse(&self.file.text).map(|it| DeValue::Table(it.into_inner()));
        let (mut value, mut offset) = (document.as_ref().ok(), 0);
        for key in ["package", "metadata"].iter().chain(keys) {
            let Some(found) = value.and_then(|it| it.get(*key)) else { break };
            (value, offset) = (Some(found.get_ref()), found.span().start);
        }
        let offset = item.and_then(|it| value?.get(it)).map_or(offset, |it| it.span().start);
        draft.place(&self.file.path, self.file.text[..offset].matches('\n').count() + 1)
    }

    /// The start of a rule for an asset, which is cargo's or the project's.
    pub fn origin(&self, draft: &mut Draft, place: &Place, source: &str) -> Option<Table> {
        let parts: Vec<_> = source.split('/').skip_while(|it| [".", ".."].contains(it)).collect();
        let is_profile = |it: &&str| *it == "release" || Some(*it) == draft.build().text("profile");
        if let Some(at) = parts.iter().take(3).position(is_profile).filter(|_| parts[0] == "target") {
            if at == 2 {
                draft.note(
                    place,
                    format!("the program is built for the package's own target, not for {}", parts[1]),
                );
            }
            return match &parts[at + 1..] {
                ["build", _, "out", rest @ ..] => {
                    Some(table! { "cargo" => format!("out/{}", rest.join("/")) })
                }
                [name] if self.members.iter().flat_map(Member::outputs).any(|it| it.0 == *name) => {
                    Some(table! { "cargo" => *name })
                }
                rest => {
                    let name = rest.last()?;
                    let other = self.others.iter().find(|it| it.0 == *name && rest.len() == 1);
                    match other {
                        Some((_, package)) => {
                            [&self.about.cargo_crate_name, package]
                                .into_iter()
                                .for_each(|it| draft.build().push("args", format!("--package={it}")));
                        }
                        None => draft
                            .note(place, format!("{source} is left out: cargo does not report it as built")),
                    }
                    other.map(|_| table! { "cargo" => *name })
                }
            };
        }
        // cargo-generate-rpm also looks from the workspace's folder.
        let exists = |it: &String| {
            glob::glob(&format!("{}/{it}", glob::Pattern::escape(&draft.root.to_string_lossy())))
                .is_ok_and(|mut it| it.next().is_some())
        };
        let candidates = [&self.folder, &draft.root].map(|folder| draft.project_path(folder, source));
        let path = candidates.iter().flatten().find(|it| exists(it)).cloned();
        let path = path.or_else(|| {
            let reason = if candidates[0].is_some() {
                "does not exist yet; add the command that makes it to `build.commands`"
            } else {
                "is left out: it lies outside the project"
            };
            draft.note(place, format!("{source} {reason}"));
            candidates[0].clone()
        });
        path.map(|it| table! { "from" => it })
    }

    /// Adds a rule for an asset. Where the other tool's table had one for the same place, the two are joined.
    pub fn add_asset(draft: &mut Draft, place: &Place, mut rule: Table, to: &str) {
        let source = rule.text("cargo").or(rule.text("from")).unwrap_or_default().to_owned();
        let is_pattern = source.contains(crate::pattern::WILDCARDS);
        let to = if to.ends_with('/') && !is_pattern {
            format!("{to}{}", split(&source).1)
        } else {
            to.to_owned()
        };
        let mut whole = std::mem::take(&mut rule).into_iter();
        rule.extend(whole.next());
        rule.set("to", draft.own_destination(&to));
        rule.extend(whole);
        let name = draft.name();
        let is_same = |it: &&mut Table| {
            ["to", "cargo", "from", "link"].iter().all(|key| it.get(*key) == rule.get(*key))
        };
        let known = draft.package(&name).get_mut("files").and_then(Value::as_array_mut);
        match known.into_iter().flatten().filter_map(Value::as_table_mut).find(is_same) {
            Some(known) if ["mode", "user", "group"].iter().all(|key| known.get(*key) == rule.get(*key)) => {
                rule.remove("when");
                known.remove("when");
                known.extend(rule);
            }
            _ => draft.add_rule(&name, place, rule),
        }
    }
}

impl Member {
    /// The file of each program and C library.
    fn outputs(&self) -> impl Iterator<Item = (String, &Target)> {
        self.targets.iter().filter_map(|target| match &target.kind {
            kinds if kinds.iter().any(|it| it == "bin") => Some((target.name.clone(), target)),
            kinds if kinds.iter().any(|it| it == "cdylib") => {
                Some((format!("lib{}.so", target.name.replace('-', "_")), target))
            }
            _ => None,
        })
    }
}

pub fn init(folder: &Path, args: &[String]) -> Result<Draft> {
    let (it, mut draft) = Crate::read(folder, None)?;
    let (name, files) = (draft.name(), survey::files(&draft.root)?);
    args.iter().for_each(|word| draft.build().push("args", super::draft::escape(word)));
    let programs = it.add_outputs(&mut draft);
    let mut taken = Vec::new();
    for file in files.iter().filter(|it| !it.contains("test") && !it.contains("example")) {
        let base = split(file).1;
        let (stem, extension) = base.rsplit_once('.').unwrap_or((base, ""));
        let is_program = |name: &str| programs.iter().any(|it| split(it).1 == name);
        let is_about = programs.iter().any(|it| stem.starts_with(split(it).1));
        let to = match extension {
            "1" | "5" | "7" | "8" if is_about && survey::read(&draft.root, file).contains(".TH") => {
                format!("{{mandir}}/man{extension}/{base}")
            }
            "bash" if is_program(stem) && file.contains("complet") => {
                format!("{{datadir}}/bash-completion/completions/{stem}")
            }
            "fish" if is_program(stem) && file.contains("complet") => {
                format!("{{datadir}}/fish/vendor_completions.d/{base}")
            }
            "" if base.strip_prefix('_').is_some_and(is_program) => {
                format!("{{datadir}}/zsh/site-functions/{base}")
            }
            _ => continue,
        };
        if !taken.contains(&to) {
            draft.package(&name).push("files", table! { "from" => &**file, "to" => &*to, "mode" => 0o644 });
            taken.push(to);
        }
    }
    survey::add_units(&mut draft, &files, &programs);
    survey::add_documents(&mut draft, &files, it.members[0].version.parse().ok().as_ref());
    Ok(draft)
}

/// One tool's table, with the fields of a variant in place of the common ones.
pub struct ToolTable {
    tool: &'static str,
    variant: Option<String>,
    own: Table,
    pub fields: Table,
    /// Where both tools have a table, what each has alone is for its own format.
    pub only: &'static str,
}

impl ToolTable {
    fn new(metadata: &Value, tool: &'static str, variant: Option<&str>, only: &'static str) -> Option<Self> {
        let mut fields = metadata.get(tool)?.as_table()?.clone();
        let own = variant.and_then(|it| fields.get("variants")?.get(it)?.as_table().cloned());
        fields.extend(own.clone().unwrap_or_default());
        Some(Self {
            tool,
            variant: variant.filter(|_| own.is_some()).map(str::to_owned),
            own: own.unwrap_or_default(),
            fields,
            only,
        })
    }

    pub fn place(&self, it: &Crate, draft: &Draft, key: &str, item: Option<usize>) -> Place {
        match self.variant.as_deref().filter(|_| self.own.contains_key(key)) {
            Some(variant) => it.place(draft, &[self.tool, "variants", variant, key], item),
            None => it.place(draft, &[self.tool, key], item),
        }
    }

    /// Notes each field that is not one of `known`, and the variants that were not taken.
    pub fn note_others(&self, it: &Crate, draft: &mut Draft, known: &[&str]) {
        for (key, value) in self.fields.iter().filter(|(key, _)| !known.contains(&&***key)) {
            let variants = value
                .as_table()
                .into_iter()
                .flat_map(Table::keys)
                .filter(|it| Some(*it) != self.variant.as_ref());
            match &**key {
                "variants" => variants.for_each(|name| {
                    let place = it.place(draft, &[self.tool, key, name], None);
                    draft.note(&place, format!("the variant {name} is left out; import it with --variant into a manifest of its own"));
                }),
                _ => draft.note(&self.place(it, draft, key, None), format!("`{key}` has no counterpart in a manifest")),
            }
        }
    }
}

pub fn import(folder: &Path, variant: Option<&str>) -> Result<Draft> {
    let document: Table = SourceFile::read(&folder.join("Cargo.toml"))?.parse_toml()?;
    let metadata =
        document.get("package").and_then(|it| it.get("metadata")).cloned().unwrap_or(Value::Boolean(false));
    let has_both = metadata.get("deb").is_some() && metadata.get("generate-rpm").is_some();
    let only = |format| if has_both { format } else { "" };
    let for_deb = ToolTable::new(&metadata, "deb", variant, only("format=deb"));
    let for_rpm = ToolTable::new(&metadata, "generate-rpm", variant, only("format=rpm"));
    match [&for_deb, &for_rpm] {
        [None, None] => bail!(
            "Cargo.toml has neither [package.metadata.deb] nor [package.metadata.generate-rpm]\nfix: run `init`"
        ),
        tables if variant.is_some() && tables.into_iter().flatten().all(|it| it.variant.is_none()) => {
            bail!("Cargo.toml has no variant of that name")
        }
        _ => {}
    }
    let (it, mut draft) = Crate::read(folder, for_deb.as_ref().and_then(|it| it.variant.as_deref()))?;
    if let Some(name) = for_rpm.as_ref().filter(|_| for_deb.is_none()).and_then(|it| it.fields.text("name")) {
        let old = draft.name();
        let package = draft.tables.at("package").remove(&old);
        let name = draft.set_name(name);
        draft.tables.at("package").set_some(&name, package);
    }
    for_deb.iter().try_for_each(|table| deb::import(&it, table, &mut draft))?;
    for_rpm.iter().for_each(|table| generate_rpm::import(&it, table, &mut draft));
    Ok(draft)
}
