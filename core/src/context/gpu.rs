//! Finds out what a buffer is. In a process that has loaded no GPU runtime, it is host memory.

use std::cell::Cell;
use std::sync::Arc;

use ucx_plugin_api::{Allocation, Error, Location, MemoryKind, Result, Status};

use super::Context;
use crate::memory::buffer::{Buffer, Span};
use crate::memory::gpu::watch::RuntimeWatch;
use crate::memory::gpu::{Gpu, GpuBuffer, PeerRange};

/// Past this length, a device copies memory that the processor could touch faster than the processor does.
const LONGEST_COHERENT: usize = 64 << 10;
const TWO_VENDORS: &str = "one buffer has parts on the GPUs of two vendors";

impl Context {
    /// Counts an operation for which `watch` was not quiet.
    pub fn note_miss(&self, watch: &mut RuntimeWatch) {
        watch.note_miss(|| {
            self.plugins.gpus_in_use().next().is_none().then(|| self.plugins.sleeping_plugin())?
        });
    }

    /// Has a GPU start to copy a range of any buffer to or from a peer's exported memory, if one can. A host
    /// buffer becomes one that waits for the GPU.
    pub(crate) fn copy_with_peer(&self, buffer: &mut Buffer, with: &PeerRange<'_>) -> bool {
        let start = |buffer: &mut GpuBuffer| buffer.copy_with_peer(with);
        let Some(span) = buffer.contiguous() else { return buffer.gpu_mut().is_some_and(start) };
        // SAFETY: it takes the span's place.
        let wrap = |gpu: &Arc<Gpu>| unsafe {
            GpuBuffer::new(gpu.clone(), [(Location::host(span.start()), span.len())])
        };
        let mut wrapped = self.plugins().gpus_in_use().map(wrap);
        let Some(started) = wrapped.find_map(|mut buffer| start(&mut buffer).then_some(buffer)) else {
            return false;
        };
        self.regions.pin_for_gpu(span, &started.gpu);
        *buffer = started.into();
        true
    }

    /// The spans as one buffer, if any of them is on a GPU. Otherwise the processor may touch them.
    pub fn gpu_buffer(&self, spans: impl Iterator<Item = Span> + Clone) -> Result<Option<Buffer>> {
        self.classify(spans).map(|(_, buffer)| buffer)
    }

    /// The same, with the kind of the last span that is not host memory.
    pub fn classify(
        &self,
        spans: impl Iterator<Item = Span> + Clone,
    ) -> Result<(MemoryKind, Option<Buffer>)> {
        let kind = Cell::new(MemoryKind::Host);
        let needs_copies = |span: Span| {
            let is_host_like = |at: &Allocation| {
                kind.set(at.kind);
                at.is_coherent && span.len() <= LONGEST_COHERENT
            };
            self.locate(span).map(|found| found.filter(|(_, at)| !is_host_like(&at.allocation))).transpose()
        };
        let first = spans.clone().enumerate().find_map(|(index, span)| Some((index, needs_copies(span)?)));
        let Some((first, found)) = first else { return Ok((kind.get(), None)) };
        let ((gpu, at), mut outcome) = (found?, Ok(()));
        let range = |(index, span): (usize, Span)| {
            match if index == first {
                Some(Ok((gpu, at)))
            } else {
                (index > first).then_some(span).and_then(needs_copies)
            } {
                Some(Ok((same, at))) if Arc::ptr_eq(gpu, same) => return (at, span.len()),
                Some(Ok(_)) => outcome = Err(Error::new(Status::UNSUPPORTED, TWO_VENDORS)),
                Some(Err(error)) => outcome = Err(error),
                None => {}
            }
            (Location::host(span.start()), span.len())
        };
        // SAFETY: the ranges are those of the spans.
        let buffer = unsafe { GpuBuffer::new(gpu.clone(), spans.enumerate().map(range)) };
        outcome.map(|()| (kind.get(), Some(buffer.into())))
    }
}
