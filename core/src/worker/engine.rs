//! The endpoints and the protocols together, and how the interfaces are made to report to them.

use super::dispatch::Reports;
use super::protocols::Protocols;
use crate::endpoint::{Collisions, Io, List, from_word};
use crate::iface::IfaceId;

pub struct Engine {
    pub(super) protocols: Protocols,
    // It has the requests, so it is dropped after all that may hold a completion.
    pub(super) io: Io,
    pub(super) collisions: Collisions,
    /// Whether a call other than progress has taken in events, which the application may not have seen.
    pub(super) has_unreported_events: bool,
}

impl Engine {
    /// Has the interfaces that have lanes deliver. Returns the number of events.
    pub fn poll(&mut self) -> usize {
        self.poll_static() + self.poll_dynamic()
    }

    #[inline(always)]
    pub fn poll_static(&mut self) -> usize {
        let (ifaces, endpoints) = self.io.split();
        ifaces.progress_static(
            #[inline(always)]
            |lane, frame, back| self.protocols.receive(endpoints, (from_word(lane.0), back), frame),
        )
    }

    pub fn poll_dynamic(&mut self) -> usize {
        let ((ifaces, endpoints), protocols) = (self.io.split(), &mut self.protocols);
        ifaces.each_used(|transport, iface| transport.progress(&mut Reports { protocols, endpoints, iface }))
    }

    pub fn tick_iface(&mut self, id: IfaceId) -> usize {
        let ((ifaces, endpoints), protocols) = (self.io.split(), &mut self.protocols);
        let iface = &ifaces.attr(id).clone();
        ifaces.transport(id).tick(&mut Reports { protocols, endpoints, iface })
    }

    pub fn tick_ifaces(&mut self) -> usize {
        self.io.ifaces().ids().map(|id| self.tick_iface(id)).sum()
    }

    /// Zero unless a pump has something to look at.
    #[inline(always)]
    pub fn work(&self) -> usize {
        let Protocols { deferrals, movers, .. } = &self.protocols;
        self.io.listed(List::Busy).len()
            | self.io.change_count()
            | deferrals.links().len()
            | movers.gpu_count()
    }

    /// Whether the application has something to collect.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.io.finished_count() | self.protocols.events.len() != 0
    }

    /// Whether all that is under way waits for something that a transport will signal.
    pub fn may_sleep(&self) -> bool {
        let Protocols { deferrals, movers, rma, .. } = &self.protocols;
        let spins = |&id| {
            self.io
                .get(id)
                .is_some_and(|it| it.can_dial() || self.io.awaits_turn(id) || self.protocols.is_copying(id))
        };
        self.io.failing_count() | self.io.change_count() | deferrals.links().len() == 0
            && !(movers.awaits_gpus()
                || rma.gets().has_asked()
                || self.io.listed(List::Busy).iter().any(spins))
    }
}
