//! The built-in transports, and the set of transports that one worker has open.

mod descriptors;
mod door;
pub mod loopback;
pub mod poller;
pub mod shm;
mod socket;
pub mod tcp;

use std::sync::Arc;

use ucx_plugin_api::{Device, DeviceInfo, Lane, Scope, Sink, Transport};

use self::shm::Shm;

/// A device that a context may use.
pub struct Resource {
    pub info: DeviceInfo,
    /// The context's number for the device's memory domain, or zero.
    pub domain: u8,
    /// `None` for shared memory, which workers open themselves so that they can call it directly.
    pub device: Option<Arc<dyn Device>>,
}

impl Resource {
    pub fn is_loopback(&self) -> bool {
        self.info.traits.scope == Scope::Worker
    }
}

/// A worker's number for one of its transports.
pub type PortId = usize;

/// A lane, and the transport that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wire {
    pub port: PortId,
    pub lane: Lane,
}

struct Port {
    /// `None` for shared memory.
    transport: Option<Box<dyn Transport>>,
    resource: Arc<Resource>,
    lanes: usize,
}

#[derive(Default)]
pub struct Ports {
    pub shm: Option<Shm>,
    all: Vec<Port>,
    /// The ports that have lanes, other than shared memory and `self`.
    in_use: Vec<PortId>,
    /// Whether a lane has been opened that the last `arm` knew nothing of.
    pub has_new_lane: bool,
}

/// A sink that is told which transport is reporting.
pub trait PortSink: Sink {
    fn listen_to(&mut self, port: PortId);
}

impl Ports {
    pub fn add(&mut self, resource: Arc<Resource>, transport: Option<Box<dyn Transport>>) {
        self.all.push(Port { transport, resource, lanes: 0 });
    }

    pub fn ids(&self) -> std::ops::Range<PortId> {
        0..self.all.len()
    }

    pub fn resource(&self, port: PortId) -> &Resource {
        &self.all[port].resource
    }

    pub fn transport(&mut self, port: PortId) -> &mut dyn Transport {
        match (&mut self.all[port].transport, &mut self.shm) {
            (Some(transport), _) => transport.as_mut(),
            (None, Some(shm)) => shm,
            (None, None) => unreachable!("a port without a transport is added only with shared memory open"),
        }
    }

    /// The shared-memory transport, if this is its port.
    pub fn shm_at(&mut self, port: PortId) -> Option<&mut Shm> {
        self.shm.as_mut().filter(|_| self.all[port].transport.is_none())
    }

    /// Counts a lane that has been dialled or accepted.
    pub fn opened(&mut self, id: PortId) {
        let port = &mut self.all[id];
        (port.lanes, self.has_new_lane) = (port.lanes + 1, true);
        if port.lanes == 1 && port.transport.is_some() && !port.resource.is_loopback() {
            self.in_use.push(id);
        }
    }

    pub fn close(&mut self, wire: Wire) {
        self.transport(wire.port).close(wire.lane);
        self.all[wire.port].lanes -= 1;
        self.in_use.retain(|&port| self.all[port].lanes > 0);
    }

    /// Whether any transport other than shared memory has lanes.
    #[inline]
    pub fn others_in_use(&self) -> bool {
        !self.in_use.is_empty()
    }

    pub fn progress_others(&mut self, sink: &mut impl PortSink) -> usize {
        let progress = |&port: &PortId| {
            sink.listen_to(port);
            self.all[port].transport.as_mut().map_or(0, |transport| transport.progress(sink))
        };
        self.in_use.iter().map(progress).sum()
    }

    pub fn push(&mut self) {
        for &port in &self.in_use {
            if let Some(transport) = &mut self.all[port].transport {
                transport.push();
            }
        }
    }

    pub fn tick(&mut self, port: PortId, sink: &mut impl PortSink) -> usize {
        sink.listen_to(port);
        self.transport(port).tick(sink)
    }
}
