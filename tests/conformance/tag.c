/* Tagged messages. Rank 1 sends and rank 0 receives, unless a case says otherwise. */
#include "suite.h"

CASE(tag_expected)
{
    EACH_SIZE(size, 64 * MIB) {
        if (me->rank == 1) {
            barrier(me);
            send_pattern(me, EP, size, size);
            continue;
        }
        outcome_t outcome;
        ucp_request_param_t param = on_tag(&outcome);
        unsigned char *room = blank(size);
        void *request = ucp_tag_recv_nbx(me->worker, room, size, size, EXACT, &param);
        STATUS(ucp_request_check_status(request), UCS_INPROGRESS);
        barrier(me);
        OK(await_callback(me, request, &outcome));
        EQUAL(outcome.info.length, size);
        VERIFY(room, size, size);
        release(room);
    }
}

CASE(tag_unexpected)
{
    EACH_SIZE(size, 64 * MIB) {
        ucp_tag_recv_info_t info;
        if (me->rank == 1) {
            send_pattern(me, EP, size, size);
            continue;
        }
        UNTIL(ucp_tag_probe_nb(me->worker, size, EXACT, 0, &info));
        EQUAL(info.length, size);
        receive_pattern(me, size, size);
    }
}

static void transfer(rank_t *me, size_t size)
{
    NOTE("size %zu", size);
    if (me->rank == 1)
        send_pattern(me, EP, size, size);
    else
        receive_pattern(me, size, size);
}

CASE(tag_every_small_size_and_boundary)
{
    for (size_t size = 0; size <= 600; size++)
        transfer(me, size);
    for (size_t power = KIB; power <= capped(MIB); power *= 2)
        for (size_t size = power - 72; size <= power + 8; size += power <= 16 * KIB ? 1 : 8)
            transfer(me, size);
}

CASE(tag_64_mib)
{
    transfer(me, capped(64 * MIB));
}

CASE(tag_both_directions_at_once)
{
    EACH_SIZE(size, 8 * MIB) {
        unsigned char *data = filled(size, me->rank);
        void *send = ucp_tag_send_nbx(EP, data, size, me->rank, &plain);
        receive_pattern(me, size, me->partner);
        DONE(send);
        release(data);
    }
}

CASE(tag_many_senders, .ranks = 4)
{
    EACH_SIZE(size, 2 * MIB) {
        if (me->rank != 0)
            send_pattern(me, EP, size, me->rank);
        for (int rank = me->ranks - 1; me->rank == 0 && rank > 0; rank--)
            receive_pattern(me, size, rank);
    }
}

/* Sizes that make consecutive messages take different protocols. */
static size_t mixed_size(size_t index)
{
    static const size_t sizes[] = {300000, 8, 20000, 0, 70000, 100, 3000, 1};
    return capped(sizes[index % COUNT(sizes)]);
}

static void keeps_order(rank_t *me, bool receives_first)
{
    enum { MESSAGES = 120 };
    unsigned char *buffers[MESSAGES];
    void *requests[MESSAGES];
    if (me->rank == receives_first)
        barrier(me);
    for (size_t index = 0; index < MESSAGES; index++) {
        size_t size = mixed_size(index);
        buffers[index] = me->rank == 1 ? filled(size, index) : blank(size);
        requests[index] = me->rank == 1
                              ? ucp_tag_send_nbx(EP, buffers[index], size, 7, &plain)
                              : ucp_tag_recv_nbx(me->worker, buffers[index], size, 7, index % 3 ? EXACT : 0, &plain);
    }
    if (me->rank != receives_first) {
        linger(me);
        barrier(me);
    }
    for (size_t index = 0; index < MESSAGES; index++) {
        DONE(requests[index]);
        VERIFY(buffers[index], mixed_size(index), index);
        release(buffers[index]);
    }
}

CASE(tag_order_of_expected_messages)
{
    keeps_order(me, true);
}

CASE(tag_order_of_unexpected_messages)
{
    keeps_order(me, false);
}

