//! Nothing private, and nothing of the build's folders, gets into a package.

use crate::support::{Project, assert_has};

const SITE: &str = r#"files = [{ from = "site", to = "{datadir}/demo" }, { from = "generated", to = "{datadir}/demo-generated" }]"#;

fn checkout() -> Project {
    let project = Project::demo(SITE);
    project.write(".gitignore", ".env\n/generated\n").write("site/index", "x").commit();
    project.write("site/.env", "private").write("generated/page", "x").write("deploy.env", "private");
    project.sh("mkdir site/theme; cd site/theme; git init -q; echo '*.key' >.gitignore; touch style a.key; git add .; git commit -qm Theme");
    project
}

#[test]
fn what_git_ignores_or_does_not_track_stays_out_of_packages_and_sources() {
    let project = checkout();
    assert_has(&project.sh("ucx-pack build --source 2>&1"), &["site/.env", "deploy.env"]);
    let source = project.sh("rpm2cpio dist/rpm/source/*.rpm | cpio -i --to-stdout '*.gz' | tar -tz");
    for list in project.listings("demo").map(|it| format!("{it:?}")).iter().chain([&source]) {
        assert_has(list, &["/index", "generated/page", "theme/style"]);
        assert!([".env", ".git/", ".key"].iter().all(|it| !list.contains(it)), "{list}");
    }
    project.assert_rpmbuild_agrees();

    project.write("site/notes", "private").refuses("build", &["site/notes", "git add"]);
    project.pack("stage --prefix ../tree");
    project.sh("rm -rf site/notes site/theme; ucx-pack build --target deb");
    project.assert_dpkg_agrees();
}

#[test]
fn a_checkout_that_git_refuses_is_not_built() {
    let project = checkout();
    assert_has(
        &project.sh("! GIT_TEST_ASSUME_DIFFERENT_OWNER=1 ucx-pack build 2>&1"),
        &["git cannot read", "safe.directory"],
    );
    project.sh("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 ucx-pack plan");
}

#[test]
fn an_exclusion_works_inside_a_rule_and_spares_one_that_it_would_empty() {
    let project = Project::demo(
        r#"files = [{ installed = "{datadir}/demo" }, { installed = "{bindir}/de*" }, { from = "conf", to = "/opt/demo" }]"#,
    );
    let script = "for file in share/demo/{data,a/b/test.key} bin/{demo,other}; do install -D /dev/null $dest/usr/$file; done";
    project
        .installer(script, r#"exclude = ["/**/*.key", "{bindir}"]"#)
        .write("conf/own.key", "")
        .write("conf/plain", "");
    project.pack("build --source");
    for list in project.listings("demo") {
        let files: Vec<_> = list
            .iter()
            .filter(|it| it.1.starts_with("file") && !it.0.contains("/doc/"))
            .map(|it| it.0)
            .collect();
        assert_eq!(files, ["/opt/demo/plain", "/usr/bin/demo", "/usr/share/demo/data"]);
    }
    project.assert_rpmbuild_agrees();
}

#[test]
fn paths_into_the_build_are_refused() {
    let cases = [
        ("ln -s $dest/usr/bin/other $dest/usr/bin/demo", "is a link into the build"),
        ("ln -sr install.sh $dest/usr/bin/demo", "is a link into the build"),
        ("echo \"exec $dest/usr/bin/other\" >$dest/usr/bin/demo", "names the folder"),
        (
            "echo 'int main(){}' | cc -xc - -Wl,-rpath,$PWD/lib -o $dest/usr/bin/demo",
            "looks for libraries in",
        ),
        (
            "echo 'int main(){}' | cc -xc - -Wl,-rpath,/opt/lib: -o $dest/usr/bin/demo",
            "looks for libraries in \"\"",
        ),
    ];
    for (command, cause) in cases {
        let project = Project::demo(r#"files = [{ installed = "{bindir}" }]"#);
        project
            .installer(&format!("mkdir -p $dest/usr/bin; {command}"), "")
            .refuses("build", &["/usr/bin/demo", cause]);
    }
}

#[test]
fn patches_and_archives_reach_the_files_that_rules_take() {
    let project = Project::demo(
        r#"files = [{ from = "script", to = "{bindir}/demo" }, { from = "own.conf", to = "{sysconfdir}/" }]"#,
    );
    project.write("../top/script", "broken\n").write("../top/COPYING", "The terms.\n").write("own.conf", "x");
    let sum = project.sh("tar -czf demo.tgz -C .. top; sha256sum demo.tgz");
    project.write("mend.patch", "--- a/script\n+++ b/script\n@@ -1 +1 @@\n-broken\n+mended\n");
    project.edit("pack.toml", "[package", "license_file = \"COPYING\"\n[package");
    project.append(&format!("[[source]]\nversion = \"1.0.0\"\nurl = \"demo.tgz\"\nsha256 = \"{}\"\n[[patch]]\nfile = \"mend.patch\"", &sum[..64]));
    project.pack("build --source");
    assert_has(
        &project.sh("dpkg-deb --fsys-tarfile dist/deb/*.deb | tar -xO --exclude '*.gz'"),
        &["mended", "The terms."],
    );
    project.assert_rpmbuild_agrees();
    assert_eq!(project.pack("diff dist/rpm ../top/RPMS"), "No differences\n");
}
