/* SPDX-License-Identifier: BSD-3-Clause */
/* Registrations of memory that another library makes, and that are counted here. */
#ifndef UCS_MEMORY_RCACHE_H
#define UCS_MEMORY_RCACHE_H

#include <sys/mman.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/rcache.rs */

typedef struct ucs_rcache ucs_rcache_t;

typedef void (*ucs_rcache_invalidate_comp_func_t)(void *argument);

/** The flags of `mem_reg`. */
enum ucs_rcache_mem_reg_flags {
    /** A failure is expected, and should not be logged. This library never sets it. */
    UCS_RCACHE_MEM_REG_HIDE_ERRORS = 1 << 0,
};

/** Starts the caller's own struct. It may read `super`, `prot` and `refcount`. */
typedef struct ucs_rcache_region {
    ucs_pgt_region_t super;
    ucs_list_link_t lru_list;
    ucs_list_link_t tmp_list;
    ucs_list_link_t comp_list;
    size_t alignment;
    uint32_t refcount;
    ucs_status_t status;
    uint8_t prot;
    uint8_t flags;
    uint8_t lru_flags;
    uint64_t priv;
} ucs_rcache_region_t;

typedef struct ucs_rcache_ops {
    /** Registers the region's addresses, and fills the rest of the caller's struct, which starts as zeros. */
    ucs_status_t (*mem_reg)(void *context, ucs_rcache_t *cache, void *argument, ucs_rcache_region_t *region,
                            uint16_t flags);
    void (*mem_dereg)(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region);
    /** Never called, like the next. */
    void (*merge)(void *context, ucs_rcache_t *cache, void *argument, ucs_rcache_region_t *region);
    void (*dump_region)(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region, char *room,
                        size_t size);
} ucs_rcache_ops_t;

/** As no region is kept after use, only the size, the functions and their context have an effect. */
typedef struct ucs_rcache_params {
    size_t region_struct_size;
    int ucm_events;
    int ucm_event_priority;
    const ucs_rcache_ops_t *ops;
    void *context;
    int flags;
    unsigned long max_regions;
    size_t max_size;
    size_t max_unreleased;
} ucs_rcache_params_t;

/* End of the generated part. */

/* Generated from capi/services/src/rcache.rs */

/** Makes a cache that threads may share. It keeps no region after its last use. */
ucs_status_t ucs_rcache_create(const ucs_rcache_params_t *params, const char *name, void *statistics,
                               ucs_rcache_t **cache);

/** Frees a cache, and ends with a warning the regions that are still held. */
void ucs_rcache_destroy(ucs_rcache_t *cache);

/**
 * Registers the memory, widened to `alignment`, and gives a region that is held once. `mem_reg` gets
 * `argument`.
 */
ucs_status_t ucs_rcache_get(ucs_rcache_t *cache, void *address, size_t length, size_t alignment, int prot,
                            void *argument, ucs_rcache_region_t **result);

/** Holds a region once more. */
void ucs_rcache_region_hold(ucs_rcache_t *cache, ucs_rcache_region_t *region);

/** Lets go of a region, which its last user deregisters. */
void ucs_rcache_region_put(ucs_rcache_t *cache, ucs_rcache_region_t *region);

/** Has `done` called once a held region has been deregistered. */
void ucs_rcache_region_invalidate(ucs_rcache_t *cache, ucs_rcache_region_t *region,
                                  ucs_rcache_invalidate_comp_func_t done, void *argument);

/* End of the generated part. */

END_C_DECLS

#endif