/* A message goes to the oldest receive that it matches, whatever the masks are. */
CASE(tag_masks_of_posted_receives)
{
    static const struct { ucp_tag_t tag, mask, gets; } receives[] = {
        {0x1200, 0xff00, 0x1234}, {0x1234, EXACT, 0x1234},          {0xff34, 0x00ff, 0x5634},
        {0x9999, 0, 0x1234},      {1ull << 63, 1ull << 63, EXACT}, {0x1234, EXACT, 0x1234}};
    static const uint64_t order[] = {0, 1, 2, 3, 5, 4};
    uint64_t values[COUNT(receives)];
    outcome_t outcomes[COUNT(receives)];
    void *requests[COUNT(receives)];
    for (size_t index = 0; me->rank == 0 && index < COUNT(receives); index++) {
        ucp_request_param_t param = on_tag(&outcomes[index]);
        requests[index] =
            ucp_tag_recv_nbx(me->worker, &values[index], 8, receives[index].tag, receives[index].mask, &param);
    }
    barrier(me);
    for (size_t index = 0; index < COUNT(receives); index++) {
        if (me->rank == 1) {
            DONE(ucp_tag_send_nbx(EP, &order[index], 8, receives[order[index]].gets, &plain));
            continue;
        }
        OK(await_callback(me, requests[index], &outcomes[index]));
        EQUAL(outcomes[index].info.sender_tag, receives[index].gets);
        EQUAL(values[index], index);
    }
}

/* A receive takes the oldest message that it matches, and leaves the others in order. */
CASE(tag_masks_over_unexpected_messages)
{
    static const ucp_tag_t sent[] = {0x11, 0x21, 0x12, 0x22, 0x11, 0x33};
    static const struct { ucp_tag_t tag, mask; uint64_t gets; } receives[] = {
        {0x02, 0x0f, 2}, {0x20, 0xf0, 1}, {0x11, EXACT, 0}, {0, 0, 3}, {0x01, 0x0f, 4}, {0, 0, 5}};
    ucp_tag_recv_info_t info;
    if (me->rank == 0)
        UNTIL(ucp_tag_probe_nb(me->worker, 0x33, EXACT, 0, &info));
    for (uint64_t index = 0, value; index < COUNT(sent); index++) {
        if (me->rank == 1) {
            DONE(ucp_tag_send_nbx(EP, &index, 8, sent[index], &plain));
            continue;
        }
        DONE(ucp_tag_recv_nbx(me->worker, &value, 8, receives[index].tag, receives[index].mask, &plain));
        EQUAL(value, receives[index].gets);
    }
}

/* Far more than any queue holds, sent while the receiver is away; the last one is wanted first. */
CASE(tag_flood)
{
    enum { MESSAGES = 30000 };
    if (me->rank == 0) {
        idle_until_turn(me);
        receive_pattern(me, 5, MESSAGES);
        for (uint64_t index = 0, value; index < MESSAGES; index++) {
            DONE(ucp_tag_recv_nbx(me->worker, &value, 8, 0, 0, &plain));
            EQUAL(value, index);
        }
        return;
    }
    static uint64_t values[MESSAGES];
    static void *requests[MESSAGES];
    for (uint64_t index = 0; index < MESSAGES; index++) {
        values[index] = index;
        requests[index] = ucp_tag_send_nbx(EP, &values[index], 8, index, &plain);
    }
    pass_turn(me);
    send_pattern(me, EP, 5, MESSAGES);
    for (size_t index = 0; index < MESSAGES; index++)
        DONE(requests[index]);
}

CASE(tag_sync_waits_for_the_match)
{
    EACH_SIZE(size, 2 * MIB) {
        if (me->rank == 0) {
            ucp_tag_recv_info_t info;
            UNTIL(ucp_tag_probe_nb(me->worker, 3, EXACT, 0, &info));
            barrier(me);
            receive_pattern(me, size, 3);
            continue;
        }
        unsigned char *data = filled(size, 3);
        void *request = ucp_tag_send_sync_nbx(EP, data, size, 3, &plain);
        CHECK(UCS_PTR_IS_PTR(request));
        linger(me);
        STATUS(ucp_request_check_status(request), UCS_INPROGRESS);
        barrier(me);
        DONE(request);
        release(data);
    }
}

