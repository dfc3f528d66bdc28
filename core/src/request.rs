//! Requests: where the outcome of an operation is put. They have fixed addresses, and room behind them for
//! the application, because the C API hands them out as pointers.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicI8, Ordering};

use ucx_plugin_api::Status;

/// For failures that need no words.
pub type Outcome<T = ()> = Result<T, Status>;

const NOTIFY: u8 = 1;
const RELEASED: u8 = 2;
const FOREIGN: u8 = 4;
/// The label lies above the flags, so that it costs nothing to clear.
const LABEL_SHIFT: u8 = 3;

#[repr(C)]
struct Slot {
    status: AtomicI8,
    flags: Cell<u8>,
    /// The two parts of [`Request::room`], which fill the gap before the next word.
    room_high: Cell<u16>,
    room_low: Cell<u32>,
    /// For a posted receive, the tag and mask that it waits for; then the message's tag and length.
    info: Cell<[u64; 2]>,
    notice: Cell<Notice>,
    owner: usize,
    /// The next in the list of free or of abandoned requests. While it is in use, the head of the latter.
    next: Cell<Option<NonNull<Slot>>>,
}

/// Words that come back from [`Worker::next_finished`](crate::raw::Worker::next_finished) unread.
pub type Notice = [usize; 3];

/// What the application keeps behind each request.
#[derive(Clone, Copy, Default)]
pub struct RequestExtension {
    pub size: usize,
    /// Runs once for each request's extension when its memory is allocated, not on each use.
    pub init: Option<unsafe extern "C" fn(*mut c_void)>,
    pub cleanup: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// The application's side of a request.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Request(NonNull<Slot>);

/// The operation's side of a request. It is used up by completing it.
#[derive(Debug)]
pub struct Completion(Request);

/// Only a panic drops one. Its request then fails with the rest of the worker.
impl Drop for Completion {
    #[cold]
    fn drop(&mut self) {
        let slot = self.0.slot();
        // SAFETY: the head lasts as long as the pool, which the worker drops last.
        if let Some(head) = slot.next.get().map(|head| unsafe { head.as_ref() }) {
            slot.next.set(head.next.replace(Some(self.0.0)));
        }
    }
}

// SAFETY: the status is atomic; all else is touched only by whoever holds the worker, or after completion.
unsafe impl Send for Request {}

impl Request {
    /// The distance from a request's start to its extension.
    pub const SIZE: usize = size_of::<Slot>().next_multiple_of(16);

    /// # Safety
    /// `extension` came from [`Request::extension`], and the request has not been recycled.
    #[inline]
    pub unsafe fn from_extension(extension: NonNull<c_void>) -> Self {
        // SAFETY: the request lies just before its extension.
        Self(unsafe { extension.byte_sub(Self::SIZE) }.cast())
    }

    #[inline]
    fn slot(&self) -> &Slot {
        // SAFETY: every way to get a `Request` is unsafe, and forbids using it once its memory is gone.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn extension(self) -> *mut c_void {
        self.0.as_ptr().wrapping_byte_add(Self::SIZE).cast()
    }

    /// May be called from any thread.
    #[inline]
    pub fn status(self) -> Status {
        Status(self.slot().status.load(Ordering::Acquire))
    }

    /// The sender's tag, once a tag receive is complete.
    #[inline]
    pub fn tag(self) -> u64 {
        self.slot().info.get()[0]
    }

    /// The message's length, once a receive is complete.
    #[inline]
    pub fn length(self) -> usize {
        self.slot().info.get()[1] as usize
    }

    /// See [`WorkerOptions`](crate::raw::WorkerOptions).
    #[inline]
    pub fn owner(self) -> usize {
        self.slot().owner
    }

    /// Asks to be told. The request then stays in progress until `next_finished` returns it.
    #[inline]
    pub fn notify(self, notice: Notice) {
        self.slot().notice.set(notice);
        self.slot().flags.update(|flags| flags | NOTIFY);
    }

    /// Takes `notify` back.
    #[inline]
    pub fn silence(self) {
        self.slot().flags.update(|flags| flags & !NOTIFY);
    }

    /// Zero, unless [`Completion::label`] has been called.
    pub fn label(self) -> u8 {
        self.slot().flags.get() >> LABEL_SHIFT
    }

