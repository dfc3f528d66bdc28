//! The host's network interfaces, and which of them the settings allow.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::path::Path;

use foldhash::HashMap;
use if_addrs::{IfAddr, IfOperStatus};
use ipnet::IpNet;
use ucx_plugin_api::routing::{KernelTable, RoutingTable};
use ucx_plugin_api::{DeviceInfo, Error, Result, Scope, Traits};

use crate::config::{Config, Family};

const LOOPBACK: Traits = Traits::messages(Scope::Network, 5_000, 8_000_000_000);
/// With the speed for interfaces that state none, which are mostly virtual.
const CARD: Traits = Traits::messages(Scope::Network, 10_000, 125_000_000);
/// More interfaces than this whose names start alike are taken for those of containers or guests.
const MOST_CARDS: usize = 16;

pub struct Interface {
    pub info: DeviceInfo,
    pub index: u32,
    /// All its addresses.
    pub networks: Vec<IpNet>,
    /// Those that workers use: none if the interface is down or not allowed.
    pub usable: Vec<IpNet>,
    pub is_allowed: bool,
}

impl Interface {
    pub fn socket_address(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => SocketAddrV6::new(ip, port, 0, self.index).into(),
            _ => (ip, port).into(),
        }
    }
}

/// The likeliest to be of use to a peer come first.
#[derive(Default)]
pub struct Interfaces {
    pub all: Vec<Interface>,
    /// Whether an interface that came up later would be allowed.
    allows_others: bool,
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

pub fn family(ip: IpAddr) -> Family {
    if ip.is_ipv4() { Family::Inet } else { Family::Inet6 }
}

fn property(interface: &str, name: &str) -> std::path::PathBuf {
    // An alias such as `eth0:1` has no folder of its own.
    Path::new("/sys/class/net").join(interface.split(':').next().unwrap_or_default()).join(name)
}

fn traits_of(interface: &str) -> Traits {
    let number = |name| std::fs::read_to_string(property(interface, name)).ok()?.trim().parse().ok();
    let megabits = number("speed").filter(|&speed: &i32| speed > 0);
    let bandwidth = megabits.map_or(CARD.bandwidth, |megabits| megabits as u64 * 125_000);
    Traits { bandwidth, numa_node: number("device/numa_node").unwrap_or(-1), ..CARD }
}

impl Interfaces {
    pub fn find(config: &Config) -> Result<Self> {
        let found = if_addrs::get_if_addrs().map_err(|error| Error::os("list network interfaces", error))?;
        let (mut all, mut positions) = (Vec::<Interface>::new(), HashMap::default());
        for entry in found {
            let (IfAddr::V4(if_addrs::Ifv4Addr { prefixlen, .. })
            | IfAddr::V6(if_addrs::Ifv6Addr { prefixlen, .. })) = entry.addr;
            let Ok(network) = IpNet::new(entry.ip(), prefixlen) else { continue };
            let position = *positions.entry(entry.name.clone()).or_insert_with(|| {
                let (name, filter) = (&entry.name, &config.net_devices);
                let is_barred = || !config.tcp_bridge_enable && property(name, "bridge").exists();
                let is_allowed = filter.names(name) || (filter.allows(name) && !is_barred());
                let info = DeviceInfo { transport: "tcp".into(), name: name.clone(), traits: CARD };
                let (index, networks, usable) = (entry.index.unwrap_or(0), Vec::new(), Vec::new());
                all.push(Interface { info, index, networks, usable, is_allowed });
                all.len() - 1
            });
            let interface = &mut all[position];
            interface.networks.push(network);
            let is_up = entry.oper_status == IfOperStatus::Up;
            if interface.is_allowed && is_up && config.tcp_af_prio.contains(&family(entry.ip())) {
                interface.usable.push(network);
            }
        }
        let mut interfaces = Self { all, allows_others: config.net_devices.allows_unnamed() };
        interfaces.drop_needless_addresses(config);
        for interface in interfaces.all.iter_mut().filter(|interface| !interface.usable.is_empty()) {
            let is_loopback = interface.networks.iter().any(|network| network.addr().is_loopback());
            interface.info.traits = if is_loopback { LOOPBACK } else { traits_of(&interface.info.name) };
        }
        interfaces.rank();
        Ok(interfaces)
    }

    fn drop_needless_addresses(&mut self, config: &Config) {
        let is_global = |network: &IpNet| !network.addr().is_loopback() && !is_link_local(network.addr());
        let host_has_global = self.all.iter().any(|interface| interface.usable.iter().any(is_global));
        for Interface { usable, info, .. } in &mut self.all {
            let preference = |ip| config.tcp_af_prio.iter().position(|&other| other == family(ip));
            usable.sort_by_key(|network| (is_link_local(network.addr()), preference(network.addr())));
            // Every interface has a link-local IPv6 address, those of bridges' ports too.
            let needs_link_local =
                !host_has_global || (config.net_devices.names(&info.name) && !usable.iter().any(is_global));
            let mut has_loopback = false;
            usable.retain(|network| match network.addr() {
                ip if ip.is_loopback() => !std::mem::replace(&mut has_loopback, true),
                ip => needs_link_local || ip.is_ipv4() || !is_link_local(ip),
            });
        }
    }

    fn rank(&mut self) {
        if self.usable().nth(2).is_none() {
            return self.all.sort_by_key(|interface| interface.info.traits.latency_ns);
        }
        // Nobody has a route of their own to the addresses that are set aside for documentation.
        let anywhere =
            [Ipv4Addr::new(198, 51, 100, 254).into(), Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1).into()];
        let mut table = KernelTable::default();
        let defaults = anywhere.map(|ip: IpAddr| table.lookup(ip, None).map(|route| route.interface));
        let stem = |interface: &Interface| interface.info.name.chars().take(2).collect::<String>();
        let mut alike = HashMap::<String, usize>::default();
        self.usable().for_each(|interface| *alike.entry(stem(interface)).or_default() += 1);
        self.all.sort_by_cached_key(|interface| {
            let DeviceInfo { name, traits, .. } = &interface.info;
            let has = |folder| !interface.usable.is_empty() && property(name, folder).exists();
            let is_default = defaults.contains(&Some(interface.index));
            let kind = match () {
                _ if is_default || has("device") || has("bonding") => 0,
                _ if has("bridge") || alike.get(&stem(interface)) > Some(&MOST_CARDS) => 2,
                _ => 1,
            };
            (traits.latency_ns, kind, Reverse(traits.bandwidth), !is_default)
        });
    }

    pub fn usable(&self) -> impl Iterator<Item = &Interface> {
        self.all.iter().filter(|interface| !interface.usable.is_empty())
    }

    /// Each usable address, with the position of its interface.
    pub fn addresses(&self) -> impl Iterator<Item = (usize, IpNet)> + Clone {
        let all = self.all.iter().enumerate();
        all.flat_map(|(position, interface)| interface.usable.iter().map(move |&network| (position, network)))
    }

    /// The position of the interface that has this address.
    pub fn owner(&self, ip: IpAddr) -> Option<usize> {
        let ip = ip.to_canonical();
        let is_it = |network: &IpNet| network.addr() == ip || (ip.is_loopback() && network.contains(&ip));
        self.all.iter().position(|interface| interface.networks.iter().any(is_it))
    }

    /// Whether a connection at this address of ours may carry messages.
    pub fn allows(&self, ip: IpAddr) -> bool {
        self.owner(ip).map_or(self.allows_others, |position| self.all[position].is_allowed)
    }

    pub fn allows_all(&self) -> bool {
        self.allows_others && self.all.iter().all(|interface| interface.is_allowed)
    }
}
