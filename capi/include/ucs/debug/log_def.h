/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing to the library's log, and taking it over. */
#ifndef UCS_DEBUG_LOG_DEF_H
#define UCS_DEBUG_LOG_DEF_H

#include <stdarg.h>
#include <ucs/config/global_opts.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/log.rs */

/** What becomes of a line after a handler has seen it. */
typedef enum {
    UCS_LOG_FUNC_RC_STOP = 0,
    /** The handler below gets it too. */
    UCS_LOG_FUNC_RC_CONTINUE = 1,
} ucs_log_func_rc_t;

/**
 * Gets each line of the log, on the thread that wrote it, and must not call UCP. No pointer is NULL. The
 * library's own lines have the file "libucp", the line 0 and an empty function.
 */
typedef ucs_log_func_rc_t (*ucs_log_func_t)(const char *file, unsigned line, const char *function,
                                            ucs_log_level_t level,
                                            const ucs_log_component_config_t *component, const char *format,
                                            va_list values);

/* End of the generated part. */

/* Generated from capi/services/src/log.rs */

/**
 * Gives the handlers a line that is formatted as by `printf`. The caller has checked the level.
 * `component` may be NULL.
 */
UCS_F_PRINTF(6, 7)
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...);

/** Writes a line to the log, if its component's level allows. This handler is at the bottom of the stack. */
ucs_log_func_rc_t ucs_log_default_handler(const char *file, unsigned line, const char *function,
                                          ucs_log_level_t level, const ucs_log_component_config_t *component,
                                          const char *format, va_list values);

/** Puts a handler on top of the stack, where it gets each line first. */
void ucs_log_push_handler(ucs_log_func_t handler);

/** Takes the top handler off the stack, even if it is the default one. */
void ucs_log_pop_handler(void);

/** Counts the handlers, with the default one. */
unsigned ucs_log_num_handlers(void);

/** Writes out what the log still holds. */
void ucs_log_flush(void);

/** Tells how much room a caller should take for the text of a line. The log itself has no limit. */
size_t ucs_log_get_buffer_size(void);

/** Writes a line straight to standard error, past the handlers, for a caller that is about to abort. */
UCS_F_PRINTF(1, 2)
void ucs_log_fatal_error(const char *format, ...);

/* End of the generated part. */

/** The name of each level. */
extern const char *ucs_log_level_names[];

END_C_DECLS

/** Lines above this level are compiled out. */
#ifndef UCS_MAX_LOG_LEVEL
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_LAST
#endif

#define ucs_log_component_is_enabled(level, component) \
    ucs_unlikely((int)(level) <= (int)UCS_MAX_LOG_LEVEL && (int)(level) <= (int)(component)->log_level)
#define ucs_log_is_enabled(level) ucs_log_component_is_enabled(level, &ucs_global_opts.log_component)

/** Each of these ends in a format and its values, which are evaluated only if the level is enabled. */
#define ucs_log_component(level, component, ...) \
    (ucs_log_component_is_enabled(level, component) \
         ? ucs_log_dispatch(__FILE__, __LINE__, __func__, (ucs_log_level_t)(level), component, __VA_ARGS__) \
         : (void)0)
#define ucs_log(level, ...) ucs_log_component(level, &ucs_global_opts.log_component, __VA_ARGS__)
#define ucs_error(...) ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...) ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...) ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...) ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...) ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...) ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)
#define ucs_trace_req(...) ucs_log(UCS_LOG_LEVEL_TRACE_REQ, __VA_ARGS__)
#define ucs_trace_data(...) ucs_log(UCS_LOG_LEVEL_TRACE_DATA, __VA_ARGS__)
#define ucs_trace_async(...) ucs_log(UCS_LOG_LEVEL_TRACE_ASYNC, __VA_ARGS__)
#define ucs_trace_func(...) ucs_log(UCS_LOG_LEVEL_TRACE_FUNC, __VA_ARGS__)
#define ucs_trace_poll(...) ucs_log(UCS_LOG_LEVEL_TRACE_POLL, __VA_ARGS__)

#endif
