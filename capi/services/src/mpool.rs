//! Pools of objects of one size. The caller chooses the alignment, so any of our words in a chunk may be
//! unaligned. Its functions may use the pool, so no reference to that is held while one runs.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use ucx_abi::*;
use ucx_plugin_api::{Result, fail};

use crate::ffi::{report, text};

const LINK: usize = size_of::<ucs_mpool_elem_t>();
const HUGE_PAGE: usize = 2 << 20;

/// Gives every parameter its default. The size and the functions have none that works.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_params_reset(params: *mut ucs_mpool_params_t) {
    let defaults = ucs_mpool_params_t {
        priv_size: 0,
        elem_size: 0,
        align_offset: 0,
        alignment: 64,
        malloc_safe: 0,
        elems_per_chunk: 128,
        max_chunk_size: 128 << 20,
        max_elems: c_uint::MAX,
        grow_factor: 1.0,
        ops: ptr::null(),
        name: c"".as_ptr(),
    };
    // SAFETY: the API's contract.
    unsafe { params.write(defaults) };
}

/// What a chunk needs besides its objects, wherever it lies.
fn overhead(data: &ucs_mpool_data_t) -> usize {
    size_of::<ucs_mpool_chunk_t>() + data.alignment - 1
}

fn objects_in(data: &ucs_mpool_data_t, bytes: usize) -> usize {
    bytes.saturating_sub(overhead(data)) / data.elem_size
}

fn plan(params: &ucs_mpool_params_t, ops: Option<&ucs_mpool_ops_t>, name: &str) -> Result<ucs_mpool_data_t> {
    let &ucs_mpool_params_t { elem_size, alignment, align_offset, elems_per_chunk, max_elems, .. } = params;
    let refuse = |need: &str| fail!(INVALID_PARAM, "the memory pool {name:?} needs {need}");
    if !ops.is_some_and(|ops| ops.chunk_alloc.is_some() && ops.chunk_release.is_some()) {
        return refuse("chunk_alloc and chunk_release");
    } else if !alignment.is_power_of_two() || elem_size == 0 || align_offset > elem_size {
        return refuse("an elem_size, an align_offset within it, and an alignment that is a power of two");
    } else if !(1..=max_elems).contains(&elems_per_chunk) || !(1.0..).contains(&params.grow_factor) {
        return refuse("an elems_per_chunk from 1 to max_elems, and a grow_factor of at least 1");
    }
    let stride = elem_size.checked_add(LINK).and_then(|size| size.checked_next_multiple_of(alignment));
    let data = ucs_mpool_data_t {
        elem_size: stride.unwrap_or(usize::MAX),
        alignment,
        align_offset,
        grow_factor: params.grow_factor,
        max_chunk_size: params.max_chunk_size,
        elems_per_chunk,
        quota: max_elems,
        malloc_safe: params.malloc_safe,
        tail: ptr::null_mut(),
        chunks: ptr::null_mut(),
        ops: params.ops,
        name: ptr::null_mut(),
    };
    if objects_in(&data, data.max_chunk_size) == 0 {
        refuse("a max_chunk_size that holds an object")
    } else {
        Ok(data)
    }
}

/// Sets up an empty pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_init(params: *const ucs_mpool_params_t, pool: *mut ucs_mpool_t) -> Status {
    // SAFETY: the API's contract. The private area and the name follow the data, in one zeroed block.
    report(|| unsafe {
        let Some(params) = params.as_ref().filter(|_| !pool.is_null()) else {
            fail!(INVALID_PARAM, "ucs_mpool_init needs parameters and a pool");
        };
        let name = text(params.name).unwrap_or_default();
        let planned = plan(params, params.ops.as_ref(), &name)?;
        let name_at = params.priv_size.saturating_add(size_of_val(&planned));
        let data = libc::calloc(1, name_at.saturating_add(name.len() + 1)).cast::<ucs_mpool_data_t>();
        if data.is_null() {
            fail!(NO_MEMORY, "no memory for the pool {name:?}");
        }
        data.write(ucs_mpool_data_t { name: data.byte_add(name_at).cast(), ..planned });
        (*data).name.copy_from(name.as_ptr().cast(), name.len());
        pool.write(ucs_mpool { freelist: ptr::null_mut(), data });
        Ok(())
    })
}

/// Frees a pool and all its objects. With `leak_check`, it warns if some are still in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_cleanup(pool: *mut ucs_mpool_t, leak_check: c_int) {
    // SAFETY: the API's contract. Each chunk is read before it is released.
    unsafe {
        let Some(&data) = (*pool).data.as_ref() else { return };
        let (ops, mut free, mut all) = (*data.ops, 0, 0);
        while let Some(object) = pop(pool) {
            free += 1;
            if let Some(clean_up) = ops.obj_cleanup {
                clean_up(pool, object);
            }
        }
        let mut chunk = data.chunks;
        while let Some(release) = ops.chunk_release.filter(|_| !chunk.is_null()) {
            let ucs_mpool_chunk { next, num_elems, .. } = chunk.read_unaligned();
            all += u64::from(num_elems);
            release(pool, chunk.cast());
            chunk = next;
        }
        if leak_check != 0 && all > free {
            let name = text(data.name).unwrap_or_default();
            complain!(Warn, "the memory pool {name:?} ends with {} of its objects in use", all - free);
        }
        libc::free(ptr::replace(&raw mut (*pool).data, ptr::null_mut()).cast());
    }
}

