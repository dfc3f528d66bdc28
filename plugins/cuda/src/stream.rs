//! A context's copies: one stream, with an event behind each batch.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use ucx_gpu::{Handle, Queue, Step};
use ucx_plugin_api::{Result, Status, log};

use crate::api::{Api, call};
use crate::gather::Gather;
use crate::import::Imported;
use crate::sys::{self, Copy2d, CopyAttributes, Rows};

/// The driver gives shorter copies to the device to its compute engine, where they wait for a turn if another
/// process uses the GPU. The same bytes as two rows go to a copy engine, which does not.
const COMPUTE_COPY: usize = 32 << 10;
/// From this many copies on, one call for all of them saves more than such a turn may cost.
const WORTH_BATCHING: usize = 16;
/// A longer copy takes the device longer than its call takes the processor.
const LONGEST_GATHERED: usize = 4 << 20;

pub struct Stream {
    api: Api,
    context: u64,
    stream: u64,
    staging: u64,
    /// The staging goes with the context, and no later allocation has its id.
    staging_id: u64,
    running: VecDeque<u64>,
    free_events: Vec<u64>,
    /// `None` until a batch has called for the kernel, and then whether it could be had.
    gather: Option<Option<Gather>>,
}

fn needs_compute(step: &Step) -> bool {
    step.from.context.is_none() && step.length < COMPUTE_COPY
}

impl Stream {
    pub fn new(api: Api, context: u64, staging_length: usize, may_use_kernel: bool) -> Result<Self> {
        let (_scope, mut staging) = (api.enter(context)?, 0);
        // SAFETY: it writes one address.
        unsafe { call!(api, cuMemHostAlloc(&mut staging, staging_length, sys::MEMHOSTALLOC_PORTABLE)) }?;
        let staging_id = api.attributes(staging).ok_or(Status::IO_ERROR)?.id;
        let (running, free_events) = Default::default();
        let (gather, mut highest) = ((!may_use_kernel).then_some(None), 0);
        let mut made = Self { api, context, stream: 0, staging, staging_id, running, free_events, gather };
        // SAFETY: they write priorities and one handle. With the highest, a copy gets ahead of the program's kernels.
        unsafe {
            (api.cuCtxGetStreamPriorityRange)(&mut 0, &mut highest);
            call!(api, cuStreamCreateWithPriority(&mut made.stream, sys::STREAM_NON_BLOCKING, highest))
                .map(|()| made)
        }
    }

