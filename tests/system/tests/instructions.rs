//! Keeps the short paths short, on the release build. The figures are instructions, not times.
#![cfg(target_arch = "x86_64")]

use std::process::Command;

use testkit::{Run, Tree};
use ucx_system_tests::rdma::Double;
use ucx_system_tests::{optimised, source};

/// A call, the most instructions that it may take, and the most of them that are locked. None may make a system
/// call, and only a list of buffers may allocate.
const LIMITS: [(&str, u32, u32); 20] = [
    ("idle", 130, 0),
    ("post", 95, 0),
    ("send", 170, 0),
    ("deliver", 280, 0),
    ("free", 45, 0),
    ("keep", 325, 0),
    ("take", 195, 0),
    ("sync_send", 505, 0),
    ("sync_deliver", 460, 0),
    ("sync_done", 460, 0),
    ("am_send", 245, 0),
    ("am_deliver", 670, 0),
    ("iov_post", 400, 0),
    ("iov_send", 420, 0),
    ("iov_deliver", 730, 0),
    ("put", 145, 0),
    ("fetch_add", 225, 1),
    ("get", 850, 0),
    ("get_serve", 510, 2),
    ("get_done", 455, 0),
];

#[test]
fn short_messages_stay_within_their_instruction_counts() {
    check(&counter(&optimised(), "sm").succeed(), &LIMITS);
}

/// The whole call, of which the doorbell is nearly the end.
#[test]
fn a_send_reaches_the_doorbell_of_an_mlx5_card_within_its_count() {
    let (tree, double) = (optimised(), Double::start("sound"));
    for (transport, most) in [("rc_x", 1060), ("dc_x", 1160), ("ud_x", 1180)] {
        check(&double.plug(&mut counter(&tree, transport)).arg("card").succeed(), &[("send", most, 2)]);
    }
    double.stop();
}

fn counter(tree: &Tree, transports: &str) -> Command {
    let mut counter = tree.command(Tree::staged().compile(
        "instructions",
        &[source("instructions.c")],
        &["-Wl,-z,now", "-rdynamic"],
    ));
    counter.arg(tree.lib()).env("UCX_TLS", transports);
    counter
}

#[track_caller]
fn check(table: &str, limits: &[(&str, u32, u32)]) {
    print!("{table}");
    assert_eq!(table.lines().count(), limits.len(), "{table}");
    for (row, &(call, most, most_locked)) in table.lines().zip(limits) {
        let figures =
            row.strip_prefix(call).unwrap().split_whitespace().map(|figure| figure.parse().unwrap());
        let [instructions, locked, system_calls, allocations] = figures.collect::<Vec<u32>>()[..] else {
            panic!("{row}")
        };
        assert!((10..=most).contains(&instructions) && locked <= most_locked, "{call}, in:\n{table}");
        assert_eq!((system_calls, allocations), (0, u32::from(call == "iov_post")), "{call}, in:\n{table}");
    }
}