#[inline]
unsafe fn pop(pool: *mut ucs_mpool_t) -> Option<*mut c_void> {
    // SAFETY: the pool is valid, and each link of its list lies before an object.
    unsafe {
        let link = ptr::NonNull::new((*pool).freelist)?;
        (*pool).freelist = link.read_unaligned().next;
        link.write_unaligned(ucs_mpool_elem { mpool: pool });
        Some(link.add(1).as_ptr().cast())
    }
}

/// Takes an object, or returns NULL if the pool cannot grow. It holds what its last user left in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_get(pool: *mut ucs_mpool_t) -> *mut c_void {
    // SAFETY: the API's contract.
    unsafe { pop(pool).unwrap_or_else(|| grow_and_pop(pool)) }
}

#[cold]
unsafe fn grow_and_pop(pool: *mut ucs_mpool_t) -> *mut c_void {
    // SAFETY: the pool is valid.
    unsafe {
        let data = (*pool).data;
        ucs_mpool_grow(pool, (*data).elems_per_chunk);
        let Some(object) = pop(pool) else { return ptr::null_mut() };
        (*data).elems_per_chunk =
            (f64::from((*data).elems_per_chunk) * (*data).grow_factor).round() as c_uint;
        object
    }
}

/// Gives an object back to its pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_put(object: *mut c_void) {
    // SAFETY: the object is in use, so the link before it names its pool.
    unsafe {
        let link = object.cast::<ucs_mpool_elem_t>().sub(1);
        let pool = link.read_unaligned().mpool;
        link.write_unaligned(ucs_mpool_elem { next: (*pool).freelist });
        (*pool).freelist = link;
    }
}

/// Adds a chunk of `count` objects, as far as the pool's limits allow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_grow(pool: *mut ucs_mpool_t, count: c_uint) {
    // SAFETY: the API's contract, and `objects_in` counts only objects that end within the chunk.
    unsafe {
        let data = *(*pool).data;
        let count = objects_in(&data, data.max_chunk_size).min(count.min(data.quota) as usize);
        let ops = *data.ops;
        let Some(allocate) = ops.chunk_alloc.filter(|_| count > 0) else { return };
        let (mut bytes, mut chunk) = (overhead(&data) + count * data.elem_size, ptr::null_mut());
        let status = allocate(pool, &mut bytes, &mut chunk);
        if status != Status::OK {
            if data.malloc_safe == 0 {
                let name = text(data.name).unwrap_or_default();
                complain!(Error, "the memory pool {name:?} cannot get {bytes} bytes: {status}");
            }
            return;
        }

        let count = objects_in(&data, bytes).min(data.quota as usize);
        let earliest = chunk.byte_add(size_of::<ucs_mpool_chunk_t>() + LINK);
        let first = earliest.byte_add((earliest.addr() + data.align_offset).wrapping_neg() % data.alignment);
        let shared = (*pool).data;
        let header = ucs_mpool_chunk {
            next: (*shared).chunks,
            elems: first.byte_sub(LINK),
            num_elems: count as c_uint,
        };
        chunk.cast::<ucs_mpool_chunk_t>().write_unaligned(header);
        (*shared).chunks = chunk.cast();
        if data.quota != c_uint::MAX {
            (*shared).quota = data.quota - count as c_uint;
        }
        for object in (0..count).map(|index| first.byte_add(index * data.elem_size)) {
            object.cast::<ucs_mpool_elem_t>().sub(1).write_unaligned(ucs_mpool_elem { mpool: pool });
            if let Some(initialise) = ops.obj_init {
                initialise(pool, object, chunk);
            }
            ucs_mpool_put(object);
        }
    }
}

/// Returns whether every object is in use and the pool may not grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_is_empty(pool: *mut ucs_mpool_t) -> c_int {
    // SAFETY: the API's contract.
    unsafe { (*pool).freelist.is_null() && (*(*pool).data).quota == 0 }.into()
}

/// Returns the pool's copy of its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_name(pool: *mut ucs_mpool_t) -> *const c_char {
    // SAFETY: the API's contract.
    unsafe { (*(*pool).data).name }
}

/// Returns the `priv_size` bytes that the pool keeps for its owner.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_priv(pool: *mut ucs_mpool_t) -> *mut c_void {
    // SAFETY: the API's contract.
    unsafe { (*pool).data.add(1).cast() }
}

/// A `chunk_alloc` that calls `malloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_chunk_malloc(
    _pool: *mut ucs_mpool_t,
    size: *mut usize,
    chunk: *mut *mut c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        *chunk = libc::malloc(*size);
        if (*chunk).is_null() { Status::NO_MEMORY } else { Status::OK }
    }
}

/// Its `chunk_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_chunk_free(_pool: *mut ucs_mpool_t, chunk: *mut c_void) {
    // SAFETY: the API's contract.
    unsafe { libc::free(chunk) }
}

/// A `chunk_alloc` that asks for transparent huge pages, if the chunk fills one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_hugetlb_malloc(
    pool: *mut ucs_mpool_t,
    size: *mut usize,
    chunk: *mut *mut c_void,
) -> Status {
    // SAFETY: the API's contract, and the advice covers only the new memory.
    unsafe {
        if *size < HUGE_PAGE || libc::posix_memalign(chunk, HUGE_PAGE, *size) != 0 {
            return ucs_mpool_chunk_malloc(pool, size, chunk);
        }
        libc::madvise(*chunk, *size / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE);
    }
    Status::OK
}

/// Its `chunk_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_hugetlb_free(pool: *mut ucs_mpool_t, chunk: *mut c_void) {
    // SAFETY: the API's contract.
    unsafe { ucs_mpool_chunk_free(pool, chunk) }
}
