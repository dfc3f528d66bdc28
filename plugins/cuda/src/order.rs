//! `cudaMemcpy` within a device, and `cudaMemset`, may return before their work is done. A flag makes them wait. Plain
//! memory has its own, which the driver applies to pending work too; for pools and virtual memory it is the context's.

use ucx_gpu::await_default_stream;

use crate::api::Api;
use crate::sys;

/// For memory that belongs to no context. The program's copies may have run in the thread's, or in the one of its device.
pub fn follow_contexts(api: Api, of_device: u64, may_wait: bool) {
    let current = api.current_context();
    for context in current.into_iter().chain((current != Some(of_device)).then_some(of_device)) {
        if current == Some(context) && flags(api) & sys::CTX_SYNC_MEMOPS != 0 {
            continue;
        }
        let Ok(_scope) = api.enter(context) else { continue };
        let flags = flags(api);
        if flags & sys::CTX_SYNC_MEMOPS != 0 {
            continue;
        }
        // Pending work ends first, since another thread may trust the flag at once. Drivers before CUDA 12.1 have none.
        if may_wait {
            catch_up(api);
        }
        // SAFETY: it takes only flags.
        if api.cuCtxSetFlags.is_some_and(|set| unsafe { set(flags | sys::CTX_SYNC_MEMOPS) } == sys::SUCCESS) {
            catch_up(api);
        }
    }
}

fn flags(api: Api) -> u32 {
    let mut flags = 0;
    // SAFETY: it writes one integer.
    unsafe { (api.cuCtxGetFlags)(&mut flags) };
    flags
}

fn catch_up(api: Api) {
    for stream in [sys::STREAM_LEGACY, sys::STREAM_PER_THREAD] {
        let mut capture = !0;
        // SAFETY: both streams exist in every context. A query would spoil the capture of a graph.
        await_default_stream(|| unsafe {
            (api.cuStreamIsCapturing)(stream, &mut capture) == sys::SUCCESS
                && capture == sys::STREAM_CAPTURE_STATUS_NONE
                && (api.cuStreamQuery)(stream) == sys::ERROR_NOT_READY
        });
    }
}
