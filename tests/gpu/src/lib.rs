//! A machine whose GPUs are doubles.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use testkit::{TempDir, Tree, compile, scratch};
use ucx_system_tests::{conformance, passes};

const SWITCHES: &[&str] = &["cuda"];

/// The cases that move data, in all of their ways, without the longest of them.
pub const DATA_CASES: &[&str] =
    &["--max-size", "3000000", "gpu_*", "tag_*expected*", "stream_*", "rma_*", "atomic_*"];

/// What a program of its own needs to use a vendor's memory, beside that vendor's file.
pub const MEMORY_SOURCES: &[&str] = &["tests/gpu/fail.c", "tests/conformance/memory.c"];

pub struct Machine {
    pub tree: Tree,
    /// Holds the vendors' libraries, and the log of what they have done.
    folder: TempDir,
}

impl Machine {
    /// It has the plugins, and no vendor's library.
    pub fn bare() -> Self {
        Self::with_switches(SWITCHES)
    }

    pub fn with_switches(switches: &[&str]) -> Self {
        Self { tree: Tree::staged_with(switches), folder: scratch() }
    }

    /// Gives an installed double a second name.
    pub fn also_as(self, soname: &str, installed: &str) -> Self {
        std::os::unix::fs::symlink(installed, self.folder.path().join(soname)).unwrap();
        self
    }

    /// Installs a double as `soname`. Its sources are in `tests/gpu/double`; `name` stands for them and the flags.
    pub fn with(self, soname: &str, name: &str, sources: &[&str], flags: &[&str]) -> Self {
        let sources: Vec<_> =
            sources.iter().map(|source| Path::new("tests/gpu/double").join(source)).collect();
        let flags = [&["-shared", "-fPIC", "-pthread"], flags].concat();
        fs::copy(compile("cc", name, &sources, &flags), self.folder.path().join(soname)).unwrap();
        self
    }

    /// Lets a command of the tree find the doubles. With no device file, only a plugin that is asked for wakes.
    pub fn plug(&self, mut command: Command) -> Command {
        let libraries = env::join_paths([&self.tree.lib(), self.folder.path()]).unwrap();
        command.env("LD_LIBRARY_PATH", libraries).env("UCX_MODULE_DIR", self.tree.lib().join("ucx"));
        command.env("GPU_DOUBLE_LOG", self.folder.path().join("log"));
        command
    }

    /// The suite, with `memory` on rank 0 and on the others.
    pub fn suite(&self, transports: &str, memory: &str) -> Command {
        let mut suite = self.plug(conformance(&self.tree, transports));
        suite.args(["--memory", memory]);
        suite
    }

    /// Passes the whole suite, with copies to a device and from one. The longest messages go only between devices.
    pub fn conforms(self, transports: &str, memory: &str) -> Self {
        let limit = memory.contains("host").then_some("--max-size=3000000");
        passes(self.suite(transports, memory).args(limit));
        assert!(self.count("load") > 0 && self.count("store") > 0);
        self
    }

    /// A tool of the tree, with its arguments.
    pub fn tool(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut tool = self.plug(self.tree.tool(words.next().unwrap()));
        tool.args(words);
        tool
    }

    /// How often the doubles have logged an event.
    pub fn count(&self, event: &str) -> usize {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        log.lines().filter(|&line| line == event).count()
    }
}
