//! Datatypes, and the caller's elements as buffers of the core.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use arrayvec::ArrayVec;
use ucx_abi::*;
use ucx_core::raw::{Buffer, Imported, Packer, RemoteAccess, Span};
use ucx_plugin_api::{fail, log};

use super::{present, required};
use crate::ffi::report;
use crate::{answer, field};

/// The longest list that is copied together for the short path.
const GATHERED: usize = 3 << 10;

#[derive(Clone, Copy)]
pub enum Direction {
    Pack,
    Unpack,
}

#[derive(Clone, Copy)]
pub struct Data {
    start: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
}

impl Data {
    /// `start` holds `count` elements of a datatype that has not been destroyed.
    #[inline(always)]
    pub unsafe fn new(start: *const c_void, count: usize, datatype: ucp_datatype_t) -> Self {
        Self { start, count, datatype }
    }

    #[inline(always)]
    pub fn element_size(self) -> Option<usize> {
        let is_contiguous = self.datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_CONTIG;
        is_contiguous.then_some((self.datatype >> UCP_DATATYPE_SHIFT) as usize)
    }

    #[inline(always)]
    pub fn contiguous(self) -> Option<Span> {
        let length =
            self.element_size()?.checked_mul(self.count).filter(|&length| length <= isize::MAX as usize)?;
        // SAFETY: the contract of `new`.
        Some(unsafe { Span::new(self.start.cast(), length) })
    }

    #[inline(always)]
    pub fn buffer(self, direction: Direction) -> Result<Buffer, Status> {
        self.contiguous().map_or_else(|| self.pieced_buffer(direction), |span| Ok(span.into()))
    }

    /// For elements that lie in another process.
    pub fn imported(self, memory: &Arc<Imported>, direction: Direction) -> ucx_core::Result<Buffer> {
        let access = if matches!(direction, Direction::Pack) { RemoteAccess::Get } else { RemoteAccess::Put };
        match self.contiguous() {
            Some(span) if span.is_empty() => Ok(span.into()),
            // SAFETY: the API's contract, by which a mapping outlives the operations that use it.
            Some(span) => unsafe { memory.buffer(access, span.start().addr() as u64, span.len()) },
            None => fail!(INVALID_PARAM, "an imported memory handle goes only with a contiguous datatype"),
        }
    }

    /// The runs of memory that the library itself would touch: none for a generic datatype.
    pub fn spans(self) -> impl Iterator<Item = Span> + Clone {
        let is_list = self.datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_IOV && self.count > 0;
        // SAFETY: the contract of `new`.
        unsafe {
            let pieces = if is_list {
                slice::from_raw_parts(self.start.cast::<ucp_dt_iov_t>(), self.count)
            } else {
                &[]
            };
            self.contiguous()
                .into_iter()
                .chain(pieces.iter().map(|piece| Span::new(piece.buffer.cast(), piece.length)))
        }
    }

    /// Runs `send` on a copy of a short list's bytes, which costs less than describing them to the core.
    #[inline(never)]
    pub fn with_gathered<T>(self, send: impl FnOnce(Span) -> Option<T>) -> Option<T> {
        let mut bytes = ArrayVec::<u8, GATHERED>::new();
        // SAFETY: the contract of `new`.
        self.spans().try_for_each(|span| bytes.try_extend_from_slice(unsafe { span.as_slice() })).ok()?;
        // SAFETY: `send` is done with the bytes when it returns.
        if bytes.is_empty() { None } else { send(unsafe { Span::new(bytes.as_ptr(), bytes.len()) }) }
    }

