//! The classic tests. The C tool runs them on one transport's own interface; here they are the library's operations,
//! in a context that has only that transport.

use std::sync::Arc;

use ucx_core::config::{Config, TransportFilter};
use ucx_core::raw::{Context, ContextOptions, MemoryKind};

use super::cli::Test;
use crate::{Doing, Result, bail};

/// These copy between processes, and leave messages to shared memory.
const COPIERS: [&str; 3] = ["cma", "knem", "xpmem"];

impl Test {
    /// The single-copy plugin that `-x` names.
    pub fn copier(&self) -> Option<&str> {
        self.transport.as_deref().filter(|named| self.is_classic() && COPIERS.contains(named))
    }
}

fn is_among(alias: &str, transport: &str) -> bool {
    TransportFilter::expand(alias).contains(&transport)
}

/// `own_device` is the server's, whose card may have another name than the client's.
pub fn context(config: &Config, test: &Test, own_device: Option<&str>) -> Result<Arc<Context>> {
    let (mut config, device) = (config.clone(), own_device.or(test.device.as_deref()));
    let transport = test.transport.as_deref().unwrap_or("all");
    let is_gpu = is_among("cuda", transport) || is_among("rocm", transport);
    if is_gpu && test.memories() == [MemoryKind::Host; 2] {
        bail!("{transport} moves a GPU's memory; name that with -m");
    }
    if test.transport.is_some() {
        let mut transports = vec![transport];
        transports.extend((is_gpu || test.copier().is_some()).then_some("posix"));
        transports.extend(test.memories().into_iter().filter_map(|kind| match kind {
            MemoryKind::Host => None,
            MemoryKind::Cuda | MemoryKind::CudaManaged => Some("cuda_copy"),
            MemoryKind::Rocm | MemoryKind::RocmManaged => Some("rocm_copy"),
        }));
        transports.dedup();
        config.set("TLS", &transports.join(","))?;
    }
    if is_among("rc", transport) || is_among("dc", transport) {
        config.set("ATOMIC_MODE", "device")?;
    }
    let devices = match transport {
        "self" => "SELF_DEVICES",
        _ if is_gpu => "ACC_DEVICES",
        _ if is_among("sm", transport) => "SHM_DEVICES",
        _ => "NET_DEVICES",
    };
    device.map_or(Ok(()), |device| config.set(devices, device))?;
    let named = format!("use {transport}{}", device.map(|device| format!("/{device}")).unwrap_or_default());
    let context = Context::new(&config, ContextOptions::default()).doing(&named)?;
    // A job goes on with what is there, but a measurement of something else would mislead.
    let has_device = |name| config.net_devices.names(name);
    if devices == "NET_DEVICES" && device.is_some() && !context.devices().any(|found| has_device(&found.name))
    {
        bail!("cannot {named}: `ucx_info -d` lists the devices that are here");
    }
    Ok(context)
}
