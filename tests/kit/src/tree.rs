//! An installed tree, and C programs that run on it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use crate::{Run, TempDir, cache, once_per_run, scratch, workspace};

/// Names a ready tree for [`Tree::staged`] to use as it is.
const READY_TREE: &str = "TESTKIT_TREE";
const BUILD_TIME_LIMIT: Duration = Duration::from_secs(1200);

/// A folder with `bin`, `lib`, `lib/ucx`, `include` and `etc/ucx`.
pub struct Tree {
    root: PathBuf,
    _copy: Option<TempDir>,
}

impl Tree {
    /// The tree under `root`.
    pub fn at(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref();
        let root =
            root.canonicalize().unwrap_or_else(|error| panic!("no tree at {}: {error}", root.display()));
        Self { root, _copy: None }
    }

    /// The checkout with its default switches, or the tree that `TESTKIT_TREE` names. All tests share it:
    /// change only a [`Tree::copy`].
    pub fn staged() -> Self {
        env::var_os(READY_TREE).map_or_else(|| Self::staged_with(&[]), Self::at)
    }

    /// The checkout with these switches turned on too.
    pub fn staged_with(switches: &[&str]) -> Self {
        let options: Vec<&str> = switches.iter().flat_map(|switch| ["--with", switch]).collect();
        Self::stage(
            &[&["stage"], switches].concat().join("-"),
            &[&["--profile", "dev"], &options[..]].concat(),
        )
    }

    fn stage(name: &str, options: &[&str]) -> Self {
        let folder = cache(name);
        let root = folder.join("tree");
        once_per_run(&folder.join("stamp"), || {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(workspace()).args(["pack", "stage", "--prefix"]).arg(&root).args(options);
            // What cargo tells a test about its package would look like a change to build scripts.
            for prefix in ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"] {
                forget(&mut cargo, prefix);
            }
            cargo.start().finish_within(BUILD_TIME_LIMIT).success();
        });
        Self::at(root)
    }

    /// A private copy, which goes away with the value.
    pub fn copy(&self) -> Self {
        let copy = scratch();
        Command::new("cp").arg("-a").arg(self.root.join(".")).arg(copy.path()).succeed();
        Self { root: copy.path().to_owned(), _copy: Some(copy) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn lib(&self) -> PathBuf {
        self.root.join("lib")
    }

    /// A command that finds this tree's libraries, keeps to loopback, and sees none of the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        forget(&mut command, "UCX_");
        command.env("LD_LIBRARY_PATH", self.lib()).env("UCX_NET_DEVICES", "lo");
        command.env("HOME", cache("home")).current_dir(cache("home"));
        command
    }

    /// A [`Tree::command`] for one of the tree's own programs.
    pub fn tool(&self, name: &str) -> Command {
        self.command(self.root.join("bin").join(name))
    }

    /// [`compile`] against this tree's headers and libraries. The program runs on whichever tree's
    /// [`Tree::command`] starts it.
    pub fn compile(&self, name: &str, sources: &[impl AsRef<Path>], flags: &[&str]) -> PathBuf {
        let include = format!("-I{}", self.root.join("include").display());
        let lib = format!("-L{}", self.lib().display());
        compile("cc", name, sources, &[&[&include, &lib, "-lucp", "-lucs", "-pthread"], flags].concat())
    }

    /// The program built from `tests/conformance`.
    pub fn conformance_suite(&self) -> PathBuf {
        self.conformance_suite_with("conformance", &[])
    }

    pub fn conformance_suite_with(&self, name: &str, flags: &[&str]) -> PathBuf {
        self.compile_folder(name, "tests/conformance", flags)
    }

    /// The program built from `tests/model`.
    pub fn model(&self) -> PathBuf {
        self.compile_folder("model", "tests/model", &[])
    }

    fn compile_folder(&self, name: &str, folder: &str, flags: &[&str]) -> PathBuf {
        let files = fs::read_dir(workspace().join(folder)).expect("cannot list the sources");
        let mut sources: Vec<PathBuf> =
            files.map(|file| file.expect("cannot list the sources").path()).collect();
        sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
        sources.sort();
        self.compile(name, &sources, flags)
    }
}

fn forget(command: &mut Command, prefix: &str) {
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(prefix)) {
        command.env_remove(name);
    }
}

/// Builds the program `name`, once in a test run, with warnings as errors. `sources` may be relative to the
/// checkout. Tests that use one name share one program.
pub fn compile(compiler: &str, name: &str, sources: &[impl AsRef<Path>], flags: &[&str]) -> PathBuf {
    let program = cache("programs").join(name);
    once_per_run(&program.with_added_extension("stamp"), || {
        let fresh = program.with_added_extension("new");
        let mut cc = Command::new(compiler);
        cc.current_dir(workspace()).args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-o"]);
        cc.arg(&fresh).args(sources.iter().map(AsRef::as_ref)).args(flags).succeed();
        fs::rename(fresh, &program).expect("cannot put a program in place");
    });
    program
}
