//! The side that asks. It tries the managers in turn, but does not wait for a silent one to give up.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Error, Result, Status, log};

use super::state::{Client, Ends, MAGIC, Question, Questions, Stage};
use crate::endpoint::EndpointId;
use crate::host;
use crate::iface::poller::Poller;
use crate::wire::address::Address;
use crate::worker::Worker;
use crate::worker::event::Contact;

/// The start that a manager has on the next. To a host without RDMA, rdmacm would go on trying for a minute.
const HEAD_START: Duration = Duration::from_millis(500);

fn is_no_listener(status: Status) -> bool {
    matches!(status, Status::NOT_CONNECTED | Status::UNREACHABLE)
}

impl Worker {
    /// Sends on the endpoint wait until the server has accepted. If it does not, the endpoint fails.
    pub fn connect_to_listener(&mut self, client: Client) -> Result<EndpointId> {
        self.open_managers()?;
        if self.connections.managers.len() > 1 && self.connections.questions.timer.is_none() {
            let timer = Poller::new()?;
            self.wakeup.iter().try_for_each(|wakeup| wakeup.watch(timer.as_fd()))?;
            self.connections.questions.timer = Some(timer);
        }
        let (endpoint, channel) = self.engine.io.create_client(host::random::<1>()?[0]);
        let words =
            [MAGIC, self.engine.io.worker_id(), channel, client.id.unwrap_or(0), client.id.is_some().into()];
        let request = bytemuck::cast(words.map(u64::to_le));
        let question = Question { client, request, contacts: Vec::new(), next_manager: 0 };
        self.connections.questions.open.insert(endpoint, question);
        if let Err(error) = self.ask_next(endpoint, Status::UNREACHABLE.into()) {
            if !is_no_listener(error.status) {
                self.engine.close_by_force(endpoint);
                return Err(error);
            }
            self.engine.io.start_failing(endpoint, error.status);
        }
        Ok(self.made(endpoint))
    }

    /// Puts the question to the next manager that takes it. If none has it then, the error is the last one's, or
    /// `failure`.
    fn ask_next(&mut self, endpoint: EndpointId, mut failure: Error) -> Result<()> {
        let connections = &mut *self.connections;
        let Questions { open, due, timer } = &mut connections.questions;
        let Some(Question { client, request, contacts, next_manager }) = open.get_mut(&endpoint) else {
            return Ok(());
        };
        while let Some(manager) = connections.managers.get_mut(*next_manager) {
            let index = std::mem::replace(next_manager, *next_manager + 1);
            match manager.connect(client.server, client.from, request) {
                Ok(handle) => {
                    contacts.push((index, handle));
                    connections.pending.insert((index, handle), (endpoint, Stage::Asking));
                    if let Some(timer) = timer.as_mut().filter(|_| *next_manager < connections.managers.len())
                    {
                        due.push_back((Instant::now() + HEAD_START, endpoint));
                        timer.wake_within(HEAD_START);
                    }
                    self.engine.has_unreported_events = true;
                    return Ok(());
                }
                Err(error) => failure = error,
            }
        }
        if contacts.is_empty() {
            open.remove(&endpoint);
            return Err(failure);
        }
        Ok(())
    }

    pub(super) fn ask_overdue(&mut self) {
        let Questions { due, timer, .. } = &mut self.connections.questions;
        let Some(timer) = timer.as_mut().filter(|timer| !due.is_empty() && !timer.ready().is_empty()) else {
            return;
        };
        let now = Instant::now();
        let overdue: Vec<_> = std::iter::from_fn(|| due.pop_front_if(|(time, _)| *time <= now)).collect();
        due.front().map(|(time, _)| timer.wake_within(*time - now));
        // Each is still open on its earlier connection, so it cannot fail here.
        overdue.into_iter().for_each(|(_, endpoint)| _ = self.ask_next(endpoint, Status::UNREACHABLE.into()));
    }

    /// Closes the question's connections, but for the one that has been answered.
    fn close_question(&mut self, endpoint: EndpointId, answered: Contact) -> Option<Client> {
        let question = self.connections.questions.open.remove(&endpoint)?;
        for other in question.contacts.into_iter().filter(|&other| other != answered) {
            self.connections.pending.remove(&other);
            self.connections.managers[other.0].close(other.1);
        }
        Some(question.client)
    }

    pub(super) fn take_acceptance(&mut self, id: EndpointId, on: Contact, local: SocketAddr, reply: &[u8]) {
        if let Some(client) = self.close_question(id, on).filter(|_| self.engine.io.is_alive(id))
            && let Err(error) = self.take_reply(id, on, (local, client.server), reply)
        {
            log!(Error, "{error}");
            self.engine.io.start_failing(id, error.status);
        }
    }

    fn take_reply(&mut self, endpoint: EndpointId, contact: Contact, ends: Ends, reply: &[u8]) -> Result<()> {
        self.connections.sockets.insert(endpoint, ends);
        let mut address = Address::unpack(reply)?;
        if self.is_tcp(contact) {
            self.context().tcp.add_connection(&mut address, Some(contact.1), ends.into());
        }
        let device = self.only_device(contact);
        self.engine.io.introduce(endpoint, address, device.as_deref())
    }

    /// A connection has ended with no acceptance.
    pub(super) fn take_refusal(&mut self, endpoint: EndpointId, contact: Contact, status: Status) {
        let Some(question) = self.connections.questions.open.get_mut(&endpoint) else { return };
        question.contacts.retain(|&other| other != contact);
        // A listener that goes once it has accepted on one connection resets the other.
        let may_go_on =
            is_no_listener(status) || (status != Status::REJECTED && !question.contacts.is_empty());
        let asked = if may_go_on { self.ask_next(endpoint, status.into()) } else { Err(status.into()) };
        if let Err(error) = asked {
            self.close_question(endpoint, contact);
            self.engine.io.start_failing(endpoint, error.status);
        }
    }
}
