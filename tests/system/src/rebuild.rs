//! Trees whose `libucp` and `cma` plugin come from other sources, or are compiled with other flags.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use testkit::{Run, Tree, cache, workspace};

const BUILD_TIME_LIMIT: Duration = Duration::from_secs(1200);

/// `name` names the build folder, which is kept between runs.
pub fn rebuilt(name: &str, sources: &Path, environment: &[(&str, &str)]) -> Tree {
    build(name, sources, environment, ("dev", "debug"), &["cma"])
}

/// The same with release builds of this tree's library and plugins. The tools' would take as long again.
pub fn optimised() -> Tree {
    build("optimised", workspace(), &[], ("release", "release"), &["cma", "ib", "ib-mlx5"])
}

fn build(
    name: &str,
    sources: &Path,
    environment: &[(&str, &str)],
    (profile, folder): (&str, &str),
    plugins: &[&str],
) -> Tree {
    // Naming the target keeps RUSTFLAGS from build scripts.
    let host = Command::new("rustc").args(["--print", "host-tuple"]).succeed();
    let (host, build) = (host.trim(), cache(&format!("build-{name}")));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--profile", profile, "--target", host, "--package", "ucx-capi"]);
    cargo.args(plugins.iter().map(|plugin| format!("--package=ucx-{plugin}-cdylib")));
    cargo.arg("--target-dir").arg(&build).current_dir(sources);
    cargo.env("CARGO_INCREMENTAL", "0").envs(environment.iter().copied());
    cargo.start().finish_within(BUILD_TIME_LIMIT).success();

    let tree = Tree::staged().copy();
    let install = |file: &str, place: &str| {
        fs::copy(build.join(host).join(folder).join(file), tree.lib().join(place).join(format!("{file}.0")))
            .unwrap();
    };
    install("libucp.so", "");
    plugins.iter().for_each(|plugin| install(&format!("libuct_{}.so", plugin.replace('-', "_")), "ucx"));
    tree
}
