/* A double of libcuda.so.1, with two devices. It has what the plugin and the suite call, and refuses what the
 * driver refuses. Its own faults are no-device, old-driver and no-stream-for-threads; without NEWEST it has only
 * CUDA 11.0's calls. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cuda.h"

typedef struct {
    size_t x, y;
    unsigned type;
    uintptr_t host, device, array;
    size_t pitch;
} rows_t;

typedef struct {
    rows_t from, to;
    size_t width, height;
} copy_2d_t;

typedef struct {
    handle_t handle;
    char padding[64 - sizeof(handle_t)];
} ipc_handle_t;

bool is_started;
static bool is_forked;
static context_t primaries[DEVICES] = {{.device = 0}, {.device = 1}};
__thread context_t *stack[16];
__thread int depth;
static __thread unsigned capture_mode;

void charge_launch(void)
{
    struct timespec start, now;
    log_event("launch");
    clock_gettime(CLOCK_MONOTONIC, &start);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while (now.tv_sec == start.tv_sec && now.tv_nsec < start.tv_nsec + 2000);
}

bool is_current(const object_t *object)
{
    if (object->life != object->context->life)
        misuse("a stream or an event has outlived its context");
    return object->context == CURRENT;
}

int cuDriverGetVersion(int *version)
{
    *version = has_fault("old-driver") ? 10020 : 11000;
    return SUCCESS;
}

int cuGetErrorString(int code, const char **text)
{
    *text = code == OUT_OF_MEMORY ? "out of memory" : code == NO_DEVICE ? "no CUDA-capable device is detected" : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}

static void stop(void)
{
    is_forked = is_started;
    is_started = false;
}

__attribute__((constructor)) static void stop_in_children(void)
{
    pthread_atfork(NULL, NULL, stop);
}

int cuInit(unsigned flags)
{
    LOCKED;
    if (is_forked)
        return NOT_INITIALIZED;
    log_event("start");
    return flags ? INVALID_VALUE : (is_started = !has_fault("no-device")) ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *count)
{
    STARTED;
    *count = DEVICES;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal)
{
    ON(ordinal);
    *device = ordinal;
    return SUCCESS;
}

int cuDeviceGetName(char *name, int length, int device)
{
    ON(device);
    snprintf(name, length, "CUDA double %d", device);
    return SUCCESS;
}

int cuDeviceGetUuid(char uuid[16], int device)
{
    ON(device);
    memset(uuid, 0, 16);
    uuid[0] = 1 + device;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    ON(device);
    switch (attribute) {
    case 33: *value = 8 * (3 * device + 2) + 0x14; break; /* the bus, on switch 2 or 5 of tests/rdma/double/cluster.c */
    case 34:
    case 50: *value = 0; break;
    case 89: *value = device == 0; break; /* only the first lets the processor touch managed memory at any time */
    default: return INVALID_VALUE;
    }
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(context_t **context, int device)
{
    ON(device);
    *context = &primaries[device];
    (*context)->is_active = true;
    return SUCCESS;
}

static void destroy(context_t *context)
{
    drain_queue(&context->legacy);
    deallocate_all(context);
    context->flags = 0;
    context->life++;
    context->is_active = false;
}

int cuDevicePrimaryCtxReset_v2(int device)
{
    ON(device);
    destroy(&primaries[device]);
    return SUCCESS;
}

int cuCtxCreate_v2(context_t **context, unsigned flags, int device)
{
    ON(device);
    *(*context = stack[depth++] = malloc(sizeof(context_t))) = (context_t){.device = device, .is_active = true};
    return flags ? INVALID_VALUE : SUCCESS;
}

int cuCtxDestroy_v2(context_t *context)
{
    STARTED;
    depth -= context == CURRENT;
    destroy(context);
    return SUCCESS;
}

int cuCtxGetCurrent(context_t **context)
{
    STARTED;
    *context = CURRENT;
    return SUCCESS;
}

int cuCtxGetDevice(int *device)
{
    IN_CONTEXT;
    *device = CURRENT->device;
    return SUCCESS;
}

int cuCtxGetFlags(unsigned *flags)
{
    IN_CONTEXT;
    *flags = CURRENT->flags;
    return SUCCESS;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    IN_CONTEXT;
    *least = 0, *greatest = -5;
    return SUCCESS;
}

