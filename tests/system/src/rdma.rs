//! Runs tests/rdma/double: the mlx5 adapters of one host, or of a cluster.

use std::path::PathBuf;
use std::process::Command;

use testkit::{Process, Run, TempDir, compile, scratch};

/// A dead peer is noticed within half a second, and one that was never met within five.
pub const QUICK_TIMERS: [(&str, &str); 3] =
    [("UCX_KEEPALIVE_INTERVAL", "200ms"), ("UCX_RC_TIMEOUT", "30ms"), ("UCX_KEEPALIVE_TIMEOUT", "5s")];

pub struct Double {
    pub device: Process,
    library: PathBuf,
    folder: TempDir,
}

fn build(name: &str, files: &[&str], flags: &[&str]) -> PathBuf {
    let sources: Vec<_> = files.iter().map(|file| format!("tests/rdma/double/{file}.c")).collect();
    compile("cc", name, &sources, &[flags, &["-pthread"]].concat())
}

impl Double {
    /// One host with one card.
    pub fn start(mood: &str) -> Self {
        Self::with_cards(mood, [])
    }

    /// tests/rdma/double/cluster.c says how a card is written.
    pub fn with_cards(mood: &str, cards: impl IntoIterator<Item = String>) -> Self {
        let library = build("mlx5-double.so", &["verbs", "ports", "provider"], &["-shared", "-fPIC"]);
        let (mut device, folder) =
            (Command::new(build("mlx5-double", &["device", "cluster"], &[])), scratch());
        let mut device = device.arg(folder.path().join("fabric")).arg(mood).args(cards).start();
        device.line_after("ready");
        Self { device, library, folder }
    }

    /// Hosts with two NUMA nodes, and eight cards on a PCIe switch each. `more` adds to a card, given its host and number.
    pub fn cluster(hosts: usize, more: impl Fn(usize, usize) -> String) -> Self {
        let card = |(host, at)| format!("host={host},node={},switch={at},{}", at / 4, more(host, at));
        Self::with_cards("sound", (0..8 * hosts).map(|at| (at / 8, at % 8)).map(card))
    }

    /// Gives a command the cards, and no other network device. It finds the program of `control` in `MLX5_CONTROL`.
    pub fn plug<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", &self.library).env("MLX5_DOUBLE", self.folder.path().join("fabric"));
        command.env("MLX5_CONTROL", build("mlx5-control", &["control"], &[]));
        command.env("UCX_NET_DEVICES", "mlx5_[0-15]:1").envs(QUICK_TIMERS)
    }

    /// Runs tests/rdma/double/control.c with these words.
    pub fn control(&self, words: &str) -> String {
        self.plug(&mut Command::new(build("mlx5-control", &["control"], &[])))
            .args(words.split(' '))
            .succeed()
    }

    /// A counter of each card, host by host.
    pub fn counts(&self, counter: &str) -> Vec<u64> {
        let value = |word: &str| word.strip_prefix(counter)?.strip_prefix('=')?.parse().ok();
        let of_card = |line: &str| line.split(' ').find_map(value).expect("no such counter");
        self.control("counts").lines().map(of_card).collect()
    }

    pub fn stop(self) {
        assert_eq!(self.device.finish().success().stderr, "", "the adapter refused something");
    }
}
