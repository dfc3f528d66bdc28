/* CUDA's kinds of memory. No context is left current, as on a thread that only communicates. */
#include "suite.h"

#define CUDA(function, ...) EQUAL(((int (*)())vendor_function("libcuda.so.1", #function))(__VA_ARGS__), 0)
#define IN_CONTEXT __attribute__((cleanup(leave), unused)) void *context = enter()

enum { GRANULE = 2 << 20, ON_DEVICE = 1 };

static int device(void)
{
    int count = 1;
    CUDA(cuInit, 0);
    if (strcmp(memory->name, "cuda-last") == 0)
        CUDA(cuDeviceGetCount, &count);
    return count - 1;
}

static void *retained;

static void *enter(void)
{
    if (!__atomic_load_n(&retained, __ATOMIC_ACQUIRE)) {
        void *context;
        CUDA(cuDevicePrimaryCtxRetain, &context, device());
        __atomic_store_n(&retained, context, __ATOMIC_RELEASE);
    }
    CUDA(cuCtxPushCurrent_v2, retained);
    return retained;
}

static void leave(void **context)
{
    void *popped;
    CUDA(cuCtxPopCurrent_v2, &popped);
    CHECK(popped == *context);
}

static void reset(void)
{
    CUDA(cuDevicePrimaryCtxReset_v2, device());
    retained = NULL;
}

static void copy_and_go_on(void *to, const void *from, size_t length)
{
    IN_CONTEXT;
    CUDA(cuMemcpy, to, from, length);
}

static void copy_any(void *to, const void *from, size_t length)
{
    IN_CONTEXT;
    CUDA(cuMemcpy, to, from, length);
    CUDA(cuStreamSynchronize, NULL);
}

#define ALLOCATOR(name, ...)             \
    static void *name(size_t length)     \
    {                                    \
        IN_CONTEXT;                      \
        void *start;                     \
        __VA_ARGS__;                     \
        return start;                    \
    }

ALLOCATOR(allocate_plain, CUDA(cuMemAlloc_v2, &start, length))
ALLOCATOR(allocate_managed, CUDA(cuMemAllocManaged, &start, length, 1))
ALLOCATOR(allocate_pinned, CUDA(cuMemHostAlloc, &start, length, 1))
ALLOCATOR(allocate_ordered, CUDA(cuMemAllocAsync, &start, length, NULL); CUDA(cuStreamSynchronize, NULL))

static void free_plain(void *start, size_t length UNUSED)
{
    IN_CONTEXT;
    CUDA(cuMemFree_v2, start);
}

static void free_pinned(void *start, size_t length UNUSED)
{
    IN_CONTEXT;
    CUDA(cuMemFreeHost, start);
}

static size_t in_granules(size_t length)
{
    return (length + GRANULE - 1) / GRANULE * GRANULE;
}

/* A physical allocation for each granule. Other processes can map those of cuda-vmm only. */
static void map_granules(char *start, size_t length)
{
    const int properties[8] = {1, strcmp(memory->name, "cuda-vmm") == 0, ON_DEVICE, device()};
    for (size_t offset = 0; offset < length; offset += GRANULE) {
        uint64_t handle;
        CUDA(cuMemCreate, &handle, (size_t)GRANULE, properties, 0L);
        CUDA(cuMemMap, start + offset, (size_t)GRANULE, 0L, handle, 0L);
        CUDA(cuMemRelease, handle);
    }
    CUDA(cuMemSetAccess, start, in_granules(length), (int[]){ON_DEVICE, device(), 3}, 1L);
}

ALLOCATOR(allocate_virtual, CUDA(cuMemAddressReserve, &start, in_granules(length), 0L, NULL, 0L); map_granules(start, length))

static void remap(void *start, size_t length)
{
    IN_CONTEXT;
    CUDA(cuMemUnmap, start, in_granules(length));
    map_granules(start, length);
}

static void free_virtual(void *start, size_t length)
{
    IN_CONTEXT;
    CUDA(cuMemUnmap, start, in_granules(length));
    CUDA(cuMemAddressFree, start, in_granules(length));
}

__attribute__((constructor)) static void add_cuda_memory(void)
{
    static const memory_t kinds[] = {
        {"cuda", UCS_MEMORY_TYPE_CUDA, allocate_plain, free_plain, copy_any, reset, copy_and_go_on, NULL},
        {"cuda-last", UCS_MEMORY_TYPE_CUDA, allocate_plain, free_plain, copy_any, reset, copy_and_go_on, NULL},
        {"cuda-managed", UCS_MEMORY_TYPE_CUDA_MANAGED, allocate_managed, free_plain, copy_any, reset, copy_and_go_on, NULL},
        {"cuda-pinned", UCS_MEMORY_TYPE_HOST, allocate_pinned, free_pinned, copy_any, reset, copy_and_go_on, NULL},
        {"cuda-async", UCS_MEMORY_TYPE_CUDA, allocate_ordered, free_plain, copy_any, NULL, copy_and_go_on, NULL},
        {"cuda-vmm", UCS_MEMORY_TYPE_CUDA, allocate_virtual, free_virtual, copy_any, NULL, copy_and_go_on, remap},
        {"cuda-vmm-private", UCS_MEMORY_TYPE_CUDA, allocate_virtual, free_virtual, copy_any, NULL, copy_and_go_on, remap}};
    for (size_t index = 0; index < COUNT(kinds); index++)
        add_memory(&kinds[index]);
}
