//! The working tree and another release of ours, at the two ends of a job.
//!
//! `EARLIER_COMMIT=v1.18.1 cargo test -p ucx-system-tests --test versions` takes that commit. Without one, the
//! other release is the working tree with its wire version raised, so the test needs no history.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use testkit::{Process, Run, TempDir, Tree, cache, workspace};
use ucx_system_tests::{conformance, rebuilt, two_sides};

const VERSION_FILE: &str = "core/src/wire/envelope.rs";
const DECLARATION: &str = "pub const WIRE_VERSION: u8 = ";

fn wire_version(sources: &Path) -> u8 {
    let text = fs::read_to_string(sources.join(VERSION_FILE)).unwrap();
    text.lines().find_map(|line| line.strip_prefix(DECLARATION)?.strip_suffix(';')?.parse().ok()).unwrap()
}

/// Returns the other release, and its wire version.
fn other_release() -> (Tree, u8) {
    let sources = cache("other-release");
    // New times on all files make cargo compile them again.
    let unpack = |archive: &str| {
        let script = format!(r#"set -o pipefail; rm -r "$0" && mkdir "$0" && {archive} | tar -xmC "$0""#);
        Command::new("bash").args(["-c", &script]).arg(&sources).current_dir(workspace()).succeed();
    };
    if env::var_os("EARLIER_COMMIT").is_some() {
        unpack(r#"git archive "$EARLIER_COMMIT""#);
    } else {
        unpack("tar -c --exclude-caches-all --anchored --exclude={./target,./dist,./.git,./shared} .");
        let [from, to] = [0, 1].map(|more| format!("{DECLARATION}{};", wire_version(workspace()) + more));
        let file = sources.join(VERSION_FILE);
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(&from, &to)).unwrap();
    }
    (rebuilt("other-release", &sources, &[]), wire_version(&sources))
}

/// Rank 0 runs on the first tree, and the other ranks on the second.
fn start_mixed(trees: [&Tree; 2], transports: &str, arguments: &[&str]) -> (TempDir, [Process; 2]) {
    let [server, client] = trees.map(|tree| {
        let mut suite = conformance(tree, transports);
        suite.args(arguments);
        suite
    });
    let (meeting_place, sides) = two_sides(server, client);
    (meeting_place, sides.map(|mut side| side.start()))
}

#[test]
fn releases_work_together_or_refuse_each_other_by_name() {
    let (ours, (theirs, their_version)) = (Tree::staged(), other_release());
    for trees in [[&ours, &theirs], [&theirs, &ours]] {
        if their_version == wire_version(workspace()) {
            for transports in ["all", "^cma", "tcp"] {
                let cases = [
                    "--common",
                    "tag_*",
                    "am_*",
                    "stream_*",
                    "rma_*",
                    "atomic_*",
                    "listener_*",
                    "close_*",
                    "wakeup_by_*",
                ];
                let (_meeting_place, sides) = start_mixed(trees, transports, &cases);
                sides.into_iter().for_each(|side| _ = side.finish().success());
            }
            continue;
        }
        // How an earlier release's listener words its refusal is not ours to change.
        let listener = std::ptr::eq(trees[0], &ours).then_some("listener_carries_everything");
        for case in ["tag_expected"].into_iter().chain(listener) {
            // The server would wait for a client that it can take.
            let (_meeting_place, [_server, client]) = start_mixed(trees, "all", &[case]);
            let client = client.finish().failure();
            assert!(client.stderr.contains("install the same release on both sides"), "{client}");
        }
    }

    // Their plugin in our tree works, or is named with the reason why not, and nothing else suffers.
    let mixed = ours.copy();
    fs::copy(theirs.lib().join("ucx/libuct_cma.so.0"), mixed.lib().join("ucx/libuct_cma.so.0")).unwrap();
    conformance(&mixed, "all").arg("tag_expected").succeed();
    let listing = mixed.tool("ucx_info").arg("-d").succeed();
    assert!(listing.contains("Transport: cma") || listing.contains("libuct_cma.so.0"), "{listing}");
}
