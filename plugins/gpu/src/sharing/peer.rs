//! One context's dealings with one owner's server: the requests that wait for it, and the mappings that it may outdate.
//!
//! Requests that cannot be mapped go in rounds. The bytes of puts are copied to the area, the server does its copies, and
//! the bytes of gets are copied out. Only this side touches the program's memory, so a request can be given up at any time.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ucx_plugin_api::{Allocation, Copies, Direction, Relay, Status, log};

use super::access::{Access, Accesses};
use super::area::Area;
use super::channel::{Channel, Piece, topic, verdict};
use super::key::Key;
use super::request::{Request, Requests};
use crate::batching::{self, Batching};
use crate::driver::{Driver, Mapping, Queue, Step};
use crate::lane::Lane;
use crate::lanes::Lanes;

const LEAST_AREA: usize = 2 << 20;
/// A piece is aligned in the area as it is in the owner's memory, which lets a kernel copy whole words.
const ALIGNMENT: usize = 16;
const CHECKED_AT_ONCE: usize = 4096;
/// Where nobody can be asked, a mapping goes when it has not been used for this many sweeps.
const UNUSED_SWEEPS: u32 = 10;

/// What must not be dropped under the lock.
pub type Garbage = Vec<Box<dyn Send>>;

type Mapped<D> = <<D as Driver>::Queue as Queue>::Mapping;

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Opening,
    Filling(Copies),
    Asking,
    Draining(Copies),
}

/// Steps of one request, and the chunks that they lie in.
struct Plan<D: Driver> {
    relay: Relay,
    steps: Vec<Step>,
    chunks: Vec<Arc<Mapped<D>>>,
}

pub struct Peer<D: Driver> {
    /// They own its plain allocations and its chunks in the lane's cache.
    process: u64,
    server: u64,
    context: u64,
    /// `None` if the server is out of reach, or gone.
    channel: Option<Channel>,

    queue: VecDeque<Relay>,
    /// Steps to and from chunks. They wait while more chunks are being mapped, so as to leave as one batch.
    planned: Vec<Plan<D>>,
    planned_steps: usize,
    batching: Batching,
    phase: Phase,
    round: Vec<(Relay, Piece)>,
    area: Option<Area<D>>,
    /// Each is cleared by the first refusal.
    may_map_chunks: bool,
    may_stage_on_device: bool,

    epoch: u64,
    is_checking: bool,
    next_to_check: u64,
    freed: Vec<[u64; 2]>,
    /// Sweeps until mappings go that are unused since that time.
    expiry: (u32, u64),
    garbage: Garbage,
}

impl<D: Driver> Peer<D> {
    pub fn connect(key: &Key, context: u64) -> Self {
        let complain = |error: &_| log!(Diag, "cannot reach the process that owns some GPU memory: {error}");
        Self {
            process: key.process,
            server: key.server,
            context,
            channel: Channel::connect(key.server).inspect_err(complain).ok(),
            queue: VecDeque::new(),
            planned: Vec::new(),
            planned_steps: 0,
            batching: Batching::default(),
            phase: Phase::Idle,
            round: Vec::new(),
            area: None,
            may_map_chunks: true,
            may_stage_on_device: true,
            epoch: 0,
            is_checking: false,
            next_to_check: 0,
            freed: Vec::new(),
            expiry: (UNUSED_SWEEPS, 0),
            garbage: Garbage::new(),
        }
    }

    pub fn is(&self, key: &Key, context: u64) -> bool {
        (self.process, self.server, self.context) == (key.process, key.server, context)
    }

    /// # Safety
    /// The near side stays valid until the request has been removed and its copies have ended.
    pub unsafe fn add(
        &mut self,
        lanes: &mut Lanes<D>,
        requests: &mut Requests,
        key: &Key,
        accesses: Accesses<'_>,
    ) -> Result<Relay, Status> {
        self.channel.as_ref().ok_or(Status::UNREACHABLE)?;
        let has_chunks = key.epoch != 0 && self.may_map_chunks;
        if !has_chunks && self.area.is_none() {
            self.prepare_area(lanes, accesses.first.length)?;
        }
        self.note_epoch(lanes, key.epoch);
        // SAFETY: the caller's contract.
        let relay = unsafe { requests.add(key, accesses) };
        self.queue.push_back(relay);
        if has_chunks && matches!(self.phase, Phase::Idle) {
            self.copy_chunks(lanes, requests);
        }
        Ok(relay)
    }

