//! Making and closing endpoints.

use ucx_plugin_api::{Result, Status};

use super::Worker;
use super::call::observed;
use super::observer::Call;
use crate::endpoint::{EndpointId, Owner};
use crate::request::Completion;
use crate::wire::address::Address;

impl Worker {
    /// Sends nothing yet. An endpoint to this very worker is its own other side, unless `is_paired` makes each
    /// two such endpoints the two sides of one channel.
    pub fn connect(&mut self, address: Address, is_paired: bool) -> Result<EndpointId> {
        self.check_health()?;
        let engine = &mut *self.engine;
        let id = engine.io.create(address, is_paired)?;
        // The peer may have made its side, sent, and left.
        engine.report_failure(id);
        engine.protocols.streams.list(&engine.io, id);
        Ok(self.made(id))
    }

    /// Has a new endpoint go on by another route when its lane ends. The peer's side needs this too.
    pub fn enable_failover(&mut self, id: EndpointId) {
        self.engine.io.enable_failover(id);
    }

    /// Has the peer's death noticed even if nothing is ever sent to it, at the price of a lane.
    pub fn watch(&mut self, id: EndpointId) {
        observed!(self, Call::Other, |engine| {
            engine.io.watch(id);
            engine.pump_now(id);
        })
    }

    /// Completes like a flush. Transfers that wait for the peer's receive go on afterwards, and the peer can still
    /// send to this worker.
    pub fn close(&mut self, id: EndpointId, completion: Completion) {
        self.forget(id);
        observed!(self, Call::Other, |engine| {
            engine.apply_changes();
            match engine.io.get(id).filter(|endpoint| endpoint.owner() != Owner::Closed) {
                None => engine.io.complete(completion, Status::INVALID_PARAM),
                Some(endpoint)
                    if !engine.io.is_alive(id)
                        || (endpoint.links().is_empty() && !endpoint.has_unfinished_work()) =>
                {
                    engine.retire(id, false);
                    engine.io.complete(completion, Status::OK);
                }
                Some(_) => {
                    engine.io.close(id);
                    engine.protocols.streams.close(&mut engine.io, id);
                    engine.flush(&[id], completion);
                }
            }
        })
    }

    /// Cancels the endpoint's requests at once. The peer's side fails.
    pub fn close_by_force(&mut self, id: EndpointId) {
        self.forget(id);
        observed!(self, Call::Other, |engine| engine.close_by_force(id));
        if self.generation.is_current() {
            self.close_spent_connections();
        }
    }

    fn forget(&mut self, id: EndpointId) {
        if self.generation.is_current() {
            self.connections.forget(id);
            self.observer.iter_mut().for_each(|observer| observer.forget(id));
        }
    }
}
