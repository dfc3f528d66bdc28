//! What connection managers report.

use ucx_plugin_api::ConnectionEvent;

use super::state::Stage;
use crate::worker::Worker;

impl Worker {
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
