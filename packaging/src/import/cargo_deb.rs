//! `[package.metadata.deb]`. cargo-deb's library gives all of it but the assets and the units.

use anyhow::Result;
use cargo_deb::config::ExtendedDescription;
use toml::{Table, Value};

use super::cargo::{Crate, ToolTable};
use super::draft::{Draft, Fill, Place, escape, table};
use super::survey;
use crate::manifest::cargo::CargoManifest;
use crate::pattern::resolve;

const KNOWN: [&str; 31] = [
    "name",
    "maintainer",
    "copyright",
    "license-file",
    "depends",
    "pre-depends",
    "recommends",
    "suggests",
    "enhances",
    "conflicts",
    "breaks",
    "replaces",
    "provides",
    "extended-description",
    "extended-description-file",
    "section",
    "revision",
    "conf-files",
    "assets",
    "maintainer-scripts",
    "features",
    "default-features",
    "profile",
    "systemd-units",
    "separate-debug-symbols",
    "dbgsym",
    "compress-debug-symbols",
    "priority",
    "changelog",
    "preserve-symlinks",
    "homepage",
];

pub fn import(it: &Crate, table: &ToolTable, draft: &mut Draft) -> Result<()> {
    let (about, name) = (&it.about, draft.name());
    let place = |draft: &Draft, key: &str| table.place(it, draft, key, None);
    table.note_others(it, draft, &KNOWN);
    if about.priority != "optional" {
        draft.note(&place(draft, "priority"), "the priority is always `optional`");
    }
    if about.changelog.is_some() {
        draft.note(
            &place(draft, "changelog"),
            "Debian's changelog is written from `project.changelog`; move the entries there",
        );
    }
    if table.fields.get("preserve-symlinks") == Some(&true.into()) {
        draft.note(
            &place(draft, "preserve-symlinks"),
            "an asset that is itself a link is packaged as its file; write a `link` rule for it",
        );
    }
    let description = match &about.extended_description {
        ExtendedDescription::String(text) => Some(text.clone()),
        ExtendedDescription::File(path) => Some(survey::read(&it.folder, &path.to_string_lossy())),
        _ => None,
    };
    draft.package(&name).set_some("description", description);
    draft
        .package(&name)
        .set_some("section", about.section.as_deref().filter(|it| crate::manifest::is_name(it)));
    draft.project().set_some("release", table.fields.text("revision").filter(|it| !it.is_empty()));

    let relations = [
        ("pre-depends", "pre_requires", about.pre_depends.as_ref()),
        ("depends", "requires", Some(&about.wildcard_depends)),
        ("recommends", "recommends", about.recommends.as_ref()),
        ("suggests", "suggests", about.suggests.as_ref()),
        ("enhances", "enhances", about.enhances.as_ref()),
        ("conflicts", "conflicts", about.conflicts.as_ref()),
        ("breaks", "breaks", about.breaks.as_ref()),
        ("replaces", "replaces", about.replaces.as_ref()),
        ("provides", "provides", about.provides.as_ref()),
    ];
    for (key, field, list) in relations {
        for item in
            list.iter().flat_map(|it| it.split(',')).map(str::trim).filter(|it| !["", "$auto"].contains(it))
        {
            // The names are Debian's.
            draft.add_relation(&name, &place(draft, key), field, item, "format=deb");
        }
    }

    draft.build().set_some("profile", table.fields.text("profile"));
    let mut features = CargoManifest::read(&it.folder)?.default_features();
    features.retain(|_| !it.build.default_features);
    features.iter().for_each(|feature| draft.tables.at("switch").at(feature).set("default", false));
    for feature in &it.build.features {
        match feature.contains('/') || feature == "default" {
            true => draft.build().push("args", format!("--features={feature}")),
            false => draft.tables.at("switch").at(feature).set("default", true),
        }
    }

    let automatic = Value::from(vec!["$auto"]);
    for (number, asset) in
        table.fields.get("assets").unwrap_or(&automatic).as_array().into_iter().flatten().enumerate()
    {
        add_asset(it, table, draft, &table.place(it, draft, "assets", Some(number)), asset);
    }
    let scripts = about.maintainer_scripts_rel_path.as_ref().map(|folder| it.folder.join(folder));
    if let Some(folder) = scripts.as_ref().and_then(|it| draft.project_path(it, ".")) {
        super::debian::add_scripts(draft, &name, &[format!("{folder}/{name}."), format!("{folder}/")]);
    }
    let units = table
        .fields
        .get("systemd-units")
        .map(|it| it.as_array().cloned().unwrap_or_else(|| vec![it.clone()]));
    for units in units.iter().flatten().filter_map(Value::as_table) {
        add_units(it, table, draft, units);
    }
    Ok(())
}

