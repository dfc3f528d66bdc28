//! The working tree and another release of ours, at the two ends of a job.
//!
//! One other release is the working tree with its wire version raised, which needs no history. The next is the latest
//! release tag, if there is one, or the commit in `EARLIER_COMMIT`.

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

const CAPABILITIES: [&str; 6] =
    ["shared_copy", "put_takeover", "lane_merge", "packed_pieces", "gpu_copy", "failover"];
const COMMON_CASES: [&str; 9] =
    ["--common", "tag_*", "am_*", "stream_*", "rma_*", "atomic_*", "listener_*", "close_*", "wakeup_by_*"];

fn earlier_commit() -> Option<String> {
    let mut describe = Command::new("git");
    describe.args(["describe", "--tags", "--abbrev=0", "--match", "v[0-9]*"]).current_dir(workspace());
    let mut tag = || describe.output().ok().filter(|found| found.status.success());
    env::var("EARLIER_COMMIT").ok().or_else(|| Some(String::from_utf8(tag()?.stdout).ok()?.trim().into()))
}

/// Returns the other release, and its wire version.
fn other_release(commit: Option<&str>) -> (Tree, u8) {
    let sources = cache("other-release");
    // New times on all files make cargo compile them again.
    let unpack = |archive: &str| {
        let script = format!(r#"set -o pipefail; rm -r "$0" && mkdir "$0" && {archive} | tar -xmC "$0""#);
        Command::new("bash")
            .args(["-c", &script])
            .arg(&sources)
            .args(commit)
            .current_dir(workspace())
            .succeed();
    };
    if commit.is_some() {
        unpack(r#"git archive "$1""#);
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
fn a_peer_may_lack_any_optional_capability() {
    let tree = Tree::staged();
    let known = tree.tool("ucx_info").arg("-cf").succeed();
    assert!(known.contains(&CAPABILITIES.join(", ")), "a capability has no test:\n{known}");
    // A worker that lacks one takes its frames for a broken protocol. tests/gpu and the simulation have the last two.
    for (lacking, transports) in
        CAPABILITIES[..4].iter().map(|&name| (name, "all")).chain([("lane_merge", "tcp")])
    {
        for side in 0..2 {
            let mut suites = [(); 2].map(|()| conformance(&tree, transports));
            suites[side].env("UCX_WIRE_DISABLE", lacking);
            suites.iter_mut().for_each(|suite| _ = suite.args(["--max-size", "1000000"]).args(COMMON_CASES));
            let [server, client] = suites;
            let (_meeting_place, sides) = two_sides(server, client);
            sides.map(|mut side| side.start()).into_iter().for_each(|side| _ = side.finish().success());
        }
    }
}

#[test]
fn releases_work_together_or_refuse_each_other_by_name() {
    meet(None);
    earlier_commit().inspect(|commit| meet(Some(commit)));
}

fn meet(commit: Option<&str>) {
    let (ours, (theirs, their_version)) = (Tree::staged(), other_release(commit));
    for trees in [[&ours, &theirs], [&theirs, &ours]] {
        if their_version == wire_version(workspace()) {
            for transports in ["all", "^cma", "tcp"] {
                let (_meeting_place, sides) = start_mixed(trees, transports, &COMMON_CASES);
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
