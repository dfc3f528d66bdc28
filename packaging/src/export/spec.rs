//! An RPM spec, in which the switches stay open as `%bcond` lines.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::forecast::{Forecast, Variant};
use super::script::{Lines, Script, always, regex};
use super::{Exported, build_packages, header, is_open};
use crate::changelog::Changelog;
use crate::compile::source::file_name;
use crate::format::rpm::{group, rpmlintrc};
use crate::manifest::{Condition, Fact, ISA, Literal, Patch};
use crate::outline::{Outline, outlines};
use crate::package::Package;
use crate::plan::Plan;
use crate::setup::SHELL;
use crate::source_package::{extra_archive, extra_name};
use crate::stage::project::Project;
use crate::switches::rules::{self, Cause, Rules};
use crate::target::Format;

/// A folder of the spec's own, in the source's.
const WORK: &str = ".packaging";

pub fn files(plan: &Plan, project: &Project) -> Result<Vec<Exported>> {
    let name = &plan.target.project;
    let (lint_file, overrides) = rpmlintrc(plan, &plan.packages, true);
    let extra = extra_archive(plan, project)?;
    let mut files = vec![
        Exported::new(format!("{name}.spec"), text(plan, project, &[], extra.is_some())?),
        Exported::new(format!("{name}.changes"), Changelog::of(plan)?.suse()),
        Exported::new(lint_file, overrides),
    ];
    files.extend(extra.map(|archive| Exported::new(extra_name(plan), archive)));
    Ok(files)
}

/// The facts that are fixed when the spec is written. rpmbuild decides the others.
fn known(plan: &Plan, fact: &Fact) -> Option<bool> {
    plan.knows(fact).filter(|_| !is_open(plan, fact))
}

pub fn patches<'a>(plan: &Plan<'a>) -> Vec<(&'a Patch, Condition)> {
    let open = |patch: &'a Patch| Some((patch, patch.when.reduce(|fact| known(plan, fact))?));
    plan.manifest.patches.iter().filter_map(open).collect()
}

fn escape(text: &str) -> String {
    text.replace('%', "%%")
}

/// After a backslash, rpm's search for the end of a macro would miss the first of two percent signs.
/// Such text stands between single quotes.
fn escape_shell(text: &str) -> String {
    escape(&text.replace("\\%", "\\''%"))
}

/// rpm looks for directives and comments after it has expanded a line, so none may start like one.
/// A word joiner, which has no width, goes first.
fn paragraph(text: &str) -> String {
    let line = |line: &str| {
        let guard = if line.trim_start().starts_with(['%', '#']) { "\u{2060}" } else { "" };
        format!("{guard}{}\n", escape(&line.replace("\\%", "\\\u{2060}%")))
    };
    text.lines().map(line).collect()
}

fn bcond(switch: &str) -> String {
    switch.replace(['-', '.', '+'], "_")
}

fn expression(condition: &Condition) -> String {
    condition.render(" && ", " || ", |Literal { fact, holds }| {
        let equals = if *holds { "==" } else { "!=" };
        match fact {
            Fact::Switch(name) => format!("%{{{} {}}}", if *holds { "with" } else { "without" }, bcond(name)),
            Fact::Arch(arch) => format!("\"%{{_target_cpu}}\" {equals} \"{}\"", arch.name()),
            Fact::Program(name) => format!("%(command -v {name} >/dev/null && echo 1 || echo 0) {equals} 1"),
            Fact::Distro(_) | Fact::Format(_) | Fact::Version(..) => u8::from(*holds).to_string(),
        }
    })
}

fn macro_for(variable: &str) -> Option<&'static str> {
    Some(match variable {
        "prefix" => "%{_prefix}",
        "bindir" => "%{_bindir}",
        "sbindir" => "%{_sbindir}",
        "libdir" => "%{_libdir}",
        "includedir" => "%{_includedir}",
        "datadir" => "%{_datadir}",
        "mandir" => "%{_mandir}",
        "docdir" => "%{_datadir}/doc/%{name}",
        "sysusersdir" => "%{_prefix}'/lib/sysusers.d'",
        "tmpfilesdir" => "%{_prefix}'/lib/tmpfiles.d'",
        "sysconfdir" => "%{_sysconfdir}",
        "lib" => "%{_lib}",
        "destdir" => "\"$RPM_BUILD_ROOT\"",
        "jobs" => "\"${RPM_BUILD_NCPUS:-$(nproc)}\"",
        _ => return None,
    })
}

