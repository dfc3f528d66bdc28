//! `init` for a project with a build of its own: builds it once, and sorts what it installs into packages.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::build_system::BuildSystem;
use super::draft::{Draft, Fill, table};
use super::survey;
use crate::compile::{self, Compiler};
use crate::elf::Elf;
use crate::pattern::{is_below, parents, split};
use crate::plan::{Choices, Plan};
use crate::stage::binaries::is_library_name;
use crate::stage::{Content, Entries, Entry};
use crate::system_folders::SystemFolders;
use crate::{process, setup};

#[derive(Clone, Copy, PartialEq)]
enum Share {
    Main,
    Libraries,
    Development,
}

pub fn draft(
    root: &Path,
    system: BuildSystem,
    files: &[String],
    options: &super::Init,
    manifest: &Path,
) -> Result<Draft> {
    let mut draft = Draft::new(root.to_owned());
    let version = system.describe(&mut draft);
    system.add_commands(&mut draft, files);
    if system == BuildSystem::Cmake && survey::read(root, "CMakeLists.txt").contains("add_library") {
        // CMake's default is a static library, which is of little use in a package.
        let text = survey::read(root, "CMakeLists.txt");
        let options = text
            .split(['(', ' ', '\n', ')', '{', '}'])
            .filter(|it| it.ends_with("_BUILD_SHARED_LIBS") || *it == "BUILD_SHARED_LIBS");
        options
            .collect::<indexmap::IndexSet<_>>()
            .iter()
            .for_each(|it| draft.build().push("args", format!("-D{it}=ON")));
    }
    options.args.iter().for_each(|word| draft.build().push("args", super::draft::escape(word)));
    survey::add_documents(&mut draft, files, version.as_ref());
    let name = draft.name();
    let sorted = if options.no_build {
        Err(anyhow::anyhow!("--no-build was given"))
    } else {
        try_out(&mut draft, files, options, manifest)
    };
    if let Err(error) = sorted {
        draft.remark(format!(
            "one package takes all that is installed, since the project was not built: {error:#}"
        ));
        draft.build().push("exclude", "{prefix}/**/*.la");
        draft.package(&name).push("files", table! { "installed" => "/*" });
    }
    Ok(draft)
}

fn try_out(draft: &mut Draft, files: &[String], options: &super::Init, path: &Path) -> Result<()> {
    let mut trial = Draft { root: draft.root.clone(), tables: draft.tables.clone(), notes: Vec::new() };
    let manifest = super::finish(&mut trial, path)?.1?;
    let plans = Plan::all(&manifest, &Choices { target: vec!["rpm".into()], ..Choices::default() })?;
    let work = tempfile::tempdir()?;
    let options = compile::Options {
        install_deps: options.install_deps,
        work_dir: Some(work.path().into()),
        profile: None,
    };
    compile::prepare_host(&plans, &options, Vec::new)?;
    process::progress("Trying", "the build, to see what it installs");
    let built = Compiler::new(&manifest, &options, work.path().into(), false)?.build(&plans[0])?;
    let installed: Entries = (*built.installed).clone();
    installed.values().find(|it| !it.is_folder()).context("it installs nothing")?;
    Sorter { system: SystemFolders::new(&plans[0])?, version: manifest.version.to_string(), draft }
        .sort(installed, files)
}

fn is_public(path: &str) -> bool {
    ["/usr/lib64", "/usr/lib", "/lib64", "/lib"].contains(&split(path).0)
}

fn share(path: &str, entry: &Entry) -> Share {
    let name = split(path).1;
    let for_developers = [
        "/include/",
        "/pkgconfig/",
        "/cmake/",
        "/aclocal/",
        "/man/man3/",
        "/gir-1.0/",
        "/vapi/",
        "/gtk-doc/",
    ];
    let is_link = matches!(entry.content, Content::Link(_));
    match () {
        () if for_developers.iter().any(|it| path.contains(it)) || name.ends_with(".a") => Share::Development,
        () if is_public(path) && is_link && name.ends_with(".so") => Share::Development,
        () if is_public(path) && is_library_name(name) => Share::Libraries,
        () => Share::Main,
    }
}

struct Sorter<'a> {
    draft: &'a mut Draft,
    system: SystemFolders,
    version: String,
}

