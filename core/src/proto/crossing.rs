//! Two sides that dial at the same moment get a lane each. Question and answer are quicker on one lane, so the side
//! with the higher id moves to the other's, at a moment when its own has been read to the end. Nothing can overtake
//! then, and nothing waits for the move.

use super::connect::Change;
use super::endpoint::{Health, Owner};
use super::{LinkId, Protocols, to_word};
use crate::Status;
use crate::iface::Ifaces;
use crate::wire::header::Header;

/// An echo is asked for after twice as many ticks each time, up to this many.
const MOST_TICKS: u32 = 1024;

pub struct Crossing {
    own: LinkId,
    theirs: LinkId,
    ticks: u32,
}

impl Protocols {
    /// The peer has dialled `theirs` as its main link.
    pub(super) fn note_crossing(&mut self, own: LinkId, theirs: LinkId) {
        let link = &self.links[own];
        let is_alike = link.is_dialled && link.wire.iface == self.links[theirs].wire.iface;
        if is_alike && self.id > self.endpoints[link.endpoint].peer {
            self.crossings.push(Crossing { own, theirs, ticks: 0 });
        }
    }

    /// Call it on each tick. A ring shows how far it has been read; any other lane has to be asked.
    pub fn resolve_crossings(&mut self, ifaces: &mut Ifaces) {
        let mut crossings = std::mem::take(&mut self.crossings);
        crossings.retain_mut(|Crossing { own, theirs, ticks }| {
            if !self.is_crossed(*own, *theirs) {
                return false;
            } else if !self.may_leave(*own) {
                return true;
            }
            let (wire, sent) = (self.links[*own].wire, self.links[*own].sent);
            *ticks = ticks.wrapping_add(1);
            match ifaces.shm_at(wire.iface).map(|shm| shm.is_caught_up(wire.lane)) {
                Some(true) if self.catch_up(ifaces, self.links[*own].endpoint) => {
                    self.leave(ifaces, *own, *theirs)
                }
                None if ticks.is_power_of_two() || ticks.is_multiple_of(MOST_TICKS) => {
                    let echo = Header::Echo { link: to_word(*own), sent: sent + 1 };
                    self.send_now(ifaces, *own, echo);
                }
                _ => {}
            }
            true
        });
        self.crossings = crossings;
    }

    /// The peer has read the first `sent` frames of a link.
    pub(super) fn echoed(&mut self, ifaces: &mut Ifaces, own: LinkId, sent: u64) {
        if let Some(&Crossing { theirs, .. }) = self.crossings.iter().find(|crossing| crossing.own == own)
            && self.is_crossed(own, theirs)
            && self.may_leave(own)
            && self.links[own].sent == sent
        {
            self.leave(ifaces, own, theirs);
        }
    }

    fn is_crossed(&self, own: LinkId, theirs: LinkId) -> bool {
        self.links.get(theirs).map(|link| &self.endpoints[link.endpoint]).is_some_and(|endpoint| {
            let is_open = endpoint.owner != Owner::Closed && !endpoint.closing.peer_closed;
            endpoint.main == Some(own) && endpoint.health == Health::Good && is_open
        })
    }

    /// Whether nothing that is under way depends on the link.
    fn may_leave(&self, own: LinkId) -> bool {
        let (link, endpoint) = (&self.links[own], &self.endpoints[self.links[own].endpoint]);
        link.is_established
            && link.is_free()
            && endpoint.transfers == 0
            && endpoint.put.is_none()
            && endpoint.order.confirming.is_empty()
            && !endpoint.sharing.is_active()
    }

    fn leave(&mut self, ifaces: &mut Ifaces, own: LinkId, theirs: LinkId) {
        self.links[own].is_abandoned = true;
        self.send_now(ifaces, own, Header::Abandoned {});
        let endpoint = &mut self.endpoints[self.links[own].endpoint];
        (endpoint.main, endpoint.writer) = (Some(theirs), None);
        endpoint.sharing.change_lane();
    }

    fn send_now(&mut self, ifaces: &mut Ifaces, link: LinkId, header: Header) {
        self.emit(ifaces, link, header.into());
        self.wake(self.links[link].endpoint).express = None;
        ifaces.push();
    }

    /// The peer has moved to this side's lane, so its own is closed. If there is no such lane, that is a failure.
    pub(super) fn abandoned(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        link.is_abandoned = !link.is_rail && self.endpoints[link.endpoint].main != Some(id);
        self.changes.push(Change::Ended(id, Status::CONNECTION_RESET));
    }
}
