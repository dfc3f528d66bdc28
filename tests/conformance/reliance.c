/* What programs rely on although no header promises it, since the C original behaves so. */
#include "suite.h"

#define ID 5

static void send_before_receiving(rank_t *me, size_t size, int count, const ucp_request_param_t *how)
{
    unsigned char *data = blank(size);
    for (int index = 0; index < count; index++) {
        fill(data, size, index);
        DONE(ucp_tag_send_nbx(EP, data, size, index, how));
    }
    for (int index = 0; index < count; index++)
        receive_pattern(me, size, index);
    release(data);
}

/* A blocking MPI_Send has this flag. */
CASE(reliance_on_sends_that_end_before_their_receives, .apart = true)
{
    ucp_request_param_t blocking = {.op_attr_mask = UCP_OP_ATTR_FLAG_FAST_CMPL};
    send_before_receiving(me, 4000, 300, &plain);
    send_before_receiving(me, capped(200 * KIB), 12, &blocking);
}

/* Run it with UCX_RNDV_THRESH above 3 MiB. */
CASE(reliance_on_a_raised_threshold, .by_name = true)
{
    send_before_receiving(me, 60 * KIB, 40, &plain);
    send_before_receiving(me, 3 * MIB, 5, &plain);
}

CASE(reliance_on_memory_for_a_backlog, .apart = true, .by_name = true)
{
    enum { SIZE = 4000, MESSAGES = 90000, STREAMED = 300 << 20 };
    unsigned char *data = filled(SIZE, 1), *stream = calloc(1, STREAMED);
    ucp_request_param_t whole = with_flags(UCP_STREAM_RECV_FLAG_WAITALL);
    size_t length;
    if (me->rank == 1) {
        for (int index = 0; index < MESSAGES; index++)
            DONE(ucp_tag_send_nbx(EP, data, SIZE, 1, &plain));
        DONE(ucp_stream_send_nbx(EP, stream, STREAMED, &plain));
        send_pattern(me, EP, 8, 2);
    } else {
        receive_pattern(me, 8, 2);
        DONE(ucp_stream_recv_nbx(EP, stream, STREAMED, &length, &whole));
        for (int index = 0; index < MESSAGES; index++)
            DONE(ucp_tag_recv_nbx(me->worker, data, SIZE, 1, EXACT, &plain));
        VERIFY(data, SIZE, 1);
    }
    free(stream);
    release(data);
}

static ucs_status_t count(void *counter, UNUSED const void *header, UNUSED size_t header_length, UNUSED void *data,
                          UNUSED size_t length, UNUSED const ucp_am_recv_param_t *param)
{
    ++*(uint64_t *)counter;
    return UCS_OK;
}

#define INSIST(call)                                                 \
    for (ucs_status_ptr_t refusal; (refusal = (call)); progress(me)) \
    STATUS(UCS_PTR_STATUS(refusal), UCS_ERR_NO_RESOURCE)

CASE(reliance_on_a_retry_after_a_refusal, .apart = true, .on_host = true, .stricter = true)
{
    enum { ROUNDS = 9000 };
    ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    uint64_t handled = 0, got;
    size_t length;
    set_handler(me->worker, ID, count, &handled, 0);
    window_t window = open_window(me, 8, false, 0);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        if (me->rank == 1) {
            INSIST(ucp_put_nbx(EP, &round, 8, window.address, window.rkey, &at_once));
            INSIST(ucp_am_send_nbx(EP, ID, NULL, 0, &round, 8, &at_once));
            INSIST(ucp_stream_send_nbx(EP, &round, 8, &at_once));
            INSIST(ucp_tag_send_nbx(EP, &round, 8, 1, &at_once));
        } else {
            INSIST(ucp_tag_recv_nbx(me->worker, &got, 8, 1, EXACT, &at_once));
            EQUAL(got, round);
            INSIST(ucp_stream_recv_nbx(EP, &got, 8, &length, &at_once));
            CHECK(got == round && length == 8 && handled >= round);
        }
    }
    DONE(ucp_ep_flush_nbx(EP, &at_once));
    barrier(me);
    CHECK(me->rank == 1 || word_in(window.local) == ROUNDS);
    close_window(me, &window);
}

typedef struct {
    int count;
    void *data[600];
} kept_t;

static ucs_status_t keep(void *kept, UNUSED const void *header, UNUSED size_t header_length, void *data,
                         UNUSED size_t length, const ucp_am_recv_param_t *param)
{
    CHECK(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA);
    ((kept_t *)kept)->data[((kept_t *)kept)->count++] = data;
    return UCS_INPROGRESS;
}

CASE(reliance_on_keeping_an_active_message, .apart = true, .on_host = true, .stricter = true)
{
    kept_t kept = {0};
    ucp_request_param_t eagerly = with_flags(UCP_AM_SEND_FLAG_EAGER);
    set_handler(me->worker, ID, keep, &kept, 0);
    barrier(me);
    for (size_t index = 0; index < COUNT(kept.data); index++) {
        unsigned char *data = filled(1 + 14 * index, index);
        DONE(ucp_am_send_nbx(EP, ID, NULL, 0, data, 1 + 14 * index, &eagerly));
        release(data);
    }
    UNTIL(kept.count == COUNT(kept.data));
    for (size_t index = 0; index < COUNT(kept.data); index++) {
        VERIFY(kept.data[index], 1 + 14 * index, index);
        ucp_am_data_release(me->worker, kept.data[index]);
    }
}
