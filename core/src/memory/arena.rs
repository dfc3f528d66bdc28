//! Memory that the library allocates, and that peers on this host map. All of a context's regions lie in one
//! sparse file, so they cost one descriptor. No offset is used twice: a stale mapping never shows another region.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use ucx_plugin_api::{Error, Result, log};

use crate::host::Maker;
use crate::mapping::{Mapping, longest_file, open_shared_file, shared_file};
use crate::wire::varint::Varint;

const NAME: &str = "ucx-arena";
const LENGTH: usize = 1 << (usize::BITS - 2);

/// Where a peer finds an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Whereabouts {
    Private,
    /// A descriptor, and an offset in its file.
    File(Varint, Varint),
    /// For a region that is longer than the process's files may be.
    Segment(i32),
}

impl Whereabouts {
    /// It is the right memory only if the region still lives afterwards.
    pub fn map(self, process: u32, length: usize) -> Option<Mapping> {
        match self {
            Self::Private => None,
            Self::File(Varint(descriptor), Varint(offset)) => {
                Mapping::shared(open_shared_file(process, descriptor as i32, NAME)?, offset as usize, length)
                    .ok()
            }
            Self::Segment(id) => Mapping::segment(id, process, length),
        }
    }
}

struct Tail {
    file: Arc<OwnedFd>,
    free: std::ops::Range<usize>,
    maker: Maker,
}

/// The part of the file that has never been used.
#[derive(Default)]
pub struct Arena(Mutex<Option<Tail>>);

impl Arena {
    fn reserve(&self, length: usize) -> rustix::io::Result<(Arc<OwnedFd>, usize)> {
        let mut tail = self.0.lock();
        let tail = match &mut *tail {
            Some(tail) if tail.free.len() >= length && tail.maker.is_this_process() => tail,
            spent => {
                let free = 0..LENGTH.min(longest_file()).max(length);
                let file = Arc::new(shared_file(NAME, free.end)?);
                spent.insert(Tail { file, free, maker: Maker::this_process() })
            }
        };
        tail.free.start += length;
        Ok((tail.file.clone(), tail.free.start - length))
    }
}

pub struct Allocation {
    pub mapping: Mapping,
    pub whereabouts: Whereabouts,
    /// The file, and how much of it is taken.
    part: Option<(Arc<OwnedFd>, usize)>,
}

impl Allocation {
    /// Memory that cannot be shared stays private, and peers reach it as they do the heap.
    ///
    /// # Safety
    /// As for [`Mapping::private`].
    pub unsafe fn new(length: usize, fixed: Option<NonNull<u8>>, arena: Option<&Arena>) -> Result<Self> {
        let failure = |error| Error::os(format!("allocate {length} bytes"), error);
        // SAFETY: the caller's contract.
        let mut mapping = unsafe { Mapping::private(length, fixed) }.map_err(failure)?;
        let pages = length.next_multiple_of(rustix::param::page_size());
        let (whereabouts, part) = match arena.map(|arena| arena.reserve(pages)) {
            None => (Whereabouts::Private, None),
            Some(Ok((file, offset))) => {
                mapping.share(&file, offset).map_err(failure)?;
                (
                    Whereabouts::File(Varint(file.as_raw_fd() as u64), Varint(offset as u64)),
                    Some((file, pages)),
                )
            }
            Some(Err(_)) => {
                let segment = mapping.share_as_segment();
                let segment = segment.inspect_err(|error| log!(Diag, "cannot share {length} bytes: {error}"));
                (segment.map_or(Whereabouts::Private, Whereabouts::Segment), None)
            }
        };
        Ok(Self { mapping, whereabouts, part })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let (Whereabouts::File(_, Varint(offset)), Some((file, length))) = (self.whereabouts, &self.part) {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(file, flags, offset, *length as u64);
        }
    }
}