    pub fn advance(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests) {
        match self.phase {
            Phase::Opening | Phase::Asking => self.receive(lanes, requests),
            Phase::Filling(copies) => match copies.outcome(lanes.progress()) {
                Some(Ok(())) => self.ask(requests),
                Some(Err(status)) => self.fail_round(requests, status),
                None => {}
            },
            Phase::Draining(copies) if copies.outcome(lanes.progress()).is_none() => {}
            Phase::Idle | Phase::Draining(_) => {
                self.phase = Phase::Idle;
                self.copy_chunks(lanes, requests);
                if matches!(self.phase, Phase::Idle)
                    && !self.queue.is_empty()
                    && self.batching.may_leave(self.queue.len())
                {
                    self.begin_round(lanes, requests);
                }
            }
        }
    }

    fn send(&mut self, requests: &mut Requests, words: impl IntoIterator<Item = u64>, has_area: bool) {
        let file = self.area.as_ref().filter(|_| has_area).and_then(|area| area.describe().1);
        if self.channel.as_ref().is_none_or(|channel| channel.send(words, file).is_err()) {
            self.lose(requests);
        }
    }

    fn receive(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests) {
        while let Some(received) = self.channel.as_mut().and_then(|channel| channel.receive().transpose()) {
            let Ok((words, file)) = received else { return self.lose(requests) };
            match (&words[..], self.phase) {
                (&[topic::COPY, verdict, ref refused @ ..], Phase::Asking) => {
                    self.end_round(lanes, requests, verdict, refused)
                }
                (&[topic::OPEN, ref chunk @ ..], Phase::Opening) => {
                    self.map_chunk(lanes, requests, chunk, file)
                }
                (&[topic::CHECK, epoch, ref freed @ ..], _) => {
                    self.note_epoch(lanes, epoch);
                    self.freed.extend(freed.as_chunks().0);
                    self.is_checking = false;
                }
                _ => self.lose(requests),
            }
        }
    }

    /// The server has gone, and so has all that its process had allocated.
    fn lose(&mut self, requests: &mut Requests) {
        self.queue.drain(..).for_each(|relay| requests.fail(relay, Status::CONNECTION_RESET));
        (self.channel, self.expiry) = (None, (0, u64::MAX));
        self.phase = match self.phase {
            Phase::Filling(copies) | Phase::Draining(copies) => Phase::Draining(copies),
            _ => Phase::Idle,
        };
    }

    fn note_epoch(&mut self, lanes: &mut Lanes<D>, epoch: u64) {
        if epoch > self.epoch {
            self.epoch = epoch;
            let lane = lanes.iter_mut().find(|lane| lane.context == self.context);
            self.garbage.push(Box::new(lane.map(|lane| lane.imports.take_unused(self.server, u64::MAX))));
        }
    }

    fn copy_chunks(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests) {
        self.plan_chunks(lanes, requests);
        if matches!(self.phase, Phase::Opening) && self.planned_steps < batching::FULL {
            return;
        }
        self.planned_steps = 0;
        for Plan { relay, steps, chunks } in self.planned.drain(..) {
            let Some(request) = requests.get_mut(relay) else { continue };
            request.planned -= 1;
            // SAFETY: the steps lie in the chunks, which are kept.
            unsafe { request.start(lanes, self.context, steps) };
            if let Some(lane) = lanes.iter_mut().find(|lane| lane.context == self.context) {
                chunks.into_iter().for_each(|chunk| lane.keep(chunk));
            }
        }
    }

    /// Takes the first requests for as long as their chunks are mapped, and asks for the first that is not.
    fn plan_chunks(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests) {
        while let Some(&relay) = self.queue.front() {
            let Some(request) = requests.waiting(relay) else {
                self.queue.pop_front();
                continue;
            };
            if !(request.has_chunks && self.may_map_chunks) {
                return;
            }
            let plan = lanes.open(self.context).ok().map(|(lane, ..)| self.plan(lane, relay, request));
            if let Some(plan) = plan.filter(|plan| !plan.steps.is_empty()) {
                request.planned += 1;
                self.planned_steps += plan.steps.len();
                self.planned.push(plan);
            }
            if request.is_waiting() {
                self.phase = Phase::Opening;
                let question = [topic::OPEN, request.lease, request.access.remote];
                return self.send(requests, question, false);
            }
        }
    }

