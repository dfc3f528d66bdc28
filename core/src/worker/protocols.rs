//! A worker's protocols, side by side.

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::SecondaryMap;
use ucx_plugin_api::Status;

use super::deferral::Deferrals;
use super::event::Event;
use crate::endpoint::{EndpointId, Endpoints, LinkId};
use crate::memory::Region;
use crate::proto::am::{ActiveMessage, ActiveMessages};
use crate::proto::flush::Flushes;
use crate::proto::rma::{Rma, Target};
use crate::proto::rndv::{Responder, Sends};
use crate::proto::stream::Streams;
use crate::proto::tag::{Landing, Tags};
use crate::proto::transfer::Movers;
use crate::wire::header::Header;

/// A payload that is arriving on a link.
pub struct Inflow {
    pub into: Destination,
    /// Where the next byte goes there.
    pub offset: usize,
    pub left: usize,
}

pub enum Destination {
    Data(Landing),
    Active(ActiveMessage),
    /// A payload that is needed whole.
    Whole(Header, Vec<u8>),
    Stream,
    /// With an error, the rest is dropped.
    Put(Result<Arc<Region>, Status>, u64),
}

#[derive(Default)]
pub struct Protocols {
    pub(super) tags: Tags,
    pub(super) active: ActiveMessages,
    pub(super) streams: Streams,
    pub(super) sends: Sends,
    pub(super) responder: Responder,
    pub(super) rma: Rma,
    pub(super) target: Target,
    pub(super) flushes: Flushes,
    pub(super) movers: Movers,
    pub(super) inflows: SecondaryMap<LinkId, Inflow>,
    pub(super) deferrals: Deferrals,
    pub(super) events: VecDeque<Event>,
}

impl Protocols {
    /// Whether anything of the endpoint's waits to be handed to a transport, or for one to let go of it.
    pub fn has_output(&self, endpoints: &Endpoints, id: EndpointId) -> bool {
        endpoints[id].queue().has_output()
            || self.responder.has_output(id)
            || self.movers.has_output(id)
            || endpoints.has_journal_output(id)
            || self.flushes.owes_receipt(id)
    }

    /// Whether this side may have to copy from the peer, which nothing would wake it for.
    pub fn is_copying(&self, id: EndpointId) -> bool {
        self.movers.is_copying(id) || self.rma.gets().has_unasked(id)
    }

    /// Call it before the endpoint's lanes are closed.
    pub fn drop_inflows(&mut self, endpoints: &Endpoints, id: EndpointId) {
        endpoints[id].links().iter().for_each(|&link| drop(self.inflows.remove(link)));
    }

    /// Forgets what depends on the endpoint's main lane, which no transfer uses any longer.
    pub fn leave_lane(&mut self, id: EndpointId) {
        self.rma.puts().reset(id);
        self.rma.gets_mut().reset(id);
        self.movers.leave_lane(id);
    }

    /// Call it once all the endpoint's lanes are closed. What is under way ends with `status`.
    pub fn reset(&mut self, endpoints: &mut Endpoints, id: EndpointId, status: Status) {
        self.responder.reset(id);
        self.flushes.reset(id);
        self.leave_lane(id);
        self.movers.reset(endpoints, id, status);
        self.sends.reset(endpoints, id, status);
        self.tags.take_stored(&mut self.movers.rx(endpoints));
    }

    /// The application may have closed the endpoint to reply on since the message came.
    #[inline(always)]
    pub fn next_event(&mut self, endpoints: &mut Endpoints) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Active(message) = &event {
            self.deferrals.note_taken();
            message.reply.and_then(|id| endpoints.lend(id));
        }
        Some(event)
    }
}
