//! Networks as sites build them. A dead path here drops packets in silence, and is waited for longer than a case
//! may take, so a case that passes has not tried its paths one by one.

use std::process::Command;

use testkit::{Finished, Host, Network, Run, Tree, compile};
use ucx_system_tests::{conformance, source, two_sides};

/// Host 0 is the server, host 1 the client, and any others are routers.
struct Site(Network);

impl Site {
    fn new(routers: usize) -> Self {
        let site = Self(Network::unconnected(2 + routers));
        for router in &site.0.hosts()[2..] {
            router.shell("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        }
        site
    }

    fn server(&self) -> &Host {
        self.0.host(0)
    }

    fn client(&self) -> &Host {
        self.0.host(1)
    }

    /// The two sides, each with a number for its addresses.
    fn sides(&self) -> [(&Host, u8); 2] {
        [(self.server(), 1), (self.client(), 2)]
    }

    /// Joins the sides by a card `ethN` with the addresses `10.N.0.1` and `10.N.0.2`.
    fn link(&self, number: u8) {
        let end = |side| format!("eth{number} 10.{number}.0.{side}/24");
        self.server().cable(&end(1), self.client(), &end(2));
    }

    /// Leaves the link up, and sends what each side has for the other to nobody.
    fn firewall(&self, number: u8) {
        for (host, side) in self.sides() {
            host.ip(&format!(
                "neighbour replace 10.{number}.0.{} lladdr 02:00:00:00:00:09 dev eth{number}",
                3 - side
            ));
        }
    }

    /// Joins the sides to router `N` by a card `ethN` with the address `10.N.SIDE.2`. The gateway is `10.N.SIDE.1`.
    fn route(&self, number: u8) -> &Host {
        let router = self.0.host(2 + usize::from(number));
        for (host, side) in self.sides() {
            let [own, gateway] =
                [2, 1].map(|last| format!("10.{number}.{side}.{last}/24 fd{number}{side}::{last}/64"));
            host.cable(&format!("eth{number} {own}"), router, &format!("side{side} {gateway}"));
        }
        router
    }

    /// Runs commands on each side, with its number in `$side`.
    fn on_both(&self, script: &str) {
        self.sides().into_iter().for_each(|(host, side)| drop(host.shell(&format!("side={side}\n{script}"))));
    }

    /// `settings` has `NAME=value` after blanks, and `hosts` what each side knows the listener as.
    fn run(&self, case: &str, settings: &str, hosts: [&str; 2]) -> Finished {
        let [server, client] = hosts.map(|host| suite(case, settings, host));
        let (_meeting_place, [server, client]) = two_sides(server, client);
        let server = self.server().enter(&server).start();
        let client = self.client().enter(&client).finish().success();
        server.finish().success();
        client
    }

    /// These two return the client's devices, the main one first.
    fn by_address(&self, settings: &str) -> String {
        devices(self.run("network_by_address", settings, ["", ""]))
    }

    fn by_listener(&self, settings: &str, hosts: [&str; 2]) -> String {
        devices(self.run("network_by_listener", settings, hosts))
    }
}

fn suite(case: &str, settings: &str, host: &str) -> Command {
    let mut suite = conformance(&Tree::staged(), "tcp");
    suite.args(["--timeout", "40", "--host", host, case]);
    suite.envs(settings.split_whitespace().map(|setting| setting.split_once('=').unwrap()));
    suite
}

fn devices(client: Finished) -> String {
    assert_eq!(client.stderr, "");
    client.stdout.lines().filter_map(|line| line.strip_prefix("device ")).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_firewalled_card_is_passed_over_and_a_live_one_takes_its_place_as_a_rail() {
    let site = Site::new(0);
    (0..2).for_each(|number| site.link(number));
    site.firewall(0);
    assert_eq!(site.by_address(""), "eth1");
    assert_eq!(site.by_listener("", ["0.0.0.0", "10.1.0.1"]), "eth1");
    site.run("network_first_message_leaves_by_itself", "", ["", ""]);
    site.link(2);
    assert_eq!(site.by_address("DEVICES=2"), "eth1 eth2");
}

#[test]
fn settings_choose_the_cards_of_a_listeners_client() {
    let site = Site::new(0);
    (0..2).for_each(|number| site.link(number));
    let through_eth1 = |settings| site.by_listener(settings, ["10.1.0.1"; 2]);
    assert_eq!(through_eth1("UCX_NET_DEVICES=eth0"), "eth0");
    assert!(site.server().traffic("eth1") < 100_000);
    assert_eq!(through_eth1("UCX_CM_USE_ALL_DEVICES=n"), "eth1");
    assert_eq!(through_eth1("UCX_SINGLE_NET_DEVICE=y"), "eth1");
    assert_eq!(through_eth1("UCX_NET_DEVICES=eth[0-1] DEVICES=2"), "eth1 eth0");
}

#[test]
fn a_route_of_its_own_beats_the_default_route() {
    let site = Site::new(2);
    (0..2).for_each(|number| _ = site.route(number));
    site.on_both("ip route add default via 10.0.$side.1; ip route add 10.1.0.0/16 via 10.1.$side.1");
    assert_eq!(site.by_address(""), "eth1");
    assert!(site.server().traffic("eth0") < 100_000);
}

#[test]
fn a_rule_for_a_source_address_is_followed() {
    let site = Site::new(2);
    site.route(0).ip("route add blackhole 10.0.1.2");
    site.route(1);
    site.on_both(
        "ip route add default via 10.0.$side.1
         ip route add default via 10.1.$side.1 table 9; ip rule add from 10.1.$side.2 table 9",
    );
    for settings in ["", "UCX_NET_DEVICES=eth1", "UCX_TCP_EP_BIND_SRC_ADDR=y"] {
        assert_eq!(site.by_address(settings), "eth1", "{settings}");
    }
    let unbound = site.run(
        "network_unreachable_worker",
        "UCX_TCP_EP_BIND_SRC_ADDR=n UCX_KEEPALIVE_TIMEOUT=1s",
        ["", ""],
    );
    assert!(
        unbound.stderr.contains("cannot reach a peer over tcp (") && unbound.stderr.contains("10.0.1.2:"),
        "{unbound}"
    );
}

#[test]
fn the_family_that_is_routed_is_found_and_a_setting_prefers_one() {
    let site = Site::new(1);
    let router = site.route(0);
    site.on_both("ip route add default via 10.0.$side.1; ip route add default via fd0$side::1");
    let forwarded_v6 = || {
        let line = router.shell("grep Ip6OutForwDatagrams /proc/net/snmp6");
        line.split_whitespace().last().unwrap().parse::<u64>().unwrap()
    };
    site.by_address("UCX_TCP_AF_PRIO=inet");
    assert_eq!(forwarded_v6(), 0);
    site.by_address("UCX_TCP_AF_PRIO=inet6,inet");
    assert!(forwarded_v6() > 100);
    router.ip("route add blackhole 10.0.1.2");
    site.by_address("");
}

#[test]
fn addresses_that_only_look_near_mislead_nobody() {
    let site = Site::new(1);
    site.route(0);
    site.on_both(
        "ip address del 10.0.$side.2/24 dev eth0
         ip address add 169.254.7.$side/16 dev eth0 scope link; ip address add 10.0.$side.2/24 dev eth0
         ip route add default via 10.0.$side.1
         ip link add virbr0 up type bridge; ip link add vnet0 up master virbr0 type veth peer name guest0
         ip link set guest0 up; ip address add 192.168.122.$side/24 dev virbr0
         ip neighbour add 192.168.122.$((3 - side)) lladdr 02:00:00:00:00:09 dev virbr0",
    );
    site.sides().iter().for_each(|(host, _)| host.await_carrier("virbr0"));
    assert_eq!(site.by_address(""), "eth0");
    let listed = |setting| {
        let mut info = Tree::staged().tool("ucx_info");
        site.server()
            .enter(info.arg("-d").env("UCX_TCP_BRIDGE_ENABLE", setting))
            .succeed()
            .contains("Device: virbr0")
    };
    assert!(listed("y") && !listed("n"));
}

#[test]
fn a_host_whose_address_is_on_loopback_is_reached_over_unnumbered_links() {
    let site = Site::new(0);
    site.server().cable("eth0", site.client(), "eth0");
    site.on_both("ip address add 10.9.0.$side/32 dev lo; ip route add 10.9.0.$((3 - side)) dev eth0");
    site.by_address("");
}

#[test]
fn a_source_address_is_found_to_which_the_peer_has_a_way_back() {
    let site = Site::new(1);
    site.route(0).ip("route add blackhole 10.0.2.2");
    site.client().ip("address add 10.0.2.3/24 dev eth0");
    site.on_both("ip route add default via 10.0.$side.1");
    assert_eq!(site.by_address(""), "eth0");
}

#[test]
fn link_local_addresses_are_enough() {
    let site = Site::new(0);
    site.server().cable("eth0 fe80::1/64", site.client(), "eth0");
    assert_eq!(site.by_address(""), "eth0");
    assert_eq!(site.by_listener("", ["::", "fe80::1%eth0"]), "eth0");
}

#[test]
fn a_card_is_found_behind_the_interfaces_of_hundreds_of_containers() {
    let site = Site::new(0);
    site.server().shell(
        r#"for pod in $(seq 400); do
               echo "link add pod$pod up type veth peer name end$pod"
               echo "link set end$pod up"
               echo "address add 172.$((16 + pod % 16)).$((pod % 251)).$((1 + pod % 241))/32 dev pod$pod"
           done | ip -batch -"#,
    );
    site.link(0);
    site.client().shell(
        "ip route add default via 10.0.0.9; ip neighbour add 10.0.0.9 lladdr 02:00:00:00:00:09 dev eth0",
    );
    assert_eq!(site.by_address(""), "eth0");
    site.server().enter(&suite("network_worker_takes_few_descriptors", "", "")).succeed();
}

#[test]
fn one_forwarded_port_is_enough() {
    let (site, proxy) = (Site::new(1), compile("cc", "proxy", &[source("proxy.c")], &[]));
    let gateway = site.route(0);
    gateway.ip("route add blackhole 10.0.2.0/25 table 9");
    gateway.ip("rule add iif side1 table 9");
    site.on_both("ip route add default via 10.0.$side.1");
    let mut proxy = gateway.enter(Command::new(proxy).args(["7000", "10.0.1.2"])).start();
    proxy.line_after("ready");
    assert_eq!(site.by_listener("", ["0.0.0.0", "10.0.2.1"]), "eth0");
    proxy.finish().success();
}

#[test]
fn a_busy_worker_takes_more_diallers_than_its_backlog_holds() {
    let site = Site::new(0);
    (0..2).for_each(|number| site.link(number));
    site.firewall(1);
    site.server().shell("echo 16 >/proc/sys/net/core/somaxconn");
    site.run("network_crowd_dials_a_busy_worker", "", ["", ""]);
}

#[test]
fn a_worker_that_gives_up_waits_for_nobody() {
    let site = Site::new(0);
    site.link(0);
    site.run("network_destroy_*", "", ["", ""]);
}

#[test]
fn ports_that_only_ended_connections_hold_are_free() {
    let site = Site::new(0);
    site.link(0);
    for _ in 0..3 {
        site.by_address("UCX_TCP_PORT_RANGE=20000");
        site.by_listener("UCX_TCP_PORT_RANGE=20000", ["10.0.0.1"; 2]);
    }
}

#[test]
fn settings_shorten_the_wait_for_a_silent_host() {
    let site = Site::new(0);
    site.link(0);
    site.firewall(0);
    let site = &site;
    std::thread::scope(|scope| {
        for setting in ["SYN_CNT=1", "USER_TIMEOUT=1s"] {
            scope.spawn(move || {
                site.run("network_unreachable_worker", &format!("UCX_TCP_{setting}"), ["", ""])
            });
            let client = suite("network_unreachable_listener", &format!("UCX_TCP_CM_{setting}"), "10.0.0.1");
            scope.spawn(move || site.client().enter(&client).succeed());
        }
    });
}

#[test]
fn settings_shorten_the_wait_for_a_link_that_falls_silent() {
    let site = Site::new(0);
    site.link(0);
    let settings = "UCX_TCP_KEEPIDLE=1s UCX_TCP_KEEPINTVL=1s UCX_TCP_KEEPCNT=2";
    let (_meeting_place, [server, client]) =
        two_sides(suite("silence_of_a_cut_link", settings, ""), suite("silence_of_a_cut_link", settings, ""));
    let (mut server, client) = (site.server().enter(&server).start(), site.client().enter(&client).start());
    server.line_after("cut now");
    site.firewall(0);
    server.tell("");
    server.finish().success();
    client.finish().success();
}

/// Cuts the link that the client is using, under load.
fn fail_over(case: &str, cut: impl Fn(&Site, u8)) {
    let site = Site::new(0);
    (0..2).for_each(|number| site.link(number));
    let [server, mut client] = [(); 2].map(|()| suite(case, "", "10.0.0.1"));
    client.env("CUT", r#"echo "cut $DEVICE" && read -r _"#);
    let (_meeting_place, [server, client]) = two_sides(server, client);
    let (server, mut client) = (site.server().enter(&server).start(), site.client().enter(&client).start());
    let number: u8 = client.line_after("cut eth").trim().parse().unwrap();
    cut(&site, number);
    client.tell("");
    let said = client.finish().success().stdout;
    assert!(said.contains(&format!("from eth{number} to eth{}", 1 - number)), "{said}");
    server.finish().success();
}

#[test]
fn an_endpoint_fails_over_from_a_link_that_falls_silent() {
    fail_over("cut_link_by_address", Site::firewall);
}

#[test]
fn a_listeners_client_fails_over_from_a_card_that_goes_down() {
    fail_over("cut_link_by_listener", |site, number| {
        drop(site.client().ip(&format!("link set eth{number} down")))
    });
}

#[test]
fn a_server_dials_a_busy_client_whose_link_has_fallen_silent() {
    fail_over("cut_link_by_listener", |site, number| {
        site.firewall(number);
        std::thread::sleep(std::time::Duration::from_secs(5));
    });
}

#[test]
fn an_endpoint_fails_over_from_a_card_that_is_removed() {
    fail_over("cut_link_by_address", |site, number| {
        drop(site.server().ip(&format!("link delete eth{number}")))
    });
}
