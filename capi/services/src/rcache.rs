//! Registrations that another library makes. Without hooks on `munmap` nothing proves an old one valid, so
//! each request gets its own, which ends with its last user.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};

use parking_lot::Mutex;
use ucx_abi::*;
use ucx_plugin_api::fail;

use crate::ffi::{report, text};

type Region = *mut ucs_rcache_region_t;
type Waiter = (ucs_rcache_invalidate_comp_func_t, *mut c_void);

struct Cache {
    name: String,
    ops: ucs_rcache_ops_t,
    context: *mut c_void,
    region_size: usize,
    /// Also guards each region's count.
    held: Mutex<BTreeMap<Region, Vec<Waiter>>>,
}

/// # Safety
/// The cache is valid, and the region is its own and has left `held`.
unsafe fn end(cache: *mut ucs_rcache_t, region: Region, waiters: Vec<Waiter>) {
    // SAFETY: the caller's promise.
    unsafe {
        let Cache { ops, context, .. } = *cache.cast();
        if let Some(deregister) = ops.mem_dereg {
            deregister(context, cache, region);
        }
        libc::free(region.cast());
        waiters
            .into_iter()
            .filter_map(|(done, argument)| Some((done?, argument)))
            .for_each(|(done, argument)| done(argument));
    }
}

/// Makes a cache that threads may share. It keeps no region after its last use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_create(
    params: *const ucs_rcache_params_t,
    name: *const c_char,
    _statistics: *mut c_void,
    cache: *mut *mut ucs_rcache_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let name = text(name).unwrap_or_default().into_owned();
        let params =
            params.as_ref().filter(|params| params.region_struct_size >= size_of::<ucs_rcache_region_t>());
        let ops = params.and_then(|params| params.ops.as_ref()).filter(|ops| ops.mem_reg.is_some());
        let (Some(params), Some(&ops), false) = (params, ops, cache.is_null()) else {
            fail!(
                INVALID_PARAM,
                "the registration cache {name:?} needs mem_reg, and a size that holds a region"
            );
        };
        let made = Cache {
            name,
            ops,
            context: params.context,
            region_size: params.region_struct_size,
            held: Mutex::default(),
        };
        cache.write(Box::into_raw(Box::new(made)).cast());
        Ok(())
    })
}

/// Frees a cache, and ends with a warning the regions that are still held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_destroy(cache: *mut ucs_rcache_t) {
    // SAFETY: the API's contract.
    unsafe {
        let Some(Cache { name, held, .. }) = cache.cast::<Cache>().as_ref() else { return };
        let held = std::mem::take(&mut *held.lock());
        if !held.is_empty() {
            complain!(Warn, "the registration cache {name:?} ends with {} regions in use", held.len());
        }
        held.into_iter().for_each(|(region, waiters)| end(cache, region, waiters));
        drop(Box::from_raw(cache.cast::<Cache>()));
    }
}

/// Registers the memory, widened to `alignment`, and gives a region that is held once. `mem_reg` gets
/// `argument`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_get(
    cache: *mut ucs_rcache_t,
    address: *mut c_void,
    length: usize,
    alignment: usize,
    prot: c_int,
    argument: *mut c_void,
    result: *mut *mut ucs_rcache_region_t,
) -> Status {
    let alignment = alignment.max(UCS_PGT_ADDR_ALIGN as usize);
    let start = address.addr() / alignment * alignment;
    let Some(end) =
        address.addr().checked_add(length).and_then(|end| end.checked_next_multiple_of(alignment))
    else {
        return Status::INVALID_PARAM;
    };
    // SAFETY: the API's contract, and the zeroed block holds a region.
    unsafe {
        let Cache { ops, context, region_size, ref held, .. } = *cache.cast();
        let region: Region = libc::calloc(1, region_size).cast();
        let Some(register) = ops.mem_reg.filter(|_| !region.is_null()) else { return Status::NO_MEMORY };
        (*region).super_ = ucs_pgt_region_t { start: start as ucs_pgt_addr_t, end: end as ucs_pgt_addr_t };
        ((*region).alignment, (*region).prot, (*region).refcount) = (alignment, prot as u8, 1);
        let status = register(context, cache, argument, region, 0);
        if status == Status::OK {
            held.lock().insert(region, Vec::new());
            result.write(region);
        } else {
            libc::free(region.cast());
        }
        status
    }
}

/// Holds a region once more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_hold(cache: *mut ucs_rcache_t, region: *mut ucs_rcache_region_t) {
    // SAFETY: the API's contract.
    unsafe {
        let _counts = (*cache.cast::<Cache>()).held.lock();
        (*region).refcount += 1;
    }
}

/// Lets go of a region, which its last user deregisters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_put(cache: *mut ucs_rcache_t, region: *mut ucs_rcache_region_t) {
    // SAFETY: the API's contract.
    unsafe {
        let mut held = (*cache.cast::<Cache>()).held.lock();
        (*region).refcount -= 1;
        if (*region).refcount == 0 {
            let waiters = held.remove(&region).unwrap_or_default();
            drop(held);
            end(cache, region, waiters);
        }
    }
}

/// Has `done` called once a held region has been deregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_invalidate(
    cache: *mut ucs_rcache_t,
    region: *mut ucs_rcache_region_t,
    done: ucs_rcache_invalidate_comp_func_t,
    argument: *mut c_void,
) {
    // SAFETY: the API's contract.
    if let Some(waiters) = unsafe { &*cache.cast::<Cache>() }.held.lock().get_mut(&region) {
        waiters.push((done, argument));
    }
}
