/* Put, get and mapped memory. Rank 1 works on a window of rank 0. */
#include <sys/mman.h>

#include <unistd.h>

#include "suite.h"

static void put_and_get(rank_t *me, bool allocated)
{
    enum { OFFSET = 13 };
    window_t window = open_window(me, capped(34 * MIB) + 2 * OFFSET, allocated, 0);
    EACH_SIZE(size, 34 * MIB) {
        unsigned char *data = me->rank == 1 ? filled(size, size) : NULL;
        if (me->rank == 1) {
            DONE(ucp_put_nbx(EP, data, size, window.address + OFFSET, window.rkey, &plain));
            set_bytes(data, 0, size);
            DONE(size % 2 ? ucp_ep_flush_nbx(EP, &plain) : ucp_worker_flush_nbx(me->worker, &plain));
        }
        barrier(me);
        if (me->rank == 0) {
            VERIFY_BLANK(window.local, OFFSET);
            VERIFY(window.local + OFFSET, size, size);
            VERIFY_BLANK(window.local + OFFSET + size, OFFSET);
            fill(window.local + OFFSET, size, ~size);
        }
        barrier(me);
        if (me->rank == 1) {
            DONE(ucp_get_nbx(EP, data, size, window.address + OFFSET, window.rkey, &plain));
            VERIFY(data, size, ~size);
            release(data);
        }
    }
    close_window(me, &window);
}

CASE(rma_mapped_memory)
{
    put_and_get(me, false);
}

CASE(rma_allocated_memory)
{
    put_and_get(me, true);
}

CASE(rma_many_in_flight)
{
    enum { PIECES = 3000, EACH = 211 };
    static void *requests[PIECES];
    for (int allocated = 0; allocated < 2; allocated++) {
        window_t window = open_window(me, PIECES * EACH, allocated, 0);
        if (me->rank == 1) {
            unsigned char *data = filled(PIECES * EACH, 1), *back = blank(PIECES * EACH);
            for (size_t at = 0; at < PIECES * EACH; at += EACH) {
                void *request = ucp_put_nbx(EP, data + at, EACH, window.address + at, window.rkey, &plain);
                CHECK(!UCS_PTR_IS_ERR(request));
                if (request)
                    ucp_request_free(request);
            }
            DONE(ucp_ep_flush_nbx(EP, &plain));
            for (size_t index = 0, at = 0; index < PIECES; index++, at += EACH)
                requests[index] = ucp_get_nbx(EP, back + at, EACH, window.address + at, window.rkey, &plain);
            DONE(ucp_worker_flush_nbx(me->worker, &plain));
            VERIFY(back, PIECES * EACH, 1);
            for (size_t index = 0; index < PIECES; index++)
                DONE(requests[index]);
            release(data);
            release(back);
        }
        close_window(me, &window);
    }
}

CASE(rma_callbacks)
{
    window_t window = open_window(me, MIB, false, 0);
    EACH_SIZE(size, MIB - 1) {
        if (me->rank == 0)
            break;
        outcome_t outcome;
        unsigned char *data = filled(size + 1, size), *back = blank(size + 1);
        ucp_request_param_t param = on_send(&outcome);
        OK(await_callback(me, ucp_put_nbx(EP, data, size + 1, window.address, window.rkey, &param), &outcome));
        param = on_send(&outcome);
        void *flush = ucp_ep_flush_nbx(EP, &param);
        if (flush)
            OK(await_callback(me, flush, &outcome));
        param = on_send(&outcome);
        OK(await_callback(me, ucp_get_nbx(EP, back, size + 1, window.address, window.rkey, &param), &outcome));
        VERIFY(back, size + 1, size);
        release(data);
        release(back);
    }
    close_window(me, &window);
}

/* Whoever sees the flag that was put after a fence also sees the data that was put before it. */
CASE(rma_fence)
{
    for (int allocated = 0; allocated < 2; allocated++) {
        window_t window = open_window(me, capped(2 * MIB) + 8, allocated, 0);
        EACH_SIZE(size, 2 * MIB) {
            uint64_t flag = size;
            if (me->rank == 0) {
                UNTIL(word_in(window.local) == flag);
                VERIFY(window.local + 8, size, size);
            } else {
                unsigned char *data = filled(size, size);
                void *put = ucp_put_nbx(EP, data, size, window.address + 8, window.rkey, &plain);
                OK(ucp_worker_fence(me->worker));
                DONE(ucp_put_nbx(EP, &flag, 8, window.address, window.rkey, &plain));
                DONE(put);
                release(data);
            }
            barrier(me);
        }
        close_window(me, &window);
    }
}

