//! `gdr_copy` and `rocm_gdr`.

use testkit::Run;
use ucx_gpu_tests::{DATA_CASES, Machine};
use ucx_system_tests::passes;

use crate::{cuda, rocm};

fn with_gdrcopy() -> Machine {
    let sources = [cuda::SOURCES, &["gdrapi.c"]].concat();
    let machine = Machine::with_switches(rocm::SWITCHES);
    machine
        .with("libcuda.so.1", "gdrcopy-double.so", &sources, &["-DNEWEST"])
        .also_as("libgdrapi.so.2", "libcuda.so.1")
}

fn both() -> [(Machine, &'static str); 2] {
    [(with_gdrcopy(), "cuda"), (rocm::machine(), "rocm")]
}

fn copies_by_the_device(machine: &Machine) -> usize {
    machine.count("load") + machine.count("store") + machine.count("peer-copy")
}

#[test]
fn gdr_copy_passes_the_suite() {
    let machine = with_gdrcopy();
    passes(machine.suite("sm,self,cuda", "cuda").args(DATA_CASES));
    assert!(machine.count("cpu-store") > 0 && machine.count("cpu-load") > 0);
    assert_eq!(machine.count("pin"), machine.count("unpin"));
}

#[test]
fn rocm_gdr_passes_the_suite() {
    let machine = rocm::machine();
    passes(machine.suite("sm,self,rocm", "rocm,rocm-last").args(DATA_CASES));
    assert!(machine.count("hdp-flush") > 0);
}

#[test]
fn short_messages_need_no_command_to_the_device() {
    for (machine, vendor) in both() {
        let mut suite = machine.suite(&format!("sm,self,{vendor}"), vendor);
        passes(suite.args(["--max-size", "128", "tag_expected", "tag_unexpected", "gpu_re*_buffer*"]));
        assert_eq!(copies_by_the_device(&machine), 0, "{vendor}");
    }
}

#[test]
fn a_buffer_is_pinned_once_and_the_limit_on_mappings_holds() {
    let machine = with_gdrcopy();
    passes(machine.suite("sm,self,cuda", "cuda").args(["--max-size", "100", "gpu_reused_buffer"]));
    assert_eq!(machine.count("pin"), 2);
    let mut suite = machine.suite("sm,self,cuda", "cuda");
    passes(suite.env("UCX_GDR_COPY_MAX_MAPPED", "1").args(["--max-size", "1000", "gpu_pieces*"]));
}

#[test]
fn memory_that_cannot_be_mapped_is_left_to_the_device() {
    for (machine, vendor, fault) in [
        (with_gdrcopy(), "cuda", "no-gdrdrv"),
        (with_gdrcopy(), "cuda", "full-bar"),
        (with_gdrcopy(), "cuda", "no-mapping"),
        (rocm::machine(), "rocm", "small-bar"),
    ] {
        let mut suite = machine.suite(&format!("sm,self,{vendor}"), vendor);
        passes(suite.env("GPU_DOUBLE_FAULTS", fault).args(["--max-size", "128", "tag_expected"]));
        assert!(copies_by_the_device(&machine) > 0, "{fault}");
        assert_eq!(machine.count("pin"), machine.count("unpin"));
    }
}

#[test]
fn an_idle_plugin_says_why_and_warns_when_it_is_named() {
    for (machine, name, fault, reason) in [
        (with_gdrcopy(), "gdr_copy", "no-gdrdrv", "GDRCopy cannot open /dev/gdrdrv"),
        (rocm::machine(), "rocm_gdr", "small-bar", "the processor cannot reach any GPU's memory"),
    ] {
        let report = machine.tool("ucx_info -d").env("GPU_DOUBLE_FAULTS", fault).succeed();
        assert!(report.contains(&format!("idle: {reason}")), "{report}");
        assert!(!report.contains(&format!("Transport: {name}")), "{report}");
    }
    let machine = with_gdrcopy();
    let run = machine
        .tool("ucx_info -p")
        .env("GPU_DOUBLE_FAULTS", "no-gdrdrv")
        .env("UCX_TLS", "sm,gdr_copy")
        .finish()
        .success();
    assert!(run.stderr.contains("gdr_copy is idle") && run.stderr.contains("/dev/gdrdrv"), "{run}");
}
