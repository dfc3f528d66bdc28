//! Hosts on one machine: network namespaces, each with a veth link to one bridge.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use crate::{Process, Run, TempDir, scratch, wrapped};

/// How this user comes by the right to make namespaces.
#[derive(Clone, Copy, PartialEq)]
enum Privilege {
    Root,
    UserNamespace,
    Sudo,
}

fn user_and_group() -> (libc::uid_t, libc::gid_t) {
    // SAFETY: neither call has a precondition.
    unsafe { (libc::geteuid(), libc::getegid()) }
}

fn privilege() -> Privilege {
    static FOUND: OnceLock<Privilege> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let mut trial = Command::new("unshare");
        trial.args(["--map-root-user", "--net", "--uts", "hostname", "trial"]);
        if user_and_group().0 == 0 {
            Privilege::Root
        } else if trial.finish().status.success() {
            Privilege::UserNamespace
        } else {
            Privilege::Sudo
        }
    })
}

/// `command` with the right to make namespaces and to mount in them: as root, as the root of a new user
/// namespace, or through `sudo`.
pub fn privileged(command: &Command) -> Command {
    match privilege() {
        Privilege::Root => wrapped(&["env"], command),
        Privilege::UserNamespace => wrapped(&["unshare", "--map-root-user"], command),
        Privilege::Sudo => wrapped(&["sudo", "-n"], command),
    }
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// A network namespace with a host name of its own. It shares everything else with the test.
pub struct Host {
    /// Keeps the namespaces alive until its standard input closes.
    _holder: Process,
    pid: String,
    index: usize,
    /// Open MPI names its folder there by host and user, which are the same in every test's namespaces.
    temporary: TempDir,
}

impl Host {
    fn new(index: usize, name: &str, with_rights: impl FnOnce(&Command) -> Command) -> Self {
        let script = r#"hostname "$0" && echo "pid $$" && exec cat"#;
        let mut holder =
            with_rights(Command::new("unshare").args(["--net", "--uts", "sh", "-c", script, name])).start();
        let host = Self { pid: holder.line_after("pid "), _holder: holder, index, temporary: scratch() };
        host.ip("link set lo up");
        host
    }

    /// The address of its `eth0`.
    pub fn address(&self) -> String {
        format!("10.77.0.{}", self.index + 1)
    }

    /// The process by which `ip link … netns PID` and `nsenter` name it.
    pub fn pid(&self) -> &str {
        &self.pid
    }

    /// The words that run a command on this host as its root. A caller on another host is `inside` the user
    /// namespace already.
    fn nsenter(&self, inside: bool) -> Vec<String> {
        let (before, after) = match privilege() {
            Privilege::UserNamespace if !inside => ("", "--user --preserve-credentials"),
            Privilege::Sudo => ("sudo -n", ""),
            _ => ("", ""),
        };
        words(&format!("{before} nsenter --target {} --net --uts {after}", self.pid))
    }

    /// The same, for the test's own user. Like a real host, it shows its own devices under /sys.
    fn login(&self, inside: bool) -> Vec<String> {
        let mut login = [self.nsenter(inside), words("unshare --mount sh -c")].concat();
        login.extend([r#"mount -t sysfs sysfs /sys && exec "$@""#.into(), "sh".into()]);
        if privilege() == Privilege::Sudo {
            let (user, group) = user_and_group();
            login.extend(words(&format!("setpriv --reuid {user} --regid {group} --clear-groups")));
        }
        login
    }

    /// `command` on this host, free to use all of its network devices.
    pub fn enter(&self, command: &Command) -> Command {
        let mut inner = Command::new(command.get_program());
        inner.args(command.get_args()).env("TMPDIR", self.temporary.path());
        for (name, value) in command.get_envs() {
            match value.filter(|value| name != "UCX_NET_DEVICES" || *value != "lo") {
                Some(value) => inner.env(name, value),
                None => inner.env_remove(name),
            };
        }
        if let Some(folder) = command.get_current_dir() {
            inner.current_dir(folder);
        }
        wrapped(&self.login(false), &inner)
    }

    /// `command` on this host, with the right to configure it.
    pub fn as_root(&self, command: &Command) -> Command {
        wrapped(&self.nsenter(false), command)
    }

    /// Runs `ip` with these blank-separated arguments on this host, and returns its output.
    pub fn ip(&self, arguments: &str) -> String {
        let mut ip = Command::new("ip");
        self.as_root(ip.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(arguments.split(' '))).succeed()
    }

    /// Runs shell commands on this host as its root.
    pub fn shell(&self, script: &str) -> String {
        self.as_root(Command::new("sh").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(["-ec", script]))
            .succeed()
    }

    /// Joins two hosts. Each end is the name of a new card, and its addresses after blanks.
    pub fn cable(&self, here: &str, other: &Self, there: &str) {
        let ends = [(self, words(here)), (other, words(there))];
        self.ip(&format!(
            "link add {} type veth peer name {} netns {}",
            ends[0].1[0], ends[1].1[0], other.pid
        ));
        for (host, words) in &ends {
            let (card, addresses) = (&words[0], words[1..].join(" "));
            host.shell(&format!(
                "echo 0 >/proc/sys/net/ipv6/conf/{card}/accept_dad
                 echo 0 | tee /proc/sys/net/ipv4/conf/all/rp_filter /proc/sys/net/ipv4/conf/{card}/rp_filter
                 for address in {addresses}; do ip address add $address dev {card}; done
                 ip link set {card} up"
            ));
        }
        ends.iter().for_each(|(host, words)| host.await_carrier(&words[0]));
    }

    pub fn await_carrier(&self, card: &str) {
        crate::wait_until("a link has its carrier", || {
            self.ip(&format!("link show {card}")).contains("state UP")
        });
    }

    /// The bytes that a card has sent and received.
    pub fn traffic(&self, card: &str) -> u64 {
        let counters = ["rx", "tx"].map(|way| format!("/sys/class/net/{card}/statistics/{way}_bytes"));
        let counted = self.enter(Command::new("cat").args(counters)).succeed();
        counted.lines().map(|line| line.parse::<u64>().expect("a counter is a number")).sum()
    }
}

/// Hosts named `host0`, `host1` and so on, whose `eth0` devices share a subnet. Nothing leads out of it.
pub struct Network {
    hosts: Vec<Host>,
    switch: Host,
    folder: TempDir,
}

impl Network {
    pub fn new(hosts: usize) -> Self {
        let network = Self::unconnected(hosts);
        let Self { hosts, switch, .. } = &network;
        switch.ip("link add bridge0 up type bridge");
        for (index, host) in hosts.iter().enumerate() {
            switch.ip(&format!("link add port{index} type veth peer name eth0 netns {}", host.pid));
            switch.ip(&format!("link set port{index} master bridge0 up"));
            host.ip(&format!("address add {}/24 dev eth0", host.address()));
            host.ip("link set eth0 up");
        }
        hosts.iter().for_each(|host| host.await_carrier("eth0"));
        network
    }

    /// Hosts with nothing but loopback, for [`Host::cable`] to join.
    pub fn unconnected(hosts: usize) -> Self {
        let switch = Host::new(hosts, "switch", privileged);
        let host = |index| Host::new(index, &format!("host{index}"), |command| switch.as_root(command));
        Self { hosts: (0..hosts).map(host).collect(), switch, folder: scratch() }
    }

    pub fn host(&self, index: usize) -> &Host {
        &self.hosts[index]
    }

    /// Loses every packet to and from a host. No device goes down, so nobody is told.
    pub fn cut(&self, index: usize) {
        self.switch.ip(&format!("link set port{index} nomaster"));
    }

    pub fn mend(&self, index: usize) {
        self.switch.ip(&format!("link set port{index} master bridge0"));
    }

    /// A stand-in for `rsh ADDRESS COMMAND…`, with which an MPI's launcher gets from one host to the others.
    pub fn remote_shell(&self) -> PathBuf {
        let mut script = "#!/bin/sh\naddress=$1\nshift\ncase $address in\n".to_owned();
        for host in &self.hosts {
            script +=
                &format!("{}) exec '{}' sh -c \"$*\" ;;\n", host.address(), host.login(true).join("' '"));
        }
        script += "esac\necho \"no host has the address $address\" >&2\nexit 255\n";
        // Another process writes it: a descriptor that a concurrent fork had inherited would block its start.
        let path = self.folder.path().join("remote-shell");
        Command::new("sh")
            .args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#])
            .arg(&path)
            .arg(script)
            .succeed();
        path
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }
}
