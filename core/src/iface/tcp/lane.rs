//! One lane, and reading from it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_plugin_api::{PrivateFd, Sink, Status, Token};

use super::inbound::Parser;
use super::options::{self, status_of};
use super::reactor::TaskId;
use crate::iface::socket;

/// From this length on, the rest of a body is read straight into its destination.
const DIRECT_READ: usize = 16 << 10;
/// How long a closed lane may go without getting rid of any of its bytes.
const LINGER: Duration = Duration::from_secs(10);
/// How long in all it gets if no completed send depends on them. That is enough for a peer that is reading.
const BRIEF_LINGER: Duration = Duration::from_millis(100);

pub enum Connection {
    Racing(TaskId),
    Made(Arc<PrivateFd>),
    Failed,
}

pub enum Phase {
    /// The peer's verdict, a status, has yet to come.
    Dialling,
    Open,
    Ended,
    /// The core has closed the lane, and so many bytes have until then to leave.
    Lingering(usize, Instant),
}

pub struct TcpLane {
    pub connection: Connection,
    pub token: Token,
    pub phase: Phase,
    parser: Parser,
    /// The interface here, by its position, and the peer's address. While racing, those of the likeliest path.
    pub path: (usize, IpAddr),
    /// Whether frames have been sent since the link was last found to have none in flight.
    pub has_sent: bool,
    pub awaits_room: bool,
    pub may_drop_frames: bool,
    /// How long it may go unanswered, if the settings allow as much.
    pub silence: Duration,
}

impl TcpLane {
    pub fn new(connection: Connection, token: Token, phase: Phase, path: (usize, IpAddr)) -> Self {
        let (parser, awaits_room, may_drop_frames) = Default::default();
        Self {
            connection,
            token,
            phase,
            parser,
            path,
            has_sent: true,
            awaits_room,
            may_drop_frames,
            silence: Duration::MAX,
        }
    }

    pub fn socket(&self) -> Option<&PrivateFd> {
        match &self.connection {
            Connection::Made(socket) => Some(socket),
            Connection::Racing(_) | Connection::Failed => None,
        }
    }

    /// Returns whether anything happened.
    pub fn read(&mut self, scratch: &mut [u8], sink: &mut dyn Sink) -> Result<bool, Status> {
        let Connection::Made(socket) = &self.connection else { return Ok(false) };
        match self.phase {
            Phase::Open => {
                let (left, mut read) = (self.parser.body_left, Ok(0));
                let mut read_directly = |into: &mut [u8]| {
                    let length = into.len().min(left);
                    read = socket::read(socket, &mut into[..length]);
                    read.unwrap_or(0)
                };
                if left >= DIRECT_READ && sink.fill(self.token, &mut read_directly) {
                    self.parser.body_left -= read.map_err(status_of)?;
                } else {
                    read = socket::read(socket, scratch);
                    self.parser
                        .feed(&scratch[..read.map_err(status_of)?], |frame| sink.frame(self.token, frame))?;
                }
                Ok(read != Ok(0))
            }
            Phase::Dialling => {
                // Whatever goes wrong before the verdict, the peer has taken nothing.
                let mut verdict = [0];
                if socket::read(socket, &mut verdict).map_err(|_| Status::UNREACHABLE)? == 0 {
                    return Ok(false);
                }
                Status(verdict[0] as i8).check()?;
                self.phase = Phase::Open;
                sink.established(self.token);
                Ok(true)
            }
            Phase::Ended | Phase::Lingering(..) => Ok(false),
        }
    }

    pub fn start_lingering(&mut self, is_connected: bool) {
        // No send completes before the lane is connected.
        self.may_drop_frames |= !is_connected;
        let deadline = Instant::now() + if self.may_drop_frames { BRIEF_LINGER } else { LINGER };
        self.phase = Phase::Lingering(0, deadline);
    }

    /// Whether a closed lane must stay: closing a socket that the peer then writes to resets it.
    pub fn must_linger(&mut self, is_drained: bool, scratch: &mut [u8]) -> bool {
        let mut left = usize::from(!is_drained);
        match &self.connection {
            Connection::Failed => return false,
            Connection::Racing(_) => left += 1,
            Connection::Made(socket) => {
                let unread =
                    (0..64).map(|_| socket::read(socket, scratch)).find(|read| !matches!(read, Ok(1..)));
                if matches!(unread, Some(Err(_))) {
                    return false;
                }
                left += options::bytes_at_risk(socket);
            }
        }
        let Phase::Lingering(at_risk, deadline) = &mut self.phase else { return false };
        if left != std::mem::replace(at_risk, left) && !self.may_drop_frames {
            *deadline = Instant::now() + LINGER;
        }
        left > 0 && Instant::now() <= *deadline
    }
}
