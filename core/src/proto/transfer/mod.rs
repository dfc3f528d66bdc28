//! Transfers, and the ways in which their data moves other than in messages.

mod copy_model;
mod device_atomic;
mod gpu;
mod shared_copy;
mod source;
mod staging;
mod table;
mod zcopy;

use ucx_plugin_api::{Status, Token};

use self::gpu::GpuCopies;
use self::shared_copy::SharedCopies;
pub use self::shared_copy::{can_read, direct_piece, read_directly};
pub use self::source::{Origin, Rts, Source};
pub use self::table::{Info, Job, Receive, Rx, Transfer, TransferId, Transfers};
use self::zcopy::Zcopy;
pub use self::zcopy::{may_access, may_read};
use crate::endpoint::{EndpointId, Endpoints, Io, LinkId};

#[derive(Default)]
pub struct Movers {
    pub(super) transfers: Transfers,
    pub(super) zcopy: Zcopy,
    pub(super) shared: SharedCopies,
    pub(super) gpu: GpuCopies,
}

impl Movers {
    pub fn transfers(&mut self) -> &mut Transfers {
        &mut self.transfers
    }

    #[inline(always)]
    pub fn rx<'a>(&'a mut self, endpoints: &'a mut Endpoints) -> Rx<'a> {
        Rx { endpoints, transfers: &mut self.transfers }
    }

    /// Moves the endpoint's transfers on. `outgoing` is how many bytes its peer has to get from this side. Returns
    /// whether anything happened.
    #[inline]
    pub fn progress(&mut self, io: &mut Io, main: LinkId, outgoing: usize) -> bool {
        let id = io[main].endpoint();
        let has_posted = self.zcopy.has_queued(id) && self.zcopy.post(io, &mut self.transfers, id);
        has_posted | (self.is_copying(id) && self.shared.copy_piece(io, &mut self.transfers, main, outgoing))
    }

    pub fn transferred(&mut self, endpoints: &mut Endpoints, work: Token, status: Status) {
        self.zcopy.end(Rx { endpoints, transfers: &mut self.transfers }, work, status);
    }

    /// Ends what a device was doing on a link that is closed, and that its endpoint can do without.
    pub fn end_link(&mut self, endpoints: &mut Endpoints, link: LinkId, status: Status) {
        let status = status.check().err().unwrap_or(Status::CONNECTION_RESET);
        self.zcopy.posted_on(link).into_iter().for_each(|work| self.transferred(endpoints, work, status));
    }

    /// Whether anything waits to be handed to a transport.
    pub fn has_output(&self, id: EndpointId) -> bool {
        self.zcopy.has_queued(id) || self.transfers.has_unanswered(id)
    }

    /// Whether this side may have to copy, which nothing would wake it for.
    pub fn is_copying(&self, id: EndpointId) -> bool {
        self.shared.is_direct(id).is_some()
    }

    /// Whether this side copies now, and not only if its peer is away.
    pub fn is_reading(&self, id: EndpointId) -> bool {
        self.shared.is_direct(id) == Some(true)
    }

    /// How many GPUs `progress_gpus` has to look at.
    pub fn gpu_count(&self) -> usize {
        self.transfers.staging.gpu_count()
    }

    pub fn awaits_gpus(&self) -> bool {
        !(self.transfers.staging.is_idle() && self.gpu.is_idle())
    }

    /// Returns whether any copy has ended.
    #[cold]
    pub fn progress_gpus(&mut self, io: &mut Io) -> bool {
        let is_awaited = self.awaits_gpus();
        let has_moved =
            self.transfers.staging.progress(io, is_awaited) | self.gpu.progress(io, &mut self.transfers);
        if !self.awaits_gpus() {
            self.transfers.staging.rest();
        }
        has_moved
    }

    pub fn leave_lane(&mut self, id: EndpointId) {
        self.shared.reset(id);
    }

    /// Ends the transfers of an endpoint whose lanes are closed.
    pub fn reset(&mut self, endpoints: &mut Endpoints, id: EndpointId, status: Status) {
        self.zcopy.reset(id, endpoints[id].has_transfers());
        self.transfers.reset(endpoints, id, status);
    }
}
