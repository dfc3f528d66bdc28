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
    release(wanted);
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
    /* In parts, since the longest cache has gigabytes. */
    const size_t part = length / 8;
    unsigned char *found = host_blank(part);
    for (size_t offset = 0; offset < length; offset += part) {
        copy(found, own + offset, part);
        CHECK(memcmp(found, image + offset, part) == 0);
    }
    release(found), release(image);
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

enum { SLOTS = 900, SLOT = 5000, ACCESSES = 1500 };

typedef struct {
    window_t window;
    unsigned char *image;
    /* How many fences there had been when each slot was last written, plus one. */
    unsigned written[SLOTS];
} cache_t;

typedef struct {
    unsigned char *at, *image;
    ucp_mem_h memh;
} local_t;

static local_t new_local(rank_t *me, uint64_t seed)
{
    local_t made = {filled(ACCESSES * SLOT, seed), host_filled(ACCESSES * SLOT, seed), NULL};
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = made.at, .length = ACCESSES * SLOT};
    OK(ucp_mem_map(me->context, &params, &made.memh));
    return made;
}

/* Runs of puts and gets, which change their direction, their region, their buffer and whether they name its handle. They
 * have the effect of one after the other, with a fence only between a put and the next access to its slot. */
static void access_in_runs(rank_t *me, cache_t caches[2], local_t locals[2], unsigned *seed, unsigned *fences)
{
    static void *requests[ACCESSES];
    unsigned left = 0, choice = 0, slot = 0;
    for (size_t index = 0; index < ACCESSES; index++, left--, slot = (slot + 7) % SLOTS) {
        if (!left)
            left = 1 + rand_r(seed) % (rand_r(seed) % 4 ? 40 : 700), choice = rand_r(seed) >> 4, slot = (slot + SLOTS - 70) % SLOTS;
        cache_t *cache = &caches[choice & 1];
        local_t *local = &locals[choice >> 1 & 1];
        bool is_put = choice & 4, is_from_host = is_put && rand_r(seed) % 300 == 0;
        size_t size = 1 + rand_r(seed) % (is_from_host ? 64 : SLOT), at = slot * SLOT + rand_r(seed) % (SLOT - size + 1);
        unsigned char *own = (is_from_host ? local->image : local->at) + index * SLOT, *mirror = local->image + index * SLOT;
        ucp_request_param_t param = {.op_attr_mask = choice & 8 && !is_from_host ? UCP_OP_ATTR_FIELD_MEMH : 0, .memh = local->memh};
        if (cache->written[slot] > *fences) {
            OK(ucp_worker_fence(me->worker));
            ++*fences;
        }
        uint64_t address = cache->window.address + at;
        requests[index] = is_put ? ucp_put_nbx(EP, own, size, address, cache->window.rkey, &param)
                                 : ucp_get_nbx(EP, own, size, address, cache->window.rkey, &param);
        memcpy(is_put ? cache->image + at : mirror, is_put ? mirror : cache->image + at, size);
        cache->written[slot] = is_put ? *fences + 1 : 0;
    }
    DONE(ucp_ep_flush_nbx(EP, &plain));
    for (size_t index = 0; index < ACCESSES; index++) {
        CHECK(!UCS_PTR_IS_PTR(requests[index]) || ucp_request_check_status(requests[index]) == UCS_OK);
        DONE(requests[index]);
    }
}

static bool holds(const unsigned char *at, const unsigned char *image, size_t length)
{
    unsigned char *found = host_blank(length);
    copy(found, at, length);
    bool is_same = memcmp(found, image, length) == 0;
    release(found);
    return is_same;
}

SHARING_CASE(shared_gpu_runs_of_any_kind)
{
    static cache_t caches[2];
    for (int each = 0; each < 2; each++)
        caches[each] = (cache_t){open_window(me, SLOTS * SLOT, false, 0), host_blank(SLOTS * SLOT), {0}};
    exchange(me);
    if (me->rank == 1) {
        local_t locals[] = {new_local(me, 1), new_local(me, 2)};
        for (unsigned round = 0, seed = 18, fences = 0; round < 6; round++) {
            access_in_runs(me, caches, locals, &seed, &fences);
            CHECK(holds(locals[0].at, locals[0].image, ACCESSES * SLOT) && holds(locals[1].at, locals[1].image, ACCESSES * SLOT));
        }
        for (int each = 0; each < 2; each++) {
            DONE(start_access(me, false, locals[each].at, SLOTS * SLOT, &caches[each].window, 0));
            CHECK(holds(locals[each].at, caches[each].image, SLOTS * SLOT));
            OK(ucp_mem_unmap(me->context, locals[each].memh));
            release(locals[each].at), release(locals[each].image);
        }
    }
    for (int each = 0; each < 2; each++)
        close_window(me, &caches[each].window), release(caches[each].image);
}
