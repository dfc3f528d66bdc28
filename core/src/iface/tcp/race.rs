//! Connecting to a worker by all paths that may lead to it, each a little after the one before, as in RFC 8305.
//! The first on which the worker proves who it is becomes the lane. No other gets more than the challenge.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use ucx_plugin_api::{Error, PrivateFd, Result, Status, log};

use super::address::TcpAddress;
use super::introduction::Request;
use super::network::{Mail, Network};
use super::options::{self, LIVENESS_INTERVAL, SocketOptions, status_of};
use super::outbound::Attachment;
use super::paths::Path;
use super::proof::{Challenge, Proof};
use super::reactor::{Mailbox, Reactor, Step, Task, TaskId};
use crate::iface::poller::{EventFlags, Poller};
use crate::iface::socket;

/// The start that a path has on the next. Each round starts twice as many, so a thousand take a second.
const ATTEMPT_DELAY: Duration = Duration::from_millis(100);
/// The further start of a path that has connected: the peer's thread may have to wait for a core.
const PROOF_DELAY: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_millis(200);
const RETRIES: u8 = 3;
/// How long silent paths get when the peer is probably dead, or the core has another transport to try.
pub const BRIEF_PATIENCE: Duration = Duration::from_secs(7);
/// How many paths' failures are named in the log.
const NAMED_FAILURES: usize = 4;

struct Candidate {
    path: Path,
    /// Its place in the plan.
    rank: usize,
    retries: u8,
}

struct Attempt {
    candidate: Candidate,
    socket: PrivateFd,
    /// `None` until the connection is made and the challenge sent.
    answer: Option<Answer>,
}

struct Answer {
    asked_at: Instant,
    heard: Vec<u8>,
}

enum Failure {
    Os(Errno),
    NotThePeer,
}

/// Who is told the outcome.
pub struct Dialler {
    pub lane: usize,
    pub stream: Attachment,
    pub mailbox: Arc<Mailbox<Mail>>,
    /// Whether the application goes without the peer if this fails.
    pub is_essential: bool,
    /// How long silence is borne.
    pub patience: Duration,
}

struct Asking {
    challenge: Challenge,
    proof: Proof,
    options: SocketOptions,
}

pub struct Race {
    network: Arc<Network>,
    asking: Asking,
    dialler: Dialler,
    /// Names the peer's host.
    host: u64,

    waiting: VecDeque<Candidate>,
    retrying: VecDeque<(Instant, Candidate)>,
    attempts: Vec<Attempt>,
    /// When the next round starts, and with how many paths.
    round: (Instant, usize),
    /// When the latest path was started.
    last_start: Instant,

    failures: Vec<String>,
    was_refused: bool,
}

impl Race {
    pub fn new(network: &Arc<Network>, to: &TcpAddress, paths: Vec<Path>, dialler: Dialler) -> Result<Self> {
        let ((challenge, proof), now) = (to.key.challenge()?, Instant::now());
        let candidates =
            paths.into_iter().enumerate().map(|(rank, path)| Candidate { path, rank, retries: RETRIES });
        Ok(Self {
            network: network.clone(),
            asking: Asking { challenge, proof, options: network.lane_options },
            dialler,
            host: to.host,
            waiting: candidates.collect(),
            retrying: VecDeque::new(),
            attempts: Vec::new(),
            round: (now, 1),
            last_start: now,
            failures: Vec::new(),
            was_refused: false,
        })
    }

