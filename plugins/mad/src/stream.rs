//! A stream of bytes over datagrams. Only the client may start an exchange, so it polls: each request
//! carries a piece of its stream, and each answer a piece of the server's.

use std::collections::VecDeque;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Result, SideChannel, fail};

use crate::datagram::{ATTRIBUTE, Address, Datagram, Fabric, Field, METHOD, SET, STATUS, TIMEOUT};

/// From the range that is left to vendors.
pub const CLASS: u8 = 0x0c;
pub const VERSION: u8 = 1;
const STREAM: u16 = 0x7563;

const SEQUENCE: Field = 20..24;
const SESSION: Field = 24..32;
const LENGTH: Field = 32..33;
/// A datagram has 256 bytes, but ibsim delivers only the first 224.
const PAYLOAD: Field = 33..224;

const STATUS_BUSY: u64 = 1;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Long enough for a client to ask again for the last answer.
const LINGER: Duration = Duration::from_millis(600);

#[derive(Default)]
struct Queues {
    incoming: VecDeque<u8>,
    outgoing: VecDeque<u8>,
}

impl Queues {
    fn load(&mut self, mut datagram: Datagram) -> Datagram {
        let length = self.outgoing.read(&mut datagram.0[PAYLOAD]).unwrap_or(0);
        datagram.with(LENGTH, length as u64)
    }

    fn unload(&mut self, datagram: &Datagram) {
        self.incoming.extend(datagram.0[PAYLOAD].iter().take(datagram.get(LENGTH) as usize));
    }
}

pub struct Client<F> {
    fabric: F,
    server: Address,
    session: u64,
    sequence: u32,
    queues: Queues,
}

impl<F: Fabric> Client<F> {
    pub fn new(fabric: F, server: Address) -> Self {
        Self { fabric, server, session: fastrand::u64(..), sequence: 0, queues: Queues::default() }
    }

    fn exchange(&mut self) -> Result<()> {
        let request = Datagram::request(CLASS, VERSION, SET, STREAM);
        let request = request.with(SESSION, self.session).with(SEQUENCE, self.sequence.into());
        let answer = self.queues.load(request).ask(&mut self.fabric, self.server)?;
        match answer.get(STATUS) {
            0 => self.queues.unload(&answer),
            STATUS_BUSY => fail!(BUSY, "the server at lid {} has another client", self.server.lid),
            _ => fail!(NOT_CONNECTED, "no server is running at lid {}", self.server.lid),
        }
        self.sequence = self.sequence.wrapping_add(1);
        Ok(())
    }
}

impl<F: Fabric> SideChannel for Client<F> {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.queues.outgoing.extend(bytes);
        while !self.queues.outgoing.is_empty() {
            self.exchange()?;
        }
        Ok(())
    }

    fn receive(&mut self, bytes: &mut [u8], wait: Duration) -> Result<usize> {
        let start = Instant::now();
        while self.queues.incoming.is_empty() {
            self.exchange()?;
            if self.queues.incoming.is_empty() {
                let Some(left) = wait.checked_sub(start.elapsed()) else { break };
                thread::sleep(left.min(POLL_INTERVAL));
            }
        }
        Ok(self.queues.incoming.read(bytes).unwrap_or(0))
    }
}

pub struct Server<F: Fabric> {
    fabric: F,
    /// The answer to the client's latest request, and when that was last asked.
    latest: Option<(Datagram, Instant)>,
    queues: Queues,
}

impl<F: Fabric> Server<F> {
    /// Waits for a client.
    pub fn accept(fabric: F) -> Result<Self> {
        let mut server = Self { fabric, latest: None, queues: Queues::default() };
        while server.latest.is_none() {
            server.serve(TIMEOUT)?;
        }
        Ok(server)
    }

    fn silence(&self) -> Duration {
        self.latest.map_or(Duration::ZERO, |(_, heard)| heard.elapsed())
    }