struct Spec<'a> {
    plan: &'a Plan<'a>,
    text: String,
}

/// `built` has the plan's packages, if they have been built. `has_extra` tells of a second archive.
pub fn text(plan: &Plan, project: &Project, built: &[Package], has_extra: bool) -> Result<String> {
    let packages = outlines(plan, |fact| known(plan, fact));
    let has_main = packages[0].name == plan.target.project;
    ensure!(
        !(has_main && packages[0].table.noarch) || packages.iter().all(|it| it.table.noarch),
        "in a spec, a first package that is noarch makes all of them so; take `noarch` off {}",
        packages[0].key
    );
    let script = Script { plan, variable: macro_for, escape: escape_shell, work: "\"$PWD\"/.packaging" };
    let mut forecast = Forecast::new(plan, project, built)?;
    let variants = packages.iter().map(|package| forecast.variants(package)).collect::<Result<Vec<_>>>()?;
    let mut spec = Spec { plan, text: header() };
    spec.switches()?;
    spec.macros()?;
    spec.preamble(has_extra)?;
    if !has_main {
        // It has no %files, and so gives no package.
        spec.describe(&packages[0])?;
        write!(spec.text, "\n%description\n{}", paragraph(&packages[0].description()))?;
    }
    for (index, (package, variants)) in packages.iter().zip(&variants).enumerate() {
        spec.within(&package.when, |spec| spec.package(package, variants, has_main && index == 0))?;
    }
    spec.prep(has_extra)?;
    spec.text += "\n%build\n";
    spec.lines(script.build())?;
    spec.text += "\n%install\n";
    let start =
        "version='%{?epoch:%{epoch}:}%{version}-%{release}' isa='%{?_isa}' elfdeps=%{_rpmconfigdir}/elfdeps";
    spec.lines(script.install(&packages, &forecast.foreseen, format!("{start}\n{}", script.functions()))?)?;
    let mut sections = Lines::new();
    for (package, variants) in packages.iter().zip(&variants) {
        let (files, own) = scriptlets(&script, package, variants);
        spec.lines(files)?;
        sections.extend(own);
        sections.push((package.when.clone(), format!("\n%files -n {0} -f {WORK}/{0}.files", package.name)));
    }
    spec.lines([always("protect")].into_iter().chain(sections).collect())?;
    spec.text += "\n%changelog";
    for (heading, text, date) in Changelog::of(plan)?.rpm() {
        write!(spec.text, "\n* {} {}\n{}", date.format("%a %b %d %Y"), escape(&heading), paragraph(&text))?;
    }
    Ok(spec.text)
}

/// The commands that write scriptlets into files, and the sections. Only from a file does rpm take any text.
fn scriptlets(script: &Script, package: &Outline, variants: &[Variant]) -> (Lines, Lines) {
    let (mut files, mut sections) = (Lines::new(), Lines::new());
    for Variant { when, scripts, .. } in variants {
        let (when, name) = (package.when.and(when), &package.name);
        for it in scripts {
            let interpreter =
                if it.interpreter == SHELL { String::new() } else { format!(" -p {}", it.interpreter) };
            let mut body = format!("\n{}", it.text);
            if it.text.contains('%') {
                let path = format!("{WORK}/{name}.{}", it.name);
                files.push((
                    when.clone(),
                    format!("printf '%%s\\n' {} >{path}", script.text(&escape(&it.text))),
                ));
                body = format!(" -f {path}");
            }
            sections.push((when.clone(), format!("\n%{} -n {name}{interpreter}{body}", it.name)));
        }
    }
    (files, sections)
}