CASE(tag_probe_and_matched_receive)
{
    EACH_SIZE(size, 8 * MIB) {
        if (me->rank == 1) {
            unsigned char *data = filled(size, 1);
            void *first = ucp_tag_send_sync_nbx(EP, data, size, 0x501, &plain);
            send_pattern(me, EP, 10, 0x501);
            DONE(first);
            release(data);
            barrier(me);
            continue;
        }
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        UNTIL(ucp_tag_probe_nb(me->worker, 0x500, 0xf00, 0, &info));
        CHECK(ucp_tag_probe_nb(me->worker, 0x600, 0xf00, 0, &info) == NULL);
        CHECK((message = ucp_tag_probe_nb(me->worker, 0, 0, 1, &info)) != NULL);
        EQUAL(info.sender_tag, 0x501);
        EQUAL(info.length, size);
        receive_pattern(me, 10, 0x501); /* the removed message no longer matches */

        outcome_t outcome;
        ucp_request_param_t param = on_tag(&outcome);
        unsigned char *room = blank(size);
        OK(await_callback(me, ucp_tag_msg_recv_nbx(me->worker, room, size, message, &param), &outcome));
        EQUAL(outcome.info.length, size);
        VERIFY(room, size, 1);
        release(room);
        barrier(me);
    }
}

CASE(tag_truncation)
{
    EACH_SIZE(size, 8 * MIB) {
        for (int expected = 0; expected < 2; expected++) {
            if (me->rank == 1) {
                barrier(me);
                send_pattern(me, EP, 2 * size + 1, 1);
                send_pattern(me, EP, 40, 1);
                continue;
            }
            ucp_tag_recv_info_t info;
            unsigned char *room = blank(size);
            void *request = expected ? ucp_tag_recv_nbx(me->worker, room, size, 1, EXACT, &plain) : NULL;
            barrier(me);
            if (!expected) {
                UNTIL(ucp_tag_probe_nb(me->worker, 1, EXACT, 0, &info));
                request = ucp_tag_recv_nbx(me->worker, room, size, 1, EXACT, &plain);
            }
            STATUS(await(me, request), UCS_ERR_MESSAGE_TRUNCATED);
            receive_pattern(me, 40, 1);
            release(room);
        }
    }
}

CASE(tag_cancel)
{
    if (me->rank == 1) {
        barrier(me);
        send_pattern(me, EP, 50, 9);
        send_pattern(me, EP, 50, 10);
        return;
    }
    outcome_t outcome;
    unsigned char *room = blank(50);
    for (int wildcard = 0; wildcard < 2; wildcard++) {
        ucp_request_param_t param = on_tag(&outcome);
        void *request = ucp_tag_recv_nbx(me->worker, room, 50, 9, wildcard ? 0 : EXACT, &param);
        ucp_request_cancel(me->worker, request);
        STATUS(await_callback(me, request, &outcome), UCS_ERR_CANCELED);
    }
    barrier(me);
    receive_pattern(me, 50, 9);
    VERIFY_BLANK(room, 50);

    /* Too late: the receive has ended. */
    ucp_request_param_t param = on_tag(&outcome);
    void *request = ucp_tag_recv_nbx(me->worker, room, 50, 10, EXACT, &param);
    UNTIL(outcome.calls);
    ucp_request_cancel(me->worker, request);
    OK(await_callback(me, request, &outcome));
    VERIFY(room, 50, 10);
    release(room);
}

CASE(tag_null_buffer_of_no_bytes)
{
    DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, NULL, 0, 1, &plain)
                       : ucp_tag_recv_nbx(me->worker, NULL, 0, 1, EXACT, &plain));
}

/* A short first message needs no call by its receiver, and no further call by its sender. */
CASE(tag_first_send_needs_nobody, .apart = true, .stricter = true, .on_host = true)
{
    if (me->rank == 0) {
        idle_until_turn(me);
        for (int index = 0; index < 20; index++)
            receive_pattern(me, 30, 1);
        pass_turn(me);
        return;
    }
    unsigned char *data = filled(30, 1);
    void *burst[19];
    DONE(ucp_tag_send_nbx(EP, data, 30, 1, &plain));
    for (size_t index = 0; index < COUNT(burst); index++)
        burst[index] = ucp_tag_send_nbx(EP, data, 30, 1, &plain);
    pass_turn(me);
    idle_until_turn(me);
    for (size_t index = 0; index < COUNT(burst); index++)
        DONE(burst[index]);
    release(data);
}
