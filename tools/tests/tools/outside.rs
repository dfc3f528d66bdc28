//! The manual's plugin and program, built outside the repository against a git copy of it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use testkit::{Run, Tree, cache, scratch, workspace};

use crate::{json, tool};

/// The first block of that language on a page of the manual.
fn block(page: &str, language: &str) -> String {
    let page = fs::read_to_string(workspace().join("docs").join(page)).unwrap();
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.to_owned()
}

fn shell(folder: &Path, script: &str) {
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(folder).env("WORKSPACE", workspace());
    shell
        .env("CARGO", env!("CARGO"))
        .env("CARGO_TARGET_DIR", cache("outside"))
        .env("CARGO_PROFILE_DEV_DEBUG", "0");
    shell.start().finish_within(Duration::from_secs(900)).success();
}

#[test]
fn the_manuals_plugin_carries_messages_and_its_program_talks_to_c() {
    let (tree, folder) = (Tree::staged(), scratch());
    // With fixed dates, an unchanged tree is the same commit at the same address, and cargo rebuilds nothing.
    shell(
        &cache("outside"),
        r#"rm -rf ucx; git init -q -b main ucx; cd ucx
           git -C "$WORKSPACE" ls-files -z --cached --others --exclude-standard |
               tar -C "$WORKSPACE" --null --ignore-failed-read -T - -c | tar -x
           export GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000'
           git add -A; git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm copy"#,
    );
    let url = format!("file://{}/ucx", cache("outside").display());
    for (page, source) in [("plugins.md", "src/lib.rs"), ("rust.md", "src/main.rs")] {
        let project = folder.path().join(page);
        fs::create_dir_all(project.join("src")).unwrap();
        fs::write(project.join("Cargo.toml"), block(page, "toml").replace("URL", &url)).unwrap();
        fs::write(project.join(source), block(page, "rust")).unwrap();
        shell(&project, r#"cp "$WORKSPACE/Cargo.lock" .; "$CARGO" build"#);
    }
    shell(
        &folder.path().join("rust.md"),
        r#"mkdir src/bin; cp "$WORKSPACE/examples/table.rs" src/bin; "$CARGO" build"#,
    );
    let built = cache("outside").join("debug");

    let with_plugin = |line: &str| {
        let mut command = tool(&tree, line);
        command.env("UCX_MODULE_DIR", &built).env("UCX_TLS", "unix").env("UCX_UNIX_LATENCY", "77");
        command
    };
    assert!(with_plugin("ucx_info -d -t unix").succeed().contains("latency: 77 nsec"));
    for test in ["tag_bw -s 100K", "tag_lat -E sleep", "ucp_get -s 1M"] {
        let mut server = with_plugin("ucx_perftest -p 0").start();
        let port = server.line_after("Listening on port ");
        let result = json(&mut with_plugin(&format!(
            "ucx_perftest 127.0.0.1 -p {port} -t {test} -n 40 --verify --json"
        )));
        assert!(result["protocol"].as_str().unwrap().contains("unix"), "{result}");
        server.finish().success();
    }

    for test in ["tag_lat", "ucp_am_lat"] {
        let mut pair = with_plugin(&format!("ucx_perftest -l -t {test} -s 8 -n 1000 -w 0"));
        let finished = pair.env("UCX_LOG_LEVEL", "info").finish().success();
        let log = [finished.stdout.lines(), finished.stderr.lines()].into_iter().flatten();
        let counts = log.filter_map(|line| {
            line.split_once("unix: ")?.1.strip_suffix(" short sends")?.parse::<u64>().ok()
        });
        // Only the first may be sent before the lane is established.
        assert!(counts.sum::<u64>() >= 999, "{finished}");
    }

    let mut server = tree.command(built.join("shout")).arg("127.0.0.1:0").start();
    let port = server.line_after("listening on 127.0.0.1:");
    let client = tree.compile("shout_client", &["tools/tests/shout_client.c"], &[]);
    assert_eq!(tree.command(client).args([&port, "from c to rust"]).succeed(), "FROM C TO RUST\n");
    server.finish().success();

    let table = || tree.command(built.join("table"));
    let mut server = table().args(["serve", "127.0.0.1:0"]).start();
    let address = server.line_after("listening on ");
    for (row, transports) in [(1, "all"), (2, "tcp")] {
        let said = table().env("UCX_TLS", transports).args(["add", &address, transports]).succeed();
        assert_eq!(said, format!("added row {row}\n"));
        assert_eq!(server.line_after(&format!("row {row}: ")), transports);
    }
}
