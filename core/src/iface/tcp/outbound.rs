//! The sending side of TCP lanes. A lone frame leaves at once, and a burst is gathered into few system calls.
//! A service thread sends what the application leaves behind.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustix::io::Errno;
use slab::Slab;
use ucx_plugin_api::{Frame, MAX_HEAD, PrivateFd, Sent, log, spawn_service};

use super::inbound::{MAX_BODY, Prefix};
use super::options;
use crate::iface::socket;

/// Sends closer together than about the cost of a system call are a burst.
const BURST_GAP: Duration = Duration::from_micros(4);
/// Copying more than this costs more than the system call that it saves.
const LARGEST_GATHERED: usize = 32 << 10;
/// Copying this much costs less than a system call takes longer for a list of parts.
const ALWAYS_COPIED: usize = 2 << 10;
/// Long enough to make the system call and its last, short segment negligible.
const FULL: usize = 256 << 10;

/// After a burst of this many frames, the next frame is taken for the start of another.
const LONG_BURST: u32 = 8;

const SERVICE_PERIOD: Duration = Duration::from_micros(400);
/// Waking the thread costs more than a burst does, so it stays up this many periods after the last one.
const SERVICE_IDLE_PERIODS: u32 = 50;

#[derive(Default)]
pub struct Stream {
    /// `None` until the lane is connected.
    socket: Option<Arc<PrivateFd>>,
    gathered: Vec<u8>,
    /// How much of `gathered` has been written.
    written: usize,
    /// Bytes of the last frame's body that its prefix has promised and that have not been taken.
    owed: usize,
    /// When the last write by a send ended, if the worker has not progressed since.
    wrote_at: Option<Instant>,
    /// The frames since the worker last progressed, and between the two progress calls before that had any.
    burst: u32,
    last_burst: u32,
    /// Whether the kernel has refused bytes that are still here.
    pub is_full: bool,
    /// A write takes the socket's error with it, so the reading side has to ask here.
    pub failure: Option<Errno>,
}

impl Stream {
    pub fn is_connected(&self) -> bool {
        self.socket.is_some()
    }

    pub fn is_drained(&self) -> bool {
        self.gathered.is_empty()
    }

    /// Writes what is gathered, then `parts`. Returns how much of `parts` went.
    fn write(&mut self, parts: [&[u8]; 2]) -> usize {
        let waiting = &self.gathered[self.written..];
        let sent = match (&self.socket, parts) {
            (None, _) => Err(Errno::AGAIN),
            (Some(socket), [[], []]) => socket::write(socket, waiting),
            (Some(socket), _) => socket::send(socket, &[waiting, parts[0], parts[1]].map(IoSlice::new), None),
        };
        let length = match sent {
            Ok(length) => length,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(error) => {
                self.failure.get_or_insert(error);
                0
            }
        };
        let beyond = length.checked_sub(waiting.len());
        self.is_full = length < waiting.len() + parts[0].len() + parts[1].len();
        self.written += length;
        if beyond.is_some() {
            self.gathered.clear();
            self.written = 0;
        }
        beyond.unwrap_or(0)
    }

    /// Returns whether bytes are left that may yet leave.
    fn push(&mut self) -> bool {
        if !self.gathered.is_empty() && self.failure.is_none() {
            self.write([&[], &[]]);
        }
        !self.gathered.is_empty() && self.failure.is_none()
    }

    fn is_in_burst(&self) -> bool {
        (!self.gathered.is_empty() && (self.burst > 0 || self.is_full))
            || self.last_burst >= LONG_BURST
            || self.wrote_at.is_some_and(|then| then.elapsed() < BURST_GAP)
    }

    fn send(&mut self, frame: Frame<'_>, may_gather: bool) -> Sent {
        if self.failure.is_some() || (self.gathered.len() >= FULL && self.push()) {
            return Sent::Busy;
        }
        let mut prefix = arrayvec::ArrayVec::<u8, { size_of::<Prefix>() + MAX_HEAD }>::new();
        let length = if self.owed > 0 { self.owed } else { MAX_BODY }.min(frame.body.len());
        if self.owed == 0 {
            prefix.extend(Prefix::new(frame.kind, frame.head.len(), length).0);
            let _ = prefix.try_extend_from_slice(frame.head);
            self.owed = length;
        }
        let (body, small) = (&frame.body[..length], length <= LARGEST_GATHERED);
        let is_gathered = small && may_gather && self.is_in_burst();
        let is_copied = is_gathered || length <= ALWAYS_COPIED;
        let written = if is_copied { 0 } else { self.write([&prefix, body]) };
        // The rest of a large body is better sent from where it is.
        let taken = if small { length } else { written.saturating_sub(prefix.len()) };
        self.gathered.extend_from_slice(&prefix[written.min(prefix.len())..]);
        self.gathered.extend_from_slice(&body[written.saturating_sub(prefix.len())..taken]);
        self.owed -= taken;
        self.burst = self.burst.saturating_add(1);
        if !is_gathered {
            if is_copied {
                self.push();
            }
            self.wrote_at = Some(Instant::now());
        }
        match (self.gathered.is_empty(), taken + prefix.len()) {
            (_, 0) => Sent::Busy,
            (true, _) => Sent::Taken(taken),
            (false, _) => Sent::Gathered(taken),
        }
    }
}

