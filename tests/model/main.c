/* Runs programs: starts their ranks, sets them up, and plays their rounds. */
#include <getopt.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

enum { ROUNDS = 5 };

typedef enum { POLLING, SLEEPING, THREADS_POLLING, THREADS_BESIDE_A_SLEEPER } manner_t;

/* What the ranks share without UCX. */
typedef struct {
    atomic_int arrivals;
    struct {
        char address[8192], key[2048];
        uint64_t window;
    } ranks[RANKS];
} board_t;

options_t options = {.max_size = 1 << 20};
int rank;
ucp_worker_h worker;

static board_t *board;
static uint64_t seed;
static int ranks, actors, timeout = 60;
static manner_t manner;
static link_t links[ACTORS][RANKS];
static atomic_bool is_over;

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("program %lu, rank %d: ", seed, rank);
    vprintf(format, arguments);
    puts("");
    _exit(1);
}

void expect(const char *what, ucs_status_t status, ucs_status_t wanted)
{
    if (status != wanted)
        fail("%s gave \"%s\", not \"%s\"", what, ucs_status_string(status), ucs_status_string(wanted));
}

const ucp_address_t *address_of(int peer)
{
    return (ucp_address_t *)board->ranks[peer].address;
}

ucp_tag_t tag_of(int sender, int actor, int purpose, unsigned last)
{
    return sender << 24 | actor << 16 | purpose << 8 | last;
}

#define EACH_PEER(peer) for (int peer = rank == 0; peer < ranks; peer += 1 + (peer + 1 == rank))

static void on_timeout(int signal)
{
    for (int actor = 0; actor < actors; actor++) {
        EACH_PEER(peer) {
            const link_t *link = &links[actor][peer];
            printf("rank %d, actor %d, peer %d: %zu bytes to read; waiting for", rank, actor, peer,
                   link->in.streamed - link->read);
            for (int number = 0; number < link->next; number++)
                if (!link->sends[number].is_checked)
                    printf(" send %d (kind %d)", number, link->out.steps[number].kind);
            for (int number = 0; number < link->in.count; number++)
                if (link->receives[number].is_started && !link->receives[number].is_checked)
                    printf(" receive %d (kind %d)", number, link->in.steps[number].kind);
            puts("");
        }
    }
    fail("%s after %d s, in manner %d", strsignal(signal), timeout, manner);
}

static void sleep_on_worker(uint64_t *random)
{
    struct pollfd events = {.events = POLLIN};
    OK(ucp_worker_get_efd(worker, &events.fd));
    if (ONE_IN(random, 2))
        OK(ucp_worker_wait(worker));
    else if (ucp_worker_arm(worker) == UCS_OK)
        poll(&events, 1, -1);
}

static void *progress_and_sleep(void *random)
{
    while (!is_over)
        if (!ucp_worker_progress(worker))
            sleep_on_worker(random);
    return NULL;
}

/* For an actor that has nothing else to do. Beside a sleeper it calls progress only early in a wait. */
static void idle(uint64_t *random, int *turns)
{
    bool may_progress = manner != THREADS_BESIDE_A_SLEEPER || ((*turns)++ < 8 && ONE_IN(random, 2));
    if (may_progress && ucp_worker_progress(worker))
        return;
    if (manner == SLEEPING)
        sleep_on_worker(random);
    else
        sched_yield();
}

static ucs_status_t await(task_t *task, uint64_t *random)
{
    for (int turns = 0; !has_ended(task);)
        idle(random, &turns);
    return task->status;
}

/* Of one actor with those of the other ranks. It goes through UCX, so that they can sleep. */
static void meet(int actor, uint64_t *random)
{
    task_t tasks[RANKS][2] = {0};
    EACH_PEER(peer) {
        task_t *send = &tasks[peer][0], *receive = &tasks[peer][1];
        watch_send(send), watch_tag(receive);
        started(send, ucp_tag_send_nbx(links[actor][peer].ep, NULL, 0, tag_of(rank, actor, MEETING, 0), &send->param));
        started(receive, ucp_tag_recv_nbx(worker, NULL, 0, tag_of(peer, actor, MEETING, 0), ~0ull, &receive->param));
    }
    EACH_PEER(peer) {
        OK(await(&tasks[peer][0], random)), OK(await(&tasks[peer][1], random));
    }
}

