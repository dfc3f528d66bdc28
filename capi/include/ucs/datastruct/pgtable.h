/* SPDX-License-Identifier: BSD-3-Clause */
/* Maps from addresses to the regions that hold them. */
#ifndef UCS_DATASTRUCT_PGTABLE_H
#define UCS_DATASTRUCT_PGTABLE_H

#include <ucs/config/types.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/pgtable.rs */

/** Of each region's start and end. */
#define UCS_PGT_ADDR_ALIGN 16

/** Of the structs below. */
#define UCS_PGT_ENTRY_MIN_ALIGN 4

typedef unsigned long ucs_pgt_addr_t;

typedef struct ucs_pgtable ucs_pgtable_t;

/** Starts the caller's own struct, which stays in place while it is in a table. */
typedef struct ucs_pgt_region {
    ucs_pgt_addr_t start;
    /** The first address after it. */
    ucs_pgt_addr_t end;
} ucs_pgt_region_t;

typedef struct ucs_pgt_entry {
    ucs_pgt_addr_t value;
} ucs_pgt_entry_t;

/** What a table's allocator gives. This library allocates for itself, and never asks for one. */
typedef struct ucs_pgt_dir {
    ucs_pgt_entry_t entries[16];
    unsigned count;
} ucs_pgt_dir_t;

typedef ucs_pgt_dir_t *(*ucs_pgt_dir_alloc_callback_t)(const ucs_pgtable_t *table);

typedef void (*ucs_pgt_dir_release_callback_t)(const ucs_pgtable_t *table, ucs_pgt_dir_t *directory);

typedef void (*ucs_pgt_search_callback_t)(const ucs_pgtable_t *table, ucs_pgt_region_t *region,
                                          void *argument);

/** A table has no lock, but threads may search it together. Only `num_regions` is for the caller to read. */
struct ucs_pgtable {
    ucs_pgt_entry_t root;
    ucs_pgt_addr_t base;
    ucs_pgt_addr_t mask;
    unsigned shift;
    unsigned num_regions;
    ucs_pgt_dir_alloc_callback_t pgd_alloc_cb;
    ucs_pgt_dir_release_callback_t pgd_release_cb;
};

/* End of the generated part. */

/* Generated from capi/services/src/pgtable.rs */

/** Sets up an empty table. */
ucs_status_t ucs_pgtable_init(ucs_pgtable_t *table, ucs_pgt_dir_alloc_callback_t allocate,
                              ucs_pgt_dir_release_callback_t release);

/** Ends a table. The regions remain the caller's. */
void ucs_pgtable_cleanup(ucs_pgtable_t *table);

/** Adds a region, or returns `UCS_ERR_ALREADY_EXISTS` if it overlaps another. */
ucs_status_t ucs_pgtable_insert(ucs_pgtable_t *table, ucs_pgt_region_t *region);

/** Takes a region out, or returns `UCS_ERR_NO_ELEM` if it is not in the table. */
ucs_status_t ucs_pgtable_remove(ucs_pgtable_t *table, ucs_pgt_region_t *region);

/** Returns the region that holds an address, or NULL. */
ucs_pgt_region_t *ucs_pgtable_lookup(const ucs_pgtable_t *table, ucs_pgt_addr_t address);

/** Calls `found` for each region with an address from `first` to `last`, in order. */
void ucs_pgtable_search_range(const ucs_pgtable_t *table, ucs_pgt_addr_t first, ucs_pgt_addr_t last,
                              ucs_pgt_search_callback_t found, void *argument);

/** Empties the table, and calls `removed` for each region that it had. */
void ucs_pgtable_purge(ucs_pgtable_t *table, ucs_pgt_search_callback_t removed, void *argument);

/* End of the generated part. */

END_C_DECLS

#define ucs_pgtable_num_regions(table) (+(table)->num_regions)

/** For printing a region. */
#define UCS_PGT_REGION_FMT "%p (%#lx to %#lx)"
#define UCS_PGT_REGION_ARG(region) (const void *)(region), (region)->start, (region)->end

#endif
