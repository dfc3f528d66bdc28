/* ROCm's kinds of memory, from the HSA runtime's pools. */
#include <pthread.h>

#include "suite.h"

#define HSA(function, ...) EQUAL(((int (*)())vendor_function("libhsa-runtime64.so.1", #function))(__VA_ARGS__), 0)

enum { AGENT_DEVICE = 17, POOL_SEGMENT = 0, POOL_FLAGS = 1, FINE_GRAINED = 2, COARSE_GRAINED = 4, MAX_GPUS = 64 };

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static uint64_t host_pool, gpus[MAX_GPUS], pools[MAX_GPUS];
static unsigned gpu_count;

static int see_pool(uint64_t pool, const int *is_gpu)
{
    uint32_t segment, flags;
    HSA(hsa_amd_memory_pool_get_info, pool, POOL_SEGMENT, &segment);
    HSA(hsa_amd_memory_pool_get_info, pool, POOL_FLAGS, &flags);
    uint64_t *chosen = *is_gpu ? &pools[gpu_count] : &host_pool;
    if (segment == 0 && flags & (*is_gpu ? COARSE_GRAINED : FINE_GRAINED) && !*chosen)
        *chosen = pool;
    return 0;
}

static int see_agent(uint64_t agent, void *data UNUSED)
{
    int device;
    HSA(hsa_agent_get_info, agent, AGENT_DEVICE, &device);
    if (device <= 1 && gpu_count < MAX_GPUS) {
        HSA(hsa_amd_agent_iterate_memory_pools, agent, see_pool, &device);
        gpus[gpu_count] = agent;
        gpu_count += device;
    }
    return 0;
}

static void start(void)
{
    pthread_mutex_lock(&starting);
    if (!host_pool) {
        HSA(hsa_init);
        HSA(hsa_iterate_agents, see_agent, NULL);
        CHECK(gpu_count > 0);
    }
    pthread_mutex_unlock(&starting);
}

static void reset(void)
{
    HSA(hsa_shut_down);
    host_pool = gpu_count = 0;
    memset(pools, 0, sizeof(pools));
}

static void *allocate_from(uint64_t pool, size_t length)
{
    void *made;
    HSA(hsa_amd_memory_pool_allocate, pool, length, 0, &made);
    return made;
}

static void *on_first(size_t length)
{
    start();
    return allocate_from(pools[0], length);
}

static void *on_last(size_t length)
{
    start();
    return allocate_from(pools[gpu_count - 1], length);
}

static void *on_each_in_turn(size_t length)
{
    static unsigned turn;
    start();
    return allocate_from(pools[__atomic_fetch_add(&turn, 1, __ATOMIC_RELAXED) % gpu_count], length);
}

/* What hipHostMalloc gives, and hipMallocManaged where the kernel cannot move pages. */
static void *on_host(size_t length)
{
    start();
    void *made = allocate_from(host_pool, length);
    HSA(hsa_amd_agents_allow_access, gpu_count, gpus, NULL, made);
    return made;
}

static void free_any(void *made, size_t length UNUSED)
{
    HSA(hsa_amd_memory_pool_free, made);
}

static void copy_any(void *to, const void *from, size_t length)
{
    start();
    HSA(hsa_memory_copy, to, from, length);
}

static size_t in_granules(size_t length)
{
    return (length + 2 * MIB - 1) & -(2 * MIB);
}

/* What hipMemMap gives. */
static void *on_virtual(size_t length)
{
    void *made;
    uint64_t handle;
    start();
    HSA(hsa_amd_vmem_address_reserve, &made, in_granules(length), 0L, 0L);
    HSA(hsa_amd_vmem_handle_create, pools[0], in_granules(length), 1, 0L, &handle);
    HSA(hsa_amd_vmem_map, made, in_granules(length), 0L, handle, 0L);
    HSA(hsa_amd_vmem_handle_release, handle);
    HSA(hsa_amd_vmem_set_access, made, in_granules(length), (uint64_t[]){3, gpus[0]}, 1L);
    return made;
}

static void free_virtual(void *made, size_t length)
{
    HSA(hsa_amd_vmem_unmap, made, in_granules(length));
    HSA(hsa_amd_vmem_address_free, made, in_granules(length));
}

#define HIP(function, ...) EQUAL(((int (*)())vendor_function("libamdhip64.so", #function))(__VA_ARGS__), 0)

static void hip_copy_and_go_on(void *to, const void *from, size_t length)
{
    start();
    HIP(hipMemcpy, to, from, length, 4);
}

static void hip_copy(void *to, const void *from, size_t length)
{
    hip_copy_and_go_on(to, from, length);
    HIP(hipDeviceSynchronize);
}

__attribute__((constructor)) static void add_rocm_memory(void)
{
    static const memory_t kinds[] = {
        {"rocm", UCS_MEMORY_TYPE_ROCM, on_first, free_any, copy_any, .reset = reset},
        {"rocm-last", UCS_MEMORY_TYPE_ROCM, on_last, free_any, copy_any, .reset = reset},
        {"rocm-each", UCS_MEMORY_TYPE_ROCM, on_each_in_turn, free_any, copy_any, .reset = reset},
        {"rocm-managed", UCS_MEMORY_TYPE_ROCM_MANAGED, on_host, free_any, copy_any, .reset = reset},
        {"rocm-pinned", UCS_MEMORY_TYPE_HOST, on_host, free_any, copy_any, .reset = reset},
        {"rocm-vmm", UCS_MEMORY_TYPE_ROCM, on_virtual, free_virtual, .copy = copy_any},
        {"rocm-hip", UCS_MEMORY_TYPE_ROCM, on_first, free_any, hip_copy, .copy_and_go_on = hip_copy_and_go_on}};
    for (size_t index = 0; index < COUNT(kinds); index++)
        add_memory(&kinds[index]);
}
