//! The core's settings. A line here is all that a new one needs.

use std::ops::RangeInclusive;

use ucx_plugin_api::log::Level;
use ucx_plugin_api::settings::{Advisory, Attempt, Auto, Bool, Count, List, Size, Syntax, Text, Time};
use ucx_plugin_api::{choice, settings};

use super::filter::{DeviceFilter, LocalDeviceFilter, ModuleFilter, TransportFilter};

settings! {
    /// The values of the core's settings.
    pub struct Options {
        /// The transports that may be used. A leading `^` lists those that may not, and `\name` is never an
        /// alias.
        tls: TransportFilter = "TLS", "all";
        /// The network devices that may be used, such as `eth0`, `mlx5_0:1` or `mlx5_[0-7]:1`. A leading `^` lists
        /// those that may not.
        net_devices: DeviceFilter = "NET_DEVICES", "all";
        /// Shared memory and single copies are off unless this allows `memory`.
        shm_devices: LocalDeviceFilter = "SHM_DEVICES", "all";
        /// The transport `self` is off unless this allows `memory`.
        self_devices: LocalDeviceFilter = "SELF_DEVICES", "all";
        /// The kinds of GPU that may be used: `cuda` and `rocm`.
        acc_devices: LocalDeviceFilter = "ACC_DEVICES", "all";
        /// Messages of this size or more wait for their receiver, and then go straight to its buffer.
        rndv_thresh: Thresholds = "RNDV_THRESH", "auto";
        /// How many devices may share one large message.
        max_rndv_rails: Count<u32, 1> = "MAX_RNDV_RAILS" | "MAX_RNDV_LANES", "2";
        /// Whether each endpoint keeps to one network device, whatever `UCX_MAX_RNDV_RAILS` says.
        single_net_device: Advisory<Bool> = "SINGLE_NET_DEVICE", "n";
        /// This process's number among those of its job on the host, which overrides the program's. With
        /// `UCX_SINGLE_NET_DEVICE`, it alone chooses among RDMA devices that are equally good.
        node_local_id: Advisory<Auto<Count<usize>>> = "NODE_LOCAL_ID", "auto";
        /// Says that all processes have the same kind of RDMA ports and the same settings, so addresses can be shorter.
        unified_mode: Advisory<Bool> = "UNIFIED_MODE", "n";
        /// How much memory a worker gives to messages whose receives are not posted yet. Past it, senders keep
        /// the payload until the receive is posted. `auto` goes on until the process is short of memory.
        unexpected_budget: Auto<Size> = "UNEXPECTED_BUDGET", "auto";
        /// How often an idle link is checked.
        keepalive_interval: Interval = "KEEPALIVE_INTERVAL", "20s";
        /// A link that stays silent for this long is dead.
        keepalive_timeout: Time = "KEEPALIVE_TIMEOUT", "60s";
        /// The ways to connect by IP address, in the order in which they are tried.
        sockaddr_tls_priority: List<Manager> = "SOCKADDR_TLS_PRIORITY", "rdmacm,tcp";
        /// Whether an endpoint that was made through a listener may use any device, and not only the one that
        /// the client came by.
        cm_use_all_devices: Advisory<Bool> = "CM_USE_ALL_DEVICES", "y";
        /// The connections that the kernel holds for a listener. `auto` is as many as it allows.
        listener_backlog: Advisory<Auto<Count<u16, 1>>> = "LISTENER_BACKLOG", "auto";
        /// The ports on which workers accept tcp connections, one each. With 0 the system chooses.
        tcp_port_range: PortRange = "TCP_PORT_RANGE", "0";
        /// The address families that tcp may use, the preferred one first.
        tcp_af_prio: Advisory<Families> = "TCP_AF_PRIO", "inet,inet6";
        /// Whether tcp may use a bridge that `UCX_NET_DEVICES` does not name.
        tcp_bridge_enable: Advisory<Bool> = "TCP_BRIDGE_ENABLE", "y";
        /// Whether a connection is bound to its interface's address. `try` binds those that would otherwise
        /// leave by another interface.
        tcp_ep_bind_src_addr: Advisory<Attempt> = "TCP_EP_BIND_SRC_ADDR", "try";
        /// Whether Nagle's algorithm is off.
        tcp_nodelay: Advisory<Bool> = "TCP_NODELAY", "y";
        /// How long a connection is idle before the kernel probes it. `auto` follows `UCX_KEEPALIVE_INTERVAL`,
        /// and `inf` turns the probes off.
        tcp_keepidle: Advisory<Auto<Time>> = "TCP_KEEPIDLE", "auto";
        /// The time between those probes. `auto` spreads them over `UCX_KEEPALIVE_TIMEOUT`, and `inf` turns
        /// them off.
        tcp_keepintvl: Advisory<Auto<Time>> = "TCP_KEEPINTVL", "auto";
        /// How many probes may go unanswered. `inf` turns them off.
        tcp_keepcnt: Advisory<Auto<Count<u32, 1>>> = "TCP_KEEPCNT", "auto";
        /// How often the kernel repeats the first packet of a connection to a worker. With `auto`, connecting
        /// may take up to `UCX_KEEPALIVE_TIMEOUT`.
        tcp_syn_cnt: Advisory<Auto<Count<u8, 1>>> = "TCP_SYN_CNT", "auto";
        /// How long data to a worker may stay unacknowledged or unsent. It also ends the connection to a live
        /// peer that does not read for as long.
        tcp_user_timeout: Advisory<Auto<Time>> = "TCP_USER_TIMEOUT", "auto";
        /// The kernel's send buffer for a connection between workers.
        tcp_sndbuf: Advisory<Auto<Size>> = "TCP_SNDBUF", "auto";
        /// The kernel's receive buffer for a connection between workers.
        tcp_rcvbuf: Advisory<Auto<Size>> = "TCP_RCVBUF", "auto";
        /// `UCX_TCP_SYN_CNT` for a connection to a listener.
        tcp_cm_syn_cnt: Advisory<Auto<Count<u8, 1>>> = "TCP_CM_SYN_CNT", "auto";
        /// `UCX_TCP_USER_TIMEOUT` for a connection to a listener, until it carries messages.
        tcp_cm_user_timeout: Advisory<Auto<Time>> = "TCP_CM_USER_TIMEOUT", "auto";
        /// Whether a listener may take a port that only ended connections hold.
        tcp_cm_reuseaddr: Advisory<Bool> = "TCP_CM_REUSEADDR" | "CM_REUSEADDR", "y";
        /// How many endpoints a worker will have. It overrides the program's estimate.
        num_eps: Auto<Count<usize>> = "NUM_EPS", "auto";
        /// Whether the processor or the network device does atomic operations on this process's memory.
        atomic_mode: AtomicMode = "ATOMIC_MODE", "guess";
        /// Whether an RDMA adapter reads and writes a GPU's memory itself. With `n` that goes through the host.
        gpu_direct_rdma: Advisory<Attempt> = "IB_GPU_DIRECT_RDMA", "try";
        /// Whether a registration of host memory is kept for later transfers, where it is provably still valid.
        rcache_enable: Advisory<Attempt> = "RCACHE_ENABLE", "try";
        /// How many such registrations are kept, up to 65536.
        rcache_max_regions: Advisory<Count<usize>> = "RCACHE_MAX_REGIONS" | "IB_RCACHE_MAX_REGIONS", "inf";
        /// How much memory they may cover.
        rcache_max_size: Advisory<Size> = "RCACHE_MAX_SIZE" | "IB_RCACHE_MAX_SIZE", "inf";
        /// Optional parts of the protocol that workers do without, as a release that lacks them would.
        wire_disable: Advisory<List<Capability>> = "WIRE_DISABLE", "";
        /// Whether to print each endpoint's transport and protocol for each range of sizes, and why faster
        /// ones were passed over.
        proto_info: Wanted = "PROTO_INFO", "n";
        /// The least severe messages that are logged.
        log_level: Advisory<LogLevel> = "LOG_LEVEL", "warn";
        /// Where the log goes: `stderr`, `stdout`, or a file to append to. In its name `%h` is the host, `%p`
        /// the process id, `%u` or `%i` the user id, `%e` the program, `%c` its first processor and `%t` the time.
        /// If it is empty, the library's lines go to `stderr`, and those that a program logs through libucs to `stdout`.
        log_file: Text = "LOG_FILE", "";
        /// The size at which the log's file is started afresh.
        log_file_size: Advisory<Size> = "LOG_FILE_SIZE", "inf";
        /// How many full files of the log are kept, as `NAME.1`, `NAME.2` and so on.
        log_file_rotate: Advisory<Count<u16>> = "LOG_FILE_ROTATE", "0";
        /// What to record for `ucx_read_profile`: `accum` counts and times each kind of operation, and `log` also
        /// keeps the latest calls.
        profile_mode: Advisory<List<ProfileMode>> = "PROFILE_MODE", "";
        /// Where the profile is written when the process exits. It takes the `%` fields of `UCX_LOG_FILE`.
        profile_file: Text = "PROFILE_FILE", "ucx_%h_%p.prof";
        /// How much memory each thread may use for its latest calls.
        profile_log_size: Advisory<Size> = "PROFILE_LOG_SIZE", "4M";
        /// Whether the process shows itself to `ucx_vfs`, where `ucx-vfs` is installed.
        vfs_enable: Advisory<Bool> = "VFS_ENABLE", "y";
        /// Whether to warn of names that look like misspelt settings.
        warn_unused_env_vars: Advisory<Bool> = "WARN_UNUSED_ENV_VARS", "y";
        /// Whether to warn of transports and devices that are asked for and cannot be used.
        warn_invalid_config: Advisory<Bool> = "WARN_INVALID_CONFIG", "y";
        /// The plugins that may be loaded, as globs over names such as `ib`, `mlx5` or `cuda`. A leading `^` lists
        /// those that may not.
        modules: ModuleFilter = "MODULES", "all";
        /// More folders with plugins, with `:` between them, searched before the installed one. Neither
        /// `./ucx.conf` nor the user of a set-uid program can set it.
        module_dir: Text = "MODULE_DIR", "";
    }
}

