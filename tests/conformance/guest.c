/* The library is a guest in somebody else's process. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

CASE(guest_leaves_signals_alone, .apart = true, .stricter = true, .on_host = true)
{
    exchange(me);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        NOTE("signal %d", signal);
        CHECK(sigaction(signal, NULL, &action) == 0);
        CHECK(signal == SIGALRM || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }

    /* A signal that this thread blocks must stay pending, not go to a thread of the library. */
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    CHECK(pthread_sigmask(SIG_BLOCK, &hangup, NULL) == 0 && kill(getpid(), SIGHUP) == 0);
    linger(me);
    EQUAL(sigwaitinfo(&hangup, NULL), SIGHUP);
}

CASE(guest_patches_nothing, .stricter = true)
{
    exchange(me);
    Dl_info in_libc, found;
    void *calls[] = {mmap, munmap, mremap, madvise, brk};
    CHECK(dladdr(getppid, &in_libc));
    for (size_t index = 0; index < COUNT(calls); index++)
        CHECK(dladdr(calls[index], &found) && found.dli_fbase == in_libc.dli_fbase);

    /* A page of code that has been written to is no longer the file's. */
    char line[4352];
    bool code = false;
    FILE *mappings = fopen("/proc/self/smaps", "r");
    for (size_t written; fgets(line, sizeof(line), mappings);) {
        if (line[strcspn(line, " ") - 1] != ':' && (code = strstr(line, " r-xp ") || strstr(line, " rwxp ")))
            NOTE("%.100s", line + strcspn(line, "/["));
        if (code && sscanf(line, "Anonymous: %zu", &written) == 1)
            EQUAL(written, 0);
    }
    fclose(mappings);
}

/* Fresh pages appear at one address before every message, on both sides. */
CASE(guest_reuses_an_address)
{
    void *place = NULL;
    size_t size = capped(2 * MIB);
    for (uint64_t round = 0; round < 6; round++) {
        place = mmap(place, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
        CHECK(place != MAP_FAILED);
        if (me->rank == 1)
            fill(place, size, round);
        DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, place, size, 1, &plain)
                           : ucp_tag_recv_nbx(me->worker, place, size, 1, EXACT, &plain));
        VERIFY(place, size, round);
    }
    munmap(place, size);
}

static void await_child(rank_t *me, pid_t child)
{
    int status;
    UNTIL(waitpid(child, &status, WNOHANG) == child);
    EQUAL(status, 0);
}

CASE(guest_child_exits, .apart = true)
{
    exchange(me);
    pid_t child = fork();
    if (child == 0)
        exit(0);
    await_child(me, child);
    exchange(me);
}

/* The children of the two ranks start afresh and talk to each other, while their parents stay connected. */
CASE(guest_child_uses_the_library, .apart = true, .stricter = true)
{
    exchange(me);
    barrier(me);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        memory = &host_memory; /* no GPU runtime survives a fork */
        run_rank(&(case_t){.run = exchange}, me);
        exit(0);
    }
    await_child(me, child);
    exchange(me);
}

/* The child's calls fail, and take nothing that is on its way to the parent. */
CASE(guest_child_calls_on_the_inherited_worker, .apart = true, .on_host = true, .stricter = true)
{
    enum { MESSAGES = 40, SIZE = 3000 };
    exchange(me);
    barrier(me);
    if (me->rank == 1) {
        idle_until_turn(me);
        for (int index = 0; index < MESSAGES; index++)
            send_pattern(me, EP, SIZE, index);
        return;
    }
    pass_turn(me);
    pid_t child = fork();
    if (child == 0) {
        char byte;
        close(STDERR_FILENO);
        for (int turn = 0; turn < 200; turn++, usleep(100))
            EQUAL(ucp_worker_progress(me->worker), 0);
        CHECK(UCS_PTR_IS_ERR(ucp_tag_send_nbx(EP, &byte, 1, 1, &plain)));
        CHECK(await(me, ucp_tag_recv_nbx(me->worker, &byte, 1, 0, 0, &plain)) < 0);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    for (int index = 0; index < MESSAGES; index++)
        receive_pattern(me, SIZE, index);
}

static void use_windows(rank_t *me, size_t length, size_t count)
{
    window_t *windows = calloc(count, sizeof(*windows));
    int before = count_descriptors();
    for (size_t index = 0; index < count; index++)
        windows[index] = open_window(me, length, true, 0);
    CHECK(count_descriptors() < before + 16);
    for (uint64_t index = 0; index < count && me->rank == 1; index++) {
        void *pointer;
        DONE(ucp_put_nbx(EP, &index, 8, windows[index].address, windows[index].rkey, &plain));
        if (uses_transport(EP, "posix"))
            OK(ucp_rkey_ptr(windows[index].rkey, windows[index].address, &pointer));
    }
    DONE(ucp_worker_flush_nbx(me->worker, &plain));
    barrier(me);
    for (size_t index = 0; index < count; index++) {
        CHECK(me->rank == 1 || word_in(windows[index].local) == index);
        close_window(me, &windows[index]);
    }
    free(windows);
}

CASE(guest_spends_no_descriptor_on_a_region, .apart = true, .on_host = true)
{
    exchange(me);
    use_windows(me, 5000, 100);
}

CASE(guest_under_a_limit_on_file_size, .apart = true, .on_host = true)
{
    exchange(me);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}) == 0);
    use_windows(me, 2 * MIB, 2);
    use_windows(me, 600 * KIB, 4);
}

CASE(guest_of_a_daemon_without_standard_descriptors, .apart = true, .bare = true, .on_host = true, .stricter = true)
{
    for (int number = 0; number <= STDERR_FILENO; number++)
        close(number);
    me->context = new_context(WAKING | UCP_FEATURE_AMO64);
    me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    EP = connect_worker(me, me->partner, me->worker, (ucp_ep_params_t){0});
    exchange(me);
    use_windows(me, 5000, 1);
    arm(me->worker);
    for (int number = 0; number <= STDERR_FILENO; number++)
        CHECK(fcntl(number, F_GETFD) < 0);
}
