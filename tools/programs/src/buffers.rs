//! The memory of a test. The library and the peer write to it behind Rust's back, so it is kept as spans.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::{iter, ptr, slice};

use rustix::mm::{self, MapFlags, ProtFlags};
use ucx_core::raw::{Access, Backing, Buffer, Context, MemoryKind, Region, Span};

use ucx_tools::perftest::cli::Test;
use ucx_tools::{Doing, Result, payload};

/// Room for a number of messages. It must outlive the worker that uses it.
pub struct Buffers {
    context: Arc<Context>,
    start: *mut u8,
    pub is_on_gpu: bool,
    length: usize,
    /// Whether the memory is a mapping of our own, and not the library's.
    is_own: bool,
    region: Option<Arc<Region>>,
    /// The offset and the length of each piece of a message.
    pieces: Vec<(usize, usize)>,
    size: usize,
    slot_size: usize,
    slots: u64,
}

impl Buffers {
    /// The target of one-sided operations comes from the library, as an OpenSHMEM heap does. So does host
    /// memory that is paired with a GPU's, as in the C implementation's tool. A test of a single-copy plugin needs
    /// memory that the peer cannot map.
    pub fn new(
        context: &Arc<Context>,
        test: &Test,
        (is_scattered, kind): (bool, MemoryKind),
        slots: usize,
        is_target: bool,
    ) -> Result<Self> {
        let (size, mut end) = (test.size(), 0);
        let mut place = |&length: &usize| {
            let offset = end;
            end += test.stride.max(length);
            (offset, length)
        };
        let pieces = if is_scattered { test.sizes.iter().map(place).collect() } else { vec![place(&size)] };
        let slot_size = end.max(1).next_multiple_of(64);
        let length = slot_size * slots;
        let access = Access { local_write: true, remote_read: is_target, remote_write: is_target };
        let (context, slots) = (context.clone(), slots as u64);
        let mut buffers = Self {
            context,
            start: ptr::null_mut(),
            is_on_gpu: kind != MemoryKind::Host,
            length,
            is_own: false,
            region: None,
            pieces,
            size,
            slot_size,
            slots,
        };
        // SAFETY: all the memory is new, and `drop` takes it from the library before it frees it.
        unsafe {
            if buffers.is_on_gpu {
                let region = buffers.context.map(Backing::OnGpu { length, kind }, access)?;
                buffers.start = buffers.region.insert(region).span().start();
                buffers.buffer_of(Span::new(buffers.start, length))?.write(0, &vec![0; length], true)?;
            } else if (is_target && test.copier().is_none()) || test.memories() != [MemoryKind::Host; 2] {
                let region = buffers.context.map(Backing::Allocated { length, at: None }, access)?;
                buffers.start = buffers.region.insert(region).span().start();
            } else {
                let rights = ProtFlags::READ | ProtFlags::WRITE;
                let start = mm::mmap_anonymous(ptr::null_mut(), length, rights, MapFlags::PRIVATE);
                buffers.start = start.doing(format_args!("allocate {length} bytes of buffers"))?.cast();
                buffers.is_own = true;
                if is_target || test.is_registered() {
                    buffers.region =
                        Some(buffers.context.map(Backing::Lent(Span::new(buffers.start, length)), access)?);
                }
            }
        }
        Ok(buffers)
    }

    /// Faults every page in. Until they are written, all are one page, which would flatter a sender's figures.
    pub fn populate(&mut self) {
        if !self.is_on_gpu {
            // SAFETY: the memory is this long, and no operation has it yet.
            unsafe { self.start.write_bytes(0, self.length) };
        }
    }

    /// The address and the key with which a peer reaches the memory.
    pub fn key(&self) -> (u64, Vec<u8>) {
        (self.start as u64, self.region.as_ref().map(|region| region.pack_key()).unwrap_or_default())
    }

    /// Where message `number` lies.
    #[inline]
    pub fn offset(&self, number: u64) -> usize {
        if self.slots == 1 { 0 } else { (number % self.slots) as usize * self.slot_size }
    }

    #[inline]
    pub fn part(&self, number: u64, offset: usize, length: usize) -> Span {
        assert!(offset + length <= self.slot_size);
        // SAFETY: the range is within a slot. A test reuses a slot early only if nobody reads what it holds.
        unsafe { Span::new(self.start.add(self.offset(number) + offset), length) }
    }

    #[inline]
    pub fn is_in_pieces(&self) -> bool {
        self.pieces.len() > 1
    }

