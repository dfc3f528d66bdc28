//! Every crate in the lock file, held against `deny.toml`.

use std::process::Command;

use testkit::{Run, workspace};
use ucx_system_tests::conda;

#[test]
fn licences_bans_and_sources_are_kept() {
    let mut deny = Command::new(conda("cargo-deny=0.19.0").join("bin/cargo-deny"));
    deny.args(["--workspace", "--locked", "check", "licenses", "bans", "sources"])
        .current_dir(workspace())
        .succeed();
}
