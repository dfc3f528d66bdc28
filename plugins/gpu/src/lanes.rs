//! A lane for each context in use, and the tickets of their copies.

use std::sync::Arc;

use ucx_plugin_api::{Progress, Result, Status, Ticket, log};

use crate::Options;
use crate::driver::Driver;
use crate::lane::Lane;

/// What all parts of an accelerator read.
pub struct Setup<D> {
    pub driver: D,
    pub options: Options,
}

pub struct Lanes<D: Driver> {
    lanes: Vec<Lane<D::Queue>>,
    issued: Ticket,
    /// What the last poll has found.
    progress: Progress,
    pub setup: Arc<Setup<D>>,
}

impl<D: Driver> Lanes<D> {
    pub fn new(setup: Arc<Setup<D>>) -> Self {
        Self { lanes: Vec::new(), issued: Ticket::default(), progress: Progress::default(), setup }
    }

    /// The context's lane, a ticket for a copy on it, and the driver.
    pub fn open(&mut self, context: u64) -> Result<(&mut Lane<D::Queue>, Ticket, &D), Status> {
        let Setup { driver, options } = &*self.setup;
        let known = self.lanes.iter().position(|lane| lane.context == context && lane.is_alive());
        if known.is_none() {
            self.lanes.retain(Lane::is_alive);
            let queue =
                driver.open_queue(context, options.staging_length(), options.kernel).map_err(|error| {
                    log!(Error, "{}_copy: {error}", D::VENDOR);
                    error.status
                })?;
            self.lanes.push(Lane::new(context, driver.device_identity(context), queue, options));
        }
        self.issued.0 += 1;
        let index = known.unwrap_or(self.lanes.len() - 1);
        Ok((&mut self.lanes[index], self.issued, driver))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane<D::Queue>> {
        self.lanes.iter_mut()
    }

    /// A context for copies to and from host memory. A process that has none is given none for a peer's sake.
    pub fn any_context(&self) -> Option<u64> {
        let in_use = || self.lanes.iter().find(|lane| lane.is_alive()).map(|lane| lane.context);
        self.setup.driver.current_context().or_else(in_use)
    }

    pub fn poll(&mut self) -> Progress {
        let Progress { ended, failed } = &mut self.progress;
        *ended = self.issued;
        for lane in &mut self.lanes {
            lane.poll();
            *failed = lane.failed.max(*failed);
            *ended = lane.oldest().map_or(*ended, |oldest| Ticket(oldest.0 - 1).min(*ended));
        }
        self.progress
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }
}
