use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Project, UCX_PACK, assert_has};

#[test]
fn packages_carry_what_the_binaries_and_the_files_imply() {
    let project = Project::greet();
    project.write("LICENSE", "Terms\n").edit(
        "pack.toml",
        "changelog =",
        "license_file = \"LICENSE\"\nchangelog =",
    );
    project.pack("build --target rpm,deb,suse");
    assert_eq!(project.packages("dist/deb"), ["greet", "greet-dev", "greet-loud", "greet-louder"]);
    assert_eq!(
        project.packages("dist/suse-*"),
        ["opengreet", "opengreet-devel", "opengreet-loud", "opengreet-louder"]
    );

    project.sh("mkdir root; for file in dist/rpm/greet-1*.rpm dist/rpm/debug/greet-debuginfo*; do \
                rpm2cpio $file | cpio -idD root; done");
    let expected =
        project.sh("ls root/usr/bin/* root/usr/lib64/*.so.1 | /usr/lib/rpm/elfdeps --requires | sort -u");
    assert_eq!(project.sh("rpm -qpR dist/rpm/greet-1*.rpm | grep 64bit | sort -u"), expected);
    let rpm = project.sh("for part in configfiles licensefiles docfiles scripts provides changelog; do \
                          echo $part $(rpm -qp --$part dist/rpm/greet-1*.rpm); done");
    let parts =
        ["configfiles /etc/greet/greet.conf", "licensefiles /usr/share/licenses/greet/LICENSE", "greet.1.gz"];
    assert_has(&rpm, &parts);
    assert_has(&rpm, &["ldconfig", "libgreet.so.1()(64bit)", "Tue Dec 01 2026", "First release."]);
    assert_has(&project.sh("rpm -qp --provides dist/rpm/greet-devel*"), &["pkgconfig(greet) = 1.0.0"]);

    assert!(!project.sh("readelf -S root/usr/bin/greet").contains(".debug_info"));
    let find_symbols = "id=$(readelf -n root/usr/bin/greet | sed -n 's/.*Build ID: //p'); \
                        readelf --debug-dump=line root/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug";
    assert_has(&project.sh(find_symbols), &["main.c", "/usr/src/debug/greet-1.0.0"]);

    project.sh("dpkg-deb -R dist/deb/greet_* deb && cd deb && md5sum --check DEBIAN/md5sums");
    assert_eq!(project.read("deb/DEBIAN/conffiles"), "/etc/greet/greet.conf\n");
    assert_eq!(project.read("deb/DEBIAN/shlibs"), "libgreet 1 greet (>= 1.0.0)\n");
    assert_has(&project.read("deb/DEBIAN/control"), &["Depends: libc6 (>= 2."]);
    assert_has(&project.read("deb/DEBIAN/triggers"), &["ldconfig"]);
    assert_has(&project.read("deb/usr/share/doc/greet/copyright"), &[" Terms"]);
}

#[test]
fn builds_in_different_folders_are_identical() {
    let (first, second) = (Project::greet(), Project::greet());
    let build = "ucx-pack build --source --url https://example.org/greet";
    first.sh(build);
    second.sh(&format!("umask 077; chmod -R go= .; touch -d 2001-01-01 *; sleep 1; TZ=Asia/Tokyo {build}"));
    first.sh(&format!("diff -r dist {}", second.path("dist").display()));
}

#[test]
fn fewer_switches_leave_nothing_stale() {
    let project = Project::greet();
    project.sh("ucx-pack build && ucx-pack stage --prefix tree && echo Welcome >tree/etc/greet/greet.conf && touch tree/mine");
    project.sh("ucx-pack build --without loud && ucx-pack stage --without loud --prefix tree");
    assert_eq!(
        project
            .sh("find dist tree -name '*loud*'; zgrep -l loud dist/rpm/repodata/* dist/deb/Packages || true"),
        ""
    );
    assert_eq!(
        project.sh("test -e tree/mine && LD_LIBRARY_PATH=tree/lib tree/bin/greet you"),
        "Welcome, you\n"
    );
}

