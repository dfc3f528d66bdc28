//! The tags of a spec's preamble and of its `%package` sections.

use super::logic::beyond;
use super::macros::variable;
use super::{Importer, concrete, template};
use crate::import::draft::{Fill, Place, package_name, table, with_condition};
use crate::manifest::{Condition, Fact, ISA, Literal, is_capability};
use crate::pattern::split;
use crate::version::Version;

const RELATIONS: [&str; 8] =
    ["requires", "recommends", "suggests", "enhances", "supplements", "provides", "conflicts", "obsoletes"];
/// What the scripts of every package bring with them.
const IMPLIED: [&str; 7] = [
    "/sbin/ldconfig",
    "ldconfig",
    "systemd",
    "systemd-units",
    "shadow-utils",
    "/usr/sbin/useradd",
    "/usr/sbin/groupadd",
];
/// Tools that are known by a program, with that and Debian's name.
const TOOLS: [(&str, &str, &str); 16] = [
    ("gcc", "cc", "gcc"),
    ("gcc-c++", "c++", "g++"),
    ("gcc-gfortran", "gfortran", "gfortran"),
    ("make", "make", "make"),
    ("autoconf", "autoconf", "autoconf"),
    ("automake", "automake", "automake"),
    ("libtool", "libtoolize", "libtool"),
    ("cmake", "cmake", "cmake"),
    ("meson", "meson", "meson"),
    ("ninja-build", "ninja", "ninja-build"),
    ("pkgconfig", "pkg-config", "pkgconf"),
    ("bison", "bison", "bison"),
    ("flex", "flex", "flex"),
    ("gettext", "msgfmt", "gettext"),
    ("perl", "perl", "perl"),
    ("cargo", "cargo", "cargo"),
];

/// The items of a list such as `a, b >= 1 (c or d)`.
fn items(list: &str) -> Vec<String> {
    let (mut items, mut depth, mut goes_on) = (Vec::<String>::new(), 0, false);
    for word in list.split([',', ' ', '\t']).filter(|it| !it.is_empty()) {
        match items.last_mut().filter(|_| depth > 0 || goes_on || word.starts_with(['<', '=', '>'])) {
            Some(last) => *last += &format!(" {word}"),
            None => items.push(word.to_owned()),
        }
        depth = (depth + word.matches('(').count()).saturating_sub(word.matches(')').count());
        goes_on = word.ends_with(['<', '=', '>']);
    }
    items
}

/// Debian's section for one of rpm's groups.
fn section(group: &str) -> Option<&'static str> {
    let ends = [
        ("Development/Libraries", "libdevel"),
        ("Libraries", "libs"),
        ("Daemons", "admin"),
        ("Documentation", "doc"),
        ("Development/Tools", "devel"),
    ];
    ends.into_iter().find(|it| group.contains(it.0)).map(|it| it.1)
}

