//! The relations that follow from a package's files: libraries, interpreters and pkg-config modules.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result};

use super::pkgconfig::{self, Module};
use super::{Links, Package};
use crate::dpkg_database::Libraries;
use crate::elf::{Elf, rpm_capabilities};
use crate::index::System;
use crate::manifest::{Alternatives, Line, Relation, Treatment};
use crate::outline::Kind;
use crate::pattern::{resolve, split};
use crate::plan::Plan;
use crate::stage::{Content, Entries};
use crate::target::Format;
use crate::version::{Comparison, Version};

/// The Debian package of each interpreter that not every system has.
pub const INTERPRETERS: [(&str, &str); 11] = [
    ("expect", "expect"),
    ("fish", "fish"),
    ("gawk", "gawk"),
    ("ksh", "ksh"),
    ("node", "nodejs"),
    ("perl", "perl"),
    ("php", "php-cli"),
    ("python3", "python3"),
    ("ruby", "ruby"),
    ("tclsh", "tcl"),
    ("zsh", "zsh"),
];

/// The program of a `#!` line, and the Debian package that runs the script.
pub fn interpreter(line: &str) -> Option<(&str, Option<&'static str>)> {
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let program = words.next().filter(|it| it.starts_with('/'))?;
    let real = if program.ends_with("/env") { words.find(|it| !it.starts_with('-')) } else { Some(program) };
    let package = INTERPRETERS.iter().find(|(name, _)| real.is_some_and(|it| split(it).1 == *name));
    Some((program, package.map(|it| it.1)))
}

/// The folders in which the dynamic loader looks without being told.
pub fn loader_folders(plan: &Plan) -> Vec<String> {
    let lib = &plan.target.lib;
    vec![format!("/usr/{lib}"), format!("/{lib}"), "/usr/lib".into(), "/lib".into()]
}

pub fn is_loader_setting(path: &str) -> bool {
    split(path).0 == "/etc/ld.so.conf.d"
}

/// One name of a library of this build.
struct OwnLibrary {
    folder: String,
    package: usize,
    is_public: bool,
}

/// What all packages of a plan hold, so that each can be related to the others.
pub struct Needs<'a> {
    plan: &'a Plan<'a>,
    public_folders: Vec<String>,
    libraries: HashMap<String, Vec<OwnLibrary>>,
    modules: HashMap<String, usize>,
    /// Each entry that is a library's file or a link, with its package.
    places: HashMap<String, (usize, Option<String>)>,
    debian: Libraries<'a>,
    pub system: System,
}

fn is_listed(patterns: &[toml::Spanned<Line>], name: &str) -> bool {
    patterns.iter().any(|it| glob::Pattern::new(it.get_ref()).is_ok_and(|it| it.matches(name)))
}

impl<'a> Needs<'a> {
    pub fn new(plan: &'a Plan, packages: &[Package]) -> Result<Self> {
        let mut public_folders = loader_folders(plan);
        let (mut modules, mut places) = (HashMap::new(), HashMap::new());
        for (number, package) in packages.iter().enumerate() {
            for (path, entry) in &package.entries {
                if is_loader_setting(path) {
                    let text = entry.text()?;
                    public_folders.extend(
                        text.split_whitespace().filter(|it| it.starts_with('/')).map(|it| resolve("", it)),
                    );
                }
                modules.extend(pkgconfig::module_at(plan, path).map(|name| (name.to_owned(), number)));
                if let Content::Link(target) = &entry.content {
                    places.insert(path.clone(), (number, Some(resolve(split(path).0, target))));
                }
            }
            places.extend(
                package.binaries.iter().filter(|it| it.1.is_library).map(|it| (it.0.clone(), (number, None))),
            );
        }
        let (libraries, system) = Default::default();
        let mut needs =
            Self { plan, public_folders, libraries, modules, places, debian: Libraries::new(plan), system };
        let sonames = packages
            .iter()
            .flat_map(|it| &it.binaries)
            .filter_map(|(path, elf)| Some((path, elf.soname.as_deref()?)));
        let names = needs.places.keys().map(|path| (path, split(path).1)).chain(sonames);
        let mut libraries = HashMap::<_, Vec<_>>::new();
        for (path, name) in names.collect::<BTreeSet<_>>() {
            if let Some((_, package)) = needs.library_at(path) {
                let folder = split(path).0.to_owned();
                let is_public = needs.public_folders.contains(&folder);
                libraries.entry(name.to_owned()).or_default().push(OwnLibrary { folder, package, is_public });
            }
        }
        needs.libraries = libraries;
        Ok(needs)
    }

