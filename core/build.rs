//! Lists the plugins that the features of the root package can build, from their own manifests and their packages'.

use std::path::Path;
use std::{env, fs};

use serde::Deserialize;
use toml::Value;

/// `[package.metadata.ucx]`; docs/plugins.md has the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    part: String,
    #[serde(default)]
    transports: Vec<String>,
    hardware: Option<String>,
    #[serde(default)]
    priority: i32,
    runtime: Option<Runtime>,
    r#static: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Runtime {
    library: String,
    device_files: Vec<String>,
    kinds: [String; 2],
}

fn read(file: &str) -> Value {
    println!("cargo::rerun-if-changed=../{file}");
    let text = fs::read_to_string(Path::new("..").join(file)).expect(file);
    Value::Table(text.parse().expect(file))
}

/// Each plugin's priority, its `Known`, and its line in `register_static_plugins!`.
fn plugins() -> Vec<(i32, String, String)> {
    let (root, manifest) = (read("Cargo.toml"), read("packaging/ucx.toml"));
    let folders =
        root["dependencies"].as_table().into_iter().flatten().filter_map(|(_, it)| it.get("path")?.as_str());
    let describe = |folder: &str| {
        let own = read(&format!("{folder}/Cargo.toml"));
        let description = own["package"].get("metadata")?.get("ucx")?.clone().try_into().expect(folder);
        let Description { part, transports, hardware, priority, runtime, r#static } = description;
        let stem = format!("lib{}", own["lib"]["name"].as_str()?);
        let is_library = |file: &Value| file.get("cargo") == Some(&format!("{stem}.so").into());
        let has_it = |table: &Value| {
            table.get("files").and_then(Value::as_array).is_some_and(|it| it.iter().any(is_library))
        };
        let Some((package, table)) = manifest["package"].as_table()?.iter().find(|(_, table)| has_it(table))
        else {
            panic!("no package in packaging/ucx.toml has {stem}.so");
        };
        let runtime = runtime.map_or("None".into(), |Runtime { library, device_files, kinds: [a, b] }| {
            format!("Some(Runtime {{ library: {library:?}, device_files: &{device_files:?}, kinds: [MemoryKind::{a}, MemoryKind::{b}] }})")
        });
        let known = format!(
            "Known {{ stem: {stem:?}, package: {package:?}, part: Part::{part}, transports: &{transports:?}, \
             hardware: {hardware:?}, runtime: {runtime} }},\n"
        );
        let switches = table.get("when").and_then(Value::as_str).unwrap_or_default().split_whitespace();
        let features: String = switches.map(|switch| format!("#[cfg(feature = {switch:?})] ")).collect();
        let line =
            r#static.map(|plugin| format!("{features}$crate::plugins::register({stem:?}, {plugin});\n"));
        Some((priority, known, line.unwrap_or_default()))
    };
    folders.filter_map(describe).collect()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A vendored copy of this crate has nothing beside it. To that, all plugins are unknown ones.
    let mut plugins = if Path::new("../packaging/ucx.toml").exists() { plugins() } else { Vec::new() };
    plugins.sort_by_key(|(priority, ..)| -priority);
    let (known, lines): (String, String) =
        plugins.into_iter().map(|(_, known, line)| (known, line)).collect();
    let code = format!(
        "pub const KNOWN: &[Known] = &[\n{known}];\n\
         #[doc(hidden)] #[macro_export] macro_rules! register_static_plugins {{ () => {{\n{lines}}} }}\n"
    );
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("known.rs"), code).unwrap();
}
