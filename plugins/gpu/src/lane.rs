//! The copies of one of the runtime's contexts. They are gathered into batches, since a batch costs little
//! more than one copy, and pageable memory goes through pinned staging.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr};

use ucx_plugin_api::{Allocation, Error, Result, Staged, Status, Ticket, log};

use crate::cache::Cache;
use crate::detour::{self, Detours};
use crate::driver::{Handle, Mapping, Queue, Side, Step};
use crate::staging::{BLOCK, Staging};

/// A batch leaves without a poll at this many steps or staged bytes, so that the device works while more gather.
const FULL_STEPS: usize = 64;
const FULL_BYTES: usize = BLOCK / 2;

/// What is left to do when a batch has ended.
enum Duty<M> {
    GiveBack(u64),
    Deliver { staged: u64, to: u64, length: usize },
    Keep(#[expect(dead_code, reason = "dropping it may unmap")] Arc<M>),
}

struct Batch<M> {
    /// The first and the last.
    tickets: Option<(Ticket, Ticket)>,
    duties: Vec<Duty<M>>,
    /// Set for a direct copy that may tell whether detours pay.
    trial: Option<Instant>,
}

impl<M> Default for Batch<M> {
    fn default() -> Self {
        Self { tickets: None, duties: Vec::new(), trial: None }
    }
}

pub struct Lane<Q: Queue> {
    pub context: u64,
    pub device: u64,
    /// The latest copy that has failed.
    pub failed: Ticket,
    steps: Vec<Step>,
    /// What has to be in the staging before `steps` begin.
    first_legs: Vec<Step>,
    staged_bytes: usize,
    gathered: Batch<Q::Mapping>,
    running: VecDeque<Batch<Q::Mapping>>,
    /// An allocation that cannot be mapped is remembered as such.
    imports: Cache<Result<Arc<Q::Mapping>>>,
    detours: Detours,
    pub staging: Staging,
    // Dropped after the mappings.
    queue: Q,
}

fn pinned(address: u64) -> Side {
    Side { address, context: None }
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Side {
    pub(crate) fn plus(self, offset: usize) -> Self {
        Self { address: self.address + offset as u64, ..self }
    }
}

fn pieces(length: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..length).step_by(BLOCK).map(move |offset| (offset, BLOCK.min(length - offset)))
}

impl<Q: Queue> Lane<Q> {
    pub fn new(context: u64, device: u64, queue: Q, options: &crate::Options) -> Self {
        Self {
            context,
            device,
            failed: Ticket::default(),
            steps: Vec::new(),
            first_legs: Vec::new(),
            staged_bytes: 0,
            gathered: Batch::default(),
            running: VecDeque::new(),
            imports: Cache::new(options.cached_regions(), options.ipc_cache_size),
            detours: Detours::default(),
            staging: Staging::new(queue.staging(), options.staging_length()),
            queue,
        }
    }

    /// The oldest copy that has not ended.
    pub fn oldest(&self) -> Option<Ticket> {
        self.running.front().unwrap_or(&self.gathered).tickets.map(|(first, _)| first)
    }

    /// A context with copies under way is taken to be alive: destroying it would free their memory.
    pub fn is_alive(&self) -> bool {
        self.oldest().is_some() || self.queue.is_alive()
    }

    /// Starts what has gathered, and finishes what has ended.
    pub fn poll(&mut self) {
        self.submit();
        while !self.running.is_empty()
            && let Some(outcome) = self.queue.take_oldest()
            && let Some(batch) = self.running.pop_front()
        {
            self.finish(batch, outcome);
        }
    }

    /// # Safety
    /// Both sides stay valid until the ticket has ended.
    pub unsafe fn copy(&mut self, ticket: Ticket, step: Step) {
        self.add(ticket, step, None);
    }

    /// # Safety
    /// `from` is valid, and `to` stays so until the ticket has ended.
    pub unsafe fn store(&mut self, ticket: Ticket, to: Side, from: u64, length: usize) {
        for (offset, length) in pieces(length) {
            let to = to.plus(offset);
            // A message comes in fragments, which make one step.
            let continues = |last: &Step| last.from.context.is_none() && last.to.plus(last.length) == to;
            let end =
                self.steps.last().filter(|last| continues(last)).map(|last| last.from.plus(last.length));
            let end = end.filter(|end| self.staging.contains(end.address - 1));
            let end = end.filter(|end| self.staging.extend(end.address, length));
            let staged = end.map_or_else(|| self.wait_for_staging(length), |end| end.address);
            // SAFETY: the caller's contract, and the staging has just been set aside for this.
            unsafe { ptr::copy_nonoverlapping(pointer(from).add(offset), pointer(staged), length) };
            match self.steps.last_mut().filter(|_| end.is_some()) {
                Some(last) => {
                    last.length += length;
                    self.account(ticket, length);
                }
                None => {
                    self.add(ticket, Step { to, from: pinned(staged), length }, Some(Duty::GiveBack(staged)))
                }
            }
        }
    }

    /// # Safety
    /// Both sides stay valid until the ticket has ended.
    pub unsafe fn load(&mut self, ticket: Ticket, to: u64, from: Side, length: usize) {
        for (offset, length) in pieces(length) {
            let staged = self.wait_for_staging(length);
            let duty = Duty::Deliver { staged, to: to + offset as u64, length };
            self.add(ticket, Step { to: pinned(staged), from: from.plus(offset), length }, Some(duty));
        }
    }

