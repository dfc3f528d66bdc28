//! `io_demo`: a storage client and its server.

mod client;
mod link;
mod server;

use std::cell::Cell;
use std::fmt::Display;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use clap::{Parser, ValueEnum};
use ucx_plugin_api::settings::{Count, Size, Syntax, Time};

use crate::{Result, tasks, value};

/// The server allocates what a client asks for.
const MAX_DATA: usize = 1 << 30;

/// Reads and writes as a storage client does, and reconnects when its server goes away.
///
/// Start a server with no address, then a client with the server's. The server follows each client's
/// -A, -k, -q and -r.
#[derive(Debug, Parser)]
#[command(name = "io_demo", args_override_self = true)]
pub struct Cli {
    /// HOST, HOST:PORT, or HOST:PORT:COUNT for that many ports in a row. Without any, this is the server
    servers: Vec<String>,
    /// The server's port; a server given 0 chooses one and prints it
    #[arg(short = 'p', default_value_t = 1337)]
    port: u16,
    /// The operations, chosen from at random
    #[arg(short = 'o', value_name = "OPERATIONS", default_value = "write", value_delimiter = ',')]
    operations: Vec<Operation>,
    /// The size of an operation's data, or MIN:MAX for random sizes
    #[arg(short = 'd', value_name = "SIZES", default_value = "4096", value_parser = sizes)]
    sizes: (usize, usize),
    /// How many operations to do; 0 is no limit
    #[arg(short = 'i', value_name = "COUNT", default_value = "1000", value_parser = value::<Count<u64>>)]
    iterations: u64,
    /// How long the client may run, such as 17.5s, 10m or 2h
    #[arg(short = 'l', value_name = "TIME", default_value = "inf", value_parser = time)]
    time_limit: Duration,
    /// How many operations may be in flight
    #[arg(short = 'w', value_name = "COUNT", default_value = "16", value_parser = value::<Count<usize, 1, 65536>>)]
    window: usize,
    /// How many may be in flight to one server
    #[arg(short = 'a', value_name = "COUNT", default_value = "16", value_parser = value::<Count<usize, 1, 65536>>)]
    server_window: usize,
    /// Send data in pieces of at most this size
    #[arg(short = 'k', value_name = "SIZE", default_value = "inf", value_parser = value::<Size>)]
    chunk: usize,
    /// The size of a request and of a reply
    #[arg(short = 'r', value_name = "SIZE", default_value = "256", value_parser = value::<Size>)]
    request_size: usize,
    /// How many buffers to use in turn, to keep data out of the caches
    #[arg(short = 'b', value_name = "COUNT", default_value = "0", value_parser = value::<Count<usize, 0, 65536>>)]
    pooled_buffers: usize,
    /// Check every byte
    #[arg(short = 'q')]
    validate: bool,
    /// Use active messages, not tags
    #[arg(short = 'A')]
    active_messages: bool,
    /// How long a connection may take
    #[arg(short = 'n', value_name = "TIME", default_value = "20s", value_parser = time)]
    connect_timeout: Duration,
    /// How long an operation may take
    #[arg(short = 't', value_name = "TIME", default_value = "50s", value_parser = time)]
    timeout: Duration,
    /// How many failures in a row, to connect or to listen, end the program
    #[arg(short = 'c', value_name = "COUNT", default_value = "inf", value_parser = value::<Count<u64>>)]
    retries: u64,
    /// The pause between attempts
    #[arg(short = 'y', value_name = "TIME", default_value = "5s", value_parser = time)]
    retry_interval: Duration,
    /// The client's own IP address; each server takes the next of several
    #[arg(short = 'I', value_name = "ADDRESS")]
    sources: Vec<IpAddr>,
    /// A number by which the server's log names this client
    #[arg(short = 'C', value_name = "NUMBER", default_value_t = 0)]
    client_id: u64,
    /// The seed of the random choices
    #[arg(short = 's')]
    seed: Option<u64>,
    /// How often to report
    #[arg(short = 'P', value_name = "TIME", default_value = "1s", value_parser = time)]
    report_interval: Duration,
    /// Log every operation
    #[arg(short = 'v')]
    verbose: bool,
    /// Log each connection's totals when it ends
    #[arg(short = 'V')]
    per_connection: bool,
    /// Start lines with the time of day, in UTC
    #[arg(short = 'H')]
    readable_time: bool,
    /// The kind of memory
    #[arg(short = 'm', value_name = "TYPE", default_value = "host", value_parser = ["host"])]
    memory: String,
    /// Accepted, for scripts: buffers are registered as they are used
    #[arg(short = 'z')]
    registered: bool,
    /// Accepted, for scripts: a time-out always names its operation
    #[arg(short = 'D')]
    debug_timeouts: bool,
    /// Accepted, for scripts: connections take turns after each operation
    #[arg(short = 'L', value_name = "COUNT")]
    progress_count: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Operation {
    Read,
    Write,
}

fn sizes(text: &str) -> std::result::Result<(usize, usize), String> {
    let (min, max) = text.split_once(':').unwrap_or((text, text));
    match (value::<Size>(min)?, value::<Size>(max)?) {
        (min, max) if min <= max && max <= MAX_DATA => Ok((min, max)),
        _ => Err("the smaller size comes first, and the larger is at most 1G".into()),
    }
}

fn time(text: &str) -> std::result::Result<Duration, String> {
    match text.strip_suffix('h').and_then(Time::parse) {
        Some(hours) => Ok((hours * 3600).min(Time::FOREVER)),
        None => value::<Time>(text),
    }
}

impl Cli {
    fn log(&self, line: impl Display) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let seconds = match now.as_secs() {
            time if self.readable_time => {
                format!("{:02}:{:02}:{:02}", time / 3600 % 24, time / 60 % 60, time % 60)
            }
            time => time.to_string(),
        };
        println!("[{seconds}.{:06}] [DEMO] {line}", now.subsec_micros());
    }
}

