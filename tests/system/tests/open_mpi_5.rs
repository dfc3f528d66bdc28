//! conda-forge's unmodified Open MPI 5, which links all four libraries and libucc.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use testkit::{Network, Run, Tree, compile};
use ucx_system_tests::{conda, force_ucx, job_is_right, source};

/// The environment without its own UCX, which its run path would prefer to ours.
fn environment() -> PathBuf {
    let prefix = conda("openmpi=5");
    for layer in ["ucp", "uct", "ucs", "ucm"] {
        // Another test may have removed it already.
        fs::remove_file(prefix.join(format!("lib/lib{layer}.so.0"))).ok();
    }
    prefix
}

/// A job of two ranks, with these options of the launcher, which uses whatever network devices it finds.
fn job(network: &Network, name: &str, options: impl FnOnce(&mut Command) -> &mut Command) -> Command {
    let (tree, prefix) = (Tree::staged(), environment());
    let [include, lib] = ["include", "lib"].map(|folder| prefix.join(folder).display().to_string());
    let flags = [
        "-isystem",
        &include,
        "-L",
        &lib,
        "-Xlinker",
        &format!("-rpath={lib}"),
        "-Wl,--allow-shlib-undefined",
        "-loshmem",
        "-lmpi",
    ];
    let program = compile("cc", &format!("{name}-5"), &[source(&format!("{name}.c"))], &flags);
    let mut launcher = tree.command(prefix.join("bin/mpirun"));
    options(&mut launcher).args(["-n", "2"]).arg(program).arg(tree.lib());
    network.host(0).enter(&launcher)
}

#[test]
fn mpi_runs_through_ucx() {
    let network = Network::new(1);
    for transports in ["all", "tcp,self"] {
        job_is_right(
            &mut job(&network, "mpi_job", |launcher| force_ucx(launcher).env("UCX_TLS", transports)),
            2,
        );
    }
}

#[test]
fn openshmem_runs_through_ucx() {
    job_is_right(&mut job(&Network::new(1), "shmem_job", force_ucx), 2);
}

#[test]
fn its_defaults_are_silent() {
    // Without an RDMA device its one-sided component complains on the C original too.
    let anywhere = ["--allow-run-as-root", "--oversubscribe", "--mca", "osc", "^ucx"];
    job_is_right(&mut job(&Network::new(1), "mpi_job", |launcher| launcher.args(anywhere)), 2);
}

#[test]
fn ucc_runs_its_collectives_through_ucx() {
    let request = ["--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"];
    let network = Network::new(1);
    let mut job = job(&network, "mpi_job", |launcher| {
        force_ucx(launcher).args(request).env("UCC_TLS", "ucp").env("UCC_COLL_TRACE", "info")
    });
    let job = job.finish().success();
    assert_eq!(job.stdout.matches("is right").count(), 2, "{job}");
    assert!(job.stdout.lines().any(|line| line.contains("Allreduce") && line.contains("TL_UCP")), "{job}");
}

#[test]
fn a_job_that_asks_for_uct_does_without() {
    let request = ["--mca", "btl_uct_memory_domains", "all"];
    let network = Network::new(1);
    let job = job(&network, "mpi_job", |launcher| force_ucx(launcher).args(request)).finish().success();
    assert_eq!(job.stdout.matches("is right").count(), 2, "{job}");
}
