/*
 * Usage: job RANKS bound|unbound
 *
 * So many ranks on each of the double's first two hosts, half of them on each NUMA node if they are bound. Each has a
 * partner on the other host, with which it exchanges short and long messages. The cards count only those.
 * Rank 0 prints what it holds at the start.
 */
#include <dirent.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

enum { MOST_RANKS = 128, LONG = 1 << 18 };

static struct {
    atomic_int arrivals;
    char addresses[MOST_RANKS][1024];
} *shared;
static int ranks;
static ucp_worker_h worker;
static const ucp_request_param_t plain;

/* There are far more ranks than cores, so they sleep. */
static void progress(int milliseconds)
{
    struct pollfd event = {.events = POLLIN};
    REQUIRE(ucp_worker_get_efd(worker, &event.fd) == UCS_OK);
    if (!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK) poll(&event, 1, milliseconds);
}

static void meet(void)
{
    static int expected;
    shared->arrivals++;
    for (expected += 2 * ranks; shared->arrivals < expected;) progress(ranks);
}

static void await(ucs_status_ptr_t request)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) progress(-1);
    REQUIRE(ucp_request_check_status(request) == UCS_OK);
    ucp_request_free(request);
}

static int entries_of(const char *folder)
{
    struct dirent **names;
    return scandir(folder, &names, NULL, NULL) - 2;
}

static void run(int rank, int partner)
{
    ucp_context_h context;
    ucp_address_t *address;
    ucp_ep_h endpoint;
    size_t length;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    REQUIRE(ucp_init(&features, NULL, &context) == UCS_OK);
    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK && length <= sizeof *shared->addresses);
    memcpy(shared->addresses[rank], address, length);
    if (rank == 0)
        printf("address %zu\nthreads %d\ndescriptors %d\n", length, entries_of("/proc/self/task"), entries_of("/proc/self/fd"));
    meet();
    REQUIRE(rank != 0 || system("$MLX5_CONTROL zero") == 0);
    meet();
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)shared->addresses[partner]};
    REQUIRE(ucp_ep_create(worker, &peer, &endpoint) == UCS_OK);
    unsigned char *out = malloc(LONG), *in = malloc(LONG);
    /* The first long message may go before its rails are up. */
    for (int round = 0; round < 2 * (ranks > 4 ? 6 + 320 / ranks : 6); round++) {
        size_t size = round % 2 ? LONG : 8;
        memset(out, rank + round, size);
        ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, in, size, round, ~0ul, &plain);
        await(ucp_tag_send_nbx(endpoint, out, size, round, &plain));
        await(receive);
        REQUIRE(in[0] == (unsigned char)(partner + round) && !memcmp(in, in + 1, size - 1));
    }
    meet();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

int main(int count, char **arguments)
{
    REQUIRE(count == 3 && (ranks = atoi(arguments[1])) > 0 && 2 * ranks <= MOST_RANKS);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int rank = 0; rank < 2 * ranks; rank++) {
        if (fork()) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        int host = rank / ranks, local = rank % ranks;
        setenv("MLX5_DOUBLE_HOST", host ? "1" : "0", 1);
        setenv("MLX5_DOUBLE_NODE", strcmp(arguments[2], "bound") ? "-1" : 2 * local < ranks ? "0" : "1", 1);
        /* Some partners are on the same node, and some are not. */
        run(rank, host ? (local + ranks - 3 % ranks) % ranks : ranks + (local + 3) % ranks);
        return 0;
    }
    for (int status; wait(&status) > 0;) REQUIRE(status == 0);
}
