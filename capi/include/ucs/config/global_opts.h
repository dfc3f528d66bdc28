/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of the whole process. */
#ifndef UCS_CONFIG_GLOBAL_OPTS_H
#define UCS_CONFIG_GLOBAL_OPTS_H

#include <ucs/config/types.h>
#include <ucs/datastruct/list.h>
#include <ucs/datastruct/string_buffer.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

typedef struct {
    ucs_log_component_config_t log_component;
} ucs_global_opts_t;

/** For the logging macros to read. Change it with `ucs_global_opts_set_value`. */
extern ucs_global_opts_t ucs_global_opts;

/* Generated from capi/services/src/global_opts.rs */

/**
 * Sets `LOG_LEVEL` or `LOG_FILE` for the whole process. A setting that has no effect here is accepted, and
 * any other gives `UCS_ERR_NO_ELEM`.
 */
ucs_status_t ucs_global_opts_set_value(const char *name, const char *value);

/* End of the generated part. */

END_C_DECLS

#endif
