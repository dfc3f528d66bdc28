//! Hosts with several cards, on the double.

use std::process::Command;
use std::time::Duration;

use testkit::{Finished, Run, Tree};
use ucx_system_tests::rdma::Double;
use ucx_system_tests::{conformance, model, passes};

fn cards<const N: usize>(each: [&str; N]) -> Double {
    Double::with_cards("sound", each.map(String::from))
}

/// tests/rdma/job.c. No timer of the library ever ends a first contact.
fn job(double: &Double, ranks: usize, binding: &str) -> Command {
    let tree = Tree::staged();
    let mut job = tree.command(tree.compile("rdma-job", &["tests/rdma/job.c"], &[]));
    double.plug(&mut job).args([&ranks.to_string(), binding]).env("UCX_TLS", "ib");
    job.env("UCX_KEEPALIVE_TIMEOUT", "inf").env_remove("UCX_KEEPALIVE_INTERVAL").env_remove("UCX_RC_TIMEOUT");
    job
}

fn run(job: &mut Command) -> Finished {
    job.start().finish_within(Duration::from_secs(200)).success()
}

fn figure(job: &Finished, name: &str) -> u64 {
    job.stdout.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

#[track_caller]
fn assert_even(double: &Double) {
    let bytes = double.counts("bytes");
    let (least, most) = (bytes.iter().min().unwrap(), bytes.iter().max().unwrap());
    assert!(*least > 1 << 20 && most * 10 <= least * 11, "{bytes:?}");
    // A rank that is slow to answer is probed on its other cards.
    let far = double.counts("far_bytes");
    assert!(far.iter().all(|&far| far < least / 100), "{far:?}");
    println!("{least} to {most} bytes a port, of which up to {} are far", far.iter().max().unwrap());
}

#[test]
fn ranks_load_all_cards_evenly_and_keep_to_their_numa_node() {
    for (fabric, ranks, binding) in
        [("", 8, "bound"), ("", 64, "bound"), ("", 8, "unbound"), ("roce=1", 8, "bound")]
    {
        let double = Double::cluster(2, |_, _| fabric.into());
        run(&mut job(&double, ranks, binding));
        assert_even(&double);
        double.stop();
    }
}

/// Their addresses look the same as on one fabric.
#[test]
fn cards_on_separate_fabrics_find_each_other() {
    for transports in ["ib", "dc", "ud_v"] {
        let double = Double::cluster(2, |_, card| format!("network={card}"));
        assert_eq!(run(job(&double, 8, "bound").env("UCX_TLS", transports)).stderr, "");
        double.stop();
    }
}

#[test]
fn work_that_needs_keys_waits_for_the_right_pair_of_cards() {
    let double = Double::with_cards(
        "sound",
        ["0,network=0", "0,network=1", "1,network=2", "1,network=1"].map(|it| format!("host={it}")),
    );
    let suite = || conformance(&Tree::staged(), "rc");
    let (_folder, mut sides) = ucx_system_tests::two_sides(suite(), suite());
    for (side, host) in sides.iter_mut().zip(["0", "1"]) {
        double.plug(side).env("MLX5_DOUBLE_HOST", host).env("UCX_KEEPALIVE_TIMEOUT", "inf");
        side.args([
            "--max-size",
            "1000000",
            "rma_*_memory",
            "rma_fence",
            "tag_expected",
            "tag_unexpected",
            "atomic_64_bits",
        ]);
    }
    let server = sides[0].start();
    passes(&mut sides[1]);
    server.finish().success();
    let bytes = double.counts("bytes");
    assert!(bytes[1] > 1 << 20, "{bytes:?}");
    double.stop();
}

#[test]
fn a_large_message_takes_several_paths_through_roces_routers() {
    let double = Double::with_cards(
        "sound",
        ["host=0", "host=0", "host=1", "host=1"].map(|it| format!("roce=1,{it}")),
    );
    let flows = |paths| {
        let mut job = job(&double, 2, "unbound");
        run(job.env("UCX_MAX_RNDV_RAILS", "1").env("UCX_IB_NUM_PATHS", paths));
        double.counts("flows").iter().sum::<u64>()
    };
    assert!(flows("3") > flows("1") + 4);
    double.stop();
}

#[test]
fn eight_cards_cost_one_thread_and_a_unified_address_is_half_as_long() {
    let double = Double::cluster(2, |_, _| String::new());
    let [usual, unified] = ["n", "y"].map(|mode| {
        let mut job = job(&double, 1, "bound");
        run(job
            .env("UCX_TLS", "ib,tcp,sm,self")
            .env("UCX_NET_DEVICES", "mlx5_[0-7]:1,lo")
            .env("UCX_UNIFIED_MODE", mode))
    });
    print!("{}{}", usual.stdout, unified.stdout);
    assert!(2 * figure(&unified, "address") <= figure(&usual, "address"), "{usual}{unified}");
    // The program's, and those of shared memory, tcp and RDMA.
    assert!(figure(&usual, "threads") <= 4 && figure(&usual, "descriptors") <= 100, "{usual}");
    double.stop();
}

#[test]
fn verbs_and_mlx5_talk_to_each_other_and_unified_peers_that_differ_are_told() {
    let double = Double::start("sound");
    let run = |window| {
        let (_folder, mut sides) = ucx_system_tests::two_sides(
            conformance(&Tree::staged(), "rc_v"),
            conformance(&Tree::staged(), "rc_x"),
        );
        for (side, window) in sides.iter_mut().zip(["256", window]) {
            double.plug(side).env("UCX_UNIFIED_MODE", "y").env("UCX_IB_FC_WND_SIZE", window);
            side.args(["--max-size", "300000", "--timeout", "10", "tag_expected"]);
        }
        sides.map(|mut side| side.start()).map(|side| side.finish())
    };
    _ = run("256").map(Finished::success);
    assert!(run("64").iter().any(|side| side.stderr.contains("turn UCX_UNIFIED_MODE off")));
}

#[test]
fn a_job_that_falls_back_to_tcp_says_so_once() {
    let double = Double::with_cards("sound", ["host=0", "host=1,roce=1"].map(String::from));
    for (transports, warnings) in [("ib,tcp", 2), ("tcp", 0)] {
        let devices = if warnings == 0 { "lo" } else { "mlx5_0:1,lo" };
        let end = run(job(&double, 1, "bound").env("UCX_TLS", transports).env("UCX_NET_DEVICES", devices));
        assert_eq!(
            end.stderr.matches("reached over TCP, though this host has RDMA cards").count(),
            warnings,
            "{end}"
        );
    }
    double.stop();
}

#[test]
fn the_bus_may_reorder_only_what_no_peer_writes() {
    let double = Double::start("sound");
    passes(double.plug(&mut conformance(&Tree::staged(), "rc_x")).args([
        "--max-size",
        "600000",
        "tag_expected",
        "rma_fence",
    ]));
    assert!(double.counts("relaxed")[0] > 0);
    assert_eq!(double.counts("relaxed_for_peers"), [0]);
    double.stop();
}

/// The link stays away for less than the device's patience, or loses what is under way for good.
#[test]
fn a_port_that_is_cut_in_mid_transfer_loses_nothing() {
    for transports in ["rc_x", "dc_x", "ud_x"] {
        let double = Double::with_cards("adaptive", ["", ""].map(String::from));
        let adaptive = |mut command: Command| {
            double.plug(&mut command).env("UCX_IB_AR_ENABLE", "y");
            command
        };
        for action in ["cut 0 ${DEVICE%:1} 100000", "fatal 0 ${DEVICE%:1}"] {
            let mut suite = adaptive(conformance(&Tree::staged(), transports));
            passes(suite.env("CUT", format!("$MLX5_CONTROL {action}")).args([
                "--max-size",
                "300000",
                "cut_link_by_address",
            ]));
            double.control("mend");
        }
        let mut programs = adaptive(model::command(&Tree::staged(), transports));
        programs.env("UCX_RC_TIMEOUT", "1s").args(["--programs", "4", "--max-size", "200000"]);
        double.control("zero");
        double.control("cut 0 mlx5_0 1000000");
        double.control("cut 0 mlx5_1 1000000");
        std::thread::scope(|scope| {
            let running = scope.spawn(|| model::passes(&mut programs));
            while !running.is_finished() && !double.counts("is_down").contains(&1) {}
            std::thread::sleep(Duration::from_millis(300));
            assert!(double.counts("is_down").contains(&1), "{transports}");
            double.control("mend");
        });
        double.stop();
    }
}

/// Only the address behind the gap in the table is routed from one card to the other.
#[test]
fn routed_roce_uses_the_address_beyond_a_gap_and_the_ports_traffic_class() {
    let double = cards(["roce=1,class=160", "roce=1"]);
    for transports in ["rc_v", "ud_v", "rc_x", "ud_x", "dc_x"] {
        double.control("zero");
        let (_folder, mut sides) = ucx_system_tests::two_sides(
            conformance(&Tree::staged(), transports),
            conformance(&Tree::staged(), transports),
        );
        for (side, card) in sides.iter_mut().zip(["mlx5_0:1", "mlx5_1:1"]) {
            double.plug(side).env("UCX_NET_DEVICES", card).args(["--max-size", "100000", "tag_expected"]);
        }
        let server = sides[0].start();
        passes(&mut sides[1]);
        server.finish().success();
        assert_eq!(double.counts("traffic_class"), [160, 106], "{transports}");
    }
    double.stop();
}

#[test]
fn a_port_of_xdr_has_its_own_rate() {
    let double = cards(["xdr=1"]);
    let listing = double.plug(Tree::staged().tool("ucx_info").arg("-d")).env("UCX_TLS", "rc_v").succeed();
    assert!(listing.contains("bandwidth: 95367.43 MB/sec"), "{listing}");
    double.stop();
}
