//! Runs cargo, and takes only the files that it reports: old ones stay behind in its target folder.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::flags::{self, LINK_FLAGS};
use super::toolchain::{Toolchain, rust_component};
use crate::plan::Plan;
use crate::process::{self, progress};

#[derive(Default)]
pub struct CargoOutput {
    pub folder: PathBuf,
    /// Programs and C libraries, by their file name without cargo's hash.
    pub artifacts: BTreeMap<String, PathBuf>,
    /// The folder of each crate that went into the build, by cargo's package id.
    pub crates: BTreeMap<String, PathBuf>,
    /// The `OUT_DIR` of each of the project's own build scripts.
    pub script_outputs: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct BuildScript {
    package_id: String,
    out_dir: PathBuf,
}

#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    manifest_path: PathBuf,
    target: CargoTarget,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct CargoTarget {
    name: String,
    kind: Vec<String>,
}

pub fn command(root: &Path) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root);
    // `cargo run` describes ucx-pack in these, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

pub fn build(plan: &Plan, toolchain: &Toolchain, profile: Option<&str>, work: &Path) -> Result<CargoOutput> {
    let manifest = plan.manifest;
    let own_profile = manifest.build.profile();
    let profile = profile.unwrap_or(own_profile);
    progress("Building", format!("{} {} for {}", manifest.project.name, plan.version, toolchain.name()));

    let mut cargo = command(&manifest.root);
    let mut flags = toolchain.start_cargo(&mut cargo, plan, work)?;
    cargo.args(["--profile", profile, "--message-format=json-render-diagnostics"]);
    if profile == own_profile {
        let home =
            env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        // rustc takes the last mapping that matches, and the registry's folder is named after its host.
        let registries =
            home.iter().flat_map(|home| fs::read_dir(home.join("registry/src"))).flatten().flatten();
        let mut mappings: Vec<_> = home.iter().map(|home| (home.clone(), "/cargo".to_owned())).collect();
        mappings.push((manifest.root.clone(), super::debug_source_folder(plan)));
        mappings.extend(registries.map(|registry| (registry.path(), "/cargo/registry".to_owned())));
        mappings.push((work.to_owned(), "/build".to_owned()));
        // Where Rust's own source is installed, rustc names that in place of /rustc/COMMIT.
        let about = process::text(Command::new("rustc").arg("-vV").current_dir(&manifest.root))?;
        let commit = about.lines().find_map(|line| line.strip_prefix("commit-hash: ")).unwrap_or("unknown");
        mappings.push((rust_component(plan, "src/rust")?, format!("/rustc/{commit}")));
        flags
            .extend(mappings.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())));
        flags.push(format!("-Clink-arg={LINK_FLAGS}"));
        let debug = manifest.build.debug_variable();
        cargo.env(&debug, env::var_os(&debug).unwrap_or_else(|| "line-tables-only".into()));
        // Cargo's own flags for the C code of crates come first.
        for name in ["CFLAGS", "CXXFLAGS"] {
            cargo.env(name, flags::for_compiler(plan, name, "", matches!(toolchain, Toolchain::Host)));
        }
        cargo.env(super::COMMIT_VARIABLE, plan.commit().unwrap_or_default());
    }
    if !flags.is_empty() {
        // Other flags mean other objects: keep them from evicting those of a plain `cargo build`.
        // All of zig's builds share a folder, and with it their build scripts and macros.
        cargo.arg("--target-dir").arg(work.join(if matches!(toolchain, Toolchain::Host) {
            "host"
        } else {
            "zig"
        }));
        add_rustflags(&mut cargo, flags)?;
    }
    cargo.args(plan.build_args()).envs(plan.build_environment(&plan.layout));

    let mut child = cargo.stdout(Stdio::piped()).spawn().with_context(|| process::cannot_start(&cargo))?;
    let mut output = CargoOutput::default();
    for line in BufReader::new(child.stdout.take().context("cargo has no output")?).lines() {
        let line = line?;
        if let Ok(artifact) = serde_json::from_str(&line) {
            output.add(artifact);
        } else if let Ok(BuildScript { package_id, out_dir }) = serde_json::from_str(&line) {
            output
                .script_outputs
                .extend(out_dir.canonicalize().ok().filter(|_| package_id.starts_with("path+")));
        }
    }
    output.script_outputs.sort();
    ensure!(child.wait()?.success(), "cargo could not build {}; its errors are above", manifest.project.name);
    Ok(output)
}

/// Cargo takes flags from one place only, so ours must join the user's where those are.
fn add_rustflags(cargo: &mut Command, flags: Vec<String>) -> Result<()> {
    let encoded = env::var("CARGO_ENCODED_RUSTFLAGS").map(|text| text.replace('\x1f', "\n"));
    match encoded.or_else(|_| env::var("RUSTFLAGS").map(|text| text.replace(char::is_whitespace, "\n"))) {
        Ok(given) => {
            let all: Vec<_> =
                given.lines().filter(|it| !it.is_empty()).map(str::to_owned).chain(flags).collect();
            cargo.env("CARGO_ENCODED_RUSTFLAGS", all.join("\x1f"))
        }
        Err(_) => {
            cargo.arg(format!("--config=target.'cfg(all())'.rustflags={}", serde_json::to_string(&flags)?))
        }
    };
    Ok(())
}

impl CargoOutput {
    fn add(&mut self, artifact: Artifact) {
        let CargoTarget { name, kind } = &artifact.target;
        for file in artifact.filenames {
            let name = match file.extension().and_then(|extension| extension.to_str()) {
                Some("so") if kind.iter().any(|it| it == "cdylib") => format!("lib{name}.so"),
                Some("a") => format!("lib{name}.a"),
                _ if kind == &["bin"] && file.ends_with(name) => name.clone(),
                _ => continue,
            };
            self.artifacts.insert(name, file);
        }
        self.crates.insert(artifact.package_id, artifact.manifest_path.with_file_name(""));
    }

    pub(super) fn keep_in(mut self, folder: PathBuf) -> Result<Self> {
        for (name, path) in &mut self.artifacts {
            let kept = folder.join(name);
            fs::copy(&path, &kept).with_context(|| format!("cannot copy {}", path.display()))?;
            *path = kept;
        }
        Ok(Self { folder, ..self })
    }
}
