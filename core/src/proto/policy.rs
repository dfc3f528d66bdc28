//! Which messages go at once, and which wait for their receiver.
//!
//! Programs count on sends that end before their receive is posted, though no API promises that. So whatever the C
//! implementation sends eagerly by default is sent eagerly here too.

use ucx_plugin_api::MAX_SHORT;

use super::eager::{PACKED_PIECE, fits_in_place};
use crate::endpoint::{Delivery, Envelope, Io, LinkId, SendMode};
use crate::iface::IfaceAttr;
use crate::memory::buffer::Buffer;
use crate::memory::gpu::GpuBuffer;

/// Up to this length, a send that its caller waits for is eager.
const EAGER_IF_PROMPT: usize = 256 << 10;
/// Up to this length, so is any send whose rendezvous would save no copy.
const EAGER_IF_COPIED: usize = 512 << 10;

pub enum Protocol {
    Eager,
    /// Eager, but it ends only when a receive has matched it.
    EagerSync(u64),
    Rendezvous,
    /// It would be eager, but its receiver is short of memory.
    Held(u64),
}

#[inline]
pub fn choose(io: &mut Io, main: LinkId, envelope: &Envelope, buffer: &Buffer) -> Protocol {
    let mode = match *envelope {
        Envelope::Active { delivery: Delivery::Eager, .. } => return Protocol::Eager,
        Envelope::Active { delivery: Delivery::Rendezvous, .. } => return Protocol::Rendezvous,
        Envelope::Active { delivery: Delivery::Auto, .. } => SendMode::Standard,
        Envelope::Active { delivery: Delivery::Prompt, .. } => SendMode::Prompt,
        Envelope::Tag { mode, .. } => mode,
    };
    let (limit, length) = (io[main].attr().eager_limit, buffer.len());
    let is_eager = length <= limit.min(MAX_SHORT)
        || is_counted_on(io, main, mode, buffer)
        || (length <= limit && is_quicker_eagerly(io, main, mode, buffer));
    let is_held = io[io[main].endpoint()].queue().holds_back(length);
    match *envelope {
        _ if !is_eager => Protocol::Rendezvous,
        Envelope::Tag { mode: SendMode::Synchronous, .. } if is_held => Protocol::Rendezvous,
        Envelope::Tag { mode: SendMode::Synchronous, tag } => Protocol::EagerSync(tag),
        Envelope::Tag { tag, .. } if is_held => Protocol::Held(tag),
        _ => Protocol::Eager,
    }
}

/// Whether a program may rely on this send to end with no receive.
fn is_counted_on(io: &Io, main: LinkId, mode: SendMode, buffer: &Buffer) -> bool {
    let attr = io[main].attr();
    let saves_copy = || {
        buffer.gpu().is_some()
            || attr.domain != 0
            || (!attr.is_remote() && io.context().single_copy().is_some())
    };
    let limit = match mode {
        SendMode::Synchronous => 0,
        _ if attr.is_limit_set => attr.eager_limit,
        _ if !saves_copy() => EAGER_IF_COPIED,
        SendMode::Prompt => EAGER_IF_PROMPT,
        SendMode::Standard => 0,
    };
    buffer.len() <= limit
}

/// Whether the message best goes by rendezvous, so that the peer's GPU can copy it in a batch.
pub fn is_for_peers_gpu(attr: &IfaceAttr, buffer: &GpuBuffer) -> bool {
    buffer.len() > MAX_SHORT && buffer.is_shareable() && attr.peer_memory
}

fn is_quicker_eagerly(io: &mut Io, main: LinkId, mode: SendMode, buffer: &Buffer) -> bool {
    match buffer.contiguous() {
        _ if !io[main].attr().peer_memory => true,
        _ if buffer.gpu().is_some_and(|buffer| is_for_peers_gpu(io[main].attr(), buffer)) => false,
        // What the transport has no room for would need this worker's further calls, but a rendezvous does not.
        Some(_) => io.context().single_copy().is_none() || fits_in_place(io, main, buffer.len()),
        // A rendezvous too packs one piece while the receiver unpacks another.
        None if buffer.len() <= PACKED_PIECE => true,
        None => {
            mode != SendMode::Synchronous && buffer.gpu().is_none() && fits_in_place(io, main, buffer.len())
        }
    }
}
