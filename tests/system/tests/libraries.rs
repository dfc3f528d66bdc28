//! The four libraries, as the dynamic linker sees them.

use std::collections::BTreeSet;
use std::process::Command;

use testkit::{Run, Tree, compile};
use ucx_capi_generate::Api;
use ucx_system_tests::{exports, source};

#[test]
fn libucp_exports_what_the_symbol_page_lists_and_nothing_else() {
    let items = Api::read().unwrap().0.into_iter();
    let listed: BTreeSet<String> = items.filter(|item| item.is_exported()).map(|item| item.name).collect();
    assert_eq!(exports(&Tree::staged().lib().join("libucp.so.0")), listed);
}

#[test]
fn the_other_libraries_are_empty_and_find_libucp_beside_them() {
    let tree = Tree::staged();
    for name in ["libucs.so.0", "libuct.so.0", "libucm.so.0"] {
        let library = tree.lib().join(name);
        assert_eq!(exports(&library), BTreeSet::new());
        let dynamic = Command::new("readelf").arg("-d").arg(&library).env("LC_ALL", "C").succeed();
        assert!(dynamic.contains(&format!("soname: [{name}]")), "{dynamic}");
        let found = Command::new("ldd").arg(&library).env_remove("LD_LIBRARY_PATH").succeed();
        assert!(found.contains(&format!("libucp.so.0 => {}/libucp.so.0", tree.lib().display())), "{found}");
    }
}

#[test]
fn libucp_can_be_loaded_used_and_unloaded_again_and_again() {
    let tree = Tree::staged();
    let include = format!("-I{}/include", tree.root().display());
    let program = compile("cc", "reload", &[source("reload.c")], &[&include, "-ldl", "-pthread"]);
    for transports in ["all", "tcp"] {
        tree.command(&program).env("UCX_TLS", transports).succeed();
    }
}
