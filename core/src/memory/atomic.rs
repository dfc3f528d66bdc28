//! Atomic operations on 32- and 64-bit words.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ucx_plugin_api::Status;

use super::Span;

/// A whole word, or an `Atomic` would have padding and be copied through memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum AtomicOp {
    Add,
    Swap,
    CompareSwap,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    pub op: AtomicOp,
    /// 4 or 8.
    pub width: usize,
    pub operand: u64,
    /// What `CompareSwap` expects to find.
    pub compare: u64,
}

impl Atomic {
    const OPS: [AtomicOp; 6] =
        [AtomicOp::Add, AtomicOp::Swap, AtomicOp::CompareSwap, AtomicOp::And, AtomicOp::Or, AtomicOp::Xor];

    /// The operation and the width as one word.
    pub(crate) fn code(self) -> u64 {
        self.op as u64 | (self.width as u64) << 8
    }

    pub(crate) fn from_code(code: u64, operand: u64, compare: u64) -> Option<Self> {
        Some(Self { op: *Self::OPS.get(code as usize & 0xff)?, width: code as usize >> 8, operand, compare })
    }

    #[inline]
    pub(crate) fn check(self, address: u64) -> Result<(), Status> {
        let aligned = matches!(self.width, 4 | 8) && address & (self.width as u64 - 1) == 0;
        if aligned { Ok(()) } else { Err(Status::INVALID_PARAM) }
    }

    /// The value that replaces `old`. Bits beyond the width mean nothing.
    pub(crate) fn result(self, old: u64) -> u64 {
        let unused_bits = 64 - 8 * self.width;
        match self.op {
            AtomicOp::Add => old.wrapping_add(self.operand),
            AtomicOp::CompareSwap if (old ^ self.compare) << unused_bits != 0 => old,
            AtomicOp::Swap | AtomicOp::CompareSwap => self.operand,
            AtomicOp::And => old & self.operand,
            AtomicOp::Or => old | self.operand,
            AtomicOp::Xor => old ^ self.operand,
        }
    }

    /// The position of the operand's lowest bit in the 64-bit word around `address`, and its mask there.
    fn field(self, address: u64) -> (usize, u64) {
        let offset = address as usize % 8;
        let shift = 8 * if cfg!(target_endian = "little") { offset } else { 8 - self.width - offset };
        (shift, u64::MAX >> (64 - 8 * self.width) << shift)
    }

    /// The part of a 64-bit word that lies at `address`.
    pub(crate) fn operand_in(self, word: u64, address: u64) -> u64 {
        let (shift, mask) = self.field(address);
        (word & mask) >> shift
    }

    /// The 64-bit word that replaces `old`, of which the operation at `address` may change only half.
    pub(crate) fn result_in(self, old: u64, address: u64) -> u64 {
        let (shift, mask) = self.field(address);
        old & !mask | self.result(old >> shift) << shift & mask
    }

    pub(crate) fn changes(self, old: u64) -> bool {
        (self.result(old) ^ old) << (64 - 8 * self.width) != 0
    }

    /// Does the operation with the processor, and returns the old value.
    #[inline(always)]
    pub(crate) fn apply(self, word: Span) -> Result<u64, Status> {
        macro_rules! on {
            ($atomic:ty) => {{
                // SAFETY: the span is writable, has the type's size, and was just found to be aligned.
                let word = unsafe { <$atomic>::from_ptr(word.start().cast()) };
                u64::from(match self.op {
                    AtomicOp::Add => word.fetch_add(self.operand as _, SeqCst),
                    _ => word.update(SeqCst, SeqCst, |old| self.result(old.into()) as _),
                })
            }};
        }
        match (self.width, word.len(), word.address() % 8) {
            (4, 4, 0 | 4) => Ok(on!(AtomicU32)),
            (8, 8, 0) => Ok(on!(AtomicU64)),
            _ => Err(Status::INVALID_PARAM),
        }
    }

    /// Has `store` write a fetched value at the width of its destination.
    #[inline(always)]
    pub(crate) fn narrowed(value: u64, width: usize, store: impl FnOnce(&[u8])) {
        if width == 4 { store(&(value as u32).to_ne_bytes()) } else { store(&value.to_ne_bytes()) }
    }
}
