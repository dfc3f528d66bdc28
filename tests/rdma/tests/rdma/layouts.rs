use std::fs;
use std::process::Command;

use testkit::{Finished, Run, scratch};
use ucx_ib::layout::Fact;

fn have_compiler_check(header: &str, facts: &[Fact]) -> Finished {
    let assertions =
        facts.iter().map(|(c, value)| format!("_Static_assert(({c}) == {value}, \"{c} is {value}\");\n"));
    let folder = scratch();
    let source = folder.path().join("facts.c");
    fs::write(&source, format!("#include <{header}>\n{}", assertions.collect::<String>())).unwrap();
    Command::new("cc").arg("-fsyntax-only").arg(source).finish()
}

#[test]
fn every_declaration_agrees_with_the_installed_headers() {
    have_compiler_check("infiniband/verbs.h", &ucx_ib::verbs::sys::facts()).success();
    have_compiler_check("infiniband/mlx5dv.h", &ucx_ib_mlx5::sys::facts()).success();
    have_compiler_check("infiniband/efadv.h", &ucx_ib_efa::sys::facts()).success();
    have_compiler_check("rdma/rdma_cma.h", &ucx_rdmacm::sys::facts()).success();
}

#[test]
fn a_misplaced_field_is_caught() {
    mod wrong {
        ucx_ib::c_layout! {
            const { IBV_QPT_RC: u32 = 2; }
            struct ibv_sge { addr: u64, lkey: u32, length: u32, }
        }
    }
    let outcome = have_compiler_check("infiniband/verbs.h", &wrong::facts()).failure();
    assert!(outcome.stderr.contains("offsetof(struct ibv_sge, lkey) is 8"), "{outcome}");
}
