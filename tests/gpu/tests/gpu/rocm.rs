use std::fs;
use std::path::Path;

use testkit::{Run, compile, scratch, workspace};
use ucx_gpu_tests::{DATA_CASES, MEMORY_SOURCES, Machine};
use ucx_system_tests::passes;

pub const SWITCHES: &[&str] = &["cuda", "gdrcopy", "rocm"];
/// Without `rocm_gdr`, device memory faults whenever the processor touches it.
const SHARED_MEMORY: &str = "sm,self,tcp,rocm_copy,rocm_ipc";
const TCP: &str = "tcp,rocm_copy";

pub fn machine() -> Machine {
    Machine::with_switches(SWITCHES).with(
        "libhsa-runtime64.so.1",
        "hsa-double.so",
        &["hsa.c", "device.c"],
        &[],
    )
}

#[test]
fn device_to_device_over_shared_memory() {
    assert!(machine().conforms(SHARED_MEMORY, "rocm").count("peer-copy") > 0);
}

/// The rest of the suite meets only code that CUDA shares.
#[test]
fn data_moves_each_way_and_only_devices_on_one_host_map_each_other() {
    for (transports, memory) in [
        (SHARED_MEMORY, "rocm,host"),
        (SHARED_MEMORY, "host,rocm"),
        (TCP, "rocm"),
        (TCP, "rocm,host"),
        (TCP, "host,rocm"),
    ] {
        let machine = machine();
        passes(machine.suite(transports, memory).args(DATA_CASES));
        assert!(machine.count("load") > 0 && machine.count("store") > 0);
        assert_eq!(machine.count("import"), 0, "{transports}, {memory}");
    }
}

#[test]
fn every_kind_of_allocation() {
    for memory in ["rocm-managed", "rocm-pinned,rocm", "rocm-last,rocm-each", "rocm-vmm"] {
        passes(machine().suite(SHARED_MEMORY, memory).args(DATA_CASES));
    }
}

#[test]
fn transfers_follow_the_programs_synchronous_copies() {
    let machine = machine().with("libamdhip64.so", "hip-double.so", &["hip.c"], &[]);
    for memory in ["rocm-hip,host", "host,rocm-hip"] {
        passes(machine.suite(SHARED_MEMORY, memory).arg("gpu_transfers_follow_synchronous_copies"));
    }
}

#[test]
fn puts_and_gets_need_no_call_by_the_owner() {
    for memory in ["rocm", "rocm-vmm"] {
        let cases = ["shared_gpu_owner_*", "shared_gpu_blocks_*"];
        passes(machine().suite(SHARED_MEMORY, memory).env("BLOCK_SIZE", "4999").args(cases));
    }
}

#[test]
fn two_devices_of_one_process_copy_directly_if_they_can() {
    for (fault, is_direct) in [("", true), ("no-peer-access", false)] {
        let machine = machine();
        let mut suite = machine.suite("self,rocm_copy,rocm_ipc", "rocm-each");
        passes(suite.env("GPU_DOUBLE_FAULTS", fault).args([
            "--loopback",
            "--max-size",
            "3000000",
            "tag_expected",
            "rma_*_memory",
        ]));
        assert_eq!(machine.count("bounce") == 0, is_direct);
    }
}

#[test]
fn denied_ipc_falls_back_on_the_host() {
    for fault in ["no-export", "no-import"] {
        let machine = machine();
        let mut suite = machine.suite(SHARED_MEMORY, "rocm");
        passes(suite.env("GPU_DOUBLE_FAULTS", fault).args(["gpu_re*", "rma_mapped_memory"]));
        assert_eq!(machine.count("peer-copy"), 0);
    }
}

#[test]
fn a_peers_allocation_is_mapped_once_and_never_after_its_free() {
    for (case, imports) in [("gpu_reused_buffer", 1), ("gpu_reallocated_buffers", 12)] {
        let machine = machine();
        passes(machine.suite(SHARED_MEMORY, "rocm").arg(case));
        assert_eq!([machine.count("import"), machine.count("unmap")], [imports; 2], "{case}");
    }
}

#[test]
fn a_job_with_host_memory_never_starts_the_runtime() {
    let machine = machine();
    passes(
        machine
            .suite("all", "host")
            .env("LD_PRELOAD", "libhsa-runtime64.so.1")
            .args(["tag_expected", "rma_*_memory"]),
    );
    assert_eq!(machine.count("start"), 0);
}

