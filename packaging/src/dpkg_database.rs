//! Which Debian package holds a library, and since when: from the manifest, from what is built in, and from
//! the packages of a Debian host.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::elf::Elf;
use crate::manifest::{Alternatives, Relation};
use crate::plan::Plan;
use crate::process;
use crate::stage::binaries::glibc_since;
use crate::target::Arch;
use crate::version::{Comparison, Version};

const INFO: &str = "/var/lib/dpkg/info";
const GLIBC: [&str; 9] =
    ["libc", "libm", "libdl", "librt", "libpthread", "libutil", "libresolv", "libanl", "libmvec"];
/// The first GCC whose libstdc++ has GLIBCXX_3.4.N, and CXXABI_1.3.N.
const GLIBCXX: [(u32, &str); 15] = [
    (19, "4.8"),
    (20, "4.9"),
    (21, "5"),
    (22, "6"),
    (24, "7"),
    (25, "8"),
    (27, "9"),
    (28, "9.3"),
    (29, "11"),
    (30, "12"),
    (31, "13"),
    (32, "13.2"),
    (33, "14"),
    (34, "15"),
    (u32::MAX, "16"),
];
const CXXABI: [(u32, &str); 10] = [
    (7, "4.8"),
    (8, "4.9"),
    (9, "5"),
    (10, "6"),
    (11, "7"),
    (12, "9"),
    (13, "11"),
    (14, "13"),
    (15, "14"),
    (u32::MAX, "16"),
];

/// Whether the package, or one that provides it, is installed.
pub fn has_installed(package: &str) -> bool {
    let format = "-f=${db:Status-Status} ${Package}, ${Provides}\n";
    let list = process::text(Command::new("dpkg-query").args(["-W", format])).unwrap_or_default();
    let names =
        list.lines().filter_map(|line| line.strip_prefix("installed ")).flat_map(|line| line.split(", "));
    let wanted = package.split(':').next();
    names.into_iter().any(|name| name.split([' ', ',']).next() == wanted)
}

/// The name and the version in a soname, as a shlibs file has them.
pub fn split_soname(soname: &str) -> Option<(&str, &str)> {
    soname.rsplit_once(".so.").or_else(|| {
        let stem = soname.strip_suffix(".so")?;
        let hyphens = stem.rmatch_indices('-').map(|(index, _)| (&stem[..index], &stem[index + 1..]));
        hyphens.into_iter().find(|(_, version)| version.starts_with(|c: char| c.is_ascii_digit()))
    })
}

fn parse_list(text: &str) -> Option<Vec<Alternatives>> {
    text.split(',').filter(|it| !it.trim().is_empty()).map(|it| it.to_owned().try_into().ok()).collect()
}

pub struct Libraries<'a> {
    plan: &'a Plan<'a>,
    /// For each name and version of the host's shlibs files, the dependency and the file.
    shlibs: OnceCell<HashMap<(String, String), (String, PathBuf)>>,
    symbols: RefCell<HashMap<PathBuf, String>>,
}

impl<'a> Libraries<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, shlibs: OnceCell::new(), symbols: RefCell::default() }
    }

    pub fn is_declared(&self, soname: &str) -> bool {
        self.plan.manifest.libraries.values().any(|library| library.sonames.contains_key(soname))
    }

    /// What `elf` must depend on for `soname`, of which it needs these symbol versions.
    pub fn holders(&self, soname: &str, versions: &BTreeSet<String>, elf: &Elf) -> Option<Vec<Alternatives>> {
        let since = |name: &str, version: Option<String>| Relation {
            bound: version.map(|it| (Comparison::GreaterOrEqual, it)),
            ..Relation::any(name)
        };
        for library in self.plan.manifest.libraries.values() {
            if let Some(package) = library.sonames.get(soname) {
                let version = versions.iter().filter_map(|it| library.since.get(&**it)).max();
                return Some(vec![since(package, version.map(Version::packaged)).into()]);
            }
        }
        let built_in = || match soname.split(".so").next()? {
            stem if GLIBC.contains(&stem) || stem.starts_with("ld-linux") || stem == "ld64" => Some(
                since(
                    "libc6",
                    versions.iter().filter_map(|it| glibc_since(it)).max().map(|it| it.packaged()),
                )
                .into(),
            ),
            "libgcc_s" => Some(Alternatives(["libgcc-s1", "libgcc1"].map(Relation::any).into())),
            "libstdc++" => Some(
                since(
                    "libstdc++6",
                    versions.iter().filter_map(|it| gcc_since(it)).max().map(|it| it.packaged()),
                )
                .into(),
            ),
            _ => None,
        };
        // An RPM's holders only say what a root needs, and every root has the built-in ones.
        let is_exact = self.plan.target.name == "deb" && Arch::host().ok() == Some(self.plan.target.arch);
        let built_in = || built_in().map(|it| vec![it]);
        if is_exact {
            self.of_host(soname, elf).or_else(built_in)
        } else {
            built_in().or_else(|| self.of_host(soname, elf))
        }
    }

    /// As dpkg-shlibdeps has it: by the symbols that are used, or else by the shlibs file.
    fn of_host(&self, soname: &str, elf: &Elf) -> Option<Vec<Alternatives>> {
        let (name, version) = split_soname(soname)?;
        let (dependency, file) =
            self.shlibs.get_or_init(host_shlibs).get(&(name.to_owned(), version.to_owned()))?;
        let mut symbols = self.symbols.borrow_mut();
        let path = file.with_extension("symbols");
        let text =
            symbols.entry(path.clone()).or_insert_with(|| fs::read_to_string(path).unwrap_or_default());
        parse_list(&by_symbols(text, soname, elf).unwrap_or_else(|| dependency.clone()))
    }

    /// The package of the host that has a pkg-config module.
    pub fn holder_of_module(&self, name: &str) -> Option<String> {
        let folders =
            [format!("/usr/lib/{}", Arch::host().ok()?.multiarch()), "/usr/lib".into(), "/usr/share".into()];
        let path =
            folders.iter().map(|it| format!("{it}/pkgconfig/{name}.pc")).find(|it| Path::new(it).exists())?;
        let line = process::text(Command::new("dpkg-query").arg("--search").arg(path)).ok()?;
        line.split([':', ',']).next().map(str::to_owned)
    }
}

