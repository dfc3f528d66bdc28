/* SPDX-License-Identifier: BSD-3-Clause */
/* The cache of memory types, which is always off: the library asks the driver about each buffer. */
#ifndef UCS_MEMORY_MEMTYPE_CACHE_H
#define UCS_MEMORY_MEMTYPE_CACHE_H

#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/memtype_cache.rs */

/** The allocation that an address belongs to. */
typedef struct ucs_memory_info {
    ucs_memory_type_t type;
    ucs_sys_device_t sys_dev;
    void *base_address;
    size_t alloc_length;
    uint8_t mem_flags;
} ucs_memory_info_t;

/* End of the generated part. */

/* Generated from capi/src/memtype_cache.rs */

/** Returns `UCS_ERR_UNSUPPORTED`, which says that the cache is off. */
ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size, ucs_memory_info_t *info);

/** Has no effect, as the library finds the type of each buffer without being told. */
void ucs_memtype_cache_update(const void *address, size_t size, ucs_memory_type_t memory_type,
                              ucs_sys_device_t device, uint8_t flags);

/** Has no effect, as the cache holds nothing. */
void ucs_memtype_cache_remove(const void *address, size_t size);

/* End of the generated part. */

/* Up to UCX 1.21 the call had no flags, and libfabric passes none. */
#define ucs_memtype_cache_update(...) UCS_MEMTYPE_CACHE_UPDATE_(__VA_ARGS__, 0, ~)
#define UCS_MEMTYPE_CACHE_UPDATE_(address, size, type, device, flags, ...) \
    (ucs_memtype_cache_update)(address, size, type, device, flags)

END_C_DECLS

#endif
