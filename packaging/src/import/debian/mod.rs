//! A debian/ folder: its control file, changelog and rules.

mod helpers;

use std::path::Path;

use anyhow::{Context, Result};

use self::helpers::Helpers;
pub use self::helpers::add_scripts;
use super::build_system::BuildSystem;
use super::draft::{Draft, Fill, Place, escape, package_name, table};
use super::survey;
use crate::diagnostic::SourceFile;
use crate::manifest::{Alternatives, is_name};
use crate::version::Version;

const RELATIONS: [(&str, &str); 9] = [
    ("pre-depends", "pre_requires"),
    ("depends", "requires"),
    ("recommends", "recommends"),
    ("suggests", "suggests"),
    ("enhances", "enhances"),
    ("conflicts", "conflicts"),
    ("breaks", "breaks"),
    ("replaces", "replaces"),
    ("provides", "provides"),
];
/// What debhelper fills these with follows from the files, here as there.
const AUTOMATIC: [&str; 5] =
    ["${shlibs:Depends}", "${misc:Depends}", "${misc:Pre-Depends}", "${perl:Depends}", ""];

struct Field {
    key: String,
    value: String,
    place: Place,
}

struct Paragraph(Vec<Field>);

impl Paragraph {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|it| it.key == key).map(|it| it.value.trim())
    }
}

fn paragraphs(draft: &Draft, file: &SourceFile) -> Vec<Paragraph> {
    let mut list = vec![Paragraph(Vec::new())];
    for (number, line) in file.text.lines().enumerate().filter(|(_, line)| !line.starts_with('#')) {
        let Some(Paragraph(fields)) = list.last_mut() else { continue };
        match (line.split_once(':'), fields.last_mut()) {
            _ if line.trim().is_empty() => list.push(Paragraph(Vec::new())),
            (_, Some(last)) if line.starts_with([' ', '\t']) => {
                last.value += &format!("\n{}", if line.trim() == "." { "" } else { &line[1..] })
            }
            (Some((key, value)), _) => {
                fields.push(Field {
                    key: key.trim().to_lowercase(),
                    value: value.to_owned(),
                    place: draft.place(&file.path, number + 1),
                });
            }
            (None, _) => {}
        }
    }
    list.retain(|it| !it.0.is_empty());
    list
}

pub fn import(folder: &Path) -> Result<Draft> {
    let mut draft = Draft::new(folder.parent().unwrap_or(folder).to_owned());
    let control = paragraphs(&draft, &SourceFile::read(&folder.join("control"))?);
    let (source, binaries) = control.split_first().context("debian/control is empty")?;
    let (mut kept, mut names) = (Vec::new(), Vec::new());
    for binary in binaries {
        let Some(name) = binary.get("package") else { continue };
        if name.ends_with("-dbg") || name.ends_with("-udeb") {
            draft.note(
                &binary.0[0].place,
                format!("{name} is left out: debug packages are made by themselves, and udebs not at all"),
            );
        } else {
            kept.push(binary);
            names.push(name.to_owned());
        }
    }
    let first = names.first().context("debian/control has no binary package")?;
    let project = source.get("source").unwrap_or(first);
    draft.set_name(project);
    if !names.iter().any(|name| package_name(name) == draft.name()) {
        draft.tables.at("package").clear();
    }

    version(&mut draft, folder)?;
    let files = survey::files(&draft.root)?;
    let mut helpers = Helpers::new(&draft, folder, &names)?;
    let builds = rules(&mut draft, folder, &files, &mut helpers)?;
    for Field { key, value, place } in &source.0 {
        match &**key {
            "source" | "section" | "priority" | "standards-version" | "rules-requires-root" => {}
            "maintainer" => draft.project().set("maintainer", value.trim()),
            "homepage" => draft.project().set("url", value.trim()),
            "build-depends" | "build-depends-arch" | "build-depends-indep" => {
                build_depends(&mut draft, place, value)
            }
            _ => draft.note(place, format!("`{key}` has no counterpart in a manifest")),
        }
    }
    for (binary, name) in kept.into_iter().zip(&names) {
        package(&mut draft, binary, source, &names);
        helpers.add_package(&mut draft, name, builds);
    }
    copyright(&mut draft, folder);
    helpers.finish(&mut draft);
    Ok(draft)
}

fn version(draft: &mut Draft, folder: &Path) -> Result<()> {
    let file = SourceFile::read(&folder.join("changelog"))?;
    let place = draft.place(&file.path, 1);
    let whole =
        file.text.split(['(', ')']).nth(1).context("debian/changelog does not start with a version")?;
    let (epoch, rest) =
        whole.split_once(':').map_or((None, whole), |(epoch, rest)| (epoch.parse::<i64>().ok(), rest));
    let (version, release) = rest.rsplit_once('-').unwrap_or((rest, "1"));
    match version.parse::<Version>() {
        Ok(version) => draft.project().set("version", version.to_string()),
        Err(reason) => draft.note(&place, reason),
    }
    draft.project().set_some("epoch", epoch);
    draft.project().set_some("release", Some(release).filter(|it| *it != "1"));
    draft.note(
        &place,
        "only the version is taken; to keep the entries, move them into a file for `project.changelog`",
    );
    Ok(())
}

