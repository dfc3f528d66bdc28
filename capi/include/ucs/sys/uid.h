/* SPDX-License-Identifier: BSD-3-Clause */
/* The host's identity. */
#ifndef UCS_SYS_UID_H
#define UCS_SYS_UID_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Generated from capi/services/src/system.rs */

/** Returns a number that all processes on one running kernel share. */
uint64_t ucs_get_system_id(void);

/* End of the generated part. */

END_C_DECLS

#endif
