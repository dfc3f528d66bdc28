//! Random legal programs against a model of `ucp.h`. `MODEL_SECONDS` runs each test for that long, on new seeds.

use std::time::{Duration, SystemTime};

use testkit::{Run, Tree};
use ucx_system_tests::conda;

fn run(tree: &Tree, settings: &[(&str, &str)], options: &[&str]) {
    let mut model = tree.command(Tree::staged().model());
    model.envs(settings.iter().copied()).args(["--programs", "25", "--max-size", "600000"]).args(options);
    let seconds =
        std::env::var("MODEL_SECONDS").map_or(0, |seconds| seconds.parse().expect("a number of seconds"));
    if seconds > 0 {
        let seed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
        model.args(["--seconds", &seconds.to_string(), "--seed", &seed.to_string()]);
    }
    let outcome = model.start().finish_within(Duration::from_secs(600 + seconds)).success();
    println!("{settings:?}: {}", outcome.stdout);
}

#[test]
fn over_shared_memory_with_single_copy() {
    run(&Tree::staged(), &[("UCX_TLS", "all")], &[]);
}

#[test]
fn over_shared_memory_alone() {
    run(&Tree::staged(), &[("UCX_TLS", "posix")], &["--seed", "40"]);
}

#[test]
fn over_tcp() {
    run(&Tree::staged(), &[("UCX_TLS", "tcp")], &[]);
}

/// It shows that the programs are legal, and the model right.
#[test]
fn the_original_agrees_with_the_model() {
    run(&Tree::at(conda("ucx=1.22.0")), &[("UCX_TLS", "tcp")], &["--common"]);
}
