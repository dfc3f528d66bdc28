/* Takes and returns objects at random, in pools of many shapes, and checks where they lie. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/datastruct/mpool.h>

enum { MOST = 50, LARGE = 100000 };
static long chunks, objects;
static size_t size;

static ucs_status_t allocate(ucs_mpool_t *pool, size_t *bytes, void **chunk)
{
    chunks++;
    return (size == LARGE ? ucs_mpool_hugetlb_malloc : ucs_mpool_chunk_malloc)(pool, bytes, chunk);
}

static void release(ucs_mpool_t *pool, void *chunk)
{
    chunks--;
    (size == LARGE ? ucs_mpool_hugetlb_free : ucs_mpool_chunk_free)(pool, chunk);
}

static void begin(ucs_mpool_t *pool, void *object, void *chunk)
{
    assert(object > chunk && *(int *)ucs_mpool_priv(pool) == 7);
    objects++;
    memset(object, 0xff, size);
}

static void end(ucs_mpool_t *pool, void *object)
{
    assert(pool && *(unsigned char *)object == 0xff);
    objects--;
}

static const ucs_mpool_ops_t ops = {allocate, release, begin, end, NULL};

static void exercise(const ucs_mpool_params_t *params)
{
    unsigned char *held[MOST] = {0};
    ucs_mpool_t pool;

    assert(ucs_mpool_init(params, &pool) == UCS_OK && pool.data->ops == &ops);
    *(int *)ucs_mpool_priv(&pool) = 7;
    for (int step = 0; step < 300; step++) {
        int slot = rand() % MOST;
        unsigned char *object = held[slot];
        ucs_mpool_elem_t link;

        if (object) {
            memcpy(&link, object - sizeof link, sizeof link);
            assert(link.mpool == &pool && object[0] == slot && memcmp(object, object + 1, size - 1) == 0);
            ucs_mpool_put(memset(object, 0xff, size));
            held[slot] = NULL;
        } else {
            held[slot] = object = ucs_mpool_get(&pool);
            assert(object && object[size - 1] == 0xff);
            assert(((uintptr_t)object + params->align_offset) % params->alignment == 0);
            memset(object, slot, size);
        }
    }
    for (int slot = 0; slot < MOST; slot++)
        assert(held[slot] || (held[slot] = ucs_mpool_get(&pool)));
    assert(ucs_mpool_is_empty(&pool) && !ucs_mpool_get(&pool) && objects == MOST);
    for (int slot = 0; slot < MOST; slot++)
        ucs_mpool_put(memset(held[slot], 0xff, size));
    ucs_mpool_cleanup(&pool, 1);
    assert(chunks == 0 && objects == 0);
}

int main(void)
{
    ucs_mpool_params_t params, bad[5];
    ucs_mpool_t pool;

    ucs_mpool_params_reset(&params);
    printf("%u %zu %u %g\n", params.elems_per_chunk, params.max_chunk_size, params.max_elems, params.grow_factor);
    params.ops = &ops, params.name = "guest", params.priv_size = sizeof(int), params.max_elems = MOST;
    srand(16);
    for (int shape = 0; shape < 100; shape++) {
        params.elem_size = size = 1 + rand() % 300;
        params.alignment = 1 << rand() % 10;
        params.align_offset = rand() % size;
        params.elems_per_chunk = 1 + rand() % MOST;
        params.grow_factor = 1 + rand() % 3 * 0.5;
        exercise(&params);
    }

    for (int i = 0; i < 5; i++)
        bad[i] = params;
    bad[0].elem_size = 0, bad[1].alignment = 3, bad[2].ops = NULL, bad[3].max_elems = 0, bad[4].max_chunk_size = 8;
    for (int i = 0; i < 5; i++)
        printf("%d\n", ucs_mpool_init(&bad[i], &pool));

    params.elem_size = size = LARGE, params.elems_per_chunk = MOST;
    ucs_mpool_init(&params, &pool);
    *(int *)ucs_mpool_priv(&pool) = 7;
    printf("%s leaks %d\n", ucs_mpool_name(&pool), ucs_mpool_get(&pool) != NULL);
    ucs_mpool_cleanup(&pool, 1);
    printf("%ld %ld\n", chunks, objects);
}
