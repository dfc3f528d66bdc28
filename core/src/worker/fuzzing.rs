//! For the fuzzer, which plays a peer on this host.

use ucx_plugin_api::{Frame, Lane, Transport};

use super::Worker;

impl Worker {
    /// Writes any frame to the worker's only shared-memory lane, which must be open.
    pub fn inject(&mut self, frame: Frame<'_>) {
        self.ifaces.shm.iter_mut().for_each(|shm| _ = shm.send(Lane(0), frame));
    }
}
