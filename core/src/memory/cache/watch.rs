//! Has the kernel report what becomes of the program's anonymous memory. A mapping can belong to one userfaultfd only,
//! so all contexts share the watch.
//!
//! Mappings are watched whole. Watching a part would split one, which uses up `vm.max_map_count` and makes the
//! program's `mremap` fail.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::mm::{self, MapFlags, ProtFlags};
use ucx_plugin_api::{Error, Generation, Result, Status, fail, sparing_stdio};

use super::keepers::{Sweeper, lock_briefly};
use super::maps::{Finder, Maps};
use super::reader::{Reader, UNMAPPED};
use super::userfault::{State, Userfault};
use crate::memory::unmap::NOTICES;

const USUAL_MAX_MAP_COUNT: usize = 65_530;

pub struct Watch {
    threads: ManuallyDrop<(Reader, Sweeper)>,
    maker: Generation,
    /// A watched mapping does not merge with later neighbours, so their number is bounded.
    most_mappings: usize,
    watched: Mutex<Watched>,
}

#[derive(Default)]
struct Watched {
    /// The end of each mapping, by its start.
    mappings: BTreeMap<u64, u64>,
    seen: u64,
    finder: Finder,
}

impl Watch {
    /// The process's watch, which lasts for as long as anybody has it.
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: std::sync::Mutex<(Generation, Weak<Watch>)> =
            std::sync::Mutex::new((Generation::NONE, Weak::new()));
        let (maker, known) = &mut *lock_briefly(&SHARED).ok_or(Status::BUSY)?;
        if let Some(watch) = maker.is_current().then(|| known.upgrade()).flatten() {
            return Ok(watch);
        }
        let watch = Arc::new(Self::start()?);
        (*maker, *known) = (watch.maker, Arc::downgrade(&watch));
        Ok(watch)
    }

    fn start() -> Result<Self> {
        if Userfault::is_in_use() {
            fail!(BUSY, "the program uses userfaultfd itself");
        }
        let userfault = Userfault::open().map_err(|error| Error::os("open a userfaultfd", error))?;
        if !answers_rightly(&userfault) {
            fail!(
                UNSUPPORTED,
                "this kernel's userfaultfd cannot watch memory without taking its page faults"
            );
        }
        let failed = |error| Error::os("start a thread", error);
        let sweeper = Sweeper::start().map_err(failed)?;
        let reader = Reader::start(userfault, sweeper.thread()).map_err(failed)?;
        let limit = sparing_stdio(|| std::fs::read_to_string("/proc/sys/vm/max_map_count"));
        let limit = limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_MAX_MAP_COUNT);
        let (threads, maker) = (ManuallyDrop::new((reader, sweeper)), Generation::current());
        Ok(Self { threads, maker, most_mappings: limit / 4, watched: Mutex::default() })
    }

    /// Whether the notices have all that has happened to these pages, and will get all that does. With `may_add`, their
    /// mappings are watched from now on if they can be.
    ///
    /// The kernel is asked each time. It reports an unmap only afterwards, when another thread may have been given the
    /// address already, and `shmat` can replace pages with no report.
    pub fn covers(&self, pages: Range<u64>, may_add: bool) -> bool {
        let (reader, watched, mut next) = (&self.threads.0, &mut *self.watched.lock(), pages.start);
        reader.settle();
        UNMAPPED.catch_up(&mut watched.seen, |gone| forget(&mut watched.mappings, gone));
        while next < pages.end {
            let known = watched.mappings.range(..=next).next_back().filter(|&(_, &end)| next < end);
            let part = known.map(|(_, &end)| next..end.min(pages.end));
            next = match part.map(|part| (reader.userfault().state(&part), part.end)) {
                Some((State::Registered, end)) => end,
                Some((State::Changing, _)) => return false,
                _ if may_add && let Some(end) = self.add(watched, next) => end,
                _ => return false,
            };
        }
        reader.settle();
        true
    }

    /// Returns the end of the mapping that has this address.
    fn add(&self, watched: &mut Watched, address: u64) -> Option<u64> {
        (watched.mappings.len() < self.most_mappings).then_some(())?;
        let (userfault, pages) = (self.threads.0.userfault(), watched.finder.anonymous_at(address)?);
        userfault.register(&pages).ok()?;
        // Nobody has vouched for what was registered here before.
        NOTICES.add(pages.clone());
        forget(&mut watched.mappings, pages.clone());
        // Another thread may have mapped something else over a part of it meanwhile.
        (userfault.state(&pages) == State::Registered).then_some(())?;
        watched.mappings.insert(pages.start, pages.end);
        Some(pages.end)
    }
}

fn forget(mappings: &mut BTreeMap<u64, u64>, gone: Range<u64>) {
    while let Some((&start, &end)) = mappings.range(..gone.end).next_back()
        && gone.start < end
    {
        mappings.remove(&start);
        mappings
            .extend([(start, gone.start), (gone.end, end)].into_iter().filter(|(start, end)| start < end));
    }
}

/// Tries the kernel on a page of our own.
fn answers_rightly(userfault: &Userfault) -> bool {
    let (length, rights) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel chooses the place.
    let Ok(page) = (unsafe { mm::mmap_anonymous(std::ptr::null_mut(), length, rights, MapFlags::PRIVATE) })
    else {
        return false;
    };
    let pages = page as u64..page as u64 + length as u64;
    let is_right = userfault.state(&pages) == State::Unregistered
        && userfault.register(&pages).is_ok()
        && userfault.state(&pages) == State::Registered;
    // Nobody reads events yet, so a page that is still registered has to stay.
    if userfault.unregister(&pages).is_ok() || userfault.register(&pages).is_err() {
        // SAFETY: the page is ours, and is not used.
        let _ = unsafe { mm::munmap(page, length) };
    }
    is_right
}

impl Drop for Watch {
    /// Closing the descriptor is not enough: a child made by a bare `clone` may hold it open, and unmaps would then wait
    /// for good. If the mappings cannot be listed, the threads stay.
    fn drop(&mut self) {
        let Some(maps) = self.maker.is_current().then(Maps::open).flatten() else { return };
        let userfault = self.threads.0.userfault();
        for mapping in maps.list().filter(|mapping| mapping.is_anonymous) {
            if userfault.state(&mapping.pages) != State::Unregistered {
                let _ = userfault.unregister(&mapping.pages);
            }
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.threads) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_of_a_mapping_stays_watched() {
        let mut mappings = BTreeMap::from([(0, 10), (10, 20), (30, 40), (50, 90)]);
        forget(&mut mappings, 15..55);
        forget(&mut mappings, 60..70);
        assert_eq!(mappings, BTreeMap::from([(0, 10), (10, 15), (55, 60), (70, 90)]));
    }
}