/* Open MPI swaps values with a get and a put, and no fence between them. */
CASE(rma_put_does_not_overtake_a_get, .stricter = true)
{
    window_t window = open_window(me, 2 * MIB, false, 0);
    EACH_SIZE(size, 2 * MIB) {
        if (me->rank == 0)
            fill(window.local, size, 1);
        barrier(me);
        if (me->rank == 1) {
            unsigned char *old = blank(size), *new = filled(size, 2);
            void *get = ucp_get_nbx(EP, old, size, window.address, window.rkey, &plain);
            DONE(ucp_put_nbx(EP, new + size / 2, size - size / 2, window.address + size / 2, window.rkey, &plain));
            DONE(get);
            DONE(ucp_ep_flush_nbx(EP, &plain));
            VERIFY(old, size, 1);
            release(old);
            release(new);
        }
        barrier(me);
    }
    close_window(me, &window);
}

CASE(rma_direct_pointer, .on_host = true)
{
    window_t window = open_window(me, 100000, true, 0);
    ucs_status_t status = UCS_OK;
    if (me->rank == 1) {
        void *direct;
        status = ucp_rkey_ptr(window.rkey, window.address + 1000, &direct);
        if (uses_transport(EP, "posix") || uses_transport(EP, "sysv"))
            OK(status);
        if (status == UCS_OK)
            fill(direct, 99000, 3);
        else
            STATUS(status, UCS_ERR_UNREACHABLE);
        tell(me, 0, &status, sizeof(status));
    } else {
        hear(me, 1, &status, sizeof(status));
        VERIFY_BLANK(window.local, status == UCS_OK ? 1000 : 100000);
        VERIFY(window.local + 1000, status == UCS_OK ? 99000 : 0, 3);
    }
    close_window(me, &window);
}

CASE(rma_key_comparison)
{
    window_t first = open_window(me, 4096, true, 0), second = open_window(me, 4096, true, 0);
    if (me->rank == 1) {
        ucp_rkey_compare_params_t params = {0};
        int same, forwards, backwards;
        OK(ucp_rkey_compare(me->worker, first.rkey, first.rkey, &params, &same));
        OK(ucp_rkey_compare(me->worker, first.rkey, second.rkey, &params, &forwards));
        OK(ucp_rkey_compare(me->worker, second.rkey, first.rkey, &params, &backwards));
        EQUAL(same, 0);
        CHECK((forwards < 0) == (backwards > 0) && (forwards > 0) == (backwards < 0));
    }
    close_window(me, &first);
    close_window(me, &second);
}

CASE(rma_query_and_advice, .ranks = 1, .on_host = true)
{
    window_t window = open_window(me, 300001, true, 0);
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE};
    OK(ucp_mem_query(window.memh, &attr));
    CHECK(attr.length >= 300001);
    EQUAL(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    ucp_mem_advise_params_t advice = {.field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                                    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH | UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                      .address = window.local + 100, .length = 200000, .advice = UCP_MADV_WILLNEED};
    OK(ucp_mem_advise(me->context, window.memh, &advice));
    advice.length = attr.length;
    STATUS(ucp_mem_advise(me->context, window.memh, &advice), UCS_ERR_INVALID_PARAM);
    VERIFY_BLANK(window.local, 300001);
    close_window(me, &window);
}

CASE(rma_fixed_address, .ranks = 1)
{
    /* The middle of a wide hole, since the library's own mappings may land at its ends. */
    char *hole = mmap(NULL, 512 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *place = hole + 256 * MIB;
    CHECK(hole != MAP_FAILED && munmap(hole, 512 * MIB) == 0);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = place, .length = MIB,
                                   .flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED | UCP_MEM_MAP_NONBLOCK};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_h memh;
    OK(ucp_mem_map(me->context, &params, &memh));
    OK(ucp_mem_query(memh, &attr));
    CHECK(attr.address == place);
    fill(place, MIB, 1);
    OK(ucp_mem_unmap(me->context, memh));
}

