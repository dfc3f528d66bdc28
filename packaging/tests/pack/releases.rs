use serde_json::json;

use ucx_pack::version::Version;

use crate::support::{Project, assert_has};

#[test]
fn bump_keeps_each_spelling_and_has_a_dry_run() {
    let project = Project::greet();
    let pins = |tag: &str, bare: &str| {
        format!(
            "\u{feff}ARG GREET_VER={tag}\r\nFROM greet:{bare}-ubuntu22.04\r\nADD greet-{bare}.tar.gz /\r\nARG OTHER=1.0.0\r\n"
        )
    };
    project.write("Dockerfile", pins("v0.9.0", "1.0.0")).edit(
        "NEWS",
        "## ",
        "## Unreleased\n\n- A change.\n\n## ",
    );
    for after in ["ARG GREET_VER=", "greet:", "greet-"] {
        project.append(&format!("[[pin]]\nfile = \"Dockerfile\"\nafter = \"{after}\""));
    }
    let before = project.sh("sha256sum *");
    assert_has(
        &project.pack("bump --dry-run 1.1.0-rc1"),
        &["Dockerfile:1", "GREET_VER=v1.1.0-rc1", "NEWS:1"],
    );
    assert_eq!(project.sh("sha256sum *"), before);

    for (given, version) in [("1.1.0-rc1", "1.1.0-rc1"), ("v1.1.0", "1.1.0")] {
        project.pack(&format!("bump {given}"));
        assert_eq!(project.read("Dockerfile"), pins(&format!("v{version}"), version));
        assert_eq!(project.json("plan")["version"], version);
    }
    project.pack("export debian");
    let changelog = project.sh("dpkg-parsechangelog --all --show-field Changes");
    assert_has(&changelog, &["greet (1.1.0-1demo)", "greet (1.1.0~rc1-1)", "A change.", "First release."]);

    project.refuses("bump 1.0.5", &["older"]);
    project.write("Dockerfile", "FROM scratch\n");
    let before = project.sh("sha256sum NEWS pack.toml");
    project.refuses("bump 2.0.0", &["pack.toml:", "Dockerfile has no version after"]);
    assert_eq!(project.sh("sha256sum NEWS pack.toml"), before);
}

#[test]
fn a_bad_changelog_stops_the_build_at_its_line() {
    let project = Project::greet();
    project
        .write("NEWS", "\n## 1.0.0 (01/12/2026)\n")
        .refuses("build", &["NEWS:2:", "## 1.2.3 (2031-12-24)"]);
    project.write("NEWS", "## 0.9.0 (2026-12-01)\n").refuses("build", &["no release is headed `## 1.0.0"]);
    project
        .write("NEWS", "## 0.9.0 (2026-12-01)\n## 1.0.0 (2026-12-02)\n")
        .refuses("build", &["NEWS:2:", "newest first"]);
}

