//! A `%files` section as rules.

use toml::{Table, Value};

use super::logic::beyond;
use super::macros::OPEN;
use super::reader::Section;
use super::{braces, concrete, template};
use crate::import::draft::{Draft, Fill, Place, conditional, table, with_condition};
use crate::manifest::Condition;
use crate::pattern::Pattern;

/// A path that `%exclude` names, as a template and as it is installed.
pub struct Exclusion {
    package: String,
    template: String,
    path: String,
}

/// Splits the directives, each with what it has in brackets, from the paths.
fn parse(mut text: &str) -> (Vec<(&str, &str)>, Vec<&str>) {
    let (mut directives, mut paths) = (Vec::new(), Vec::new());
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        if let Some((path, rest)) = text.strip_prefix('"').and_then(|it| it.split_once('"')) {
            paths.push(path);
            text = rest;
            continue;
        }
        let word;
        (word, text) = text.split_at(
            text.find(|c: char| c.is_whitespace() || first == '%' && c == '(').unwrap_or(text.len()),
        );
        match (word.strip_prefix('%'), text.trim_start().strip_prefix('(').and_then(|it| it.split_once(')')))
        {
            (Some(name), Some((argument, rest))) => {
                directives.push((name, argument));
                text = rest;
            }
            (Some(name), None) => directives.push((name, "")),
            (None, _) => paths.push(word),
        }
    }
    (directives, paths)
}

/// `%attr(mode, user, group)`, in which `-` changes nothing.
fn set_attributes(rule: &mut Table, argument: &str) {
    for (key, value) in ["mode", "user", "group"].into_iter().zip(argument.split(',').map(str::trim)) {
        match (key, value) {
            (_, "-") => {}
            (_, "root") => drop(rule.remove(key)),
            ("mode", _) => rule.set_some(key, i64::from_str_radix(value, 8).ok()),
            _ => rule.set(key, value),
        }
    }
}

fn destination(path: &str) -> String {
    let path = path.replace("//", "/").replace(&format!("/{OPEN}"), &format!("\0{OPEN}"));
    // A folder's variable starts with a slash itself; others, such as the version, do not.
    let path = path.strip_prefix('\0').unwrap_or(&path).replace('\0', "/");
    template(path.trim_end_matches('/'))
}

