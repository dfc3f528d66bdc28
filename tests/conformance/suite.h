/* The conformance suite: what a case is, and what it can use. It needs only the public API, so one binary
 * runs on any implementation. The transports come from the environment. */
#ifndef SUITE_H
#define SUITE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))
#define MAX_RANKS 4
#define WAKING (UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP)
#define EXACT (~(ucp_tag_t)0)

/* One participant of a case. Rank 0 is connected to each of the others. */
typedef struct {
    int rank, ranks;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h eps[MAX_RANKS]; /* by rank; a case that closes one sets it to NULL */
    int partner;             /* 1 for rank 0, else 0; a lone rank is its own partner */
    int sockets[MAX_RANKS];  /* the side channel, which does not go through UCX */
    int socket_to_self;
    int failures[MAX_RANKS]; /* how often each endpoint's error handler has run */
} rank_t;

#define EP (me->eps[me->partner])

typedef struct {
    const char *name;
    void (*run)(rank_t *me);
    int ranks;         /* 2 by default */
    uint64_t features; /* by default all but wake-up and exported handles */
    ucs_thread_mode_t threads;
    bool apart;       /* cannot share one worker, so --loopback leaves it out */
    bool bare;        /* makes its own context */
    bool unconnected; /* makes its own endpoints */
    bool peer_errors; /* endpoints use UCP_ERR_HANDLING_MODE_PEER */
    bool loses_rank1; /* rank 1 ends by SIGKILL */
    bool on_host;     /* is about host memory, whatever --memory says */
    bool stricter;    /* asks more than the C original gives; docs/differences.md says what */
    bool by_name;     /* slow, or needs help from outside: it runs only when a glob selects it */
} case_t;

void add_case(const case_t *added);

