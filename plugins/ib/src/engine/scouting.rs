//! Finding out whether a peer's port answers this one, and what becomes of lanes when this one fails.

use ucx_plugin_api::{Finding, Status, Token};

use super::lane::{Link, Owner};
use super::{DATAGRAMS, Engine};
use crate::address::Address;
use crate::nic::{Fault, Nic};
use crate::wire::{Header, Kind, LaneId, Reader};

/// Lanes go on being overdue, and probes are repeated, so more than these need not be kept.
const MOST_FINDINGS: usize = 1024;

impl<N: Nic> Engine<N> {
    pub fn probe(&mut self, address: &[u8], Token(token): Token) {
        let mut payload = token.to_le_bytes().to_vec();
        self.address.write(&mut payload);
        self.address
            .parse_peer(address)
            .into_iter()
            .for_each(|peer| self.send_laneless(&peer, Kind::Probe, &payload));
    }

    fn send_laneless(&mut self, peer: &Address, kind: Kind, payload: &[u8]) {
        if let Ok(mailbox) = self.pool.prepare(&mut self.nic).and_then(|()| self.mailbox(peer)) {
            self.notify(LaneId::default(), mailbox, Header::bare(kind, LaneId::default()), payload);
        }
    }

    #[cold]
    pub(super) fn on_probe(&mut self, payload: &[u8]) {
        if let Some((token, peer)) = payload.split_at_checked(size_of::<Token>())
            && let Some(peer) = Address::parse(peer).filter(|_| self.accepting)
        {
            self.send_laneless(&peer, Kind::Echo, token);
        }
    }

    #[cold]
    pub(super) fn on_echo(&mut self, payload: &[u8]) {
        let token = Reader(payload).array().map(|word| Token(u64::from_le_bytes(word)));
        token.into_iter().for_each(|token| self.note(Finding::Answered(token)));
    }

    pub(super) fn note_overdue(&mut self, slot: usize) {
        if let Owner::Using(token) = self.lanes[slot].owner {
            self.note(Finding::Overdue(token));
        }
    }

    fn note(&mut self, finding: Finding) {
        if self.findings.len() < MOST_FINDINGS {
            self.findings.push_back(finding);
            self.unblocked = true;
        }
    }

    pub fn next_finding(&mut self) -> Option<Finding> {
        self.findings.pop_front()
    }

    pub fn is_unanswered(&mut self, slot: usize) -> bool {
        let is_unanswered = self.lanes.get(slot).is_some_and(|lane| !lane.is_answered());
        self.stalled |= is_unanswered;
        is_unanswered
    }

    pub fn withdraw(&mut self, slot: usize) -> bool {
        let is_dialling = self.lanes.get(slot).is_some_and(|lane| matches!(lane.link, Link::Dialling { .. }));
        if is_dialling {
            self.condemn(slot, Status::UNREACHABLE, false);
            self.settle();
        }
        is_dialling
    }

    pub fn expect_failover(&mut self, slot: usize) {
        self.lanes.get_mut(slot).into_iter().for_each(|lane| lane.is_replaceable = true);
    }

    /// Other lanes wait, since the port may come up again before the device has given up on them.
    pub fn on_port_down(&mut self) {
        let replaceable = self.lanes.iter().filter(|(_, lane)| lane.is_replaceable && lane.link == Link::Up);
        for slot in replaceable.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.condemn(slot, Status::ENDPOINT_TIMEOUT, false);
        }
    }

    pub fn on_fatal(&mut self) {
        self.break_queue(DATAGRAMS, Fault::Flushed);
    }
}
