//! The `ucs_*` services. A program prints what it gets from them, and the C original says what is right.

use std::path::PathBuf;

use testkit::{Finished, Run, Tree};
use ucx_system_tests::{conda, source};

fn original() -> Tree {
    Tree::at(conda("ucx=1.22.0"))
}

fn build(name: &str, headers: &Tree, whose: &str) -> PathBuf {
    // The original's headers do not pass our warnings, and its libraries need others beside them.
    let system = format!("-isystem{}/include", headers.root().display());
    let flags = [&system, "-Wl,--allow-shlib-undefined"];
    headers.compile(&format!("{whose}-{name}"), &[source(&format!("services/{name}.c"))], &flags)
}

/// Runs a program on the original, the same binary on this library, and then one built on our headers.
/// All print the same, and the last run is returned.
#[track_caller]
fn agrees(name: &str, environment: &[(&str, &str)]) -> Finished {
    let (ours, theirs) = (Tree::staged(), original());
    let run = |tree: &Tree, program: &PathBuf| {
        tree.command(program)
            .env("UCX_LOG_FILE", "stderr")
            .envs(environment.iter().copied())
            .finish()
            .success()
    };
    let prebuilt = build(name, &theirs, "their");
    let expected = run(&theirs, &prebuilt).stdout;
    assert_ne!(expected, "");
    let runs = [prebuilt, build(name, &ours, "our")].map(|program| run(&ours, &program));
    for run in &runs {
        let differences: Vec<_> =
            run.stdout.lines().zip(expected.lines()).filter(|(ours, theirs)| ours != theirs).collect();
        assert_eq!(differences, [], "{}", run.stderr);
        assert_eq!(run.stdout, expected);
    }
    let [_, rebuilt] = runs;
    rebuilt
}

#[test]
fn strings() {
    agrees("strings", &[]);
}

#[test]
fn locks() {
    assert!(agrees("locks", &[]).stdout.starts_with("40000 40000\n"));
}

#[test]
fn handlers_take_over_the_log_until_they_are_removed() {
    let run = agrees("log", &[]);
    assert!(run.stdout.contains("the library's own warning: 1\n"), "{run}");
    assert!(run.stderr.ends_with("DEBUG guest: 100% logged\n") && run.stderr.lines().count() == 1, "{run}");
}
