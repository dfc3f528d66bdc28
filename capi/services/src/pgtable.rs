//! Maps from addresses to regions. A table's `root` holds the address of a tree.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;

use ucx_abi::*;

type Address = ucs_pgt_addr_t;

/// Regions that do not overlap, by their last address, each with its first.
#[derive(Default)]
struct Regions(BTreeMap<Address, (Address, *mut ucs_pgt_region_t)>);

impl Regions {
    fn overlapping(&self, first: Address, last: Address) -> impl Iterator<Item = *mut ucs_pgt_region_t> {
        self.0
            .range(first..)
            .map_while(move |(_, &(start, region))| (start.max(first) <= last).then_some(region))
    }
}

unsafe fn regions(table: *const ucs_pgtable_t) -> *mut Regions {
    // SAFETY: the table is valid.
    ptr::with_exposed_provenance_mut(unsafe { (*table).root.value } as usize)
}

/// Sets up an empty table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_init(
    table: *mut ucs_pgtable_t,
    allocate: ucs_pgt_dir_alloc_callback_t,
    release: ucs_pgt_dir_release_callback_t,
) -> Status {
    if table.is_null() {
        return Status::INVALID_PARAM;
    }
    let root =
        ucs_pgt_entry_t { value: Box::into_raw(Box::<Regions>::default()).expose_provenance() as Address };
    let empty = ucs_pgtable {
        root,
        base: 0,
        mask: 0,
        shift: 0,
        num_regions: 0,
        pgd_alloc_cb: allocate,
        pgd_release_cb: release,
    };
    // SAFETY: the API's contract.
    unsafe { table.write(empty) };
    Status::OK
}

/// Ends a table. The regions remain the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_cleanup(table: *mut ucs_pgtable_t) {
    // SAFETY: the API's contract, and the tree is forgotten once it is freed.
    unsafe {
        if !regions(table).is_null() {
            drop(Box::from_raw(regions(table)));
            ((*table).root.value, (*table).num_regions) = (0, 0);
        }
    }
}

/// Adds a region, or returns `UCS_ERR_ALREADY_EXISTS` if it overlaps another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_insert(
    table: *mut ucs_pgtable_t,
    region: *mut ucs_pgt_region_t,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        let (regions, ucs_pgt_region_t { start, end }) = (&mut *regions(table), *region);
        if start >= end || !(start | end).is_multiple_of(UCS_PGT_ADDR_ALIGN) {
            return Status::INVALID_PARAM;
        } else if regions.overlapping(start, end - 1).next().is_some() {
            return Status::ALREADY_EXISTS;
        }
        regions.0.insert(end - 1, (start, region));
        (*table).num_regions += 1;
    }
    Status::OK
}

/// Takes a region out, or returns `UCS_ERR_NO_ELEM` if it is not in the table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_remove(
    table: *mut ucs_pgtable_t,
    region: *mut ucs_pgt_region_t,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        let (regions, last) = (&mut *regions(table), (*region).end.wrapping_sub(1));
        if regions.0.get(&last).is_none_or(|&(_, found)| found != region) {
            return Status::NO_ELEM;
        }
        regions.0.remove(&last);
        (*table).num_regions -= 1;
    }
    Status::OK
}

/// Returns the region that holds an address, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_lookup(
    table: *const ucs_pgtable_t,
    address: ucs_pgt_addr_t,
) -> *mut ucs_pgt_region_t {
    // SAFETY: the API's contract.
    unsafe { &*regions(table) }.overlapping(address, address).next().unwrap_or_default()
}

/// Calls `found` for each region with an address from `first` to `last`, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_search_range(
    table: *const ucs_pgtable_t,
    first: ucs_pgt_addr_t,
    last: ucs_pgt_addr_t,
    found: ucs_pgt_search_callback_t,
    argument: *mut c_void,
) {
    let Some(found) = found else { return };
    // SAFETY: the API's contract. The tree is not borrowed while the caller's function runs.
    unsafe {
        let regions: Vec<_> = (*regions(table)).overlapping(first, last).collect();
        regions.into_iter().for_each(|region| found(table, region, argument));
    }
}

/// Empties the table, and calls `removed` for each region that it had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_purge(
    table: *mut ucs_pgtable_t,
    removed: ucs_pgt_search_callback_t,
    argument: *mut c_void,
) {
    // SAFETY: the API's contract.
    unsafe {
        let regions = ptr::replace(regions(table), Regions::default());
        (*table).num_regions = 0;
        if let Some(removed) = removed {
            regions.0.into_values().for_each(|(_, region)| removed(table, region, argument));
        }
    }
}
