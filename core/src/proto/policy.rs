//! Which messages go at once, and which wait for their receiver.
//!
//! Programs count on sends that end before their receive is posted, though no API promises that. So whatever the C
//! implementation sends eagerly by default is sent eagerly here too.

use ucx_plugin_api::Scope;

use super::outbound::Envelope;
use super::push::PACKED_PIECE;
use super::{LinkId, Protocols};
use crate::iface::Ifaces;
use crate::iface::shm::FRAGMENT;
use crate::memory::buffer::Buffer;
use crate::memory::gpu::GpuBuffer;
use crate::wire::header::HOLD_DATA;

/// Data this short is part of the envelope, and is never held back.
pub const ALWAYS_EAGER: usize = 64;
/// Up to this length, a send that its caller waits for is eager.
const EAGER_IF_PROMPT: usize = 256 << 10;
/// Up to this length, so is any send whose rendezvous would save no copy.
const EAGER_IF_COPIED: usize = 512 << 10;

/// When a tagged send ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendMode {
    /// When its buffer is free, which for a long message is after a receive has matched it.
    #[default]
    Standard,
    /// The same, but its caller is waiting, so longer messages go without waiting for their receive.
    Prompt,
    /// When a receive has matched it.
    Synchronous,
}

/// How an active message's data comes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// By its length.
    #[default]
    Auto,
    /// By its length, as for [`SendMode::Prompt`].
    Prompt,
    /// With the event.
    Eager,
    /// It waits for the receiver to ask for it.
    Rendezvous,
}

pub enum Protocol {
    Eager,
    Rendezvous,
    /// It would be eager, but its receiver is short of memory.
    Held {
        tag: u64,
    },
}

impl Protocols {
    pub(super) fn choose(
        &mut self,
        ifaces: &mut Ifaces,
        main: LinkId,
        envelope: &Envelope,
        buffer: &Buffer,
    ) -> Protocol {
        let mode = match *envelope {
            Envelope::Active { delivery: Delivery::Eager, .. } => return Protocol::Eager,
            Envelope::Active { delivery: Delivery::Rendezvous, .. } => return Protocol::Rendezvous,
            Envelope::Active { delivery: Delivery::Auto, .. } => SendMode::Standard,
            Envelope::Active { delivery: Delivery::Prompt, .. } => SendMode::Prompt,
            Envelope::Tag { mode, .. } => mode,
        };
        let (link, length) = (&self.links[main], buffer.len());
        let is_eager = length <= link.eager_limit.min(FRAGMENT)
            || self.is_counted_on(main, mode, buffer)
            || (length <= link.eager_limit && self.is_quicker_eagerly(ifaces, main, mode, buffer));
        let is_held = self.endpoints[link.endpoint].held_back & HOLD_DATA != 0 && length > ALWAYS_EAGER;
        match *envelope {
            _ if !is_eager => Protocol::Rendezvous,
            Envelope::Tag { mode: SendMode::Synchronous, .. } if is_held => Protocol::Rendezvous,
            Envelope::Tag { tag, .. } if is_held => Protocol::Held { tag },
            _ => Protocol::Eager,
        }
    }

    /// Whether a program may rely on this send to end with no receive.
    fn is_counted_on(&self, main: LinkId, mode: SendMode, buffer: &Buffer) -> bool {
        let (link, thresholds) = (&self.links[main], self.context.config().rndv_thresh);
        let resource = &self.resources[link.wire.iface];
        let is_remote = resource.info.traits.scope == Scope::Network;
        let saves_copy = || {
            buffer.gpu().is_some()
                || resource.domain != 0
                || (!is_remote && self.context.single_copy().is_some())
        };
        let limit = match (mode, if is_remote { thresholds.inter } else { thresholds.intra }) {
            (SendMode::Synchronous, _) => 0,
            (_, Some(_)) => link.eager_limit,
            _ if !saves_copy() => EAGER_IF_COPIED,
            (SendMode::Prompt, _) => EAGER_IF_PROMPT,
            (SendMode::Standard, _) => 0,
        };
        buffer.len() <= limit
    }

    /// Whether the message is best offered, so that a neighbour's GPU can copy it in a batch.
    pub(super) fn is_for_peers_gpu(&self, main: LinkId, buffer: &GpuBuffer) -> bool {
        buffer.len() > FRAGMENT
            && buffer.is_shareable()
            && self.resources[self.links[main].wire.iface].device.is_none()
    }

    fn is_quicker_eagerly(&self, ifaces: &mut Ifaces, main: LinkId, mode: SendMode, buffer: &Buffer) -> bool {
        let is_ring = self.resources[self.links[main].wire.iface].device.is_none();
        let is_for_peers_gpu = buffer.gpu().is_some_and(|buffer| self.is_for_peers_gpu(main, buffer));
        let mut fits = || self.may_go_piecewise(ifaces, main, buffer.len());
        match buffer.contiguous() {
            _ if !is_ring => true,
            _ if is_for_peers_gpu => false,
            // What does not fit in the ring would need this worker's further calls, but an offer does not.
            Some(_) => self.context.single_copy().is_none() || fits(),
            // A rendezvous too packs one piece while the receiver unpacks another.
            None => {
                buffer.len() <= PACKED_PIECE
                    || (mode != SendMode::Synchronous && buffer.gpu().is_none() && fits())
            }
        }
    }
}
