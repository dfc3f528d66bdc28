//! What was installed is what is packaged.

use crate::support::{Project, assert_has};

const EVERYTHING: &str = r#"files = [{ installed = "/*" }]"#;

#[test]
fn an_ordinary_user_with_a_tight_umask_gets_the_owners_that_the_build_gives() {
    let project = Project::demo(EVERYTHING);
    project.installer("mkdir -p $dest/opt/demo; touch $dest/opt/demo/plain; install -g daemon -m 2750 /dev/null $dest/opt/demo/own", "");
    project.sh("cp $(command -v ucx-pack) ..; as_user=; if ((EUID == 0)); then chown -R nobody ..; \
                as_user='setpriv --reuid nobody --regid nogroup --clear-groups'; fi; umask 077; $as_user ../ucx-pack build");
    for list in project.listings("demo") {
        assert_eq!(
            [&list["/opt/demo/own"], &list["/opt/demo/plain"]],
            ["file 2750 root:daemon", "file 0644 root:root"]
        );
    }
}

#[test]
fn an_owner_that_nothing_makes_is_refused() {
    let project = Project::demo(r#"files = [{ text = "", to = "/opt/demo", user = "dmeo" }]"#);
    project.refuses("build", &["/opt/demo belongs to the user dmeo", "`users`"]);
}

#[test]
fn only_programs_and_libraries_are_stripped_and_none_loses_data() {
    let project = Project::demo(
        r#"files = [
            { from = "program", to = "{bindir}/stripped" }, { from = "tail", to = "{bindir}/" },
            { from = "program", to = "{bindir}/whole", strip = false },
            { from = "foreign", to = "{datadir}/demo/" }, { from = "cut", to = "{datadir}/demo/" },
            { from = "maths", to = "{libexecdir}/demo/", data = true },
            { from = "plugin.so", to = "{libdir}/demo/", mode = 0o750 },
        ]"#,
    );
    project.sh("echo 'int main(){}' | cc -g -xc - -o program; cp program tail; echo payload >>tail; head -c 200 program >cut; \
                echo 'double cos(double); int main(int n){return cos(n);}' | cc -xc - -o maths -lm; cp maths foreign; \
                printf '\\363' | dd of=foreign bs=1 seek=18 conv=notrunc status=none; echo | cc -xc - -shared -o plugin.so");
    project.pack("build --source");
    project.assert_rpmbuild_agrees();
    project.assert_dpkg_agrees();
    for unpack in
        ["dpkg-deb -x dist/deb/*.deb $to", "dpkg-deb -x ../debuild/demo_*.deb $to"].into_iter().chain([
            "rpm2cpio dist/rpm/*.rpm | cpio -idD $to",
            "rpm2cpio ../top/RPMS/*/demo-1*.rpm | cpio -idD $to",
        ])
    {
        project.sh(&format!(
            "to=$(mktemp -dp ..); {unpack}; cmp program $to/usr/bin/whole; cmp tail $to/usr/bin/tail; cmp foreign $to/usr/share/demo/foreign; \
             cmp maths $to/usr/libexec/demo/maths; if cmp -s program $to/usr/bin/stripped; then false; fi; test $(stat -c %a $(find $to -name plugin.so)) = 750"
        ));
    }
    assert!(!project.relations("rpm/demo").contains("libm.so"));
    project
        .edit("pack.toml", "{datadir}/demo/", "{bindir}/")
        .refuses("build", &["/usr/bin/foreign is not built for", "data = true"]);
    project
        .edit("pack.toml", "\"foreign\"", "\"program\"")
        .edit("pack.toml", "files =", "noarch = true\nfiles =")
        .refuses("build", &["is noarch"]);
}

