//! The caller's buffers, where they may lie on a GPU or in another process.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_core::Result;
use ucx_core::raw::{Buffer, Completion, MemoryKind};
use ucx_plugin_api::fail;

use super::datatype::{Data, Direction};
use super::logged;
use super::memory::Memory;
use super::operation::Options;
use super::request::note_room;
use super::worker::{Held, State, Worker};

/// How a program numbers the types of memory. "Unknown" comes last, so it has moved with each new type.
#[derive(Clone, Copy)]
pub struct MemoryTypes {
    unknown: ucs_memory_type_t,
}

impl MemoryTypes {
    pub fn of_level(api_minor: u32) -> Self {
        let unknown = match api_minor {
            ..16 => UCS_MEMORY_TYPE_RDMA,
            16 => UCS_MEMORY_TYPE_ZE_HOST,
            17..21 => UCS_MEMORY_TYPE_GAUDI,
            21.. => UCS_MEMORY_TYPE_UNKNOWN,
        };
        Self { unknown }
    }

    /// `None` leaves it to the library to find out.
    pub fn kind_of(self, memory_type: ucs_memory_type_t) -> Result<Option<MemoryKind>> {
        match MemoryKind::ALL.get(memory_type as usize) {
            None if ![self.unknown, UCS_MEMORY_TYPE_UNKNOWN].contains(&memory_type) => fail!(
                UNSUPPORTED,
                "memory of type {memory_type} cannot be used; ucp_context_query tells the types that can"
            ),
            kind => Ok(kind.copied()),
        }
    }
}

/// A buffer of the core, and what the caller's memory has turned out to be.
pub struct Located<B = Buffer> {
    pub kind: MemoryKind,
    pub buffer: B,
}

impl<B> Located<B> {
    #[inline(always)]
    pub fn on_host(buffer: B) -> Self {
        Self { kind: MemoryKind::Host, buffer }
    }
}

impl<B: Into<Buffer>> Located<B> {
    /// The buffer, for the operation that gets `completion`. Its request keeps what `ucp_request_query` tells.
    #[inline(always)]
    pub fn lend(self, completion: &Completion) -> Buffer {
        let buffer = self.buffer.into();
        completion.set_length(buffer.len());
        if self.kind != MemoryKind::Host {
            completion.label(self.kind as u8);
        }
        buffer
    }

    /// The same for a receive, whose length changes when its message comes.
    #[inline(always)]
    pub fn lend_as_room(self, completion: &Completion) -> Buffer {
        let buffer = self.lend(completion);
        note_room(completion, buffer.len());
        buffer
    }
}

impl Held<'_> {
    /// The caller's elements, unless the processor may touch all of them where they lie.
    #[inline(always)]
    pub fn locate(
        &self,
        data: Data,
        options: Options,
        way: Direction,
    ) -> Result<Located<Option<Buffer>>, Status> {
        if self.is_surely_host(options) {
            Ok(Located::on_host(None))
        } else {
            self.search(data, options, way)
        }
    }

    #[inline(always)]
    pub fn is_surely_host(&self, options: Options) -> bool {
        match options.memory_type() {
            None => !self.worker.looks_at_buffers || self.with(|state| state.runtime_watch.is_quiet()),
            Some(stated) => stated == UCS_MEMORY_TYPE_HOST && !self.worker.may_import(),
        }
    }

    #[inline(never)]
    fn search(
        &self,
        data: Data,
        options: Options,
        way: Direction,
    ) -> Result<Located<Option<Buffer>>, Status> {
        let search = |State { core, runtime_watch, .. }: &mut State| {
            // Such a worker's watch never turns quiet, so every operation comes here.
            if !self.worker.may_import() {
                core.context().note_miss(runtime_watch);
            // SAFETY: the API's contract.
            } else if let Some(Memory::Imported(imported)) = unsafe { options.mapping() } {
                return data.imported(imported, way).map(|buffer| Located::on_host(Some(buffer)));
            }
            let stated = options.memory_type().unwrap_or(UCS_MEMORY_TYPE_UNKNOWN);
            self.worker
                .memory_types
                .kind_of(stated)?
                .map_or(Ok(()), |kind| core.context().check_kind(kind))?;
            core.context().classify(data.spans()).map(|(kind, buffer)| Located { kind, buffer })
        };
        self.with(search).map_err(logged)
    }

    #[inline(always)]
    pub fn receive_buffer(&self, data: Data, options: Options) -> Result<Located, Status> {
        let Located { kind, buffer } = self.locate(data, options, Direction::Unpack)?;
        Ok(Located { kind, buffer: buffer.map_or_else(|| data.buffer(Direction::Unpack), Ok)? })
    }
}

impl Worker {
    /// An operand of an atomic operation, which is 4 or 8 bytes wide.
    #[inline(always)]
    pub unsafe fn read_operand(&self, word: *const c_void, width: usize) -> Result<u64, Status> {
        #[inline(always)]
        unsafe fn read(word: *const c_void, width: usize) -> u64 {
            // SAFETY: the caller's word.
            unsafe {
                if width == 4 {
                    word.cast::<u32>().read_unaligned().into()
                } else {
                    word.cast::<u64>().read_unaligned()
                }
            }
        }
        #[inline(never)]
        unsafe fn search_and_read(worker: &Worker, word: *const c_void, width: usize) -> Result<u64, Status> {
            // SAFETY: the caller's word, or a copy of it.
            unsafe {
                let (held, data) = (worker.hold(), Data::new(word, width, ucp_dt_make_contig(1)));
                let Some(mut buffer) = held.locate(data, Options::NONE, Direction::Pack)?.buffer else {
                    return Ok(read(word, width));
                };
                let mut bytes = Vec::new();
                buffer.read_all(&mut bytes).map(|()| read(bytes.as_ptr().cast(), width))
            }
        }
        // SAFETY: the API's contract.
        unsafe {
            if self.looks_at_buffers { search_and_read(self, word, width) } else { Ok(read(word, width)) }
        }
    }
}