impl Sorter<'_> {
    fn sort(&mut self, mut installed: Entries, files: &[String]) -> Result<()> {
        let name = self.draft.name();
        let unwanted = |path: &str, it: &Entry| {
            path.ends_with(".la")
                || (it.is_regular() && it.size().is_ok_and(|it| it == 0) && is_below("/usr/share/doc", path))
        };
        for (path, _) in installed.extract_if(.., |path, it| unwanted(path, it)) {
            let pattern =
                if path.ends_with(".la") { "{prefix}/**/*.la".to_owned() } else { self.pattern(&path) };
            self.draft.build().push("exclude", pattern);
        }
        installed.retain(|path, entry| !entry.is_folder() && path != "/usr/share/info/dir");
        let shares: Vec<_> =
            installed.iter().map(|(path, entry)| (path, entry, share(path, entry))).collect();
        let has = |share| shares.iter().any(|it| it.2 == share);
        // Libraries get a package of their own, unless the project is no more than they and their documents.
        let is_more = |it: &(&String, _, _)| it.2 == Share::Main && !is_below("/usr/share/doc", it.0);
        let libraries = if has(Share::Libraries) && shares.iter().any(is_more) {
            format!("{name}-libs")
        } else {
            name.clone()
        };
        let development = format!("{name}-devel");
        if libraries != name {
            *self.draft.package(&libraries) = table! {
                "parent" => false,
                "summary" => format!("Shared libraries of {name}"),
                "description" => format!("The libraries that programs built with {name} need at run time."),
            };
            self.draft.package(&name).push("requires", &*libraries);
        }
        if has(Share::Libraries) {
            self.draft.package(&libraries).set("section", "libs");
        }
        if has(Share::Development) {
            let package = self.draft.package(&development);
            package.set("summary", format!("Development files for {name}"));
            package.set(
                "description",
                format!("The headers and other files for building programs with {name}."),
            );
        }

        // The share and the number of the files below each folder, unless their shares differ.
        let mut folders = HashMap::<&str, Option<(Share, usize)>>::new();
        for (path, _, share) in &shares {
            let is_plain = setup::meaning(path).is_none();
            for parent in parents(path) {
                let state = folders.entry(parent).or_insert(Some((*share, 0)));
                *state = state.filter(|it| it.0 == *share && is_plain).map(|it| (it.0, it.1 + 1));
            }
        }
        for (path, entry, share) in &shares {
            let is_whole = |folder: &&str| {
                folders[folder].is_some_and(|it| {
                    !self.system.contains(folder) || (it.1 > 8 && folder.matches('/').count() > 2)
                })
            };
            let whole = parents(path).filter(is_whole).last();
            let unversioned = path.find(".so.").filter(|_| *share == Share::Libraries).map(|at| &path[..at]);
            let pattern = match (whole, unversioned) {
                (Some(folder), _) => self.pattern(folder),
                (None, Some(stem)) => self.pattern(stem) + ".so.*",
                (None, None) => self.pattern(path),
            };
            let mut rule = table! { "installed" => pattern };
            if setup::meaning(path).is_some() {
                rule.set_some("to", path.starts_with("/lib/").then(|| self.draft.own_destination(path)));
                rule.set_some("mode", entry.is_executable().then_some(0o644));
                survey::add_accounts(self.draft, &entry.text()?);
            }
            let holder = match share {
                Share::Main => &name,
                Share::Libraries => &libraries,
                Share::Development => &development,
            };
            self.draft.package(holder).push("files", rule);
        }

        let is_code = |it: &Entry| matches!(&it.content, Content::File(file) if Elf::open(file).is_ok_and(|it| it.is_some()));
        if !installed.iter().any(|(path, it)| is_code(it) || is_below("/usr/lib64", path)) {
            self.draft
                .tables
                .at("package")
                .iter_mut()
                .filter_map(|it| it.1.as_table_mut())
                .for_each(|it| it.set("noarch", true));
        }
        if !installed.keys().any(|path| path.ends_with(".service")) {
            let programs = installed.iter().filter(|it| it.1.is_executable()).map(|it| it.0.clone());
            survey::add_units(self.draft, files, &programs.collect::<Vec<_>>());
        }
        Ok(())
    }

    /// A pattern for just this path, in any version.
    fn pattern(&self, path: &str) -> String {
        let text = self.draft.destination(&glob::Pattern::escape(path));
        if self.version.contains('.') { text.replace(&self.version, "*") } else { text }
    }
}