#[test]
fn c_code_is_optimised_and_hardened_by_us_and_by_the_exports() {
    let project = Project::demo(EVERYTHING);
    let script = "echo '#if !__OPTIMIZE__ || !__SSP_STRONG__ || _FORTIFY_SOURCE < 2\n#error weak\n#endif\nint main(){}' >demo.c; \
                  cc $CFLAGS $LDFLAGS -Werror demo.c -o demo; readelf -d demo | grep BIND_NOW; install -D demo \"$dest\"/usr/bin/demo";
    project.installer(script, "").pack("build --source --work-dir '../a folder'");
    assert!(
        !project.sh("dpkg-deb --fsys-tarfile dist/deb/debug/* | strings").contains("/a folder/source-1\n")
    );
    project.assert_rpmbuild_agrees();
    project.assert_dpkg_agrees();
    project.append("hardening = false").refuses("build", &["weak"]);
}

#[test]
fn an_rpm_owns_its_own_folders_and_none_of_the_system() {
    let places = "/etc/sudoers.d /etc/anything.d /etc/demo.d /etc/nginx/conf.d /usr/lib/udev/rules.d /usr/share/locale/de/LC_MESSAGES \
                  /usr/share/icons/hicolor/48x48/apps /usr/share/other/plugins /var/lib/demo";
    let rules: String =
        places.split(' ').map(|it| format!("{{ text = \"\", to = \"{it}/demo\" }},")).collect();
    let project = Project::demo(&format!("files = [{rules}]"));
    project
        .edit("pack.toml", "[package", "system_folders = [\"{datadir}/other/plugins\"]\n[package")
        .pack("build --source");
    let [rpm, _] = project.listings("demo");
    assert_eq!(
        Vec::from_iter(rpm.iter().filter(|it| it.1.starts_with("folder")).map(|it| it.0)),
        ["/etc/demo.d", "/var/lib/demo"]
    );
    project.assert_rpmbuild_agrees();
}

#[test]
fn links_to_pages_survive_their_compression_and_own_documents_stay() {
    let project = Project::demo(
        r#"files = [
            { text = ".TH", to = "{mandir}/man1/demo.1" }, { link = "demo.1", to = "{mandir}/man1/a.1" },
            { link = "demo.1.gz", to = "{mandir}/man1/b.1" }, { link = "../man/man1/a.1", to = "{datadir}/demo/page" },
            { text = "Notices", to = "{docdir}/copyright" },
        ]"#,
    );
    project.sh("ucx-pack build --source; dpkg-deb -x dist/deb/*.deb ../root");
    assert_eq!(
        project.sh("cd ../root/usr/share; zcat man/man1/[ab].1.gz - <demo/page; cat doc/demo/copyright"),
        ".TH.TH.THNotices"
    );
    project.assert_rpmbuild_agrees();
    project.assert_dpkg_agrees();
}

#[test]
fn every_compression_unpacks_and_is_the_same_on_one_core() {
    let project = Project::demo(r#"files = [{ from = "data", to = "{datadir}/demo/" }]"#);
    project.sh("{ seq 700000; head -c 600000 /dev/urandom; } >data");
    for method in ["none", "gzip:1", "zstd", "xz:1"] {
        project.sh(&format!(
            "ucx-pack build --compression {method}; rpm -K dist/rpm/*.rpm; rpm2cpio dist/rpm/*.rpm | cpio -i --to-stdout | cmp data; \
             dpkg-deb --fsys-tarfile dist/deb/*.deb | tar -xO usr/share/demo/data | cmp data; ucx-pack diff dist dist; \
             taskset -c $(taskset -cp $$ | grep -oE '[0-9]+$') ucx-pack build --compression {method} --out ../one; cmp dist/SHA256SUMS ../one/SHA256SUMS"
        ));
    }
    project.refuses("build --compression zstd:40", &["1 to 19"]);
}

#[test]
fn memory_does_not_grow_with_a_package() {
    let project = Project::demo(r#"files = [{ from = "data", to = "{datadir}/demo/" }]"#);
    let log = project.sh("head -c 200M /dev/urandom >data; /usr/bin/time -f %M ucx-pack build --target rpm --compression gzip:1 2>&1");
    assert_has(&log, &["Packaging demo"]);
    assert!(log.lines().last().unwrap().parse::<u32>().unwrap() < 100 << 10, "{log}");
}
