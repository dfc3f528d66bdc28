//! The caller's buffers, where they may lie on a GPU.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_core::Result;
use ucx_core::raw::{Buffer, MemoryKind};
use ucx_plugin_api::{fail, log};

use super::datatype::{Data, Direction};
use super::operation::Options;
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

impl Held<'_> {
    /// The caller's elements, unless the processor may touch all of them.
    #[inline(always)]
    pub fn gpu_buffer(&self, data: Data, options: Options) -> Result<Option<Buffer>, Status> {
        if self.is_surely_host(options) {
            return Ok(None);
        }
        self.search(data, options.memory_type().unwrap_or(UCS_MEMORY_TYPE_UNKNOWN))
    }

    #[inline(always)]
    pub fn is_surely_host(&self, options: Options) -> bool {
        match options.memory_type() {
            None => !self.worker.may_meet_gpus || self.with(|state| state.runtime_watch.is_quiet()),
            Some(stated) => stated == UCS_MEMORY_TYPE_HOST,
        }
    }

    #[inline(never)]
    fn search(&self, data: Data, stated: ucs_memory_type_t) -> Result<Option<Buffer>, Status> {
        let search = |State { core, runtime_watch, .. }: &mut State| {
            core.context().note_miss(runtime_watch);
            self.worker
                .memory_types
                .kind_of(stated)?
                .map_or(Ok(()), |kind| core.context().check_kind(kind))?;
            core.context().gpu_buffer(data.spans())
        };
        self.with(search).map_err(|error| {
            log!(Error, "{error}");
            error.status
        })
    }

    #[inline(always)]
    pub fn receive_buffer(&self, data: Data, options: Options) -> Result<Buffer, Status> {
        self.gpu_buffer(data, options)?.map_or_else(|| data.buffer(Direction::Unpack), Ok)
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
                let is_quiet = held.with(|state| state.runtime_watch.is_quiet());
                let found = if is_quiet { None } else { held.search(data, UCS_MEMORY_TYPE_UNKNOWN)? };
                let Some(mut buffer) = found else {
                    return Ok(read(word, width));
                };
                let mut bytes = Vec::new();
                buffer.read_all(&mut bytes).map(|()| read(bytes.as_ptr().cast(), width))
            }
        }
        // SAFETY: the API's contract.
        unsafe { if self.may_meet_gpus { search_and_read(self, word, width) } else { Ok(read(word, width)) } }
    }
}
