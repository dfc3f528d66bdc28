//! Messages that wait for a receive.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::matches;

/// This many of the oldest entries are searched without an index.
const SCANNED: usize = 8;
/// Indexes are kept for this many masks, and rebuilt for any other.
const INDEXES: usize = 16;
/// Room for this many entries stays when the queue has emptied.
const KEPT: usize = 16 << 10;

/// A tag, and its message unless that has been taken.
type Slot<T> = (u64, Option<T>);

/// For one mask, rings of the positions that have the same masked tag.
#[derive(Default)]
struct Index {
    mask: u64,
    hasher: RandomState,
    /// The newest position of each ring, which leads on to the oldest. Its tag is the key.
    newest: HashTable<usize>,
    /// The next position in its ring, for each position that is indexed so far.
    next: Vec<usize>,
}

impl Index {
    fn search<T>(&mut self, entries: &[Slot<T>], key: u64) -> Option<usize> {
        let Self { mask, hasher, newest, next } = self;
        let key_at = |position: usize| entries[position].0 & *mask;
        if let Ok(ring) = newest.find_entry(hasher.hash_one(key), |&last| key_at(last) == key) {
            let last = *ring.get();
            while next[last] != last && entries[next[last]].1.is_none() {
                next[last] = next[next[last]];
            }
            if entries[next[last]].1.is_some() {
                return Some(next[last]);
            }
            ring.remove();
        }
        // A search that has to go far is likely to go to the end, and growing step by step would cost as much again.
        let (far, rehash) = (next.len() + KEPT / 16, |&last: &usize| hasher.hash_one(key_at(last)));
        for (position, (tag, message)) in entries.iter().enumerate().skip(next.len()) {
            if position == far {
                newest.reserve(entries.len() - position, rehash);
            }
            next.push(position);
            if message.is_none() {
                continue;
            }
            let own = tag & *mask;
            match newest.entry(hasher.hash_one(own), |&last| key_at(last) == own, rehash) {
                Entry::Occupied(mut ring) => next.swap(std::mem::replace(ring.get_mut(), position), position),
                Entry::Vacant(ring) => _ = ring.insert(position),
            }
            if own == key {
                return Some(position);
            }
        }
        None
    }
}

pub struct Unexpected<T> {
    /// In order of arrival, with holes where messages have been taken.
    entries: Vec<Slot<T>>,
    /// Everything before this is a hole.
    front: usize,
    count: usize,
    indexes: Vec<Index>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), front: 0, count: 0, indexes: Vec::new() }
    }
}

impl<T: Copy> Unexpected<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// What the entries take, with room for an index.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.count * (size_of::<Slot<T>>() + 3 * size_of::<usize>())
    }

    /// `None` if memory has run out.
    #[inline(always)]
    pub fn push(&mut self, tag: u64, message: T) -> Option<&mut T> {
        // Closing the holes moves every position, so the indexes go; the holes have paid for rebuilding them.
        if self.entries.len() > 4 * self.count + 64 {
            self.close_holes();
        }
        self.entries.try_reserve(1).ok()?;
        self.count += 1;
        self.entries.push_mut((tag, Some(message))).1.as_mut()
    }

    /// The position of the oldest message that matches, which holds until the queue changes.
    #[inline(always)]
    pub fn locate(&mut self, tag: u64, mask: u64) -> Option<usize> {
        let is_wanted = matches(self.entries.get(self.front)?.0, tag, mask);
        if is_wanted { Some(self.front) } else { self.look_further(tag, mask) }
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<(u64, &T)> {
        let (tag, message) = self.entries.get(position)?;
        Some((*tag, message.as_ref()?))
    }

    #[inline(never)]
    fn look_further(&mut self, tag: u64, mask: u64) -> Option<usize> {
        let known = self.indexes.iter().position(|index| index.mask == mask);
        if known.is_none_or(|number| self.indexes[number].next.is_empty()) {
            let oldest = self.front..self.entries.len().min(self.front + SCANNED);
            let is_wanted = |&at: &usize| self.get(at).is_some_and(|(sent, _)| matches(sent, tag, mask));
            let found = oldest.clone().find(is_wanted);
            if found.is_some() || oldest.end == self.entries.len() {
                return found;
            }
        }
        let number = known.unwrap_or_else(|| self.add_index(mask));
        self.indexes[number].search(&self.entries, tag & mask)
    }

    #[cold]
    fn add_index(&mut self, mask: u64) -> usize {
        self.indexes.truncate(INDEXES - 1);
        self.indexes.push(Index { mask, ..Index::default() });
        self.indexes.len() - 1
    }

    #[inline(always)]
    pub fn remove(&mut self, position: usize) {
        self.entries[position].1 = None;
        self.count -= 1;
        if self.count == 0 {
            self.entries.clear();
            self.front = 0;
            if !self.indexes.is_empty() || self.entries.capacity() > KEPT {
                self.close_holes();
            }
        }
        while self.entries.get(self.front).is_some_and(|entry| entry.1.is_none()) {
            self.front += 1;
        }
    }

    #[inline(never)]
    fn close_holes(&mut self) {
        self.entries.retain(|entry| entry.1.is_some());
        self.entries.shrink_to(4 * self.count + KEPT);
        self.front = 0;
        self.indexes.retain_mut(|index| {
            let is_worth_keeping = (1..=KEPT).contains(&index.next.len());
            index.newest.clear();
            index.next.clear();
            is_worth_keeping
        });
    }
}