/// Operations and bytes, of reads and of writes.
#[derive(Clone, Copy, Default)]
struct Totals([(u64, u64); 2]);

impl Totals {
    fn add(mut self, operation: Operation, bytes: usize) -> Self {
        let (count, sum) = &mut self.0[operation as usize];
        (*count, *sum) = (*count + 1, *sum + bytes as u64);
        self
    }

    fn operations(self) -> u64 {
        self.0[0].0 + self.0[1].0
    }

    fn since(self, earlier: Self, time: Duration) -> String {
        let part = |name: &str, index: usize| {
            let (count, bytes) = (self.0[index].0 - earlier.0[index].0, self.0[index].1 - earlier.0[index].1);
            format!("{name} {:.3} MBs total:{count}", bytes as f64 / f64::from(1 << 20) / time.as_secs_f64())
        };
        format!("{} | {}", part("read", 0), part("write", 1))
    }
}

/// What all connections add to.
#[derive(Default)]
struct Activity {
    totals: Cell<Totals>,
    connections: Cell<usize>,
}

impl Activity {
    async fn report(&self, cli: &Cli) {
        while !cli.report_interval.is_zero() {
            let (start, before) = (Instant::now(), self.totals.get());
            tasks::sleep(cli.report_interval).await;
            let rates = self.totals.get().since(before, start.elapsed());
            cli.log(format_args!("{rates} | active: {}", self.connections.get()));
        }
    }
}

pub fn run(cli: Cli) -> Result {
    let worker = crate::restartable_worker()?;
    cli.log(format_args!(
        "Starting io_demo pid {} on {}",
        std::process::id(),
        ucx_core::logging::host_name()
    ));
    if cli.servers.is_empty() { server::run(&cli, &worker) } else { client::run(&cli, &worker) }
}
