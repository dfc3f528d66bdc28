//! One test. Its threads do the work, while the main thread talks to the peer and notices if that quits.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::Duration;
use std::{io, mem, thread};

use serde_json::{Value, json};
use ucx_core::config::Config;
use ucx_core::raw::{Context, ContextOptions};

use super::channel::Channel;
use super::cli::Cli;
use super::meter::Reading;
use super::plan::Planned;
use super::{classic, offload};
use crate::{Doing, Result, bail};

/// Seldom enough to leave the processors to the test.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Server,
    Both,
}

/// Does one thread's side of a test.
pub type Side = fn(&Arc<Context>, &Seat) -> Result;

pub struct Outcome {
    pub reading: Reading,
    pub protocol: String,
}

enum Event {
    /// What the peer needs to reach the thread.
    Card(Value),
    Finished(Outcome),
}

/// A test thread's line to the main thread.
pub struct Seat {
    pub role: Role,
    pub planned: Arc<Planned>,
    cli: Arc<Cli>,
    index: usize,
    events: Sender<Result<Event>>,
    cards: Receiver<Value>,
}

impl Seat {
    /// Swaps cards with the peer's thread of the same number.
    pub fn introduce(&self, card: Value) -> Result<Value> {
        let _ = self.events.send(Ok(Event::Card(card)));
        Ok(self.cards.recv()?)
    }

    pub fn report(&self, reading: &Reading) {
        if self.role != Role::Server {
            self.cli.output.progress(&self.planned, self.index, reading);
        }
    }

    /// Hands the outcome over, and calls `progress` until the peer has finished too.
    pub fn finish(&self, outcome: Outcome, mut progress: impl FnMut()) {
        let _ = self.events.send(Ok(Event::Finished(outcome)));
        while matches!(self.cards.try_recv(), Err(TryRecvError::Empty)) {
            progress();
            thread::sleep(Duration::from_micros(200));
        }
    }
}

/// After an error, threads may be left waiting for a peer that has gone: the process must exit.
pub fn run(
    cli: &Arc<Cli>,
    config: &Config,
    side: Side,
    planned: &Arc<Planned>,
    role: Role,
    mut channel: Option<&mut Channel>,
) -> Result<Outcome> {
    let threads = planned.test.threads;
    if !cli.cpus.is_empty() && cli.cpus.len() < threads {
        bail!("-c names {} processors for {threads} threads", cli.cpus.len());
    }
    let context = match planned.test.is_classic() {
        true => classic::context(
            config,
            &planned.test,
            cli.test.device.as_deref().filter(|_| role == Role::Server),
        )?,
        false => Context::new(config, ContextOptions::default())?,
    };
    let (mut handles, mut events, mut cards) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..threads {
        let ((event_sender, event_receiver), (card_sender, card_receiver)) =
            (mpsc::channel(), mpsc::channel());
        let seat = Seat {
            role,
            planned: planned.clone(),
            cli: cli.clone(),
            index,
            events: event_sender,
            cards: card_receiver,
        };
        let (context, config) = (context.clone(), config.clone());
        let work = move || {
            let result = seat.cli.cpus.get(index).map_or(Ok(()), |&cpu| pin(cpu)).and_then(|()| {
                if seat.planned.test.local_daemon.is_some() {
                    offload::run(&config, &seat)
                } else {
                    side(&context, &seat)
                }
            });
            result.unwrap_or_else(|error| drop(seat.events.send(Err(error))));
        };
        handles.push(thread::Builder::new().spawn(work).doing("start a thread")?);
        events.push(event_receiver);
        cards.push(card_sender);
    }

    let mut ours = Vec::new();
    for thread in &events {
        let Event::Card(card) = wait(thread, &mut channel)? else { bail!("a thread finished too early") };
        ours.push(card);
    }
    let theirs = swap(&mut channel, "cards", ours.into())?;
    for (index, thread) in cards.iter().enumerate() {
        let _ = thread.send(theirs[index].clone());
    }

    let mut outcomes = Vec::new();
    for thread in &events {
        let Event::Finished(outcome) = wait(thread, &mut channel)? else { bail!("a thread started twice") };
        outcomes.push(outcome);
    }
    swap(&mut channel, "done", true.into())?;
    drop(cards);
    handles.into_iter().for_each(|handle| drop(handle.join()));
    let protocol = mem::take(&mut outcomes[0].protocol);
    let readings: Vec<_> = outcomes.into_iter().map(|outcome| outcome.reading).collect();
    Ok(Outcome { reading: Reading::combine(&readings), protocol })
}

fn wait(thread: &Receiver<Result<Event>>, channel: &mut Option<&mut Channel>) -> Result<Event> {
    loop {
        let event = thread.recv_timeout(WATCH_INTERVAL);
        // If both sides fail, the peer's reason is the cause, and ours is most likely its effect.
        if let Some(channel) = channel {
            channel.watch()?;
        }
        match event {
            Ok(event) => return event,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => bail!("a thread has panicked"),
        }
    }
}

/// Without a channel, this process is its own peer.
fn swap(channel: &mut Option<&mut Channel>, subject: &str, ours: Value) -> Result<Value> {
    let Some(channel) = channel else { return Ok(ours) };
    channel.send(&json!({ subject: ours }))?;
    channel.expect(subject)
}

fn pin(cpu: usize) -> Result {
    if cpu >= libc::CPU_SETSIZE as usize {
        bail!("cannot run on processor {cpu}: -c takes numbers below {}", libc::CPU_SETSIZE);
    }
    // SAFETY: zeros are an empty set, `cpu` is within it, and the kernel is told its size.
    let pinned = unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set) == 0
    };
    if pinned {
        Ok(())
    } else {
        Err(io::Error::last_os_error()).doing(format_args!("run on processor {cpu}"))
    }
}
