//! What a plugin implements.

use crate::settings::{Declaration, Settings};
use crate::{Accelerator, ConnectionManager, CpuCopy, Device, Result, SideChannel, SingleCopy};

/// Describes the process's live objects, from any thread: a line for each fact, with a path, a tab and a value.
pub type Snapshot = Box<dyn Fn() -> String + Send>;

/// A plugin has any of these parts, and leaves the others to their defaults.
///
/// An error says why a part is idle, and `ucx_info` shows it: `NO_DEVICE` where the machine lacks the
/// hardware, `INVALID_PARAM` for a bad setting, which is also logged. No error stops the job.
pub trait Plugin: Send + Sync {
    /// The plugin's own settings, for `ucx_info -c`.
    fn settings(&self) -> Vec<Declaration> {
        Vec::new()
    }

    /// Called once for a context. The core drops the devices that `UCX_TLS` and `UCX_NET_DEVICES` exclude.
    fn devices(&self, _settings: &Settings) -> Result<Vec<Box<dyn Device>>> {
        Ok(Vec::new())
    }

    /// Called once for a context, when a large message first needs it.
    fn single_copy(&self, _settings: &Settings) -> Result<Option<Box<dyn SingleCopy>>> {
        Ok(None)
    }

    /// Called once for a context, when the process has loaded the vendor's runtime or asks for its memory.
    fn accelerator(&self, _settings: &Settings) -> Result<Option<Box<dyn Accelerator>>> {
        Ok(None)
    }

    /// Called for each accelerator of a context, when that is opened.
    fn cpu_copy(&self, _settings: &Settings) -> Result<Option<Box<dyn CpuCopy>>> {
        Ok(None)
    }

    /// Called for each worker that listens, or connects by IP address.
    fn connection_manager(&self, _settings: &Settings) -> Result<Option<Box<dyn ConnectionManager>>> {
        Ok(None)
    }

    /// Called for each context, for a plugin that shows the process's state to others. True says that this one does.
    fn publish(&self, _snapshot: Snapshot) -> Result<bool> {
        Ok(false)
    }

    /// For `ucx_perftest -K`. Without a `server`, it waits on `device` for a client.
    fn side_channel(&self, _device: &str, _server: Option<&str>) -> Result<Option<Box<dyn SideChannel>>> {
        Ok(None)
    }
}
