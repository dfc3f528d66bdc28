//! The owner's side of accesses that come as messages.

use std::sync::Arc;

use ucx_plugin_api::{MAX_SHORT, Status};

use crate::endpoint::Endpoints;
use crate::iface::BackChannel;
use crate::memory::{Region, Right, Span};
use crate::wire::header::{Header, UNSHARED};

#[derive(Default)]
pub struct Target {
    last: Option<Arc<Region>>,
}

impl Target {
    #[inline(always)]
    pub fn region(&mut self, endpoints: &Endpoints, id: u64) -> Result<&Arc<Region>, Status> {
        if self.last.as_ref().is_none_or(|region| region.id() != id) {
            self.last = endpoints.context().regions.find(id);
        }
        self.last.as_ref().ok_or(Status::INVALID_ADDR)
    }

    /// Answers a short get at once, if it can.
    #[inline(always)]
    pub fn answer_get(&mut self, endpoints: &Endpoints, get: Header, back: &mut BackChannel<'_>) -> bool {
        let Header::Get { region, address, transfer, offset: 0, length, base: UNSHARED, .. } = get else {
            return false;
        };
        let send =
            |span: Span| back.send(Header::Data { transfer, offset: 0, length }.encode().frame(span.bytes()));
        let answer = |region: &Arc<Region>| region.with(Right::Read.on(address, length as usize), send);
        (1..=MAX_SHORT as u64).contains(&length)
            && self.region(endpoints, region).and_then(answer) == Ok(true)
    }
}
