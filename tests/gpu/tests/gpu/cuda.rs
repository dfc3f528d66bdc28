use testkit::{Run, compile};
use ucx_gpu_tests::{DATA_CASES, MEMORY_SOURCES, Machine};
use ucx_system_tests::rdma::Double;
use ucx_system_tests::{force_ucx, job_is_right, passes};

pub const SOURCES: &[&str] = &["cuda.c", "cuda_kernel.c", "cuda_virtual.c", "device.c"];
const CUDA_MEMORY: &str = "tests/conformance/memory_cuda.c";

pub fn machine() -> Machine {
    Machine::bare().with("libcuda.so.1", "cuda-double.so", SOURCES, &["-DNEWEST"])
}

/// It has the calls of CUDA 11.0.
pub fn old_machine() -> Machine {
    Machine::bare().with("libcuda.so.1", "cuda-11-double.so", SOURCES, &[])
}

#[test]
fn device_to_device_over_shared_memory() {
    assert!(machine().conforms("all", "cuda").count("peer-copy") > 0);
}

#[test]
fn host_to_device_over_shared_memory() {
    machine().conforms("all", "cuda,host");
}

#[test]
fn device_to_host_over_shared_memory() {
    assert_eq!(
        machine().conforms("all", "host,cuda").count("import"),
        0,
        "a host-only rank has mapped device memory"
    );
}

#[test]
fn device_to_device_over_tcp() {
    assert_eq!(machine().conforms("tcp,cuda_copy", "cuda").count("import"), 0);
}

#[test]
fn host_to_device_over_tcp() {
    machine().conforms("tcp,cuda_copy", "cuda,host");
}

#[test]
fn device_to_host_over_tcp() {
    machine().conforms("tcp,cuda_copy", "host,cuda");
}

#[test]
fn peers_on_one_host_copy_for_themselves_whatever_carries_their_messages() {
    let machine = machine();
    passes(machine.suite("tcp,cuda", "cuda").args(DATA_CASES).args(["failure_*", "*close*"]));
    assert!(machine.count("peer-copy") > 0);
}

#[test]
fn without_the_capability_no_gpu_copies_a_message_for_its_peer() {
    for (transports, memory) in [("tcp,cuda", "cuda"), ("all", "cuda,cuda-pinned")] {
        let machine = machine();
        passes(machine.suite(transports, memory).env("UCX_WIRE_DISABLE", "gpu_copy").arg("tag_expected"));
        assert_eq!(machine.count("peer-copy"), 0);
    }
}

#[test]
fn a_sender_writes_from_pinned_memory_to_the_receivers_device() {
    let machine = machine();
    passes(machine.suite("all", "cuda,cuda-pinned").arg("gpu_reused_buffer"));
    assert_eq!([machine.count("peer-copy"), machine.count("store")], [20, 0]);
}

#[test]
fn host_memory_that_the_library_allocated_is_pinned_at_first_use() {
    for memory in ["cuda,host", "host,cuda"] {
        let machine = machine();
        let mut server = machine.tool("ucx_perftest -p 0").start();
        let port = server.line_after("Listening on port ");
        machine
            .tool(&format!(
                "ucx_perftest 127.0.0.1 -p {port} -t tag_bw -s 1M -n 40 -O 4 --verify -m {memory}"
            ))
            .succeed();
        server.finish().success();
        assert_eq!([machine.count("pin"), machine.count("unpin")], [1, 1], "{memory}");
    }
}

#[test]
fn within_one_worker() {
    let machine = machine();
    passes(machine.suite("self,cuda", "cuda").arg("--loopback").args(DATA_CASES));
    assert!(machine.count("device-copy") > 0);
}

#[test]
fn every_kind_of_allocation() {
    let mixed = ["cuda-async,cuda", "cuda-pinned,cuda-async", "cuda-last,cuda", "cuda-vmm-private,cuda-last"];
    for memory in ["cuda-managed", "cuda-vmm"].into_iter().chain(mixed) {
        passes(machine().suite("all", memory).args(DATA_CASES));
    }
}

#[test]
fn the_oldest_driver_and_the_least_staging() {
    let machine = old_machine();
    let mut suite = machine.suite("sm,self,cuda_copy", "cuda");
    passes(suite.env("UCX_CUDA_COPY_STAGING_SIZE", "1").args(DATA_CASES));
    assert_eq!(machine.count("export"), 0);
}

#[test]
fn denied_ipc_falls_back_on_the_host() {
    for fault in ["no-export", "no-import"] {
        let machine = machine();
        passes(
            machine
                .suite("all", "cuda")
                .env("GPU_DOUBLE_FAULTS", fault)
                .args(["gpu_re*", "rma_mapped_memory"]),
        );
        assert_eq!(machine.count("peer-copy"), 0);
    }
}

