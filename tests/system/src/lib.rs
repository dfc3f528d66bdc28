//! What several of these tests need.

pub mod model;
pub mod rdma;
mod rebuild;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use testkit::{Run, TempDir, Tree, cache, once_per_run, scratch, workspace};

pub use self::rebuild::{optimised, rebuilt};

const SUITE_TIME_LIMIT: Duration = Duration::from_secs(600);

/// A C source of these tests.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("c").join(name)
}

/// The dynamic symbols that a library defines.
pub fn exports(library: &Path) -> BTreeSet<String> {
    let listing = Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library).succeed();
    listing.lines().map(String::from).collect()
}

/// The conformance suite on the libraries of `tree`, over these transports.
pub fn conformance(tree: &Tree, transports: &str) -> Command {
    let mut suite = tree.command(Tree::staged().conformance_suite());
    suite.env("UCX_TLS", transports);
    suite
}

/// Runs a suite, which fails if any case does or if none is selected.
#[track_caller]
pub fn passes(suite: &mut Command) {
    suite.start().finish_within(SUITE_TIME_LIMIT).success();
}

/// An environment with this package of conda-forge, such as `ucx=1.22.0`. It is kept between runs.
pub fn conda(package: &str) -> PathBuf {
    let folder = cache(&format!("conda-{}", package.replace('=', "-")));
    let (prefix, ready) = (folder.join("prefix"), folder.join("ready"));
    once_per_run(&folder.join("stamp"), || {
        if !ready.exists() {
            let own = workspace().join("target/tools/bin/micromamba");
            let mut create = Command::new(if own.exists() { own } else { "micromamba".into() });
            create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
            create.arg(&prefix).arg(package).start().finish_within(SUITE_TIME_LIMIT).success();
            std::fs::write(&ready, "").expect("cannot mark the environment as ready");
        }
    });
    prefix
}

/// Lets Open MPI's launchers run anywhere that tests do, and makes them use UCX even without an RDMA device.
pub fn force_ucx(launcher: &mut Command) -> &mut Command {
    let settings = [
        ("pml", "ucx"),
        ("osc", "ucx"),
        ("pml_ucx_tls", "any"),
        ("pml_ucx_devices", "any"),
        ("mpi_yield_when_idle", "1"),
    ];
    launcher.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    launcher.args(settings.iter().flat_map(|&(name, value)| ["--mca", name, value]))
}

/// Runs a job of `ranks` ranks. Each must say that it is right, and nothing else may be said.
#[track_caller]
pub fn job_is_right(launcher: &mut Command, ranks: usize) -> String {
    let job = launcher.finish().success();
    let reported = |rank| job.stdout.contains(&format!("rank {rank} of {ranks} is right"));
    // Open MPI's launcher races with its own child to call setpgid, and says so when it loses.
    let lines = job.output().lines().filter(|line| !line.is_empty() && !line.contains("setpgid")).count();
    assert!((0..ranks).all(reported) && lines == ranks, "{job}");
    job.stdout
}

/// Splits a run of the suite: rank 0 in `server`, the others in `client`. They meet in the folder.
pub fn two_sides(mut server: Command, mut client: Command) -> (TempDir, [Command; 2]) {
    let folder = scratch();
    server.arg("--serve").arg(folder.path());
    client.arg("--join").arg(folder.path());
    (folder, [server, client])
}
