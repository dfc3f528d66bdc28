/* What the files of the double of libcuda.so.1 share. */
#include "device.h"

enum {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600, ILLEGAL_ADDRESS = 700, NOT_SUPPORTED = 801,
};
enum { DEVICES = 2, SYNC_MEMOPS = 1, FROM_POOL = 2, ON_SECOND_DEVICE = 4, VIRTUAL = 8, UNIFIED = 4 };

typedef struct {
    int device;
    unsigned life; /* counts how often it has been destroyed */
    bool is_active;
    unsigned flags;
    queue_t legacy; /* the program's synchronous copies that have returned early */
} context_t;

/* A stream, or an event. */
typedef struct object {
    context_t *context;
    unsigned life;
    queue_t queue;
    struct object *stream;
    uint64_t ticket;
} object_t;

#pragma GCC visibility push(hidden)
extern bool is_started;
extern __thread context_t *stack[16];
extern __thread int depth;
bool is_current(const object_t *object);
/* Each call that starts work on a device costs the processor some microseconds. */
void charge_launch(void);
#pragma GCC visibility pop

#define STARTED LOCKED; if (!is_started) return NOT_INITIALIZED
#define CURRENT (depth ? stack[depth - 1] : NULL)
#define IN_CONTEXT STARTED; if (!CURRENT || !CURRENT->is_active) return INVALID_CONTEXT
#define ON(device) STARTED; if ((unsigned)(device) >= DEVICES) return INVALID_DEVICE
#define WITH(object) IN_CONTEXT; if (!is_current(object)) return INVALID_HANDLE