#[test]
fn transfers_follow_the_programs_synchronous_copies() {
    for (machine, transports) in [(machine(), "all"), (machine(), "tcp,cuda_copy"), (old_machine(), "all")] {
        for memory in
            ["cuda", "cuda-async,host", "host,cuda-async", "cuda-vmm,host", "host,cuda-vmm", "cuda-vmm"]
        {
            passes(machine.suite(transports, memory).arg("gpu_transfers_follow_synchronous_copies"));
        }
    }
}

#[test]
fn where_ucx_tls_leaves_cuda_out_device_memory_is_refused_and_managed_memory_is_the_hosts() {
    let machine = machine();
    for (case, memory) in
        [("gpu_reused_buffer", "cuda"), ("gpu_reused_buffer", "cuda-vmm"), ("rma_mapped_memory", "cuda")]
    {
        let run = machine.suite("sm,self", memory).arg(case).finish().failure();
        let output = run.to_string();
        assert!(
            output.contains("cuda_copy is left out by UCX_TLS") && output.contains("Unsupported"),
            "{run}"
        );
    }
    passes(machine.suite("sm,self", "cuda-managed").args(["gpu_reused_buffer", "rma_mapped_memory"]));
}

#[test]
fn a_peers_allocation_is_mapped_once_and_unmapped_again() {
    for (case, imports) in [("gpu_reused_buffer", 1), ("gpu_reallocated_buffers", 12)] {
        let machine = machine();
        passes(machine.suite("all", "cuda").arg(case));
        assert_eq!([machine.count("import"), machine.count("unmap")], [imports; 2], "{case}");
    }
}

#[test]
fn an_atomic_writes_to_the_device_only_what_it_changes() {
    for (case, stores) in [("gpu_atomics_that_change_nothing", false), ("gpu_atomic_operands", true)] {
        let machine = machine();
        passes(machine.suite("all", "cuda,host").arg(case));
        assert_eq!(machine.count("store") > 0, stores, "{case}");
    }
}

#[test]
fn a_job_with_host_memory_never_starts_the_runtime() {
    let machine = machine();
    let run = machine.suite("all", "host").env("LD_DEBUG", "files").arg("tag_flood").finish().success();
    assert!(run.stderr.contains("libuct_cuda") && !run.stderr.contains("libcuda.so"));
    // Nor does one that is linked against it.
    passes(
        machine.suite("all", "host").env("LD_PRELOAD", "libcuda.so.1").args(["tag_expected", "rma_*_memory"]),
    );
    assert_eq!(machine.count("start"), 0);
}

#[test]
fn the_plugin_moves_behind_each_new_library_until_the_runtime_comes() {
    let run =
        machine().suite("all", "cuda,host").env("LD_DEBUG", "files").arg("gpu_runtime_loaded_late").finish();
    let run = run.success();
    let loads = run
        .stderr
        .lines()
        .filter(|line| line.contains("libuct_cuda") && line.contains("generating link map"));
    // Twice on each rank, and for good on the one that loads CUDA.
    assert_eq!(loads.count(), 5);
}

#[test]
fn ucx_info_lists_the_gpus_or_says_why_there_are_none() {
    let report =
        |machine: Machine, fault| machine.tool("ucx_info -d").env("GPU_DOUBLE_FAULTS", fault).succeed();
    let ready = report(machine(), "");
    assert!(ready.contains("Transport: cuda_ipc") && ready.contains("GPU 1: CUDA double 1"), "{ready}");
    for (idle, reason) in [
        (report(machine(), "no-device"), "idle: cuInit: no CUDA-capable device is detected"),
        (report(machine(), "old-driver"), "idle: the driver is for CUDA 10.2"),
        (
            report(Machine::bare().with("libcuda.so.1", "no-cuda.so", &["device.c"], &[]), ""),
            "is too old: it has no cu",
        ),
    ] {
        assert!(idle.contains(reason) && !idle.contains("Transport: cuda"), "{idle}");
    }
}

#[test]
fn faults_end_in_an_error_with_the_reason() {
    for (variable, value, reason) in [
        ("GPU_DOUBLE_FAULTS", "no-device", "no CUDA-capable device"),
        ("GPU_DOUBLE_FAULTS", "no-memory", "cuMemAlloc_v2: out of memory"),
        ("GPU_DOUBLE_FAULTS", "no-pinned-memory", "cuMemHostAlloc: out of memory"),
        ("GPU_DOUBLE_FAULTS", "failing-copies", "a copy on the GPU has failed"),
        ("UCX_TLS", "sm,self", "cuda_copy is left out by UCX_TLS"),
    ] {
        let run =
            machine().tool("ucx_perftest -l -t tag_bw -m cuda -n 10").env(variable, value).finish().failure();
        assert!(run.status.code() == Some(1) && run.stderr.contains(reason), "{run}");
    }
}

