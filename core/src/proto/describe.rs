//! What an endpoint uses, and why, for people and for the query calls.

use std::fmt;
use std::io::Write;

use ucx_plugin_api::{DeviceInfo, Scope};

use super::{EndpointId, Protocols};
use crate::iface::Ifaces;
use crate::wire::address::Address;

/// Bytes that an endpoint has sent or received other than in messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Copied straight between the two processes.
    pub single_copy: u64,
    /// Moved by a device at this side's request.
    pub zero_copy: u64,
}

#[derive(Clone, Debug)]
pub struct EndpointInfo {
    /// The device that carries messages, or that will once there is one to send; then the rails.
    pub devices: Vec<DeviceInfo>,
    /// How many lanes are open, rails included.
    pub lanes: usize,
    /// Longer messages wait for their receiver.
    pub eager_limit: usize,
    /// The plugin with which the two processes copy straight to each other.
    pub single_copy: Option<String>,
    /// Why something faster is not used.
    pub passed_over: Vec<String>,
    pub traffic: Traffic,
}

impl EndpointInfo {
    /// The protocol and transports for a contiguous message of this length.
    pub fn protocol(&self, length: usize) -> String {
        let name = |device: &DeviceInfo| format!("{}/{}", device.transport, device.name);
        let all: Vec<_> = self.devices.iter().map(name).collect();
        match (self.devices.first(), &self.single_copy) {
            (None, _) => "not connected yet".into(),
            (Some(main), _) if length <= self.eager_limit => format!("eager over {}", name(main)),
            (Some(main), Some(copier)) => format!("rendezvous, single-copy over {copier} and {}", name(main)),
            (Some(main), _) if main.traits.memory_domain != 0 => {
                format!("rendezvous, zero-copy over {}", all.join(" and "))
            }
            _ => format!("rendezvous, pipelined over {}", all.join(" and ")),
        }
    }

    /// The cost model's time for a message of this length, in seconds.
    pub fn estimate(&self, length: usize) -> f64 {
        let trips = if length <= self.eager_limit { 1.0 } else { 3.0 };
        let bandwidth: u64 = self.devices.iter().map(|device| device.traits.bandwidth).sum();
        let latency = self.devices.first().map_or(0, |main| main.traits.latency_ns);
        trips * f64::from(latency) * 1e-9 + length as f64 / bandwidth.max(1) as f64
    }
}

impl fmt::Display for EndpointInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let large = self.eager_limit.saturating_add(1);
        writeln!(f, "# {:>20}  {}", format!("0..{}", self.eager_limit), self.protocol(0))?;
        writeln!(f, "# {:>20}  {}", format!("{large}..inf"), self.protocol(large))?;
        self.passed_over.iter().try_for_each(|reason| writeln!(f, "# passed over: {reason}"))
    }
}

impl Protocols {
    /// Prints the description if `UCX_PROTO_INFO` asks for it.
    pub(super) fn announce(&self, ifaces: &mut Ifaces, id: EndpointId) {
        if let Some(info) = self.context.config().proto_info.then(|| self.describe(ifaces, id)).flatten() {
            let _ = std::io::stderr().write_all(info.to_string().as_bytes());
        }
    }

    pub fn describe(&self, ifaces: &mut Ifaces, id: EndpointId) -> Option<EndpointInfo> {
        let endpoint = self.endpoints.get(id)?;
        let main = endpoint.main.map(|main| &self.links[main]);
        let iface = main.map(|main| main.wire.iface).or(endpoint.routes.last().map(|route| route.iface));
        let rails = endpoint.links.iter().map(|&link| &self.links[link]);
        let rails = rails.filter(|link| main.is_some_and(|main| link.helps(main, &self.resources)));
        let mut devices = Vec::new();
        for wire in main.into_iter().chain(rails).map(|link| link.wire) {
            let chosen =
                ifaces.transport(wire.iface).multipath().map(|multipath| multipath.device_of(wire.lane));
            devices.push(chosen.unwrap_or(&self.resources[wire.iface].info).clone());
        }
        if let (None, Some(route), Some(address)) = (main, endpoint.routes.last(), &endpoint.address) {
            let multipath = ifaces.transport(route.iface).multipath();
            let chosen = multipath
                .and_then(|multipath| multipath.device_towards(&address.entries[route.entry].address));
            devices.push(chosen.unwrap_or(&self.resources[route.iface].info).clone());
        }

        let mut passed_over = Vec::new();
        for faster in self.resources[..iface.unwrap_or(0)].iter().map(|resource| &resource.info) {
            let offered =
                |address: &Address| address.entries.iter().any(|entry| *entry.transport == faster.transport);
            let reason = match &endpoint.address {
                _ if faster.traits.scope == Scope::Worker => continue,
                Some(address) if !offered(address) => "the peer does not have it",
                Some(_) => "it does not reach the peer, or costs more",
                None => "the peer chose the transport",
            };
            passed_over.push(format!("{}/{}: {reason}", faster.transport, faster.name));
        }
        let mut single_copy = None;
        if iface.is_some_and(|iface| ifaces.shm_at(iface).is_some()) {
            match self.context.single_copy() {
                None => passed_over
                    .push("single-copy: its plugin is not installed, or UCX_TLS leaves it out".into()),
                Some(copier)
                    if endpoint
                        .main
                        .and_then(|main| self.peer_memory(ifaces, main))
                        .is_some_and(|peer| !peer.seems_open(copier)) =>
                {
                    passed_over
                        .push(format!("{}: the peer's memory is closed to this process", copier.name()));
                }
                Some(copier) => single_copy = Some(copier.name().into()),
            }
        }
        let eager_limit = iface.map_or(usize::MAX, |iface| self.eager_limit(iface));
        let (lanes, traffic) = (endpoint.links.len(), endpoint.traffic);
        Some(EndpointInfo { devices, lanes, eager_limit, single_copy, passed_over, traffic })
    }
}