impl Spec<'_> {
    fn within(&mut self, when: &Condition, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if when.terms.is_empty() {
            return body(self);
        }
        writeln!(self.text, "%if {}", expression(when))?;
        body(self)?;
        Ok(writeln!(self.text, "%endif")?)
    }

    fn lines(&mut self, lines: Lines) -> Result<()> {
        let open =
            |(when, line): (Condition, String)| Some((when.reduce(|fact| known(self.plan, fact))?, line));
        let lines: Lines = lines.into_iter().filter_map(open).collect();
        for run in lines.chunk_by(|a, b| a.0.terms == b.0.terms) {
            self.within(&run[0].0, |spec| {
                Ok(run.iter().try_for_each(|(_, line)| writeln!(spec.text, "{line}"))?)
            })?;
        }
        Ok(())
    }

    fn switches(&mut self) -> Result<()> {
        let (plan, manifest) = (self.plan, self.plan.manifest);
        let names: Vec<_> = plan.switches.keys().map(|name| bcond(name)).collect();
        for ((name, decision), switch) in
            names.iter().zip(plan.switches.values()).zip(manifest.switches.values())
        {
            let open = switch.default.as_ref().and_then(|when| when.reduce(|fact| known(plan, fact)));
            match open.filter(|when| !when.terms.is_empty() && plan.holds(when) == decision.on) {
                Some(when) => {
                    let when = expression(&when);
                    writeln!(
                        self.text,
                        "%if {when}\n%bcond_without {name}\n%else\n%bcond_with {name}\n%endif"
                    )?;
                }
                None => {
                    writeln!(self.text, "%bcond_{} {name}", if decision.on { "without" } else { "with" })?
                }
            }
        }
        // As on ucx-pack's command line, what is asked for moves the defaults that stand in its way.
        let rules =
            Rules::new(manifest, |fact| plan.knows(fact).filter(|_| !matches!(fact, Fact::Switch(_))));
        let flag =
            |switch: usize, on: bool| format!("_{}_{}", if on { "with" } else { "without" }, names[switch]);
        for asked in (0..names.len()).flat_map(|switch| [(switch, true), (switch, false)]) {
            let mut states = vec![None; names.len()];
            if rules.assume(&mut states, asked, Cause::Asked).is_err() {
                continue;
            }
            for (switch, state) in states.into_iter().enumerate() {
                let Some((on, Cause::Rule(_))) = state.filter(|(on, _)| *on != plan.switches[switch].on)
                else {
                    continue;
                };
                let name = &names[switch];
                let action =
                    if on { format!("%global with_{name} 1") } else { format!("%undefine with_{name}") };
                let (cause, opposite) = (flag(asked.0, asked.1), flag(switch, !on));
                writeln!(
                    self.text,
                    "%if %{{defined {cause}}} && %{{undefined {opposite}}}\n{action}\n%endif"
                )?;
            }
        }
        let mut errors = Lines::new();
        for (rule, text) in rules::conditions(manifest) {
            let broken = rule.terms.concat().into_iter().map(|it| vec![Literal { holds: !it.holds, ..it }]);
            errors.push((Condition { terms: broken.collect(), offset: 0 }, format!("%{{error:{text}}}")));
        }
        self.lines(errors)?;
        for (name, reason) in &manifest.refused {
            let reason = escape(&reason.replace(['{', '}', '\\'], ""));
            writeln!(self.text, "%{{?_with_{}:%{{error:{name} is refused: {reason}}}}}", bcond(name))?;
        }
        Ok(())
    }

    /// Leaves the files as %install has them, and has rpm take each file's relations from there.
    fn macros(&mut self) -> Result<()> {
        let (build, project) = (&self.plan.manifest.build, &self.plan.manifest.project);
        self.text += "\n%global _buildshell /bin/bash\n%global _build_id_links alldebug\n%global _empty_manifest_terminate_build 0\n";
        let unwanted = [
            "__brp_compress",
            "__brp_elfperms",
            "__brp_mangle_shebangs",
            "__brp_remove_la_files",
            "__script_requires",
        ];
        let has_debug_packages = build.compiles() && build.debug_packages != Some(false);
        for name in unwanted.into_iter().chain((!has_debug_packages).then_some("debug_package")) {
            writeln!(self.text, "%global {name} %{{nil}}")?;
        }
        self.text += "%global __elf_path ^/\n%global __elf_protocol singlefile\n%global __elf_exclude_path ^/usr/lib/debug/\n";
        for (kind, patterns, more) in [
            ("requires", &project.ignore_requires, "|/usr/bin/pkg-config"),
            ("provides", &project.ignore_provides, ""),
        ] {
            let file = format!("$0/{WORK}/{kind}${{file#$1}}");
            let command = format!("IFS= read -r file; cat \"{file}\" 2>/dev/null || :");
            writeln!(
                self.text,
                "%define __elf_{kind} /bin/sh -c '{command}' %{{_builddir}}/%{{buildsubdir}} %{{buildroot}}"
            )?;
            let names: String =
                patterns.iter().map(|it| format!("|{}", escape(&regex(it.get_ref(), false)))).collect();
            if let Some(names) = format!("{more}{names}").strip_prefix('|') {
                writeln!(self.text, "%global __{kind}_exclude ^({names})( .*)?$")?;
            }
        }
        Ok(writeln!(self.text)?)
    }

    fn preamble(&mut self, has_extra: bool) -> Result<()> {
        let (plan, project) = (self.plan, &self.plan.manifest.project);
        let dist = plan.target.dist.as_ref().map_or_else(|| "%{?dist}".to_owned(), |dist| format!(".{dist}"));
        writeln!(self.text, "Name: {}\nVersion: {}", plan.target.project, plan.package_version())?;
        if let Some(epoch) = plan.epoch() {
            writeln!(self.text, "Epoch: {epoch}")?;
        }
        writeln!(self.text, "Release: {}{dist}", plan.base_release())?;
        if let Some(url) = &project.url {
            writeln!(self.text, "URL: {}", escape(url))?;
        }
        let source = match plan.source() {
            Some(source) if source.url.contains("://") => escape(&source.url),
            Some(source) => escape(file_name(source)),
            None => format!("{}.tar.gz", plan.source_folder()),
        };
        writeln!(self.text, "Source0: {source}")?;
        if has_extra {
            writeln!(self.text, "Source1: {}", extra_name(plan))?;
        }
        for (number, (patch, _)) in patches(plan).iter().enumerate() {
            writeln!(self.text, "Patch{number}: {}", escape(patch.file.file_name()))?;
        }
        self.lines(
            build_packages(plan)
                .into_iter()
                .map(|(when, name)| (when, format!("BuildRequires: {name}")))
                .collect(),
        )
    }

    fn describe(&mut self, package: &Outline) -> Result<()> {
        writeln!(
            self.text,
            "Summary: {}\nGroup: {}",
            escape(&package.table.summary),
            group(package.section())
        )?;
        Ok(writeln!(self.text, "License: {}\nPrefix: %{{_prefix}}", escape(package.license(self.plan)))?)
    }

    fn package(&mut self, package: &Outline, variants: &[Variant], is_main: bool) -> Result<()> {
        let option = if is_main { String::new() } else { format!(" -n {}", package.name) };
        if !is_main {
            writeln!(self.text, "\n%package{option}")?;
        }
        self.describe(package)?;
        if package.table.noarch {
            self.text += "BuildArch: noarch\n";
        }
        let version = format!(" {}", self.plan.full_version());
        let epoch = if self.plan.epoch().is_some() { "%{epoch}:" } else { "" };
        let added = variants
            .iter()
            .flat_map(|it| it.links.iter().map(|(kind, relation)| (&it.when, *kind, relation)));
        let links = package.links.iter().map(|it| (&it.when, it.kind, &it.relation)).chain(added).map(
            |(when, kind, it)| {
                let mut relation = it.rpm(ISA);
                if let Some(start) = relation.strip_suffix(&version) {
                    relation = format!("{start} {epoch}%{{version}}-%{{release}}");
                }
                (when.clone(), format!("{}: {relation}", kind.field(Format::Rpm)))
            },
        );
        self.lines(links.collect())?;
        Ok(write!(self.text, "\n%description{option}\n{}", paragraph(&package.description()))?)
    }

    fn prep(&mut self, has_extra: bool) -> Result<()> {
        // The archive's own top folder may have any name.
        self.text += "\n%prep\n%setup -q -c -T\numask 022\n";
        for number in 0..=usize::from(has_extra) {
            writeln!(
                self.text,
                "tar --no-same-owner --no-same-permissions --strip-components=1 -xf %{{SOURCE{number}}}"
            )?;
        }
        let patches = patches(self.plan).into_iter().enumerate();
        self.lines(patches.map(|(number, (_, when))| (when, format!("%patch -P {number} -p1"))).collect())
    }
}
