//! nfpm's YAML.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use saphyr::{MarkedYaml, YamlData, YamlLoader};

use super::draft::{Draft, Fill, Place, escape, table};
use crate::diagnostic::SourceFile;
use crate::pattern::WILDCARDS;
use crate::version::Version;

const RELATIONS: [(&str, &str); 6] = [
    ("depends", "requires"),
    ("recommends", "recommends"),
    ("suggests", "suggests"),
    ("conflicts", "conflicts"),
    ("provides", "provides"),
    ("replaces", "replaces"),
];
/// Each script's name there, in a DEB and in an RPM.
const SCRIPTS: [(&str, &str, &str); 5] = [
    ("preinstall", "preinst", "pre"),
    ("postinstall", "postinst", "post"),
    ("preremove", "prerm", "preun"),
    ("postremove", "postrm", "postun"),
    ("posttrans", "", "posttrans"),
];

type Node<'a> = MarkedYaml<'a>;

/// A scalar as it is written, so that `1.10` and `0644` keep their zeros.
fn raw<'n>(node: &'n Node) -> Option<&'n str> {
    if let YamlData::Representation(text, ..) = &node.data { Some(text) } else { None }
}

/// With those that `<<` merges in.
fn fields<'n, 'a>(node: &'n Node<'a>) -> Vec<(&'n str, &'n Node<'a>, &'n Node<'a>)> {
    let own =
        node.data.as_mapping().into_iter().flatten().filter_map(|(key, value)| Some((raw(key)?, key, value)));
    let (merged, mut own): (Vec<_>, Vec<_>) = own.partition(|it| it.0 == "<<");
    for inherited in merged.into_iter().flat_map(|it| items(it.2)).flat_map(fields) {
        own.extend(own.iter().all(|it| it.0 != inherited.0).then_some(inherited));
    }
    own
}

fn get<'n, 'a>(node: &'n Node<'a>, key: &str) -> Option<&'n Node<'a>> {
    fields(node).into_iter().find(|it| it.0 == key).map(|it| it.2)
}

fn items<'n, 'a>(node: &'n Node<'a>) -> Vec<&'n Node<'a>> {
    node.data.as_sequence().map_or_else(|| vec![node], |list| list.iter().collect())
}

struct Reader<'a> {
    draft: Draft,
    path: &'a Path,
    name: String,
}

pub fn import(path: &Path, root: PathBuf) -> Result<Draft> {
    let file = SourceFile::read(path)?;
    let mut loader = YamlLoader::<Node>::default();
    loader.early_parse(false);
    saphyr_parser::Parser::new_from_str(&file.text)
        .load(&mut loader, false)
        .map_err(|error| anyhow!("{}: {error}", path.display()))?;
    let documents = loader.into_documents();
    let top = documents.first().filter(|it| get(it, "name").is_some());
    let top =
        top.with_context(|| format!("{} has no `name`, so it is no configuration of nfpm", path.display()))?;
    let mut reader = Reader { draft: Draft::new(root), path, name: String::new() };
    let name = reader.text(get(top, "name")).context("the package's name is a variable that is not set")?;
    reader.name = reader.draft.set_name(&name);
    reader.version(top);
    for (key, at, value) in fields(top) {
        reader.field(top, key, at, value);
    }
    Ok(reader.draft)
}

