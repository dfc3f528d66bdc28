//! Where settings come from, as `ucx_info` sees it.

use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Run, Tree, scratch};

use crate::{assert_fails_with, tool};

fn write(folder: &Path, text: &str) -> String {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("ucx.conf"), text).unwrap();
    folder.join("ucx.conf").display().to_string()
}

fn line_of(command: &mut Command, name: &str) -> String {
    command.succeed().lines().find_map(|line| line.strip_prefix(name)).unwrap().to_owned()
}

/// Makes it another user's file.
fn give_away(file: &Path, mode: &str) {
    let mut change = Command::new("sh");
    change.args(["-c", r#"chown 54321 "$0" && chmod "$1" "$0""#]).arg(file).arg(mode);
    if !change.finish().status.success() {
        testkit::wrapped(&["sudo", "-n"], &change).succeed();
    }
}

#[test]
fn the_user_of_a_set_uid_program_chooses_neither_code_nor_files() {
    // Not in /tmp, which is often mounted nosuid.
    let (tree, folder) = (Tree::staged(), testkit::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let program = folder.path().join("ucx_info");
    Command::new("cp").arg(tree.root().join("bin/ucx_info")).arg(&program).succeed();
    give_away(&program, "4755");
    let mut info = tree.command(&program);
    info.arg("-c").env("UCX_MODULE_DIR", "/tmp").env("UCX_LOG_FILE", "/tmp/log").env("UCX_NUM_EPS", "3");
    let settings = info.succeed();
    for line in ["UCX_MODULE_DIR=", "UCX_LOG_FILE=", "UCX_NUM_EPS=3"] {
        assert!(settings.lines().any(|other| other == line), "{settings}");
    }
}

#[test]
fn later_places_win() {
    let (tree, scratch) = (Tree::staged().copy(), scratch());
    let [home, chosen, current] = ["home", "chosen", "current"].map(|name| scratch.path().join(name));
    fs::create_dir(&current).unwrap();
    let mut info = tool(&tree, "ucx_info -c --origin");
    info.env("HOME", &home).env("UCX_CONFIG_DIR", &chosen).current_dir(&current);
    assert_eq!(line_of(&mut info, "UCX_NUM_EPS="), "auto  # default");
    for (value, folder) in [tree.root().join("etc/ucx"), home, chosen, current.clone()].iter().enumerate() {
        let file = write(folder, &format!("\nUCX_NUM_EPS={value}\n"));
        let file = if *folder == current { "./ucx.conf" } else { &file };
        assert_eq!(line_of(&mut info, "UCX_NUM_EPS="), format!("{value}  # {file}:2"));
    }
    assert_eq!(line_of(info.env("UCX_NUM_EPS", "9"), "UCX_NUM_EPS="), "9  # $UCX_NUM_EPS");
}

#[test]
fn a_section_can_name_this_machine() {
    let (tree, folder) = (Tree::staged(), scratch());
    let vendor = line_of(&mut tool(&tree, "ucx_info -s"), "# CPU vendor: ").to_lowercase();
    write(
        folder.path(),
        &format!("[a]\nCPU vendor={vendor}*\nUCX_NUM_EPS=1\n[b]\nCPU model=none\nUCX_NUM_EPS=2"),
    );
    assert_eq!(line_of(tool(&tree, "ucx_info -c").env("HOME", folder.path()), "UCX_NUM_EPS="), "1");
}

#[test]
fn the_current_folder_cannot_choose_code_nor_speak_for_another_user() {
    let (tree, folder) = (Tree::staged(), scratch());
    let file = write(folder.path(), "UCX_MODULE_DIR=/tmp\nUCX_NUM_EPS=3\n");
    let mut info = tool(&tree, "ucx_info -c");
    let finished = info.current_dir(folder.path()).finish().success();
    assert!(finished.stdout.contains("\nUCX_MODULE_DIR=\n") && finished.stdout.contains("\nUCX_NUM_EPS=3\n"));
    assert!(finished.stderr.contains("./ucx.conf:1: UCX_MODULE_DIR is ignored"), "{finished}");

    give_away(Path::new(&file), "644");
    let finished = info.finish().success();
    assert!(finished.stdout.contains("\nUCX_NUM_EPS=auto\n") && finished.stderr.contains("another user"));
}

#[test]
fn bad_values_and_names_are_explained() {
    let (tree, folder) = (Tree::staged(), scratch());
    let file = write(folder.path(), "# sizes\nUCX_UNEXPECTED_BUDGET=12Q\n");
    let cause = format!("{file}:2: UCX_UNEXPECTED_BUDGET is \"12Q\", but must be auto, or a size");
    assert_fails_with(tool(&tree, "ucx_info -d").env("HOME", folder.path()).finish(), &cause);

    write(folder.path(), &"# padding\n".repeat(200_000));
    assert_fails_with(tool(&tree, "ucx_info -c").env("HOME", folder.path()).finish(), "longer than 1 MiB");

    let finished = tool(&tree, "ucx_info -c").env("UCX_TSL", "tcp").finish().success();
    assert!(finished.stderr.trim_end().ends_with("UCX_TSL is not a setting; did you mean UCX_TLS?"));
}

#[test]
fn the_log_goes_where_it_is_told() {
    let (tree, folder) = (Tree::staged(), scratch());
    let mut info = tool(&tree, "ucx_info -c");
    info.env("UCX_TSL", "tcp").env("UCX_LOG_FILE", folder.path().join("%e.log"));
    assert_eq!(info.env("UCX_LOG_LEVEL", "error").finish().success().stderr, "");
    assert_eq!(info.env("UCX_LOG_LEVEL", "warn").finish().success().stderr, "");
    let log = fs::read_to_string(folder.path().join("ucx_info.log")).unwrap();
    assert!(log.lines().count() == 1 && log.contains("UCX  WARN  $UCX_TSL"), "{log}");
}

#[test]
fn a_full_log_starts_afresh_and_keeps_so_many_old_files() {
    let (tree, folder) = (Tree::staged(), scratch());
    for number in 0..5 {
        let mut info = tool(&tree, "ucx_info -c");
        info.env("UCX_LOG_FILE", format!("file:{}/log", folder.path().display()));
        info.env("UCX_LOG_FILE_SIZE", "200").env("UCX_LOG_FILE_ROTATE", "2");
        info.env("UCX_NUM_EPS", format!("{number}x")).succeed();
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    for (file, number) in [("log", 4), ("log.1", 3), ("log.2", 2)] {
        let log = fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(log.lines().count() == 1 && log.ends_with(&format!("; using {number}\n")), "{file}: {log}");
    }
}

#[test]
fn settings_other_than_the_list_of_transports_turn_things_off() {
    let tree = Tree::staged();
    let endpoint = |settings: &[(&str, &str)]| {
        tool(&tree, "ucx_info -e -u t -P intra").envs(settings.iter().copied()).finish().success()
    };
    assert!(endpoint(&[]).stdout.contains("single-copy over cma"));
    assert!(endpoint(&[("UCX_MODULES", "^cm*")]).stdout.contains("pipelined over posix"));
    assert!(endpoint(&[("UCX_SHM_DEVICES", "")]).stdout.contains("eager over tcp/lo"));
    assert!(endpoint(&[("UCX_NET_DEVICES", "lo,nic9")]).stderr.contains("nic9"));
    assert_eq!(endpoint(&[("UCX_NET_DEVICES", "lo,nic9"), ("UCX_WARN_INVALID_CONFIG", "n")]).stderr, "");
}
