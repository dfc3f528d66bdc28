//! Hints that move a cache line between two cores ahead of its use. They change nothing else, whatever the address.

pub const LINE: usize = 64;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! hint {
    ($instruction:literal, $line:expr) => {
        // SAFETY: a prefetch neither faults nor changes memory.
        unsafe { std::arch::asm!($instruction, in(reg) $line, options(nostack, preserves_flags)) }
    };
}

#[inline(always)]
pub fn to_write(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    hint!("prefetchw [{}]", _line);
    #[cfg(target_arch = "aarch64")]
    hint!("prfm pstl1keep, [{}]", _line);
}

#[inline(always)]
pub fn to_read(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    hint!("prefetcht0 [{}]", _line);
    #[cfg(target_arch = "aarch64")]
    hint!("prfm pldl1keep, [{}]", _line);
}