pub fn add(draft: &mut Draft, package: &str, exists: &Condition, section: &Section) -> Vec<Exclusion> {
    let (mut exclusions, mut defaults) = (Vec::new(), Table::new());
    for list in section.arguments.windows(2).filter(|pair| pair[0] == "-f").map(|pair| &pair[1]) {
        match list.strip_suffix(".lang") {
            Some(domain) => {
                let rule = table! { "installed" => format!("{{datadir}}/locale/*/LC_MESSAGES/{domain}.mo"), "optional" => true };
                draft.add_rule(package, &section.place, rule);
            }
            None => {
                draft.note(&section.place, format!("the files that the build lists in {list} need rules"))
            }
        }
    }
    for (place, when, text) in section
        .lines
        .iter()
        .flat_map(|line| line.texts().map(|it| (&line.place, beyond(&it.0, exists), it.1)))
    {
        let (directives, paths) = parse(text);
        let has = |name: &str| directives.iter().any(|it| it.0 == name);
        let mut attributes = defaults.clone();
        for (name, argument) in &directives {
            match *name {
                "defattr" => set_attributes(&mut defaults, argument),
                "attr" => set_attributes(&mut attributes, argument),
                "caps" => attributes.set("caps", *argument),
                "config" => attributes.set(
                    "config",
                    if argument.contains("noreplace") { Value::from(true) } else { "replace".into() },
                ),
                "doc" | "readme" | "license" => {
                    attributes.set(if *name == "license" { name } else { "doc" }, true)
                }
                "dir" | "ghost" | "exclude" | "lang" | "artifact" => {}
                _ => draft.note(place, format!("%{name} has no counterpart in a manifest")),
            }
        }
        for path in paths.into_iter().flat_map(braces) {
            let installed = concrete(&path, draft);
            if !installed.starts_with('/') {
                add_document(draft, package, place, &when, &installed, has("license"));
            } else if has("exclude") {
                if !when.terms.is_empty() {
                    draft.note(place, "this is excluded under every condition");
                }
                exclusions.push(Exclusion {
                    package: package.to_owned(),
                    template: destination(&path),
                    path: installed,
                });
            } else if let Some(rest) = installed
                .trim_start_matches("/var")
                .strip_prefix("/run/")
                .filter(|_| has("dir") && !has("ghost"))
            {
                // /run is empty at every start of the system.
                let [user, group] = ["user", "group"].map(|key| attributes.text(key).unwrap_or("root"));
                let mode = attributes.get("mode").and_then(Value::as_integer).unwrap_or(0o755);
                draft.package(package).push(
                    "tmpfiles",
                    format!("d {{runstatedir}}/{} {mode:04o} {user} {group}", template(rest)),
                );
                draft.build().push("exclude", destination(&path));
            } else {
                let kind = match (has("ghost"), has("dir") && !installed.contains('*')) {
                    (true, true) => "ghost_folder",
                    (true, false) => "ghost",
                    (false, true) => "folder",
                    (false, false) => "installed",
                };
                if has("dir") && kind == "installed" {
                    continue;
                }
                // Pages are compressed after the rules have taken them.
                let is_page = ["/share/man/", "/share/info/"].iter().any(|it| installed.contains(it));
                let plain = path.strip_suffix(".gz").or(path
                    .strip_suffix(".*")
                    .filter(|it| it.ends_with(|c: char| c.is_ascii_digit()) || it.ends_with(".info")));
                let mut rule = table! { kind => destination(&plain.filter(|_| is_page).map_or(path.clone(), |it| format!("{it}*"))) };
                rule.extend(attributes.clone());
                // systemd complains of a unit that is executable.
                if crate::setup::meaning(&installed).is_some() && !rule.contains_key("mode") {
                    rule.set("mode", 0o644);
                }
                if installed.starts_with("/etc/")
                    && rule.get("config") == Some(&true.into())
                    && kind == "installed"
                {
                    rule.remove("config");
                }
                if kind.ends_with("folder") && !has("attr") {
                    rule.remove("mode");
                }
                draft.add_rule(package, place, with_condition(rule, &when));
            }
        }
    }
    exclusions
}

fn add_document(
    draft: &mut Draft,
    package: &str,
    place: &Place,
    when: &Condition,
    path: &str,
    is_license: bool,
) {
    match draft.project_path(&draft.root, path) {
        Some(path) if is_license => draft.package(package).push("license_files", path),
        Some(path) => draft.package(package).push("docs", conditional(path, &when.written())),
        None => draft.note(place, format!("{path} is left out: it lies outside the project")),
    }
}

/// Takes each path out of its package's rules, and out of the build unless another package takes it.
pub fn exclude(draft: &mut Draft, exclusions: Vec<Exclusion>) {
    let layout = super::layout(draft);
    let pattern = |rule: &Table| layout.pattern(&rule.text("installed")?.to_owned().try_into().ok()?).ok();
    for Exclusion { package, template, path } in exclusions {
        let overlaps = |rule: &Table| {
            pattern(rule).is_some_and(|it| {
                it.covers(&path)
                    || Pattern::new(&path)
                        .is_ok_and(|own| own.covers(&it.start) || !it.is_literal() && own.base() == it.base())
            })
        };
        let mut is_taken = false;
        for (name, table) in draft.tables.at("package").iter_mut() {
            let rules = table.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten();
            for rule in rules.filter_map(Value::as_table_mut).filter(|it| overlaps(it)) {
                if *name == package {
                    rule.push("exclude", &*template);
                } else {
                    is_taken |= pattern(rule).is_some_and(|it| {
                        it.covers(&path) || Pattern::new(&path).is_ok_and(|own| own.covers(&it.start))
                    });
                }
            }
        }
        if !is_taken {
            draft.build().push("exclude", template);
        }
    }
}
