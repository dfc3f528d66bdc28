//! The settings of the RDMA transports.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

pub use ucx_plugin_api::settings::Attempt;
use ucx_plugin_api::settings::{Advisory, Auto, Count, Declaration, List, Settings, Size, Syntax, Time};
use ucx_plugin_api::{Result, choice, settings};

use crate::address::Fabric;
use crate::gid::Gid;
use crate::nic::Service;

/// What `auto` means for the core's keepalive settings.
const AUTO_TIME: Duration = Duration::from_secs(20);

choice! {
    /// How lanes share the initiators of dynamic connections.
    pub enum Policy {
        /// A lane keeps an initiator for as long as it has requests in flight.
        Exclusive = "dcs",
        /// The same, but it gives way after its quota if others wait.
        Quota = "dcs_quota" | "dcs_hybrid",
        /// A lane always uses one initiator, drawn at random, together with others.
        Random = "rand" | "hw_dcs",
    }
}

choice! {
    pub enum Mtu {
        Active = "default" | "auto",
        B256 = "256",
        B512 = "512",
        B1024 = "1024",
        B2048 = "2048",
        B4096 = "4096",
    }
}

choice! {
    pub enum AddressType { Auto = "auto" | "ib_local" | "eth", Global = "ib_global" | "ib_site_local" }
}

choice! {
    pub enum Reachability { Route = "route", All = "all", LocalSubnet = "local_subnet" }
}

/// The GIDs that start with so many bits of this one.
#[derive(Clone, Copy, Debug)]
pub struct Subnet(Ipv6Addr, u32);

impl Subnet {
    fn contains(self, gid: Ipv6Addr) -> bool {
        (self.0.to_bits() ^ gid.to_bits()).leading_zeros() >= self.1
    }
}

impl Syntax for Subnet {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        let (address, bits) = text.split_once('/')?;
        let (address, skipped) = match address.parse().ok()? {
            IpAddr::V4(address) => (address.to_ipv6_mapped(), 96),
            IpAddr::V6(address) => (address, 0),
        };
        Some(Self(address, skipped + u32::from(bits.parse::<u8>().ok()?))).filter(|subnet| subnet.1 <= 128)
    }

    fn describe() -> String {
        "a subnet such as 192.0.2.0/24".into()
    }
}

#[derive(Clone, Debug)]
pub struct Subnets {
    are_excluded: bool,
    subnets: Vec<Subnet>,
}

impl Syntax for Subnets {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        let list = if text.eq_ignore_ascii_case("all") { "" } else { text };
        let subnets = List::<Subnet>::parse(&list.replace('^', ""))?;
        Some(Self { are_excluded: list.starts_with('^') || subnets.is_empty(), subnets })
    }

    fn describe() -> String {
        format!("all, or {}", List::<Subnet>::describe())
    }
}

/// The upper half of an InfiniBand GID.
pub struct SubnetPrefix;

impl Syntax for SubnetPrefix {
    type Value = Option<Subnet>;

    fn parse(text: &str) -> Option<Self::Value> {
        if text.is_empty() { Some(None) } else { Subnet::parse(&format!("{text}::/64")).map(Some) }
    }

    fn describe() -> String {
        "four groups of hexadecimal digits, such as fe80:0:0:0, or nothing".into()
    }
}

/// Zero is no partition's key, and leaves the choice open too.
pub struct Partition;

impl Syntax for Partition {
    type Value = Option<u16>;

    fn parse(text: &str) -> Option<Self::Value> {
        Auto::<Count<u16>>::parse(text).map(|key| key.filter(|&key| key != 0))
    }

    fn describe() -> String {
        Auto::<Count<u16>>::describe()
    }
}

settings! {
    pub struct ProcessOptions {
        /// Keep registered memory out of forked children. `try` does so only on kernels that need it.
        fork_init: Attempt = "FORK_INIT", "try";
        /// Whether the bus may reorder a card's accesses to the buffers of messages and gets. Memory that peers write
        /// to keeps the strict order.
        relaxed_ordering: Advisory<Attempt> = "PCI_RELAXED_ORDERING", "try";
    }
}

