//! The command line. Batch files hold more of it, and the client sends it to the server for each test.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use ucx_core::raw::MemoryKind;
use ucx_plugin_api::settings::{Count, Size};

use crate::{Result, bail, memory_kind, value};

/// The server allocates what the client asks for.
const MAX_MESSAGE: usize = 64 << 30;
const MAX_PIECES: usize = 1 << 16;

/// Measures latency, bandwidth and message rate between two processes.
///
/// Start a server with no arguments, then a client with the server's address and a test. -x and -d choose the
/// transport of a classic test, such as am_lat or put_bw; UCX_TLS and UCX_NET_DEVICES that of the others.
#[derive(Clone, Debug, Parser)]
#[command(name = "ucx_perftest", args_override_self = true)]
pub struct Cli {
    /// The server's host name or IP address, or with -K its lid:NUMBER or guid:HEX. Without it, this process is the server
    pub server: Option<String>,
    /// Run both sides in this process
    #[arg(short = 'l', conflicts_with = "server")]
    pub loopback: bool,
    /// The TCP port for setting tests up; a server given 0 chooses one and prints it
    #[arg(short = 'p', default_value_t = 13337)]
    pub port: u16,
    /// Set tests up over IPv6
    #[arg(short = '6')]
    pub ipv6: bool,
    /// Set tests up over management datagrams on this InfiniBand port, such as mlx5_0:1 (needs ucx-mad)
    #[arg(short = 'K', value_name = "CARD:PORT", conflicts_with = "loopback")]
    pub mad: Option<String>,
    /// The processors to run on, one for each thread
    #[arg(short = 'c', value_name = "CPUS", value_delimiter = ',')]
    pub cpus: Vec<usize>,
    /// Run the tests in a file, each a line with a name and options. Several files give every combination
    #[arg(short = 'b', value_name = "FILE")]
    pub batches: Vec<PathBuf>,
    /// Run the test at each doubling of the size, such as 8:4M
    #[arg(long, value_name = "MIN:MAX", value_parser = sweep)]
    pub sweep: Option<(usize, usize)>,
    /// Builds of the C tool that can start under MPI take 0 for the set-up over TCP
    #[arg(short = 'P', hide = true, value_parser = ["0"])]
    pub mpi: Option<String>,

    #[command(flatten, next_help_heading = "Test")]
    pub test: Test,
    #[command(flatten, next_help_heading = "Output")]
    pub output: Output,
}

