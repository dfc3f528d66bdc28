/* The thread modes. */
#include <pthread.h>
#include <unistd.h>

#include "suite.h"

enum { THREADS = 4 };

typedef struct {
    rank_t me;
    size_t index;
} thread_t;

/* Each thread exchanges messages under a tag of its own with its twin in the other rank. */
static void *converse(void *arg)
{
    thread_t *thread = arg;
    rank_t *me = &thread->me;
    for (int round = 0; round < 3; round++) {
        EACH_SIZE(size, 300 * KIB) {
            ucp_tag_t tag = thread->index * 2 + me->rank;
            unsigned char *data = filled(size, tag), *room = blank(size);
            void *send = ucp_tag_send_nbx(EP, data, size, tag, &plain);
            DONE(ucp_tag_recv_nbx(me->worker, room, size, tag ^ 1, EXACT, &plain));
            DONE(send);
            VERIFY(room, size, tag ^ 1);
            release(data);
            release(room);
        }
    }
    return NULL;
}

static void run_threads(thread_t *threads, size_t count, void *(*body)(void *))
{
    pthread_t ids[THREADS];
    for (size_t index = 0; index < count; index++)
        CHECK(pthread_create(&ids[index], NULL, body, &threads[index]) == 0);
    for (size_t index = 0; index < count; index++)
        CHECK(pthread_join(ids[index], NULL) == 0);
}

static ucs_thread_mode_t mode_of(ucp_worker_h worker)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    OK(ucp_worker_query(worker, &attr));
    return attr.thread_mode;
}

CASE(thread_multi, .threads = UCS_THREAD_MODE_MULTI, .apart = true)
{
    thread_t threads[THREADS];
    EQUAL(mode_of(me->worker), UCS_THREAD_MODE_MULTI);
    for (size_t index = 0; index < THREADS; index++)
        threads[index] = (thread_t){*me, index};
    run_threads(threads, THREADS, converse);
}

CASE(thread_serialized, .threads = UCS_THREAD_MODE_SERIALIZED, .apart = true)
{
    EQUAL(mode_of(me->worker), UCS_THREAD_MODE_SERIALIZED);
    for (size_t index = 0; index < 2; index++)
        run_threads(&(thread_t){*me, index}, 1, converse);
}

static void *converse_and_map(void *arg)
{
    rank_t *me = &((thread_t *)arg)->me;
    converse(arg);
    /* Maps and unmaps through the shared context while other threads do. */
    for (int round = 0; round < 50; round++) {
        rank_t lone = {.ranks = 1, .context = me->context, .worker = me->worker};
        window_t window = open_window(&lone, 5000, round % 2, 0);
        close_window(&lone, &window);
    }
    return NULL;
}

CASE(thread_workers_share_a_context, .bare = true, .apart = true)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA, .mt_workers_shared = 1};
    thread_t threads[THREADS];
    OK(ucp_init(&params, NULL, &me->context));
    for (size_t index = 0; index < THREADS; index++) {
        rank_t *own = &threads[index].me;
        threads[index] = (thread_t){*me, index};
        own->worker = new_worker(me->context, UCS_THREAD_MODE_SERIALIZED);
        own->eps[me->partner] = connect_worker(own, me->partner, own->worker, (ucp_ep_params_t){0});
    }
    run_threads(threads, THREADS, converse_and_map);
    for (size_t index = 0; index < THREADS; index++) {
        rank_t *own = &threads[index].me;
        barrier(own);
        OK(await(own, ucp_ep_close_nbx(own->eps[me->partner], &plain)));
        barrier(own);
        ucp_worker_destroy(own->worker);
    }
    ucp_cleanup(me->context);
}

static void *receive_asleep(void *arg)
{
    rank_t *me = &((thread_t *)arg)->me;
    uint64_t value;
    if (((thread_t *)arg)->index == 1) {
        usleep(20000);
        send_pattern(me, EP, 8, 1);
        return NULL;
    }
    void *request = ucp_tag_recv_nbx(me->worker, &value, 8, 2, EXACT, &plain);
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
        if (!ucp_worker_progress(me->worker) && ucp_request_check_status(request) == UCS_INPROGRESS)
            OK(ucp_worker_wait(me->worker));
    DONE(request);
    VERIFY(&value, 8, 2);
    return NULL;
}

/* A thread that sleeps in ucp_worker_wait does not keep the others out of the worker. */
CASE(thread_sends_while_another_waits, .threads = UCS_THREAD_MODE_MULTI, .apart = true,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    send_pattern(me, EP, 1, 0);
    receive_pattern(me, 1, 0);
    if (me->rank == 0) {
        run_threads((thread_t[]){{*me, 0}, {*me, 1}}, 2, receive_asleep);
    } else {
        receive_pattern(me, 8, 1);
        send_pattern(me, EP, 8, 2);
    }
}

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    int stage;
} meeting_t;

static void wait_in_callback(void *request UNUSED, ucs_status_t status UNUSED, const ucp_tag_recv_info_t *info UNUSED,
                             void *arg)
{
    meeting_t *meeting = arg;
    __atomic_store_n(&meeting->stage, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&meeting->stage, __ATOMIC_SEQ_CST) == 1)
        sched_yield();
}

static void *progress_until_met(void *arg)
{
    meeting_t *meeting = arg;
    void *send = ucp_tag_send_nbx(meeting->ep, NULL, 0, 1, &plain);
    while (__atomic_load_n(&meeting->stage, __ATOMIC_SEQ_CST) == 0)
        ucp_worker_progress(meeting->worker);
    if (UCS_PTR_IS_PTR(send))
        ucp_request_free(send);
    return NULL;
}

/* UCXX asks under a lock of its own, which its callbacks take too. */
CASE(thread_queries_a_request_while_a_callback_waits, .ranks = 1, .on_host = true, .threads = UCS_THREAD_MODE_MULTI)
{
    char text[256], room[24];
    pthread_t thread;
    meeting_t meeting = {me->worker, EP, 0};
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.recv = wait_in_callback, .user_data = &meeting};
    ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                               .debug_string = text, .debug_string_size = sizeof(text)};
    void *first = ucp_tag_recv_nbx(me->worker, NULL, 0, 1, EXACT, &param);
    void *second = ucp_tag_recv_nbx(me->worker, room, sizeof(room), 2, EXACT, &plain);
    CHECK(pthread_create(&thread, NULL, progress_until_met, &meeting) == 0);
    while (__atomic_load_n(&meeting.stage, __ATOMIC_SEQ_CST) == 0)
        sched_yield();
    OK(ucp_request_query(second, &attr));
    __atomic_store_n(&meeting.stage, 2, __ATOMIC_SEQ_CST);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(strstr(text, "length 24"));
    DONE(first);
    ucp_request_cancel(me->worker, second);
    STATUS(await(me, second), UCS_ERR_CANCELED);
}
