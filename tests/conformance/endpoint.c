/* Closing endpoints, and peers that fail. */
#include <signal.h>
#include <unistd.h>

#include "suite.h"

CASE(close_finishes_what_is_outstanding, .apart = true)
{
    static const size_t sizes[] = {10, 5000, 90000, 3 * MIB, 10};
    unsigned char *buffers[COUNT(sizes)];
    void *requests[COUNT(sizes)];
    for (size_t index = 0; index < COUNT(sizes); index++) {
        size_t size = capped(sizes[index]);
        if (me->rank == 0)
            receive_pattern(me, size, index);
        else
            requests[index] = ucp_tag_send_nbx(EP, buffers[index] = filled(size, index), size, index, &plain);
    }
    if (me->rank == 0)
        return;
    /* A send that waits for its receive is the caller's to finish first. */
    DONE(requests[2]);
    DONE(requests[3]);
    requests[2] = requests[3] = NULL;
    DONE(ucp_ep_close_nbx(EP, &plain));
    EP = NULL;
    for (size_t index = 0; index < COUNT(sizes); index++) {
        DONE(requests[index]);
        release(buffers[index]);
    }
}

CASE(close_flushes_puts, .apart = true)
{
    size_t size = capped(3 * MIB);
    window_t window = open_window(me, size, false, 0);
    if (me->rank == 1) {
        unsigned char *data = filled(size, 1);
        DONE(ucp_put_nbx(EP, data, size, window.address, window.rkey, &plain));
        ucp_rkey_destroy(window.rkey);
        window.rkey = NULL;
        DONE(ucp_ep_close_nbx(EP, &plain));
        EP = NULL;
        release(data);
    }
    barrier(me);
    if (me->rank == 0)
        VERIFY(window.local, size, 1);
    close_window(me, &window);
}

/* MPICH closes its endpoints while the peer waits outside UCX. */
CASE(close_needs_no_call_by_the_peer, .apart = true, .stricter = true)
{
    if (me->rank == 1)
        send_pattern(me, EP, 100, 1);
    else
        receive_pattern(me, 100, 1);
    DONE(ucp_worker_flush_nbx(me->worker, &plain));
    barrier(me);
    if (me->rank == 0)
        idle_until_turn(me);
    DONE(ucp_ep_close_nbx(EP, &plain));
    EP = NULL;
    pass_turn(me);
    if (me->rank == 1)
        idle_until_turn(me);
}

CASE(close_and_connect_again, .apart = true, .unconnected = true)
{
    for (size_t round = 0; round < 20; round++) {
        ucp_ep_h ep = connect_worker(me, me->partner, me->worker, (ucp_ep_params_t){0});
        if (me->rank == (int)(round % 2))
            send_pattern(me, ep, round * 5000, round);
        else
            receive_pattern(me, round * 5000, round);
        barrier(me);
        DONE(ucp_ep_close_nbx(ep, &plain));
    }
}

CASE(failure_forced_close_cancels, .apart = true, .peer_errors = true, .stricter = true)
{
    size_t size = capped(4 * MIB);
    if (me->rank == 1) {
        send_pattern(me, EP, 8, 0);
        unsigned char *data = filled(size, 1);
        void *large = ucp_tag_send_sync_nbx(EP, data, size, 1, &plain);
        void *sync = ucp_tag_send_sync_nbx(EP, data, 8, 2, &plain);
        linger(me);
        OK(force_close(me, &EP));
        STATUS(await(me, large), UCS_ERR_CANCELED);
        STATUS(await(me, sync), UCS_ERR_CANCELED);
        EQUAL(me->failures[0], 0);
        release(data);
    } else {
        receive_pattern(me, 8, 0);
    }
    barrier(me);
    if (me->rank == 0)
        OK(force_close(me, &EP));
}

/* Traffic both ways, so that what follows meets a connection that is up. */
static void greet(rank_t *me)
{
    for (int rank = 1; rank < me->ranks; rank++) {
        if (me->rank == 0) {
            send_pattern(me, me->eps[rank], 8, 100);
            receive_pattern(me, 8, 100 + rank);
        } else if (me->rank == rank) {
            receive_pattern(me, 8, 100);
            send_pattern(me, EP, 8, 100 + rank);
        }
    }
    DONE(ucp_worker_flush_nbx(me->worker, &plain));
    barrier(me);
}

static void die_on_turn(rank_t *me)
{
    idle_until_turn(me);
    raise(SIGKILL);
}

static void bury_rank1(rank_t *me)
{
    UNTIL(me->failures[1]);
    CHECK(await(me, ucp_tag_send_nbx(EP, "x", 1, 1, &plain)) < 0);
    linger(me);
    EQUAL(me->failures[1], 1);
    OK(force_close(me, &EP));
}