impl Reader<'_> {
    fn place(&self, node: &Node) -> Place {
        self.draft.place(self.path, node.span.start.line())
    }

    fn leave_out(&mut self, node: &Node, key: &str) {
        self.draft.note(&self.place(node), format!("`{key}` has no counterpart in a manifest"));
    }

    /// A scalar with its environment variables filled in, unless one is not set.
    fn text(&mut self, node: Option<&Node>) -> Option<String> {
        let (node, mut text) = (node?, String::new());
        let mut rest = raw(node)?;
        while let Some((before, after)) = rest.split_once('$') {
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
            let (name, tail) =
                after.strip_prefix('{').and_then(|it| it.split_once('}')).unwrap_or(after.split_at(end));
            let value = if crate::shell::is_identifier(name) {
                std::env::var(name).ok()
            } else {
                Some(format!("${name}"))
            };
            let Some(value) = value else {
                self.draft.note(
                    &self.place(node),
                    format!("this is left out, since ${name} is not set; set it and import again"),
                );
                return None;
            };
            (text, rest) = (text + before + &value, tail);
        }
        Some(text + rest).filter(|it| !it.is_empty())
    }

    fn version(&mut self, top: &Node) {
        let Some(mut version) = self.text(get(top, "version")) else { return };
        for (key, joint) in [("prerelease", '~'), ("version_metadata", '+')] {
            version += &self.text(get(top, key)).map(|it| format!("{joint}{it}")).unwrap_or_default();
        }
        match version.parse::<Version>() {
            Ok(version) => self.draft.project().set("version", version.to_string()),
            Err(reason) => self.draft.note(&self.place(get(top, "version").unwrap_or(top)), reason),
        }
    }

    fn field(&mut self, top: &Node, key: &str, at: &Node, value: &Node) {
        let name = self.name.clone();
        match key {
            "name" | "version" | "prerelease" | "version_metadata" | "version_schema" => {}
            "platform" if raw(value) == Some("linux") => {}
            "priority" if matches!(raw(value), Some("optional" | "extra")) => {}
            "arch" => self
                .draft
                .package(&name)
                .set_some("noarch", matches!(raw(value), Some("all" | "noarch")).then_some(true)),
            "maintainer" | "license" | "homepage" | "release" => {
                let text = self.text(Some(value));
                self.draft.project().set_some(if key == "homepage" { "url" } else { key }, text);
            }
            "epoch" => {
                let epoch = self.text(Some(value)).and_then(|it| it.parse::<i64>().ok());
                self.draft.project().set_some(key, epoch);
            }
            "section" => self
                .draft
                .package(&name)
                .set_some(key, raw(value).filter(|it| crate::manifest::is_name(it) && *it != "default")),
            "description" => {
                let text = raw(value).unwrap_or_default().trim();
                let (first, rest) = text.split_once('\n').unwrap_or((text, text));
                let summary = get(top, "rpm").and_then(|it| raw(get(it, "summary")?)).unwrap_or(first);
                self.draft.package(&name).set("summary", summary);
                self.draft.package(&name).set("description", rest);
            }
            "contents" | "scripts" | "depends" | "recommends" | "suggests" | "conflicts" | "provides"
            | "replaces" => {
                // An override takes the place of the common list, and of single scripts.
                let is_common = |format: &&str| {
                    key == "scripts"
                        || get(top, "overrides").and_then(|it| get(get(it, format)?, key)).is_none()
                };
                self.overridable(
                    key,
                    value,
                    &Vec::from_iter(["deb", "rpm"].into_iter().filter(is_common)),
                    false,
                );
            }
            "overrides" => {
                for (format, at, overrides) in fields(value) {
                    for (key, _, value) in
                        fields(overrides).into_iter().filter(|_| ["deb", "rpm"].contains(&format))
                    {
                        self.overridable(key, value, &[format], true);
                    }
                    if !["deb", "rpm"].contains(&format) {
                        self.leave_out(at, format);
                    }
                }
            }
            "deb" | "rpm" => {
                for (inner, at, value) in fields(value) {
                    match (key, inner) {
                        ("rpm", "summary") => {}
                        ("deb", "breaks") => self.relations("breaks", value, "format=deb"),
                        ("deb", "predepends") => self.relations("pre_requires", value, "format=deb"),
                        ("rpm", "scripts") => self.overridable(inner, value, &["rpm"], true),
                        (_, "signature") => self.draft.note(&self.place(at), "sign with `build --sign KEY`"),
                        (_, "compression") => self
                            .draft
                            .note(&self.place(at), "choose it with `build --compression`, or in a [target]"),
                        _ => self.leave_out(at, &format!("{key}.{inner}")),
                    }
                }
            }
            _ => self.leave_out(at, key),
        }
    }

    fn relations(&mut self, field: &str, list: &Node, when: &str) {
        for item in items(list) {
            if let Some(text) = self.text(Some(item)) {
                let text = text
                    .strip_prefix('(')
                    .and_then(|it| it.strip_suffix(')'))
                    .map_or(text.clone(), |it| it.replace(" or ", " | "));
                let is_for_rpm = crate::manifest::Alternatives::try_from(text.clone())
                    .is_ok_and(|it| !it.0.iter().all(|it| it.suits_dpkg()));
                let when = if is_for_rpm && when.is_empty() { "format=rpm" } else { when };
                self.draft.add_relation(&self.name.clone(), &self.place(item), field, &text, when);
            }
        }
    }

    fn overridable(&mut self, key: &str, value: &Node, formats: &[&str], overrides: bool) {
        let when = match formats {
            [] => return,
            [format] => format!("format={format}"),
            _ => String::new(),
        };
        match (key, RELATIONS.iter().find(|it| it.0 == key)) {
            // To nfpm it is `Replaces` in a DEB and `Obsoletes` in an RPM.
            ("replaces", _) => {
                for format in formats {
                    self.relations(
                        if *format == "rpm" { "obsoletes" } else { "replaces" },
                        value,
                        &format!("format={format}"),
                    );
                }
            }
            (_, Some((_, field))) => self.relations(field, value, &when),
            ("contents", _) => items(value).into_iter().for_each(|item| self.content(item, &when)),
            ("scripts", _) => {
                for (script, at, path) in fields(value) {
                    let file =
                        self.text(Some(path)).and_then(|it| self.draft.project_path(&self.draft.root, &it));
                    let Some((file, slots)) = file.zip(SCRIPTS.iter().find(|it| it.0 == script)) else {
                        self.leave_out(at, script);
                        continue;
                    };
                    for format in formats {
                        let (slot, scripts) = (
                            if *format == "deb" { slots.1 } else { slots.2 },
                            self.draft.package(&self.name).at("scripts").at(format),
                        );
                        if overrides || !scripts.contains_key(slot) {
                            scripts.set(slot, table! { "file" => &*file });
                        }
                    }
                }
            }
            _ => self.leave_out(value, key),
        }
    }

    fn content(&mut self, item: &Node, when: &str) {
        let (place, field) = (self.place(item), |key| get(item, key).and_then(raw));
        let when = match field("packager") {
            None | Some("") => when.to_owned(),
            Some(format @ ("deb" | "rpm")) if when.is_empty() || when.ends_with(format) => {
                format!("format={format}")
            }
            Some(other) => {
                return self.draft.note(&place, format!("this is left out: it is only for {other}"));
            }
        };
        let kind = field("type").unwrap_or("file");
        let Some(to) = self.text(get(item, "dst")).filter(|_| kind != "debian changelog") else {
            return self
                .draft
                .note(&place, "this is left out: it has no destination that a manifest can name");
        };
        let path = self.draft.own_destination(to.trim_end_matches('/'));
        let mut rule = match (kind, self.text(get(item, "src"))) {
            ("dir", _) => table! { "folder" => path },
            ("ghost", _) => table! { "ghost" => path },
            ("symlink", Some(target)) => table! { "link" => escape(&target), "to" => path },
            (_, Some(source)) => {
                let Some(from) = self.draft.project_path(&self.draft.root, &source) else {
                    return self
                        .draft
                        .note(&place, format!("{source} is left out: it lies outside the project"));
                };
                let there = self.draft.root.join(&from);
                if !there.exists() && !from.contains(WILDCARDS) {
                    self.draft.note(
                        &place,
                        format!(
                            "{source} does not exist yet; make it before the build, or in `build.commands`"
                        ),
                    );
                }
                let is_into =
                    to.ends_with('/') && !there.is_dir() && !source.ends_with('/') && !kind.contains("tree");
                table! { "from" => from, "to" => path + if is_into { "/" } else { "" } }
            }
            (_, None) => return self.draft.note(&place, "this is left out: it has no source"),
        };
        match kind {
            _ if kind.contains("noreplace") => {
                rule.set_some("config", (!to.starts_with("/etc/")).then_some(true))
            }
            _ if kind.starts_with("config") => rule.set("config", "replace"),
            "doc" | "readme" => rule.set("doc", true),
            "license" | "licence" => rule.set("license", true),
            "file" | "dir" | "ghost" | "symlink" | "tree" | "" => {}
            _ => self.draft.note(&place, format!("the type `{kind}` is taken for a plain file")),
        }
        for (key, at, value) in get(item, "file_info").map(fields).unwrap_or_default() {
            let text = raw(value).unwrap_or_default();
            let octal = text.strip_prefix("0o").or(text.strip_prefix('0'));
            match key {
                "mode" => rule.set_some(
                    "mode",
                    octal.map_or_else(|| text.parse().ok(), |it| i64::from_str_radix(it, 8).ok()),
                ),
                "owner" | "group" => rule.set_some(
                    if key == "owner" { "user" } else { key },
                    Some(text).filter(|it| *it != "root"),
                ),
                _ => self.leave_out(at, key),
            }
        }
        let known = ["src", "dst", "type", "packager", "file_info", "expand"];
        fields(item)
            .into_iter()
            .filter(|it| !known.contains(&it.0))
            .for_each(|it| self.leave_out(it.1, it.0));
        rule.set_some("when", Some(when).filter(|it| !it.is_empty()));
        self.draft.add_rule(&self.name.clone(), &place, rule);
    }
}
