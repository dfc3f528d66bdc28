//! The `ucs_*` services. A program prints what it gets from them, and the C original says what is right.

use std::fs;
use std::path::PathBuf;

use testkit::{Finished, Run, Tree, scratch};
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
        assert_eq!(differences, []);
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

#[test]
fn settings_come_from_defaults_files_variables_and_calls() {
    let folder = scratch();
    let file = "UCC_TL_BIG=11\nUCC_TL_COUNT=12\nUCC_IN_PATH=/file\n";
    fs::write(folder.path().join("ucx.conf"), file).unwrap();
    let environment = [
        ("UCX_CONFIG_DIR", folder.path().to_str().unwrap()),
        ("UCC_TL_COUNT", "13"),
        ("UCC_LOG_LEVEL", "info"),
        ("UCC_IN_DEPTH", "4"),
        ("UCC_TL_OLD_NUMBER", "0x20"),
        ("UCC_TL_SIZE", "1m"),
        ("APP_UCC_TL_SIZE", "2m"),
        ("UCC_TL_ALLOWED", "^x,y"),
        ("UCC_TL_COLOURS", "blue,red"),
    ];
    let run = agrees("config", &environment);
    assert!(run.stdout.contains("UCC_TL_COUNT=13\nUCC_TL_BIG=11\n"), "{run}");
    assert!(run.stderr.contains(r#"UCC_TL_SIZES is "1k,much", but must be: a list"#), "{run}");
}

#[test]
fn tables_of_old_releases_are_refused() {
    let tree = Tree::staged();
    let program = tree.compile("old-tables", &[source("services/old_tables.c")], &["-std=gnu11"]);
    let run = tree.command(program).finish().success();
    assert_eq!(run.stderr.matches("UCC_* must be built against UCX 1.17 or later").count(), 2, "{run}");
}

#[test]
fn a_bitmap_of_32_bits_leaves_its_neighbour_alone() {
    let tree = Tree::staged();
    tree.command(build("narrow_bitmap", &tree, "our")).succeed();
}

#[test]
fn memory_pools() {
    let run = agrees("pools", &[]);
    assert_eq!(run.stderr.matches("ends with 1 of its objects in use").count(), 1, "{run}");
}

#[test]
fn classes_and_lists() {
    assert!(agrees("classes", &[]).stdout.contains(" +1 +2 +3 -2 of 3 -1 of 3: -15\n"));
}

#[test]
fn page_tables_and_registration_caches() {
    agrees("regions", &[]);
}

#[test]
fn marks_of_another_library_reach_the_profile() {
    let (tree, folder) = (Tree::staged(), scratch());
    for program in [build("profile", &original(), "their"), build("profile", &tree, "our")] {
        let file = folder.path().join(program.file_name().unwrap());
        tree.command(&program).arg("0").arg(&file).succeed();
        assert!(!file.exists());
        tree.command(&program).arg("3").arg(&file).succeed();
        let profile = fs::read_to_string(&file).unwrap();
        for total in ["total\touter\t3\t", "total\trequest\t3\t", "total\ttwice\t6\t"] {
            assert!(profile.contains(total), "{profile}");
        }
        assert_eq!(profile.matches("\nspan\t").count(), 12, "{profile}");
        assert!(tree.tool("ucx_read_profile").arg(&file).succeed().contains("twice"));
    }
}

#[test]
fn libm_comes_along_for_libraries_that_forget_to_name_it() {
    let tree = Tree::staged();
    assert!(tree.command("ldd").arg(tree.lib().join("libucs.so.0")).succeed().contains("libm.so.6"));
}
