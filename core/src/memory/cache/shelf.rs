//! Registrations that are kept, by address and by age.

use std::collections::BTreeMap;
use std::ops::Range;

use ucx_plugin_api::Access;

use crate::memory::unmap::NOTICES;
use crate::memory::{Memh, Span};

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub handles: usize,
    pub bytes: usize,
    /// The bytes that count as locked memory.
    pub pinned: usize,
}

impl Amount {
    pub fn of(span: Span, is_pinned: bool) -> Self {
        Self { handles: 1, bytes: span.len(), pinned: if is_pinned { span.len() } else { 0 } }
    }

    pub fn fits(self, most: Self) -> bool {
        self.handles <= most.handles && self.bytes <= most.bytes && self.pinned <= most.pinned
    }

    fn with(self, other: Self, change: fn(usize, usize) -> usize) -> Self {
        let (handles, bytes) = (change(self.handles, other.handles), change(self.bytes, other.bytes));
        Self { handles, bytes, pinned: change(self.pinned, other.pinned) }
    }
}

struct Entry {
    handle: Memh,
    end: u64,
    amount: Amount,
    used: u64,
}

/// The registrations of one domain with the same rights, by their starts. They may overlap, but none lies within
/// another. So their ends are in order too, and the last that starts before an address is the one that reaches furthest.
struct Row {
    kind: (u8, Access),
    entries: BTreeMap<u64, Entry>,
}

#[derive(Default)]
pub struct Shelf {
    rows: Vec<Row>,
    /// The row and the start of each entry, by its last use.
    by_use: BTreeMap<u64, (usize, u64)>,
    uses: u64,
    amount: Amount,
    /// How many notices have been applied.
    seen: u64,
}

impl Shelf {
    pub fn find(&mut self, domain: u8, span: Span, access: Access) -> Option<Memh> {
        let rows = self.rows.iter_mut().filter(|row| row.kind.0 == domain);
        let mut nearest = rows.filter_map(|row| row.entries.range_mut(..=span.address()).next_back());
        let (_, entry) = nearest.find(|(_, entry)| entry.handle.covers(domain, span, access))?;
        if entry.used != self.uses {
            self.uses += 1;
            let place = self.by_use.remove(&std::mem::replace(&mut entry.used, self.uses));
            self.by_use.extend(place.map(|place| (self.uses, place)));
        }
        Some(entry.handle.clone())
    }

    /// Drops the least recently used until there is room for this much more.
    pub fn make_room(&mut self, more: Amount, most: Amount) {
        while !self.amount.with(more, usize::saturating_add).fits(most)
            && let Some((_, &(row, start))) = self.by_use.first_key_value()
        {
            self.remove(row, start);
        }
    }

    /// Takes a registration of what `find` has not found.
    pub fn insert(&mut self, handle: Memh, span: Span, access: Access, amount: Amount) {
        let (kind, start, end) =
            ((handle.domain, access), span.address(), span.address() + span.len() as u64);
        let row = self.rows.iter().position(|row| row.kind == kind).unwrap_or_else(|| {
            self.rows.push(Row { kind, entries: BTreeMap::new() });
            self.rows.len() - 1
        });
        while let Some((&within, entry)) = self.rows[row].entries.range(start..).next()
            && entry.end <= end
        {
            self.remove(row, within);
        }
        (self.uses, self.amount) = (self.uses + 1, self.amount.with(amount, usize::saturating_add));
        self.by_use.insert(self.uses, (row, start));
        self.rows[row].entries.insert(start, Entry { handle, end, amount, used: self.uses });
    }

    fn remove(&mut self, row: usize, start: u64) {
        if let Some(Entry { amount, used, .. }) = self.rows[row].entries.remove(&start) {
            self.amount = self.amount.with(amount, usize::saturating_sub);
            self.by_use.remove(&used);
        }
    }

    /// Drops those of which a page has gone.
    pub fn drop_stale(&mut self) {
        let mut seen = self.seen;
        NOTICES.catch_up(&mut seen, |gone| self.drop_touching(whole_pages(gone)));
        self.seen = seen;
    }

    fn drop_touching(&mut self, gone: Range<u64>) {
        for row in 0..self.rows.len() {
            while let Some((&start, entry)) = self.rows[row].entries.range(..gone.end).next_back()
                && gone.start < entry.end
            {
                self.remove(row, start);
            }
        }
    }

    /// Returns whether there was anything.
    pub fn clear(&mut self) -> bool {
        std::mem::replace(self, Self { seen: self.seen, ..Self::default() }).amount.handles > 0
    }
}

pub fn whole_pages(bytes: Range<u64>) -> Range<u64> {
    let page = rustix::param::page_size() as u64;
    bytes.start / page * page..bytes.end.checked_next_multiple_of(page).unwrap_or(u64::MAX)
}
