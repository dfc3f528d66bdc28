//! An RPM spec. Its `%bcond`s become switches, and every line keeps the condition that it stands under.

mod commands;
mod files;
mod logic;
mod macros;
mod reader;
mod tags;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use self::commands::Commands;
use self::logic::{beyond, outcomes};
use self::macros::{CLOSE, OPEN};
use self::reader::{SHELL_SECTIONS, Section};
use super::build_system::BuildSystem;
use super::draft::{Draft, Fill, escape, package_name, table, with_condition};
use super::survey;
use crate::diagnostic::SourceFile;
use crate::layout::Layout;
use crate::manifest::Condition;
use crate::pattern::split;
use crate::version::Version;

pub const ONE_FORMAT: &str =
    "this script runs in one format only; for both, move it to `scripts.post_install` or the like";

fn layout(draft: &Draft) -> Layout {
    let project = |key| draft.tables.get("project").and_then(|it| it.get(key));
    let version = project("version").and_then(|it| it.as_str()?.parse::<Version>().ok()).unwrap_or_default();
    let release = project("release").map_or("1".to_owned(), |it| it.to_string().replace('"', ""));
    Layout::system(&draft.name(), &version, "lib64").with("release", release)
}

/// Expanded text, with the values that its variables have in an RPM.
fn concrete(text: &str, draft: &Draft) -> String {
    let layout = layout(draft);
    text.split([OPEN, CLOSE])
        .enumerate()
        .map(|(number, part)| if number % 2 == 1 { layout.get(part) } else { part })
        .collect()
}

/// Expanded text as a template of the manifest.
fn template(text: &str) -> String {
    text.split([OPEN, CLOSE])
        .enumerate()
        .map(|(number, part)| if number % 2 == 1 { format!("{{{part}}}") } else { escape(part) })
        .collect()
}

/// The words that a shell makes of `a{b,c}`, up to 256 of them.
pub fn braces(word: &str) -> Vec<String> {
    let choice = word.match_indices('{').find_map(|(start, _)| {
        let inner = word[start + 1..].split_once('}')?.0;
        (inner.contains(',') && !inner.contains('{')).then_some((start, inner))
    });
    let Some((start, inner)) = choice.filter(|_| word.matches(',').count() < 64) else {
        return vec![word.to_owned()];
    };
    let words = inner
        .split(',')
        .flat_map(|it| braces(&[&word[..start], it, &word[start + inner.len() + 2..]].concat()));
    words.take(256).collect()
}

struct Importer<'a> {
    draft: Draft,
    sections: &'a [Section],
    files: Vec<String>,
    /// The spec's own folder, in the project.
    folder: String,
    /// Each package, and when it exists.
    conditions: IndexMap<String, Condition>,
}

/// A file that the spec names: beside it, or else anywhere in the project.
fn find(root: &Path, folder: &str, files: &[String], name: &str) -> Option<String> {
    let beside = format!("{folder}/{name}").trim_start_matches("./").to_owned();
    Some(beside)
        .filter(|it| root.join(it).is_file())
        .or_else(|| files.iter().find(|it| split(it).1 == name).cloned())
}

pub fn import(path: &Path, root: PathBuf) -> Result<Draft> {
    let text = crate::stage::Entry::file(path.to_owned()).start(16 << 20)?;
    // Old specs have names in Latin-1.
    let file = SourceFile::new(path, &String::from_utf8_lossy(&text));
    ensure!(!crate::export::is_marked(path), "{} was exported from a manifest; use that one", path.display());
    let (mut draft, files) = (Draft::new(root.clone()), survey::files(&root)?);
    let folder = draft.project_path(path, "..").unwrap_or_default();
    let sections = reader::sections(&mut draft, &file, &|name| find(&root, &folder, &files, name));
    let texts = sections[0].lines.iter().flat_map(|line| line.texts());
    let name =
        texts.filter_map(|it| it.1.split_once(':')).find(|it| it.0.trim().eq_ignore_ascii_case("name"));
    let name = name.with_context(|| format!("{} has no `Name:` that can be read", path.display()))?.1.trim();
    if draft.set_name(name) != name {
        draft.note(&sections[0].place, format!("the package is called {}, as Debian demands", draft.name()));
    }
    let mut importer = Importer { draft, sections: &sections, files, folder, conditions: IndexMap::new() };
    importer.packages();
    importer.sections();
    importer.commands();
    for (number, line) in
        file.text.lines().enumerate().filter(|_| path.extension().is_some_and(|it| it == "in"))
    {
        if line.split('@').skip(1).step_by(2).any(|it| {
            line.matches('@').count() > 1
                && it.len() > 2
                && it.chars().all(|c| c.is_ascii_uppercase() || c == '_')
        }) {
            importer
                .draft
                .note(&importer.draft.place(path, number + 1), "configure has not filled this line in");
        }
    }
    Ok(importer.draft)
}