int cuCtxPushCurrent_v2(context_t *context)
{
    STARTED;
    if (!context)
        return INVALID_VALUE;
    if (depth == sizeof(stack) / sizeof(stack[0]))
        misuse("contexts are pushed and not popped");
    stack[depth++] = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(context_t **context)
{
    STARTED;
    if (!depth)
        return INVALID_CONTEXT;
    *context = stack[--depth];
    return SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    unsigned old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return SUCCESS;
}

int cuPointerGetAttributes(unsigned count, const int *wanted, void **places, uintptr_t address)
{
    STARTED;
    const allocation_t *found = find(address, 1), nothing = {0}, *a = found ? found : &nothing;
    for (unsigned index = 0; index < count; index++) {
        unsigned *narrow = places[index];
        uint64_t *wide = places[index];
        switch (wanted[index]) {
        case 1: *wide = a->mark & FROM_POOL ? 0 : (uintptr_t)a->owner; break;
        case 2: *narrow = !found ? 0 : a->kind == PINNED ? 1 : 2; break;
        case 6: *narrow = a->mark & SYNC_MEMOPS; break;
        case 7: *wide = a->id; break;
        case 8: *narrow = found && a->kind == MANAGED; break;
        case 9: *narrow = !found ? -2 : !!(a->mark & ON_SECOND_DEVICE); break;
        case 11: *wide = found ? a->base : *wide; break;
        case 12: *wide = found ? a->length : *wide; break;
        default: return INVALID_VALUE;
        }
    }
    return SUCCESS;
}

int cuPointerSetAttribute(const unsigned *value, int attribute, uintptr_t address)
{
    STARTED;
    allocation_t *found = find(address, 1);
    if (!found || attribute != 6)
        return INVALID_VALUE;
    if (found->mark & FROM_POOL)
        return NOT_SUPPORTED;
    found->mark |= *value ? SYNC_MEMOPS : 0;
    drain_queue(&((context_t *)found->owner)->legacy);
    return SUCCESS;
}

static int give(uintptr_t *address, allocation_t *made, uintptr_t mark, int failure)
{
    if (!made)
        return failure;
    made->mark = mark | (CURRENT->device ? ON_SECOND_DEVICE : 0);
    *address = made->base;
    return SUCCESS;
}

static int take_back(uintptr_t address, unsigned kinds)
{
    allocation_t *found = find(address, 1);
    if (!found || found->base != address || !(kinds >> found->kind & 1))
        return INVALID_VALUE;
    drain_queue(&CURRENT->legacy);
    deallocate(found);
    return SUCCESS;
}

int cuMemAlloc_v2(uintptr_t *address, size_t length)
{
    IN_CONTEXT;
    return give(address, allocate(ON_DEVICE, length, CURRENT), 0, OUT_OF_MEMORY);
}

int cuMemAllocManaged(uintptr_t *address, size_t length, unsigned flags)
{
    IN_CONTEXT;
    return flags != 1 ? INVALID_VALUE : give(address, allocate(MANAGED, length, CURRENT), SYNC_MEMOPS, OUT_OF_MEMORY);
}

/* Like a virtual-memory allocation, it has no context and no IPC handle. */
int cuMemAllocAsync(uintptr_t *address, size_t length, object_t *stream)
{
    IN_CONTEXT;
    return stream ? NOT_SUPPORTED : give(address, allocate(ON_DEVICE, length, NULL), FROM_POOL, OUT_OF_MEMORY);
}

int cuMemHostAlloc(uintptr_t *address, size_t length, unsigned flags)
{
    IN_CONTEXT;
    return flags > 7 ? INVALID_VALUE : give(address, allocate(PINNED, length, CURRENT), 0, OUT_OF_MEMORY);
}

int cuMemHostRegister_v2(uintptr_t address, size_t length, unsigned flags)
{
    IN_CONTEXT;
    return flags != 1 ? INVALID_VALUE : give(&address, pin(address, length, CURRENT), 0, OUT_OF_MEMORY);
}

int cuMemHostUnregister(uintptr_t address)
{
    IN_CONTEXT;
    return take_back(address, 1 << PINNED);
}

int cuMemFree_v2(uintptr_t address)
{
    IN_CONTEXT;
    return take_back(address, 1 << ON_DEVICE | 1 << MANAGED);
}

int cuMemFreeHost(uintptr_t address)
{
    IN_CONTEXT;
    return take_back(address, 1 << PINNED);
}

static int create(object_t **object, unsigned flags, unsigned usual_flags)
{
    IN_CONTEXT;
    if (flags != usual_flags)
        misuse("a stream waits for the default one, or an event takes the time");
    *(*object = malloc(sizeof(object_t))) = (object_t){.context = CURRENT, .life = CURRENT->life};
    return SUCCESS;
}

int cuStreamCreate(object_t **stream, unsigned flags)
{
    return create(stream, flags, 1);
}

int cuStreamCreateWithPriority(object_t **stream, unsigned flags, int priority)
{
    if (has_fault("no-stream-for-threads") && gettid() != getpid())
        return OUT_OF_MEMORY;
    return priority > 0 ? INVALID_VALUE : cuStreamCreate(stream, flags);
}

/* These two take only the legacy stream, 1, and the thread's, 2. */
int cuStreamIsCapturing(uintptr_t stream, unsigned *status)
{
    IN_CONTEXT;
    *status = 0;
    return stream == 1 || stream == 2 ? SUCCESS : INVALID_HANDLE;
}

int cuStreamQuery(uintptr_t stream)
{
    IN_CONTEXT;
    return stream == 2 || poll_queue(&CURRENT->legacy, CURRENT->legacy.queued) ? SUCCESS : NOT_READY;
}

int cuEventCreate(object_t **event, unsigned flags)
{
    return create(event, flags, 2);
}

int cuStreamDestroy_v2(object_t *stream)
{
    WITH(stream);
    drain_queue(&stream->queue);
    free(stream);
    return SUCCESS;
}

int cuEventDestroy_v2(object_t *event) __attribute__((alias("cuStreamDestroy_v2")));

int cuStreamSynchronize(object_t *stream)
{
    if (!stream) {
        IN_CONTEXT;
        return drain_queue(&CURRENT->legacy), SUCCESS;
    }
    WITH(stream);
    drain_queue(&stream->queue);
    return stream->queue.has_failed ? ILLEGAL_ADDRESS : SUCCESS;
}

int cuEventRecord(object_t *event, object_t *stream)
{
    WITH(event);
    event->stream = stream;
    event->ticket = stream->queue.queued;
    return is_current(stream) ? SUCCESS : INVALID_HANDLE;
}

int cuEventQuery(object_t *event)
{
    WITH(event);
    if (event->stream && !poll_queue(&event->stream->queue, event->ticket))
        return NOT_READY;
    return event->stream && event->stream->queue.has_failed ? ILLEGAL_ADDRESS : SUCCESS;
}

/* Within a device it returns before its work is done, unless the context or a side has the flag against that. */
int cuMemcpy(uintptr_t to, uintptr_t from, size_t length)
{
    IN_CONTEXT;
    const allocation_t *target = find(to, length), *source = find(from, length);
    if (target && source && target->kind == ON_DEVICE && source->kind == ON_DEVICE &&
        !((target->mark | source->mark) & SYNC_MEMOPS) && !(CURRENT->flags & 0x80))
        return copy_later(&CURRENT->legacy, to, from, length), SUCCESS;
    drain_queue(&CURRENT->legacy);
    return copy_now(to, from, length) ? SUCCESS : INVALID_VALUE;
}

int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t length, object_t *stream)
{
    WITH(stream);
    charge_launch();
    return copy_later(&stream->queue, to, from, length) ? SUCCESS : INVALID_VALUE;
}

