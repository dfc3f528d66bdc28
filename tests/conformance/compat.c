/* The calls that came before the _nbx family. */
#include "suite.h"

/* These callbacks have no argument of the caller's, and under --loopback both ranks share the counters. */
static int sends_ended, receives_ended;
static ucp_tag_recv_info_t last_info;
static size_t last_length;

static void sent(void *request UNUSED, ucs_status_t status)
{
    OK(status);
    sends_ended++;
}

static void received(void *request UNUSED, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    OK(status);
    last_info = *info;
    receives_ended++;
}

static void streamed(void *request UNUSED, ucs_status_t status, size_t length)
{
    OK(status);
    last_length = length;
}

/* Waits in the old way, and checks that `sent` ran if and only if there was a request. */
#define SENT(call)                                                    \
    do {                                                              \
        int before = sends_ended;                                     \
        void *request_ = (call);                                      \
        CHECK(!UCS_PTR_IS_ERR(request_));                             \
        if (request_) {                                               \
            UNTIL(ucp_request_is_completed(request_));                \
            ucp_request_release(request_);                            \
        }                                                             \
        EQUAL(sends_ended - before, request_ != NULL);                \
    } while (0)

#define BYTES ucp_dt_make_contig(1)

/* A receive of this family always returns a request and runs its callback, even if the message is there. */
CASE(compat_tag)
{
    EACH_SIZE(size, 2 * MIB) {
        for (int matched = 0; matched < 2; matched++) {
            unsigned char *data = me->rank == 1 ? filled(size, 8) : blank(size);
            if (me->rank == 1) {
                SENT((matched ? ucp_tag_send_sync_nb : ucp_tag_send_nb)(EP, data, size, BYTES, 8, sent));
            } else {
                ucp_tag_recv_info_t info;
                ucp_tag_message_h message;
                UNTIL((message = ucp_tag_probe_nb(me->worker, 8, EXACT, matched, &info)) != NULL);
                receives_ended = 0;
                void *request = matched ? ucp_tag_msg_recv_nb(me->worker, data, size, BYTES, message, received)
                                        : ucp_tag_recv_nb(me->worker, data, size, BYTES, 0, 0, received);
                CHECK(UCS_PTR_IS_PTR(request));
                info = (ucp_tag_recv_info_t){0};
                UNTIL(ucp_request_test(request, &info) == UCS_OK);
                ucp_request_release(request);
                EQUAL(receives_ended, 1);
                CHECK(info.sender_tag == 8 && info.length == size && last_info.length == size);
            }
            VERIFY(data, size, 8);
            release(data);
        }
    }
}

CASE(compat_tag_with_own_request)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(me->context, &attr));
    char *block = malloc(attr.request_size), *request = block + attr.request_size;
    EACH_SIZE(size, 2 * MIB) {
        unsigned char *data = me->rank == 1 ? filled(size, 8) : blank(size);
        if (me->rank == 1) {
            ucs_status_t status = ucp_tag_send_nbr(EP, data, size, BYTES, 8, request);
            while (status == UCS_INPROGRESS && (status = ucp_request_check_status(request)) == UCS_INPROGRESS)
                progress(me);
            OK(status);
        } else {
            ucp_tag_recv_info_t info;
            if (size % 2)
                UNTIL(ucp_tag_probe_nb(me->worker, 8, EXACT, 0, &info));
            info.length = SIZE_MAX;
            OK(ucp_tag_recv_nbr(me->worker, data, size, BYTES, 8, EXACT, request));
            UNTIL(ucp_tag_recv_request_test(request, &info) == UCS_OK);
            EQUAL(info.length, size);
        }
        VERIFY(data, size, 8);
        release(data);
    }
    free(block);
}

/* Unlike ucp_request_free, ucp_request_release leaves the callback in place. */
CASE(compat_released_request_keeps_its_callback, .ranks = 1)
{
    char room[8];
    ucp_request_release(ucp_tag_recv_nb(me->worker, room, 8, BYTES, 1, EXACT, received));
    send_pattern(me, EP, 8, 1);
    UNTIL(receives_ended);
    VERIFY(room, 8, 1);
}