#[derive(Clone, Debug, Args)]
pub struct Test {
    /// The test to run
    #[arg(short = 't', value_name = "TEST")]
    pub kind: Option<Kind>,
    /// The transport of a classic test, as `ucx_info -d` names it
    #[arg(short = 'x', value_name = "TRANSPORT")]
    pub transport: Option<String>,
    /// Its device. A server that is given one uses that, and not the client's
    #[arg(short = 'd', value_name = "DEVICE")]
    pub device: Option<String>,
    /// The size of a message, or of each of its pieces with -D iov. 1K:16 is sixteen pieces of 1K
    #[arg(short = 's', value_name = "SIZES", default_value = "8", value_parser = sizes)]
    pub sizes: Box<[usize]>,
    /// How many iterations to measure [default: 1000000, and fewer for the large sizes of a sweep]
    #[arg(short = 'n', value_name = "COUNT", value_parser = value::<Count<u64, 1, { 1 << 62 }>>)]
    pub iterations: Option<u64>,
    /// How many iterations come first, unmeasured; at most a tenth of -n
    #[arg(short = 'w', value_name = "COUNT", default_value_t = 10000)]
    pub warmup: u64,
    /// How many operations may be in flight; 0 is the test's default
    #[arg(short = 'O', value_name = "COUNT", default_value = "0", value_parser = value::<Count<usize, 0, 65536>>)]
    pub outstanding: usize,
    /// How many messages of am_bw may be in flight, unless -O says
    #[arg(short = 'W', value_name = "COUNT", default_value = "127", value_parser = value::<Count<usize, 1, 65536>>)]
    pub flow_window: usize,
    /// The C tool's kind of background progress, which has no counterpart here
    #[arg(short = 'A', hide = true, value_parser = ["thread", "thread_spinlock", "thread_mutex", "signal"])]
    pub background: Option<String>,
    /// The memory that is sent from, and received into: host, cuda, cuda-managed, rocm or rocm-managed
    #[arg(short = 'm', value_name = "TYPES", default_value = "host", value_delimiter = ',',
          action = clap::ArgAction::Set, value_parser = memory_kind)]
    pub memory: Vec<MemoryKind>,
    /// The layout of the sender's data, and of the receiver's
    #[arg(short = 'D', value_name = "LAYOUTS", default_value = "contig", value_delimiter = ',',
          action = clap::ArgAction::Set)]
    pub layouts: Vec<Layout>,
    /// The distance between the starts of pieces with -D iov; 0 packs them
    #[arg(short = 'i', value_name = "SIZE", default_value = "0", value_parser = value::<Size>)]
    pub stride: usize,
    /// How many threads run the test, each with its own worker
    #[arg(short = 'T', value_name = "COUNT", default_value = "1", value_parser = value::<Count<usize, 1, 1024>>)]
    pub threads: usize,
    /// With multi, each thread takes its worker's lock for every operation, as a program with shared workers does
    #[arg(short = 'M', value_name = "MODE", default_value = "single")]
    pub thread_mode: Threading,
    /// How to wait for completion
    #[arg(short = 'E', value_name = "MODE", default_value = "poll")]
    pub wait: Wait,
    /// Receive with a wildcard tag
    #[arg(short = 'C')]
    pub wildcard: bool,
    /// Probe for each message before receiving it, so that all are unexpected
    #[arg(short = 'U')]
    pub unexpected: bool,
    /// How stream tests receive
    #[arg(short = 'r', value_name = "MODE", default_value = "recv")]
    pub stream: StreamReceive,
    /// The size of an active message's header, which -s includes only in the classic tests
    #[arg(short = 'H', value_name = "SIZE", default_value = "0", value_parser = value::<Size>)]
    pub header: usize,
    /// Copy each short active message out of the library's buffer
    #[arg(short = 'y')]
    pub copy_out: bool,
    /// Register the buffers before the test
    #[arg(short = 'z')]
    pub registered: bool,
    /// Do not progress the target of a one-sided test. Only transports that need no help from it finish
    #[arg(short = 'o')]
    pub passive_target: bool,
    /// Watch the peer from the start, as an endpoint with error handling does
    #[arg(short = 'e')]
    pub error_handling: bool,
    /// Leave the pages that receive data to be faulted in by the first transfers
    #[arg(short = 'B')]
    pub nonblocking_map: bool,
    /// Let the ucx_perftest_daemon at this IP[:PORT] move the client's data; needs -G and -t ucp_am_bw
    #[arg(short = 'g', long = "daemon-local", value_name = "ADDRESS", value_parser = daemon)]
    pub local_daemon: Option<SocketAddr>,
    /// The daemon that moves the server's data
    #[arg(short = 'G', long = "daemon-remote", value_name = "ADDRESS", value_parser = daemon)]
    pub remote_daemon: Option<SocketAddr>,
    /// Write each message afresh and check every byte of it, which the figures then include
    #[arg(long)]
    pub verify: bool,
}

#[derive(Clone, Debug, Args)]
pub struct Output {
    /// The percentile of latency to print
    #[arg(short = 'R', value_name = "RANK", default_value_t = 50.0, value_parser = rank)]
    pub rank: f64,
    /// Print only final figures
    #[arg(short = 'f')]
    pub final_only: bool,
    /// Print CSV
    #[arg(short = 'v')]
    pub csv: bool,
    /// Print a line of JSON for each test, with more percentiles
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Put commas between thousands
    #[arg(short = 'N')]
    pub thousands: bool,
    /// Print the transport and the protocol after the figures
    #[arg(short = 'X', visible_short_alias = 'I')]
    pub protocol: bool,
    /// Do not print the library's warnings
    #[arg(short = 'q')]
    pub quiet: bool,
}