int cuMemcpy2DAsync_v2(const copy_2d_t *copy, object_t *stream)
{
    WITH(stream);
    charge_launch();
    const rows_t *to = &copy->to, *from = &copy->from;
    bool is_valid = to->type == UNIFIED && from->type == UNIFIED && to->pitch >= to->x + copy->width &&
                    from->pitch >= from->x + copy->width;
    for (size_t row = 0; is_valid && row < copy->height; row++)
        is_valid = copy_later(&stream->queue, to->device + (to->y + row) * to->pitch + to->x,
                              from->device + (from->y + row) * from->pitch + from->x, copy->width);
    return is_valid ? SUCCESS : INVALID_VALUE;
}

int cuIpcGetMemHandle(ipc_handle_t *handle, uintptr_t address)
{
    IN_CONTEXT;
    allocation_t *found = find(address, 1);
    return found && !(found->mark & FROM_POOL) && export_allocation(found, &handle->handle) ? SUCCESS : INVALID_VALUE;
}

int cuIpcOpenMemHandle(uintptr_t *address, ipc_handle_t handle, unsigned flags)
{
    IN_CONTEXT;
    return flags != 1 ? INVALID_VALUE : give(address, import_allocation(&handle.handle, CURRENT), 0, INVALID_CONTEXT);
}

int cuIpcCloseMemHandle(uintptr_t address)
{
    IN_CONTEXT;
    return take_back(address, 1 << IMPORTED);
}

#ifdef NEWEST
/* Nothing says that it waits for what is pending. */
int cuCtxSetFlags(unsigned flags)
{
    IN_CONTEXT;
    return flags > 0xff ? INVALID_VALUE : (CURRENT->flags = flags, SUCCESS);
}

int cuIpcOpenMemHandle_v2(uintptr_t *address, ipc_handle_t handle, unsigned flags)
    __attribute__((alias("cuIpcOpenMemHandle")));

int cuMemGetHandleForAddressRange(int *file, uintptr_t address, size_t length, unsigned type, uint64_t flags)
{
    IN_CONTEXT;
    return type == 1 && !flags && (*file = export_dma_buf(address, length)) >= 0 ? SUCCESS : INVALID_VALUE;
}

/* The copies of a batch have no order, so these go backwards. Each within a device is a launch of its own. */
int cuMemcpyBatchAsync_v2(const uintptr_t *to, const uintptr_t *from, const size_t *lengths, size_t count,
                          const unsigned (*attributes)[6], const size_t *firsts, size_t groups, object_t *stream)
{
    WITH(stream);
    bool is_valid = count && groups == 1 && firsts[0] == 0 && attributes[0][0] == 1;
    charge_launch();
    while (is_valid && count--) {
        is_valid = copy_later(&stream->queue, to[count], from[count], lengths[count]);
        if (is_valid && find(to[count], 1)->kind != PINNED && find(from[count], 1)->kind != PINNED)
            charge_launch();
    }
    return is_valid ? SUCCESS : INVALID_VALUE;
}
#endif
