//! Runs tests/model, which holds random legal programs against a model of `ucp.h`.

use std::process::Command;
use std::time::{Duration, SystemTime};

use testkit::{Run, Tree};

/// With `MODEL_SECONDS`, each run lasts that long and starts from a new seed. Returns the two.
pub fn long_run() -> Option<(u64, u64)> {
    let seconds = std::env::var("MODEL_SECONDS").ok()?.parse().expect("a number of seconds");
    Some((seconds, SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64))
}

pub fn command(tree: &Tree, transports: &str) -> Command {
    let mut model = tree.command(Tree::staged().model());
    model.env("UCX_TLS", transports).args(["--programs", "25", "--max-size", "600000"]);
    model
}

pub fn passes(model: &mut Command) {
    let (seconds, seed) = long_run().unwrap_or_default();
    if seconds > 0 {
        model.args(["--seconds", &seconds.to_string(), "--seed", &seed.to_string()]);
    }
    print!("{}", model.start().finish_within(Duration::from_secs(600 + seconds)).success().stdout);
}
