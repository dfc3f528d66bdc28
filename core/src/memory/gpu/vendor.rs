//! One vendor's GPUs, and how far their copies have come.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use ucx_plugin_api::{Accelerator, Copies, CpuCopy, Location, Progress, Status, Ticket};

use super::handles::GpuRegistrations;

/// What `UCX_TLS` allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permit {
    /// The memory is only recognised, so that it gets an error and not a fault.
    Nothing,
    Copies,
    /// Processes may also reach each other's memory.
    Sharing,
}

pub(crate) struct Gpu {
    pub(super) registrations: GpuRegistrations,
    pub(super) cpu_copies: Vec<Box<dyn CpuCopy>>,
    pub(super) accelerator: Arc<dyn Accelerator>,
    pub permit: Permit,
    /// What the last poll has found.
    ended: AtomicU64,
    failed: AtomicU64,
    /// An atomic is a copy out and a copy in, under this lock.
    pub(super) atomics: Mutex<()>,
}

impl Gpu {
    pub fn new(accelerator: Box<dyn Accelerator>, cpu_copies: Vec<Box<dyn CpuCopy>>, permit: Permit) -> Self {
        let (accelerator, (ended, failed, atomics)) = (Arc::from(accelerator), Default::default());
        let registrations = GpuRegistrations::new(Arc::clone(&accelerator));
        Self { registrations, cpu_copies, accelerator, permit, ended, failed, atomics }
    }

    pub fn accelerator(&self) -> &Arc<dyn Accelerator> {
        &self.accelerator
    }

    pub fn poll(&self) {
        let progress = self.accelerator.poll();
        self.failed.fetch_max(progress.failed.0, Release);
        self.ended.fetch_max(progress.ended.0, Release);
    }

    /// How the copies have ended, as far as the last poll has found.
    pub(super) fn outcome(&self, copies: Copies) -> Option<Result<(), Status>> {
        let ended = Ticket(self.ended.load(Acquire));
        copies.outcome(Progress { ended, failed: Ticket(self.failed.load(Acquire)) })
    }

    pub(super) fn wait(&self, copies: Copies) -> Result<(), Status> {
        loop {
            match self.outcome(copies) {
                Some(outcome) => return outcome,
                None => self.poll(),
            }
        }
    }

    /// At least one side is on the host.
    ///
    /// # Safety
    /// As for [`Accelerator::copy`].
    pub unsafe fn copy(&self, to: &Location, from: &Location, length: usize) -> Result<Ticket, Status> {
        // SAFETY: the caller's contract.
        unsafe {
            if to.is_host() && from.is_host() {
                to.pointer().copy_from(from.pointer(), length);
            } else if !self.cpu_copies.iter().any(|copier| copier.copy(to, from, length)) {
                return self.accelerator.copy(to, from, length);
            }
        }
        Ok(Ticket::default())
    }
}