    /// Returns the winner, once there is one.
    fn run(&mut self, id: TaskId, reactor: &mut Reactor) -> Result<Option<(Candidate, PrivateFd)>, Status> {
        let now = Instant::now();
        while let Some((_, candidate)) = self.retrying.pop_front_if(|(due, _)| *due <= now) {
            self.waiting.push_back(candidate);
        }
        let mut starts = 0;
        let mut next = 0;
        loop {
            while let Some(attempt) = self.attempts.get_mut(next) {
                let was_connected = attempt.answer.is_some();
                match attempt.advance(id, &reactor.poller, &self.asking) {
                    Ok(false) => {
                        if attempt.answer.is_some() && !was_connected {
                            self.round.0 = now + PROOF_DELAY;
                        }
                        next += 1;
                    }
                    outcome => {
                        let Attempt { candidate, socket, .. } = self.attempts.remove(next);
                        reactor.poller.remove(&socket);
                        let Err(failure) = outcome else { return Ok(Some((candidate, socket))) };
                        self.note_failure(candidate, failure, was_connected);
                        starts += 1;
                    }
                }
            }
            if self.round.0 <= now && !self.waiting.is_empty() {
                starts += self.round.1;
                self.round = (now + ATTEMPT_DELAY, self.round.1.saturating_mul(2));
            }
            let Some(candidate) = self.waiting.pop_front_if(|_| starts > 0 || self.attempts.is_empty())
            else {
                return self.check_hope(now).map(|()| None);
            };
            if let Some(connection) = candidate.path.connection {
                // The server closes it only if it has given up its side.
                let socket = Request::take_connection(reactor, connection).ok_or(Status::CONNECTION_RESET)?;
                let own = options::local_address(&socket).map_err(status_of)?;
                self.asking.options.apply(&socket, own).map_err(status_of)?;
                return Ok(Some((candidate, socket)));
            }
            match self.start(id, &reactor.poller, &candidate.path) {
                Ok(socket) => {
                    self.attempts.push(Attempt { candidate, socket, answer: None });
                    (starts, self.last_start) = (starts.saturating_sub(1), now);
                }
                Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)) => {
                    if !self.attempts.is_empty() {
                        self.waiting.push_front(candidate);
                        return Ok(None);
                    } else if self.dialler.is_essential {
                        log!(Error, "{}", Error::os(format!("connect to {}", candidate.path.to), error));
                    }
                    return Err(status_of(error));
                }
                Err(error) => {
                    self.note_failure(Candidate { retries: 0, ..candidate }, Failure::Os(error), false)
                }
            }
        }
    }

    fn start(&self, id: TaskId, poller: &Poller, path: &Path) -> Result<PrivateFd, Errno> {
        let socket = self.asking.options.connect(path.to, path.from.map(|ip| (ip, 0).into()))?;
        poller.add(&socket, id, EventFlags::OUT).map_err(|_| Errno::NOMEM)?;
        Ok(socket)
    }

    fn note_failure(&mut self, candidate: Candidate, failure: Failure, was_connected: bool) {
        let may_pass = match failure {
            // A worker that many strangers have connected to drops whoever has been silent longest.
            Failure::Os(Errno::CONNRESET | Errno::PIPE) => was_connected,
            // A crowd can make ARP fail, and a good path is not given up for a worse one.
            Failure::Os(Errno::HOSTUNREACH) => !self.attempts.is_empty(),
            _ => false,
        };
        if may_pass && candidate.retries > 0 {
            let candidate = Candidate { retries: candidate.retries - 1, ..candidate };
            return self.retrying.push_back((Instant::now() + RETRY_DELAY, candidate));
        }
        let cause = match failure {
            Failure::Os(error) => std::io::Error::from(error).kind().to_string(),
            Failure::NotThePeer => "another program answered".into(),
        };
        if matches!(failure, Failure::Os(Errno::CONNREFUSED)) && candidate.rank == 0 {
            (self.was_refused, self.dialler.patience) = (true, self.dialler.patience.min(BRIEF_PATIENCE));
        }
        self.failures.push(format!("{}: {cause}", candidate.path.to));
    }

    /// A connection that is made and unanswered is waited for without end: the peer may be stopped.
    fn check_hope(&mut self, now: Instant) -> Result<(), Status> {
        let mut connected =
            self.attempts.iter().filter_map(|attempt| Some((attempt, attempt.answer.as_ref()?)));
        if let Some((attempt, answer)) = connected.next() {
            if self.dialler.is_essential {
                self.asking.options.warn_if_overdue(attempt.candidate.path.to, answer.asked_at);
            }
            return Ok(());
        }
        let is_awaited = !self.attempts.is_empty() && now - self.last_start < self.dialler.patience;
        if is_awaited || !self.waiting.is_empty() || !self.retrying.is_empty() {
            return Ok(());
        }
        let silent = self.attempts.iter().map(|attempt| format!("{}: no answer", attempt.candidate.path.to));
        let mut causes: Vec<_> = self.failures.drain(..).chain(silent).collect();
        if causes.len() > NAMED_FAILURES {
            let more = format!("and {} more", causes.len() - NAMED_FAILURES);
            causes.splice(NAMED_FAILURES.., [more]);
        }
        let line = format!("cannot reach a peer over tcp ({})", causes.join("; "));
        // That a peer has died is for the error handler to report.
        match self.dialler.is_essential && !self.was_refused {
            true => log!(Warn, "{line}"),
            false => log!(Diag, "{line}"),
        }
        Err(Status::UNREACHABLE)
    }
}

impl Attempt {
    /// Returns whether the proof has come.
    fn advance(&mut self, id: TaskId, poller: &Poller, asking: &Asking) -> Result<bool, Failure> {
        let Asking { challenge, proof, options } = asking;
        let Some(Answer { heard: answer, .. }) = &mut self.answer else {
            // An empty socket takes all of it.
            match socket::write(&self.socket, challenge) {
                Ok(_) => self.answer = Some(Answer { asked_at: Instant::now(), heard: Vec::new() }),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
                Err(error) => return Err(Failure::Os(error)),
            }
            poller.change(&self.socket, id, EventFlags::IN);
            return Ok(false);
        };
        let mut bytes = Proof::default();
        let length = socket::read(&self.socket, &mut bytes[answer.len()..]).map_err(Failure::Os)?;
        answer.extend(&bytes[answer.len()..][..length]);
        match answer.len() {
            _ if !proof.starts_with(answer) => Err(Failure::NotThePeer),
            0 if options::is_silent(&self.socket, options.silence) => Err(Failure::Os(Errno::TIMEDOUT)),
            heard => Ok(heard == proof.len()),
        }
    }
}

impl Task for Race {
    fn advance(&mut self, id: TaskId, reactor: &mut Reactor) -> Step {
        let Some(outcome) = self.run(id, reactor).transpose() else {
            let round = (!self.waiting.is_empty()).then_some(self.round.0);
            let retry = self.retrying.front().map(|&(due, _)| due);
            let check = Instant::now() + LIVENESS_INTERVAL;
            return Step::WaitUntil(round.into_iter().chain(retry).fold(check, Instant::min));
        };
        let outcome = outcome.map(|(Candidate { path, rank, .. }, socket)| {
            let interface = &self.network.interfaces.all[path.interface].info.name;
            log!(Debug, "connected to {} by {interface}", path.to);
            if rank > 0 && self.dialler.is_essential {
                self.network.remember_winner(self.host, &path);
            }
            let socket = Arc::new(socket);
            self.dialler.stream.attach(socket.clone());
            (socket, path)
        });
        self.dialler.mailbox.post(Mail::Dialled { lane: self.dialler.lane, race: id, outcome });
        Step::Done
    }

    fn unwatch(&self, poller: &Poller) {
        self.attempts.iter().for_each(|attempt| poller.remove(&attempt.socket));
    }
}
