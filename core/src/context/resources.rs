//! Which of a context's devices its workers may open.

use std::sync::Arc;

use ucx_plugin_api::Device;

use crate::iface::Resource;
use crate::memory::Domains;

/// An idle device gets no memory domain, so nothing is registered with it.
pub fn of(mut devices: Vec<Arc<dyn Device>>, domains: &mut Domains) -> Vec<Arc<Resource>> {
    devices.sort_by_key(|device| device.info().traits.latency_ns);
    let mut resources: Vec<Arc<Resource>> = Vec::new();
    for device in devices {
        let mut new =
            Resource { info: device.info().clone(), domain: 0, device: Some(device.clone()), is_idle: false };
        let does_its_work = |other: &Arc<Resource>| {
            !other.is_idle && (&other.info.name, other.speaks()) == (&new.info.name, new.speaks())
        };
        new.is_idle = new.card().is_some()
            && (resources.iter().any(does_its_work)
                || device.check().inspect_err(|error| new.explain(error)).is_err());
        new.domain = if new.is_idle { 0 } else { domains.add(&device) };
        resources.push(Arc::new(new));
    }
    resources
}
