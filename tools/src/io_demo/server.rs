use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use ucx_core::{Endpoint, Listener, Worker};

use super::link::Link;
use super::{Activity, Cli, Operation, Totals};
use crate::tasks::{Tasks, pause, sleep, within};
use crate::{Result, bail};

pub fn run(cli: &Cli, worker: &Worker) -> Result {
    let activity = Activity::default();
    let tasks = Tasks::default();
    tasks.run(async {
        let mut listener = listen(cli, worker).await?;
        cli.log(format_args!("listening on {}", listener.address()));
        tasks.spawn(activity.report(cli));
        loop {
            let (endpoint, client) = listener.accept().await;
            tasks.spawn(attend(cli, worker, &activity, endpoint, client));
        }
    })
}

async fn listen(cli: &Cli, worker: &Worker) -> Result<Listener> {
    let mut failures = 0;
    loop {
        failures += 1;
        match worker.listen((Ipv4Addr::UNSPECIFIED, cli.port).into()) {
            Ok(listener) => return Ok(listener),
            Err(error) if failures >= cli.retries => bail!("{error}"),
            Err(error) => cli.log(format_args!("{error}; trying again in {:?}", cli.retry_interval)),
        }
        sleep(cli.retry_interval).await;
    }
}

async fn attend(cli: &Cli, worker: &Worker, activity: &Activity, endpoint: Endpoint, client: SocketAddr) {
    let mut link =
        match within(cli.connect_timeout, Link::open(worker, endpoint, None, cli.pooled_buffers)).await {
            Ok(link) => link,
            Err(error) => return cli.log(format_args!("dropped {client}: {error}")),
        };
    cli.log(format_args!("accepted {client}, client_id {}", link.terms.client_id));
    let (start, mut totals) = (Instant::now(), Totals::default());
    activity.connections.update(|count| count + 1);
    let Err(error) = serve(cli, &mut link, activity, &mut totals).await;
    activity.connections.update(|count| count - 1);
    cli.log(format_args!("disconnected {client}: {error}"));
    if cli.per_connection {
        cli.log(format_args!("{client}: {}", totals.since(Totals::default(), start.elapsed())));
    }
}

async fn serve(cli: &Cli, link: &mut Link, activity: &Activity, totals: &mut Totals) -> Result<Infallible> {
    loop {
        let request = link.receive_request().await?;
        match request.operation {
            Operation::Read => link.send_data(request).await?,
            Operation::Write => {
                if let Err(damage) = link.receive_data(request).await? {
                    eprintln!("io_demo: {damage}");
                    std::process::exit(1);
                }
            }
        }
        link.send_request(request).await?;
        if cli.verbose {
            cli.log(format_args!("served {request:?}"));
        }
        *totals = totals.add(request.operation, request.size);
        activity.totals.update(|totals| totals.add(request.operation, request.size));
        pause().await;
    }
}