    fn plan(&self, lane: &mut Lane<D::Queue>, relay: Relay, request: &mut Request) -> Plan<D> {
        let (mut steps, mut chunks) = (Vec::with_capacity(request.remainder().size_hint().0), Vec::new());
        while request.is_waiting()
            && let Some((base, Ok(chunk))) = lane.imports.find(self.server, request.access.remote)
        {
            while request.is_waiting()
                && let offset = request.access.remote.wrapping_sub(base)
                && offset < chunk.length()
            {
                let length = request.access.length.min((chunk.length() - offset) as usize);
                steps.push(request.access.step(chunk.start().plus(offset as usize), length));
                request.skip(length);
            }
            chunks.push(chunk.clone());
        }
        Plan { relay, steps, chunks }
    }

    fn map_chunk(
        &mut self,
        lanes: &mut Lanes<D>,
        requests: &mut Requests,
        chunk: &[u64],
        mut file: Option<OwnedFd>,
    ) {
        self.phase = Phase::Idle;
        let &[epoch, base, length] = chunk else {
            // If the lease has ended, the round says so.
            let first = self.queue.front().and_then(|&relay| requests.waiting(relay));
            return first.into_iter().for_each(|request| request.has_chunks = false);
        };
        self.note_epoch(lanes, epoch);
        if epoch == self.epoch {
            let chunk = Allocation { id: epoch, base, length, ..Allocation::default() };
            let open =
                |queue: &mut D::Queue| queue.import_chunk(file.take().ok_or(Status::EXCEEDS_LIMIT)?, length);
            self.may_map_chunks = lanes
                .open(self.context)
                .and_then(|(lane, ..)| lane.import(self.server, &chunk, open))
                .is_ok();
            self.copy_chunks(lanes, requests);
        }
    }

    /// Sees to an area, which grows with the rounds. No copy uses the old one.
    fn prepare_area(&mut self, lanes: &Lanes<D>, wanted: usize) -> Result<(), Status> {
        let (setup, old) = (&lanes.setup, self.area.take_if(|area| !area.is_alive()));
        let length =
            wanted.min(setup.options.ipc_staging).clamp(LEAST_AREA, 1 << 30).next_multiple_of(LEAST_AREA);
        let length = length.next_power_of_two().min(setup.options.ipc_staging.max(length));
        self.garbage.extend(old.map(|old| Box::new(old) as _));
        if self.may_stage_on_device && self.area.as_ref().is_none_or(|area| area.length() < length) {
            match Area::on_device(setup, self.context, length) {
                Ok(area) => self.garbage.extend(self.area.replace(area).map(|old| Box::new(old) as _)),
                Err(error) => {
                    log!(Diag, "{error}; copies with a peer's GPU memory get no more room on the device");
                    self.may_stage_on_device = false;
                }
            }
        }
        if self.area.is_none() {
            let area = Area::on_host(setup, self.context, setup.options.staging_length());
            self.area = Some(area.inspect_err(|error| log!(Diag, "{error}")).map_err(|error| error.status)?);
        }
        Ok(())
    }

    fn begin_round(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests) {
        let staged = self.queue.iter().filter_map(|&relay| Some((relay, requests.get(relay)?)));
        let staged: Vec<_> = staged
            .filter(|(_, request)| request.is_waiting() && !(request.has_chunks && self.may_map_chunks))
            .flat_map(|(relay, request)| {
                request.remainder().map(move |access| (relay, request.lease, access))
            })
            .take(batching::FULL)
            .collect();
        let wanted = staged.iter().fold(0, |sum: usize, (.., access)| sum.saturating_add(access.length));
        let prepared = self.prepare_area(lanes, wanted);
        let (Ok(()), Some(area)) = (prepared, &self.area) else {
            return staged.iter().for_each(|&(relay, ..)| requests.fail(relay, Status::NO_MEMORY));
        };
        let (mut offset, mut copies) = (0, Copies::default());
        for run in staged.chunk_by(|one, other| one.0 == other.0) {
            let mut puts = Vec::new();
            for &(relay, lease, access @ Access { direction, remote, length, .. }) in run {
                offset += (remote as usize).wrapping_sub(offset) % ALIGNMENT;
                let (length, is_put) =
                    (length.min(area.length().saturating_sub(offset)), direction == Direction::ToPeer);
                if length == 0 {
                    break;
                }
                puts.extend(is_put.then(|| access.step(area.start().plus(offset), length)));
                self.round.push((relay, [lease, remote, offset as u64, length as u64, is_put.into()]));
                offset += length;
            }
            if let Some(request) = requests.waiting(run[0].0).filter(|_| !puts.is_empty()) {
                // SAFETY: the pieces lie in the area, which is not replaced before the round has ended.
                copies.add(unsafe { request.start(lanes, self.context, puts) });
            }
        }
        self.phase = Phase::Filling(copies);
        self.advance(lanes, requests);
    }

