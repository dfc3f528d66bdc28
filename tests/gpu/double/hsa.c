/* A double of libhsa-runtime64.so.1, with a processor and two GPUs, built against ROCm's own headers. Each copy
 * waits until its own signal has been read a few times, so copies end in any order. Its own faults are
 * no-driver, no-device, small-bar, no-peer-access and busy-engine; its own events are start, allow, hdp-flush
 * and bounce. */
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "device.h"

/* An agent's handle is one of these. An allocation's mark has a bit for each agent that can reach it. */
enum { CPU = 1, FIRST_GPU, LAST_GPU };
/* A pool's handle is its agent's, times POOLS, plus one of these. */
enum { GROUP, FINE, COARSE, POOLS };
#define BIT(agent) (1u << (agent))
#define VIRTUAL BIT(LAST_GPU + 1)
#define OWNER(allocation) ((uintptr_t)(allocation)->owner)

typedef struct {
    hsa_signal_value_t value;
    queue_t copy;
    bool is_copying;
} signal_t;

static struct notifier {
    uint64_t allocation;
    hsa_amd_deallocation_callback_t callback;
    void *address, *argument;
    struct notifier *next;
} *notifiers;

static int references;
static uint32_t hdp_registers[2];

#define STARTED LOCKED; if (!references) return HSA_STATUS_ERROR_NOT_INITIALIZED
#define VALID(agent) if ((agent).handle < CPU || (agent).handle > LAST_GPU) return HSA_STATUS_ERROR_INVALID_AGENT
#define ANSWER(type, ...) return *(type *)value = (__VA_ARGS__), HSA_STATUS_SUCCESS

hsa_status_t hsa_init(void)
{
    LOCKED;
    log_event("start");
    return has_fault("no-driver") ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : (references++, HSA_STATUS_SUCCESS);
}

