//! Whoever makes a [`Span`] vouches for the memory; from there on every access is bounds-checked and safe.

use std::{ptr, slice};

/// A run of the application's bytes.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    length: usize,
}

// SAFETY: the contract of `new` lends the memory to the operation, on whichever thread it is progressed.
unsafe impl Send for Span {}
// SAFETY: as for Send.
unsafe impl Sync for Span {}

impl Span {
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), length: 0 };

    /// # Safety
    /// Until every operation that gets this span or a copy of it has completed, the bytes stay readable, and also
    /// writable if it receives into them. The application does not change them meanwhile.
    #[inline]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        if length == 0 { Self::EMPTY } else { Self { start: start.cast_mut(), length } }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub(crate) fn address(self) -> u64 {
        self.start as u64
    }

    /// As much of the range as lies within the span.
    #[inline]
    pub(crate) fn part(self, offset: usize, length: usize) -> Self {
        let offset = offset.min(self.length);
        Self { start: self.start.wrapping_add(offset), length: length.min(self.length - offset) }
    }

    /// # Safety
    /// The bytes are readable, and nothing changes them while they are borrowed.
    #[inline]
    pub unsafe fn as_slice(&self) -> &[u8] {
        self.bytes()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the contract of `new`.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the contract of `new`; protocols call this only on what they receive into.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }

    /// Copies what fits.
    #[inline]
    pub(crate) fn write(self, bytes: &[u8]) {
        // SAFETY: the contract of `new`, and the length is within both sides.
        unsafe { copy(bytes.as_ptr(), self.start, bytes.len().min(self.length)) }
    }
}

/// Copies what fits.
#[inline(always)]
pub(crate) fn fill(into: &mut [u8], bytes: &[u8]) {
    Span { start: into.as_mut_ptr(), length: into.len() }.write(bytes);
}

/// `memmove`, with short lengths done in line.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    #[inline(always)]
    unsafe fn both_ends<T>(from: *const u8, to: *mut u8, length: usize) {
        let last = length - size_of::<T>();
        // SAFETY: the caller's length is at least one T, so both accesses are within it.
        unsafe {
            let ends = (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
            to.cast::<T>().write_unaligned(ends.0);
            to.add(last).cast::<T>().write_unaligned(ends.1);
        }
    }
    // SAFETY: the caller's contract; each arm's type is between half of the length and all of it.
    unsafe {
        match length {
            8..=16 => both_ends::<u64>(from, to, length),
            17..=32 => both_ends::<[u64; 2]>(from, to, length),
            4..=7 => both_ends::<u32>(from, to, length),
            0 => {}
            _ => ptr::copy(from, to, length),
        }
    }
}
