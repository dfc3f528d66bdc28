//! How an endpoint's lanes go in good order, once both sides are finished with them.
//!
//! Each side says `Closed` when it has nothing left to do. An endpoint that the application has been given to reply on
//! is finished as soon as its peer is. Nobody closes it, so it gives up its lanes all the same, but first asks for the
//! peer's address: a late reply then dials again. That answer also shows that all earlier replies have arrived.

use ucx_plugin_api::{Status, log};

use super::endpoint::{Health, Owner};
use super::inbound::{Outcome, VIOLATION};
use super::link::{Outflow, Then};
use super::{EndpointId, LinkId, Protocols};
use crate::host;
use crate::iface::Ifaces;
use crate::wire::address::Address;
use crate::wire::header::{Header, IS_ANSWER, WANTS_ADDRESS};

/// Marks the channels that are drawn at random for dialling again.
const REDIALLED: u64 = 1 << 60;

#[derive(Default)]
pub struct Closing {
    /// The flags of the last `Closed` that has been sent.
    sent: Option<u64>,
    pub peer_closed: bool,
    /// Whether the peer has closed after hearing that this side has.
    peer_answered: bool,
    peer_wants_address: bool,
    /// Whether the peer may have been given this endpoint to reply on.
    pub expects_replies: bool,
    /// Its lanes serve late replies, and go whenever there are none.
    is_redialled: bool,
    /// The answer to `WANTS_ADDRESS`.
    return_address: Option<Box<Address>>,
}

impl Closing {
    /// Whether the lanes are going, so that the application's sends wait for the next.
    #[inline]
    pub fn is_parting(&self) -> bool {
        self.sent.is_some_and(|flags| flags & WANTS_ADDRESS != 0)
    }

    pub fn may_part(&self) -> bool {
        self.return_address.is_some()
    }
}

impl Protocols {
    /// Lets the application reply on an endpoint, even if it has closed it or never made it.
    #[inline]
    pub(super) fn lend(&mut self, id: EndpointId) -> Option<EndpointId> {
        let endpoint = self.endpoints.get_mut(id)?;
        match endpoint.owner {
            // A connection through a listener ends as a whole.
            Owner::Closed if endpoint.is_introduced => return None,
            Owner::Nobody | Owner::Closed => {
                endpoint.owner = Owner::Lent;
                if !endpoint.closing.is_parting() {
                    (endpoint.closing.sent, endpoint.closing.peer_answered) = (None, false);
                }
            }
            Owner::Lent | Owner::Application => {}
        }
        Some(id)
    }

    pub(super) fn peer_has_closed(&mut self, id: EndpointId, flags: u64) {
        let closing = &mut self.wake(id).closing;
        closing.peer_closed = true;
        closing.peer_answered |= flags & IS_ANSWER != 0;
        closing.peer_wants_address |= flags & WANTS_ADDRESS != 0;
    }

    pub(super) fn take_return_address(&mut self, id: EndpointId, packed: &[u8]) -> Outcome {
        let closing = &mut self.wake(id).closing;
        let address = Address::unpack(packed).ok().filter(|_| closing.is_parting()).ok_or(VIOLATION)?;
        closing.return_address = Some(Box::new(address));
        Ok(())
    }

    #[inline]
    fn is_ending(&self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        endpoint.owner == Owner::Closed || endpoint.closing.peer_closed || endpoint.closing.is_redialled
    }

    /// Has the next `pump` look at an endpoint whose end may have been waiting for a transfer.
    #[inline]
    pub(super) fn reconsider(&mut self, id: EndpointId) {
        if self.is_ending(id) {
            self.wake(id);
        }
    }

