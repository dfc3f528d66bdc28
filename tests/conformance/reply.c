/* The endpoints that handlers get to reply on, which nobody closes. */
#include <dirent.h>

#include "suite.h"

enum { QUESTION = 1, ANSWER };

typedef struct {
    int questions, answers;
    ucp_ep_h kept[200];
} desk_t;

static void answer(ucp_ep_h ep, int number)
{
    ucp_request_param_t copied = with_flags(UCP_AM_SEND_FLAG_COPY_HEADER);
    ucs_status_ptr_t request = ucp_am_send_nbx(ep, ANSWER, &number, sizeof(number), NULL, 0, &copied);
    CHECK(!UCS_PTR_IS_ERR(request));
    if (request)
        ucp_request_free(request);
}

static ucs_status_t on_question(void *argument, UNUSED const void *header, UNUSED size_t header_length,
                                UNUSED void *data, UNUSED size_t length, const ucp_am_recv_param_t *param)
{
    desk_t *desk = argument;
    CHECK(param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    desk->kept[desk->questions] = param->reply_ep;
    answer(param->reply_ep, desk->questions++);
    return UCS_OK;
}

static ucs_status_t on_answer(void *desk, const void *header, UNUSED size_t header_length, UNUSED void *data,
                              UNUSED size_t length, UNUSED const ucp_am_recv_param_t *param)
{
    EQUAL(*(const int *)header, ((desk_t *)desk)->answers++);
    return UCS_OK;
}

static void open_desk(rank_t *me, desk_t *desk)
{
    set_handler(me->worker, QUESTION, on_question, desk, 0);
    set_handler(me->worker, ANSWER, on_answer, desk, 0);
    exchange(me);
    barrier(me);
}

static void ask(rank_t *me, ucp_ep_h ep)
{
    ucp_request_param_t asking = with_flags(UCP_AM_SEND_FLAG_REPLY);
    DONE(ucp_am_send_nbx(ep, QUESTION, NULL, 0, NULL, 0, &asking));
}

int count_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* Every other client closes before its answer has come. The server writes to each twice more, long after. */
CASE(reply_endpoints_hold_no_descriptor_and_still_work, .apart = true, .stricter = true)
{
    desk_t desk = {0};
    const int calls = COUNT(desk.kept);
    open_desk(me, &desk);
    int before = count_descriptors();
    for (int call = 0; call < calls; call++) {
        if (me->rank == 0) {
            publish_address(me, 1, me->worker);
            UNTIL(desk.questions > call);
            continue;
        }
        ucp_ep_h ep = connect_to_published(me, 0, me->worker, (ucp_ep_params_t){0});
        ask(me, ep);
        UNTIL(call % 2 || desk.answers > call);
        DONE(ucp_ep_close_nbx(ep, &plain));
        UNTIL(desk.answers > call);
    }
    barrier(me);
    for (int late = 0; late < 2 * calls; late += 2) {
        if (me->rank == 0) {
            answer(desk.kept[late / 2], calls + late);
            for (int turn = 0; turn < late % 7; turn++)
                progress(me);
            answer(desk.kept[late / 2], calls + late + 1);
        } else {
            UNTIL(desk.answers == calls + late + 2);
        }
        barrier(me);
    }
    /* Crossed lanes, rails and timers may have come since the count. */
    UNTIL(count_descriptors() < before + 8);
    barrier(me);
}

CASE(reply_after_closing_the_endpoint_to_the_asker, .apart = true, .stricter = true)
{
    desk_t desk = {0};
    open_desk(me, &desk);
    if (me->rank == 0) {
        DONE(ucp_ep_close_nbx(EP, &plain));
        EP = NULL;
    }
    barrier(me);
    linger(me);
    if (me->rank == 1) {
        ask(me, EP);
        UNTIL(desk.answers == 1);
        ask(me, EP);
        DONE(ucp_ep_close_nbx(EP, &plain));
        EP = NULL;
        UNTIL(desk.answers == 2);
    }
    barrier(me);
}