    /// The library that `path` is or leads to, and its package.
    fn library_at<'s>(&'s self, mut path: &'s str) -> Option<(&'s str, usize)> {
        for _ in 0..40 {
            match self.places.get(path)? {
                (_, Some(target)) => path = target,
                (package, None) => return Some((path, *package)),
            }
        }
        None
    }

    /// The library of this build that the loader would take. One in a private folder counts only if the
    /// run path leads there, or if the system has none of that name.
    fn find(&self, path: &str, elf: &Elf, soname: &str) -> Option<&OwnLibrary> {
        let candidates = self.libraries.get(soname)?;
        let origin = split(path).0;
        let mut searched = elf
            .run_path
            .iter()
            .map(|it| resolve("", &it.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)));
        let is_on_host = || {
            let folders =
                [format!("/usr/lib/{}", self.plan.target.arch.multiarch()), "/usr/lib64".to_owned()];
            folders.iter().any(|folder| Path::new(folder).join(soname).exists())
                || self.debian.is_declared(soname)
        };
        (searched.find_map(|folder| candidates.iter().find(|it| it.folder == folder)))
            .or_else(|| candidates.iter().find(|it| it.is_public))
            .or_else(|| candidates.first().filter(|_| !is_on_host()))
    }

    /// The sonames that a package offers to every program.
    pub fn public_libraries<'p>(&self, package: &Package<'p>) -> Vec<(String, &'p Elf)> {
        let is_public =
            |name: &str| self.libraries.get(name).is_some_and(|it| it.iter().any(|it| it.is_public));
        let offered = package.binaries.iter().filter(|it| it.1.is_library).filter_map(|(path, elf)| {
            let name = elf.soname.as_deref().unwrap_or(split(path).1);
            let is_there = |folder: &String| {
                split(path).0 == folder
                    || self.library_at(&format!("{folder}/{name}")).is_some_and(|it| it.0 == path)
            };
            (is_public(name) && self.public_folders.iter().any(is_there)).then(|| (name.to_owned(), *elf))
        });
        offered.collect()
    }

    pub fn links(&mut self, packages: &[Package], number: usize) -> Result<Links> {
        let (plan, package) = (self.plan, &packages[number]);
        let (project, is_rpm) = (&plan.manifest.project, plan.target.format() == Format::Rpm);
        let is_wanted = |name: &str| !is_listed(&project.ignore_requires, name);
        let (mut requires, mut provides, mut siblings) =
            (Vec::<Alternatives>::new(), Vec::new(), BTreeSet::new());
        let capability = |name: String| Alternatives::from(Relation::any(name));

        for (path, elf) in &package.binaries {
            for (soname, versions) in elf.needed.iter().filter(|(soname, _)| is_wanted(soname)) {
                let own = self.find(path, elf, soname).map(|it| (it.package, it.is_public));
                let is_by_soname =
                    is_rpm && own.is_none_or(|it| it.1 && !is_listed(&project.ignore_provides, soname));
                if is_by_soname {
                    requires.extend(rpm_capabilities(soname, versions).map(capability));
                }
                if let Some((sibling, _)) = own {
                    siblings.extend((!is_by_soname).then_some(sibling));
                    continue;
                }
                let holders = self.debian.holders(soname, versions, elf);
                self.system.add_library(soname, holders.as_deref().unwrap_or_default());
                if !is_rpm {
                    requires.extend(holders.with_context(|| {
                        format!(
                            "{path} needs {soname}, and no Debian package is known to hold it\n\
                             fix: add a [library.NAME] table with sonames = {{ \"{soname}\" = \"PACKAGE\" }}, \
                             or the soname to `project.ignore_requires`"
                        )
                    })?);
                }
            }
            if is_rpm && elf.needs_gnu_hash && is_wanted("rtld(GNU_HASH)") {
                requires.push(capability("rtld(GNU_HASH)".into()));
            }
        }
        for (soname, elf) in
            self.public_libraries(package).iter().filter(|it| !is_listed(&project.ignore_provides, &it.0))
        {
            provides.extend(rpm_capabilities(soname, &elf.versions).map(Relation::any));
        }

        for (path, entry) in package.entries.iter().filter(|(_, it)| it.treatment != Treatment::Data) {
            if matches!(entry.content, Content::Link(_)) {
                siblings.extend(self.library_at(path).map(|(_, package)| package));
            } else if entry.is_executable() && !plan.layout.is_documentation(path) {
                let start = entry.start(256)?;
                let line =
                    String::from_utf8_lossy(start.split(|byte| *byte == b'\n').next().unwrap_or_default());
                if let Some((program, on_debian)) = interpreter(&line).filter(|it| is_wanted(it.0)) {
                    self.system.add_program(program, on_debian);
                    requires.extend(
                        if is_rpm { Some(program) } else { on_debian }.map(|it| capability(it.into())),
                    );
                }
            }
            let Some(name) = pkgconfig::module_at(plan, path).filter(|_| entry.is_regular()) else {
                continue;
            };
            let (name, module) = (format!("pkgconfig({name})"), Module::parse(&entry.text()?));
            let spell = |version: String| match version.parse::<Version>() {
                Ok(it) if it.is_named_pre_release() => it.packaged(),
                _ => version,
            };
            if !is_listed(&project.ignore_provides, &name) {
                let bound = module.version.map(|version| (Comparison::Equal, spell(version)));
                provides.push(Relation { bound, ..Relation::any(name) });
            }
            for needed in module.requires {
                let name = format!("pkgconfig({})", needed.name);
                if !is_wanted(&name) {
                    continue;
                }
                match self.modules.get(&needed.name) {
                    Some(&sibling) => siblings.extend((!is_rpm).then_some(sibling)),
                    None => {
                        let holder = self.debian.holder_of_module(&needed.name);
                        self.system.add_program(&name, holder.as_deref());
                        requires.extend(holder.filter(|_| !is_rpm).map(capability));
                    }
                }
                let bound = needed.bound.map(|(comparison, version)| (comparison, spell(version)));
                requires.extend(is_rpm.then(|| Relation { bound, ..Relation::any(name) }.into()));
            }
        }

        let pins = siblings
            .into_iter()
            .filter(|it| *it != number)
            .map(|it| plan.packages[it].pin(plan, &plan.packages[number]));
        let requires = requires.into_iter().chain(pins.map(Into::into)).map(|it| (Kind::Requires, it));
        Ok(requires
            .chain(provides.into_iter().filter(|_| is_rpm).map(|it| (Kind::Provides, it.into())))
            .collect())
    }
}

/// Whether installing these entries changes what ldconfig would find.
pub fn changes_loader_settings(entries: &Entries) -> bool {
    entries.keys().any(|path| is_loader_setting(path))
}
