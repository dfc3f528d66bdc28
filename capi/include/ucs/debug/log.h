/* SPDX-License-Identifier: BSD-3-Clause */
/* The name under which the C original's bindings include the log. */
#ifndef UCS_DEBUG_LOG_H
#define UCS_DEBUG_LOG_H

#include <ucs/debug/log_def.h>

#endif