settings! {
    pub struct PortOptions {
        /// The entry of the port's GID table to use. On RoCE, `auto` prefers v2 to v1, and IPv4 to IPv6.
        gid_index: Auto<Count<u8>> = "GID_INDEX", "auto";
        /// The partition key. `auto` is the port's first partition of which it is a full member.
        partition: Partition = "PKEY", "auto";
        /// The service level, which on RoCE is the Ethernet priority. `auto` is 0.
        service_level: Auto<Count<u8, 0, 15>> = "SL", "auto";
        /// The traffic class, which on RoCE v2 holds the DSCP and ECN bits. `auto` is the port's own there, or else 106, and 0 elsewhere.
        traffic_class: Auto<Count<u8>> = "TRAFFIC_CLASS", "auto";
        /// The routers that a packet may pass.
        hop_limit: Count<u8> = "HOP_LIMIT", "255";
        /// Address InfiniBand peers by GID, as routers between subnets need.
        global: settings::Bool = "IS_GLOBAL", "n";
        /// An MTU below the port's own.
        mtu: Mtu = "PATH_MTU", "default";
        /// `ib_global` is an older way to say `UCX_IB_IS_GLOBAL=y`.
        address_type: Advisory<AddressType> = "ADDR_TYPE", "auto";
        /// Only the InfiniBand ports in the subnet with this prefix are used.
        subnet_prefix: Advisory<SubnetPrefix> = "SUBNET_PREFIX", "";
        /// The subnets from which a RoCE port's address is chosen. A leading `^` lists those that are passed over.
        roce_subnets: Advisory<Subnets> = "ROCE_SUBNETS", "all";
        /// How many bits of a RoCE v2 address name its subnet. `auto` asks its network interface.
        roce_prefix_length: Advisory<Auto<Count<u8, 0, 128>>> = "ROCE_SUBNET_PREFIX_LEN", "auto";
        /// Which peers a RoCE port tries: those to which its interface has a route, all, or those of its own subnet.
        reachability: Advisory<Reachability> = "ROCE_REACHABILITY_MODE", "route";
        /// An older way to say `local_subnet` for that.
        local_subnet: Advisory<settings::Bool> = "ROCE_LOCAL_SUBNET", "n";
    }
}

impl PortOptions {
    /// Whether the settings on subnets let a port use this address.
    pub fn allows(&self, gid: &Gid) -> bool {
        let Subnets { are_excluded, subnets } = &self.roce_subnets;
        match gid.fabric {
            Fabric::InfiniBand => self.subnet_prefix.is_none_or(|subnet| subnet.contains(gid.value)),
            _ => subnets.iter().any(|subnet| subnet.contains(gid.value)) != *are_excluded,
        }
    }

    /// The bits of the GID that name its subnet, if a setting says.
    pub fn prefix_length(&self, gid: &Gid) -> Option<u8> {
        let bits = self.roce_prefix_length.filter(|_| gid.fabric == Fabric::RoceV2)?;
        Some(if gid.value.to_ipv4_mapped().is_some() { 96 + bits.min(32) } else { bits })
    }
}

settings! {
    struct QueueOptions {
        /// The requests that a send queue holds.
        send_depth: Count<u32, 4> = "TX_QUEUE_LEN", "128";
        /// The most receive buffers of a worker on a port. They are added as peers connect.
        receive_depth: Count<usize, 16> = "RX_QUEUE_LEN", "2048";
        /// The longest packet that is copied into its request, if the device allows as much.
        inline: Size = "TX_MIN_INLINE", "124";
        /// The packets that a peer may send before this worker has taken any.
        window: Count<u16, 2, 16384> = "FC_WND_SIZE", "256";
    }
}

settings! {
    struct ConnectionOptions {
        /// The size of a packet and of its buffer, from 4K to 64K.
        packet_size: Size = "SEG_SIZE", "8384";
        /// How long the device waits for an acknowledgement before it sends again.
        retry_timeout: Time = "TIMEOUT", "1s";
        /// How often the device sends again before it takes the peer for dead. To Soft-RoCE, 7 is for ever.
        retry_count: Count<u8, 0, 7> = "RETRY_COUNT", "6";
        /// The connections between two ports that share a large message. `auto` is 2 across RoCE's routers, and else 1.
        paths: Advisory<Auto<Count<u32, 1, 4>>> = "NUM_PATHS", "auto";
        /// Whether adaptive routing may have a connection's reads pass its writes, so that they have to wait for those.
        /// With `auto` it may if `MLX5_RELAXED_PACKET_ORDERING_ON` asks the driver for that.
        adaptive_routing: Advisory<Attempt> = "AR_ENABLE", "auto";
    }
}

