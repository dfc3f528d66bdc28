//! Giving up all state at once, without trusting it: after a panic, and in a forked child.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ucx_plugin_api::Status;

use super::endpoint::{Endpoint, Health, Owner};
use super::{Event, Protocols};

impl Protocols {
    /// Leaves only the requests, and the endpoints as failed ones. Returns the rest.
    fn hollow_out(&mut self, status: Status) -> (Self, Vec<Endpoint>) {
        let identity = [self.id, self.secret[0], self.secret[1]];
        let mut old = mem::replace(self, Self::new(self.context.clone(), identity, Vec::new(), 1));
        mem::swap(&mut self.requests, &mut old.requests);
        mem::swap(&mut self.endpoints, &mut old.endpoints);
        let fail = |endpoint: &mut Endpoint| {
            let (owner, health) = (endpoint.owner, Health::Failed(status));
            mem::replace(endpoint, Endpoint { owner, health, has_lost_work: true, ..Endpoint::default() })
        };
        (old, self.endpoints.values_mut().map(fail).collect())
    }

    /// Fails every request and every endpoint. The transports are gone already.
    pub fn collapse(&mut self, status: Status) {
        let is_working = |endpoint: &Endpoint| {
            matches!(endpoint.owner, Owner::Application | Owner::Lent)
                && !matches!(endpoint.health, Health::Failed(_))
        };
        let working: Vec<_> =
            self.endpoints.iter().filter(|(_, endpoint)| is_working(endpoint)).map(|(id, _)| id).collect();
        let old = self.hollow_out(status);
        let _ = catch_unwind(AssertUnwindSafe(|| drop(old)));
        self.requests.fail_abandoned(status);
        self.events.extend(working.into_iter().map(|endpoint| Event::Failed {
            endpoint,
            status,
            is_orderly: false,
        }));
    }

    /// What a forked child has inherited is its parent's, so it is neither ended nor reported.
    pub fn disown(&mut self, status: Status) {
        mem::forget(self.hollow_out(status));
        self.requests.forget_finished();
    }
}
