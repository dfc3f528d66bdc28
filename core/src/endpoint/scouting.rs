//! Finds a pair of cards that reach each other, where addresses cannot tell: separate InfiniBand fabrics look alike.
//!
//! A lane is dialled on the best pair. Once it has had to dial again, the others are probed, and it moves to the best that
//! answers. A peer that is merely slow answers on all in its own order, so a pair has to answer again and again, in a
//! second round too, while the lane's own stays silent.

use std::mem;

use ucx_plugin_api::{Finding, Token, log};

use super::id::{LinkId, lane_token, split_token};
use super::io::Io;
use super::link::Search;
use super::route::Route;
use super::table::Endpoints;
use crate::wire::address::Address;

const CONFIRMATIONS: u8 = 2;

/// A probe's token has the number of its route, which is `OWN` for the lane's, and this bit if it is to confirm.
const CONFIRMING: u8 = 0x80;
const OWN: u8 = 0x7f;

/// After so many rounds, work that is bound to a rail no longer waits for it to move.
const PATIENCE: u32 = 8;

/// On a pair of cards that has worked, silence is likelier to be the peer's, so probes wait for so many rounds.
/// So do those that would change both ends, since changing one is nearly always enough.
const TRUST: u32 = 5;

impl Io {
    /// Call it after the interfaces' ticks.
    pub fn scout(&mut self) {
        for iface in self.ifaces.ids() {
            while let Some(finding) = self.ifaces.transport(iface).scout().and_then(|it| it.next_finding()) {
                match finding {
                    Finding::Overdue(lane) => self.link_on(lane).and_then(|link| self.probe_others(link)),
                    Finding::Answered(probe) => self.take_answer(probe),
                };
            }
        }
    }

    /// Whether the link may yet move to other cards, so that work which needs the keys of its own has to wait.
    pub fn is_in_doubt(&mut self, id: LinkId) -> bool {
        let link = &self.endpoints[id];
        let may_move = match link.role.is_rail {
            true => link.search.as_ref().is_none_or(|it| it.rounds < PATIENCE),
            false => link.replay.is_some(),
        };
        may_move && !self.is_answered(id)
    }

    /// False while the link's lane is known to have heard nothing.
    pub fn is_answered(&mut self, id: LinkId) -> bool {
        let link = &self.endpoints[id];
        link.role.is_established
            || self.ifaces.transport(link.attr.id).scout().is_none_or(|it| !it.is_unanswered(link.lane))
    }

    fn probe_others(&mut self, id: LinkId) -> Option<()> {
        let (own, peer) = (self[id].route.filter(|_| !self[id].role.is_established)?, &self.peer_of(id)?);
        if self[id].search.is_none() {
            let others = self.take_others(id, own, peer);
            let best = others[others.len().saturating_sub(OWN.into())..].iter().map(|&route| (route, false));
            self.links[id].search = Some(Box::new(Search { others: best.collect(), ..Search::default() }));
        }
        let is_trusted = self.pairs.has_worked(own.iface, self[id].remote_domain()) == Some(true);
        let search = self.links[id].search.as_mut()?;
        (search.rounds, search.confirming) = (search.rounds + 1, None);
        let round = search.rounds.saturating_sub(if is_trusted { TRUST } else { 0 });
        let is_due = |&(_, (route, _)): &(u8, (Route, bool))| {
            round > if route.is_apart_from(&own) { TRUST } else { 0 }
        };
        for (number, (route, _)) in (0..).zip(search.others.clone()).filter(is_due).collect::<Vec<_>>() {
            self.probe(id, (peer, route), number);
        }
        Some(())
    }

    /// The routes to which the link might move. Those of a main link are not tried again unless they answer.
    fn take_others(&mut self, id: LinkId, own: Route, peer: &Address) -> Vec<Route> {
        if self[id].role.is_rail {
            return self.other_rails(id, own, peer);
        }
        let mut untried = mem::take(self.untried(id));
        let others = untried.extract_if(.., |other| self.ifaces.attr(other.iface).is_card()).collect();
        *self.untried(id) = untried;
        others
    }

    fn untried(&mut self, id: LinkId) -> &mut Vec<Route> {
        let (endpoint, endpoints) = (self[id].endpoint, &mut self.endpoints);
        match &mut endpoints.links[id].resumable {
            Some(resumable) => &mut resumable.routes,
            None => &mut endpoints.table[endpoint].routes,
        }
    }

    /// Ends the search of a link whose lane has ended. The routes that have answered are the next to be tried.
    pub(super) fn keep_answered_routes(&mut self, id: LinkId) {
        if let Some(search) = self.links[id].search.take().filter(|_| !self[id].role.is_rail) {
            self.untried(id).extend(search.others.into_iter().filter(|other| other.1).map(|other| other.0));
        }
    }

    fn probe(&mut self, id: LinkId, (peer, route): (&Address, Route), number: u8) {
        if let Some((entry, scout)) =
            peer.entries.get(route.entry).zip(self.ifaces.transport(route.iface).scout())
        {
            scout.probe(&entry.address, lane_token(id, number));
        }
    }

    fn take_answer(&mut self, probe: Token) -> Option<()> {
        let (id, mark) = split_token(probe);
        let (number, link) = (mark & !CONFIRMING, self.links.get_mut(id)?);
        let (own, search) = (link.route?, link.search.as_mut()?);
        if number == OWN {
            search.confirming = Some((OWN, 0));
            let domain = link.role.remote_domain;
            self.pairs.note(own.iface, domain, true);
            return None;
        }
        let (route, has_answered) = search.others.get_mut(usize::from(number))?;
        *has_answered = true;
        let (route, count) = match search.confirming {
            None if mark == number => (*route, 0),
            Some((asked, count)) if mark == asked | CONFIRMING => (*route, count + 1),
            _ => return None,
        };
        search.confirming = Some((number, count));
        let is_first_round = search.rounds == 1;
        let peer = &self.peer_of(id)?;
        if count == CONFIRMATIONS {
            return if is_first_round { None } else { self.move_link(id, own, peer) };
        }
        self.probe(id, (peer, own), OWN);
        self.probe(id, (peer, route), number | CONFIRMING);
        Some(())
    }

    /// Moves the link to the best route that has answered, if its lane is still unanswered.
    fn move_link(&mut self, id: LinkId, own: Route, peer: &Address) -> Option<()> {
        let Endpoints { links, pairs, .. } = &mut self.endpoints;
        let (link, scout) = (&links[id], self.ifaces.transport(own.iface).scout()?);
        let others = &link.search.as_ref()?.others;
        let best = others.iter().rfind(|other| other.1)?.0;
        (!link.role.is_established && scout.withdraw(link.lane)).then_some(())?;
        let [from, to] = [own, best].map(|route| &self.ifaces.attr(route.iface).info.name);
        log!(Diag, "a peer's card does not answer {from}; going by another way, from {to}");
        for &(route, has_answered) in
            others.iter().filter(|it| !it.0.is_apart_from(&own)).chain([&(own, false)])
        {
            pairs.note(route.iface, peer.entries.get(route.entry).map_or(0, |it| it.domain), has_answered);
        }
        if link.role.is_rail {
            self.replace_rail(id, (peer, best));
        }
        Some(())
    }
}
