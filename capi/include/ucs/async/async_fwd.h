/* SPDX-License-Identifier: BSD-3-Clause */
/* The background context that a UCT worker asks for. */
#ifndef UCS_ASYNC_ASYNC_FWD_H
#define UCS_ASYNC_ASYNC_FWD_H

#include <ucs/config/types.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/async_context.rs */

/** Where a UCT worker's background work would run. */
typedef struct ucs_async_context ucs_async_context_t;

/* End of the generated part. */

/* Generated from capi/src/uct/async_context.rs */

/** Gives the context that `uct_worker_create` asks for. */
ucs_status_t ucs_async_context_create(ucs_async_mode_t mode, ucs_async_context_t **context);

/** Ends such a context. */
void ucs_async_context_destroy(ucs_async_context_t *context);

/* End of the generated part. */

END_C_DECLS

#endif
