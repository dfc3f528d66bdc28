/* SPDX-License-Identifier: BSD-3-Clause */
/* The host's side of transfers that the kernels of a GPU start. */
#ifndef UCP_API_DEVICE_UCP_HOST_H
#define UCP_API_DEVICE_UCP_HOST_H

#include <sys/types.h>
#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucp/device.rs */

/** The fields of `ucp_device_mem_list_elem_t` that are set. */
enum ucp_device_mem_list_elem_field {
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH = 1 << 0,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY = 1 << 1,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR = 1 << 2,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = 1 << 3,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH = 1 << 4,
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP = 1 << 5,
};

/** The fields of `ucp_device_mem_list_params_t` that are set. */
enum ucp_device_mem_list_params_field {
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS = 1 << 0,
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = 1 << 1,
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = 1 << 2,
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER = 1 << 3,
};

/** The fields of `ucp_device_counter_params_t` that are set. */
enum ucp_device_counter_params_field {
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = 1 << 0,
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH = 1 << 1,
};

/** One buffer of a memory list: a local one with its mapping, or a peer's with its key and endpoint. */
typedef struct ucp_device_mem_list_elem {
    /** Bits of `ucp_device_mem_list_elem_field`. */
    uint64_t field_mask;
    ucp_mem_h memh;
    void *local_addr;
    size_t length;
    uint64_t remote_addr;
    ucp_rkey_h rkey;
    ucp_ep_h ep;
} ucp_device_mem_list_elem_t;

/** How to make a memory list. */
typedef struct ucp_device_mem_list_params {
    /** Bits of `ucp_device_mem_list_params_field`. */
    uint64_t field_mask;
    /** The caller's `sizeof(ucp_device_mem_list_elem_t)`. Required. */
    size_t element_size;
    /** Required. */
    size_t num_elements;
    /** Required for a local list. */
    ucp_worker_h worker;
    /** Required. */
    const ucp_device_mem_list_elem_t *elements;
} ucp_device_mem_list_params_t;

/** Where a counter lies. Both fields are hints. */
typedef struct ucp_device_counter_params {
    /** Bits of `ucp_device_counter_params_field`. */
    uint64_t field_mask;
    ucs_memory_type_t mem_type;
    ucp_mem_h memh;
} ucp_device_counter_params_t;

/* End of the generated part. */

/* Generated from capi/src/ucp/device.rs */

/** Not built: gives `UCS_ERR_UNSUPPORTED`, since no transport takes work from a GPU's kernels. */
ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *mem_list);

/** Not built: gives `UCS_ERR_UNSUPPORTED`, since no transport takes work from a GPU's kernels. */
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *mem_list);

/** Not built: returns 0, since no memory list can be made. */
uint32_t ucp_device_get_mem_list_length(const void *mem_list);

/** Not built: does nothing, since no memory list can be made. */
void ucp_device_mem_list_release(void *mem_list);

/** Sets a counter to 0. It lies in any kind of memory, and peers raise it with 64-bit atomic additions. */
ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter);

/** Returns the value of a counter, or 0 if it cannot be read. It makes no progress. */
uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter);

/* End of the generated part. */

END_C_DECLS

#endif
