//! What has been made for allocations: mappings, handles. Nothing tells of a free, so an entry is trusted
//! only for the id that it was made for.

use std::collections::BTreeMap;

use ucx_plugin_api::Allocation;

struct Entry<V> {
    id: u64,
    length: u64,
    last_use: u64,
    value: V,
}

pub struct Cache<V> {
    /// By address space and base. The entries of one address space never overlap.
    entries: BTreeMap<(u64, u64), Entry<V>>,
    uses: u64,
    bytes: u128,
    max_entries: usize,
    max_bytes: usize,
}

impl<V> Cache<V> {
    /// The entry in use is kept whatever the limits.
    pub fn new(max_entries: usize, max_bytes: usize) -> Self {
        Self { entries: BTreeMap::new(), uses: 0, bytes: 0, max_entries, max_bytes }
    }

    /// The value for an allocation, which has an id, in the address space `owner`. Before `make` runs, the
    /// values of freed allocations at its addresses are dropped, and the least recently used make room.
    pub fn get(&mut self, owner: u64, allocation: &Allocation, make: impl FnOnce() -> V) -> &mut V {
        let Allocation { id, base, length, .. } = *allocation;
        if self.entries.get(&(owner, base)).is_none_or(|entry| (entry.id, entry.length) != (id, length)) {
            self.make_room(owner, base, length);
            self.bytes += u128::from(length);
        }
        let made = || Entry { id, length, last_use: 0, value: make() };
        let entry = self.entries.entry((owner, base)).or_insert_with(made);
        self.uses += 1;
        entry.last_use = self.uses;
        &mut entry.value
    }

    /// The entry whose allocation holds an address, with its base.
    pub fn find(&mut self, owner: u64, address: u64) -> Option<(u64, &V)> {
        let (&(_, base), entry) = self.entries.range_mut((owner, 0)..=(owner, address)).next_back()?;
        (address - base < entry.length).then(|| {
            self.uses += 1;
            entry.last_use = self.uses;
            (base, &entry.value)
        })
    }

    /// The base and the id of an owner's entries, from an address on.
    pub fn list(&self, owner: u64, from: u64) -> impl Iterator<Item = [u64; 2]> {
        self.entries.range((owner, from)..=(owner, u64::MAX)).map(|(&(_, base), entry)| [base, entry.id])
    }

    /// A time for `take_unused`.
    pub fn now(&self) -> u64 {
        self.uses
    }

    /// Takes out an owner's entries that have not been used since then.
    pub fn take_unused(&mut self, owner: u64, since: u64) -> Vec<V> {
        let unused =
            self.entries.extract_if((owner, 0)..=(owner, u64::MAX), |_, entry| entry.last_use <= since);
        unused
            .inspect(|(_, entry)| self.bytes -= u128::from(entry.length))
            .map(|(_, entry)| entry.value)
            .collect()
    }

    pub fn take(&mut self, owner: u64, [base, id]: [u64; 2]) -> Option<V> {
        (self.entries.get(&(owner, base))?.id == id).then(|| self.remove((owner, base)))?
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes = 0;
    }

    fn make_room(&mut self, owner: u64, base: u64, length: u64) {
        let last = base.saturating_add(length.saturating_sub(1));
        while let Some((&key, entry)) = self.entries.range((owner, 0)..=(owner, last)).next_back()
            && key.1.saturating_add(entry.length.saturating_sub(1)) >= base
        {
            self.remove(key);
        }
        while (self.entries.len() >= self.max_entries
            || self.bytes + u128::from(length) > self.max_bytes as u128)
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, key: (u64, u64)) -> Option<V> {
        let entry = self.entries.remove(&key)?;
        self.bytes -= u128::from(entry.length);
        Some(entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn was_cached(cache: &mut Cache<()>, owner: u64, id: u64, base: u64, length: u64) -> bool {
        let mut found = true;
        cache.get(owner, &Allocation { id, base, length, ..Allocation::default() }, || found = false);
        found
    }

    #[test]
    fn a_new_allocation_displaces_those_that_it_overlaps() {
        let mut cache = Cache::new(100, usize::MAX);
        for (id, base) in [(1, 0), (2, 100), (3, 200), (4, 300)] {
            assert!(!was_cached(&mut cache, 7, id, base, 100));
        }
        assert!(!was_cached(&mut cache, 8, 2, 100, 100));
        assert!(!was_cached(&mut cache, 7, 5, 199, 2));
        assert_eq!(cache.entries.keys().collect::<Vec<_>>(), [&(7, 0), &(7, 199), &(7, 300), &(8, 100)]);
        assert!(was_cached(&mut cache, 7, 1, 0, 100));
        assert!(!was_cached(&mut cache, 7, 6, 0, 100));
        assert_eq!(cache.bytes, 302);
    }

    #[test]
    fn the_least_recently_used_makes_room() {
        for mut cache in [Cache::new(2, usize::MAX), Cache::new(100, 25)] {
            let uses = [1, 2, 1, 3, 1, 2].map(|id| was_cached(&mut cache, 0, id, id * 10, 10));
            assert_eq!(uses, [false, false, true, false, true, false]);
        }
    }
}
