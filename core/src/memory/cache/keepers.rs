//! The caches that rely on the kernel's events, and what they are told with no call by the program: to let go of pages
//! that it has freed, which would otherwise stay pinned, and of all pages before a fork.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use ucx_plugin_api::{Generation, spawn_driver_service};

use super::shelf::Shelf;

/// The events of so long are dealt with together.
const PAUSE: Duration = Duration::from_millis(10);
/// A fork waits no longer for a cache that is in use.
const PATIENCE: Duration = Duration::from_millis(100);

type Kept = parking_lot::Mutex<Shelf>;

/// A forked child may find this locked for good, so nobody waits for it without end.
static SHELVES: Mutex<Vec<(Generation, Weak<Kept>)>> = Mutex::new(Vec::new());

/// Locks what other threads hold only briefly, and a forked child's parent perhaps for good.
pub fn lock_briefly<T>(mutex: &Mutex<T>) -> Option<std::sync::MutexGuard<'_, T>> {
    (0..100).find_map(|_| mutex.try_lock().inspect_err(|_| thread::sleep(PATIENCE / 100)).ok())
}

pub fn add(shelf: &Arc<Kept>) -> Option<()> {
    static HANDLER: Once = Once::new();
    let generation = Generation::current();
    let mut shelves = lock_briefly(&SHELVES)?;
    // SAFETY: the C library removes the handler if its library is unloaded.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), None, None) });
    shelves.retain(|(maker, shelf)| maker.is_current() && shelf.strong_count() > 0);
    shelves.push((generation, Arc::downgrade(shelf)));
    Some(())
}

fn all() -> Vec<Arc<Kept>> {
    let Some(shelves) = lock_briefly(&SHELVES) else { return Vec::new() };
    shelves.iter().filter(|(maker, _)| maker.is_current()).filter_map(|(_, shelf)| shelf.upgrade()).collect()
}

/// A child gets a copy of each pinned page at once or, with an older libibverbs, not at all.
extern "C" fn before_fork() {
    all().iter().filter_map(|shelf| shelf.try_lock_for(PATIENCE)).for_each(|mut shelf| _ = shelf.clear());
}

/// The thread that drops stale registrations when it is unparked.
pub struct Sweeper {
    stop: Arc<AtomicBool>,
    thread: Thread,
    running: Option<JoinHandle<()>>,
}

impl Sweeper {
    pub fn start() -> std::io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let is_stopped = stop.clone();
        let running = spawn_driver_service("ucx-unpin", move || {
            while !is_stopped.load(SeqCst) {
                thread::park();
                all().iter().for_each(|shelf| shelf.lock().drop_stale());
                thread::sleep(PAUSE);
            }
        })?;
        Ok(Self { stop, thread: running.thread().clone(), running: Some(running) })
    }

    pub fn thread(&self) -> Thread {
        self.thread.clone()
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.thread.unpark();
        self.running.take().map(JoinHandle::join);
    }
}
