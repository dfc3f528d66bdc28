//! The host's side of transfers that the kernels of a GPU start. No transport here takes work from a kernel, so
//! there are counters, which ordinary atomics can raise, and no memory lists.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_plugin_api::fail;

use super::operation::Options;
use super::worker::Worker;
use super::{present, required};
use crate::ffi::report;

pub const COUNTER_SIZE: usize = size_of::<u64>();

fn refuse_list() -> Status {
    report(|| {
        fail!(UNSUPPORTED, "no transport takes work from a GPU's kernels; start the transfers from the host")
    })
}

/// Not built: gives `UCS_ERR_UNSUPPORTED`, since no transport takes work from a GPU's kernels.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_local_mem_list_create(
    _params: *const ucp_device_mem_list_params_t,
    _mem_list: *mut ucp_device_local_mem_list_h,
) -> Status {
    refuse_list()
}

/// Not built: gives `UCS_ERR_UNSUPPORTED`, since no transport takes work from a GPU's kernels.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_remote_mem_list_create(
    _params: *const ucp_device_mem_list_params_t,
    _mem_list: *mut ucp_device_remote_mem_list_h,
) -> Status {
    refuse_list()
}

not_built! {
    /// Not built: how UCX 1.20 makes a memory list. It gives `UCS_ERR_UNSUPPORTED`.
    [ucp_device_mem_list_create] -> Status { refuse_list() }
}

/// Not built: returns 0, since no memory list can be made.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_get_mem_list_length(_mem_list: *const c_void) -> u32 {
    0
}

/// Not built: does nothing, since no memory list can be made.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_device_mem_list_release(_mem_list: *mut c_void) {}

/// Sets a counter to 0. It lies in any kind of memory, and peers raise it with 64-bit atomic additions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_device_counter_init(
    worker: ucp_worker_h,
    _params: *const ucp_device_counter_params_t,
    counter: *mut c_void,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let held = required::<Worker>(worker, "worker")?.hold();
        present(counter, "counter")?;
        let mut into = held.receive_buffer(Options::NONE.data(counter, COUNTER_SIZE), Options::NONE)?;
        Ok(into.buffer.write(0, &[0; COUNTER_SIZE], true)?)
    })
}

/// Returns the value of a counter, or 0 if it cannot be read. It makes no progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_device_counter_read(
    worker: ucp_worker_h,
    _params: *const ucp_device_counter_params_t,
    counter: *mut c_void,
) -> u64 {
    let mut value = 0;
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(counter, "counter")?;
        value = required::<Worker>(worker, "worker")?.read_operand(counter, COUNTER_SIZE)?;
        Ok(())
    });
    value
}
