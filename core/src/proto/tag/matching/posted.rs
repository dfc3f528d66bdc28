//! Receives that wait for a message.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use slab::Slab;

use super::matches;

/// This many receives are searched without an index.
const SCANNED: usize = 8;

struct Fresh<T> {
    tag: u64,
    mask: u64,
    receive: T,
}

struct Indexed<T> {
    /// The order of posting, across masks.
    sequence: u64,
    next: Option<usize>,
    receive: T,
}

/// The receives that use one mask: for each masked tag, the first and last of a chain.
struct Group {
    mask: u64,
    chains: HashMap<u64, (usize, usize)>,
}

pub struct Posted<T> {
    /// The newest receives, which no message has had to pass yet.
    fresh: VecDeque<Fresh<T>>,
    indexed: Slab<Indexed<T>>,
    groups: Vec<Group>,
    next_sequence: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { fresh: VecDeque::new(), indexed: Slab::new(), groups: Vec::new(), next_sequence: 0 }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh.len() | self.indexed.len() == 0
    }

    #[inline]
    pub fn push(&mut self, tag: u64, mask: u64, receive: T) {
        self.fresh.push_back(Fresh { tag, mask, receive });
    }

    /// Gives the receive back rather than allocate.
    #[inline(always)]
    pub fn try_push(&mut self, tag: u64, mask: u64, receive: T) -> Result<(), T> {
        if self.fresh.len() == self.fresh.capacity() {
            std::hint::cold_path();
            return Err(receive);
        }
        self.push(tag, mask, receive);
        Ok(())
    }

    /// The oldest receive of all, if it wants this tag and is not indexed.
    #[inline(always)]
    pub fn oldest_wanting(&self, tag: u64) -> Option<&T> {
        let first = self.fresh.front()?;
        (self.indexed.is_empty() && matches(tag, first.tag, first.mask)).then_some(&first.receive)
    }

    /// Removes what `oldest_wanting` has found.
    #[inline(always)]
    pub fn take_oldest(&mut self) -> Option<T> {
        self.fresh.pop_front().map(|first| first.receive)
    }

    /// Removes the oldest receive that wants this tag.
    #[inline(always)]
    pub fn take(&mut self, tag: u64) -> Option<T> {
        if self.indexed.is_empty() && self.fresh.len() <= SCANNED {
            let position = self.fresh.iter().position(|fresh| matches(tag, fresh.tag, fresh.mask))?;
            return self.fresh.remove(position).map(|fresh| fresh.receive);
        }
        let first = |(number, group): (usize, &Group)| {
            group.chains.get(&(tag & group.mask)).map(|&(first, _)| (self.indexed[first].sequence, number))
        };
        // With one mask in use there is nothing to compare, and one look-up does.
        let group = match self.groups.len() {
            _ if self.indexed.is_empty() => None,
            1 => Some(0),
            _ => self.groups.iter().enumerate().filter_map(first).min().map(|(_, number)| number),
        };
        if let Some(receive) = group.and_then(|group| self.unlink(group, tag, None)) {
            return Some(receive);
        }
        while let Some(fresh) = self.fresh.pop_front() {
            if matches(tag, fresh.tag, fresh.mask) {
                return Some(fresh.receive);
            }
            self.index(fresh);
        }
        None
    }

    #[inline(always)]
    fn index(&mut self, Fresh { tag, mask, receive }: Fresh<T>) {
        let slot = self.indexed.insert(Indexed { sequence: self.next_sequence, next: None, receive });
        self.next_sequence += 1;
        let known = self.groups.iter().position(|group| group.mask == mask);
        let group = known
            .or_else(|| self.groups.iter().position(|group| group.chains.is_empty()))
            .unwrap_or_else(|| {
                self.groups.push(Group { mask, chains: HashMap::default() });
                self.groups.len() - 1
            });
        self.groups[group].mask = mask;
        match self.groups[group].chains.entry(tag & mask) {
            Entry::Occupied(mut chain) => {
                self.indexed[std::mem::replace(&mut chain.get_mut().1, slot)].next = Some(slot)
            }
            Entry::Vacant(chain) => _ = chain.insert((slot, slot)),
        }
    }

    /// Removes the receive after `previous` in its chain, or the first.
    #[inline(always)]
    fn unlink(&mut self, group: usize, tag: u64, previous: Option<usize>) -> Option<T> {
        let group = &mut self.groups[group];
        let Entry::Occupied(mut chain) = group.chains.entry(tag & group.mask) else { return None };
        let slot = previous.map_or(Some(chain.get().0), |previous| self.indexed[previous].next)?;
        let Indexed { next, receive, .. } = self.indexed.remove(slot);
        match (previous, next) {
            (None, None) => _ = chain.remove(),
            (None, Some(next)) => chain.get_mut().0 = next,
            (Some(previous), next) => {
                self.indexed[previous].next = next;
                if next.is_none() {
                    chain.get_mut().1 = previous;
                }
            }
        }
        Some(receive)
    }

    /// Removes the receive that was posted with this tag and mask and that `is_it` recognises.
    pub fn cancel(&mut self, tag: u64, mask: u64, is_it: impl Fn(&T) -> bool) -> Option<T> {
        if self.fresh.back().is_some_and(|newest| is_it(&newest.receive)) {
            return self.fresh.pop_back().map(|newest| newest.receive);
        }
        while let Some(fresh) = self.fresh.pop_front() {
            self.index(fresh);
        }
        let group = self.groups.iter().position(|group| group.mask == mask)?;
        let (mut previous, mut slot) = (None, self.groups[group].chains.get(&(tag & mask))?.0);
        while !is_it(&self.indexed[slot].receive) {
            (previous, slot) = (Some(slot), self.indexed[slot].next?);
        }
        self.unlink(group, tag, previous)
    }

    /// In no particular order, but the newest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.fresh.iter().rev().map(|it| &it.receive).chain(self.indexed.iter().map(|(_, it)| &it.receive))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.groups.clear();
        self.indexed.drain().map(|it| it.receive).chain(self.fresh.drain(..).map(|it| it.receive))
    }
}