impl Importer<'_> {
    fn find(&self, name: &str) -> Option<String> {
        find(&self.draft.root, &self.folder, &self.files, name)
    }

    /// The package that a section is about.
    fn subject(&self, section: &Section) -> String {
        let (mut words, main) = (section.arguments.iter(), self.draft.name());
        while let Some(word) = words.next() {
            match &**word {
                "-n" => return package_name(&concrete(words.next().unwrap_or(&main), &self.draft)),
                "-f" | "-p" | "-l" => drop(words.next()),
                _ if word.starts_with('-') => {}
                _ => return package_name(&format!("{main}-{}", concrete(word, &self.draft))),
            }
        }
        main
    }

    /// A package exists where both its `%package` and its `%files` do.
    fn packages(&mut self) {
        let main = self.draft.name();
        for section in self.sections.iter().filter(|it| it.kind == "package") {
            let name = self.subject(section);
            let lists: Vec<_> =
                self.sections.iter().filter(|it| it.kind == "files" && self.subject(it) == name).collect();
            let when = match lists[..] {
                _ if name == main => Condition::default(),
                [] => {
                    self.draft.note(&section.place, format!("{name} is left out: it has no %files"));
                    continue;
                }
                [one] => section.when.and(&one.when),
                _ => section.when.clone(),
            };
            if name != main {
                *self.draft.package(&name) = with_condition(table! { "parent" => false }, &when);
            }
            self.conditions.insert(name, when);
        }
    }

    fn sections(&mut self) {
        let mut exclusions = Vec::new();
        for section in self.sections {
            let (name, lines) =
                (self.subject(section), || section.lines.iter().filter(|it| !it.raw.trim().is_empty()));
            let exists = self.conditions.get(&name).cloned();
            match (&*section.kind, exists) {
                ("changelog", _) => self.changelog(section),
                ("clean", _) => {}
                (kind, _) if SHELL_SECTIONS.contains(&kind) => {}
                ("package" | "description" | "files", None) => {}
                ("package", Some(_)) => {
                    for (place, when, text) in
                        lines().flat_map(|line| line.texts().map(|it| (&line.place, it.0, it.1)))
                    {
                        text.lines()
                            .filter(|it| !it.trim().is_empty())
                            .for_each(|line| self.tag(&name, place, &when, line));
                    }
                }
                ("description", Some(_)) if !section.arguments.contains(&"-l".into()) => {
                    let texts = section
                        .lines
                        .iter()
                        .filter(|it| !it.raw.starts_with('#'))
                        .filter_map(|line| line.texts().next());
                    let text = concrete(&texts.map(|it| it.1).collect::<Vec<_>>().join("\n"), &self.draft);
                    self.draft.package(&name).set("description", text.trim());
                }
                ("files", Some(exists)) => {
                    exclusions.extend(files::add(&mut self.draft, &name, &exists, section))
                }
                ("pre" | "post" | "preun" | "postun" | "posttrans", Some(exists)) => {
                    self.script(&name, &exists, section)
                }
                (kind, _) => self.draft.note(
                    &section.place,
                    format!("this section is left out: a manifest has no counterpart to %{kind}"),
                ),
            }
        }
        files::exclude(&mut self.draft, exclusions);
        let main = self.draft.name();
        if self.draft.package(&main).contains_key("noarch") {
            self.conditions.keys().for_each(|name| self.draft.package(name).set("noarch", true));
        }
    }

    fn changelog(&mut self, section: &Section) {
        let Some(entry) = section.lines.iter().find(|line| line.raw.starts_with('*')) else { return };
        let author = entry.raw.split_whitespace().skip(5).collect::<Vec<_>>().join(" ");
        if let Some(end) = author.find('>').filter(|_| !self.draft.project().contains_key("maintainer")) {
            self.draft.project().set("maintainer", &author[..=end]);
        }
        self.draft
            .note(&section.place, "to keep these entries, move them into a file for `project.changelog`");
    }

    fn script(&mut self, package: &str, exists: &Condition, section: &Section) {
        for line in &section.lines {
            let mut words = line.raw.split_whitespace();
            if matches!(words.next(), Some("%systemd_postun" | "%service_del_postun_without_restart")) {
                let name = self.draft.name();
                for unit in words.map(|it| it.replace("%{name}", &name)).filter(|it| !it.contains('%')) {
                    self.draft.package(package).at("services").at(&unit).set("restart", false);
                }
            }
        }
        let option = |name: &str| {
            section.arguments.iter().skip_while(|it| *it != name).nth(1).map(|it| concrete(it, &self.draft))
        };
        let program = option("-p").filter(|it| it != "/bin/sh" && !it.ends_with("/ldconfig"));
        if program.as_deref() == Some("<lua>") || option("-f").is_some() {
            return self
                .draft
                .note(&section.place, "this script is left out: it is in Lua, or in a file of the build");
        }
        let texts = outcomes(&exists.and(&section.when), |oracle| {
            let lines = section.lines.iter().flat_map(|line| line.texts()).filter(|it| oracle.holds(&it.0));
            Ok(lines.map(|it| concrete(it.1, &self.draft) + "\n").collect::<String>())
        });
        let texts = texts
            .map_err(|reason| self.draft.note(&section.place, format!("this script is left out: {reason}")));
        // What is left of a script that only runs ldconfig and systemd's macros.
        let is_idle = |line: &str| {
            matches!(line.trim(), "" | "exit 0" | "/sbin/ldconfig" | "ldconfig")
                || line.trim().starts_with('#')
        };
        for (when, text) in texts.into_iter().flatten().filter(|it| !it.1.lines().all(is_idle)) {
            // Where rpm runs, /bin/sh is bash.
            let is_bash = ["[[", "&>", "function ", " == "].iter().any(|it| text.contains(it));
            let start = program
                .as_deref()
                .or(is_bash.then_some("/bin/bash"))
                .map(|it| format!("#!{it}\n"))
                .unwrap_or_default();
            let script = with_condition(
                table! { "text" => start + text.trim() + "\n" },
                &beyond(&section.when.and(&when), exists),
            );
            let scripts = self.draft.package(package).at("scripts").at("rpm");
            scripts.push(
                &section.kind,
                if script.contains_key("when") { script.into() } else { script["text"].clone() },
            );
            self.draft.add_accounts_of(package, &text);
            self.draft.note(&section.place, ONE_FORMAT);
        }
    }

    fn commands(&mut self) {
        let sections: Vec<_> =
            self.sections.iter().filter(|it| SHELL_SECTIONS.contains(&&*it.kind)).collect();
        let mentions = |words: &[&str]| {
            sections.iter().flat_map(|it| &it.lines).any(|line| words.iter().any(|it| line.raw.contains(it)))
        };
        if mentions(&["configure"])
            && !mentions(&["autoreconf", "autogen", "bootstrap"])
            && !self.draft.tables.contains_key("source")
        {
            BuildSystem::add_bootstrap(&mut self.draft, &self.files);
        }
        for line in sections.iter().flat_map(|it| &it.lines).filter(|it| {
            it.raw.contains("setup ") && [" -a", " -b", " -c"].iter().any(|option| it.raw.contains(option))
        }) {
            self.draft.note(&line.place, "only the first source is unpacked, and without its top folder");
        }
        let mut commands = Commands { draft: &mut self.draft, flags: Vec::new(), has_args: false };
        sections.into_iter().for_each(|section| commands.add(section));
        // rpmbuild removes them too.
        if self.draft.build().contains_key("commands") {
            self.draft.build().push("exclude", "{prefix}/**/*.la");
        }
    }
}