    /// What [`Completion::set_room`] was given. The worker never changes it, so it need not be held.
    pub fn room(self) -> usize {
        (u64::from(self.slot().room_high.get()) << 32 | u64::from(self.slot().room_low.get())) as usize
    }

    /// Whether it was last started in the application's own memory, where releasing it does nothing.
    #[inline(always)]
    pub fn is_placed(self) -> bool {
        self.slot().flags.get() & FOREIGN != 0
    }

    /// Lets a placed request be released.
    ///
    /// # Safety
    /// It was placed over one that its worker had given out, and that has not been released.
    pub unsafe fn unplace(self) {
        self.slot().flags.update(|flags| flags & !FOREIGN);
    }

    pub(crate) fn info(self) -> [u64; 2] {
        self.slot().info.get()
    }
}

impl Completion {
    #[inline(always)]
    fn use_up(self) -> Request {
        ManuallyDrop::new(self).0
    }

    #[inline]
    pub(crate) fn set_info(&self, tag: u64, length: u64) {
        self.0.slot().info.set([tag, length]);
    }

    /// What [`Request::length`] says until a receive has its own.
    #[inline(always)]
    pub fn set_length(&self, length: usize) {
        self.0.slot().info.update(|[tag, _]| [tag, length as u64]);
    }

    #[inline(always)]
    pub fn set_room(&self, length: usize) {
        self.0.slot().room_high.set((length as u64 >> 32) as u16);
        self.0.slot().room_low.set(length as u32);
    }

    /// Adds to the five bits that the request keeps for the application.
    #[inline(always)]
    pub fn label(&self, bits: u8) {
        self.0.slot().flags.update(|flags| flags | bits << LABEL_SHIFT);
    }

    pub(crate) fn is(&self, request: Request) -> bool {
        self.0 == request
    }
}

impl Slot {
    fn new(owner: usize, next: Option<NonNull<Slot>>) -> Self {
        let (flags, room_high, room_low, info, notice) = Default::default();
        Self {
            status: Status::IN_PROGRESS.0.into(),
            flags,
            room_high,
            room_low,
            info,
            notice,
            owner,
            next: Cell::new(next),
        }
    }
}

/// A request that asked to be told has completed.
pub struct Finished {
    pub request: Request,
    pub status: Status,
    /// `None` if the request has been silenced since.
    pub notice: Option<Notice>,
    /// The application had let go already: release the request again after acting on the notice.
    pub released: bool,
}

/// A worker's requests.
pub struct Requests {
    free: Option<NonNull<Slot>>,
    /// Not a request, but the head of the list of those whose completions have been dropped.
    abandoned: Rc<Slot>,
    finished: VecDeque<(Request, Status)>,
    chunks: Vec<(NonNull<u8>, Layout)>,
    extension: RequestExtension,
    owner: usize,
}

// SAFETY: the pool owns its chunks, and never clones the `Rc`.
unsafe impl Send for Requests {}

impl Requests {
    pub fn new(extension: RequestExtension, owner: usize) -> Self {
        let abandoned = Rc::new(Slot::new(0, None));
        Self { free: None, abandoned, finished: VecDeque::new(), chunks: Vec::new(), extension, owner }
    }

    fn stride(&self) -> Option<usize> {
        Request::SIZE.checked_add(self.extension.size)?.checked_next_multiple_of(64)
    }

    /// # Safety
    /// The request is not used after it has been released and has completed, nor after the pool is dropped.
    #[inline]
    pub unsafe fn take(&mut self) -> Option<(Request, Completion)> {
        self.free.or_else(|| self.grow())?;
        // SAFETY: the caller's contract.
        unsafe { self.take_free() }
    }

    /// # Safety
    /// As for `take`, which this is without the allocation.
    #[inline(always)]
    pub unsafe fn take_free(&mut self) -> Option<(Request, Completion)> {
        let request = Request(self.free?);
        let slot = request.slot();
        self.free = slot.next.replace(Some(NonNull::from(&*self.abandoned)));
        slot.status.store(Status::IN_PROGRESS.0, Ordering::Relaxed);
        slot.flags.set(0);
        Some((request, Completion(request)))
    }

