//! `srd`, on the double in tests/rdma/efa, which carries out requests in a random order.

use std::path::PathBuf;
use std::process::Command;

use testkit::{Process, Run, TempDir, Tree, compile, scratch};
use ucx_system_tests::rdma::QUICK_TIMERS;
use ucx_system_tests::{conformance, model, passes};

use crate::CHECKS;

struct Efa {
    device: Process,
    library: PathBuf,
    folder: TempDir,
}

impl Efa {
    /// tests/rdma/efa/device.c lists the generations.
    fn start(generation: &str) -> Self {
        let sources = ["tests/rdma/efa/verbs.c", "tests/rdma/efa/provider.c"];
        let library = compile("cc", "efa-double.so", &sources, &["-shared", "-fPIC", "-pthread"]);
        let (program, folder) =
            (compile("cc", "efa-double", &["tests/rdma/efa/device.c"], &["-pthread"]), scratch());
        let mut device =
            Command::new(program).arg(folder.path().join("fabric")).args([generation, "1"]).start();
        device.line_after("ready");
        Self { device, library, folder }
    }

    fn plug<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", &self.library).env("EFA_DOUBLE", self.folder.path().join("fabric"));
        command.env("UCX_NET_DEVICES", "rdmap0:1,rdmap1:1").envs(QUICK_TIMERS)
    }

    /// Returns whether any request overtook another, and whether the device did any reads, and any writes.
    fn stop(self) -> [bool; 3] {
        let end = self.device.finish().success();
        assert_eq!(end.stderr, "", "the adapter refused something");
        ["overtakes", "reads", "writes"].map(|count| !end.stdout.contains(&format!("{count} 0\n")))
    }
}

fn tree() -> Tree {
    Tree::staged_with(&["efa"])
}

#[test]
fn srd_keeps_the_transport_contract() {
    let efa = Efa::start("writes");
    efa.plug(Command::new(CHECKS).args(["lanes", "srd"])).succeed();
    assert_eq!(efa.stop(), [true; 3]);
}

#[test]
fn srd_conforms() {
    let efa = Efa::start("writes");
    passes(efa.plug(&mut conformance(&tree(), "srd")).args(["--max-size", "1048576"]));
    assert_eq!(efa.stop(), [true; 3]);
}

#[test]
fn random_programs_agree_with_the_model_on_each_generation() {
    for (generation, work) in
        [("writes", [true; 3]), ("reads", [true, true, false]), ("first", [true, false, false])]
    {
        let efa = Efa::start(generation);
        model::passes(efa.plug(&mut model::command(&tree(), "srd")).args([
            "--programs",
            "4",
            "--max-size",
            "400000",
        ]));
        assert_eq!(efa.stop(), work, "{generation}");
    }
}

#[test]
fn an_endpoint_outlives_the_card_that_it_uses() {
    let efa = Efa::start("writes");
    let mut suite = conformance(&tree(), "srd");
    efa.plug(&mut suite).env("CUT", r#"touch "$EFA_DOUBLE.${DEVICE%:1}""#);
    passes(suite.args(["--max-size", "300000", "cut_link_by_address"]));
    efa.stop();
}

#[test]
fn without_its_plugin_a_device_names_the_package() {
    let efa = Efa::start("writes");
    let outcome = efa.plug(Command::new(CHECKS).args(["open", "ud_verbs"])).finish().failure();
    assert!(outcome.stderr.contains("through srd, from ucx-ib-efa"), "{outcome}");
}

#[test]
fn the_double_refuses_spoilt_requests() {
    let program = compile("cc", "efa-refusals", &["tests/rdma/efa/refusals.c"], &["-libverbs", "-lefa"]);
    let efa = Efa::start("writes");
    efa.plug(&mut Command::new(program)).succeed();
    assert_eq!(efa.device.finish().success().stderr.lines().count(), 3);
}