fn add_asset(it: &Crate, tool: &ToolTable, draft: &mut Draft, place: &Place, asset: &Value) {
    let field = |number: usize, key: &str| asset.get(number).or(asset.get(key)).and_then(Value::as_str);
    let Some(to) = field(1, "dest") else {
        it.add_outputs(draft);
        let (name, readme) = (
            draft.name(),
            it.about.readme_rel_path.as_ref().and_then(|path| draft.project_path(&it.folder, path.to_str()?)),
        );
        return readme.into_iter().for_each(|path| draft.package(&name).push("docs", path));
    };
    let origin = match field(usize::MAX, "link_name").or(field(usize::MAX, "link-name")) {
        Some(target) => Some(table! { "link" => escape(target) }),
        None => field(0, "source").and_then(|source| it.origin(draft, place, source)),
    };
    let Some(mut rule) = origin else { return };
    rule.set_some("mode", field(2, "mode").and_then(|it| i64::from_str_radix(it, 8).ok()));
    let path = resolve(
        "",
        &format!(
            "{to}/{}",
            if to.ends_with('/') { crate::pattern::split(field(0, "source").unwrap_or("")).1 } else { "" }
        ),
    );
    let is_listed = it.about.conf_files.iter().any(|it| resolve("", it) == path);
    rule.set_some("config", (is_listed && !path.starts_with("/etc/")).then_some(true));
    rule.set_some("when", Some(tool.only).filter(|it| !it.is_empty()));
    Crate::add_asset(draft, place, rule, to);
}

/// The files are named as debhelper has them: `PACKAGE.UNIT.service`, `UNIT.service`, or just `service`.
fn add_units(it: &Crate, tool: &ToolTable, draft: &mut Draft, units: &Table) {
    let (name, place) = (draft.name(), tool.place(it, draft, "systemd-units", None));
    let default_folder =
        it.about.maintainer_scripts_rel_path.as_ref().and_then(|it| it.to_str()).unwrap_or("systemd");
    let Some(folder) = draft.project_path(&it.folder, units.text("unit-scripts").unwrap_or(default_folder))
    else {
        return draft.note(&place, "the units are left out: they lie outside the project");
    };
    let (unit, flag) = (units.text("unit-name"), |key: &str| units.get(key).and_then(Value::as_bool));
    for kind in ["service", "socket", "timer", "path", "mount", "target", "tmpfile", "sysusers"] {
        for at in ["", "@"] {
            let stems = [&it.about.deb_name, &it.about.cargo_crate_name].into_iter().flat_map(|package| {
                [unit.map(|unit| format!("{package}{at}.{unit}.")), Some(format!("{package}{at}."))]
            });
            let stems = stems
                .chain([unit.map(|unit| format!("{unit}{at}.")), at.is_empty().then(String::new)])
                .flatten();
            let Some(from) =
                stems.map(|stem| format!("{folder}/{stem}{kind}")).find(|it| draft.root.join(it).is_file())
            else {
                continue;
            };
            let stem = unit.filter(|_| kind != "sysusers").unwrap_or(&name);
            let to = match kind {
                "tmpfile" => format!("/usr/lib/tmpfiles.d/{stem}.conf"),
                "sysusers" => format!("/usr/lib/sysusers.d/{stem}.conf"),
                _ => format!("/usr/lib/systemd/system/{stem}{at}.{kind}"),
            };
            let mut rule = table! { "from" => from, "mode" => 0o644 };
            rule.set_some("when", Some(tool.only).filter(|it| !it.is_empty()));
            Crate::add_asset(draft, &place, rule, &to);
            let restarts =
                flag("restart-after-upgrade") != Some(false) || flag("stop-on-upgrade") != Some(false);
            for (option, is_on) in [
                ("enable", flag("enable") != Some(false)),
                ("start", flag("start") != Some(false)),
                ("restart", restarts),
            ] {
                if !is_on && !to.ends_with(".conf") {
                    draft.package(&name).at("services").at(crate::pattern::split(&to).1).set(option, false);
                }
            }
        }
    }
}
