//! C-variadic entry points, which stable Rust cannot define.
//!
//! A few instructions save the argument registers, and [`Values`] is the `va_list` over them that the
//! platform's calling convention describes. On other platforms only the named arguments arrive.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use ucx_abi::va_list;

use crate::ffi::text;

/// Whether the values after the named arguments can be read.
pub const READABLE: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

cfg_select! {
    target_arch = "x86_64" => {
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct Values {
            integers_used: u32,
            vectors_used: u32,
            stack: *const usize,
            saved: *const u8,
        }

        impl Values {
            pub fn new(saved: *const u8, stack: *const usize) -> Self {
                Self { integers_used: 0, vectors_used: 48, stack, saved }
            }

            fn next_register(&mut self) -> Option<*const u8> {
                let used = Some(self.integers_used).filter(|&used| used < 48)?;
                self.integers_used += 8;
                Some(self.saved.wrapping_add(used as usize))
            }
        }

        macro_rules! save_registers_and_call {
            ($body:ident) => {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    "sub rsp, 184",
                    ".cfi_adjust_cfa_offset 184",
                    "mov [rsp], rdi",
                    "mov [rsp + 8], rsi",
                    "mov [rsp + 16], rdx",
                    "mov [rsp + 24], rcx",
                    "mov [rsp + 32], r8",
                    "mov [rsp + 40], r9",
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                    "movaps [rsp + 48 + 16 * \\n], xmm\\n",
                    ".endr",
                    "mov rdi, rsp",
                    "lea rsi, [rsp + 192]",
                    "call {body}",
                    "add rsp, 184",
                    ".cfi_adjust_cfa_offset -184",
                    "ret",
                    ".cfi_endproc",
                    body = sym $body,
                )
            };
        }
    }
    target_arch = "aarch64" => {
        /// Each count is negative, and leads from the end of its registers to the next one.
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct Values {
            stack: *const usize,
            integers_end: *const u8,
            vectors_end: *const u8,
            integers_left: i32,
            vectors_left: i32,
        }

        impl Values {
            pub fn new(saved: *const u8, stack: *const usize) -> Self {
                let (vectors_end, integers_end) = (saved.wrapping_add(128), saved.wrapping_add(192));
                Self { stack, integers_end, vectors_end, integers_left: -64, vectors_left: -128 }
            }

            fn next_register(&mut self) -> Option<*const u8> {
                let left = Some(self.integers_left).filter(|&left| left < 0)?;
                self.integers_left += 8;
                Some(self.integers_end.wrapping_offset(left as isize))
            }
        }

        macro_rules! save_registers_and_call {
            ($body:ident) => {
                std::arch::naked_asm!(
                    "stp x29, x30, [sp, #-208]!",
                    "mov x29, sp",
                    "stp q0, q1, [sp, #16]",
                    "stp q2, q3, [sp, #48]",
                    "stp q4, q5, [sp, #80]",
                    "stp q6, q7, [sp, #112]",
                    "stp x0, x1, [sp, #144]",
                    "stp x2, x3, [sp, #160]",
                    "stp x4, x5, [sp, #176]",
                    "stp x6, x7, [sp, #192]",
                    "add x0, sp, #16",
                    "add x1, sp, #208",
                    "bl {body}",
                    "ldp x29, x30, [sp], #208",
                    "ret",
                    body = sym $body,
                )
            };
        }
    }
    _ => {
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct Values {
            stack: *const usize,
            _room_for_any_list: [usize; 3],
        }

        impl Values {
            fn next_register(&mut self) -> Option<*const u8> {
                None
            }
        }
    }
}

impl Values {
    /// # Safety
    /// Values are [`READABLE`], and the next one is an integer or a pointer of this type.
    pub unsafe fn next<T>(&mut self) -> T {
        let slot = self.next_register().unwrap_or_else(|| {
            self.stack = self.stack.wrapping_add(1);
            self.stack.wrapping_sub(1).cast()
        });
        // SAFETY: the caller's promise. Both platforms keep a short value at the start of its slot.
        unsafe { slot.cast::<T>().read() }
    }

    /// Whoever gets the list uses it up, so each needs a copy of the values.
    pub fn as_list(&mut self) -> va_list {
        ptr::from_mut(self).cast()
    }

    /// What `printf` would write, or the format itself if the values cannot be read.
    ///
    /// # Safety
    /// The format is null or matches the values.
    pub unsafe fn format(mut self, format: *const c_char) -> String {
        // SAFETY: the caller's promise.
        unsafe {
            if READABLE { formatted(format, self.as_list()) } else { text(format).unwrap_or_default().into() }
        }
    }
}

/// What `vprintf` would write.
///
/// # Safety
/// The format is null or matches the values.
pub unsafe fn formatted(format: *const c_char, values: va_list) -> String {
    unsafe extern "C" {
        fn vasprintf(text: *mut *mut c_char, format: *const c_char, values: va_list) -> c_int;
    }
    let mut written = ptr::null_mut();
    // SAFETY: the caller's promise, and `written` is freed after it has been copied.
    unsafe {
        if format.is_null() || vasprintf(&mut written, format, values) < 0 {
            return text(format).unwrap_or_default().into();
        }
        let copy = text(written).unwrap_or_default().into();
        libc::free(written.cast());
        copy
    }
}

/// A format that takes no values and gives `text`.
pub fn literal(text: &str) -> CString {
    CString::new(text.replace('%', "%%").replace('\0', "\\0")).unwrap_or_default()
}

/// Exports a function whose named arguments are integers and pointers. The closure gets the other values.
macro_rules! variadic {
    ($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty,)+ ...) $(-> $result:ty)? { |$values:pat_param| $body:expr }) => {
        cfg_select! {
            any(target_arch = "x86_64", target_arch = "aarch64") => {
                $(#[$doc])*
                #[unsafe(naked)]
                #[unsafe(no_mangle)]
                pub unsafe extern "C" fn $name() {
                    extern "C" fn body(saved: *const u8, stack: *const usize) $(-> $result)? {
                        let mut values = $crate::variadic::Values::new(saved, stack);
                        $(
                            // SAFETY: the header declares these arguments.
                            let $argument: $type = unsafe { values.next() };
                        )+
                        let $values = values;
                        $body
                    }
                    save_registers_and_call!(body)
                }
            }
            _ => {
                $(#[$doc])*
                #[unsafe(no_mangle)]
                pub unsafe extern "C" fn $name($($argument: $type),+) $(-> $result)? {
                    let $values = $crate::variadic::Values::default();
                    $body
                }
            }
        }
    };
}