CASE(failure_of_an_idle_peer, .ranks = 3, .peer_errors = true, .loses_rank1 = true)
{
    greet(me);
    if (me->rank == 1)
        die_on_turn(me);
    if (me->rank == 2) {
        receive_pattern(me, capped(MIB), 5);
        return;
    }
    pass_turn(me);
    bury_rank1(me);
    send_pattern(me, me->eps[2], capped(MIB), 5);
    EQUAL(me->failures[2], 0);
}

/* The child, a data loader say, outlives the case's verdict: it waits for rank 0 to exit. */
CASE(failure_of_a_peer_whose_child_lives, .peer_errors = true, .loses_rank1 = true, .stricter = true)
{
    char nothing;
    greet(me);
    if (me->rank == 1) {
        if (fork() == 0)
            _exit(recv(me->sockets[0], &nothing, 1, 0));
        raise(SIGKILL);
    }
    bury_rank1(me);
}

CASE(failure_ends_every_request, .peer_errors = true, .loses_rank1 = true)
{
    size_t size = capped(8 * MIB), length;
    greet(me);
    if (me->rank == 1) {
        pass_turn(me);
        die_on_turn(me);
    }
    idle_until_turn(me);
    unsigned char *data = filled(size, 1), room[8];
    ucp_request_param_t rendezvous = with_flags(UCP_AM_SEND_FLAG_RNDV);
    void *requests[] = {ucp_tag_send_sync_nbx(EP, data, size, 1, &plain), ucp_tag_send_sync_nbx(EP, data, 8, 2, &plain),
                        ucp_am_send_nbx(EP, 1, NULL, 0, data, size, &rendezvous),
                        ucp_stream_recv_nbx(EP, room, sizeof(room), &length, &plain)};
    linger(me);
    pass_turn(me);
    for (size_t index = 0; index < COUNT(requests); index++) {
        NOTE("request %zu", index);
        CHECK(await(me, requests[index]) < 0);
    }
    bury_rank1(me);
    release(data);
}

/* The receive has matched a message whose sender dies before the payload has come. */
CASE(failure_of_a_sender_in_mid_transfer, .peer_errors = true, .loses_rank1 = true, .stricter = true)
{
    size_t size = capped(32 * MIB);
    ucp_tag_recv_info_t info;
    unsigned char *data = filled(size, me->rank);
    greet(me);
    if (me->rank == 1) {
        CHECK(UCS_PTR_IS_PTR(ucp_tag_send_nbx(EP, data, size, 1, &plain)));
        linger(me);
        die_on_turn(me);
    }
    ucp_tag_message_h message;
    UNTIL((message = ucp_tag_probe_nb(me->worker, 1, EXACT, 1, &info)) != NULL);
    pass_turn(me);
    char end;
    EQUAL(recv(me->sockets[1], &end, 1, 0), 0);
    if (await(me, ucp_tag_msg_recv_nbx(me->worker, data, size, message, &plain)) == UCS_OK) {
        /* A GPU's memory can outlast its process. */
        CHECK(options.has_gpu);
        VERIFY(data, size, 1);
    }
    bury_rank1(me);
    release(data);
}

CASE(failure_without_a_handler, .loses_rank1 = true, .stricter = true)
{
    greet(me);
    if (me->rank == 1)
        die_on_turn(me);
    void *request = ucp_tag_send_sync_nbx(EP, "x", 1, 1, &plain);
    pass_turn(me);
    CHECK(await(me, request) < 0);
    OK(force_close(me, &EP));
}

/* NIXL takes any other status for a fault of its own. */
CASE(failure_of_a_peer_that_left_before_the_first_send, .unconnected = true, .apart = true)
{
    if (me->rank == 1) {
        ucp_worker_h leaving = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
        publish_address(me, 0, leaving);
        idle_until_turn(me);
        ucp_worker_destroy(leaving);
        pass_turn(me);
        return;
    }
    EP = connect_to_published(me, 1, me->worker, counting_failures(&me->failures[1]));
    pass_turn(me);
    idle_until_turn(me);
    ucs_status_t status = await(me, ucp_tag_send_sync_nbx(EP, "x", 1, 1, &plain));
    NOTE("%s", ucs_status_string(status));
    CHECK(status == UCS_ERR_ENDPOINT_TIMEOUT || status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_NOT_CONNECTED ||
          status == UCS_ERR_CANCELED);
    UNTIL(me->failures[1] == 1);
    force_close(me, &EP);
}
