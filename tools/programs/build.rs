//! Tells the tools which commit they are built from, for `ucx_info -v`.

use std::env;
use std::path::Path;
use std::process::Command;

/// `cargo pack` sets it, to nothing for a release.
const VARIABLE: &str = "UCX_PACK_COMMIT";

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// An unpacked archive may lie in another project's checkout, whose commit is not ours.
fn checked_out() -> Option<String> {
    Path::new("../../.git").exists().then_some(())?;
    let log = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|it| Path::new(it).exists())?;
    println!("cargo::rerun-if-changed={log}");
    git(&["rev-parse", "HEAD"])
}

fn main() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let commit = env::var(VARIABLE).ok().or_else(checked_out).unwrap_or_default();
    println!("cargo::rustc-env=UCX_COMMIT={commit}");
}
