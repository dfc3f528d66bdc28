//! Two sides that dial at the same moment get a lane each. Question and answer are quicker on one lane, so the side
//! with the higher id moves to the other's, at a moment when its own has been read to the end. Nothing can overtake
//! then, and nothing waits for the move.

use ucx_plugin_api::Status;

use super::id::{EndpointId, LinkId, to_word};
use super::io::Io;
use super::state::Owner;
use super::table::{Change, Endpoints};
use crate::config::Capability;
use crate::wire::header::Header;

/// An echo is asked for after twice as many ticks each time, up to this many.
const MOST_TICKS: u32 = 1024;

struct Collision {
    own: LinkId,
    theirs: LinkId,
    ticks: u32,
}

#[derive(Default)]
pub struct Collisions(Vec<Collision>);

impl Collision {
    fn lasts(&self, endpoints: &Endpoints) -> bool {
        endpoints.link(self.theirs).map(|link| link.endpoint).is_some_and(|id| {
            let is_open = endpoints[id].owner != Owner::Closed && !endpoints[id].closing.peer_closed;
            endpoints.main(id) == Some(self.own) && endpoints.is_healthy(id) && is_open
        })
    }

    /// Whether nothing that is under way depends on this side's link.
    fn may_move(&self, endpoints: &Endpoints) -> bool {
        let (link, endpoint) = (&endpoints[self.own], &endpoints[endpoints[self.own].endpoint]);
        let is_accessing = endpoint.queue.is_at_access() || endpoint.queue.order.is_confirming();
        link.role.is_established && endpoints.is_free(self.own) && endpoint.transfers == 0 && !is_accessing
    }

    fn move_over(&self, io: &mut Io) -> EndpointId {
        io.links[self.own].role.is_abandoned = true;
        self.send(io, Header::Abandoned {});
        io.set_main(self.theirs);
        io[self.own].endpoint
    }

    fn send(&self, io: &mut Io, header: Header) {
        io.emit(self.own, header.into());
        io.ifaces.push();
    }
}

impl Collisions {
    /// The peer has dialled `theirs` as its main link.
    pub fn note(&mut self, endpoints: &Endpoints, own: LinkId, theirs: LinkId) {
        if let (Some(link), Some(other)) = (endpoints.link(own), endpoints.link(theirs))
            && (link.role.is_dialled && link.attr.id == other.attr.id)
            && link.resumable.is_none()
            && other.resumable.is_none()
            && endpoints.worker_id() > endpoints[link.endpoint].peer
            && endpoints[link.endpoint].supports(Capability::LaneMerge)
        {
            self.0.push(Collision { own, theirs, ticks: 0 });
        }
    }

    /// Call it on each tick. The peer's memory may show how far it has read, and `applied` then says whether all
    /// writes have been carried out; otherwise the peer is asked. Returns the endpoints that have moved.
    pub fn resolve(&mut self, io: &mut Io, applied: impl Fn(&mut Io, EndpointId) -> bool) -> Vec<EndpointId> {
        let mut moved = Vec::new();
        self.0.retain(|collision| collision.lasts(io));
        for collision in &mut self.0 {
            if !collision.lasts(io) || !collision.may_move(io) {
                continue;
            }
            let (id, sent) = (io[collision.own].endpoint, io[collision.own].sent);
            collision.ticks = collision.ticks.wrapping_add(1);
            match io.is_read(collision.own) {
                Some(true) if applied(io, id) => moved.push(collision.move_over(io)),
                None if collision.ticks.is_power_of_two() || collision.ticks.is_multiple_of(MOST_TICKS) => {
                    collision.send(io, Header::Echo { link: to_word(collision.own), sent: sent + 1 });
                }
                _ => {}
            }
        }
        moved
    }

    /// The peer has read the first `sent` frames of a link. Returns its endpoint, if that has moved.
    pub fn echoed(&mut self, io: &mut Io, own: LinkId, sent: u64) -> Option<EndpointId> {
        let collision = self.0.iter().find(|collision| collision.own == own)?;
        (collision.lasts(io) && collision.may_move(io) && io[own].sent == sent)
            .then(|| collision.move_over(io))
    }
}

impl Endpoints {
    /// The peer has moved to this side's lane, so its own is closed. If there is no such lane, that is a failure.
    pub fn take_abandoned(&mut self, id: LinkId) {
        self.links[id].role.is_abandoned = !self[id].role.is_rail && self.main(self[id].endpoint) != Some(id);
        self.report(Change::Ended(id, Status::CONNECTION_RESET));
    }
}