choice! {
    pub enum Family { Inet = "inet" | "ipv4", Inet6 = "inet6" | "ipv6" }
}

choice! {
    pub enum AtomicMode { Cpu = "cpu", Device = "device", Guess = "guess" }
}

choice! {
    /// Their order gives their bits on the wire, so a new one goes last.
    pub enum Capability {
        SharedCopy = "shared_copy",
        PutTakeover = "put_takeover",
        LaneMerge = "lane_merge",
        PackedPieces = "packed_pieces",
        GpuCopy = "gpu_copy",
        Failover = "failover"
    }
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

    /// Of two sizes for one place, neither is taken.
    fn mend(text: &str) -> Option<String> {
        let mend_item = |item: &str| {
            let (place, size) = item.split_at(item.find(':').map_or(0, |colon| colon + 1));
            let mended = Self::parse(item).map(|_| size.into()).or_else(|| Size::mend(size.trim()))?;
            Some(format!("{place}{mended}")).filter(|item| Self::parse(item).is_some())
        };
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        items.map(mend_item).collect::<Option<Vec<_>>>().map(|items| items.join(","))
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

    fn mend(text: &str) -> Option<String> {
        Time::mend(text).filter(|time| Self::parse(time).is_some())
    }
}

pub struct PortRange;

impl Syntax for PortRange {
    type Value = RangeInclusive<u16>;

    fn parse(text: &str) -> Option<Self::Value> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ports = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!ports.is_empty()).then_some(ports)
    }

    fn describe() -> String {
        "a port, or a range such as 40000-40999".into()
    }

    fn mend(text: &str) -> Option<String> {
        let ends = text.splitn(2, '-').map(|port| Count::<u16>::mend(port.trim()));
        Some(ends.collect::<Option<Vec<_>>>()?.join("-")).filter(|ports| Self::parse(ports).is_some())
    }
}

