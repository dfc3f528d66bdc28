//! Cross memory attach: the kernel copies straight from one process's buffer to another's.

use std::{fs, io};

use libc::{c_ulong, iovec};
use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{Direction, PeerCopy, Plugin, Result, SingleCopy, Status, choice, fail, log, settings};

const PREFIXES: &[&str] = &["CMA_"];

choice! {
    enum Tracer { Launcher = "launcher", Any = "any", Keep = "keep" }
}

settings! {
    struct Options {
        /// Where Yama's `ptrace_scope` is 1, which processes of the same user may reach this one's memory:
        /// the `launcher` (this process's parent) and its descendants, or `any`. `keep` leaves the choice to
        /// the program.
        ptracer: Tracer = "PTRACER", "launcher";
    }
}

pub struct Cma;

impl Plugin for Cma {
    fn settings(&self) -> Vec<Declaration> {
        Options::declare(PREFIXES)
    }

    fn single_copy(&self, settings: &Settings) -> Result<Option<Box<dyn SingleCopy>>> {
        let options = Options::read(settings, PREFIXES)?;
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        match scope.trim() {
            "1" => admit(options.ptracer),
            // The capability that scope 2 asks for is as good as root.
            // SAFETY: geteuid has no preconditions.
            "2" if unsafe { libc::geteuid() } == 0 => {}
            scope @ ("2" | "3") => fail!(
                NO_DEVICE,
                "kernel.yama.ptrace_scope is {scope}, which forbids copies between processes; 0 and 1 allow them"
            ),
            _ => {}
        }
        copy_within_this_process()?;
        Ok(Some(Box::new(Cma)))
    }
}

fn admit(tracer: Tracer) {
    let process = match (tracer, std::os::unix::process::parent_id()) {
        (Tracer::Any, _) => libc::PR_SET_PTRACER_ANY,
        // 0 is a parent outside our PID namespace. 1 is no launcher: every process descends from it.
        (Tracer::Keep, _) | (Tracer::Launcher, 0 | 1) => return,
        (Tracer::Launcher, parent) => parent.into(),
    };
    // SAFETY: this option takes no pointers.
    if unsafe { libc::prctl(libc::PR_SET_PTRACER, process, 0, 0, 0) } != 0 {
        log!(Diag, "cma: peers may be unable to reach this process: {}", io::Error::last_os_error());
    }
}

/// Finds out whether the kernel and the seccomp filter allow the call at all.
pub fn copy_within_this_process() -> Result<()> {
    let (source, mut destination) = (1u8, 0u8);
    let copy = PeerCopy {
        direction: Direction::FromPeer,
        pid: std::process::id() as i32,
        cookie: 0,
        local: &raw mut destination,
        remote: (&raw const source).expose_provenance() as u64,
        length: 1,
    };
    // SAFETY: both bytes are ours.
    if let Err(error) = unsafe { copy_all(&copy) } {
        fail!(
            NO_DEVICE,
            "process_vm_readv is refused: {error}; in a container, allow it in the seccomp profile"
        );
    }
    Ok(())
}

type Call = unsafe extern "C" fn(i32, *const iovec, c_ulong, *const iovec, c_ulong, c_ulong) -> isize;

fn system_call(direction: Direction) -> Call {
    match direction {
        Direction::FromPeer => libc::process_vm_readv,
        Direction::ToPeer => libc::process_vm_writev,
    }
}

/// # Safety
/// As for [`SingleCopy::copy`].
pub unsafe fn copy_all(copy: &PeerCopy) -> io::Result<()> {
    let (call, mut done) = (system_call(copy.direction), 0);
    // One call moves at most 2 GiB, and stops early at a page that it cannot reach.
    while done < copy.length {
        let iov_len = copy.length - done;
        let local = iovec { iov_base: copy.local.wrapping_add(done).cast(), iov_len };
        let remote = iovec { iov_base: copy.remote.wrapping_add(done as u64) as *mut _, iov_len };
        // SAFETY: the caller's promise covers the local bytes, and the kernel checks the remote ones.
        match unsafe { call(copy.pid, &local, 1, &remote, 1, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(io::Error::from_raw_os_error(libc::EFAULT)),
            copied => done += copied as usize,
        }
    }
    Ok(())
}

/// Makes as many of the copies as one call will, and returns how many bytes that was. The kernel pins and releases the
/// pages of one after another, which keeps them in order on every processor.
///
/// # Safety
/// As for [`SingleCopy::copy_list`].
unsafe fn copy_some(copies: &[PeerCopy]) -> usize {
    let Some(first) = copies.first() else { return 0 };
    let run = |start: *mut u8, iov_len| iovec { iov_base: start.cast(), iov_len };
    let runs = copies.iter().map(|it| (run(it.local, it.length), run(it.remote as *mut u8, it.length)));
    let (local, remote): (Vec<_>, Vec<_>) = runs.unzip();
    let (call, count) = (system_call(first.direction), copies.len() as _);
    // SAFETY: the caller's promise covers the local bytes, and the kernel checks the remote ones.
    unsafe { call(first.pid, local.as_ptr(), count, remote.as_ptr(), count, 0) }.max(0) as usize
}

impl SingleCopy for Cma {
    fn name(&self) -> &str {
        "cma"
    }

    unsafe fn copy(&self, copy: &PeerCopy) -> Status {
        // SAFETY: the caller's promise.
        let Err(error) = (unsafe { copy_all(copy) }) else { return Status::OK };
        log!(Diag, "cma: cannot reach the memory of process {}: {error}", copy.pid);
        Status::from(&error)
    }

    unsafe fn copy_list(&self, copies: &[PeerCopy]) -> Status {
        for copies in copies.chunks(libc::UIO_MAXIOV as usize) {
            // SAFETY: the caller's promise.
            let mut done = unsafe { copy_some(copies) };
            // Each that is left, alone, either works or says why not.
            for copy in copies {
                let is_whole = done >= copy.length;
                done = done.saturating_sub(copy.length);
                // SAFETY: the caller's promise.
                if !is_whole && let Err(status) = unsafe { self.copy(copy) }.check() {
                    return status;
                }
            }
        }
        Status::OK
    }
}