settings! {
    struct DatagramOptions {
        /// How long a peer may leave a first contact unanswered, and a datagram peer that is not watched any
        /// packet. With `auto` it is `UCX_KEEPALIVE_TIMEOUT`, and the second only gets a warning.
        timeout: Auto<Time> = "TIMEOUT", "auto";
        /// The datagram peers of a worker that also get a small connection, which tells a stopped process from
        /// a dead one.
        watched_peers: Count<usize, 0, 65536> = "WATCHED_PEERS", "4096";
    }
}

settings! {
    struct InitiatorOptions {
        /// The most initiators of a worker on a port.
        initiators: Count<usize, 1, 1024> = "NUM_DCI", "8";
        /// How peers share the initiators.
        policy: Policy = "TX_POLICY", "dcs_quota";
        /// The requests after which a peer gives its initiator to one that waits, under `dcs_quota`.
        quota: Count<usize, 1> = "QUOTA", "32";
    }
}

/// One of the transports that a plugin offers on each port.
#[derive(Clone, Copy, Debug)]
pub struct Flavour {
    pub name: &'static str,
    pub service: Service,
    pub latency_ns: u32,
}

impl Flavour {
    /// Such as `rc`. The transports of one family have the same packets.
    pub fn family(&self) -> &'static str {
        self.name.split('_').next().unwrap_or_default()
    }

    /// Calls `read` with the prefixes of a group of settings: the transport's own if the group is `native` to
    /// it, and then those in `general`.
    fn with_prefixes<T>(&self, native: bool, general: &[&str], read: impl FnOnce(&[&str]) -> T) -> T {
        let own = format!("{}_", self.name.to_uppercase());
        let family = format!("{}_", self.family().to_uppercase());
        let mut prefixes = if native { vec![&*own, &family] } else { Vec::new() };
        prefixes.extend(general);
        prefixes.dedup();
        read(&prefixes)
    }

    pub fn declare(&self) -> Vec<Declaration> {
        let mut all = self.with_prefixes(true, &["IB_"], PortOptions::declare);
        all.extend(self.with_prefixes(true, &["IB_"], QueueOptions::declare));
        all.extend(match self.service {
            Service::Ud => self.with_prefixes(true, &[], DatagramOptions::declare),
            Service::Srd => Vec::new(),
            _ => self.with_prefixes(true, &["RC_", "IB_"], ConnectionOptions::declare),
        });
        if self.service == Service::Dc {
            all.extend(self.with_prefixes(true, &[], InitiatorOptions::declare));
        }
        all
    }

    pub fn read(&self, settings: &Settings) -> Result<(PortOptions, Options)> {
        let datagrams = self.service == Service::Ud;
        let mut port = self.with_prefixes(true, &["IB_"], |names| PortOptions::read(settings, names))?;
        port.global |= port.address_type == AddressType::Global;
        let queue = self.with_prefixes(true, &["IB_"], |names| QueueOptions::read(settings, names))?;
        let connection = self.with_prefixes(!self.service.is_datagram(), &["RC_", "IB_"], |names| {
            ConnectionOptions::read(settings, names)
        })?;
        let datagram =
            self.with_prefixes(datagrams, &["UD_"], |names| DatagramOptions::read(settings, names))?;
        let pool = self.with_prefixes(true, &[], |names| InitiatorOptions::read(settings, names))?;
        let core_time =
            |name| settings.get::<Auto<Time>>(name).map(|time| time.flatten().unwrap_or(AUTO_TIME));
        let is_adaptive = match connection.adaptive_routing {
            Attempt::Try => std::env::var_os("MLX5_RELAXED_PACKET_ORDERING_ON").is_some(),
            wish => wish == Attempt::Yes,
        };
        let options = Options {
            send_depth: queue.send_depth.min(4096),
            receive_depth: queue.receive_depth.min(16384),
            inline: queue.inline.min(512) as u32,
            window: queue.window,
            packet_size: connection.packet_size.min(u16::MAX.into()) as u16,
            retry_timeout: connection.retry_timeout,
            retry_count: connection.retry_count,
            datagram_timeout: datagram.timeout.unwrap_or(core_time("KEEPALIVE_TIMEOUT")?),
            keepalive: core_time("KEEPALIVE_INTERVAL")?.max(Duration::from_millis(10)),
            silence_is_death: datagram.timeout.is_some(),
            watched_peers: datagram.watched_peers,
            initiators: pool.initiators,
            policy: pool.policy,
            quota: pool.quota,
            reorders: self.service == Service::Srd || is_adaptive,
            relaxes_ordering: ProcessOptions::read(settings, &["IB_"])?.relaxed_ordering != Attempt::No,
            paths: connection.paths,
            is_unified: settings.get::<settings::Bool>("UNIFIED_MODE").is_ok_and(|value| value == Some(true)),
            keeps_to_subnet: port.local_subnet || port.reachability == Reachability::LocalSubnet,
        };
        Ok((port, options))
    }
}

