/* SPDX-License-Identifier: BSD-3-Clause */
/* Pools of objects of one size. */
#ifndef UCS_DATASTRUCT_MPOOL_H
#define UCS_DATASTRUCT_MPOOL_H

#include <ucs/datastruct/string_buffer.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/mpool.rs */

typedef struct ucs_mpool ucs_mpool_t;

typedef union ucs_mpool_elem ucs_mpool_elem_t;

typedef struct ucs_mpool_chunk ucs_mpool_chunk_t;

/** The word before each object. */
union ucs_mpool_elem {
    /** While the object is free. */
    ucs_mpool_elem_t *next;
    /** While it is in use. */
    ucs_mpool_t *mpool;
};

/** The start of each chunk, whose objects follow. */
struct ucs_mpool_chunk {
    ucs_mpool_chunk_t *next;
    void *elems;
    unsigned num_elems;
};

typedef struct ucs_mpool_ops {
    /** Gives at least `*size` bytes, and may say there that it gave more. */
    ucs_status_t (*chunk_alloc)(ucs_mpool_t *pool, size_t *size, void **chunk);
    void (*chunk_release)(ucs_mpool_t *pool, void *chunk);
    /** Runs once for each object, when its chunk is new. May be NULL. */
    void (*obj_init)(ucs_mpool_t *pool, void *object, void *chunk);
    /** Runs for each free object when the pool ends. May be NULL. */
    void (*obj_cleanup)(ucs_mpool_t *pool, void *object);
    /** Never called. */
    void (*obj_str)(ucs_mpool_t *pool, void *object, ucs_string_buffer_t *text);
} ucs_mpool_ops_t;

/** The library's own, but for `ops`, which UCC reads. */
typedef struct ucs_mpool_data {
    /** From one object to the next. */
    size_t elem_size;
    size_t alignment;
    size_t align_offset;
    double grow_factor;
    size_t max_chunk_size;
    unsigned elems_per_chunk;
    /** How many more objects there may be. */
    unsigned quota;
    int malloc_safe;
    ucs_mpool_elem_t *tail;
    ucs_mpool_chunk_t *chunks;
    const ucs_mpool_ops_t *ops;
    char *name;
} ucs_mpool_data_t;

/** A pool has no lock, and must not move while an object is in use. */
struct ucs_mpool {
    ucs_mpool_elem_t *freelist;
    ucs_mpool_data_t *data;
};

typedef struct ucs_mpool_params {
    /** Of the area that `ucs_mpool_priv` returns. */
    size_t priv_size;
    size_t elem_size;
    /** The byte of an object that is aligned. */
    size_t align_offset;
    /** A power of two. */
    size_t alignment;
    /** Keeps the pool from logging when it cannot grow, as that allocates. */
    int malloc_safe;
    /** In the first chunk. */
    unsigned elems_per_chunk;
    size_t max_chunk_size;
    /** `UINT_MAX` for no limit. */
    unsigned max_elems;
    /** How many times larger each chunk is than the one before. */
    double grow_factor;
    /** Must outlive the pool. */
    const ucs_mpool_ops_t *ops;
    const char *name;
} ucs_mpool_params_t;

/* End of the generated part. */

/* Generated from capi/services/src/mpool.rs */

/** Gives every parameter its default. The size and the functions have none that works. */
void ucs_mpool_params_reset(ucs_mpool_params_t *params);

/** Sets up an empty pool. */
ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *pool);

/** Frees a pool and all its objects. With `leak_check`, it warns if some are still in use. */
void ucs_mpool_cleanup(ucs_mpool_t *pool, int leak_check);

/** Takes an object, or returns NULL if the pool cannot grow. It holds what its last user left in it. */
void *ucs_mpool_get(ucs_mpool_t *pool);

/** Gives an object back to its pool. */
void ucs_mpool_put(void *object);

/** Adds a chunk of `count` objects, as far as the pool's limits allow. */
void ucs_mpool_grow(ucs_mpool_t *pool, unsigned count);

/** Returns whether every object is in use and the pool may not grow. */
int ucs_mpool_is_empty(ucs_mpool_t *pool);

/** Returns the pool's copy of its name. */
const char *ucs_mpool_name(ucs_mpool_t *pool);

/** Returns the `priv_size` bytes that the pool keeps for its owner. */
void *ucs_mpool_priv(ucs_mpool_t *pool);

/** A `chunk_alloc` that calls `malloc`. */
ucs_status_t ucs_mpool_chunk_malloc(ucs_mpool_t *pool, size_t *size, void **chunk);

/** Its `chunk_release`. */
void ucs_mpool_chunk_free(ucs_mpool_t *pool, void *chunk);

/** A `chunk_alloc` that asks for transparent huge pages, if the chunk fills one. */
ucs_status_t ucs_mpool_hugetlb_malloc(ucs_mpool_t *pool, size_t *size, void **chunk);

/** Its `chunk_release`. */
void ucs_mpool_hugetlb_free(ucs_mpool_t *pool, void *chunk);

/* End of the generated part. */

END_C_DECLS

#endif
