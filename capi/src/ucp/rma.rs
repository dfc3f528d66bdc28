//! Put, get and atomics, and their order.

use std::ffi::c_void;
use std::ptr;

use ucx_abi::*;
use ucx_core::logging::warn_once;
use ucx_core::raw::{self, Atomic, AtomicOp, Buffer, Completion, EndpointId, RemoteAccess, RemoteKey, Span};

use super::datatype::{Data, Direction};
use super::endpoint::Endpoint;
use super::memory::Key;
use super::operation::{Options, Outcome, Outgoing, issue, operation};
use super::sgl;
use super::worker::Worker;
use crate::ffi::{PANICKED, guard};

const REMOTE_ADDR_INVALID: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Remote<'a> {
    access: RemoteAccess,
    key: &'a Key,
    address: u64,
}

impl Outgoing for Remote<'_> {
    #[inline(always)]
    fn feature(self) -> u64 {
        match self.access {
            RemoteAccess::Atomic(Atomic { width: 4, .. }) => UCP_FEATURE_AMO32,
            RemoteAccess::Atomic(_) => UCP_FEATURE_AMO64,
            RemoteAccess::Put | RemoteAccess::Get => UCP_FEATURE_RMA,
        }
    }

    fn can_be_refused(self) -> bool {
        !matches!(self.access, RemoteAccess::Atomic(_))
    }

    fn is_get(self) -> bool {
        matches!(self.access, RemoteAccess::Get)
    }

    fn direction(self) -> Direction {
        if matches!(self.access, RemoteAccess::Put) { Direction::Pack } else { Direction::Unpack }
    }

    #[inline(always)]
    fn attempt(self, core: &mut raw::Worker, endpoint: EndpointId, data: Span) -> Option<Status> {
        core.try_access(endpoint, self.access, self.key, self.address, data)
    }

    fn start(self, core: &mut raw::Worker, endpoint: EndpointId, buffer: Buffer, completion: Completion) {
        core.access(endpoint, self.access, self.key, self.address, buffer, completion);
    }

    #[inline(always)]
    fn access(&self) -> Option<(RemoteAccess, &RemoteKey, u64)> {
        Some((self.access, self.key, self.address))
    }
}

#[inline(always)]
unsafe fn access(
    ep: ucp_ep_h,
    access: RemoteAccess,
    rkey: ucp_rkey_h,
    address: u64,
    data: Data,
    options: Options,
) -> Outcome {
    // SAFETY: the API's contract.
    let (endpoint, key) = unsafe { (Endpoint::of(ep), rkey.cast::<Key>().as_ref()) };
    issue(endpoint, Remote { access, key: key.ok_or(Status::INVALID_PARAM)?, address }, data, options)
}

/// A copy for each direction, or the compiler would share one guard between them and not inline it.
#[inline(always)]
unsafe fn transfer<const IS_PUT: bool>(
    ep: ucp_ep_h,
    (buffer, count): (*const c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let options = Options::new(param);
        // MPIs move no bytes to any address, with or without a key.
        if count == 0 {
            Ok(ptr::null_mut())
        } else if rkey.is_null() {
            Ok(transfer_list::<IS_PUT>(ep, buffer, count, address, param))
        } else {
            let way = if IS_PUT { RemoteAccess::Put } else { RemoteAccess::Get };
            access(ep, way, rkey, address, options.data(buffer, count), options)
        }
    })
}

/// Only a scatter-gather list comes without a key.
#[cold]
#[inline(never)]
unsafe fn transfer_list<const IS_PUT: bool>(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    address: u64,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract, which covers each block of the list.
    operation(|| unsafe {
        let options = Options::new(param);
        if options.datatype() != UCP_DATATYPE_SGL || address != REMOTE_ADDR_INVALID {
            return Err(Status::INVALID_PARAM);
        }
        sgl::issue(Endpoint::of(ep), (buffer, count), options, &|(start, length), (address, key), param| {
            match IS_PUT {
                true => ucp_put_nbx(ep, start, length, address, key, param),
                false => ucp_get_nbx(ep, start.cast_mut(), length, address, key, param),
            }
        })
    })
}

/// Writes to a peer's mapped memory. It has ended when `buffer` may be reused; a flush tells when the bytes
/// have arrived. With the datatype `ucp_dt_make_sgl()` it writes `count` elements, each to its own address with its own
/// key and in no particular order; `remote_addr` and `rkey` are then `UCP_REMOTE_ADDR_INVALID` and `UCP_RKEY_INVALID`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { transfer::<true>(ep, (buffer, count), (remote_addr, rkey), param) }
}

/// Reads from a peer's mapped memory. It takes scatter-gather lists as `ucp_put_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    unsafe { transfer::<false>(ep, (buffer, count), (remote_addr, rkey), param) }
}

#[cold]
fn refuse_size() -> Status {
    warn_once("refusing atomics that are not on one word of 4 or 8 bytes".into());
    Status::INVALID_PARAM
}

/// Applies an atomic operation to an aligned word of a peer's mapped memory. `buffer` holds the operand,
/// `count` is 1, and the datatype is contiguous with 4 or 8 bytes. A reply buffer gets the old value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_atomic_op_nbx(
    ep: ucp_ep_h,
    opcode: ucp_atomic_op_t,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let options = Options::new(param);
        let (Some(width @ (4 | 8)), 1) = (options.data(buffer, count).element_size(), count) else {
            return Err(refuse_size());
        };
        let read = |word| Endpoint::of(ep).worker().read_operand(word, width);
        let (given, reply) = (read(buffer)?, options.reply_buffer().map(|reply| reply.as_ptr()));
        let (op, operand) = match (opcode, reply) {
            (UCP_ATOMIC_OP_ADD, _) => (AtomicOp::Add, given),
            (UCP_ATOMIC_OP_SWAP, _) => (AtomicOp::Swap, given),
            (UCP_ATOMIC_OP_CSWAP, Some(reply)) => (AtomicOp::CompareSwap, read(reply)?),
            (UCP_ATOMIC_OP_AND, _) => (AtomicOp::And, given),
            (UCP_ATOMIC_OP_OR, _) => (AtomicOp::Or, given),
            (UCP_ATOMIC_OP_XOR, _) => (AtomicOp::Xor, given),
            _ => return Err(Status::INVALID_PARAM),
        };
        let old_value = options.data(reply.unwrap_or_default(), reply.is_some().into());
        access(
            ep,
            RemoteAccess::Atomic(Atomic { op, width, operand, compare: given }),
            rkey,
            remote_addr,
            old_value,
            options,
        )
    })
}

/// On each endpoint, makes the operations issued so far take effect before any later one. Of a rendezvous, that
/// covers only its envelope.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_fence(worker: ucp_worker_h) -> Status {
    guard(PANICKED, || {
        // SAFETY: the API's contract.
        unsafe { Worker::of(worker) }.hold().with(|state| state.core.fence());
        Status::OK
    })
}

/// Ends when every put, get and atomic issued on the endpoint so far has taken effect, and with an error if
/// one was refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    let (endpoint, options) = unsafe { (Endpoint::of(ep), Options::new(param)) };
    operation(|| {
        endpoint
            .worker()
            .hold()
            .start_plain(options, |state, completion| state.core.flush_endpoint(endpoint.id, completion))
    })
}

/// Flushes all of the worker's endpoints.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nbx(
    worker: ucp_worker_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    let (worker, options) = unsafe { (Worker::of(worker), Options::new(param)) };
    operation(|| worker.hold().start_plain(options, |state, completion| state.core.flush(completion)))
}
