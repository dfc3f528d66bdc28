/* What the doubles of all GPU runtimes share: device memory that faults when the processor touches it, copies
 * that happen late, and allocations that other processes can map. Callers hold the lock, with LOCKED.
 *
 * GPU_DOUBLE_FAULTS lists what is to go wrong. GPU_DOUBLE_LOG names a file that gets a line for each event. */
#ifndef DEVICE_H
#define DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef enum { ON_DEVICE, MANAGED, PINNED, IMPORTED } memory_kind_t;

typedef struct allocation {
    memory_kind_t kind;
    uintptr_t base;
    size_t length;
    uint64_t id;
    char *shadow;   /* where the device sees the bytes */
    void *owner;    /* the vendor's context or agent */
    uintptr_t mark; /* the vendor's own */
    uint64_t origin, offset; /* which process's file holds the bytes, and where */
    struct allocation *next;
} allocation_t;

int take_lock(void);
void drop_lock(int *unused);
#define LOCKED __attribute__((cleanup(drop_lock), unused)) int locked = take_lock()

/* The faults that are looked for here: no-memory, no-pinned-memory, no-export, no-import and failing-copies. */
bool has_fault(const char *name);
/* The events that are logged here: export, import, unmap, pin, unpin, dma-buf, peer-copy, store, load and device-copy. */
void log_event(const char *event);
/* Ends the process, where a real device would give wrong bytes or crash. */
__attribute__((noreturn)) void misuse(const char *what);

/* NULL if there is no memory. Freed addresses soon come again; ids never do. */
allocation_t *allocate(memory_kind_t kind, size_t length, void *owner);
/* Pins the caller's memory, until `deallocate`. NULL if it is pinned already. */
allocation_t *pin(uintptr_t address, size_t length, void *owner);
void deallocate(allocation_t *allocation);
void deallocate_all(void *owner);
/* The allocation that holds the whole range. */
allocation_t *find(uintptr_t address, size_t length);

/* 32 bytes, which fit in any vendor's handle. */
typedef struct {
    int32_t pid, file;
    uint64_t origin, offset, length;
} handle_t;
bool export_allocation(const allocation_t *allocation, handle_t *handle);
/* NULL for a handle that is damaged, of a dead process or of this one. */
allocation_t *import_allocation(const handle_t *handle, void *owner);
/* A file in place of a dma-buf. It holds the shadow's address and the length, for a double of an adapter. */
int export_dma_buf(uintptr_t address, size_t length);

/* Copies in order. A ticket is the number of copies that have been queued. */
typedef struct {
    struct late_copy *first, *last;
    uint64_t queued, done;
    unsigned polls;
    bool has_failed;
} queue_t;

/* False unless each side lies within one allocation: the device cannot reach pageable memory. */
bool copy_later(queue_t *queue, uintptr_t to, uintptr_t from, size_t length);
/* The same for an entry of to, from and length, which must not change until the copy is done. */
bool copy_listed(queue_t *queue, const uint64_t entry[3]);
/* Whether the first `ticket` copies are done. They are done only when this has been asked a few times. */
bool poll_queue(queue_t *queue, uint64_t ticket);
void drain_queue(queue_t *queue);
/* For the application's own copies, which may have pageable memory on one side. */
bool copy_now(uintptr_t to, uintptr_t from, size_t length);

#pragma GCC visibility pop
#endif
