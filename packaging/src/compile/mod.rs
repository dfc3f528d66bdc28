//! Runs the build: cargo, the manifest's own commands, or both. Plans that agree share one run.

pub mod cargo;
pub mod flags;
mod installed;
pub mod source;
mod toolchain;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::{env, io};

use anyhow::Result;
use rustix::fs::Mode;

pub use self::cargo::CargoOutput;
use self::installed::Fakeroot;
pub use self::toolchain::{Toolchain, objcopy};
use crate::changelog::Changelog;
use crate::files;
use crate::host::{self, Need};
use crate::manifest::Manifest;
use crate::plan::Plan;
use crate::process::{self, progress};
use crate::stage::Entries;
use crate::stage::project::Project;

/// Tells the build its commit, unless it is a release.
pub const COMMIT_VARIABLE: &str = "UCX_PACK_COMMIT";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct Options {
    /// Install missing dependencies with apt, dnf or zypper, through sudo
    #[arg(long)]
    pub install_deps: bool,
    /// Use this cargo profile, such as `dev`, as plain `cargo build` does [default: the manifest's]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Keep intermediate files here [default: target/ucx-pack in the project]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
}

/// Stops before anything is compiled if the host lacks something. `tools` lists what else is missing.
pub fn prepare_host(plans: &[Plan], options: &Options, tools: impl Fn() -> Vec<Need>) -> Result<()> {
    let missing = || host::missing(plans).into_iter().chain(tools()).collect::<Vec<_>>();
    if options.install_deps {
        host::install(&missing())?;
    }
    host::require(&missing())?;
    plans
        .iter()
        .filter(|plan| plan.manifest.build.compiles())
        .try_for_each(|plan| Toolchain::for_target(&plan.target)?.check(plan))
}

#[derive(Clone)]
pub struct Built<'a> {
    pub cargo: Rc<CargoOutput>,
    pub project: Project<'a>,
    /// The folder that the commands installed into, and what it holds.
    pub destdir: Option<PathBuf>,
    pub installed: Rc<Entries>,
}

pub struct Compiler<'a> {
    options: &'a Options,
    pub work: PathBuf,
    pub project: Project<'a>,
    cargo_runs: HashMap<String, Rc<CargoOutput>>,
    runs: HashMap<String, Built<'a>>,
    _lock: File,
}

/// Where cargo builds, and where our own files go unless we are told otherwise.
pub fn target_folder(manifest: &Manifest) -> PathBuf {
    let given = env::var_os("CARGO_TARGET_DIR").and_then(|it| std::path::absolute(it).ok());
    given.unwrap_or_else(|| manifest.root.join("target"))
}

/// What the build makes has the same modes for every builder.
struct UsualUmask(Mode);

impl Drop for UsualUmask {
    fn drop(&mut self) {
        rustix::process::umask(self.0);
    }
}

impl<'a> Compiler<'a> {
    pub fn new(
        manifest: &'a Manifest,
        options: &'a Options,
        output: PathBuf,
        is_published: bool,
    ) -> Result<Self> {
        let target = target_folder(manifest);
        let work = options.work_dir.clone().unwrap_or_else(|| target.join("ucx-pack"));
        let lock = files::create(&work.join("lock"))?;
        if lock.try_lock().is_err() {
            progress("Waiting", format!("for another build in {}", work.display()));
            lock.lock()?;
        }
        if options.work_dir.is_none() {
            files::write(&work.join(".gitignore"), "*\n")?;
        }
        let work = work.canonicalize()?;
        let project = Project::new(manifest, vec![work.clone(), target, output], is_published);
        Ok(Self { options, work, project, cargo_runs: HashMap::new(), runs: HashMap::new(), _lock: lock })
    }

    pub fn build(&mut self, plan: &Plan) -> Result<Built<'a>> {
        let _umask = UsualUmask(rustix::process::umask(Mode::from_raw_mode(0o022)));
        let toolchain = Toolchain::for_target(&plan.target)?;
        let on: Vec<_> =
            plan.switches.iter().filter(|(_, decision)| decision.on).map(|(name, _)| name).collect();
        let key = format!(
            "{} {on:?} {:?} {:?}",
            toolchain.name(),
            plan.build_args(),
            plan.build_environment(&plan.layout)
        );
        if plan.manifest.build.cargo && !self.cargo_runs.contains_key(&key) {
            let output = cargo::build(plan, &toolchain, self.options.profile.as_deref(), &self.work)?;
            // The next run may overwrite cargo's files before every plan has used them.
            let kept = files::reset_folder(self.work.join(format!("artifacts-{}", self.cargo_runs.len())))?;
            self.cargo_runs.insert(key.clone(), Rc::new(output.keep_in(kept)?));
        }
        let cargo = self.cargo_runs.get(&key).cloned().unwrap_or_default();
        let patches: Vec<_> = plan.patches().map(|patch| &patch.file.0).collect();
        let key = format!("{key} {patches:?} {:?}", commands(plan, &plan.layout));
        if let Some(built) = self.runs.get(&key) {
            return Ok(built.clone());
        }