    fn gather(&mut self) -> Option<&mut Gather> {
        let load = || {
            let loaded = self.api.enter(self.context).and_then(|_scope| Gather::load(self.api));
            loaded
                .inspect_err(|error| log!(Diag, "{error}; the driver does each copy within the device"))
                .ok()
        };
        self.gather.get_or_insert_with(load).as_mut()
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn launch(&mut self, steps: &[Step]) -> Result<()> {
        let (api, stream, here, is_idle) =
            (self.api, self.stream, Some(self.context), self.running.is_empty());
        let is_within = |step: &Step| {
            [step.to.context, step.from.context] == [here; 2] && step.length <= LONGEST_GATHERED
        };
        // SAFETY: the caller's contract. A context's kernels reach its memory and its mappings.
        unsafe {
            let count = steps.iter().filter(|step| is_within(step)).count();
            if count >= WORTH_BATCHING
                && let Some(gather) = self.gather()
            {
                if is_idle {
                    gather.rewind();
                }
                if count == steps.len() {
                    return gather.launch(api, stream, steps);
                }
                let (within, others): (Vec<_>, Vec<_>) = steps.iter().copied().partition(is_within);
                return gather.launch(api, stream, &within).and_then(|()| self.copy_all(&others));
            }
            self.copy_all(steps)
        }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn copy(&self, step: &Step) -> Result<()> {
        let (to, from, length) = (step.to.address, step.from.address, step.length);
        let in_two_rows = |offset: usize, width| {
            let rows = |start: u64| {
                let (memory_type, device) = (sys::MEMORYTYPE_UNIFIED, start + offset as u64);
                Rows { memory_type, device, pitch: width, ..Rows::default() }
            };
            let copy = Copy2d { from: rows(from), to: rows(to), width, height: 2 };
            // SAFETY: the rows lie within the step.
            unsafe { call!(self.api, cuMemcpy2DAsync_v2(&copy, self.stream)) }
        };
        match length {
            // SAFETY: the caller's contract.
            _ if length < 2 || !needs_compute(step) => unsafe {
                call!(self.api, cuMemcpyAsync(to, from, length, self.stream))
            },
            _ if length % 2 == 0 => in_two_rows(0, length / 2),
            _ => in_two_rows(0, length / 2).and_then(|()| in_two_rows(length - 2, 1)),
        }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn copy_all(&self, steps: &[Step]) -> Result<()> {
        let is_worth_it = steps.len() >= if steps.iter().any(needs_compute) { WORTH_BATCHING } else { 2 };
        let Some(batch) = self.api.cuMemcpyBatchAsync_v2.filter(|_| is_worth_it) else {
            // SAFETY: the caller's contract.
            return steps.iter().try_for_each(|step| unsafe { self.copy(step) });
        };
        let (to, from, lengths): (Vec<_>, Vec<_>, Vec<_>) =
            steps.iter().map(|step| (step.to.address, step.from.address, step.length)).collect();
        let how = CopyAttributes { source_order: sys::MEMCPY_SRC_ACCESS_ORDER_STREAM, ..Default::default() };
        // SAFETY: the caller's contract; the arrays have an entry for each step.
        let code = unsafe {
            batch(to.as_ptr(), from.as_ptr(), lengths.as_ptr(), steps.len(), &how, &0, 1, self.stream)
        };
        self.api.check("cuMemcpyBatchAsync", code)
    }

    fn record(&mut self) -> Result<()> {
        let mut event = self.free_events.pop().unwrap_or(0);
        // SAFETY: the first writes one handle; the event and the stream are this context's.
        unsafe {
            if event == 0 {
                call!(self.api, cuEventCreate(&mut event, sys::EVENT_DISABLE_TIMING))?;
            }
            call!(self.api, cuEventRecord(event, self.stream))
                .inspect_err(|_| self.free_events.push(event))?;
        }
        self.running.push_back(event);
        Ok(())
    }
}

impl Queue for Stream {
    type Mapping = Imported;

    fn staging(&self) -> u64 {
        self.staging
    }

    fn is_alive(&self) -> bool {
        self.api.still_holds(self.staging, self.staging_id)
    }

    fn can_gather(&mut self) -> bool {
        self.gather().is_some()
    }

    unsafe fn submit(&mut self, steps: &[Step], _follows: bool) -> Result<()> {
        let _scope = self.api.enter(self.context)?;
        // SAFETY: the caller's contract.
        unsafe {
            let started = self.launch(steps).and_then(|()| self.record());
            started.inspect_err(|_| _ = (self.api.cuStreamSynchronize)(self.stream))
        }
    }

    fn take_oldest(&mut self) -> Option<Result<()>> {
        let (event, _scope) = (*self.running.front()?, self.api.enter(self.context));
        // SAFETY: the event is this context's.
        let code = unsafe { (self.api.cuEventQuery)(event) };
        (code != sys::ERROR_NOT_READY).then(|| {
            self.free_events.extend(self.running.pop_front());
            self.api.check("a copy on the GPU has failed", code)
        })
    }

    fn import(&mut self, handle: &Handle, _length: u64) -> Result<Imported> {
        Imported::plain(self.api, self.context, handle)
    }

    fn import_chunk(&mut self, file: OwnedFd, length: u64) -> Result<Imported> {
        Imported::chunk(self.api, self.context, file, length)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some(_scope) = self.is_alive().then(|| self.api.enter(self.context)) else { return };
        // SAFETY: all of these are this context's, and nothing uses them any longer.
        unsafe {
            self.free_events.iter().for_each(|&event| _ = (self.api.cuEventDestroy_v2)(event));
            self.gather.take().flatten().into_iter().for_each(|gather| gather.destroy(self.api));
            if self.stream != 0 {
                (self.api.cuStreamDestroy_v2)(self.stream);
            }
            (self.api.cuMemFreeHost)(self.staging);
        }
    }
}
