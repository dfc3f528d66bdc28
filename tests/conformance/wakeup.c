/* Sleeping until something happens. A lost wake-up shows as a time-out. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "suite.h"

static bool readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, milliseconds) == 1;
}

void arm(ucp_worker_h worker)
{
    ucs_status_t status;
    while (ucp_worker_progress(worker) || (status = ucp_worker_arm(worker)) == UCS_ERR_BUSY)
        continue;
    OK(status);
}

ucs_status_t sleep_on(ucp_worker_h worker, int fd, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        if (ucp_worker_progress(worker) || ucp_request_check_status(request) != UCS_INPROGRESS)
            continue;
        ucs_status_t status = fd < 0 ? ucp_worker_wait(worker) : ucp_worker_arm(worker);
        CHECK(status == UCS_OK || status == UCS_ERR_BUSY);
        if (fd >= 0 && status == UCS_OK)
            readable(fd, -1);
    }
    ucs_status_t outcome = ucp_request_check_status(request);
    ucp_request_free(request);
    return outcome;
}

static void sleepy_ping_pong(rank_t *me, int fd)
{
    EACH_SIZE(size, 8 * MIB) {
        for (int round = 0; round < (size < 64 * KIB ? 20 : 2); round++) {
            bool sending = round % 2 == me->rank;
            unsigned char *data = sending ? filled(size, round) : blank(size);
            OK(sleep_on(me->worker, fd, sending ? ucp_tag_send_nbx(EP, data, size, 1, &plain)
                                                : ucp_tag_recv_nbx(me->worker, data, size, 1, EXACT, &plain)));
            VERIFY(data, size, round);
            release(data);
        }
    }
}

CASE(wakeup_by_descriptor, .features = WAKING, .apart = true)
{
    int fd;
    OK(ucp_worker_get_efd(me->worker, &fd));
    sleepy_ping_pong(me, fd);
}

CASE(wakeup_by_wait, .features = WAKING, .apart = true)
{
    sleepy_ping_pong(me, -1);
}

/* The sender sleeps on a full queue, and wakes when the receiver drains it. */
CASE(wakeup_when_room_returns, .features = WAKING, .apart = true)
{
    enum { MESSAGES = 4000, SIZE = 2000 };
    static void *requests[MESSAGES];
    unsigned char *data = filled(SIZE, 1);
    if (me->rank == 0) {
        idle_until_turn(me);
        usleep(20000);
    }
    for (size_t index = 0; index < MESSAGES; index++)
        requests[index] = me->rank == 1 ? ucp_tag_send_nbx(EP, data, SIZE, 1, &plain)
                                        : ucp_tag_recv_nbx(me->worker, data, SIZE, 1, EXACT, &plain);
    if (me->rank == 1)
        pass_turn(me);
    for (size_t index = 0; index < MESSAGES; index++)
        OK(sleep_on(me->worker, -1, requests[index]));
    release(data);
}

/* The receiver stays away until the sender is armed. */
CASE(wakeup_arms_on_a_full_queue, .features = WAKING, .apart = true, .stricter = true)
{
    enum { MESSAGES = 1000 };
    static void *requests[MESSAGES];
    uint64_t data = 0;
    exchange(me);
    barrier(me);
    if (me->rank == 0)
        idle_until_turn(me);
    for (size_t index = 0; index < MESSAGES; index++)
        requests[index] = me->rank == 1 ? ucp_tag_send_nbx(EP, &data, 8, 1, &plain)
                                        : ucp_tag_recv_nbx(me->worker, &data, 8, 1, EXACT, &plain);
    if (me->rank == 1) {
        arm(me->worker);
        pass_turn(me);
    }
    for (size_t index = 0; index < MESSAGES; index++)
        OK(sleep_on(me->worker, -1, requests[index]));
}

static void *signal_later(void *worker)
{
    usleep(10000);
    OK(ucp_worker_signal(worker));
    return NULL;
}

CASE(wakeup_by_signal, .features = WAKING, .ranks = 1, .unconnected = true)
{
    int fd;
    pthread_t thread;
    OK(ucp_worker_get_efd(me->worker, &fd));
    arm(me->worker);
    CHECK(!readable(fd, 5));
    OK(ucp_worker_signal(me->worker));
    CHECK(readable(fd, 0));
    STATUS(ucp_worker_arm(me->worker), UCS_ERR_BUSY);
    arm(me->worker);
    CHECK(!readable(fd, 0));

    CHECK(pthread_create(&thread, NULL, signal_later, me->worker) == 0);
    OK(ucp_worker_wait(me->worker));
    CHECK(pthread_join(thread, NULL) == 0);
}

