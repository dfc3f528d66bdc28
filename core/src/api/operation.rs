//! Operations in flight, and the buffers that they own.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr;
use std::task::{Context, Poll, ready};

use super::bytes::{lend, whole};
use super::handle::Handle;
use super::state::State;
use super::{Destination, Local, Sharing, Source, block_on};
use crate::Status;
use crate::raw::{self, Buffer, Completion, Request};

/// How often a blocking call progresses the worker before it pays for a waker.
const EAGER_POLLS: u32 = 256;

/// A message, at the start of the buffer that was given for it.
#[derive(Debug)]
pub struct Received<B = Vec<u8>> {
    pub buffer: B,
    pub length: usize,
    /// The sender's tag, for a tagged message.
    pub tag: u64,
}

impl Received {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

/// Starts an operation on a buffer.
pub(super) trait Start: FnOnce(&mut raw::Worker, Buffer, Completion) {}
impl<F: FnOnce(&mut raw::Worker, Buffer, Completion)> Start for F {}

/// Gives a result the length and the tag of what has arrived.
type Finish<T> = fn(&mut T, usize, u64);

/// An operation that has started. It ends with a `T`, which holds the buffer that it was given.
///
/// Dropping it cancels a tagged receive that no message has matched. Any other operation goes on while its
/// worker is progressed, and the worker keeps the buffer until then.
#[must_use = "only its result says whether it worked"]
pub struct Operation<T: Send + 'static, S: Sharing = Local> {
    /// `None` once the result has been taken.
    value: Option<T>,
    /// The outcome, if nothing is running.
    status: Status,
    running: Option<(Handle<S>, Request)>,
    finish: Finish<T>,
}

// The buffer's bytes never lie within the operation.
impl<T: Send, S: Sharing> Unpin for Operation<T, S> {}

impl<T: Send, S: Sharing> Operation<T, S> {
    #[inline(always)]
    pub(super) fn finished(result: Result<T, Status>) -> Self {
        let status = result.as_ref().err().copied().unwrap_or(Status::OK);
        Self { value: result.ok(), status, running: None, finish: |_, _, _| {} }
    }

    /// `start` passes the completion to an operation, and with it no memory but that of `value`.
    #[inline(always)]
    pub(super) fn start(
        worker: &Handle<S>,
        value: T,
        finish: Finish<T>,
        start: impl FnOnce(&mut raw::Worker, Completion),
    ) -> Self {
        let started = worker.act(|state| {
            // SAFETY: the operation holds the worker, and releases the request once, as its last use of it.
            let (request, completion) = unsafe { state.raw.new_request() }?;
            start(&mut state.raw, completion);
            Some(request)
        });
        let Some(request) = started else { return Self::finished(Err(Status::NO_MEMORY)) };
        Self { value: Some(value), status: Status::OK, running: Some((worker.clone(), request)), finish }
    }

    /// Whether the result is ready. It does not progress the worker.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.running.as_ref().is_none_or(|(_, request)| request.status() != Status::IN_PROGRESS)
    }

    /// Blocks until the operation ends.
    #[inline(always)]
    pub fn wait(self) -> Result<T, Status> {
        // The parts are taken out one by one, and so stay in registers. A panic leaks the buffer.
        let mut this = ManuallyDrop::new(self);
        if let Some((worker, request)) = &this.running
            && request.status() == Status::IN_PROGRESS
        {
            wait_for(worker.clone(), *request);
        }
        this.take_result()
    }

    /// Only once the operation has finished.
    #[inline(always)]
    fn take_result(&mut self) -> Result<T, Status> {
        let mut status = self.status;
        let running = self.running.take();
        if let Some((worker, request)) = running {
            status = request.status();
            self.value.iter_mut().for_each(|value| (self.finish)(value, request.length(), request.tag()));
            worker.with(|state| state.raw.release(request));
        }
        let value = self.value.take();
        status.check().map(|()| value.expect("an operation was polled after it had ended"))
    }
}

fn wait_for<S: Sharing>(worker: Handle<S>, request: Request) {
    let is_finished = || request.status() != Status::IN_PROGRESS;
    for _ in 0..EAGER_POLLS {
        worker.act(State::progress);
        if is_finished() {
            return;
        }
    }
    block_on(worker.until(|_| is_finished().then_some(())));
}

impl<B: Source, S: Sharing> Operation<B, S> {
    /// `at_once` is the fast path, which needs no request.
    #[inline(always)]
    pub(super) fn send(
        worker: &Handle<S>,
        source: B,
        at_once: impl FnOnce(&mut raw::Worker, &[u8]) -> bool,
        start: impl Start,
    ) -> Self {
        if whole(&source).is_some_and(|bytes| worker.act(|state| at_once(&mut state.raw, bytes))) {
            return Self::finished(Ok(source));
        }
        // SAFETY: the operation, or after it the worker, keeps the source until the request completes.
        let buffer = unsafe { lend(source.pieces().map(ptr::from_ref)) };
        Self::start(worker, source, |_, _, _| {}, |raw, completion| start(raw, buffer, completion))
    }
}

/// # Safety
/// The buffer is neither used nor dropped until the request that gets the result completes.
#[inline(always)]
unsafe fn lend_room(buffer: &mut impl Destination) -> Buffer {
    // SAFETY: the caller's promise, and `Destination`'s.
    unsafe { lend(buffer.pieces().map(|piece| ptr::from_mut(piece).cast_const())) }
}

impl<B: Destination, S: Sharing> Operation<B, S> {
    pub(super) fn fill(worker: &Handle<S>, mut buffer: B, start: impl Start) -> Self {
        // SAFETY: the operation, or after it the worker, keeps the buffer until the request completes.
        let room = unsafe { lend_room(&mut buffer) };
        Self::start(worker, buffer, |_, _, _| {}, |raw, completion| start(raw, room, completion))
    }
}

impl<B: Destination, S: Sharing> Operation<Received<B>, S> {
    #[inline(always)]
    pub(super) fn receive(worker: &Handle<S>, mut buffer: B, start: impl Start) -> Self {
        // SAFETY: the operation, or after it the worker, keeps the buffer until the request completes.
        let room = unsafe { lend_room(&mut buffer) };
        let finish =
            |received: &mut Received<B>, length, tag| (received.length, received.tag) = (length, tag);
        let received = Received { buffer, length: 0, tag: 0 };
        Self::start(worker, received, finish, |raw, completion| start(raw, room, completion))
    }
}

impl<T: Send, S: Sharing> Future for Operation<T, S> {
    type Output = Result<T, Status>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((worker, _)) = self.running.as_ref().filter(|_| !self.is_finished()) {
            ready!(worker.poll(context.waker(), |_| self.is_finished().then_some(())));
        }
        Poll::Ready(self.get_mut().take_result())
    }
}

impl<T: Send, S: Sharing> Drop for Operation<T, S> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon<S: Sharing>(worker: Handle<S>, request: Request, buffer: impl Send + 'static) {
            worker.act(|state| state.adopt(request, buffer));
        }
        if let Some((worker, request)) = self.running.take() {
            abandon(worker, request, self.value.take());
        }
    }
}
