//! `[package.metadata.generate-rpm]`.

use toml::Value;

use super::cargo::{Crate, ToolTable};
use super::draft::{Draft, Fill, table};
use super::survey;

const RELATIONS: [&str; 8] =
    ["requires", "obsoletes", "conflicts", "provides", "recommends", "supplements", "suggests", "enhances"];
const SCRIPTS: [(&str, &str); 5] = [
    ("pre_install_script", "pre"),
    ("post_install_script", "post"),
    ("pre_uninstall_script", "preun"),
    ("post_uninstall_script", "postun"),
    ("post_trans_script", "posttrans"),
];
const OTHERS: [&str; 10] =
    ["name", "version", "license", "summary", "url", "release", "epoch", "assets", "auto-req", "require-sh"];

pub fn import(it: &Crate, tool: &ToolTable, draft: &mut Draft) {
    let (name, fields) = (draft.name(), &tool.fields);
    tool.note_others(it, draft, &[&OTHERS[..], &RELATIONS, &SCRIPTS.map(|it| it.0)].concat());
    if fields.text("name").is_some_and(|it| it != name) {
        draft.note(
            &tool.place(it, draft, "name", None),
            format!("the package is called {name} in both formats"),
        );
    }
    for key in ["version", "license", "url", "release", "epoch"] {
        draft.project().set_some(key, fields.get(key).cloned());
    }
    draft.package(&name).set_some("summary", fields.text("summary"));
    if fields.text("auto-req").is_some_and(|it| ["no", "disabled"].contains(&it)) {
        let advice =
            "libraries are required all the same; to leave them out, set `project.ignore_requires = [\"*\"]`";
        draft.note(&tool.place(it, draft, "auto-req", None), advice);
    }
    for field in RELATIONS {
        let place = tool.place(it, draft, field, None);
        for (other, bounds) in fields.get(field).and_then(Value::as_table).into_iter().flatten() {
            for bound in bounds.as_str().unwrap_or("*").split(',') {
                draft.add_relation(
                    &name,
                    &place,
                    field,
                    &format!("{other} {}", bound.trim().trim_matches('*')),
                    "format=rpm",
                );
            }
        }
    }
    for (key, slot) in SCRIPTS {
        let Some(text) = fields.text(key) else { continue };
        let file = draft.project_path(&it.folder, text).filter(|path| draft.root.join(path).is_file());
        let script = file.map_or_else(|| Value::from(text), |path| table! { "file" => path }.into());
        draft.package(&name).at("scripts").at("rpm").set(slot, script);
        if tool.only.is_empty() {
            draft.note(&tool.place(it, draft, key, None), super::spec::ONE_FORMAT);
        }
    }
    for (number, asset) in fields.get("assets").and_then(Value::as_array).into_iter().flatten().enumerate() {
        let (place, text) = (tool.place(it, draft, "assets", Some(number)), |key: &str| {
            asset.get(key).and_then(Value::as_str)
        });
        let Some((source, to)) = text("source").zip(text("dest")) else {
            draft.note(&place, "this asset is left out: it lacks `source` or `dest`");
            continue;
        };
        let Some(mut rule) = it.origin(draft, &place, source) else { continue };
        rule.set_some(
            "mode",
            text("mode").and_then(|it| i64::from_str_radix(it, 8).ok()).map(|mode| mode & 0o7777),
        );
        for key in ["user", "group", "caps"] {
            rule.set_some(key, text(key).filter(|it| *it != "root"));
        }
        let config = asset.get("config").map(Value::to_string).unwrap_or_default();
        match () {
            () if config.contains("noreplace") => {
                rule.set_some("config", (!to.starts_with("/etc/")).then_some(true))
            }
            () if config == "true" || config.contains("missingok") => rule.set("config", "replace"),
            () if asset.get("doc") == Some(&true.into())
                && !["/usr/share/doc/", "/usr/share/man/"].iter().any(|it| to.starts_with(it)) =>
            {
                rule.set("doc", true)
            }
            () => {}
        }
        if to.ends_with(".service")
            && tool.only.is_empty()
            && !SCRIPTS.iter().any(|it| fields.contains_key(it.0))
        {
            let unit = rule.text("from").map(|from| survey::read(&draft.root, from));
            survey::add_accounts(draft, &unit.unwrap_or_default());
        }
        rule.set_some("when", Some(tool.only).filter(|it| !it.is_empty()));
        Crate::add_asset(draft, &place, rule, to);
    }
}
