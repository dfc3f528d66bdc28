/*
 * Prints what each call of a short message costs on shared memory, by single-stepping a child that has both workers:
 * its name, then instructions, locked instructions, system calls and allocations. For x86-64.
 * With a second argument it counts only a send, which a card may take its time to deliver.
 */
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "ours.h"

/* Every so many calls, progress reads the clock, so each figure is the least of several trials. */
enum { TRIALS = 9, WARM_UP = 5001 };
enum { INSTRUCTIONS, LOCKED, SYSTEM_CALLS, ALLOCATIONS, KINDS };
enum { MOST_CALLS = 32 };

/* The call that is being made, as a number that each round counts from one, and the names of those numbers. */
static volatile struct {
    int call;
    const char *names[MOST_CALLS];
} *shared;
static int calls, is_on_a_card;
static ucp_worker_h sender, receiver;
static ucp_ep_h endpoint;
static ucp_rkey_h keys[2];
static uint64_t *windows[2], word, got;

/* The library gets this clock too. Once it stands still, the machine's load has no say in what a call does. */
static int has_time_stopped;

int clock_gettime(clockid_t clock, struct timespec *now)
{
    static struct timespec last;
    CHECK(has_time_stopped || syscall(SYS_clock_gettime, clock, &last) == 0);
    *now = last;
    return 0;
}

#define COUNTED(name, expression) (shared->names[++calls] = name, shared->call = calls, expression, shared->call = 0)

static ucs_status_t take(void *unused, const void *header, size_t header_length, void *data, size_t length,
                         const ucp_am_recv_param_t *message)
{
    (void)unused, (void)header, (void)header_length, (void)length, (void)message;
    got = *(uint64_t *)data;
    return UCS_OK;
}

static const ucp_request_param_t plain;

/* The request has ended well, and with it the latest word has arrived. */
static void conclude(void *request)
{
    CHECK(!request || ucp_request_check_status(request) == UCS_OK);
    CHECK(got == word++);
    ucp_request_free(request);
}

static void messages(void)
{
    void *request, *sent;
    COUNTED("idle", ucp_worker_progress(receiver));
    COUNTED("post", request = ucp_tag_recv_nbx(receiver, &got, sizeof got, 1, ~0ull, &plain));
    COUNTED("send", sent = ucp_tag_send_nbx(endpoint, &word, sizeof word, 1, &plain));
    COUNTED("deliver", ucp_worker_progress(receiver));
    CHECK(!sent && ucp_request_check_status(request) == UCS_OK);
    COUNTED("free", ucp_request_free(request));
    conclude(NULL);

    CHECK(!ucp_tag_send_nbx(endpoint, &word, sizeof word, 1, &plain));
    COUNTED("keep", ucp_worker_progress(receiver));
    COUNTED("take", request = ucp_tag_recv_nbx(receiver, &got, sizeof got, 1, ~0ull, &plain));
    conclude(request);

    request = ucp_tag_recv_nbx(receiver, &got, sizeof got, 1, ~0ull, &plain);
    COUNTED("sync_send", sent = ucp_tag_send_sync_nbx(endpoint, &word, sizeof word, 1, &plain));
    COUNTED("sync_deliver", ucp_worker_progress(receiver));
    COUNTED("sync_done", ucp_worker_progress(sender));
    CHECK(ucp_request_check_status(sent) == UCS_OK);
    ucp_request_free(sent);
    conclude(request);

    COUNTED("am_send", sent = ucp_am_send_nbx(endpoint, 0, NULL, 0, &word, sizeof word, &plain));
    COUNTED("am_deliver", ucp_worker_progress(receiver));
    conclude(sent);

    ucp_dt_iov_t from[] = {{&word, 3}, {(char *)&word + 3, 5}}, into[] = {{&got, 4}, {(char *)&got + 4, 4}};
    ucp_request_param_t scattered = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = ucp_dt_make_iov()};
    COUNTED("iov_post", request = ucp_tag_recv_nbx(receiver, into, 2, 1, ~0ull, &scattered));
    COUNTED("iov_send", sent = ucp_tag_send_nbx(endpoint, from, 2, 1, &scattered));
    COUNTED("iov_deliver", ucp_worker_progress(receiver));
    CHECK(!sent);
    conclude(request);
}

static void accesses(void)
{
    void *request;
    uint64_t mapped = (uintptr_t)windows[0], private = (uintptr_t)windows[1];
    ucp_request_param_t fetching = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                    .datatype = ucp_dt_make_contig(sizeof word), .reply_buffer = &got};
    COUNTED("put", request = ucp_put_nbx(endpoint, &word, sizeof word, mapped, keys[0], &plain));
    CHECK(!request);
    COUNTED("fetch_add", request = ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &word, 1, mapped, keys[0], &fetching));
    conclude(request);

    *windows[1] = word;
    COUNTED("get", request = ucp_get_nbx(endpoint, &got, sizeof got, private, keys[1], &plain));
    COUNTED("get_serve", ucp_worker_progress(receiver));
    COUNTED("get_done", ucp_worker_progress(sender));
    conclude(request);
}

