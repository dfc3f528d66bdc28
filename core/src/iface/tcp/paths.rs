//! The ways from this host to a worker, in the order in which they are tried.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use ucx_plugin_api::routing::{Route, RoutingTable};
use ucx_plugin_api::settings::Attempt;

use super::address::{OpenConnection, TcpAddress};
use super::interfaces::{Interfaces, family, is_link_local};
use super::reactor::TaskId;
use crate::config::{Config, Family};

/// Rules for a source address are sought for this many addresses of each side, since each pair takes a lookup.
const MOST_RULED: usize = 16;
/// How many of a worker's own addresses get a start on a listener's connection that went through a proxy or NAT.
const BEFORE_TRANSLATED: usize = 2;

/// How much the routing table has to say for a path. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The peer is in this network namespace.
    Local,
    /// It is on the link, or has a route of its own.
    Specific,
    Default,
    /// Only worth a try when nothing else works.
    Doubtful,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    pub to: SocketAddr,
    /// `None` leaves the choice to the kernel.
    pub from: Option<IpAddr>,
    /// A position in [`Interfaces::all`].
    pub interface: usize,
    pub kind: Kind,
    has_gateway: bool,
    /// Set if a listener's connection is open on it already.
    pub connection: Option<TaskId>,
}

impl Path {
    /// Whether it can add to what other interfaces carry. The default route leads anywhere, but often slowly.
    pub fn suits_a_rail(&self) -> bool {
        self.connection.is_none()
            && (self.kind == Kind::Specific || (self.kind == Kind::Default && self.from.is_some()))
    }
}

pub struct Planner<'a> {
    pub interfaces: &'a Interfaces,
    pub config: &'a Config,
    /// Names this network namespace.
    pub host: u64,
}

