//! What this process has exported. A lease lets the server copy a range, and outlasts those copies.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use ucx_plugin_api::{Allocation, Location, log};

use super::key::Key;
use crate::cache::Cache;
use crate::driver::{Chunk, Driver, Handle, Side};
use crate::lanes::Setup;

const CACHED_HANDLES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Lease {
    start: Side,
    length: u64,
    is_in_use: bool,
}

impl Lease {
    pub fn locate(&self, address: u64, length: u64) -> Option<Side> {
        let offset = address.checked_sub(self.start.address)?;
        (offset.checked_add(length)? <= self.length).then(|| self.start.plus(offset as usize))
    }
}

struct Table {
    leases: HashMap<u64, Lease>,
    last: u64,
    /// The identity of each allocation's device, and its handle.
    handles: Cache<(u64, Handle)>,
    /// Those that peers may have mapped, by base. Each is retained.
    chunks: BTreeMap<u64, Chunk>,
    /// It goes up whenever one of them is found to be gone.
    epoch: u64,
}

pub struct Leases<D: Driver> {
    table: Mutex<Table>,
    unused: Condvar,
    pub setup: Arc<Setup<D>>,
}

impl<D: Driver> Leases<D> {
    pub fn new(setup: Arc<Setup<D>>) -> Self {
        let (leases, handles) = (HashMap::default(), Cache::new(CACHED_HANDLES, usize::MAX));
        let table = Mutex::new(Table { leases, last: 0, handles, chunks: BTreeMap::new(), epoch: 1 });
        Self { table, unused: Condvar::new(), setup }
    }

    /// # Safety
    /// The range stays valid until `withdraw`.
    pub unsafe fn grant(&self, at: &Location, length: usize) -> Option<Key> {
        let (driver, allocation) = (&self.setup.driver, at.allocation);
        let start = Side::of(at, length).ok().filter(|_| !at.is_host())?;
        let (table, mut key) = (&mut *self.table.lock(), Key { allocation, ..Key::default() });
        let device = || driver.device_identity(allocation.context);
        match allocation {
            Allocation { kind, .. } if kind != D::KINDS[0] => key.device = device(),
            Allocation { id: 0, context, .. } => {
                let has_chunks = self.retain_chunks(table, context, at.address, at.address + length as u64);
                (key.device, key.epoch) = (device(), if has_chunks { table.epoch } else { 0 });
            }
            _ => {
                let complain = |error: &_| log!(Diag, "{error}; peers cannot map that memory");
                let export =
                    || (device(), driver.export(&allocation).inspect_err(complain).unwrap_or_default());
                (key.device, key.handle) = *table.handles.get(0, &allocation, export);
            }
        }
        table.last += 1;
        table.leases.insert(table.last, Lease { start, length: length as u64, is_in_use: false });
        Some(Key { lease: table.last, ..key })
    }

    pub fn withdraw(&self, lease: u64) {
        let mut table = self.table.lock();
        // With no length it is not taken again.
        while let Some(Lease { is_in_use: true, length, .. }) = table.leases.get_mut(&lease) {
            *length = 0;
            self.unused.wait(&mut table);
        }
        table.leases.remove(&lease);
    }

    /// Its range stays valid until `end_use`.
    pub fn begin_use(&self, lease: u64) -> Option<Lease> {
        let mut table = self.table.lock();
        let lease = table.leases.get_mut(&lease).filter(|lease| lease.length > 0)?;
        lease.is_in_use = true;
        Some(*lease)
    }

    pub fn end_use(&self, leases: impl Iterator<Item = u64>) {
        let mut table = self.table.lock();
        leases.for_each(|lease| _ = table.leases.get_mut(&lease).map(|lease| lease.is_in_use = false));
        self.unused.notify_all();
    }

    pub fn epoch(&self) -> u64 {
        self.table.lock().epoch
    }

    /// The epoch, and the chunk at an address of a leased range.
    pub fn open_chunk(&self, lease: u64, address: u64) -> Option<(u64, Chunk, OwnedFd)> {
        let table = self.table.lock();
        table.leases.get(&lease)?.locate(address, 1)?;
        let (_, chunk) = table.chunks.range(..=address).next_back()?;
        let chunk = Some(*chunk).filter(|chunk| address - chunk.base < chunk.length)?;
        // SAFETY: the table retains it.
        let file = unsafe { self.setup.driver.export_chunk(&chunk) };
        Some((table.epoch, chunk, file.inspect_err(|error| log!(Diag, "{error}")).ok()?))
    }

    /// Returns whether the whole range lies in chunks. Older ones at its addresses are dropped.
    fn retain_chunks(&self, table: &mut Table, context: u64, mut address: u64, end: u64) -> bool {
        while address < end {
            let Some(chunk) = self.setup.driver.retain_chunk(context, address) else { return false };
            address = chunk.base + chunk.length;
            while let Some((&base, old)) = table.chunks.range(..address).next_back()
                && old.base + old.length > chunk.base
                && !is_same(old, &chunk)
            {
                self.drop_chunk(table, base);
            }
            table.chunks.insert(chunk.base, chunk).iter().for_each(|twin| self.release(twin));
        }
        true
    }

    /// Drops the chunks that the program has unmapped.
    pub fn sweep(&self) {
        let chunks: Vec<_> = self.table.lock().chunks.values().copied().collect();
        for chunk in chunks {
            let table = &mut *self.table.lock();
            let now =
                self.setup.driver.retain_chunk(chunk.context, chunk.base).inspect(|now| self.release(now));
            if table.chunks.get(&chunk.base).is_some_and(|old| now.is_none_or(|now| !is_same(old, &now))) {
                self.drop_chunk(table, chunk.base);
            }
        }
    }

    fn drop_chunk(&self, table: &mut Table, base: u64) {
        table.chunks.remove(&base).iter().for_each(|chunk| self.release(chunk));
        table.epoch += 1;
    }

    fn release(&self, chunk: &Chunk) {
        // SAFETY: each caller gives up one reference that it holds.
        unsafe { self.setup.driver.release_chunk(chunk) }
    }
}

fn is_same(one: &Chunk, other: &Chunk) -> bool {
    (one.handle, one.base, one.length) == (other.handle, other.base, other.length)
}

impl<D: Driver> Drop for Leases<D> {
    fn drop(&mut self) {
        self.table.lock().chunks.values().for_each(|chunk| self.release(chunk));
    }
}
