//! Background contexts. Queries need no background work, so they are empty.

use ucx_abi::*;

use super::empty_handle;

/// Gives the context that `uct_worker_create` asks for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_create(
    mode: ucs_async_mode_t,
    context: *mut *mut ucs_async_context_t,
) -> Status {
    if mode >= UCS_ASYNC_MODE_LAST {
        return Status::INVALID_PARAM;
    }
    // SAFETY: `context` is writable.
    unsafe { empty_handle(context) }
}

/// Ends such a context.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_async_context_destroy(_context: *mut ucs_async_context_t) {}