pub struct Families;

impl Syntax for Families {
    type Value = Vec<Family>;

    fn parse(text: &str) -> Option<Self::Value> {
        List::<Family>::parse(text).filter(|families| !families.is_empty())
    }

    fn describe() -> String {
        "inet, inet6, or both with a comma".into()
    }
}

/// The name of a connection manager.
pub struct Manager;

impl Syntax for Manager {
    type Value = String;

    fn parse(text: &str) -> Option<String> {
        let name = text.to_ascii_lowercase();
        Some(if name == "sockcm" { "tcp".into() } else { name })
    }

    fn describe() -> String {
        "a name such as rdmacm or tcp, or * for all".into()
    }
}

/// A switch that the C implementation also turns on with words and patterns that choose what to print.
pub struct Wanted;

impl Syntax for Wanted {
    type Value = bool;

    fn parse(text: &str) -> Option<bool> {
        Some(Bool::parse(text).unwrap_or(!text.is_empty() && !text.eq_ignore_ascii_case("auto")))
    }

    fn describe() -> String {
        Bool::describe()
    }
}

pub struct LogLevel;

impl Syntax for LogLevel {
    type Value = Level;

    fn parse(text: &str) -> Option<Level> {
        let word = text.to_ascii_lowercase();
        Some(match word.strip_prefix("trace_").unwrap_or(&word) {
            "fatal" => Level::Fatal,
            "error" => Level::Error,
            "warn" | "warning" => Level::Warn,
            "diag" => Level::Diag,
            "info" => Level::Info,
            "debug" => Level::Debug,
            "trace" | "req" | "data" | "async" | "func" | "poll" | "print" => Level::Trace,
            _ => return None,
        })
    }

    fn describe() -> String {
        "one of fatal, error, warn, diag, info, debug, trace".into()
    }
}
