//! The loader, with the real cma plugin and damaged copies of it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::{env, fs};

use tempfile::TempDir;
use ucx_core::Status;
use ucx_core::config::Config;
use ucx_core::plugins::{KNOWN, Plugins};
use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::table::ABI_VERSION;
use ucx_plugin_api::{Device, Direction, PeerCopy, Plugin, Result, Snapshot, fail};

fn cma() -> Vec<u8> {
    fs::read(env::current_exe().unwrap().with_file_name("libuct_cma.so")).unwrap()
}

fn patched(from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut library = cma();
    let at = library.windows(from.len()).position(|bytes| bytes == from).unwrap();
    library[at..][..to.len()].copy_from_slice(to);
    library
}

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn plugins(folder: &TempDir, tls: &str) -> Plugins {
    let config = Config::default().with("MODULE_DIR", folder.path().to_str().unwrap()).unwrap();
    Plugins::new(&config.with("TLS", tls).unwrap())
}

fn is_mapped(folder: &Path) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(folder.to_str().unwrap())
}

#[test]
fn broken_plugins_are_explained_and_the_others_work() {
    let version = |number: u32| [b"ucx.abi\0", &number.to_ne_bytes()[..]].concat();
    let cases = [
        ("libuct_a.so.0", cma()[..20_000].to_vec(), "cut short"),
        ("libuct_b.so.0", cma()[..100].to_vec(), "cut short"),
        ("libuct_bb.so.0", Vec::new(), "not a shared library"),
        ("libuct_bc.so.0", b"INPUT(libother.so)\n".repeat(9), "not a shared library"),
        ("libuct_bd.so.0", patched(&version(ABI_VERSION), &version(7)), "version 7 of the plugin interface"),
        ("libuct_be.so.0", patched(b"ucx.abi\0", b"foreign\0"), "not a plugin of this implementation"),
        ("libuct_bf.so.0", patched(b"libc.so.6\0", b"libq.so.6\0"), "libq.so.6: cannot open"),
    ];
    let good = cma();
    let files =
        cases.iter().map(|(name, bytes, _)| (*name, &bytes[..])).chain([("libuct_cma.so.0", &good[..])]);
    let folder = folder(&files.collect::<Vec<_>>());
    let plugins = plugins(&folder, "all");
    assert_eq!(plugins.single_copy().unwrap().name(), "cma");
    let reports = plugins.report();
    for (name, _, cause) in cases {
        let report = reports.iter().find(|report| report.path == Some(folder.path().join(name))).unwrap();
        let problem = report.problem.as_ref().unwrap();
        assert!(problem.message.contains(cause), "{name}: {problem}");
    }
}

#[test]
fn a_plugin_is_loaded_only_when_needed_and_allowed() {
    let folder = folder(&[("libuct_cma.so.0", &cma())]);
    assert!(plugins(&folder, "^cma").single_copy().is_none());
    let plugins = plugins(&folder, "sm");
    plugins.check_selection(&["posix"]).unwrap();
    assert!(plugins.devices().is_empty() && !is_mapped(folder.path()));
    assert!(plugins.single_copy().is_some() && is_mapped(folder.path()));
}

#[test]
fn useless_names_in_the_transport_list_are_explained() {
    let folder = folder(&[("libuct_cma.so.0", &cma()), ("libuct_ib.so.0", b"")]);
    let problems = |tls| {
        let plugins = plugins(&folder, tls);
        plugins.devices();
        plugins.selection_problems(&["self", "posix"]).join("\n")
    };
    assert_eq!(problems("self,sysv,cma,sm,ud:aux,rdmacm"), "");
    assert_eq!(problems("^cuda,rc,tcp"), "");
    assert_eq!(problems("^tpc"), "tpc is not a transport (did you mean tcp?)");
    assert_eq!(problems("ze_copy,self"), "ze_copy is not part of this release");
    assert!(
        problems("rc").ends_with("libuct_ib.so.0, of ucx-ib: it is not a shared library for this machine)")
    );
    let error = plugins(&folder, "tpc").check_selection(&[]).unwrap_err();
    assert!(error.status == Status::NO_DEVICE && error.message.contains("did you mean tcp?"));
}

#[test]
fn a_plugin_that_is_not_installed_is_described_from_its_manifests() {
    let problems = plugins(&folder(&[]), "rc_x,gdr_copy").selection_problems(&[]);
    let missing = |name, package| format!("{name} needs the package {package}, which is not installed");
    assert_eq!(problems, [missing("rc_x", "ucx-ib-mlx5"), missing("gdr_copy", "ucx-gdrcopy")]);

    let place = |name| KNOWN.iter().position(|known| known.transports == [name]).unwrap();
    assert!(["xpmem", "cma", "knem"].map(place).is_sorted());
}

/// Has no devices, and keeps the process's state.
struct Outsider(Sender<String>);

impl Plugin for Outsider {
    fn devices(&self, _: &Settings) -> Result<Vec<Box<dyn Device>>> {
        fail!(NO_DEVICE, "the cable is out")
    }

    fn publish(&self, snapshot: Snapshot) -> Result<bool> {
        Ok(self.0.send(snapshot()).is_ok())
    }
}

#[test]
fn a_plugin_that_the_core_was_not_built_with_is_used_and_explained() {
    let folder = folder(&[("libuct_copier.so", &cma())]);
    let plugins = plugins(&folder, "self,cma,outsider");
    assert_eq!(plugins.single_copy().unwrap().name(), "cma");
    assert!(!plugins.publish(String::new));

    let (sender, published) = channel();
    let plugins = plugins.with("libuct_outsider", Outsider(sender));
    assert!(plugins.publish(|| "state".into()) && published.try_recv().unwrap() == "state");
    assert!(plugins.devices().is_empty());
    assert_eq!(
        plugins.selection_problems(&["self"]),
        ["outsider is idle (libuct_outsider: the cable is out)"]
    );
}

#[test]
fn cma_reads_and_writes_another_process() {
    let folder = folder(&[("libuct_cma.so.0", &cma())]);
    let plugins = plugins(&folder, "all");
    let mut child = Command::new("sh");
    child.args(["-c", "echo; read line"]).env_clear().env("A", "1234");
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = child.id() as i32;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let environment: u64 = stat.split(' ').nth(49).unwrap().parse().unwrap();
    let copy = |direction, bytes: &mut [u8], remote| {
        let copy =
            PeerCopy { direction, pid, cookie: 0, local: bytes.as_mut_ptr(), remote, length: bytes.len() };
        // SAFETY: the local bytes are borrowed, and the remote ones are the child's environment.
        unsafe { plugins.single_copy().unwrap().copy(&copy) }
    };
    let mut bytes = [0; 6];
    assert_eq!(copy(Direction::ToPeer, &mut { *b"xy" }, environment + 3), Status::OK);
    assert_eq!((copy(Direction::FromPeer, &mut bytes, environment), &bytes), (Status::OK, b"A=1xy4"));
    assert_eq!(copy(Direction::FromPeer, &mut bytes, 8), Status::INVALID_ADDR);
    drop(child.stdin.take());
    child.wait().unwrap();
    assert_eq!(copy(Direction::FromPeer, &mut bytes, environment), Status::CONNECTION_RESET);
}