    /// Takes an endpoint with nothing to send a step towards its end. Returns whether it then has something.
    #[inline]
    pub(super) fn wind_down(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> bool {
        let endpoint = &self.endpoints[id];
        self.is_ending(id)
            && endpoint.transfers == 0
            && endpoint.order.confirming.is_empty()
            && self.take_closing_step(ifaces, id)
    }

    #[cold]
    fn take_closing_step(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> bool {
        let endpoint = &mut self.endpoints[id];
        let is_finished = match endpoint.owner {
            Owner::Closed => true,
            Owner::Nobody | Owner::Lent => endpoint.stream.unread.is_empty(),
            Owner::Application if endpoint.is_introduced => {
                self.fail(ifaces, id, Status::CONNECTION_RESET);
                return false;
            }
            Owner::Application => false,
        };
        let Some(main) = endpoint.main.filter(|_| is_finished) else { return false };
        let closing = &mut endpoint.closing;
        let is_parting = endpoint.owner == Owner::Lent || closing.is_parting();
        let flags =
            if closing.peer_closed { IS_ANSWER } else { 0 } | if is_parting { WANTS_ADDRESS } else { 0 };
        if closing.sent.is_none_or(|sent| sent != flags && sent & WANTS_ADDRESS == 0) {
            (closing.sent, endpoint.express) = (Some(flags), None);
            // The application may yet make its side of the channel, which then must not be this one.
            if endpoint.owner != Owner::Closed {
                self.directory.remove(id, endpoint);
                self.directory.remember_finished(endpoint);
            }
            self.emit(ifaces, main, Header::Closed { flags }.into());
        }
        self.answer_with_address(ifaces, main);
        ifaces.push();
        let (closing, is_waiting) = (&self.endpoints[id].closing, !self.links[main].is_free());
        if !is_waiting
            && !is_parting
            && closing.peer_closed
            && (closing.peer_answered || !closing.expects_replies)
        {
            self.retire(ifaces, id);
        }
        is_waiting
    }

    fn answer_with_address(&mut self, ifaces: &mut Ifaces, main: LinkId) {
        if std::mem::take(&mut self.endpoints[self.links[main].endpoint].closing.peer_wants_address) {
            let packed = self.address(ifaces, false).pack();
            let header = Header::ReturnAddress { length: packed.len() as u64 };
            self.emit(ifaces, main, Outflow::new(header, packed.into(), Then::Nothing));
        }
    }

    /// Connects an endpoint that has no lane, even if it has given up its last.
    #[cold]
    pub(super) fn reconnect(&mut self, ifaces: &mut Ifaces, id: EndpointId) -> Option<LinkId> {
        let endpoint = &self.endpoints[id];
        let needs_routes =
            endpoint.closing.is_redialled && endpoint.routes.is_empty() && endpoint.has_output();
        if let Some(address) = endpoint.address.as_ref().filter(|_| needs_routes).cloned()
            && let Err(error) = self.introduce(ifaces, id, address)
        {
            log!(Error, "{error}");
            self.start_failing(id, error.status);
        }
        self.connect(ifaces, id)
    }

    /// Gives up the lanes of an endpoint that has its peer's address.
    #[cold]
    pub(super) fn part(&mut self, ifaces: &mut Ifaces, id: EndpointId) {
        if let Some(main) = self.endpoints[id].main {
            self.answer_with_address(ifaces, main);
        }
        let random = host::random().inspect_err(|error| log!(Error, "{error}"));
        let (Ok([random]), 0) = (random, self.endpoints[id].transfers) else {
            return self.fail(ifaces, id, Status::CONNECTION_RESET);
        };
        self.close_links(ifaces, id);
        self.throttle(id, 0);
        let endpoint = &mut self.endpoints[id];
        let closing =
            std::mem::replace(&mut endpoint.closing, Closing { is_redialled: true, ..Closing::default() });
        (endpoint.address, endpoint.routes) = (closing.return_address.map(|address| *address), Vec::new());
        (endpoint.health, endpoint.channels) = (Health::Good, [REDIALLED | (random % REDIALLED); 2]);
        (endpoint.replies, endpoint.sharing, endpoint.writer, endpoint.has_sought_rails) = Default::default();
        (endpoint.served, endpoint.owes_receipt, endpoint.held_back) = Default::default();
        endpoint.closing.expects_replies = closing.expects_replies;
        endpoint.outbox.shrink_to_fit();
        endpoint.order.restart_count();
    }
}
