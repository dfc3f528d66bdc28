//! Making TCP sockets, and asking the kernel about them.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, sockopt};
use ucx_plugin_api::settings::Time;
use ucx_plugin_api::{PrivateFd, Status, log};

use crate::config::Config;
use crate::iface::socket;

/// Loopback has no congestion, and a default such as BBR would pace it. Every kernel has Reno.
fn stop_pacing(socket: &PrivateFd) {
    let _ = sockopt::set_tcp_congestion(socket, "reno");
}

/// A connection to one of the host's own addresses goes over loopback too.
pub fn adapt_to_path(socket: &PrivateFd) {
    if matches!((local_address(socket), peer_address(socket)), (Ok(own), Ok(peer)) if own.ip() == peer.ip()) {
        stop_pacing(socket);
    }
}

/// The most that the kernel takes for a number of probes or repeats, and for a time between them.
const MOST_PROBES: u32 = 127;
const LONGEST_PAUSE: Duration = Duration::from_secs(32767);
/// A lost first packet is sent again after a second.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// A running process has answered long before this.
const SLOW_ANSWER: Duration = Duration::from_secs(10);
pub const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);

/// How the kernel probes an idle link. A stopped peer's kernel answers.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Keepalive {
    idle: Duration,
    interval: Duration,
    probes: u32,
}

impl Keepalive {
    fn new(config: &Config) -> Option<Self> {
        let keepalive = match (config.tcp_keepidle, config.tcp_keepintvl, config.tcp_keepcnt) {
            (None, None, None) => {
                let (idle, probes) = (config.keepalive_interval.min(config.keepalive_timeout / 2), 4);
                let interval = ((config.keepalive_timeout - idle) / probes).min(LONGEST_PAUSE);
                Self { idle, interval, probes }
            }
            // Whoever sets one of these counts on the C implementation's values for the others.
            (idle, interval, probes) => Self {
                idle: idle.unwrap_or(Duration::from_secs(10)),
                interval: interval.unwrap_or(Duration::from_secs(2)),
                probes: probes.unwrap_or(9),
            },
        };
        let Self { idle, interval, probes } = keepalive;
        let is_on = idle <= LONGEST_PAUSE && interval <= LONGEST_PAUSE && probes < u32::MAX;
        let [idle, interval] = [idle, interval].map(|time| time.max(Duration::from_secs(1)));
        is_on.then_some(Self { idle, interval, probes: probes.min(MOST_PROBES) })
    }
}

/// What the settings come to for one kind of socket.
#[derive(Clone, Copy)]
pub struct SocketOptions {
    keepalive: Option<Keepalive>,
    no_delay: bool,
    syn_count: Option<u8>,
    user_timeout: Option<Duration>,
    /// For sending and for receiving.
    buffers: [Option<usize>; 2],
    reuse_address: bool,
    backlog: Option<u16>,
    /// A link with data in flight is dead after this long without an answer.
    pub silence: Duration,
    /// How long connecting may take, unless the kernel gives up sooner.
    pub patience: Duration,
}

impl SocketOptions {
    pub fn for_lanes(config: &Config) -> Self {
        let keepalive = Keepalive::new(config);
        let is_set = config.tcp_keepidle.or(config.tcp_keepintvl).is_some() || config.tcp_keepcnt.is_some();
        let probed =
            keepalive.filter(|_| is_set).map(|probing| probing.idle + probing.interval * probing.probes);
        Self {
            keepalive,
            no_delay: config.tcp_nodelay,
            syn_count: config.tcp_syn_cnt,
            user_timeout: config.tcp_user_timeout,
            buffers: [config.tcp_sndbuf, config.tcp_rcvbuf],
            reuse_address: true,
            backlog: None,
            silence: probed.unwrap_or(config.keepalive_timeout),
            patience: patience(config, config.tcp_syn_cnt, config.tcp_user_timeout),
        }
    }

    pub fn for_listeners(config: &Config) -> Self {
        Self {
            no_delay: true,
            syn_count: config.tcp_cm_syn_cnt,
            user_timeout: config.tcp_cm_user_timeout,
            reuse_address: config.tcp_cm_reuseaddr,
            backlog: config.listener_backlog,
            patience: patience(config, config.tcp_cm_syn_cnt, config.tcp_cm_user_timeout),
            ..Self::for_lanes(config)
        }
    }

