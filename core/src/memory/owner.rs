//! Single copies to and from the regions of another process on this host, which need no lane and no call by it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Direction, Naming, PeerCopy, SingleCopy, Status, log};

use super::roster::Seat;
use super::{RosterName, Span};

/// Far less than it takes for a process to die and its id to come round again.
pub const PROOF_LIFETIME: Duration = Duration::from_millis(1);

pub struct Owner {
    copier: Arc<dyn SingleCopy>,
    process: u32,
    roster: RosterName,
    /// Taken at the first copy.
    seat: Option<Seat>,
    pub has_failed: bool,
    proven_at: Option<Instant>,
}

impl Owner {
    pub fn new(copier: &Arc<dyn SingleCopy>, process: u32, roster: RosterName) -> Option<Self> {
        let (seat, has_failed, proven_at) = Default::default();
        (copier.naming() == Naming::Process).then(|| Self {
            copier: copier.clone(),
            process,
            roster,
            seat,
            has_failed,
            proven_at,
        })
    }

    /// Copies within a region, if that lives. `None` if the process is out of reach.
    pub fn copy(&mut self, direction: Direction, local: Span, region: u64, address: u64) -> Option<Status> {
        if self.seat.is_none() && !self.has_failed {
            self.seat = Seat::take(self.process, self.roster);
            self.has_failed = self.seat.is_none();
        }
        let (seat, now) = (self.seat.as_mut()?, Instant::now());
        let copy = |direction, local, remote, length| {
            let copy = PeerCopy { direction, pid: self.process as i32, cookie: 0, local, remote, length };
            // SAFETY: the local bytes are lent for the call, and the remote ones are the proof or are claimed.
            unsafe { self.copier.copy(&copy) }
        };
        if self.proven_at.is_none_or(|then| now - then > PROOF_LIFETIME) {
            let (home, serial) = seat.proof();
            let mut found = !serial;
            copy(Direction::FromPeer, (&raw mut found).cast(), home, size_of_val(&found));
            if found != serial {
                let (name, process) = (self.copier.name(), self.process);
                log!(Diag, "{name} cannot reach process {process}; puts need its calls");
                (self.seat, self.has_failed) = (None, true);
                return None;
            }
            self.proven_at = Some(now);
        }
        let copied = seat.claiming(region, || copy(direction, local.start(), address, local.len()));
        copied.map_or(Some(Status::INVALID_ADDR), |status| (status == Status::OK).then_some(status))
    }
}
