/* SPDX-License-Identifier: BSD-3-Clause */
/* Values of settings, and socket addresses. */
#ifndef UCS_CONFIG_TYPES_H
#define UCS_CONFIG_TYPES_H

#include <sys/socket.h>
#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/config.rs */

/** How much is logged, from least to most. */
typedef enum {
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
    /** Written whatever the level is. */
    UCS_LOG_LEVEL_PRINT = 13,
} ucs_log_level_t;

/** What drives background events. */
typedef enum {
    UCS_ASYNC_MODE_SIGNAL = 0,
    UCS_ASYNC_MODE_THREAD = 1,
    UCS_ASYNC_MODE_THREAD_SPINLOCK = UCS_ASYNC_MODE_THREAD,
    UCS_ASYNC_MODE_THREAD_MUTEX = 2,
    UCS_ASYNC_MODE_POLL = 3,
    UCS_ASYNC_MODE_LAST = 4,
} ucs_async_mode_t;

/** A setting that takes no, yes, try or auto. */
typedef enum ucs_ternary_auto_value {
    UCS_NO = 0,
    UCS_YES = 1,
    UCS_TRY = 2,
    UCS_AUTO = 3,
    UCS_TERNARY_LAST = 4,
} ucs_ternary_auto_value_t;

/** A setting that takes off, on or auto. */
typedef enum ucs_on_off_auto_value {
    UCS_CONFIG_OFF = 0,
    UCS_CONFIG_ON = 1,
    UCS_CONFIG_AUTO = 2,
    UCS_CONFIG_ON_OFF_LAST = 3,
} ucs_on_off_auto_value_t;

/** Reactions to a fatal signal. This library handles no signal. */
typedef enum {
    UCS_HANDLE_ERROR_BACKTRACE = 0,
    UCS_HANDLE_ERROR_FREEZE = 1,
    UCS_HANDLE_ERROR_DEBUG = 2,
    UCS_HANDLE_ERROR_NONE = 3,
    UCS_HANDLE_ERROR_LAST = 4,
} ucs_handle_error_t;

/** What a listing of settings holds. */
typedef enum {
    /** A `NAME=value` line for each setting. */
    UCS_CONFIG_PRINT_CONFIG = 1 << 0,
    /** The title. */
    UCS_CONFIG_PRINT_HEADER = 1 << 1,
    /** What each setting means. */
    UCS_CONFIG_PRINT_DOC = 1 << 2,
    /** Also the settings that listings leave out. */
    UCS_CONFIG_PRINT_HIDDEN = 1 << 3,
    /** A `#` before each setting that has its default. */
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = 1 << 4,
} ucs_config_print_flags_t;

/** How a list of names selects. */
typedef enum {
    /** Everything. */
    UCS_CONFIG_ALLOW_LIST_ALLOW_ALL = 0,
    /** Only what it names. */
    UCS_CONFIG_ALLOW_LIST_ALLOW = 1,
    /** All but what it names. */
    UCS_CONFIG_ALLOW_LIST_NEGATE = 2,
} ucs_config_allow_list_mode_t;

/** A list of names. */
typedef struct {
    char **names;
    unsigned count;
    unsigned truncated;
} ucs_config_names_array_t;

/** A setting such as `a,b`, `^a,b` or `all`. */
typedef struct {
    ucs_config_names_array_t array;
    ucs_config_allow_list_mode_t mode;
} ucs_config_allow_list_t;

/** A borrowed IPv4 or IPv6 socket address. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr;
    socklen_t addrlen;
} ucs_sock_addr_t;

/** The log settings of one component. */
typedef struct ucs_log_component_config {
    ucs_log_level_t log_level;
    char name[16];
    /** A glob for the source files whose lines are logged. */
    const char *file_filter;
} ucs_log_component_config_t;

/* End of the generated part. */

END_C_DECLS

/** The value of a setting that is an array of `type`. */
#define UCS_CONFIG_ARRAY_FIELD(type, items) \
    struct { \
        type *items; \
        unsigned count, truncated; \
    }

#endif
