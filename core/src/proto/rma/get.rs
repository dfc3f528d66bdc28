//! Short gets from the private memory of a peer on this host.
//!
//! The peer's answer is quickest, so it is asked for as many as its ring holds. The rest of a burst wait here, and while
//! no answer comes this side reads them itself, many with one system call. Nothing is claimed: if the peer turns out to
//! be away, this side also reads what it has asked for, and the late answers are dropped.

use std::collections::VecDeque;

use ucx_plugin_api::Status;

use super::put::Puts;
use crate::endpoint::{EndpointId, Io, LinkId, PerEndpoint, to_word};
use crate::memory::Span;
use crate::proto::transfer::{Movers, Source, TransferId, Transfers, can_read, read_directly};
use crate::wire::header::Header;

/// Up to this length, sharing the copy with a peer that is at work gains less than agreeing on it costs.
pub const SHORT_GET: usize = 64 << 10;
/// So much is asked for at a time. A peer whose answers found no room would fall asleep.
const WINDOW: usize = 384 << 10;
/// A get counts as at least this much of the window, which keeps questions to half of the ring's slots.
const LEAST_COST: usize = 3 << 10;
/// Pinning its pages costs a shorter get more than the wait for a peer that is at work.
const WORTH_READING: usize = 8 << 10;
/// How much is read at a time beside a peer that is at work, whose answers wait meanwhile, and with the peer away.
const BATCH: [usize; 2] = [WINDOW / 3, 4 * WINDOW];

#[derive(Clone, Copy)]
struct Get {
    transfer: TransferId,
    from: Source,
}

impl Get {
    /// Empty once the get has ended.
    fn buffer(self, transfers: &Transfers) -> Span {
        transfers.get(self.transfer).and_then(|it| it.buffer().contiguous()).unwrap_or(Span::EMPTY)
    }

    fn question(self, transfers: &Transfers) -> Header {
        self.from.request(to_word(self.transfer), 0..self.buffer(transfers).len(), None, 0)
    }
}

struct Asked {
    get: Get,
    /// How many writes have to be carried out before it.
    follows: u64,
    has_seen_a_tick: bool,
}

#[derive(Default)]
struct Burst {
    unasked: VecDeque<Get>,
    /// How many frames had come from the peer at the last call.
    heard: u32,
}

#[derive(Default)]
pub struct Gets {
    asked: VecDeque<Asked>,
    bursts: PerEndpoint<Burst>,
}

/// Whether a get of this length may be asked for, with so many accesses unanswered.
#[inline(always)]
pub fn fits_window(unanswered: usize, length: usize) -> bool {
    unanswered * length.max(LEAST_COST) < WINDOW
}

impl Gets {
    #[inline]
    pub(super) fn note_asked(
        &mut self,
        transfers: &Transfers,
        transfer: TransferId,
        from: Source,
        follows: u64,
    ) {
        while self.asked.pop_front_if(|it| transfers.get(it.get.transfer).is_none()).is_some() {}
        self.asked.push_back(Asked { get: Get { transfer, from }, follows, has_seen_a_tick: false });
    }

    /// Leaves a get, which follows no write, to `progress`.
    pub(super) fn postpone(&mut self, io: &mut Io, id: EndpointId, transfer: TransferId, from: Source) {
        self.bursts.of(id).unasked.push_back(Get { transfer, from });
        io.wake(id);
    }

    /// Whether a tick may have to read, which nothing would wake the worker for.
    pub fn has_asked(&self) -> bool {
        !self.asked.is_empty()
    }

    pub fn has_unasked(&self, id: EndpointId) -> bool {
        self.bursts.get(id).is_some_and(|burst| !burst.unasked.is_empty())
    }

    pub fn reset(&mut self, id: EndpointId) {
        self.bursts.take(id);
    }

    /// Asks for the gets that fit the window, and reads some of the others. Returns whether it did either.
    pub fn progress(&mut self, io: &mut Io, movers: &mut Movers, main: LinkId) -> bool {
        let (id, Movers { transfers, shared, .. }) = (io[main].endpoint(), movers);
        let is_away = shared.is_away(id) && io.is_read(main) == Some(false) && can_read(io, main, None);
        shared.set_away(id, is_away);
        let Burst { unasked, heard } = self.bursts.of(id);
        let before = unasked.len();
        while let Some(length) = unasked.front().map(|get| get.buffer(transfers).len())
            && fits_window(io.order(id).accesses_in_flight().saturating_sub(unasked.len()), length)
            && let Some(get) = unasked.pop_front_if(|_| !is_away && io.is_free(main))
        {
            io.emit(main, get.question(transfers).into());
            self.asked.push_back(Asked { get, follows: 0, has_seen_a_tick: false });
        }
        let is_quiet = std::mem::replace(heard, io.heard(id)) == *heard;
        let (mut room, mut batch) = (BATCH[usize::from(is_away)], Vec::new());
        while let Some(length) = unasked.front().map(|get| get.buffer(transfers).len())
            && (is_away || (is_quiet && length >= WORTH_READING && can_read(io, main, None)))
            && let Some(left) = room.checked_sub(length.max(LEAST_COST))
        {
            batch.extend(unasked.pop_front());
            room = left;
        }
        read(io, transfers, main, &batch).into_iter().for_each(|get| io.reply(id, get.question(transfers)));
        unasked.len() < before
    }

    /// Reads the gets that have had no answer since the last tick. Returns how many.
    pub fn read_overdue(&mut self, io: &mut Io, movers: &mut Movers, puts: &Puts) -> usize {
        let (Movers { transfers, shared, .. }, mut overdue) = (movers, Vec::new());
        while let Some(Asked { get, follows, .. }) = self.asked.pop_front_if(|it| it.has_seen_a_tick) {
            if let Some(id) = transfers.get(get.transfer).map(|transfer| transfer.endpoint())
                && let Some(main) = io.main(id)
                && (io.order(id).is_applied(follows) || puts.catch_up(io, id))
            {
                overdue.push((main, get));
            }
        }
        let mut count = 0;
        for run in overdue.chunk_by(|one, other| one.0 == other.0) {
            let (main, gets) = (run[0].0, Vec::from_iter(run.iter().map(|&(_, get)| get)));
            let ended = gets.len() - read(io, transfers, main, &gets).len();
            shared.set_away(io[main].endpoint(), ended > 0);
            count += ended;
        }
        self.asked.retain_mut(|it| {
            it.has_seen_a_tick = true;
            transfers.get(it.get.transfer).is_some()
        });
        count
    }
}

/// Reads gets, and ends them. Returns those that only the peer can answer.
fn read(io: &mut Io, transfers: &mut Transfers, main: LinkId, gets: &[Get]) -> Vec<Get> {
    let place = |get: &Get| (get.from, get.buffer(transfers));
    match read_directly(io, main, &Vec::from_iter(gets.iter().map(place))) {
        Some(status) if status == Status::OK || gets.len() == 1 => {
            gets.iter().for_each(|get| transfers.end(io, get.transfer, status));
            Vec::new()
        }
        // One bad get must not spoil the others.
        _ if gets.len() > 1 => gets.chunks(1).flat_map(|get| read(io, transfers, main, get)).collect(),
        _ => gets.to_vec(),
    }
}
