//! Copies by the devices' engines. HSA has no streams: each copy has a signal, and they run in any order.

use std::collections::VecDeque;
use std::{hint, ptr};

use ucx_gpu::{Handle, Mapping, Queue, Side, Step};
use ucx_plugin_api::{Error, Result, Status, fail};

use crate::runtime::{Machine, Runtime};
use crate::sys::*;

/// A signal's value while its copy runs. The end of the copy makes it zero, and a failure negative.
const RUNNING: i64 = 1;

/// Where the platform lacks atomics, engines store a signal's next value, so copies cannot share one.
#[derive(Default)]
struct Batch {
    /// Those that have not been seen to end.
    signals: Vec<Signal>,
    has_failed: bool,
}

pub struct HsaQueue {
    runtime: &'static Runtime,
    machine: &'static Machine,
    agent: Agent,
    staging: Address,
    batches: VecDeque<Batch>,
    free_signals: Vec<Signal>,
}

impl HsaQueue {
    pub fn new(runtime: &'static Runtime, agent: Agent, staging_length: usize) -> Result<Self> {
        let machine = runtime.machine()?;
        let staging = runtime.allocate(machine.host_pool, staging_length, &[agent])?;
        Ok(Self { runtime, machine, agent, staging, batches: VecDeque::new(), free_signals: Vec::new() })
    }

    fn value(&self, signal: Signal) -> i64 {
        // SAFETY: the signal is ours.
        unsafe { (self.runtime.load.hsa_signal_load_scacquire)(signal) }
    }

    fn wait(&self, signal: Signal) {
        while self.value(signal) == RUNNING {
            hint::spin_loop();
        }
    }

    fn take_signal(&mut self) -> Result<Signal> {
        let mut signal = self.free_signals.pop().unwrap_or(0);
        // SAFETY: a free signal is ours and unused, and a new one needs no list of consumers.
        unsafe {
            if signal == 0 {
                let code = (self.runtime.calls.hsa_signal_create)(RUNNING, 0, ptr::null(), &mut signal);
                return self.runtime.check("make a signal", code).map(|()| signal);
            }
            (self.runtime.store.hsa_signal_store_relaxed)(signal, RUNNING);
        }
        Ok(signal)
    }

    /// The runtime may have either side's device do a copy, so each must reach the other's memory.
    fn connect(&self, to: Side, from: Side) -> bool {
        let (Some(one), Some(other)) = (to.context, from.context) else { return true };
        let open = |side: Side, owner, agent| {
            self.machine.gpu(owner).is_some_and(|gpu| self.runtime.can_reach(agent, gpu.pool))
                && self.runtime.allow(side.address, &[agent]).is_ok()
        };
        one == other || (open(to, one, other) && open(from, other, one))
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn start(&mut self, step: Step, batch: &mut Batch) -> Result<()> {
        let Step { to, from, length } = step;
        let (runtime, cpu) = (self.runtime, self.machine.cpu);
        if !self.connect(to, from) {
            // SAFETY: the caller's contract. The runtime takes this copy through the host, and waits for it.
            let code = unsafe { (runtime.calls.hsa_memory_copy)(to.address, from.address, length) };
            return runtime.check("copy between two devices", code);
        }
        let (signal, agent) = (self.take_signal()?, |side: Side| side.context.unwrap_or(cpu));
        let copy = runtime.calls.hsa_amd_memory_async_copy;
        // SAFETY: the caller's contract, and the agents can reach both sides.
        let code =
            unsafe { copy(to.address, agent(to), from.address, agent(from), length, 0, ptr::null(), signal) };
        runtime.check("start a copy", code).inspect_err(|_| self.free_signals.push(signal))?;
        batch.signals.push(signal);
        Ok(())
    }
}

impl Queue for HsaQueue {
    type Mapping = Import;

    fn staging(&self) -> u64 {
        self.staging
    }

    fn is_alive(&self) -> bool {
        true
    }

    unsafe fn submit(&mut self, steps: &[Step], follows: bool) -> Result<()> {
        let last = self.batches.back().filter(|_| follows);
        last.iter().flat_map(|batch| &batch.signals).for_each(|&signal| self.wait(signal));
        let mut batch = Batch::default();
        // SAFETY: the caller's contract.
        let started = steps.iter().try_for_each(|&step| unsafe { self.start(step, &mut batch) });
        if started.is_ok() {
            self.batches.push_back(batch);
        } else {
            batch.signals.iter().for_each(|&signal| self.wait(signal));
            self.free_signals.extend(batch.signals);
        }
        started
    }

    fn take_oldest(&mut self) -> Option<Result<()>> {
        while let Some(&signal) = self.batches.front()?.signals.last() {
            let value = Some(self.value(signal)).filter(|&value| value != RUNNING)?;
            self.batches[0].has_failed |= value != 0;
            self.free_signals.extend(self.batches[0].signals.pop());
        }
        let failure = || Err(Error::new(Status::IO_ERROR, "a ROCm device has failed a copy"));
        self.batches.pop_front().map(|batch| if batch.has_failed { failure() } else { Ok(()) })
    }

    fn import(&mut self, handle: &Handle, length: u64) -> Result<Import> {
        let (runtime, handle, mut address) = (self.runtime, handle.map(|word| word as u32), 0);
        // SAFETY: the driver checks the handle, and the call writes one address.
        let code = unsafe {
            (runtime.calls.hsa_amd_ipc_memory_attach)(&handle, length as usize, 1, &self.agent, &mut address)
        };
        runtime.check("map a peer's device memory", code)?;
        let import =
            Import { runtime, start: Side { address, context: Some(self.agent), base: address }, length };
        // The runtime takes the length on trust, and a copy past the real end would abort the process.
        let last = runtime.pointer_info(address.wrapping_add(length).wrapping_sub(1));
        if last.is_none_or(|last| last.kind == HSA_EXT_POINTER_TYPE_UNKNOWN || last.base != address) {
            fail!(OUT_OF_RANGE, "a peer's device memory is shorter than the {length} bytes that it claims");
        }
        Ok(import)
    }
}

impl Drop for HsaQueue {
    fn drop(&mut self) {
        // SAFETY: no batch is left, so nothing uses the signals or the staging.
        unsafe {
            self.free_signals.iter().for_each(|&signal| _ = (self.runtime.calls.hsa_signal_destroy)(signal));
            self.runtime.free(self.staging);
        }
    }
}

/// A peer's allocation, which only its queue's agent can reach.
pub struct Import {
    runtime: &'static Runtime,
    start: Side,
    length: u64,
}

impl Mapping for Import {
    fn start(&self) -> Side {
        self.start
    }

    fn length(&self) -> u64 {
        self.length
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: the address came from an attach, and copies hold the mapping until they end.
        unsafe { (self.runtime.calls.hsa_amd_ipc_memory_detach)(self.start.address) };
    }
}
