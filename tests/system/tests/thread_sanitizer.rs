//! The conformance suite under ThreadSanitizer, with the library and Rust's standard library instrumented.
//! It sees one process at a time: the memory that processes share is left to `tests/loom`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use testkit::{Run, Tree, workspace};
use ucx_system_tests::{conda, passes, rebuilt};

/// The cases with several threads, and those that keep the library's own threads busy.
const THREADED: &[&str] = &["thread_*", "wakeup_*", "listener_*", "--max-size=300000"];
/// The sanitizer itself takes signals, replaces `mmap`, and allows no new thread after a fork.
const WHOLE_SUITE: &[&str] = &["--skip=guest_*", "--max-size=3000000"];

fn rustc(arguments: &[&str]) -> String {
    Command::new("rustc").args(arguments).succeed().trim().to_owned()
}

/// Locks that the sanitizer cannot see would look like races, so the standard library is compiled too.
fn sanitized_tree() -> Tree {
    let version = rustc(&["--version"]);
    let sources = conda(&format!("rust-src={}", version.split(' ').nth(1).unwrap()));
    let library = sources.join("lib/rustlib/src/rust/library");
    let settings = [
        ("RUSTFLAGS", "-Zsanitizer=thread -Zexternal-clangrt"),
        ("RUSTC_BOOTSTRAP", "1"),
        ("CARGO_UNSTABLE_BUILD_STD", "std"),
        // Cargo's only way to take the sources from outside the toolchain.
        ("__CARGO_TESTS_ONLY_SRC_ROOT", library.to_str().unwrap()),
    ];
    rebuilt("thread-sanitized", workspace(), &settings)
}

/// GCC's runtime is too old for Rust's code, so the suite is linked with Rust's. `-Wp` keeps GCC from adding its own.
fn sanitized_suite() -> PathBuf {
    let runtime = format!("{}/librustc-stable_rt.tsan.a", rustc(&["--print", "target-libdir"]));
    let runtime = format!("-Wl,--whole-archive,{runtime},--no-whole-archive");
    let flags = ["-Wp,-fsanitize=thread", &runtime, "-rdynamic", "-lm"];
    Tree::staged().conformance_suite_with("thread-sanitized-conformance", &flags)
}

#[test]
fn no_threads_race() {
    let (tree, suite) = (sanitized_tree(), sanitized_suite());
    let imports = Command::new("nm").args(["-D", "-u"]).arg(tree.lib().join("libucp.so.0")).succeed();
    assert!(imports.contains("__tsan_write8"), "the library is not instrumented");
    let cases = if env::var_os("SANITIZE_LIBRARY").is_some() { WHOLE_SUITE } else { THREADED };
    for (transports, cases) in [("all", cases), ("tcp", cases), ("all", &["busy_*", "--max-size=300000"])] {
        let mut command = tree.command("setarch");
        command.arg("-R").arg(&suite).args(cases);
        passes(command.env("UCX_TLS", transports).env("TSAN_OPTIONS", "halt_on_error=1"));
    }
}
