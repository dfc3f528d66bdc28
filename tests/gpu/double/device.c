#include "device.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { POLLS_FOR_A_COPY = 3, FRESH = 0xdd };

struct late_copy {
    uintptr_t to, from;
    uint64_t to_id, from_id;
    size_t length;
    struct late_copy *next;
    const uint64_t *entry;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation_t *allocations;
static uint64_t last_id;
/* One sparse file holds all of this process's memory, and no part of it is used twice. */
static int file = -1;
static uint64_t origin, file_end;

int take_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void drop_lock(int *unused __attribute__((unused)))
{
    pthread_mutex_unlock(&lock);
}

bool has_fault(const char *name)
{
    const char *faults = getenv("GPU_DOUBLE_FAULTS");
    return faults && strstr(faults, name);
}

void log_event(const char *event)
{
    const char *path = getenv("GPU_DOUBLE_LOG");
    int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (log >= 0) {
        dprintf(log, "%s\n", event);
        close(log);
    }
}

void misuse(const char *what)
{
    fprintf(stderr, "the GPU double was misused: %s\n", what);
    abort();
}

static uint64_t inode_of(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

static allocation_t *enlist(allocation_t made)
{
    made.id = ++last_id;
    made.next = allocations;
    return allocations = memcpy(malloc(sizeof(made)), &made, sizeof(made));
}

allocation_t *pin(uintptr_t address, size_t length, void *owner)
{
    if (find(address, 1) || has_fault("no-pinned-memory"))
        return NULL;
    log_event("pin");
    return enlist((allocation_t){PINNED, address, length, .shadow = (char *)address, .owner = owner});
}

static allocation_t *map(allocation_t made, int source)
{
    made.shadow = mmap(NULL, made.length, PROT_READ | PROT_WRITE, MAP_SHARED, source, made.offset);
    void *base = made.kind == MANAGED || made.kind == PINNED
                     ? made.shadow
                     : mmap(NULL, made.length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made.shadow == MAP_FAILED || base == MAP_FAILED)
        misuse("more memory than can be mapped");
    made.base = (uintptr_t)base;
    return enlist(made);
}

allocation_t *allocate(memory_kind_t kind, size_t length, void *owner)
{
    if (file < 0)
        origin = inode_of(file = memfd_create("gpu-double", MFD_CLOEXEC));
    if (!length || length > (size_t)1 << 34 || has_fault(kind == PINNED ? "no-pinned-memory" : "no-memory"))
        return NULL;
    uint64_t offset = file_end, page = sysconf(_SC_PAGESIZE);
    if (ftruncate(file, file_end += (length + page - 1) / page * page) != 0)
        return NULL;
    allocation_t *made =
        map((allocation_t){.kind = kind, .length = length, .owner = owner, .origin = origin, .offset = offset}, file);
    memset(made->shadow, FRESH, length < page ? length : page);
    return made;
}

void deallocate(allocation_t *allocation)
{
    allocation_t **link = &allocations;
    while (*link != allocation)
        link = &(*link)->next;
    *link = allocation->next;
    if (!allocation->origin) {
        if (msync(allocation->shadow, 1, MS_ASYNC) != 0)
            misuse("memory was unmapped while it was pinned");
        log_event("unpin");
        return free(allocation);
    }
    if (allocation->kind == IMPORTED)
        log_event("unmap");
    else
        madvise(allocation->shadow, allocation->length, MADV_REMOVE);
    if (allocation->base != (uintptr_t)allocation->shadow)
        munmap((void *)allocation->base, allocation->length);
    munmap(allocation->shadow, allocation->length);
    free(allocation);
}

void deallocate_all(void *owner)
{
    for (allocation_t *each = allocations, *next; each; each = next) {
        next = each->next;
        if (each->owner == owner)
            deallocate(each);
    }
}

allocation_t *find(uintptr_t address, size_t length)
{
    for (allocation_t *each = allocations; each; each = each->next)
        if (address - each->base < each->length)
            return length <= each->length - (address - each->base) ? each : NULL;
    return NULL;
}

static char *shadow_of(const allocation_t *allocation, uintptr_t address)
{
    return allocation->shadow + (address - allocation->base);
}

bool export_allocation(const allocation_t *allocation, handle_t *handle)
{
    if (allocation->kind != ON_DEVICE || has_fault("no-export"))
        return false;
    *handle = (handle_t){getpid(), file, origin, allocation->offset, allocation->length};
    log_event("export");
    return true;
}

allocation_t *import_allocation(const handle_t *handle, void *owner)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle->pid, handle->file);
    int source = handle->origin == origin || has_fault("no-import") ? -1 : open(path, O_RDWR | O_CLOEXEC);
    if (source < 0)
        return NULL;
    allocation_t *made = NULL, wanted = {.kind = IMPORTED, .length = handle->length, .owner = owner,
                                         .origin = handle->origin, .offset = handle->offset};
    if (inode_of(source) == handle->origin) {
        made = map(wanted, source);
        log_event("import");
    }
    close(source);
    return made;
}

