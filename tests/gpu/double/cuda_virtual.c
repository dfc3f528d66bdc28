/* Virtual memory. A reservation is one allocation without a context, and each chunk is a file that is mapped into its
 * shadow. Its own events are chunk-create, chunk-import and chunk-free. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda.h"

enum { GRANULE = 2 << 20, DESCRIPTOR = 1 };

typedef struct {
    int kind, handle_types, place_kind, device;
    uint64_t windows_data, flags;
} properties_t;

typedef struct {
    properties_t properties;
    int file, references;
    size_t length;
} chunk_t;

static struct mapping {
    uintptr_t base;
    chunk_t *chunk;
    struct mapping *next;
} *mappings;

static struct mapping **mapping_at(uintptr_t address)
{
    struct mapping **link = &mappings;
    while (*link && address - (*link)->base >= (*link)->chunk->length)
        link = &(*link)->next;
    return link;
}

static void *shadow_at(uintptr_t address, size_t length)
{
    const allocation_t *found = find(address, length);
    return found && found->mark & VIRTUAL ? found->shadow + (address - found->base) : NULL;
}

static void cover(void *shadow, size_t length)
{
    mmap(shadow, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static chunk_t *new_chunk(properties_t properties, int file)
{
    chunk_t *made = malloc(sizeof(*made));
    *made = (chunk_t){properties, file, 1, lseek(file, 0, SEEK_END)};
    return made;
}

static void release(chunk_t *chunk)
{
    if (--chunk->references == 0) {
        log_event("chunk-free");
        close(chunk->file);
        free(chunk);
    }
}

int cuMemAddressReserve(uintptr_t *address, size_t length, size_t alignment, uintptr_t wanted, uint64_t flags)
{
    STARTED;
    allocation_t *made = length % GRANULE || alignment || wanted || flags ? NULL : allocate(ON_DEVICE, length, NULL);
    if (!made)
        return INVALID_VALUE;
    made->mark = FROM_POOL | VIRTUAL;
    cover(made->shadow, length);
    *address = made->base;
    return SUCCESS;
}

int cuMemAddressFree(uintptr_t address, size_t length)
{
    STARTED;
    if (!shadow_at(address, length) || *mapping_at(address))
        misuse("addresses were freed that are not reserved, or still mapped");
    deallocate(find(address, length));
    return SUCCESS;
}

int cuMemCreate(chunk_t **chunk, size_t length, const properties_t *properties, uint64_t flags)
{
    ON(properties->device);
    int file = length % GRANULE || flags ? -1 : memfd_create("gpu-chunk", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, length) != 0)
        return INVALID_VALUE;
    log_event("chunk-create");
    *chunk = new_chunk(*properties, file);
    return SUCCESS;
}

int cuMemRelease(chunk_t *chunk)
{
    STARTED;
    release(chunk);
    return SUCCESS;
}

int cuMemMap(uintptr_t address, size_t length, size_t offset, chunk_t *chunk, uint64_t flags)
{
    STARTED;
    void *shadow = shadow_at(address, length);
    if (!shadow || *mapping_at(address) || length != chunk->length || offset || flags)
        return INVALID_VALUE;
    mmap(shadow, length, PROT_NONE, MAP_SHARED | MAP_FIXED, chunk->file, 0);
    struct mapping *made = malloc(sizeof(*made));
    *made = (struct mapping){address, chunk, mappings};
    mappings = made, chunk->references++;
    return SUCCESS;
}

int cuMemSetAccess(uintptr_t address, size_t length, const int (*access)[3], size_t count)
{
    ON(access[0][1]);
    void *shadow = shadow_at(address, length);
    if (!shadow || count != 1 || access[0][0] != 1 || access[0][2] != 3)
        return INVALID_VALUE;
    find(address, 1)->mark |= access[0][1] ? ON_SECOND_DEVICE : 0;
    return mprotect(shadow, length, PROT_READ | PROT_WRITE) == 0 ? SUCCESS : INVALID_VALUE;
}

int cuMemUnmap(uintptr_t address, size_t length)
{
    STARTED;
    for (uintptr_t end = address + length; address < end;) {
        struct mapping **link = mapping_at(address), *found = *link;
        if (!found || found->base != address || found->chunk->length > end - address)
            return INVALID_VALUE;
        cover(shadow_at(address, 1), found->chunk->length);
        address += found->chunk->length, *link = found->next;
        release(found->chunk);
        free(found);
    }
    return SUCCESS;
}

int cuMemGetAddressRange_v2(uintptr_t *base, size_t *length, uintptr_t address)
{
    IN_CONTEXT;
    const struct mapping *found = *mapping_at(address);
    return found ? (*base = found->base, *length = found->chunk->length, SUCCESS) : INVALID_VALUE;
}

int cuMemRetainAllocationHandle(chunk_t **chunk, uintptr_t address)
{
    STARTED;
    const struct mapping *found = *mapping_at(address);
    return found ? ((*chunk = found->chunk)->references++, SUCCESS) : INVALID_VALUE;
}

int cuMemGetAllocationPropertiesFromHandle(properties_t *properties, const chunk_t *chunk)
{
    STARTED;
    *properties = chunk->properties;
    return SUCCESS;
}

int cuMemExportToShareableHandle(int *file, const chunk_t *chunk, int type, uint64_t flags)
{
    STARTED;
    if (type != DESCRIPTOR || !(chunk->properties.handle_types & type) || flags || has_fault("no-export"))
        return INVALID_VALUE;
    *file = fcntl(chunk->file, F_DUPFD_CLOEXEC, 0);
    return SUCCESS;
}

int cuMemImportFromShareableHandle(chunk_t **chunk, uintptr_t file, int type)
{
    STARTED;
    if (type != DESCRIPTOR || has_fault("no-import"))
        return NOT_SUPPORTED;
    log_event("chunk-import");
    *chunk = new_chunk((properties_t){1, DESCRIPTOR, 1, 0, 0, 0}, fcntl(file, F_DUPFD_CLOEXEC, 0));
    return SUCCESS;
}
