//! The cases of the conformance suite that run only when named: they are slow, or need help from outside.

use std::fs;
use std::process::Command;

use testkit::{Network, Run, Tree, privileged, wrapped};
use ucx_system_tests::{conformance, passes, two_sides};

fn run(transports: &str, case: &str) {
    let mut suite = conformance(&Tree::staged(), transports);
    passes(suite.env("UCX_KEEPALIVE_TIMEOUT", "1s").args(["--timeout", "500", case]));
}

#[test]
fn silent_strangers_are_given_up_and_slow_peers_are_not() {
    let cases = ["a_stranger_at_a_workers", "a_stranger_at_a_listeners", "a_peer", "a_server", "a_client"];
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || run("tcp", &format!("silence_of_{case}_*")));
        }
    });
}

/// The kernel alone would retransmit for a quarter of an hour.
#[test]
fn sleeping_workers_notice_a_cut_link() {
    let network = Network::new(2);
    let [server, client] = [(); 2].map(|()| {
        let mut suite = conformance(&Tree::staged(), "tcp");
        suite.env("UCX_KEEPALIVE_TIMEOUT", "1s").arg("silence_of_a_cut_link");
        suite
    });
    let (_meeting_place, [server, client]) = two_sides(server, client);
    let (mut server, client) =
        (network.host(0).enter(&server).start(), network.host(1).enter(&client).start());
    server.line_after("cut now");
    network.cut(1);
    server.tell("");
    server.finish().success();
    client.finish().success();
}

#[test]
fn ten_thousand_cycles_leak_nothing() {
    run("all", "endurance_of_contexts_workers_and_endpoints");
}

#[test]
fn ten_thousand_clients_leave_nothing_behind() {
    run("all", "endurance_of_a_worker_whose_peers_come_and_go");
}

#[test]
fn lanes_outnumber_the_soft_limit_on_descriptors() {
    for transports in ["posix", "tcp"] {
        run(transports, "endurance_of_more_lanes_than_the_soft_limit");
    }
}

#[test]
#[cfg_attr(little_memory, ignore = "needs 8 GiB of memory")]
fn a_message_of_5_gib_arrives_whole() {
    for transports in ["all", "tcp"] {
        run(transports, "endurance_of_a_5_gib_message");
    }
}

#[test]
fn a_receiver_with_little_memory_survives_any_sender() {
    for transports in ["all", "tcp"] {
        run(transports, "capped_*");
    }
}

#[test]
fn a_backlog_takes_the_memory_that_there_is() {
    for transports in ["all", "tcp"] {
        run(transports, "reliance_on_memory_for_a_backlog");
    }
}

#[test]
fn no_send_below_a_raised_threshold_waits_for_its_receive() {
    for (transports, threshold) in [("all", "4M"), ("tcp", "inf")] {
        let mut suite = conformance(&Tree::staged(), transports);
        passes(suite.env("UCX_RNDV_THRESH", threshold).arg("reliance_on_a_raised_threshold"));
    }
}

#[test]
fn with_cma_a_put_needs_no_call_by_its_target() {
    run("all", "busy_*");
}

#[test]
fn a_sleeper_without_descriptors_does_not_spin() {
    for transports in ["posix", "tcp"] {
        run(transports, "wakeup_rests_without_descriptors");
    }
}

#[test]
fn idle_strangers_do_not_use_up_the_descriptors() {
    run("all", "host_has_idle_strangers");
}

#[test]
fn shared_memory_is_closed_to_another_user() {
    let tree = Tree::staged().copy();
    let program = tree.root().join("conformance");
    Command::new("cp").arg(Tree::staged().conformance_suite()).arg(&program).succeed();
    let [server, client] = [(); 2].map(|()| {
        let mut suite = tree.command("sh");
        suite.args(["-c", r#"umask 0 && exec "$@""#, "sh"]).arg(&program).current_dir(tree.root());
        suite.args(["--uses", "tcp", "tag_expected"]).env_remove("HOME");
        suite
    });
    let (meeting_place, [mut server, client]) = two_sides(server, client);
    Command::new("chmod").args(["-R", "a+rX"]).arg(tree.root()).arg(meeting_place.path()).succeed();
    let stranger = ["sudo", "-n", "setpriv", "--reuid", "54321", "--regid", "54321", "--clear-groups"];
    let is_root = Command::new("id").arg("-u").succeed() == "0\n";
    let server = server.start();
    wrapped(&stranger[if is_root { 2 } else { 0 }..], &client).succeed();
    server.finish().success();
}

/// Root may lock any amount, unless it gives that right up.
#[test]
fn shared_memory_and_tcp_lock_no_memory() {
    for transports in ["all", "tcp"] {
        let mut suite = conformance(&Tree::staged(), transports);
        suite.args(["tag_expected", "rma_mapped_memory", "rma_allocated_memory"]);
        passes(&mut privileged(&wrapped(
            &["setpriv", "--bounding-set", "-ipc_lock", "prlimit", "--memlock=0"],
            &suite,
        )));
    }
}

#[test]
fn a_file_of_settings_is_read_or_refused_under_a_cap_on_memory() {
    let (tree, folder) = (Tree::staged(), testkit::scratch());
    let file = folder.path().join("ucx.conf");
    let mut info = tree.tool("ucx_info");
    info.arg("-c").current_dir(folder.path());
    let capped = || wrapped(&["prlimit", "--as=200000000", "--cpu=60"], &info).finish();

    fs::File::create(&file).unwrap().set_len(1 << 36).unwrap();
    let refused = capped().failure();
    assert!(refused.stderr.contains("longer than 1 MiB"), "{refused}");

    // Just within the limit, and every line makes work.
    for name in ["UCX_MODULE_DIR", "UCX_NUM_EPS", "UCX_TLS"] {
        let lines = (0..).map(|number| format!("{name}={number}\n")).take(48_000);
        fs::write(&file, lines.collect::<String>()).unwrap();
        capped().success();
    }
}
