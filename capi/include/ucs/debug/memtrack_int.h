/* SPDX-License-Identifier: BSD-3-Clause */
/* The name under which the C original's bindings include `ucs_malloc` and `ucs_free`. */
#ifndef UCS_DEBUG_MEMTRACK_INT_H
#define UCS_DEBUG_MEMTRACK_INT_H

#include <ucs/debug/debug.h>

#endif