/* MPI programs test a receive once after MPI_Ssend to their own rank. */
CASE(compat_receive_ends_before_its_own_sync_send, .ranks = 1)
{
    for (int round = 1; round <= 3; round++) {
        char room[8], data[8] = "";
        void *request = ucp_tag_recv_nb(me->worker, room, 8, BYTES, 1, EXACT, received);
        DONE(ucp_tag_send_sync_nbx(EP, data, 8, 1, &plain));
        EQUAL(receives_ended, round);
        ucp_request_free(request);
    }
}

CASE(compat_stream)
{
    EACH_SIZE(size, MIB) {
        unsigned char *data = me->rank == 1 ? filled(size + 1, 2) : blank(size + 1);
        if (me->rank == 1) {
            SENT(ucp_stream_send_nb(EP, data, size + 1, BYTES, sent, 0));
        } else {
            DONE(ucp_stream_recv_nb(EP, data, size + 1, BYTES, streamed, &last_length, UCP_STREAM_RECV_FLAG_WAITALL));
            EQUAL(last_length, size + 1);
        }
        VERIFY(data, size + 1, 2);
        release(data);
    }
}

static ucs_status_t handle(void *lengths, void *data, size_t length, ucp_ep_h reply_ep, unsigned flags UNUSED)
{
    CHECK(reply_ep != NULL);
    VERIFY(data, length, length);
    *(size_t *)lengths = length;
    return UCS_OK;
}

/* The old handler gets the payload itself, whatever its size. */
CASE(compat_active_message)
{
    size_t length = SIZE_MAX;
    if (me->rank == 0)
        OK(ucp_worker_set_am_handler(me->worker, 2, handle, &length, UCP_AM_FLAG_WHOLE_MSG));
    EACH_SIZE(size, 8 * MIB) {
        barrier(me);
        unsigned char *data = filled(size, size);
        if (me->rank == 1)
            SENT(ucp_am_send_nb(EP, 2, data, size, BYTES, sent, UCP_AM_SEND_REPLY));
        UNTIL(me->rank == 1 || length == size);
        release(data);
    }
}

static void put_and_get_three_ways(rank_t *me, window_t *window, size_t size)
{
    unsigned char *data = filled(size, 1), *back = blank(size);
    OK(ucp_put(EP, data, size, window->address, window->rkey));
    OK(ucp_ep_flush(EP));
    OK(ucp_get(EP, back, size, window->address, window->rkey));
    VERIFY(back, size, 1);

    fill(data, size, 2);
    CHECK(ucp_put_nbi(EP, data, size, window->address, window->rkey) >= UCS_OK);
    OK(ucp_worker_flush(me->worker));
    CHECK(ucp_get_nbi(EP, back, size, window->address, window->rkey) >= UCS_OK);
    SENT(ucp_ep_flush_nb(EP, 0, sent));
    VERIFY(back, size, 2);

    fill(data, size, 3);
    SENT(ucp_put_nb(EP, data, size, window->address, window->rkey, sent));
    SENT(ucp_worker_flush_nb(me->worker, 0, sent));
    SENT(ucp_get_nb(EP, back, size, window->address, window->rkey, sent));
    VERIFY(back, size, 3);
    release(data);
    release(back);
}

CASE(compat_put_and_get)
{
    window_t window = open_window(me, 2 * MIB, false, 0);
    EACH_SIZE(size, 2 * MIB)
        if (me->rank == 1)
            put_and_get_three_ways(me, &window, size);
    close_window(me, &window);
}