/// What the settings above come to for one transport.
#[derive(Clone, Debug)]
pub struct Options {
    pub send_depth: u32,
    pub receive_depth: usize,
    pub inline: u32,
    pub window: u16,
    pub packet_size: u16,
    pub retry_timeout: Duration,
    pub retry_count: u8,
    pub datagram_timeout: Duration,
    pub keepalive: Duration,
    /// Whether that time also ends the lane of a peer that is not watched, and so may only be stopped.
    pub silence_is_death: bool,
    pub watched_peers: usize,
    pub initiators: usize,
    pub policy: Policy,
    pub quota: usize,
    /// Whether a transfer may take effect before an earlier one of its lane.
    pub reorders: bool,
    pub relaxes_ordering: bool,
    pub paths: Option<u32>,
    /// Whether all peers are known to have the same kind of port, and the same settings.
    pub is_unified: bool,
    /// On RoCE.
    pub keeps_to_subnet: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FLAVOURS;

    #[test]
    fn a_specific_name_beats_a_general_one_and_each_timeout_keeps_to_its_kind() {
        let settings = Settings::of(&[
            ("UD_VERBS_SL", "3"),
            ("IB_SL", "1"),
            ("RC_TIMEOUT", "2s"),
            ("UD_TIMEOUT", "9s"),
            ("RC_VERBS_TX_QUEUE_LEN", "64"),
        ]);
        let [(rc_port, rc), (ud_port, ud)] = FLAVOURS.map(|flavour| flavour.read(&settings).unwrap());
        assert_eq!((rc_port.service_level, ud_port.service_level), (Some(1), Some(3)));
        assert_eq!((rc.send_depth, ud.send_depth), (64, 128));
        for options in [rc, ud] {
            assert_eq!((options.retry_timeout.as_secs(), options.datagram_timeout.as_secs()), (2, 9));
        }
    }

    #[test]
    fn settings_on_subnets_choose_among_a_ports_addresses() {
        let gids = [
            ("::ffff:192.0.2.1", Fabric::RoceV2),
            ("::ffff:198.51.100.1", Fabric::RoceV2),
            ("fe80::1", Fabric::InfiniBand),
            ("fec0:0:0:7::1", Fabric::InfiniBand),
        ];
        let gids = gids.map(|(value, fabric)| Gid { index: 0, value: value.parse().unwrap(), fabric });
        let port = |name, value| FLAVOURS[0].read(&Settings::of(&[(name, value)])).unwrap().0;
        for (name, value, allowed) in [
            ("IB_ROCE_SUBNETS", "all", [true, true, true, true]),
            ("IB_ROCE_SUBNETS", "10.0.0.0/8, 198.51.100.0/24", [false, true, true, true]),
            ("IB_ROCE_SUBNETS", "^198.51.0.0/16", [true, false, true, true]),
            ("IB_SUBNET_PREFIX", "fec0:0:0:7", [true, true, false, true]),
        ] {
            assert_eq!(gids.map(|gid| port(name, value).allows(&gid)), allowed, "{value}");
        }
        let lengths = gids.map(|gid| port("IB_ROCE_SUBNET_PREFIX_LEN", "16").prefix_length(&gid));
        assert_eq!(lengths, [Some(112), Some(112), None, None]);
        assert!(port("IB_ADDR_TYPE", "ib_global").global);
    }
}
