//! The copies of one of the runtime's contexts. They are gathered into batches, since a batch costs little
//! more than one copy, and pageable memory goes through pinned staging.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr};

use ucx_plugin_api::{Allocation, Error, Result, Staged, Status, Ticket, log};

use crate::batching::{self, Batching};
use crate::bounce::{self, Bounce};
use crate::cache::Cache;
use crate::driver::{Driver, Queue, Side, Step};
use crate::staging::{BLOCK, Staging};

/// A batch leaves without a poll at this many staged steps or bytes, so that the device works while more gather.
const FULL_STEPS: usize = 64;
const FULL_BYTES: usize = BLOCK / 2;
/// Below this length, asking whether memory is pinned saves less than it costs.
const WORTH_ASKING: usize = 16 << 10;

/// What is left to do when a batch has ended.
enum Duty<M> {
    GiveBack(u64),
    Deliver { staged: u64, to: u64, length: usize },
    Keep(Arc<M>),
}

struct Batch<M> {
    /// The first and the last.
    tickets: Option<(Ticket, Ticket)>,
    duties: Vec<Duty<M>>,
    /// Set for a direct copy that may tell whether bouncing pays.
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
    /// Those between two processes' memory on this device.
    shared_steps: Vec<Step>,
    /// How many copies have gathered, merged or not; how many of them are staged, and their bytes.
    count: usize,
    staged: (usize, usize),
    batching: Batching,
    gathered: Batch<Q::Mapping>,
    running: VecDeque<Batch<Q::Mapping>>,
    /// An allocation that cannot be mapped is remembered as such.
    pub imports: Cache<Result<Arc<Q::Mapping>>>,
    bounce: Bounce,
    pub staging: Staging,
    // Dropped after the mappings.
    queue: Q,
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Makes adjacent steps one.
#[inline]
fn append(steps: &mut Vec<Step>, step: Step) {
    let is_whole = step.to.base != 0 && step.from.base != 0;
    match steps.last_mut() {
        Some(last)
            if is_whole
                && (last.to.plus(last.length), last.from.plus(last.length)) == (step.to, step.from) =>
        {
            last.length += step.length
        }
        _ => steps.push(step),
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
            shared_steps: Vec::new(),
            count: 0,
            staged: (0, 0),
            batching: Batching::default(),
            gathered: Batch::default(),
            running: VecDeque::new(),
            imports: Cache::new(options.cached_regions(), options.ipc_cache_size),
            bounce: Bounce::default(),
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
        if self.batching.may_leave(self.count) {
            self.submit();
        }
        while !self.running.is_empty()
            && let Some(outcome) = self.queue.take_oldest()
            && let Some(batch) = self.running.pop_front()
        {
            self.finish(batch, outcome);
        }
    }

    /// Either side may be pageable host memory. `far_device` is that of a side that another process uses too.
    ///
    /// # Safety
    /// Both sides stay valid until the ticket has ended.
    pub unsafe fn copy(
        &mut self,
        driver: &impl Driver,
        ticket: Ticket,
        steps: impl IntoIterator<Item = Step>,
        far_device: Option<u64>,
    ) {
        for step @ Step { to, from, length } in steps {
            let is_pinned = |side: Side| length >= WORTH_ASKING && driver.is_pinned(side.address, length);
            // SAFETY: the caller's contract.
            unsafe {
                match (to.context, from.context) {
                    (Some(_), Some(_)) if far_device == Some(self.device) => {
                        append(&mut self.shared_steps, step);
                        self.account(ticket, (0, 0));
                    }
                    (None, None) => ptr::copy(pointer(from.address), pointer(to.address), length),
                    (_, None) if !is_pinned(from) => self.store(ticket, to, from.address, length),
                    (None, _) if !is_pinned(to) => self.load(ticket, to.address, from, length),
                    _ => self.add(ticket, step, None),
                }
            }
        }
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
                    self.account(ticket, (0, length));
                }
                None => self.add(
                    ticket,
                    Step { to, from: Side::host(staged), length },
                    Some(Duty::GiveBack(staged)),
                ),
            }
        }
    }

    /// # Safety
    /// Both sides stay valid until the ticket has ended.
    unsafe fn load(&mut self, ticket: Ticket, to: u64, from: Side, length: usize) {
        for (offset, length) in pieces(length) {
            let staged = self.wait_for_staging(length);
            let duty = Duty::Deliver { staged, to: to + offset as u64, length };
            self.add(ticket, Step { to: Side::host(staged), from: from.plus(offset), length }, Some(duty));
        }
    }

    /// # Safety
    /// `from` stays valid until the ticket has ended.
    pub unsafe fn read_ahead(&mut self, ticket: Ticket, from: Side, length: usize) -> Option<Staged> {
        let length = length.min(BLOCK);
        let address = self.staging.lend(length)?;
        self.add(ticket, Step { to: Side::host(address), from, length }, Some(Duty::GiveBack(address)));
        Some(Staged { ticket, address, length })
    }

    /// A peer's allocation, which `open` maps unless that has been tried before.
    pub fn import(
        &mut self,
        owner: u64,
        allocation: &Allocation,
        mut open: impl FnMut(&mut Q) -> Result<Q::Mapping>,
    ) -> Result<Arc<Q::Mapping>, Status> {
        let mut import = |lane: &mut Self| {
            let complain = |error: &_| log!(Diag, "{error}; that memory is not mapped");
            let open = || open(&mut lane.queue).map(Arc::new).inspect_err(complain);
            lane.imports.get(owner, allocation, open).as_ref().cloned().map_err(|error| error.status)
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
        let last = if self.count == 0 { self.running.back_mut() } else { Some(&mut self.gathered) };
        if let Some(Batch { duties, .. }) = last
            && !matches!(duties.last(), Some(Duty::Keep(kept)) if Arc::ptr_eq(kept, &mapping))
        {
            duties.push(Duty::Keep(mapping));
        }
    }

    fn add(&mut self, ticket: Ticket, step: Step, duty: Option<Duty<Q::Mapping>>) {
        append(&mut self.steps, step);
        let staged = if duty.is_some() { (1, step.length) } else { (0, 0) };
        self.gathered.duties.extend(duty);
        self.account(ticket, staged);
    }

    #[inline]
    fn account(&mut self, ticket: Ticket, (steps, bytes): (usize, usize)) {
        self.gathered.tickets.get_or_insert((ticket, ticket)).1 = ticket;
        (self.count, self.staged) = (self.count + 1, (self.staged.0 + steps, self.staged.1 + bytes));
        if self.staged.0 >= FULL_STEPS || self.staged.1 >= FULL_BYTES || self.count >= batching::FULL {
            self.submit();
        }
    }

    /// Adds the shared steps to the others, by way of the staging where that pays. Returns what has to be there first.
    fn route_shared_steps(&mut self) -> Vec<Step> {
        let is_lone = self.count == 1 && self.running.is_empty();
        let longest = match self.shared_steps[..] {
            [step] if is_lone && step.length <= bounce::LONGEST => {
                self.gathered.trial = (!self.bounce.take()).then(Instant::now);
                if self.gathered.trial.is_some() { 0 } else { step.length }
            }
            _ if self.shared_steps.len() >= bounce::WORTH_A_TURN && self.queue.can_gather() => 0,
            _ => bounce::LONGEST_IN_A_BATCH,
        };
        let mut first_legs = Vec::new();
        if longest == 0 && self.steps.is_empty() {
            mem::swap(&mut self.steps, &mut self.shared_steps);
        }
        for mut step in self.shared_steps.drain(..) {
            while (1..=longest).contains(&step.length)
                && let length = step.length.min(BLOCK)
                && let Some(staged) = self.staging.take(length)
            {
                first_legs.push(Step { to: Side::host(staged), from: step.from, length });
                self.steps.push(Step { to: step.to, from: Side::host(staged), length });
                self.gathered.duties.push(Duty::GiveBack(staged));
                step = Step {
                    to: step.to.plus(length),
                    from: step.from.plus(length),
                    length: step.length - length,
                };
            }
            self.steps.extend((step.length > 0).then_some(step));
        }
        first_legs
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

    #[inline(never)]
    fn submit(&mut self) {
        if self.count == 0 {
            return;
        }
        let (first_legs, mut outcome) = (self.route_shared_steps(), Ok(()));
        if !first_legs.is_empty() {
            // SAFETY: as below; the next batch holds what this one needs.
            outcome = unsafe { self.queue.submit(&first_legs, false) };
            self.running.extend(
                outcome.is_ok().then(|| Batch { tickets: self.gathered.tickets, ..Batch::default() }),
            );
        }
        // SAFETY: whoever added a step has vouched for its memory, and the duties hold staging and mappings.
        let outcome =
            outcome.and_then(|()| unsafe { self.queue.submit(&self.steps, !first_legs.is_empty()) });
        self.steps.clear();
        (self.count, self.staged) = (0, (0, 0));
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
            self.bounce.record(start.elapsed());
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
