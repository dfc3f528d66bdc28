//! Scatter-gather lists: many puts or gets behind one request.

use std::ffi::c_void;
use std::{ptr, slice};

use ucx_abi::*;
use ucx_core::Result;
use ucx_core::raw::Completion;
use ucx_plugin_api::fail;

use super::datatype::{Data, Direction};
use super::dispatch::Callback;
use super::endpoint::Endpoint;
use super::older::Param;
use super::operation::{Options, Outcome};
use super::request::{let_go, note_room, worker_of};
use super::worker::{Held, State};
use super::{logged, present};
use crate::field;

/// The put or the get of one block: its start and length, the peer's address and key, and its options.
pub type Transfer<'a> =
    &'a dyn Fn((*const c_void, usize), (u64, ucp_rkey_h), &ucp_request_param_t) -> ucs_status_ptr_t;

/// A list that has not ended.
pub struct Pending {
    /// Its blocks that are under way, and one more while they are being posted.
    waiting: usize,
    /// The first error.
    status: Status,
    completion: Completion,
}

/// The caller's arrays, which agree with each other.
struct List<'a> {
    buffers: &'a [*mut c_void],
    lengths: &'a [usize],
    counts: Option<&'a [usize]>,
    strides: Option<&'a [usize]>,
    mappings: Option<&'a [ucp_mem_h]>,
    addresses: &'a [u64],
    keys: &'a [ucp_rkey_h],
}

unsafe fn array<'a, T>(given: Option<*const T>, count: usize, name: &str) -> Result<&'a [T]> {
    match given.filter(|start| !start.is_null()) {
        // SAFETY: the API's contract.
        Some(start) => Ok(unsafe { slice::from_raw_parts(start, count) }),
        None => fail!(INVALID_PARAM, "a scatter-gather list lacks its array of {name}"),
    }
}

unsafe fn optional<'a, T>(given: Option<*const T>, count: usize, name: &str) -> Result<Option<&'a [T]>> {
    // SAFETY: the caller's contract.
    given.map(|_| unsafe { array(given, count, name) }).transpose()
}

impl List<'_> {
    unsafe fn read(local: *const ucp_dt_local_sgl_t, count: usize, options: Options) -> Result<Self> {
        let (Some(UCP_DATATYPE_SGL), Some(remote), remote_count) = options.remote() else {
            fail!(
                INVALID_PARAM,
                "a scatter-gather list needs `remote`, with ucp_dt_make_sgl() as its datatype"
            );
        };
        let remote = remote.cast::<ucp_dt_remote_sgl_t>();
        present(local, "local list").and(present(remote, "remote list"))?;
        if let Some(other) = remote_count.filter(|&other| other != count) {
            fail!(INVALID_PARAM, "a scatter-gather list has {count} local elements and {other} remote ones");
        }
        // SAFETY: the API's contract.
        let (list, remote_lengths) = unsafe {
            let list = Self {
                buffers: array(field!(local, UCP_DT_LOCAL_SGL_FIELD_BUFFERS, buffers), count, "buffers")?,
                lengths: array(field!(local, UCP_DT_LOCAL_SGL_FIELD_LENGTHS, lengths), count, "lengths")?,
                counts: optional(field!(local, UCP_DT_LOCAL_SGL_FIELD_COUNTS, counts), count, "counts")?,
                strides: optional(field!(local, UCP_DT_LOCAL_SGL_FIELD_STRIDES, strides), count, "strides")?,
                mappings: optional(field!(local, UCP_DT_LOCAL_SGL_FIELD_MEMHS, memhs), count, "handles")?,
                addresses: array(
                    field!(remote, UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS, remote_addrs),
                    count,
                    "addresses",
                )?,
                keys: array(field!(remote, UCP_DT_REMOTE_SGL_FIELD_RKEYS, rkeys), count, "keys")?,
            };
            (list, array(field!(remote, UCP_DT_REMOTE_SGL_FIELD_LENGTHS, lengths), count, "remote lengths")?)
        };
        for (index, &length) in remote_lengths.iter().enumerate() {
            if list.lengths[index].checked_mul(list.count(index)) != Some(length) {
                fail!(
                    INVALID_PARAM,
                    "element {index} of a scatter-gather list differs in length on its two sides"
                );
            }
            if length > 0 && (list.keys[index].is_null() || list.buffers[index].is_null()) {
                fail!(INVALID_PARAM, "element {index} of a scatter-gather list lacks its buffer or its key");
            }
        }
        Ok(list)
    }

    fn count(&self, index: usize) -> usize {
        self.counts.map_or(1, |counts| counts[index])
    }

    fn length(&self) -> usize {
        let lengths = self.lengths.iter().enumerate().map(|(index, length)| length * self.count(index));
        lengths.fold(0, usize::saturating_add)
    }

    /// Each block that has bytes: its element, where it starts here, and where at the peer.
    fn blocks(&self) -> impl Iterator<Item = (usize, *const c_void, u64)> {
        (0..self.lengths.len()).filter(|&index| self.lengths[index] > 0).flat_map(move |index| {
            let stride = self.strides.map_or(0, |strides| strides[index]);
            (0..self.count(index)).map(move |block| {
                let start = self.buffers[index].wrapping_byte_add(block.wrapping_mul(stride));
                let address = self.addresses[index].wrapping_add((block * self.lengths[index]) as u64);
                (index, start.cast_const(), address)
            })
        })
    }
}