/* UCXX's blocking mode goes to sleep after its last request has ended, and counts on this to go on. */
CASE(wakeup_at_each_keepalive_interval, .bare = true, .apart = true)
{
    int fd;
    setenv("UCX_KEEPALIVE_INTERVAL", "100ms", 1);
    me->context = new_context(WAKING);
    me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    EP = connect_worker(me, me->partner, me->worker, counting_failures(&me->failures[me->partner]));
    exchange(me);
    barrier(me);
    OK(ucp_worker_get_efd(me->worker, &fd));
    for (int beat = 0; beat < 4; beat++) {
        arm(me->worker);
        CHECK(readable(fd, 10000));
    }
}

CASE(wakeup_through_the_callers_epoll_set, .bare = true, .apart = true)
{
    struct epoll_event event;
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA,
                                  .event_fd = epoll_create1(0), .user_data = &event};
    me->context = new_context(WAKING);
    OK(ucp_worker_create(me->context, &params, &me->worker));
    EP = connect_worker(me, me->partner, me->worker, (ucp_ep_params_t){0});
    sleepy_ping_pong(me, params.event_fd);
    arm(me->worker);
    OK(ucp_worker_signal(me->worker));
    EQUAL(epoll_wait(params.event_fd, &event, 1, -1), 1);
    CHECK(event.data.ptr == &event);
}

CASE(wakeup_wait_for_memory)
{
    window_t window = open_window(me, 8, true, 0);
    uint64_t flag = 1;
    if (me->rank == 1)
        DONE(ucp_put_nbx(EP, &flag, 8, window.address, window.rkey, &plain));
    while (me->rank == 0 && word_in(window.local) != flag) {
        ucp_worker_wait_mem(me->worker, window.local);
        progress(me);
    }
    close_window(me, &window);
}

/* Rank 1 dials while rank 0 has no descriptor to accept with. */
CASE(wakeup_rests_without_descriptors, .features = WAKING, .apart = true, .unconnected = true, .by_name = true)
{
    if (me->rank == 1) {
        EP = connect_to_published(me, 0, me->worker, (ucp_ep_params_t){0});
        return send_pattern(me, EP, 20, 1);
    }
    int fd, spares[64], count = 0, wakes = 0;
    OK(ucp_worker_get_efd(me->worker, &fd));
    arm(me->worker);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){COUNT(spares), COUNT(spares)}) == 0);
    while ((spares[count] = dup(0)) >= 0)
        count++;
    publish_address(me, 1, me->worker);
    /* A slow machine only makes for fewer, and for less time on a core in any thread. */
    clock_t used = clock();
    for (time_t end = time(NULL) + 3; time(NULL) < end; wakes++) {
        arm(me->worker);
        readable(fd, 1000);
    }
    CHECK(wakes < 100 && clock() - used < CLOCKS_PER_SEC / 2);
    unsigned char *room = blank(20);
    void *request = ucp_tag_recv_nbx(me->worker, room, 20, 0, 0, &plain);
    arm(me->worker);
    while (count > 0)
        close(spares[--count]);
    CHECK(readable(fd, -1));
    OK(sleep_on(me->worker, fd, request));
    VERIFY(room, 20, 1);
    release(room);
}

static bool fires_within(ucp_worker_h worker, int milliseconds)
{
    struct pollfd events = {.events = POLLIN};
    OK(ucp_worker_get_efd(worker, &events.fd));
    return poll(&events, 1, milliseconds) == 1;
}

/* Another thread or task may be asleep on the descriptor, while this one makes the calls. */
CASE(wakeup_outlasts_the_progress_of_another_thread, .apart = true, .features = WAKING, .on_host = true, .stricter = true)
{
    exchange(me);
    for (int round = 0; round < 20; round++) {
        if (me->rank == 1) {
            idle_until_turn(me);
            send_pattern(me, EP, 8, round);
            continue;
        }
        arm(me->worker);
        pass_turn(me);
        receive_pattern(me, 8, round);
        linger(me);
        CHECK(fires_within(me->worker, 0));
    }
}

CASE(wakeup_by_a_short_send_to_itself, .ranks = 1, .features = WAKING | UCP_FEATURE_AM | UCP_FEATURE_STREAM,
     .on_host = true, .stricter = true)
{
    uint64_t word = 0;
    publish_address(me, 0, me->worker);
    ucp_ep_h ep = connect_to_published(me, 0, me->worker, (ucp_ep_params_t){0});
    for (int round = 0; round < 6; round++) {
        arm(me->worker);
        ucs_status_ptr_t request = round % 3 == 0   ? ucp_tag_send_nbx(ep, &word, 8, 1, &plain)
                                   : round % 3 == 1 ? ucp_stream_send_nbx(ep, &word, 8, &plain)
                                                    : ucp_am_send_nbx(ep, 1, NULL, 0, &word, 8, &plain);
        CHECK(fires_within(me->worker, 10000));
        DONE(request);
    }
    DONE(ucp_ep_close_nbx(ep, &plain));
}
