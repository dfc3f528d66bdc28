//! How an endpoint's lanes go in good order, once both sides are finished with them.
//!
//! Each side says `Closed` when it has nothing left to do. An endpoint that the application has been given to reply on
//! is finished as soon as its peer is. Nobody closes it, so it gives up its lanes all the same, but first asks for the
//! peer's address: a late reply then dials again. That answer also shows that all earlier replies have arrived.

use std::mem;

use ucx_plugin_api::{Status, log};

use super::directory::REDIALLED;
use super::id::{EndpointId, LinkId};
use super::io::Io;
use super::link::Outflow;
use super::queue::Health;
use super::state::{Activity, Closing, Owner};
use super::table::Endpoints;
use crate::host;
use crate::wire::address::{Address, KeptAddress};
use crate::wire::header::{Header, IS_ANSWER, VIOLATION, WANTS_ADDRESS};

/// What a step towards an endpoint's end has come to.
pub enum Winding {
    /// Nothing is to be done until somebody acts.
    AtRest,
    Sending,
    /// The peer has closed a connection through a listener, which ends as a whole.
    Reset,
    Finished,
}

impl Endpoints {
    pub fn close(&mut self, id: EndpointId) {
        self.table[id].owner = Owner::Closed;
        self.wake(id);
    }

    pub fn expect_replies(&mut self, id: EndpointId) {
        self.table.get_mut(id).into_iter().for_each(|endpoint| endpoint.closing.expects_replies = true);
    }

    /// Lets the application reply on an endpoint, even if it has closed it or never made it.
    #[inline]
    pub fn lend(&mut self, id: EndpointId) -> Option<EndpointId> {
        let endpoint = self.table.get_mut(id)?;
        match endpoint.owner {
            // A connection through a listener ends as a whole.
            Owner::Closed if endpoint.is_introduced => return None,
            Owner::Nobody | Owner::Closed => {
                endpoint.owner = Owner::Lent;
                if !endpoint.queue.is_parting {
                    (endpoint.closing.sent, endpoint.closing.peer_answered) = (None, false);
                }
            }
            Owner::Lent | Owner::Application => {}
        }
        Some(id)
    }

    pub fn take_closed(&mut self, id: EndpointId, flags: u64) {
        let closing = &mut self.table[id].closing;
        closing.peer_closed = true;
        closing.peer_answered |= flags & IS_ANSWER != 0;
        closing.peer_wants_address |= flags & WANTS_ADDRESS != 0;
        self.wake(id);
    }

    pub fn take_goodbye(&mut self, id: EndpointId) {
        self.table[id].closing.peer_said_goodbye = true;
    }

    pub fn take_return_address(&mut self, id: EndpointId, packed: &[u8]) -> Result<(), Status> {
        let address = Address::unpack(packed).ok().filter(|_| self[id].queue.is_parting).ok_or(VIOLATION)?;
        self.table[id].closing.return_address = Some(Box::new(address));
        self.wake(id);
        Ok(())
    }

    pub fn may_part(&self, id: EndpointId) -> bool {
        self.get(id).is_some_and(|endpoint| endpoint.closing.return_address.is_some()) && self.is_alive(id)
    }
}

impl Io {
    /// Takes an endpoint that is ending, and has nothing to send, a step further.
    #[cold]
    pub fn wind_down(&mut self, id: EndpointId, has_unread_data: bool) -> Winding {
        let Endpoints { table, directory, .. } = &mut self.endpoints;
        let endpoint = &mut table[id];
        let is_finished = match endpoint.owner {
            _ if endpoint.transfers > 0 || endpoint.queue.order.is_confirming() => false,
            Owner::Closed => true,
            Owner::Nobody | Owner::Lent => !has_unread_data,
            Owner::Application if endpoint.is_introduced => return Winding::Reset,
            Owner::Application => false,
        };
        let Some(main) = endpoint.queue.main().filter(|_| is_finished) else { return Winding::AtRest };
        let (is_answer, is_lent) = (endpoint.closing.peer_closed, endpoint.owner == Owner::Lent);
        if !endpoint.queue.is_parting && (is_lent || endpoint.closing.sent != Some(is_answer)) {
            (endpoint.closing.sent, endpoint.queue.is_parting) = (Some(is_answer), is_lent);
            // The application may yet make its side of the channel, which then must not be this one.
            if endpoint.owner != Owner::Closed {
                directory.remove(id, endpoint);
                directory.remember_finished(endpoint);
            }
            let flags = if is_answer { IS_ANSWER } else { 0 } | if is_lent { WANTS_ADDRESS } else { 0 };
            self.emit(main, Header::Closed { flags }.into());
        }
        self.answer_with_address(main);
        self.ifaces.push();
        let Activity { closing, queue, .. } = &*self[id];
        match closing.peer_closed && (closing.peer_answered || !closing.expects_replies) {
            _ if !queue.is_free(main) || self.has_journal_output(id) => Winding::Sending,
            true if !queue.is_parting => Winding::Finished,
            _ => Winding::AtRest,
        }
    }

    fn answer_with_address(&mut self, main: LinkId) {
        let id = self[main].endpoint;
        if mem::take(&mut self.table[id].closing.peer_wants_address) {
            let packed = self.address(false).pack();
            self.emit(main, Outflow::new(Header::ReturnAddress { length: packed.len() as u64 }, packed));
        }
    }

    /// Gives up the lanes of an endpoint that has its peer's address.
    #[cold]
    pub fn part(&mut self, id: EndpointId) -> Result<(), Status> {
        self.main(id).into_iter().for_each(|main| self.answer_with_address(main));
        let random = host::random().inspect_err(|error| log!(Error, "{error}"));
        let [random] = random.ok().filter(|_| self[id].transfers == 0).ok_or(Status::CONNECTION_RESET)?;
        self.close_links(id);
        self.throttle(id, 0, u64::MAX);
        let endpoint = &mut self.table[id];
        endpoint.address = endpoint.closing.return_address.take().as_deref().map(KeptAddress::new);
        (endpoint.first_iface, endpoint.channels) = (None, [REDIALLED | (random % REDIALLED); 2]);
        let Activity { closing, queue, routes, has_sought_rails, sought_ends, has_shared_address, .. } =
            &mut **endpoint;
        (*sought_ends, *has_shared_address) = Default::default();
        *closing =
            Closing { is_redialled: true, expects_replies: closing.expects_replies, ..Closing::default() };
        (*routes, *has_sought_rails, queue.replies, queue.backlog, queue.is_parting) = Default::default();
        queue.health = Health::Good;
        queue.hold_back(0);
        queue.order.restart_count();
        Ok(())
    }
}