CASE(rma_key_from_memh_pack, .ranks = 1, .stricter = true)
{
    window_t window = open_window(me, 8, false, 0);
    uint64_t value = 0;
    void *key;
    size_t length;
    OK(ucp_memh_pack(window.memh, &(ucp_memh_pack_params_t){0}, &key, &length));
    OK(ucp_ep_rkey_unpack(EP, key, &window.rkey));
    ucp_memh_buffer_release(key, &(ucp_memh_buffer_release_params_t){0});
    DONE(ucp_get_nbx(EP, &value, 8, window.address, window.rkey, &plain));
    VERIFY_BLANK(&value, 8);
    close_window(me, &window);
}

/* MPI makes windows of no bytes, and unpacks their keys. */
CASE(rma_empty_window)
{
    for (int allocated = 0; allocated < 2; allocated++) {
        window_t window = open_window(me, 0, allocated, 0);
        if (me->rank == 1)
            DONE(ucp_put_nbx(EP, NULL, 0, window.address, window.rkey, &plain));
        close_window(me, &window);
    }
}

/* The first error of an operation and the flush behind it. */
static ucs_status_t flushed(rank_t *me, ucs_status_ptr_t operation)
{
    ucs_status_t status = await(me, operation), flush = await(me, ucp_ep_flush_nbx(EP, &plain));
    return status != UCS_OK ? status : flush;
}

CASE(rma_outside_the_window, .stricter = true)
{
    enum { LENGTH = 70000 };
    static const struct { int64_t offset; size_t length; } strays[] = {
        {LENGTH, 1}, {LENGTH - 7, 8}, {-1, 8}, {1, LENGTH}, {INT64_MAX, 8}};
    window_t window = open_window(me, LENGTH, false, 0);
    unsigned char *data = filled(LENGTH, 1);
    for (size_t index = 0; me->rank == 1 && index < COUNT(strays); index++) {
        uint64_t address = window.address + strays[index].offset;
        CHECK(flushed(me, ucp_put_nbx(EP, data, strays[index].length, address, window.rkey, &plain)) < 0);
        CHECK(flushed(me, ucp_get_nbx(EP, data, strays[index].length, address, window.rkey, &plain)) < 0);
    }
    barrier(me);
    VERIFY(data, LENGTH, 1);
    if (me->rank == 0)
        VERIFY_BLANK(window.local, LENGTH + 64);
    release(data);
    close_window(me, &window);
}

CASE(rma_without_the_right, .stricter = true)
{
    const unsigned local = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
    window_t window = open_window(me, 64, false, local | UCP_MEM_MAP_PROT_REMOTE_READ);
    if (me->rank == 1) {
        uint64_t value = 0;
        CHECK(flushed(me, ucp_put_nbx(EP, &value, 8, window.address, window.rkey, &plain)) < 0);
        DONE(ucp_get_nbx(EP, &value, 8, window.address, window.rkey, &plain));
        VERIFY_BLANK(&value, 8);
    }
    close_window(me, &window);
}

static void after_release(rank_t *me, size_t size)
{
    window_t window = open_window(me, size, false, 0);
    unsigned char *data = filled(size, 1);
    barrier(me);
    if (me->rank == 0) {
        OK(ucp_mem_unmap(me->context, window.memh));
        window.memh = NULL;
    }
    barrier(me);
    if (me->rank == 1) {
        CHECK(flushed(me, ucp_put_nbx(EP, data, size, window.address, window.rkey, &plain)) < 0);
        CHECK(flushed(me, ucp_get_nbx(EP, data, size, window.address, window.rkey, &plain)) < 0);
    }
    barrier(me);
    if (me->rank == 0)
        VERIFY_BLANK(window.local, size);
    release(data);
    close_window(me, &window);
}

CASE(rma_after_release, .stricter = true)
{
    after_release(me, 8);
    after_release(me, capped(MIB));
}

