//! The safe interface. Operations start when they are called, own their buffers, and are futures.
//!
//! ```
//! use ucx_core::{Context, block_on, config::Config};
//!
//! let context = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?;
//! let (sender, receiver) = (context.worker()?, context.shared_worker()?);
//! let endpoint = sender.connect(&receiver.address())?;
//!
//! let arrival = receiver.receive(7, u64::MAX, vec![0; 16]);
//! let thread = std::thread::spawn(|| block_on(arrival));
//! endpoint.send_sync(7, "hello").wait()?;
//! assert_eq!(thread.join().unwrap()?.bytes(), b"hello");
//! # Ok::<(), ucx_core::Error>(())
//! ```

mod active;
mod bytes;
mod endpoint;
mod handle;
mod listener;
mod memory;
mod operation;
mod registration;
mod sleep;
mod state;
mod worker;

use std::sync::Arc;

pub use active::{ActiveMessage, Inbox, Reply};
pub use bytes::{Destination, Source};
pub use endpoint::Endpoint;
pub use handle::{Local, Shared, Sharing};
pub use listener::Listener;
pub use memory::{Atomic, Region, RemoteRegion};
pub use operation::{Operation, Received};
pub use registration::{Registered, Registration};
pub use sleep::block_on;
pub use worker::Worker;

use crate::config::Config;
use crate::{Result, raw};

/// The settings, plugins and devices that a set of workers share. Clones are the same context.
#[derive(Clone)]
pub struct Context(Arc<raw::Context>);

impl Context {
    pub fn new(config: &Config) -> Result<Self> {
        raw::Context::new(config, raw::ContextOptions::default()).map(Self)
    }

    /// A worker that takes no locks, and stays on this thread with all that it makes.
    pub fn worker(&self) -> Result<Worker> {
        Worker::new(&self.0)
    }

    /// A worker that any thread may use, and whose futures are `Send`.
    pub fn shared_worker(&self) -> Result<Worker<Shared>> {
        Worker::new(&self.0)
    }

    /// Zeroed memory that peers can read and write once they have its [`Region::key`].
    pub fn allocate(&self, length: usize) -> Result<Region> {
        Region::new(&self.0, length)
    }
}
