//! Random legal programs on real processes. tests/rdma runs them over RDMA.

use testkit::Tree;
use ucx_system_tests::{conda, model};

#[test]
fn over_shared_memory_with_single_copy() {
    model::passes(&mut model::command(&Tree::staged(), "all"));
}

#[test]
fn over_shared_memory_alone() {
    model::passes(model::command(&Tree::staged(), "posix").args(["--seed", "40"]));
}

#[test]
fn over_tcp() {
    model::passes(&mut model::command(&Tree::staged(), "tcp"));
}

/// It shows that the programs are legal, and the model right. Release 1.18 crashes in `ucp_am_recv_data_nbx`.
#[test]
fn the_original_agrees_with_the_model() {
    model::passes(model::command(&Tree::at(conda("ucx=1.22.0")), "tcp").arg("--common"));
}
