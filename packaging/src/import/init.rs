//! `init` for a project with a build of its own: builds it once, and sorts what it installs into packages.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result};

use super::build_system::BuildSystem;
use super::draft::{Draft, Fill, package_name, table};
use super::survey;
use crate::compile::{self, Compiler};
use crate::dpkg_database::split_soname;
use crate::elf::Elf;
use crate::pattern::{is_below, parents, resolve, split};
use crate::plan::{Choices, Plan};
use crate::stage::binaries::is_library_name;
use crate::stage::{Content, Entries, Entry};
use crate::system_folders::SystemFolders;
use crate::{process, setup};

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

/// The name that Debian and SUSE give the package of the library at `path`, such as libz1 or libfoo2-3.
fn library_package(path: &str, installed: &Entries) -> Option<String> {
    let mut path = path.to_owned();
    for _ in 0..8 {
        match &installed.get(&path)?.content {
            Content::Link(target) => path = resolve(split(&path).0, target),
            Content::File(file) => {
                let soname = Elf::open(file).ok()??.soname?;
                let (stem, number) = split_soname(&soname)?;
                let joint = if stem.ends_with(|c: char| c.is_ascii_digit()) || soname.ends_with(".so") {
                    "-"
                } else {
                    ""
                };
                return Some(package_name(&format!("{stem}{joint}{number}")));
            }
            _ => break,
        }
    }
    None
}

/// The package for an installed file.
fn holder(project: &str, path: &str, installed: &Entries) -> String {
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
    let is_link = matches!(installed[path].content, Content::Link(_));
    if for_developers.iter().any(|it| path.contains(it))
        || name.ends_with(".a")
        || (is_public(path) && is_link && name.ends_with(".so"))
    {
        return format!("{project}-devel");
    }
    let library = (is_public(path) && is_library_name(name)).then(|| library_package(path, installed));
    library.flatten().unwrap_or_else(|| project.to_owned())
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
        let mut shares: Vec<_> =
            installed.iter().map(|(path, entry)| (path, entry, holder(&name, path, &installed))).collect();
        self.add_packages(&mut shares, files);

        // The package and the number of the files below each folder, unless their packages differ.
        let mut folders = HashMap::<&str, Option<(&str, usize)>>::new();
        for (path, _, share) in &shares {
            let is_plain = setup::meaning(path).is_none();
            for parent in parents(path) {
                let state = folders.entry(parent).or_insert(Some((share, 0)));
                *state = state.filter(|it| it.0 == share && is_plain).map(|it| (it.0, it.1 + 1));
            }
        }
        for (path, entry, share) in &shares {
            let is_whole = |folder: &&str| {
                folders[folder].is_some_and(|it| {
                    !self.system.contains(folder)
                        || (it.1 > 8 && folder.matches('/').count() > 2 && !folder.ends_with("/doc"))
                })
            };
            let whole = parents(path).filter(is_whole).last();
            let unversioned = path.find(".so.").filter(|_| is_public(path)).map(|at| &path[..at]);
            let pattern = match (whole, unversioned) {
                (Some(folder), _) => self.pattern(folder),
                (None, Some(stem)) => self.pattern(stem) + ".so.*",
                (None, None) => self.pattern(path),
            };
            let mut rule = table! { "installed" => pattern };
            if setup::meaning(path).is_some() {
                // /etc is for the administrator's units.
                let proper = self.draft.own_destination(&path.replacen("/etc/", "/lib/", 1));
                rule.set_some("to", (!path.starts_with("/usr/")).then_some(proper));
                rule.set_some("mode", entry.is_executable().then_some(0o644));
                survey::add_accounts(self.draft, &entry.text()?);
            }
            self.draft.package(share).push("files", rule);
        }

        if !installed.keys().any(|path| path.ends_with(".service")) {
            let programs = installed.iter().filter(|it| it.1.is_executable()).map(|it| it.0.clone());
            survey::add_units(self.draft, files, &programs.collect::<Vec<_>>());
        }
        Ok(())
    }

    /// Each library has a package of its own, so that two versions of it can be installed side by side.
    fn add_packages(&mut self, shares: &mut [(&String, &Entry, String)], files: &[String]) {
        let name = self.draft.name();
        let development = format!("{name}-devel");
        let libraries: BTreeSet<_> =
            shares.iter().map(|it| it.2.clone()).filter(|it| *it != name && *it != development).collect();
        let is_more = |it: &(&String, _, String)| it.2 == name && !is_below("/usr/share/doc", it.0);
        // A project that is only libraries needs no package of its own name.
        let main = (!libraries.is_empty() && !shares.iter().any(is_more))
            .then(|| self.draft.tables.at("package").remove(&name));
        for (number, library) in libraries.iter().enumerate() {
            let package = self.draft.package(library);
            package.set("section", "libs");
            if main.is_none() || number > 0 {
                package.set("parent", false);
                package.set("summary", format!("Shared library of {name}"));
                package.set(
                    "description",
                    format!("What programs that are built with {name} need at run time."),
                );
            }
            if main.is_none() {
                self.draft.package(&name).push("requires", &**library);
            }
        }
        if let Some(main) = &main {
            shares.iter_mut().filter(|it| it.2 == name).for_each(|it| it.2.clone_from(&development));
            self.draft
                .package(&development)
                .set_some("docs", main.as_ref().and_then(|it| it.get("docs").cloned()));
        }
        if main.is_some() || shares.iter().any(|it| it.2 == development) {
            let package = self.draft.package(&development);
            package.set("summary", format!("Development files for {name}"));
            package.set(
                "description",
                format!("The headers and other files for building programs with {name}."),
            );
        }

        let is_code = |it: &Entry| it.start(7).is_ok_and(|it| it.starts_with(b"\x7fELF") || it == b"!<arch>");
        let is_native = |package: &str| {
            shares.iter().any(|it| it.2 == package && (is_code(it.1) || is_below("/usr/lib64", it.0)))
        };
        let has_code = shares.iter().any(|it| is_code(it.1));
        for (key, package) in
            self.draft.tables.at("package").iter_mut().filter_map(|(key, it)| Some((key, it.as_table_mut()?)))
        {
            package.set_some("noarch", (!is_native(key) && (*key != name || !has_code)).then_some(true));
            // rpmlint allows a library's package no other file than documents.
            let has_licenses = key.starts_with("lib") && *key != development;
            for file in survey::license_files(files).filter(|_| has_licenses) {
                let to = format!("{{datadir}}/licenses/{key}/");
                package.push("files", table! { "from" => &**file, "to" => to, "mode" => 0o644, "doc" => true, "when" => "format=rpm" });
            }
        }
    }

    /// A pattern for just this path, in any version.
    fn pattern(&self, path: &str) -> String {
        let text = self.draft.destination(&glob::Pattern::escape(path));
        if self.version.contains('.') { text.replace(&self.version, "*") } else { text }
    }
}