static void send_alone(void)
{
    void *sent, *request = ucp_tag_recv_nbx(receiver, &got, sizeof got, 1, ~0ull, &plain);
    ucp_worker_progress(sender);
    COUNTED("send", sent = ucp_tag_send_nbx(endpoint, &word, sizeof word, 1, &plain));
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(receiver);
    if (sent) ucp_request_free(sent);
    conclude(request);
}

static void round_of_calls(void)
{
    calls = 0;
    if (is_on_a_card) return send_alone();
    messages();
    accesses();
}

static ucp_worker_h open_worker(ucp_context_h *context)
{
    ucp_worker_h worker;
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
    CHECK(ucp_init(&wanted, NULL, context) == UCS_OK);
    CHECK(ucp_worker_create(*context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    return worker;
}

/* The first window is the library's memory, and the second the program's. */
static void open_windows(ucp_context_h context)
{
    for (int own = 0; own < 2; own++) {
        ucp_mem_h memory;
        void *packed;
        ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
        ucp_mem_map_params_t wanted = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                     UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                       .address = own ? malloc(sizeof word) : NULL,
                                       .length = sizeof word,
                                       .flags = own ? 0 : UCP_MEM_MAP_ALLOCATE};
        CHECK(ucp_mem_map(context, &wanted, &memory) == UCS_OK && ucp_mem_query(memory, &mapped) == UCS_OK);
        CHECK(ucp_rkey_pack(context, memory, &packed, &(size_t){0}) == UCS_OK);
        CHECK(ucp_ep_rkey_unpack(endpoint, packed, &keys[own]) == UCS_OK);
        windows[own] = mapped.address;
    }
}

static void be_traced(void)
{
    ucp_context_h context;
    ucp_address_t *address;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .cb = take};
    sender = open_worker(&context), receiver = open_worker(&context);
    CHECK(ucp_worker_set_am_recv_handler(receiver, &handler) == UCS_OK);
    CHECK(ucp_worker_get_address(receiver, &address, &(size_t){0}) == UCS_OK);
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    CHECK(ucp_ep_create(sender, &to, &endpoint) == UCS_OK);
    open_windows(context);
    void *first = ucp_tag_send_nbx(endpoint, NULL, 0, 2, &plain);
    CHECK(is_on_a_card ? !UCS_PTR_IS_ERR(first) : !first);
    while (!ucp_tag_probe_nb(receiver, 2, ~0ull, 1, &(ucp_tag_recv_info_t){0}))
        ucp_worker_progress(receiver), ucp_worker_progress(sender);

    has_time_stopped = 1;
    CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
    for (int trial = 0; trial < TRIALS; trial++) {
        for (int i = 0; i < (is_on_a_card ? WARM_UP / 20 : WARM_UP); i++) round_of_calls();
        /* In each trial the readings of the clock fall elsewhere. */
        for (int i = 0; i < 5 * trial; i++) ucp_worker_progress(sender), ucp_worker_progress(receiver);
        raise(SIGUSR1);
        round_of_calls();
        raise(SIGUSR1);
    }
    _exit(0);
}

static int stopped_by(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static int ascending(const void *one, const void *other) { return *(int *)one - *(int *)other; }

int main(int count, char **arguments)
{
    static int costs[MOST_CALLS][KINDS][TRIALS];
    CHECK(count >= 2);
    is_on_a_card = count > 2;
    check_libucp_comes_from(arguments[1]);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) be_traced();
    for (int trial = 0; trial < TRIALS; trial++) {
        CHECK(stopped_by(child) == SIGUSR1);
        do {
            struct user_regs_struct registers;
            CHECK(ptrace(PTRACE_GETREGS, child, NULL, &registers) == 0);
            long code = ptrace(PTRACE_PEEKTEXT, child, registers.rip, NULL);
            uintptr_t at = registers.rip;
            costs[shared->call][INSTRUCTIONS][trial]++;
            costs[shared->call][LOCKED][trial] += (code & 0xff) == 0xf0;
            costs[shared->call][SYSTEM_CALLS][trial] += (code & 0xffff) == 0x050f;
            costs[shared->call][ALLOCATIONS][trial] += at == (uintptr_t)malloc || at == (uintptr_t)calloc ||
                                                at == (uintptr_t)realloc || at == (uintptr_t)posix_memalign;
            CHECK(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL) == 0);
        } while (stopped_by(child) == SIGTRAP);
        CHECK(ptrace(PTRACE_CONT, child, NULL, NULL) == 0);
    }
    for (int counted = 1; shared->names[counted]; counted++) {
        printf("%s", shared->names[counted]);
        for (int kind = 0; kind < KINDS; kind++) {
            qsort(costs[counted][kind], TRIALS, sizeof(int), ascending);
            printf(" %d", costs[counted][kind][0]);
        }
        puts("");
    }
    return wait(NULL) != child;
}
