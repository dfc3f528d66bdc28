//! The checks that are too slow for CI. packaging/long-checks installs their tools and runs them.

pub mod support;

use support::{Project, assert_has};

const TOOLS: &str =
    "unset CARGO; export PATH=$LONG_TOOLS/venv/bin:$LONG_TOOLS/cargo/bin:$PATH:$LONG_TOOLS/conda/bin";
const RUST_WITH_SOURCE: &str = "unset LD_LIBRARY_PATH; export PATH=$LONG_TOOLS/rust/bin:$PATH";
/// For the checks of which files go where, to which the quality of the code does not matter.
const UNOPTIMISED: &str = "export CARGO_PROFILE_RELEASE_{OPT_LEVEL=0,LTO=false,CODEGEN_UNITS=16}";

/// A copy of this repository's files, as a git repository of its own.
fn checkout() -> Project {
    let project = Project::empty();
    project.sh("git -C \"$PACKAGING\"/.. ls-files -z --cached --others --exclude-standard | \
                tar -C \"$PACKAGING\"/.. --null -T - -c | tar -x; git init -q; git add .; \
                git -c user.name=test -c user.email=test@example.org commit -qm 'A copy'");
    project
}

#[test]
fn ucx_pack_from_git_packages_a_c_project() {
    let (source, project) = (checkout(), Project::greet());
    project.sh(&format!(
        "cargo install --profile pack --root ../tool --git file://{} ucx-pack",
        source.folder.display()
    ));
    drop(source);
    assert_has(
        &project.sh("../tool/bin/ucx-pack build --verify"),
        &["verified with dnf", "verified with apt-get"],
    );
}

#[test]
fn ucx_pack_from_its_package_packages_a_c_project() {
    let project = Project::empty();
    project.make_key("rsa2048");
    project.pack(
        "build --manifest \"$PACKAGING\"/ucx-pack.toml --profile pack --out dist --sign rsa2048 --verify",
    );
    project.lint();
    project.scenario("own-package", "apt-get", &["gcc", "libc6-dev", "make"]);
}

#[test]
fn rpmbuild_gives_the_same_ucx() {
    let project = checkout();
    project.sh(&format!(
        "{UNOPTIMISED}; ucx-pack build --target rpm --source; mv dist/rpm/source/*.rpm ../ucx.src.rpm"
    ));
    for switches in ["", "--without ib"] {
        project.sh(&format!(
            "{UNOPTIMISED}; ucx-pack build --target rpm {switches}; rm -rf ../top; CARGO_HOME=$PWD/../empty \
             rpmbuild --nodeps -D \"_topdir $PWD/../top\" --rebuild {switches} ../ucx.src.rpm"
        ));
        project.assert_same_packages("dist/rpm", "../top/RPMS");
    }
    assert_eq!(project.packages("../top/RPMS/*"), ["ucx", "ucx-cma", "ucx-devel"]);
}

#[test]
fn dpkg_buildpackage_gives_the_same_ucx() {
    let project = checkout();
    project.sh(&format!(
        "{UNOPTIMISED}; ucx-pack build --target deb; ucx-pack export debian; dpkg-buildpackage -b -d -uc"
    ));
    project.sh("mkdir theirs && mv ../*.deb theirs");
    project.assert_same_packages("dist/deb", "theirs");
}

#[test]
fn other_tools_accept_the_exports() {
    let project = checkout();
    project.sh(&format!("{TOOLS}; ucx-pack export ci; actionlint"));
    project.sh(&format!(
        "{TOOLS}; {UNOPTIMISED}; ucx-pack export generate-rpm; ucx-pack export cargo-deb; cat {{generate-rpm,cargo-deb}}.toml >>Cargo.toml
         for format in rpm deb; do ucx-pack stage --target $format --destdir target/$format-root; done; mkdir theirs
         for package in ucx ucx-devel ucx-cma; do
             cargo generate-rpm --variant $package --payload-compress none -o theirs
             cargo deb --no-build --fast --compress-type gz --variant $package -o theirs/
         done"
    ));
    assert_eq!(project.packages("theirs"), ["ucx", "ucx", "ucx-cma", "ucx-cma", "ucx-dev", "ucx-devel"]);
    let cma = project.sh("rpm -qp --list --requires theirs/ucx-cma-*.rpm; dpkg -c theirs/ucx-cma_*.deb");
    assert_has(&cma, &["/usr/lib64/ucx/libuct_cma.so.0", "ucx(rs) = ", "-linux-gnu/ucx/libuct_cma.so.0"]);
}

