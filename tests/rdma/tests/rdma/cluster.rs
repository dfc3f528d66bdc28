//! Hosts with several cards, on the double.

use testkit::{Run, Tree};
use ucx_system_tests::rdma::Double;
use ucx_system_tests::{conformance, passes};

fn cards<const N: usize>(each: [&str; N]) -> Double {
    Double::with_cards("sound", each.map(String::from))
}

/// Only the address behind the gap in the table is routed from one card to the other.
#[test]
fn routed_roce_uses_the_address_beyond_a_gap_and_the_ports_traffic_class() {
    let double = cards(["roce=1,class=160", "roce=1"]);
    for transports in ["rc_v", "ud_v", "rc_x", "ud_x", "dc_x"] {
        double.control("zero");
        let (_folder, mut sides) = ucx_system_tests::two_sides(
            conformance(&Tree::staged(), transports),
            conformance(&Tree::staged(), transports),
        );
        for (side, card) in sides.iter_mut().zip(["mlx5_0:1", "mlx5_1:1"]) {
            double.plug(side).env("UCX_NET_DEVICES", card).args(["--max-size", "100000", "tag_expected"]);
        }
        let server = sides[0].start();
        passes(&mut sides[1]);
        server.finish().success();
        assert_eq!(double.counts("traffic_class"), [160, 106], "{transports}");
    }
    double.stop();
}

#[test]
fn a_port_of_xdr_has_its_own_rate() {
    let double = cards(["xdr=1"]);
    let listing = double.plug(Tree::staged().tool("ucx_info").arg("-d")).env("UCX_TLS", "rc_v").succeed();
    assert!(listing.contains("bandwidth: 95367.43 MB/sec"), "{listing}");
    double.stop();
}
