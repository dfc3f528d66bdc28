//! Background threads that stay out of the application's way.

use std::mem::MaybeUninit;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use crate::Generation;

const STACK_SIZE: usize = 256 << 10;
/// What a program's own threads have, and so what a vendor's driver may use.
const DRIVER_STACK_SIZE: usize = 8 << 20;
const TIME_SLICE_NS: u64 = 100_000;

/// Starts a thread that receives no signals, and that can preempt a busy rank on the same core.
pub fn spawn_service(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn(name, STACK_SIZE, body)
}

/// Like [`spawn_service`], for a thread that calls a vendor's driver.
pub fn spawn_driver_service(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn(name, DRIVER_STACK_SIZE, body)
}

/// A service thread that does its task again and again, until this is dropped.
pub struct Periodic {
    running: Option<(Sender<()>, JoinHandle<()>)>,
    maker: Generation,
}

impl Periodic {
    pub fn start(
        name: &str,
        interval: Duration,
        mut task: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = spawn_driver_service(name, move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                task();
            }
        })?;
        Ok(Self { running: Some((stop, thread)), maker: Generation::current() })
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        match self.running.take() {
            Some((stop, thread)) if self.maker.is_current() => {
                drop(stop);
                let _ = thread.join();
            }
            parents => std::mem::forget(parents),
        }
    }
}

fn spawn(name: &str, stack_size: usize, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mut all = MaybeUninit::uninit();
    let mut previous = MaybeUninit::uninit();
    // SAFETY: sigfillset initialises `all` before it is read. The new thread inherits this mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.into()).stack_size(stack_size).spawn(|| {
        ask_for_short_slices();
        body();
    });
    // SAFETY: the first pthread_sigmask initialised `previous`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut()) };
    spawned
}

/// Since Linux 6.12 a waking thread with a shorter slice preempts the running one. Older kernels ignore it.
fn ask_for_short_slices() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: zero is valid for every field, and both calls get a structure of the size that they are told.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = TIME_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