fn copyright(draft: &mut Draft, folder: &Path) {
    let Ok(file) = SourceFile::read(&folder.join("copyright")) else { return };
    if let Some(all) = paragraphs(draft, &file).iter().find(|it| it.get("files") == Some("*")) {
        let license = all.get("license").and_then(|it| it.lines().next());
        draft.project().set_some(
            "license",
            license.map(|it| it.replace("Expat", "MIT").replace(" or ", " OR ").replace(" and ", " AND ")),
        );
    }
    let from = draft.project_path(folder, "copyright").unwrap_or_default();
    let names: Vec<_> = draft.tables.at("package").keys().cloned().collect();
    for name in names {
        let to = format!(
            "{{datadir}}/doc/{}/copyright",
            name.strip_suffix("-devel").map_or(name.clone(), |it| format!("{it}-dev"))
        );
        draft.package(&name).push("files", table! { "from" => &*from, "to" => to, "when" => "format=deb" });
    }
}

/// Splits a restriction such as `[amd64]` or `<!nocheck>` off a relation, as a condition. `None` if it never holds.
fn restricted(item: &str) -> Option<(String, String)> {
    let end = item
        .find('[')
        .or(item.find(" <").filter(|at| !item[*at..].starts_with(" <<") && !item[*at..].starts_with(" <=")))
        .unwrap_or(item.len());
    let when = item.split(['[', ']']).nth(1).map_or(Some(String::new()), arch_condition)?;
    (!item[end..].contains("<!nocheck>"))
        .then(|| (item[..end].trim().replace(":any", "").replace(":native", ""), when))
}

fn arch_condition(list: &str) -> Option<String> {
    let is_negated = list.contains('!');
    let matches = |arch: &str| {
        list.split_whitespace().map(|it| it.trim_start_matches('!')).any(|it| {
            ["any", "all", "linux-any", arch].contains(&it) || it.strip_prefix("any-") == Some(arch)
        })
    };
    let arches: Vec<_> = crate::target::Arch::ALL
        .into_iter()
        .filter(|it| matches(it.debian()) != is_negated)
        .map(|it| format!("arch={}", it.name()))
        .collect();
    match arches.len() {
        0 => None,
        4 => Some(String::new()),
        _ => Some(arches.join("|")),
    }
}

fn build_depends(draft: &mut Draft, place: &Place, list: &str) {
    for (text, when) in list.split(',').filter_map(|item| restricted(item.split('|').next().unwrap_or(item)))
    {
        let name = text.split([' ', '(']).next().unwrap_or_default();
        if !is_name(name) || name.starts_with("debhelper") || name.starts_with("dh-") || name == "dpkg-dev" {
            continue;
        }
        if !when.is_empty() {
            draft.note(
                place,
                format!("the build dependency {name} is left out: it is not for every architecture"),
            );
        } else if !draft.tables.at("dependency").contains_key(name) {
            draft.build().push("requires", name);
            draft.tables.at("dependency").at(name).set("fedora", false);
            draft.note(place, "the build dependencies have only Debian's names, and no versions; give each its `fedora` name");
        }
    }
}

fn package(draft: &mut Draft, binary: &Paragraph, source: &Paragraph, siblings: &[String]) {
    let name = package_name(binary.get("package").unwrap_or_default());
    draft.package(&name);
    let is_first = draft.tables.at("package").keys().next() == Some(&name);
    if !is_first {
        draft.package(&name).set("parent", false);
    }
    let section = binary.get("section").or(source.get("section")).and_then(|it| it.rsplit('/').next());
    draft.package(&name).set_some("section", section.filter(|it| is_name(it)));
    for Field { key, value, place } in &binary.0 {
        match (&**key, RELATIONS.iter().find(|it| it.0 == key)) {
            ("package" | "section" | "priority", _) => {}
            ("architecture", _) if value.trim() == "all" => draft.package(&name).set("noarch", true),
            ("architecture", _) => match arch_condition(value) {
                Some(when) if when.is_empty() => {}
                Some(when) if !is_first => draft.package(&name).set("when", when),
                _ => draft.note(place, "the package is built for every architecture"),
            },
            ("description", _) => {
                let (summary, description) = value.trim().split_once('\n').unwrap_or((value.trim(), ""));
                draft.package(&name).set("summary", summary);
                draft.package(&name).set("description", description);
            }
            (_, Some((_, field))) => {
                let items =
                    value.split(',').filter(|it| !AUTOMATIC.contains(&it.trim())).filter_map(restricted);
                items.for_each(|(text, when)| relation(draft, &name, place, field, &text, &when, siblings));
            }
            _ => draft.note(place, format!("`{key}` has no counterpart in a manifest")),
        }
    }
}