#[test]
fn a_failed_copy_fails_its_operation() {
    for (memory, fault) in
        [("cuda", "failing-copies"), ("cuda,host", "failing-copies"), ("host,cuda", "no-pinned-memory")]
    {
        let machine = machine();
        let sources = [&["tests/gpu/faults.c", CUDA_MEMORY], MEMORY_SOURCES].concat();
        let mut faults =
            machine.plug(machine.tree.command(machine.tree.compile("gpu-faults", &sources, &[])));
        faults.env("GPU_DOUBLE_FAULTS", fault).args(memory.split(',').cycle().take(2)).succeed();
    }
}

#[test]
fn ucx_perftest_checks_device_memory() {
    let machine = machine();
    for test in
        ["tag_lat", "tag_bw -D iov,iov", "ucp_am_bw", "stream_bw", "ucp_put_lat", "ucp_get", "ucp_fadd"]
    {
        let sizes: &[&str] = if test == "ucp_fadd" { &["8"] } else { &["8", "100001"] };
        for (size, memory) in
            sizes.iter().flat_map(|size| ["cuda", "host,cuda-managed"].map(|memory| (size, memory)))
        {
            machine
                .tool(&format!("ucx_perftest -l -t {test} -s {size} -m {memory} -n 50 --verify"))
                .succeed();
        }
    }
}

#[test]
fn open_mpi_sends_device_memory() {
    let machine = machine();
    let include = format!("-I{}", machine.tree.root().join("include").display());
    let sources = [&["tests/gpu/mpi_job.c", CUDA_MEMORY], MEMORY_SOURCES].concat();
    let program = compile("mpicc.openmpi", "gpu-mpi-job", &sources, &[&include]);
    let mut launcher = machine.plug(machine.tree.command("mpirun.openmpi"));
    force_ucx(&mut launcher).args(["--mca", "oob_tcp_if_include", "lo", "-x", "LD_LIBRARY_PATH", "-n", "2"]);
    job_is_right(launcher.arg(program).arg(machine.tree.lib()).arg("cuda"), 2);
    assert!(machine.count("peer-copy") > 0);
}

#[test]
fn an_rdma_adapter_reaches_device_memory_as_a_dma_buf() {
    // Without a dma-buf the double refuses device memory, as an adapter does with no peer memory module.
    for (setting, value, has_dma_buf) in [
        ("UCX_CUDA_COPY_DMABUF", "try", true),
        ("UCX_CUDA_COPY_DMABUF", "n", false),
        ("UCX_IB_GPU_DIRECT_RDMA", "n", false),
    ] {
        let (machine, adapter) = (machine(), Double::start("sound"));
        let mut suite = machine.suite("rc_x,cuda_copy", "cuda");
        adapter.plug(&mut suite).env(setting, value);
        passes(suite.arg("gpu_reused_buffer"));
        assert_eq!(machine.count("load") + machine.count("store") == 0, has_dma_buf);
        passes(suite.args(["--max-size", "3000000", "gpu_*", "tag_expected", "rma_*_memory", "rma_fence"]));
        adapter.stop();
    }
}

/// The double's two GPUs are on the switches 2 and 5.
#[test]
fn each_gpus_memory_goes_through_the_card_on_its_own_switch() {
    let (machine, cluster) = (machine(), Double::cluster(2, |_, _| String::new()));
    for (memory, cards) in
        [("cuda,cuda-last", [2, 8 + 5].as_slice()), ("cuda-last,host", &[5]), ("host,cuda", &[8 + 2])]
    {
        let suite = || machine.suite("rc,cuda_copy", memory);
        let (_folder, mut sides) = ucx_system_tests::two_sides(suite(), suite());
        for (side, (host, node)) in sides.iter_mut().zip([("0", "1"), ("1", "0")]) {
            cluster.plug(side).env("MLX5_DOUBLE_HOST", host).env("MLX5_DOUBLE_NODE", node);
            side.args(["--max-size", "1000000", "tag_expected", "tag_unexpected", "rma_mapped_memory"]);
        }
        cluster.control("zero");
        let server = sides[0].start();
        passes(&mut sides[1]);
        server.finish().success();
        let bytes = cluster.counts("gpu_bytes");
        let used: Vec<_> = (0..16).filter(|&card| bytes[card] > 0).collect();
        assert!(used == cards && cards.iter().all(|&card| bytes[card] > 1 << 20), "{memory}: {bytes:?}");
    }
    cluster.stop();
}
