//! `ucx_perftest_daemon`.
//!
//! A daemon hears from three kinds of caller, each of which starts its stream with an [`Order`]. For each
//! byte that a sender then writes, its daemon gets a message from the sender's memory, passes it to the
//! other daemon, and answers with a byte. That daemon puts the message into the receiver's memory, and writes
//! a byte to the receiver. With `slots` buffers on each side, message `n` uses buffer `n % slots`; the
//! receiver writes a byte for each message that it has room for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use clap::Parser;
use ucx_core::{Endpoint, Worker};

use crate::payload::{decode, encode};
use crate::tasks::{Tasks, pause, race, until, within};
use crate::{Result, bail};

pub const DEFAULT_PORT: u16 = 1338;
const MAGIC: u64 = u64::from_le_bytes(*b"perfd 1\n");
const MAX_MESSAGE: u64 = 1 << 30;
const MAX_FIELD: u64 = 1 << 16;
const PATIENCE: Duration = Duration::from_secs(10);

/// Moves the data of `ucx_perftest -g` and `-G`, as a DPU beside each host would.
///
/// It serves anyone who can reach its port, and connects to the daemon that they name. Run it only for as
/// long as a test needs it.
#[derive(Debug, Parser)]
#[command(name = "ucx_perftest_daemon")]
pub struct Cli {
    /// The port to listen on; given 0, it chooses one and prints it
    #[arg(short = 'p', default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Listen on IPv6
    #[arg(short = '6')]
    ipv6: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Sender,
    Receiver,
    Daemon,
}

pub(crate) struct Order {
    pub caller: Caller,
    /// Pairs a receiver with the sender's daemon.
    pub session: u64,
    pub size: usize,
    pub slots: usize,
    /// Opens the caller's buffers.
    pub key: Vec<u8>,
    /// The receiver's daemon.
    pub other: SocketAddr,
}

impl Order {
    pub async fn send(&self, daemon: &Endpoint) -> Result {
        let (key, other) = (&self.key[..], self.other.to_string());
        let numbers =
            [self.caller as usize, self.size, self.slots, key.len(), other.len()].map(|number| number as u64);
        daemon
            .write([&encode(&[MAGIC, self.session]), &encode(&numbers), key, other.as_bytes()].concat())
            .await?;
        Ok(())
    }

    async fn receive(caller: &Endpoint) -> Result<Self> {
        let [
            MAGIC,
            session,
            kind @ 0..3,
            size @ ..=MAX_MESSAGE,
            slots @ 1..=MAX_FIELD,
            key @ ..MAX_FIELD,
            other @ ..MAX_FIELD,
        ] = decode(&caller.read(vec![0; 7 * 8]).await?)
        else {
            bail!("the caller is not ucx_perftest, or its messages are longer than 1G");
        };
        let mut fields = caller.read(vec![0; (key + other) as usize]).await?;
        let other = String::from_utf8(fields.split_off(key as usize))?.parse()?;
        let caller = [Caller::Sender, Caller::Receiver, Caller::Daemon][kind as usize];
        Ok(Self { caller, session, size: size as usize, slots: slots as usize, key: fields, other })
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.slots).map(|slot| slot * self.size).cycle()
    }
}

/// Other daemons, by session, until their receivers take them.
type Arrivals = RefCell<HashMap<u64, Endpoint>>;

pub fn run(cli: Cli) -> Result {
    let worker = crate::restartable_worker()?;
    let any = if cli.ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let mut listener = worker.listen(SocketAddr::new(any, cli.port))?;
    println!("Listening on port {}", listener.address().port());
    let (worker, arrivals) = (&worker, &Arrivals::default());
    let tasks = Tasks::default();
    tasks.run(async {
        loop {
            let (caller, address) = listener.accept().await;
            tasks.spawn(async move {
                attend(worker, arrivals, caller).await.unwrap_or_else(|error| println!("{address}: {error}"));
            });
        }
    })
}

async fn attend(worker: &Worker, arrivals: &Arrivals, caller: Endpoint) -> Result {
    let order = within(PATIENCE, Order::receive(&caller)).await?;
    let Err(ended) = match order.caller {
        Caller::Sender => fetch_and_pass(worker, &order, &caller).await,
        Caller::Receiver => {
            let arrival = async { Ok(until(|| arrivals.borrow_mut().remove(&order.session)).await) };
            let daemon = within(PATIENCE, arrival).await?;
            race(take_and_put(&order, &daemon, &caller), async { Err(caller.failure().await.into()) }).await
        }
        Caller::Daemon => {
            arrivals.borrow_mut().insert(order.session, caller);
            let taken = until(|| (!arrivals.borrow().contains_key(&order.session)).then_some(Ok(())));
            return within(PATIENCE, taken)
                .await
                .inspect_err(|_| drop(arrivals.borrow_mut().remove(&order.session)));
        }
    };
    bail!("ended: {ended}")
}

async fn fetch_and_pass(worker: &Worker, order: &Order, sender: &Endpoint) -> Result<Infallible> {
    let (memory, daemon) = (sender.open(&order.key)?, worker.dial(order.other, None)?);
    within(PATIENCE, Order { caller: Caller::Daemon, key: Vec::new(), ..*order }.send(&daemon)).await?;
    let (mut signal, mut message, mut offsets) = (vec![0], vec![0; order.size], order.offsets());
    loop {
        signal = sender.read(signal).await?;
        message = memory.get(offsets.next().unwrap_or(0), message).await?;
        message = daemon.write(message).await?;
        signal = sender.write(signal).await?;
        pause().await;
    }
}

async fn take_and_put(order: &Order, daemon: &Endpoint, receiver: &Endpoint) -> Result<Infallible> {
    let memory = receiver.open(&order.key)?;
    let (mut signal, mut message, mut offsets) = (vec![0], vec![0; order.size], order.offsets());
    loop {
        signal = receiver.read(signal).await?;
        message = daemon.read(message).await?;
        message = memory.put(offsets.next().unwrap_or(0), message).await?;
        receiver.flush().await?;
        signal = receiver.write(signal).await?;
        pause().await;
    }
}
