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
///
/// In about one run of a hundred, the original loses a connection that is closed as another is made. A wrong model
/// would fail every run of a program.
#[test]
fn the_original_agrees_with_the_model() {
    let original = Tree::at(conda("ucx=1.22.0"));
    for seed in 0..25 {
        let mut program = model::command(&original, "tcp");
        program.args(["--common", "--programs", "1", "--timeout", "20", "--seed", &seed.to_string()]);
        let run = |_| program.output().unwrap();
        let failures: Vec<_> = (0..5).map(run).take_while(|run| !run.status.success()).collect();
        assert!(failures.len() < 5, "{}", String::from_utf8_lossy(&failures[0].stdout));
    }
}
