use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use ucx_pack::cli::Cli;
use ucx_pack::commands;

/// glibc 2.36 does not reuse the aligned blocks of deflate, and so grows with each package.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let printed = |report: String| match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    };
    match commands::run(&Cli::parse()).and_then(printed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
