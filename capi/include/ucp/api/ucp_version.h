/* SPDX-License-Identifier: BSD-3-Clause */
/* The level of the API. */
#ifndef UCP_API_UCP_VERSION_H
#define UCP_API_UCP_VERSION_H

/* Generated from capi/abi/src/ucp/version.rs */

#define UCP_API_MAJOR 1

#define UCP_API_MINOR 22

#define UCP_VERSION_MAJOR_SHIFT 24

#define UCP_VERSION_MINOR_SHIFT 16

/* End of the generated part. */

/** A level as one number, for comparisons with `UCP_API_VERSION`. */
#define UCP_VERSION(major, minor) ((major) << UCP_VERSION_MAJOR_SHIFT | (minor) << UCP_VERSION_MINOR_SHIFT)
#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)

#endif