#[test]
fn diff_shows_packages_files_dependencies_and_symbols() {
    let project = Project::greet();
    project.pack("build --out old");
    assert_eq!(project.pack("diff old old"), "No differences\n");
    project
        .write("greet.c", project.read("greet.c") + "int farewell(void) { return 0; }\n")
        .edit("pack.toml", "{includedir}/greet.h", "{includedir}/greet/greet.h")
        .edit("pack.toml", "[package.greet-devel]", "[package.greet-devel]\nrequires = [\"make >= 4\"]");
    project.sh("ucx-pack bump 1.1.0 && ucx-pack build --without louder --out new");

    let report = project.json("diff old new");
    let of =
        |name: &str| report["packages"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    for (format, devel, needs) in
        [("rpm", "devel", "requires make >= 4"), ("deb", "dev", "requires make (>= 4)")]
    {
        assert_eq!(
            of(&format!("{format}/greet"))["symbols"],
            json!({ "added": ["libgreet.so.1 farewell"], "removed": [] })
        );
        assert!(of(&format!("{format}/greet-louder"))["new_version"].is_null());
        let devel = of(&format!("{format}/greet-{devel}"));
        assert_eq!(devel["files"]["removed"], json!(["/usr/include/greet.h"]));
        assert!(devel["dependencies"]["added"].as_array().unwrap().contains(&json!(needs)));
    }
    assert_has(
        &project.pack("diff old new"),
        &["rpm/greet: 1.0.0-1.demo -> 1.1.0-1.demo", "~ file /usr/lib64/libgreet.so.1"],
    );
    project.write("new/rpm/cut.rpm", "not a package").refuses("diff old new", &["cut.rpm"]);
}

/// Fails unless rpm and dpkg both have the versions in this order.
#[track_caller]
fn assert_ascending(project: &Project, versions: &[String]) {
    for pair in versions.windows(2) {
        let (old, new) = (&pair[0], &pair[1]);
        let by_rpm =
            project.sh(&format!("rpm --eval \"%{{lua: print(rpm.ver('{old}') < rpm.ver('{new}'))}}\""));
        let by_dpkg =
            project.sh(&format!("dpkg --compare-versions {old} lt {new} && echo true || echo false"));
        assert_eq!([by_rpm.trim(), by_dpkg.trim()], ["true"; 2], "{old} < {new}");
    }
}

#[test]
fn what_follows_a_release_sorts_between_it_and_the_next() {
    let written = "1.0-dev 1.0-rc1 1.0-rc1-2-gabc123 1.0-rc2 1.0 1.0-3-gabc123 1.0-12-g0fedcb 1.0-1 1.0-2 1.0-post1 \
                   1.0.1~1 1.0.1 1.0.1-r1 1.1";
    let versions: Vec<_> = written.split(' ').map(|it| it.parse::<Version>().unwrap().packaged()).collect();
    assert_ascending(&Project::empty(), &versions);
}

#[test]
fn each_build_between_releases_upgrades_the_one_before() {
    let project = Project::demo("files = [{ from = \"program\", to = \"{bindir}/demo\" }]");
    let mut versions = Vec::new();
    let mut after = |commands: &str| {
        project.sh(commands);
        versions.push(project.json("plan")["package_version"].as_str().unwrap().to_owned());
        versions.last().unwrap().clone()
    };
    project.write("program", "1").commit();
    assert_eq!(after("true"), "1.0.0-1", "without tags, the commit that sets a version is its release");
    assert_has(&after("echo 2 >program"), &["1.0.0+git0.", ".dirty-1"]);
    after("git commit -qam Two");
    after("GIT_COMMITTER_DATE=@$((EPOCHSECONDS + 5)) git commit -q --amend -m Amended");
    after("echo 3 >program; GIT_COMMITTER_DATE=2001-01-01T00:00Z git commit -qam 'A wrong clock'");
    assert_eq!(
        after("ucx-pack bump 1.1.0-rc1; git commit -qam Candidate; git tag -am rc v1.1.0-rc1"),
        "1.1.0~rc1-1"
    );
    assert_has(&after("ucx-pack bump 1.1.0; git commit -qam 'Not yet'"), &["1.1.0~rc1+git1."]);
    assert_eq!(after("git commit -q --allow-empty -m Ready; git tag demo-1.1.0"), "1.1.0-1");
    let snapshot = after("echo 4 >program; git commit -qam Four");
    assert_ascending(&project, &versions);

    let commit = project.sh("git rev-parse HEAD").trim().to_owned();
    project
        .installer("echo \"$UCX_PACK_COMMIT\" >../../../../commit", "")
        .sh("git update-index --assume-unchanged pack.toml");
    project.pack("build --source");
    assert_has(&snapshot, &[&commit[..7]]);
    assert_eq!(
        [&project.contents("rpm/demo").version, &project.contents("deb/demo").version],
        [&snapshot; 2]
    );
    assert_has(&project.read("dist/deb/sbom.cdx.json"), &[&commit]);
    assert_eq!(project.read("../commit").trim(), commit);
    assert_eq!(project.json("plan --as-release")["package_version"], "1.1.0-1");
    assert_has(&project.pack("export spec --out -"), &["Version: 1.1.0\n"]);

    let log = project.sh("git clone -q --depth 1 file://$PWD ../shallow; cd ../shallow; ucx-pack plan 2>&1");
    assert_has(&log, &["--unshallow", "1.1.0+git"]);
}

#[test]
fn a_changelog_marks_releases_where_no_tag_does() {
    let project = Project::copy_of("examples/tally");
    let version = || project.json("plan")["package_version"].as_str().unwrap().to_owned();
    let released = project.read("CHANGELOG.md");
    project.write("CHANGELOG.md", "## [Unreleased]\n").commit();
    let early = version();
    project.write("CHANGELOG.md", &released).commit();
    assert_eq!(version(), "1.0.0-1");
    project
        .edit("CHANGELOG.md", "[Unreleased]\n", "[Unreleased]\n\n### Fixed\n\n- A fault\n  of old.\n")
        .commit();
    assert_ascending(
        &project,
        &[early, "1.0.0~alpha-1".into(), "1.0.0-1".into(), version(), "1.0.1-1".into()],
    );

    project.write("CHANGELOG.md", project.read("CHANGELOG.md") + "\n[1.0.0]: https://example.org/1\n");
    project.sh("ucx-pack bump 1.0.1 && ucx-pack export debian");
    assert_has(&project.read("CHANGELOG.md"), &["## [Unreleased]\n\n## [1.0.1] - 20"]);
    assert_has(
        &project.read("debian/changelog"),
        &["  * Fixed: A fault of old.\n", "  * Added: The daemon.\n"],
    );
}

#[test]
fn a_release_that_is_dated_tomorrow_gives_a_repository_of_today() {
    let project = Project::greet();
    project.sh("sed -i \"s/2026-12-01/$(date -ud '2 days' +%F)/\" NEWS; ucx-pack build --target deb; \
                test $(date -d \"$(sed -n 's/^Date: //p' dist/deb/Release)\" +%s) -le $EPOCHSECONDS");
}
