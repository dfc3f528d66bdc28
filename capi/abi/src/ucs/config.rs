//! Values of settings, and socket addresses.

use std::ffi::{c_char, c_uint};

use libc::{sockaddr, socklen_t};

enums! {
    /// How much is logged, from least to most.
    typedef ucs_log_level_t: c_uint {
        UCS_LOG_LEVEL_FATAL = 0,
        UCS_LOG_LEVEL_ERROR = 1,
        UCS_LOG_LEVEL_WARN = 2,
        UCS_LOG_LEVEL_DIAG = 3,
        UCS_LOG_LEVEL_INFO = 4,
        UCS_LOG_LEVEL_DEBUG = 5,
        UCS_LOG_LEVEL_TRACE = 6,
        UCS_LOG_LEVEL_TRACE_REQ = 7,
        UCS_LOG_LEVEL_TRACE_DATA = 8,
        UCS_LOG_LEVEL_TRACE_ASYNC = 9,
        UCS_LOG_LEVEL_TRACE_FUNC = 10,
        UCS_LOG_LEVEL_TRACE_POLL = 11,
        UCS_LOG_LEVEL_LAST = 12,
        /// Written whatever the level is.
        UCS_LOG_LEVEL_PRINT = 13,
    }

    /// What drives background events.
    typedef ucs_async_mode_t: c_uint {
        UCS_ASYNC_MODE_SIGNAL = 0,
        UCS_ASYNC_MODE_THREAD = 1,
        UCS_ASYNC_MODE_THREAD_SPINLOCK = UCS_ASYNC_MODE_THREAD,
        UCS_ASYNC_MODE_THREAD_MUTEX = 2,
        UCS_ASYNC_MODE_POLL = 3,
        UCS_ASYNC_MODE_LAST = 4,
    }

    /// A setting that takes no, yes, try or auto.
    #[doc(alias = "ucs_ternary_auto_value")]
    typedef ucs_ternary_auto_value_t: c_uint {
        UCS_NO = 0,
        UCS_YES = 1,
        UCS_TRY = 2,
        UCS_AUTO = 3,
        UCS_TERNARY_LAST = 4,
    }

    /// A setting that takes off, on or auto.
    #[doc(alias = "ucs_on_off_auto_value")]
    typedef ucs_on_off_auto_value_t: c_uint {
        UCS_CONFIG_OFF = 0,
        UCS_CONFIG_ON = 1,
        UCS_CONFIG_AUTO = 2,
        UCS_CONFIG_ON_OFF_LAST = 3,
    }

    /// Reactions to a fatal signal. This library handles no signal.
    typedef ucs_handle_error_t: c_uint {
        UCS_HANDLE_ERROR_BACKTRACE = 0,
        UCS_HANDLE_ERROR_FREEZE = 1,
        UCS_HANDLE_ERROR_DEBUG = 2,
        UCS_HANDLE_ERROR_NONE = 3,
        UCS_HANDLE_ERROR_LAST = 4,
    }

    /// What a listing of settings holds.
    typedef ucs_config_print_flags_t: c_uint {
        /// A `NAME=value` line for each setting.
        UCS_CONFIG_PRINT_CONFIG = 1 << 0,
        /// The title.
        UCS_CONFIG_PRINT_HEADER = 1 << 1,
        /// What each setting means.
        UCS_CONFIG_PRINT_DOC = 1 << 2,
        /// Also the settings that listings leave out.
        UCS_CONFIG_PRINT_HIDDEN = 1 << 3,
        /// A `#` before each setting that has its default.
        UCS_CONFIG_PRINT_COMMENT_DEFAULT = 1 << 4,
    }

    /// How a list of names selects.
    typedef ucs_config_allow_list_mode_t: c_uint {
        /// Everything.
        UCS_CONFIG_ALLOW_LIST_ALLOW_ALL = 0,
        /// Only what it names.
        UCS_CONFIG_ALLOW_LIST_ALLOW = 1,
        /// All but what it names.
        UCS_CONFIG_ALLOW_LIST_NEGATE = 2,
    }
}

/// A list of names.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_names_array_t {
    pub names: *mut *mut c_char,
    pub count: c_uint,
    pub truncated: c_uint,
}

/// A setting such as `a,b`, `^a,b` or `all`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_config_allow_list_t {
    pub array: ucs_config_names_array_t,
    pub mode: ucs_config_allow_list_mode_t,
}

/// A borrowed IPv4 or IPv6 socket address.
#[doc(alias = "ucs_sock_addr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_sock_addr_t {
    pub addr: *const sockaddr,
    pub addrlen: socklen_t,
}

/// The log settings of one component.
#[doc(alias = "ucs_log_component_config")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_log_component_config_t {
    pub log_level: ucs_log_level_t,
    pub name: [c_char; 16],
    /// A glob for the source files whose lines are logged.
    pub file_filter: *const c_char,
}
