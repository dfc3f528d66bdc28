//! The machine that builds: what it has, and how to install what it lacks.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::manifest::{Dependency, Name};
use crate::plan::Plan;
use crate::process::{self, progress};
use crate::target::Family;
use crate::version::Version;

/// `PATH`, with the folders that an ordinary user's often lacks.
pub fn search_path() -> std::ffi::OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = search_path();
    let executable =
        |it: &PathBuf| it.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    env::split_paths(&path).map(|folder| folder.join(name)).find(executable)
}

pub fn os_release(key: &str) -> Option<String> {
    let text = fs::read_to_string("/etc/os-release").ok()?;
    text.lines()
        .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"').to_owned()))
}

pub fn family() -> Option<Family> {
    let names = ["ID", "ID_LIKE"].map(|key| os_release(key).unwrap_or_default()).join(" ");
    names.split_whitespace().find_map(|name| match name {
        "debian" | "ubuntu" => Some(Family::Debian),
        "suse" | "sles" | "opensuse" => Some(Family::Suse),
        "fedora" | "rhel" | "centos" | "openEuler" | "euleros" | "kylin" => Some(Family::Fedora),
        _ => None,
    })
}

pub fn glibc() -> Option<Version> {
    static VERSION: LazyLock<Option<Version>> = LazyLock::new(|| {
        process::text(Command::new("getconf").arg("GNU_LIBC_VERSION"))
            .ok()?
            .strip_prefix("glibc ")?
            .parse()
            .ok()
    });
    VERSION.clone()
}

/// The fields of this host's entry in `passwd` or `group`.
pub fn account(database: &str, key: &str) -> Option<Vec<String>> {
    let line = process::text(Command::new("getent").args(["--", database, key])).ok()?;
    Some(line.split(':').map(str::to_owned).collect())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A package of the host that the build, or the check of its result, uses.
pub struct Need {
    pub package: String,
    pub user: String,
}

impl Need {
    /// The need for `program`, unless it is met.
    pub fn program(program: &str, package: &str, user: &str) -> Option<Self> {
        find_program(program).is_none().then(|| Self { package: package.to_owned(), user: user.to_owned() })
    }
}

fn is_present(name: &Name, dependency: &Dependency) -> bool {
    let compiler = || Command::new(env::var_os("CC").unwrap_or_else(|| "cc".into()));
    let has_header =
        |header: &str| process::succeeds(compiler().args(["-E", "-xc", "-include", header, "/dev/null"]));
    let has_path = |pattern: &String| glob::glob(pattern).is_ok_and(|mut found| found.next().is_some());
    let Dependency { header, program, pkgconfig, paths, .. } = dependency;
    if header.is_none() && program.is_none() && pkgconfig.is_none() && paths.is_empty() {
        let Some((family, Some(package))) = family().map(|it| (it, it.package_for(name, dependency))) else {
            return true;
        };
        return match family {
            Family::Debian => crate::dpkg_database::has_installed(package),
            _ => process::succeeds(Command::new("rpm").args(["-q", "--whatprovides", package])),
        };
    }
    dependency.header.as_ref().is_none_or(|header| has_header(&header.0))
        && dependency.program.as_ref().is_none_or(|program| find_program(program).is_some())
        && pkgconfig.as_ref().is_none_or(|it| process::succeeds(Command::new("pkg-config").arg(&**it)))
        && (dependency.paths.is_empty() || dependency.paths.iter().any(has_path))
}

/// The build dependencies of `plans` that this host lacks.
pub fn missing(plans: &[Plan]) -> Vec<Need> {
    let mut seen = std::collections::HashSet::new();
    let mut needs = Vec::new();
    for plan in plans {
        for (name, user) in plan.build_requires() {
            let dependency = &plan.manifest.dependencies[name];
            if seen.insert(name) && !is_present(name, dependency) {
                let package = family().and_then(|it| it.package_for(name, dependency)).unwrap_or(name);
                needs.push(Need { package: package.to_owned(), user: user.to_string() });
            }
        }
    }
    needs
}

fn install_command(family: Family, needs: &[Need]) -> Vec<&str> {
    let start: &[&str] = match family {
        Family::Debian => &["apt-get", "install", "-y", "--no-install-recommends"],
        Family::Fedora => &["dnf", "install", "-y"],
        Family::Suse => &["zypper", "install", "-y"],
    };
    start.iter().copied().chain(needs.iter().map(|need| need.package.as_str())).collect()
}

pub fn install(needs: &[Need]) -> Result<()> {
    if needs.is_empty() {
        return Ok(());
    }
    let names = needs.iter().map(|need| need.package.as_str()).collect::<Vec<_>>().join(" ");
    let family =
        family().with_context(|| format!("this system has no apt, dnf or zypper; install {names}"))?;
    progress("Installing", &names);
    let as_root = |words: &[&str]| {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        command.args(["env", "DEBIAN_FRONTEND=noninteractive"]).args(words);
        if family == Family::Debian {
            command.args(["-o", "DPkg::Lock::Timeout=600"]);
        }
        process::run(&mut command)
    };
    // One unreachable source fails the update, yet the others may well have what we need.
    if family == Family::Debian && as_root(&["apt-get", "update", "-q"]).is_err() {
        progress("Warning", "the package lists are not all up to date");
    }
    as_root(&install_command(family, needs))
}

/// Fails, naming what to install, unless `needs` is empty.
pub fn require(needs: &[Need]) -> Result<()> {
    if needs.is_empty() {
        return Ok(());
    }
    let list: String = needs.iter().map(|need| format!("\n  {}, for {}", need.package, need.user)).collect();
    let fix = match family() {
        Some(family) => {
            format!("pass --install-deps, or run: sudo {}", install_command(family, needs).join(" "))
        }
        None => "install them".to_owned(),
    };
    bail!("these packages are missing:{list}\nfix: {fix}")
}