static void meet_on_the_board(void)
{
    static int meetings;
    meetings++, board->arrivals++;
    while (board->arrivals < meetings * ranks)
        if (!ucp_worker_progress(worker))
            sched_yield();
}

static void begin_round(link_t *link, int round)
{
    uint64_t base = (seed * ROUNDS + round) * ACTORS + link->actor;
    for (int number = 0; number < STEPS; number++) {
        forget(&link->sends[number]), forget(&link->sequels[number]);
        forget(&link->receives[number]), forget(&link->answers[number]);
        link->kept[number].data = NULL;
    }
    link->next = link->next_active = 0;
    draw_script(&link->out, (base * RANKS + rank) * RANKS + link->peer);
    draw_script(&link->in, (base * RANKS + link->peer) * RANKS + rank);
}

static void play_round(link_t *own, uint64_t *random)
{
    /* How many turns of eight go to sending, which decides whether messages or their receives come first. */
    unsigned eagerness = 1 + draw(random) % 7;
    for (int turns = 0;;) {
        bool has_moved = false, is_done = true;
        EACH_PEER(peer) {
            link_t *link = &own[peer];
            has_moved |= draw(random) % 8 < eagerness ? advance_sender(link) || advance_receiver(link)
                                                      : advance_receiver(link) || advance_sender(link);
            is_done &= is_sender_done(link) && is_receiver_done(link);
        }
        if (is_done)
            return;
        turns = has_moved ? 0 : turns;
        if (!has_moved)
            idle(random, &turns);
        else if (ONE_IN(random, 3))
            ucp_worker_progress(worker);
        else if (ONE_IN(random, 100))
            usleep(draw(random) % 3000);
    }
}

static void *act(void *argument)
{
    int actor = (intptr_t)argument;
    uint64_t random = seed << 8 | rank << 4 | actor;
    for (int round = 0; round < ROUNDS; round++) {
        EACH_PEER(peer) {
            begin_round(&links[actor][peer], round);
        }
        meet(actor, &random);
        play_round(links[actor], &random);
        meet(actor, &random);
        EACH_PEER(peer) {
            CHECK(memcmp(links[actor][peer].window, links[actor][peer].in.window, window_length()) == 0);
        }
    }
    return NULL;
}

static ucp_mem_h publish(ucp_context_h context, void *heap, size_t length)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = heap, .length = length, .flags = heap ? 0 : UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t where = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_h memory;
    ucp_address_t *address;
    void *key;
    OK(ucp_mem_map(context, &params, &memory));
    OK(ucp_mem_query(memory, &where));
    board->ranks[rank].window = (uintptr_t)memset(where.address, 0, length);
    OK(ucp_rkey_pack(context, memory, &key, &length));
    CHECK(length <= sizeof(board->ranks[rank].key));
    memcpy(board->ranks[rank].key, key, length);
    ucp_rkey_buffer_release(key);
    OK(ucp_worker_get_address(worker, &address, &length));
    CHECK(length <= sizeof(board->ranks[rank].address));
    memcpy(board->ranks[rank].address, address, length);
    ucp_worker_release_address(worker, address);
    return memory;
}

static void open_link(int actor, int peer)
{
    link_t *link = &links[actor][peer];
    link->peer = peer, link->actor = actor, link->random = ~(seed << 8 | rank << 4 | peer << 2 | actor);
    link->window = (unsigned char *)board->ranks[rank].window + (peer * ACTORS + actor) * window_length();
    link->remote = board->ranks[peer].window + (rank * ACTORS + actor) * window_length();
    link->in.window = calloc(1, window_length()), link->out.window = calloc(1, window_length());
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address_of(peer)};
    OK(ucp_ep_create(worker, &to, &link->ep));
    OK(ucp_ep_rkey_unpack(link->ep, board->ranks[peer].key, &link->key));
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = peer * ACTORS + actor, .cb = on_active, .arg = link};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
}

static void run_actors(uint64_t *random)
{
    pthread_t second, sleeper;
    if (manner == THREADS_BESIDE_A_SLEEPER)
        CHECK(pthread_create(&sleeper, NULL, progress_and_sleep, random) == 0);
    if (actors > 1)
        CHECK(pthread_create(&second, NULL, act, (void *)1) == 0);
    act(0);
    if (actors > 1)
        pthread_join(second, NULL);
    is_over = true;
    if (manner == THREADS_BESIDE_A_SLEEPER) {
        OK(ucp_worker_signal(worker));
        pthread_join(sleeper, NULL);
    }
}