    #[inline(never)]
    fn pieced_buffer(self, direction: Direction) -> Result<Buffer, Status> {
        // SAFETY: the contract of `new`.
        unsafe {
            match self.datatype & UCP_DATATYPE_CLASS_MASK {
                UCP_DATATYPE_IOV => Ok(Buffer::scattered(self.spans())),
                _ if let Some(generic) = generic_of(self.datatype).as_ref() => {
                    let Generic { ops, context } = *generic;
                    let state = match direction {
                        Direction::Pack => ops.start_pack.map(|start| start(context, self.start, self.count)),
                        Direction::Unpack => {
                            ops.start_unpack.map(|start| start(context, self.start.cast_mut(), self.count))
                        }
                    };
                    Ok(Buffer::packed(Packing { ops, state: state.ok_or(Status::INVALID_PARAM)? }))
                }
                _ => {
                    log!(
                        Error,
                        "{} elements of the datatype {:#x} make no buffer",
                        self.count,
                        self.datatype
                    );
                    Err(Status::INVALID_PARAM)
                }
            }
        }
    }
}

/// Its alignment leaves the low bits of its address for the class.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Generic {
    ops: ucp_generic_dt_ops_t,
    context: *mut c_void,
}

/// Null for a datatype of another class.
fn generic_of(datatype: ucp_datatype_t) -> *mut Generic {
    let is_generic = datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC;
    ptr::with_exposed_provenance_mut(if is_generic {
        (datatype & !UCP_DATATYPE_CLASS_MASK) as usize
    } else {
        0
    })
}

/// One operation's use of a generic datatype, which may be destroyed meanwhile.
struct Packing {
    ops: ucp_generic_dt_ops_t,
    state: *mut c_void,
}

// SAFETY: the API lets whichever thread progresses the worker call these functions.
unsafe impl Send for Packing {}

impl Packer for Packing {
    fn packed_size(&self) -> usize {
        // SAFETY: the state came from these functions and has not been finished.
        self.ops.packed_size.map_or(0, |size| unsafe { size(self.state) })
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) -> usize {
        // SAFETY: as above.
        self.ops
            .pack
            .map_or(0, |pack| unsafe { pack(self.state, offset, into.as_mut_ptr().cast(), into.len()) })
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) -> Status {
        let Some(unpack) = self.ops.unpack else { return Status::INVALID_PARAM };
        // SAFETY: as above.
        unsafe { unpack(self.state, offset, from.as_ptr().cast(), from.len()) }
    }
}

impl Drop for Packing {
    fn drop(&mut self) {
        if let Some(finish) = self.ops.finish {
            // SAFETY: the state is not used again.
            unsafe { finish(self.state) }
        }
    }
}

/// Makes a datatype whose elements the caller's functions pack and unpack. They get `context`, and must not
/// call on the worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_create_generic(
    ops: *const ucp_generic_dt_ops_t,
    context: *mut c_void,
    datatype: *mut ucp_datatype_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(datatype, "place for the datatype")?;
        let generic = Box::new(Generic { ops: *required(ops, "table of functions")?, context });
        datatype.write(Box::into_raw(generic).expose_provenance() as u64 | UCP_DATATYPE_GENERIC);
        Ok(())
    })
}

/// Frees a generic datatype. Any other needs no freeing, and is left alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_destroy(datatype: ucp_datatype_t) {
    let generic = generic_of(datatype);
    if !generic.is_null() {
        // SAFETY: the API's contract.
        drop(unsafe { Box::from_raw(generic) });
    }
}

/// Tells how many bytes some elements of a datatype take in a message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_query(datatype: ucp_datatype_t, attr: *mut ucp_datatype_attr_t) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(attr, "place for the attributes")?;
        let start = field!(attr, UCP_DATATYPE_ATTR_FIELD_BUFFER, buffer);
        let count = field!(attr, UCP_DATATYPE_ATTR_FIELD_COUNT, count).unwrap_or(1);
        let data = Data::new(start.unwrap_or_default(), count, datatype);
        if start.is_none() && data.element_size().is_none() {
            fail!(INVALID_PARAM, "ucp_dt_query needs UCP_DATATYPE_ATTR_FIELD_BUFFER for this datatype");
        }
        answer!(attr, UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE, packed_size = data.buffer(Direction::Pack)?.len());
        Ok(())
    })
}