#[test]
fn ucx_info_lists_the_gpus_or_says_why_there_are_none() {
    let report =
        |machine: Machine, fault| machine.tool("ucx_info -d").env("GPU_DOUBLE_FAULTS", fault).succeed();
    let ready = report(machine(), "");
    for line in ["Transport: rocm_ipc", "Transport: rocm_gdr", "GPU 1: gfx-double at 0001:c3:00.0"] {
        assert!(ready.contains(line), "{ready}");
    }
    let empty =
        Machine::with_switches(SWITCHES).with("libhsa-runtime64.so.1", "no-hsa.so", &["device.c"], &[]);
    for (idle, reason) in [
        (report(machine(), "no-driver"), "idle: ROCm cannot start, which needs amdgpu"),
        (report(machine(), "no-device"), "idle: ROCm finds no GPU"),
        (report(empty, ""), "idle: libhsa-runtime64.so.1 is too old: it has no hsa_"),
    ] {
        assert!(idle.contains(&format!("libuct_rocm.so.0\n#     {reason}")), "{idle}");
    }
}

/// It comes with the headers.
#[test]
fn the_real_runtime_has_every_function_that_is_needed() {
    let report = Machine::with_switches(SWITCHES).tool("ucx_info -d").succeed();
    let has_been_called = report.contains("libuct_rocm.so.0\n#     idle: ROCm cannot start, which");
    assert!(has_been_called || (Path::new("/dev/kfd").exists() && !report.contains("too old")), "{report}");
}

#[test]
fn every_constant_is_that_of_the_headers() {
    let declarations = fs::read_to_string(workspace().join("plugins/rocm/src/sys.rs")).unwrap();
    let constants = declarations.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("pub const HSA_")?.split_once(':')?;
        Some(format!(
            "_Static_assert(HSA_{name} == {}, \"\");\n",
            rest.split_once('=')?.1.trim_end_matches(';')
        ))
    });
    let checks: String = constants.collect();
    assert!(checks.lines().count() > 15);
    let folder = scratch();
    let source = folder.path().join("constants.c");
    fs::write(&source, format!("#include <hsa/hsa_ext_amd.h>\n{checks}")).unwrap();
    compile("cc", "hsa-constants.o", &[source], &["-c"]);
}

#[test]
fn faults_end_in_an_error_with_the_reason() {
    for (fault, reason) in [
        ("no-driver", "access to /dev/kfd"),
        ("no-memory", "ROCm cannot allocate"),
        ("no-pinned-memory", "ROCm cannot allocate 8388608 bytes"),
        ("failing-copies", "a ROCm device has failed a copy"),
        ("busy-engine", "ROCm cannot start a copy"),
    ] {
        let machine = machine();
        let mut perftest = machine.tool("ucx_perftest -l -t tag_bw -m rocm -n 10");
        let run = perftest.env("UCX_TLS", SHARED_MEMORY).env("GPU_DOUBLE_FAULTS", fault).finish().failure();
        assert!(run.status.code() == Some(1) && run.stderr.contains(reason), "{run}");
    }
}

#[test]
fn a_failed_copy_fails_its_operation() {
    let machine = machine();
    let sources = [&["tests/gpu/faults.c", "tests/conformance/memory_rocm.c"], MEMORY_SOURCES].concat();
    for memory in [["rocm", "rocm"], ["rocm", "host"]] {
        let mut faults =
            machine.plug(machine.tree.command(machine.tree.compile("rocm-faults", &sources, &[])));
        faults
            .env("UCX_TLS", SHARED_MEMORY)
            .env("GPU_DOUBLE_FAULTS", "failing-copies")
            .args(memory)
            .succeed();
    }
}

#[test]
fn ucx_perftest_checks_device_memory() {
    let machine = machine();
    for test in ["tag_lat -s 8", "tag_bw -s 100001", "ucp_get -s 100001", "ucp_fadd -s 8"] {
        for memory in ["rocm", "rocm,rocm-managed"] {
            machine.tool(&format!("ucx_perftest -l -t {test} -m {memory} -n 50 --verify")).succeed();
        }
    }
}
