//! Puts to the private memory of a peer on this host, while that peer makes no call.
//!
//! A put goes as a message, which is many times quicker than a system call. If the peer does not come for it, this
//! side takes it over and writes it with the single-copy plugin: in a tick, or from a service thread if the application
//! has left too. For a while after that, puts go directly.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI8};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ucx_plugin_api::{Direction, Frame, Status, log, spawn_service};

use crate::iface::{PeerMemory, TAKEABLE, Unread};
use crate::memory::{Owner, RosterName, Span};
use crate::plugins::Copier;
use crate::wire::header::{Header, Kind};

const SERVICE_PERIOD: Duration = Duration::from_millis(1);
/// How long puts go directly after a wait for the service thread. It makes the next such wait negligible.
const DIRECT_AFTER_SERVICE: Duration = Duration::from_millis(100);

const _: () = assert!(Kind::SharedPut as u8 == TAKEABLE);

/// Writes that only the peer can carry out. Nothing behind one is taken over.
pub fn needs_peer(kind: u8) -> bool {
    kind == Kind::Put as u8 || kind == Kind::Atomic as u8
}

pub struct Writer {
    unread: Unread,
    direct: Mutex<DirectWriter>,
    is_direct: AtomicBool,
    /// Whether the service thread is looking at the lane.
    is_watched: AtomicBool,
    /// That of a put that was taken over, until a flush reports it.
    error: AtomicI8,
}

struct DirectWriter {
    owner: Owner,
    direct_until: Instant,
}

impl DirectWriter {
    /// `None` leaves the put to the peer.
    fn write(&mut self, region: u64, address: u64, bytes: &[u8]) -> Option<Status> {
        // SAFETY: the bytes are borrowed for the call, which only reads them.
        self.owner.copy(Direction::ToPeer, unsafe { Span::new(bytes.as_ptr(), bytes.len()) }, region, address)
    }
}

impl Writer {
    pub fn new(peer: &PeerMemory, copier: &Copier, roster: RosterName) -> Option<Arc<Self>> {
        let owner = Owner::new(copier, peer.process()?, roster)?;
        let direct = Mutex::new(DirectWriter { owner, direct_until: Instant::now() });
        let (is_direct, is_watched, error) = Default::default();
        Some(Arc::new(Self { unread: peer.unread(), direct, is_direct, is_watched, error }))
    }

    /// Returns whether every write in the lane has now been carried out, and how many by this call.
    pub fn take_over(&self) -> (bool, usize) {
        let (mut direct, mut count) = (self.direct.lock(), 0);
        let carry = |frame: Frame<'_>| {
            let Some(Header::SharedPut { region, address, .. }) = Header::decode(frame) else { return false };
            let Some(status) = direct.write(region, address, frame.body) else { return false };
            _ = self.error.compare_exchange(0, status.0, Relaxed, Relaxed);
            count += 1;
            true
        };
        (self.unread.take_over(needs_peer, carry), count)
    }

    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.is_direct.load(Relaxed)
    }

    pub fn go_direct(&self, time: Duration) {
        let mut direct = self.direct.lock();
        direct.direct_until = direct.direct_until.max(Instant::now() + time);
        self.is_direct.store(!direct.owner.has_failed, Relaxed);
    }

    /// Call it only with no write in the lane. `None` leaves the put to the lane.
    pub fn write(&self, region: u64, address: u64, bytes: &[u8]) -> Option<Status> {
        let mut direct = self.direct.lock();
        let status = direct.write(region, address, bytes);
        self.is_direct.store(status.is_some() && Instant::now() < direct.direct_until, Relaxed);
        status
    }

    #[inline]
    pub fn take_error(&self) -> Option<Status> {
        (self.error.load(Relaxed) != 0).then(|| Status(self.error.swap(0, Relaxed)))
    }
}

/// The thread that takes over puts when neither side makes a call. It starts on first need.
#[derive(Default)]
pub struct Service(Option<(Sender<Weak<Writer>>, JoinHandle<()>)>);

impl Service {
    /// Call it after each put has been written to the lane.
    #[inline(always)]
    pub fn watch(&mut self, writer: &Arc<Writer>) {
        if !writer.is_watched.load(Relaxed) {
            self.start_watching(writer);
        }
    }

    #[cold]
    fn start_watching(&mut self, writer: &Arc<Writer>) {
        writer.is_watched.store(true, Relaxed);
        self.0 = self.0.take().or_else(|| {
            let (sender, writers) = mpsc::channel();
            let spawned = spawn_service("ucx-put", move || serve(&writers));
            Some((sender, spawned.inspect_err(|error| log!(Diag, "no service thread: {error}")).ok()?))
        });
        self.0.iter().for_each(|(sender, _)| _ = sender.send(Arc::downgrade(writer)));
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

struct Watched {
    writer: Weak<Writer>,
    position: Option<u32>,
    /// A put that was written just as the thread gave notice may not have been visible, so it looks once more.
    is_last_look: bool,
}

impl Watched {
    /// Returns whether to look again.
    fn look(&mut self) -> bool {
        let Some(writer) = self.writer.upgrade() else { return false };
        if self.is_last_look && writer.is_watched.load(Relaxed) {
            return false;
        }
        let position = Some(writer.unread.position());
        if std::mem::replace(&mut self.position, position) != position {
            return true;
        }
        let (is_clear, count) = writer.take_over();
        if count > 0 {
            writer.go_direct(DIRECT_AFTER_SERVICE);
        }
        let is_over = is_clear || writer.direct.lock().owner.has_failed;
        if is_over && !self.is_last_look {
            writer.is_watched.store(false, Relaxed);
            self.is_last_look = true;
            return true;
        }
        !is_over
    }
}

fn serve(writers: &Receiver<Weak<Writer>>) {
    let mut watched = Vec::new();
    loop {
        let next = if watched.is_empty() { writers.recv().map_err(Into::into) } else { writers.try_recv() };
        match next {
            Ok(writer) => watched.push(Watched { writer, position: None, is_last_look: false }),
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => {
                watched.retain_mut(Watched::look);
                thread::sleep(SERVICE_PERIOD);
            }
        }
    }
}
