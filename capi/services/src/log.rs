//! Lines that other libraries write to our log.
//!
//! Stable Rust cannot define a C-variadic function, so a few instructions build the `va_list` that the
//! platform's calling convention describes.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use ucx_abi::*;
use ucx_plugin_api::log::{self, Level};

use crate::ffi::{guard, text};

/// Logs a line that is formatted as by `printf`.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_dispatch() {
    // The six named arguments use up the integer registers. The list lies at rsp + 8, and the area for
    // saved registers at rsp + 32, with the vector ones 48 bytes into it.
    std::arch::naked_asm!(
        "sub rsp, 216",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movaps [rsp + 80 + 16 * \\n], xmm\\n",
        ".endr",
        "mov dword ptr [rsp + 8], 48",
        "mov dword ptr [rsp + 12], 48",
        "lea rax, [rsp + 224]",
        "mov [rsp + 16], rax",
        "lea rax, [rsp + 32]",
        "mov [rsp + 24], rax",
        "lea rdi, [rsp + 8]",
        "call {write}",
        "add rsp, 216",
        "ret",
        write = sym write,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_dispatch() {
    // The list lies at sp + 16, the vector registers at sp + 48, and the two unnamed integer ones at sp + 176.
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-192]!",
        "mov x29, sp",
        "stp q0, q1, [sp, #48]",
        "stp q2, q3, [sp, #80]",
        "stp q4, q5, [sp, #112]",
        "stp q6, q7, [sp, #144]",
        "stp x6, x7, [sp, #176]",
        "add x9, sp, #192",
        "stp x9, x9, [sp, #16]",
        "add x9, sp, #176",
        "str x9, [sp, #32]",
        "mov w9, #-16",
        "mov w10, #-128",
        "stp w9, w10, [sp, #40]",
        "add x0, sp, #16",
        "bl {write}",
        "ldp x29, x30, [sp], #192",
        "ret",
        write = sym write,
    )
}

/// Elsewhere the format is logged as it stands.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_dispatch(
    _file: *const c_char,
    line: u32,
    function: *const c_char,
    level: ucs_log_level_t,
    component: *const ucs_log_component_config_t,
    format: *const c_char,
) {
    // SAFETY: the caller's pointers are passed on.
    unsafe { write(ptr::null_mut(), line, function, level, component, format) }
}

unsafe extern "C" {
    fn vasprintf(text: *mut *mut c_char, format: *const c_char, values: *mut c_void) -> c_int;
}

/// Has the arguments of `ucs_log_dispatch`, with the `va_list` in place of the first.
unsafe extern "C" fn write(
    values: *mut c_void,
    _line: u32,
    _function: *const c_char,
    level: ucs_log_level_t,
    component: *const ucs_log_component_config_t,
    format: *const c_char,
) {
    let level = match level {
        UCS_LOG_LEVEL_FATAL => Level::Fatal,
        UCS_LOG_LEVEL_ERROR => Level::Error,
        UCS_LOG_LEVEL_WARN => Level::Warn,
        UCS_LOG_LEVEL_DIAG => Level::Diag,
        UCS_LOG_LEVEL_INFO | UCS_LOG_LEVEL_PRINT => Level::Info,
        UCS_LOG_LEVEL_DEBUG => Level::Debug,
        _ => Level::Trace,
    };
    // SAFETY: the format matches the values, the component is null or valid, and `formatted` is freed
    // after its last use.
    guard((), || unsafe {
        let mut formatted = ptr::null_mut();
        if values.is_null() || format.is_null() || vasprintf(&mut formatted, format, values) < 0 {
            formatted = ptr::null_mut();
        }
        let line = text(formatted).or_else(|| text(format)).unwrap_or_default();
        let name = component.as_ref().and_then(|component| text(component.name.as_ptr()));
        ucx_core::logging::ensure();
        log::write(level, format_args!("{}{line}", name.map(|name| name + ": ").unwrap_or_default()));
        libc::free(formatted.cast());
    });
}
