//! A context's live regions, in shared memory, for peers on this host that reach them with no call by their owner.
//!
//! A region's id stands in the slot that the id picks. A peer that writes to the owner's private memory first claims
//! the region in a seat of its own, and the owner's unmap waits for each claim to end. A seat is held by a lock on
//! the file, which the kernel drops with its holder, so a dead peer's claim holds nobody up.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use ucx_plugin_api::log;

use crate::host::{self, Maker};
use crate::mapping::{Mapping, longest_file, open_shared_file, shared_file};

/// The first words: the roster's serial number, where the owner has that word, and whether a seat was ever taken.
const SERIAL: usize = 0;
const HOME: usize = 1;
const HAS_GUESTS: usize = 2;
const HEADER: usize = 8;
const SEATS: usize = 4096;
const SLOTS: usize = 1 << 18;
/// How many ids are tried for a free slot, and seats for a free one.
const DRAWS: usize = 32;
const NAP: Duration = Duration::from_micros(50);
const LONG_WAIT: Duration = Duration::from_secs(2);

/// How a key names its owner's roster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RosterName {
    pub serial: u64,
    pub descriptor: i32,
}

impl RosterName {
    fn file_name(serial: u64) -> String {
        format!("ucx-roster-{serial:016x}")
    }

    fn open(self, process: u32) -> Option<(Words, impl AsFd)> {
        let file = open_shared_file(process, self.descriptor, &Self::file_name(self.serial))?;
        Some((Words::map(&file)?, file))
    }
}

struct Words(Mapping);

impl Words {
    fn map(file: impl AsFd) -> Option<Self> {
        let length = rustix::fs::fstat(&file).ok()?.st_size as usize;
        let mapping = Mapping::shared(file, 0, length).ok()?;
        (mapping.words().len() > HEADER + SEATS).then_some(Self(mapping))
    }

    fn seats(&self) -> &[AtomicU64] {
        &self.0.words()[HEADER..HEADER + SEATS]
    }

    fn slot(&self, region: u64) -> &AtomicU64 {
        let slots = &self.0.words()[HEADER + SEATS..];
        &slots[(region % slots.len() as u64) as usize]
    }
}

/// Takes a seat's lock, or asks for it. Returns the kernel's answer.
fn lock_seat(file: impl AsFd, command: i32, seat: usize) -> Option<libc::flock> {
    // SAFETY: zero is a valid `flock`, which is all that the call touches.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, seat as _, 1);
        (libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) == 0).then_some(lock)
    }
}

/// The owner's side.
struct Roster {
    words: Words,
    file: OwnedFd,
    maker: Maker,
}

impl Roster {
    fn new() -> Option<Self> {
        // Every key carries it, and half a word tells a process from the next with its id.
        let serial = host::random::<1>().ok()?[0] >> 32;
        let length = ((HEADER + SEATS + SLOTS) * size_of::<u64>()).min(longest_file());
        let file = shared_file(&RosterName::file_name(serial), length).ok()?;
        let words = Words::map(&file)?;
        words.0.words()[SERIAL].store(serial, Relaxed);
        words.0.words()[HOME].store(words.0.start().expose_provenance() as u64, Relaxed);
        Some(Self { words, file, maker: Maker::this_process() })
    }

    fn name(&self) -> RosterName {
        RosterName { serial: self.words.0.words()[SERIAL].load(Relaxed), descriptor: self.file.as_raw_fd() }
    }

    /// Draws a new region's id, unless the roster is nearly full.
    fn enter(&self) -> Option<u64> {
        let ids = (0..DRAWS).filter_map(|_| host::random().ok()).map(|[id]| id.max(1));
        ids.into_iter().find(|&id| self.words.slot(id).compare_exchange(0, id, SeqCst, Relaxed).is_ok())
    }

    /// On return no peer writes to the region.
    fn withdraw(&self, region: u64) {
        self.words.slot(region).store(0, SeqCst);
        if self.words.0.words()[HAS_GUESTS].load(SeqCst) == 0 {
            return;
        }
        let mut warn_at = Some(Instant::now() + LONG_WAIT);
        for (seat, claim) in self.words.seats().iter().enumerate() {
            while claim.load(SeqCst) == region && self.is_taken(seat) {
                if warn_at.take_if(|time| *time < Instant::now()).is_some() {
                    log!(Warn, "ucp_mem_unmap is waiting for a peer that has stopped in the middle of a put");
                }
                std::thread::sleep(NAP);
            }
        }
    }

    fn is_taken(&self, seat: usize) -> bool {
        lock_seat(&self.file, libc::F_OFD_GETLK, seat).is_none_or(|lock| lock.l_type != libc::F_UNLCK as _)
    }
}

