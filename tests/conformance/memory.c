/* The kinds of memory that --memory names. A vendor's library is loaded at the first allocation, so after
 * ucp_init, and is called with no help from UCX. */
#include <dlfcn.h>

#include "suite.h"

const memory_t *memory;
static const memory_t *kinds[32];

void add_memory(const memory_t *added)
{
    size_t index = 0;
    while (kinds[index])
        CHECK(++index < COUNT(kinds) - 1);
    kinds[index] = added;
}

const memory_t *memory_named(const char *name, size_t length)
{
    for (const memory_t **kind = kinds; *kind; kind++)
        if (strlen((*kind)->name) == length && memcmp((*kind)->name, name, length) == 0)
            return *kind;
    FAIL("no memory is called %.*s", (int)length, name);
}

void *vendor_function(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_NOW), *function = handle ? dlsym(handle, name) : NULL;
    if (!function)
        FAIL("%s", dlerror());
    return function;
}

static void host_free(void *start, size_t length UNUSED)
{
    free(start);
}

static void host_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

const memory_t host_memory = {"host", UCS_MEMORY_TYPE_HOST, malloc, host_free, .copy = host_copy};

__attribute__((constructor)) static void add_host_memory(void)
{
    add_memory(memory = &host_memory);
}

void copy(void *to, const void *from, size_t length)
{
    if (length)
        memory->copy(to, from, length);
}

uint64_t word_in(const void *place)
{
    uint64_t word;
    if (memory == &host_memory)
        return __atomic_load_n((const uint64_t *)place, __ATOMIC_ACQUIRE);
    copy(&word, place, sizeof(word));
    return word;
}
