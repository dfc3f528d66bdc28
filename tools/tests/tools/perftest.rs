use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::Value;
use testkit::{Network, Process, Run, Tree, scratch, wait_until};

use crate::{assert_fails_with, json, tool};

const TESTS: &str = "tag_lat tag_bw tag_sync_lat tag_sync_bw ucp_put_lat ucp_put_bw ucp_get stream_bw stream_lat \
                     ucp_am_lat ucp_am_bw";

fn server(tree: &Tree, transports: &str) -> (Process, String) {
    let mut server = tool(tree, "ucx_perftest -p 0").env("UCX_TLS", transports).start();
    let client = format!("ucx_perftest 127.0.0.1 -p {}", server.line_after("Listening on port "));
    (server, client)
}

fn results(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_test_moves_the_right_bytes() {
    let mut lines = Vec::new();
    for test in TESTS.split_whitespace() {
        lines.extend(["1", "3001", "300K"].map(|size| format!("-t {test} -s {size}")));
    }
    for test in ["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"] {
        lines.extend([format!("-t {test} -s 4"), format!("-t {test} -O 4")]);
    }
    let options = [
        "-t tag_bw -s 0",
        "-t tag_bw -s 9,0,70K -D iov,iov -i 80K",
        "-t tag_lat -s 16,48 -D iov -C",
        "-t tag_bw -s 100K -U -z",
        "-t tag_lat -E sleep",
        "-t tag_bw -T 2 -M multi -O 3",
        "-t tag_bw -s 300K -B -e",
        "-t ucp_put_lat -B -M multi",
        "-t ucp_put_bw -s 9,70K -D iov",
        "-t stream_bw -s 70K -r recv_data",
        "-t stream_lat -s 5,6 -D iov,iov",
        "-t ucp_am_bw -H 40 -y -s 100",
        "-t ucp_am_lat -s 100K,1 -D iov,iov -E sleep",
    ];
    lines.extend(options.map(String::from));
    let (tree, folder) = (Tree::staged(), scratch());
    let batch = folder.path().join("batch");
    fs::write(
        &batch,
        lines.iter().map(|line| format!("{} {line}\r\n", line.replace(['-', ' '], ""))).collect::<String>(),
    )
    .unwrap();
    let options = format!("-b {} -n 40 --verify --json", batch.display());
    let check = |output: String, transport: &str| {
        assert_eq!(results(&output).len(), lines.len());
        for result in results(&output) {
            assert!(
                result["iterations"] == 40 && result["protocol"].as_str().unwrap().contains(transport),
                "{result}"
            );
        }
    };
    check(tool(&tree, &format!("ucx_perftest -l {options}")).succeed(), "self");
    for (transports, used) in [("all", "posix"), ("tcp", "tcp")] {
        let (server, client) = server(&tree, transports);
        check(tool(&tree, &format!("{client} {options}")).env("UCX_TLS", transports).succeed(), used);
        server.finish().success();
    }
}

#[test]
fn classic_tests_move_the_right_bytes_on_the_named_transport() {
    let mut lines = vec!["-t am_lat -D shortiov -s 16,48 -H 16 -A signal".to_owned()];
    for test in ["am_lat", "am_bw", "put_lat", "put_bw", "get", "get_bw"] {
        lines.extend(
            ["short", "bcopy -s 3001", "zcopy -s 300K"].map(|how| format!("-t {test} -W 4 -D {how}")),
        );
    }
    lines.extend(["am_bw", "put_bw", "get"].map(|test| format!("-t {test} -D zcopy -s 1K:3,5 -i 2K")));
    for test in ["add_lat", "add_mr", "fadd", "swap", "cswap"] {
        lines.extend([4, 8].map(|size| format!("-t {test} -s {size}")));
    }
    let (tree, folder) = (Tree::staged(), scratch());
    let batch = folder.path().join("batch");
    fs::write(&batch, lines.iter().map(|line| format!("test {line}\n")).collect::<String>()).unwrap();
    for (named, used) in [
        ("self -d memory -l", "self/memory"),
        ("sysv -d memory -l", "posix/memory"),
        ("posix -d memory", "posix/memory"),
        ("cma -d memory", "posix/memory"),
        ("tcp -d lo", "tcp/lo"),
    ] {
        // The server follows the client, whatever its own settings say.
        let server = (!named.ends_with("-l")).then(|| server(&tree, "self"));
        let client = server.as_ref().map_or("ucx_perftest", |(_, client)| client);
        let line = format!("{client} -x {named} -b {} -n 20 --verify --json", batch.display());
        let results = results(&tool(&tree, &line).succeed());
        let protocols: Vec<_> = results.iter().map(|result| result["protocol"].as_str().unwrap()).collect();
        assert!(
            protocols.len() == lines.len() && protocols.iter().all(|it| it.contains(used)),
            "{protocols:?}"
        );
        if named.starts_with("cma") {
            assert!(!protocols.iter().any(|protocol| protocol.contains("mapped")), "{protocols:?}");
        }
        server.map(|(server, _)| server.finish().success());
    }
}

#[test]
fn a_server_keeps_its_own_device() {
    let tree = Tree::staged();
    let mut server = tool(&tree, "ucx_perftest -p 0 -d card7").start();
    let line = format!(
        "ucx_perftest 127.0.0.1 -p {} -t am_lat -x tcp -d lo",
        server.line_after("Listening on port ")
    );
    assert_fails_with(tool(&tree, &line).finish(), "cannot use tcp/card7");
    server.finish().failure();
}

#[test]
fn a_sweep_crosses_a_network() {
    let (tree, network) = (Tree::staged(), Network::new(2));
    let mut server = network.host(0).enter(&tool(&tree, "ucx_perftest")).start();
    server.line_after("Waiting for connection");
    let line =
        format!("ucx_perftest {} -t tag_lat --sweep 0:1M -n 3 --verify --json", network.host(0).address());
    let results = results(&network.host(1).enter(tool(&tree, &line).env("UCX_TLS", "tcp")).succeed());
    let sizes: Vec<_> = results.iter().map(|result| result["size"].as_u64().unwrap()).collect();
    assert_eq!((&sizes[..4], sizes.len()), (&[0, 1, 2, 4][..], 22));
    server.finish().success();
}

#[test]
fn the_table_and_csv_keep_their_columns() {
    let tree = Tree::staged();
    let table = tool(&tree, "ucx_perftest -l -t tag_bw -s 1024 -n 2000").succeed();
    let heading = "|    Stage     | # iterations | 50.0%ile | average | overall |  average |  overall |  average  |  overall  |";
    assert!(table.lines().any(|line| line == heading), "{table}");
    assert!(
        table.lines().filter(|line| line.starts_with(['|', '+'])).all(|line| line.len() == heading.len())
    );
    let row = table.lines().last().unwrap().strip_prefix("Final:").unwrap();
    let row: Vec<f64> = row.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    let [iterations, _, _, overhead, _, bandwidth, _, rate] = row[..] else { panic!("{table}") };
    assert_eq!(iterations, 2000.0);
    assert!(
        (bandwidth - rate / 1024.0).abs() < 0.01 && (overhead - 1e6 / rate).abs() < 0.001 + overhead / rate
    );

    let csv = tool(&tree, "ucx_perftest -l -t tag_lat -n 100 --sweep 8:8 -v -f -R 99").succeed();
    let heading =
        "size,iterations,99.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n8,100,";
    assert!(csv.starts_with(heading) && csv.matches(',').count() == 16, "{csv}");
    let percentiles = &json(&mut tool(&tree, "ucx_perftest -l -t tag_lat -n 100 --json"))["percentiles_us"];
    assert!(["0", "50", "99", "100"].map(|rank| percentiles[rank].as_f64().unwrap()).is_sorted());
}

#[test]
fn bad_command_lines_get_one_line() {
    let (tree, folder) = (Tree::staged(), scratch());
    fs::write(folder.path().join("batch"), "# first\nfine -t tag_lat\nwrong -t tag_lat -s 8Q\n").unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for (line, cause) in [
        ("-l -Z", "'-Z'"),
        ("-l", "name a test with -t"),
        ("-l -t tag_late", "'tag_lat'"),
        ("-l -t ucp_fadd -s 3", "-s 4 or -s 8"),
        ("-l -t tag_bw -m cuda", "needs the package ucx-cuda"),
        ("-l -t am_lat -x pigeon -d loft", "cannot use pigeon/loft"),
        ("-l -t put_bw -x posix -d mem", "cannot use posix/mem"),
        ("-l -t put_bw -x knem -d memory -q", "cannot use knem"),
        ("-l -t put_bw -x cuda_copy -d cuda", "name that with -m"),
        ("-l -t am_bw -s 8:100000", "'8:100000'"),
        ("-l -t tag_bw -m gpu", "one of host, cuda"),
        ("-l -t tag_bw -c 1000", "processor 1000"),
        ("-l -b batch", "batch:3: invalid value '8Q'"),
        (&format!("127.0.0.1 -p {closed} -t tag_lat"), "Connection refused"),
    ] {
        let finished = tool(&tree, &format!("ucx_perftest {line}")).current_dir(folder.path()).finish();
        assert_eq!(finished.stderr.lines().count(), 1, "{finished}");
        assert_fails_with(finished, cause);
    }
}

#[test]
fn either_side_notices_that_the_other_has_quit() {
    let tree = Tree::staged();
    for victim in 0..2 {
        let (server, client) = server(&tree, "all");
        let mut sides = vec![server, tool(&tree, &format!("{client} -t tag_lat -E sleep -n inf")).start()];
        wait_until("the test runs", || sides[0].stdout().contains("Window size"));
        sides.remove(victim).signal(libc::SIGKILL);
        assert_fails_with(sides.remove(0).finish(), "peer");
    }
}

#[test]
fn a_stranger_does_not_take_the_server_and_a_failure_reaches_the_client() {
    let tree = Tree::staged();
    let (server, client) = server(&tree, "tpc");
    let port = client.rsplit(' ').next().unwrap();
    TcpStream::connect(format!("127.0.0.1:{port}"))
        .unwrap()
        .write_all(b"GET /health HTTP/1.1\r\n\r\n")
        .unwrap();
    assert_fails_with(tool(&tree, &format!("{client} -t tag_lat")).finish(), "did you mean tcp?");
    server.finish().failure();
}

#[test]
fn daemons_move_the_data() {
    let tree = Tree::staged();
    let mut daemons = [(); 2].map(|()| tool(&tree, "ucx_perftest_daemon -p 0").start());
    let [local, remote] = daemons.each_mut().map(|daemon| daemon.line_after("Listening on port "));
    let options =
        format!("-t ucp_am_bw -s 70K -n 100 -O 4 --verify -g 127.0.0.1:{local} -G 127.0.0.1:{remote}");
    for is_running in [true, true, false] {
        if !is_running {
            daemons[0].signal(libc::SIGKILL);
        }
        let (server, client) = server(&tree, "all");
        let client = tool(&tree, &format!("{client} {options}")).finish();
        assert_eq!(
            [&client, &server.finish()].map(|side| side.status.success()),
            [is_running; 2],
            "{client}"
        );
    }
}