    fn ask(&mut self, requests: &mut Requests) {
        self.round.retain(|&(relay, _)| requests.waiting(relay).is_some());
        let area = self.area.iter().flat_map(|area| area.describe().0);
        let words: Vec<_> = [topic::COPY]
            .into_iter()
            .chain(area)
            .chain(self.round.iter().flat_map(|piece| piece.1))
            .collect();
        self.phase = Phase::Asking;
        self.send(requests, words, true);
    }

    fn fail_round(&mut self, requests: &mut Requests, status: Status) {
        self.round.drain(..).for_each(|(relay, _)| requests.fail(relay, status));
        self.phase = Phase::Idle;
    }

    fn end_round(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests, verdict: u64, refused: &[u64]) {
        let start = match (verdict, &self.area) {
            (verdict::COPIED, Some(area)) => area.start(),
            (verdict::OUT_OF_REACH, Some(Area::Device(_))) => {
                self.garbage.push(Box::new(self.area.take()));
                (self.may_stage_on_device, self.phase) = (false, Phase::Idle);
                return self.round.clear();
            }
            _ => return self.fail_round(requests, Status::IO_ERROR),
        };
        let refused = refused.iter().filter_map(|&number| self.round.get(number as usize));
        refused.for_each(|&(relay, _)| requests.fail(relay, Status::INVALID_ADDR));
        let mut copies = Copies::default();
        for run in self.round.chunk_by(|one, other| one.0 == other.0) {
            let Some(request) = requests.waiting(run[0].0) else { continue };
            let mut gets = Vec::new();
            for &(_, [_, _, offset, length, is_put]) in run {
                gets.extend(
                    (is_put == 0).then(|| request.access.step(start.plus(offset as usize), length as usize)),
                );
                request.skip(length as usize);
            }
            if !gets.is_empty() {
                // SAFETY: as in `begin_round`.
                copies.add(unsafe { request.start(lanes, self.context, gets) });
            }
        }
        self.round.clear();
        self.phase = Phase::Draining(copies);
    }

    /// Takes out the mappings of what the owner has freed, and asks again. Returns whether the peer is still needed.
    pub fn sweep(&mut self, lanes: &mut Lanes<D>, requests: &mut Requests, garbage: &mut Garbage) -> bool {
        self.receive(lanes, requests);
        garbage.append(&mut self.garbage);
        let is_copying = !self.planned.is_empty()
            || matches!(self.phase, Phase::Draining(copies) if copies.outcome(lanes.progress()).is_none());
        let Some(lane) = lanes.iter_mut().find(|lane| lane.context == self.context) else {
            return self.channel.is_some();
        };
        let imports = &mut lane.imports;
        garbage.extend(self.freed.drain(..).map(|freed| Box::new(imports.take(self.process, freed)) as _));
        if self.channel.is_none() {
            let (left, since) = self.expiry;
            self.expiry = left.checked_sub(1).map_or((UNUSED_SWEEPS, imports.now()), |left| (left, since));
            if left > 0 {
                return true;
            }
            garbage.extend(
                [self.process, self.server].map(|owner| Box::new(imports.take_unused(owner, since)) as _),
            );
            return is_copying || imports.list(self.process, 0).next().is_some();
        }
        let mapped: Vec<_> = imports.list(self.process, self.next_to_check).take(CHECKED_AT_ONCE).collect();
        let has_any =
            self.next_to_check != 0 || !mapped.is_empty() || imports.list(self.server, 0).next().is_some();
        if has_any && !mem::replace(&mut self.is_checking, true) {
            self.next_to_check = mapped.get(CHECKED_AT_ONCE - 1).map_or(0, |last| last[0]);
            self.send(requests, [topic::CHECK].into_iter().chain(mapped.into_iter().flatten()), false);
        }
        true
    }
}