fn gcc_since(symbol_version: &str) -> Option<Version> {
    let (family, number) = symbol_version.rsplit_once('.')?;
    let table = match family {
        "GLIBCXX_3.4" => &GLIBCXX[..],
        "CXXABI_1.3" => &CXXABI[..],
        _ => return None,
    };
    let number: u32 = number.parse().ok()?;
    table.iter().find(|(newest, _)| number <= *newest)?.1.parse().ok()
}

/// Reads lines such as `libz 1 zlib1g (>= 1:1.2.3)`, but not those of other architectures' packages.
fn host_shlibs() -> HashMap<(String, String), (String, PathBuf)> {
    let own = format!(":{}.shlibs", Arch::host().map_or("", Arch::debian));
    let names = fs::read_dir(INFO).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let names = names
        .filter(|name| name.as_encoded_bytes().ends_with(b".shlibs"))
        .filter_map(|it| it.into_string().ok());
    let mut names: Vec<_> = names
        .filter(|name| name.ends_with(&own) || !(name.contains(':') || name.contains("-cross.")))
        .collect();
    // Where two packages have a soname, that of this architecture beats such as lib32z1.
    names.sort_by_cached_key(|name| (name.ends_with(&own), name.clone()));
    let mut holders = HashMap::new();
    for path in names.into_iter().map(|name| Path::new(INFO).join(name)) {
        for line in fs::read_to_string(&path).unwrap_or_default().lines() {
            if let [name, version, dependency] = line.splitn(3, [' ', '\t']).collect::<Vec<_>>()[..] {
                holders.insert((name.to_owned(), version.to_owned()), (dependency.to_owned(), path.clone()));
            }
        }
    }
    holders
}

/// A symbols file has, for each soname, a dependency, then `|` and others, and a line for each symbol with
/// the version that brought it and the number of its dependency.
fn by_symbols(text: &str, soname: &str, elf: &Elf) -> Option<String> {
    let start = format!("{soname} ");
    let mut lines = text.lines().skip_while(|line| !line.starts_with(&start));
    let mut dependencies = vec![(lines.next()?.strip_prefix(&start)?, None)];
    let (mut oldest, mut last) = (None::<&str>, "");
    for line in lines.take_while(|line| line.starts_with([' ', '|', '*', '#'])) {
        if let Some(other) = line.strip_prefix('|') {
            dependencies.push((other, None));
        }
        let mut words = line.strip_prefix(' ').unwrap_or_default().split(' ');
        let (Some(symbol), Some(version)) = (words.next(), words.next()) else { continue };
        let number = words.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        let is_later = |other: &str| deb_version::compare_versions(version, other).is_gt();
        if number == 0
            && std::mem::replace(&mut last, version) != version
            && oldest.is_none_or(|it| !is_later(it))
        {
            oldest = Some(version);
        }
        if let Some((_, since)) = dependencies.get_mut(number).filter(|_| elf.imports.contains(symbol))
            && since.is_none_or(is_later)
        {
            *since = Some(version);
        }
    }
    dependencies[0].1 = dependencies[0].1.or(oldest).or(Some("0"));
    let used = dependencies.into_iter().filter_map(|(dependency, since)| {
        let bound = if since? == "0" { String::new() } else { format!("(>= {})", since?) };
        Some(dependency.replace("#MINVER#", &bound))
    });
    Some(used.collect::<Vec<_>>().join(","))
}