/* Defines a case. Its body runs once for each rank, as `me`. */
#define CASE(case_name, ...)                                                                 \
    static void case_name(rank_t *me);                                                       \
    __attribute__((constructor)) static void add_##case_name(void)                           \
    {                                                                                        \
        static const case_t added = {.name = #case_name, .run = case_name, __VA_ARGS__};     \
        add_case(&added);                                                                    \
    }                                                                                        \
    static void case_name(rank_t *me UNUSED)

/* The command line. */
typedef struct {
    bool loopback;
    size_t max_size;
    const char *host, *transport;
    bool crash, has_gpu;
} options_t;
extern options_t options;

/* Checks. A failure ends the case, and shows the last `NOTE`. */
__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line, const char *format, ...);
extern __thread char note[128];
#define NOTE(...) snprintf(note, sizeof(note), __VA_ARGS__)
#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define EQUAL(actual, wanted)                                                                \
    do {                                                                                     \
        unsigned long long actual_ = (actual), wanted_ = (wanted);                           \
        if (actual_ != wanted_)                                                              \
            FAIL("%s is %llu (%#llx), not %llu", #actual, actual_, actual_, wanted_);        \
    } while (0)
#define STATUS(call, wanted)                                                                 \
    do {                                                                                     \
        ucs_status_t status_ = (call);                                                       \
        if (status_ != (wanted))                                                             \
            FAIL("%s gave \"%s\", not %s", #call, ucs_status_string(status_), #wanted);      \
    } while (0)
#define OK(call) STATUS(call, UCS_OK)
#define DONE(operation) OK(await(me, operation))
#define UNTIL(condition) while (!(condition)) progress(me)

/* ranks.c: set-up, progress and the side channel. */
void run_rank(const case_t *test, rank_t *me);
void run_loopback(const case_t *test);
ucp_context_h new_context(uint64_t features);
ucp_worker_h new_worker(ucp_context_h context, ucs_thread_mode_t threads);
void publish_address(rank_t *me, int rank, ucp_worker_h worker);
/* `params` may add fields. */
ucp_ep_h connect_to_published(rank_t *me, int rank, ucp_worker_h worker, ucp_ep_params_t params);
/* Both of these, on both sides. */
ucp_ep_h connect_worker(rank_t *me, int rank, ucp_worker_h worker, ucp_ep_params_t params);
/* Makes `params` count calls of the error handler in `*failures`. */
ucp_ep_params_t counting_failures(int *failures);
bool uses_transport(ucp_ep_h ep, const char *name);
void progress(rank_t *me);
/* Makes progress until the worker is armed. */
void arm(ucp_worker_h worker);
/* Like `await`, but asleep whenever there is nothing to do: on `fd`, or with -1 in the library. */
ucs_status_t sleep_on(ucp_worker_h worker, int fd, ucs_status_ptr_t request);
/* Makes progress for long enough that what was wrongly under way would most likely show. */
void linger(rank_t *me);
/* Waits for what a non-blocking call returned, and frees the request. */
ucs_status_t await(rank_t *me, ucs_status_ptr_t operation);
ucs_status_t force_close(rank_t *me, ucp_ep_h *ep);
void tell(rank_t *me, int rank, const void *data, size_t length);
void hear(rank_t *me, int rank, void *data, size_t length);
void barrier(rank_t *me);
/* Hands the turn to the partner, and takes it back with no call into UCX. */
void pass_turn(rank_t *me);
void idle_until_turn(rank_t *me);

/* memory.c: where this rank's buffers and windows lie. */
typedef struct {
    const char *name;
    ucs_memory_type_t type;
    void *(*allocate)(size_t length);
    void (*free)(void *start, size_t length);
    void (*copy)(void *to, const void *from, size_t length); /* either side may be on the host */
    void (*reset)(void);                                     /* may be NULL; frees all that the device has */
    /* May be NULL. The runtime's synchronous copy, with no wait behind it. */
    void (*copy_and_go_on)(void *to, const void *from, size_t length);
    void (*remap)(void *start, size_t length); /* may be NULL; puts other memory behind the addresses */
} memory_t;
extern const memory_t *memory, host_memory;
void add_memory(const memory_t *added);
const memory_t *memory_named(const char *name, size_t length);
void *vendor_function(const char *library, const char *name);
/* These, and the functions of buffers.c, take this rank's memory and the host's alike. */
void copy(void *to, const void *from, size_t length);
uint64_t word_in(const void *place);

/* buffers.c: data whose every byte tells its seed and place. Buffers are unaligned and fenced by guards. */
#define UNTOUCHED 0xee
unsigned char *blank(size_t length);
unsigned char *filled(size_t length, uint64_t seed);
unsigned char *host_blank(size_t length);
unsigned char *host_filled(size_t length, uint64_t seed);
void set_bytes(void *data, int byte, size_t length);
void fill(void *data, size_t length, uint64_t seed);
void release(void *buffer);
#define VERIFY(data, length, seed) verify(__FILE__, __LINE__, data, length, seed)
#define VERIFY_BLANK(data, length) verify_blank(__FILE__, __LINE__, data, length)
void verify(const char *file, int line, const void *data, size_t length, uint64_t seed);
void verify_blank(const char *file, int line, const void *data, size_t length);
size_t capped(size_t size);
/* Steps through sizes from 0 to `most`, among them odd ones on both sides of every usual threshold. */
#define EACH_SIZE(size, most) \
    for (size_t size = 0; size <= capped(most) && NOTE("size %zu", size); size = next_size(size))
size_t next_size(size_t size);

/* operations.c: shorthands for the calls that most cases need. */
extern const ucp_request_param_t plain;
typedef struct {
    int calls;
    void *request;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
    size_t length;
} outcome_t;
/* Options that force a request, and record its callback in `outcome`. */
ucp_request_param_t on_send(outcome_t *outcome);
ucp_request_param_t on_tag(outcome_t *outcome);
ucp_request_param_t on_length(outcome_t *outcome);
/* Waits for the callback of such a request, checks that it ran once, and frees the request. */
ucs_status_t await_callback(rank_t *me, ucs_status_ptr_t request, outcome_t *outcome);
ucp_request_param_t with_flags(uint32_t flags);
ucp_request_param_t with_datatype(ucp_datatype_t datatype);
/* A whole message whose seed is its tag. */
void send_pattern(rank_t *me, ucp_ep_h ep, size_t length, ucp_tag_t tag);
void receive_pattern(rank_t *me, size_t length, ucp_tag_t tag);
/* Short and long messages, both ways between the partners. */
void exchange(rank_t *me);
void set_handler(ucp_worker_h worker, unsigned id, ucp_am_recv_callback_t handler, void *arg, uint32_t flags);

/* reply.c */
int count_descriptors(void);

/* listener.c: connections by socket address. */
struct sockaddr_storage any_port(void);
ucp_listener_params_t asking(ucp_conn_request_h *request);
/* Rank 0 listens on a free port, and every rank learns the address. */
ucp_listener_h listen_for(rank_t *me, ucp_listener_params_t params, struct sockaddr_storage *address);
ucp_ep_h dial(ucp_worker_h worker, const struct sockaddr_storage *address, ucp_ep_params_t params);
ucp_ep_h accept_request(rank_t *me, ucp_conn_request_h *request);

/* Memory of rank 0 that the other ranks can reach. */
typedef struct {
    unsigned char *local; /* on rank 0 */
    ucp_mem_h memh;
    size_t length;
    bool allocated;
    uint64_t address; /* on the others */
    ucp_rkey_h rkey;
} window_t;
/* Every rank calls these. The memory starts blank; `prot` 0 is the default. */
window_t open_window(rank_t *me, size_t length, bool allocated, unsigned prot);
/* Gives rank 0 a key too, for its endpoint to itself. */
void reach_own_window(rank_t *me, window_t *window);
void close_window(rank_t *me, window_t *window);

#endif
