/* SPDX-License-Identifier: BSD-3-Clause */
/* Marks that other libraries put into the profile. */
#ifndef UCS_PROFILE_PROFILE_DEFS_H
#define UCS_PROFILE_PROFILE_DEFS_H

#include <ucs/config/global_opts.h>
#include <unistd.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/profile.rs */

typedef struct ucs_profile_context ucs_profile_context_t;

/** What a mark keeps between calls. */
typedef short ucs_profile_loc_id_t;

/** Its first value. */
#define UCS_PROFILE_LOC_ID_UNKNOWN (-1)

/** The mark need not call again. */
#define UCS_PROFILE_LOC_ID_DISABLED 0

/** The numbers of the bits of a mode. */
enum ucs_profile_modes {
    /** Totals for each name. */
    UCS_PROFILE_MODE_ACCUM = 0,
    /** The latest records too. */
    UCS_PROFILE_MODE_LOG = 1,
    UCS_PROFILE_MODE_LAST = 2,
};

/** Samples and events take no time. A scope is named at its end, and a request at its start. */
typedef enum {
    UCS_PROFILE_TYPE_SAMPLE = 0,
    UCS_PROFILE_TYPE_SCOPE_BEGIN = 1,
    UCS_PROFILE_TYPE_SCOPE_END = 2,
    UCS_PROFILE_TYPE_REQUEST_NEW = 3,
    UCS_PROFILE_TYPE_REQUEST_EVENT = 4,
    UCS_PROFILE_TYPE_REQUEST_FREE = 5,
    UCS_PROFILE_TYPE_LAST = 6,
} ucs_profile_type_t;

/* End of the generated part. */

/* Generated from capi/services/src/profile.rs */

/**
 * Starts the process's profile, unless `mode` is 0 or it has started. The arguments stand for
 * `UCX_PROFILE_MODE`, `UCX_PROFILE_FILE` and `UCX_PROFILE_LOG_SIZE`.
 */
ucs_status_t ucs_profile_init(unsigned mode, const char *file, size_t log_size,
                              ucs_profile_context_t **context);

/** Ends the use of a context. The profile is written when the process exits. */
void ucs_profile_cleanup(ucs_profile_context_t *context);

/** Records that the program has passed a mark. `request` tells requests apart. */
void ucs_profile_record(ucs_profile_context_t *context, ucs_profile_type_t kind, const char *name,
                        uint32_t value, uint64_t request, const char *file, int line, const char *function,
                        ucs_profile_loc_id_t *mark);

/* End of the generated part. */

/** The name of each mode. */
extern const char *ucs_profile_mode_names[];

END_C_DECLS

/** One mark. */
#define UCS_PROFILE_CTX_RECORD_ALWAYS(context, kind, name, value, request) \
    { \
        static ucs_profile_loc_id_t mark_ = UCS_PROFILE_LOC_ID_UNKNOWN; \
        if (__atomic_load_n(&mark_, __ATOMIC_RELAXED)) \
            ucs_profile_record(context, kind, name, value, request, __FILE__, __LINE__, __func__, &mark_); \
    }

/** Defines the function `name`, which times the body that follows this macro. */
#define UCS_PROFILE_CTX_FUNC_ALWAYS(context, result, name, argument_names, ...) \
    UCS_PROFILE_TIMED_(context, result, name, result result_ = name##_timed_ argument_names, result_, __VA_ARGS__)
#define UCS_PROFILE_CTX_FUNC_VOID_ALWAYS(context, name, argument_names, ...) \
    UCS_PROFILE_TIMED_(context, void, name, name##_timed_ argument_names, , __VA_ARGS__)

#define UCS_PROFILE_TIMED_(context, result, name, call, value, ...) \
    static result name##_timed_(__VA_ARGS__); \
    result name(__VA_ARGS__) \
    { \
        UCS_PROFILE_CTX_RECORD_ALWAYS(context, UCS_PROFILE_TYPE_SCOPE_BEGIN, "", 0, 0) \
        call; \
        UCS_PROFILE_CTX_RECORD_ALWAYS(context, UCS_PROFILE_TYPE_SCOPE_END, #name, 0, 0) \
        return value; \
    } \
    static result name##_timed_(__VA_ARGS__)

#endif
