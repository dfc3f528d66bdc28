use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Instant;

use ucx_core::Worker;

use super::link::{Link, Request, Terms};
use super::{Activity, Cli, Operation, Totals};
use crate::tasks::{Tasks, pause, sleep, until, within};
use crate::{Doing, Result, bail};

struct Client<'a> {
    cli: &'a Cli,
    worker: &'a Worker,
    terms: Terms,
    activity: Activity,
    random: RefCell<fastrand::Rng>,
    /// Over all servers.
    in_flight: Cell<usize>,
    issued: Cell<u64>,
    /// What ends the run early.
    fatal: Cell<Option<String>>,
}

pub fn run(cli: &Cli, worker: &Worker) -> Result {
    let servers =
        cli.servers.iter().map(|server| addresses(server, cli.port)).collect::<Result<Vec<_>>>()?.concat();
    let Cli { client_id, request_size, chunk, validate, active_messages, .. } = *cli;
    let terms = Terms { client_id, request_size, chunk, validate, active_messages };
    terms.check(cli.sizes.1)?;
    let seed = cli.seed.unwrap_or_else(|| fastrand::u32(..).into());
    cli.log(format_args!("random seed: {seed}"));
    let (activity, in_flight, issued, fatal) = Default::default();
    let client = Client {
        cli,
        worker,
        terms,
        activity,
        random: fastrand::Rng::with_seed(seed).into(),
        in_flight,
        issued,
        fatal,
    };

    let (start, tasks) = (Instant::now(), Tasks::default());
    tasks.spawn(client.activity.report(cli));
    servers
        .into_iter()
        .enumerate()
        .for_each(|(index, server)| tasks.spawn(client.keep_connected(index, server)));
    let status = tasks.run(until(|| match client.activity.totals.get().operations() {
        done if done > 0 && done == cli.iterations => Some(Ok("OK")),
        0 if start.elapsed() >= cli.time_limit => {
            Some(Err("no operation was finished in the time of -l".into()))
        }
        _ if start.elapsed() >= cli.time_limit => Some(Ok("run-time exceeded")),
        _ => client.fatal.take().map(Err),
    }))?;
    cli.log(format_args!(
        "in all: {}",
        client.activity.totals.get().since(Totals::default(), start.elapsed())
    ));
    cli.log(format_args!("Client exit with status '{status}'"));
    Ok(())
}

fn addresses(server: &str, default_port: u16) -> Result<Vec<SocketAddr>> {
    let (host, rest) = match server.strip_prefix('[').and_then(|bracketed| bracketed.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    };
    let (port, count) = rest.split_once(':').unwrap_or((rest, "1"));
    let first = if port.is_empty() { Some(default_port) } else { port.parse().ok() };
    let last = first
        .zip(count.parse::<u16>().ok())
        .and_then(|(first, count)| first.checked_add(count.checked_sub(1)?));
    let (Some(first), Some(last)) = (first, last) else {
        bail!("{server} must be HOST, HOST:PORT or HOST:PORT:COUNT")
    };
    let found = (host, first).to_socket_addrs().doing(format_args!("find the host {host}"))?;
    // The server listens on IPv4.
    let ip = found.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?.ip();
    Ok((first..=last).map(|port| SocketAddr::new(ip, port)).collect())
}

impl Client<'_> {
    async fn keep_connected(&self, index: usize, server: SocketAddr) {
        let cli = self.cli;
        let source = cli.sources.iter().cycle().nth(index).map(|&ip| SocketAddr::new(ip, 0));
        let mut attempts = 0;
        loop {
            attempts += 1;
            let connect = async {
                Link::open(
                    self.worker,
                    self.worker.dial(server, source)?,
                    Some(self.terms),
                    cli.pooled_buffers,
                )
                .await
            };
            match within(cli.connect_timeout, connect).await {
                Ok(link) => {
                    cli.log(format_args!("Connected to server [{index}] {server} after {attempts} attempts"));
                    attempts = 0;
                    self.use_until_failure(link, server).await;
                }
                Err(error) if attempts >= cli.retries => {
                    return self
                        .fatal
                        .set(Some(format!("cannot connect to {server} in {attempts} attempts: {error}")));
                }
                Err(error) => cli.log(format_args!("cannot connect to {server}: {error}")),
            }
            sleep(cli.retry_interval).await;
        }
    }

    async fn use_until_failure(&self, mut link: Link, server: SocketAddr) {
        let (start, mut totals, mut waiting) = (Instant::now(), Totals::default(), VecDeque::new());
        self.activity.connections.update(|count| count + 1);
        let Err(error) = self.work(&mut link, &mut waiting, &mut totals).await;
        self.activity.connections.update(|count| count - 1);
        // What was lost is done again, here or on another server.
        self.in_flight.update(|count| count - waiting.len());
        let during = waiting.front().map_or(String::new(), |request| format!(", during {request:?}"));
        self.cli.log(format_args!("disconnected from {server}: {error}{during}"));
        if self.cli.per_connection {
            self.cli.log(format_args!("{server}: {}", totals.since(Totals::default(), start.elapsed())));
        }
    }

    /// A new request, if the windows and the count leave room for one.
    fn admit(&self, waiting_here: usize) -> Option<Request> {
        let (cli, in_flight) = (self.cli, self.in_flight.get());
        let share = cli.window.div_ceil(self.activity.connections.get()).min(cli.server_window);
        let is_needed = cli.iterations == 0
            || self.activity.totals.get().operations() + (in_flight as u64) < cli.iterations;
        (is_needed && in_flight < cli.window && waiting_here < share).then(|| {
            self.in_flight.set(in_flight + 1);
            let (mut random, number) = (self.random.borrow_mut(), self.issued.replace(self.issued.get() + 1));
            let operation = cli.operations[random.usize(..cli.operations.len())];
            Request { number, operation, size: random.usize(cli.sizes.0..=cli.sizes.1) }
        })
    }

    async fn work(
        &self,
        link: &mut Link,
        waiting: &mut VecDeque<Request>,
        totals: &mut Totals,
    ) -> Result<Infallible> {
        loop {
            let mut next = if waiting.is_empty() {
                Some(until(|| self.admit(0)).await)
            } else {
                self.admit(waiting.len())
            };
            while let Some(request) = next {
                waiting.push_back(request);
                link.send_request(request).await?;
                if request.operation == Operation::Write {
                    link.send_data(request).await?;
                }
                next = self.admit(waiting.len());
            }
            let request = waiting[0];
            within(self.cli.timeout, self.finish(link, request)).await?;
            waiting.pop_front();
            self.in_flight.update(|count| count - 1);
            *totals = totals.add(request.operation, request.size);
            self.activity.totals.update(|totals| totals.add(request.operation, request.size));
            if self.cli.verbose {
                self.cli.log(format_args!("finished {request:?}"));
            }
            pause().await;
        }
    }

    async fn finish(&self, link: &mut Link, request: Request) -> Result {
        let data =
            if request.operation == Operation::Read { link.receive_data(request).await? } else { Ok(()) };
        let verdict = match link.receive_request().await? {
            reply if reply == request => data,
            reply => Err(format!("{request:?} was answered by {reply:?}").into()),
        };
        verdict.inspect_err(|damage| self.fatal.set(Some(damage.to_string())))
    }
}
