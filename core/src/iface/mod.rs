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
pub type IfaceId = usize;

/// A lane, and the transport that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IfaceLane {
    pub iface: IfaceId,
    pub lane: Lane,
}

struct Iface {
    /// `None` for shared memory.
    transport: Option<Box<dyn Transport>>,
    resource: Arc<Resource>,
    lanes: usize,
}

#[derive(Default)]
pub struct Ifaces {
    pub shm: Option<Shm>,
    all: Vec<Iface>,
    /// The interfaces that have lanes, other than shared memory and `self`.
    in_use: Vec<IfaceId>,
    /// Whether a lane has been opened that the last `arm` knew nothing of.
    pub has_new_lane: bool,
}

/// A sink that is told which transport is reporting.
pub trait IfaceSink: Sink {
    fn listen_to(&mut self, iface: IfaceId);
}

impl Ifaces {
    pub fn add(&mut self, resource: Arc<Resource>, transport: Option<Box<dyn Transport>>) {
        self.all.push(Iface { transport, resource, lanes: 0 });
    }

    pub fn ids(&self) -> std::ops::Range<IfaceId> {
        0..self.all.len()
    }

    pub fn resource(&self, iface: IfaceId) -> &Resource {
        &self.all[iface].resource
    }

    pub fn transport(&mut self, iface: IfaceId) -> &mut dyn Transport {
        match (&mut self.all[iface].transport, &mut self.shm) {
            (Some(transport), _) => transport.as_mut(),
            (None, Some(shm)) => shm,
            (None, None) => unreachable!("a iface without a transport is added only with shared memory open"),
        }
    }

    /// The shared-memory transport, if this is its iface.
    pub fn shm_at(&mut self, iface: IfaceId) -> Option<&mut Shm> {
        self.shm.as_mut().filter(|_| self.all[iface].transport.is_none())
    }

    /// Counts a lane that has been dialled or accepted.
    pub fn opened(&mut self, id: IfaceId) {
        let iface = &mut self.all[id];
        (iface.lanes, self.has_new_lane) = (iface.lanes + 1, true);
        if iface.lanes == 1 && iface.transport.is_some() && !iface.resource.is_loopback() {
            self.in_use.push(id);
        }
    }

    pub fn close(&mut self, wire: IfaceLane) {
        self.transport(wire.iface).close(wire.lane);
        self.all[wire.iface].lanes -= 1;
        self.in_use.retain(|&iface| self.all[iface].lanes > 0);
    }

    /// Whether any transport other than shared memory has lanes.
    #[inline]
    pub fn others_in_use(&self) -> bool {
        !self.in_use.is_empty()
    }

    pub fn progress_others(&mut self, sink: &mut impl IfaceSink) -> usize {
        let progress = |&iface: &IfaceId| {
            sink.listen_to(iface);
            self.all[iface].transport.as_mut().map_or(0, |transport| transport.progress(sink))
        };
        self.in_use.iter().map(progress).sum()
    }

    pub fn push(&mut self) {
        for &iface in &self.in_use {
            if let Some(transport) = &mut self.all[iface].transport {
                transport.push();
            }
        }
    }

    pub fn tick(&mut self, iface: IfaceId, sink: &mut impl IfaceSink) -> usize {
        sink.listen_to(iface);
        self.transport(iface).tick(sink)
    }
}