/// A region's id, which stands in the roster for as long as this lives. A forked child must not drop it.
pub struct Entry {
    pub id: u64,
    roster: Arc<Roster>,
}

impl Entry {
    pub fn roster(&self) -> RosterName {
        self.roster.name()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.roster.withdraw(self.id);
    }
}

/// Tells whether a peer's region lives.
pub struct Mark {
    slot: NonNull<AtomicU64>,
    region: u64,
    _roster: Arc<Words>,
}

// SAFETY: the slot is an atomic in the mapping that the mark keeps.
unsafe impl Send for Mark {}
// SAFETY: as for Send.
unsafe impl Sync for Mark {}

impl Mark {
    #[inline(always)]
    pub fn is_live(&self) -> bool {
        // SAFETY: see `Send`.
        unsafe { self.slot.as_ref() }.load(Acquire) == self.region
    }
}

#[derive(Default)]
pub struct Rosters {
    own: Mutex<Option<Arc<Roster>>>,
    /// Those that keys have mapped, by serial number.
    peers: Mutex<HashMap<u64, Weak<Words>>>,
}

impl Rosters {
    /// A forked child makes a roster of its own.
    pub fn enter(&self) -> Option<Entry> {
        let own = &mut *self.own.lock();
        *own = own.take().filter(|own| own.maker.is_this_process()).or_else(|| Roster::new().map(Arc::new));
        let roster = own.clone()?;
        Some(Entry { id: roster.enter()?, roster })
    }

    pub fn mark(&self, process: u32, name: RosterName, region: u64) -> Option<Mark> {
        let mapped = &mut *self.peers.lock();
        let words = mapped.get(&name.serial).and_then(Weak::upgrade).or_else(|| {
            let words = Arc::new(name.open(process)?.0);
            if mapped.len() == mapped.capacity() {
                mapped.retain(|_, words| words.strong_count() > 0);
            }
            mapped.insert(name.serial, Arc::downgrade(&words));
            Some(words)
        })?;
        Some(Mark { slot: words.slot(region).into(), region, _roster: words })
    }
}

/// A writer's place in a peer's roster. Its mapping keeps the file open, and with it the lock.
pub struct Seat {
    words: Words,
    index: usize,
}

impl Seat {
    pub fn take(process: u32, name: RosterName) -> Option<Self> {
        let (words, file) = name.open(process)?;
        // A child would keep the seat after this process has died.
        words.0.keep_from_children().ok()?;
        let mut seats = (0..DRAWS).filter_map(|_| host::random().ok()).map(|[draw]| draw as usize % SEATS);
        let index = seats.find(|&seat| lock_seat(&file, libc::F_OFD_SETLK, seat).is_some())?;
        words.seats()[index].store(0, Relaxed);
        words.0.words()[HAS_GUESTS].store(1, SeqCst);
        Some(Self { words, index })
    }

    /// The address and the value of a word in the owner, which tells it from a later process with its id.
    pub fn proof(&self) -> (u64, u64) {
        (self.words.0.words()[HOME].load(Relaxed), self.words.0.words()[SERIAL].load(Relaxed))
    }

    /// Runs `write` if the region lives, and keeps its owner from unmapping it meanwhile.
    pub fn claiming<T>(&mut self, region: u64, write: impl FnOnce() -> T) -> Option<T> {
        let claim = &self.words.seats()[self.index];
        claim.store(region, SeqCst);
        let outcome = (self.words.slot(region).load(SeqCst) == region).then(write);
        claim.store(0, Release);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn entered() -> (Roster, u64, Seat) {
        let roster = Roster::new().unwrap();
        let (region, seat) =
            (roster.enter().unwrap(), Seat::take(std::process::id(), roster.name()).unwrap());
        (roster, region, seat)
    }

    #[test]
    fn an_unmap_waits_for_a_claim_and_refuses_the_next() {
        let (roster, region, mut seat) = entered();
        let (is_writing, (started, has_started)) = (AtomicU64::new(1), mpsc::channel());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                seat.claiming(region, || {
                    started.send(()).unwrap();
                    std::thread::sleep(Duration::from_millis(50));
                    is_writing.store(0, SeqCst);
                })
            });
            has_started.recv().unwrap();
            roster.withdraw(region);
            assert_eq!(is_writing.load(SeqCst), 0);
        });
        assert_eq!(seat.claiming(region, || ()), None);
    }

    #[test]
    fn the_claim_of_a_writer_that_is_gone_holds_nobody_up() {
        let (roster, region, seat) = entered();
        let index = seat.index;
        seat.words.seats()[index].store(region, SeqCst);
        assert!(roster.is_taken(index));
        drop(seat);
        roster.withdraw(region);
        assert!(!roster.is_taken(index));
    }
}