impl Planner<'_> {
    /// The addresses here that could talk to `to`.
    fn sources(&self, to: IpAddr) -> impl Iterator<Item = (usize, IpNet)> + Clone {
        let class = |ip: IpAddr| (ip.is_ipv4(), ip.is_loopback(), ip.is_ipv6() && is_link_local(ip));
        self.interfaces.addresses().filter(move |(_, own)| class(own.addr()) == class(to))
    }

    /// Whether `plan` would find anything. It asks the kernel nothing.
    pub fn may_reach(&self, peer: &TcpAddress) -> bool {
        peer.connection.is_some() || peer.ips.iter().any(|&to| self.may_reach_ip(peer, to))
    }

    fn may_reach_ip(&self, peer: &TcpAddress, to: IpAddr) -> bool {
        (peer.host == self.host || !to.is_loopback()) && self.sources(to).next().is_some()
    }

    pub fn plan(&self, peer: &TcpAddress, table: &mut impl RoutingTable) -> Vec<Path> {
        let mut paths = Vec::new();
        for (order, &ip) in peer.ips.iter().filter(|&&ip| self.may_reach_ip(peer, ip)).enumerate() {
            let to = SocketAddr::new(ip, peer.port);
            if ip.is_ipv6() && is_link_local(ip) {
                // Such an address could be on any link.
                let links = self.sources(ip).take(MOST_RULED);
                paths.extend(links.map(|(interface, _)| self.path(to, interface, None, Kind::Doubtful)));
            } else if let Some(owner) = self.interfaces.owner(ip) {
                paths.extend(self.local_path(to, owner, peer.host == self.host));
            } else {
                paths.extend(self.routed_paths(to, order < MOST_RULED, table));
            }
        }
        // The default order of families only breaks ties, but nobody puts IPv6 first by accident.
        let prefers_v6 = self.config.tcp_af_prio.first() == Some(&Family::Inet6);
        paths.sort_by_cached_key(|path| {
            let class = (path.kind == Kind::Doubtful, prefers_v6 && path.to.is_ipv4(), path.kind);
            let nearness = (path.has_gateway, path.has_gateway && !self.starts_alike(path));
            (class, Reverse(self.bandwidth(path.interface)), path.to.is_ipv6(), nearness)
        });
        if let Some(connection) = peer.connection {
            self.add_connection(&mut paths, peer, connection);
        }
        paths
    }

    fn bandwidth(&self, interface: usize) -> u64 {
        self.interfaces.all[interface].info.traits.bandwidth
    }

    /// Routed addresses that start alike are likely to be on one network, as in RFC 6724.
    fn starts_alike(&self, path: &Path) -> bool {
        let site = IpNet::new_assert(path.to.ip(), if path.to.is_ipv4() { 16 } else { 56 });
        self.interfaces.all[path.interface].usable.iter().any(|own| site.contains(&own.addr()))
    }

    fn path(&self, to: SocketAddr, interface: usize, from: Option<IpAddr>, kind: Kind) -> Path {
        Path {
            to: self.interfaces.all[interface].socket_address(to.ip(), to.port()),
            from: from.filter(|_| self.config.tcp_ep_bind_src_addr != Attempt::No),
            interface,
            kind: if is_link_local(to.ip()) { Kind::Doubtful } else { kind },
            has_gateway: false,
            connection: None,
        }
    }

    fn path_by(&self, route: Route, to: SocketAddr, interface: usize, from: Option<IpAddr>) -> Path {
        let kind = if route.is_default { Kind::Default } else { Kind::Specific };
        Path { has_gateway: route.has_gateway, ..self.path(to, interface, from, kind) }
    }

    /// For a peer elsewhere, an address that we have too (docker0's, say) leads back here. But one host can go by
    /// two names, where a container hides the kernel's.
    fn local_path(&self, to: SocketAddr, owner: usize, is_here: bool) -> Option<Path> {
        let (interface, _) = self.sources(to.ip()).min_by_key(|&(interface, _)| interface != owner)?;
        Some(self.path(to, interface, None, if is_here { Kind::Local } else { Kind::Doubtful }))
    }

    /// The path that the kernel takes by itself, and those that a source address opens.
    fn routed_paths(&self, to: SocketAddr, seeks_rules: bool, table: &mut impl RoutingTable) -> Vec<Path> {
        let (all, ip, binding) = (&self.interfaces.all, to.ip(), self.config.tcp_ep_bind_src_addr);
        let usual = table.lookup(ip, None);
        let is_usual = |interface: usize| usual.is_some_and(|route| route.interface == all[interface].index);
        let fitness = |(_, own): &(usize, IpNet)| (!own.contains(&ip), is_link_local(own.addr()));
        let usual_sources = self.sources(ip).filter(|&(interface, _)| is_usual(interface));

        let mut paths = Vec::new();
        if let (Some(route), Some((interface, own))) = (usual, usual_sources.clone().min_by_key(fitness)) {
            let from = Some(own.addr()).filter(|_| binding == Attempt::Yes);
            paths.push(self.path_by(route, to, interface, from));
        }
        for (order, (interface, own)) in self.sources(ip).enumerate().filter(|_| binding != Attempt::No) {
            let from = Some(own.addr());
            if own.contains(&ip) {
                // Two cards on one subnet each carry their own lanes.
                paths.extend((!is_usual(interface)).then(|| self.path(to, interface, from, Kind::Specific)));
            } else if seeks_rules && order < MOST_RULED && !is_link_local(own.addr()) {
                let route = table.lookup(ip, from).filter(|route| route.interface == all[interface].index);
                if route != usual {
                    paths.extend(route.map(|route| self.path_by(route, to, interface, from)));
                } else if usual_sources.clone().nth(1).is_some() {
                    // The peer may have no way back to the address that the kernel picks.
                    paths.push(self.path(to, interface, from, Kind::Doubtful));
                }
            }
        }
        if let Some((interface, own)) = self.sources(ip).min_by_key(fitness).filter(|_| paths.is_empty()) {
            // Packets would leave by an interface that has no address of its own, or that is not allowed.
            let from = Some(own.addr()).filter(|_| binding == Attempt::Yes || !self.interfaces.allows_all());
            paths.push(match (usual, (0..all.len()).find(|&other| is_usual(other))) {
                (Some(route), None) => self.path_by(route, to, interface, from),
                (Some(route), Some(way_out)) if all[way_out].is_allowed => {
                    self.path_by(route, to, way_out, from)
                }
                _ => self.path(to, interface, from, Kind::Doubtful),
            });
        }
        paths
    }

    /// The connection is known to work, so only what promises more comes before it.
    fn add_connection(&self, paths: &mut Vec<Path>, peer: &TcpAddress, connection: OpenConnection) {
        let first = self.interfaces.addresses().next().map(|own| own.0);
        let Some(interface) = self.interfaces.owner(connection.local).or(first) else { return };
        let is_translated = !peer.ips.contains(&connection.remote) && !connection.remote.is_loopback();
        let is_last_resort = !self.config.tcp_af_prio.contains(&family(connection.remote));
        let (own, mut equals) = (self.bandwidth(interface), 0);
        let promises_more = |path: &Path| match self.bandwidth(path.interface) {
            _ if is_last_resort => true,
            _ if path.kind == Kind::Doubtful => false,
            other if other == own && is_translated => {
                equals += 1;
                equals <= BEFORE_TRANSLATED
            }
            other => other > own,
        };
        paths.retain(promises_more);
        let (to, connection) = ((connection.remote, 0).into(), Some(connection.task));
        paths.push(Path { to, from: None, interface, kind: Kind::Specific, has_gateway: false, connection });
    }
}