    #[inline]
    fn contiguous(&self, number: u64) -> Option<Span> {
        (!self.is_in_pieces() && !self.is_on_gpu).then(|| self.part(number, 0, self.size))
    }

    /// A message in one piece, for a call that keeps no pointer to it.
    #[inline]
    pub fn bytes(&self, number: u64) -> Option<&[u8]> {
        // SAFETY: the span is initialised, and nothing receives into the buffers that are sent from.
        self.contiguous(number).map(|span| unsafe { slice::from_raw_parts(span.start(), span.len()) })
    }

    fn spans(&self, number: u64) -> impl Iterator<Item = Span> + Clone {
        self.pieces.iter().map(move |&(offset, length)| self.part(number, offset, length))
    }

    #[inline(always)]
    pub fn buffer(&self, number: u64) -> Result<Buffer> {
        match self.contiguous(number) {
            Some(span) => Ok(span.into()),
            None => self.search(self.spans(number)),
        }
    }

    #[inline]
    pub fn buffer_of(&self, span: Span) -> Result<Buffer> {
        if self.is_on_gpu { self.search(iter::once(span)) } else { Ok(span.into()) }
    }

    /// Finds out anew what the memory is, as the C API has to for each operation.
    #[inline(never)]
    fn search(&self, spans: impl Iterator<Item = Span> + Clone) -> Result<Buffer> {
        let on_gpu = if self.is_on_gpu { self.context.gpu_buffer(spans.clone())? } else { None };
        Ok(on_gpu.unwrap_or_else(|| Buffer::scattered(spans)))
    }

    /// Copies what fits.
    pub fn write(&mut self, number: u64, bytes: &[u8]) -> Result {
        Ok(self.buffer(number)?.write(0, bytes, true)?)
    }

    pub fn read(&self, number: u64) -> Result<Vec<u8>> {
        read(self.buffer(number)?)
    }

    pub fn fill(&mut self, number: u64) -> Result {
        let mut bytes = vec![0; self.size];
        payload::fill(&mut bytes, number);
        self.write(number, &bytes)
    }

    #[inline]
    fn last_byte(&self) -> Span {
        let (offset, length) = self.pieces.iter().rfind(|piece| piece.1 > 0).copied().unwrap_or((0, 1));
        self.part(0, offset + length - 1, 1)
    }

    /// The last byte of a put says that it has come.
    #[inline]
    pub fn mark(&self, number: u64) -> Result {
        let last = self.last_byte();
        if self.is_on_gpu {
            return Ok(self.buffer_of(last)?.write(0, &[mark(number)], true)?);
        }
        // SAFETY: the byte is within the first slot.
        unsafe { AtomicU8::from_ptr(last.start()) }.store(mark(number), Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    pub fn has_mark(&self, number: u64) -> Result<bool> {
        let last = self.last_byte();
        if self.is_on_gpu {
            return Ok(read(self.buffer_of(last)?)? == [mark(number)]);
        }
        // SAFETY: the byte is within the first slot.
        Ok(unsafe { AtomicU8::from_ptr(last.start()) }.load(Ordering::Acquire) == mark(number))
    }

    /// Whether atomic additions have taken the word to `count`, as far as its width allows.
    #[inline]
    pub fn has_counted(&self, count: u64) -> Result<bool> {
        if self.is_on_gpu {
            return Ok(is_word(&self.read(0)?, count));
        }
        // SAFETY: the first slot is aligned, and holds a word of this size.
        Ok(unsafe {
            match self.size {
                4 => AtomicU32::from_ptr(self.start.cast()).load(Ordering::Acquire) == count as u32,
                _ => AtomicU64::from_ptr(self.start.cast()).load(Ordering::Acquire) == count,
            }
        })
    }
}

pub fn is_word(bytes: &[u8], value: u64) -> bool {
    bytes == value.to_ne_bytes() || bytes == (value as u32).to_ne_bytes()
}

fn mark(number: u64) -> u8 {
    (number % 255) as u8 + 1
}

fn read(mut buffer: Buffer) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    buffer.read_all(&mut bytes)?;
    Ok(bytes)
}

impl Drop for Buffers {
    fn drop(&mut self) {
        self.region.iter().for_each(|region| self.context.unmap(region));
        if self.is_own {
            // SAFETY: `new` mapped it so, and the worker is gone.
            let _ = unsafe { mm::munmap(self.start.cast(), self.length) };
        }
    }
}
