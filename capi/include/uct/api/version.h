/* SPDX-License-Identifier: BSD-3-Clause */
/* The version of the library. */
#ifndef UCT_API_VERSION_H
#define UCT_API_VERSION_H

#include <ucp/api/ucp_version.h>
#include <ucs/sys/preprocessor.h>

#define UCT_VERNO_MAJOR UCP_API_MAJOR
#define UCT_VERNO_MINOR UCP_API_MINOR
#define UCT_VERNO_PATCH 0
#define UCT_VERNO_EXTRA ""
#define UCT_VERNO_STRING \
    UCS_PP_MAKE_STRING(UCT_VERNO_MAJOR) "." UCS_PP_MAKE_STRING(UCT_VERNO_MINOR) "." UCS_PP_MAKE_STRING(UCT_VERNO_PATCH)

/* UCT and UCP have one API level. */
#define UCT_MAJOR_BIT UCP_VERSION_MAJOR_SHIFT
#define UCT_MINOR_BIT UCP_VERSION_MINOR_SHIFT
#define UCT_VERSION(major, minor) UCP_VERSION(major, minor)
#define UCT_API UCP_API_VERSION

#endif
