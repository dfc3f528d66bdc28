/* SPDX-License-Identifier: BSD-3-Clause */
/* Kinds of memory. */
#ifndef UCS_MEMORY_MEMORY_TYPE_H
#define UCS_MEMORY_MEMORY_TYPE_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/memory_type.rs */

/** Where a buffer lives. */
typedef enum ucs_memory_type {
    UCS_MEMORY_TYPE_HOST = 0,
    UCS_MEMORY_TYPE_CUDA = 1,
    UCS_MEMORY_TYPE_CUDA_MANAGED = 2,
    UCS_MEMORY_TYPE_ROCM = 3,
    UCS_MEMORY_TYPE_ROCM_MANAGED = 4,
    /** On an RDMA adapter. */
    UCS_MEMORY_TYPE_RDMA = 5,
    UCS_MEMORY_TYPE_ZE_HOST = 6,
    UCS_MEMORY_TYPE_ZE_DEVICE = 7,
    UCS_MEMORY_TYPE_ZE_MANAGED = 8,
    UCS_MEMORY_TYPE_GAUDI = 9,
    UCS_MEMORY_TYPE_LAST = 10,
    /** The library finds out. */
    UCS_MEMORY_TYPE_UNKNOWN = UCS_MEMORY_TYPE_LAST,
} ucs_memory_type_t;

/* End of the generated part. */

/** The name of each kind, as settings spell it, and a few words on it. */
extern const char *ucs_memory_type_names[];
extern const char *ucs_memory_type_descs[];

/** A bit for each kind that ordinary loads and stores can reach. */
#define UCS_MEMORY_TYPES_CPU_ACCESSIBLE                                   \
    (1UL << UCS_MEMORY_TYPE_HOST | 1UL << UCS_MEMORY_TYPE_ZE_HOST |       \
     1UL << UCS_MEMORY_TYPE_ZE_MANAGED | 1UL << UCS_MEMORY_TYPE_ROCM_MANAGED)

#define ucs_memory_type_for_each(kind) \
    for (kind = UCS_MEMORY_TYPE_HOST; kind != UCS_MEMORY_TYPE_LAST; kind = (ucs_memory_type_t)(kind + 1))

END_C_DECLS

#endif
