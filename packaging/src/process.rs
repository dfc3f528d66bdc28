//! Runs other programs, and reports progress.

use std::cmp::Reverse;
use std::fmt::Display;
use std::io;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::thread;

use anyhow::{Context, Result, ensure};

/// Announces a step on standard error, in cargo's style.
pub fn progress(verb: &str, what: impl Display) {
    eprintln!("{verb:>12} {what}");
}

pub fn command_line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> =
        words.map(|word| word.to_string_lossy().chars().take(200).collect::<String>()).collect();
    words.join(" ")
}

pub fn cannot_start(command: &Command) -> String {
    format!("cannot run {}; is it installed?", command.get_program().display())
}

/// Runs a command to its end. Its output goes to standard error, which keeps ours clean for `--json`.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(io::stderr()).status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "`{}` failed ({status})", command_line(command));
    Ok(())
}

pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| cannot_start(command))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{}` failed: {}", command_line(command), errors.trim());
    Ok(output.stdout)
}

pub fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output(command)?).trim().to_owned())
}

pub fn succeeds(command: &mut Command) -> bool {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|it| it.success())
}

pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs two jobs that each go through `size` bytes, side by side if that pays.
pub fn join<A: Send, B>(size: u64, first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    if size < 1 << 18 {
        return (first(), second());
    }
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

/// Maps `items` on up to eight cores, keeping their order. The limit bounds the compressors' memory. The
/// heaviest start first, so that no core is left with one of them at the end.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    weight: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let mut queue: Vec<_> = items.iter().zip(&mut results).collect();
    queue.sort_by_cached_key(|(item, _)| Reverse(weight(item)));
    let queue = Mutex::new(queue.into_iter());
    let drain = || {
        while let Some((item, result)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            *result = Some(work(item));
        }
    };
    thread::scope(|scope| {
        (1..cores().min(8).min(items.len())).for_each(|_| drop(scope.spawn(drain)));
        drain();
    });
    results.into_iter().flatten().collect()
}
