//! Two processes on one host, with each kind of device memory.

use ucx_gpu_tests::Machine;
use ucx_system_tests::passes;

use crate::cuda::machine;

const KINDS: [&str; 4] = ["cuda", "cuda-vmm", "cuda-vmm-private", "cuda-async"];

fn run(machine: &Machine, memory: &str, fault: &str, case: &str) {
    passes(machine.suite("all", memory).env("GPU_DOUBLE_FAULTS", fault).arg(case));
}

#[test]
fn puts_and_gets_need_no_call_by_the_owner() {
    for memory in KINDS.into_iter().chain(["cuda-managed", "cuda-async,cuda-last"]) {
        for fault in ["", "no-import", "no-export"] {
            run(&machine(), memory, fault, "shared_gpu_owner_makes_no_call");
        }
    }
}

#[test]
fn a_stopped_owner_holds_nothing_else_up() {
    KINDS.into_iter().for_each(|memory| run(&machine(), memory, "", "shared_gpu_owner_is_stopped"));
}

#[test]
fn a_failure_or_a_close_ends_what_the_owner_helps_with() {
    for memory in ["cuda-vmm", "cuda-async"] {
        passes(machine().suite("all", memory).args(["--max-size", "3000000", "failure_*", "*close*"]));
    }
}

#[test]
fn an_idle_peer_unmaps_what_its_owner_has_freed() {
    let [plain, chunks] = ["cuda", "cuda-vmm,cuda"].map(|memory| {
        let machine = machine();
        run(&machine, memory, "", "shared_gpu_memory_is_freed_under_an_idle_peer");
        machine
    });
    assert_eq!(["import", "unmap"].map(|event| plain.count(event)), [1, 1]);
    assert_eq!(["chunk-create", "chunk-import", "chunk-free"].map(|event| chunks.count(event)), [2, 2, 4]);
}

#[test]
fn scattered_blocks_take_few_launches_and_stay_off_the_host() {
    for memory in KINDS {
        for way in ["get", "put", "tag"] {
            let machine = machine();
            passes(
                machine
                    .suite("all", memory)
                    .env("BLOCK_SIZE", "9000")
                    .arg(format!("shared_gpu_blocks_by_{way}")),
            );
            let [launches, loads, stores] = ["launch", "load", "store"].map(|event| machine.count(event));
            println!("{memory} by {way}: {launches} launches");
            assert!(
                launches <= 16 && loads + stores == 0,
                "{memory} by {way}: {launches}, {loads}, {stores}"
            );
        }
    }
}

#[test]
fn blocks_also_move_where_the_driver_cannot_compile_the_kernel() {
    let machine = machine();
    let mut suite = machine.suite("all", "cuda,cuda-async");
    passes(
        suite.env("GPU_DOUBLE_FAULTS", "no-compiler").env("BLOCK_SIZE", "4999").arg("shared_gpu_blocks_*"),
    );
}

#[test]
fn runs_of_puts_and_gets_keep_their_order() {
    for memory in KINDS.into_iter().chain(["cuda-vmm,cuda", "cuda,cuda-managed"]) {
        run(&machine(), memory, "", "shared_gpu_runs_*");
    }
    run(&machine(), "cuda", "no-import", "shared_gpu_runs_*");
}

#[test]
fn a_run_of_gets_comes_as_messages_if_the_owners_thread_cannot_copy() {
    let machine = machine();
    let mut suite = machine.suite("all", "cuda-async");
    suite.env("GPU_DOUBLE_FAULTS", "no-stream-for-threads").env("BLOCK_SIZE", "999");
    passes(suite.arg("shared_gpu_blocks_by_get"));
    assert!(machine.count("load") >= 8192);
}
