//! Settings as sites write them for the C original, held against Debian's release and that of our API level.

use std::fs;
use std::process::Command;

use testkit::{Run, Tree, scratch};
use ucx_system_tests::conda;

fn originals() -> [Tree; 2] {
    [Tree::at("/usr"), Tree::at(conda("ucx=1.18.1"))]
}

fn info(tree: &Tree, arguments: &str) -> Command {
    let mut info = tree.tool("ucx_info");
    info.args(arguments.split(' '));
    info
}

/// Every word of a listing that names a setting, but not in its explanation.
fn names(listing: &str) -> impl Iterator<Item = &str> {
    let is_naming =
        |line: &&str| ["UCX_", "# inherits:", "#   UCX_"].iter().any(|start| line.starts_with(start));
    let words = listing.lines().filter(is_naming).flat_map(|line| line.split([' ', ',', '=']));
    words.filter(|word| word.starts_with("UCX_"))
}

#[test]
fn each_of_the_originals_settings_is_read_or_said_to_have_no_effect() {
    let ours = info(&Tree::staged(), "-f -a").succeed();
    let ours: Vec<_> = names(&ours).collect();
    let covers = |name: &str, own: &str| {
        own == name || own.strip_suffix('*').is_some_and(|start| name.starts_with(start))
    };
    for original in originals() {
        let theirs = info(&original, "-c -f -a").succeed();
        assert!(names(&theirs).count() > 500);
        let unknown: Vec<_> =
            names(&theirs).filter(|name| !ours.iter().any(|own| covers(name, own))).collect();
        assert_eq!(unknown, [""; 0]);
    }
    let answer = info(&Tree::staged(), "-a -F mem_events").succeed();
    assert!(answer.contains("No effect, since no memory call is hooked"), "{answer}");
}

#[test]
fn the_originals_listing_serves_as_a_sites_file() {
    let (tree, folder) = (Tree::staged(), scratch());
    let transports = |command: &mut Command| {
        let finished = command.env("UCX_CONFIG_DIR", folder.path()).finish().success();
        assert_eq!(finished.stderr, "");
        let lines =
            finished.stdout.lines().filter(|line| line.contains("Transport:") || line.contains("rendezvous"));
        lines.collect::<Vec<_>>().join("\n")
    };
    let before = transports(&mut info(&tree, "-d -e -u t -P intra"));
    assert!(before.contains("single-copy over cma"), "{before}");
    for original in originals() {
        fs::write(folder.path().join("ucx.conf"), info(&original, "-c -f -a").succeed()).unwrap();
        assert_eq!(transports(&mut info(&tree, "-d -e -u t -P intra")), before);
        // It asks the plugins for their settings too.
        let findings = info(&tree, "doctor").env("UCX_CONFIG_DIR", folder.path()).finish().stdout;
        let is_fault =
            |line: &str| line.starts_with("problem  settings") || line.starts_with("problem  plugins");
        assert!(!findings.lines().any(is_fault) && findings.lines().count() < 50, "{findings}");
    }
}

#[test]
fn a_value_that_the_original_runs_with_stops_no_job() {
    let cases = [
        ("TLS", "^ud,^dc sm,self,^cma tcp,self,rc:aux \\tcp,self,gaudi"),
        ("NET_DEVICES", "lo,^eth0 lo,mlx5_[0-7]:1"),
        ("MAX_RNDV_RAILS", "0 -1 2.0 inf 4x"),
        ("MAX_RNDV_LANES", "0"),
        ("RNDV_THRESH", "-1 8KBytes 8,192 auto,inter:1kbyte"),
        ("KEEPALIVE_INTERVAL", "inf 500msec 1e3 -1s"),
        ("NUM_EPS", "-1 1,024"),
        ("TCP_PORT_RANGE", "40000-40999x 40000-40999,"),
        ("TCP_SNDBUF", "1 inf"),
        ("TCP_KEEPIDLE", "inf 1500ms"),
        ("TCP_KEEPCNT", "inf"),
        ("LISTENER_BACKLOG", "0 100000"),
        ("SOCKADDR_TLS_PRIORITY", "* tcp,sockcm"),
        ("PROTO_INFO", "tag_send"),
        ("LOG_LEVEL", "TRACE_POLL verbose "),
        ("LOG_FILE", "file:/dev/null"),
        ("PROFILE_MODE", "all"),
        ("VFS_ENABLE", "never"),
        ("MODULES", "^cu*"),
    ];
    let [_, original] = originals();
    for (name, value) in
        cases.iter().flat_map(|(name, values)| values.split(' ').map(move |value| (name, value)))
    {
        for tree in [&original, &Tree::staged()] {
            let finished = info(tree, "-e -u t").env(format!("UCX_{name}"), value).finish();
            assert!(
                finished.status.success() && finished.stdout.contains("UCP endpoint"),
                "{name}={value}: {finished}"
            );
        }
    }
}
