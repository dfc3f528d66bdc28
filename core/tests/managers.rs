//! A client with two connection managers, of which the first is a double and the second is tcp.

use std::collections::VecDeque;
use std::io::PipeReader;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use ucx_core::config::Config;
use ucx_core::plugins::Plugins;
use ucx_core::raw::*;
use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{ConnectionEvent, ConnectionManager, Handle, Introduction, Plugin, Result, Status};

/// What is on its way to the server, and to the client.
type Wires = Arc<Mutex<[VecDeque<ConnectionEvent>; 2]>>;

#[derive(Clone)]
struct Double {
    wires: Wires,
    side: usize,
    never_readable: Arc<(PipeReader, std::io::PipeWriter)>,
}

const ONLY: Handle = Handle(1);

impl Double {
    fn send(&self, event: ConnectionEvent) {
        self.wires.lock().unwrap()[1 - self.side].push_back(event);
    }
}

impl Plugin for Double {
    fn connection_manager(&self, _: &Settings) -> Result<Option<Box<dyn ConnectionManager>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

impl ConnectionManager for Double {
    fn name(&self) -> &str {
        "double"
    }

    fn max_reply(&self) -> usize {
        1000
    }

    fn listen(&mut self, address: SocketAddr) -> Result<(Handle, SocketAddr)> {
        Ok((Handle(0), address))
    }

    fn connect(
        &mut self,
        local: SocketAddr,
        _: Option<SocketAddr>,
        &request: &Introduction,
    ) -> Result<Handle> {
        self.send(ConnectionEvent::Request {
            listener: Handle(0),
            connection: ONLY,
            local,
            client: local,
            request,
        });
        Ok(ONLY)
    }

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()> {
        self.send(ConnectionEvent::Accepted { connection, local: ([0; 4], 0).into(), reply: reply.to_vec() });
        Ok(())
    }

    fn reject(&mut self, connection: Handle) {
        self.send(ConnectionEvent::Ended { connection, status: Status::REJECTED });
    }

    fn close(&mut self, _: Handle) {}

    fn poll(&mut self) -> Option<ConnectionEvent> {
        self.wires.lock().unwrap()[self.side].pop_front()
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.never_readable.0.as_fd()
    }
}

fn worker(wires: &Wires, side: usize) -> Worker {
    let settings = [("TLS", "tcp"), ("NET_DEVICES", "lo"), ("SOCKADDR_TLS_PRIORITY", "double,tcp")];
    let config =
        settings.iter().fold(Config::default(), |config, (name, value)| config.with(name, value).unwrap());
    let double = Double { wires: wires.clone(), side, never_readable: Arc::new(std::io::pipe().unwrap()) };
    let plugins = Plugins::new(&config).with("libuct_double", double);
    let context = Context::with_plugins(&config, ContextOptions::default(), plugins).unwrap();
    Worker::new(&context, WorkerOptions { may_sleep: true, ..Default::default() }).unwrap()
}

fn arm(worker: &mut Worker) {
    while !worker.arm() {
        worker.progress();
    }
}

fn is_woken_within(worker: &Worker, time: Duration) -> bool {
    let mut sources = [PollFd::new(&**worker.wakeup().unwrap(), PollFlags::IN)];
    poll(&mut sources, Some(&time.try_into().unwrap())).unwrap() > 0
}

/// Lets the client ask by both managers while the server makes no call, and then counts what the server sees.
fn connect(client_wires: &Wires, server_wires: &Wires) {
    let (mut server, mut client) = (worker(server_wires, 0), worker(client_wires, 1));
    let (listener, address) = server.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let (began, patience) = (Instant::now(), Duration::from_secs(20));
    let dialled = client.connect_to_listener(Client { server: address, from: None, id: None }).unwrap();
    arm(&mut client);
    // On a slow machine the time for tcp may have come already.
    assert!(began.elapsed() > Duration::from_millis(400) || is_woken_within(&client, patience));
    while is_woken_within(&client, Duration::from_millis(200)) {
        assert!(began.elapsed() < patience, "the timer keeps the client awake");
        arm(&mut client);
    }

    let mut accepted = Vec::new();
    while accepted.first().is_none_or(|&endpoint| server.describe(endpoint).unwrap().lanes == 0) {
        assert!(began.elapsed() < patience && client.check(dialled).is_ok());
        client.progress();
        server.progress();
        while let Some(event) = server.next_event() {
            let Event::Connection(request) = event else { panic!("the server's endpoint has failed") };
            accepted.push(server.accept(*request, None));
            server.stop_listening(listener);
        }
    }
    assert_eq!(accepted.len(), 1);
}

#[test]
fn a_manager_that_stays_silent_is_not_waited_for() {
    connect(&Wires::default(), &Wires::default());
}

#[test]
fn a_client_that_has_asked_twice_is_reported_once() {
    let wires = Wires::default();
    connect(&wires, &wires);
}
