/* Endpoints that outlive a link. The cases run only by name, with a shell command that cuts one in CUT. */
#include <stdio.h>

#include "suite.h"

enum { DEPTH = 8, ROUNDS_BEFORE = 3, ROUNDS_AFTER = 3 };

static ucp_ep_params_t failing_over(rank_t *me)
{
    ucp_ep_params_t params = counting_failures(&me->failures[me->partner]);
    params.err_mode = UCP_ERR_HANDLING_MODE_FAILOVER;
    return params;
}

static size_t size_of(uint64_t number) { return capped((size_t[]){8, 3000, 70 * KIB, 1500 * KIB}[number % 4]); }

/* Messages of one tag both ways, and rank 1's puts, gets and additions. `cut` runs while all are under way. */
static void round_of_traffic(rank_t *me, window_t *window, uint64_t round, const char *cut)
{
    ucs_status_ptr_t requests[3 * DEPTH];
    unsigned char *sent[DEPTH], *got[DEPTH];
    const uint64_t one = 1, first = round * DEPTH;
    uint64_t old[DEPTH];
    size_t count = 0, length = window->length - sizeof(one);
    for (int i = 0; i < DEPTH; i++) {
        size_t size = size_of(first + i);
        got[i] = blank(size), sent[i] = filled(size, first + i);
        requests[count++] = ucp_tag_recv_nbx(me->worker, got[i], size, 1, EXACT, &plain);
        requests[count++] = ucp_tag_send_nbx(EP, sent[i], size, 1, &plain);
        ucp_request_param_t fetching = with_datatype(ucp_dt_make_contig(sizeof(one)));
        fetching.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        fetching.reply_buffer = &old[i];
        if (me->rank == 1)
            requests[count++] = ucp_atomic_op_nbx(EP, UCP_ATOMIC_OP_ADD, &one, 1, window->address, window->rkey, &fetching);
    }
    unsigned char *source = filled(length, round), *copy = blank(length);
    ucs_status_ptr_t put = me->rank ? ucp_put_nbx(EP, source, length, window->address + 8, window->rkey, &plain) : NULL;
    for (int i = 0; i < 20; i++)
        progress(me);
    if (cut)
        EQUAL(system(cut), 0);
    while (count > 0)
        DONE(requests[--count]);
    DONE(put);
    DONE(ucp_ep_flush_nbx(EP, &plain));
    for (int i = 0; i < DEPTH; i++) {
        VERIFY(got[i], size_of(first + i), first + i);
        if (me->rank == 1)
            EQUAL(old[i], first + i);
        release(got[i]), release(sent[i]);
    }
    if (me->rank == 1) {
        DONE(ucp_get_nbx(EP, copy, length, window->address + 8, window->rkey, &plain));
        VERIFY(copy, length, round);
    }
    release(source), release(copy);
}

static const char *device_in_use(rank_t *me)
{
    ucp_transport_entry_t entry;
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {&entry, 1, sizeof(entry)}};
    OK(ucp_ep_query(EP, &attr));
    return entry.device_name;
}

/* Rank 1 runs CUT with the name of its device in DEVICE. */
static void outlive(rank_t *me)
{
    window_t window = open_window(me, capped(2 * MIB), false, 0);
    if (me->rank == 0)
        set_bytes(window.local, 0, 8);
    barrier(me);
    for (uint64_t round = 0; round <= ROUNDS_BEFORE + ROUNDS_AFTER; round++) {
        bool is_due = me->rank == 1 && round == ROUNDS_BEFORE;
        if (is_due)
            setenv("DEVICE", device_in_use(me), 1);
        NOTE("round %d", (int)round);
        round_of_traffic(me, &window, round, is_due ? getenv("CUT") : NULL);
    }
    barrier(me);
    EQUAL(me->failures[me->partner], 0);
    if (me->rank == 1) {
        CHECK(strcmp(getenv("DEVICE"), device_in_use(me)) != 0);
        printf("from %s to %s\n", getenv("DEVICE"), device_in_use(me));
    }
    close_window(me, &window);
}

CASE(cut_link_by_address, .apart = true, .unconnected = true, .on_host = true, .by_name = true)
{
    EP = connect_worker(me, me->partner, me->worker, failing_over(me));
    outlive(me);
}

CASE(cut_link_by_listener, .apart = true, .unconnected = true, .on_host = true, .by_name = true)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    ucp_ep_params_t params = failing_over(me);
    if (me->rank == 0) {
        UNTIL(request);
        params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
        params.conn_request = request;
        OK(ucp_ep_create(me->worker, &params, &EP));
        ucp_listener_destroy(listener);
    } else {
        EP = dial(me->worker, &address, params);
    }
    outlive(me);
}
