//! The core's [`Sink`], as a plugin calls it.

use std::collections::{BTreeMap, BTreeSet};
use std::{mem, ptr, slice};

use abi_stable::StableAbi;

use super::ffi::{Bytes, Callback, Object, PANICKED, table};
use crate::{Frame, Hello, Lane, Sink, Status, Token};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawFrame {
    kind: u8,
    head: Bytes,
    body: Bytes,
}

impl RawFrame {
    #[inline]
    pub fn new(frame: Frame<'_>) -> Self {
        Self { kind: frame.kind, head: Bytes::new(frame.head), body: Bytes::new(frame.body) }
    }

    /// # Safety
    /// The frame that this was made from is still alive.
    #[inline]
    pub unsafe fn get(&self) -> Frame<'_> {
        // SAFETY: the caller's promise.
        unsafe { Frame { kind: self.kind, head: self.head.get(), body: self.body.get() } }
    }
}

#[derive(StableAbi)]
#[repr(C)]
pub struct Room {
    start: *mut u8,
    length: usize,
    filled: *mut usize,
}

/// A transport's open lanes. If the plugin panics they are ended for it, so that nothing hangs.
#[derive(Default)]
pub struct Live {
    tokens: BTreeMap<u32, Token>,
    /// Ended by the plugin, and not closed yet.
    ended: BTreeSet<u64>,
}

impl Live {
    pub fn insert(&mut self, lane: Lane, token: Token) {
        self.tokens.insert(lane.0, token);
    }

    pub fn remove(&mut self, lane: Lane) {
        if let Some(token) = self.tokens.remove(&lane.0) {
            self.ended.remove(&token.0);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    #[cold]
    pub fn end_all(&mut self, sink: &mut dyn Sink) -> usize {
        let Self { tokens, ended } = mem::take(self);
        let open = tokens.into_values().filter(|token| !ended.contains(&token.0));
        open.map(|token| sink.ended(token, PANICKED)).count()
    }
}

struct Watched<'a> {
    sink: &'a mut dyn Sink,
    live: &'a mut Live,
}

table! {
    struct SinkTable for &mut Watched {
        fn accept(&core: mut, lane: Lane, hello: &Hello, token: &mut Token) -> Status, else PANICKED, {
            let accepted = core.sink.accept(lane, hello).inspect(|&given| core.live.insert(lane, given));
            accepted.map(|given| *token = given).into()
        }
        fn established(&core: mut, lane: Token) {
            core.sink.established(lane)
        }
        fn frame(&core: mut, lane: Token, frame: &RawFrame) {
            core.sink.frame(lane, frame.get())
        }
        fn fill(&core: mut, lane: Token, read: Callback<Room>) -> bool, else false, {
            core.sink.fill(lane, &mut |room| {
                let mut filled = 0;
                read.call(Room { start: room.as_mut_ptr(), length: room.len(), filled: &raw mut filled });
                filled
            })
        }
        fn ended(&core: mut, lane: Token, status: Status) {
            core.live.ended.insert(lane.0);
            core.sink.ended(lane, status)
        }
        fn transferred(&core: mut, transfer: Token, status: Status) {
            core.sink.transferred(transfer, status)
        }
    }
}

/// Exists only inside [`RawSink::lend`].
#[derive(StableAbi)]
#[repr(C)]
pub struct RawSink {
    object: Object,
    table: &'static SinkTable,
}

impl RawSink {
    /// A panic in the sink skips the plugin's frames, and goes on from here.
    #[inline]
    pub fn lend<R>(sink: &mut dyn Sink, live: &mut Live, call: impl FnOnce(&mut Self) -> R) -> R {
        let mut watched = &mut Watched { sink, live };
        let mut raw = Self { object: Object::lend(ptr::from_mut(&mut watched)), table: &SinkTable::LOCAL };
        let result = call(&mut raw);
        assert!(!raw.object.has_panicked(), "the handler of a plugin's event panicked");
        result
    }
}

impl Sink for RawSink {
    fn accept(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        let mut token = Token(0);
        // SAFETY: `lend` paired the object with its table.
        unsafe { (self.table.accept)(&self.object, lane, hello, &mut token) }.check().map(|()| token)
    }

    fn established(&mut self, lane: Token) {
        // SAFETY: `lend` paired the object with its table.
        unsafe { (self.table.established)(&self.object, lane) }
    }

    #[inline]
    fn frame(&mut self, lane: Token, frame: Frame<'_>) {
        // SAFETY: `lend` paired the object with its table, and the frame outlives the call.
        unsafe { (self.table.frame)(&self.object, lane, &RawFrame::new(frame)) }
    }

    fn fill(&mut self, lane: Token, read: &mut dyn FnMut(&mut [u8]) -> usize) -> bool {
        // SAFETY: the room is a mutable slice and a counter, lent for the length of the callback.
        let mut read =
            |room: Room| unsafe { *room.filled = read(slice::from_raw_parts_mut(room.start, room.length)) };
        // SAFETY: `lend` paired the object with its table, and the closure outlives the call.
        unsafe { (self.table.fill)(&self.object, lane, Callback::new(&mut read)) }
    }

    fn ended(&mut self, lane: Token, status: Status) {
        // SAFETY: `lend` paired the object with its table.
        unsafe { (self.table.ended)(&self.object, lane, status) }
    }

    fn transferred(&mut self, transfer: Token, status: Status) {
        // SAFETY: `lend` paired the object with its table.
        unsafe { (self.table.transferred)(&self.object, transfer, status) }
    }
}
