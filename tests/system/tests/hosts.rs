//! Cases of the conformance suite, with the two ranks in different containers or on different hosts.

use std::process::Command;

use testkit::{Network, Run, Tree, privileged, wrapped};
use ucx_system_tests::{conformance, passes, two_sides};

/// Some of every kind of traffic.
const SAMPLE: [&str; 6] = [
    "tag_both_directions_at_once",
    "am_reply_endpoint",
    "rma_many_in_flight",
    "atomic_64_bits",
    "wakeup_by_wait",
    "failure_ends_every_request",
];

fn suite(transports: &str, arguments: &[&[&str]]) -> impl Fn() -> Command + use<> {
    let (transports, arguments): (String, Vec<String>) =
        (transports.into(), arguments.concat().into_iter().map(String::from).collect());
    move || {
        let mut suite = conformance(&Tree::staged(), &transports);
        suite.args(&arguments);
        suite
    }
}

fn both_pass(sides: [Command; 2]) {
    for side in sides.map(|mut side| side.start()) {
        side.finish().success();
    }
}

fn between_hosts(network: &Network, suite: impl Fn() -> Command) {
    let (_meeting_place, [server, client]) = two_sides(suite(), suite());
    both_pass([network.host(0).enter(&server), network.host(1).enter(&client)]);
}

#[test]
fn every_byte_of_up_to_64_mib_crosses_a_link() {
    let network = Network::new(2);
    let cases =
        ["tag_expected", "tag_unexpected", "tag_every_small_size_and_boundary", "tag_64_mib", "listener_*"];
    let options = ["--uses", "tcp", "--host", &network.host(0).address()];
    between_hosts(&network, suite("tcp", &[&options, &cases]));

    let mut counter = Command::new("cat");
    let received = network.host(0).enter(counter.arg("/sys/class/net/eth0/statistics/rx_bytes")).succeed();
    assert!(received.trim().parse::<u64>().unwrap() > 128 << 20, "only {received} bytes took the link");
}

#[test]
fn ranks_in_different_network_namespaces_connect() {
    between_hosts(&Network::new(2), suite("all", &[&SAMPLE]));
}

#[test]
fn ranks_in_other_namespaces_still_share_memory() {
    let containers: [&[&str]; 4] = [
        &["unshare", "--user", "--map-root-user"],
        &["unshare", "--pid", "--fork", "--mount-proc"],
        &["unshare", "--ipc"],
        &["unshare", "--mount", "sh", "-c", r#"mount -t tmpfs tmpfs /dev/shm && exec "$@""#, "sh"],
    ];
    let suite = suite("all", &[&["--uses", "posix"], &SAMPLE]);
    for container in containers {
        let (_meeting_place, sides) = two_sides(suite(), suite());
        both_pass(sides.map(|side| privileged(&wrapped(container, &side))));
    }
}

/// `suite` between two shell commands, with a `/dev/shm` and System V segments of its own.
fn with_own_shared_memory(size: &str, before: &str, suite: &Command, after: &str) -> Command {
    let script = format!(r#"mount -t tmpfs -o size={size} tmpfs /dev/shm && {before} && "$@" && {after}"#);
    privileged(&wrapped(&["unshare", "--mount", "--ipc", "sh", "-c", &script, "sh"], suite))
}

#[test]
fn a_full_dev_shm_stops_nothing() {
    let suite = suite("all", &[&SAMPLE, &["rma_allocated_memory"]])();
    passes(&mut with_own_shared_memory("64m", "fallocate -l 64MiB /dev/shm/filler", &suite, "true"));
}

#[test]
fn killed_ranks_leave_nothing_behind() {
    for transports in ["all", "sysv,self"] {
        let suite =
            suite(transports, &[&["--crash", "tag_many_senders", "rma_fence", "query_estimated_time"]])();
        let leftovers = "echo leftovers: && ls -A /dev/shm && tail -n +2 /proc/sysvipc/shm";
        let output = with_own_shared_memory("64m", "true", &suite, leftovers).succeed();
        assert!(output.ends_with("cases pass\nleftovers:\n"), "{output}");
    }
}

#[test]
fn a_bridge_with_the_same_address_on_every_host_and_a_dead_link_mislead_nobody() {
    let network = Network::new(2);
    for (index, host) in network.hosts().iter().enumerate() {
        // A bridge has a carrier only with a port that has one.
        host.ip("link add docker0 up type bridge");
        host.ip("link add veth0 up master docker0 type veth peer name container0");
        host.ip("link set container0 up");
        host.ip("address add 172.17.0.1/16 dev docker0");
        // Both hosts are on this subnet, but no cable joins them.
        host.ip("link add a0 up type veth peer name a1");
        host.ip(&format!("address add 10.1.0.{}/24 dev a0", index + 1));
    }
    between_hosts(&network, suite("tcp", &[&SAMPLE]));
}

#[test]
fn ipv6_alone_is_enough() {
    let network = Network::new(2);
    for (index, host) in network.hosts().iter().enumerate() {
        host.ip("-4 address flush dev eth0");
        host.ip(&format!("address add fd77::{}/64 dev eth0 nodad", index + 1));
    }
    between_hosts(&network, suite("tcp", &[&["--host", "fd77::1", "listener_carries_everything"], &SAMPLE]));
}

#[test]
fn two_links_both_carry_one_large_message() {
    let network = Network::new(2);
    network.host(0).cable("eth1 198.51.100.1/24", network.host(1), "eth1 198.51.100.2/24");
    between_hosts(&network, suite("tcp", &[&["--uses", "tcp", "tag_64_mib"]]));

    for link in ["eth0", "eth1"] {
        let bytes = network.host(0).traffic(link);
        assert!(bytes > 8 << 20, "{link} carried {bytes} bytes");
    }
}
