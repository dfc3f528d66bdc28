//! The source or destination of an operation, in whatever layout and kind of memory.

use ucx_plugin_api::{Status, Transfer};

use super::gpu::GpuBuffer;
pub use super::span::Span;
pub(crate) use super::span::{copy, fill};
use crate::prefetch;

/// Bytes that are read in short steps would come from the sender's core a few lines at a time, until the processor
/// has seen the pattern.
fn prefetch_start(bytes: &[u8]) {
    const LINES: usize = 64;
    bytes.chunks(prefetch::LINE).take(LINES).for_each(|line| prefetch::to_read(line.as_ptr()));
}

/// Data whose layout only the application knows. Dropping it ends the packing or unpacking.
pub trait Packer: Send {
    fn packed_size(&self) -> usize;

    /// Packs from `offset` on, and says how many bytes it wrote. Offsets follow each other.
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> usize;

    /// Gets pieces in order, cut where the sender's packer cut them.
    fn unpack(&mut self, offset: usize, from: &[u8]) -> Status;
}

pub struct Buffer(Layout);

enum Layout {
    Contiguous(Span),
    Scattered(Scattered),
    Packed(Box<Packed<dyn Packer>>),
    Gpu(Box<GpuBuffer>),
}

pub(crate) struct Scattered {
    /// Each span, with the offset at which it ends.
    spans: Box<[(Span, usize)]>,
}

struct Packed<P: ?Sized> {
    length: usize,
    /// The part of a piece that has arrived. Unpackers cannot take half an element.
    piece: Vec<u8>,
    packer: P,
}

impl Scattered {
    fn parts(&self, offset: usize) -> impl Iterator<Item = Span> {
        let first = self.spans.partition_point(|&(_, end)| end <= offset);
        let rest = move |&(span, end): &(Span, usize)| span.part(offset.saturating_sub(end - span.len()), !0);
        self.spans[first..].iter().map(rest)
    }
}

/// A buffer whose bytes the processor has to put together.
pub(crate) enum Pieces<'a> {
    Scattered(&'a Scattered),
    Packed(&'a mut dyn Packer),
}

impl Pieces<'_> {
    /// Fills the start of `into` with at least one byte from `offset` on, and says with how many.
    pub fn read(&mut self, offset: usize, into: &mut [u8]) -> Result<usize, Status> {
        let append = |filled: usize, span: Span| {
            let end = into.len().min(filled + span.len());
            into[filled..end].copy_from_slice(&span.bytes()[..end - filled]);
            Some(end).filter(|&end| end < into.len())
        };
        let filled = match self {
            Self::Scattered(scattered) => scattered.parts(offset).try_fold(0, append).unwrap_or(usize::MAX),
            Self::Packed(packer) => packer.pack(offset, into),
        };
        Some(filled.min(into.len())).filter(|&filled| filled > 0).ok_or(Status::INVALID_PARAM)
    }

    /// Fills `into`, which is as long as the buffer.
    pub fn read_all(&mut self, into: &mut [u8]) -> Result<(), Status> {
        let mut filled = 0;
        while filled < into.len() {
            filled += self.read(filled, &mut into[filled..])?;
        }
        Ok(())
    }
}

impl From<Span> for Buffer {
    #[inline]
    fn from(span: Span) -> Self {
        Self(Layout::Contiguous(span))
    }
}

impl From<GpuBuffer> for Buffer {
    fn from(buffer: GpuBuffer) -> Self {
        Self(Layout::Gpu(Box::new(buffer)))
    }
}

impl Buffer {
    pub fn scattered(spans: impl IntoIterator<Item = Span>) -> Self {
        let (mut end, mut shortest) = (0usize, usize::MAX);
        let with_end = |span: Span| {
            (end, shortest) = (end.saturating_add(span.len()), shortest.min(span.len()));
            (span, end)
        };
        let mut spans: Vec<_> = spans.into_iter().map(with_end).collect();
        if shortest == 0 {
            spans.retain(|(span, _)| !span.is_empty());
        }
        match spans[..] {
            [] => Span::EMPTY.into(),
            [(only, _)] => only.into(),
            _ => Self(Layout::Scattered(Scattered { spans: spans.into() })),
        }
    }

