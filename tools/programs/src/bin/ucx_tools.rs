//! The tools of the base package, as one program that is installed under each tool's name. They share the
//! whole core, which is then optimised and shipped once.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use ucx_tools::{daemon, info, io_demo, perftest, read_profile, start};

type Main = fn(Vec<OsString>) -> ExitCode;

const TOOLS: [(&str, Main); 5] = [
    ("io_demo", |arguments| start(io_demo::run, arguments)),
    ("ucx_info", |arguments| start(|cli| info::run(cli, env!("UCX_COMMIT")), arguments)),
    ("ucx_perftest", |arguments| {
        start(|cli| perftest::run(cli, &arguments, ucx_programs::run), arguments.clone())
    }),
    ("ucx_perftest_daemon", |arguments| start(daemon::run, arguments)),
    ("ucx_read_profile", |arguments| start(read_profile::run, arguments)),
];

/// A copy such as `ucx_perftest.old` is still that tool.
fn find(program: &OsString) -> Option<Main> {
    let name = Path::new(program).file_name()?.to_string_lossy();
    TOOLS.iter().rfind(|(tool, _)| name.starts_with(tool)).map(|&(_, main)| main)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    for (position, word) in arguments.iter().enumerate().take(2) {
        if let Some(main) = find(word) {
            return main(arguments[position..].to_vec());
        }
    }
    eprintln!("usage: ucx_tools TOOL [ARGUMENTS], with one of {}", TOOLS.map(|(name, _)| name).join(", "));
    ExitCode::from(2)
}