hsa_status_t hsa_shut_down(void)
{
    STARTED;
    if (--references == 0)
        for (uintptr_t agent = CPU; agent <= LAST_GPU; agent++)
            deallocate_all((void *)agent);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **value)
{
    if (status != HSA_STATUS_ERROR_OUT_OF_RESOURCES)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    ANSWER(const char *, "HSA_STATUS_ERROR_OUT_OF_RESOURCES");
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data)
{
    hsa_status_t status = references ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_NOT_INITIALIZED;
    for (uint64_t agent = CPU; !status && agent <= (has_fault("no-device") ? CPU : LAST_GPU); agent++)
        status = visit((hsa_agent_t){agent}, data);
    return status;
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *),
                                                void *data)
{
    VALID(agent);
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (int pool = 0; !status && pool < POOLS; pool++)
        status = visit((hsa_amd_memory_pool_t){agent.handle * POOLS + pool}, data);
    return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value)
{
    STARTED;
    VALID(agent);
    switch ((int)attribute) {
    case HSA_AGENT_INFO_NAME: strncpy(value, "gfx-double", 64); return HSA_STATUS_SUCCESS;
    case HSA_AGENT_INFO_DEVICE: ANSWER(hsa_device_type_t, agent.handle == CPU ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AMD_AGENT_INFO_BDFID: ANSWER(uint32_t, (0xc0 + agent.handle) << 8);
    case HSA_AMD_AGENT_INFO_DOMAIN: ANSWER(uint32_t, 1);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH: /* not every device has the registers */
        ANSWER(hsa_amd_hdp_flush_t, agent.handle == FIRST_GPU ? (hsa_amd_hdp_flush_t){hdp_registers, hdp_registers + 1}
                                                              : (hsa_amd_hdp_flush_t){0});
    default: return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}

static uint32_t grain_of(int pool)
{
    return pool == FINE ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute, void *value)
{
    STARTED;
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_SEGMENT)
        ANSWER(hsa_amd_segment_t, pool.handle % POOLS == GROUP ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS) /* undefined outside the global segment */
        ANSWER(uint32_t, grain_of(pool.handle % POOLS));
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

static bool has_link(uint64_t agent, uint64_t owner)
{
    return agent == owner || owner == CPU || !has_fault(agent == CPU ? "small-bar" : "no-peer-access");
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void *value)
{
    STARTED;
    VALID(agent);
    if (attribute != HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    ANSWER(hsa_amd_memory_pool_access_t, agent.handle == pool.handle / POOLS ? HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT
           : has_link(agent.handle, pool.handle / POOLS) ? HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT
                                                         : HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED);
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **value)
{
    STARTED;
    uintptr_t owner = pool.handle / POOLS;
    if (!size || flags)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    if (pool.handle % POOLS != (owner == CPU ? FINE : COARSE))
        misuse("the pool is not the one for the job");
    allocation_t *made = allocate(owner == CPU ? PINNED : ON_DEVICE, size, (void *)owner);
    if (!made)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    made->mark = BIT(owner);
    ANSWER(void *, (void *)made->base);
}

static allocation_t *starting_at(const void *address, bool is_imported)
{
    allocation_t *found = find((uintptr_t)address, 1);
    return found && found->base == (uintptr_t)address && (found->kind == IMPORTED) == is_imported ? found : NULL;
}

/* Notifiers run without the lock. */
static struct notifier *take_notifier(const void *address)
{
    LOCKED;
    allocation_t *allocation = starting_at(address, false);
    struct notifier **link = &notifiers, *found;
    while ((found = *link) && (!allocation || found->allocation != allocation->id))
        link = &found->next;
    *link = found ? found->next : NULL;
    return found;
}

hsa_status_t hsa_amd_memory_pool_free(void *address)
{
    for (struct notifier *each; (each = take_notifier(address)); free(each))
        each->callback(each->address, each->argument);
    STARTED;
    if (!starting_at(address, false))
        misuse("what is freed was not allocated");
    deallocate(starting_at(address, false));
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_register_deallocation_callback(void *address, hsa_amd_deallocation_callback_t callback, void *argument)
{
    STARTED;
    allocation_t *allocation = find((uintptr_t)address, 1);
    if (!allocation || allocation->kind == IMPORTED)
        return HSA_STATUS_ERROR_INVALID_ALLOCATION;
    struct notifier *made = malloc(sizeof(*made));
    *made = (struct notifier){allocation->id, callback, address, argument, notifiers};
    notifiers = made;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_agents_allow_access(uint32_t count, const hsa_agent_t *agents, const uint32_t *flags, const void *address)
{
    STARTED;
    allocation_t *allocation = starting_at(address, false);
    if (!count || flags || !allocation)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    uintptr_t allowed = BIT(OWNER(allocation));
    while (count--) {
        VALID(agents[count]);
        if (!has_link(agents[count].handle, OWNER(allocation)))
            misuse("memory was opened to an agent that can never reach it");
        allowed |= BIT(agents[count].handle);
    }
    if (allocation->mark & ~allowed & ~BIT(CPU))
        misuse("a GPU has lost the access that it was given");
    if (allowed & ~allocation->mark & BIT(CPU))
        mremap(allocation->shadow, 0, allocation->length, MREMAP_MAYMOVE | MREMAP_FIXED, address);
    allocation->mark |= allowed;
    log_event("allow");
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_pointer_info(const void *address, hsa_amd_pointer_info_t *info, void *(*make)(size_t),
                                  uint32_t *count, hsa_agent_t **agents)
{
    STARTED;
    if (!address || info->size != sizeof(*info))
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    allocation_t *found = find((uintptr_t)address, 1);
    *info = (hsa_amd_pointer_info_t){.size = sizeof(*info), .type = HSA_EXT_POINTER_TYPE_UNKNOWN};
    /* Like ROCm 6.2, it does not know virtual memory here. */
    if (!found || found->mark & VIRTUAL)
        return HSA_STATUS_SUCCESS;
    /* Runtimes that share memory as dma-bufs take imports for graphics memory. */
    info->type = found->kind != IMPORTED ? HSA_EXT_POINTER_TYPE_HSA
                 : found->id % 2         ? HSA_EXT_POINTER_TYPE_IPC
                                         : HSA_EXT_POINTER_TYPE_GRAPHICS;
    info->agentBaseAddress = info->hostBaseAddress = (void *)found->base;
    info->sizeInBytes = found->length;
    info->agentOwner.handle = OWNER(found);
    info->global_flags = grain_of(found->kind == PINNED ? FINE : COARSE);
    if (make && count && agents) {
        *agents = make(LAST_GPU * sizeof(**agents));
        *count = 0;
        for (uint64_t agent = FIRST_GPU; agent <= LAST_GPU; agent++)
            if (found->mark & BIT(agent))
                (*agents)[(*count)++].handle = agent;
    }
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_ipc_memory_create(void *address, size_t length, hsa_amd_ipc_memory_t *handle)
{
    STARTED;
    allocation_t *allocation = starting_at(address, false);
    handle_t made;
    if (!allocation || allocation->length != length || !export_allocation(allocation, &made))
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    memcpy(handle, &made, sizeof(*handle));
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_ipc_memory_attach(const hsa_amd_ipc_memory_t *handle, size_t length, uint32_t count,
                                       const hsa_agent_t *agents, void **value)
{
    STARTED;
    handle_t given;
    memcpy(&given, handle, sizeof(given));
    /* As when the owner's device is hidden from this process, the memory has no agent. */
    allocation_t *made = length == given.length ? import_allocation(&given, NULL) : NULL;
    if (!made)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    for (made->mark = count ? 0 : BIT(FIRST_GPU) | BIT(LAST_GPU); count--;)
        made->mark |= BIT(agents[count].handle);
    ANSWER(void *, (void *)made->base);
}

hsa_status_t hsa_amd_ipc_memory_detach(void *address)
{
    STARTED;
    if (!starting_at(address, true))
        misuse("what is detached was not attached");
    deallocate(starting_at(address, true));
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_signal_create(hsa_signal_value_t first, uint32_t count, const hsa_agent_t *consumers, hsa_signal_t *value)
{
    STARTED;
    if (count && !consumers)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    signal_t *made = calloc(1, sizeof(*made));
    made->value = first;
    ANSWER(hsa_signal_t, (hsa_signal_t){(uintptr_t)made});
}

static signal_t *idle(hsa_signal_t handle)
{
    signal_t *signal = (signal_t *)handle.handle;
    if (signal->is_copying)
        misuse("a signal was changed under its copy");
    return signal;
}

hsa_status_t hsa_signal_destroy(hsa_signal_t signal)
{
    STARTED;
    free(idle(signal));
    return HSA_STATUS_SUCCESS;
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value)
{
    LOCKED;
    *idle(signal) = (signal_t){.value = value};
}

hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t handle)
{
    LOCKED;
    signal_t *signal = (signal_t *)handle.handle;
    if (signal->is_copying && poll_queue(&signal->copy, signal->copy.queued)) {
        signal->value = signal->copy.has_failed ? -1 : signal->value - 1;
        signal->is_copying = false;
    }
    return signal->value;
}

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t to_agent, const void *from, hsa_agent_t from_agent,
                                       size_t size, uint32_t waits, const hsa_signal_t *waited, hsa_signal_t done)
{
    STARTED;
    VALID(to_agent);
    VALID(from_agent);
    static unsigned calls;
    if (waits || waited || !size || !done.handle)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    if (has_fault("busy-engine") && ++calls % 2 == 0)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    signal_t *signal = idle(done);
    uintptr_t engines = (BIT(to_agent.handle) | BIT(from_agent.handle)) & ~BIT(CPU);
    if (!engines || !copy_later(&signal->copy, (uintptr_t)to, (uintptr_t)from, size) ||
        engines & ~(find((uintptr_t)to, 1)->mark & find((uintptr_t)from, 1)->mark))
        misuse("a GPU was told to copy memory that it cannot reach");
    signal->is_copying = true;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size)
{
    STARTED;
    allocation_t *target = find((uintptr_t)to, 1), *source = find((uintptr_t)from, 1);
    if (target && source && target->kind == ON_DEVICE && source->kind == ON_DEVICE && target->owner != source->owner)
        log_event("bounce");
    if (hdp_registers[0])
        log_event("hdp-flush");
    hdp_registers[0] = 0;
    return copy_now((uintptr_t)to, (uintptr_t)from, size) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

/* New in ROCm 5.6. */
hsa_status_t hsa_amd_portable_export_dmabuf(const void *address, size_t size, int *file, uint64_t *offset)
{
    STARTED;
    allocation_t *allocation = find((uintptr_t)address, size);
    if (!allocation)
        return HSA_STATUS_ERROR_INVALID_ALLOCATION;
    *offset = (uintptr_t)address - allocation->base;
    *file = export_dma_buf(allocation->base, (allocation->length + 4095) & ~4095ul);
    return *file < 0 ? HSA_STATUS_ERROR_INVALID_ALLOCATION : HSA_STATUS_SUCCESS;
}

/* Virtual memory, new in ROCm 6.0. A reservation has its memory from the start, and each mapping is a whole one. */
hsa_status_t hsa_amd_vmem_address_reserve(void **value, size_t size, uint64_t wanted, uint64_t flags)
{
    STARTED;
    allocation_t *made = wanted || flags ? NULL : allocate(ON_DEVICE, size, (void *)FIRST_GPU);
    if (!made)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    made->mark = VIRTUAL;
    ANSWER(void *, (void *)made->base);
}

hsa_status_t hsa_amd_vmem_address_free(void *address, size_t size)
{
    STARTED;
    deallocate(find((uintptr_t)address, size));
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size, int type, uint64_t flags, uint64_t *value)
{
    ANSWER(uint64_t, type == 1 && !flags ? pool.handle + size : 0);
}

hsa_status_t hsa_amd_vmem_handle_release(uint64_t handle)
{
    return handle ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_vmem_unmap(void *address, size_t size)
{
    STARTED;
    return find((uintptr_t)address, size) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_vmem_map(void *address, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
    return offset || !handle || flags ? HSA_STATUS_ERROR_INVALID_ARGUMENT : hsa_amd_vmem_unmap(address, size);
}

hsa_status_t hsa_amd_vmem_set_access(void *address, size_t size, const uint64_t (*access)[2], size_t count)
{
    STARTED;
    while (count--)
        find((uintptr_t)address, size)->mark |= BIT(access[count][1]);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_get_access(const char *address, int *value, hsa_agent_t agent)
{
    STARTED;
    const allocation_t *found = find((uintptr_t)address, 1) ?: find((uintptr_t)address - 1, 1);
    if (!found || !(found->mark & VIRTUAL))
        return HSA_STATUS_ERROR_INVALID_ALLOCATION;
    VALID(agent);
    ANSWER(int, found->mark & BIT(agent.handle) ? 3 : 0);
}