#[derive(Default)]
struct Streams {
    all: Slab<Stream>,
    /// Streams that are in a burst or have bytes gathered.
    active: Vec<usize>,
    /// Whether anything has been gathered since the service thread last looked.
    has_gathered: bool,
    /// The service thread, while it sleeps until it is needed.
    parked: Option<Thread>,
}

impl Streams {
    fn call_service(&mut self) {
        self.has_gathered = true;
        self.parked.take().inspect(|service| service.unpark());
    }
}

/// The means to give a stream its socket, from any thread.
pub struct Attachment(Arc<Shared>, usize);

impl Attachment {
    /// Sends what has been gathered meanwhile.
    pub fn attach(&self, socket: Arc<PrivateFd>) {
        options::adapt_to_path(&socket);
        let mut streams = self.0.streams.lock();
        let Some(stream) = streams.all.get_mut(self.1) else { return };
        stream.socket = Some(socket);
        if stream.push() {
            streams.call_service();
        }
    }
}

#[derive(Default)]
struct Shared {
    streams: Mutex<Streams>,
    stop: AtomicBool,
}

#[derive(Default)]
pub struct Outbound {
    shared: Arc<Shared>,
    service: Option<JoinHandle<()>>,
    /// Without a service thread nothing is gathered by choice.
    service_failed: bool,
    is_active: bool,
}

impl Outbound {
    /// `opening` is sent before any frame.
    pub fn add(&mut self, opening: Vec<u8>) -> usize {
        let mut streams = self.shared.streams.lock();
        let index = streams.all.insert(Stream { gathered: opening, ..Stream::default() });
        streams.active.push(index);
        self.is_active = true;
        index
    }

    pub fn attachment(&self, index: usize) -> Attachment {
        Attachment(self.shared.clone(), index)
    }

    pub fn remove(&mut self, index: usize) {
        let mut streams = self.shared.streams.lock();
        streams.all.remove(index);
        streams.active.retain(|&other| other != index);
    }

    pub fn send(&mut self, index: usize, frame: Frame<'_>) -> Sent {
        let mut guard = self.shared.streams.lock();
        let Streams { all, active, .. } = &mut *guard;
        let stream = &mut all[index];
        let was_active = stream.burst > 0 || !stream.gathered.is_empty();
        let sent = stream.send(frame, !self.service_failed);
        if !was_active && !active.contains(&index) {
            active.push(index);
        }
        self.is_active = true;
        // A new socket takes this little at once, from whoever attaches it.
        let waits_for_socket = stream.socket.is_none() && stream.gathered.len() <= ALWAYS_COPIED;
        if matches!(sent, Sent::Gathered(_)) && !waits_for_socket {
            guard.call_service();
            if self.service.is_none() && !self.service_failed {
                let shared = self.shared.clone();
                let spawned = spawn_service("ucx-tcp", move || serve(&shared));
                self.service = spawned.inspect_err(|error| log!(Diag, "no service thread: {error}")).ok();
                self.service_failed = self.service.is_none();
            }
        }
        sent
    }

    /// Sends what is gathered, and ends all bursts.
    #[inline]
    pub fn push(&mut self) {
        if self.is_active {
            let Streams { all, active, .. } = &mut *self.shared.streams.lock();
            active.retain(|&index| {
                let stream = &mut all[index];
                if stream.burst > 0 {
                    (stream.last_burst, stream.burst, stream.wrote_at) = (stream.burst, 0, None);
                }
                stream.push()
            });
            self.is_active = !active.is_empty();
        }
    }

    pub fn stream(&self, index: usize) -> MappedMutexGuard<'_, Stream> {
        MutexGuard::map(self.shared.streams.lock(), |streams| &mut streams.all[index])
    }
}

fn serve(shared: &Shared) {
    let mut idle_periods = 0;
    while !shared.stop.load(Acquire) {
        thread::park_timeout(SERVICE_PERIOD);
        let mut streams = shared.streams.lock();
        let Streams { all, active, has_gathered, parked } = &mut *streams;
        let push = |&&index: &&usize| {
            let stream = &mut all[index];
            // The application may be away, and its next frame should not wait for this thread.
            (stream.burst, stream.last_burst) = (stream.burst.min(1), 0);
            stream.push() && stream.socket.is_some()
        };
        let waiting = active.iter().filter(push).count();
        idle_periods = if std::mem::take(has_gathered) || waiting > 0 { 0 } else { idle_periods + 1 };
        *parked = (idle_periods >= SERVICE_IDLE_PERIODS).then(thread::current);
        if parked.is_some() && !shared.stop.load(Acquire) {
            drop(streams);
            thread::park();
        }
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.shared.stop.store(true, Release);
        if let Some(service) = self.service.take() {
            service.thread().unpark();
            let _ = service.join();
        }
    }
}