/* More than one system call reads. In the second round the owner is away, and in the third one region has gone. */
CASE(rma_burst_of_scattered_gets, .apart = true, .on_host = true, .stricter = true)
{
    enum { COUNT = 1500, BLOCKS = 16, DOOMED = 777 };
    size_t block = capped(20000);
    window_t window = open_window(me, BLOCKS * block, false, 0), gone = open_window(me, block, false, 0);
    for (size_t i = 0; me->rank == 0 && i < BLOCKS; i++)
        fill(window.local + i * block, block, i);
    for (int round = 0; round < 3; round++) {
        if (me->rank == 0 && round == 2) {
            OK(ucp_mem_unmap(me->context, gone.memh));
            gone.memh = NULL;
        }
        barrier(me);
        if (me->rank == 0) {
            usleep(round ? 50000 : 0);
        } else {
            ucs_status_ptr_t requests[COUNT];
            unsigned char *rooms[COUNT];
            ucp_transport_entry_t way;
            ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {&way, 1, sizeof(way)}};
            OK(ucp_ep_query(EP, &attr));
            /* A card ends its whole lane with the bad one. */
            bool may_fail = round == 2 && (strchr(way.transport_name, '_') || !strcmp(way.transport_name, "srd"));
            for (size_t i = 0; i < COUNT; i++) {
                window_t *from = round == 2 && i == DOOMED ? &gone : &window;
                size_t size = i % 5 ? block : 1 + i % block, offset = from == &gone ? 0 : i * 7 % BLOCKS * block;
                requests[i] = ucp_get_nbx(EP, rooms[i] = blank(size), size, from->address + offset, from->rkey, &plain);
            }
            for (size_t i = 0; i < COUNT; i++) {
                ucs_status_t status = await(me, requests[i]);
                if (round == 2 && i == DOOMED) {
                    CHECK(status < 0);
                } else if (status == UCS_OK || !may_fail) {
                    OK(status);
                    VERIFY(rooms[i], i % 5 ? block : 1 + i % block, i * 7 % BLOCKS);
                }
                release(rooms[i]);
            }
        }
        barrier(me);
    }
    close_window(me, &window);
    close_window(me, &gone);
}

static void progress_rarely(rank_t *me, int calls)
{
    for (; calls > 0; calls--, usleep(1500))
        progress(me);
}

/* The answer starts to arrive just as the reader loses patience, and reads for itself where it can. */
CASE(rma_get_answered_late, .apart = true, .on_host = true)
{
    size_t size = capped(60000);
    window_t window = open_window(me, size, false, 0);
    if (me->rank == 0)
        fill(window.local, size, 1);
    for (int calls = 0; calls < 3; calls++) {
        exchange(me);
        barrier(me);
        if (me->rank == 0) {
            idle_until_turn(me);
            linger(me);
            pass_turn(me);
            continue;
        }
        unsigned char *room = blank(size);
        progress_rarely(me, 34);
        void *request = ucp_get_nbx(EP, room, size, window.address, window.rkey, &plain);
        progress_rarely(me, calls);
        pass_turn(me);
        idle_until_turn(me);
        DONE(request);
        VERIFY(room, size, 1);
        release(room);
    }
    exchange(me);
    close_window(me, &window);
}

/* NIXL takes any other status for a fault of its own. */
CASE(rma_unmapped_by_a_peer_whose_errors_are_handled, .peer_errors = true, .apart = true, .stricter = true)
{
    for (int allocated = 0; allocated < 2; allocated++) {
        window_t window = open_window(me, 5000, allocated, 0);
        barrier(me);
        if (me->rank == 0) {
            OK(ucp_mem_unmap(me->context, window.memh));
            window.memh = NULL;
        }
        barrier(me);
        if (me->rank == 1) {
            outcome_t outcome;
            ucp_request_param_t param = on_send(&outcome);
            unsigned char *data = blank(5000);
            void *request = ucp_get_nbx(EP, data, 5000, window.address, window.rkey, &param);
            STATUS(await_callback(me, request, &outcome), UCS_ERR_CONNECTION_RESET);
            ucs_status_t put = await(me, ucp_put_nbx(EP, data, 5000, window.address, window.rkey, &plain));
            STATUS(put ? put : await(me, ucp_ep_flush_nbx(EP, &plain)), UCS_ERR_CONNECTION_RESET);
            release(data);
        }
        close_window(me, &window);
    }
}

/* UCXX asks such a request for its attributes. */
CASE(rma_get_calls_back_where_errors_are_handled, .peer_errors = true, .threads = UCS_THREAD_MODE_MULTI, .stricter = true)
{
    window_t window = open_window(me, 8, true, 0);
    if (me->rank == 1) {
        outcome_t outcome;
        uint64_t value = 0;
        ucp_request_param_t param = on_send(&outcome);
        param.op_attr_mask &= ~UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        void *request = ucp_get_nbx(EP, &value, 8, window.address, window.rkey, &param);
        EQUAL(outcome.calls, 0);
        OK(await_callback(me, request, &outcome));
        VERIFY_BLANK(&value, 8);
    }
    close_window(me, &window);
}
