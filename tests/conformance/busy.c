/* Puts to a target that makes no call. They need a single-copy plugin or an RDMA device. */
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

#define BUSY_CASE(name, ...) CASE(name, .apart = true, .on_host = true, .by_name = true, __VA_ARGS__)

static void put(rank_t *me, const window_t *window, size_t offset, size_t size, uint64_t seed)
{
    unsigned char *data = filled(size, seed);
    DONE(ucp_put_nbx(EP, data, size, window->address + offset, window->rkey, &plain));
    release(data);
}

BUSY_CASE(busy_target_gets_flushed_puts)
{
    window_t window = open_window(me, 3 * MIB, false, 0);
    exchange(me);
    EACH_SIZE(size, 3 * MIB) {
        if (me->rank == 0) {
            pass_turn(me);
            idle_until_turn(me);
            VERIFY(window.local, size, size);
            /* What has been carried out must not be carried out again. */
            set_bytes(window.local, UNTOUCHED, size);
            linger(me);
            VERIFY_BLANK(window.local, size);
            continue;
        }
        idle_until_turn(me);
        for (int repeat = 0; repeat < (size < KIB ? 300 : 2); repeat++)
            put(me, &window, 0, size, size + 1);
        put(me, &window, 0, size, size);
        DONE(ucp_ep_flush_nbx(EP, &plain));
        pass_turn(me);
    }
    close_window(me, &window);
}

/* Once its put has ended, the initiator makes no call either. */
BUSY_CASE(busy_target_sees_data_and_then_a_flag)
{
    window_t heap = open_window(me, 8 + 6000, false, 0), allocated = open_window(me, 8, true, 0);
    exchange(me);
    for (uint64_t round = 1; round <= 20; round++) {
        window_t *flag = round % 2 ? &heap : &allocated;
        if (me->rank == 0) {
            pass_turn(me);
            while (__atomic_load_n((uint64_t *)flag->local, __ATOMIC_ACQUIRE) != round)
                usleep(50);
            VERIFY(heap.local + 8, 6000, round);
            continue;
        }
        idle_until_turn(me);
        put(me, &heap, 8, 6000, round);
        OK(ucp_worker_fence(me->worker));
        DONE(ucp_put_nbx(EP, &round, 8, flag->address, flag->rkey, &plain));
    }
    close_window(me, &heap);
    close_window(me, &allocated);
}

/* The target unmaps the region in the middle of a flood, and gives its addresses to other data. */
BUSY_CASE(busy_target_frees_memory_under_a_flood_of_puts, .stricter = true)
{
    enum { SIZE = 1 << 20, ROUNDS = 30 };
    const int protection = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    unsigned char *place = mmap(NULL, SIZE, protection, flags, -1, 0);
    exchange(me);
    for (int round = 0; round < ROUNDS; round++) {
        struct { uint64_t address; char key[512]; } told = {(uintptr_t)place, ""};
        if (me->rank == 0) {
            ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                           .address = place, .length = SIZE};
            ucp_mem_h memh;
            void *key;
            size_t length;
            OK(ucp_mem_map(me->context, &params, &memh));
            OK(ucp_rkey_pack(me->context, memh, &key, &length));
            memcpy(told.key, key, length);
            ucp_rkey_buffer_release(key);
            tell(me, 1, &told, sizeof(told));
            while (__atomic_load_n(place, __ATOMIC_RELAXED) != 1)
                usleep(10);
            usleep(37 * round);
            OK(ucp_mem_unmap(me->context, memh));
            CHECK(mmap(place, SIZE, protection, flags | MAP_FIXED, -1, 0) == place);
            usleep(2000);
            barrier(me);
            CHECK(!memchr(place, 1, SIZE));
            continue;
        }
        ucp_rkey_h key;
        ucs_status_t status = UCS_OK;
        hear(me, 0, &told, sizeof(told));
        OK(ucp_ep_rkey_unpack(EP, told.key, &key));
        memset(place, 1, SIZE);
        while (status == UCS_OK) {
            status = await(me, ucp_put_nbx(EP, place, round % 2 ? SIZE : 100, told.address, key, &plain));
            ucs_status_t flushed = await(me, ucp_ep_flush_nbx(EP, &plain));
            status = status ? status : flushed;
        }
        STATUS(status, UCS_ERR_INVALID_ADDR);
        ucp_rkey_destroy(key);
        barrier(me);
    }
    munmap(place, SIZE);
}

/* The target has seen the write and left, as for a barrier of another library. */
BUSY_CASE(busy_target_has_left_before_the_flush)
{
    window_t window = open_window(me, 8, false, 0);
    ucp_request_param_t wide = with_datatype(ucp_dt_make_contig(8));
    exchange(me);
    for (uint64_t round = 1, one = 1; round <= 6; round++) {
        if (me->rank == 0) {
            UNTIL(word_in(window.local) == round);
            pass_turn(me);
            idle_until_turn(me);
            continue;
        }
        DONE(round % 2 ? ucp_put_nbx(EP, &round, 8, window.address, window.rkey, &plain)
                       : ucp_atomic_op_nbx(EP, UCP_ATOMIC_OP_ADD, &one, 1, window.address, window.rkey, &wide));
        char token;
        hear(me, 0, &token, 1);
        DONE(ucp_ep_flush_nbx(EP, &plain));
        pass_turn(me);
    }
    close_window(me, &window);
}
