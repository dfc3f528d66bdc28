use std::env;
use std::process::Command;
use std::time::Duration;

use testkit::{Run, Tree, compile, workspace, wrapped};
use ucx_system_tests::{model, source};

use crate::CHECKS;

/// A dead peer is noticed within a second or two.
const QUICK_TIMERS: [(&str, &str); 2] = [("UCX_KEEPALIVE_INTERVAL", "200ms"), ("UCX_RC_TIMEOUT", "100ms")];

/// Catches hangs. The machine is emulated, and slows down a lot when it has to share its two cores.
const SECONDS: u64 = 1200;

#[test]
fn the_plugins_work_on_the_kernels_software_device() {
    let tree = Tree::staged();
    let mut checks = Command::new("tests/rdma/soft-roce.sh");
    checks.current_dir(workspace()).envs(QUICK_TIMERS).env("TREE", tree.root()).env("CHECKS", CHECKS);
    checks.env("SUITE", tree.conformance_suite()).env("MODEL", tree.model());
    let (more, seed) = model::long_run().unwrap_or_default();
    checks.env("MODEL_SECONDS", more.to_string()).env("MODEL_SEED", seed.to_string());
    checks.env("MPI_JOB", compile("mpicc.openmpi", "mpi_job-mpicc.openmpi", &[source("mpi_job.c")], &[]));
    checks.env("COSTS", tree.compile("rdma-costs", &["tests/rdma/costs.c"], &["-rdynamic", "-ldl"]));
    checks.env("REUSE", tree.compile("rdma-reuse", &["tests/rdma/reuse.c"], &["-rdynamic", "-ldl"]));
    checks.env("SHORT_SENDS", tree.compile("rdma-short-sends", &["tests/rdma/short_sends.c"], &[]));
    checks.envs(env::vars().filter(|(name, _)| name == "RDMA_ALL_CASES"));
    let mut machine = wrapped(&[workspace().join("scripts/rdma-vm")], &checks);
    machine.env("RDMA_VM_SECONDS", (SECONDS + more).to_string());
    print!("{}", machine.start().finish_within(Duration::from_secs(SECONDS + more + 300)).success().stdout);
}
