/* Prints the answers of a page table to calls from a seed, and the calls that a registration cache makes. */
#include <stdio.h>
#include <stdlib.h>
#include <ucs/memory/rcache.h>

enum { COUNT = 40 };
static ucs_pgt_region_t regions[COUNT];

static ucs_pgt_dir_t *allocate(UCS_V_UNUSED const ucs_pgtable_t *table) { return malloc(sizeof(ucs_pgt_dir_t)); }
static void release(UCS_V_UNUSED const ucs_pgtable_t *table, ucs_pgt_dir_t *directory) { free(directory); }

static void found(UCS_V_UNUSED const ucs_pgtable_t *table, ucs_pgt_region_t *region, void *mark)
{
    printf(" %s%td", (char *)mark, region - regions);
}

static void page_table(void)
{
    ucs_pgtable_t table;

    srand(16);
    for (int i = 0; i < COUNT; i++) {
        regions[i].start = 16 * (rand() % 300) + (i == 0);
        regions[i].end = regions[i].start + 16 * (rand() % 20);
    }
    ucs_pgtable_init(&table, allocate, release);
    for (int step = 0; step < 1000; step++) {
        ucs_pgt_addr_t address = rand() % 5200;
        ucs_pgt_region_t *holder = ucs_pgtable_lookup(&table, address);

        printf("%td", holder ? holder - regions : -1);
        printf(" %d", ucs_pgtable_insert(&table, &regions[rand() % COUNT]));
        printf(" %d", ucs_pgtable_remove(&table, &regions[rand() % COUNT]));
        ucs_pgtable_search_range(&table, address, address + rand() % 400, found, "in ");
        printf(" of %u\n", ucs_pgtable_num_regions(&table));
    }
    ucs_pgtable_purge(&table, found, "purged ");
    printf(" %u\n", ucs_pgtable_num_regions(&table));
    ucs_pgtable_cleanup(&table);
}

typedef struct { ucs_rcache_region_t super; int key; } registration_t;
static char memory[4096] UCS_V_ALIGNED(4096);

static ucs_status_t enter(void *context, UCS_V_UNUSED ucs_rcache_t *cache, void *key, ucs_rcache_region_t *region,
                          UCS_V_UNUSED uint16_t flags)
{
    if (!key)
        return UCS_ERR_IO_ERROR;
    printf("%s registers %td to %td for %d\n", (char *)context, (char *)region->super.start - memory,
           (char *)region->super.end - memory, region->prot);
    ((registration_t *)region)->key = *(int *)key;
    return UCS_OK;
}

static void leave(void *context, UCS_V_UNUSED ucs_rcache_t *cache, ucs_rcache_region_t *region)
{
    printf("%s deregisters %d\n", (char *)context, ((registration_t *)region)->key);
}

static void describe(UCS_V_UNUSED void *context, UCS_V_UNUSED ucs_rcache_t *cache,
                     UCS_V_UNUSED ucs_rcache_region_t *region, char *room, UCS_V_UNUSED size_t size)
{
    *room = 0;
}

static void say(void *text) { puts(text); }

static void registration_cache(void)
{
    ucs_rcache_ops_t ops = {enter, leave, NULL, describe};
    ucs_rcache_params_t params = {sizeof(registration_t), 0, 0, &ops, "guest", 0, -1, -1, -1};
    ucs_rcache_region_t *region;
    ucs_rcache_t *cache;
    int key = 5;

    printf("%d\n", ucs_rcache_create(&params, "guest", NULL, &cache));
    printf("%d\n", ucs_rcache_get(cache, memory + 70, 100, 64, PROT_READ | PROT_WRITE, &key, &region));
    ucs_rcache_region_hold(cache, region);
    ucs_rcache_region_invalidate(cache, region, say, "invalidated");
    for (int holders = 2; holders; holders--) {
        printf("%d hold it\n", holders);
        ucs_rcache_region_put(cache, region);
    }
    printf("%d\n", ucs_rcache_get(cache, memory + 1000, 8, 16, PROT_READ, NULL, &region));
    ucs_rcache_destroy(cache);
}

int main(void)
{
    page_table();
    registration_cache();
}