#[test]
fn two_builds_of_ucx_are_identical() {
    let (first, second) = (checkout(), Project::empty());
    second.sh(&format!("git clone -q {} .", first.folder.display()));
    first.pack("build --url https://example.org/ucx");
    second.sh("umask 077; TZ=Asia/Tokyo ucx-pack build --url https://example.org/ucx");
    first.sh(&format!("diff -r dist {}", second.path("dist").display()));
}

/// Builds for RHEL 7, and has `launcher` run the tools among the libraries that `system` copies.
fn moves_data_on_rhel7(arch: &str, launcher: &str, system: &str) {
    let project = checkout();
    project.sh(&format!("{TOOLS}; {RUST_WITH_SOURCE}; ucx-pack build --target rhel7.6 --arch {arch}"));
    project.sh(&format!("mkdir system && cp -a {system} system"));
    project.scenario("foreign", launcher, &[]);
}

#[test]
fn the_rhel7_build_runs_on_glibc_2_17() {
    moves_data_on_rhel7("x86_64", "chroot", "\"$LONG_TOOLS\"/conda/x86_64-conda-linux-gnu/sysroot/lib64");
}

#[test]
fn the_aarch64_build_moves_data_under_qemu() {
    moves_data_on_rhel7("aarch64", "qemu-aarch64", "/usr/aarch64-linux-gnu/lib");
}

#[test]
fn ppc64le_and_s390x_pass_cargo_check() {
    checkout().sh(&format!(
        "{TOOLS}; {RUST_WITH_SOURCE}; RUSTC_BOOTSTRAP=1 cargo-zigbuild check -Zbuild-std --all-features \
         --target powerpc64le-unknown-linux-gnu --target s390x-unknown-linux-gnu"
    ));
}

/// A small project stands in for ucx, whose matrix takes an hour on two cores.
#[test]
fn the_whole_matrix_builds_and_installs() {
    let project = Project::copy_of("tests/fixtures/tiny");
    project.sh(
        "sed -i '/^\\[target/,$d' pack.toml; sed -n '/^\\[library/,$p' \"$PACKAGING\"/ucx.toml | sed '/^with =/s/rocm/more/' >>pack.toml",
    );
    let log = project
        .sh(&format!("{TOOLS}; {RUST_WITH_SOURCE}; ucx-pack build --target all --arch x86_64 --verify 2>&1"));
    let mut builds: Vec<_> = log.lines().filter(|line| line.contains("Building tiny")).collect();
    let count = builds.len();
    builds.sort();
    builds.dedup();
    assert_eq!(builds.len() + 2, count, "only the ROCm targets compile again, with their own switches");
    assert!(count < 19, "{builds:#?}");
    assert!(log.matches(", verified with ").count() >= 19, "{log}");
    assert_has(&log, &["sles15sp6-x86_64, verified with zypper: openucx"]);
}

#[test]
fn a_real_systemd_starts_restarts_and_stops_a_daemon() {
    let project = Project::copy_of("examples/tally");
    project.sh("ucx-pack build --out old; ucx-pack bump 1.1.0; ucx-pack build --out new");
    // The machine has no network, so the root is downloaded first.
    let sandbox = "ucx-pack sandbox --include rpm --include systemd";
    let log = project.sh(&format!(
        "{sandbox} true; scenarios=$PACKAGING/tests/scenarios; \"$PACKAGING\"/../scripts/rdma-vm env HOME=\"$HOME\" \
         {sandbox} \"MANAGER=apt-get NAME=tally; cd '$PWD'; . '$scenarios/common.sh'; . '$scenarios/systemd.sh'\" 2>&1"
    ));
    assert_has(&log, &["deb: started as", "rpm: started as"]);
}