    /// Makes a request in the application's own memory.
    ///
    /// # Safety
    /// The [`Request::SIZE`] bytes before `extension` are aligned to 8, and stay ours until completion.
    #[inline]
    pub unsafe fn place(&mut self, extension: NonNull<c_void>) -> (Request, Completion) {
        // SAFETY: the caller's contract.
        let request = unsafe { Request::from_extension(extension) };
        let slot = request.0.as_ptr();
        // SAFETY: as above. The notice is written before it is read.
        unsafe {
            (&raw mut (*slot).status).write(AtomicI8::new(Status::IN_PROGRESS.0));
            (&raw mut (*slot).flags).write(Cell::new(FOREIGN));
            (&raw mut (*slot).info).write(Cell::default());
            (&raw mut (*slot).owner).write(self.owner);
            (&raw mut (*slot).next).write(Cell::new(Some(NonNull::from(&*self.abandoned))));
        }
        (request, Completion(request))
    }

    pub fn fail_abandoned(&mut self, status: Status) {
        while let Some(request) = self.abandoned.next.get().map(Request) {
            self.abandoned.next.set(request.slot().next.get());
            self.complete(Completion(request), status);
        }
    }

    pub fn forget_finished(&mut self) {
        self.finished.clear();
    }

    #[cold]
    fn grow(&mut self) -> Option<NonNull<Slot>> {
        let (stride, count) = (self.stride()?, 32 << self.chunks.len().min(5));
        let layout = Layout::from_size_align(stride.checked_mul(count)?, 64).ok()?;
        // SAFETY: the layout is not empty.
        let chunk = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        self.chunks.push((chunk, layout));
        for index in (0..count).rev() {
            // SAFETY: the slot and its extension lie within the chunk, and the application gave `init` for it.
            unsafe {
                let slot = chunk.add(index * stride).cast();
                slot.write(Slot::new(self.owner, self.free));
                self.extension.init.inspect(|init| init(Request(slot).extension()));
                self.free = Some(slot);
            }
        }
        self.free
    }

    #[inline(always)]
    pub fn complete(&mut self, completion: Completion, status: Status) {
        let request = completion.use_up();
        if request.slot().flags.get() & (NOTIFY | RELEASED) == 0 {
            request.slot().status.store(status.0, Ordering::Release);
        } else {
            self.complete_watched(request, status);
        }
    }

    #[inline(never)]
    fn complete_watched(&mut self, request: Request, status: Status) {
        if request.slot().flags.get() & NOTIFY != 0 {
            self.finished.push_back((request, status));
        } else {
            self.recycle(request);
        }
    }

    #[inline]
    pub fn finished_count(&self) -> usize {
        self.finished.len()
    }

    /// Takes the oldest finished request after the first `skip`.
    #[inline]
    pub fn next_finished(&mut self, skip: usize) -> Option<Finished> {
        let (request, status) = self.finished.remove(skip)?;
        let (slot, flags) = (request.slot(), request.slot().flags.get());
        let notice = (flags & NOTIFY != 0).then(|| slot.notice.get());
        slot.status.store(status.0, Ordering::Release);
        Some(Finished { request, status, notice, released: flags & RELEASED != 0 })
    }

    /// Recycles the request, now or when it completes.
    #[inline]
    pub fn release(&mut self, request: Request) {
        let flags = &request.slot().flags;
        if flags.get() & FOREIGN != 0 {
        } else if request.status() == Status::IN_PROGRESS {
            flags.update(|flags| flags | RELEASED);
        } else {
            self.recycle(request);
        }
    }

    /// Takes back a request that the application has not seen.
    #[inline(always)]
    pub fn withdraw(&mut self, completion: Completion) {
        let request = completion.use_up();
        if request.slot().flags.get() & FOREIGN == 0 {
            self.recycle(request);
        }
    }

    #[inline]
    fn recycle(&mut self, request: Request) {
        request.slot().next.set(self.free);
        self.free = Some(request.0);
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        let Some(stride) = self.stride() else { return };
        for &(chunk, layout) in &self.chunks {
            // SAFETY: `grow` made the chunk with this layout, and a request at each stride of it.
            unsafe {
                for offset in (0..layout.size()).step_by(stride) {
                    let extension = Request(chunk.add(offset).cast()).extension();
                    self.extension.cleanup.inspect(|cleanup| cleanup(extension));
                }
                alloc::dealloc(chunk.as_ptr(), layout);
            }
        }
    }
}
