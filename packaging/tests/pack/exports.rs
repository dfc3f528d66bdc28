use crate::support::{Project, assert_has};

const RPMBUILD: &str =
    "rm -rf ../top; rpmbuild --nodeps -D \"_topdir $PWD/../top\" -D \"_sourcedir $PWD/..\" -bb greet.spec";

fn export_spec(project: &Project) {
    project.sh("tar -czf ../greet-1.0.0.tar.gz --transform 's,^.,greet,' . && ucx-pack export spec");
}

#[test]
fn rpmbuild_gives_the_same_packages_and_obeys_the_same_rules() {
    let project = Project::greet();
    export_spec(&project);
    for switches in ["", "--without loud"] {
        project.sh(&format!("ucx-pack build --target rpm {switches} && {RPMBUILD} {switches}"));
        project.assert_same_packages("dist/rpm", "../top/RPMS");
    }
    assert_eq!(project.packages("../top/RPMS/*"), ["greet", "greet-devel"]);
    assert_has(
        &project.sh(&format!("set +e; {RPMBUILD} --with louder --without loud 2>&1; test $? = 1")),
        &["louder requires loud"],
    );

    project.pack("export spec --no-default-features");
    assert_eq!(
        project.sh("rpmspec -q --qf '%{name} ' --with louder greet.spec"),
        "greet greet-devel greet-loud greet-louder "
    );
    assert_has(
        &project.read("greet.changes"),
        &["Tue Dec  1 00:00:00 UTC 2026 - The greet", "  * First release."],
    );
}

#[test]
fn dpkg_buildpackage_gives_the_same_packages() {
    let project = Project::greet();
    project.sh("ucx-pack build --target deb && ucx-pack export debian && dpkg-buildpackage -b -uc");
    project.sh("mkdir theirs && mv ../*.deb theirs");
    project.assert_same_packages("dist/deb", "theirs");
}

#[test]
fn text_stays_text_in_every_output() {
    let project = Project::greet();
    let words =
        "100% 'single' \"double\" $(touch ran) `touch ran` %(touch ran) %{name} ${shlibs:Depends} <&> \\n";
    let lines = format!("{words}\n%files\n%if 0\n# no comment\nDepends: nothing\n\n.\n\"\"\" ends in \\");
    let toml = |text: &str| serde_json::to_string(text).unwrap();
    let template = toml(&lines.replace('{', "{{"));
    project
        .edit("pack.toml", "\"Loud voice for greetings\"", &toml(&format!("{words}\nRequires: nothing")))
        .edit("pack.toml", "\"A plugin that repeats each greeting.\"", &toml(&lines))
        .edit("pack.toml", "\"Also greet loudly\"", &toml(&lines))
        .edit("pack.toml", "\"Hello\\n\"", &template)
        .edit("pack.toml", "commands = [", &format!("commands = [[\"test\", \"-n\", {template}],"))
        .edit("NEWS", "First release.", words);
    export_spec(&project);
    project
        .sh(&format!("ucx-pack build && {RPMBUILD} && ucx-pack export debian && dpkg-buildpackage -b -uc"));

    for folder in ["dist/rpm", "../top/RPMS/*"] {
        let query = |format: &str| {
            project.sh(&format!("rpm -qp --qf '{format}' {folder}/greet-loud-1*")).replace('\u{2060}', "")
        };
        assert_eq!(query("%{summary}"), format!("{words} Requires: nothing"));
        assert_eq!(query("%{description}"), lines);
        assert_eq!(query("%{changelogtext}").split_whitespace().skip(1).collect::<Vec<_>>().join(" "), words);
        assert_eq!(project.sh(&format!("rpm2cpio {folder}/greet-1* | cpio -i --to-stdout '*.conf'")), lines);
    }
    for folder in ["dist/deb", ".."] {
        let field = |name: &str| project.sh(&format!("dpkg-deb -f {folder}/greet-loud_*.deb {name}"));
        assert_has(
            &field("Description"),
            &[&format!("{words} Requires: nothing\n {words}\n %files"), " Depends: nothing\n .\n  .\n"],
        );
        assert!(!field("Depends").contains("nothing"));
        assert_eq!(
            project
                .sh(&format!("dpkg-deb --fsys-tarfile {folder}/greet_*.deb | tar -xO --wildcards '*.conf'")),
            lines
        );
    }
    project.pack("export spack");
    let constants = "import ast, json; tree = ast.parse(open('spack/package.py').read()); \
                     print(json.dumps([it.value for it in ast.walk(tree) if isinstance(it, ast.Constant)]))";
    assert_has(&project.sh(&format!("python3 -c \"{constants}\"")), &[&toml(&lines)]);
    assert_eq!(project.sh("find .. -name ran"), "");
}

