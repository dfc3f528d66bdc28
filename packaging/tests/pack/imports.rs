//! Each importer is held against the tool whose file it reads, where the tests have that tool.

use serde_json::json;

use crate::support::{Project, assert_has};

const AS_FEDORA: &str = "-D '_sharedstatedir /var/lib' -D '_docdir_fmt %%{NAME}' -D '_buildshell /bin/bash'";

fn horn() -> Project {
    Project::copy_of("tests/fixtures/horn")
}

#[test]
fn a_spec_gives_what_rpmbuild_makes_of_it_under_each_choice_of_switches() {
    let project = horn();
    project.sh("mkdir -p ../top/SOURCES; cp horn.conf ../top/SOURCES; tar -czf ../top/SOURCES/horn-1.2.0.tar.gz --transform 's,^.,horn-1.2.0,' .");
    let notes = [
        "horn.spec:22: `exclusivearch`",
        "horn.spec:44: this line is left out: %(date) would run",
        "horn.spec:81: this section",
    ];
    assert_has(&project.pack("import horn.spec"), &notes);
    assert_has(&project.read("pack.toml"), &notes);
    assert_eq!(
        project.json("plan")["switches"],
        json!({ "echo": false, "loud": true, "soft": false, "fog": false })
    );
    project.sh("sed -i '/^%triggerin/,+1d' horn.spec");
    for switches in ["", "--without loud", "--with soft --with fog --with echo"] {
        project.sh(&format!(
            "ucx-pack build {switches}; rm -rf ../top/RPMS; rpmbuild --nodeps -D \"_topdir $PWD/../top\" {AS_FEDORA} -bb {switches} horn.spec"
        ));
        for package in project.json("diff ../top/RPMS dist/rpm")["packages"].as_array().unwrap() {
            let (files, nothing) = (&package["files"], json!({ "added": [], "removed": [] }));
            assert_eq!(package["old_version"], package["new_version"], "{package:#}");
            // We own the folders above a package's files, unless the system does.
            let is_folder = |path: &serde_json::Value| {
                ["horn", "plugins"].iter().any(|it| path.as_str().unwrap().ends_with(it))
            };
            assert!(
                files["removed"] == json!([]) && files["added"].as_array().unwrap().iter().all(is_folder),
                "{package:#}"
            );
            assert!(package["attributes"] == json!({}) && package["dependencies"] == nothing, "{package:#}");
        }
        assert_eq!(
            project.contents("rpm/horn").scripts["post"].contains("LOUD"),
            switches != "--without loud"
        );
    }
}

/// Whatever is cut from a file or repeated in it, the answer is a manifest or an error.
#[test]
fn damaged_files_never_panic_and_macros_that_explode_are_given_up() {
    let project = horn();
    let mut rng = fastrand::Rng::with_seed(1);
    for name in ["horn.spec", "nfpm.yaml", "debian/control", "debian/rules"] {
        let clean = project.read(name);
        for _ in 0..40 {
            let start = rng.usize(..clean.len() - 40);
            let (end, insertion) = (
                start + rng.usize(..40),
                rng.choice(["", "%{", "%", "é\"", "\n%else\n", "(", "[", "\\"]).unwrap(),
            );
            project.write(name, [&clean[..start], insertion, &clean[end..]].concat());
            project.sh(&format!("ucx-pack import --force {name} || test $? = 1"));
        }
        project.write(name, clean);
    }
    let doubling: String = (1..60).map(|it| format!("%define m{it} %{{m{0}}}%{{m{0}}}\n", it - 1)).collect();
    project.write("horn.spec", format!("Name: horn\nVersion: 1\n%define m0 x\n{doubling}Summary: %m59\n"));
    assert_has(
        &project.sh("ulimit -v 1000000; ucx-pack import --force horn.spec"),
        &["horn.spec:63:", "grow too large"],
    );
}

#[test]
fn files_saved_on_windows_give_the_same_manifest() {
    let project = horn();
    let import = "for it in horn.spec nfpm.yaml debian; do HORN_VERSION=1 ucx-pack import --force $it; cat pack.toml; done";
    let clean = project.sh(import);
    project.sh("sed -i '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/' horn.spec nfpm.yaml debian/*");
    assert_eq!(project.sh(import), clean);
}

