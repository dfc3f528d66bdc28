//! Ranges of one allocation on a GPU, each with its place in a peer's region. The plugin takes them all in one call.

use std::sync::Arc;

use ucx_plugin_api::{Allocation, Block, Direction, Export, Location, MemoryKind};

use super::{Gpu, GpuBuffer};
use crate::memory::buffer::Buffer;
use crate::memory::{Region, Span};

/// Each block stays valid for as long as the buffer that it came from would have.
pub(crate) struct GpuBlocks {
    gpu: Arc<Gpu>,
    allocation: Allocation,
    blocks: Vec<Block>,
}

impl GpuBlocks {
    /// An empty list for the buffer's allocation, if peers may share that.
    pub fn like(buffer: &GpuBuffer) -> Option<Self> {
        let Location { allocation, .. } = *buffer.whole().filter(|_| buffer.is_shareable())?;
        Some(Self { gpu: buffer.gpu.clone(), allocation, blocks: Vec::new() })
    }

    pub fn kind(&self) -> MemoryKind {
        self.allocation.kind
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The buffer's addresses, if they are in this allocation.
    pub fn locate(&self, buffer: &GpuBuffer) -> Option<Span> {
        let is_here = |at: &&Location| {
            at.allocation == self.allocation && at.allocation.contains(at.address, buffer.len())
        };
        buffer.whole().filter(is_here).and(buffer.addresses())
    }

    /// Whether the span is known to be in this allocation without a question to the driver. The blocks before it keep
    /// an allocation with an id alive. Of any other, only a region can tell.
    #[inline(always)]
    pub fn recognises(&self, span: Span, region: Option<&Region>) -> bool {
        let Self { gpu, allocation, .. } = self;
        let is_in_region = || {
            let is_there = region.is_some_and(|region| region.holds_on_gpu(allocation, span));
            is_there.then(|| {
                gpu.accelerator.follow_program(&Location { address: span.address(), allocation: *allocation })
            });
            is_there
        };
        !(allocation.is_coherent || span.is_empty())
            && allocation.contains(span.address(), span.len())
            && (allocation.id != 0 || is_in_region())
    }

    /// The span is one that `locate` has given, or that the list `recognises`.
    #[inline(always)]
    pub fn push(&mut self, local: Span, remote: u64) {
        self.blocks.push(Block { local: local.address(), remote, length: local.len() });
    }

    /// See [`GpuBuffer::copying`].
    pub fn copying(&self, direction: Direction, export: &Export) -> Option<GpuBuffer> {
        // SAFETY: they are valid as the buffers were that they came from.
        unsafe { GpuBuffer::copying(&self.gpu, (&self.allocation, &self.blocks), direction, export) }
    }

    /// Some of the blocks, one after the other.
    pub fn buffer(&self, blocks: &[Block]) -> Buffer {
        let range =
            |block: &Block| (Location { address: block.local, allocation: self.allocation }, block.length);
        // SAFETY: they are valid as the buffers were that they came from.
        unsafe { GpuBuffer::new(self.gpu.clone(), blocks.iter().map(range)) }.into()
    }
}