    pub fn packed(packer: impl Packer + 'static) -> Self {
        Self(Layout::Packed(Box::new(Packed { length: packer.packed_size(), packer, piece: Vec::new() })))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Layout::Contiguous(span) => span.len(),
            Layout::Scattered(scattered) => scattered.spans.last().map_or(0, |&(_, end)| end),
            Layout::Packed(packed) => packed.length,
            Layout::Gpu(buffer) => buffer.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn contiguous(&self) -> Option<Span> {
        match self.0 {
            Layout::Contiguous(span) => Some(span),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn gpu(&self) -> Option<&GpuBuffer> {
        if let Layout::Gpu(buffer) = &self.0 { Some(buffer) } else { None }
    }

    #[inline]
    pub(crate) fn gpu_mut(&mut self) -> Option<&mut GpuBuffer> {
        if let Layout::Gpu(buffer) = &mut self.0 { Some(buffer) } else { None }
    }

    /// Where an RDMA device finds the first `length` bytes, if it can take them as they lie. It may take a
    /// short transfer through the processor, which cannot touch a GPU's memory.
    pub(crate) fn for_adapter(&self, length: usize) -> Option<Span> {
        let on_gpu =
            || self.gpu()?.addresses().filter(|span| length.min(span.len()) > Transfer::MAX_UNREGISTERED);
        self.contiguous().or_else(on_gpu).map(|span| span.part(0, length))
    }

    /// Whether a GPU was copying to or from it at the last poll.
    #[inline]
    pub(crate) fn is_copying(&self) -> bool {
        self.gpu().is_some_and(GpuBuffer::is_copying)
    }

    /// Waits for a GPU's copies.
    pub(crate) fn settle(&mut self) -> Result<(), Status> {
        self.gpu_mut().map_or(Ok(()), GpuBuffer::settle)
    }

    pub(crate) fn pieces(&mut self) -> Option<Pieces<'_>> {
        match &mut self.0 {
            Layout::Scattered(scattered) => Some(Pieces::Scattered(scattered)),
            Layout::Packed(packed) => Some(Pieces::Packed(&mut packed.packer)),
            Layout::Contiguous(_) | Layout::Gpu(_) => None,
        }
    }

    /// Whether pieces must be written in order.
    pub(crate) fn is_sequential(&self) -> bool {
        matches!(self.0, Layout::Packed(_))
    }

    /// The longest run of memory from `offset` on, if the bytes there lie in memory as they are.
    pub(crate) fn run_at(&self, offset: usize) -> Option<Span> {
        match &self.0 {
            Layout::Contiguous(span) => Some(span.part(offset, !0)),
            Layout::Scattered(scattered) => scattered.parts(offset).next(),
            Layout::Packed(_) | Layout::Gpu(_) => None,
        }
    }

    /// Appends at least one and at most `limit` bytes from `offset` on.
    pub(crate) fn read(&mut self, offset: usize, limit: usize, into: &mut Vec<u8>) -> Result<(), Status> {
        let start = into.len();
        into.try_reserve(limit).map_err(|_| Status::NO_MEMORY)?;
        match &mut self.0 {
            Layout::Contiguous(span) => into.extend_from_slice(span.part(offset, limit).bytes()),
            Layout::Gpu(buffer) => buffer.read(offset, limit, into)?,
            _ => {
                into.resize(start + limit, 0);
                let filled =
                    self.pieces().and_then(|mut pieces| pieces.read(offset, &mut into[start..]).ok());
                into.truncate(start + filled.unwrap_or(0));
            }
        }
        if into.len() == start { Err(Status::INVALID_PARAM) } else { Ok(()) }
    }

    /// Appends all the bytes.
    pub fn read_all(&mut self, into: &mut Vec<u8>) -> Result<(), Status> {
        self.read_rest(0, into)
    }

    pub(crate) fn read_rest(&mut self, mut offset: usize, into: &mut Vec<u8>) -> Result<(), Status> {
        while offset < self.len() {
            let before = into.len();
            self.read(offset, self.len() - offset, into)?;
            offset += into.len() - before;
        }
        Ok(())
    }

    /// Stores what fits. `ends_piece` says that the sender cut the data where these bytes end. Without
    /// it, a GPU may still be storing them.
    pub fn write(&mut self, offset: usize, bytes: &[u8], ends_piece: bool) -> Result<(), Status> {
        match &mut self.0 {
            Layout::Contiguous(span) => {
                span.part(offset, !0).write(bytes);
                Ok(())
            }
            Layout::Scattered(scattered) => {
                let mut bytes = bytes;
                prefetch_start(bytes);
                for span in scattered.parts(offset) {
                    span.write(bytes);
                    let Some(rest @ [_, ..]) = bytes.get(span.len()..) else { break };
                    bytes = rest;
                }
                Ok(())
            }
            Layout::Packed(packed) => {
                let Packed { packer, length, piece } = &mut **packed;
                let start = offset.min(*length).saturating_sub(piece.len());
                let mut bytes = &bytes[..bytes.len().min(length.saturating_sub(offset))];
                if !ends_piece || !piece.is_empty() {
                    piece.try_reserve(bytes.len()).map_err(|_| Status::NO_MEMORY)?;
                    piece.extend_from_slice(bytes);
                    bytes = piece;
                }
                if !ends_piece || bytes.is_empty() {
                    return Ok(());
                }
                prefetch_start(bytes);
                let status = packer.unpack(start, bytes);
                piece.clear();
                status.check()
            }
            Layout::Gpu(buffer) => buffer.write(offset, bytes, ends_piece),
        }
    }
}