#[test]
fn a_debian_folder_gives_what_debhelper_makes_of_it() {
    let project = horn();
    project.refuses("import .", &["debian/control", "horn.spec", "nfpm.yaml"]);
    let notes = ["debian/control:5: `vcs-git`", "debian/rules:9: `echo built`", "debian/watch:1:"];
    assert_has(&project.pack("import debian"), &notes);
    project.sh("ucx-pack build; dpkg-buildpackage -b -d -uc; mkdir ../theirs; mv ../*.deb ../theirs");
    for package in project.json("diff ../theirs dist/deb")["packages"].as_array().unwrap() {
        assert_eq!(package["old_version"], package["new_version"]);
        let moved = |list: &str| {
            package["files"][list]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it.as_str().unwrap().ends_with("horn.service"))
        };
        assert!(moved("added") && moved("removed") && package["attributes"] == json!({}), "{package:#}");
        assert_eq!(package["dependencies"], json!({ "added": [], "removed": [] }));
        // debhelper's preinst only stops a unit that is not to be started again.
        assert!(package["scripts"]["removed"].as_array().unwrap().iter().all(|it| it == "preinst"));
    }
    assert!(!project.contents("deb/horn").scripts["postinst"].contains("invoke start"));
    assert_has(&project.relations("rpm/horn"), &["requires horn-data = 1:1.2.0-3"]);
}

#[test]
fn nfpms_yaml_keeps_its_files_and_its_overrides() {
    let project = horn();
    assert_has(
        &project.pack("import nfpm.yaml"),
        &["nfpm.yaml:2: this is left out, since $HORN_VERSION is not set"],
    );
    let report = project.sh("HORN_VERSION=v1.10 ucx-pack import nfpm.yaml --manifest packaging/horn.toml; ucx-pack build --manifest packaging/horn.toml");
    assert_has(
        &report,
        &["nfpm.yaml:10: `mtime`", "nfpm.yaml:16: `apk`", "nfpm.yaml:31: /etc/hostname is left out"],
    );
    let [rpm, deb] = project.listings("horn");
    for list in [&rpm, &deb] {
        assert_eq!(
            [&list["/usr/bin/horn"], &list["/opt/horn/horn.conf"]],
            ["file 0750 root:daemon", "file 0640 root:daemon config"]
        );
        assert!(
            list.contains_key("/usr/lib/systemd/system/horn.service") && list.contains_key("/var/lib/horn")
        );
    }
    assert!(deb.contains_key("/usr/bin/honk") && !rpm.contains_key("/usr/bin/honk"));
    assert_eq!(project.relations("deb/horn"), "requires gawk\nreplaces bell\n");
    assert_has(
        &project.relations("rpm/horn"),
        &["requires mawk >= 1.10", "replaces bell", "horn = 1.10~rc1-1"],
    );
    assert_has(&project.contents("deb/horn").scripts["postinst"], &["volume=11"]);
}

#[test]
fn both_tables_of_a_crate_become_one_manifest() {
    let project = horn();
    let cargo = r#"[package]
name = "horn"
version = "1.2.0"
description = "Makes a sound"
license = "MIT"
authors = ["Somebody <somebody@example.org>"]
[features]
default = ["loud"]
loud = []
soft = []
[package.metadata.deb]
depends = "$auto, gawk (>= 4)"
default-features = false
features = ["soft"]
triggers-file = "triggers"
maintainer-scripts = "debian"
systemd-units = { enable = false }
assets = [["target/release/horn", "usr/bin/", "755"], ["target/release/build/horn-*/out/horn.1", "usr/share/man/man1/", "644"]]
[package.metadata.generate-rpm]
post_install_script = "echo installed"
requires = { mawk = ">= 1" }
assets = [
    { source = "target/release/horn", dest = "/usr/bin/horn", mode = "755" },
    { source = "horn.conf", dest = "/etc/horn.conf", mode = "640", group = "daemon", config = true },
    { source = "target/release/examples/x", dest = "/usr/bin/x" },
]
"#;
    project.write("Cargo.toml", cargo).write("src/main.rs", "fn main() {}");
    project.write(
        "build.rs",
        r#"fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/horn.1", ".TH").unwrap() }"#,
    );
    assert_has(
        &project.pack("import Cargo.toml"),
        &["Cargo.toml:15: `triggers-file`", "Cargo.toml:25: target/release/examples/x"],
    );
    assert_eq!(project.json("plan")["switches"], json!({ "loud": false, "soft": true }));
    assert_eq!(project.read("pack.toml").matches("cargo = \"horn\"").count(), 1);
    project.pack("build");
    let [rpm, deb] = project.listings("horn");
    assert_eq!(
        Vec::from_iter(rpm.values()),
        ["file 0640 root:daemon replaced-config", "file 0755 root:root"]
    );
    assert!(
        deb.contains_key("/usr/share/man/man1/horn.1.gz")
            && deb.contains_key("/usr/lib/systemd/system/horn.service")
    );
    assert_has(
        &(project.relations("deb/horn") + &project.relations("rpm/horn")),
        &["gawk (>= 4)", "mawk >= 1"],
    );
    assert_has(&project.contents("deb/horn").scripts["postinst"], &["debian-installed horn.service"]);
}
