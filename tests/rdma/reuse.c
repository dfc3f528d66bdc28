/*
 * A program with no memory hooks sends one buffer many times, then gives it new pages in every way there is. A device
 * reaches the pages that were registered, so a stale registration shows as old bytes. Link with -rdynamic: the program
 * counts the calls of libibverbs. With --refused it first has a seccomp filter refuse userfaultfd.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#undef ibv_reg_mr

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "failed: %s, line %d, %s\n", #condition, __LINE__, doing), exit(1)))

enum { SIZE = 256 << 10, SHORT = 64 << 10, PAGE = 4096, SENDS = 1000 };

static const char *doing = "at the start";
static ucp_worker_h workers[2];
static ucp_ep_h endpoint;
static char *counted, *other;
static int registrations;
static bool refused;

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned access)
{
    __typeof__(&ibv_reg_mr_iova2) real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr_iova2");
    registrations += start == counted;
    return real(pd, start, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start, access);
}

static void await(ucs_status_ptr_t request)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(workers[0]), ucp_worker_progress(workers[1]);
    REQUIRE(ucp_request_check_status(request) == UCS_OK);
    ucp_request_free(request);
}

static void transfer(char *from, char *into, size_t size)
{
    static unsigned char fill;
    memset(from, fill = fill % 255 + 1, size);
    ucs_status_ptr_t receive = ucp_tag_recv_nbx(workers[1], into, size, 0, 0, &(ucp_request_param_t){0});
    await(ucp_tag_send_nbx(endpoint, from, size, 0, &(ucp_request_param_t){0}));
    await(receive);
    REQUIRE(memcmp(from, into, size) == 0);
}

/* Sends from the buffer and receives into it, twice. Returns how often it was registered. */
static int use(char *buffer)
{
    counted = buffer, registrations = 0;
    for (int round = 0; round < 2; round++) transfer(buffer, other, SIZE), transfer(other, buffer, SIZE);
    return registrations;
}

static char *map(void *at, size_t size)
{
    char *start = mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    REQUIRE(start != MAP_FAILED);
    return start;
}

static void by_munmap(char *at) { REQUIRE(munmap(at, SIZE) == 0 && map(at, SIZE)); }
static void by_map_fixed(char *at) { map(at + PAGE, PAGE); }
static void by_dontneed(char *at) { REQUIRE(madvise(at + SIZE - PAGE, PAGE, MADV_DONTNEED) == 0); }
static void by_free(char *at) { REQUIRE(madvise(at, SIZE, MADV_FREE) == 0 && madvise(at, SIZE, MADV_PAGEOUT) == 0); }

static void by_mremap_onto(char *at)
{
    REQUIRE(mremap(map(NULL, SIZE), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at);
}

static void by_mremap_away(char *at)
{
    REQUIRE(mremap(at, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map(NULL, SIZE)) != MAP_FAILED && map(at, SIZE));
}

static void by_mremap_leaving(char *at)
{
    REQUIRE(mremap(at, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
}

static void by_mremap_in_place(char *at)
{
    REQUIRE(mremap(at, SIZE, PAGE, 0) == at && mremap(at, PAGE, SIZE, 0) == at);
}

static void by_brk(char *at)
{
    REQUIRE(sbrk(0) == at + SIZE && brk(at) == 0 && brk(at + SIZE) == 0);
}

/* The child lives while the parent writes, so that each page is copied. */
static void fork_and_write(char *at, bool runs_handlers)
{
    int ends[2], status;
    char first = *at;
    REQUIRE(pipe(ends) == 0);
    if ((runs_handlers ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) == 0)
        _exit(read(ends[0], &status, 1) != 1 || at[0] != first || at[SIZE - 1] != first);
    memset(at, ~first, SIZE);
    REQUIRE(write(ends[1], "", 1) == 1 && wait(&status) > 0 && status == 0);
}

static void by_fork(char *at) { fork_and_write(at, true); }

static void try_change(const char *name, char *buffer, void (*change)(char *))
{
    doing = name;
    REQUIRE(use(buffer) == (refused ? 4 : 2));
    change(buffer);
    REQUIRE(use(buffer) == (refused ? 4 : 2));
}

/* None of these changes gives an event. */
static void try_silent_changes(void)
{
    doing = "a bare clone";
    char *buffer = map(NULL, SIZE);
    use(buffer), fork_and_write(buffer, false), use(buffer);

    doing = "shmat";
    int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    REQUIRE(shmat(segment, buffer, SHM_REMAP) == buffer && shmctl(segment, IPC_RMID, NULL) == 0);
    use(buffer);

    for (int sharing = MAP_SHARED; sharing <= MAP_PRIVATE; sharing++) {
        doing = "a file";
        int file = memfd_create("reuse", 0);
        REQUIRE(ftruncate(file, SIZE) == 0);
        use(buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, sharing, file, 0));
        REQUIRE(ftruncate(file, 0) == 0 && ftruncate(file, SIZE) == 0);
        use(buffer);
        REQUIRE(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE, PAGE) == 0);
        use(buffer);
    }
}

static void refuse_userfaultfd(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) == 0);
}

int main(int count, char **arguments)
{
    refused = count > 1 && strcmp(arguments[1], "--refused") == 0;
    if (refused) refuse_userfaultfd();
    ucp_context_h contexts[2];
    ucp_address_t *address;
    size_t length;
    for (int side = 0; side < 2; side++) {
        ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
        REQUIRE(ucp_init(&features, NULL, &contexts[side]) == UCS_OK);
        REQUIRE(ucp_worker_create(contexts[side], &(ucp_worker_params_t){0}, &workers[side]) == UCS_OK);
    }
    REQUIRE(ucp_worker_get_address(workers[1], &address, &length) == UCS_OK);
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    REQUIRE(ucp_ep_create(workers[0], &peer, &endpoint) == UCS_OK);
    other = malloc(SIZE);

    doing = "one buffer";
    counted = malloc(SHORT);
    for (int sends = 0; sends < (refused ? 10 : SENDS); sends++) transfer(counted, other, SHORT);
    REQUIRE(registrations == !refused);

    try_change("munmap", map(NULL, SIZE), by_munmap);
    try_change("MAP_FIXED", map(NULL, SIZE), by_map_fixed);
    try_change("MADV_DONTNEED", map(NULL, SIZE), by_dontneed);
    try_change("MADV_FREE", map(NULL, SIZE), by_free);
    try_change("mremap onto the buffer", map(NULL, SIZE), by_mremap_onto);
    try_change("mremap to another place", map(NULL, SIZE), by_mremap_away);
    try_change("MREMAP_DONTUNMAP", map(NULL, SIZE), by_mremap_leaving);
    try_change("mremap in place", map(NULL, SIZE), by_mremap_in_place);
    /* The allocator is to have no need of the break meanwhile. */
    void *volatile room = (mallopt(M_TRIM_THRESHOLD, -1), mallopt(M_MMAP_MAX, 0), malloc(16 << 20));
    free(room);
    try_change("brk", sbrk(SIZE), by_brk);
    try_change("fork", map(NULL, SIZE), by_fork);
    try_silent_changes();

    for (int side = 0; side < 2; side++) ucp_worker_destroy(workers[side]), ucp_cleanup(contexts[side]);
    puts("the new bytes arrived");
}