    /// # Safety
    /// `from` stays valid until the ticket has ended.
    pub unsafe fn read_ahead(&mut self, ticket: Ticket, from: Side, length: usize) -> Option<Staged> {
        let length = length.min(BLOCK);
        let address = self.staging.lend(length)?;
        self.add(ticket, Step { to: pinned(address), from, length }, Some(Duty::GiveBack(address)));
        Some(Staged { ticket, address, length })
    }

    /// Like `copy`, between two processes' memory on this lane's device.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn copy_on_shared_device(&mut self, ticket: Ticket, step: Step) {
        let is_lone = self.oldest().is_none() && step.length <= detour::LONGEST;
        if !(if is_lone { self.detours.take() } else { step.length <= detour::LONGEST_IN_A_CROWD }) {
            self.gathered.trial = is_lone.then(Instant::now);
            return self.add(ticket, step, None);
        }
        for (offset, length) in pieces(step.length) {
            let staged = self.wait_for_staging(length);
            self.first_legs.push(Step { to: pinned(staged), from: step.from.plus(offset), length });
            let step = Step { to: step.to.plus(offset), from: pinned(staged), length };
            self.add(ticket, step, Some(Duty::GiveBack(staged)));
        }
    }

    /// A peer's allocation, mapped here.
    pub fn import(
        &mut self,
        peer: u64,
        allocation: &Allocation,
        handle: &Handle,
    ) -> Result<Arc<Q::Mapping>, Status> {
        let import = |lane: &mut Self| {
            let open = || {
                let mapping = lane.queue.import(handle, allocation.length).map(Arc::new);
                mapping.inspect_err(|error| log!(Diag, "{error}; that memory goes through the host"))
            };
            lane.imports.get(peer, allocation, open).as_ref().cloned().map_err(|error| error.status)
        };
        import(self).or_else(|status| {
            if status != Status::NO_MEMORY {
                return Err(status);
            }
            // The cache itself may be what has used the memory up.
            self.imports.clear();
            import(self)
        })
    }

    /// Keeps a mapping until every copy so far has ended.
    pub fn keep(&mut self, mapping: Arc<Q::Mapping>) {
        let last = if self.steps.is_empty() { self.running.back_mut() } else { Some(&mut self.gathered) };
        last.into_iter().for_each(|batch| batch.duties.push(Duty::Keep(mapping.clone())));
    }

    fn add(&mut self, ticket: Ticket, step: Step, duty: Option<Duty<Q::Mapping>>) {
        if !self.steps.is_empty() {
            self.gathered.trial = None;
        }
        self.steps.push(step);
        let staged_bytes = if duty.is_some() { step.length } else { 0 };
        self.gathered.duties.extend(duty);
        self.account(ticket, staged_bytes);
    }

    fn account(&mut self, ticket: Ticket, staged_bytes: usize) {
        self.gathered.tickets.get_or_insert((ticket, ticket)).1 = ticket;
        self.staged_bytes += staged_bytes;
        if self.staged_bytes >= FULL_BYTES || self.steps.len() >= FULL_STEPS {
            self.submit();
        }
    }

    /// Half of the staging is never lent, so it comes back when the device has done its work.
    fn wait_for_staging(&mut self, length: usize) -> u64 {
        loop {
            match self.staging.take(length) {
                Some(address) => return address,
                None => self.poll(),
            }
        }
    }

    fn submit(&mut self) {
        if self.steps.is_empty() {
            return;
        }
        let mut outcome = Ok(());
        if !self.first_legs.is_empty() {
            // SAFETY: as below; the next batch holds what this one needs.
            outcome = unsafe { self.queue.submit(&self.first_legs) };
            self.running.extend(
                outcome.is_ok().then(|| Batch { tickets: self.gathered.tickets, ..Batch::default() }),
            );
            self.first_legs.clear();
        }
        // SAFETY: whoever added a step has vouched for its memory, and the duties hold staging and mappings.
        let outcome = outcome.and_then(|()| unsafe { self.queue.submit(&self.steps) });
        self.steps.clear();
        self.staged_bytes = 0;
        let batch = mem::take(&mut self.gathered);
        match outcome {
            Ok(()) => self.running.push_back(batch),
            Err(error) => {
                // Earlier batches may be using the same staging or mapping.
                while !self.running.is_empty() {
                    self.poll();
                }
                self.finish(batch, Err(error));
            }
        }
    }

    fn finish(&mut self, batch: Batch<Q::Mapping>, outcome: Result<(), Error>) {
        if let (Err(error), Some((_, last))) = (&outcome, batch.tickets) {
            log!(Error, "{error}");
            self.failed = self.failed.max(last);
        }
        if let Some(start) = batch.trial {
            self.detours.record(start.elapsed());
        }
        for duty in batch.duties {
            match duty {
                Duty::GiveBack(staged) => self.staging.give_back(staged),
                Duty::Deliver { staged, to, length } => {
                    if outcome.is_ok() {
                        // SAFETY: `load`'s caller keeps the destination valid until now.
                        unsafe { ptr::copy_nonoverlapping(pointer(staged), pointer(to), length) };
                    }
                    self.staging.give_back(staged);
                }
                Duty::Keep(_) => {}
            }
        }
    }
}

impl<Q: Queue> Drop for Lane<Q> {
    fn drop(&mut self) {
        while self.oldest().is_some() {
            self.poll();
        }
    }
}

/// Where a range of a peer's allocation lies in its mapping, if all of it does.
pub fn locate(mapping: &impl Mapping, offset: u64, length: usize) -> Option<Side> {
    (offset.checked_add(length as u64)? <= mapping.length()).then(|| mapping.start().plus(offset as usize))
}
