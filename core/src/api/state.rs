//! What all the handles of one worker share.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem;

use ucx_plugin_api::{Status, log};

use super::sleep::Sleep;
use crate::raw::{self, ConnectionRequest, EndpointId, Event, ListenerId, Request};

pub struct State {
    // First, so that every operation has ended before the orphans' buffers are freed.
    pub(super) raw: raw::Worker,
    /// The buffers of operations whose futures are gone, by the address of their requests.
    orphans: HashMap<usize, Box<dyn Send>>,
    /// The endpoints that an `Endpoint` will close. The others came with active messages.
    pub(super) owned: HashSet<EndpointId>,
    pub(super) inboxes: HashMap<u16, VecDeque<raw::ActiveMessage>>,
    pub(super) listeners: HashMap<ListenerId, VecDeque<ConnectionRequest>>,
    pub(super) sleep: Sleep,
    /// Wakers and buffers are the application's code, which may use the worker: they wait until it is free.
    pub(super) deferred: Vec<Box<dyn FnOnce() + Send>>,
}

impl State {
    pub(super) fn new(raw: raw::Worker) -> Self {
        let (orphans, owned, inboxes, listeners, sleep, deferred) = Default::default();
        Self { raw, orphans, owned, inboxes, listeners, sleep, deferred }
    }

    #[inline]
    pub(super) fn progress(&mut self) -> usize {
        let events = self.raw.progress();
        events + if self.raw.has_news() { self.sort_news() } else { 0 }
    }

    /// Keeps `buffer` until `request` completes.
    pub(super) fn adopt(&mut self, request: Request, buffer: impl Send + 'static) {
        self.raw.cancel(request);
        if request.status() == Status::IN_PROGRESS {
            request.notify(Default::default());
            self.orphans.insert(request.extension().addr(), Box::new(buffer));
        } else {
            self.raw.release(request);
            self.deferred.push(Box::new(|| drop(buffer)));
        }
    }

    /// Whoever sleeps must look again: this call may have finished their operation, or left them work.
    #[inline]
    pub(super) fn rouse(&mut self) {
        if self.sleep.has_sleepers() {
            self.deferred.push(self.sleep.rouse());
        }
    }

    #[inline]
    pub(super) fn take_deferred(&mut self) -> Option<Vec<Box<dyn FnOnce() + Send>>> {
        (!self.deferred.is_empty()).then(|| mem::take(&mut self.deferred))
    }

    fn sort_news(&mut self) -> usize {
        let mut count = 0;
        while let Some(finished) = self.raw.next_finished(0) {
            let buffer = self.orphans.remove(&finished.request.extension().addr());
            self.deferred.push(Box::new(|| drop(buffer)));
            self.raw.release(finished.request);
            count += 1;
        }
        while let Some(event) = self.raw.next_event() {
            match event {
                Event::Active(message) => match self.inboxes.get_mut(&message.id) {
                    Some(inbox) => inbox.push_back(message),
                    None => {
                        log!(Diag, "dropped an active message: its id {} has no inbox", message.id);
                        self.raw.release_active(message, Status::NO_ELEM);
                    }
                },
                Event::Connection(request) => match self.listeners.get_mut(&request.listener) {
                    Some(waiting) => waiting.push_back(*request),
                    None => self.raw.reject(*request),
                },
                // The endpoint keeps its status for whoever asks.
                Event::Failed { endpoint, .. } if self.owned.contains(&endpoint) => {}
                Event::Failed { endpoint, .. } => self.raw.close_by_force(endpoint),
            }
            count += 1;
        }
        count
    }
}
