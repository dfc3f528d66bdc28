/* The double runs no PTX. It does what the plugin's one kernel is meant to do. Its own fault is no-compiler. */
#include <stdlib.h>
#include <string.h>

#include "cuda.h"

int cuModuleLoadData(object_t **module, const char *source)
{
    IN_CONTEXT;
    if (has_fault("no-compiler") || !strstr(source, ".entry ucx_gather("))
        return NOT_SUPPORTED;
    *(*module = malloc(sizeof(object_t))) = (object_t){.context = CURRENT, .life = CURRENT->life};
    return SUCCESS;
}

int cuModuleGetFunction(object_t **function, object_t *module, const char *name)
{
    WITH(module);
    *function = module;
    return strcmp(name, "ucx_gather") == 0 ? SUCCESS : INVALID_VALUE;
}

int cuModuleUnload(object_t *module)
{
    WITH(module);
    free(module);
    return SUCCESS;
}

static bool is_reachable(uintptr_t address, size_t length)
{
    const allocation_t *found = find(address, length);
    return found && (found->mark & FROM_POOL ? !!(found->mark & ON_SECOND_DEVICE) == CURRENT->device : found->owner == CURRENT);
}

int cuLaunchKernel(object_t *function, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                   unsigned thread_rows, unsigned thread_layers, unsigned shared, object_t *stream, uintptr_t **arguments,
                   void **extra)
{
    WITH(stream);
    bool is_flat = rows * layers * thread_rows * thread_layers == 1;
    if (!is_current(function) || !blocks || !is_flat || threads < 3 || threads > 1024 || shared || extra)
        return INVALID_VALUE;
    const uint64_t(*entries)[3] = (void *)*arguments[0];
    const allocation_t *list = find(*arguments[0], blocks * sizeof(*entries));
    if (!list || list->kind != PINNED)
        misuse("a kernel was given a list that it cannot read");
    charge_launch();
    while (blocks--) {
        const uint64_t *entry = entries[blocks];
        if (!is_reachable(entry[0], entry[2]) || !is_reachable(entry[1], entry[2]) || !copy_listed(&stream->queue, entry))
            misuse("a kernel has touched memory that it cannot reach");
    }
    return SUCCESS;
}
