/* SPDX-License-Identifier: BSD-3-Clause */
/* The name under which the C original's bindings include `ucs_debug_disable_signals`. */
#ifndef UCS_DEBUG_DEBUG_INT_H
#define UCS_DEBUG_DEBUG_INT_H

#include <ucs/debug/debug.h>

#endif
