//! Metadata for cargo-generate-rpm and cargo-deb. Both take their files from `stage --destdir`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Exported, header};
use crate::format::deb;
use crate::manifest::{Origin, Role};
use crate::outline::{Kind, Outline};
use crate::pattern::WILDCARDS;
use crate::plan::Plan;
use crate::stage::project::Project;
use crate::stage::{self, Content, Entry, Origins};
use crate::target::Format;

fn staging_folder(plan: &Plan) -> String {
    format!("target/{}-root", plan.target.name)
}

/// The source and destination of each asset, and its attributes. A pattern's destination is its folder.
fn assets(plan: &Plan, project: &Project, package: &Outline) -> Result<Vec<(String, String, Entry)>> {
    ensure!(plan.manifest.build.cargo, "this export is for projects that cargo builds");
    let (origins, mut assets) = (Origins::new(plan, project, None)?, Vec::new());
    for rule in &package.rules {
        let mut entries = stage::preview(plan, &origins, package, |it| std::ptr::eq(it, rule))?;
        let to = plan.layout.expand(&rule.file.to);
        if matches!(rule.file.origin, Origin::Installed(_)) && to.contains(WILDCARDS) {
            entries.entry(to).or_insert(Entry::new(Content::Unbuilt)).apply(&rule.file.attributes, false);
        }
        for (path, mut entry) in entries.into_iter().filter(|(_, it)| !it.is_folder() && !it.is_ghost()) {
            let is_program = matches!(&rule.file.origin, Origin::Cargo(name) if !name.ends_with(".a") && !name.contains('/'));
            if !entry.has_fixed_mode && !matches!(entry.content, Content::File(_)) {
                entry.mode = if is_program { 0o755 } else { 0o644 };
            }
            let fixed = path.split(WILDCARDS).next().unwrap_or_default();
            let destination = if fixed == path { fixed } else { fixed.trim_end_matches(|c| c != '/') };
            assets.push((staging_folder(plan) + &path, destination.to_owned(), entry));
        }
    }
    Ok(assets)
}

/// `tool` is cargo's subcommand, and the name of its table in Cargo.toml.
fn document(plan: &Plan, file: &str, tool: &str, usage: &str, variants: &Value) -> Result<Vec<Exported>> {
    let has_scripts = |it: &Outline| {
        it.table.scripts.all().next().is_some() || !it.table.users.is_empty() || !it.table.upgrades.is_empty()
    };
    if let Some(package) = plan.packages.iter().find(|it| has_scripts(it)) {
        anyhow::bail!(
            "this export carries no scripts, accounts or upgrades, and {} has some; export a spec or debian/",
            package.key
        );
    }
    let (target, folder) = (&plan.target.name, staging_folder(plan));
    let tables = toml::to_string(&json!({ "package": { "metadata": { tool: { "variants": variants } } } }))?;
    let steps = format!(
        "# Append this file to Cargo.toml, then run:\n#   ucx-pack stage --target {target} --destdir {folder}\n\
         #   cargo {tool} {usage}\n"
    );
    Ok(vec![Exported::new(file, format!("{}{steps}\n{tables}", header()))])
}

pub fn generate_rpm(plan: &Plan, project: &Project) -> Result<Vec<Exported>> {
    let mut tables = json!({});
    for package in &plan.packages {
        let assets = assets(plan, project, package)?;
        let libdir = plan.layout.get("libdir");
        let has_libraries = assets
            .iter()
            .any(|(_, to, _)| to.rsplit_once('/').is_some_and(|it| it.0 == libdir && it.1.contains(".so.")));
        let asset = |(source, dest, entry): (String, String, Entry)| {
            let config =
                if entry.role == Some(Role::Config) { json!("noreplace") } else { json!(entry.is_config()) };
            let (mode, doc) = (format!("{:o}", entry.mode), entry.role == Some(Role::Doc));
            let mut asset =
                json!({ "source": source, "doc": doc, "dest": dest, "mode": mode, "config": config });
            for (field, value) in [("user", entry.user), ("group", entry.group), ("caps", entry.caps)] {
                value.into_iter().for_each(|value| asset[field] = value.into());
            }
            asset
        };
        let mut table = json!({
            "name": package.name,
            "version": plan.version.packaged(),
            "release": plan.release(),
            "license": package.license(plan),
            "summary": *package.table.summary,
            "require-sh": has_libraries,
            "assets": assets.into_iter().map(asset).collect::<Value>(),
        });
        for script in ["post_install_script", "post_uninstall_script"].into_iter().filter(|_| has_libraries) {
            table[script] = "/sbin/ldconfig || :".into();
        }
        for link in &package.links {
            let (field, relation) = (link.kind.max(Kind::Requires).field(Format::Rpm), &link.relation.0[0]);
            ensure!(
                link.relation.0.len() == 1,
                "cargo-generate-rpm has no alternatives, as in `{}`",
                link.relation
            );
            let bound =
                relation.bound.as_ref().map(|(comparison, it)| format!("{} {it}", comparison.symbol()));
            let slot = &mut table[field.to_lowercase()][&relation.name];
            let bounds: Vec<_> = slot.as_str().into_iter().chain([bound.as_deref().unwrap_or("*")]).collect();
            *slot = bounds.join(", ").into();
        }
        tables[package.key.replace(['.', '+'], "_")] = table;
    }
    document(
        plan,
        "generate-rpm.toml",
        "generate-rpm",
        "--variant PACKAGE   (which packs a link as a copy)",
        &tables,
    )
}

pub fn cargo_deb(plan: &Plan, project: &Project) -> Result<Vec<Exported>> {
    let mut variants = json!({});
    for package in &plan.packages {
        let assets = assets(plan, project, package)?
            .into_iter()
            .map(|(source, to, it)| json!([source, to[1..], format!("{:o}", it.mode)]));
        let mut table = json!({
            "name": package.name,
            "revision": plan.release(),
            "maintainer": *plan.manifest.project.maintainer,
            "section": package.section(),
            "extended-description": package.description(),
            "preserve-symlinks": true,
            "assets": assets.collect::<Value>(),
        });
        for kind in Kind::ALL {
            let links = deb::field(package.links.iter().map(|link| (link.kind, &link.relation)), kind);
            let items: Vec<_> =
                (kind == Kind::Requires).then(|| "$auto".to_owned()).into_iter().chain(links).collect();
            if !items.is_empty() {
                table[kind.field(Format::Deb).to_lowercase()] = items.join(", ").into();
            }
        }
        variants[&**package.key] = table;
    }
    document(plan, "cargo-deb.toml", "deb", "--no-build --variant PACKAGE", &variants)
}
