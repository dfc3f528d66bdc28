/*
 * Counts what messages cost in verbs, on whichever libucp.so.0 is loaded. Link with -rdynamic: the program stands
 * between UCX and libibverbs. Each figure is the sum over two processes, divided by the number of messages.
 * With --check it fails if a figure is above its bound for rc_verbs. Given sizes instead, it tries those.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#undef ibv_reg_mr

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))
#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))

enum { BURST = 64, MIB = 1 << 20, LONGEST = 4 * MIB };
enum { POSTS, REQUESTS, REGISTRATIONS, COUNTERS };
/* A pool of packet buffers grows when the traffic first needs it to, which may be after the warm-up. */
static const long pool_growth[COUNTERS] = {[POSTS] = 8, [REQUESTS] = 256, [REGISTRATIONS] = 8};
static const char *const counter_names[COUNTERS] = {"posts", "requests", "registrations"};
enum pattern { PING_PONG, STREAM };

static const struct trial {
    const char *name;
    enum pattern pattern;
    size_t size;
    bool handle;
    int messages;
    double bounds[COUNTERS];
} trials[] = {
    {"ping-pong-8", PING_PONG, 8, false, 2048, {1.05, 2.05, 0}},
    {"ping-pong-2K", PING_PONG, 2048, false, 2048, {1.05, 2.05, 0}},
    {"stream-8", STREAM, 8, false, 4096, {1.05, 2, 0}},
    {"stream-2K", STREAM, 2048, false, 4096, {1.05, 2, 0}},
    {"ping-pong-64K", PING_PONG, 64 << 10, false, 256, {8.5, 21, 0}},
    {"ping-pong-1M-handle", PING_PONG, MIB, true, 64, {4.125, 6, 0}},
    {"ping-pong-1M", PING_PONG, MIB, false, 64, {4.125, 6, 0}},
};

static struct {
    atomic_long counts[COUNTERS], arrivals;
    char addresses[2][4096];
} *shared;

static struct ibv_context_ops provider;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_request_param_t parameters;
static char *buffer;
static int rank;
static bool checking, exceeded;

#define COUNTED(name, queue_type, request_type)                                                       \
    static int name(struct queue_type *queue, struct request_type *first, struct request_type **bad)  \
    {                                                                                                 \
        shared->counts[POSTS]++;                                                                      \
        for (struct request_type *at = first; at; at = at->next) shared->counts[REQUESTS]++;          \
        return provider.name(queue, first, bad);                                                      \
    }

COUNTED(post_send, ibv_qp, ibv_send_wr)
COUNTED(post_recv, ibv_qp, ibv_recv_wr)
COUNTED(post_srq_recv, ibv_srq, ibv_recv_wr)

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);
    REQUIRE(context);
    provider = context->ops;
    context->ops.post_send = post_send;
    context->ops.post_recv = post_recv;
    context->ops.post_srq_recv = post_srq_recv;
    return context;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned access)
{
    shared->counts[REGISTRATIONS]++;
    return REAL(ibv_reg_mr_iova2)(pd, start, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start, access);
}

static void meet(void)
{
    static long expected;
    shared->arrivals++;
    for (expected += 2; shared->arrivals < expected;) ucp_worker_progress(worker);
}

static ucs_status_ptr_t start(bool sends, size_t size)
{
    return sends ? ucp_tag_send_nbx(endpoint, buffer, size, 0, &parameters)
                 : ucp_tag_recv_nbx(worker, buffer, size, 0, 0, &parameters);
}

static void await(ucs_status_ptr_t request)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
    REQUIRE(ucp_request_check_status(request) == UCS_OK);
    ucp_request_free(request);
}

static void exchange(const struct trial *trial, int messages)
{
    ucs_status_ptr_t requests[BURST];
    for (int done = 0; done < messages && trial->pattern == PING_PONG; done++)
        await(start(done % 2 == rank, trial->size));
    int burst = messages < BURST ? messages : BURST;
    for (int done = 0; done < messages && trial->pattern == STREAM; done += burst) {
        for (int at = 0; at < burst; at++) requests[at] = start(rank == 0, trial->size);
        for (int at = 0; at < burst; at++) await(requests[at]);
        await(start(rank == 1, 0));
    }
}

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void measure(const struct trial *trial)
{
    exchange(trial, trial->messages / 4);
    meet();
    for (int counter = 0; rank == 0 && counter < COUNTERS; counter++) shared->counts[counter] = 0;
    meet();
    double began = microseconds(), each = 1.0 / trial->messages;
    exchange(trial, trial->messages);
    meet();
    if (rank == 0)
        printf("%-20s %8.3f %8.3f %8.3f %8.1f\n", trial->name, shared->counts[POSTS] * each,
               shared->counts[REQUESTS] * each, shared->counts[REGISTRATIONS] * each, (microseconds() - began) * each);
    for (int counter = 0; rank == 0 && checking && counter < COUNTERS; counter++) {
        long counted = shared->counts[counter];
        long bound = trial->bounds[counter] * trial->messages + (trial->size < MIB ? pool_growth[counter] : 0);
        if (counted <= bound) continue;
        printf("%s took %ld %s, and may take %ld\n", trial->name, counted, counter_names[counter], bound);
        exceeded = true;
    }
    meet();
}

/* Each size gets about the same time. */
static void sweep(char **sizes)
{
    for (; *sizes; sizes++)
        for (enum pattern pattern = PING_PONG; pattern <= STREAM; pattern++) {
            char name[32];
            struct trial trial = {name, pattern, strtoul(*sizes, NULL, 0), false, 4096, {0}};
            REQUIRE(trial.size <= LONGEST);
            while (trial.messages > 8 && trial.messages * trial.size > 8 * MIB) trial.messages /= 2;
            snprintf(name, sizeof name, "%s-%zu", pattern == STREAM ? "stream" : "ping-pong", trial.size);
            measure(&trial);
        }
}

int main(int count, char **arguments)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    rank = fork() == 0;
    checking = count > 1 && strcmp(arguments[1], "--check") == 0;
    buffer = calloc(1, LONGEST);

    ucp_context_h context;
    ucp_address_t *address;
    size_t length;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    REQUIRE(ucp_init(&features, NULL, &context) == UCS_OK);
    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK && length <= sizeof *shared->addresses);
    memcpy(shared->addresses[rank], address, length);
    meet();
    ucp_ep_params_t peer = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)shared->addresses[!rank],
    };
    REQUIRE(ucp_ep_create(worker, &peer, &endpoint) == UCS_OK);

    if (rank == 0) printf("%-20s %8s %8s %8s %8s\n", "case", "posts", "requests", "reg_mr", "us");
    bool has_sizes = count > 1 && !checking;
    if (has_sizes) sweep(arguments + 1);
    for (const struct trial *trial = trials; !has_sizes && trial < trials + sizeof trials / sizeof *trials; trial++) {
        ucp_mem_map_params_t range = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            .address = buffer,
            .length = MIB,
        };
        parameters.op_attr_mask = trial->handle ? UCP_OP_ATTR_FIELD_MEMH : 0;
        REQUIRE(!trial->handle || ucp_mem_map(context, &range, &parameters.memh) == UCS_OK);
        measure(trial);
        REQUIRE(!trial->handle || ucp_mem_unmap(context, parameters.memh) == UCS_OK);
    }
    int status = 0;
    REQUIRE(rank == 1 || (wait(&status) > 0 && status == 0));
    if (rank == 0 && checking) {
        REQUIRE(!exceeded);
        puts("within bounds");
    }
}