static void run_rank(void)
{
    uint64_t random = seed << 2 | rank;
    bool sleeps = ONE_IN(&random, 2), has_threads = actors > 1 || ONE_IN(&random, 4);
    manner = !has_threads ? (sleeps ? SLEEPING : POLLING) : sleeps && !options.common ? THREADS_BESIDE_A_SLEEPER : THREADS_POLLING;
    sleeps = manner == SLEEPING || manner == THREADS_BESIDE_A_SLEEPER;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                             .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_RMA |
                                         UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | (sleeps ? UCP_FEATURE_WAKEUP : 0)};
    ucp_worker_params_t threads = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = has_threads ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE};
    ucp_context_h context;
    OK(ucp_init(&features, NULL, &context));
    OK(ucp_worker_create(context, &threads, &worker));
    size_t length = RANKS * ACTORS * window_length();
    ucp_mem_h memory = publish(context, ONE_IN(&random, 3) ? NULL : malloc(length), length);
    meet_on_the_board();
    for (int actor = 0; actor < actors; actor++) {
        EACH_PEER(peer) {
            open_link(actor, peer);
        }
    }
    meet_on_the_board();
    run_actors(&random);
    meet_on_the_board();
    manner = POLLING;
    for (int actor = 0; actor < actors; actor++) {
        EACH_PEER(peer) {
            task_t closing = {0};
            ucp_rkey_destroy(links[actor][peer].key);
            watch_send(&closing);
            started(&closing, ucp_ep_close_nbx(links[actor][peer].ep, &closing.param));
            /* On the original it fails where the peer has closed first. */
            ucs_status_t status = await(&closing, &random);
            OK(options.common ? UCS_OK : status);
        }
    }
    meet_on_the_board();
    OK(ucp_mem_unmap(context, memory));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

static bool passes(void)
{
    uint64_t random = seed;
    pid_t children[RANKS];
    ranks = 2 + ONE_IN(&random, 3), actors = 1 + ONE_IN(&random, 3);
    memset(board, 0, sizeof(*board));
    for (rank = 0; rank < ranks; rank++) {
        CHECK((children[rank] = fork()) >= 0);
        if (children[rank] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            signal(SIGALRM, on_timeout);
            alarm(timeout);
            run_rank();
            exit(0);
        }
    }
    int status = 0, left = ranks;
    for (; left > 0 && status == 0; left--) {
        pid_t ended = wait(&status);
        for (int index = 0; index < ranks; index++)
            children[index] = children[index] == ended ? 0 : children[index];
    }
    if (status != 0) {
        printf("program %lu: a rank has ended with the wait status %#x\n", seed, status);
        usleep(100000); /* lets the others say what they saw */
    }
    for (int index = 0; index < ranks; index++)
        if (children[index] && kill(children[index], SIGKILL) == 0)
            waitpid(children[index], NULL, 0);
    return status == 0;
}

int main(int count, char **words)
{
    static const struct option known[] = {{"seed", 1, 0, 's'},     {"programs", 1, 0, 'p'}, {"seconds", 1, 0, 'd'},
                                          {"max-size", 1, 0, 'm'}, {"timeout", 1, 0, 't'},  {"common", 0, 0, 'c'},
                                          {0}};
    long programs = 1, seconds = 0, run = 0, failed = 0;
    for (int option; (option = getopt_long(count, words, "", known, NULL)) != -1;) {
        switch (option) {
        case 's': seed = atol(optarg); break;
        case 'p': programs = atol(optarg); break;
        case 'd': seconds = atol(optarg); break;
        case 'm': options.max_size = atol(optarg); break;
        case 't': timeout = atoi(optarg); break;
        case 'c': options.common = true; break;
        default:
            puts("usage: model [--seed N] [--programs N] [--seconds N] [--max-size BYTES] [--timeout SECONDS] [--common]");
            return 2;
        }
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (time_t end = time(NULL) + seconds; run < programs || time(NULL) < end; run++, seed++)
        failed += !passes();
    printf("%ld of %ld programs pass\n", run - failed, run);
    return failed || !run;
}