#[cfg(test)]
mod tests {
    use ucx_plugin_api::{DeviceInfo, Scope, Traits};

    use super::super::interfaces::Interface;
    use super::super::proof::Key;
    use super::*;

    /// Card `N` has the address `10.N.1.1/24`, and a peer on the same network has `10.N.X.2`.
    fn host(gigabits: &[u64]) -> Interfaces {
        let card = |(number, gigabits): (usize, &u64)| {
            let networks = vec![IpNet::new([10, number as u8, 1, 1].into(), 24).unwrap()];
            let traits = Traits::messages(Scope::Network, 10_000, gigabits * 125_000_000);
            let info = DeviceInfo { transport: "tcp".into(), name: format!("eth{number}"), traits };
            Interface { info, index: number as u32 + 1, usable: networks.clone(), networks, is_allowed: true }
        };
        let mut interfaces = Interfaces::default();
        interfaces.all = gigabits.iter().enumerate().map(card).collect();
        interfaces
    }

    /// How a card's network is routed.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Routing {
        OnLink,
        ByPrefix,
        BySource,
    }

    /// The default route is by card 0.
    struct Table(Vec<Routing>);

    impl RoutingTable for Table {
        fn lookup(&mut self, to: IpAddr, from: Option<IpAddr>) -> Option<Route> {
            let network = |ip| if let IpAddr::V4(ip) = ip { usize::from(ip.octets()[1]) } else { 0 };
            let route = |card, is_default, has_gateway, table| Route {
                interface: card as u32 + 1,
                is_default,
                has_gateway,
                table,
            };
            Some(
                match (
                    from.map(network).filter(|&card| self.0[card] == Routing::BySource),
                    self.0.get(network(to)),
                ) {
                    (Some(card), _) => route(card, true, true, 9),
                    (None, Some(&routing)) if routing != Routing::BySource => {
                        route(network(to), false, routing == Routing::ByPrefix, 254)
                    }
                    (None, _) => route(0, true, true, 254),
                },
            )
        }
    }

    fn plan(interfaces: &Interfaces, table: &mut Table, connection: Option<OpenConnection>) -> Vec<Path> {
        let ip = |(card, routing): (usize, &Routing)| {
            [10, card as u8, if *routing == Routing::OnLink { 1 } else { 2 }, 2].into()
        };
        let peer = TcpAddress {
            host: 2,
            key: Key([0; 16]),
            port: 1,
            connection,
            ips: table.0.iter().enumerate().map(ip).collect(),
        };
        Planner { interfaces, config: &Config::default(), host: 1 }.plan(&peer, table)
    }

    #[test]
    fn each_cards_own_network_has_a_path_and_the_fastest_sure_one_leads() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let gigabits: Vec<_> =
                (0..random.usize(1..=8)).map(|_| [1, 10, 100][random.usize(..3)]).collect();
            let kinds = [Routing::OnLink, Routing::ByPrefix, Routing::BySource];
            let mut table = Table(gigabits.iter().map(|_| kinds[random.usize(..3)]).collect());
            let paths = plan(&host(&gigabits), &mut table, None);
            let is_own = |path: &Path| path.to.to_string().starts_with(&format!("10.{}.", path.interface));
            for card in 0..gigabits.len() {
                let first = paths.iter().find(|path| path.interface == card).unwrap();
                let taken = table.lookup(first.to.ip(), first.from).unwrap();
                assert!(is_own(first) && taken.interface == card as u32 + 1, "seed {seed}: {paths:?}");
            }
            let sure = (0..gigabits.len()).filter(|&card| table.0[card] != Routing::BySource);
            let best = sure.map(|card| gigabits[card]).max().or(gigabits.iter().copied().max());
            assert_eq!(Some(gigabits[paths[0].interface]), best, "seed {seed}");
        }
    }

    #[test]
    fn only_a_faster_card_or_a_way_round_a_proxy_comes_before_a_listeners_connection() {
        let order = |remote: [u8; 4]| {
            let connection = OpenConnection { task: 7, local: [10, 1, 1, 1].into(), remote: remote.into() };
            let paths = plan(&host(&[1, 10, 100]), &mut Table(vec![Routing::OnLink; 3]), Some(connection));
            paths.iter().map(|path| (path.interface, path.connection)).collect::<Vec<_>>()
        };
        assert_eq!(order([10, 1, 1, 2]), [(2, None), (1, Some(7))]);
        assert_eq!(order([192, 0, 2, 1]), [(2, None), (1, None), (1, Some(7))]);
    }
}
