/* SPDX-License-Identifier: BSD-3-Clause */
/* Aids to debugging. */
#ifndef UCS_DEBUG_DEBUG_H
#define UCS_DEBUG_DEBUG_H

#include <stdlib.h>
#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Generated from capi/services/src/debug.rs */

/** Says on standard error why the caller cannot go on, and aborts the process. */
UCS_F_PRINTF(4, 5)
__attribute__((__noreturn__))
void ucs_fatal_error_format(const char *file, unsigned line, const char *function, const char *format, ...);

/** Leaves every signal to the program, as this library always does. */
void ucs_debug_disable_signals(void);

/** The same as `malloc`. Allocations are not tracked, so the name is not used. */
void *ucs_malloc(size_t size, const char *name);

/** The same as `free`. */
void ucs_free(void *memory);

/* End of the generated part. */

END_C_DECLS

#endif
