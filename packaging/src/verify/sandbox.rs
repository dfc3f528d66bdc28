//! A throwaway system, in namespaces that have no network but loopback.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::elf::{Elf, rpm_capabilities};
use crate::host::{self, Need};
use crate::index::System;
use crate::process::{self, progress};
use crate::target::{Arch, Family};
use crate::{files, format};

const NAMESPACES: [&str; 7] =
    ["--mount", "--pid", "--net", "--ipc", "--fork", "--kill-child", "--mount-proc"];
const CACHE_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Sandbox {
    /// The start of a command line that gives root's powers and new namespaces.
    unshare: Vec<&'static str>,
    /// The release of the root, if it is not the host's.
    suite: Option<String>,
}

fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env("PATH", host::search_path());
    command
}

impl Sandbox {
    pub fn missing_tools() -> Vec<Need> {
        let is_debian = host::family() == Some(Family::Debian);
        let mut tools = vec![("unshare", "util-linux"), ("tar", "tar")];
        tools.push(("ip", if host::family() == Some(Family::Fedora) { "iproute" } else { "iproute2" }));
        tools.extend(is_debian.then_some(("mmdebstrap", "mmdebstrap")));
        tools.into_iter().filter_map(|(program, package)| Need::program(program, package, "verify")).collect()
    }

    /// Prefers a user namespace to sudo.
    pub fn new(suite: Option<String>) -> Result<Self> {
        ensure!(suite.is_none() || host::family() == Some(Family::Debian), "--suite needs a host with apt");
        ensure!(suite.as_deref().is_none_or(crate::manifest::is_name), "--suite takes a name such as trixie");
        host::require(&Self::missing_tools())?;
        let starts: &[&[&str]] = if host::is_root() {
            &[&["unshare"]]
        } else {
            &[&["unshare", "--map-root-user", "--map-auto"], &["sudo", "unshare"]]
        };
        let works = |words: &Vec<&str>| process::succeeds(command(words).arg("true"));
        let unshare = starts.iter().map(|start| [start, &NAMESPACES[..]].concat()).find(works).context(
            "cannot make namespaces, either as this user or with sudo\n\
             fix: install uidmap and give the user a range in /etc/subuid and /etc/subgid; \
             a container needs --privileged",
        )?;
        Ok(Self { unshare, suite })
    }

    /// Runs a bash script, with the functions of sandbox.sh, beside a root that has what `system` names.
    pub fn run(&self, system: &System, script: &str) -> Result<()> {
        let archive = self.archive(system)?;
        let folder = tempfile::Builder::new().prefix("ucx-pack-").tempdir()?;
        let [start, scratch, steps] =
            ["sandbox.sh", "scratch", "script.sh"].map(|name| folder.path().join(name));
        files::write(&start, include_str!("sandbox.sh"))?;
        files::write(&steps, script)?;
        files::create_folder(&scratch)?;
        let mut bash = command(&self.unshare);
        bash.arg("bash")
            .args([start, archive, scratch, env::current_exe()?, steps])
            .stdout(std::io::stderr());
        let status = bash.status().with_context(|| process::cannot_start(&bash))?;
        ensure!(status.success(), "a step failed in the throwaway root ({status}); its output is above");
        Ok(())
    }

    /// A minimal copy of the host's distribution, downloaded once a week at most.
    fn archive(&self, system: &System) -> Result<PathBuf> {
        let mut bootstrap = self.bootstrap(system)?;
        let cache = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = cache.context("set HOME or XDG_CACHE_HOME")?.join("ucx-pack");
        let key = files::digest::<sha2::Sha256>(format!("{:?}", bootstrap.get_args()).as_bytes())?;
        let path = cache.join(format!("root-{}.tar", &key[..16]));
        let lock = files::create(&path.with_extension("lock"))?;
        lock.lock()?;
        let is_fresh = |path: &Path| {
            let age = path.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age < CACHE_LIFE)
        };
        if is_fresh(&path) {
            return Ok(path);
        }
        for (_, old) in
            files::walk(&cache)?.iter().filter(|(name, it)| name.ends_with(".tar") && !is_fresh(it.path()))
        {
            // Another build may be clearing them too.
            let _ = std::fs::remove_file(old.path());
        }
        progress("Downloading", format!("a minimal system to install into, kept in {}", cache.display()));
        let partial = path.with_extension("partial");
        let status = bootstrap
            .stdout(files::create(&partial)?)
            .status()
            .with_context(|| process::cannot_start(&bootstrap))?;
        ensure!(status.success(), "cannot download a minimal system ({status}); the reason is above");
        std::fs::rename(partial, &path)?;
        Ok(path)
    }

    /// The command that prints a root as a tar archive.
    fn bootstrap(&self, system: &System) -> Result<Command> {
        let as_root = &self.unshare[..self.unshare.len() - NAMESPACES.len()];
        let family =
            host::family().context("this distribution has no apt, dnf or zypper to make a root with")?;
        if family != Family::Debian {
            let install = match family {
                Family::Suse => r#"zypper --installroot "$root" --non-interactive install"#,
                _ => {
                    r#"dnf --installroot "$root" --releasever / --setopt reposdir=/etc/yum.repos.d -y install"#
                }
            };
            let script = format!(
                r#"root=$(mktemp -d); trap 'rm -rf "$root"' EXIT; {install} "$@" >&2; tar -C "$root" -c ."#
            );
            let mut command = command(as_root);
            command.args(["--mount", "sh", "-ec", &script, "sh", "bash", "coreutils", "grep", "sed"]);
            command
                .args(system.sonames.iter().map(|soname| format!("{soname}()(64bit)")))
                .args(&system.packages);
            return Ok(command);
        }
        let suite =
            host::os_release("VERSION_CODENAME").context("/etc/os-release has no VERSION_CODENAME")?;
        let mut targets = Command::new("apt-get");
        targets.args(["indextargets", "--no-release-info", "--format=$(REPO_URI)", "Component: main"]);
        let mirrors = process::text(targets.arg(format!("Release: {suite}")))?;
        let mut command =
            command(if as_root[0] == "sudo" { &["sudo", "mmdebstrap"] } else { &["mmdebstrap"] });
        command.args(["--mode=unshare", "--variant=apt", "--format=tar"]);
        // Every root has these, and leaving them out lets more builds share one archive.
        let extra =
            system.on_debian.iter().filter(|name| !["libc6", "libgcc-s1", "libstdc++6"].contains(&&***name));
        command
            .args(extra.map(|name| format!("--include={name}")))
            .args([self.suite.as_ref().unwrap_or(&suite), "-"])
            .args(mirrors.lines().next());
        Ok(command)
    }
}

/// Writes an RPM without files that provides what a Debian root holds.
pub fn describe_root(root: &Path, package: &Path, also: &[String]) -> Result<()> {
    let arch = Arch::host()?;
    let mut provides: BTreeSet<_> = also.iter().cloned().chain(["rtld(GNU_HASH)".to_owned()]).collect();
    for folder in ["lib", "usr/lib"].map(|it| root.join(it).join(arch.multiarch())) {
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                let Some(Elf { soname: Some(soname), versions, .. }) = Elf::open(&entry.path())? else {
                    continue;
                };
                provides.extend(rpm_capabilities(&soname, &versions));
            }
        }
    }
    for folder in ["bin", "usr/bin", "sbin", "usr/sbin"] {
        for entry in root.join(folder).read_dir()? {
            provides.insert(format!("/{folder}/{}", entry?.file_name().display()));
        }
    }
    format::rpm::write_provider("debian-root", "What this Debian root holds", provides, package)
}
