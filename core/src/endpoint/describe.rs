//! What an endpoint uses, and why, for people and for the query calls.

use std::fmt;
use std::io::Write;

use ucx_plugin_api::DeviceInfo;

use super::id::EndpointId;
use super::io::Io;
use super::route::routes;
use super::state::Traffic;
use crate::wire::address::Address;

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

impl Io {
    /// Prints the description if `UCX_PROTO_INFO` asks for it.
    pub fn announce(&mut self, id: EndpointId) {
        if let Some(info) = self.context.config().proto_info.then(|| self.describe(id)).flatten() {
            let _ = std::io::stderr().write_all(info.to_string().as_bytes());
        }
    }

    pub fn describe(&mut self, id: EndpointId) -> Option<EndpointInfo> {
        let (ifaces, endpoints) = (&mut self.ifaces, &self.endpoints);
        let (endpoint, main, mut devices) = (endpoints.get(id)?, endpoints.main(id), Vec::new());
        for link in endpoints.data_links(id).map(|link| &endpoints[link]) {
            let chosen = ifaces.transport(link.attr.id).multipath().map(|paths| paths.device_of(link.lane));
            devices.push(chosen.unwrap_or(&link.attr.info).clone());
        }
        let used = endpoints.iface_of(id).map(|iface| ifaces.attr(iface).clone());
        let address = endpoint.address();
        if let Some(address) = address.as_ref().filter(|_| endpoint.can_dial())
            && let Some(route) = routes(ifaces, &endpoints.pairs, address, None)
                .into_iter()
                .rfind(|it| Some(it.iface) == endpoints.iface_of(id))
        {
            let paths = ifaces.transport(route.iface).multipath();
            let chosen = paths.and_then(|paths| paths.device_towards(&address.entries[route.entry].address));
            devices.push(chosen.unwrap_or(&used.as_ref()?.info).clone());
        }
        let mut passed_over = Vec::new();
        let time = used.as_ref().map_or(0, |used| used.typical_time);
        for faster in ifaces.ids().map(|iface| ifaces.attr(iface)).filter(|other| other.typical_time < time) {
            let DeviceInfo { transport, name, .. } = &faster.info;
            let has_it =
                |address: &Address| address.entries.iter().any(|entry| entry.transport == faster.speaks);
            let reason = match &address {
                _ if faster.is_loopback() => continue,
                Some(address) if !has_it(address) => "the peer does not have it",
                Some(_) => "it does not reach the peer, or costs more",
                None => "the peer chose the transport",
            };
            passed_over.push(format!("{transport}/{name}: {reason}"));
        }
        let peer = main.and_then(|main| ifaces.peer_memory(endpoints[main].lane()));
        let mut single_copy = None;
        if used.as_ref().is_some_and(|used| used.peer_memory) {
            match endpoints.context.single_copy() {
                None => passed_over
                    .push("single-copy: its plugin is not installed, or UCX_TLS leaves it out".into()),
                Some(copier) if peer.is_none_or(|peer| peer.seems_open(copier)) => {
                    single_copy = Some(copier.name().into())
                }
                Some(copier) => passed_over
                    .push(format!("{}: the peer's memory is closed to this process", copier.name())),
            }
        }
        let eager_limit = used.map_or(usize::MAX, |used| used.eager_limit);
        let (lanes, traffic) = (endpoint.links.len(), endpoint.traffic);
        Some(EndpointInfo { devices, lanes, eager_limit, single_copy, passed_over, traffic })
    }
}