/// A relation among the packages is for both formats. Any other has Debian's names.
fn relation(
    draft: &mut Draft,
    package: &str,
    place: &Place,
    field: &str,
    text: &str,
    when: &str,
    siblings: &[String],
) {
    let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for variable in ["${binary:Version}", "${source:Version}"] {
        text = text.replace(variable, "{version}-{release}");
    }
    text = text.replace("${source:Upstream-Version}", "{version}");
    let Ok(Alternatives(mut relations)) = Alternatives::try_from(text.clone()) else {
        return draft.add_relation(package, place, field, &text, when);
    };
    let is_own = relations.iter().all(|it| siblings.contains(&it.name));
    for relation in relations.iter_mut().filter(|it| siblings.contains(&it.name)) {
        relation.name = package_name(&relation.name);
        let is_pin =
            |it: &(_, String)| it.0 == crate::version::Comparison::Equal && it.1 == "{version}-{release}";
        relation.bound.take_if(|it| is_pin(it) && field == "requires");
    }
    let when = if is_own { when.to_owned() } else { format!("format=deb {when}") };
    if !is_own && field.ends_with("requires") {
        draft.note(place, "what the DEB requires from elsewhere is not required by the RPM; give each a [dependency] with both names");
    }
    draft.add_relation(package, place, field, &Alternatives(relations).to_string(), when.trim());
}

/// Takes the build system and its arguments, and notes every other recipe. Returns whether there are commands.
fn rules(draft: &mut Draft, folder: &Path, files: &[String], helpers: &mut Helpers) -> Result<bool> {
    let file = SourceFile::read(&folder.join("rules"))?;
    let chosen = [
        ("meson", BuildSystem::Meson),
        ("cmake", BuildSystem::Cmake),
        ("autoconf", BuildSystem::Autotools),
        ("makefile", BuildSystem::Make),
    ];
    let text = file.text.replace("--buildsystem ", "-S").replace("--buildsystem=", "-S").replace("-S ", "-S");
    // debhelper's own order.
    let usual = [
        ("configure.ac", BuildSystem::Autotools),
        ("Makefile", BuildSystem::Make),
        ("CMakeLists.txt", BuildSystem::Cmake),
    ];
    let system = (chosen.into_iter().find(|it| text.contains(&format!("-S{}", it.0))))
        .or_else(|| usual.into_iter().find(|it| files.iter().any(|name| name == it.0)))
        .map(|it| it.1)
        .or_else(|| BuildSystem::detect(files));
    system.inspect(|it| it.add_commands(draft, files));

    let mut lines = file.text.lines().enumerate();
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        while let Some((start, (_, next))) = line.strip_suffix('\\').and_then(|it| Some((it, lines.next()?)))
        {
            line = format!("{start} {next}");
        }
        let (place, line) = (draft.place(&file.path, number + 1), line.trim());
        let words = shlex::split(&line.replace("$(DEB_HOST_MULTIARCH)", "${DEB_HOST_MULTIARCH}"))
            .unwrap_or_else(|| vec![line.to_owned()]);
        let Some((program, rest)) = words.split_first() else { continue };
        let after_dashes = rest.iter().skip_while(|it| *it != "--").skip(1);
        match &**program {
            "dh" | "include" | "%:" | ".PHONY:" => {}
            _ if line.ends_with(':')
                || ["DH_VERBOSE", "DEB_BUILD_MAINT_OPTIONS"].iter().any(|it| line.contains(it)) => {}
            "dh_auto_configure" | "dh_auto_build"
                if (program == "dh_auto_build") == (system == Some(BuildSystem::Make)) =>
            {
                for word in after_dashes {
                    let word = escape(word)
                        .replace("/usr/lib/${DEB_HOST_MULTIARCH}", "{libdir}")
                        .replace("lib/${DEB_HOST_MULTIARCH}", "{lib}");
                    match word.contains('$') {
                        true => draft.note(
                            &place,
                            format!("the argument {word} is left out: make would have to expand it"),
                        ),
                        false => draft.build().push("args", word),
                    }
                }
            }
            "dh_auto_install" | "dh_install" | "dh_missing" | "dh_auto_build"
                if rest.iter().all(|it| it.ends_with("-missing")) => {}
            "dh_installsystemd" if helpers.take_unit_options(rest) => {}
            _ => draft.note(&place, format!("`{line}` is not carried over")),
        }
    }
    Ok(system.is_some_and(|it| it != BuildSystem::Cargo))
}
