//! A debian/ folder. Its list of packages is fixed, so the switches are decided when it is written.

use std::fmt::Write;

use anyhow::Result;
use indexmap::IndexSet;

use super::forecast::Forecast;
use super::script::{Lines, Script, always};
use super::{Exported, GENERATED, build_packages, header};
use crate::changelog::Changelog;
use crate::format::copyright;
use crate::format::deb::{self, LDCONFIG_TRIGGER, continued, lintian_overrides};
use crate::outline::Kind;
use crate::package::Links;
use crate::package::needs::INTERPRETERS;
use crate::plan::Plan;
use crate::shell::quote;
use crate::stage::project::Project;
use crate::target::Format;
use crate::{setup, source_package};

fn variable(name: &str) -> Option<&'static str> {
    Some(match name {
        "libdir" => "/usr/lib/\"$DEB_HOST_MULTIARCH\"",
        "lib" => "lib/\"$DEB_HOST_MULTIARCH\"",
        "destdir" => "\"$PWD\"/debian/tmp",
        "jobs" => "\"$(nproc)\"",
        _ => return None,
    })
}

pub fn files(plan: &Plan, project: &Project) -> Result<Vec<Exported>> {
    let script = Script { plan, variable, escape: str::to_owned, work: "\"$PWD\"/debian/work" };
    let program = |name: &str, interpreter: &str, body: String| Exported {
        mode: 0o755,
        ..Exported::new(format!("debian/{name}"), format!("#!{interpreter}\n{}{body}", header()))
    };
    let shell = |name: &str, lines: Lines| {
        let lines = lines.into_iter().filter(|(when, _)| plan.holds(when));
        program(name, "/bin/bash", lines.fold("set -ex\n".to_owned(), |text, (_, line)| text + &line + "\n"))
    };

    let mut generated = vec![Exported::new(format!("{GENERATED}/functions.bash"), script.functions())];
    let (mut forecast, mut links, mut terms) =
        (Forecast::new(plan, project, &[])?, Vec::new(), String::new());
    let copyright = |package| {
        copyright::text(plan, package, |name| Ok(project.read(name).map(|it| it.text).unwrap_or_default()))
    };
    for package in &plan.packages {
        let mut add = |kind: &str, text: String| {
            generated.push(Exported::new(format!("{GENERATED}/{}.{kind}", package.name), text))
        };
        let variant = forecast.variants(package)?.remove(0);
        variant.scripts.iter().for_each(|it| add(it.name, setup::deb::START.to_owned() + &it.text));
        lintian_overrides(package).into_iter().for_each(|text| add("overrides", text));
        if copyright(package)? != copyright(&plan.packages[0])? {
            add("copyright", copyright(package)?);
        }
        let unread: Vec<_> =
            copyright::sources(plan, package).into_iter().filter(|it| project.read(it).is_err()).collect();
        if !unread.is_empty() {
            write!(terms, " [{}]={}", package.name, quote(&unread.join("\n")))?;
        }
        links.push(variant.links);
    }

    let mut build = script.build();
    if let Some(archive) = source_package::extra_archive(plan, project)? {
        let path = format!("{GENERATED}/{}", source_package::extra_name(plan));
        build.insert(0, always(format!("tar --no-same-owner --strip-components=1 -xf {path}")));
        generated.push(Exported::new("debian/source/include-binaries", format!("{path}\n")));
        generated.push(Exported::new(path, archive));
    }
    let interpreters: String =
        INTERPRETERS.iter().map(|(program, package)| format!(" [/{program}]={package}")).collect();
    let functions = format!(
        "version=$(dpkg-parsechangelog --show-field Version)\nldconfig_trigger={}\nscript_start={}\nattributes_start={}\n\
         declare -A terms=({terms} ) interpreters=({interpreters} )\n. {GENERATED}/functions.bash",
        quote(LDCONFIG_TRIGGER),
        quote(setup::deb::START),
        quote(setup::deb::ATTRIBUTES_START),
    );
    let mut stage = script.install(&plan.packages, &forecast.foreseen, functions)?;
    stage.push(always(if plan.manifest.build.debug_packages == Some(false) {
        "seal --no-automatic-dbgsym"
    } else {
        "seal"
    }));

    let mut files = vec![
        program("rules", "/usr/bin/make -f", include_str!("rules.in").to_owned()),
        shell("compile", build),
        shell("stage", stage),
        Exported::new("debian/control", control(plan, &links)?),
        Exported::new("debian/changelog", Changelog::of(plan)?.debian()),
        Exported::new("debian/copyright", copyright(&plan.packages[0])?),
        Exported::new("debian/source/format", "3.0 (quilt)\n"),
    ];
    files.extend(generated);
    let mut series = String::new();
    for patch in plan.patches() {
        let text = std::fs::read(plan.manifest.project_file(&patch.file.0)?)?;
        files.push(Exported::new(format!("debian/patches/{}", patch.file.file_name()), text));
        writeln!(series, "{}", patch.file.file_name())?;
    }
    files.extend((!plan.manifest.patches.is_empty()).then(|| Exported::new("debian/patches/series", series)));
    Ok(files)
}

/// dpkg-gencontrol would take `${name}` for a variable.
fn escape(text: &str) -> String {
    text.replace("${", "${}{")
}

/// `added` has each package's relations that its scripts bring.
fn control(plan: &Plan, added: &[Links]) -> Result<String> {
    let project = &plan.manifest.project;
    let needs = build_packages(plan).into_iter().filter(|(when, _)| plan.holds(when)).map(|(_, name)| name);
    let needs: IndexSet<_> = ["debhelper-compat (= 13)".to_owned()].into_iter().chain(needs).collect();
    let mut text = header();
    writeln!(text, "Source: {}\nSection: misc\nPriority: optional", plan.target.project)?;
    writeln!(
        text,
        "Maintainer: {}\nBuild-Depends: {}",
        escape(&project.maintainer),
        Vec::from_iter(needs).join(", ")
    )?;
    let mut attributes = plan.packages.iter().flat_map(|it| &it.rules).map(|rule| &rule.file.attributes);
    let has_owners = !plan.manifest.build.commands.is_empty()
        || attributes.any(|it| it.user.is_some() || it.group.is_some());
    writeln!(
        text,
        "Standards-Version: 4.6.2\nRules-Requires-Root: {}",
        if has_owners { "binary-targets" } else { "no" }
    )?;
    if let Some(url) = &project.url {
        writeln!(text, "Homepage: {}", escape(url))?;
    }
    for (package, added) in plan.packages.iter().zip(added) {
        let arch = if package.table.noarch { "all" } else { "any" };
        writeln!(text, "\nPackage: {}\nArchitecture: {arch}\nSection: {}", package.name, package.section())?;
        let links = package
            .links
            .iter()
            .map(|it| (it.kind, &it.relation))
            .chain(added.iter().map(|it| (it.0, &it.1)));
        for kind in Kind::ALL {
            let items = deb::field(links.clone(), kind).into_iter();
            let mut items: Vec<_> = items
                .map(|it| it.replace(&format!(" {})", plan.full_version()), " ${binary:Version})"))
                .collect();
            items.extend((kind == Kind::Requires).then(|| "${misc:Depends}".to_owned()));
            if !items.is_empty() {
                writeln!(text, "{}: {}", kind.field(Format::Deb), items.join(", "))?;
            }
        }
        write!(
            text,
            "Description: {}\n{}",
            escape(&package.table.summary),
            escape(&continued(&package.description()))
        )?;
    }
    Ok(text)
}