#[test]
fn check_finds_drift_and_nothing_written_by_hand_is_lost() {
    let project = Project::greet();
    project.refuses("export --check", &["holds no export"]);
    project.write("greet.spec", "mine").refuses("export spec", &["--force"]);
    assert_eq!(project.read("greet.spec"), "mine");
    project.edit(
        "pack.toml",
        "[package.greet-devel]",
        "[package.greet-devel]\nscripts.post_install = 'true'",
    );
    project.sh(
        "for kind in 'spec --force' debian spack ci; do ucx-pack export $kind; done; ucx-pack export --check",
    );

    project
        .edit("greet.spec", "BSD-3-Clause", "MIT")
        .refuses("export spec --check", &["greet.spec:", "License: MIT"]);
    project.pack("export spec");
    project.edit("pack.toml", "[package.greet-devel]", "[package.greet-headers]");
    project.refuses(
        "export --check",
        &["greet.spec:", "debian/control:", "debian/generated/greet-dev.postinst is left over"],
    );
    project.sh("ucx-pack export spec && ucx-pack export debian && ucx-pack export --check");
}

#[test]
fn the_workflow_has_a_job_for_each_compilation() {
    let project = Project::greet();
    project.edit(
        "pack.toml",
        "[target]",
        "[target]\nc7 = { family = \"fedora\", floors = { glibc = \"2.17\" }, arches = [\"x86_64\"] }",
    );
    let workflow = project.pack("export ci --out - --without loud");
    assert_eq!(workflow.matches("- { arch:").count(), 3);
    assert_has(&workflow, &["targets: \"c7,el7\"", "aarch64-unknown-linux-gnu", "--without=loud"]);
}

#[test]
fn the_exports_of_a_daemon_have_its_scripts() {
    let project = Project::copy_of("examples/tally");
    project.sh("ucx-pack build && mkdir -p ../top/SOURCES && ucx-pack export spec --out ../top && \
                tar -czf ../top/SOURCES/tally-1.0.0.tar.gz --exclude target --transform 's,^.,tally,' . && \
                rpmbuild --nodeps -D \"_topdir $PWD/../top\" -bb ../top/tally.spec");
    project.assert_same_packages("dist/rpm", "../top/RPMS");
    project.assert_dpkg_agrees();
}

#[test]
fn a_unit_under_a_switch_has_its_scripts_only_with_it() {
    let project = Project::demo(
        "files = [{ text = \"[Service]\", to = \"{unitdir}/demo.service\", when = \"daemon\" }]\n[switch.daemon]",
    );
    project.pack("export spec");
    assert_has(&project.sh("rpmspec --parse --with daemon demo.spec"), &["%preun -n demo"]);
    assert!(!project.sh("rpmspec --parse demo.spec").contains("%preun"));
}

#[test]
fn an_export_never_drops_the_scripts_of_a_unit_that_it_cannot_see() {
    let project = Project::demo("files = [{ installed = \"{unitdir}/*\" }]");
    project.installer("install -Dm644 /dev/null $dest/usr/lib/systemd/system/demo.service", "");
    project.refuses("export spec", &["pack.toml:", "give each a rule"]);
    project.pack("build --target rpm --source");
    project.assert_rpmbuild_agrees();
    project.edit("pack.toml", "{unitdir}/*", "{prefix}").pack("export debian");
    assert_has(&project.sh("! dpkg-buildpackage -b -d -uc 2>&1"), &["demo.service needs scripts"]);
}
