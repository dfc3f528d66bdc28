/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks that abort the process when they fail. */
#ifndef UCS_DEBUG_ASSERT_H
#define UCS_DEBUG_ASSERT_H

#include <ucs/debug/debug.h>

#define ucs_fatal(...) ucs_fatal_error_format(__FILE__, __LINE__, __func__, __VA_ARGS__)
#define ucs_assert_always(condition) (ucs_likely(condition) ? (void)0 : ucs_fatal("%s is false", #condition))

#if defined ENABLE_ASSERT && ENABLE_ASSERT
#define ucs_assert ucs_assert_always
#else
#define ucs_assert(condition) ((void)0)
#endif

#endif
