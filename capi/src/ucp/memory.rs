//! Mapped memory and its remote keys.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use libc::FILE;
use ucx_abi::*;
use ucx_core::Result;
use ucx_core::raw::{Access, Backing, Imported, MemoryKind, Region, RemoteKey, Span};
use ucx_plugin_api::fail;
use ucx_plugin_api::settings::{Size, Syntax};

use super::context::Context;
use super::endpoint::Endpoint;
use super::{hand_over, packed, present, required};
use crate::ffi::{PANICKED, guard, print, report, text};
use crate::{answer, field};

const EVERY_RIGHT: Access = Access { local_write: true, remote_read: true, remote_write: true };

/// What a `ucp_mem_h` points to.
pub enum Memory {
    Own(Arc<Region>),
    Imported(Arc<Imported>),
}

impl Memory {
    /// The address, which for imported memory is its owner's, and the length.
    fn extent(&self) -> (usize, usize) {
        match self {
            Self::Own(region) => (region.span().start().expose_provenance(), region.span().len()),
            Self::Imported(imported) => (imported.extent().0 as usize, imported.extent().1),
        }
    }
}

unsafe fn import(context: &Context, exported: *const c_void, flags: c_uint) -> Result<Memory> {
    if context.features & UCP_FEATURE_EXPORTED_MEMH == 0 || flags & UCP_MEM_MAP_ALLOCATE != 0 {
        fail!(
            INVALID_PARAM,
            "importing a memory handle needs UCP_FEATURE_EXPORTED_MEMH, and allocates nothing"
        );
    }
    // SAFETY: the API's contract.
    let exported = unsafe { packed(exported, RemoteKey::packed_length) }?;
    Ok(Memory::Imported(Arc::new(context.core.import(exported)?)))
}

unsafe fn backing(context: &Context, params: *const ucp_mem_map_params_t) -> Result<Backing> {
    // SAFETY: the API's contract.
    unsafe {
        let Some(length) = field!(params, UCP_MEM_MAP_PARAM_FIELD_LENGTH, length) else {
            fail!(INVALID_PARAM, "ucp_mem_map needs UCP_MEM_MAP_PARAM_FIELD_LENGTH");
        };
        let kind = field!(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, memory_type)
            .map_or(Ok(None), |stated| context.memory_types.kind_of(stated))?
            .unwrap_or_default();
        context.core.check_kind(kind)?;
        let address = field!(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, address)
            .and_then(|start| NonNull::new(start.cast::<u8>()));
        let flags = field!(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags).unwrap_or(0);
        let is_aligned = |start: NonNull<u8>| {
            start.addr().get().is_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize)
        };
        match (flags & UCP_MEM_MAP_ALLOCATE != 0, flags & UCP_MEM_MAP_FIXED != 0, address) {
            (true, true, _) if kind != MemoryKind::Host => {
                fail!(INVALID_PARAM, "UCP_MEM_MAP_FIXED is for host memory only")
            }
            (true, false, _) => Ok(Backing::of_kind(kind, length)),
            (true, true, Some(start)) if is_aligned(start) => Ok(Backing::Allocated { length, at: address }),
            (_, true, _) => fail!(
                INVALID_PARAM,
                "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and a page-aligned address"
            ),
            (false, false, Some(start)) => Ok(Backing::Lent(Span::new(start.as_ptr(), length))),
            (false, false, None) if length == 0 => Ok(Backing::Lent(Span::EMPTY)),
            (false, false, None) => {
                fail!(INVALID_PARAM, "ucp_mem_map needs an address or UCP_MEM_MAP_ALLOCATE")
            }
        }
    }
}

