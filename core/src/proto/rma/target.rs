//! The owner's side of accesses that come as messages.

use std::sync::Arc;

use ucx_plugin_api::{MAX_SHORT, Status};

use crate::endpoint::{EndpointId, Endpoints};
use crate::iface::BackChannel;
use crate::memory::{Atomic, Region, Right, Span};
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

    /// For a put that comes in several frames. No byte is written unless all of them may be.
    pub fn begin_put(
        &mut self,
        endpoints: &Endpoints,
        id: u64,
        address: u64,
        length: u64,
    ) -> Result<Arc<Region>, Status> {
        let region = self.region(endpoints, id)?;
        region.extent.locate(address, length as usize, Right::Write).map(|_| region.clone())
    }

    /// Returns the old value.
    #[inline(always)]
    pub fn apply(
        &mut self,
        endpoints: &Endpoints,
        id: u64,
        address: u64,
        atomic: Atomic,
    ) -> Result<u64, Status> {
        self.region(endpoints, id)?.apply(address, atomic)
    }

    /// Answers a short get at once, if it can.
    #[inline(always)]
    pub fn answer_get(
        &mut self,
        endpoints: &Endpoints,
        id: EndpointId,
        get: Header,
        back: &mut BackChannel<'_>,
    ) -> bool {
        let Header::Get { region, address, transfer, offset: 0, length, base: UNSHARED, .. } = get else {
            return false;
        };
        let send =
            |span: Span| back.send(Header::Data { transfer, offset: 0, length }.encode().frame(span.bytes()));
        (1..=MAX_SHORT as u64).contains(&length)
            && endpoints.may_answer(id)
            && self
                .region(endpoints, region)
                .and_then(|region| region.with(address, length as usize, Right::Read, send))
                == Ok(true)
    }
}
