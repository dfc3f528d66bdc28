//! The kernel that does a batch of copies within a device. The driver compiles it from PTX.

use std::ffi::CStr;
use std::ptr;

use ucx_gpu::Step;
use ucx_plugin_api::Result;

use crate::api::{Api, call};
use crate::sys;

const SOURCE: &CStr = match CStr::from_bytes_with_nul(concat!(include_str!("gather.ptx"), "\0").as_bytes()) {
    Ok(source) => source,
    Err(_) => panic!("PTX is text"),
};
const THREADS: u32 = 256;
/// What these threads copy in one pass of their loop.
const LEAST_PIECE: usize = 16 << 10;
/// Long steps are cut so as to make about this many blocks, which keeps every multiprocessor busy.
const BLOCKS: usize = 4096;
/// Several batches fit, so that the list is rarely waited for.
const ENTRIES: usize = 1 << 16;

/// Where to, where from, and how many bytes.
type Entry = [u64; 3];

/// It is made, used and destroyed with its context current.
pub struct Gather {
    module: u64,
    function: u64,
    /// Pinned memory, which the kernel reads.
    list: u64,
    used: usize,
}

impl Gather {
    pub fn load(api: Api) -> Result<Self> {
        let mut made = Self { module: 0, function: 0, list: 0, used: 0 };
        // SAFETY: each writes one handle or address, and the strings end with a zero.
        unsafe {
            call!(api, cuModuleLoadData(&mut made.module, SOURCE.as_ptr()))?;
            call!(api, cuModuleGetFunction(&mut made.function, made.module, c"ucx_gather".as_ptr()))
                .and_then(|()| {
                    call!(
                        api,
                        cuMemHostAlloc(
                            &mut made.list,
                            ENTRIES * size_of::<Entry>(),
                            sys::MEMHOSTALLOC_PORTABLE
                        )
                    )
                })
                .inspect_err(|_| _ = (api.cuModuleUnload)(made.module))?;
        }
        Ok(made)
    }

    /// Call it when no launch is under way.
    pub fn rewind(&mut self) {
        self.used = 0;
    }

    /// # Safety
    /// The context's kernels can reach both sides of each step, until the stream has passed the launch.
    pub unsafe fn launch(&mut self, api: Api, stream: u64, steps: &[Step]) -> Result<()> {
        let total: usize = steps.iter().map(|step| step.length).sum();
        let piece = total.div_ceil(BLOCKS).next_power_of_two().max(LEAST_PIECE);
        for steps in steps.chunks(ENTRIES - BLOCKS) {
            if self.used + steps.len() + BLOCKS > ENTRIES {
                // SAFETY: the stream is this context's.
                unsafe { call!(api, cuStreamSynchronize(stream)) }?;
                self.rewind();
            }
            let (first, list) = (self.used, ptr::with_exposed_provenance_mut::<Entry>(self.list as usize));
            for &Step { to, from, length } in steps {
                for offset in (0..length.div_ceil(piece)).map(|index| index * piece) {
                    let entry = [
                        to.address + offset as u64,
                        from.address + offset as u64,
                        piece.min(length - offset) as u64,
                    ];
                    // SAFETY: no launch reads this part of the list, and there are at most `BLOCKS` more pieces than steps.
                    unsafe { list.add(self.used).write(entry) };
                    self.used += 1;
                }
            }
            let (blocks, start) =
                ((self.used - first) as u32, self.list + (first * size_of::<Entry>()) as u64);
            let (function, arguments) = (self.function, [&raw const start]);
            // SAFETY: the caller's contract; the kernel takes one address, which the call copies.
            unsafe {
                call!(
                    api,
                    cuLaunchKernel(
                        function,
                        blocks,
                        1,
                        1,
                        THREADS,
                        1,
                        1,
                        0,
                        stream,
                        arguments.as_ptr(),
                        ptr::null()
                    )
                )
            }?;
        }
        Ok(())
    }

    /// # Safety
    /// No launch is under way.
    pub unsafe fn destroy(self, api: Api) {
        // SAFETY: both were made by `load`.
        unsafe {
            (api.cuMemFreeHost)(self.list);
            (api.cuModuleUnload)(self.module);
        }
    }
}
