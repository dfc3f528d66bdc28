//! The core's settings. A line here is all that a new one needs.

use std::ops::RangeInclusive;

use ucx_plugin_api::log::Level;
use ucx_plugin_api::settings::{Auto, Bool, Count, List, Size, Syntax, Text, Time};
use ucx_plugin_api::{choice, settings};

use super::{DeviceFilter, TransportFilter};

settings! {
    /// The values of the core's settings.
    pub struct Options {
        /// The transports that may be used. A leading `^` lists those that may not, and `\name` is never an
        /// alias.
        tls: TransportFilter = "TLS", "all";
        /// The network devices that may be used, such as `eth0` or `mlx5_0:1`. A leading `^` lists those that
        /// may not.
        net_devices: DeviceFilter = "NET_DEVICES", "all";
        /// Messages of this size or more wait for their receiver, and then go straight to its buffer.
        rndv_thresh: Thresholds = "RNDV_THRESH", "auto";
        /// How many devices may share one large message.
        max_rndv_rails: Count<u32, 1> = "MAX_RNDV_RAILS", "2";
        /// How much memory a worker gives to messages whose receives are not posted yet. Past it, senders keep
        /// the payload until the receive is posted. `auto` goes on until the process is short of memory.
        unexpected_budget: Auto<Size> = "UNEXPECTED_BUDGET", "auto";
        /// How often an idle link is checked.
        keepalive_interval: Interval = "KEEPALIVE_INTERVAL", "20s";
        /// A link that stays silent for this long is dead.
        keepalive_timeout: Time = "KEEPALIVE_TIMEOUT", "60s";
        /// The ways to connect by IP address, in the order in which they are tried.
        sockaddr_tls_priority: List<Text> = "SOCKADDR_TLS_PRIORITY", "rdmacm,tcp";
        /// The ports on which workers accept tcp connections. With 0 the system chooses.
        tcp_port_range: Ports = "TCP_PORT_RANGE", "0";
        /// Whether a listener may take a port that a recent connection still holds.
        tcp_cm_reuseaddr: Bool = "TCP_CM_REUSEADDR", "n";
        /// How many endpoints a worker will have. It overrides the program's estimate.
        num_eps: Auto<Count<usize>> = "NUM_EPS", "auto";
        /// Whether the processor or the network device does atomic operations on this process's memory.
        atomic_mode: AtomicMode = "ATOMIC_MODE", "guess";
        /// Whether to print each endpoint's transport and protocol for each range of sizes, and why faster
        /// ones were passed over.
        proto_info: Wanted = "PROTO_INFO", "n";
        /// The least severe messages that are logged.
        log_level: LogLevel = "LOG_LEVEL", "warn";
        /// Where the log goes: `stderr`, `stdout`, or a file to append to. In its name `%h` is the host, `%p`
        /// the process id, `%u` the user id, `%e` the program and `%t` the time.
        log_file: Text = "LOG_FILE", "stderr";
        /// What to record for `ucx_read_profile`: `accum` counts and times each kind of operation, and `log` also
        /// keeps the latest calls.
        profile_mode: List<ProfileMode> = "PROFILE_MODE", "";
        /// Where the profile is written when the process exits. It takes the `%` fields of `UCX_LOG_FILE`.
        profile_file: Text = "PROFILE_FILE", "ucx_%h_%p.prof";
        /// How much memory each thread may use for its latest calls.
        profile_log_size: Size = "PROFILE_LOG_SIZE", "4M";
        /// Whether the process shows itself to `ucx_vfs`, where `ucx-vfs` is installed.
        vfs_enable: Bool = "VFS_ENABLE", "y";
        /// Whether to warn of names that look like misspelt settings.
        warn_unused_env_vars: Bool = "WARN_UNUSED_ENV_VARS", "y";
        /// More folders with plugins, with `:` between them, searched before the installed one. Neither
        /// `./ucx.conf` nor the user of a set-uid program can set it.
        module_dir: Text = "MODULE_DIR", "";
    }
}

choice! {
    pub enum AtomicMode { Cpu = "cpu", Device = "device", Guess = "guess" }
}

choice! {
    pub enum ProfileMode { Accumulate = "accum", Log = "log" }
}

/// Where rendezvous starts. `None` leaves it to the cost model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds {
    /// Between processes on one host.
    pub intra: Option<usize>,
    /// Between hosts.
    pub inter: Option<usize>,
}

impl Syntax for Thresholds {
    type Value = Self;

    fn parse(text: &str) -> Option<Self> {
        let (mut both, mut intra, mut inter) = (None, None, None);
        for item in text.split(',') {
            let (slot, size) = match item.split_once(':') {
                None => (&mut both, item),
                Some((place, size)) if place.trim().eq_ignore_ascii_case("intra") => (&mut intra, size),
                Some((place, size)) if place.trim().eq_ignore_ascii_case("inter") => (&mut inter, size),
                Some(_) => return None,
            };
            // Two bare numbers are one with a thousands separator.
            if slot.replace(Auto::<Size>::parse(size.trim())?).is_some() {
                return None;
            }
        }
        Some(Self { intra: intra.or(both).flatten(), inter: inter.or(both).flatten() })
    }

    fn describe() -> String {
        format!("{}; intra:X,inter:Y gives one within a host and one between hosts", Auto::<Size>::describe())
    }
}

pub struct Interval;

impl Syntax for Interval {
    type Value = std::time::Duration;

    fn parse(text: &str) -> Option<Self::Value> {
        let time = Auto::<Time>::parse(text)?.unwrap_or_else(|| Options::default().keepalive_interval);
        (!time.is_zero()).then_some(time)
    }

    fn describe() -> String {
        format!("{}, and not zero", Time::describe())
    }
}

pub struct Ports;

impl Syntax for Ports {
    type Value = RangeInclusive<u16>;

    fn parse(text: &str) -> Option<Self::Value> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ports = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!ports.is_empty()).then_some(ports)
    }

    fn describe() -> String {
        "a port, or a range such as 40000-40999".into()
    }
}

/// A switch that the C implementation also turns on with words and patterns that choose what to print.
pub struct Wanted;

impl Syntax for Wanted {
    type Value = bool;

    fn parse(text: &str) -> Option<bool> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Some(false),
            word if word == "used" || word.contains('*') => Some(true),
            word => Bool::parse(word),
        }
    }

    fn describe() -> String {
        Bool::describe()
    }
}

pub struct LogLevel;

impl Syntax for LogLevel {
    type Value = Level;

    fn parse(text: &str) -> Option<Level> {
        Some(match text.to_ascii_lowercase().as_str() {
            "fatal" => Level::Fatal,
            "error" => Level::Error,
            "warn" | "warning" => Level::Warn,
            "diag" => Level::Diag,
            "info" => Level::Info,
            "debug" => Level::Debug,
            "trace" | "req" | "data" | "async" | "func" | "poll" => Level::Trace,
            _ => return None,
        })
    }

    fn describe() -> String {
        "one of fatal, error, warn, diag, info, debug, trace".into()
    }
}
