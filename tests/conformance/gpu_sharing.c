/* Device memory of two processes on one host, as inference servers use it. Rank 0 owns the cache. */
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "suite.h"

#define SHARING_CASE(name, ...) CASE(name, .apart = true, .by_name = true, __VA_ARGS__)

enum { BLOCKS = 8192 };

static ucs_status_ptr_t start_access(rank_t *me, bool is_put, void *local, size_t size, const window_t *window, size_t at)
{
    return is_put ? ucp_put_nbx(EP, local, size, window->address + at, window->rkey, &plain)
                  : ucp_get_nbx(EP, local, size, window->address + at, window->rkey, &plain);
}

SHARING_CASE(shared_gpu_owner_makes_no_call)
{
    window_t window = open_window(me, 5 * MIB + 3, false, 0);
    exchange(me);
    if (me->rank == 0) {
        pass_turn(me);
        idle_until_turn(me);
    } else {
        idle_until_turn(me);
        EACH_SIZE(size, 5 * MIB) {
            unsigned char *out = filled(size, size), *in = blank(size), *on_host = host_blank(size);
            /* Shorter managed memory counts as the host's, whose puts go as messages. */
            if (memory->type == UCS_MEMORY_TYPE_CUDA_MANAGED && size <= 64 * KIB)
                continue;
            DONE(start_access(me, true, out, size, &window, size % 4));
            DONE(ucp_ep_flush_nbx(EP, &plain));
            DONE(start_access(me, false, in, size, &window, size % 4));
            DONE(start_access(me, false, on_host, size, &window, size % 4));
            VERIFY(in, size, size), VERIFY(on_host, size, size);
            release(out), release(in), release(on_host);
        }
        pass_turn(me);
    }
    close_window(me, &window);
}

/* A stopped owner holds up neither this rank's own copies nor a forced close. */
SHARING_CASE(shared_gpu_owner_is_stopped, .peer_errors = true)
{
    window_t window = open_window(me, MIB, false, 0);
    pid_t owner = getpid();
    exchange(me);
    me->rank == 0 ? tell(me, 1, &owner, sizeof(owner)) : hear(me, 0, &owner, sizeof(owner));
    if (me->rank == 1) {
        unsigned char *data = blank(MIB), *own = filled(MIB, 1), *back = blank(MIB);
        ucp_ep_h loop = connect_worker(me, 1, me->worker, (ucp_ep_params_t){0});
        CHECK(kill(owner, SIGSTOP) == 0);
        usleep(50000);
        void *get = start_access(me, false, data, MIB, &window, 0), *send = ucp_tag_send_nbx(loop, own, MIB, 1, &plain);
        DONE(ucp_tag_recv_nbx(me->worker, back, MIB, 1, EXACT, &plain));
        DONE(send);
        VERIFY(back, MIB, 1);
        ucp_rkey_destroy(window.rkey), window.rkey = NULL;
        force_close(me, &EP), force_close(me, &loop);
        await(me, get);
        /* The buffer is the program's again, whatever the owner does when it goes on. */
        fill(data, MIB, 2);
        CHECK(kill(owner, SIGCONT) == 0);
        for (int turn = 0; turn < 30; turn++)
            usleep(10000), progress(me);
        VERIFY(data, MIB, 2);
        release(data), release(own), release(back);
    }
    close_window(me, &window);
    if (me->rank == 0)
        force_close(me, &EP);
}

/* Rank 1 ends with no clean-up, so all that it has unmapped it has unmapped while it slept. */
SHARING_CASE(shared_gpu_memory_is_freed_under_an_idle_peer, .loses_rank1 = true)
{
    unsigned char *data = me->rank == 0 ? filled(3 * MIB, 1) : blank(3 * MIB);
    DONE(me->rank == 0 ? ucp_tag_send_nbx(EP, data, 3 * MIB, 1, &plain)
                       : ucp_tag_recv_nbx(me->worker, data, 3 * MIB, 1, EXACT, &plain));
    if (me->rank == 0)
        release(data);
    barrier(me);
    sleep(2);
    raise(me->rank == 1 ? SIGKILL : 0);
    force_close(me, &EP);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Every other place of the cache holds a block, in an order that leaves none beside its predecessor. */
static size_t place_of(size_t block)
{
    return block * 2654435761u % BLOCKS * 2;
}

typedef enum { BY_GET, BY_PUT, BY_TAG } way_t;

/* BLOCK_SIZE in the environment sets the size. With BLOCK_PASSES it prints the best rate of so many passes. */
static void move_blocks(rank_t *me, way_t way)
{
    const size_t size = atol(getenv("BLOCK_SIZE") ?: "32768"), total = BLOCKS * size;
    const int passes = atoi(getenv("BLOCK_PASSES") ?: "1");
    const bool is_source = me->rank == (way == BY_PUT);
    window_t cache = open_window(me, 2 * total, false, 0);
    unsigned char *own = me->rank == 0 ? cache.local : blank(total), *wanted = host_filled(total, 1);
    unsigned char *image = host_blank(me->rank == 0 ? 2 * total : total);
    static void *requests[BLOCKS];
    for (size_t block = 0; block < BLOCKS; block++)
        memcpy(image + (me->rank == 0 ? place_of(block) : block) * size, wanted + block * size, size);
    size_t length = me->rank == 0 ? 2 * total : total;
    copy(own, image, is_source ? length : 0);
    double best = 1e9;
    for (int pass = 0; pass < passes; pass++) {
        barrier(me);
        double start = seconds();
        for (size_t block = 0; way == BY_TAG && me->rank == 0 && block < BLOCKS; block++)
            requests[block] = ucp_tag_send_nbx(EP, own + place_of(block) * size, size, block, &plain);
        /* The receives too are posted together, when every RTS has come. */
        if (way == BY_TAG)
            DONE(me->rank == 0 ? ucp_tag_send_nbx(EP, NULL, 0, BLOCKS, &plain)
                               : ucp_tag_recv_nbx(me->worker, NULL, 0, BLOCKS, EXACT, &plain));
        for (size_t block = 0; me->rank == 1 && block < BLOCKS; block++)
            requests[block] = way == BY_TAG ? ucp_tag_recv_nbx(me->worker, own + block * size, size, block, EXACT, &plain)
                                            : start_access(me, way == BY_PUT, own + block * size, size, &cache, place_of(block) * size);
        for (size_t block = 0; (me->rank == 1 || way == BY_TAG) && block < BLOCKS; block++)
            DONE(requests[block]);
        DONE(ucp_ep_flush_nbx(EP, &plain));
        best = seconds() - start < best ? seconds() - start : best;
        barrier(me);
    }
    if (me->rank == 1 && passes > 1)
        printf("rate %.1f GB/s\n", total / best * 1e-9), fflush(stdout);
    unsigned char *found = host_blank(length);
    copy(found, own, length);
    CHECK(memcmp(found, image, length) == 0);
    release(found), release(image), release(wanted);
    if (me->rank == 1)
        release(own);
    close_window(me, &cache);
}

SHARING_CASE(shared_gpu_blocks_by_get)
{
    move_blocks(me, BY_GET);
}

SHARING_CASE(shared_gpu_blocks_by_put)
{
    move_blocks(me, BY_PUT);
}

SHARING_CASE(shared_gpu_blocks_by_tag)
{
    move_blocks(me, BY_TAG);
}