/// Opens memory to peers, or allocates some that is. Peers on this host reach allocated memory fastest.
///
/// With `exported_memh_buffer` it imports memory of another process on this host instead. An operation whose `memh` is
/// that handle takes its contiguous buffer there, by the other process's addresses, and needs no call by it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_map(
    context: ucp_context_h,
    params: *const ucp_mem_map_params_t,
    memh: *mut ucp_mem_h,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let context: &Context = required(context, "context")?;
        present(params, "struct of parameters").and(present(memh, "place for the memory handle"))?;
        let access =
            field!(params, UCP_MEM_MAP_PARAM_FIELD_PROT, prot).map_or(EVERY_RIGHT, |rights| Access {
                local_write: rights & (UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE) != 0,
                remote_read: rights & UCP_MEM_MAP_PROT_REMOTE_READ != 0,
                remote_write: rights & UCP_MEM_MAP_PROT_REMOTE_WRITE != 0,
            });
        let exported = field!(params, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER, exported_memh_buffer);
        let memory = Box::new(match exported.filter(|exported| !exported.is_null()) {
            Some(exported) => {
                import(context, exported, field!(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags).unwrap_or(0))?
            }
            None => Memory::Own(context.core.map(backing(context, params)?, access)?),
        });
        let mut regions = context.regions.lock();
        let kept = regions.entry(ptr::from_ref(&*memory).addr()).or_insert(memory);
        memh.write(ptr::from_mut(&mut **kept).cast());
        Ok(())
    })
}

/// Closes memory to peers, whose keys then give errors, and frees it if the library allocated it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_unmap(context: ucp_context_h, memh: ucp_mem_h) -> Status {
    report(|| {
        // SAFETY: the API's contract.
        let context: &Context = unsafe { required(context, "context") }?;
        let region = context.regions.lock().remove(&memh.addr());
        match region.as_deref() {
            Some(Memory::Own(region)) => context.core.unmap(region),
            Some(Memory::Imported(_)) => {}
            // Open MPI unmaps a window of no bytes, which it has never mapped.
            None if memh.is_null() => {}
            None => fail!(INVALID_PARAM, "{memh:p} is no memory handle of this context"),
        }
        Ok(())
    })
}

/// Tells where the mapped memory lies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_query(memh: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let memory: &Memory = required(memh, "memory handle")?;
        present(attr, "place for the attributes")?;
        let (start, length) = memory.extent();
        let start = ptr::with_exposed_provenance_mut(if length == 0 { 0 } else { start });
        let kind = if let Memory::Own(region) = memory { region.kind() } else { MemoryKind::Host };
        answer!(attr, UCP_MEM_ATTR_FIELD_ADDRESS, address = start);
        answer!(attr, UCP_MEM_ATTR_FIELD_LENGTH, length = length);
        answer!(attr, UCP_MEM_ATTR_FIELD_MEM_TYPE, mem_type = kind as ucs_memory_type_t);
        Ok(())
    })
}

/// Says how a part of mapped memory will be used. The range is checked; the advice is only a hint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_advise(
    _context: ucp_context_h,
    memh: ucp_mem_h,
    params: *mut ucp_mem_advise_params_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let (first, whole) = required::<Memory>(memh, "memory handle")?.extent();
        present(params, "struct of parameters")?;
        let (Some(start), Some(length), Some(UCP_MADV_NORMAL | UCP_MADV_WILLNEED)) = (
            field!(params, UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS, address),
            field!(params, UCP_MEM_ADVISE_PARAM_FIELD_LENGTH, length),
            field!(params, UCP_MEM_ADVISE_PARAM_FIELD_ADVICE, advice),
        ) else {
            fail!(INVALID_PARAM, "ucp_mem_advise needs an address, a length and a ucp_mem_advice_t");
        };
        let room = start.addr().checked_sub(first).and_then(|offset| whole.checked_sub(offset));
        if length > room.unwrap_or(0) {
            fail!(INVALID_PARAM, "{length} bytes at {start:p} lie outside the mapped memory");
        }
        Ok(())
    })
}

