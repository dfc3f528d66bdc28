//! How a worker, and all that it has made, come by their common state.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};

use super::state::State;
use crate::raw;

/// A poll looks this often, since a turn through the executor takes as long as a message from this host.
const PROGRESS_CALLS: usize = 16;

/// Whether a worker stays on one thread, [`Local`], or may be used by any, [`Shared`].
pub trait Sharing: Access {}

/// No locks, and no `Send`.
pub enum Local {}

/// A lock for each call.
pub enum Shared {}

impl Sharing for Local {}
impl Sharing for Shared {}

/// Nobody outside the crate can name it, so there is no third kind of sharing.
pub trait Access: 'static {
    type Pointer: Clone + Unpin;
    const IS_LOCKED: bool;

    fn share(state: State) -> Self::Pointer;

    fn with<R>(state: &Self::Pointer, work: impl FnOnce(&mut State) -> R) -> R;
}

impl Access for Local {
    type Pointer = Rc<RefCell<State>>;
    const IS_LOCKED: bool = false;

    fn share(state: State) -> Self::Pointer {
        Rc::new(RefCell::new(state))
    }

    #[inline(always)]
    fn with<R>(state: &Self::Pointer, work: impl FnOnce(&mut State) -> R) -> R {
        work(&mut state.borrow_mut())
    }
}

impl Access for Shared {
    type Pointer = Arc<Mutex<State>>;
    const IS_LOCKED: bool = true;

    fn share(state: State) -> Self::Pointer {
        Arc::new(Mutex::new(state))
    }

    #[inline(always)]
    fn with<R>(state: &Self::Pointer, work: impl FnOnce(&mut State) -> R) -> R {
        work(&mut state.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub struct Handle<S: Sharing>(S::Pointer);

impl<S: Sharing> Clone for Handle<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Sharing> Handle<S> {
    pub fn new(raw: raw::Worker) -> Self {
        Self(S::share(State::new(raw)))
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let (result, deferred, should_yield) = S::with(&self.0, |state| {
            (work(state), state.take_deferred(), S::IS_LOCKED && state.raw.should_yield())
        });
        if should_yield {
            raw::yield_core();
        }
        if let Some(deferred) = deferred {
            deferred.into_iter().for_each(|action| action());
        }
        result
    }

    #[inline(always)]
    pub fn act<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        self.with(|state| {
            state.sleep.note_activity();
            state.rouse();
            work(state)
        })
    }

    /// One step towards whatever `found` looks for.
    #[inline]
    pub fn poll<R>(&self, waker: &Waker, mut found: impl FnMut(&mut State) -> Option<R>) -> Poll<R> {
        let (result, is_asleep) = self.with(|state| {
            if let Some(result) = found(state) {
                return (Some(result), false);
            }
            if (0..PROGRESS_CALLS).any(|_| state.progress() > 0) {
                state.sleep.note_activity();
            }
            let result = found(state);
            let is_asleep =
                result.is_none() && state.sleep.is_due() && state.sleep.try_sleep(&mut state.raw, waker);
            if !is_asleep {
                state.rouse();
            }
            (result, is_asleep)
        });
        if result.is_none() && !is_asleep {
            waker.wake_by_ref();
        }
        result.map_or(Poll::Pending, Poll::Ready)
    }

    pub async fn until<R>(&self, mut found: impl FnMut(&mut State) -> Option<R>) -> R {
        poll_fn(|context| self.poll(context.waker(), &mut found)).await
    }
}
