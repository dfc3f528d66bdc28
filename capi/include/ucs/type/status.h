/* SPDX-License-Identifier: BSD-3-Clause */
/* Outcomes of calls. */
#ifndef UCS_TYPE_STATUS_H
#define UCS_TYPE_STATUS_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/status.rs */

/** The outcome of a call. Errors are negative. */
typedef enum {
    UCS_OK = 0,
    /** The operation has started and ends later. */
    UCS_INPROGRESS = 1,
    UCS_ERR_NO_MESSAGE = -1,
    UCS_ERR_NO_RESOURCE = -2,
    UCS_ERR_IO_ERROR = -3,
    UCS_ERR_NO_MEMORY = -4,
    UCS_ERR_INVALID_PARAM = -5,
    UCS_ERR_UNREACHABLE = -6,
    UCS_ERR_INVALID_ADDR = -7,
    UCS_ERR_NOT_IMPLEMENTED = -8,
    UCS_ERR_MESSAGE_TRUNCATED = -9,
    UCS_ERR_NO_PROGRESS = -10,
    UCS_ERR_BUFFER_TOO_SMALL = -11,
    UCS_ERR_NO_ELEM = -12,
    UCS_ERR_SOME_CONNECTS_FAILED = -13,
    UCS_ERR_NO_DEVICE = -14,
    UCS_ERR_BUSY = -15,
    UCS_ERR_CANCELED = -16,
    UCS_ERR_SHMEM_SEGMENT = -17,
    UCS_ERR_ALREADY_EXISTS = -18,
    UCS_ERR_OUT_OF_RANGE = -19,
    UCS_ERR_TIMED_OUT = -20,
    UCS_ERR_EXCEEDS_LIMIT = -21,
    UCS_ERR_UNSUPPORTED = -22,
    UCS_ERR_REJECTED = -23,
    UCS_ERR_NOT_CONNECTED = -24,
    UCS_ERR_CONNECTION_RESET = -25,
    UCS_ERR_FIRST_LINK_FAILURE = -40,
    UCS_ERR_LAST_LINK_FAILURE = -59,
    UCS_ERR_FIRST_ENDPOINT_FAILURE = -60,
    UCS_ERR_ENDPOINT_TIMEOUT = -80,
    UCS_ERR_LAST_ENDPOINT_FAILURE = -89,
    /** No status lies below this one, which keeps errors apart from addresses. */
    UCS_ERR_LAST = -100,
} UCS_S_PACKED ucs_status_t;

/**
 * What a non-blocking call returns: NULL when it is done, an error in the shape of a pointer, or a
 * request that ends later.
 */
typedef void *ucs_status_ptr_t;

/* End of the generated part. */

/* Generated from capi/services/src/status.rs */

/** Describes `status` in a few words. The string is never freed. */
const char *ucs_status_string(ucs_status_t status);

/* End of the generated part. */

#define UCS_STATUS_IS_ERR(status) ((status) < UCS_OK)
#define UCS_IS_LINK_ERROR(status) \
    (UCS_ERR_LAST_LINK_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_LINK_FAILURE)
#define UCS_IS_ENDPOINT_ERROR(status) \
    (UCS_ERR_LAST_ENDPOINT_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_ENDPOINT_FAILURE)

/** A status in the shape of a pointer, and back. */
#define UCS_STATUS_PTR(status) ((ucs_status_ptr_t)(intptr_t)(status))
#define UCS_PTR_RAW_STATUS(result) ((ucs_status_t)(intptr_t)(result))

/** Whether a non-blocking call failed. Errors lie in the highest addresses. */
#define UCS_PTR_IS_ERR(result) (~(uintptr_t)(result) < (uintptr_t)-UCS_ERR_LAST)
/** Whether it returned a request: neither NULL nor an error. */
#define UCS_PTR_IS_PTR(result) (-(uintptr_t)(result) > (uintptr_t)-UCS_ERR_LAST)
/** Its status; `UCS_INPROGRESS` for a request. Evaluates its argument twice. */
#define UCS_PTR_STATUS(result) (!UCS_PTR_IS_PTR(result) ? UCS_PTR_RAW_STATUS(result) : UCS_INPROGRESS)

END_C_DECLS

#endif