    fn socket_for(&self, address: SocketAddr) -> Result<PrivateFd> {
        let socket =
            socket::stream(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
        // An ended connection leaves its port free only if it had this option too.
        sockopt::set_socket_reuseaddr(&socket, self.reuse_address)?;
        self.apply(&socket, address).map(|()| socket)
    }

    /// `end` is the address of either end.
    pub fn apply(&self, socket: &PrivateFd, end: SocketAddr) -> Result<()> {
        if end.ip().to_canonical().is_loopback() {
            stop_pacing(socket);
        }

        sockopt::set_tcp_nodelay(socket, self.no_delay)?;
        if let Some(Keepalive { idle, interval, probes }) = self.keepalive {
            sockopt::set_socket_keepalive(socket, true)?;
            sockopt::set_tcp_keepidle(socket, idle)?;
            sockopt::set_tcp_keepintvl(socket, interval)?;
            sockopt::set_tcp_keepcnt(socket, probes)?;
        }
        // Zero turns it off, as a listener's connection needs when it becomes a lane.
        let milliseconds = self.user_timeout.map_or(Ok(0), |time| time.as_millis().try_into());
        set(socket, libc::IPPROTO_TCP, libc::TCP_USER_TIMEOUT, milliseconds.unwrap_or(0));
        for (size, option) in self.buffers.into_iter().zip([libc::SO_SNDBUF, libc::SO_RCVBUF]) {
            // The kernel lowers it to its own limit.
            size.inspect(|&size| set(socket, libc::SOL_SOCKET, option, size.try_into().unwrap_or(i32::MAX)));
        }
        Ok(())
    }

    /// Returns the address as bound. `is_v6_only` overrides the system's choice for the wildcard address.
    pub fn listen(&self, address: SocketAddr, is_v6_only: Option<bool>) -> Result<(PrivateFd, SocketAddr)> {
        let socket = self.socket_for(address)?;
        let is_v6_only = is_v6_only.filter(|_| address.is_ipv6());
        is_v6_only.map_or(Ok(()), |only| sockopt::set_ipv6_v6only(&socket, only))?;
        let socket = socket::listen(socket, &address)?;
        self.backlog.map_or(Ok(()), |backlog| net::listen(&socket, backlog.into()))?;
        local_address(&socket).map(|bound| (socket, bound))
    }

    /// For a connection that has had no answer. A stopped peer, also behind a proxy, looks just like another program
    /// that says nothing.
    pub fn warn_if_overdue(&self, peer: SocketAddr, connected_at: Instant) {
        if connected_at.elapsed() > SLOW_ANSWER.min(self.silence) {
            log::warn_once(format!(
                "{peer} has taken a connection and not answered: it is stopped, or is not this library; still waiting"
            ));
        }
    }

    /// Starts to connect.
    pub fn connect(&self, to: SocketAddr, from: Option<SocketAddr>) -> Result<PrivateFd> {
        let socket = self.socket_for(to)?;
        if let Some(count) = self.syn_count {
            set(&socket, libc::IPPROTO_TCP, libc::TCP_SYNCNT, u32::from(count).min(MOST_PROBES) as i32);
        }
        if let Some(from) = from {
            // Leaves the port to `connect`, which can use one port for many peers.
            set(&socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1);
            net::bind(&socket, &from)?;
        }
        match net::connect(&socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error),
        }
    }
}

fn patience(config: &Config, syn_count: Option<u8>, user_timeout: Option<Duration>) -> Duration {
    match (syn_count, user_timeout) {
        (None, None) => config.keepalive_timeout.max(LEAST_PATIENCE),
        (_, Some(timeout)) if !timeout.is_zero() => timeout,
        _ => Time::FOREVER,
    }
}

pub fn status_of(error: Errno) -> Status {
    Status::from(&std::io::Error::from(error))
}

pub fn local_address(socket: &PrivateFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}

pub fn peer_address(socket: &PrivateFd) -> Result<SocketAddr> {
    net::getpeername(socket)?.ok_or(Errno::NOTCONN)?.try_into()
}

fn set(socket: &PrivateFd, level: i32, name: i32, value: i32) {
    // SAFETY: the option is an integer, and its size is passed.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), 4) };
}

/// Whether the peer's kernel has left data or window probes unanswered for this long. Keepalive does not
/// run while data waits, and `TCP_USER_TIMEOUT` would also end the link to a peer that is merely stopped.
pub fn is_silent(socket: &PrivateFd, timeout: Duration) -> bool {
    const ESTABLISHED: u8 = 1;
    let (option, mut size) = (libc::TCP_INFO, size_of::<libc::tcp_info>() as libc::socklen_t);
    // SAFETY: any bits are a valid `tcp_info`, and the kernel writes at most `size` bytes.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, (&raw mut info).cast(), &mut size);
        info
    };
    info.tcpi_state == ESTABLISHED
        && (info.tcpi_retransmits > 1 || info.tcpi_probes > 1)
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) > timeout
}

/// How many written bytes could still be lost if the socket were closed and the peer then wrote to it.
/// What has been sent to this host has arrived, so its delayed acknowledgement need not be waited for.
pub fn bytes_at_risk(socket: &PrivateFd) -> usize {
    const SIOCOUTQNSD: libc::Ioctl = 0x894b;
    let (Ok(own), Ok(peer)) = (local_address(socket), peer_address(socket)) else { return 0 };
    let request = if own.ip() == peer.ip() { SIOCOUTQNSD } else { libc::TIOCOUTQ };
    let mut bytes = 0i32;
    // SAFETY: both requests write one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut bytes) };
    bytes as usize
}