/// The classic tests come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Kind {
    AmLat,
    PutLat,
    AddLat,
    Get,
    Fadd,
    Swap,
    Cswap,
    AmBw,
    PutBw,
    GetBw,
    AddMr,
    TagLat,
    TagBw,
    TagSyncLat,
    TagSyncBw,
    UcpPutLat,
    UcpPutBw,
    UcpGet,
    UcpAdd,
    UcpFadd,
    UcpSwap,
    UcpCswap,
    StreamBw,
    StreamLat,
    UcpAmLat,
    UcpAmBw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Layout {
    Contig,
    Iov,
    /// For classic tests: copied, whatever the size
    Short,
    /// The same, from pieces
    Shortiov,
    /// The same as short
    Bcopy,
    /// For classic tests: registered, and in pieces if -s gives several
    Zcopy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Threading {
    Single,
    Serialized,
    Multi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Wait {
    Poll,
    Sleep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum StreamReceive {
    Recv,
    RecvData,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Tag,
    TagSync,
    Stream,
    ActiveMessage,
    Put,
    Get,
    Add,
    FetchAdd,
    Swap,
    CompareSwap,
}

impl Operation {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Add | Self::FetchAdd | Self::Swap | Self::CompareSwap)
    }

    pub fn is_one_sided(self) -> bool {
        self.is_atomic() || matches!(self, Self::Put | Self::Get)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Each side answers the other. A message takes half an iteration.
    PingPong,
    /// The client sends as fast as its window allows.
    Flood,
    /// Each operation brings something back.
    Fetch,
}

/// What a kind of test does.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub operation: Operation,
    pub pattern: Pattern,
    pub window: usize,
    pub title: &'static str,
}

impl Kind {
    pub fn shape(self) -> Shape {
        use Operation::*;
        use Pattern::*;
        let (operation, pattern, window, title) = match self {
            Self::AmLat => (ActiveMessage, PingPong, 1, "active message latency"),
            Self::PutLat | Self::UcpPutLat => (Put, PingPong, 1, "put latency"),
            Self::AddLat => (Add, PingPong, 1, "atomic add latency"),
            Self::Get | Self::UcpGet => (Get, Fetch, 1, "get latency / bandwidth / message rate"),
            Self::Fadd => (FetchAdd, Fetch, 1, "atomic fetch-and-add latency / rate"),
            Self::Swap => (Swap, Fetch, 1, "atomic swap latency / rate"),
            Self::Cswap => (CompareSwap, Fetch, 1, "atomic compare-and-swap latency / rate"),
            Self::AmBw => (ActiveMessage, Flood, 1, "active message bandwidth / message rate"),
            Self::PutBw => (Put, Flood, 32, "put bandwidth / message rate"),
            Self::GetBw => (Get, Fetch, 32, "get bandwidth / message rate"),
            Self::AddMr => (Add, Flood, 1, "atomic add message rate"),
            Self::TagLat => (Tag, PingPong, 1, "tag match latency"),
            Self::TagBw => (Tag, Flood, 32, "tag match bandwidth"),
            Self::TagSyncLat => (TagSync, PingPong, 1, "tag sync match latency"),
            Self::TagSyncBw => (TagSync, Flood, 32, "tag sync match bandwidth"),
            Self::UcpPutBw => (Put, Flood, 32, "put bandwidth"),
            Self::UcpAdd => (Add, Flood, 1, "atomic add bandwidth / message rate"),
            Self::UcpFadd => (FetchAdd, Fetch, 1, "atomic fetch-and-add latency / bandwidth / rate"),
            Self::UcpSwap => (Swap, Fetch, 1, "atomic swap latency / bandwidth / rate"),
            Self::UcpCswap => (CompareSwap, Fetch, 1, "atomic compare-and-swap latency / bandwidth / rate"),
            Self::StreamBw => (Stream, Flood, 1, "stream bandwidth"),
            Self::StreamLat => (Stream, PingPong, 1, "stream latency"),
            Self::UcpAmLat => (ActiveMessage, PingPong, 1, "am latency"),
            Self::UcpAmBw => (ActiveMessage, Flood, 32, "am bandwidth / message rate"),
        };
        Shape { operation, pattern, window, title }
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

impl Test {
    pub fn size(&self) -> usize {
        self.sizes.iter().fold(0, |sum, &size| sum.saturating_add(size))
    }

    pub fn iterations(&self) -> u64 {
        self.iterations.unwrap_or(1_000_000)
    }

    pub fn warmup(&self) -> u64 {
        self.warmup.min(self.iterations().div_ceil(10))
    }

    /// Whether it is one of the tests that the C tool runs on a single transport, below its protocols.
    pub fn is_classic(&self) -> bool {
        self.kind.is_some_and(|kind| kind <= Kind::AddMr)
    }

    /// How a classic test sends.
    pub fn classic_layout(&self) -> Option<Layout> {
        self.is_classic().then_some(match self.layouts[0] {
            Layout::Contig | Layout::Iov => Layout::Short,
            classic => classic,
        })
    }

    /// Whether the sender's data is in pieces, and whether the receiver's is.
    pub fn is_scattered(&self) -> [bool; 2] {
        match self.classic_layout() {
            Some(layout) => [matches!(layout, Layout::Shortiov | Layout::Zcopy), false],
            None => [0, 1].map(|side| self.layouts.get(side) == Some(&Layout::Iov)),
        }
    }

    pub fn is_registered(&self) -> bool {
        self.registered || self.classic_layout() == Some(Layout::Zcopy)
    }

    /// The bytes of an active message beyond its `size`.
    pub fn extra_header(&self) -> usize {
        if self.is_classic() { 0 } else { self.header }
    }

    pub fn memories(&self) -> [MemoryKind; 2] {
        [self.memory[0], *self.memory.get(1).unwrap_or(&self.memory[0])]
    }

    /// Refuses options that do not go together.
    pub fn shape(&self) -> Result<Shape> {
        let Some(kind) = self.kind else { bail!("name a test with -t, such as -t tag_lat") };
        let (mut shape, name, size) = (kind.shape(), kind.name(), self.size());
        if kind == Kind::AmBw {
            shape.window = self.flow_window;
        }
        if self.outstanding > 0 && shape.pattern != Pattern::PingPong {
            shape.window = self.outstanding;
        }
        if size.max(self.stride.saturating_mul(self.sizes.len())).max(self.header) > MAX_MESSAGE {
            bail!("a message may have at most 64G");
        }
        if self.stride > 0 && self.sizes.iter().any(|&piece| piece > self.stride) {
            bail!("-i {} is less than a piece of -s", self.stride);
        }
        if shape.operation.is_atomic() && size != 4 && size != 8 {
            bail!("{name} needs -s 4 or -s 8");
        }
        let is_put_lat = matches!(kind, Kind::PutLat | Kind::UcpPutLat);
        if size == 0 && (shape.operation == Operation::Stream || is_put_lat) {
            bail!("{name} needs messages of at least one byte");
        }
        let [has_pieces, target_has_pieces] = self.is_scattered().map(|is_so| is_so && self.sizes.len() > 1);
        if shape.operation.is_one_sided() && target_has_pieces {
            bail!("the target of {name} is in one piece; -D iov is for the other side alone");
        }
        if has_pieces && (shape.operation.is_atomic() || (is_put_lat && self.verify)) {
            bail!("{name} needs one size with these options");
        }
        if self.passive_target && self.verify {
            bail!("--verify needs the target's help, which -o forbids");
        }
        if self.local_daemon.is_some() != self.remote_daemon.is_some() {
            bail!("-g and -G go together");
        }
        if self.local_daemon.is_some() && (kind != Kind::UcpAmBw || self.layouts.contains(&Layout::Iov)) {
            bail!("daemons take only -t ucp_am_bw with -D contig");
        }
        Ok(shape)
    }
}

fn daemon(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let with_default_port = |_| text.parse().map(|ip| SocketAddr::new(ip, crate::daemon::DEFAULT_PORT));
    text.parse().or_else(with_default_port).map_err(|_| "it must be an IP address, with a port if you like")
}

fn sizes(text: &str) -> std::result::Result<Box<[usize]>, String> {
    let mut sizes = Vec::new();
    for item in text.split(',') {
        let (size, count) = item.split_once(':').unwrap_or((item, "1"));
        sizes.resize(
            sizes.len() + value::<Count<usize, 1, { MAX_PIECES as u64 }>>(count)?,
            value::<Size>(size)?,
        );
        if sizes.len() > MAX_PIECES {
            return Err(format!("a message has at most {MAX_PIECES} pieces"));
        }
    }
    Ok(sizes.into())
}

fn rank(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|rank| (0.0..=100.0).contains(rank)).ok_or("it must be from 0 to 100")
}

fn sweep(text: &str) -> std::result::Result<(usize, usize), String> {
    let (min, max) = text.split_once(':').ok_or("it must be two sizes, such as 8:4M")?;
    match (value::<Size>(min)?, value::<Size>(max)?) {
        (min, max) if min <= max && max <= MAX_MESSAGE => Ok((min, max)),
        _ => Err("the smaller size comes first, and the larger is at most 64G".into()),
    }
}
