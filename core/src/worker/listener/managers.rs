//! The worker's connection managers, and what they report.

use std::net::SocketAddr;

use ucx_plugin_api::{ConnectionEvent, ConnectionManager, Result, fail};

use super::state::{Connections, Stage};
use crate::endpoint::EndpointId;
use crate::iface::tcp::TcpManager;
use crate::worker::Worker;
use crate::worker::event::Contact;

impl Worker {
    pub(super) fn open_managers(&mut self) -> Result<()> {
        self.check_health()?;
        if !self.connections.managers.is_empty() {
            return Ok(());
        }
        let (context, mut managers) =
            (self.engine.io.context(), self.engine.io.context().plugins().connection_managers());
        managers.push(Box::new(TcpManager::new(&context.tcp, self.engine.io.worker_id())?));
        let priority = &context.config().sockaddr_tls_priority;
        let rank = |manager: &dyn ConnectionManager| {
            priority.iter().position(|name| name == manager.name() || name == "*")
        };
        managers.retain(|manager| rank(manager.as_ref()).is_some());
        managers.sort_by_key(|manager| rank(manager.as_ref()));
        if managers.is_empty() {
            fail!(UNSUPPORTED, "UCX_SOCKADDR_TLS_PRIORITY names nothing that works here; add tcp to it");
        }
        if let Some(wakeup) = &self.wakeup {
            managers.iter().try_for_each(|manager| wakeup.watch(manager.event_fd()))?;
        }
        self.connections.managers = managers;
        Ok(())
    }

    pub(super) fn is_tcp(&self, (manager, _): Contact) -> bool {
        self.connections.managers[manager].name() == TcpManager::NAME
    }

    /// The device that `UCX_CM_USE_ALL_DEVICES` confines a connection's endpoint to.
    pub(super) fn only_device(&self, (manager, connection): Contact) -> Option<String> {
        let device = self.connections.managers[manager].device(connection);
        device.filter(|_| !self.context().config().cm_use_all_devices)
    }

    /// The local and the remote address of an endpoint that was made through a listener.
    pub fn socket_addresses(&self, endpoint: EndpointId) -> Option<(SocketAddr, SocketAddr)> {
        self.connections.sockets.get(&endpoint).copied()
    }

    /// Closes the connections whose endpoints are gone, or have their lane.
    pub(in crate::worker) fn close_spent_connections(&mut self) {
        let Connections { managers, pending, questions, .. } = &mut *self.connections;
        pending.retain(|&(manager, handle), (endpoint, stage)| {
            let is_served = matches!(stage, Stage::Awaiting) && self.engine.io.main(*endpoint).is_some();
            let is_needed = self.engine.io.is_alive(*endpoint) && !is_served;
            if !is_needed {
                managers[manager].close(handle);
                questions.forget(*endpoint);
            }
            is_needed
        });
    }

    /// Returns the number of events.
    pub(in crate::worker) fn poll_managers(&mut self) -> usize {
        let mut count = 0;
        for manager in 0..self.connections.managers.len() {
            while let Some(event) = self.connections.managers[manager].poll() {
                self.handle_connection_event(manager, event);
                count += 1;
            }
        }
        self.close_spent_connections();
        self.ask_overdue();
        count
    }

    fn handle_connection_event(&mut self, manager: usize, event: ConnectionEvent) {
        let connections = &mut *self.connections;
        match event {
            ConnectionEvent::Request { listener, connection, local, client, request } => {
                self.take_request((manager, connection), listener, (local, client), request);
            }
            ConnectionEvent::Accepted { connection, local, reply } => {
                let contact = (manager, connection);
                if let Some((endpoint, stage @ Stage::Asking)) = connections.pending.get_mut(&contact) {
                    *stage = Stage::Dialling;
                    let endpoint = *endpoint;
                    self.take_acceptance(endpoint, contact, local, &reply);
                }
            }
            ConnectionEvent::Ended { connection, status } => {
                connections.managers[manager].close(connection);
                match connections.pending.remove(&(manager, connection)) {
                    Some((endpoint, Stage::Asking)) => {
                        self.take_refusal(endpoint, (manager, connection), status)
                    }
                    Some((endpoint, Stage::Awaiting)) => self.stop_awaiting(endpoint, status),
                    Some((_, Stage::Dialling)) | None => {}
                }
            }
        }
    }
}
