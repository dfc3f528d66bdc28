//! Handlers of the log.

use std::ffi::{c_char, c_uint};

use super::{ucs_log_component_config_t, ucs_log_level_t, va_list};

enums! {
    /// What becomes of a line after a handler has seen it.
    typedef ucs_log_func_rc_t: c_uint {
        UCS_LOG_FUNC_RC_STOP = 0,
        /// The handler below gets it too.
        UCS_LOG_FUNC_RC_CONTINUE = 1,
    }
}

/// Gets each line of the log, on the thread that wrote it, and must not call UCP. No pointer is NULL. The
/// library's own lines have the file "libucp", the line 0 and an empty function.
pub type ucs_log_func_t = Option<
    unsafe extern "C" fn(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        component: *const ucs_log_component_config_t,
        format: *const c_char,
        values: va_list,
    ) -> ucs_log_func_rc_t,
>;
