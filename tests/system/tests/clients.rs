//! What clients that are built from source take from the headers, beyond UCP.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use testkit::{Network, Run, Tree, compile};
use ucx_system_tests::{conda, source};

/// The room that libfabric has for a worker's address.
const LIBFABRIC_ADDRESS: usize = 1024;

fn original() -> Tree {
    Tree::at(conda("ucx=1.22.0"))
}

/// The headers of each library, with a name for what is built against them.
fn both_headers() -> [(&'static str, String); 2] {
    [("our", Tree::staged()), ("their", original())]
        .map(|(whose, tree)| (whose, format!("-isystem{}/include", tree.root().display())))
}

/// A program that is linked with our `libuct` alone.
fn uct_program(name: &str, file: &str, include: &str) -> PathBuf {
    let lib = format!("-L{}", Tree::staged().lib().display());
    compile("cc", name, &[source(file)], &[include, &lib, "-luct"])
}

/// JUCX is written in the C++ of 1998.
#[test]
fn the_names_that_clients_use_compile_and_link() {
    let [(_, ours), _] = both_headers();
    let lib = format!("-L{}", Tree::staged().lib().display());
    for (compiler, standard) in [("cc", "-std=gnu11"), ("c++", "-std=gnu++98")] {
        let flags = [&ours, standard, &lib, "-luct", "-lucs"];
        compile(compiler, &format!("client-names-{compiler}"), &[source("clients/names.c")], &flags);
    }
}

#[test]
fn helper_macros_mean_what_the_originals_do() {
    for (whose, include) in both_headers() {
        for (compiler, standard) in [("cc", "-std=gnu99"), ("c++", "-std=gnu++17")] {
            let name = format!("{whose}-helper-macros-{compiler}");
            let program =
                compile(compiler, &name, &[source("clients/helper_macros.c")], &[&include, standard]);
            Command::new(program).succeed();
        }
    }
}

#[test]
fn a_false_static_assertion_does_not_compile() {
    let [(_, ours), _] = both_headers();
    let mut cc = Command::new("cc");
    cc.args(["-fsyntax-only", "-DFALSE_ASSERTION", &ours]).arg(source("clients/helper_macros.c"));
    let run = cc.finish().failure();
    assert!(run.stderr.contains("sizeof(char) == 2"), "{run}");
}

#[test]
fn uct_lists_our_devices_whichever_headers_a_program_had() {
    for (whose, include) in both_headers() {
        let program = uct_program(&format!("{whose}-uct-devices"), "clients/uct_devices.c", &include);
        let devices = Tree::staged().command(program).env("UCX_TLS", "self,posix,tcp").succeed();
        let devices: BTreeSet<&str> = devices.lines().collect();
        assert_eq!(devices, ["posix/memory host", "self/memory self", "tcp/lo network"].into());
    }
}

/// An Open MPI that was built here must be able to go back.
#[test]
fn our_inline_uct_calls_work_on_the_original() {
    let [(_, ours), _] = both_headers();
    let lib = format!("-L{}", original().lib().display());
    let flags = [&ours, &lib, "-luct", "-lucs", "-Wl,--allow-shlib-undefined"];
    original()
        .command(compile("cc", "uct-operations", &[source("clients/uct_operations.c")], &flags))
        .succeed();
}

#[test]
fn clients_start_on_a_host_with_many_cards() {
    let (tree, network) = (Tree::staged(), Network::unconnected(1));
    let host = network.host(0);
    host.shell(
        "for card in $(seq 40); do
            ip link add card$card up type veth peer name end$card
            ip link set end$card up
            ip address add 10.9.$card.1/24 dev card$card
            ip address add fd09:$card::1/64 dev card$card nodad
        done",
    );
    host.await_carrier("card40");
    let program = tree.compile("client-startup", &[source("clients/startup.c")], &[]);
    let length: usize = host.enter(&tree.command(program)).succeed().trim().parse().unwrap();
    assert!(length <= LIBFABRIC_ADDRESS, "the address has {length} bytes");
}
