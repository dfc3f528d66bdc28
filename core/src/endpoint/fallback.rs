//! Says once that a job runs over TCP on a host that has RDMA cards, unless its settings ask for that.

use std::sync::Once;

use ucx_plugin_api::log;

use super::id::LinkId;
use super::table::Endpoints;

impl Endpoints {
    /// For a link that has been accepted.
    pub(super) fn note_fallback(&self, id: LinkId) {
        static ONCE: Once = Once::new();
        if self[id].role.is_rail || &*self[id].attr.speaks != "tcp" {
            return;
        }
        ONCE.call_once(|| {
            let reason = match self.context.resources.iter().any(|resource| resource.card().is_some()) {
                true => Some("that peer has none that they reach".into()),
                false => self.context.plugins().why_cards_are_idle(),
            };
            reason.inspect(|reason| {
                log!(Warn, "a peer is reached over TCP, though this host has RDMA cards: {reason}")
            });
        });
    }
}
