//! A CycloneDX bill of materials: the packages, the crates that were compiled, and the system's libraries.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde_json::{Value, json};

use crate::compile::Built;
use crate::diagnostic::SourceFile;
use crate::manifest::cargo::CargoManifest;
use crate::package::Package;
use crate::plan::Plan;

pub fn document(plan: &Plan, built: &Built, packages: &[Package]) -> Result<Value> {
    let project = &plan.manifest.project;
    let (format, version) = (plan.target.format().name(), plan.full_version());
    let mut components = Vec::new();
    for package in packages.iter().filter(|package| !package.is_debug()) {
        let purl =
            format!("pkg:{format}/{}/{}@{version}", plan.repository_id(), package.name).replace('+', "%2B");
        components
            .push(json!({ "type": "application", "name": package.name, "version": version, "purl": purl }));
    }
    components.extend(crates(plan, built)?);
    let binaries = || packages.iter().flat_map(|package| &package.binaries).map(|(_, elf)| elf);
    let own: BTreeSet<_> = binaries().filter_map(|elf| elf.soname.as_ref()).collect();
    let needed: BTreeSet<_> = binaries().flat_map(|elf| elf.needed.keys()).collect();
    components.extend(
        needed.difference(&own).map(|name| json!({ "type": "library", "name": name, "scope": "required" })),
    );
    let mut document = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": { "component": {
            "type": "application",
            "name": *project.name,
            "version": plan.version,
            "licenses": [{ "expression": *project.license }],
        } },
        "components": components,
    });
    if let Some(snapshot) = &plan.snapshot {
        let component = &mut document["metadata"]["component"];
        component["version"] = snapshot.version.as_str().into();
        component["pedigree"] = json!({ "commits": [{ "uid": snapshot.commit }] });
    }
    Ok(document)
}

#[derive(serde::Deserialize)]
struct LockFile {
    package: Vec<Locked>,
}

#[derive(serde::Deserialize)]
struct Locked {
    name: String,
    version: String,
    checksum: Option<String>,
}

/// The crates from outside the project, those that only the build ran among them.
fn crates(plan: &Plan, built: &Built) -> Result<Vec<Value>> {
    let foreign: Vec<_> = built.cargo.crates.iter().filter(|(id, _)| !id.starts_with("path+")).collect();
    if foreign.is_empty() {
        return Ok(Vec::new());
    }
    let lock: LockFile = SourceFile::read(&plan.manifest.root.join("Cargo.lock"))?.parse_toml()?;
    let checksums: HashMap<_, _> =
        lock.package.into_iter().map(|it| ((it.name, it.version), it.checksum)).collect();
    let mut components = Vec::new();
    for (id, folder) in foreign {
        let package = CargoManifest::read(folder)?.package;
        let name = package.name.unwrap_or_default();
        let version = id.rsplit(['@', '#']).next().unwrap_or_default();
        let purl = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
        let mut component = json!({ "type": "library", "name": name, "version": version, "purl": purl });
        if let Some(license) = package.license.as_ref().and_then(toml::Value::as_str) {
            component["licenses"] = json!([{ "expression": license.replace('/', " OR ") }]);
        }
        if let Some(Some(checksum)) = checksums.get(&(name, version.to_owned())) {
            component["hashes"] = json!([{ "alg": "SHA-256", "content": checksum }]);
        }
        components.push(component);
    }
    Ok(components)
}
