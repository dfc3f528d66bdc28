/* SPDX-License-Identifier: BSD-3-Clause */
/* The name under which UCC includes the profiling marks. */
#ifndef UCS_PROFILE_PROFILE_ON_H
#define UCS_PROFILE_PROFILE_ON_H

#include <ucs/profile/profile_defs.h>

#endif
