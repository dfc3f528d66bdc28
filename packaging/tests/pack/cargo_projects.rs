use serde_json::{Value, json};

use crate::support::{Project, assert_has};

fn tiny() -> Project {
    Project::copy_of("tests/fixtures/tiny")
}

#[test]
fn features_are_the_switches_and_only_reported_files_are_packaged() {
    let project = tiny();
    let plan = project.json("plan --no-default-features --features more");
    assert_eq!(plan["switches"], json!({ "extra": true, "more": true }));
    assert_eq!(plan["build_args"], json!(["--no-default-features", "--features=extra,more"]));

    let log = project.sh("ucx-pack build --with more 2>&1");
    assert_eq!(log.matches("Building tiny").count(), 1, "both formats come from one compilation");
    assert_eq!(project.sh("dpkg-deb -x dist/deb/tiny_* root && root/usr/bin/tiny"), "42 true\n");
    let sbom: Value = serde_json::from_str(&project.read("dist/rpm/sbom.cdx.json")).unwrap();
    let itoa = sbom["components"].as_array().unwrap().iter().find(|it| it["name"] == "itoa").unwrap();
    assert_has(&project.read("Cargo.lock"), &[itoa["hashes"][0]["content"].as_str().unwrap()]);
    assert_eq!(itoa["licenses"][0]["expression"], "MIT OR Apache-2.0");

    project.pack("build --without extra");
    assert_eq!(project.packages("dist/rpm"), ["tiny"]);
    // The plugin is still in cargo's folder, and must not be taken from there.
    project.edit("pack.toml", "when = \"extra\"", "");
    project.refuses("build --without extra", &["unknown output of cargo `libextra.so`"]);
}

#[test]
fn builds_in_different_folders_are_identical() {
    let (first, second) = (tiny(), tiny());
    first.pack("build");
    second.sh(&format!("cp {} . && ucx-pack build", first.path("Cargo.lock").display()));
    assert_eq!(first.read("dist/SHA256SUMS"), second.read("dist/SHA256SUMS"));
}

#[test]
fn the_source_rpm_builds_without_a_registry() {
    let project = tiny();
    project.pack("build --target rpm --source");
    project.sh("CARGO_HOME=$PWD/empty CARGO_NET_OFFLINE=true \
                rpmbuild --nodeps -D \"_topdir $PWD/top\" --rebuild dist/rpm/source/*.rpm");
    project.assert_same_packages("dist/rpm", "top/RPMS");
}

#[test]
fn dpkg_buildpackage_builds_the_export() {
    let project = tiny();
    project.sh("ucx-pack build --target deb && ucx-pack export debian && dpkg-buildpackage -b -d -uc");
    project.sh("mkdir theirs && mv ../*.deb theirs");
    project.assert_same_packages("dist/deb", "theirs");
}

#[test]
fn an_older_glibc_without_zig_is_refused_before_compiling() {
    let project = tiny();
    let errors = project.sh("! PATH=$PWD $(command -v ucx-pack) stage --target el7 --prefix tree 2>&1");
    assert_has(&errors, &["pip install ziglang cargo-zigbuild"]);
}

#[test]
fn bump_keeps_the_lock_file_valid() {
    let project = tiny();
    project.sh(
        "cargo generate-lockfile && ucx-pack bump v0.4.0-rc1 && cargo metadata --locked --format-version 1",
    );
    assert_eq!(project.json("plan")["version"], "0.4.0-rc1");
    project.refuses("bump 0.5", &["cargo needs a version like 1.2.3"]);
}