#define OLD_ATOMICS(bits)                                                                             \
    do {                                                                                              \
        uint##bits##_t old;                                                                           \
        OK(ucp_atomic_swap##bits(EP, 10, at, key, &old));                                             \
        OK(ucp_atomic_add##bits(EP, 5, at, key));                                                     \
        OK(ucp_ep_flush(EP));                                                                         \
        OK(ucp_atomic_fadd##bits(EP, -1, at, key, &old));                                             \
        EQUAL(old, 15);                                                                               \
        OK(ucp_atomic_cswap##bits(EP, 13, 99, at, key, &old));                                        \
        OK(ucp_atomic_cswap##bits(EP, 14, 0x0f, at, key, &old));                                      \
        EQUAL(old, 14);                                                                               \
        for (size_t step = 0; step < COUNT(posts); step++) {                                          \
            OK(ucp_atomic_post(EP, posts[step].op, posts[step].operand, bits / 8, at, key));          \
            OK(ucp_ep_flush(EP));                                                                     \
        }                                                                                             \
        for (size_t step = 0; step < COUNT(fetches); step++) {                                        \
            old = 0x77;                                                                               \
            SENT(ucp_atomic_fetch_nb(EP, fetches[step].op, fetches[step].operand, &old, bits / 8, at, \
                                     key, sent));                                                     \
            EQUAL(old, fetches[step].old);                                                            \
        }                                                                                             \
    } while (0)

CASE(compat_atomics)
{
    static const struct { ucp_atomic_post_op_t op; uint64_t operand; } posts[] = {
        {UCP_ATOMIC_POST_OP_ADD, 0x21}, {UCP_ATOMIC_POST_OP_OR, 0x17},
        {UCP_ATOMIC_POST_OP_AND, 0xf3}, {UCP_ATOMIC_POST_OP_XOR, 0x41}};
    static const struct { ucp_atomic_fetch_op_t op; uint64_t operand, old; } fetches[] = {
        {UCP_ATOMIC_FETCH_OP_FADD, 2, 0x72},    {UCP_ATOMIC_FETCH_OP_FOR, 0x0d, 0x74},
        {UCP_ATOMIC_FETCH_OP_FAND, 0x1e, 0x7d}, {UCP_ATOMIC_FETCH_OP_FXOR, 0x05, 0x1c},
        {UCP_ATOMIC_FETCH_OP_SWAP, 3, 0x19},    {UCP_ATOMIC_FETCH_OP_CSWAP, 3, 3},
        {UCP_ATOMIC_FETCH_OP_FADD, 0, 0x77}};
    window_t window = open_window(me, 8, false, 0);
    if (me->rank == 1) {
        uint64_t at = window.address;
        ucp_rkey_h key = window.rkey;
        OLD_ATOMICS(32);
        OLD_ATOMICS(64);
    }
    close_window(me, &window);
}

/* Like a rank of Open MPI, rank 0 makes progress only while a call of its own is under way. */
CASE(compat_waiting_on_own_memory_serves_peers, .apart = true, .stricter = true)
{
    window_t window = open_window(me, 8, false, 0);
    if (me->rank == 0)
        reach_own_window(me, &window);
    for (uint64_t round = 0, seen = 1; round < 2; round++) {
        barrier(me);
        if (me->rank == 1) {
            idle_until_turn(me);
            OK(ucp_put(EP, &round, 8, window.address, window.rkey));
            OK(ucp_ep_flush(EP));
            continue;
        }
        OK(ucp_ep_flush(me->eps[0]));
        pass_turn(me);
        while (word_in(window.local) != round)
            SENT(round ? ucp_ep_flush_nb(me->eps[0], 0, sent)
                       : ucp_atomic_fetch_nb(me->eps[0], UCP_ATOMIC_FETCH_OP_FADD, 0, &seen, 8, window.address,
                                             window.rkey, sent));
    }
    close_window(me, &window);
}

CASE(compat_address_and_closing, .ranks = 1, .unconnected = true)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(me->worker, &address, &length));
    params.address = address;
    for (int way = 0; way < 3; way++) {
        ucp_ep_h ep;
        OK(ucp_ep_create(me->worker, &params, &ep));
        send_pattern(me, ep, 20, way);
        if (way == 0)
            DONE(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH));
        else if (way == 1)
            DONE(ucp_disconnect_nb(ep));
        else
            ucp_ep_destroy(ep);
        receive_pattern(me, 20, way);
    }
    ucp_worker_release_address(me->worker, address);
}