#[test]
fn a_failed_or_killed_build_leaves_the_previous_output_whole() {
    let project = Project::greet();
    project.pack("build");
    let snapshot = || project.sh("find dist -type f | sort | xargs sha256sum");
    let before = snapshot();

    // The second build is the one for the DEBs.
    let step = r#"["sh", "-c", "case {lib} in lib/*) ACTION;; esac"],"#;
    project.edit("pack.toml", "commands = [", &format!("commands = [{}", step.replace("ACTION", "exit 3")));
    project.refuses("build --without loud", &["exit status: 3"]);
    assert_eq!(snapshot(), before);

    // This fails once everything is compiled.
    project.sh("echo 'int honk;' | cc -xc - -shared -Wl,-soname,libhorn.so.1 -o ../libhorn.so");
    let linked = format!("LDFLAGS='-Wl,--no-as-needed {}'", project.path("../libhorn.so").display());
    project.edit("pack.toml", "exit 3", "true");
    let log = project.sh(&format!("! {linked} ucx-pack build --without loud 2>&1"));
    assert_has(&log, &["no Debian package is known"]);
    assert_eq!(snapshot(), before);

    project.edit(
        "pack.toml",
        "lib/*) true",
        &format!("lib/*) touch {}; sleep infinity", project.path("../reached").display()),
    );
    let mut build =
        project.command(UCX_PACK).arg("build").process_group(0).stderr(Stdio::null()).spawn().unwrap();
    while !project.path("../reached").exists() {
        assert!(build.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    project.refuses("build", &["another build is writing"]);
    kill_process_group(Pid::from_child(&build), Signal::KILL).unwrap();
    build.wait().unwrap();
    assert_eq!(snapshot(), before);

    project.edit("pack.toml", "sleep infinity", "true").pack("build");
    assert_eq!(project.sh("ls -A | grep dist"), "dist\n");
}

#[test]
fn a_folder_with_other_files_is_never_replaced() {
    let project = Project::greet();
    project.sh("mkdir notes && touch notes/mine");
    project.refuses("build --out notes", &["not the output of an earlier build"]);
    project.refuses("build --out .", &["not the output of an earlier build"]);
    assert!(project.path("notes/mine").exists());
}

#[test]
fn a_missing_dependency_stops_the_build_before_it_compiles() {
    let project = Project::greet();
    project.edit("pack.toml", "when = \"louder\"", "when = \"louder\"\nbuild_requires = [\"horn\"]");
    project.append("[dependency.horn]\nheader = \"fog/horn.h\"\ndebian = \"libfoghorn-dev\"");
    let errors =
        project.refuses("build", &["libfoghorn-dev, for greet-louder", "--install-deps", "apt-get install"]);
    assert!(!errors.contains("Building"));
    project.pack("build --target deb --without louder");
}

#[test]
fn every_file_has_exactly_one_package_and_every_package_its_files() {
    let project = Project::greet();
    let clean = project.read("pack.toml");
    let refuses = |old: &str, new: &str, parts: &[&str]| {
        project.write("pack.toml", &clean).edit("pack.toml", old, new).refuses("build --target rpm", parts);
    };
    refuses(
        "greet/louder.so",
        "greet/loudest.so",
        &["pack.toml:", "installed nothing at /usr/lib64/greet/loudest.so"],
    );
    refuses("greet/louder.so", "greet/*.so", &["loud.so is already in greet-loud"]);
    refuses("{ installed = \"{bindir}/greet\" },", "", &["no package takes", "/usr/bin/greet"]);
    project.edit("pack.toml", "[build]", "[build]\nexclude = [\"{bindir}\"]").pack("build --target rpm");
}

#[test]
fn a_binary_that_is_too_new_for_its_target_is_refused() {
    let project = Project::greet();
    project.pack("build --target rpm");
    let prebuilt = "[project]\nname = \"old\"\nversion = \"1\"\nlicense = \"MIT\"\nmaintainer = \"Old <old@example.org>\"\n\
                    [package.old]\nsummary = \"Old\"\nfiles = [{ from = \"program\", to = \"{bindir}/old\" }]\n\
                    [library.horn]\nsonames = { \"libhorn.so.1\" = \"libhorn1\" }\nsince = { HORN_2 = \"2.0\" }\n[target]\n\
                    one = { family = \"debian\", floors = { horn = \"1.5\" } }\n\
                    two = { family = \"debian\", floors = { horn = \"2.0\" } }\n\
                    ancient = { family = \"debian\", floors = { glibc = \"2.1\" } }";
    project.write("pack.toml", prebuilt).sh("echo 'HORN_2 { *; };' >map; echo 'void honk(void) {}' | \
         cc -xc - -shared -Wl,-soname,libhorn.so.1,--version-script=map -o libhorn.so; \
         echo 'void honk(void); int main(void) { honk(); }' | cc -xc - -L. -lhorn -o program");
    project.refuses("build --target one", &["/usr/bin/old needs HORN_2 from libhorn.so.1", "one (horn 1.5)"]);
    project.refuses("build --target ancient", &["/usr/bin/old needs GLIBC_2.", "ancient (glibc 2.1)"]);
    assert_has(
        &project.sh("ucx-pack build --target two && dpkg-deb -f dist/two*/*.deb Depends"),
        &["libhorn1 (>= 2.0)"],
    );
}

#[test]
fn sources_are_checked_and_patched_by_version() {
    let project = Project::greet();
    let sum = project.sh("tar -czf ../greet.tgz --transform 's,^.,greet,' . && mv ../greet.tgz . && rm *.c && sha256sum greet.tgz");
    let url = format!("file://{}", project.path("greet.tgz").display());
    project.edit("pack.toml", "version = \"1.0.0\"", "").edit("pack.toml", "changelog = \"NEWS\"", "");
    for version in ["1.0", "2.0"] {
        project.append(&format!(
            "[[source]]\nversion = \"{version}\"\nurl = \"{url}\"\nsha256 = \"{}\"",
            &sum[..64]
        ));
    }
    let patch = "--- a/main.c\n+++ b/main.c\n@@ -5 +5 @@\n-    return greet(argc > 1 ? argv[1] : \"world\");\n\
                 +    return greet(\"patched\");\n";
    project.write("old.patch", patch).append("[[patch]]\nfile = \"old.patch\"\nwhen = \"version<2\"");
    for (version, name) in [("1.0", "patched"), ("2.0", "world")] {
        project.pack(&format!("stage --no-default-features --source-version {version} --prefix tree"));
        assert_eq!(project.sh("LD_LIBRARY_PATH=tree/lib tree/bin/greet"), format!("Hello, {name}\n"));
    }
    project.pack("build --target rpm --source --source-version 1.0");
    project.sh("rpmbuild --nodeps -D \"_topdir $PWD/top\" --rebuild dist/rpm/source/*.rpm");
    project.sh("rpm2cpio top/RPMS/*/greet-1*.rpm | grep -ac patched");
    project.sh("echo >>greet.tgz; rm -r target");
    project.refuses("build", &["has the checksum", &sum[..64]]);
}
