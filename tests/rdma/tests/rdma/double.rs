use std::process::Command;

use testkit::{Run, Tree, compile};
use ucx_system_tests::rdma::Double;
use ucx_system_tests::{conformance, model, passes};

use crate::CHECKS;

fn check_lanes(transport: &str, mood: &str, settings: &[(&str, &str)]) {
    let double = Double::start(mood);
    double.plug(Command::new(CHECKS).args(["lanes", transport])).envs(settings.iter().copied()).succeed();
    double.stop();
}

#[test]
fn rc_mlx5_keeps_the_transport_contract() {
    check_lanes("rc_mlx5", "sound", &[]);
}

#[test]
fn ud_mlx5_keeps_the_transport_contract_on_a_lossy_fabric() {
    check_lanes("ud_mlx5", "lossy", &[]);
}

#[test]
fn dc_mlx5_keeps_the_transport_contract() {
    check_lanes("dc_mlx5", "sound", &[]);
}

#[test]
fn dc_mlx5_keeps_it_with_few_small_initiators_drawn_at_random() {
    let settings =
        [("UCX_DC_MLX5_TX_POLICY", "rand"), ("UCX_DC_MLX5_NUM_DCI", "2"), ("UCX_IB_TX_QUEUE_LEN", "8")];
    // More than the adapter sends inline.
    check_lanes("dc_mlx5", "sound", &[&settings[..], &[("UCX_IB_TX_MIN_INLINE", "500")]].concat());
}

fn check_conformance(transports: &str, mood: &str, arguments: &[&str]) {
    let double = Double::start(mood);
    let mut suite = conformance(&Tree::staged(), transports);
    passes(double.plug(&mut suite).env("UCX_IB_AR_ENABLE", "y").args(arguments));
    double.stop();
}

#[test]
fn rc_mlx5_conforms_under_adaptive_routing() {
    check_conformance("rc_x", "adaptive", &[]);
}

#[test]
fn ud_mlx5_conforms_on_a_lossy_fabric() {
    check_conformance("ud_x", "lossy", &["--max-size", "300000"]);
}

#[test]
fn dc_mlx5_conforms_under_adaptive_routing() {
    check_conformance("dc_x", "adaptive", &["--max-size", "1048576"]);
}

#[test]
fn a_short_send_takes_no_request() {
    let (tree, double) = (Tree::staged(), Double::start("sound"));
    let program = tree.compile("rdma-short-sends", &["tests/rdma/short_sends.c"], &[]);
    for transport in ["rc_mlx5", "ud_mlx5", "dc_mlx5", "rc_verbs"] {
        double.plug(&mut tree.command(&program)).env("UCX_TLS", transport).succeed();
    }
    double.stop();
}

#[test]
fn random_programs_agree_with_the_model() {
    for (transports, mood) in [("rc_x", "sound"), ("dc_x", "sound"), ("ud_x", "lossy")] {
        let double = Double::start(mood);
        let mut programs = model::command(&Tree::staged(), transports);
        model::passes(double.plug(&mut programs).args(["--programs", "6", "--max-size", "200000"]));
        double.stop();
    }
}

#[test]
fn rc_mlx5_is_preferred_and_rc_verbs_takes_its_place() {
    check_conformance("ib", "sound", &["--uses", "rc_mlx5", "tag_expected"]);
    check_conformance("ib", "corrupt", &["--uses", "rc_verbs", "tag_expected"]);
}

#[test]
fn a_large_job_does_without_a_connection_for_each_peer() {
    let double = Double::start("sound");
    for (transports, chosen) in [("ib", "dc_mlx5"), ("rc_v,ud_v", "ud_verbs")] {
        let mut suite = conformance(&Tree::staged(), transports);
        passes(double.plug(&mut suite).env("UCX_NUM_EPS", "1000").args(["--uses", chosen, "tag_expected"]));
    }
    double.stop();
}

#[test]
fn mlx5_stands_down_on_a_device_that_fails_the_self_test() {
    let double = Double::start("corrupt");
    for transport in ["rc_mlx5", "ud_mlx5", "dc_mlx5"] {
        let outcome = double.plug(Command::new(CHECKS).args(["open", transport])).finish().failure();
        assert!(
            outcome.stderr.contains("stands down for rc_verbs: a message arrived with other bytes"),
            "{outcome}"
        );
    }
    double.plug(Command::new(CHECKS).args(["open", "rc_verbs"])).succeed();
    double.stop();
}

#[test]
fn the_double_refuses_spoilt_entries() {
    let program = compile("cc", "mlx5-refusals", &["tests/rdma/double/refusals.c"], &["-libverbs", "-lmlx5"]);
    let double = Double::start("sound");
    double.plug(&mut Command::new(program)).succeed();
    assert_eq!(double.device.finish().success().stderr.lines().count(), 9);
}