    /// Answers at most one request.
    fn serve(&mut self, wait: Duration) -> Result<()> {
        let Some((client, request)) = self.fabric.receive(wait)? else {
            if self.silence() > TIMEOUT {
                fail!(CONNECTION_RESET, "the peer has quit");
            }
            return Ok(());
        };
        if request.get(METHOD) != SET.into() || request.get(ATTRIBUTE) != STREAM.into() {
            return Ok(());
        }
        let (session, sequence) = (request.get(SESSION), request.get(SEQUENCE) as u32);
        let mut answer = request.response();
        let is_next = match self.latest {
            Some((latest, _)) if latest.get(SESSION) != session => {
                return self.fabric.send(client, &answer.with(STATUS, STATUS_BUSY), Duration::ZERO);
            }
            Some((latest, _)) if latest.get(SEQUENCE) == sequence.into() => {
                answer.0[LENGTH.start..].copy_from_slice(&latest.0[LENGTH.start..]);
                false
            }
            Some((latest, _)) if latest.get(SEQUENCE) == sequence.wrapping_sub(1).into() => true,
            None if sequence == 0 => true,
            _ => return Ok(()),
        };
        if is_next {
            self.queues.unload(&request);
            answer = self.queues.load(answer);
        }
        self.latest = Some((answer, Instant::now()));
        self.fabric.send(client, &answer, Duration::ZERO)
    }
}

impl<F: Fabric> SideChannel for Server<F> {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.queues.outgoing.extend(bytes);
        Ok(())
    }

    fn receive(&mut self, bytes: &mut [u8], wait: Duration) -> Result<usize> {
        let start = Instant::now();
        while let Some(left) = wait.checked_sub(start.elapsed()).filter(|_| self.queues.incoming.is_empty()) {
            self.serve(left)?;
        }
        Ok(self.queues.incoming.read(bytes).unwrap_or(0))
    }
}

impl<F: Fabric> Drop for Server<F> {
    /// The client has yet to fetch what was sent.
    fn drop(&mut self) {
        let start = Instant::now();
        while self.latest.is_some() && self.silence() < LINGER && start.elapsed() < TIMEOUT {
            if self.serve(POLL_INTERVAL).is_err() {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use super::*;

    /// Loses its third datagram, and sends every other one twice.
    struct Lossy(Sender<Datagram>, Receiver<Datagram>, u32);

    impl Fabric for Lossy {
        fn send(&mut self, _: Address, datagram: &Datagram, _: Duration) -> Result<()> {
            self.2 += 1;
            let copies = if self.2 == 3 { 0 } else { 1 + self.2 % 2 };
            (0..copies).for_each(|_| _ = self.0.send(*datagram));
            Ok(())
        }

        fn receive(&mut self, wait: Duration) -> Result<Option<(Address, Datagram)>> {
            Ok(self.1.recv_timeout(wait).ok().map(|datagram| (Address::default(), datagram)))
        }
    }

    fn swap(channel: &mut dyn SideChannel, bytes: &[u8]) -> Vec<u8> {
        channel.send(bytes).unwrap();
        let (mut received, mut count) = (vec![0; bytes.len()], 0);
        while count < received.len() {
            count += channel.receive(&mut received[count..], TIMEOUT).unwrap();
        }
        received
    }

    #[test]
    fn both_streams_survive_loss_and_repeats() {
        let mut rng = fastrand::Rng::with_seed(1);
        let [up, down] = [(); 2].map(|()| (0..3000).map(|_| rng.u8(..)).collect::<Vec<_>>());
        let ((to_server, from_client), (to_client, from_server)) = (channel(), channel());
        thread::scope(|scope| {
            let server = Lossy(to_client, from_client, 0);
            scope.spawn(|| assert_eq!(swap(&mut Server::accept(server).unwrap(), &down), up));
            let mut client = Client::new(Lossy(to_server, from_server, 0), Address::default());
            assert_eq!(swap(&mut client, &up), down);
        });
    }
}