        let mut built =
            Built { cargo, project: self.project.clone(), destdir: None, installed: Rc::default() };
        let folder = |name: &str| self.work.join(format!("{name}-{}", self.runs.len()));
        if plan.source().is_some() || !patches.is_empty() {
            built.project.patched =
                Some(source::prepare(plan, &self.project, &self.work, folder("patched"))?);
        }
        if !plan.manifest.build.commands.is_empty() {
            // They run in a fresh copy of the source, so nothing of an earlier build survives.
            let tree = source::prepare(plan, &self.project, &self.work, folder("source"))?;
            let destdir = files::reset_folder(folder("installed"))?;
            // A shared project's set-group-ID bit would pass to every folder below.
            files::set_mode(&destdir, 0o755)?;
            built.installed = Rc::new(self.run_commands(plan, &toolchain, &built.cargo, &tree, &destdir)?);
            (built.project.built, built.destdir) = (Some(tree), Some(destdir));
        }
        self.runs.insert(key, built.clone());
        Ok(built)
    }

    /// Returns what they installed.
    fn run_commands(
        &self,
        plan: &Plan,
        toolchain: &Toolchain,
        cargo: &CargoOutput,
        tree: &Path,
        destdir: &Path,
    ) -> Result<Entries> {
        progress(
            "Building",
            format!("{} {} for {}", plan.manifest.project.name, plan.version, toolchain.name()),
        );
        let layout = (plan.layout.clone())
            .with("destdir", destdir.display().to_string())
            .with("artifacts", cargo.folder.display().to_string())
            .with("jobs", process::cores().to_string());
        let mut environment = toolchain.c_environment(plan, &self.work)?;
        let mut portable = format!("-ffile-prefix-map={}={}", tree.display(), debug_source_folder(plan));
        // No quoting suits both make, whose shell reads the flags, and configure, which only splits them.
        let response_file = tempfile::NamedTempFile::new()?;
        if crate::shell::quote(&portable) != portable {
            files::write(response_file.path(), serde_json::to_string(&portable)?)?;
            portable = format!("@{}", response_file.path().display());
        }
        for name in ["CFLAGS", "CXXFLAGS"] {
            let flags =
                flags::for_compiler(plan, name, flags::OPTIMISED, matches!(toolchain, Toolchain::Host));
            environment.push((name, format!("{flags} {portable}")));
        }
        environment.extend([
            ("SOURCE_DATE_EPOCH", Changelog::of(plan)?.time.to_string()),
            (COMMIT_VARIABLE, plan.commit().unwrap_or_default().to_owned()),
            // libtool gives a run path to every folder that this host's loader does not search.
            ("LT_SYS_LIBRARY_PATH", format!("/usr/{}:", plan.target.lib)),
        ]);
        let fakeroot = Fakeroot::find()?;
        for (number, words) in commands(plan, &layout).iter().enumerate() {
            let Some((program, args)) = words.split_first() else { continue };
            let program = if program.contains('/') { tree.join(program) } else { program.into() };
            let installer =
                fakeroot.as_ref().filter(|_| number >= plan.manifest.build.first_install_command());
            let mut command = installer.map_or_else(|| Command::new(&program), |it| it.command(&program));
            command.args(args).current_dir(tree).env("PWD", tree);
            command.envs(environment.clone()).envs(plan.build_environment(&layout));
            process::run(command.stdin(std::process::Stdio::null()).stdout(io::stderr()))?;
        }
        installed::read(destdir, &plan.manifest.root, fakeroot.as_ref())
    }
}

fn commands(plan: &Plan, layout: &crate::layout::Layout) -> Vec<Vec<String>> {
    let expand = |word: &crate::manifest::Template| {
        if word.is_args() { plan.build_args() } else { vec![layout.expand(word)] }
    };
    plan.manifest
        .build
        .commands
        .iter()
        .map(|command| command.get_ref().iter().flat_map(expand).collect())
        .collect()
}

/// What binaries call the project's folder, wherever it was built.
fn debug_source_folder(plan: &Plan) -> String {
    format!("/usr/src/debug/{}", plan.source_folder())
}