/// Allocates memory of a size such as "64K" or "64K,host" for a moment, and describes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_print_info(
    mem_spec: *const c_char,
    context: ucp_context_h,
    stream: *mut FILE,
) {
    // SAFETY: the API's contract; the memory is new, and nobody learns its key.
    report(|| unsafe {
        let (context, wanted) =
            (required::<Context>(context, "context")?, text(mem_spec).unwrap_or_default());
        let (size, kind) = wanted.split_once(',').unwrap_or((&wanted, "host"));
        let Some((length, kind)) = Size::parse(size).zip(MemoryKind::named(kind)) else {
            fail!(INVALID_PARAM, "{wanted:?} is not a size and a kind of memory, such as 64K or 64K,cuda");
        };
        let region = context.core.map(Backing::of_kind(kind, length), EVERY_RIGHT)?;
        let (kind, key) = (region.description(), region.pack_key().len());
        print(
            stream,
            format_args!(
                "#\n# UCP memory allocation\n#\n#  allocated {length} bytes of {kind} memory\n#  rkey size: {key}\n#\n"
            ),
        );
        context.core.unmap(&region);
        Ok(())
    });
}

/// Packs the remote key of mapped memory, to be sent to peers. With `UCP_MEMH_PACK_FLAG_EXPORT` it packs
/// the handle of host memory, for a process on this host to import. An imported handle cannot be packed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_pack(
    memh: ucp_mem_h,
    params: *const ucp_memh_pack_params_t,
    buffer: *mut *mut c_void,
    size: *mut usize,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let Memory::Own(region) = required(memh, "memory handle")? else {
            fail!(UNSUPPORTED, "imported memory has no key here; its owner can pack one");
        };
        present(params, "struct of parameters")?;
        let flags = field!(params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags).unwrap_or(0);
        let bytes = if flags & UCP_MEMH_PACK_FLAG_EXPORT != 0 { region.export()? } else { region.pack_key() };
        hand_over(&bytes, buffer, size)
    })
}

/// Frees what `ucp_memh_pack` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_buffer_release(
    buffer: *mut c_void,
    _params: *const ucp_memh_buffer_release_params_t,
) {
    // SAFETY: the API's contract.
    unsafe { libc::free(buffer) }
}

/// What a `ucp_rkey_h` points to. Operations that are under way share the key.
pub type Key = Arc<RemoteKey>;

/// Turns the peer's packed key into one for this endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_rkey_unpack(
    ep: ucp_ep_h,
    rkey_buffer: *const c_void,
    rkey: *mut ucp_rkey_h,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let endpoint: &Endpoint = required(ep, "endpoint")?;
        present(rkey, "place for the key")?;
        let packed = packed(rkey_buffer, RemoteKey::packed_length)?;
        let key: Key = endpoint.worker().hold().with(|state| state.core.unpack_key(endpoint.id, packed))?;
        rkey.write(Box::into_raw(Box::new(key)).cast());
        Ok(())
    })
}

/// Gives a pointer with which this process can load and store the peer's `remote_addr`, or
/// `UCS_ERR_UNREACHABLE`. That takes allocated memory on this host. Nothing checks such accesses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_ptr(
    rkey: ucp_rkey_h,
    remote_addr: u64,
    local_addr: *mut *mut c_void,
) -> Status {
    // SAFETY: the API's contract.
    guard(PANICKED, || unsafe {
        let key = rkey.cast::<Key>().as_ref().ok_or(Status::INVALID_PARAM);
        key.and_then(|key| key.pointer(remote_addr)).map(|pointer| local_addr.write(pointer.cast())).into()
    })
}

/// Orders two keys. `result` is 0 if one can stand in for the other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_compare(
    _worker: ucp_worker_h,
    rkey1: ucp_rkey_h,
    rkey2: ucp_rkey_h,
    _params: *const ucp_rkey_compare_params_t,
    result: *mut c_int,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(result, "place for the result")?;
        let [first, second] = [rkey1, rkey2].map(|key| required::<Key>(key, "key").map(|key| key.identity()));
        result.write(first?.cmp(&second?) as c_int);
        Ok(())
    })
}

/// Frees a key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_destroy(rkey: ucp_rkey_h) {
    if !rkey.is_null() {
        // SAFETY: the API's contract.
        guard((), || drop(unsafe { Box::from_raw(rkey.cast::<Key>()) }));
    }
}
