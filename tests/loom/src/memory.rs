//! Loom's picture of a segment: an atomic for each word that is used as one, and a cell for each cache line.
//! All of a model's threads run on one real thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, Ordering};

const LINE: usize = 64;

/// A fault to plant, which shows that a model would notice it.
#[derive(Clone, Copy, PartialEq)]
pub enum Weakness {
    RelaxedSlots,
    RelaxedPosition,
    RelaxedDoorbell,
    NoFences,
    /// A read-modify-write is a load and then a store.
    SplitUpdates,
}

/// Loom takes the making of an object for a write, so all are made before the model's threads start.
struct Pool<T> {
    spare: Vec<Rc<T>>,
    by_address: HashMap<usize, Rc<T>>,
}

impl<T> Pool<T> {
    fn new(count: usize, make: impl Fn() -> T) -> Self {
        Self { spare: (0..count).map(|_| Rc::new(make())).collect(), by_address: HashMap::new() }
    }

    fn at(&mut self, address: usize) -> Rc<T> {
        self.by_address
            .entry(address)
            .or_insert_with(|| self.spare.pop().expect("the pool is large enough"))
            .clone()
    }
}

#[repr(C, align(4096))]
#[derive(Clone)]
struct Page([u8; 4096]);

thread_local! {
    static WORDS: RefCell<Pool<AtomicU64>> = RefCell::new(Pool::new(0, AtomicU64::default));
    static LINES: RefCell<Pool<UnsafeCell<()>>> = RefCell::new(Pool::new(0, UnsafeCell::default));
    static PAGES: RefCell<Vec<Page>> = RefCell::default();
    /// The length and the first page of each segment.
    static SEGMENTS: RefCell<Vec<(usize, usize)>> = RefCell::default();
    static WEAKNESS: Cell<Option<Weakness>> = Cell::default();
}

/// Runs `body` in every order that loom can tell apart. It may use this many atomics and cache lines.
pub fn model(weakness: Option<Weakness>, size: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 10_000;
    WEAKNESS.set(weakness);
    PAGES.set(vec![Page([0; _]); 2048]);
    builder.check(move || {
        SEGMENTS.take();
        WORDS.set(Pool::new(size, AtomicU64::default));
        LINES.set(Pool::new(size, UnsafeCell::default));
        body();
    });
}

pub(crate) fn has(weakness: Weakness) -> bool {
    WEAKNESS.get() == Some(weakness)
}

pub(crate) fn add_segment(length: usize) {
    SEGMENTS.with_borrow_mut(|segments| {
        let first = segments.last().map_or(0, |(length, first)| first + length.div_ceil(size_of::<Page>()));
        segments.push((length, first));
    });
}

pub(crate) fn segment(length: usize) -> *mut u8 {
    let (_, first) =
        SEGMENTS.with_borrow(|segments| *segments.iter().rfind(|made| made.0 == length).unwrap());
    PAGES
        .with_borrow_mut(|pages| pages[first..first + length.div_ceil(size_of::<Page>())].as_mut_ptr().cast())
}

pub(crate) fn word<T>(place: &T) -> Rc<AtomicU64> {
    WORDS.with_borrow_mut(|words| words.at(std::ptr::from_ref(place).addr()))
}

fn lines(start: usize, length: usize) -> Vec<Rc<UnsafeCell<()>>> {
    let numbers = (start / LINE..(start + length).div_ceil(LINE)).filter(|_| length > 0);
    LINES.with_borrow_mut(|lines| numbers.map(|number| lines.at(number)).collect())
}

pub(crate) fn note_write(start: *mut u8, length: usize) {
    lines(start.addr(), length).iter().for_each(|line| line.with_mut(drop));
}

pub fn note_read(bytes: &[u8]) {
    lines(bytes.as_ptr().addr(), bytes.len()).iter().for_each(|line| line.with(drop));
}

/// The number of signals in the lane's socket, which is ordered as if by a lock.
fn signals() -> Rc<AtomicU64> {
    WORDS.with_borrow_mut(|words| words.at(0))
}

pub(crate) fn send_signal() {
    signals().fetch_add(1, Ordering::AcqRel);
}

/// Empties the socket, and returns whether a sleeper would have been woken.
pub fn take_signals() -> bool {
    signals().swap(0, Ordering::AcqRel) > 0
}

/// Stands in for the core's.
pub mod buffer {
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
        super::note_write(to, length);
        // SAFETY: the caller's contract.
        unsafe { to.copy_from_nonoverlapping(from, length) }
    }
}