impl State {
    fn note_ended(&mut self, list: usize, status: Status) {
        let pending = &mut self.lists[list];
        (pending.waiting, pending.status) =
            (pending.waiting - 1, pending.status.check().and(status.check()).into());
        if pending.waiting == 0 {
            let Pending { status, completion, .. } = self.lists.remove(list);
            self.core.complete(completion, status, 0);
        }
    }
}

unsafe extern "C" fn on_block(request: *mut c_void, status: Status, list: *mut c_void) {
    // SAFETY: the request is the worker's, which is calling back.
    let held: Held<'_> = unsafe { worker_of(request) }.hold();
    // The list's callback runs at once, and so before that of a flush behind it.
    held.reporting_at_once(|state| state.note_ended(list.addr(), status));
}

/// Posts all the blocks with no progress between them, so that the core can move them together. After an error it
/// posts no more, and the request ends when those that are under way have.
pub unsafe fn issue(
    endpoint: &Endpoint,
    (local, count): (*const c_void, usize),
    options: Options,
    transfer: Transfer<'_>,
) -> Outcome {
    endpoint.worker().require(UCP_FEATURE_RMA)?;
    // SAFETY: the API's contract.
    let list = unsafe { List::read(local.cast(), count, options) }.map_err(logged)?;
    let held = endpoint.worker().hold();
    options.insist_on(|| held.with(|state| state.core.check(endpoint.id).is_err()))?;
    let first = list.blocks().next().map(|(index, start, _)| {
        // SAFETY: the API's contract.
        let block = unsafe { Data::new(start, list.lengths[index], ucp_dt_make_contig(1)) };
        held.locate(block, Options::NONE, Direction::Pack).map(|found| found.kind)
    });
    let kind = first.transpose()?.unwrap_or_default();
    let (request, completion) = held.new_request(options)?;
    completion.label(kind as u8);
    note_room(&completion, list.length());
    let number =
        held.with(|state| state.lists.insert(Pending { waiting: 1, status: Status::OK, completion }));
    let mut param = Param::new().set(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
    param.0.cb.send = Some(on_block);
    param.0.user_data = ptr::without_provenance_mut(number);
    if let Some(stated) = options.memory_type() {
        param.0.memory_type = stated;
        param = param.set(UCP_OP_ATTR_FIELD_MEMORY_TYPE);
    }
    param = param.set(if list.mappings.is_some() { UCP_OP_ATTR_FIELD_MEMH } else { 0 });
    let posted = list.blocks().try_for_each(|(index, start, address)| {
        param.0.memh = list.mappings.map_or(ptr::null_mut(), |mappings| mappings[index]);
        let block = transfer((start, list.lengths[index]), (address, list.keys[index]), &param.0);
        let under_way = || {
            held.with(|state| state.lists[number].waiting += 1);
            // SAFETY: it is a request, and nobody else has it.
            unsafe { let_go(block, true) };
            Status::OK
        };
        ptr_status(block).unwrap_or_else(under_way).check()
    });
    held.with(|state| state.note_ended(number, posted.into()));
    Ok(held.hand_out(request, options, Callback::Send, |_| {}))
}
