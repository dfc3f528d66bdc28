//! The packages of ucx itself, in roots that real dnf and apt fill.

pub mod support;

use serde_json::json;
use support::{PACKAGING, Project, assert_has};

const MANIFEST: &str = "--manifest \"$PACKAGING\"/ucx.toml";
const DEFAULT_RPMS: [&str; 6] = ["ucx", "ucx-cma", "ucx-devel", "ucx-ib", "ucx-ib-mlx5", "ucx-rdmacm"];

/// Shares the compiled files with the checkout's own `cargo pack`.
fn pack(project: &Project, args: &str) -> String {
    let target = std::env::var("CARGO_TARGET_DIR").unwrap_or_else(|_| format!("{PACKAGING}/../target"));
    project.sh(&format!("CARGO_TARGET_DIR='{target}' ucx-pack {args} {MANIFEST}"))
}

fn build(project: &Project, options: &str) -> String {
    pack(project, &format!("build --out dist {options}"))
}

/// The checks of ucx.toml move data, and see what a plugin's package or a line of ucx.conf changes.
#[test]
fn the_default_packages_install_move_data_and_pass_the_linters() {
    let project = Project::empty();
    project.make_key("ed25519");
    assert_has(&build(&project, "--verify --sign ed25519"), &["verified with dnf", "verified with apt-get"]);
    assert_eq!(project.packages("dist/rpm"), DEFAULT_RPMS);
    let debs = "libucx-dev libucx0 ucx ucx-cma ucx-dev ucx-ib ucx-ib-mlx5 ucx-rdmacm ucx-utils";
    assert_eq!(project.packages("dist/deb").join(" "), debs);

    let needs = |name: &str| {
        project.sh(&format!("rpm -qpR dist/rpm/{name}-1*; dpkg-deb -f dist/deb/{name}_* Depends"))
    };
    assert!(["verbs", "rdma", "mlx5"].iter().all(|library| !needs("ucx").contains(library)));
    assert_has(&needs("ucx-ib"), &["libibverbs.so.1", "libibverbs1 (>= "]);

    // With a `-L` for the system's folder, Open MPI's build links the system's Open MPI in place of itself.
    let flags = project.sh(
        "dpkg-deb -x dist/deb/ucx-dev_* dev && pkg-config --cflags --libs dev/usr/lib/*/pkgconfig/ucx.pc; rm -r dev",
    );
    assert_eq!(flags.trim(), "-lucp -luct -lucs -lucm");
    project.lint();
}

/// The roots have no GPU driver, and ucx.toml has a check for just that.
#[test]
fn the_cuda_package_installs_without_a_driver() {
    let project = Project::empty();
    let log = build(&project, "--no-default-features --with cuda --verify 2>&1");
    assert_eq!(log.matches("ucx-cuda installs where there is no driver").count(), 2, "{log}");
    let needs = project.sh(
        "rpm -qp --requires --recommends dist/rpm/ucx-cuda-1*; dpkg-deb -f dist/deb/ucx-cuda_* Depends Recommends",
    );
    assert!(!needs.contains("cuda") && !needs.contains("nvidia"), "{needs}");
}

#[test]
fn a_switch_that_is_off_gives_no_package() {
    let project = Project::empty();
    let planned = |switches: &str| {
        let plan = project.json(&format!("plan {MANIFEST} {switches}"));
        plan["packages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].clone())
            .collect::<serde_json::Value>()
    };
    assert_eq!(planned("--without ib"), json!(["ucx", "ucx-devel", "ucx-cma"]));
    assert_eq!(planned("--without cma,mlx5,rdmacm"), json!(["ucx", "ucx-devel", "ucx-ib"]));
    assert_eq!(
        planned("--no-default-features --features mlx5"),
        json!(["ucx", "ucx-devel", "ucx-ib", "ucx-ib-mlx5"])
    );
    assert_eq!(planned("--with debug"), planned(""));
    project.refuses(&format!("plan {MANIFEST} --with mlx5 --without ib"), &["mlx5 requires ib"]);
    project.refuses(&format!("plan {MANIFEST} --with ugni"), &["Cray"]);

    build(&project, "--no-default-features");
    assert_eq!(project.packages("dist/rpm"), ["ucx", "ucx-devel"]);
    assert_eq!(project.packages("dist/deb"), ["libucx-dev", "libucx0", "ucx", "ucx-dev", "ucx-utils"]);
}

#[test]
fn only_the_rocm_targets_have_its_package() {
    let plan = Project::empty().json(&format!("plan {MANIFEST} --target all"));
    let targets = plan["targets"].as_array().unwrap().iter();
    let with_rocm = targets.filter(|target| target["packages"].to_string().contains("ucx-rocm"));
    let names: Vec<_> = with_rocm.map(|target| &target["target"]).collect();
    assert_eq!(names, ["ubuntu20.04-rocm", "ubuntu22.04-rocm"]);
}

#[test]
fn apt_swaps_debians_ucx_and_both_mpis_run_on_ours() {
    let project = Project::empty();
    build(&project, "--target deb");
    let system = ["gcc", "libmpich-dev", "libopenmpi-dev", "libucx-dev", "mpich", "openmpi-bin", "ucx-utils"];
    project.scenario("debian-swap", "apt-get", &system);
}

#[test]
fn the_static_library_has_the_plugins_inside() {
    let project = Project::empty();
    pack(&project, "stage --profile dev --with static --prefix tree");
    project.sh("cc tree/share/ucx/examples/tagged_messages.c -o program \
                $(PKG_CONFIG_PATH=tree/lib/pkgconfig pkg-config --cflags --libs ucx-static) && rm -r tree");
    let output = project.sh("UCX_NET_DEVICES=lo UCX_PROTO_INFO=y timeout 60 ./program 2>&1");
    assert_has(&output, &["hello from the other process", "cma"]);
    assert!(!project.sh("readelf -d program").contains("libuc"));
}