impl Importer<'_> {
    pub(super) fn tag(&mut self, package: &str, place: &Place, when: &Condition, line: &str) {
        let Some((tag, value)) = line.split_once(':').map(|it| (it.0.trim().to_lowercase(), it.1.trim()))
        else {
            return self.draft.note(place, format!("`{}` is left out: it is no tag", line.trim()));
        };
        let (tag, qualifier) = tag.split_once('(').unwrap_or((&tag, ""));
        let (text, is_main) = (concrete(value, &self.draft), package == self.draft.name());
        let own = beyond(when, &self.conditions[package]);
        let numbered = tag.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_list =
            RELATIONS.contains(&tag) || ["buildrequires", "prereq", "source", "patch"].contains(&numbered);
        // Of a value for each distribution, Fedora's is taken.
        if !is_list
            && own
                .reduce(|fact| matches!(fact, Fact::Distro(_)).then_some(false))
                .is_none_or(|it| !it.terms.is_empty())
        {
            return self
                .draft
                .note(place, format!("this `{tag}` is left out: it cannot depend on a condition"));
        }
        match tag {
            "name" => {}
            "prefix" if text == "/usr" => {}
            "version" if is_main => {
                if let Err(reason) = text.parse::<Version>() {
                    self.draft.project().remove("version");
                    self.draft.note(place, reason);
                }
            }
            "release" | "epoch" if is_main => match text.parse::<i64>() {
                Ok(number) => self
                    .draft
                    .project()
                    .set_some(tag, (number != i64::from(tag == "release")).then_some(number)),
                Err(_)
                    if tag == "release"
                        && crate::manifest::Release::try_from(toml::Value::from(&*text)).is_ok() =>
                {
                    self.draft.project().set(tag, text)
                }
                Err(_) => self.draft.note(
                    place,
                    format!("the {tag} `{text}` is left out: it is none that both formats take"),
                ),
            },
            "url" | "license" if is_main => self.draft.project().set(tag, text),
            "packager" => self.draft.project().set("maintainer", text),
            "summary" | "license" if qualifier.is_empty() => self.draft.package(package).set(tag, text),
            "group" => self.draft.package(package).set_some("section", section(&text)),
            "buildarch" | "buildarchitectures" if text == "noarch" => {
                self.draft.package(package).set("noarch", true)
            }
            "autoreq" | "autoreqprov" | "autoprov"
                if self.conditions.len() == 1 && ["no", "0"].contains(&&*text) =>
            {
                for (_, field) in [("req", "ignore_requires"), ("prov", "ignore_provides")]
                    .into_iter()
                    .filter(|it| tag.contains(it.0))
                {
                    self.draft.project().push(field, "*");
                }
            }
            "buildrequires" => items(&text).iter().for_each(|item| self.build_requirement(place, when, item)),
            _ if numbered == "source" => {
                self.source(place, tag.len() == 6 || tag[6..].parse() == Ok(0), &text)
            }
            _ if numbered == "patch" => self.patch(place, when, &text, tag[5..].parse().unwrap_or(0)),
            _ if is_list => {
                let field =
                    if qualifier.starts_with("pre)") || qualifier.starts_with("pre,") || tag == "prereq" {
                        "pre_requires"
                    } else {
                        tag
                    };
                let items = items(value)
                    .into_iter()
                    .filter(|it| qualifier.is_empty() || !IMPLIED.contains(&&*concrete(it, &self.draft)));
                items
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|item| self.relation(package, place, &own, field, item));
            }
            _ => self.draft.note(place, format!("`{tag}` has no counterpart in a manifest")),
        }
    }

    fn relation(&mut self, package: &str, place: &Place, when: &Condition, field: &str, item: &str) {
        let item = item
            .strip_prefix('(')
            .and_then(|it| it.strip_suffix(')'))
            .map_or(item.to_owned(), |it| it.replace(" or ", " | "));
        let (name, bound) = item.split_at(item.find([' ', '<', '=', '>']).unwrap_or(item.len()));
        let (bare, isa) = name.strip_suffix(&variable("isa")).map_or((name, ""), |bare| (bare, ISA));
        let bare = concrete(bare, &self.draft);
        let epoch = self.draft.project().get("epoch").map_or("0".to_owned(), toml::Value::to_string);
        let bound = template(&bound.replace(&variable("isa"), ISA))
            .replace("%{{", "%{")
            .replace(&format!("{epoch}:{{version}}"), "{version}");
        let Some((key, exists)) =
            self.conditions.get_key_value(&package_name(&bare)).filter(|_| !bound.contains('|'))
        else {
            // Another package's name is the distribution's, unless that package was once one of these.
            let is_neutral = bare.starts_with(&self.draft.name())
                && !bare.contains(['(', '/', '_'])
                && !bound.contains('|');
            let when = if is_neutral { when.written() } else { format!("format=rpm {}", when.written()) };
            if !is_neutral && field.ends_with("requires") {
                self.draft.note(place, format!("only the RPM requires {bare}; for the DEB too, give it a [dependency] with both names"));
            }
            return self.draft.add_relation(
                package,
                place,
                field,
                &format!("{bare}{isa}{bound}"),
                when.trim(),
            );
        };
        let is_pin = field == "requires" && ["= {version}-{release}", "= {version}"].contains(&bound.trim());
        let is_always_there = beyond(exists, &self.conditions[package].and(when)).terms.is_empty();
        let comes_first = self.conditions.get_index_of(key) < self.conditions.get_index_of(package);
        let key = key.clone();
        let table = self.draft.package(package);
        if is_pin
            && is_always_there
            && comes_first
            && when.terms.is_empty()
            && table.get("parent") == Some(&false.into())
        {
            table.set("parent", &*key);
            if self.conditions.get_index_of(&key) == Some(0) {
                table.remove("parent");
            }
        } else {
            let text = if is_pin && is_always_there { key } else { format!("{key}{isa}{bound}") };
            self.draft.add_relation(package, place, field, &text, &when.written());
        }
    }

    fn build_requirement(&mut self, place: &Place, when: &Condition, item: &str) {
        let name = item.split([' ', '<', '=', '>']).next().unwrap_or_default().trim_end_matches("(x86-64)");
        if name.ends_with("-rpm-macros") || name == "systemd-units" {
            return;
        }
        let switch = match &when.reduce(|fact| matches!(fact, Fact::Distro(_)).then_some(false)).map(|it| it.terms.concat()).as_deref() {
            Some([]) => None,
            Some([Literal { fact: Fact::Switch(name), holds: true }]) => Some(name.clone()),
            _ => return self.draft.note(place, format!("the build dependency {name} is left out: it needs more than one switch, or another distribution")),
        };
        if !is_capability(name) {
            return self.draft.note(
                place,
                format!("the build dependency `{item}` is left out: a manifest cannot spell it"),
            );
        }
        let key = package_name(name.trim_start_matches("/usr/bin/"));
        let module = name.strip_prefix("pkgconfig(").and_then(|it| it.strip_suffix(')'));
        let dependency = self.draft.tables.at("dependency").at(&key);
        dependency.set_some("fedora", (key != name).then_some(name));
        if let Some((_, program, debian)) = TOOLS.iter().find(|it| it.0 == name) {
            dependency.set("program", *program);
            dependency.set_some("debian", (*debian != name).then_some(*debian));
        } else if let Some(program) = name.strip_prefix("/usr/bin/") {
            dependency.set("program", program);
        } else {
            dependency.set_some("pkgconfig", module);
            dependency.set("debian", false);
            self.draft.note(
                place,
                format!("give [dependency.{key}] its `debian` name, so that a Debian host can check for it"),
            );
        }
        match switch {
            Some(switch) => self.draft.tables.at("switch").at(&switch).push("build_requires", key),
            None => self.draft.build().push("requires", key),
        }
    }

    /// The first source is the project's folder, unless its archive lies there.
    fn source(&mut self, place: &Place, is_first: bool, url: &str) {
        let version = self.draft.project().text("version").map(str::to_owned);
        match (self.find(split(url).1), version.filter(|_| is_first)) {
            (Some(path), Some(version))
                if let Ok(sum) = crate::files::sha256(&self.draft.root.join(&path)) =>
            {
                self.draft
                    .tables
                    .push("source", table! { "version" => version, "url" => path, "sha256" => sum });
            }
            (Some(path), _) => self.draft.build().push("files", path),
            (None, _)
                if is_first && crate::import::build_system::BuildSystem::detect(&self.files).is_some() => {}
            (None, _) if is_first => self.draft.note(
                place,
                format!("the project's folder is built; to build {url}, add a [[source]] with its sha256"),
            ),
            (None, _) => self.draft.note(place, format!("the project has no {url}")),
        }
    }

    fn patch(&mut self, place: &Place, when: &Condition, url: &str, number: u32) {
        let applies = |line: &&super::reader::Line| {
            let words = line.raw.replace("%patch", "%patch ").replace("-P", " ");
            let mut words = words.split_whitespace();
            match words.next() {
                Some("%autosetup" | "%autopatch") => !line.raw.contains(" -N"),
                Some("%patch") => words.find_map(|it| it.parse::<u32>().ok()).unwrap_or(0) == number,
                _ => false,
            }
        };
        let line = self.sections.iter().filter(|it| it.kind == "prep").flat_map(|it| &it.lines).find(applies);
        match (self.find(split(url).1), line) {
            (Some(path), Some(line)) => {
                if !["-p1", "-p 1", "-S git"].iter().any(|it| line.raw.contains(it)) {
                    self.draft.note(&line.place, "a manifest's patches are applied with -p1");
                }
                self.draft
                    .tables
                    .push("patch", with_condition(table! { "file" => path }, &when.and(&line.when)));
            }
            (None, _) => self.draft.note(place, format!("{url} is left out: the project has no such file")),
            (_, None) => self.draft.note(place, format!("{url} is left out: nothing applies it")),
        }
    }
}
