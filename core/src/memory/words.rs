//! A region that safe Rust has borrowed as atomic words. Any thread may use those at any time, so this process touches
//! the region by nothing but atomic operations on whole words.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Atomic, Span};

const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a [AtomicU64]);

impl Words<'_> {
    /// # Safety
    /// The span starts on a word, and stays mapped up to the end of its last word for as long as this is used.
    pub(crate) unsafe fn of(span: Span) -> Self {
        // SAFETY: the caller's contract.
        Self(unsafe { std::slice::from_raw_parts(span.start().cast(), span.len().div_ceil(WORD)) })
    }

    /// Each word that a range touches, the bytes of it in the range, and where in the range those start.
    fn parts(&self, offset: usize, length: usize) -> impl Iterator<Item = (&AtomicU64, Range<usize>, usize)> {
        let (first, end) = (offset / WORD, offset + length);
        let words = self.0[first..end.div_ceil(WORD)].iter();
        words.zip((first * WORD..).step_by(WORD)).map(move |(word, start)| {
            let from = offset.max(start);
            (word, from - start..WORD.min(end - start), from - offset)
        })
    }

    /// The range has been checked.
    pub fn read(self, offset: usize, into: &mut [u8]) {
        for (word, part, at) in self.parts(offset, into.len()) {
            let bytes = word.load(Relaxed).to_ne_bytes();
            match into[at..].first_chunk_mut().filter(|_| part.len() == WORD) {
                Some(whole) => *whole = bytes,
                None => into[at..at + part.len()].copy_from_slice(&bytes[part]),
            }
        }
    }

    /// The range has been checked.
    pub fn write(self, offset: usize, bytes: &[u8]) {
        for (word, part, at) in self.parts(offset, bytes.len()) {
            match bytes[at..].first_chunk().filter(|_| part.len() == WORD) {
                Some(&whole) => word.store(u64::from_ne_bytes(whole), Relaxed),
                None => {
                    word.update(Relaxed, Relaxed, |old| {
                        let mut new = old.to_ne_bytes();
                        new[part.clone()].copy_from_slice(&bytes[at..at + part.len()]);
                        u64::from_ne_bytes(new)
                    });
                }
            }
        }
    }

    /// The range and its alignment have been checked.
    pub(crate) fn apply(self, offset: usize, atomic: Atomic) -> u64 {
        let old = self.0[offset / WORD].update(SeqCst, SeqCst, |old| atomic.result_in(old, offset as u64));
        atomic.operand_in(old, offset as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::AtomicOp;

    #[test]
    fn words_behave_as_the_bytes_in_them() {
        let (mut random, store, mut model) =
            (fastrand::Rng::with_seed(3), [0; 6].map(AtomicU64::new), [0u8; 48]);
        for _ in 0..5000 {
            let offset = random.usize(..=48);
            let mut bytes = vec![0; random.usize(..=48 - offset)];
            let range = offset..offset + bytes.len();
            Words(&store).read(offset, &mut bytes);
            assert_eq!(bytes, model[range.clone()]);
            random.fill(&mut bytes);
            Words(&store).write(offset, &bytes);
            model[range].copy_from_slice(&bytes);

            let (index, operand) = (random.usize(..12), random.u32(..));
            let half = &mut model.as_chunks_mut::<4>().0[index];
            let add = Atomic { op: AtomicOp::Add, width: 4, operand: operand.into(), compare: 0 };
            assert_eq!(Words(&store).apply(4 * index, add), u32::from_ne_bytes(*half).into());
            *half = u32::from_ne_bytes(*half).wrapping_add(operand).to_ne_bytes();
        }
    }
}