int export_dma_buf(uintptr_t address, size_t length)
{
    allocation_t *allocation = find(address, 1);
    if (!allocation || allocation->kind != ON_DEVICE || (address | length) % sysconf(_SC_PAGESIZE))
        return -1;
    uint64_t contents[] = {(uintptr_t)shadow_of(allocation, address), length};
    int made = memfd_create("dma-buf", MFD_CLOEXEC);
    if (write(made, contents, sizeof(contents)) != sizeof(contents))
        misuse("no descriptor is left");
    log_event("dma-buf");
    return made;
}

bool copy_later(queue_t *queue, uintptr_t to, uintptr_t from, size_t length)
{
    allocation_t *target = find(to, length), *source = find(from, length);
    if (!target || !source)
        return false;
    log_event(target->kind == IMPORTED || source->kind == IMPORTED ? "peer-copy"
              : source->kind == PINNED                             ? "store"
              : target->kind == PINNED                             ? "load"
                                                                   : "device-copy");
    struct late_copy *copy = malloc(sizeof(*copy));
    *copy = (struct late_copy){to, from, target->id, source->id, length, NULL, NULL};
    *(queue->first ? &queue->last->next : &queue->first) = copy;
    queue->last = copy;
    queue->queued++;
    return true;
}

bool copy_listed(queue_t *queue, const uint64_t entry[3])
{
    return copy_later(queue, entry[0], entry[1], entry[2]) && (queue->last->entry = entry);
}

static void run_until(queue_t *queue, uint64_t ticket)
{
    for (; queue->done < ticket; queue->done++) {
        struct late_copy *copy = queue->first;
        allocation_t *target = find(copy->to, copy->length), *source = find(copy->from, copy->length);
        if (!target || !source || target->id != copy->to_id || source->id != copy->from_id)
            misuse("memory was freed or unmapped under a copy");
        if (copy->entry && memcmp(copy->entry, (uint64_t[]){copy->to, copy->from, copy->length}, 24) != 0)
            misuse("a list was changed under its kernel");
        queue->has_failed |= has_fault("failing-copies");
        if (!queue->has_failed)
            memmove(shadow_of(target, copy->to), shadow_of(source, copy->from), copy->length);
        queue->first = copy->next;
        free(copy);
    }
}

bool poll_queue(queue_t *queue, uint64_t ticket)
{
    if (queue->done < ticket && ++queue->polls % POLLS_FOR_A_COPY == 0)
        run_until(queue, ticket);
    return queue->done >= ticket;
}

void drain_queue(queue_t *queue)
{
    run_until(queue, queue->queued);
}

bool copy_now(uintptr_t to, uintptr_t from, size_t length)
{
    allocation_t *target = find(to, length), *source = find(from, length);
    if ((!target && find(to, 1)) || (!source && find(from, 1)))
        return false;
    memmove(target ? shadow_of(target, to) : (char *)to, source ? shadow_of(source, from) : (char *)from, length);
    return true;
}
